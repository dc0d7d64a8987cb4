"""Graphs, one node a row, so that labels never collide and no layout program is needed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import networkx as nx

from tilekit.errors import TilekitError
from tilekit.hardware.chip import MEMORIES, Chip
from tilekit.hardware.sizes import size_text
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.viz.captions import model_title, prediction, subject
from tilekit.viz.theme import (
    GREY,
    MARKERS,
    MEMORY_COLOURS,
    PIPE_COLOURS,
    SERIES,
    Spec,
    categories,
    figure,
    safe,
    spec,
)

MAX_NODES = 400


@figure
def graph(item: Any) -> Spec:
    """A plan's stages over the memories that they write to; or a chip's hierarchy, a model, or a model's kernels.

    Parameters
    ----------
    item : Plan, a model's plan, Model, Chip, or the result of ``op.graph(chip)``

    Examples
    --------
    >>> import tilekit as tk
    >>> figure = tk.plot.graph(tk.solve(tk.ops.exp(4096, "float16"), "910B1"))
    >>> figure.layout.xaxis.ticktext
    ('GM', 'UB')
    """
    if isinstance(item, Plan):
        return _stages(item.graph, subject(item), prediction(item))
    if isinstance(item, nx.DiGraph) and "variant" in item.graph:
        return _stages(item, item.graph["name"], f"variant {item.graph['variant']}")
    if isinstance(item, Chip):
        nodes = {name: (f"{name}, {size_text(size)}", "memory") for name, size in item.graph.nodes(data="bytes")}
        return _flow(item.graph, nodes, item, "")
    if isinstance(item, ModelPlan):
        nodes = {
            name: (f"{name}, {each['time_us']:,.1f} µs", "tiled" if each["modelled"] else "not modelled")
            for name, each in item.graph.nodes(data=True)
        }
        return _flow(item.graph, nodes, subject(item), prediction(item))
    if isinstance(item, Model):
        found = item.graph
        kinds = dict.fromkeys(("input", "weight"), "data") | dict.fromkeys(
            ("reshape", "transpose", "broadcast"), "view"
        )
        nodes = {
            name: (f"{name}, {_shape(n['shape'])}", kinds.get(n["op"], "op")) for name, n in found.nodes(data=True)
        }
        return _flow(found, nodes, model_title(item), "")
    raise TilekitError(f"graph takes a plan, a model, a chip or op.graph(chip), not {item!r:.60}.")


def _shape(shape: Any) -> str:
    return "×".join(str(size) if isinstance(size, int) else "?" for size in shape) or "scalar"


def _arrows(found: nx.DiGraph, places: Mapping[str, tuple[float, int]]) -> list[Spec]:
    points: list[tuple[float | None, float | None]] = []
    middles, notes = [], []
    for start, end, edge in found.edges(data=True):
        (x0, y0), (x1, y1) = places[start], places[end]
        passing = any(x == x0 == x1 and min(y0, y1) < y < max(y0, y1) for x, y in places.values())
        middle = (x0 + x1) / 2 + 0.3 * passing, (y0 + y1) / 2
        points += [(x0, y0), middle, (x1, y1), (None, None)]
        middles.append(middle)
        notes.append("<br>".join(safe(f"{key}: {_shape(v) if key == 'shape' else v}") for key, v in edge.items()))
    head = {"symbol": "arrow", "angleref": "previous", "standoff": 6, "size": [0, 0, 8, 0] * len(notes), "opacity": 1}
    common = {"type": "scatter", "showlegend": False}
    return [
        common
        | {"x": [x for x, _ in points], "y": [y for _, y in points], "mode": "lines+markers", "hoverinfo": "skip"}
        | {"line": {"color": GREY, "width": 1, "shape": "spline"}, "marker": head | {"color": GREY}},
        common
        | {"x": [x for x, _ in middles], "y": [y for _, y in middles], "mode": "markers", "marker": {"opacity": 0}}
        | {"hovertext": notes, "hoverinfo": "text"},
    ]


def _markers(
    places: Mapping[str, tuple[float, int]], kinds: Mapping[str, str], colours: Mapping[str, str]
) -> list[Spec]:
    traces = []
    for (kind, colour), symbol in zip(colours.items(), MARKERS):
        if names := [name for name in places if kinds[name] == kind]:
            x, y = zip(*(places[name] for name in names))
            look = {"marker": {"color": colour, "symbol": symbol, "size": 11}, "hoverinfo": "text+name"}
            traces.append(
                {"type": "scatter", "mode": "markers", "name": kind, "x": x, "y": y, "text": list(map(safe, names))}
                | look
            )
    return traces


def _stages(found: nx.DiGraph, title: object, note: str) -> Spec:
    stages = {name: stage for name, stage in found.nodes(data="stage") if stage.writes}
    used = [name for name in MEMORIES if any(v.memory == name for s in stages.values() for v in s.reads + s.writes)]
    places = {name: (used.index(stage.writes[0].memory), row) for row, (name, stage) in enumerate(stages.items())}
    flow, labels = nx.DiGraph(found.subgraph(stages)), []
    for name, stage in stages.items():
        node = found.nodes[name]
        held: Spec = next(iter(found.succ[name].values()), {})
        facts = [f"{node['count']:,} × {node['duration_us']:.3g} µs"] if "count" in node else []
        if facts and held:
            facts.insert(0, _shape(held["shape"]) + f" (×{held['copies']})" * (held["copies"] > 1))
        labels.append(f"<b>{safe(name)}</b>" + "<br>" * bool(facts) + ", ".join(facts))
        if stage.reads and stage.reads[-1].memory == "GM" and not any(True for _ in found.pred[name]):
            places[f"{name} source"] = 0, places[name][1]
            flow.add_edge(f"{name} source", name, tensor=stage.reads[-1].name)
    bands = [
        {"type": "rect", "x0": x - 0.46, "x1": x + 0.46, "y0": 0, "y1": 1, "yref": "paper", "layer": "below"}
        | {"fillcolor": MEMORY_COLOURS[memory], "opacity": 0.12, "line": {"width": 0}}
        for x, memory in enumerate(used)
    ]
    pipes = {name: stages[name].pipe if name in stages else "" for name in places}
    columns = {
        "tickvals": list(range(len(used))),
        "ticktext": used,
        "range": [-0.5, len(used) - 0.5],
        "showgrid": False,
    }
    data = _arrows(flow, places) + _markers(places, pipes, PIPE_COLOURS)
    return spec(
        data,
        title,
        note,
        130 + 42 * len(stages),
        xaxis=columns,
        yaxis=categories(labels),
        shapes=bands,
        showlegend=True,
    )


def _flow(found: nx.DiGraph, nodes: Mapping[str, tuple[str, str]], title: object, note: str) -> Spec:
    if len(found) > MAX_NODES:
        raise TilekitError(f"A figure shows up to {MAX_NODES} nodes, not {len(found):,}. Use its .graph with networkx.")
    order = list(found)
    if nx.is_directed_acyclic_graph(found):  # an input goes just above its first user
        first_use = {
            name: min(map(order.index, found.succ[name]), default=0) - 0.5 for name in order if not found.pred[name]
        }
        order = sorted(order, key={name: first_use.get(name, row) for row, name in enumerate(order)}.__getitem__)
    rows, places = {name: row for row, name in enumerate(order)}, {}
    busy_until: list[int] = []
    for name, row in rows.items():  # a node keeps its lane until its last user
        lane = next((lane for lane, until in enumerate(busy_until) if until <= row), len(busy_until))
        busy_until[lane : lane + 1] = [max((rows[user] for user in found.succ[name]), default=row)]
        places[name] = lane, row
    kinds = {name: kind for name, (_, kind) in nodes.items()}
    data = _arrows(found, places) + _markers(places, kinds, dict(zip(sorted(set(kinds.values()))[::-1], SERIES)))
    lanes = {"visible": False, "range": [-0.5, max(len(busy_until), 4) - 0.4]}
    return spec(
        data, title, note, 110 + 24 * len(order), xaxis=lanes, yaxis=categories(safe(nodes[name][0]) for name in order)
    )
