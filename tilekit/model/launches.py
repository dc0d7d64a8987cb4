"""One kernel's run within a model: its time, under the state of L2 that it finds, and what it is called."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import Chip
from tilekit.model.meaning import ELEMENTWISE
from tilekit.model.node import COLLECTIVES, VIEWS, Node
from tilekit.model.residency import Residency
from tilekit.model.steps import Feed, Graph, Step
from tilekit.model.work import Cost, untiled_cost
from tilekit.sim.plan import Plan
from tilekit.sim.results import gm_bytes

_INDEX = re.compile(r"(?<![^.])\d+(?![^.:])")  # a number that is a whole part of a module's path

_KINDS = {
    op: kind
    for kind, ops in {
        "matmul": ("matmul", "quant_matmul"),
        "grouped_matmul": ("grouped_matmul",),
        "attention": ("attention",),
        "conv": ("conv", "conv1d", "conv2d"),
        "pooling": ("max_pool", "avg_pool", "max_pool2d", "avg_pool2d"),
        "norm": ("rms_norm", "add_rms_norm", "layer_norm", "group_norm"),
        "softmax": ("softmax", "log_softmax"),
        "rope": ("rope",),
        "swiglu": ("swiglu",),
        "sort": ("sort", "argsort", "topk", "argmax", "argmin"),
        "reduction": ("reduce", "cumsum", "fold"),
        "embedding": ("embedding",),
        "copy": (*VIEWS, "slice", "update", "concat", "gather", "scatter", "pad"),
        "collective": COLLECTIVES,
        "elementwise": ("fused", "cast", *ELEMENTWISE),
    }.items()
    for op in ops
}


class Launch(NamedTuple):
    """One kernel, which gives the node `root`, or the nodes `gives` by output. With no `plan`, it is not tiled."""

    name: str
    step: str  # what the lowering calls it, which is also its name where the source has no modules
    root: str
    feeds: FrozenDict[Feed]
    gives: FrozenDict[str]
    scope: str
    plan: Plan | None
    cost: Cost

    @property
    def results(self) -> tuple[str, ...]:
        return tuple(self.gives.values()) or (self.root,)

    @property
    def layer(self) -> str:
        """The module's path as far as its first number, such as "model.layers.3"."""
        found = _INDEX.search(self.scope)
        return self.scope[: found.end()] if found else self.scope

    def op(self, nodes: Mapping[str, Node]) -> str:
        """The op's name without its sizes."""
        root = nodes[self.root]
        return self.plan.op.name.partition("(")[0] if self.plan else root.detail[0] if root.op == "numpy" else root.op

    def kind(self, nodes: Mapping[str, Node]) -> str:
        return _KINDS.get(self.op(nodes).removeprefix("fused_"), "other")

    def is_modelled(self, nodes: Mapping[str, Node]) -> bool:
        return self.plan is not None or nodes[self.root].op in COLLECTIVES


def any_layer(name: str) -> str:
    """A kernel's name with a star for each number in its path."""
    return _INDEX.sub("*", name)


def common_name(first: str, second: str) -> str:
    """Of two kernels that differ only in such numbers, with a star where they do."""
    parts = zip(re.split("([.:])", first), re.split("([.:])", second))
    return "".join(one if one == other else "*" for one, other in parts)


def tiled_cost(plan: Plan) -> Cost:
    """Its arithmetic is left to `simulate`."""
    return Cost(plan.time_us, gm_bytes(plan), 0)


def launch(
    graph: Graph, step: Step, tiled: tuple[Plan, Cost] | None, l2: Residency, chip: Chip
) -> tuple[Launch, Residency]:
    """The step's launch, and L2 after it."""
    root = graph.nodes[step.root]
    plan, cost = tiled or (None, untiled_cost(root, graph.args(root), graph.in_place(root), chip))
    made = Launch(
        step.name,
        step.name,
        step.root,
        FrozenDict(step.feeds),
        FrozenDict(step.gives),
        step.scope or root.scope,
        plan,
        cost,
    )
    return made, l2.after(step.feeds, [graph.nodes[name] for name in made.results], plan, cost.gm_bytes)


def named_by_module(launches: Sequence[Launch], nodes: Mapping[str, Node]) -> list[Launch]:
    """Each kernel under its module's path, with its op added where a module has several."""
    counts = collections.Counter(each.scope for each in launches)
    taken = collections.Counter(each.name for each in launches if not each.scope)
    renamed = []
    for each in launches:
        if each.scope:
            name = each.scope if counts[each.scope] == 1 else f"{each.scope}:{each.op(nodes)}"
            taken[name] += 1
            each = each._replace(name=name if taken[name] == 1 else f"{name}_{taken[name]}")
        renamed.append(each)
    return renamed
