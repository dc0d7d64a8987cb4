"""Figures of Datasets: sweeps, grids of tilings, fronts, comparisons and validations."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.chip import MEMORIES
from tilekit.hardware.sizes import size_text
from tilekit.viz import theme
from tilekit.viz.theme import GREY, INK, MARKERS, SERIES, Spec, axis, categories, figure, safe, spec

MAX_SERIES = 64
_NAMES = {
    "time_us": "predicted time",
    "gm_bytes": "GM traffic",
    "tmp_bytes": "temporary space",
    "hbm_bytes": "HBM traffic",
}


def _variable(ds: Any, name: str) -> xr.DataArray:
    if not isinstance(ds, xr.Dataset):
        raise TilekitError(f"This figure takes a Dataset, such as the result of tk.sweep, not {ds!r:.60}.")
    if name not in ds.variables:
        raise unknown("variable", name, ds.variables)
    return ds[name]


def _memory_of(ds: xr.Dataset, name: str) -> str:
    memory = ds.attrs.get("memory", "") if name == "size_bytes" else name.removesuffix("_bytes").upper()
    return memory if memory in MEMORIES[1:] else ""


def _axis_for(ds: xr.Dataset, name: str, log: bool, also: Any = ()) -> Spec:
    data, memory = ds[name], _memory_of(ds, name)
    unit = data.attrs.get("units", "")
    title = (
        f"{memory} size"
        if memory
        else _NAMES.get(name, name.removesuffix("_us").removesuffix("_bytes") if unit else name)
    )
    if data.dtype.kind not in "iuf":
        return axis(title, type="category")
    values = np.append(data.values[np.isfinite(data.values)], list(also))
    if unit == "B" and values.size:
        return axis(
            f"{title} (bytes)", type="log" if log else "linear", **theme.size_ticks(values.min(), values.max(), log)
        )
    return axis(
        title + f" ({unit})" * (unit not in ("", "1")), **(theme.log_ticks(values) if log else {"rangemode": "tozero"})
    )


def _is_wide(data: xr.DataArray, ratio: float) -> bool:
    """Whether its values crowd at the low end of a wide range, so that a logarithmic axis suits them."""
    values = data.values[np.isfinite(data.values)] if data.dtype.kind in "iuf" else np.zeros(0)
    return bool(
        values.size > 2
        and values.min() > 0
        and values.max() > ratio * values.min()
        and np.median(values) < 0.35 * values.max()
    )


def _capacities(ds: xr.Dataset, memory: str) -> dict[int, str]:
    """The real chips' sizes of a memory. A sweep of budgets is held against the usable size."""
    found: dict[int, list[str]] = {}
    for name in str(ds.attrs.get("chip", "")).split("; ") if memory else ():
        with contextlib.suppress(TilekitError):
            chip, changed = catalog.named(name.partition("[")[0]), f"{memory.lower()}=" in ds.attrs["chip"]
            size = chip.memory[memory] if changed else chip.capacity().get(memory, chip.memory[memory])
            found.setdefault(size, []).append(chip.name.removeprefix("Ascend"))
    return {size: ", ".join(dict.fromkeys(names)) for size, names in found.items()}


def _label(ds: xr.Dataset, dim: str, label: Any) -> str:
    if isinstance(label, str):
        return safe(label)
    return safe(f"{dim} = {size_text(label) if ds[dim].attrs.get('units') == 'B' else label}")


def _title(ds: xr.Dataset) -> tuple[str, str]:
    listed = (str(ds.attrs.get(key, "")).split("; ") for key in ("op", "chip"))
    ops, chips = (
        {name.partition(mark)[0] for name in names} if names[1:] else {*names} for names, mark in zip(listed, "([")
    )
    title = " on ".join(name for names in (ops, chips) if len(names) == 1 for name in names if name)
    return title, f"evidence: {ds.attrs['evidence'].replace(';', ',')}" if "evidence" in ds.attrs else ""


def _series(part: xr.Dataset, x: str, y: str, number: int, label: str) -> Spec:
    xs, ys = xr.broadcast(part[x], part[y])
    evidence = (
        part["evidence"] if "evidence" in part and set(part["evidence"].dims) <= set(ys.dims) else xr.DataArray("")
    )
    guessed = np.ravel(evidence.broadcast_like(ys).values == "extrapolated")
    solved, marker = np.ravel(ys.notnull().values), MARKERS[(number + number // 8) % 8]
    dashed = bool(solved.any() and guessed[solved].all())
    order = np.argsort(np.ravel(xs), kind="stable") if xs.dtype.kind in "iuf" else np.arange(xs.size)
    return {
        "type": "scatter",
        "mode": "lines+markers" if solved.sum() <= 60 else "lines",
        "name": (f"{label} (extrapolated)" if label else "extrapolated") if dashed else label or safe(y),
        "x": [safe(each) if isinstance(each, str) else each for each in np.ravel(xs)[order].tolist()],
        "y": np.ravel(ys)[order].tolist(),
        "line": {"color": SERIES[number % 8], "width": 1.6, "dash": "dash" if dashed else "solid"},
        "marker": {"symbol": [marker + "-open" * bool(each) for each in guessed[order]], "size": 6},
        "legendgroup": label,
        "meta": {"columns": {"x": x, "y": y}},
    }


@figure
def curve(ds: Any, x: str, y: str, *, color: str | None = None, facet: str | None = None) -> Spec:
    """One variable of a sweep against another. Real capacities are marked, and extrapolated points are open.

    Parameters
    ----------
    ds : xarray.Dataset
    x, y : str
        An `x` that is named after a memory, such as "ub" or "l1_bytes", gets the chips' capacities.
    color, facet : str, optional
        Dimensions that give a line and a panel each. If just one is left over, it gives the lines.

    Examples
    --------
    >>> import tilekit as tk
    >>> grid = tk.sweep(lambda n, k: {"work": n * k}, n=[1, 2], k=[3, 4])
    >>> [(line.name, line.y) for line in tk.plot.curve(grid, x="n", y="work", color="k").data]
    [('k = 3', (3.0, 6.0)), ('k = 4', (4.0, 8.0))]
    """
    xs, ys = _variable(ds, x), _variable(ds, y)
    for dim in (color, facet):
        if dim is not None and dim not in ds.dims:
            raise unknown("dimension", dim, ds.dims)
    along = [dim for dim in xs.dims if dim not in (color, facet)][:1]
    left = [str(dim) for dim in {**xs.sizes, **ys.sizes} if dim not in (*along, color, facet) and ds.sizes[dim] > 1]
    color = left.pop() if color is None and len(left) == 1 else color
    lines, panels = (ds[dim].values.tolist() if dim else [None] for dim in (color, facet))
    if left or len(lines) * len(panels) > MAX_SERIES:
        raise TilekitError(
            f"{y} varies with {', '.join(map(str, ys.dims))}, and a figure takes up to {MAX_SERIES} lines. "
            "Name dimensions as color= and facet=, and choose within the others by ds.sel()."
        )
    real = _capacities(ds, _memory_of(ds, x))
    log = _is_wide(xr.DataArray(np.append(xs.values, list(real))) if real else xs, 7)
    data, shapes, notes, layout = [], [], [], {}
    name_height = 1 / (len(real) + 11 * len(panels))
    room = 1 - len(real) * name_height
    for row, panel in enumerate(panels):
        number = str(row + 1) if row else ""
        for place, line in enumerate(lines):
            part = ds.isel({dim: at for dim, at in ((facet, row), (color, place)) if dim})
            trace = _series(part, x, y, place, _label(ds, color, line) if color else "")
            trace["meta"]["constants"] = {dim: at for dim, at in ((facet, panel), (color, line)) if dim}
            data.append(
                trace
                | {"yaxis": f"y{number}", "showlegend": not row and (bool(color) or trace["line"]["dash"] == "dash")}
            )
        bottom, top = (room * (1 - (row + part) / len(panels)) for part in (1, 0.16 * bool(facet)))
        layout[f"yaxis{number}"] = _axis_for(ds, y, _is_wide(ys, 20)) | {"domain": [bottom, top]}
        if facet:
            where = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
            notes.append(where | {"text": _label(ds, facet, panel), "showarrow": False})
    for place, (size, names) in enumerate(sorted(real.items())):  # each name stands above the data and the last name
        top = room + (place + 1) * name_height
        line = {"color": GREY, "dash": "dot", "width": 1}
        shapes.append({"type": "line", "x0": size, "x1": size, "y0": 0, "y1": top, "yref": "paper", "line": line})
        where = {"x": np.log10(size) if log else size, "y": top, "yref": "paper", "xanchor": "right", "yanchor": "top"}
        notes.append(where | {"text": safe(names), "showarrow": False, "font": {"color": GREY}})
    layout["xaxis"] = _axis_for(ds, x, log, real) | {"anchor": f"y{len(panels)}" if len(panels) > 1 else "y"}
    height = 140 + 230 * len(panels) + 20 * len(real)
    return spec(data, *_title(ds), height, shapes=shapes, annotations=notes, **layout)


@figure
def pareto(front: Any) -> Spec:
    """A front from `tilekit.pareto` as a staircase and, for traffic, its compulsory floor.

    Examples
    --------
    >>> import tilekit as tk
    >>> front = tk.pareto(tk.ops.softmax((64, 256), "float16"), "910B1", "UB", objective="traffic")
    >>> tk.plot.pareto(front).data[-1].y
    (65536, 65536)
    """
    floor, traffic = int(_variable(front, "compulsory_bytes")), front.attrs["objective"] == "traffic"
    drawn = theme.spec_of(curve, front, "size_bytes", "gm_bytes" if traffic else "time_us")
    (line,) = drawn["data"]
    line["line"]["shape"], line["hovertext"] = "hv", list(map(safe, front.tiling.values))
    ends = [line["x"][0], int(front.capacity_bytes)]
    flat = {"type": "scatter", "mode": "lines"}
    drawn["data"].append(
        flat | {"x": [line["x"][-1], ends[1]], "y": line["y"][-1:] * 2, "line": line["line"], "showlegend": False}
    )
    if traffic:
        drawn["data"].append(
            flat
            | {
                "name": "compulsory traffic",
                "x": ends,
                "y": [floor] * 2,
                "line": {"color": INK, "dash": "dot", "width": 1},
            }
        )
        drawn["layout"]["yaxis"] |= {"rangemode": "tozero"}
    return drawn


@figure
def heatmap(ds: Any, x: str | None = None, y: str | None = None, *, z: str = "time_us") -> Spec:
    """A variable over two axes of `tilekit.explore` or a sweep. Infeasible points are grey; a star marks the best.

    `x` and `y` default to the first two dimensions. Over any others, the least value is shown.

    Examples
    --------
    >>> import tilekit as tk
    >>> grid = tk.sweep(lambda a, b: {"time_us": abs(a - b) + a}, a=[1, 2], b=[1, 2])
    >>> tk.plot.heatmap(grid).data[-1].name
    'best: 1 µs at a=1, b=1'
    """
    values = _variable(ds, z)
    free = iter(str(dim) for dim in values.dims if dim not in (x, y))
    x, y = x or next(free, ""), y or next(free, "")
    if x == y or not {x, y} <= set(values.dims):
        raise TilekitError(
            f"A heat map needs two of the dimensions of {z}, which has {values.dims}. For one, use curve."
        )
    if "feasible" in ds and set(ds["feasible"].dims) <= set(values.dims):
        values = values.where(ds["feasible"].astype(bool))
    grid = values.min([dim for dim in values.dims if dim not in (x, y)]).transpose(y, x).values.astype(float)
    if np.isnan(grid).all():
        raise TilekitError("No point of this grid is feasible. See tk.check, or a sweep's reason, for the cause.")
    row, column = np.unravel_index(np.nanargmin(grid), grid.shape)
    xs, ys = ([safe(each) for each in ds[dim].values.tolist()] for dim in (x, y))
    best, cap, unit = grid[row, column], 4 * grid[row, column], values.attrs.get("units", "")
    bar = {"title": {"text": _axis_for(ds, z, False)["title"]["text"], "side": "right"}, "thickness": 10}
    scale = {"zmin": best, "zmax": cap} if np.nanmax(grid) > cap > 0 else {}
    data = [
        {
            "type": "heatmap",
            "name": safe(z),
            "x": xs,
            "y": ys,
            "z": grid.tolist(),
            "hoverongaps": False,
            "meta": {"columns": {"x": x, "y": y, "z": z}},
            "colorbar": bar,
        }
        | {"colorscale": "Viridis", "reversescale": True, **scale},
        {
            "type": "scatter",
            "mode": "markers",
            "name": "does not fit",
            "x": [None],
            "y": [None],
            "showlegend": bool(np.isnan(grid).any()),
        }
        | {"marker": {"symbol": "square", "size": 11, "color": "#C8C8C8"}},
        {"type": "scatter", "mode": "markers", "x": [xs[column]], "y": [ys[row]], "showlegend": True}
        | {"name": safe(f"best: {best:,.4g}{unit and ' '}{unit} at {x}=") + f"{xs[column]}, {safe(y)}={ys[row]}"}
        | {"marker": {"symbol": "star", "size": 13, "color": "white", "line": {"color": INK, "width": 1.2}}},
    ]
    layout = {
        name: axis(dim, type="category", showgrid=False, nticks=9, range=[-0.5, ds.sizes[dim] - 0.5], tickangle=0)
        for name, dim in (("xaxis", x), ("yaxis", y))
    }
    title, note = _title(ds)
    note += "; closed-form estimate" * ("method" in values.attrs) + "; colours stop at 4 times the best" * bool(scale)
    return spec(data, title, note.removeprefix("; "), 430, plot_bgcolor="#C8C8C8", **layout)


@figure
def speedup(baseline: Any, new: Any) -> Spec:
    """``baseline / new`` for each shape, with the geometric mean.

    Parameters
    ----------
    baseline, new : xarray.DataArray or mapping
        Predicted times with the same labels, such as two slices of a sweep's ``time_us``.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.plot.speedup({"a": 8, "b": 2}, {"a": 2, "b": 2}).data[-1].name
    'geometric mean: 2.00×'
    """
    import pandas as pd

    def series(times: Any) -> pd.Series:
        if not isinstance(times, Mapping) and getattr(times, "ndim", 0) != 1:
            raise TilekitError(f"speedup takes two mappings or one-dimensional DataArrays of times, not {times!r:.60}.")
        return times.to_series() if isinstance(times, xr.DataArray) else pd.Series(times)

    ratios = (series(baseline) / series(new)).reindex(series(baseline).index)
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    if ratios.empty:
        raise TilekitError("The two sets of times have no label in common with a time above 0. Label them alike.")
    mean, rows = float(np.exp(np.log(ratios).mean())), len(ratios)
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": "speed-up",
            "x": ratios.tolist(),
            "y": list(range(rows)),
            "showlegend": False,
        }
        | {"text": [f"{each:.2f}" for each in ratios], "textposition": "inside", "insidetextanchor": "start"},
        {"type": "scatter", "mode": "lines", "name": f"geometric mean: {mean:.2f}×", "x": [mean] * 2, "y": [-1, rows]}
        | {"line": {"color": SERIES[3], "dash": "dash"}, "showlegend": True},
    ]
    even = {"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper", "line": {"color": INK, "width": 1}}
    layout = {"xaxis": axis("predicted speed-up (×)"), "yaxis": categories(map(safe, ratios.index)), "shapes": [even]}
    backing = "; ".join(getattr(times, "attrs", {}).get("evidence", "") for times in (baseline, new))
    evidence = ", ".join(filter(None, dict.fromkeys(backing.split("; "))))
    return spec(data, "", evidence and f"evidence: {evidence}", 190 + 24 * rows, **layout)


@figure
def accuracy(result: Any, *, color: str = "op") -> Spec:
    """Predicted against measured times from `tilekit.validate`, with lines at 25% either side.

    Examples
    --------
    >>> import pandas as pd, tilekit as tk
    >>> rows = pd.DataFrame({"op": ["add"], "dtype": "fp16", "shapes": "64", "duration_us": 1.6})
    >>> tk.plot.accuracy(tk.validate(rows, chip="910B1")).data[-1].x
    (1.6,)
    """
    measured, predicted, groups = (_variable(result, name).values for name in ("measured_us", "predicted_us", color))
    known = np.isfinite(measured * predicted)
    if not known.any():
        raise TilekitError("No row has both a measured and a predicted time. See the result's reason.")
    ends = [measured[known].min() / 1.5, measured[known].max() * 1.5]
    data = [
        {
            "type": "scatter",
            "mode": "lines",
            "x": ends,
            "y": [end * ratio for end in ends],
            "showlegend": False,
            "hoverinfo": "skip",
        }
        | {"line": {"color": GREY, "width": 1, "dash": "solid" if ratio == 1 else "dot"}}
        for ratio in (0.8, 1, 1.25)
    ]
    for number, group in enumerate(dict.fromkeys(groups[known].tolist())):
        own = known & (groups == group)
        look = {"color": SERIES[number % 8], "symbol": MARKERS[(number + number // 8) % 8], "size": 6, "opacity": 0.75}
        data.append(
            {"type": "scatter", "mode": "markers", "name": safe(group), "marker": look, "x": measured[own].tolist()}
            | {"y": predicted[own].tolist(), "hovertext": list(map(safe, result["id"].values[own]))}
        )
    errors, ticks = np.abs(predicted / measured - 1)[known], theme.log_ticks(ends)
    title = (
        f"{known.sum()} kernels: median error {np.median(errors):.1%}, 90th percentile {np.quantile(errors, 0.9):.1%}"
    )
    return spec(
        data, title, "", 460, xaxis=axis("measured time (µs)", **ticks), yaxis=axis("predicted time (µs)", **ticks)
    )
