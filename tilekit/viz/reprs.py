"""The HTML that notebooks show for tilekit's values. It is self-contained, and has no script."""

from __future__ import annotations

import functools
import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilekit.hardware.chip import Chip
from tilekit.hardware.sizes import size_text
from tilekit.lowering.allocate import Placement
from tilekit.lowering.op import Op
from tilekit.model import summary
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report, advice, peaks, tiling_text
from tilekit.sim.results import simulate
from tilekit.solvers.explain import limit_sentence
from tilekit.study.methods import error_sentence
from tilekit.viz.captions import plan_backing, time_text
from tilekit.viz.theme import ALARM_TEXT, MEMORY_COLOURS, PIPE_COLOURS

_MAX_ROWS = 200
_FEW_KERNELS = 16
_CELL = 'style="text-align:left;padding:1px 12px 1px 0"'
_OVERFLOW = "#E5233D"


class Markup(str):
    """HTML that is ours. All other text is escaped."""


def text(item: object) -> str:
    return item if isinstance(item, Markup) else html.escape(str(item))


def paragraph(*parts: object, style: str = "") -> Markup:
    return Markup(f'<div style="margin:3px 0;line-height:1.4;{style}">{"".join(map(text, parts))}</div>')


def bold(item: object) -> Markup:
    return Markup(f"<b>{text(item)}</b>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    shown = list(itertools.islice(rows, _MAX_ROWS + 1))
    shown[_MAX_ROWS:] = [["…"]] * (len(shown) > _MAX_ROWS)
    lines = ["".join(f"<th {_CELL}>{text(cell)}</th>" for cell in header)]
    lines += ["".join(f"<td {_CELL}>{text(cell)}</td>" for cell in row) for row in shown]
    return Markup(f'<table style="border-collapse:collapse;margin:4px 0"><tr>{"</tr><tr>".join(lines)}</tr></table>')


def _folded(summary: str, body: Markup, unfolded: bool = False) -> Markup:
    return Markup(f"<details{' open' * unfolded}><summary>{text(summary)}</summary>{body}</details>")


def _bar(share: float, colour: str) -> Markup:
    inner = (
        f'<div style="width:{min(share, 1):.1%};height:9px;background:{_OVERFLOW if share > 1.0001 else colour}"></div>'
    )
    return Markup(f'<div style="width:120px;background:#8883">{inner}</div>')


def _shape(sizes: Iterable[Any]) -> str:
    return "×".join(str(size or "?") for size in sizes)


def _memories(buffers: Sequence[Placement], room: Mapping[str, int], budget: Mapping[str, str]) -> Markup:
    rows = []
    for memory, size in peaks(buffers).items():
        if size:
            own = [each for each in buffers if each.memory == memory]
            parts = ", ".join(f"{each.name} {each.copies} × {each.bytes:,}" for each in own)
            if (total := sum(each.total for each in own)) > size:
                parts += f". They make {total:,} B, but those that are never live together share addresses."
            use = paragraph(f"{size:,} of {room[memory]:,} B ({budget[memory]})", style="white-space:nowrap;margin:0")
            bar = _bar(size / max(room[memory], 1), MEMORY_COLOURS[memory])
            rows.append([bold(memory), bar, use, parts])
    return table(["memory", "", "use", "buffers (copies × bytes)"], rows)


def headline(plan: Plan | ModelPlan) -> Markup:
    state = plan.l2_state if isinstance(plan.l2_state, str) else "partly warm"
    return paragraph(
        "Predicted ", bold(time_text(plan.time_us)), f" ({plan_backing(plan)}; L2 {state}; gap {plan.gap:.2%})"
    )


@functools.singledispatch
def _parts(item: object) -> list[Markup]:
    return [paragraph(line) for line in repr(item).splitlines()]


@_parts.register
def _chip(chip: Chip) -> list[Markup]:
    figures = {name: size_text(size) for name, size in chip.memory.items() if size}
    figures["UB"] += f" ({chip.capacity()['UB']:,} B usable)"
    figures |= {
        name: f"{getattr(chip, name):,g}" for name in ("cube_cores", "vector_cores", "clock_mhz", "hbm_gb_s", "l2_gb_s")
    }
    rows = [[name, figure, chip.sources.get(name, "")] for name, figure in figures.items()]
    timing = [[name, f"{figure:g}", chip.sources.get(name, "")] for name, figure in chip.timing.items()]
    return [
        paragraph(
            bold(chip.name),
            f", architecture {chip.arch}. Times were checked on it for: {', '.join(chip.measured) or 'no op'}.",
        ),
        table(["", "figure", "source"], rows),
        _folded("Paths", table(["path", "pipe"], chip.paths.items())),
        _folded("Timing figures", table(["", "figure", "source"], timing)),
    ]


@_parts.register
def _op(op: Op) -> list[Markup]:
    return [
        paragraph("Op ", bold(op.name)),
        paragraph(f"Variants, where a chip has their paths: {', '.join(op._variants)}"),
    ]


@_parts.register
def _plan(plan: Plan) -> list[Markup]:
    run, graph = simulate(plan), plan.graph
    longest = max(node["count"] * node["duration_us"] for node in graph.nodes.values()) or 1
    stages = [
        [name, node["pipe"], f"{node['count']:,} × {node['duration_us']:.3g} µs"]
        + [_bar(node["count"] * node["duration_us"] / longest, PIPE_COLOURS[node["pipe"]])]
        + [", ".join(f"{user} ({edge['memory']}, {_shape(edge['shape'])})" for user, edge in graph.succ[name].items())]
        for name, node in graph.nodes(data=True)
    ]
    return [
        paragraph(bold(plan.op), f" on {plan.chip}"),
        headline(plan),
        paragraph(limit_sentence(plan, run)),
        paragraph(tiling_text(plan.tiling), style="font-family:monospace;max-width:60em"),
        _memories(plan.buffers, plan._setting.capacity, plan._setting.budget),
        _folded("Stage graph", table(["stage", "pipe", "runs", "work", "feeds"], stages), unfolded=len(stages) < 12),
        paragraph(error_sentence(plan.chip.arch, plan._kernel.family), style="opacity:0.7;max-width:60em"),
    ]


def problems(report: Report) -> list[Markup]:
    lines = [paragraph(problem, style=ALARM_TEXT) for problem in report.problems]
    return lines + [paragraph(advice(report))]


@_parts.register
def _report(report: Report) -> list[Markup]:
    verdict = paragraph(report.subject, " ", bold("fits" if report.ok else "does not fit"), f" on {report.chip}.")
    rows = [
        [
            each.name,
            each.memory,
            _shape(each.shape),
            _shape(each.padded_shape),
            each.dtype,
            each.copies,
            f"{each.total:,}",
            f"{each.address:,}",
        ]
        for each in report.buffers
    ]
    listing = table(["buffer", "memory", "shape", "padded", "dtype", "copies", "bytes", "address"], rows)
    return [
        verdict,
        *problems(report),
        _memories(report.buffers, report.available, report.budget),
        _folded("Buffers", listing),
    ]


@_parts.register
def _model(model: Model) -> list[Markup]:
    graph = model.graph
    rows = (
        [name, _shape(node["shape"]), node["dtype"], ", ".join(graph.pred[name])]
        for name, node in graph.nodes(data=True)
    )
    return [
        *map(paragraph, repr(model).splitlines()),
        _folded("Nodes", table(["node", "shape", "dtype", "reads"], rows)),
    ]


@_parts.register
def _model_plan(plan: ModelPlan) -> list[Markup]:
    def row(name: str, share: float, *more: str) -> list[object]:
        return [name, time_text(share * plan.time_us), _bar(share, PIPE_COLOURS["MTE2"]), *more]

    found, count = summary.groups(plan), len(plan.graph)
    rows = (row(each.name, each.time_us / plan.time_us, str(each.count), each.about) for each in found)
    kernels = table(["kernel", "time", "share", "runs", "op"], rows)
    title = paragraph(
        bold(f"{plan.model.name or 'A model'} in {count:,} kernel{'s' * (count != 1)}"), f" on {plan.chip}"
    )
    head = [title, headline(plan), *([paragraph(summary.misfit(plan), style=ALARM_TEXT)] * (not plan.fits))]
    if count <= _FEW_KERNELS:
        return [*head, kernels]
    kinds = table(["kind", "time", "share"], (row(*each) for each in summary.shares(plan, "kind").items()))
    return [*head, kinds, _folded("Kernels, added up over the layers", kernels)]


def to_html(item: object) -> str:
    return f'<div style="font-size:13px">{"".join(_parts(item))}</div>'
