"""Branch and bound over arrays of partial tilings.

Each round dives: at every depth it grows the rows with the lowest bounds, and at the bottom it schedules whole
tilings in bound order. Rows that were not grown wait for a later, wider round, and the least of their bounds is
what the gap is proven against. All limits count candidates, so a search always ends at the same plan.

The points of a grid are searched together, each against its own best.
"""

from __future__ import annotations

import itertools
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
SMALL_WORK = 20_000  # of scheduling, after which it stops at `TOLERANCE` after all
WIDE_GAP = 0.045
# For each point: the work of bounding, which is some six for a row, and of scheduling, some sixty for a tiling.
LIMITS, LIMITS_WHILE_WIDE = (100_000, 800), (2_500_000, 200_000)
_GIVING_UP = 20_000_000  # of bounding, if nothing that fits has been found by then
_WORK_OF_A_ROW = 3  # beside 1 for each of its kinds of job
_LEAST_SCHEDULED = 12  # while the gap is wide, however much work each is
_FIRST_WIDTH, _MAX_WIDTH = 192, 8192  # rows that one depth grows to in a round, for each point
_FIRST_WIDTH_OF_GRID = 8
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
        self._surprise = np.ones(len(rows))  # for each root, the least time over its bound among those scheduled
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
        self.bounded += _WORK_OF_A_ROW * len(rows) + rows.kinds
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

    def descend(self, width: int, tolerance: float, below: np.ndarray) -> None:
        """Rows whose bounds are not `below` their point's figure wait, though they might beat its best."""
        for depth in range(len(self.space.free)):
            if depth in self.open:
                rows, scores = self.open[depth]
                count = max(1, int(width / self._children_each(depth)))
                if len(chosen := self._most_hopeful(rows, scores[0], scores[1], count, tolerance, below)):
                    keep = np.ones(len(rows), dtype=bool)
                    keep[chosen] = False
                    self._keep(self._grow(rows[chosen], depth), depth + 1)
                    self._store(depth, rows, scores, keep)

    def schedule(self, count: int, tolerance: float, may_work: float) -> None:
        """Score whole tilings: half for their bounds, and half for the slack that makes a loose bound come true."""
        bottom, tally = len(self.space.free), self.tally
        if bottom not in self.open:
            return
        rows, scores = self.open[bottom]
        keep, points = np.ones(len(rows), dtype=bool), self._point_of(rows)
        orders = scores[1], scores[2] * self._surprise[rows.root]
        each = [self._most_hopeful(rows, scores[0], order, count // 2, tolerance).tolist() for order in orders]
        chosen = np.array(list(dict.fromkeys(itertools.chain(*zip(*each)))), int)
        for row, tiling in zip(chosen, tally.scorer(self.space, rows[chosen])):
            if tally.work >= may_work:
                break
            if scores[0, row] * (1 + tolerance + _ROUNDING) < tally.to_beat[points[row]]:
                over, root = (
                    tally.score(self.space, *tiling, points[row]) / max(scores[0, row], _ROUNDING),
                    rows.root[row],
                )
                self._surprise[root] = over if self._surprise[root] == 1 else min(over, self._surprise[root])
                keep[row] = False
        self._store(bottom, rows, scores, keep)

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
        trees[-1].descend(width, TOLERANCE, np.full(points, math.inf))
        trees[-1].schedule(schedules, TOLERANCE, math.inf)
    progress = -1
    while True:
        small = sum(tree.size for tree in trees) <= SMALL_SPACE and tally.work < SMALL_WORK * tally.keep * points
        tolerance = 0 if small else (TOLERANCE if points == 1 else TOLERANCE_OF_A_GRID) * (1 - 1e-6)
        lowest = np.min([np.full(points, math.inf), *(tree.lowest() for tree in trees)], axis=0)
        bounded = sum(tree.bounded for tree in trees)
        if (lowest * (1 + tolerance + _ROUNDING) >= tally.to_beat).all() or bounded >= _GIVING_UP * points:
            return lowest
        wide = (lowest * (1 + WIDE_GAP) < tally.to_beat).any()
        may_bound, may_work = (float(limit * points) for limit in (LIMITS_WHILE_WIDE if wide else LIMITS))
        may_work = math.inf if small or tally.scored < _LEAST_SCHEDULED * wide else may_work * tally.keep
        if any(not found and bound < math.inf for found, bound in zip(tally.found, lowest)):
            may_bound = may_work = math.inf
        growing, scheduling = bounded < may_bound, tally.work < may_work
        # Once a wide search can grow no more, the whole tilings that it has reached may still hold a better one.
        if not scheduling or not (growing or (wide and tally.scored > progress)):
            return lowest
        progress = tally.scored
        width, schedules = min(width * _GROWTH, _MAX_WIDTH), min(schedules * 2, 512 if small else 128 * tally.keep)
        below = np.maximum(lowest * (1 + _NEAR), (lowest + tally.to_beat) / 2)
        for tree in sorted(trees, key=lambda each: each.lowest().min()):
            if sum(each.bounded for each in trees) < may_bound:
                tree.descend(width, tolerance, below)
            tree.schedule(schedules, tolerance, may_work)
