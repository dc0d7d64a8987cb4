"""Dealing jobs to cores. Jobs of equal size are one kind; kinds are dealt in turn, the largest first."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.kernel.arrays import Array, Evaluator
from tilekit.kernel.expr import Expr, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop

MAX_KINDS = 2**16


def dealt(phase: int, what: str) -> Expr:
    """A result of dealing, which `dealing_values` supplies.

    "jobs" and "waves" count all jobs and those of core 0, which has the most work; "jobs_by_kind" and
    "waves_by_kind" part them by kind, and "smallest_by_kind" marks the last to be dealt. "active" cores have a job,
    and "load" of them are at work on average.
    """
    return var(f"phase{phase}.{what}")


def at_end(variable: Expr, end: str) -> Expr:
    """A dealt loop's size or index in the "first" or "last" job of core 0."""
    return var(f"{variable.args[0]}.{end}")


class Kinds(NamedTuple):
    """The kinds of job in a phase. Each loop has an axis of its own, and the last axis runs over tilings."""

    first: list[np.ndarray]  # per loop: the first trip of this kind
    size: list[np.ndarray]
    trips: list[np.ndarray]
    jobs: np.ndarray
    work: np.ndarray  # of one job, up to a factor

    def flat(self, array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, self.jobs.shape).reshape(-1, self.jobs.shape[-1])

    def order(self) -> np.ndarray:
        return np.argsort(-self.flat(self.work), axis=0, kind="stable")


def job_kinds(kernel: Kernel, phase: int, known: Evaluator) -> Kinds:
    """The kinds of job under each of the tilings that `known` holds."""
    loops = kernel.phases[phase].dealt
    columns: tuple[list[np.ndarray], ...] = ([], [], [], [])
    for axis, loop in enumerate(loops):
        for column, array in zip(columns, _trips_by_kind(loop, kernel.enumerated(loop), known)):
            column.append(array.reshape((1,) * axis + (len(array),) + (1,) * (len(loops) - 1 - axis) + (-1,)))
    jobs, work = (functools.reduce(np.multiply, column) for column in columns[2:])
    return Kinds(columns[0], columns[1], columns[2], jobs + 0 * work * known.low(kernel.phases[phase].cores), work)


def _trips_by_kind(loop: Loop, enumerated: bool, known: Evaluator) -> tuple[np.ndarray, ...]:
    """The first trip, size, number of trips and work of each kind along one loop."""
    extent = np.asarray(known.low(loop.extent), float).reshape(1, -1)
    step = np.minimum(known.low(loop.step), extent)
    if enumerated:
        count = int(np.ceil(extent / step).max())
        if count > MAX_KINDS:
            raise TilekitError(
                f"{count:,} tiles of unequal work are over the limit of {MAX_KINDS:,}. Use larger tiles."
            )
        first = np.arange(count, dtype=float)[:, None]
        size = np.clip(extent - first * step, 0, step)
        return first, np.maximum(size, 1), np.sign(size), size * (first + 1)
    full = np.floor(extent / step)
    tail = extent - full * step
    if not tail.any():
        return np.zeros((1, 1)), step, full, step
    size = np.concatenate([step, np.maximum(tail, 1)])
    return np.concatenate([0 * full, full]), size, np.concatenate([full, np.sign(tail)]), size


def dealing_values(kernel: Kernel, known: Evaluator) -> dict[str, Array]:
    """The variables that dealing settles, for tilings in which every key that cuts the jobs is known."""
    values: dict[Expr, Array] = {}
    for number, phase in enumerate(kernel.phases):
        if not np.any(known.high(phase.repeat)):
            continue
        kinds, cores = job_kinds(kernel, number, known), known.low(phase.cores)
        order, tilings = kinds.order(), np.arange(kinds.jobs.shape[-1])
        dealt_so_far = np.cumsum(kinds.flat(kinds.jobs)[order, tilings], axis=0)
        taken = np.ceil(dealt_so_far / cores)
        waves_by_kind = np.empty_like(taken)
        waves_by_kind[order, tilings] = np.diff(taken, axis=0, prepend=0)
        work = kinds.flat(kinds.work)
        smallest = np.zeros_like(taken)
        smallest[order[dealt_so_far.argmax(axis=0), tilings], tilings] = 1
        results = {
            "jobs": dealt_so_far[-1],
            "waves": taken[-1],
            "active": np.minimum(cores, dealt_so_far[-1]),
            "load": (work * kinds.flat(kinds.jobs)).sum(axis=0) / (work * waves_by_kind).sum(axis=0),
            "jobs_by_kind": kinds.jobs,
            "smallest_by_kind": smallest.reshape(kinds.jobs.shape),
            "waves_by_kind": waves_by_kind.reshape(kinds.jobs.shape),
        }
        values |= {dealt(number, what): result for what, result in results.items()}
        ends = {"first": order[(taken > 0).argmax(axis=0), tilings], "last": order[taken.argmax(axis=0), tilings]}
        for loop, first, size in zip(phase.dealt, kinds.first, kinds.size):
            for variable, array in ((loop.size, size), (loop.index, first))[: 1 + kernel.enumerated(loop)]:
                values[variable] = array
                for end, kind in ends.items():
                    values[at_end(variable, end)] = array if array.size == 1 else kinds.flat(array)[kind, tilings]
    return {variable.args[0]: _compact(array) for variable, array in values.items()}


def _compact(array: np.ndarray) -> Array:
    """Without the axes of kinds if there is only one kind, and a plain number if there is only one tiling too."""
    if array.size == 1:
        return array.item()
    return array.reshape(-1) if array.size == array.shape[-1] else array
