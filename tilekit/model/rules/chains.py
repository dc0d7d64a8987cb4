"""Chains of elementwise ops and row reductions as one formula, followed through reshapes and broadcasts."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tilekit import ops
from tilekit.kernel.formula import OPERATIONS, Formula, apply, constant, symbol
from tilekit.model.indexing import Element, Position, any_element, joined, whole_axis
from tilekit.model.node import VIEWS, Node, Shape, is_float
from tilekit.model.rules.registry import FALLBACK, FUSION, rule
from tilekit.model.steps import Graph, Step, feed

MAX_NODES = 40  # in one kernel, which keeps a formula within its depth
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min", "fmax": "max", "fmin": "min"}
_SOFTMAXES, _NORMS = ("softmax", "log_softmax"), ("rms_norm", "layer_norm")
VECTOR_OPS = (*OPERATIONS, "cast", "reduce", "swiglu", *_SOFTMAXES, *_NORMS)


class Chain(NamedTuple):
    """`root` as a formula of `inputs`, which broadcast to `shape`. `ops` are those of the nodes that compute."""

    root: Node
    formula: Formula
    inputs: dict[str, tuple[Node, Shape]]
    shape: Shape
    reduces: bool
    ops: tuple[str, ...]


class _Excluded(Exception):
    """This node cannot be part of the kernel."""


def on_vector_unit(node: Node) -> bool:
    if node.op == "reduce":
        return node.detail[0] in _REDUCTIONS and is_float(node.dtype)
    return node.op in VECTOR_OPS


def chain_at(graph: Graph, root: Node, whole_model: bool) -> Chain | None:
    """The longest chain that ends at `root`: over the whole model, or within one op of the source."""
    key = "chain", root.name, whole_model  # several rules ask
    if key not in graph.builder.remembered:
        graph.builder.remembered[key] = _longest_chain(graph, root, whole_model)
    return graph.builder.remembered[key]


def chain_end(graph: Graph, start: Node) -> Node:
    """The last node that every use of `start` leads to through vector ops alone."""
    end, waiting = start, {start.name}
    for _ in range(MAX_NODES):
        node = graph.nodes[min(waiting, key=graph.order.__getitem__)]
        end = node if len(waiting) == 1 else end
        readers = graph.readers(node)
        if not readers or "" in graph.users[node.name] or not all(map(on_vector_unit, readers)):
            break
        waiting = waiting - {node.name} | {each.name for each in readers}
    return end


def _longest_chain(graph: Graph, root: Node, whole_model: bool) -> Chain | None:
    excluded: set[str] = set()
    while root.name in graph.order and on_vector_unit(root) and root.name not in excluded:
        members = _members(graph, root, excluded, whole_model)
        if whole_model and not _has_company(graph, root, members):
            return None
        try:
            return _Walk(graph, root, members).chain()
        except _Excluded as failure:
            excluded.add(failure.args[0])
    return None


def _has_company(graph: Graph, root: Node, members: Collection[str]) -> bool:
    """Whether there is anything to fuse with: another op in the chain, or a product before it."""
    nodes = [graph.nodes[name] for name in members]
    if any(node is not root and node.op not in VIEWS for node in nodes):
        return True
    return any(graph.nodes[name].op in ("matmul", "conv") for node in nodes for name in node.args)


def _members(graph: Graph, root: Node, excluded: Collection[str], whole_model: bool) -> set[str]:
    """The nodes that only this chain uses. The latest is judged first, so that all its users have been."""
    members, seen = {root.name}, set(root.args)
    waiting = [(-graph.order[name], name) for name in seen]
    heapq.heapify(waiting)
    while waiting and len(members) < MAX_NODES:
        node = graph.nodes[heapq.heappop(waiting)[1]]
        near = whole_model or node.statement == root.statement or node.dtype == "float64"
        able = node.op in VIEWS or (near and on_vector_unit(node) and graph.users[node.name] <= members)
        if able and node.name not in excluded and not graph.is_constant(node):
            # A view costs nothing to repeat, but what lies behind a shared one is shared too.
            members.add(node.name if graph.users[node.name] <= members else f"view {node.name}")
            for name in set(node.args) - seen:
                seen.add(name)
                heapq.heappush(waiting, (-graph.order[name], name))
    return {name.removeprefix("view ") for name in members}


class _Walk:
    """Variable ``i`` is the position on axis ``i`` of the root. The reduced axis is one of them, or a new one."""

    def __init__(self, graph: Graph, root: Node, members: Collection[str]) -> None:
        self.graph, self.root, self.members = graph, root, members
        self.sizes = dict(enumerate(root.shape))  # in the order of the kernel's axes
        self.row: int | None = None
        self.inputs: dict[tuple[str, frozenset[int]], Formula] = {}
        self._done: dict[tuple[str, Any], Formula] = {}

    def chain(self) -> Chain:
        body = self.formula(any_element(self.root), self.root)
        inputs = {
            each.detail: (self.graph.nodes[name], tuple(n if v in spanned else 1 for v, n in self.sizes.items()))
            for (name, spanned), each in self.inputs.items()
        }
        shape = tuple(self.sizes.values())
        dtypes = {self.root.dtype, *(node.dtype for node, _ in inputs.values())}
        if not inputs or "float64" in dtypes or np.broadcast_shapes(*(s for _, s in inputs.values())) != shape:
            raise _Excluded(next((name for name, _ in self._done if name != self.root.name), self.root.name))
        done: dict[int, Formula] = {}
        for step in body.steps:  # only now is the reduced axis' place known
            detail = (
                list(self.sizes).index(self.row or 0) - len(shape) if step.op in _REDUCTIONS.values() else step.detail
            )
            done[id(step)] = Formula(step.op, tuple(done[id(arg)] for arg in step.args), detail)
        covered = (self.graph.nodes[name].op for name in dict.fromkeys(name for name, _ in self._done))
        computing = tuple(op for op in covered if op not in VIEWS)
        return Chain(self.root, done[id(body)], inputs, shape, self.row is not None, computing)

    def formula(self, element: Element, user: Node) -> Formula:
        node = element.node
        if node.op == "scalar":
            return constant(node.detail)
        if node.name not in self.members:
            return self._input(element, user)
        if (node.name, element.at) not in self._done:
            self._done[node.name, element.at] = self._computed(element)
        return self._done[node.name, element.at]

    def _input(self, element: Element, user: Node) -> Formula:
        """A tensor in GM serves only if its elements lie in the kernel's order."""
        position = joined(element.at)
        spanned = frozenset(digit.variable for digit in position)
        if position != joined(whole_axis(v, size) for v, size in self.sizes.items() if v in spanned):
            raise _Excluded(user.name)
        return self.inputs.setdefault((element.node.name, spanned), symbol(f"x{len(self.inputs)}"))

    def _computed(self, element: Element) -> Formula:
        node, graph = element.node, self.graph
        if node.op in VIEWS:
            if (behind := graph.behind_view(element)) is None:
                raise _Excluded(node.name)
            return self.formula(behind, node)
        if node.op == "reduce":
            return self._reduction(element)
        args = [self.formula(graph.operand(element, number), node) for number in range(len(node.args))]
        if node.op == "cast":
            return args[0].astype("float32" if node.dtype == "float64" else node.dtype)  # no core has float64
        if node.op == "swiglu":
            return args[0] / (1 + np.exp(-args[0])) * args[1]
        if node.op not in (*_SOFTMAXES, *_NORMS):
            return apply(node.op, *args)
        position = element.at[-1 if node.op in _NORMS else node.detail[0]]
        if len(position) != 1 or position[0].size != self.sizes[position[0].variable]:
            raise _Excluded(node.name)
        self._reduce_along(position[0].variable, node)
        if node.op in _NORMS:
            return _norm(node, *args)
        shifted = args[0] - args[0].max()
        grown: Any = np.exp(shifted)
        return grown * np.reciprocal(grown.sum()) if node.op == "softmax" else shifted - np.log(grown.sum())

    def _reduce_along(self, variable: int, node: Node) -> None:
        if self.row not in (None, variable):
            raise _Excluded(node.name)
        self.row = variable

    def _reduction(self, element: Element) -> Formula:
        node = element.node
        length = self.graph.nodes[node.args[0]].size // node.size
        free = [v for v, size in self.sizes.items() if size == length and not element.varies_with(whole_axis(v, size))]
        variable = self.row if self.row in free else free[-1] if free else len(self.sizes)
        assert variable is not None
        self._reduce_along(variable, node)
        position: Position = whole_axis(variable, length)
        term = self.graph.reduced(element, position)
        if term is None or length == 1:
            raise _Excluded(node.name)
        if variable not in self.sizes:
            order = [digit.variable for digit in itertools.chain(*term.at)]
            later = set(order[order.index(variable) + 1 :])
            axes = list(self.sizes.items())
            axes.insert(next((n for n, (v, _) in enumerate(axes) if v in later), len(axes)), (variable, length))
            self.sizes = dict(axes)
        body = self.formula(term, node)
        if not any(variable in spanned for (_, spanned), each in self.inputs.items() if each.detail in body.inputs):
            raise _Excluded(node.name)
        return getattr(body, _REDUCTIONS[node.detail[0]])()


def chain_after(graph: Graph, root: Node, op: str) -> tuple[Chain, str, Node, dict[str, tuple[Node, Shape]]] | None:
    """The elementwise chain at `root`, if it alone reads the result of an `op`, of which it takes the latest.

    With it come that result's name in the formula, its node, and the chain's other inputs.
    """
    chain = chain_at(graph, root, whole_model=True)
    if chain is None or chain.reduces:
        return None
    sources = {name: graph.stored(node.name) for name, (node, _) in chain.inputs.items()}
    products = [name for name, node in sources.items() if node.op == op and node.size == root.size]
    if not products:
        return None
    name = max(products, key=lambda each: graph.order[sources[each].name])
    product, others = sources[name], {key: each for key, each in chain.inputs.items() if key != name}
    outside = [*graph.args(product), *(node for node, _ in others.values())]
    if list(sources.values()).count(product) > 1 or not graph.is_private(root, outside):
        return None
    return chain, name, product, others


def _norm(node: Node, x: Any, weight: Formula, bias: Formula | None = None) -> Formula:
    share = 1 / node.shape[-1]
    x = x if bias is None else x - x.sum() * share
    y = x * np.reciprocal(np.sqrt(np.square(x).sum() * share + node.detail))
    y = y if weight.op == "constant" and weight.detail == 1 else y * weight
    return y if bias is None or (bias.op == "constant" and bias.detail == 0) else y + bias


def _vector_step(graph: Graph, chain: Chain) -> Step:
    """The chain as a kernel of its own, named after its op or after a whole op in it."""
    root, is_single = chain.root, len(chain.ops) == 1
    types = {name: (shape, node.dtype) for name, (node, shape) in chain.inputs.items()}
    whole = [op for op in (*_NORMS, "swiglu", *_SOFTMAXES, "reduce") if op in chain.ops]
    name = root.op if is_single else "_".join(["fused", *whole[:1]])
    op = graph.op(ops.fused, chain.formula, types, out_dtype=root.dtype, name=name)
    if is_single and math.prod(chain.shape) == root.size:
        op._family = root.op
    feeds = {name: feed(*each) for name, each in chain.inputs.items()}
    key = op.name, repr(chain.formula.rows()), tuple(types.items())
    return Step(f"fused_{root.name}", root.name, feeds, op, key)


@rule(*VECTOR_OPS, rank=FUSION)
def fused_chain(graph: Graph, root: Node) -> Step | None:
    chain = chain_at(graph, root, whole_model=True)
    return _vector_step(graph, chain) if chain and len(chain.ops) > 1 else None


@rule(*VECTOR_OPS, rank=FALLBACK)
def vector_op(graph: Graph, root: Node) -> Step | None:
    """One op of the source, which may be several nodes."""
    chain = chain_at(graph, root, whole_model=False)
    return chain and _vector_step(graph, chain)._replace(name=root.name)
