"""What the lowering of a model works with: the graph's facts, and a kernel that could stand for some of its nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tilekit.frozen import FrozenDict
from tilekit.kernel.formula import Formula
from tilekit.lowering.op import Op
from tilekit.model.builder import Builder
from tilekit.model.indexing import Follower
from tilekit.model.meaning import ancestry
from tilekit.model.model import Model
from tilekit.model.node import WINDOWED, Node, Shape
from tilekit.model.work import multiply_adds, run_bytes

GROUP_ENDS = "group ends"
SHORTEST_RUN = 64  # bytes in a row that a view must keep together, for a kernel's strided copies to read through it


class Feed(NamedTuple):
    """A kernel's input: the value of `node`, broadcast to `spread` and then seen in `shape`."""

    node: str
    spread: Shape
    shape: Shape


class Step(NamedTuple):
    """A kernel that gives the node `root`. With no `op`, NumPy evaluates it. Steps with one `key` are alike.

    `gives` names the node that each output of the op holds, where there are several. `scope` is the module that the
    kernel is named after, if not the root's.
    """

    name: str
    root: str
    feeds: Mapping[str, Feed]
    op: Op | None = None
    key: object = None
    gives: Mapping[str, str] = FrozenDict({})
    scope: str = ""


def op_inputs(feeds: Mapping[str, Feed]) -> dict[str, Feed]:
    """Without the groups' ends, which a grouped matmul waits for, but takes as sizes and not as a tensor."""
    return {name: each for name, each in feeds.items() if name != GROUP_ENDS}


def feed(node: Node, shape: Iterable[int] | None = None) -> Feed:
    return Feed(node.name, node.shape, node.shape if shape is None else tuple(shape))


class Graph(Follower):
    """A model's nodes with their users. The lowering may add views through `builder`."""

    def __init__(self, model: Model, kept: Iterable[str] = ()) -> None:
        self.builder = Builder()
        self.builder.nodes, self.builder.weights = dict(model._nodes), dict(model.weights)
        super().__init__(self.builder.nodes)
        live = {*model.inputs, *(node.name for node in ancestry(model._nodes, model.outputs))}
        self.order = {name: number for number, name in enumerate(model._nodes) if name in live}
        self.users: dict[str, set[str]] = {name: set() for name in self.order}
        self._routes: dict[str, list[Node]] = {}
        self._constant: set[str] = set()
        self._ops: dict[object, Op] = {}
        given = "input" if model.inputs else "weight"  # a benchmark may spell its inputs as constants
        for name in self.order:
            node = self.nodes[name]
            for arg in node.args:
                self.users[arg].add(name)
            if (
                node.op != given
                and self._constant.issuperset(node.args)
                and multiply_adds(node, self.args(node)) <= node.size
            ):
                self._constant.add(name)
        for name in (*model.outputs, *kept):
            self.users[name].add("")  # something outside any kernel

    def copy(self) -> Graph:
        """One to which views can be added while this one stays as it is."""
        other = copy.copy(self)
        other.builder = copy.copy(self.builder)
        vars(other.builder).update({name: copy.copy(each) for name, each in vars(self.builder).items()})
        other.nodes, other._compared, other._ops = other.builder.nodes, dict(self._compared), dict(self._ops)
        return other

    def op(self, build: Callable[..., Op], *args: Any, **options: Any) -> Op:
        """``build(*args, **options)``, which every layer that asks for it shares."""
        key = build, *options, repr([x.rows() if isinstance(x, Formula) else x for x in (*args, *options.values())])
        if key not in self._ops:
            self._ops[key] = build(*args, **options)
        return self._ops[key]

    def is_constant(self, node: Node) -> bool:
        """Whether a compiler works it out beforehand: it depends on no input, and on no product."""
        if node.name in self.order:
            return node.name in self._constant
        return all(map(self.is_constant, self.args(node)))

    def is_given(self, node: Node) -> bool:
        """Whether it lies in GM before any kernel runs."""
        return node.op in ("input", "weight") or self.is_constant(node)

    def route(self, name: str) -> list[Node]:
        """The node, then each view that a kernel's copies read it through, and last the tensor in GM."""
        if name not in self._routes:
            found = [self.nodes[name]]
            while self._folds(found[-1]):
                found.append(self.nodes[found[-1].args[0]])
            self._routes[name] = found
        return self._routes[name]

    def _folds(self, node: Node) -> bool:
        if node.op not in ("transpose", "slice", "broadcast"):
            return node.op == "reshape"
        source = self.nodes[node.args[0]]
        if node.op == "transpose" and node.name in self.users:  # the cube has its own layout, whichever the source had
            readers = self.readers(node)
            if self.stored(source.name).op in WINDOWED or (readers and all(each.op in WINDOWED for each in readers)):
                return True
        return source.op != "scalar" and run_bytes(node, source) >= min(SHORTEST_RUN, node.bytes)

    def in_place(self, node: Node) -> bool:
        """Whether it writes into its first argument, which nothing needs afterwards."""
        if node.op not in ("update", "scatter"):
            return False
        target = self.stored(node.args[0])
        if target.op == "empty":
            return True
        later = (user == "" or self.order[user] > self.order[node.name] for user in self.users[target.name])
        return not self.is_constant(target) and target.op != "broadcast" and not any(later)

    def stored(self, name: str) -> Node:
        """The tensor in GM that holds this node's elements: a reshape moves nothing."""
        node = self.nodes[name]
        while node.op == "reshape":
            node = self.nodes[node.args[0]]
        return node

    def args(self, node: Node) -> list[Node]:
        return [self.nodes[name] for name in node.args]

    def readers(self, node: Node) -> list[Node]:
        """Its users, and in place of a reshape that reshape's."""
        users = (self.nodes[name] for name in sorted(self.users[node.name] - {""}, key=self.order.__getitem__))
        return [each for user in users for each in (self.readers(user) if user.op == "reshape" else [user])]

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
