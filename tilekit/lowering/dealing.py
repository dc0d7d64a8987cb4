"""Dealing jobs to cores. Jobs of equal size are one kind; kinds are dealt in turn, the largest first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.kernel.expr import Expr, Term, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, name_of

MAX_KINDS = 2**16
WEIGHTS = ("jobs_by_kind", "waves_by_kind", "smallest_by_kind")
_TOTALS = ("jobs", "waves", "active", "load")
_CELLS = 2**19  # kinds times tilings that are dealt at once, which bounds memory


def dealt(phase: int, what: str) -> Expr:
    """A result of dealing.

    "jobs" and "waves" count all jobs and those of core 0, which has the most work; "jobs_by_kind" and
    "waves_by_kind" part them by kind, and "smallest_by_kind" marks the last to be dealt. "active" cores have a job,
    and "load" of them are at work on average.
    """
    return var(f"phase{phase}.{what}")


def at_end(variable: Expr, end: str) -> Expr:
    """A dealt loop's size or index in the "first" or "last" job of core 0."""
    return var(f"{name_of(variable)}.{end}")


def cutting_terms(kernel: Kernel) -> tuple[Term, ...]:
    """All that dealing turns on: for each phase its repeats and cores, then each loop's extent and step."""
    return tuple(
        term
        for phase in kernel.phases
        for term in (phase.repeat, phase.cores, *(each for loop in phase.dealt for each in (loop.extent, loop.step)))
    )


def kind_variables(kernel: Kernel, phase: int) -> list[Expr]:
    """The variables that tell one kind of job from another."""
    loops = kernel.phases[phase].dealt
    return [*(loop.size for loop in loops), *(loop.index for loop in loops)]


def tiling_variables(kernel: Kernel, phase: int) -> list[Expr]:
    """The variables that dealing settles once for each tiling."""
    ends = [at_end(variable, end) for end in ("first", "last") for variable in kind_variables(kernel, phase)]
    return [*(dealt(phase, what) for what in _TOTALS), *ends]


class Kinds(NamedTuple):
    """The kinds of job in a phase, in the order in which they are dealt. The last two axes are kinds and tilings."""

    place: np.ndarray  # the values of `kind_variables`: each loop's size, then the first of its trips
    trips: np.ndarray  # for each loop
    jobs: np.ndarray
    work: np.ndarray  # of one job, up to a factor


def job_kinds(kernel: Kernel, phase: int, cuts: np.ndarray) -> Kinds:
    """The kinds of job under some tilings. `cuts` has each loop's extent and step, with a column for each tiling."""
    loops, count = kernel.phases[phase].dealt, cuts.shape[1]
    each = [_along(loop, kernel.enumerated(loop), *cuts[2 * axis : 2 * axis + 2]) for axis, loop in enumerate(loops)]
    grid = np.indices([table.shape[1] for table in each]).reshape(len(loops), -1)
    first, size, trips, work = np.stack([table[:, chosen] for table, chosen in zip(each, grid)], axis=1)
    kinds = Kinds(np.concatenate([size, first]), trips, trips.prod(axis=0), work.prod(axis=0))
    if grid.shape[1] == 1:
        return kinds
    order, tilings = np.argsort(-kinds.work, axis=0, kind="stable"), np.arange(count)
    return Kinds(*(array[..., order, tilings] for array in kinds))


def _along(loop: Loop, enumerated: bool, extent: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The first trip, size, number of trips and work of each kind along one loop, over (kind, tiling)."""
    step = np.maximum(1, np.minimum(step, extent))
    if enumerated:
        count = int(np.ceil(extent / step).max())
        if count > MAX_KINDS:
            raise TilekitError(
                f"{count:,} tiles of unequal work are over the limit of {MAX_KINDS:,}. Use larger tiles."
            )
        first = np.arange(count, dtype=float)[:, None] + 0 * step
        size = np.clip(extent - first * step, 0, step)
        return np.array([first, np.maximum(size, 1), np.sign(size), size * (first + 1)])
    lengths, times = extent[None], np.ones((1, 1))
    if loop.groups:  # whole tiles come first, and then the tails of the groups of each length
        lengths, times = np.array(sorted(Counter(loop.groups).items()), float).T[:, :, None]
    whole = np.floor(lengths / step)
    tails, full = lengths - whole * step, (whole * times).sum(axis=0)
    if not tails.any():
        return np.array([[0 * step], [step], [full], [step]])
    size, trips = np.vstack([step, np.maximum(tails, 1)]), np.vstack([full, np.sign(tails) * times])
    return np.array([np.cumsum(trips, axis=0) - trips, size, trips, size])


def ragged_tiles(groups: Sequence[int], step: int) -> list[tuple[int, int]]:
    """The group and the first element of each trip of a ragged loop, numbered as `job_kinds` numbers them."""
    starts = np.cumsum([0, *groups]).tolist()
    whole = [(g, starts[g] + at) for g, length in enumerate(groups) for at in range(0, length - step + 1, step)]
    uneven = sorted((length, group) for group, length in enumerate(groups) if length % step)
    return whole + [(group, starts[group + 1] - length % step) for length, group in uneven]


class PhaseDealing(NamedTuple):
    """The kinds that have jobs, end to end for all tilings: tiling ``i`` has `counts[i]` of them from `starts[i]`."""

    kinds: np.ndarray  # the `kind_variables`, then the `WEIGHTS`
    counts: np.ndarray
    starts: np.ndarray


class Dealing(NamedTuple):
    """How some tilings' jobs are dealt. `values` has the `tiling_variables` of each phase in turn."""

    values: np.ndarray
    phases: list[PhaseDealing | None]  # None where the phase runs under none of the tilings


def deal(kernel: Kernel, cuts: np.ndarray) -> Dealing:
    """From the values of `cutting_terms`, with a column for each tiling."""
    phases: list[PhaseDealing | None] = []
    values, row, count = [], 0, cuts.shape[1]
    for number, phase in enumerate(kernel.phases):
        own, row = cuts[row : row + 2 + 2 * len(phase.dealt)], row + 2 + 2 * len(phase.dealt)
        if not own[0].any():
            values.append(np.ones((len(tiling_variables(kernel, number)), count)))
            phases.append(None)
            continue
        uneven = [
            np.ceil(own[2 + 2 * axis] / own[3 + 2 * axis]).max()
            for axis, loop in enumerate(phase.dealt)
            if kernel.enumerated(loop)
        ]
        width = max(1, int(_CELLS // (np.prod(uneven) * 4 + sum(len(set(loop.groups)) for loop in phase.dealt))))
        parts = [_deal_phase(kernel, number, own[:, start : start + width]) for start in range(0, count, width)]
        totals, kinds, counts = parts[0] if len(parts) == 1 else (np.concatenate(each, -1) for each in zip(*parts))
        values.append(totals)
        phases.append(PhaseDealing(np.ascontiguousarray(kinds), counts, np.cumsum(counts) - counts))
    return Dealing(np.concatenate(values), phases)


def _deal_phase(kernel: Kernel, number: int, cuts: np.ndarray) -> tuple[np.ndarray, ...]:
    kinds, cores, tilings = job_kinds(kernel, number, cuts[2:]), np.maximum(cuts[1], 1), np.arange(cuts.shape[1])
    so_far = np.cumsum(kinds.jobs, axis=0)
    taken = np.ceil(so_far / cores)
    waves, smallest = taken.copy(), np.zeros_like(taken)
    waves[1:] -= taken[:-1]
    smallest[so_far.argmax(axis=0), tilings] = 1
    jobs, all_waves = np.maximum(so_far[-1], 1), np.maximum(taken[-1], 1)
    # A core with a small tile may still move as many bytes as one with a large, so each wave counts in full.
    by_work = (kinds.work * kinds.jobs).sum(axis=0) / np.maximum((kinds.work * waves).sum(axis=0), 1)
    totals = np.array([jobs, all_waves, np.minimum(cores, jobs), np.maximum(by_work, jobs / all_waves)])
    ends = [kinds.place[:, kind, tilings] for kind in ((taken > 0).argmax(axis=0), taken.argmax(axis=0))]
    kept = (kinds.jobs + smallest).T > 0
    table = np.concatenate([kinds.place, [kinds.jobs, waves, smallest]]).swapaxes(1, 2)[:, kept]
    return np.concatenate([totals, *ends]), table, kept.sum(axis=1)
