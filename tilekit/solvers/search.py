"""What every search method shares: the objective, the best tiling so far and how it was reached."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.kernel.expr import Term
from tilekit.sim.estimate import estimate
from tilekit.sim.schedule import scheduled_us
from tilekit.solvers.space import ROOT, Rows, Space, pinned_low, pins_for

OBJECTIVES = ("time", "traffic", "memory")
_BATCH = 2048


class Tally:
    """Scores whole tilings, and keeps the best. With `within`, only those that tie with that tally's best count."""

    def __init__(self, objective: str, within: Tally | None = None) -> None:
        self.objective, self.within = objective, within
        self.cost = math.inf
        self.best: tuple[Space, dict[str, int]] | None = None
        self.scored = 0
        self.history: list[tuple[int, float]] = []

    def bound(self, space: Space) -> Term:
        """A lower bound on the objective. Only that on time can be below the true value of a whole tiling."""
        if self.objective == "memory":
            return space.on_chip_bytes
        closed = space.kernel.derived(estimate)
        return closed.bound_us if self.objective == "time" else closed.gm_bytes

    def scores(self, space: Space, rows: Rows) -> Iterator[float]:
        """Score each row when it is asked for."""
        inputs = space.kernel.derived(estimate).inputs if self.objective == "time" else {"cost": self.bound(space)}
        for row, column in enumerate(space.bounds(rows, list(inputs.values())).T.tolist()):
            numbers = space.numbers(rows, row)
            values = space.values | numbers | dict(zip(inputs, column))
            cost = scheduled_us(space.kernel, values) if self.objective == "time" else round(values["cost"])
            self.scored += 1
            if cost < self.cost:
                self.cost, self.best = cost, (space, numbers)
                self.history.append((self.scored, cost))
            yield cost


def whole_tilings(space: Space, rows: Rows = ROOT) -> Iterator[Rows]:
    """Every tiling that fits, in batches."""
    if not rows.columns:
        rows = rows[space.possible(rows)]
    if len(rows.columns) == len(space.free):
        yield rows
        return
    for start in range(0, len(rows), _BATCH):
        children = space.grow(rows[start : start + _BATCH])
        if len(children):
            yield from whole_tilings(space, children)


def dealt_rows(space: Space) -> Rows:
    """The shallowest partial tilings that can be bounded: those with every key that cuts the jobs chosen."""
    rows = ROOT[space.possible(ROOT)]
    while len(rows) and len(rows.columns) < space.dealing_depth:
        rows = space.grow(rows)
    return rows


class SearchSpace:
    """What a search method of your own is given: ``tk.solve(op, chip, method=your_function)``.

    The best tiling that it passes to `cost`, or returns, becomes the plan.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> def random_search(space):
    ...     rng = np.random.default_rng(0)
    ...     for _ in range(20):
    ...         tiling = {}
    ...         while step := space.choices(tiling):
    ...             key, values = step
    ...             if not values:
    ...                 break
    ...             tiling[key] = values[rng.integers(len(values))]
    ...         else:
    ...             space.cost(tiling)
    >>> plan = tk.solve(tk.ops.gelu(10**6, "float16"), "910B1", method=random_search)
    >>> plan.history[-1][1] == plan.time_us
    True
    """

    def __init__(self, spaces: Sequence[Space], tally: Tally) -> None:
        self._spaces, self._tally = {space.kernel.variant: space for space in spaces}, tally

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Every tiling that fits."""
        for space in self._spaces.values():
            for rows in whole_tilings(space):
                yield from (space.tiling(space.numbers(rows, row)) for row in range(len(rows)))

    def choices(self, tiling: Mapping[str, Any]) -> tuple[str, tuple[Any, ...]] | None:
        """The next key that a partial tiling lacks, and its values that may still fit. None once it is whole."""
        if "variant" not in tiling:
            return "variant", tuple(name for name, space in self._spaces.items() if len(dealt_rows(space)))
        space, rows = self._rows(tiling)
        key = next((key for key in space.free if key.name not in rows.columns), None)
        if key is None:
            return None
        children, _ = space.expand(rows, key)
        numbers = children[space.possible(children)].columns[key.name]
        return key.name, tuple(key.labels[int(number)] if key.labels else int(number) for number in numbers)

    def cost(self, tiling: Mapping[str, Any]) -> float:
        """The objective for a whole tiling, or infinity if it does not fit."""
        space, rows = self._rows(tiling)
        if missing := [key.name for key in space.free if key.name not in rows.columns]:
            raise TilekitError(f"cost() needs a whole tiling, and this one lacks {', '.join(missing)}.")
        alone = Space(space.kernel, space.setting, space.numbers(rows), space.rules)
        return math.inf if pinned_low(alone) or not alone.possible(ROOT)[0] else next(self._tally.scores(space, rows))

    def _rows(self, tiling: Mapping[str, Any]) -> tuple[Space, Rows]:
        space = self._spaces.get(tiling.get("variant", next(iter(self._spaces))))
        if space is None:
            raise TilekitError(f"The variant must be one of {', '.join(self._spaces)}, not {tiling['variant']!r}.")
        numbers = pins_for(space.kernel, tiling)
        return space, Rows({name: np.array([float(n)]) for name, n in numbers.items() if name not in space.pins}, 1)
