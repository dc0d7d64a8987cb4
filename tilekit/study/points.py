"""One point of a sweep as plain data, and many of them as a Dataset."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.hardware.sizes import to_bytes
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.report import tiling_text

if TYPE_CHECKING:
    import xarray as xr

# "values" maps a name to (dims, data); "labels" maps each of those dims to its labels.
Point = dict[str, Any]
_UNITS = {"_us": "µs", "_bytes": "B", "flops": "FLOP", "_mhz": "MHz", "_gb_s": "GB/s"}
_SIZE_AXES = (*ON_CHIP, "L2")


def failed(reason: str, lasting: bool) -> Point:
    """A point with no result. Only a `lasting` failure is cached."""
    return {"reason": reason, "lasting": lasting, "values": {}, "labels": {}, "attrs": {}}


def run_points(fn: Callable[..., Any], points: Sequence[Mapping[str, Any]]) -> list[Point]:
    results = []
    for point in points:
        try:
            results.append(failed("", True) | _recorded(fn(**point)))
        except TilekitError as error:
            results.append(failed(str(error), True))
        except Exception as error:  # one point must not end the sweep
            results.append(failed(f"{type(error).__name__}: {error}", False))
    return results


def _recorded(result: Any) -> Point:
    if isinstance(result, Plan | ModelPlan):
        run = api.simulate(result)
        values: dict[Any, Any] = {name: (each.dims, each.values.tolist()) for name, each in run.data_vars.items()}
        tiling = result.tiling if isinstance(result, Plan) else {}
        values |= {name: ((), each) for name, each in {"gap": result.gap, **tiling}.items()}
        if isinstance(result, ModelPlan):
            values["tiling"] = ("kernel",), [tiling_text(result.tiling.get(name, {})) for name in result.graph]
        return {"values": values, "labels": {dim: run[dim].values.tolist() for dim in run.dims}, "attrs": run.attrs}
    if not isinstance(result, Mapping) or any(np.ndim(each) for each in result.values()):
        raise TypeError(f"the function must return a plan or a mapping of numbers, not {result!r:.60}")
    cells = {str(name): np.asarray(math.nan if each is None else each).item() for name, each in result.items()}
    return {
        "values": {name: ((), each if isinstance(each, int | float) else str(each)) for name, each in cells.items()}
    }


def units_of(name: str) -> dict[str, str]:
    if name.upper() in _SIZE_AXES:
        return {"units": "B"}
    return next(({"units": unit} for end, unit in _UNITS.items() if name.endswith(end)), {})


def coordinate(name: str, given: Sequence[Any]) -> tuple[str, list[Any], dict[str, str]]:
    """An axis' labels: numbers as they are, sizes in bytes, and the rest as text."""
    labels, attrs = list(given), units_of(name)
    if not all(isinstance(each, numbers.Real | np.bool_) for each in given):
        try:
            if not all(
                isinstance(each, numbers.Real) or each.strip().lower().endswith(("b", "bits")) for each in given
            ):
                raise TilekitError("not all are sizes")
            labels, attrs = [to_bytes(each, low=0) for each in given], {"units": "B"}
        except (TilekitError, AttributeError):
            labels, attrs = list(map(_text, given)), {}
    if len(set(labels)) < len(labels):
        twice = next(each for each in labels if labels.count(each) > 1)
        raise TilekitError(f"The axis {name} has {twice!r:.60} twice. Give each value once, or sweep over names.")
    return name, labels, attrs


def _text(item: Any) -> str:
    if isinstance(item, tuple | list) and all(isinstance(each, numbers.Integral) for each in item):
        return "x".join(map(str, item))
    return getattr(item, "__name__", None) or str(item)


def dataset(coords: Mapping[str, Any], points: Sequence[Point], version: str) -> xr.Dataset:
    import xarray as xr

    shape = tuple(len(labels) for _, labels, _ in coords.values())
    labels: dict[str, dict[Any, int]] = {}
    dims_of: dict[str, tuple[str, ...]] = {}
    for point in points:
        dims_of |= {name: tuple(dims) for name, (dims, _) in point["values"].items()}
        for dim, own in point["labels"].items():
            places = labels.setdefault(dim, {})
            for label in own:
                places.setdefault(label, len(places))
    named = {dim: f"plan_{dim}" if dim in coords else dim for dim in labels}
    variables: dict[str, Any] = {}
    for name, dims in (dims_of or {"time_us": ()}).items():
        found = [(number, each) for number, each in enumerate(points) if name in each["values"]]
        text = any(np.asarray(each["values"][name][1]).dtype.kind == "U" for _, each in found)
        data = np.full(
            (len(points), *(len(labels[dim]) for dim in dims)), "" if text else np.nan, object if text else float
        )
        for number, each in found:
            if name in ("busy_us", "traffic_bytes"):  # a core or a path that this point lacks did nothing
                data[number] = 0
            where = np.ix_([number], *([labels[dim][label] for label in each["labels"][dim]] for dim in dims))
            data[where] = each["values"][name][1]
        data = (data.astype(str) if text else data).reshape(shape + data.shape[1:])
        variables[f"chosen_{name}" if name in coords else name] = (*coords, *map(named.get, dims)), data, units_of(name)
    reasons = np.array([each["reason"] for each in points], str).reshape(shape)
    variables |= {"feasible": (tuple(coords), reasons == ""), "reason": (tuple(coords), reasons)}
    keys = dict.fromkeys(key for each in points for key in each["attrs"])
    attrs = {key: "; ".join(dict.fromkeys(str(each["attrs"][key]) for each in points if each["attrs"])) for key in keys}
    inner = {named[dim]: list(places) for dim, places in labels.items()}
    result = xr.Dataset(variables, {**coords, **inner}, attrs | {"tilekit_version": version})
    if "evidence" in attrs and "time_us" in result:  # so that the times still carry it when they are taken out
        result["time_us"].attrs["evidence"] = attrs["evidence"]
    return result
