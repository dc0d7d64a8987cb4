"""One point of a sweep as plain data, and many of them as a Dataset."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.hardware.sizes import to_bytes
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.report import tiling_text
from tilekit.study.cache import solves_kept_in

if TYPE_CHECKING:
    import xarray as xr

_UNITS = {"us": "µs", "bytes": "B", "flops": "FLOP", "mhz": "MHz", "gb_s": "GB/s"}
_MEMORIES = tuple(name.lower() for name in (*ON_CHIP, "L2"))
_BYTE_UNIT = re.compile(r"\d\s*([kmg]i?b|bytes?)\s*$", re.IGNORECASE)


@dataclass
class Point:
    """`values` maps a name to (dims, data), and `labels` maps each of those dims to its labels."""

    values: dict[str, Any] = field(default_factory=dict)
    labels: dict[Any, list[Any]] = field(default_factory=dict)
    attrs: dict[Any, Any] = field(default_factory=dict)
    feasible: bool = True
    reason: str = ""


def failed(reason: str) -> Point:
    return Point(feasible=False, reason=reason)


def run_point(fn: Callable[..., Any], point: Mapping[str, Any], cache: Path | None) -> Point:
    try:
        with solves_kept_in(cache):
            result = fn(**point)
        return _of_plan(result) if isinstance(result, Plan | ModelPlan) else _of_mapping(result)
    except TilekitError as error:
        return failed(str(error))
    except Exception as error:  # one point must not end the sweep
        return failed(f"{type(error).__name__}: {error}")


def _of_plan(plan: Plan | ModelPlan) -> Point:
    run = api.simulate(plan)
    values: dict[Any, Any] = {name: (each.dims, each.values.tolist()) for name, each in run.data_vars.items()}
    values["gap"] = (), plan.gap
    if isinstance(plan, Plan):
        values |= {f"chosen_{key}" if key in values else key: ((), each) for key, each in plan.tiling.items()}
    else:
        values["tiling"] = ("kernel",), [tiling_text(plan.tiling.get(name, {})) for name in plan.graph]
    return Point(values, {dim: run[dim].values.tolist() for dim in run.dims}, run.attrs)


def _of_mapping(result: Any) -> Point:
    if not isinstance(result, Mapping) or any(np.ndim(each) for each in result.values()):
        raise TypeError(f"the function must return a plan or a mapping of numbers, not {result!r:.60}")
    cells = {str(name): np.asarray(each).item() for name, each in result.items()}
    feasible, reason = cells.pop("feasible", True), str(cells.pop("reason", None) or "")
    if feasible not in (True, False):
        raise TypeError(f"feasible must be True or False, not {feasible!r:.60}")
    values = {name: ((), _plain(each)) for name, each in cells.items()}
    return Point(values, feasible=bool(feasible), reason=reason or ("" if feasible else "The function said so."))


def _plain(cell: Any) -> float | str:
    if cell is None:
        return math.nan
    return cell if isinstance(cell, int | float) else float(cell) if isinstance(cell, numbers.Real) else str(cell)


def units_of(name: str) -> dict[str, str]:
    """The unit that a name ends in. A rate, such as bytes_per_us, has another."""
    if name.lower() in _MEMORIES:
        return {"units": "B"}
    if "_per_" in name:
        return {}
    return next(({"units": unit} for end, unit in _UNITS.items() if f"_{name}".endswith(f"_{end}")), {})


def stored_name(key: str) -> str:
    """The key as a name that netCDF takes."""
    return "_" + key if key in ("", ".") else key.replace("/", "_per_")


def coordinate(name: str, given: Sequence[Any]) -> xr.Variable:
    """An axis' labels: numbers as they are, sizes in bytes, and the rest as text."""
    import xarray as xr

    labels: list[Any]
    if all(isinstance(each, numbers.Real) for each in given):
        labels, attrs = list(map(_plain, given)), units_of(name)
    elif sizes := _sizes(name, given):
        labels, attrs = sizes, {"units": "B"}
    else:
        labels, attrs = list(map(_text, given)), {}
    if len(set(labels)) < len(labels):
        twice = next(each for each in labels if labels.count(each) > 1)
        raise TilekitError(f"The axis {name} has {twice!r:.60} twice. Give each value once, or sweep over names.")
    # netCDF 3, which older xarray writes by default, has no 64-bit integers; a double holds these exactly.
    wide = all(isinstance(each, int) for each in labels) and 2**31 <= max(map(abs, labels)) <= 2**53
    return xr.Variable(stored_name(name), labels, attrs, {"dtype": "float64"} if wide else {})


def _sizes(name: str, given: Sequence[Any]) -> list[int] | None:
    """The values in bytes, if the axis' name or a unit says that they are sizes. "7B" and "8 bits" alone do not."""
    named = not {*_MEMORIES, "bytes", "budget"}.isdisjoint(name.lower().split("_"))
    if not (named or any(isinstance(each, str) and _BYTE_UNIT.search(each) for each in given)):
        return None
    if any(isinstance(each, str) and re.search(r"\.\d+\s*b?\s*$", each, re.IGNORECASE) for each in given):
        return None  # no memory has 0.5 B
    try:
        return [to_bytes(each, low=0) for each in given]
    except TilekitError:
        return None


def _text(item: Any) -> str:
    if isinstance(item, tuple | list) and all(isinstance(each, numbers.Integral) for each in item):
        return "x".join(map(str, item))
    return getattr(item, "__name__", None) or str(item)


def dataset(axes: Sequence[xr.Variable], points: Sequence[Point], version: str) -> xr.Dataset:
    """The points, which are in the grid's order, as one Dataset. What a point lacks is NaN or empty text."""
    import xarray as xr

    coords, shape = {axis.dims[0]: axis for axis in axes}, tuple(map(len, axes))
    places: dict[str, dict[Any, int]] = {}
    dims_of: dict[str, tuple[str, ...]] = {}
    for point in points:
        dims_of |= {key: tuple(dims) for key, (dims, _) in point.values.items()}
        for dim, labels in point.labels.items():
            known = places.setdefault(dim, {})
            for label in labels:
                known.setdefault(label, len(known))
    inner = {dim: f"plan_{dim}" if dim in coords else dim for dim in places}
    variables: dict[str, Any] = {}
    for key, dims in (dims_of or {"time_us": ()}).items():
        name = stored_name(key)
        attrs = units_of(name) | ({"key": key} if name != key else {})
        while name in (*coords, *inner.values(), *variables) or (name != key and name in dims_of):
            name = f"chosen_{name}"
        data = _stacked(key, points, {dim: places[dim] for dim in dims})
        variables[name] = (*coords, *map(inner.get, dims)), data.reshape(shape + data.shape[1:]), attrs
    variables["feasible"] = tuple(coords), np.reshape([each.feasible for each in points], shape)
    variables["reason"] = tuple(coords), np.reshape([each.reason for each in points], shape)
    attrs = {
        key: "; ".join(dict.fromkeys(str(each.attrs[key]) for each in points if key in each.attrs))
        for key in dict.fromkeys(key for each in points for key in each.attrs)
    }
    labelled = {inner[dim]: list(known) for dim, known in places.items()}
    result = xr.Dataset(variables, {**coords, **labelled}, attrs | {"tilekit_version": version})
    if "evidence" in attrs and "time_us" in result:  # so that the times still carry it when they are taken out
        result["time_us"].attrs |= {key: attrs[key] for key in ("evidence", "arch", "family") if key in attrs}
    return result


def _stacked(key: str, points: Sequence[Point], places: Mapping[str, Mapping[Any, int]]) -> np.ndarray:
    """One variable over the points, and then over the dimensions of `places`."""
    found = {number: point.values[key][1] for number, point in enumerate(points) if key in point.values}
    text = any(np.asarray(each).dtype.kind == "U" for each in found.values())
    data = np.full((len(points), *map(len, places.values())), "" if text else np.nan, object if text else float)
    for number, cells in found.items():
        if places and key in ("busy_us", "traffic_bytes"):  # a core or a path that this point lacks did nothing
            data[number] = 0
        labels = points[number].labels
        data[np.ix_([number], *([known[label] for label in labels[dim]] for dim, known in places.items()))] = cells
    return data.astype(str) if text else data
