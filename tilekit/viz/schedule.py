"""Figures of where a plan's time goes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tilekit import api
from tilekit.cost.parameters import vector_repeats_per_cycle
from tilekit.cost.stages import cube_rate
from tilekit.errors import TilekitError
from tilekit.hardware.chip import PIPES
from tilekit.hardware.dtypes import itemsize
from tilekit.hardware.isa import REPEAT_BYTES
from tilekit.kernel.expr import product, value
from tilekit.model.plan import ModelPlan
from tilekit.model.summary import groups
from tilekit.sim.plan import Plan
from tilekit.sim.results import core_numbers, provenance
from tilekit.viz import theme
from tilekit.viz.captions import backing, distinct_names, joint_backing, prediction, subject, time_text
from tilekit.viz.theme import GREY, INK, PIPE_COLOURS, Spec, axis, categories, figure, safe, spec

MAX_BARS = 600  # on one pipe; more are summed into bins
_BINS = 400
_LEGEND_LETTERS = 50  # that fit across one column


def first_unit(plan: Plan | ModelPlan) -> list[int]:
    """The first cube core and the first vector core, which have the most work."""
    if isinstance(plan, ModelPlan):
        return [0, plan.chip.cube_cores]
    kinds = core_numbers(plan)[1]
    return [kinds.index(kind) for kind in ("cube", "vector") if kind in kinds]


def _binned(start: np.ndarray, end: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of each bin that these events, which do not overlap, cover."""
    done = np.cumsum(end - start)
    times, work = np.ravel([start, end], "F"), np.ravel([done - (end - start), done], "F")
    return np.diff(np.interp(edges, times, work)) / np.diff(edges)


@figure
def timeline(item: Any, *, cores: Iterable[int] | None = None, window: tuple[float, float] | None = None) -> Spec:
    """What each pipe does when, with its stalls as thin grey lines.

    A pipe with over 600 events is drawn in 400 bins, each as thick as the pipe is busy in it.

    Parameters
    ----------
    item : plan, or a result of `tilekit.timeline`
    cores : iterable of int, optional
        By default the first cube core and the first vector core.
    window : (float, float), optional
        The first and last microsecond to show.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.plot.timeline(tk.solve(tk.ops.exp(4096, "float16"), "910B1")).layout.yaxis.ticktext
    ('MTE2', 'VECTOR', 'MTE3')
    """
    if "start_us" in getattr(item, "data_vars", ()):
        events = item.isel(event=np.isin(item.core.values, [item.core.values[0]] if cores is None else list(cores)))
    else:
        subject(item)
        events = api.timeline(item, cores=first_unit(item) if cores is None else cores)
    about = events.attrs
    first, last = window or (0, about["time_us"])
    if not first < last:
        raise TilekitError(f"window is the first and the last microsecond, such as (0, 20), not {window}.")
    start, end, stall, core, pipe = (events[name].values for name in ("start_us", "end_us", "stall_us", "core", "pipe"))
    shown = (end > np.maximum(start, first)) & (start - stall < last)
    on_pipe, numbers = {name: shown & (pipe == name) for name in PIPES}, np.unique(core).tolist()
    data: list[Spec] = []
    labels: list[str] = []
    for number, name in ((number, name) for number in numbers for name in PIPES):
        own = np.flatnonzero(on_pipe[name] & (core == number))
        if not len(own):
            continue
        columns = {"x": "duration_us", "base": "start_us", "y": "pipe"}
        bar = {"type": "bar", "orientation": "h", "name": name, "showlegend": False, "meta": {"columns": columns}}
        if len(own) > MAX_BARS:
            edges = np.linspace(first, last, _BINS + 1)
            thickness = 0.7 * _binned(start[own], end[own], edges)
            look = {"width": thickness.tolist(), "marker": {"color": PIPE_COLOURS[name], "line": {"width": 0}}}
            data.append(
                bar | look | {"base": edges[:-1].tolist(), "x": np.diff(edges).tolist(), "y": [len(labels)] * _BINS}
            )
        else:
            edge = {"color": "white", "width": 0.5 * bool(np.median(end[own] - start[own]) > (last - first) / 150)}
            data.append(
                bar
                | {
                    "base": start[own].tolist(),
                    "x": (end - start)[own].tolist(),
                    "y": [len(labels)] * len(own),
                    "width": 0.7,
                }
                | {
                    "marker": {"color": PIPE_COLOURS[name], "line": edge},
                    "hovertext": list(map(safe, events.stage.values[own])),
                }
            )
            waits = own[stall[own] > 0]
            data.append(
                bar
                | {"name": "stall", "base": (start - stall)[waits].tolist(), "x": stall[waits].tolist(), "width": 0.1}
                | {"y": [len(labels)] * len(waits), "marker": {"color": GREY, "line": {"width": 0}}}
                | {"hovertext": [safe(f"waits for {cause}") for cause in events.waited_for.values[waits]]}
            )
        labels.append(f"core {number} {name}" if len(numbers) > 1 else name)
    binned = any(isinstance(trace["width"], list) for trace in data)
    of_plan = isinstance(item, Plan | ModelPlan)
    note = prediction(item) if of_plan else f"predicted {time_text(about['time_us'])} ({backing(about)})"
    note += f"; core\N{NO-BREAK SPACE}{numbers[0]}" if len(numbers) == 1 else ""
    note += "; thickness is the busy share" * binned
    note += "; grey lines are stalls" * any(trace["name"] == "stall" for trace in data)
    layout = {
        "xaxis": axis("predicted time (µs)", range=[first, last]),
        "yaxis": categories(labels),
        "barmode": "overlay",
    }
    return spec(data, f"{about['op']} on {about['chip']}", note, 140 + 30 * len(labels), **layout)


def _slowest_kernels(plan: ModelPlan) -> list[tuple[str, Plan]]:
    """As many as a legend can tell apart, each standing for its like in every layer."""
    slowest = sorted(groups(plan), key=lambda group: -group.time_us)
    return [(group.name, group.plan) for group in slowest if group.plan][:12]


def _peak(plan: Plan) -> tuple[str, float]:
    """The unit that does the arithmetic, and its TFLOP/s on all cores."""
    chip, stages = plan.chip, plan._kernel.stages
    if products := [stage for stage in stages if stage.pipe == "CUBE" and len(stage.reads) > 1]:
        return "cube", 2 * chip.macs[cube_rate(products[0])] * chip.cube_cores * chip.clock_mhz / 1e6
    narrowest = min((itemsize(view.dtype) for stage in stages for view in stage.writes), default=4)
    lanes = REPEAT_BYTES / max(2, narrowest) * vector_repeats_per_cycle(chip)
    return "vector", lanes * (chip.vector_cores if chip.split else chip.cube_cores) * chip.clock_mhz / 1e6


def _elements(plan: Plan, moved_bytes: float) -> float:
    """Of the largest tensor, or as much of it as a lookup touches.

    Any count of operations leaves a point as far below the bandwidth ceilings.
    """
    tensors = plan._kernel.tensors.values()
    count, dtype = max((value(product(tensor.part), plan._numbers), tensor.dtype) for tensor in tensors)
    return min(count, moved_bytes / itemsize(dtype))


@figure
def roofline(*plans: Any) -> Spec:
    """Plans, or a model's kernels, under the nominal HBM, L2 and arithmetic ceilings of their chip.

    A filled marker counts the bytes from HBM, and an open one all the bytes that pass through L2. A kernel with
    no arithmetic, such as a sort, counts one operation an element. Plans are named by what sets them apart; to name
    them yourself, give one mapping of names to plans.

    Examples
    --------
    >>> import tilekit as tk
    >>> figure = tk.plot.roofline(tk.solve(tk.ops.matmul(256, 256, 256, "float16"), "910B1"))
    >>> round(figure.data[0].y[-1])
    364
    """
    names = None
    if len(plans) == 1 and isinstance(plans[0], Mapping):
        names, plans = list(map(str, plans[0])), tuple(plans[0].values())
    subjects = set(map(subject, plans))  # which refuses anything else
    if len({plan.chip for plan in plans}) != 1:
        raise TilekitError("A roofline takes one or more plans for the same chip. Draw one figure for each chip.")
    named: list[tuple[str, Plan]] = []
    for plan in plans:
        named += _slowest_kernels(plan) if isinstance(plan, ModelPlan) else []
    if names and named:
        raise TilekitError("A model's kernels have their own names. Pass its plan alone, or some of plan.kernels.")
    single = [plan for plan in plans if isinstance(plan, Plan)]
    named += zip(names or distinct_names(single), single)
    points: list[Spec] = []
    chip = plans[0].chip
    for number, (name, plan) in enumerate(named):
        run, colour, marker = api.simulate(plan), theme.SERIES[number % 8], theme.MARKERS[(number + number // 8) % 8]
        through_l2 = sum(size for path, size in zip(run.path.values, run.traffic_bytes.values.tolist()) if "GM" in path)
        operations = float(run.flops) or _elements(plan, through_l2)
        x = [operations / size for size in (through_l2, float(run.hbm_bytes)) if size]
        look = {
            "marker": {"symbol": [f"{marker}-open", marker], "size": 9, "color": colour},
            "line": {"color": colour, "width": 1},
        }
        remarks = ["extrapolated"] * (plan.evidence == "extrapolated") + ["1 op an element"] * (not float(run.flops))
        label = "<br>".join(
            map(safe, textwrap.wrap(name + f" ({', '.join(remarks)})" * bool(remarks), _LEGEND_LETTERS))
        )
        points.append(
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": label,
                "x": x,
                "y": [operations / plan.time_us / 1e6] * len(x),
            }
            | look
        )
    peaks = dict(sorted({_peak(plan) for _, plan in named} or {("cube", 1)}, key=lambda each: each[1]))
    xs = [x for point in points for x in point["x"]] + [
        peak * 1000 / rate for peak in peaks.values() for rate in (chip.hbm_gb_s, chip.l2_gb_s)
    ]
    low, high, top = min(xs) / 6, max(xs) * 4, max(peaks.values())
    roofs: list[Spec] = []
    labels = []
    for name, rate, dash in (("HBM", chip.hbm_gb_s / 1000, "solid"), ("L2", chip.l2_gb_s / 1000, "dot")):
        line = {"line": {"color": INK, "width": 1.2, "dash": dash}, "name": f"{name}, {rate:g} TB/s", "mode": "lines"}
        roofs.append({"type": "scatter", "x": [low, top / rate, high], "y": [low * rate, top, top]} | line)
    for name, peak in peaks.items():
        flat = {
            "x": [max(low, peak * 1000 / chip.l2_gb_s), high],
            "y": [peak, peak],
            "line": {"color": INK, "width": 1.2},
        }
        roofs.append({"type": "scatter", "mode": "lines", "name": name, "showlegend": False} | flat)
        place = {
            "x": 1,
            "xref": "paper",
            "y": np.log10(peak),
            "xanchor": "right",
            "yanchor": "bottom",
            "showarrow": False,
        }
        labels.append(place | {"text": f"{name}, {peak:.3g} TFLOP/s"})
    foot = min([low * chip.hbm_gb_s / 1000, *(y / 1.5 for point in points for y in point["y"])])
    ys = [foot, top * max(2.2, (top / foot) ** 0.14)]  # with room for the top ceiling's label
    layout = {
        "xaxis": axis(
            "arithmetic intensity (FLOP/B)", **theme.log_ticks([low, high]), range=np.log10([low, high]).tolist()
        ),
        "yaxis": axis("predicted TFLOP/s", **theme.log_ticks(ys), range=np.log10([min(ys), max(ys)]).tolist()),
    }
    title = f"Roofline of {subjects.pop() if len(subjects) == 1 else chip}"
    note = f"predicted; {joint_backing([provenance(plan) for _, plan in named])}"
    note += "; filled: bytes from HBM; open: bytes through L2"
    return spec(roofs + points, title, note, 380 + 10 * len(points), annotations=labels, **layout)
