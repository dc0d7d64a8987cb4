"""Figures as files for a paper, and timelines for Perfetto."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from tilekit import api
from tilekit.errors import TilekitError, need, unknown
from tilekit.files import PathLike, write_atomic
from tilekit.hardware.chip import PIPES
from tilekit.viz import plotted, theme

_INCHES = {"column": 3.5, "page": 7.16}
_PIXELS_PER_INCH = 96
_TYPE_PIXELS = 8 * _PIXELS_PER_INCH / 72
_PNG_DPI = 300
# Kaleido prints with margins, which shrink a PDF's figure and crop its foot.
_NO_MARGINS = "<style>@page { margin: 0 } img { display: block }</style>"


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
    for side in ("xaxis", "yaxis"):  # in the template, so that a size that the user has set still wins
        fig.layout.template.layout[side].title.font.size = _TYPE_PIXELS
    fig.layout.template.layout.coloraxis.colorbar.title.font.size = _TYPE_PIXELS
    fig.layout.template.layout.legend.title.font.size = _TYPE_PIXELS
    for trace in fig.select_traces({"type": "heatmap"}):
        trace.colorbar.title.font.size = trace.colorbar.title.font.size or _TYPE_PIXELS
    return fig.update_layout(heading, width=width, height=round(tall), font_size=_TYPE_PIXELS)


def image(fig: go.Figure, kind: str, scale: float = 1) -> bytes:
    kaleido = need("kaleido", "export")
    options = {"format": kind, "width": fig.layout.width, "height": fig.layout.height, "scale": scale}

    class Page(kaleido.PageGenerator):  # type: ignore[name-defined]
        def generate_index(self, *args: Any) -> str:
            return super().generate_index(*args).replace("</head>", _NO_MARGINS + "</head>")

    try:  # MathJax would be fetched from the internet
        return kaleido.calc_fig_sync(fig, opts=options, kopts={"page_generator": Page(mathjax=False)})
    except need("kaleido.errors", "export").ChromeNotFoundError as error:
        raise TilekitError(
            f"Writing {kind.upper()} needs Chromium or Chrome. Install it (on Debian: apt-get install chromium), "
            "or set BROWSER_PATH to it, or save as .html, which needs no browser."
        ) from error
    except (RuntimeError, OSError, need("kaleido.errors", "export").KaleidoError) as error:
        cause = str(error.args[0] if error.args and isinstance(error.args[0], str) else error) or type(error).__name__
        raise TilekitError(
            f"Chromium could not write the {kind.upper()}: {cause:.300} Check that it starts from a shell, "
            "or set BROWSER_PATH to one that does, or save as .html, which needs no browser."
        ) from error


def save(
    fig: go.Figure,
    path: PathLike,
    *,
    width: str | float = "column",
    height: float | None = None,
    data: bool | PathLike = False,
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
    data : bool or path
        Also write the plotted numbers as CSV: to that path, or beside the figure. There it replaces only the unedited
        data of an earlier save of this figure.

    Examples
    --------
    >>> import pathlib, tempfile, tilekit as tk
    >>> figure = tk.plot.curve(tk.sweep(lambda n: {"square": n * n}, n=[2, 3]), x="n", y="square")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     print(tk.plot.save(figure, f"{folder}/squares.html", data=True).with_suffix(".csv").read_text())
    series,n,square
    square,2,4.0
    square,3,9.0
    """
    if not isinstance(fig, go.Figure):
        raise TilekitError(f"save takes a figure and then a path, not {fig!r:.60}. Draw one with tk.plot.")
    kind, inches = Path(path).suffix.lower()[1:], _INCHES.get(width, width) if isinstance(width, str) else width
    if kind not in plotted.FORMATS:
        raise unknown("file type", kind, plotted.FORMATS)
    if not all(isinstance(size, int | float) and 1 <= size <= 50 for size in (inches, 1 if height is None else height)):
        raise TilekitError(f"width is 'column', 'page' or 1 to 50 inches, and so is height; not {width!r}, {height!r}.")
    table = plotted.as_csv(fig) if data else b""
    table_path = plotted.destination(Path(path), data, table) if data else None
    if kind == "html":
        content = fig.to_html(include_plotlyjs=True).encode()
    else:
        scale = _PNG_DPI / _PIXELS_PER_INCH if kind == "png" else 1
        content = image(for_print(fig, float(inches), height), kind, scale)
    if kind == "png":
        per_metre = round(_PNG_DPI / 0.0254)
        content = _with_png_chunk(content, b"pHYs", struct.pack(">IIB", per_metre, per_metre, 1))
    if table_path:
        write_atomic(table_path, table)
        content = _with_comment(content, kind, plotted.stamp(table))
    return write_atomic(path, content)


def _with_comment(content: bytes, kind: str, comment: bytes) -> bytes:
    if kind == "png":
        return _with_png_chunk(content, b"tEXt", b"Comment\0" + comment)
    if kind == "pdf":  # after every object, so that no offset moves
        body, keyword, end = content.rpartition(b"startxref")
        return body + b"% " + comment + b"\n" + keyword + end
    return content + b"\n<!-- " + comment + b" -->\n"


def _with_png_chunk(png: bytes, kind: bytes, body: bytes) -> bytes:
    header = 33  # the signature and IHDR
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return png[:header] + chunk + png[header:]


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
