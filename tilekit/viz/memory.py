"""Figures of where the buffers lie, and of how the output is cut up."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.hardware.sizes import size_text
from tilekit.kernel.expr import product, value
from tilekit.kernel.ir import Loop, Stage
from tilekit.lowering.allocate import Placement
from tilekit.lowering.program import Program
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report, peaks
from tilekit.viz.captions import subject
from tilekit.viz.theme import (
    ALARM,
    GREY,
    INK,
    MEMORY_COLOURS,
    Spec,
    axis,
    categories,
    figure,
    safe,
    size_ticks,
    spec,
)

MAX_TILES = 4096
_LETTERS_ACROSS = 38  # that fit across the plot of a figure one column wide
_TILE_COLUMNS = {"x": "columns", "y": "middle row", "base": "first column", "width": "rows", "text": "core"}
_UNNAMED_LINES = 4
_BAR, _LINE = 0.7, 0.4  # the heights of a bar and of a line of text, in rows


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


def _look(own: Sequence[Placement], named: Sequence[bool]) -> Spec:
    return {
        "marker": {"color": MEMORY_COLOURS[own[0].memory], "line": {"color": "white", "width": 1}},
        "text": [safe(each.name) * inside for each, inside in zip(own, named)],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "hovertext": list(map(_about, own)),
        "hoverinfo": "text",
    }


def _unnamed_lines(own: Sequence[Placement], named: Sequence[bool]) -> list[str]:
    """The names that do not fit inside their buffers, in the order of their addresses."""
    names = [each.name for each, inside in sorted(zip(own, named), key=lambda pair: pair[0].address) if not inside]
    lines = textwrap.wrap(
        ", ".join(names),
        _LETTERS_ACROSS,
        initial_indent="also " * any(named),
        max_lines=_UNNAMED_LINES,
        placeholder=" …",
    )
    return list(map(safe, lines))


def _beside(lines: Sequence[str]) -> Spec:
    return {"text": "<br>".join(lines), "showarrow": False, "xanchor": "left", "align": "left", "font": {"color": GREY}}


def _overlap(one: Placement, other: Placement) -> bool:
    return one is not other and one.address < other.address + other.total and other.address < one.address + one.total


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
    most = max([100, *(100 * size / max(room[name], 1) for name, size in used.items())])
    data, notes, rows, bottom = [], [], {}, 0.0
    for memory, size in used.items():
        own = sorted((each for each in placed if each.memory == memory), key=lambda each: each.address)
        bars, beside = _buffer_bars(own, 100 / max(room[memory], 1), most)
        middle, amount = bottom + 0.5, f"{size_text(size)} of {size_text(room[memory])}"
        data.append(bars | {"y": [middle] * len(own)})
        amount = f'<span style="color:{ALARM}"><b>{amount}</b></span>' if size > room[memory] else amount
        rows[middle] = f"<b>{memory}</b><br>{amount}"
        if beside:
            notes.append(_beside(beside) | {"x": 0, "y": middle + _BAR / 2, "yanchor": "top"})
        bottom += 1 + _LINE * len(beside)
    shapes = [_limit(x0=100, x1=100, y0=0, y1=1, yref="paper", layer="below")]  # so that it crosses no name
    if most > 100:
        shade = {"fillcolor": ALARM, "opacity": 0.25, "line": {"width": 0}, "layer": "below"}
        shapes.append({"type": "rect", "x0": 100, "x1": most * 1.03, "y0": 0, "y1": 1, "yref": "paper"} | shade)
    note = ", ".join(f"{name}: {budget[name]} budget" for name in used if name == "UB" or budget[name] != "physical")
    layout = {
        "barmode": "overlay",
        "showlegend": False,
        "uniformtext": {"minsize": 9, "mode": "show"},
        "shapes": shapes,
        "annotations": notes,
        "xaxis": axis("memory used (% of budget)", range=[0, most * 1.03]),
        "yaxis": categories(rows.values()) | {"tickvals": list(rows), "range": [bottom, 0]},
    }
    return spec(data, title, note, 130 + round(46 * bottom), **layout)


def _buffer_bars(own: Sequence[Placement], percent_per_byte: float, axis_end: float) -> tuple[Spec, list[str]]:
    """One memory's buffers, and lines that name those with no room for their names."""
    widths = [round(each.total * percent_per_byte, 6) for each in own]
    named = [
        width / axis_end * _LETTERS_ACROSS >= len(each.name) + 1 and not any(_overlap(each, other) for other in own)
        for each, width in zip(own, widths)
    ]
    bars = {
        "type": "bar",
        "orientation": "h",
        "name": own[0].memory,
        "width": _BAR,
        "x": widths,
        "base": [each.address * percent_per_byte for each in own],
        "meta": {
            "columns": {"x": "used (% of budget)", "y": "memory", "base": "start (% of budget)"},
            "extra": {"buffer": [safe(each.name) for each in own], "bytes": [each.total for each in own]},
        },
    }
    return bars | _look(own, named), _unnamed_lines(own, named)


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
    data, shapes, notes = [], [], []
    lines_high, ends = max(4, 11 / max(len(used), 1)), [0.0]  # a panel's height, and where each ends, in lines of text
    for number, memory in enumerate(used):
        own, y = [each for each in placed if each.memory == memory], f"y{number + 1}" if number else "y"
        lives, top = [each.live or (0, last) for each in own], max(room[memory], peaks(placed)[memory])
        named = [
            each.total / top * lines_high >= 1 and (b - a + 1) / (last + 1) * _LETTERS_ACROSS >= len(each.name) + 1
            for each, (a, b) in zip(own, lives)
        ]
        beside = _unnamed_lines(own, named)
        headroom = 1.04 + len(beside) / lines_high
        ends.append(ends[-1] + lines_high * headroom + 1)
        if beside:
            notes.append(_beside(beside) | {"x": 0, "xref": "paper", "y": top * 1.02, "yref": y, "yanchor": "bottom"})
        meta = {"columns": {"y": "bytes", "base": "address"}, "extra": {"buffer": [safe(each.name) for each in own]}}
        data.append(
            {"type": "bar", "name": memory, "yaxis": y, "y": [each.total for each in own], "meta": meta}
            | {"base": [each.address for each in own], "x": [(a + b) / 2 for a, b in lives]}
            | {"width": [b - a + 1 for a, b in lives], **_look(own, named)}
        )
        ticks = (
            size_ticks(0, top, False) if len(used) < 3 else {"tickvals": [0, top], "ticktext": ["0", size_text(top)]}
        )
        name = memory if len(used) > 1 else f"{memory} address"
        layout[y.replace("y", "yaxis")] = axis(name, range=[0, top * headroom], **ticks)
        shapes.append(_limit(x0=0, x1=1, xref="paper", y0=room[memory], y1=room[memory], yref=y))
    for panel, (start, end) in zip(layout.values(), itertools.pairwise(ends)):
        panel["domain"] = [1 - end / ends[-1], 1 - (start + 1) / ends[-1]]
    steps = axis(
        "step of the program", anchor=f"y{len(used)}" if len(used) > 1 else "y", dtick=1 + last // 12, showgrid=False
    )
    layout |= {
        "barmode": "overlay",
        "showlegend": False,
        "uniformtext": {"minsize": 9, "mode": "hide"},
        "shapes": shapes,
    }
    return spec(data, title, "dashed: the budget", 120 + round(20 * ends[-1]), xaxis=steps, annotations=notes, **layout)


def _trips(loops: Sequence[Loop], values: dict[str, Any]) -> Iterator[None]:
    if not loops:
        yield None
        return
    extent, step = value(loops[0].extent, values), value(loops[0].step, values)
    for index, start in enumerate(range(0, extent, step)):
        values |= {loops[0].index.args[0]: index, loops[0].size.args[0]: min(step, extent - start)}
        yield from _trips(loops[1:], values)


def _last_store(plan: Plan) -> tuple[Program, Stage]:
    """Where the result is stored. A last pass that only changes its layout or dtype has no tiling to show."""
    tensors = plan._kernel.tensors
    stores = {
        stage.writes[0].name: (program, stage)
        for program in plan._programs
        for stage in program.stages
        if stage.writes and stage.writes[0].name in tensors
    }
    outputs = [name for name in stores if tensors[name].role == "output"]
    if not outputs:
        raise TilekitError(f"{plan.op} stores no output, so there is no split to draw.")
    program, _ = stores[outputs[-1]]
    sources = [*{view.name for stage in program.stages for view in stage.reads if view.name in tensors}]
    sizes = {value(product(tensors[name].part), program.values) for name in (*sources, outputs[-1])}
    only_converts = len(sources) == len(sizes) == 1 and sources[0] in stores
    return stores[sources[0] if only_converts else outputs[-1]]


def stored_tiles(plan: Plan, limit: int = MAX_TILES) -> tuple[list[tuple[int, ...]], tuple[int, int, int], bool]:
    """The output as a stack of matrices, one above another.

    Gives its tiles as (core, top, left, height, width), its (matrices, rows, columns), and whether some are left out.
    """
    kernel = plan._kernel
    running, last = _last_store(plan)
    output = last.writes[0]
    if output.indirect:
        raise TilekitError(f"{plan.op} stores rows where its indices say, so there is no split to draw.")
    stages = [stage for stage in running.stages if output.name in {view.name for view in stage.writes[:1]}]
    program = Program(kernel, running.number, running.values)
    *leading, rows, columns = (value(size, program.values) for size in (1, *output.shape))
    tiles: list[tuple[int, ...]] = []
    cut, most = False, max(1, limit // running.cores)
    for core in range(program.cores):
        runs = (
            (stage.writes[0], sub_core)
            for _ in program.jobs(core)
            for stage in stages
            for _ in _trips(stage.loops, program.values)
            for sub_core in range(kernel.sub_cores(stage))
            if value(stage.when, program.values | {"core.sub_core": sub_core})
        )
        own: dict[tuple[int, ...], None] = {}  # a core that sums K in chunks stores one tile many times
        for view, sub_core in itertools.islice(runs, 4 * most):
            at = program.values | {"core.sub_core": sub_core}
            *starts, top, left = (value(term, at) for term in (0, *view.start))
            *counts, height, width = (value(term, at) for term in (1, *view.size))
            spans = (range(start, start + min(count, most + 1)) for start, count in zip(starts, counts))
            for index in itertools.islice(itertools.product(*spans), (most + 1) * bool(height and width)):
                matrix = sum(place * math.prod(leading[axis + 1 :]) for axis, place in enumerate(index))
                own[core, matrix * rows + top, left, height, width] = None
            if len(own) > most:
                break
        cut |= len(own) > most or next(runs, None) is not None
        tiles += list(own)[:most]
    return tiles, (math.prod(leading), rows, columns), cut


@figure
def split(plan: Any) -> Spec:
    """How the output is split over cores and tiles. Tails are hatched.

    Leading axes, such as batch and heads, are stacked down the rows. At most 4,096 tiles are drawn: the first of
    each core.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.exp(1000, "float16"), "910B1", fix={"tile_len": 384})
    >>> [(trace.name, trace.x) for trace in tk.plot.split(plan).data]
    [('full tile', (384, 384)), ('tail', (232,))]
    """
    kernel = one_kernel(plan)
    title = subject(kernel) + ", the slowest kernel" * (kernel is not plan)
    tiles, (matrices, each_has, columns), cut = stored_tiles(kernel)
    rows = matrices * each_has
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
                | {"meta": {"columns": _TILE_COLUMNS}}
                | {"hovertemplate": "core %{text}: %{width} × %{x}"}
            )
    shared = len({tile[1:] for tile in tiles}) < len(tiles)
    note = (
        f"tiles of {full[0]:,} × {full[1]:,}"
        + "; tails are hatched" * (len(data) > 1)
        + "; only each core's first" * cut
        + "; several cores add into each, and the last is shown" * shared
    )
    scale = {"colorscale": "Cividis", "colorbar": {"title": {"text": "core"}, "thickness": 10}}
    layout = {
        "barmode": "overlay",
        "coloraxis": scale,
        "uniformtext": {"minsize": 8, "mode": "hide"},
        "showlegend": False,
    }
    stacked = f"row, in {matrices:,} stacked slices of {each_has:,}" if matrices > 1 else "row (elements)"
    down = axis(stacked, range=[rows, 0], showgrid=False, visible=rows > 1)
    return spec(
        data,
        title,
        note,
        420,
        xaxis=axis("column (elements)", range=[0, columns], showgrid=False),
        yaxis=down,
        **layout,
    )
