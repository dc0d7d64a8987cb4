"""The numbers that a figure shows, as a table, and where that table may be written."""

from __future__ import annotations

import hashlib
import html
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tilekit.errors import TilekitError
from tilekit.files import PathLike
from tilekit.study.tables import csv_text

FORMATS = ("pdf", "svg", "png", "html")


def as_csv(fig: go.Figure) -> bytes:
    """A row for each point or bar, in columns that are named after the axes.

    A trace's ``meta`` may rename ``columns``, add ``constants``, or add ``extra`` columns with a cell for each point.
    A heat map's ``labels`` stand for its ticks' text. A ``guide`` holds no data.
    """
    import pandas as pd

    rows = [row for trace in fig.data for row in _rows(fig, trace)]
    return csv_text(pd.DataFrame(rows, dtype=object)).encode()


def _plain(cell: Any) -> Any:
    return html.unescape(re.sub("<[^>]*>", "", cell.replace("<br>", " "))) if isinstance(cell, str) else cell


def _rows(fig: go.Figure, trace: Any) -> Iterator[dict[str, Any]]:
    if getattr(trace, "x", None) is None or trace.y is None:
        return
    meta = trace.meta if isinstance(trace.meta, dict) else {}
    if meta.get("guide"):
        return
    axes = {side: fig.layout[(trace[f"{side}axis"] or side).replace(side, f"{side}axis")] for side in "xy"}
    names = {"x": axes["x"].title.text or "position", "y": axes["y"].title.text or "row", "z": "value", "text": "label"}
    along = names["x" if getattr(trace, "orientation", None) == "h" else "y"]
    names |= {"base": f"start of {along}", "width": "thickness"} | meta.get("columns", {})
    row_names = (
        dict(zip(axes["y"].tickvals, axes["y"].ticktext)) if axes["y"].ticks == "" and axes["y"].ticktext else {}
    )
    if trace.type == "heatmap":
        across, down = meta.get("labels", (trace.x, trace.y))
        points = [{"x": x, "y": y, "z": z} for y, row in zip(down, trace.z) for x, z in zip(across, row)]
    else:
        points = [{"x": x, "y": row_names.get(y, y)} for x, y in zip(trace.x, trace.y)]
    columns = {key: getattr(trace, key, None) for key in ("base", "width", "text")} | meta.get("extra", {})
    for key, column in columns.items():
        if isinstance(column, tuple | list | np.ndarray):
            points = [point | {key: cell} for point, cell in zip(points, column)]
    for point in points:
        if point["x"] is not None:
            row = {
                _plain(key): _plain(cell) for key, cell in ({"series": trace.name} | meta.get("constants", {})).items()
            }
            for key, cell in point.items():
                name = _plain(names.get(key, key))
                row[f"{name} ({key})" if name in row else name] = _plain(cell)
            yield row


def stamp(table: bytes) -> bytes:
    """What a figure's file says of the table that was saved with it."""
    return b"tilekit data sha256 " + hashlib.sha256(table).hexdigest().encode()


def destination(figure: Path, data: bool | PathLike, table: bytes) -> Path:
    """The file that the user named, or else the one beside the figure, unless that holds something of theirs."""
    figure = figure.expanduser()
    if isinstance(data, str | os.PathLike):
        if Path(data).expanduser().resolve() == figure.resolve():
            raise TilekitError(f"The figure and its data cannot both be {figure}. Give data= a .csv file.")
        return Path(data)
    beside = figure.with_suffix(".csv")
    if not os.path.lexists(beside):
        return beside
    if (held := _content(beside)) == table:
        return beside
    earlier = {figure, *(figure.with_suffix(f".{kind}") for kind in FORMATS)}
    if any(stamp(held) in _content(each) for each in earlier):
        return beside
    raise TilekitError(
        f"{beside} exists, and is not the unedited data of this figure, so nothing was written. "
        f"Name the data's file, as in data={str(figure.with_name(figure.stem + '_data.csv'))!r}, or rename the figure."
    )


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""
