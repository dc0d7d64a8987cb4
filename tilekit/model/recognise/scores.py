"""Attention scores: the product behind them, and their masks in one form."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

from tilekit.model.masks import MASKED, additive, band, simplified
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.rewriting import Rewriter

_MOST_MASKS = 4


def behind(nodes: Mapping[str, Node], node: Node) -> Node:
    """The node behind float casts, and reshapes that leave the matrices whole."""
    while node.op in ("reshape", "cast"):
        arg = nodes[node.args[0]]
        if arg.shape[-2:] != node.shape[-2:] or not is_float(arg.dtype):
            break
        node = arg
    return node


def unscaled(nodes: Mapping[str, Node], node: Node) -> tuple[Node, float]:
    """The node behind factors that are numbers, and their product."""
    scale, found = 1.0, node
    while (node := behind(nodes, node)).op in ("multiply", "divide"):
        args = (nodes[name] for name in node.args)
        x, factor = sorted(args, key=lambda arg: arg.op == "scalar" and node.op == "multiply")
        if factor.op != "scalar" or not 0 < abs(factor.detail) < math.inf:
            break
        scale *= factor.detail if node.op == "multiply" else 1 / factor.detail
        found = node = x
    return found, scale


def scores_and_mask(nodes: Mapping[str, Node], node: Node, masks: int = _MOST_MASKS) -> tuple[Node, Node] | None:
    """The two, if `node` adds a mask to a product, or picks between that and a very low number."""
    args = [nodes[name] for name in node.args]
    candidates = [args, args[::-1]] if node.op == "add" else []
    if node.op == "where":
        for scores, fill in (args[1:], args[:0:-1]):
            candidates += [[scores, args[0]]] * (fill.op == "scalar" and fill.detail <= MASKED)
    for scores, mask in candidates:
        if scores.shape == node.shape and len(node.shape) > 1:
            is_product = behind(nodes, unscaled(nodes, scores)[0]).op == "matmul"
            if is_product or (masks > 1 and scores_and_mask(nodes, behind(nodes, scores), masks - 1)):
                return scores, mask
    return None


def masks_added(b: Rewriter, softmax: Node) -> Node | None:
    """The scores, plus at most one mask of any values, plus at most one that is causal."""
    (x,) = b.args(softmax)
    masked = scores = behind(b.nodes, x)
    masks, picks = [], False
    while b.unshared(scores) and (parts := scores_and_mask(b.nodes, scores)):
        inner, mask = parts
        if scores.op == "where":
            test, *choices = b.args(scores)
            fill, picks = next(each for each in choices if each is not inner), True
            seen = test if choices[0] is inner else b.map("logical_not", [test])
            mask = b.remembered.setdefault(
                (test.name, seen is test, fill.detail, scores.dtype), additive(b, seen, scores.dtype, fill.detail)
            )
        masks.append(mask)
        scores = inner
    if not masks or softmax.detail[0] != len(softmax.shape) - 1:
        return None
    q_len, kv_len = scores.shape[-2:]
    total = functools.reduce(lambda one, other: b.map("add", [one, other]), masks)
    rest, causal, window = simplified(b, total, q_len, kv_len)
    if not picks and len(masks) == 1 and not (causal and rest):
        return None
    for mask in [*([rest] if rest else []), *([additive(b, band(b, q_len, kv_len, window), masked.dtype)] * causal)]:
        scores = b.map("add", [scores, mask], masked.dtype)
    return b.add("softmax", [b.reshape(b.cast(scores, x.dtype), x.shape)], x.shape, x.dtype, softmax.detail)
