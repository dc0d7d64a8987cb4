"""Matmuls as kernels: plain, with the chain that follows them as their epilogue, quantised, or grouped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilekit import ops
from tilekit.hardware.dtypes import FLOATS
from tilekit.kernel.formula import substitute, symbol
from tilekit.lowering.op import Op
from tilekit.model.indexing import joined, split, whole_axis
from tilekit.model.node import Node
from tilekit.model.rules.chains import VECTOR_OPS, chain_after
from tilekit.model.rules.registry import CUBE_FUSION, rule
from tilekit.model.steps import GROUP_ENDS, Feed, Graph, Step, feed


def untransposed(graph: Graph, x: Node) -> tuple[Node, bool]:
    """The tensor to read for a stack of matrices, and whether it holds them transposed."""
    source = graph.stored(x.name)
    rank = len(source.shape)
    swaps = source.op == "transpose" and source.detail == (*range(rank - 2), rank - 1, rank - 2)
    if swaps and source.shape[-2:] == x.shape[-2:]:
        return graph.nodes[source.args[0]], True
    return x, False


def _operands(graph: Graph, node: Node) -> tuple[dict[str, Any], dict[str, Feed]] | None:
    """The arguments of `ops.matmul`, and its feeds. Batch axes that one matrix of `b` serves become more rows."""
    a, b = graph.args(node)
    if a.dtype != b.dtype or not (
        a.dtype in FLOATS and node.dtype in FLOATS or (a.dtype, node.dtype) == ("int8", "int32")
    ):
        return None
    (*lead, m, n), k = node.shape, a.shape[-1]
    (left, trans_a), (right, trans_b) = untransposed(graph, a), untransposed(graph, b)
    batched = len(lead)
    while batched and b.shape[batched - 1] == 1 and not trans_a:
        batched -= 1
    batch, rows = math.prod(lead[:batched]), m * math.prod(lead[batched:])

    def operand(x: Node, source: Node, flipped: bool, shape: tuple[int, int], spread: list[int]) -> Feed:
        way = -1 if flipped else 1
        held = graph.builder.reshape(source, x.shape[:-2] + x.shape[-2:][::way])
        return Feed(held.name, (*spread, *held.shape[-2:]), (batch,) * (batch > 1) + shape[::way])

    feeds = {
        "a": operand(a, left, trans_a, (rows, k), lead),
        "b": operand(b, right, trans_b, (k, n), lead[:batched] + [1] * (len(lead) - batched)),
    }
    return {"m": rows, "n": n, "k": k, "dtype": a.dtype, "trans_a": trans_a, "trans_b": trans_b, "batch": batch}, feeds


@rule("matmul")
def matmul(graph: Graph, node: Node) -> Step | None:
    if (found := _operands(graph, node)) is None:
        return None
    op = graph.op(ops.matmul, **found[0], out_dtype=node.dtype)
    return Step(node.name, node.name, found[1], op, op.name)


@rule(*VECTOR_OPS, rank=CUBE_FUSION)
def matmul_with_epilogue(graph: Graph, root: Node) -> Step | None:
    """The latest matmul that only this chain reads, with the chain applied to its result."""
    if not (tail := chain_after(graph, root, "matmul")) or root.dtype not in (*FLOATS, "int32", "int8", "uint8"):
        return None
    chain, name, product, others = tail
    if (found := _operands(graph, product)) is None:
        return None
    sizes, feeds = found
    result = (sizes["batch"], sizes["m"], sizes["n"])
    index = split(joined(whole_axis(*axis) for axis in enumerate(chain.shape)), result)
    extra = {}
    for label, (node, shape) in others.items():
        spans = [{shape[digit.variable] > 1 for digit in position} for position in index or ()]
        if index is None or any(len(each) > 1 for each in spans):
            return None
        extra[label] = (
            tuple(size if True in each else 1 for size, each in zip(result, spans))[result[0] == 1 :],
            node.dtype,
        )
        feeds[label] = feed(node, extra[label][0])
    formula = substitute(chain.formula, {name: symbol("c")})
    options: dict[str, Any] = {"epilogue": formula, "epilogue_inputs": extra}
    rounds = root.dtype in FLOATS and product.dtype in FLOATS
    plain = formula.args[0] if formula.op == "cast" and rounds else formula
    if plain.op == "input" and rounds:
        options = {}
    elif plain.op == "add" and {arg.op for arg in plain.args} == {"input", "constant"}:  # a bias of one value
        (number,) = (arg.detail for arg in plain.args if arg.op == "constant")
        bias = graph.builder.broadcast(graph.builder.scalar(number, product.dtype), (sizes["n"],))
        options, feeds["bias"] = {"bias": True, "bias_dtype": product.dtype}, feed(bias)
    elif plain.op == "add" and len(extra) == 1 and all(arg.op == "input" for arg in plain.args):
        ((label, (shape, dtype)),) = extra.items()
        if shape[-1] == math.prod(shape) == sizes["n"] and dtype == product.dtype:  # the cube adds a bias for nothing
            options, feeds["bias"] = (
                {"bias": True, "bias_dtype": dtype},
                feed(graph.nodes[feeds.pop(label).node], shape[-1:]),
            )
    op = graph.op(ops.matmul, **sizes, out_dtype=root.dtype, **options)
    key = op.name, repr(formula.rows()), tuple(extra.items())
    return Step(f"matmul_{root.name}", root.name, feeds, op, key, scope=product.scope)


def _group(scale: Node, k: int, per_channel_rank: int) -> int | None:
    """How many rows of the weights share a scale, if not all do."""
    return None if len(scale.shape) == per_channel_rank else k // scale.shape[-2]


@rule("quant_matmul")
def quant_matmul(graph: Graph, root: Node) -> Step:
    a, _, scale, *bias = args = graph.args(root)
    (m, n), k = root.shape, a.shape[1]
    op = graph.op(ops.quant_matmul, m, n, k, root.dtype, scheme=root.detail, group=_group(scale, k, 1), bias=bool(bias))
    return Step(root.name, root.name, dict(zip(("a", "b", "b_scale", "bias"), map(feed, args))), op, op.name)


def grouped_op(root: Node, args: Sequence[Node], rows: Sequence[int]) -> Op:
    (_, trans_b, scheme), k = root.detail, args[0].shape[1]
    group = _group(args[3], k, 2) if scheme else None
    return ops.grouped_matmul(rows, root.shape[1], k, root.dtype, trans_b=trans_b, scheme=scheme, group=group)


@rule("grouped_matmul")
def grouped_matmul(graph: Graph, root: Node) -> Step:
    args = graph.args(root)
    op = grouped_op(root, args, root.detail[0])
    feeds = dict(zip(("a", "b", GROUP_ENDS, "b_scale"), map(feed, args)))
    return Step(root.name, root.name, feeds, op, (op.name, root.detail))
