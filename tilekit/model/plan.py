"""A model's plan: its kernels, in the order in which they run."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from tilekit._display import Shown
from tilekit._version import __version__
from tilekit.files import PathLike, write_document
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.model.model import Model, model_from_json, model_to_json, tupled
from tilekit.model.steps import Feed
from tilekit.sim.plan import Plan, plan_from, plan_record, setting_record
from tilekit.sim.setting import Setting, setting_for

FORMAT_VERSION = 1
EVIDENCE = ("measured", "family", "extrapolated")


class Launch(NamedTuple):
    """One kernel, which gives the node `root`. With no `plan`, it is costed by its bytes alone."""

    name: str
    root: str
    feeds: FrozenDict[Feed]
    plan: Plan | None
    time_us: float
    gm_bytes: int


@dataclass(frozen=True, repr=False)
class ModelPlan(Shown):
    """What `tilekit.solve` returns for a model.

    Attributes
    ----------
    model : Model
    kernels : mapping
        The `Plan` of each tiled kernel, by name. `tiling` and `limits` are keyed the same way.
    time_us, gap, evidence
        As for a `Plan`: the sum, the gap for this choice of kernels, and the weakest evidence of any kernel.
    graph : networkx.DiGraph
        Every kernel as a node, with ``op``, ``time_us`` and ``modelled``. Edges carry ``shape``, ``dtype``, ``bytes``.
    """

    model: Model
    _launches: tuple[Launch, ...]
    _setting: Setting

    @property
    def chip(self) -> Chip:
        return self._setting.chip

    @property
    def l2_state(self) -> str | Mapping[str, float]:
        return self._setting.l2_state

    @functools.cached_property
    def kernels(self) -> FrozenDict[Plan]:
        return FrozenDict({each.name: each.plan for each in self._launches if each.plan is not None})

    @property
    def tiling(self) -> FrozenDict[Any]:
        return FrozenDict({name: plan.tiling for name, plan in self.kernels.items()})

    @property
    def limits(self) -> FrozenDict[Any]:
        return FrozenDict({name: plan.limits for name, plan in self.kernels.items()})

    @property
    def time_us(self) -> float:
        return float(sum(each.time_us for each in self._launches))

    @property
    def gap(self) -> float:
        least = sum(each.time_us / (1 + (each.plan.gap if each.plan else 0)) for each in self._launches)
        return self.time_us / least - 1 if least else 0.0

    @property
    def evidence(self) -> str:
        found = (each.plan.evidence if each.plan else EVIDENCE[-1] for each in self._launches)
        return max(found, key=EVIDENCE.index, default=EVIDENCE[-1])

    @functools.cached_property
    def graph(self) -> nx.DiGraph:
        graph, nodes = nx.DiGraph(chip=self.chip), self.model._nodes
        givers = {each.root: each.name for each in self._launches}
        for each in self._launches:
            op = each.plan.op.name if each.plan else nodes[each.root].op
            graph.add_node(each.name, op=op, time_us=each.time_us, modelled=each.plan is not None)
            for feed in each.feeds.values():
                node = nodes[feed.node]
                while node.op == "reshape":
                    node = nodes[node.args[0]]
                if node.name in givers:
                    graph.add_edge(givers[node.name], each.name, shape=node.shape, dtype=node.dtype, bytes=node.bytes)
        return nx.freeze(graph)

    def save(self, path: PathLike) -> Path:
        """Write the plan, with its model, weights and chip, as versioned JSON for `tilekit.load`."""
        launches = [each._asdict() | {"plan": each.plan and plan_record(each.plan)} for each in self._launches]
        record = {"tilekit": __version__, **setting_record(self._setting), "model": model_to_json(self.model)}
        return write_document(path, "model_plan", FORMAT_VERSION, record | {"kernels": launches})

    def __repr__(self) -> str:
        lines = [
            f"Plan for a model, in {len(self._launches)} kernel{'s' * (len(self._launches) != 1)}, on {self.chip}",
            f"  predicted time {self.time_us:,.2f} µs (evidence: {self.evidence}; gap {self.gap:.2%})",
        ]
        width = max(map(len, self.graph), default=0)
        for name, node in self.graph.nodes(data=True):
            remark = "" if node["modelled"] else " (not modelled: costed by its bytes)"
            lines.append(f"  {name:<{width}}{node['time_us']:>12,.2f} µs  {node['op']}{remark}")
        return "\n".join(lines)


def model_plan_from(record: Mapping[str, Any], origin: PathLike) -> ModelPlan:
    """The inverse of `ModelPlan.save`."""
    model, launches = model_from_json(record["model"]), []
    for each in record["kernels"]:
        feeds = FrozenDict({name: Feed(*tupled(feed)) for name, feed in each["feeds"].items()})
        for name in (each["root"], *(feed.node for feed in feeds.values())):
            if name not in model._nodes:
                raise ValueError(f"it has no tensor {name!r}.")
        plan = None if each["plan"] is None else plan_from(each["plan"], origin)
        figures = float(each["time_us"]), int(each["gm_bytes"])
        launches.append(Launch(str(each["name"]), each["root"], feeds, plan, *figures))
    setting = setting_for(catalog.restore(record["chip"], origin), record["budget"], record["l2_state"])
    return ModelPlan(model, tuple(launches), setting)
