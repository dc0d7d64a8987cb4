"""A model's plan: its kernels, in the order in which they run."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilekit._display import Shown
from tilekit.files import PathLike, write_document
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import Chip
from tilekit.model import intervals, saving, summary
from tilekit.model.launches import Launch
from tilekit.model.model import Model
from tilekit.model.steps import Graph
from tilekit.sim.plan import Plan
from tilekit.sim.setting import Setting

if TYPE_CHECKING:
    import networkx as nx

EVIDENCE = ("measured", "family", "extrapolated")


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
    interval_us : (float, float)
        A low and a high time: the sums of the kernels' own, with a wider interval for whatever is not tiled.
    saved_time_us : float or None
        The time in the file that the plan was loaded from. `time_us` is always the installed version's figure.
    graph : networkx.DiGraph
        Every kernel as a node, with ``op``, ``kind``, ``layer``, ``modelled`` and ``time_us``, which includes the gap
        before it. Edges carry ``shape``, ``dtype`` and ``bytes``.
    resident_bytes : int
        The weights, caches and inputs on one chip. `fits` tells whether its memory holds them.
    """

    model: Model
    _launches: tuple[Launch, ...]
    _setting: Setting
    _fix: Mapping[str, Mapping[str, Any]] = field(compare=False)
    _fuse: bool = field(compare=False)
    saved_time_us: float | None = field(default=None, compare=False)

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

    @functools.cached_property
    def _times_us(self) -> list[float]:
        """Each kernel's, with the gap before it."""
        gap_us = self.chip.timing["kernel_gap_us"]
        return [each.cost.time_us + gap_us * bool(number) for number, each in enumerate(self._launches)]

    @property
    def time_us(self) -> float:
        return float(sum(self._times_us))

    @functools.cached_property
    def interval_us(self) -> tuple[float, float]:
        gaps_us = self.chip.timing["kernel_gap_us"] * max(0, len(self._launches) - 1)
        return intervals.interval_us(self._launches, self.model._nodes, gaps_us)

    @functools.cached_property
    def resident_bytes(self) -> int:
        nodes = self.model._nodes.values()
        return sum(
            node.bytes
            for node in nodes
            if node.op in ("input", "weight") or (node.op, node.detail) == ("empty", "cache")
        )

    @property
    def fits(self) -> bool:
        return self.resident_bytes <= self.chip.memory["GM"]

    @property
    def gap(self) -> float:
        least = self.time_us - sum(each.time_us * each.gap / (1 + each.gap) for each in self.kernels.values())
        return self.time_us / least - 1 if least else 0.0

    @property
    def evidence(self) -> str:
        found = (each.plan.evidence if each.plan else EVIDENCE[-1] for each in self._launches)
        return max(found, key=EVIDENCE.index, default=EVIDENCE[-1])

    @functools.cached_property
    def graph(self) -> nx.DiGraph:
        import networkx as nx

        graph, nodes = nx.DiGraph(chip=self.chip), self.model._nodes
        givers = {name: each.name for each in self._launches for name in each.results}
        route = Graph(self.model).route
        for each, time_us in zip(self._launches, self._times_us):
            op = each.plan.op.name if each.plan else each.op(nodes)
            about = {"kind": each.kind(nodes), "layer": each.layer, "modelled": each.is_modelled(nodes)}
            graph.add_node(each.name, op=op, time_us=time_us, **about)
            for feed in each.feeds.values():
                if node := next((node for node in route(feed.node) if node.name in givers), None):
                    graph.add_edge(givers[node.name], each.name, shape=node.shape, dtype=node.dtype, bytes=node.bytes)
        return nx.freeze(graph)

    def save(self, path: PathLike, *, weights: bool | None = None) -> Path:
        """Write the plan, with its model and chip, as versioned JSON for `tilekit.load`.

        Parameters
        ----------
        path : str or path
        weights : bool, optional
            Whether to store the weights' values, which only `tk.execute` needs. By default, up to 320 MiB of them are.
        """
        return write_document(path, "model_plan", saving.FORMAT_VERSION, saving.record_of(self, weights))

    def __repr__(self) -> str:
        return summary.text(self)


def model_plan_from(record: Mapping[str, Any], origin: PathLike) -> ModelPlan:
    """The inverse of `ModelPlan.save`."""
    record = saving.upgraded(record)
    model, launches, setting = saving.parts_from(record, origin)
    fix = FrozenDict({name: FrozenDict(keys) for name, keys in record["search"]["fix"].items()})
    return ModelPlan(model, tuple(launches), setting, fix, bool(record["search"]["fuse"]), float(record["time_us"]))
