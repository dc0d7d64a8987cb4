"""Simpler searches, to compare the exact one or your own with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.errors import TilekitError
from tilekit.sim.tilings import Rows
from tilekit.solvers.search import SearchSpace
from tilekit.solvers.space import Space
from tilekit.solvers.tally import Tally, dealt_rows, whole_tilings

MAX_EXHAUSTIVE = 100_000
EVALUATIONS = 200  # that random search and annealing may make
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.1, 0.002  # a move this much slower is taken about one time in three
_STARTS = 20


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
        tally.scores(space, rows)
    return math.inf


def greedy(spaces: Sequence[Space], tally: Tally) -> float:
    """Take, key by key, the value with the lowest bound, and go back only from a dead end."""
    for space in spaces:
        _descend(space, dealt_rows(space), space.dealing_depth, tally)
    return root_bound(spaces, tally)


def _descend(space: Space, rows: Rows, depth: int, tally: Tally) -> bool:
    rows = rows[space.possible(rows)]
    if not len(rows):
        return False
    bounds = space.bounds(rows, [tally.bound(space)])[0]
    for row in np.argsort(bounds[::-1], kind="stable")[:64]:  # of equal bounds, the last has the largest tile
        chosen = rows[[len(rows) - 1 - row]]
        if depth == len(space.free):
            return tally.scores(space, chosen)[0] < math.inf
        if _descend(space, space.grow(chosen, depth), depth + 1, tally):
            return True
    return False


def random_search(space: SearchSpace) -> None:
    """The best of some random tilings."""
    space.costs(space.sample(EVALUATIONS, seed=0))


def anneal(space: SearchSpace) -> None:
    """Simulated annealing over `SearchSpace.neighbours`, from the best of a few random tilings."""
    rng = np.random.default_rng(0)
    if not (starts := space.sample(_STARTS, rng)):
        return
    costs = space.costs(starts)
    tiling, cost, near = starts[costs.argmin()], costs.min(), None
    for temperature in np.geomspace(_FIRST_TEMPERATURE, _LAST_TEMPERATURE, EVALUATIONS - _STARTS):
        if not (near := near or space.neighbours(tiling)):
            return
        trial = near.pop(rng.integers(len(near)))
        if (trial_cost := space.cost(trial)) - cost <= abs(cost) * temperature * rng.exponential():
            tiling, cost, near = trial, trial_cost, None


def root_bound(spaces: Sequence[Space], tally: Tally) -> float:
    """A bound on every tiling, for searches that prove none of their own."""
    roots = [(space, rows) for space in spaces if len(rows := dealt_rows(space))]
    return min((float(space.bounds(rows, [tally.bound(space)]).min()) for space, rows in roots), default=math.inf)
