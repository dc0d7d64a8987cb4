"""The kernels that could give each tensor of a model. None of this depends on the chip."""

from __future__ import annotations

import copy
from collections.abc import Collection

from tilekit.model import rules
from tilekit.model.model import Model
from tilekit.model.node import Node
from tilekit.model.steps import Graph, Step, feed


class Choices:
    """Where a step that could give a tensor is among `pinned`, it is the only choice.

    `roots` are the tensors that exist even if every fusion is made, each after those that it needs.
    """

    def __init__(self, model: Model, pinned: Collection[str], fuse: bool) -> None:
        kept = [root for name in pinned for root in (name, str(name).partition("_")[2]) if root in model._nodes]
        self.graph, self._pinned = Graph(model, kept), pinned
        self._options: dict[tuple[str, bool], list[Step]] = {}
        self.roots = self._roots(model.outputs, fuse)

    def options(self, root: Node, fuse: bool) -> list[Step]:
        """The most fused first."""
        if (root.name, fuse) not in self._options:
            steps = rules.steps(self.graph, root, fuse)
            steps = steps or [Step(root.name, root.name, {arg.name: feed(arg) for arg in self.graph.args(root)})]
            self._options[root.name, fuse] = [step for step in steps if step.name in self._pinned] or steps
        return self._options[root.name, fuse]

    def needs(self, step: Step) -> list[Node]:
        """The tensors that other kernels must give this one."""
        sources = (self.graph.route(each.node)[-1] for each in step.feeds.values())
        return [node for node in sources if not self.graph.is_given(node)]

    def _written(self, output: str) -> Node:
        """The tensor to compute for an output. A view of an input, or a broadcast, takes a kernel of its own."""
        route = self.graph.route(output)
        is_copy = self.graph.is_given(route[-1]) or any(node.op == "broadcast" for node in route)
        return self.graph.stored(output) if is_copy else route[-1]

    def _roots(self, outputs: Collection[str], fuse: bool) -> list[Node]:
        found: dict[str, Node] = {}
        waiting = [node for node in map(self._written, outputs) if not self.graph.is_given(node)]
        while waiting:
            node = waiting.pop()
            if node.name not in found and node.name in self.graph.order:
                found[node.name] = node
                waiting += self.needs(self.options(node, fuse)[0])
            elif node.name not in found:  # a view that was added for one kernel, which asks for it in turn
                waiting += self.needs(self.options(node, False)[0])
        return sorted(found.values(), key=lambda node: self.graph.order[node.name])


def choices_of(model: Model, pinned: Collection[str], fuse: bool) -> Choices:
    """Each solve adds its views to a copy, so that its plan does not depend on the solves before it."""
    if pinned:
        return Choices(model, pinned, fuse)
    if (Choices, fuse) not in model._derived:
        model._derived[Choices, fuse] = Choices(model, (), fuse)
    own = copy.copy(model._derived[Choices, fuse])
    own.graph, own._options = own.graph.copy(), dict(own._options)
    return own
