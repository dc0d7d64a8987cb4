"""Convolutions and pooling as kernels. A model's images stay in the cube's own layout, as in a compiled graph."""

from __future__ import annotations

from typing import Any

from tilekit import ops
from tilekit.kernel.formula import substitute, symbol
from tilekit.lowering.op import Op
from tilekit.model.node import Node
from tilekit.model.rules.chains import VECTOR_OPS, chain_after
from tilekit.model.rules.registry import CUBE_FUSION, rule
from tilekit.model.steps import Feed, Graph, Step, feed

_LAYOUT = "NC1HWC0"


def _convolution(graph: Graph, conv: Node, **options: Any) -> tuple[Op, dict[str, Feed]] | None:
    x, weight, *bias = args = graph.args(conv)
    if len(x.shape) > 4 or x.dtype != weight.dtype or conv.dtype != ("int32" if x.dtype == "int8" else x.dtype):
        return None
    options |= dict(zip(("stride", "padding", "dilation", "groups"), conv.detail), bias=bool(bias), layout=_LAYOUT)
    op = graph.op(ops.conv2d if len(x.shape) == 4 else ops.conv1d, x.shape, weight.shape, x.dtype, **options)
    return op, dict(zip(("x", "weight", "bias"), map(feed, args)))


@rule("conv")
def convolution(graph: Graph, root: Node) -> Step | None:
    found = _convolution(graph, root)
    return found and Step(root.name, root.name, found[1], found[0], (found[0].name, root.detail))


@rule(*VECTOR_OPS, rank=CUBE_FUSION)
def convolution_with_epilogue(graph: Graph, root: Node) -> Step | None:
    if not (tail := chain_after(graph, root, "conv")):
        return None
    chain, name, conv, others = tail
    if chain.shape != conv.shape:
        return None
    formula = substitute(chain.formula, {name: symbol("c")})
    extra = {label: (shape, node.dtype) for label, (node, shape) in others.items()}
    if not (found := _convolution(graph, conv, epilogue=formula, epilogue_inputs=extra, out_dtype=root.dtype)):
        return None
    op, feeds = found
    feeds |= {label: feed(*each) for label, each in others.items()}
    key = op.name, conv.detail, repr(formula.rows()), tuple(extra.items())
    return Step(f"conv_{root.name}", root.name, feeds, op, key, scope=conv.scope)


@rule("max_pool", "avg_pool")
def pooling(graph: Graph, root: Node) -> Step | None:
    (x,), (strides, pads, dilations, kernel) = graph.args(root), root.detail
    if len(kernel) > 2 or max(dilations) > 1:
        return None
    flat = len(kernel) == 1  # then it is an image of one row
    shape, ones = (*x.shape[:2], *(1,) * flat, *x.shape[2:]), (1,) * flat
    options = {"stride": (*ones, *strides), "padding": (*((0, 0),) * flat, *pads), "layout": _LAYOUT}
    op = graph.op(getattr(ops, f"{root.op}2d"), shape, (*ones, *kernel), root.dtype, **options)
    return Step(root.name, root.name, {"x": feed(x, shape)}, op, (op.name, root.detail))
