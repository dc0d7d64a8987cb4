"""Schedule: in-order pipes that wait on data and on buffer slots.

The state of a unit is a vector of times: when each pipe is free, each buffer's data is ready and each slot is
released. A stage only takes maxima of these and adds a duration, so one trip of a loop is a matrix in (max, +)
algebra, and `n` trips are its `n`-th power. Long loops thus take a few squarings, and give exactly the unrolled time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilekit.kernel.arrays import Evaluator
from tilekit.kernel.expr import function, value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage
from tilekit.lowering.dealing import dealing_values
from tilekit.lowering.program import Body, Program, Skipped, programs
from tilekit.sim.estimate import estimate, overheads_us

_TICKS_PER_US = 2.0**30


def on_grid(time_us: float) -> float:
    """Rounded up to a binary grid, on which sums are exact in any order."""
    return math.ceil(time_us * _TICKS_PER_US) / _TICKS_PER_US


class Wiring(NamedTuple):
    """The rows of the state that a stage reads and sets."""

    waits: list[int]  # its own queue first
    releases: list[int]
    fills: list[tuple[int, int, int]]  # the rows of readiness, and of the oldest and newest slot
    duration: Any
    latency: float
    hold: float  # the share of its duration for which it holds its operands


def product(matrix: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The (max, +) product."""
    if states.shape[1] * matrix.size <= 2**15:
        return np.maximum.reduce(matrix.T[:, :, None] + states[:, None, :])
    result = np.full(states.shape, -np.inf)
    for row, column in zip(*np.nonzero(matrix > -np.inf)):
        np.maximum(result[row], states[column] + matrix[row, column], out=result[row])
    return result


class Scheduler:
    """Times one round of one phase. Each column of a state is one unit, or one column of a matrix."""

    def __init__(self, program: Program) -> None:
        self.program, self.values = program, program.values
        self.rows: dict[tuple[str, ...], int] = {}
        for stage in program.stages:
            self.rows.setdefault(("queue", *stage.queue), len(self.rows))
        self.queues = len(self.rows)
        self.wiring = {stage.name: self._wire(stage) for stage in program.stages}
        self._powers: dict[tuple[Any, ...], list[np.ndarray]] = {}
        # Units with the same jobs are scheduled once.
        shares = [tuple(share) for share in np.transpose([kind.per_core for kind in program.kinds]).tolist()]
        distinct = {share: number for number, share in enumerate(dict.fromkeys(shares))}
        self.unit_of_core = np.array([distinct[share] for share in shares])
        self._jobs = np.transpose(list(distinct))

    def _rows_of(self, name: str) -> tuple[int, int, int]:
        copies = value(self.program.kernel.buffers[name].copies, self.values)
        for row in (("data", name), *(("slot", name, str(copy)) for copy in range(copies))):
            self.rows.setdefault(row, len(self.rows))
        ready = self.rows["data", name]
        return ready, ready + 1, ready + copies

    def _wire(self, stage: Stage) -> Wiring:
        kernel = self.program.kernel
        reads, fills = (
            [self._rows_of(view.name) for view in views if view.name in kernel.buffers]
            for views in (stage.reads, stage.writes)
        )
        waits = [self.rows["queue", *stage.queue], self.rows.get(("queue", stage.core, "SCALAR"))]
        waits += [ready for ready, _, _ in reads + ([] if stage.fresh else fills)]
        waits += [oldest if stage.fresh else newest for _, oldest, newest in fills]
        return Wiring(
            list(dict.fromkeys(row for row in waits if row is not None)),
            [rows[2] for rows in reads if rows not in fills],
            fills,
            function(kernel.durations[stage.name]),
            on_grid(value(stage.primitive.latency(stage), self.values)),
            value(stage.primitive.hold(stage, 1), self.values),
        )

    def finish_us(self) -> np.ndarray:
        """When each core ends its jobs."""
        states = np.zeros((len(self.rows), self._jobs.shape[1]))
        started = np.zeros(states.shape[1], dtype=bool)
        later = self.program.after_first_job
        for kind, jobs in zip(self.program.kinds, self._jobs):
            self.values.update(kind.values)
            if later and (first := (jobs > 0) & ~started).any():
                states[:, first] = self.run_jobs(1, frozenset(), states, first)
                jobs, started = jobs - first, started | first
            while (units := jobs > 0).any():
                count = int(jobs[units].min())
                states[:, units] = self.run_jobs(count, later, states, units)
                jobs = jobs - count * units
        return states[: self.queues].max(axis=0)[self.unit_of_core]

    def run_jobs(self, count: int, skipped: Skipped, states: np.ndarray, units: np.ndarray) -> np.ndarray:
        return self.repeat(self.program.job, count, skipped, states[:, units])

    def repeat(self, body: Body, count: int, skipped: Skipped, states: np.ndarray) -> np.ndarray:
        """The states after `count` like trips."""
        if count == 1:
            return self.advance(body, skipped, states)
        for bit in range(count.bit_length()):
            if count >> bit & 1:
                states = product(self.power(body, skipped, bit), states)
        return states

    def power(self, body: Body, skipped: Skipped, bit: int) -> np.ndarray:
        """The matrix of ``2 ** bit`` trips."""
        key = (body, skipped & body.stages, *[self.values[name] for name in body.uses])
        if key not in self._powers:
            identity = np.full((len(self.rows),) * 2, -np.inf)
            np.fill_diagonal(identity, 0)
            self._powers[key] = [self.advance(body, skipped, identity)]
        powers = self._powers[key]
        while len(powers) <= bit:
            powers.append(product(powers[-1], powers[-1]))
        return powers[bit]

    def advance(self, body: Body, skipped: Skipped, states: np.ndarray) -> np.ndarray:
        """The states after one trip. The array passed in may be changed."""
        for item in body.items:
            if isinstance(item, Body):
                assert item.loop is not None
                for trips, inner in self.program.runs(item.loop, skipped):
                    states = self.repeat(item, len(trips), inner, states)
            elif item.name not in skipped:
                self.issue(item, states)
        return states

    def issue(self, stage: Stage, states: np.ndarray) -> None:
        waits, releases, fills, duration_of, latency, hold = self.wiring[stage.name]
        duration = on_grid(duration_of(self.values))
        end = states[waits[0]]
        for row in waits[1:]:
            np.maximum(end, states[row], out=end)
        end += duration
        for row in releases:
            np.maximum(states[row], end if hold == 1 else end - duration * (1 - hold), out=states[row])
        for ready, oldest, newest in fills:
            if stage.fresh and oldest < newest:
                states[oldest:newest] = states[oldest + 1 : newest + 1]
            states[newest] = end
            np.add(end, latency, out=states[ready])


def with_shared_rates(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, which hold a setting and a whole tiling, with the copy rates and floors that follow from them."""
    known = Evaluator(values)
    known.values |= dealing_values(kernel, known)
    return {
        **values,
        **{name: np.asarray(known.low(term)).item() for name, term in kernel.derived(estimate).inputs.items()},
    }


def round_us(program: Program) -> float:
    """One round of a phase: the slowest core's time, or the floor that HBM and L2 set."""
    return max(float(Scheduler(program).finish_us().max()), program.values[f"phase{program.number}.floor_us"])


def scheduled_us(kernel: Kernel, values: Mapping[str, Any]) -> float:
    """The kernel's time, from values that `with_shared_rates` completed."""
    work = sum(program.rounds * round_us(program) for program in programs(kernel, values))
    return value(kernel.derived(overheads_us), values) + work
