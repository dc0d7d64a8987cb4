"""One look for every figure: colours that survive colour blindness and greyscale, units, and users' text as text.

Figures are first built as plain dicts, which the dashboards draw without paying for plotly's validation.
"""

from __future__ import annotations

import functools
import html
import math
import textwrap
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from tilekit.hardware.sizes import size_text

if TYPE_CHECKING:
    import plotly.graph_objects as go

Spec = dict[str, Any]
Arguments = ParamSpec("Arguments")

# Okabe and Ito's palette. Series also differ in marker, and pipes and memories are named on an axis.
SERIES = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#333333", "#B5A800")
MARKERS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon", "cross")
PIPE_COLOURS = dict(zip(("MTE2", "CUBE", "VECTOR", "FIXPIPE", "MTE1", "MTE3"), SERIES)) | {"SCALAR": SERIES[7]}
MEMORY_COLOURS = dict(zip(("L1", "L0C", "UB", "L0B", "L0A", "BT", "GM", "L2"), SERIES))
INK, GREY, FAINT, ALARM = "#222222", "#777777", "#E4E4E4", "#B00020"
# HTML sits on a light or a dark page, so there a warning's red is mixed with the page's own ink.
ALARM_TEXT = "color:#E5233D;color:color-mix(in srgb, #F0203C 72%, currentColor)"
_AXIS = {"automargin": True, "gridcolor": FAINT, "linecolor": INK, "showline": True, "ticks": "outside", "ticklen": 3}
_AXIS |= {
    "zeroline": False,
    "title": {"standoff": 6, "font": {"size": 13}},
    "exponentformat": "none",
    "separatethousands": True,
}
_TEMPLATE = {
    "data": {"heatmap": [{"colorbar": {"title": {"font": {"size": 13}}}}]},
    "layout": {
        "font": {"family": "Helvetica, Arial, Liberation Sans, sans-serif", "size": 13, "color": INK},
        "colorway": SERIES,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {
            "orientation": "h",
            "yref": "container",
            "y": 0.012,  # which leaves room for descenders
            "yanchor": "bottom",
            "x": 0,
            "xref": "container",
            "tracegroupgap": 0,
            "itemwidth": 36,
        },
        "title": {"x": 0.01, "xanchor": "left", "y": 1, "yref": "container", "yanchor": "top", "pad": {"t": 18}},
        "coloraxis": {"colorbar": {"title": {"font": {"size": 13}}}},
        "hoverlabel": {"namelength": -1},
    },
}


def safe(text: object) -> str:
    """Text that plotly shows as it is, with no markup and no TeX."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def safe_cell(cell: Any) -> Any:
    """As `safe`, but a number stays a number."""
    return safe(cell) if isinstance(cell, str) else cell


def heading(lines: Iterable[str], width: int, size: float) -> Spec:
    """The layout for a title of escaped lines, wrapped to `width` pixels, with room made for it."""
    wrapped = [part for line in lines for part in textwrap.wrap(line, int(width / size / 0.52), break_long_words=False)]
    title = {"text": "<br>".join(wrapped), "font": {"size": size}, "pad": {"t": size * (1.4 if wrapped[1:] else 0.5)}}
    return {"title": title, "margin": {"l": 10, "r": 14, "b": 10, "t": 14 + 1.3 * size * len(wrapped)}}


def spec(data: list[Spec], title: object, note: object = "", height: int = 360, **layout: Any) -> Spec:
    lines = [safe(line) for line in (title, note) if line]
    fixed = {"template": _TEMPLATE, "height": height, "meta": {"title": lines}}
    return {"data": data, "layout": fixed | heading(lines, 580, 13) | layout}


def figure(build: Callable[Arguments, Spec]) -> Callable[Arguments, go.Figure]:
    """Makes a public function of one that builds a dict, which stays at hand as ``__wrapped__``."""

    @functools.wraps(build)
    def drawn(*args: Arguments.args, **options: Arguments.kwargs) -> go.Figure:
        import plotly.graph_objects as go

        return go.Figure(build(*args, **options))

    drawn.__annotations__["return"] = "go.Figure"
    return drawn


def spec_of(function: Any, *args: Any, **options: Any) -> Spec:
    return function.__wrapped__(*args, **options)


def axis(title: object, **settings: Any) -> Spec:
    return {"title": {"text": safe(title)}, **settings}


def categories(names: Iterable[str]) -> Spec:
    """A y axis with a row for each name, from the top. Traces give row numbers."""
    labels = list(names)
    rows = {"tickvals": list(range(len(labels))), "ticktext": labels, "range": [len(labels) - 0.4, -0.6]}
    return rows | {"showgrid": False, "ticks": ""}


def size_ticks(low: float, high: float, log: bool) -> Spec:
    """Ticks in KiB and MiB for an axis whose data stay in bytes."""
    high = max(high, 1)
    if log:
        first, last = math.floor(math.log2(max(low, 1))), math.ceil(math.log2(high))
        values = [2**power for power in range(last, first - 1, -max(1, math.ceil((last - first) / 5)))]
    else:
        step = 2 ** max(0, math.ceil(math.log2(high / 5)))
        values = list(range(0, int(high) + step + 1, step))
    return {"tickvals": values, "ticktext": list(map(size_text, values)), "tickangle": 0}


def log_ticks(values: Any) -> Spec:
    """A logarithmic axis whose ticks are written in full."""
    shown = np.asarray(values, float)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    low, high = np.log10([shown.min(), shown.max()]) if shown.size else (0, 1)
    steps = (1, 2, 5) if high - low < 2 else (1,)
    powers = range(math.floor(low) - 1, math.ceil(high) + 2, 1 + int(high - low) // 5)
    ticks = [step * 10.0**power for power in powers for step in steps]
    return {"type": "log", "tickvals": ticks, "ticktext": [f"{t:,.0f}" if t >= 1 else f"{t:g}" for t in ticks]}
