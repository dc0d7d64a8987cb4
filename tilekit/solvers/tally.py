"""What every search method shares: the objective, the best tilings so far and how they were reached."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilekit.kernel.expr import Term
from tilekit.kernel.graph import Kernel
from tilekit.sim.estimate import estimate
from tilekit.sim.schedule import scheduled
from tilekit.sim.tilings import Rows
from tilekit.solvers.space import Space, on_chip_bytes

OBJECTIVES = ("time", "traffic", "memory")
CLOSED_FORM = "closed form"  # of the time, as an objective that needs no schedule
_BATCH = 2048
_ALIKE = 1e-6  # tilings whose costs are this close differ only in keys that do not matter


class Found(NamedTuple):
    cost: float
    space: Space
    numbers: dict[str, int]


def _bound(kernel: Kernel, objective: str) -> Term:
    if objective == "memory":
        return on_chip_bytes(kernel)
    return kernel.derived(estimate).bound_us if objective != "traffic" else kernel.derived(estimate).gm_bytes


class Tally:
    """Scores whole tilings, and keeps the `keep` best for each point of a grid. A plain search has one point.

    With `within`, only those that tie with that tally's best count.
    """

    def __init__(self, objective: str, within: Tally | None = None, points: int = 1, keep: int = 1) -> None:
        self.objective, self.within, self.keep = objective, within, keep
        self.to_beat = np.full(points, math.inf)
        self.found: list[list[Found]] = [[] for _ in range(points)]
        self.scored = 0
        self.work = 0  # of scheduling
        self.history: list[tuple[int, float]] = []

    @property
    def best(self) -> Found | None:
        return self.found[0][0] if self.found[0] else None

    @property
    def cost(self) -> float:
        return self.found[0][0].cost if self.found[0] else math.inf

    def bound(self, space: Space) -> Term:
        """A lower bound on the objective. Only that on time can be below the true value of a whole tiling."""
        return space.kernel.derived(_bound, self.objective)

    def scorer(self, space: Space, rows: Rows) -> Iterator[tuple[dict[str, int], dict[str, float]]]:
        """For each row, its tiling and what `score` needs to know of the whole chip."""
        inputs = space.kernel.derived(estimate).inputs if self.objective == "time" else {"cost": self.bound(space)}
        for row, column in enumerate(space.evaluate(tuple(inputs.values()), rows).T.tolist()):
            yield space.numbers(rows, row), dict(zip(inputs, column))

    def score(self, space: Space, numbers: dict[str, int], inputs: dict[str, float], point: int = 0) -> float:
        if self.objective != "time":
            cost = inputs["cost"] if self.objective == CLOSED_FORM else round(inputs["cost"])
            return self.note(Found(cost, space, numbers), point)
        time_us, work = scheduled(space.kernel, space.values | numbers | inputs)
        self.work += work
        return self.note(Found(time_us, space, numbers), point)

    def scores(self, space: Space, rows: Rows) -> list[float]:
        return [self.score(space, *each) for each in self.scorer(space, rows)]

    def note(self, new: Found, point: int = 0) -> float:
        """Count a scored tiling, and keep it if it is among the best."""
        self.scored += 1
        found = self.found[point]
        if not found or new.cost < found[0].cost:
            self.history.append((self.scored, new.cost))
        twin = next((each for each in found if abs(each.cost - new.cost) <= _ALIKE * abs(new.cost)), None)
        if new.cost < (self.to_beat[point] if twin is None else twin.cost):
            found[:] = [each for each in found if each is not twin]
            bisect.insort(found, new, key=lambda each: each.cost)
            del found[self.keep :]
            self.to_beat[point] = found[-1].cost if len(found) == self.keep else math.inf
        return new.cost


def whole_tilings(space: Space, rows: Rows | None = None, depth: int = 0) -> Iterator[Rows]:
    """Every tiling that fits, in batches."""
    rows = space.root[space.possible(space.root)] if rows is None else rows
    if depth == len(space.free):
        yield rows
        return
    for start in range(0, len(rows), _BATCH):
        if len(children := space.grow(rows[start : start + _BATCH], depth)):
            yield from whole_tilings(space, children, depth + 1)


def dealt_rows(space: Space, rows: Rows | None = None) -> Rows:
    """The shallowest partial tilings that can be bounded: those with every key that cuts the jobs chosen."""
    rows = space.root if rows is None else rows
    if space.pins or not space.dealing_depth:
        rows = rows[space.possible(rows)]
    for depth in range(space.dealing_depth):
        rows = space.grow(rows, depth) if len(rows) else rows
    return space.evaluate.dealt(rows) if len(rows) else rows
