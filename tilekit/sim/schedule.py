"""Schedule: in-order queues that wait for the program's flags.

The state of a unit is a vector of times, one for each queue and flag. A stage only takes maxima of these and adds a
duration, so one trip of a loop is a matrix in (max, +) algebra, and `n` trips are its `n`-th power. Long loops thus
take a few squarings, and give exactly the unrolled time.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilekit.kernel.graph import Kernel
from tilekit.kernel.native import WIDTH, address, native
from tilekit.lowering.program import AGE, Body, Part, Program, Skipped, Straight, programs
from tilekit.sim.estimate import OVERHEADS, estimate, floor_of
from tilekit.sim.tilings import Evaluator
from tilekit.sim.wiring import NEVER, Code, Wiring, slot_counts

_TICKS_PER_US = 2.0**30
_CACHED_FROM = 8  # stages; a single trip of a body this long is worth keeping as a matrix
Parts = tuple[Part, ...]


def on_grid(time_us: float) -> float:
    """Rounded up to a binary grid, on which sums are exact in any order."""
    return math.ceil(time_us * _TICKS_PER_US) / _TICKS_PER_US


def padded(states: np.ndarray) -> np.ndarray:
    """States as the compiled loops take them: contiguous, with columns added up to a whole number of vectors."""
    result = np.full((len(states), -(-states.shape[1] // WIDTH) * WIDTH), -np.inf)
    result[:, : states.shape[1]] = states
    return result


def product(matrix: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The (max, +) product of two `padded` arrays."""
    result = np.empty(states.shape)
    native().product(address(matrix), *matrix.shape, address(states), address(result), states.shape[1])
    return result


@functools.cache
def _identity(rows: int) -> np.ndarray:
    matrix = np.full((rows, rows), -np.inf)
    np.fill_diagonal(matrix, 0)
    matrix[NEVER] = -np.inf
    return padded(matrix)


class Scheduler:
    """Times one round of one phase. Each column of a state is one unit, or one column of a matrix."""

    def __init__(self, program: Program) -> None:
        self.program, self.values = program, program.values
        copies = program.kernel.derived(slot_counts, program.number)(program.values)
        self.wiring = program.kernel.derived(Wiring, program.number, copies)
        self._powers: dict[tuple[Any, ...], list[np.ndarray]] = {}
        self._relax = native().relax
        # Units with the same jobs are scheduled once.
        shares = [tuple(share) for share in np.transpose([kind.per_core for kind in program.kinds]).tolist()]
        distinct = {share: number for number, share in enumerate(dict.fromkeys(shares))}
        self.unit_of_core = np.array([distinct[share] for share in shares])
        self._jobs = list(zip(*distinct))

    def finish_us(self) -> np.ndarray:
        """When each core ends its jobs."""
        program, count = self.program, len(self._jobs[0])
        states = padded(np.zeros((self.wiring.rows, count)))
        states[NEVER] = -np.inf
        started = [program.after_first_job == program.in_first_job] * count
        for kind, jobs in zip(program.kinds, self._jobs):
            self.values.update(kind.values)
            left = list(jobs)
            if first := [unit for unit in range(count) if left[unit] and not started[unit]]:
                states = self.run_jobs(1, program.in_first_job, states, first)
                for unit in first:
                    started[unit], left[unit] = True, left[unit] - 1
            while units := [unit for unit in range(count) if left[unit] > 0]:
                alike = min(left[unit] for unit in units)
                states = self.run_jobs(alike, program.after_first_job, states, units)
                left = [each - alike for each in left]
        return states[NEVER + 1 : NEVER + 1 + len(self.wiring.queues)].max(axis=0)[self.unit_of_core]

    def run_jobs(self, count: int, skipped: Skipped, states: np.ndarray, units: list[int]) -> np.ndarray:
        """The states after these units have each run `count` jobs."""
        job = (Part(self.program.job, 0, 0, skipped),)
        if len(units) == len(self._jobs[0]):
            return self.repeat(job, count, states)
        states[:, units] = self.repeat(job, count, states.copy())[:, units]
        return states

    def repeat(self, parts: Parts, count: int, states: np.ndarray) -> np.ndarray:
        """The states after `count` like rounds. The array passed in may be changed."""
        if count == 1 and len(parts) == 1 and len(parts[0].body.stages) < _CACHED_FROM:
            return self.advance(parts, states)
        powers = self.powers(parts, count.bit_length())
        for bit in range(count.bit_length()):
            if count >> bit & 1:
                states = product(powers[bit], states)
        return states

    def powers(self, parts: Parts, bits: int) -> list[np.ndarray]:
        """The matrices of 1, 2, 4 and so on rounds."""
        key: list[Any] = []
        for part in parts:
            self.program.enter(part)
            key += [part.body, part.skipped & part.body.stages, *[self.values[name] for name in part.body.uses]]
        powers = self._powers.get(tuple(key))
        if powers is None:
            powers = self._powers[tuple(key)] = [self.advance(parts, _identity(self.wiring.rows).copy())]
        while len(powers) < bits:
            powers.append(product(powers[-1], powers[-1]))
        return powers

    def advance(self, parts: Parts, states: np.ndarray) -> np.ndarray:
        """The states after one round. The array passed in may be changed."""
        for part in parts:
            self.program.enter(part)
            for item in part.body.items:
                if isinstance(item, Body):
                    for count, inner in self.program.runs(item, part.skipped):
                        states = self.repeat(inner, count, states)
                else:
                    self.issue(item, part.skipped, states)
        return states

    def issue(self, straight: Straight, skipped: Skipped, states: np.ndarray) -> None:
        self.relax(self.wiring.code(straight, straight.stages, skipped, self.values[AGE]), states)

    def relax(self, code: Code | None, states: np.ndarray) -> None:
        if code is not None:
            ticks = [math.ceil(delay * _TICKS_PER_US) / _TICKS_PER_US for delay in code.delays(self.values)]
            delays = (ctypes.c_double * len(ticks))(*ticks)
            self._relax(code.address, code.size, ctypes.addressof(delays), address(states), states.shape[1])


def with_shared_rates(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values`, which hold a setting and a whole tiling, with the copy rates and floors that follow from them."""
    inputs = kernel.derived(estimate).inputs
    return {**values, **dict(zip(inputs, Evaluator(kernel, values).one(tuple(inputs.values()), values)))}


def round_us(program: Program) -> float:
    """One round of a phase: the slowest core's time, or the floor that HBM and L2 set."""
    return max(float(Scheduler(program).finish_us().max()), program.values[floor_of(program.number)])


def scheduled(kernel: Kernel, values: Mapping[str, Any]) -> tuple[float, int]:
    """The kernel's time, and a measure of the work that it took to find: mostly its stages and kinds of job."""
    phases = programs(kernel, values)
    time_us = values[OVERHEADS] + sum(program.rounds * round_us(program) for program in phases)
    return time_us, sum(len(program.stages) + 3 * len(program.kinds) for program in phases)


def scheduled_us(kernel: Kernel, values: Mapping[str, Any]) -> float:
    """The kernel's time, from values that `with_shared_rates` completed."""
    return scheduled(kernel, values)[0]
