"""Branch and bound over arrays of partial tilings.

Each round dives: at every depth it grows the rows with the lowest bounds, and at the bottom it schedules whole
tilings in bound order. Rows that were not grown wait for a later, wider round, and the least of their bounds is
what the gap is proven against. All limits count candidates, so a search always ends at the same plan.

The points of a grid are searched together, each against its own best.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.sim.estimate import estimate
from tilekit.sim.tilings import POINT, Rows
from tilekit.solvers.space import Space
from tilekit.solvers.tally import Tally, dealt_rows

TOLERANCE = 0.01  # a large search stops once it has proven this gap
TOLERANCE_OF_A_GRID = 0.04
SMALL_SPACE = 2_000  # tilings; a search that seems to have no more goes on until the gap is 0
SMALL_WORK = 8_000  # of scheduling, after which it stops at `TOLERANCE` after all
WIDE_GAP = 0.045
LIMITS, LIMITS_WHILE_WIDE = (20_000, 300), (120_000, 8_000)  # for each point: rows bounded, and work of scheduling
_LEAST_SCHEDULED = 12  # while the gap is wide, however much work each is
_FIRST_WIDTH, _MAX_WIDTH = 192, 8192  # rows that one depth grows to in a round, for each point
_FIRST_WIDTH_OF_GRID = 48
_GROWTH = 5  # of the width, each round
_ROWS_OF_A_CALL = 256  # whose bounds cost about as much as asking for any
_NEAR = 0.25  # while the best is further than this above the least bound, only the better half of the range is searched
_ROUNDING = 1e-9
_USUAL_BRANCHING = 8


class _Tree:
    """The open rows of one space, by depth, with their bounds and the order to try them in."""

    def __init__(self, space: Space, tally: Tally, roots: Rows | None) -> None:
        self.space, self.tally = space, tally
        self.open: dict[int, tuple[Rows, np.ndarray]] = {}
        self.bounded = 0
        self._branching: dict[int, float] = {}
        rows = dealt_rows(space, roots)
        self._roots, self._points = len(rows), len(tally.to_beat)
        self._keep(rows, space.dealing_depth)

    def lowest(self) -> np.ndarray:
        """The least open bound at each point."""
        lowest = np.full(self._points, math.inf)
        for rows, scores in self.open.values():
            np.minimum.at(lowest, self._point_of(rows), scores[0])
        return lowest

    @property
    def size(self) -> float:
        """A guess at the number of whole tilings, from how rows have branched so far."""
        return self._roots * math.prod(self._branching.values())

    def _point_of(self, rows: Rows) -> np.ndarray:
        return rows.data[self.space.column[POINT]].astype(np.intp)

    def _children_each(self, depth: int) -> float:
        return max(1, self._branching.get(depth, min(len(self.space.free[depth].options), _USUAL_BRANCHING)))

    def _keep(self, rows: Rows, depth: int) -> None:
        """Bound the rows, after growing them for as long as that is cheaper than bounding."""
        space, tally = self.space, self.tally
        while len(rows) and depth < len(space.free) and depth not in self.open:
            if len(rows) * self._children_each(depth) > _ROWS_OF_A_CALL and len(space.free[depth].options) > 1:
                break
            rows, depth = self._grow(rows, depth), depth + 1
        if len(rows) and tally.within:
            rows = rows[space.bounds(rows, [tally.within.bound(space)])[0] <= tally.within.cost + 0.5]
        if not len(rows):
            return
        self.bounded += len(rows)
        slack = space.kernel.derived(estimate).pressure_us if tally.objective == "time" else 0
        scores = space.bounds(rows, [tally.bound(space), slack])
        scores = np.array([scores[0], scores[0] + scores[1] * 1e-3, scores[0] + scores[1]])
        if depth in self.open:
            waiting, their_scores = self.open[depth]
            rows, scores = waiting + rows, np.concatenate([their_scores, scores], 1)
        self._store(depth, rows, scores, True)

    def _grow(self, rows: Rows, depth: int) -> Rows:
        memory_counts = "memory" in (self.tally.objective, self.tally.within and self.tally.within.objective)
        children = self.space.grow(rows, depth, most_copies=not memory_counts)
        self._branching[depth] = max(self._branching.get(depth, 0), len(children) / len(rows))
        return children

    def _store(self, depth: int, rows: Rows, scores: np.ndarray, keep: np.ndarray | bool) -> None:
        kept = np.flatnonzero(keep & (scores[0] < self.tally.to_beat[self._point_of(rows)]))
        self.open.pop(depth, None)
        if len(kept):
            self.open[depth] = (rows, scores) if len(kept) == len(rows) else (rows[kept], scores[:, kept])

    def dive(self, width: int, schedules: int, tolerance: float, below: np.ndarray) -> None:
        """Rows whose bounds are not `below` their point's figure wait, though they might beat its best."""
        bottom = len(self.space.free)
        for depth in range(bottom + 1):
            if depth not in self.open:
                continue
            rows, scores = self.open[depth]
            keep = np.ones(len(rows), dtype=bool)
            if depth < bottom:
                count = max(1, int(width / self._children_each(depth)))
                chosen = self._most_hopeful(rows, scores[0], scores[1], count, tolerance, below)
            else:  # where bounds are loose, the tilings with the most slack are often the fastest
                orders = (self._most_hopeful(rows, scores[0], order, schedules // 2, tolerance) for order in scores[1:])
                chosen = np.array(list(dict.fromkeys(np.concatenate(list(orders)).tolist())), int)
            if not len(chosen):
                continue
            if depth < bottom:
                keep[chosen] = False
                self._keep(self._grow(rows[chosen], depth), depth + 1)
            else:
                points = self._point_of(rows)
                for row, tiling in zip(chosen, self.tally.scorer(self.space, rows[chosen])):
                    if scores[0, row] * (1 + tolerance + _ROUNDING) < self.tally.to_beat[points[row]]:
                        self.tally.score(self.space, *tiling, points[row])
                        keep[row] = False
            self._store(depth, rows, scores, keep)

    def _most_hopeful(
        self,
        rows: Rows,
        bounds: np.ndarray,
        order: np.ndarray,
        count: int,
        tolerance: float,
        below: np.ndarray | None = None,
    ) -> np.ndarray:
        """At each point, up to `count` rows whose bounds are still worth a look, in that `order`."""
        points, worth = self._point_of(rows), self.tally.to_beat / (1 + tolerance + _ROUNDING)
        hopeful = np.flatnonzero(bounds < (worth if below is None else np.minimum(below, worth))[points])
        if below is not None and np.isinf(below).all() and self.space.dealing_depth:
            # Until a best is known, each value of the first key gets its share, since bounds flatter some of them.
            values, stratum = np.unique(rows.data[self.space.column[self.space.free[0].name]], return_inverse=True)
            points, count = points * len(values) + stratum, -(-count // len(values))
        elif self._points == 1:
            return hopeful[np.argsort(order[hopeful], kind="stable")[:count]]
        ordered = hopeful[np.lexsort((order[hopeful], points[hopeful]))]
        rank = np.arange(len(ordered)) - np.searchsorted(points[ordered], points[ordered])
        return ordered[rank < count]


def exact(spaces: Sequence[Space], tally: Tally, roots: Sequence[Rows | None] = ()) -> np.ndarray:
    """Search from each space's `roots`, and return the bound that every tiling not scored is proven to meet."""
    points = len(tally.to_beat)
    width, schedules = _FIRST_WIDTH if points == 1 else _FIRST_WIDTH_OF_GRID, 2 * tally.keep
    trees = []
    for space, rows in zip(spaces, roots or [None] * len(spaces)):
        trees.append(_Tree(space, tally, rows))
        trees[-1].dive(width, schedules, TOLERANCE, np.full(points, math.inf))
    while True:
        small = sum(tree.size for tree in trees) <= SMALL_SPACE and tally.work < SMALL_WORK * tally.keep * points
        tolerance = 0 if small else (TOLERANCE if points == 1 else TOLERANCE_OF_A_GRID) * (1 - 1e-6)
        lowest = np.min([np.full(points, math.inf), *(tree.lowest() for tree in trees)], axis=0)
        if (lowest * (1 + tolerance + _ROUNDING) >= tally.to_beat).all():
            return lowest
        wide = (lowest * (1 + WIDE_GAP) < tally.to_beat).any()
        may_bound, may_work = LIMITS_WHILE_WIDE if wide else LIMITS
        bounded = sum(tree.bounded for tree in trees) / points
        worked = tally.work >= may_work * points * tally.keep and tally.scored >= _LEAST_SCHEDULED * wide
        spent = bounded >= may_bound or (worked and not small)
        unanswered = any(not found and bound < math.inf for found, bound in zip(tally.found, lowest))
        if (spent and not unanswered) or bounded >= 30 * LIMITS_WHILE_WIDE[0]:
            return lowest
        width, schedules = min(width * _GROWTH, _MAX_WIDTH), min(schedules * 2, 512 if small else 32 * tally.keep)
        below = np.maximum(lowest * (1 + _NEAR), (lowest + tally.to_beat) / 2)
        for tree in sorted(trees, key=lambda each: each.lowest().min()):
            tree.dive(width, schedules, tolerance, below)
