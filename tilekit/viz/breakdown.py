"""Where a plan's time goes: by pipe, or for a model by kind of kernel, by layer or by kernel."""

from __future__ import annotations

import math
from typing import Any

from tilekit import api
from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import PIPES
from tilekit.hardware.sizes import size_text
from tilekit.model.launches import any_layer
from tilekit.model.plan import ModelPlan
from tilekit.model.summary import GROUPINGS, shares
from tilekit.viz import theme
from tilekit.viz.captions import prediction, subject
from tilekit.viz.theme import GREY, PIPE_COLOURS, Spec, axis, categories, figure, safe, spec

_MOST_BARS, _MOST_TICKS = 20, 8


@figure
def breakdown(plan: Any, by: str = "pipe") -> Spec:
    """Where the time goes.

    Parameters
    ----------
    plan : Plan, or a model's plan
    by : {"pipe", "kind", "layer", "kernel"}
        "pipe" gives the busy time of each pipe on its busiest core, above the bytes that each level of memory supplies.
        The others split a model's time. "kernel" adds up each kernel over the layers.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.plot.breakdown(tk.solve(tk.ops.exp(4096, "float16"), "910B1")).layout.yaxis2.ticktext
    ('HBM', 'GM to UB', 'UB to GM')
    """
    title = subject(plan)
    if by == "pipe":
        return _by_pipe(plan, title)
    if by not in GROUPINGS:
        raise unknown("grouping", by, ("pipe", *GROUPINGS))
    if not isinstance(plan, ModelPlan) or not plan.time_us:
        raise TilekitError(f"by={by!r} splits the kernels of a model's plan, and this plan has none. Leave it out.")
    return _by_layer(plan, title) if by == "layer" else _ranked(plan, title, by)


def _time_unit(time_us: float) -> tuple[str, float]:
    return ("ms", 1000) if time_us >= 2000 else ("µs", 1)


def _ranked(plan: ModelPlan, title: str, by: str) -> Spec:
    parts = list(shares(plan, by).items())
    if rest := parts[_MOST_BARS:]:
        parts[_MOST_BARS:] = [(f"{len(rest)} others", sum(share for _, share in rest))]
    unit, per_unit = _time_unit(plan.time_us)
    times = [share * plan.time_us / per_unit for _, share in parts]
    bars = {
        **{"type": "bar", "orientation": "h", "showlegend": False, "textposition": "outside", "cliponaxis": False},
        **{"name": f"time by {by}", "x": times, "y": list(range(len(parts))), "marker": {"color": theme.SERIES[0]}},
        "text": [f"{share:.1%}" for _, share in parts],
    }
    layout = {
        "xaxis": axis(f"predicted time ({unit})", range=[0, max(times) * 1.25]),
        "yaxis": categories(safe(name) for name, _ in parts),
    }
    return spec([bars], title, prediction(plan), 110 + 23 * len(parts), **layout)


def _by_layer(plan: ModelPlan, title: str) -> Spec:
    """A column for each layer, stacked by kind. Numbered layers of a single stack are labelled by their numbers."""
    layers, kinds = list(shares(plan, "layer")), list(shares(plan, "kind"))
    unit, per_unit = _time_unit(plan.time_us * max(shares(plan, "layer").values()))
    named = kinds if len(kinds) <= len(theme.SERIES) else kinds[: len(theme.SERIES) - 1]
    times = {kind: dict.fromkeys(layers, 0.0) for kind in (*named, *["the rest"] * (named != kinds))}
    for _, node in plan.graph.nodes(data=True):
        times[node["kind"] if node["kind"] in named else "the rest"][node["layer"]] += node["time_us"] / per_unit
    columns = {"type": "bar", "x": list(range(len(layers))), "hovertext": list(map(safe, layers))}
    data = [
        columns | {"name": kind, "y": list(own.values()), "marker": {"color": colour, "line": {"width": 0}}}
        for (kind, own), colour in zip(times.items(), theme.SERIES)
    ]
    stacks = {any_layer(name) for name in layers if any_layer(name) != name}
    labels = [
        ".".join(name.split(".")[-1:] if len(stacks) <= 1 else name.split(".")[-3:]) or "model" for name in layers
    ]
    ticks = list(range(len(layers)))
    if len(layers) > _MOST_TICKS:  # then only some of the numbered ones
        ticks = [place for place, name in enumerate(layers) if any_layer(name) != name] or ticks
        ticks = ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    layout = {
        "xaxis": axis("layer", tickvals=ticks, ticktext=[safe(labels[each]) for each in ticks], showgrid=False),
        "yaxis": axis(f"predicted time ({unit})"),
        "legend": {"traceorder": "normal"},
    }
    return spec(data, title, prediction(plan), 400, barmode="stack", **layout)


def _by_pipe(plan: Any, title: str) -> Spec:
    run = api.simulate(plan)
    busy = {name: time for name, time in zip(PIPES, run.busy_us.values.max(axis=0).tolist()) if time}
    moved = {"HBM": float(run.hbm_bytes)} | {
        str(path).replace(">", " to "): size
        for path, size in zip(run.path.values, run.traffic_bytes.values.tolist())
        if size
    }
    unit, per_unit = _time_unit(plan.time_us)
    bar = {"type": "bar", "orientation": "h", "showlegend": False, "textposition": "outside", "cliponaxis": False}
    colours = [theme.MEMORY_COLOURS.get(name.split()[-1], GREY) for name in moved]
    data = [
        bar
        | {"name": "busy time", "x": [time / per_unit for time in busy.values()], "y": list(range(len(busy)))}
        | {
            "marker": {"color": [PIPE_COLOURS[name] for name in busy]},
            "text": [f"{t / plan.time_us:.0%}" for t in busy.values()],
        },
        bar
        | {
            "name": "traffic_bytes",
            "x": list(moved.values()),
            "y": list(range(len(moved))),
            "xaxis": "x2",
            "yaxis": "y2",
        }
        | {"marker": {"color": colours}, "text": list(map(size_text, moved.values()))},
    ]
    rows, most = len(busy) + len(moved) + 3, max(moved.values())
    layout = {
        "xaxis": axis(f"predicted busy time ({unit})", range=[0, plan.time_us / per_unit * 1.2]),
        "yaxis": categories(busy) | {"domain": [1 - len(busy) / rows, 1]},
        "xaxis2": axis(
            "bytes moved, all cores", anchor="y2", range=[0, most * 1.35], **theme.size_ticks(0, most * 1.4, False)
        ),
        "yaxis2": categories(moved) | {"domain": [0, len(moved) / rows], "anchor": "x2"},
    }
    return spec(data, title, prediction(plan), 120 + 23 * rows, **layout)
