"""Exhaustive and greedy search, to compare the exact one with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.errors import TilekitError
from tilekit.solvers.search import Tally, dealt_rows, whole_tilings
from tilekit.solvers.space import Rows, Space

MAX_EXHAUSTIVE = 100_000


def exhaustive(spaces: Sequence[Space], tally: Tally) -> float:
    """Schedule every tiling that fits."""
    batches, count = [], 0
    for space in spaces:
        for rows in whole_tilings(space):
            batches.append((space, rows))
            count += len(rows)
            if count > MAX_EXHAUSTIVE:
                raise TilekitError(
                    f"Exhaustive search schedules at most {MAX_EXHAUSTIVE:,} tilings, and this op has more. "
                    "Pin some keys with fix=, or use method='exact'."
                )
    for space, rows in batches:
        for _ in tally.scores(space, rows):
            pass
    return math.inf


def greedy(spaces: Sequence[Space], tally: Tally) -> float:
    """Take, key by key, the value with the lowest bound, and go back only from a dead end."""
    for space in spaces:
        _descend(space, dealt_rows(space), tally)
    return root_bound(spaces, tally)


def _descend(space: Space, rows: Rows, tally: Tally) -> bool:
    if not len(rows):
        return False
    bounds = space.bounds(rows, [tally.bound(space)])[0]
    for row in np.argsort(bounds[::-1], kind="stable")[:64]:  # of equal bounds, the last has the largest tile
        chosen = rows[[len(rows) - 1 - row]]
        if len(chosen.columns) == len(space.free):
            return next(tally.scores(space, chosen)) < math.inf
        if _descend(space, space.grow(chosen), tally):
            return True
    return False


def root_bound(spaces: Sequence[Space], tally: Tally) -> float:
    """A bound on every tiling, for searches that prove none of their own."""
    roots = [(space, rows) for space in spaces if len(rows := dealt_rows(space))]
    return min((float(space.bounds(rows, [tally.bound(space)]).min()) for space, rows in roots), default=math.inf)
