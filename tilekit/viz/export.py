"""Figures as files for a paper, and timelines for Perfetto."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tilekit import api
from tilekit.errors import TilekitError, need, unknown
from tilekit.files import PathLike, write_atomic
from tilekit.hardware.chip import PIPES
from tilekit.study.tables import csv_text
from tilekit.viz import theme

_INCHES = {"column": 3.5, "page": 7.16}
_PIXELS_PER_INCH = 96
_TYPE_PIXELS = 10.7  # 8 points


def for_print(fig: go.Figure, inches: float, height: float | None = None) -> go.Figure:
    """A copy of the figure at that width, in 8-point type."""
    fig, width = go.Figure(fig), round(inches * _PIXELS_PER_INCH)
    lines = (fig.layout.meta or {}).get("title", []) if isinstance(fig.layout.meta, dict | None) else []
    if fig.layout.title.text != theme.heading(lines, 580, 13)["title"]["text"]:  # the user has changed it
        lines = (fig.layout.title.text or "").split("<br>")
    heading = theme.heading(lines, width, _TYPE_PIXELS)
    keys = sum(len(trace.name or "") + 10 for trace in fig.data if trace.showlegend is not False and trace.name)
    legend = 18 * max(0, keys * 6 // width - 1) * (fig.layout.showlegend is not False)
    tall = (
        height * _PIXELS_PER_INCH
        if height
        else 0.76 * ((fig.layout.height or 360) - 46) + heading["margin"]["t"] + legend
    )
    return fig.update_layout(heading, width=width, height=round(tall), font_size=_TYPE_PIXELS)


def image(fig: go.Figure, kind: str, scale: float = 1) -> bytes:
    kaleido = need("kaleido", "export")
    options = {"format": kind, "width": fig.layout.width, "height": fig.layout.height, "scale": scale}
    try:  # MathJax would be fetched from the internet
        return kaleido.calc_fig_sync(fig, opts=options, kopts={"mathjax": False})
    except need("kaleido.errors", "export").ChromeNotFoundError as error:
        raise TilekitError(
            f"Writing {kind.upper()} needs Chromium or Chrome. Install it (on Debian: apt-get install chromium), "
            "or set BROWSER_PATH to it, or save as .html, which needs no browser."
        ) from error


def save(
    fig: go.Figure, path: PathLike, *, width: str | float = "column", height: float | None = None, data: bool = False
) -> Path:
    """Write a figure as PDF, SVG or PNG at print size, or as self-contained HTML. Nothing is fetched.

    Parameters
    ----------
    fig : plotly Figure
    path : path
        Its suffix gives the format. All but HTML need Chromium and the "export" extra. PNG is 300 dpi.
    width : {"column", "page"} or float
        3.5 or 7.16 inches, or any number of inches. Type is 8 points.
    height : float, optional
        In inches.
    data : bool
        Also write the plotted numbers beside it, as CSV.

    Examples
    --------
    >>> import pathlib, tempfile, tilekit as tk
    >>> figure = tk.plot.curve(tk.sweep(lambda n: {"square": n * n}, n=[2, 3]), x="n", y="square")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     print(tk.plot.save(figure, f"{folder}/squares.html", data=True).with_suffix(".csv").read_text())
    series,x,y
    square,2,4.0
    square,3,9.0
    """
    import pandas as pd

    if not isinstance(fig, go.Figure):
        raise TilekitError(f"save takes a figure and then a path, not {fig!r:.60}. Draw one with tk.plot.")
    kind, inches = Path(path).suffix.lower()[1:], _INCHES.get(width, width) if isinstance(width, str) else width
    if kind not in ("pdf", "svg", "png", "html"):
        raise unknown("file type", kind, ("pdf", "svg", "png", "html"))
    if not all(isinstance(size, int | float) and 1 <= size <= 50 for size in (inches, 1 if height is None else height)):
        raise TilekitError(f"width is 'column', 'page' or 1 to 50 inches, and so is height; not {width!r}, {height!r}.")
    if kind == "html":
        written = write_atomic(path, fig.to_html(include_plotlyjs=True))
    else:
        scale = 300 / _PIXELS_PER_INCH if kind == "png" else 1
        written = write_atomic(path, image(for_print(fig, float(inches), height), kind, scale))
    if data:
        write_atomic(written.with_suffix(".csv"), csv_text(pd.DataFrame(list(_plotted(fig)), dtype=object)))
    return written


def _plotted(fig: go.Figure) -> Iterator[dict[str, Any]]:
    def plain(cell: Any) -> Any:
        return html.unescape(re.sub("<[^>]*>", "", cell.replace("<br>", " "))) if isinstance(cell, str) else cell

    for trace in fig.data:
        if getattr(trace, "x", None) is None or trace.y is None:
            continue
        rows, panel = fig.layout[(trace.yaxis or "y").replace("y", "yaxis")], trace.yaxis or "y"
        names = dict(zip(rows.tickvals, rows.ticktext)) if rows.ticks == "" and rows.tickvals else {}
        points = [{"x": x, "y": names.get(y, y)} for x, y in zip(trace.x, trace.y)]
        if trace.type == "heatmap":
            points = [{"x": x, "y": y, "z": z} for y, row in zip(trace.y, trace.z) for x, z in zip(trace.x, row)]
        for key in ("base", "width", "text"):
            if isinstance(column := getattr(trace, key, None), tuple | np.ndarray):
                points = [point | {key: cell} for point, cell in zip(points, column)]
        about = {"series": trace.name} | ({"panel": panel[1:] or "1"} if "yaxis2" in fig.layout else {})
        yield from (
            {key: plain(cell) for key, cell in (about | point).items()} for point in points if point["x"] is not None
        )


def save_trace(plan: Any, path: PathLike, *, cores: Iterable[int] | None = None) -> Path:
    """Write a plan's timeline in the JSON trace format that Perfetto opens: a process a core, a thread a pipe.

    Examples
    --------
    >>> import json, tempfile, tilekit as tk
    >>> plan = tk.solve(tk.ops.exp(16, "float16"), "910B1")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     trace = json.loads(tk.plot.save_trace(plan, f"{folder}/trace.json").read_text())
    >>> [event["name"] for event in trace["traceEvents"] if event["ph"] == "X"]
    ['load_x_ub', 'exp', 'store_y']
    """
    events = api.timeline(plan, cores=cores)
    columns = [events[name].values.tolist() for name in ("core", "pipe", "stage", "start_us", "end_us", "waited_for")]
    names = [{"name": "process_name", "pid": core, "args": {"name": f"core {core}"}} for core in set(columns[0])]
    names += [
        {"name": "thread_name", "pid": core, "tid": PIPES.index(pipe) + 1, "args": {"name": pipe}}
        for core, pipe in sorted(set(zip(*columns[:2])))
    ]
    lines = [json.dumps(each | {"ph": "M"}) for each in names]
    for core, pipe, stage, start, end, cause in zip(*columns):
        event = {"name": stage, "ph": "X", "pid": core, "tid": PIPES.index(pipe) + 1, "ts": start, "dur": end - start}
        lines.append(json.dumps(event | {"args": {"waited_for": cause}}))
    return write_atomic(
        path, f'{{"metadata": {json.dumps(events.attrs)}, "traceEvents": [\n' + ",\n".join(lines) + "]}\n"
    )
