"""A lowered kernel under one tiling: its loops as a tree, the jobs of each core in order, and the copies skipped."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit.kernel.expr import Term, joint_function, names_in, value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import CORE, Loop, Stage, name_of
from tilekit.lowering import swizzle
from tilekit.lowering.dealing import ragged_tiles
from tilekit.lowering.hoist import reuse
from tilekit.lowering.turns import Kind, Turns, turns_for

Skipped = frozenset[str]
Values = dict[str, Any]
_NONE: Skipped = frozenset()
AGE = "lookahead.age"  # how many fills back the late part of a loop finds its tiles


@dataclass(frozen=True, eq=False)
class Straight:
    """Stages that follow one another with no loop between."""

    stages: tuple[Stage, ...]


@dataclass(frozen=True, eq=False)
class Body:
    """One trip of `loop`, or one job. Its timing turns on the variables `uses`. Its `late` part may run behind."""

    loop: Loop | None
    items: tuple[Straight | Body, ...]
    stages: frozenset[str]
    uses: tuple[str, ...]
    late: Body | None = None


class Part(NamedTuple):
    """A body in the first of some like rounds of its loop: at which trip, of what size, and what it skips."""

    body: Body
    trip: int
    size: int
    skipped: Skipped
    age: int = 0


Runs = tuple[tuple[int, tuple[Part, ...]], ...]


@functools.lru_cache(4096)
def _runs(body: Body, extent: int, step: int, lag: int, skipped: Skipped, after_first: Skipped) -> Runs:
    full, tail = divmod(max(0, extent), step)
    trips, later = full + (tail > 0), skipped | after_first
    cuts = {0, full, trips, min(1, trips) if later != skipped else 0}
    if trips:
        cuts |= {cut + lag for cut in cuts} | set(range(trips, trips + lag))
    found = []
    for start, end in itertools.pairwise(sorted(cuts)):
        parts = []
        for part, trip in ((body, start), (body.late, start - lag)):
            if part is not None and 0 <= trip < trips:
                age = min(start, trips - 1) - trip
                parts.append(Part(part, trip, step if trip < full else tail, later if trip else skipped, age))
        found.append((end - start, tuple(parts)))
    return tuple(found)


def bodies(kernel: Kernel) -> list[Body]:
    """The body of a job, for each phase."""

    def body(loop: Loop | None, stages: Sequence[Stage], depth: int, late: Body | None = None) -> Body:
        if loop is not None and loop.lookahead != 0 and len({stage.late for stage in stages}) > 1:
            early, behind = ([stage for stage in stages if stage.late == is_late] for is_late in (False, True))
            return body(loop, early, depth, body(loop, behind, depth))
        items: list[Straight | Body] = []
        for inner, group in itertools.groupby(stages, lambda stage: stage.loops[depth : depth + 1]):
            members = tuple(group)
            items.append(body(inner[0], members, depth + 1) if inner else Straight(members))
        terms = [size for stage in stages for view in stage.views for size in view.size]
        terms += [inner.extent for stage in stages for inner in stage.loops[depth:]]
        outer = kernel.phases[stages[0].phase].dealt + stages[0].loops[:depth] if stages else ()
        uses = sorted(names_in(*terms) & frozenset().union(*(each.names for each in outer)))
        aged = bool(stages) and all(stage.late for stage in stages)
        return Body(loop, tuple(items), frozenset(stage.name for stage in stages), (*uses, *[AGE] * aged), late)

    return [body(None, kernel.stages_of(phase), 0) for phase in range(len(kernel.phases))]


def _conditions(kernel: Kernel, phase: int) -> tuple[list[tuple[str, str]], Callable[[Values], tuple[Any, ...]]]:
    """Pairs of a loop and a stage, and whether the stage is skipped on its later trips or, with no loop, always."""
    found = [("", 1 - stage.when, stage.name) for stage in kernel.stages_of(phase)]
    for stage in kernel.stages_of(phase):
        found += [(loop, test, stage.name) for loop, test in kernel.derived(reuse)[stage.name].skipped.items()]
    found = [each for each in found if each[1] != 0]
    return [(loop, stage) for loop, _, stage in found], joint_function([test for _, test, _ in found])


class Program:
    """One phase under one tiling. `values` holds the tiling, the chip's parameters and the loops' variables."""

    def __init__(self, kernel: Kernel, number: int, values: Mapping[str, Any]) -> None:
        self.kernel, self.number, self.values = kernel, number, {**values, AGE: 0}
        self.phase, self.stages, self.job = (
            kernel.phases[number],
            kernel.stages_of(number),
            kernel.derived(bodies)[number],
        )
        self.rounds: int = value(self.phase.repeat, values)
        self._skipped: dict[str, Skipped] = {}
        places, conditions = kernel.derived(_conditions, number)
        for (loop, stage), holds in zip(places, conditions(self.values)):
            if holds:
                self._skipped[loop] = self.skipped_in(loop) | {stage}
        self.in_first_job = self.skipped_in("")
        self.after_first_job = self.in_first_job | self.skipped_in(self.phase.dealt[0].name)

    def skipped_in(self, loop: str) -> Skipped:
        """The stages that run on the first trip of a loop only."""
        return self._skipped.get(loop, _NONE)

    @functools.cached_property
    def turns(self) -> Turns:
        """Which jobs each core gets."""
        cuts = [value(term, self.values) for loop in self.phase.dealt for term in (loop.extent, loop.step)]
        dealer = self.kernel.derived(turns_for, self.number)
        return dealer(value(self.phase.cores, self.values), self.after_first_job != self.in_first_job, *cuts)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of job, in the order in which they are dealt."""
        return self.turns.kinds

    @property
    def cores(self) -> int:
        """How many units get a job."""
        return len(self.kinds[0].per_core)

    @functools.cached_property
    def _ragged(self) -> dict[Loop, list[tuple[int, int]]]:
        return {
            loop: ragged_tiles(loop.groups, value(loop.step, self.values)) for loop in self.phase.dealt if loop.groups
        }

    def jobs(self, core: int) -> Iterator[Skipped]:
        """Step through one core's jobs in the phase's swizzle, setting the dealt loops' variables.

        Jobs are dealt kind by kind, for balance, but a core runs them so that L2 still holds what they share: a tail
        with its band, and, where all trips of a loop differ, one of each kind in turn.
        """
        phase, values, skipped = self.phase, self.values, self.in_first_job
        band, uneven = value(swizzle.band_of(phase), values), any(map(self.kernel.enumerated, phase.dealt))

        def moment(job: tuple[int, Kind, list[int]]) -> tuple[int, ...]:
            turn, _, trips = job
            return (turn,) if uneven else (*trips[: phase.banded], trips[phase.banded] // band)

        by_kind = [self._jobs_of(kind, core, band) for kind in self.kinds]
        values[name_of(CORE)] = core
        for _, kind, trips in itertools.chain(*by_kind) if self._ragged else heapq.merge(*by_kind, key=moment):
            values |= kind.values
            for loop, trip in zip(phase.dealt, trips):
                values[name_of(loop.index)] = trip
                if loop.groups:
                    values[name_of(loop.group)], values[f"{loop.name}.start"] = self._ragged[loop][trip]
            yield skipped
            skipped = self.after_first_job

    def _jobs_of(self, kind: Kind, core: int, band: int) -> Iterator[tuple[int, Kind, list[int]]]:
        diagonal = value(swizzle.is_swizzled(self.phase, "diagonal"), self.values)
        for turn in range(kind.per_core[core]):
            number = (core - kind.first_core) % self.cores + turn * self.cores
            place = swizzle.job_at(number, list(map(len, kind.trips)), self.phase.banded, band, diagonal)
            yield turn, kind, [trips[trip] for trips, trip in zip(kind.trips, place)]

    def runs(self, body: Body, skipped: Skipped) -> Runs:
        """A loop as runs of like rounds: how many, and what each round holds. `enter` sets a part's variables."""
        loop, values = body.loop, self.values
        assert loop is not None
        lag = 0 if body.late is None else value(loop.lookahead, values)
        extent, step = value(loop.extent, values), value(loop.step, values)
        return _runs(body, extent, step, lag, skipped, self._skipped.get(loop.name, _NONE))

    def enter(self, part: Part) -> None:
        """Set the variables that a part's sizes and slots depend on."""
        loop = part.body.loop
        if loop is not None:
            self.values[loop.size.args[0]] = part.size
            if loop.lookahead != 0:
                self.values[AGE] = part.age

    def walk(self, body: Body, skipped: Skipped) -> Iterator[Stage]:
        """Every run of every stage in one trip or job, in program order, with all variables set."""
        values = self.values
        for item in body.items:
            if isinstance(item, Straight):
                yield from (stage for stage in item.stages if stage.name not in skipped)
                continue
            assert item.loop is not None
            first, full = (
                value(item.loop.first, values),
                value(item.loop.extent, values) // value(item.loop.step, values),
            )
            for count, parts in self.runs(item, skipped):
                for offset, part in itertools.product(range(count), parts):
                    trip = part.trip + offset
                    self.enter(part)
                    values[item.loop.index.args[0]] = (trip + first) % full if trip < full else trip
                    yield from self.walk(part.body, part.skipped)

    def tally(self, quantities: Mapping[str, Sequence[Term]]) -> dict[str, np.ndarray]:
        """For each stage, the sums of its `quantities` in one round, as an array over (core, quantity)."""
        totals = {stage.name: np.zeros((self.cores, len(quantities[stage.name]))) for stage in self.stages}
        started = np.zeros(self.cores, dtype=bool)
        known: dict[Any, Counter[tuple[str, int]]] = {}
        for kind in self.kinds:
            self.values |= kind.values
            first = (kind.per_core > 0) & ~started
            started |= first
            for (name, column), amount in self._sums(self.job, self.in_first_job, quantities, known).items():
                totals[name][:, column] += amount * (first if name in self.after_first_job else kind.per_core)
        return totals

    def _sums(
        self, body: Body, skipped: Skipped, quantities: Mapping[str, Sequence[Term]], known: dict[Any, Any]
    ) -> Counter[tuple[str, int]]:
        key = (body, skipped & body.stages, *[self.values[name] for name in body.uses])
        if key not in known:
            sums = known[key] = Counter()
            for item in body.items:
                if isinstance(item, Straight):
                    for name in (stage.name for stage in item.stages if stage.name not in skipped):
                        sums.update({(name, at): value(term, self.values) for at, term in enumerate(quantities[name])})
                    continue
                for count, parts in self.runs(item, skipped):
                    for part in parts:
                        self.enter(part)
                        inner = self._sums(part.body, part.skipped, quantities, known)
                        sums.update({place: float(count) * amount for place, amount in inner.items()})
        return known[key]

    def stage_runs(self) -> np.ndarray:
        """How many stages each core runs, over all rounds."""
        counts = self.tally({stage.name: [self.kernel.sub_cores(stage)] for stage in self.stages})
        return sum(count[:, 0] for count in counts.values()) * np.full(self.cores, self.rounds)


def programs(kernel: Kernel, values: Mapping[str, Any]) -> list[Program]:
    """The phases that run under a tiling."""
    running = [number for number, phase in enumerate(kernel.phases) if value(phase.repeat, values)]
    return [Program(kernel, number, values) for number in running]
