"""The best tiling at each point of a grid, from one search."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.expr import Term
from tilekit.kernel.graph import Kernel
from tilekit.lowering.allocate import allocate
from tilekit.lowering.op import Op
from tilekit.sim import legality
from tilekit.sim.estimate import estimate
from tilekit.sim.results import describe_run
from tilekit.sim.setting import Setting
from tilekit.sim.tilings import AT_LEAST, POINT, Rows
from tilekit.solvers.exact import exact
from tilekit.solvers.space import Space, pins_for, variants_for
from tilekit.solvers.tally import CLOSED_FORM, Found, Tally

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTS = 10_000_000
MAX_SEARCHED = 1_000_000  # points that fit, if the other keys are left to search
MAX_SCHEDULED = 4096  # points that fit; a larger grid gives closed forms
_SEARCHED_TOGETHER, _CHUNK = 512, 2**15
_ALL_TRIED = 16  # ways to choose the free keys, up to which closed forms are worked out for each and not searched


def explore(op: Op, setting: Setting, fix: Mapping[str, Any], ranges: Mapping[str, Any]) -> xr.Dataset:
    """Keys that are neither fixed nor ranged are searched at each point."""
    import xarray as xr

    if not ranges or set(ranges) & set(fix):
        raise TilekitError("explore needs a range for some key that fix does not pin, as in base_m=range(16, 257, 16).")
    axes = {
        name: given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for name, given in ranges.items()
    }
    axes = {name: given if hasattr(given, "__len__") else list(given) for name, given in axes.items()}
    if not 0 < (points := math.prod(map(len, axes.values()))) <= MAX_POINTS:  # type: ignore[arg-type]
        raise TilekitError(
            f"This grid has {points:,} points, and must have from 1 to {MAX_POINTS:,}. Use coarser ranges."
        )
    if "variant" in axes:
        variants = list(axes.pop("variant"))
        each = [_grid(op, setting, {**fix, "variant": name}, axes) for name in variants]
        joined = xr.concat(
            each,
            xr.DataArray(variants, dims="variant"),
            join="outer",
            data_vars=[name for name in each[0].data_vars if name != "capacity_bytes"],
        )
        joined.attrs.pop("variant")
        return joined
    return _grid(op, setting, fix, axes)


def _grid(op: Op, setting: Setting, fix: Mapping[str, Any], axes: Mapping[str, Any]) -> xr.Dataset:
    import xarray as xr

    found = variants_for(op, setting.chip, fix, axes)
    keys = found[0].keys
    numbers = {name: np.array([pins_for(found[0], {name: each})[name] for each in axes[name]], float) for name in axes}
    spaces = [
        Space(each, setting, pins_for(each, fix) | dict.fromkeys(axes, 1), chosen=len(found) == 1) for each in found
    ]
    shape = tuple(map(len, numbers.values()))
    paths = list(dict.fromkeys(path for each in found for path in each.derived(estimate).traffic_bytes))
    grid = _Grid(spaces, numbers, paths)
    method = grid.fill()
    results, dims, size = grid.results.reshape(-1, *shape), tuple(numbers), {"units": "B"}
    variants = np.array(["", *(each.variant for each in found)])[grid.variant.reshape(shape) + 1]
    return xr.Dataset(
        {
            "feasible": (dims, ~np.isnan(results[0])),
            "time_us": (dims, results[0], {"units": "µs", "method": method}),
            "gap": (dims, grid.gap.reshape(shape)),
            **({"chosen_variant": (dims, variants)} if "variant" not in fix else {}),
            "traffic_bytes": ((*dims, "path"), np.moveaxis(results[1 : 1 + len(paths)], 0, -1), size),
            "peak_bytes": ((*dims, "memory"), np.moveaxis(results[1 + len(paths) :], 0, -1), size),
            "capacity_bytes": ("memory", list(setting.capacity.values()), size),
        },
        coords={name: [legality.decode(keys[name], number) for number in array] for name, array in numbers.items()}
        | {"path": paths, "memory": list(ON_CHIP)},
        attrs=describe_run(grid.commonest, setting) | {"variant": grid.commonest.variant},
    )


def _reported(kernel: Kernel, paths: tuple[str, ...]) -> tuple[Term, ...]:
    closed, peak = kernel.derived(estimate), kernel.derived(allocate).peak
    return closed.bound_us, *(closed.traffic_bytes.get(path, 0) for path in paths), *(peak.get(m, 0) for m in ON_CHIP)


class _Grid:
    """The time, the traffic on each path and the peak of each memory, at each point in row-major order."""

    def __init__(self, spaces: Sequence[Space], numbers: Mapping[str, np.ndarray], paths: Sequence[str]) -> None:
        self._spaces, self._numbers, self._paths = spaces, numbers, tuple(paths)
        self._shape = tuple(map(len, numbers.values()))
        count = math.prod(self._shape)
        self.results = np.full((1 + len(paths) + len(ON_CHIP), count), np.nan)
        self.gap, self.variant = np.full(count, np.nan), np.full(count, -1)

    @property
    def commonest(self) -> Kernel:
        return self._spaces[int(np.bincount(self.variant[self.variant >= 0], minlength=1).argmax())].kernel

    def fill(self) -> str:
        """Work out every point, and say what the times are."""
        hopeful, first = [], self._spaces[0]
        for start in range(0, len(self.gap), _CHUNK):
            points = np.arange(start, min(start + _CHUNK, len(self.gap)))
            each = [self._rows(space, points) for space in self._spaces]
            hopeful.append(points[np.any([space.possible(rows) for space, rows in zip(self._spaces, each)], axis=0)])
            peaks = first.kernel.derived(_reported, self._paths)[-len(ON_CHIP) :]
            self.results[-len(ON_CHIP) :, points] = first.evaluate(peaks, each[0], AT_LEAST)  # the least that it needs
        points = np.concatenate(hopeful)
        searched = any(math.prod(len(key.options) for key in space.free) > _ALL_TRIED for space in self._spaces)
        if searched and len(points) > MAX_SEARCHED:
            raise TilekitError(
                f"{len(points):,} points of this grid may fit, and the other keys are searched at {MAX_SEARCHED:,} at "
                "most. Use coarser ranges, or pin the other keys with fix=."
            )
        scheduled = len(points) <= MAX_SCHEDULED
        step = _SEARCHED_TOGETHER if scheduled or searched else _CHUNK
        for start in tqdm(range(0, len(points), step), desc="explore", unit="batch", delay=2, leave=False):
            if scheduled or searched:
                self._search(points[start : start + step], "time" if scheduled else CLOSED_FORM)
            else:
                self._estimate(points[start : start + step])
        return "the best tiling's scheduled time" if scheduled else "closed form, a lower bound on the scheduled time"

    def _rows(self, space: Space, points: np.ndarray) -> Rows:
        pins = {name: own[at] for (name, own), at in zip(self._numbers.items(), np.unravel_index(points, self._shape))}
        return space.rows({POINT: np.arange(len(points))}, len(points), pins)

    def _search(self, points: np.ndarray, objective: str) -> None:
        tally = Tally(objective, points=len(points))
        lowest = exact(self._spaces, tally, [self._rows(space, points) for space in self._spaces])
        for number, space in enumerate(self._spaces):
            own: dict[int, Found] = {
                at: found[0] for at, found in enumerate(tally.found) if found and found[0].space is space
            }
            if own:
                columns = {name: [found.numbers[name] for found in own.values()] for name in space.kernel.keys}
                places, times = points[list(own)], np.array([found.cost for found in own.values()])
                self.results[:, places] = space.evaluate(
                    space.kernel.derived(_reported, self._paths), space.rows({}, len(own), columns)
                )
                self.results[0, places], self.variant[places] = times, number
                self.gap[places] = np.maximum(0, times / lowest[list(own)] - 1)

    def _estimate(self, points: np.ndarray) -> None:
        for number, space in enumerate(self._spaces):
            rows = self._rows(space, points)
            for depth in range(len(space.free)):
                rows = space.grow(rows, depth, most_copies=True)
            rows = rows[space.possible(rows)]
            places = points[rows.data[space.column[POINT]].astype(int)]
            results = space.evaluate(space.kernel.derived(_reported, self._paths), rows)
            order = np.lexsort((results[0], places))
            best = order[np.diff(places[order], prepend=-1) > 0]
            best = best[~(self.results[0, places[best]] <= results[0, best])]
            self.results[:, places[best]], self.variant[places[best]] = results[:, best], number
            self.gap[places[best]] = 0
