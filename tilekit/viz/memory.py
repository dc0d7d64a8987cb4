"""Figures of where the buffers lie, and of how the output is cut up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.hardware.sizes import size_text
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Loop
from tilekit.lowering.allocate import Placement
from tilekit.lowering.program import Program
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report, peaks
from tilekit.viz.theme import (
    ALARM,
    INK,
    MEMORY_COLOURS,
    Spec,
    axis,
    categories,
    figure,
    safe,
    size_ticks,
    spec,
    subject,
)

MAX_TILES = 4096


def one_kernel(plan: Any) -> Plan:
    """The plan or, of a model's, its slowest kernel."""
    subject(plan)
    if isinstance(plan, ModelPlan) and not plan.kernels:
        raise TilekitError("No kernel of this model is tiled, so there is nothing to draw. See tk.plot.graph(plan).")
    return max(plan.kernels.values(), key=lambda each: each.time_us) if isinstance(plan, ModelPlan) else plan


def _account(item: Any) -> tuple[str, Sequence[Placement], Mapping[str, int], Mapping[str, str]]:
    if isinstance(item, Report):
        return f"{item.subject} on {item.chip}", item.buffers, item.available, item.budget
    plan = one_kernel(item)
    title = subject(plan) + ", the slowest kernel" * (plan is not item)
    return title, plan.buffers, plan._setting.capacity, plan._setting.budget


def _about(each: Placement) -> str:
    shape = "×".join(map(str, each.shape))
    return safe(f"{each.name}: {each.copies} × {each.bytes:,} B at {each.address:,} ({shape} {each.dtype})")


def _limit(**place: Any) -> Spec:
    return {"type": "line", "line": {"color": INK, "dash": "dash", "width": 1.2}, **place}


@figure
def buffers(item: Any) -> Spec:
    """Each memory's use against its capacity, buffer by buffer.

    Parameters
    ----------
    item : Plan or Report
        Of a model's plan, the slowest kernel is shown; pass ``plan.kernels[name]`` for another.

    Examples
    --------
    >>> import tilekit as tk
    >>> figure = tk.plot.buffers(tk.fit([tk.Buffer("x", "UB", 47_040, "float32", copies=2)], "910B1"))
    >>> figure.data[0].x
    (200.0,)
    """
    title, placed, room, budget = _account(item)
    used = {name: size for name, size in peaks(placed).items() if size}
    data, labels = [], []
    for row, (memory, size) in enumerate(used.items()):
        own, scale, over = (
            [each for each in placed if each.memory == memory],
            100 / max(room[memory], 1),
            size > room[memory],
        )
        look = {"color": MEMORY_COLOURS[memory], "line": {"color": "white", "width": 1}}
        data.append(
            {"type": "bar", "orientation": "h", "name": memory, "y": [row] * len(own), "width": 0.7, "marker": look}
            | {"x": [round(each.total * scale, 6) for each in own], "base": [each.address * scale for each in own]}
            | {"text": [safe(each.name) for each in own], "textposition": "inside", "insidetextanchor": "middle"}
            | {"textangle": 0, "hovertext": list(map(_about, own)), "hoverinfo": "text"}
        )
        amount = f"{size_text(size)} of {size_text(room[memory])}"
        labels.append(
            f"<b>{memory}</b><br>" + (f'<span style="color:{ALARM}"><b>{amount}</b></span>' if over else amount)
        )
    most = max([100, *(100 * size / max(room[name], 1) for name, size in used.items())])
    shapes = [_limit(x0=100, x1=100, y0=0, y1=1, yref="paper")]
    if most > 100:
        shade = {"fillcolor": ALARM, "opacity": 0.25, "line": {"width": 0}}
        shapes.append({"type": "rect", "x0": 100, "x1": most * 1.03, "y0": 0, "y1": 1, "yref": "paper"} | shade)
    note = ", ".join(f"{name}: {budget[name]} budget" for name in used if name == "UB" or budget[name] != "physical")
    layout = {
        "barmode": "overlay",
        "showlegend": False,
        "uniformtext": {"minsize": 9, "mode": "hide"},
        "shapes": shapes,
    }
    shares = axis("share of the budget (%)", range=[0, most * 1.03])
    return spec(data, title, note, 130 + 42 * len(used), xaxis=shares, yaxis=categories(labels), **layout)


@figure
def memory_map(item: Any) -> Spec:
    """Each buffer's addresses against the steps for which it holds them, with a panel for each memory.

    Parameters
    ----------
    item : Plan or Report

    Examples
    --------
    >>> import tilekit as tk
    >>> figure = tk.plot.memory_map(tk.fit([tk.Buffer("x", "UB", 64, "float32", live=(2, 3))], "910B1"))
    >>> figure.data[0].y, figure.data[0].x
    ((256,), (2.5,))
    """
    title, placed, room, _ = _account(item)
    used = [name for name in ON_CHIP if peaks(placed)[name]]
    last = max((each.live[1] for each in placed if each.live), default=0)
    layout: Spec = {}
    data, shapes = [], []
    for number, memory in enumerate(used):
        own, y = [each for each in placed if each.memory == memory], f"y{number + 1}" if number else "y"
        lives, top = [each.live or (0, last) for each in own], max(room[memory], peaks(placed)[memory])
        data.append(
            {"type": "bar", "name": memory, "yaxis": y, "y": [each.total for each in own], "textposition": "inside"}
            | {"base": [each.address for each in own], "x": [(a + b) / 2 for a, b in lives], "textangle": 0}
            | {"width": [b - a + 1 for a, b in lives], "text": [safe(each.name) for each in own], "hoverinfo": "text"}
            | {"marker": {"color": MEMORY_COLOURS[memory], "line": {"color": "white", "width": 1}}}
            | {"insidetextanchor": "middle", "hovertext": list(map(_about, own))}
        )
        ticks = (
            size_ticks(0, top, False) if len(used) < 3 else {"tickvals": [0, top], "ticktext": ["0", size_text(top)]}
        )
        domain = [1 - (number + 1) / len(used), 1 - (number + 0.2 * (len(used) > 1)) / len(used)]
        name = memory if len(used) > 1 else f"{memory} address"
        layout[y.replace("y", "yaxis")] = axis(name, domain=domain, range=[0, top * 1.04], **ticks)
        shapes.append(_limit(x0=0, x1=1, xref="paper", y0=room[memory], y1=room[memory], yref=y))
    steps = axis(
        "step of the program", anchor=f"y{len(used)}" if len(used) > 1 else "y", dtick=1 + last // 12, showgrid=False
    )
    layout |= {
        "barmode": "overlay",
        "showlegend": False,
        "uniformtext": {"minsize": 9, "mode": "hide"},
        "shapes": shapes,
    }
    return spec(data, title, "dashed: the budget", max(340, 120 + 90 * len(used)), xaxis=steps, **layout)


def _trips(loops: Sequence[Loop], values: dict[str, Any]) -> Iterator[None]:
    if not loops:
        yield None
        return
    extent, step = value(loops[0].extent, values), value(loops[0].step, values)
    for index, start in enumerate(range(0, extent, step)):
        values |= {loops[0].index.args[0]: index, loops[0].size.args[0]: min(step, extent - start)}
        yield from _trips(loops[1:], values)


def _stored_tiles(plan: Plan) -> tuple[list[tuple[int, ...]], tuple[int, ...], bool]:
    """The output's tiles as (core, top, left, height, width), its last two sizes, and whether some are left out."""
    kernel = plan._kernel
    outputs = {name for name, tensor in kernel.tensors.items() if tensor.role == "output"}
    stores = [
        (each, stage) for each in plan._programs for stage in each.stages if outputs & {v.name for v in stage.writes}
    ]
    if not stores:
        raise TilekitError(f"{plan.op} stores no output, so there is no split to draw.")
    running, stage = stores[-1]
    program, view = Program(kernel, running.number, running.values), stage.writes[0]
    tiles, cut, most = [], False, max(1, MAX_TILES // running.cores)
    for core in range(program.cores):
        runs = (
            lane
            for _ in program.jobs(core)
            for _ in _trips(stage.loops, program.values)
            for lane in range(kernel.lanes(stage))
        )
        for count, lane in enumerate(itertools.islice(runs, most + 1)):
            cut |= count == most
            start, size = (
                [value(term, program.values | {"core.lane": lane}) for term in terms]
                for terms in (view.start, view.size)
            )
            if not any(start[:-2]) and all(size):
                tiles.append((core, *[0, *start][-2:], *[1, *size][-2:]))
    return tiles, tuple(value(size, program.values) for size in (1, *view.shape)[-2:]), cut


@figure
def split(plan: Any) -> Spec:
    """How the last two axes of the output are split over cores and tiles. Tails are hatched.

    At most 4,096 tiles are drawn: the first of each core.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.exp(1000, "float16"), "910B1", fix={"tile_len": 384})
    >>> [(trace.name, trace.x) for trace in tk.plot.split(plan).data]
    [('full tile', (384, 384)), ('tail', (232,))]
    """
    plan = one_kernel(plan)
    tiles, (rows, columns), cut = _stored_tiles(plan)
    full, data = (max(tile[3] for tile in tiles), max(tile[4] for tile in tiles)), []
    for name, hatch in (("full tile", ""), ("tail", "/")):
        if own := [tile for tile in tiles if (tile[3:] == full) == (not hatch)]:
            core, top, left, height, width = zip(*own)
            pattern = {"shape": hatch, "fillmode": "overlay", "fgcolor": "white", "size": 5, "solidity": 0.35}
            edge = {"color": "white", "width": 0.6 if len(tiles) < 600 and rows / full[0] < 80 else 0}
            data.append(
                {"type": "bar", "orientation": "h", "name": name, "base": left, "x": width, "width": height}
                | {"y": [start + size / 2 for start, size in zip(top, height)], "text": core, "textangle": 0}
                | {"textposition": "inside" if len(tiles) <= 200 else "none", "insidetextanchor": "middle"}
                | {"marker": {"color": core, "coloraxis": "coloraxis", "line": edge, "pattern": pattern}}
                | {"hovertemplate": "core %{text}: %{width} × %{x}"}
            )
    note = (
        f"tiles of {full[0]:,} × {full[1]:,}"
        + "; tails are hatched" * (len(data) > 1)
        + "; only each core's first" * cut
    )
    scale = {"colorscale": "Cividis", "colorbar": {"title": {"text": "core"}, "thickness": 10}}
    layout = {
        "barmode": "overlay",
        "coloraxis": scale,
        "uniformtext": {"minsize": 8, "mode": "hide"},
        "showlegend": False,
    }
    down = axis("row (elements)", range=[rows, 0], showgrid=False, visible=rows > 1)
    return spec(
        data,
        subject(plan),
        note,
        420,
        xaxis=axis("column (elements)", range=[0, columns], showgrid=False),
        yaxis=down,
        **layout,
    )
