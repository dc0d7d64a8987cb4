"""Schedule: in-order queues that wait for the program's flags.

The state of a unit is a vector of times, one for each queue and flag. A stage only takes maxima of these and adds a
duration, so one trip of a loop is a matrix in (max, +) algebra, and `n` trips are its `n`-th power. Short loops are
unrolled, long ones take a few squarings, and both give exactly the same time.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilekit.kernel.graph import Kernel
from tilekit.lowering.program import AGE, Part, Program, Skipped, Straight, programs
from tilekit.sim.estimate import OVERHEADS, estimate, floor_of
from tilekit.sim.tilings import Evaluator
from tilekit.sim.traces import NEVER, Algebra, Trace, joined, padded
from tilekit.sim.wiring import Wiring, slot_counts

_WORK_OF_A_START, _WORK_OF_A_RUN, _STEPS_OF_A_TRIP = 8, 2, 1600  # each against that of tracing one trip
Parts = tuple[Part, ...]


class Scheduler:
    """Times one round of one phase. Each column of a state is one unit, or one column of a matrix."""

    def __init__(self, program: Program) -> None:
        self.program, self.values = program, program.values
        copies = program.kernel.derived(slot_counts, program.number)(program.values)
        self.wiring = program.kernel.derived(Wiring, program.number, copies)
        self.algebra = Algebra(self.wiring.rows)
        self._trips: dict[tuple[Any, ...], Trace] = {}

    @property
    def work(self) -> int:
        """A count that grows as the time spent so far does, and is the same on every machine."""
        runs = _WORK_OF_A_RUN * len(self.program.turns.runs)
        return _WORK_OF_A_START + runs + len(self._trips) + self.algebra.steps // _STEPS_OF_A_TRIP

    def finish_us(self) -> np.ndarray:
        """When each core ends its jobs. Units with the same jobs are scheduled once."""
        program, turns = self.program, self.program.turns
        states = self.algebra.start(turns.units)
        for kind, count, units, first in turns.runs:
            self.values.update(kind.values)
            states = self.run_jobs(count, program.in_first_job if first else program.after_first_job, states, units)
        return states[NEVER + 1 : NEVER + 1 + len(self.wiring.queues)].max(axis=0)[turns.unit_of_core]

    def run_jobs(self, count: int, skipped: Skipped, states: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The states after these units have each run `count` jobs. The array passed in may be changed."""
        jobs = self.algebra.repeated(self.trip(Part(self.program.job, 0, 0, skipped)), count)
        if len(units) == self.program.turns.units:
            return self.algebra.run(jobs, states)
        states[:, units] = self.algebra.run(jobs, padded(states[:, units]))[:, : len(units)]
        return states

    def round(self, parts: Parts) -> Trace:
        """One round of a loop."""
        return self.trip(parts[0]) if len(parts) == 1 else joined(list(map(self.trip, parts)))

    def trip(self, part: Part) -> Trace:
        """One trip of a body, with all the loops inside it."""
        program, values, body, skipped = self.program, self.values, part.body, part.skipped
        program.enter(part)
        key = (body, skipped & body.stages, *map(values.__getitem__, body.uses))
        trace = self._trips.get(key)
        if trace is None:
            pieces = []
            for item in body.items:
                if isinstance(item, Straight):
                    pieces.append(self.wiring.code(item, item.stages, skipped, values[AGE]).trace(values))
                else:
                    for count, parts in program.runs(item, skipped):
                        once = self.round(parts)
                        pieces.append(once if count == 1 else self.algebra.repeated(once, count))
            trace = self._trips[key] = joined(pieces)
        return trace


def with_shared_rates(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, which hold a setting and a whole tiling, with the copy rates and floors that follow from them."""
    inputs = kernel.derived(estimate).inputs
    return {**values, **dict(zip(inputs, Evaluator(kernel, values).one(tuple(inputs.values()), values)))}


def round_us(scheduler: Scheduler) -> float:
    """One round of a phase: the slowest core's time, or the floor that HBM and L2 set."""
    return max(float(scheduler.finish_us().max()), scheduler.values[floor_of(scheduler.program.number)])


def scheduled(kernel: Kernel, values: Mapping[str, Any]) -> tuple[float, int]:
    """The kernel's time, and the `work` that it took to find."""
    phases = list(map(Scheduler, programs(kernel, values)))
    time_us = values[OVERHEADS] + sum(phase.program.rounds * round_us(phase) for phase in phases)
    return time_us, sum(phase.work for phase in phases)


def scheduled_us(kernel: Kernel, values: Mapping[str, Any]) -> float:
    """The kernel's time, from values that `with_shared_rates` completed."""
    return scheduled(kernel, values)[0]
