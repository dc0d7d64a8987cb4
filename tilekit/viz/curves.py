"""One variable of a sweep or a front against another."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.viz import theme
from tilekit.viz.axes import axis_for, heading_of, memory_of, series_name, variable
from tilekit.viz.theme import GREY, INK, MARKERS, SERIES, Spec, figure, safe, safe_cell, spec

MAX_SERIES = 64
_MAX_MARKERS = 60
_LINE_SHARE = 0.012  # of a panel's height, which a line's own width covers
_DASH = "4px,3px"  # short enough to show in the legend, either side of a marker
_INTERVAL = ("low_us", "high_us")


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


def _interval_of(ds: xr.Dataset, y: str) -> tuple[str, ...]:
    ends = _INTERVAL if y == "time_us" else (f"low_{y}", f"high_{y}")
    return ends if all(name in ds and set(ds[name].dims) == set(ds[y].dims) for name in ends) else ()


def _series(part: xr.Dataset, x: str, y: str, number: int, label: str) -> Spec:
    xs, ys = xr.broadcast(part[x], part[y])
    order = np.argsort(np.ravel(xs), kind="stable") if xs.dtype.kind in "iuf" else np.arange(xs.size)

    def column(name: str, default: Any = None) -> np.ndarray:
        known = name in part and set(part[name].dims) <= set(ys.dims)
        return np.ravel((part[name] if known else xr.DataArray(default)).broadcast_like(ys))[order]

    solved, guessed = np.ravel(ys.notnull())[order], column("evidence", "") == "extrapolated"
    misfits = solved & ~column("feasible", True).astype(bool)
    dashed, marker = bool(solved.any() and guessed[solved].all()), MARKERS[(number + number // 8) % 8]
    symbols = np.where(misfits, "x-thin-open", np.where(guessed, f"{marker}-open", marker))
    extra = {name: column(name).tolist() for name in _interval_of(part, y)}
    extra |= {"evidence": column("evidence", "").tolist()} if "evidence" in part else {}
    extra |= {"feasible": column("feasible").tolist()} if misfits.any() else {}
    return {
        "type": "scatter",
        "mode": "lines+markers" if solved.sum() <= _MAX_MARKERS or len(set(symbols[solved])) > 1 else "lines",
        "name": (f"{label} (extrapolated)" if label else "extrapolated") if dashed else label or safe(y),
        "x": list(map(safe_cell, np.ravel(xs)[order].tolist())),
        "y": np.ravel(ys)[order].tolist(),
        "line": {"color": SERIES[number % 8], "width": 1.6, "dash": _DASH if dashed else "solid"},
        "marker": {"symbol": np.where(solved, symbols, f"{marker}{'-open' * dashed}").tolist(), "size": 6},
        "legendgroup": label,
        "meta": {"columns": {"x": safe(x), "y": safe(y)}, "extra": extra},
    }


def _widen_hidden(lines: Sequence[Spec], log: bool) -> None:
    """A line that later ones cover, for two points or more, is drawn wider, so that it shows round them."""
    drawn = np.array([y for line in lines for y in line["y"] if isinstance(y, int | float) and np.isfinite(y)])
    if not drawn.size:
        return
    place = np.log if log else float
    near = _LINE_SHARE * (np.ptp(np.log(drawn)) if log else np.ptp(np.append(drawn, 0)))

    def covers(upper: Spec, lower: Spec) -> bool:
        heights = dict(zip(upper["x"], upper["y"]))
        pairs = [(heights[x], y) for x, y in zip(lower["x"], lower["y"]) if x in heights and isinstance(y, int | float)]
        return sum(abs(place(a) - place(b)) <= near for a, b in pairs) >= min(2, len(lower["x"]))

    depths = [0] * len(lines)
    for number, line in reversed(list(enumerate(lines))):
        above = [depths[other] + 1 for other in range(number + 1, len(lines)) if covers(lines[other], line)]
        depths[number] = min(3, max(above, default=0))
        line["line"]["width"] += 2 * depths[number]
        line["marker"]["size"] += 4 * depths[number]


def _band(line: Spec, ends: Sequence[str], opacity: float) -> Spec:
    """The interval round each unbroken run of a line's points. Round a lone point it is a stroke."""
    points = zip(line["x"], *(line["meta"]["extra"][name] for name in ends))
    outline: list[tuple[Any, Any]] = []
    for known, group in itertools.groupby(points, lambda point: bool(np.isfinite(point[1:]).all())):
        if known:
            run = list(group)
            outline += [(x, low) for x, low, _ in run] + [(x, high) for x, _, high in run[::-1]] + [(None, None)]
    return {
        **{key: line[key] for key in ("type", "yaxis", "legendgroup")},
        **{"name": "90% interval", "x": [x for x, _ in outline], "y": [y for _, y in outline], "mode": "lines"},
        **{
            "fill": "toself",
            "fillcolor": line["line"]["color"],
            "line": {"color": line["line"]["color"], "width": 1.5},
        },
        **{"opacity": opacity, "showlegend": False, "hoverinfo": "skip", "meta": {"guide": True}},
    }


@figure
def curve(ds: Any, x: str, y: str, *, color: str | None = None, facet: str | None = None) -> Spec:
    """One variable of a sweep against another. Real capacities are marked, and extrapolated points are open.

    ``time_us`` has a band from ``low_us`` to ``high_us``, where the Dataset holds them, and any other `y` from
    ``low_<y>`` to ``high_<y>``. A cross is an infeasible point.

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
    xs, ys = variable(ds, x), variable(ds, y)
    x, y = str(xs.name), str(ys.name)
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
    real = _capacities(ds, memory_of(ds, x))
    log = _is_wide(xr.DataArray(np.append(xs.values, list(real))) if real else xs, 7)
    data: list[Spec] = []
    shapes, notes, layout, keyed = [], [], {}, set()
    ends = [end for name in _interval_of(ds, y) for end in np.ravel(ds[name])]
    name_height = 1 / (len(real) + 11 * len(panels))
    room = 1 - len(real) * name_height
    for row, panel in enumerate(panels):
        number = str(row + 1) if row else ""
        for place, line in enumerate(lines):
            part = ds.isel({dim: at for dim, at in ((facet, row), (color, place)) if dim})
            trace = _series(part, x, y, place, safe(series_name(ds, color, line)) if color else "")
            trace["meta"]["constants"] = {
                safe(dim): safe_cell(at) for dim, at in ((facet, panel), (color, line)) if dim
            }
            in_legend = trace["name"] not in keyed and (bool(color) or trace["line"]["dash"] == _DASH)
            in_legend &= bool(part[y].notnull().any() or ds[y].isel({color: place} if color else {}).isnull().all())
            keyed |= {trace["name"]} if in_legend else set()
            data.append(trace | {"yaxis": f"y{number}", "showlegend": in_legend})
        _widen_hidden(data[-len(lines) :], _is_wide(ys, 20))
        bottom, top = (room * (1 - (row + part) / len(panels)) for part in (1, 0.16 * bool(facet)))
        layout[f"yaxis{number}"] = axis_for(ds, y, _is_wide(ys, 20), ends) | {"domain": [bottom, top]}
        if facet:
            where = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
            notes.append(where | {"text": safe(series_name(ds, facet, panel)), "showarrow": False})
    for place, (size, names) in enumerate(sorted(real.items())):  # each name stands above the data and the last name
        top = room + (place + 1) * name_height
        line = {"color": GREY, "dash": "dot", "width": 1}
        shapes.append({"type": "line", "x0": size, "x1": size, "y0": 0, "y1": top, "yref": "paper", "line": line})
        where = {"x": np.log10(size) if log else size, "y": top, "yref": "paper", "xanchor": "right", "yanchor": "top"}
        notes.append(where | {"text": safe(names), "showarrow": False, "font": {"color": GREY}})
    layout["xaxis"] = axis_for(ds, x, log, real) | {"anchor": f"y{len(panels)}" if len(panels) > 1 else "y"}
    height = 140 + 230 * len(panels) + 20 * len(real)
    title, note = heading_of(ds, y)
    remarks = [note.removesuffix(", error unknown"), "band: 90% interval"] if ends else [note]
    solid = [line for line in data if line["line"]["dash"] == "solid"]  # a dashed one's name says so
    remarks += ["open: extrapolated"] * any(
        "extrapolated" in each["meta"]["extra"].get("evidence", ()) for each in solid
    )
    remarks += ["crosses are infeasible"] * any("feasible" in line["meta"]["extra"] for line in data)
    data += [_band(line, _interval_of(ds, y), 0.16 / len(lines) ** 0.6) for line in data if ends]
    return spec(data, title, "; ".join(filter(None, remarks)), height, shapes=shapes, annotations=notes, **layout)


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
    floor, traffic = int(variable(front, "compulsory_bytes")), front.attrs["objective"] == "traffic"
    drawn = theme.spec_of(
        curve, front.drop_vars(_INTERVAL, errors="ignore"), "size_bytes", "gm_bytes" if traffic else "time_us"
    )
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
