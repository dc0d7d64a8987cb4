"""What the lowering of a model works with: the graph's facts, and a kernel that could stand for some of its nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilekit.lowering.op import Op
from tilekit.model.builder import Builder
from tilekit.model.indexing import Follower
from tilekit.model.meaning import ancestry
from tilekit.model.model import Model
from tilekit.model.node import Node, Shape


class Feed(NamedTuple):
    """A kernel's input: the value of `node`, broadcast to `spread` and then seen in `shape`."""

    node: str
    spread: Shape
    shape: Shape


class Step(NamedTuple):
    """A kernel that gives the node `root`. With no `op`, NumPy evaluates it. Steps with one `key` are alike."""

    name: str
    root: str
    feeds: Mapping[str, Feed]
    op: Op | None = None
    key: object = None


def feed(node: Node, shape: Iterable[int] | None = None) -> Feed:
    return Feed(node.name, node.shape, node.shape if shape is None else tuple(shape))


class Graph(Follower):
    """A model's nodes with their users. The lowering may add views through `builder`."""

    def __init__(self, model: Model, kept: Iterable[str] = ()) -> None:
        self.builder = Builder()
        self.builder.nodes, self.weights = dict(model._nodes), model.weights
        super().__init__(self.builder.nodes)
        self.order = {name: number for number, name in enumerate(model._nodes)}
        self.users: dict[str, set[str]] = {name: set() for name in model._nodes}
        self._constant: set[str] = set()
        for node in model._nodes.values():
            for arg in node.args:
                self.users[arg].add(node.name)
            if node.op != "input" and self._constant.issuperset(node.args):
                self._constant.add(node.name)
        for name in (*model.outputs, *kept):
            self.users[name].add("")  # something outside any kernel

    def is_constant(self, node: Node) -> bool:
        """Whether it depends on no input, so that a compiler works it out beforehand."""
        while node.name not in self.order and node.args:
            node = self.nodes[node.args[0]]
        return node.name in self._constant

    def stored(self, name: str) -> Node:
        """The tensor in GM that holds this node's elements: a reshape moves nothing."""
        node = self.nodes[name]
        while node.op == "reshape":
            node = self.nodes[node.args[0]]
        return node

    def args(self, node: Node) -> list[Node]:
        return [self.nodes[name] for name in node.args]

    def is_private(self, root: Node, feeds: Iterable[Node]) -> bool:
        """Whether nothing else needs a value that is computed between `feeds` and `root`."""
        inside = {node.name: node for node in ancestry(self.nodes, [root.name], {node.name for node in feeds})}
        return all(
            node is root
            or self.is_constant(node)
            or node.op in ("input", "reshape", "transpose", "broadcast")
            and not any(arg in inside for arg in node.args)
            or self.users[name] <= inside.keys()
            for name, node in inside.items()
        )
