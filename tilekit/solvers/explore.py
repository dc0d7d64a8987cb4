"""The estimate over a grid of tilings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.arrays import Evaluator
from tilekit.kernel.draft import option
from tilekit.kernel.expr import equal, minimum, value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key
from tilekit.lowering.allocate import allocate
from tilekit.lowering.op import Op
from tilekit.sim import legality
from tilekit.sim.estimate import estimate
from tilekit.sim.results import describe_run
from tilekit.sim.setting import Setting
from tilekit.solvers.solve import try_solve
from tilekit.solvers.space import Rows, Space, pins_for, variants_for

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTS = 10_000_000
_CHUNK = 2**15


def explore(op: Op, setting: Setting, fix: Mapping[str, Any], ranges: Mapping[str, Any]) -> xr.Dataset:
    """Keys that are neither fixed nor ranged follow the best plan, and shrink where that would not fit."""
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

    kernel, best = _reference(op, setting, fix, axes)
    numbers = {
        name: np.array([pins_for(kernel, {name: each})[name] for each in given], float) for name, given in axes.items()
    }
    space = Space(kernel, setting, pins_for(kernel, fix) | dict.fromkeys(numbers, 1))
    grid = dict(zip(numbers, np.meshgrid(*numbers.values(), indexing="ij", sparse=True)))
    shape = tuple(map(len, numbers.values()))
    # A zero would divide by zero, so it is ruled out first and then stands in as 1.
    sized = {name: np.where((array == 0) & (kernel.keys[name].low != 0), 1, array) for name, array in grid.items()}
    known = space.evaluator_of(_with_pins(sized))
    hopeful = legality.can_hold(space.conditions, known, shape)
    for name in grid:
        hopeful &= sized[name] == grid[name]
    closed, peak = kernel.derived(estimate), kernel.derived(allocate).peak
    terms = [closed.bound_us, *closed.traffic_bytes.values(), *(peak.get(memory, 0) for memory in ON_CHIP)]
    results = np.full((len(terms), *shape), np.nan)
    for result, term in zip(results[-len(ON_CHIP) :], terms[-len(ON_CHIP) :]):
        result[...] = known.low(term)  # where nothing fits: the least that would be needed
    flat, points = results.reshape(len(terms), -1), np.flatnonzero(hopeful)
    orders = {key.name: _preference(space, key, best) for key in space.free}
    for start in range(0, len(points), _CHUNK):
        chunk = points[start : start + _CHUNK]
        given = {name: values[index] for (name, values), index in zip(numbers.items(), np.unravel_index(chunk, shape))}
        rows, fits = _completed(space, Rows(_with_pins(given), len(chunk)), orders)
        if fits.any():
            whole = Rows({name: column for name, column in rows.columns.items() if name in kernel.keys}, len(rows))
            flat[:, chunk[fits]] = space.bounds(whole if fits.all() else whole[fits], terms)
    dims, paths, size = tuple(numbers), len(closed.traffic_bytes), {"units": "B"}
    return xr.Dataset(
        {
            "feasible": (dims, ~np.isnan(results[0])),
            "time_us": (
                dims,
                results[0],
                {"units": "µs", "method": "closed form, a lower bound on the scheduled time"},
            ),
            "traffic_bytes": ((*dims, "path"), np.moveaxis(results[1 : 1 + paths], 0, -1), size),
            "peak_bytes": ((*dims, "memory"), np.moveaxis(results[1 + paths :], 0, -1), size),
            "capacity_bytes": ("memory", list(setting.capacity.values()), size),
        },
        coords={
            name: [legality.decode(kernel.keys[name], number) for number in array] for name, array in numbers.items()
        }
        | {"path": list(closed.traffic_bytes), "memory": list(ON_CHIP)},
        attrs=describe_run(kernel, setting) | {"variant": kernel.variant},
    )


def _with_pins(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {**columns, **{f"{name}.pinned": column for name, column in columns.items()}}


def _reference(
    op: Op, setting: Setting, fix: Mapping[str, Any], axes: Mapping[str, Any]
) -> tuple[Kernel, dict[str, int]]:
    """The variant to explore, and the best plan's numbers if any key is left to follow them."""
    found = variants_for(op, setting.chip, fix, axes)
    if any(len(key.options) > 1 for name, key in found[0].keys.items() if name not in fix and name not in axes):
        plan = try_solve(op, [Space(kernel, setting, pins_for(kernel, fix)) for kernel in found], fix)
        if plan is not None:
            return plan._kernel, plan._numbers | {
                f"{name}.pinned": plan._numbers[name] * (name in fix) for name in plan._numbers
            }
    return found[0], {}


def _preference(space: Space, key: Key, best: Mapping[str, int]) -> list[int]:
    """The key's options: the best plan's, then smaller ones, then larger."""
    at = space.values | dict(best)
    taken = [
        each
        for each in key.options
        if best and value(key.value, at | {option(key.name).args[0]: each}) == best[key.name]
    ]
    first = taken[0] if taken else key.options[0]
    return sorted(key.options, key=lambda each: (each > first, abs(each - first)))


def _completed(space: Space, rows: Rows, orders: Mapping[str, list[int]]) -> tuple[Rows, np.ndarray]:
    """The rows with every free key set, and which of them then fit."""
    if not space.free:
        return rows, np.ones(len(rows), dtype=bool)
    names = {key.name: option(key.name).args[0] for key in space.free}
    tried = [(key.value, key) for key in space.free]
    own = [
        test
        for v, key in tried
        for test in (v >= key.low, v <= minimum(key.limit, key.high), equal(v % key.multiple, 0))
    ]
    conditions = space.conditions + own

    def settle(some: Rows) -> tuple[dict[str, np.ndarray], np.ndarray]:
        known = Evaluator(space.values | some.values())
        for key in space.free:
            known.values[key.name] = np.maximum(known.low(key.value), key.low != 0)[()]
        columns = {name: np.broadcast_to(known.values[name], len(some)).astype(float) for name in names}
        return columns, legality.can_hold(conditions, known, len(some))

    first = {names[name]: np.full(len(rows), float(order[0])) for name, order in orders.items()}
    columns, fits = settle(Rows(rows.columns | first, len(rows)))
    if len(misfits := np.flatnonzero(~fits)):
        rest = rows[misfits]
        for key in sorted(space.free, key=lambda each: len(each.options)):  # buffering is given up last
            chosen = np.full(len(rest), float(orders[key.name][0]))
            waiting = np.arange(len(rest) if len(key.options) > 1 else 0)
            for candidate in orders[key.name]:
                if len(waiting):
                    known = space.evaluator_of(rest[waiting].values() | {names[key.name]: candidate})
                    good = legality.can_hold(conditions, known, len(waiting))
                    chosen[waiting[good]], waiting = candidate, waiting[~good]
            rest.columns[names[key.name]] = chosen
        mended, fits[misfits] = settle(rest)
        for name, column in mended.items():
            columns[name][misfits] = column
    return Rows(rows.columns | columns, len(rows)), fits
