"""A kernel under one tiling: its loops as a tree, the jobs of each core, and the copies that are skipped."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit.kernel.arrays import Evaluator
from tilekit.kernel.expr import names_in, value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage
from tilekit.lowering.dealing import job_kinds
from tilekit.lowering.hoist import reuse

Skipped = frozenset[str]
Values = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Body:
    """The stages and inner loops of one trip of `loop`, or of one job. Its timing turns on the variables `uses`."""

    loop: Loop | None
    items: tuple[Stage | Body, ...]
    stages: frozenset[str]
    uses: tuple[str, ...]


class Kind(NamedTuple):
    """Jobs of one size: their variables, the trips of each dealt loop that they cover, and how many each core gets."""

    values: Values
    trips: tuple[range, ...]
    first_core: int
    per_core: np.ndarray


def bodies(kernel: Kernel) -> list[Body]:
    """The body of a job, for each phase."""

    def body(loop: Loop | None, stages: Sequence[Stage], depth: int) -> Body:
        items: list[Stage | Body] = []
        for inner, group in itertools.groupby(stages, lambda stage: stage.loops[depth : depth + 1]):
            members = list(group)
            items += [body(inner[0], members, depth + 1)] if inner else members
        terms = [kernel.durations[stage.name] for stage in stages]
        terms += [inner.extent for stage in stages for inner in stage.loops[depth:]]
        outer = kernel.phases[stages[0].phase].dealt + stages[0].loops[:depth] if stages else ()
        uses = names_in(*terms) & frozenset().union(*(each.names for each in outer))
        return Body(loop, tuple(items), frozenset(stage.name for stage in stages), tuple(sorted(uses)))

    return [body(None, kernel.stages_of(phase), 0) for phase in range(len(kernel.phases))]


class Program:
    """One phase under one tiling. `values` holds the tiling, the chip's figures and the loops' variables."""

    def __init__(self, kernel: Kernel, number: int, values: Mapping[str, Any]) -> None:
        self.kernel, self.number, self.values = kernel, number, dict(values)
        self.phase, self.stages, self.job = (
            kernel.phases[number],
            kernel.stages_of(number),
            kernel.derived(bodies)[number],
        )
        self.rounds: int = value(self.phase.repeat, values)
        self._skipped: dict[str, Skipped] = {}
        for stage in self.stages:
            for name, condition in kernel.derived(reuse)[stage.name].skipped.items():
                if value(condition, values):
                    self._skipped[name] = self._skipped.get(name, frozenset()) | {stage.name}
        self.after_first_job = self._skipped.get(self.phase.dealt[0].name, frozenset())

    @functools.cached_property
    def kinds(self) -> list[Kind]:
        """The kinds of job, in the order in which they are dealt."""
        kinds = job_kinds(self.kernel, self.number, Evaluator(self.values))
        order = kinds.order()[:, 0]
        first, size, trips = (
            [kinds.flat(array)[order, 0].astype(int).tolist() for array in part] for part in kinds[:3]
        )
        jobs = [int(count) for count in kinds.flat(kinds.jobs)[order, 0]]
        cores = np.arange(min(value(self.phase.cores, self.values), sum(jobs)))
        found, start = [], 0
        for row, count in enumerate(jobs):
            if count:
                values = {loop.size.args[0]: size[axis][row] for axis, loop in enumerate(self.phase.dealt)}
                values |= {loop.index.args[0]: first[axis][row] for axis, loop in enumerate(self.phase.dealt)}
                covered = tuple(range(low[row], low[row] + many[row]) for low, many in zip(first, trips))
                per_core = count // len(cores) + ((cores - start) % len(cores) < count % len(cores))
                found.append(Kind(values, covered, start, per_core))
                start = (start + count) % len(cores)
        return found

    @property
    def cores(self) -> int:
        """How many units get a job."""
        return len(self.kinds[0].per_core)

    def jobs(self, core: int) -> Iterator[Skipped]:
        """Step through one core's jobs, setting the dealt loops' variables."""
        skipped: Skipped = frozenset()
        for kind in self.kinds:
            self.values |= kind.values
            for number in range(kind.per_core[core]):
                rest = (core - kind.first_core) % self.cores + number * self.cores
                for loop, trips in zip(self.phase.dealt[::-1], kind.trips[::-1]):
                    rest, trip = divmod(rest, len(trips))
                    self.values[loop.index.args[0]] = trips[trip]
                yield skipped
                skipped = self.after_first_job

    def runs(self, loop: Loop, skipped: Skipped) -> Iterator[tuple[range, Skipped]]:
        """Step through a loop in runs of like trips (the first, the rest, the tail), setting its size."""
        extent, step = value(loop.extent, self.values), value(loop.step, self.values)
        full, tail = divmod(max(0, extent), step)
        later = skipped | self._skipped.get(loop.name, skipped)
        alone = int(later != skipped and full > 0)
        runs = ((range(alone), step), (range(alone, full), step), (range(full, full + (tail > 0)), tail))
        for trips, size in runs:
            if trips:
                self.values[loop.size.args[0]] = size
                yield trips, later if trips.start else skipped

    def tally(self, quantities: Mapping[str, Sequence[Any]]) -> dict[str, np.ndarray]:
        """For each stage, the sums of its `quantities` in one round, as an array over (core, quantity)."""
        totals = {stage.name: np.zeros((self.cores, len(quantities[stage.name]))) for stage in self.stages}
        started = np.zeros(self.cores, dtype=bool)
        for kind in self.kinds:
            self.values |= kind.values
            first = (kind.per_core > 0) & ~started
            started |= first
            sums: Counter[tuple[str, int]] = Counter()
            self._add(self.job, frozenset(), 1, quantities, sums)
            for (name, column), amount in sums.items():
                totals[name][:, column] += amount * (first if name in self.after_first_job else kind.per_core)
        return totals

    def _add(
        self, body: Body, skipped: Skipped, times: int, quantities: Mapping[str, Sequence[Any]], sums: Any
    ) -> None:
        for item in body.items:
            if isinstance(item, Body):
                assert item.loop is not None
                for trips, inner in self.runs(item.loop, skipped):
                    self._add(item, inner, times * len(trips), quantities, sums)
            elif item.name not in skipped:
                for column, term in enumerate(quantities[item.name]):
                    sums[item.name, column] += float(times) * value(term, self.values)

    def stage_runs(self) -> np.ndarray:
        """How many stages each core runs, over all rounds."""
        counts = self.tally({stage.name: [self.kernel.lanes(stage)] for stage in self.stages})
        return sum(count[:, 0] for count in counts.values()) * np.full(self.cores, self.rounds)


def programs(kernel: Kernel, values: Mapping[str, Any]) -> list[Program]:
    """The phases that run under a tiling."""
    return [
        Program(kernel, number, values) for number, phase in enumerate(kernel.phases) if value(phase.repeat, values)
    ]
