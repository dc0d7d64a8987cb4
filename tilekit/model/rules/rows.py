"""Whole ops of the vector cores that work along rows: softmax, norms, rotary embeddings, SwiGLU, sorts and scans."""

from __future__ import annotations

import math

from tilekit import ops
from tilekit.kernel.formula import Formula, substitute, symbol
from tilekit.lowering.op import Op
from tilekit.model.node import Node, is_float
from tilekit.model.rules.chains import VECTOR_OPS, chain_at, chain_end
from tilekit.model.rules.registry import FALLBACK, FUSION, rule
from tilekit.model.steps import Feed, Graph, Step, feed
from tilekit.ops import common
from tilekit.ops.rows import row_op


def _vector(graph: Graph, node: Node, length: int) -> Feed:
    """A norm's weight or bias, which may be one number."""
    return feed(graph.builder.broadcast(node, (length,)) if node.op == "scalar" else node, (length,))


@rule("softmax", "log_softmax")
def softmax(graph: Graph, root: Node) -> Step:
    op = graph.op(getattr(ops, root.op), root.shape, root.dtype, axis=root.detail[0])
    return Step(root.name, root.name, {"x": feed(graph.args(root)[0])}, op, op.name)


@rule("rms_norm", "layer_norm")
def norm(graph: Graph, root: Node) -> Step | None:
    x, *vectors = graph.args(root)
    if any(each.dtype != x.dtype for each in vectors):
        return None
    op = graph.op(getattr(ops, root.op), root.shape, root.dtype, eps=root.detail)
    feeds = {name: _vector(graph, each, root.shape[-1]) for name, each in zip(("weight", "bias"), vectors)}
    return Step(root.name, root.name, {"x": feed(x), **feeds}, op, (op.name, root.detail))


@rule("add", rank=FUSION)
def add_rms_norm(graph: Graph, root: Node) -> Step | None:
    """A residual sum that is needed again later, with its norm."""
    (x, residual), readers = graph.args(root), graph.readers(root)
    norms = [each for each in readers if each.op == "rms_norm" and each.shape[-1:] == root.shape[-1:]]
    is_needed_again = len(readers) > 1 or "" in graph.users[root.name]
    if len(norms) != 1 or not is_needed_again or graph.stored(norms[0].args[0]) is not root:
        return None
    (normed,), weight = norms, graph.args(norms[0])[1]
    if {(each.shape, each.dtype) for each in (x, residual)} != {(root.shape, root.dtype)} or weight.dtype != root.dtype:
        return None
    if all(each.op in VECTOR_OPS for each in graph.readers(normed)):
        return _add_and_chain(graph, root, normed)
    if not graph.is_given(graph.stored(weight.name)):
        return None
    op = graph.op(ops.add_rms_norm, root.shape, root.dtype, eps=normed.detail)
    feeds = {"x": feed(x), "residual": feed(residual), "weight": _vector(graph, weight, root.shape[-1])}
    gives = {"y": normed.name, "sum": root.name}
    return Step(f"normed_{root.name}", root.name, feeds, op, (op.name, normed.detail), gives, normed.scope)


def _add_and_chain(graph: Graph, root: Node, normed: Node) -> Step | None:
    """The same, where the norm starts a chain, such as one that quantises it."""
    end = chain_end(graph, normed)
    chain = chain_at(graph, end, whole_model=True)
    if chain is None or not chain.reduces or end.shape != chain.shape or end.shape[-1:] != root.shape[-1:]:
        return None
    given = {name: each for name, each in chain.inputs.items() if graph.is_given(graph.stored(each[0].name))}
    sums = [(name, graph.stored(node.name), shape) for name, (node, shape) in chain.inputs.items() if name not in given]
    if [each[1:] for each in sums] != [(root, chain.shape)]:
        return None
    inputs = given | {name: (node, chain.shape) for name, node in zip(("x", "residual"), graph.args(root))}
    types = {name: (shape, node.dtype) for name, (node, shape) in inputs.items()}
    formula = substitute(chain.formula, {sums[0][0]: symbol("x") + symbol("residual")})
    op = graph.op(_sum_beside, formula, types, end.dtype)
    feeds, gives = {name: feed(*each) for name, each in inputs.items()}, {"y": end.name, "sum": root.name}
    key = op.name, repr(formula.rows()), tuple(types.items())
    return Step(f"normed_{root.name}", root.name, feeds, op, key, gives, normed.scope)


def _sum_beside(formula: Formula, inputs: common.Inputs, dtype: str) -> Op:
    (shape, own), name = inputs["x"], "fused_add_rms_norm"
    results = {"y": (formula, dtype), "sum": (symbol("x") + symbol("residual"), own)}
    return row_op(common.call_text(name, shape, dtype), "", inputs, results, len(shape) - 1, name)


@rule("group_norm")
def group_norm(graph: Graph, root: Node) -> Step:
    groups, eps = root.detail
    op = graph.op(ops.group_norm, root.shape, groups, root.dtype, eps=eps)
    return Step(
        root.name, root.name, dict(zip(("x", "weight", "bias"), map(feed, graph.args(root)))), op, (op.name, eps)
    )


@rule("swiglu")
def swiglu(graph: Graph, root: Node) -> Step | None:
    """On the two halves of one tensor. Separate ones are a formula."""
    gate, up = graph.args(root)
    if gate.op != "slice" or (up.op, up.args) != ("slice", gate.args):
        return None
    (both,), width = graph.args(gate), root.shape[-1]
    rows = tuple((0, size, 1) for size in both.shape[:-1])
    if (gate.detail, up.detail, both.shape[-1]) != ((*rows, (0, width, 1)), (*rows, (width, width, 1)), 2 * width):
        return None
    op = graph.op(ops.swiglu, both.shape, root.dtype)
    return Step(root.name, root.name, {"x": feed(both)}, op, op.name)


@rule("rope")
def rope(graph: Graph, root: Node) -> Step | None:
    """With one angle for each position and pair."""
    (x, cos, sin), table = graph.args(root), (*root.shape[-2:-1], root.shape[-1] // 2)
    if any((each.shape[-2:], each.size, each.dtype) != (table, math.prod(table), x.dtype) for each in (cos, sin)):
        return None
    op = graph.op(ops.rope, root.shape, root.dtype, interleaved=root.detail)
    return Step(root.name, root.name, {"x": feed(x), "cos": feed(cos, table), "sin": feed(sin, table)}, op, op.name)


@rule("rope", rank=FALLBACK)
def rope_with_any_tables(graph: Graph, root: Node) -> Step:
    """``x * cos + partner * sin``, where `partner` is x read with the two of each pair swapped, and one negated."""
    b, (x, *tables), half = graph.builder, graph.args(root), root.shape[-1] // 2

    def paired(each: Node) -> Node:
        sides = each.shape[-1] // half
        return b.reshape(each, (*each.shape[:-1], *((half, sides) if root.detail else (sides, half))))

    pairs, axis = paired(x), len(x.shape) - (not root.detail)
    partner = b.slice(pairs, [(1, 2, -1) if each == axis else (0, size, 1) for each, size in enumerate(pairs.shape)])
    signs = b.concat([b.reshape(b.scalar(sign, x.dtype), (1,)) for sign in (-1, 1)], 0)
    inputs = {"x": pairs, "partner": partner, "cos": paired(tables[0]), "sin": paired(tables[1])}
    inputs["sign"] = b.reshape(signs, (2,) if root.detail else (2, 1))
    types = {name: (node.shape, node.dtype) for name, node in inputs.items()}
    op = ops.fused(lambda x, partner, cos, sin, sign: x * cos + partner * (sin * sign), types, name="rope")
    return Step(
        root.name, root.name, {name: feed(node) for name, node in inputs.items()}, op, (op.name, *types.values())
    )


@rule("topk")
def topk(graph: Graph, root: Node) -> Step:
    """One kernel gives the values and their positions, for whichever of them the model uses."""
    (x,), largest, k = graph.args(root), root.detail[0], root.shape[-1]
    twins = [graph.nodes[name] for name in sorted(graph.users[x.name] - {""})]
    gives = {
        each.detail[1]: each.name
        for each in (*twins, root)
        if each.op == "topk" and (each.shape, each.detail[0]) == (root.shape, largest)
    }
    if k == x.shape[-1]:
        op = graph.op(
            ops.sort, x.shape, x.dtype, descending=largest, indices="positions" if "indices" in gives else None
        )
    else:
        op = graph.op(
            ops.topk, x.shape, k, x.dtype, descending=largest, indices="positions" if "indices" in gives else None
        )
    return Step(root.name, root.name, {"x": feed(x)}, op, (op.name, *sorted(gives)), gives)


@rule("reduce", rank=FALLBACK)
def integer_reduction(graph: Graph, root: Node) -> Step | None:
    """Those of floats are formulas."""
    (x,), (function, axes) = graph.args(root), root.detail
    kind = {"add": "sum", "maximum": "max", "minimum": "min"}.get(function)
    if is_float(x.dtype) or kind is None or axes[-1] - axes[0] >= len(axes):
        return None
    shape = math.prod(x.shape[: axes[0]]), x.size // root.size, math.prod(x.shape[axes[-1] + 1 :])
    op = graph.op(ops.reduce, shape, x.dtype, kind=kind, axis=1)
    return Step(root.name, root.name, {"x": feed(x, shape)}, op, op.name)


@rule("cumsum", "argmax", "sort", "argsort")
def numpy_function(graph: Graph, root: Node) -> Step | None:
    (name, arguments, options), (x, *others) = root.detail, graph.args(root)
    given = dict(zip(["axis"], (each[0] for each in arguments[1:] if each))) | dict(options)
    if others or len(arguments) > 2 or given.keys() - {"axis", "keepdims", "kind", "stable"}:
        return None
    axis = given.get("axis", -1 if "sort" in name else None)
    shape, axis = ((x.size,), 0) if axis is None else (x.shape, axis)
    if "sort" not in name:
        op = graph.op(getattr(ops, name), shape, x.dtype, axis=axis)
        return Step(root.name, root.name, {"x": feed(x, shape)}, op, op.name)
    op = graph.op(ops.sort, shape, x.dtype, axis=axis, indices="positions" if name == "argsort" else None)
    gives = {"indices" if name == "argsort" else "values": root.name}
    return Step(root.name, root.name, {"x": feed(x, shape)}, op, op.name, gives)
