"""The axes and titles of figures of Datasets, from their variables' names, units and provenance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import xarray as xr

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import MEMORIES
from tilekit.hardware.sizes import size_text
from tilekit.study.points import stored_name
from tilekit.viz import theme
from tilekit.viz.captions import backing
from tilekit.viz.theme import Spec, axis

_MILLISECONDS_FROM = 10_000
_NAMES = {
    "time_us": "predicted time",
    "bound_us": "lower bound on time",
    "kernel_time_us": "predicted kernel time",
    "busy_us": "predicted busy time",
    "gm_bytes": "GM traffic",
    "tmp_bytes": "temporary space",
    "hbm_bytes": "HBM traffic",
    "hbm_gb_s": "HBM bandwidth",
    "l2_gb_s": "L2 bandwidth",
    "clock_mhz": "clock",
    "cube_cores": "cube cores",
    "vector_cores": "vector cores",
}


def variable(ds: Any, name: str) -> xr.DataArray:
    if not isinstance(ds, xr.Dataset):
        raise TilekitError(f"This figure takes a Dataset, such as the result of tk.sweep, not {ds!r:.60}.")
    for spelling in (name, stored_name(str(name))):
        if spelling in ds.variables:
            return ds[spelling]
    raise unknown("variable", name, ds.variables)


def memory_of(ds: xr.Dataset, name: str) -> str:
    memory = ds.attrs.get("memory", "") if name == "size_bytes" else name.removesuffix("_bytes").upper()
    return memory if memory in MEMORIES[1:] else ""


def title_of(ds: xr.Dataset, name: str) -> str:
    """A variable in words, with its unit. A ``long_name`` in its attrs comes first."""
    attrs, memory = ds[name].attrs, memory_of(ds, name)
    unit = attrs.get("units", "")
    bare = name.removesuffix("_us").removesuffix("_bytes") if unit else name
    words = attrs.get("long_name") or attrs.get("key") or (f"{memory} size" if memory else _NAMES.get(name, bare))
    shown = ds[name].dtype.kind in "iuf" and unit not in ("", "1")
    return f"{words} ({'bytes' if unit == 'B' else unit})" if shown else words


def axis_for(ds: xr.Dataset, name: str, log: bool, also: Any = ()) -> Spec:
    data, title = ds[name], title_of(ds, name)
    if data.dtype.kind not in "iuf":
        return axis(title, type="category")
    values = np.append(data.values, list(also))
    values = values[np.isfinite(values)]
    if data.attrs.get("units") == "B" and values.size:
        ticks = theme.size_ticks(values.min(), values.max(), log)  # each of which has its own unit
        return axis(title.removesuffix(" (bytes)"), type="log" if log else "linear", **ticks)
    ticks = theme.log_ticks(values) if log else {"rangemode": "tozero"}
    if data.attrs.get("units") == "µs" and values.size and np.median(values) >= _MILLISECONDS_FROM:
        return axis(title.replace("(µs)", "(ms)"), **ticks | _in_milliseconds(ticks, values.max()))
    return axis(title, **ticks)


def _in_milliseconds(ticks: Spec, longest_us: float) -> Spec:
    """Ticks for an axis whose data stay in microseconds."""
    power = 10 ** math.floor(math.log10(longest_us / 6))
    step = next(factor * power for factor in (1, 2, 5, 10) if longest_us <= 6 * factor * power)
    places = ticks.get("tickvals") or [step * number for number in range(8)]
    return {"tickvals": places, "ticktext": [f"{each / 1000:,.10g}" for each in places]}


def label_text(ds: xr.Dataset, dim: str, label: Any) -> str:
    if isinstance(label, str | bool):
        return str(label)
    if ds[dim].attrs.get("units") == "B":
        return size_text(label)
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def series_name(ds: xr.Dataset, dim: str, label: Any) -> str:
    """Text stands alone, and a number has its dimension's name and unit."""
    if isinstance(label, str):
        return label
    unit = ds[dim].attrs.get("units", "")
    name = ds[dim].attrs.get("long_name") or memory_of(ds, dim) or _NAMES.get(dim, dim)
    return f"{name} = {label_text(ds, dim, label)}" + f" {unit}" * (unit not in ("", "1", "B"))


def heading_of(ds: xr.Dataset, name: str) -> tuple[str, str]:
    """The op and chip that all points share, and a note that the variable `name` is a prediction."""
    listed = (str(ds.attrs.get(key, "")).split("; ") for key in ("op", "chip"))
    ops, chips = (
        {each.partition(mark)[0].strip() for each in names} if names[1:] else {*names}
        for names, mark in zip(listed, "([")
    )
    title = " on ".join(each for names in (ops, chips) if len(names) == 1 for each in names if each)
    if "evidence" not in ds.attrs:
        return title, ""
    about = dict(ds.attrs)
    if "evidence" in ds:  # a selection keeps the attrs of the whole sweep
        about["evidence"] = "; ".join(filter(None, np.unique(ds["evidence"].values)))
    is_count = ds[name].attrs.get("units") in ("B", "FLOP") or name.endswith("_bytes")  # which no timing affects
    return title, "simulated" if is_count else f"predicted; {backing(about)}"
