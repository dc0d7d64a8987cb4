"""The search space as a user's own method sees it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import ON_CHIP, PIPES
from tilekit.kernel.expr import Term, maximum
from tilekit.kernel.graph import Kernel
from tilekit.lowering.allocate import allocate
from tilekit.sim import legality
from tilekit.sim.estimate import estimate
from tilekit.sim.tilings import Rows
from tilekit.solvers.space import Space, pins_for
from tilekit.solvers.tally import Found, Tally, dealt_rows, whole_tilings

if TYPE_CHECKING:
    import pandas as pd

Tiling = Mapping[str, Any]
CostModel = Callable[["pd.DataFrame"], Any]
_MAX_DRAWS = 64  # rounds of random walks, since many end where nothing fits


def _features(kernel: Kernel) -> dict[str, Term]:
    closed, peak = kernel.derived(estimate), kernel.derived(allocate).peak
    busy = {pipe: maximum(0, *(us for queue, us in closed.busy_us.items() if queue.pipe == pipe)) for pipe in PIPES}
    found = {"bound_us": closed.bound_us, "gm_bytes": closed.gm_bytes, "hbm_bytes": closed.hbm_bytes}
    found |= {f"{pipe.lower()}_us": time for pipe, time in busy.items()}
    return found | {f"{memory.lower()}_bytes": peak.get(memory, 0) for memory in ON_CHIP}


class SearchSpace:
    """What a search method of your own is given: ``tk.solve(op, chip, method=your_function)``.

    The best tiling that it passes to `cost` or `costs`, or returns, becomes the plan.

    Examples
    --------
    >>> import tilekit as tk
    >>> def climb(space):
    ...     tilings = space.sample(20, seed=0)
    ...     best = tilings[space.costs(tilings).argmin()]
    ...     space.costs(space.neighbours(best))
    >>> plan = tk.solve(tk.ops.gelu(10**6, "float16"), "910B1", method=climb)
    >>> plan.history[-1][1] == plan.time_us
    True
    """

    def __init__(self, spaces: Sequence[Space], tally: Tally, model: CostModel | None = None) -> None:
        self._spaces, self._tally, self._model = {space.kernel.variant: space for space in spaces}, tally, model
        self._roots: dict[str, Rows] = {}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Every tiling that fits."""
        for space in self._spaces.values():
            for rows in whole_tilings(space):
                yield from _tilings(space, rows)

    def choices(self, tiling: Tiling) -> tuple[str, tuple[Any, ...]] | None:
        """The next key that a partial tiling lacks, and its values that may still fit. None once it is whole."""
        if "variant" not in tiling:
            return "variant", tuple(self._dealt())
        space = self._space_of(tiling)
        key = next((key for key in space.free if key.name not in tiling), None)
        if key is None:
            return None
        children, _ = space.expand(space.rows(pins_for(space.kernel, tiling)), key)
        numbers = children.data[space.column[key.name], space.possible(children)]
        return key.name, tuple(legality.decode(key, number) for number in numbers)

    def sample(self, count: int, seed: Any = None) -> list[dict[str, Any]]:
        """`count` tilings that fit, drawn key by key. `seed` is as for ``np.random.default_rng``."""
        count, rng, roots = whole("count", count, 1, 10**6), np.random.default_rng(seed), self._dealt()
        found: list[dict[str, Any]] = []
        for _ in range(_MAX_DRAWS):
            for name, rows in roots.items():
                space, rows = self._spaces[name], rows[rng.integers(len(rows), size=count)]
                for key in space.free[space.dealing_depth :]:
                    rows = _one_child_each(space, rows, key, lambda values: rng.random(len(values)))
                found += _tilings(space, rows[space.possible(rows)])
            if len(found) >= count:
                break
        return [found[number] for number in rng.permutation(len(found))[:count]]

    def neighbours(self, tiling: Tiling) -> list[dict[str, Any]]:
        """The tilings that fit and move one key to its next value up or down. Later keys keep as near as they can."""
        space = self._space_of(tiling)
        numbers, path, moved = self._whole(space, tiling), space.root, space.root[:0]
        for key in space.free:
            wanted, column = numbers[key.name], space.column[key.name]
            moved = _one_child_each(space, moved, key, functools.partial(_distance, wanted))
            children, _ = space.expand(path, key)
            children = children[space.possible(children)]
            values = children.data[column]
            moved = moved + children[values < wanted][-1:] + children[values > wanted][:1]
            path = path[:]
            path.data[column] = wanted
        return list(_tilings(space, moved[space.possible(moved)]))

    def features(self, tilings: Sequence[Tiling]) -> pd.DataFrame:
        """A row for each tiling that fits: its keys, ``bound_us``, traffic, pipes' work and memories' peaks."""
        import pandas as pd

        frames = []
        for space, places, rows in self._batches(tilings):
            terms = space.kernel.derived(_features)
            columns = dict(zip(terms, space.evaluate(tuple(terms.values()), rows)))
            frames.append(pd.DataFrame(list(_tilings(space, rows)), index=places).assign(**columns))
        return pd.concat(frames).sort_index() if frames else pd.DataFrame()

    def bounds(self, tilings: Sequence[Tiling]) -> np.ndarray:
        """A lower bound on each tiling's objective, far quicker than `costs`. Infinity where it does not fit."""
        bounds = np.full(len(tilings), math.inf)
        for space, places, rows in self._batches(tilings):
            bounds[places] = space.evaluate((self._tally.bound(space),), rows)[0]
        return bounds

    def costs(self, tilings: Sequence[Tiling]) -> np.ndarray:
        """The objective for each whole tiling, or infinity where it does not fit."""
        costs = np.full(len(tilings), math.inf)
        for space, places, rows in self._batches(tilings):
            if self._model is None:
                costs[places] = self._tally.scores(space, rows)
                continue
            given = np.asarray(self._model(self.features([tilings[place] for place in places])), float)
            if given.shape != (len(rows),) or np.isnan(given).any():
                raise TilekitError(
                    f"The objective must give a number for each of the {len(rows)} rows that it is given."
                )
            costs[places] = [
                self._tally.note(Found(cost, space, space.numbers(rows, row))) for row, cost in enumerate(given)
            ]
        return costs

    def cost(self, tiling: Tiling) -> float:
        """The same for one tiling."""
        return float(self.costs([tiling])[0])

    def _dealt(self) -> dict[str, Rows]:
        if not self._roots:
            self._roots = {name: rows for name, space in self._spaces.items() if len(rows := dealt_rows(space))}
        return self._roots

    def _space_of(self, tiling: Tiling) -> Space:
        space = self._spaces.get(tiling.get("variant", next(iter(self._spaces))))
        if space is None:
            raise TilekitError(f"The variant must be one of {', '.join(self._spaces)}, not {tiling['variant']!r}.")
        return space

    def _whole(self, space: Space, tiling: Tiling) -> dict[str, int]:
        if missing := [key.name for key in space.free if key.name not in tiling]:
            raise TilekitError(f"A whole tiling is needed, and this one lacks {', '.join(missing)}.")
        return pins_for(space.kernel, tiling)

    def _batches(self, tilings: Sequence[Tiling]) -> Iterator[tuple[Space, np.ndarray, Rows]]:
        """By variant, the tilings that fit and their places in the list."""
        owners = [self._space_of(tiling) for tiling in tilings]
        for space in dict.fromkeys(owners):
            places = np.array([place for place, owner in enumerate(owners) if owner is space])
            numbers = [self._whole(space, tilings[place]) for place in places]
            rows = space.rows({key.name: [each[key.name] for each in numbers] for key in space.free}, len(places))
            if (fits := space.possible(rows)).any():
                yield space, places[fits], rows[fits]


def _tilings(space: Space, rows: Rows) -> Iterator[dict[str, Any]]:
    return (space.tiling(space.numbers(rows, row)) for row in range(len(rows)))


def _distance(wanted: float, values: np.ndarray) -> np.ndarray:
    return np.abs(np.log((values + 1) / (wanted + 1)))


def _one_child_each(space: Space, rows: Rows, key: Any, rank: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """Each row with the value for `key` that ranks lowest among those that may fit. A row with none is dropped."""
    children, parents = space.expand(rows, key)
    fits = np.flatnonzero(space.possible(children))
    order = fits[np.lexsort((rank(children.data[space.column[key.name], fits]), parents[fits]))]
    return children[order[np.unique(parents[order], return_index=True)[1]]]
