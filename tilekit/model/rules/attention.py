"""Finds matmul → scale → mask → softmax → matmul, for `ops.attention` to stand in for."""

from __future__ import annotations

import math

import numpy as np

from tilekit import ops
from tilekit.hardware.dtypes import FLOATS
from tilekit.model.meaning import evaluate
from tilekit.model.node import Node, is_float
from tilekit.model.rules.products import untransposed
from tilekit.model.rules.registry import rule
from tilekit.model.steps import Feed, Graph, Step, feed

MAX_INSPECTED = 2**26  # elements of a constant mask that are worked out, to see whether it is causal
_MASKED = -1e4  # a score this far down has no weight in any float type


def _behind(graph: Graph, node: Node) -> Node:
    """The node behind float casts, and reshapes that leave the matrices whole."""
    while node.op in ("reshape", "cast"):
        (arg,) = graph.args(node)
        if arg.shape[-2:] != node.shape[-2:] or not is_float(arg.dtype):
            break
        node = arg
    return node


def _unscaled(graph: Graph, node: Node) -> tuple[Node, float]:
    scale, found = 1.0, node
    while (node := _behind(graph, node)).op in ("multiply", "divide"):
        x, factor = sorted(graph.args(node), key=lambda arg: arg.op == "scalar" and node.op == "multiply")
        if factor.op != "scalar" or not 0 < abs(factor.detail) < math.inf:
            break
        scale *= factor.detail if node.op == "multiply" else 1 / factor.detail
        found = node = x
    return found, scale


def _without_guard(graph: Graph, weights: Node) -> tuple[Node, bool]:
    """PyTorch zeroes the weights of rows whose scores are all -inf."""
    if weights.op == "where":
        test, zero, inner = graph.args(weights)
        if (zero.op, zero.detail, test.op, inner.op) == ("scalar", 0, "reduce", "softmax"):
            (each,) = graph.args(test)
            if test.detail == ("logical_and", inner.detail[:1]) and each.op == "equal":
                scores, bound = graph.args(each)
                if bound.detail == -math.inf and _behind(graph, scores) is _behind(graph, graph.args(inner)[0]):
                    return inner, True
    return weights, False


def _masked(graph: Graph, node: Node) -> tuple[Node, Node | None, bool | None]:
    """The scores, their mask and, for a mask of truth values, the value that keeps a score."""
    args = graph.args(node)
    if node.op == "add":
        for scores, mask in (args, args[::-1]):
            if _behind(graph, _unscaled(graph, scores)[0]).op == "matmul" and scores.shape == node.shape:
                return scores, mask, None
    if node.op == "where":
        for keeps, (scores, fill) in ((True, args[1:]), (False, args[:0:-1])):
            if fill.op == "scalar" and fill.detail <= _MASKED and scores.shape == node.shape:
                return scores, args[0], keeps
    return node, None, None


def _is_causal(graph: Graph, mask: Node, keeps: bool | None, q_len: int, kv_len: int) -> bool:
    if (
        not graph.is_constant(mask)
        or mask.size != q_len * kv_len
        or mask.shape[-2:] != (q_len, kv_len)
        or q_len > kv_len
    ):
        return False
    source = graph.stored(mask.name)
    if source.op == "logical_and" and {arg.op for arg in graph.args(source)} == {"tri", "scalar"}:
        source = graph.args(source)[0]
    if source.op == "tri" and keeps:
        return source.detail == kv_len - q_len
    if mask.size > MAX_INSPECTED:
        return False
    values = evaluate(graph.nodes, graph.weights, [mask.name])[0].reshape(q_len, kv_len)
    seen = np.tri(q_len, kv_len, kv_len - q_len, dtype=bool)
    return bool(
        np.where(seen, values == 0, values <= _MASKED).all() if keeps is None else ((values == keeps) == seen).all()
    )


def _shared_heads(graph: Graph, x: Node, lead: tuple[int, ...]) -> tuple[Node, int] | None:
    """Keys or values without their repeats, and how many neighbouring heads share each."""
    source = graph.stored(x.name)
    if source.op == "broadcast" and source.shape[-2:] == x.shape[-2:] and x.shape[:-2] == lead:
        x, lead = graph.args(source)[0], source.shape[:-2]
    own = len(lead)
    while own and x.shape[own - 1 : own] == (1,):
        own -= 1
    return (x, math.prod(lead[own:])) if x.shape[:own] == lead[:own] and len(x.shape) == len(lead) + 2 else None


@rule("matmul", fuses=2)
def spelled_attention(graph: Graph, root: Node) -> Step | None:
    weights, v = graph.args(root)
    softmax, guarded = _without_guard(graph, _behind(graph, weights))
    if softmax.op != "softmax" or softmax.detail[0] != len(softmax.shape) - 1:
        return None
    masked = _behind(graph, graph.args(softmax)[0])
    scores, mask, keeps = _masked(graph, masked)
    scores, scale = _unscaled(graph, scores)
    product = _behind(graph, scores)
    if product.op != "matmul" or product.size != softmax.size or weights.shape[:-2] != root.shape[:-2]:
        return None
    (q, q_scale), (turned, k_scale) = (_unscaled(graph, arg) for arg in graph.args(product))
    *lead, q_len, kv_len = masked.shape
    heads, causal = math.prod(lead), mask is not None and _is_causal(graph, mask, keeps, q_len, kv_len)
    mask = None if causal else mask
    if not graph.is_private(root, [q, turned, v, *([mask] if mask else [])]) or (
        mask and (guarded or keeps is not None)
    ):
        return None
    b, head_dim, v_dim = graph.builder, q.shape[-1], v.shape[-1]
    k, flipped = untransposed(graph, turned)
    k = b.reshape(k if flipped else b.swap_last(k), (*graph.args(product)[1].shape[:-2], kv_len, head_dim))
    keys, values = _shared_heads(graph, k, product.shape[:-2]), _shared_heads(graph, v, root.shape[:-2])
    if not keys or not values or q.size != heads * q_len * head_dim or {q.dtype, k.dtype, v.dtype} != {root.dtype}:
        return None
    if root.dtype not in FLOATS or keys[1] != values[1] or (mask and not is_float(mask.dtype)):
        return None
    group, batch, feeds = keys[1], 1, {}
    if mask is not None:  # it may vary with the batch, with the heads or with both
        own = (1,) * (len(masked.shape) - len(mask.shape)) + mask.shape
        batch = lead[0] if len(lead) > 1 and heads // lead[0] % group == 0 else 1
        first = int(batch > 1)
        spread = (*own[:first], *(lead[first:] if math.prod(own[first:-2]) > 1 else own[first:-2]), *own[-2:])
        feeds["mask"] = Feed(mask.name, spread, (math.prod(spread[:first]), math.prod(spread[first:-2]), *own[-2:]))
    heads //= batch
    feeds["q"] = feed(q, (batch, heads, q_len, head_dim))
    feeds["k"] = feed(keys[0], (batch, heads // group, kv_len, head_dim))
    feeds["v"] = feed(values[0], (batch, heads // group, kv_len, v_dim))
    shape = feeds["mask"].shape if mask else False
    scale *= q_scale * k_scale
    options = {"kv_heads": heads // group, "v_dim": v_dim, "scale": scale, "mask": shape, "causal": causal}
    op = ops.attention(batch, heads, q_len, kv_len, head_dim, root.dtype, **options)  # type: ignore[arg-type]
    return Step(f"attention_{root.name}", root.name, feeds, op, (op.name, scale, shape))
