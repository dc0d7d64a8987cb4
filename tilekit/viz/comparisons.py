"""Figures that compare: a grid of tilings, two sets of times, and predictions with measurements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from tilekit.errors import TilekitError
from tilekit.hardware.sizes import size_text
from tilekit.viz import theme
from tilekit.viz.axes import heading_of, label_text, series_name, title_of, variable
from tilekit.viz.captions import joint_backing
from tilekit.viz.theme import GREY, INK, MARKERS, SERIES, Spec, axis, categories, figure, safe, safe_cell, spec


@figure
def heatmap(ds: Any, x: str | None = None, y: str | None = None, *, z: str = "time_us") -> Spec:
    """A variable over two axes of `tilekit.explore` or a sweep. Infeasible points are grey; a star marks the least.

    `x` and `y` default to the first two dimensions. Over any others, the least value is shown.

    Examples
    --------
    >>> import tilekit as tk
    >>> grid = tk.sweep(lambda a, b: {"time_us": abs(a - b) + a}, a=[1, 2], b=[1, 2])
    >>> tk.plot.heatmap(grid).data[-1].name
    'best: 1 µs at a=1, b=1'
    """
    values = variable(ds, z)
    z = str(values.name)
    free = iter(str(dim) for dim in values.dims if dim not in (x, y))
    x, y = x or next(free, ""), y or next(free, "")
    if x == y or not {x, y} <= set(values.dims):
        raise TilekitError(
            f"A heat map needs two of the dimensions of {z}, which has {values.dims}. For one, use curve."
        )
    if "feasible" in ds and set(ds["feasible"].dims) <= set(values.dims):
        values = values.where(ds["feasible"].astype(bool))
    others = [dim for dim in values.dims if dim not in (x, y)]
    grid = values.min(others).transpose(y, x).values.astype(float)
    if np.isnan(grid).all():
        raise TilekitError("No point of this grid is feasible. See tk.check, or a sweep's reason, for the cause.")
    row, column = np.unravel_index(np.nanargmin(grid), grid.shape)
    xs, ys = ([safe(label_text(ds, dim, each)) for each in ds[dim].values.tolist()] for dim in (x, y))
    best, cap, unit = grid[row, column], 4 * grid[row, column], values.attrs.get("units", "")
    bar = {"title": {"text": safe(title_of(ds, z)), "side": "right"}, "thickness": 10}
    is_cost = z.endswith(("_us", "_bytes"))  # of anything else, the least need not be the best
    scale = {"zmin": best, "zmax": cap} if is_cost and np.nanmax(grid) > cap > 0 else {}
    data = [
        {
            "type": "heatmap",
            "name": safe(z),
            "x": xs,
            "y": ys,
            "z": grid.tolist(),
            "hoverongaps": False,
            "meta": {
                "columns": {"x": safe(x), "y": safe(y), "z": safe(z)},
                "labels": [list(map(safe_cell, ds[dim].values.tolist())) for dim in (x, y)],
            },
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
        {
            "type": "scatter",
            "mode": "markers",
            "x": [xs[column]],
            "y": [ys[row]],
            "showlegend": True,
            "meta": {"guide": True},
        }
        | {
            "name": safe(f"{'best' if is_cost else 'least'}: {best:,.4g}{unit and ' '}{unit} at {x}=")
            + f"{xs[column]}, {safe(y)}={ys[row]}"
        }
        | {"marker": {"symbol": "star", "size": 13, "color": "white", "line": {"color": INK, "width": 1.2}}},
    ]
    layout = {
        name: axis(
            title_of(ds, dim), type="category", showgrid=False, nticks=9, range=[-0.5, ds.sizes[dim] - 0.5], tickangle=0
        )
        for name, dim in (("xaxis", x), ("yaxis", y))
    }
    title, note = heading_of(ds, z)
    note += "".join(f"; the least over {dim}" for dim in others if ds.sizes[dim] > 1)
    note += "; closed-form lower bound" * ("closed form" in values.attrs.get("method", ""))
    note += "; colours stop at 4 times the best" * bool(scale)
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

    paired = series(baseline) / series(new)
    ratios = paired.reindex(series(baseline).index)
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
            "meta": {"columns": {"y": safe(ratios.index.name or "case")}},
        }
        | {"text": [f"{each:.2f}" for each in ratios], "textposition": "inside", "insidetextanchor": "start"},
        {"type": "scatter", "mode": "lines", "name": f"geometric mean: {mean:.2f}×", "x": [mean] * 2, "y": [-1, rows]}
        | {"line": {"color": SERIES[3], "dash": "dash"}, "showlegend": True, "meta": {"guide": True}},
    ]
    even = {"type": "line", "x0": 1, "x1": 1, "y0": 0, "y1": 1, "yref": "paper", "line": {"color": INK, "width": 1}}
    in_bytes = isinstance(baseline, xr.DataArray) and baseline[baseline.dims[0]].attrs.get("units") == "B"
    names = map(size_text if in_bytes else safe, ratios.index)
    layout = {"xaxis": axis("predicted speed-up (×)"), "yaxis": categories(names), "shapes": [even]}
    sides = [times.attrs for times in (baseline, new) if "evidence" in getattr(times, "attrs", ())]
    notes = [f"ratios of predicted times; {joint_backing(sides)}"] * bool(sides)
    notes += [f"{len(paired) - rows} of {len(paired)} left out, for want of a time on one side"] * (rows < len(paired))
    return spec(data, _speedup_title(baseline, new), "; ".join(notes), 190 + 24 * rows, **layout)


def _speedup_title(baseline: Any, new: Any) -> str:
    """Names each side by the label at which it was selected from a sweep, and by its own name, where those differ."""

    def labels(times: Any) -> dict[str, Any]:
        single = [str(dim) for dim, at in getattr(times, "coords", {}).items() if not at.ndim]
        selected = {dim: series_name(times.coords.to_dataset(), dim, times[dim].item()) for dim in single}
        return {"": getattr(times, "name", None)} | selected

    old, now = labels(baseline), labels(new)
    apart = [key for key in old if old[key] and now.get(key) and old[key] != now[key]]
    sides = (", ".join(str(side[key]) for key in apart) for side in (now, old))
    return f"Speed-up of {' over '.join(sides)}" if apart else ""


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
    measured, predicted, groups = (variable(result, name).values for name in ("measured_us", "predicted_us", color))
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
            "meta": {"guide": True},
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
            | {"meta": {"extra": {"id": list(map(safe, result["id"].values[own]))}}}
        )
    errors, ticks = np.abs(predicted / measured - 1)[known], theme.log_ticks(ends)
    title = (
        f"{known.sum():,} kernels: median error {np.median(errors):.1%}, 90th percentile {np.quantile(errors, 0.9):.1%}"
    )
    note = "each kernel weighs the same; dotted: 1.25 times too fast or too slow"
    note += f"; left out for lack of a measured or a predicted time: {(~known).sum()}" * (not known.all())
    return spec(
        data, title, note, 460, xaxis=axis("measured time (µs)", **ticks), yaxis=axis("predicted time (µs)", **ticks)
    )
