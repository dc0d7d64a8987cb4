"""Attention as one kernel: the whole op, and matmul → scale → mask → softmax → matmul."""

from __future__ import annotations

import math
from typing import Any

from tilekit import ops
from tilekit.hardware.dtypes import FLOATS
from tilekit.model.masks import Mask, simplified
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.scores import behind, scores_and_mask, unscaled
from tilekit.model.rules.products import untransposed
from tilekit.model.rules.registry import CUBE_FUSION, rule
from tilekit.model.steps import Feed, Graph, Step, feed


def _without_guard(graph: Graph, weights: Node) -> Node:
    """PyTorch zeroes the weights of rows whose scores are all -inf, as the kernel does. In ONNX it tests for NaN."""
    if weights.op != "where":
        return weights
    test, zero, inner = graph.args(weights)
    if (zero.op, zero.detail, inner.op) != ("scalar", 0, "softmax"):
        return weights
    if test.op == "isnan" and test.args == (inner.name,):
        return inner
    if test.op == "reduce" and test.detail == ("logical_and", inner.detail[:1]):
        (each,) = graph.args(test)
        if each.op == "equal":
            scores, bound = graph.args(each)
            softmaxed = behind(graph.nodes, graph.args(inner)[0])
            if bound.detail == -math.inf and behind(graph.nodes, scores) is softmaxed:
                return inner
    return weights


def _masked(graph: Graph, node: Node) -> tuple[Node, Mask]:
    """The scores behind their masks, in the form that `recognise` leaves them in."""
    found, shape, b = Mask(None, False, None), node.shape, graph.builder
    while node.op == "add" and node.shape[-2:] == shape[-2:] and (parts := scores_and_mask(graph.nodes, node)):
        scores, mask = parts
        own = simplified(b, mask, *node.shape[-2:])
        if own.rest is None and not found.causal:
            found = own._replace(rest=found.rest)
        elif found.rest is None:
            if node.shape != shape:  # it was added before the batch and the heads were told apart
                lead, own_lead = (
                    (shape[:-2], node.shape[:-2]) if math.prod(mask.shape[:-2]) > 1 else ((), mask.shape[:-2])
                )
                mask = b.reshape(b.broadcast(mask, (*own_lead, *mask.shape[-2:])), (*lead, *mask.shape[-2:]))
            found = found._replace(rest=mask)
        else:
            break
        node = behind(graph.nodes, scores)
    return node, found


def _step(
    graph: Graph, root: Node, name: str, feeds: dict[str, Feed], scale: float, causal: bool, window: int | None
) -> Step | None:
    (batch, heads, q_len, head_dim), (_, kv_heads, kv_len, v_dim) = feeds["q"].shape, feeds["v"].shape
    mask = feeds["mask"].shape if "mask" in feeds else False
    options: dict[str, Any] = {"kv_heads": kv_heads, "v_dim": v_dim, "scale": scale, "mask": mask, "causal": causal}
    options["window"] = window
    op = graph.op(ops.attention, batch, heads, q_len, kv_len, head_dim, root.dtype, **options)
    return Step(name, root.name, feeds, op, (op.name, *options.values()))


@rule("attention")
def attention(graph: Graph, root: Node) -> Step | None:
    return _step(graph, root, root.name, dict(zip(("q", "k", "v", "mask"), map(feed, graph.args(root)))), *root.detail)


def _shared_heads(graph: Graph, x: Node, lead: tuple[int, ...]) -> tuple[Node, int] | None:
    """Keys or values without their repeats, and how many neighbouring heads share each."""
    source = graph.stored(x.name)
    if source.op == "broadcast" and source.shape[-2:] == x.shape[-2:] and x.shape[:-2] == lead:
        x, lead = graph.args(source)[0], source.shape[:-2]
    own = len(lead)
    while own and x.shape[own - 1 : own] == (1,):
        own -= 1
    return (x, math.prod(lead[own:])) if x.shape[:own] == lead[:own] and len(x.shape) == len(lead) + 2 else None


@rule("matmul", rank=CUBE_FUSION)
def spelled_attention(graph: Graph, root: Node) -> Step | None:
    weights, v = graph.args(root)
    softmax = _without_guard(graph, behind(graph.nodes, weights))
    if softmax.op != "softmax" or softmax.detail[0] != len(softmax.shape) - 1:
        return None
    masked = behind(graph.nodes, graph.args(softmax)[0])
    scores, (mask, causal, window) = _masked(graph, masked)
    scores, scale = unscaled(graph.nodes, scores)
    product = behind(graph.nodes, scores)
    if product.op != "matmul" or product.size != softmax.size or weights.shape[:-2] != root.shape[:-2]:
        return None
    (q, q_scale), (turned, k_scale) = (unscaled(graph.nodes, arg) for arg in graph.args(product))
    *lead, q_len, kv_len = masked.shape
    heads = math.prod(lead)
    if not graph.is_private(root, [q, turned, v, *([mask] if mask else [])]):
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
    step = _step(graph, root, f"attention_{root.name}", feeds, scale * q_scale * k_scale, causal, window)
    return step and step._replace(scope=softmax.scope)
