"""The jobs of each core under one tiling."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import name_of
from tilekit.lowering.dealing import job_kinds, kind_variables

_REMEMBERED = 64  # dealings of a phase; the tilings that a search schedules share a few


class Kind(NamedTuple):
    """Jobs of one size: their variables, the trips of each dealt loop that they cover, and how many each core gets."""

    values: dict[str, int]
    trips: tuple[range, ...]
    first_core: int
    per_core: np.ndarray


class Run(NamedTuple):
    """Some units each run so many `jobs` of a kind. If `first`, that is their first job of all."""

    kind: Kind
    jobs: int
    units: np.ndarray
    first: bool


class Turns(NamedTuple):
    """Cores with the same jobs count as one of the `units`."""

    kinds: tuple[Kind, ...]
    units: int
    unit_of_core: np.ndarray
    runs: tuple[Run, ...]


def turns_for(kernel: Kernel, phase: int) -> Callable[..., Turns]:
    """A function of the cores, whether a core's first job differs, and each dealt loop's extent and step."""

    @functools.lru_cache(_REMEMBERED)
    def turns(cores: int, first_differs: bool, *cuts: int) -> Turns:
        kinds = tuple(_kinds(kernel, phase, cores, cuts))
        shares = list(zip(*(kind.per_core.tolist() for kind in kinds)))
        distinct = {share: number for number, share in enumerate(dict.fromkeys(shares))}
        runs = tuple(_runs(kinds, list(distinct), first_differs))
        return Turns(kinds, len(distinct), np.array([distinct[share] for share in shares]), runs)

    return turns


def _kinds(kernel: Kernel, phase: int, most_cores: int, cuts: Sequence[int]) -> Iterator[Kind]:
    table = job_kinds(kernel, phase, np.array(cuts, float)[:, None])
    places, trips, jobs = (array[..., 0].T.astype(int).tolist() for array in table[:3])
    names, cores, start = list(map(name_of, kind_variables(kernel, phase))), np.arange(min(most_cores, sum(jobs))), 0
    for place, lengths, count in zip(places, trips, jobs):
        if count:
            covered = tuple(range(first, first + length) for first, length in zip(place[len(lengths) :], lengths))
            per_core = count // len(cores) + ((cores - start) % len(cores) < count % len(cores))
            yield Kind(dict(zip(names, place)), covered, start, per_core)
            start = (start + count) % len(cores)


def _runs(kinds: Sequence[Kind], shares: Sequence[tuple[int, ...]], first_differs: bool) -> Iterator[Run]:
    started = [not first_differs] * len(shares)
    for kind, jobs in zip(kinds, zip(*shares)):
        left = list(jobs)
        if first := [unit for unit, count in enumerate(left) if count and not started[unit]]:
            yield Run(kind, 1, np.array(first), True)
            for unit in first:
                started[unit], left[unit] = True, left[unit] - 1
        while units := [unit for unit, count in enumerate(left) if count > 0]:
            alike = min(left[unit] for unit in units)
            yield Run(kind, alike, np.array(units), False)
            left = [count - alike for count in left]
