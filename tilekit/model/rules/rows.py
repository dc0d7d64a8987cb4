"""Whole ops of the vector cores that work along rows: softmax, norms, rotary embeddings, SwiGLU and sorting."""

from __future__ import annotations

from tilekit import ops
from tilekit.model.node import Node
from tilekit.model.rules.registry import FALLBACK, rule
from tilekit.model.steps import Feed, Graph, Step, feed


def _vector(graph: Graph, node: Node, length: int) -> Feed:
    """A norm's weight or bias, which may be one number."""
    return feed(graph.builder.broadcast(node, (length,)) if node.op == "scalar" else node, (length,))


@rule("softmax", "log_softmax")
def softmax(graph: Graph, root: Node) -> Step:
    op = getattr(ops, root.op)(root.shape, root.dtype, axis=root.detail[0])
    return Step(root.name, root.name, {"x": feed(graph.args(root)[0])}, op, op.name)


@rule("rms_norm")
def rms_norm(graph: Graph, root: Node) -> Step | None:
    x, weight = graph.args(root)
    if weight.dtype != x.dtype:
        return None
    op = ops.rms_norm(root.shape, root.dtype, eps=root.detail)
    feeds = {"x": feed(x), "weight": _vector(graph, weight, root.shape[-1])}
    return Step(root.name, root.name, feeds, op, (op.name, root.detail))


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
        op = ops.sort(x.shape, x.dtype, descending=largest, indices="positions" if "indices" in gives else None)
    else:
        op = ops.topk(x.shape, k, x.dtype, descending=largest, indices="positions" if "indices" in gives else None)
    return Step(root.name, root.name, {"x": feed(x)}, op, (op.name, *sorted(gives)), gives)
