"""Branch and bound over arrays of partial tilings.

Each round dives: at every depth it grows the rows with the lowest bounds, and at the bottom it schedules whole
tilings in bound order. Rows that were not grown wait for a later, wider round, and the least of their bounds is
what the gap is proven against. All limits count candidates, so a search always ends at the same plan.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.sim.estimate import estimate, overheads_us
from tilekit.solvers.search import Tally, dealt_rows
from tilekit.solvers.space import ROOT, Rows, Space

TOLERANCE = 0.01  # a large search stops once it has proven this gap
SMALL_SPACE = 30_000  # tilings; a search that seems to have no more goes on until the gap is 0
MAX_BOUNDED = 600_000
MAX_SCHEDULED = 128
WIDE_GAP, MAX_SCHEDULED_WIDE = 0.045, 4096  # while the gap is wider, the search may schedule this many
MAX_SCHEDULED_SMALL = 4096
_FIRST_WIDTH, _MAX_WIDTH = 1536, 32768  # rows that one depth grows to in a round
_GROWTH = 5  # of the width, each round
_AHEAD = 2  # widths that rows may be grown to without a bound between
_ROUNDING = 1e-9


class _Tree:
    """The open rows of one space, by depth, with their bounds and the order to try them in."""

    def __init__(self, space: Space, tally: Tally) -> None:
        self.space, self.tally = space, tally
        self.open: dict[int, tuple[Rows, np.ndarray]] = {}
        self.bounded = 0
        self._branching: dict[int, float] = {}
        rows = dealt_rows(space)
        self._roots = len(rows)
        self._keep(rows, _FIRST_WIDTH)

    @property
    def lowest(self) -> float:
        return min((float(scores[0].min()) for _, scores in self.open.values()), default=math.inf)

    @property
    def size(self) -> float:
        """A guess at the number of whole tilings, from how rows have branched so far."""
        return self._roots * math.prod(self._branching.values())

    def _keep(self, rows: Rows, width: int) -> None:
        """Bound the rows, after growing them for as long as that is cheaper than bounding."""
        free = self.space.free
        while len(rows) and (depth := len(rows.columns)) < len(free) and depth not in self.open:
            if len(rows) * len(free[depth].options) > width * _AHEAD and len(free[depth].options) > 1:
                break
            rows = self._grow(rows)
        if len(rows) and len(rows.columns) < len(free):
            rows = rows[self.space.possible(rows)]
        if not len(rows):
            return
        slack = self.space.kernel.derived(estimate).pressure_us if self.tally.objective == "time" else 0
        self.bounded += len(rows)
        if within := self.tally.within:
            rows = rows[self.space.bounds(rows, [within.bound(self.space)])[0] <= within.cost + 0.5]
        scores = self.space.bounds(rows, [self.tally.bound(self.space), slack])
        scores[1] = scores[0] + scores[1] * 1e-3
        if (depth := len(rows.columns)) in self.open:
            waiting, their_scores = self.open[depth]
            rows, scores = waiting + rows, np.hstack([their_scores, scores])
        self._store(depth, rows, scores, scores[0] < self.tally.cost)

    def _grow(self, rows: Rows) -> Rows:
        memory_counts = "memory" in (self.tally.objective, self.tally.within and self.tally.within.objective)
        children = self.space.grow(rows, most_copies=not memory_counts)
        depth = len(rows.columns)
        self._branching[depth] = max(self._branching.get(depth, 0), len(children) / len(rows))
        return children

    def _store(self, depth: int, rows: Rows, scores: np.ndarray, keep: np.ndarray) -> None:
        self.open.pop(depth, None)
        if keep.any():
            self.open[depth] = rows[keep], scores[:, keep]

    def dive(self, width: int, schedules: int, tolerance: float) -> None:
        free = self.space.free
        for depth in range(len(free) + 1):
            if depth not in self.open:
                continue
            rows, scores = self.open[depth]
            hopeful = np.flatnonzero(scores[0] < self._target(tolerance))
            count = schedules if depth == len(free) else max(1, width // len(free[depth].options))
            chosen = hopeful[np.argsort(scores[1, hopeful], kind="stable")[:count]]
            keep = np.ones(len(rows), dtype=bool)
            if len(chosen) and depth < len(free):
                keep[chosen] = False
                self._keep(self._grow(rows[chosen]), width)
            elif len(chosen):
                costs = self.tally.scores(self.space, rows[chosen])
                for number, row in enumerate(chosen):
                    if scores[0, chosen[number:]].min() >= self._target(tolerance):
                        break
                    next(costs)
                    keep[row] = False
            self._store(depth, rows, scores, keep & (scores[0] < self.tally.cost))

    def _target(self, tolerance: float) -> float:
        """Rows whose bound is below this are still worth a look."""
        return self.tally.cost / (1 + tolerance + _ROUNDING)


def exact(spaces: Sequence[Space], tally: Tally) -> float:
    """Search, and return the bound that every tiling not scored is proven to meet."""
    width, schedules, tolerance = _FIRST_WIDTH, 2, TOLERANCE
    trees = []
    for space in spaces:  # a plan from the first variant often spares the work of bounding the others
        if tally.objective != "time" or space.evaluator(ROOT).low(overheads_us(space.kernel)) < tally.cost:
            trees.append(_Tree(space, tally))
            trees[-1].dive(width, schedules, tolerance)
    while True:
        small = sum(tree.size for tree in trees) <= SMALL_SPACE
        tolerance = 0 if small else TOLERANCE * (1 - 1e-6)
        lowest = min((tree.lowest for tree in trees), default=math.inf)
        proven = lowest >= tally.cost / (1 + tolerance + _ROUNDING)
        wide = lowest * (1 + WIDE_GAP) < tally.cost
        spent = tally.scored >= (MAX_SCHEDULED_SMALL if small else MAX_SCHEDULED_WIDE if wide else MAX_SCHEDULED)
        bounded = sum(tree.bounded for tree in trees)
        if proven or (tally.best and (spent or bounded >= MAX_BOUNDED)) or bounded >= 10 * MAX_BOUNDED:
            break
        width, schedules = min(width * _GROWTH, _MAX_WIDTH), min(schedules * 2, 512 if small else 32)
        for tree in sorted(trees, key=lambda each: each.lowest):
            tree.dive(width, schedules, tolerance)
    return lowest
