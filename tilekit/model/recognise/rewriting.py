"""Copies a model node by node, and lets matchers put something else in a node's place."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilekit.model.builder import Builder
from tilekit.model.meaning import ELEMENTWISE, ancestry
from tilekit.model.model import Model, finish
from tilekit.model.node import Node, holds


class Rewriter(Builder):
    """`uses` counts the readers that each tensor had in the model, outputs included."""

    def __init__(self, model: Model) -> None:
        super().__init__(taken=model._nodes)
        self.weights = dict(model.weights)
        self._depths: dict[str, int] = {}
        self.uses = collections.Counter(
            [*model.outputs, *(arg for node in model._nodes.values() for arg in set(node.args))]
        )

    def args(self, node: Node) -> list[Node]:
        return [self.nodes[name] for name in node.args]

    def depth(self, node: Node) -> int:
        """The length of the longest path to it."""
        for each in ancestry(self.nodes, [node.name], self._depths):
            self._depths[each.name] = 1 + max((self._depths[arg] for arg in each.args), default=0)
        return self._depths[node.name]

    def either_way(self, node: Node) -> list[tuple[Node, Node]]:
        """The two arguments of an op, and also swapped if their order does not matter."""
        first, second = self.args(node)
        return [(first, second), (second, first)][: 1 + (node.op in ("add", "multiply"))]

    def unshared(self, node: Node) -> Node | None:
        """The node behind any reshape, if nothing else reads either."""
        source = self.args(node)[0] if node.op == "reshape" else node
        return source if max(self.uses[node.name], self.uses[source.name]) <= 1 else None

    def before_widening(self, node: Node) -> Node:
        """The float that `node` is an exact copy of."""
        while node.op == "cast" and holds(node.dtype, self.args(node)[0].dtype):
            node = self.args(node)[0]
        return node

    def probe(self, root: Node, x: Node, values: np.ndarray) -> np.ndarray:
        """`root` in float64, given rows for `x`. Between them lie only elementwise ops, row sums and views of rows."""
        known: dict[str, Any] = {x.name: values}
        with np.errstate(all="ignore"):
            for node in ancestry(self.nodes, [root.name], known):
                args = [known[name] for name in node.args]
                if node.op in ("scalar", "reduce"):
                    known[node.name] = args[0].sum(-1, keepdims=True) if args else np.float64(node.detail)
                else:
                    known[node.name] = ELEMENTWISE[node.op](*args) if node.op in ELEMENTWISE else args[0]
        return known[root.name]


Matcher = Callable[[Rewriter, Node], Node | None]


def rewritten(model: Model, matchers: Mapping[str, Sequence[Matcher]]) -> Model:
    """Each matcher sees a node after its arguments were rewritten, so a large op can be gathered in steps."""
    b, renamed = Rewriter(model), dict[str, str]()
    for original in model._nodes.values():
        node = b.copy(original, renamed)
        for matcher in matchers.get(node.op, ()):
            b.statement, b.scope = node.statement, node.scope
            if not b.is_constant(node) and (found := matcher(b, node)):
                renamed[node.name] = found.name
                b.uses[found.name] += b.uses[node.name]
                break
    return replace(finish(b, model.inputs, [renamed.get(name, name) for name in model.outputs]), name=model.name)
