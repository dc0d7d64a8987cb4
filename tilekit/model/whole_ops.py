"""Builds the nodes that stand for a whole op of a framework, each of which has a kernel of its own.

================== ==================================== ================================================================
op                 args                                 detail
================== ==================================== ================================================================
attention          q, k, v, and maybe a mask to add     (scale, causal, window); all are [batch, heads, length, dim]
rms_norm           x, weight                            eps; the weight and the bias broadcast along the last axis
layer_norm         x, weight, bias                      eps
group_norm         x, weight, bias                      (groups, eps)
rope               x, cos, sin                          whether pairs are interleaved; tables may be half as wide as x
swiglu             gate, up
conv               x, weight, and maybe a bias          (strides, pads, dilations, groups), in PyTorch's layouts
max_pool, avg_pool x                                    (strides, pads, dilations, kernel); an average counts padding
pad                x                                    (pads, value)
embedding          table, indices
scatter            x, indices for leading axes, values  whether the values are added
topk               x                                    (largest, "values" or "indices"), along the last axis
quant_matmul       a, b, b_scale, and maybe a bias      the scheme
grouped_matmul     a, b, each group's end, and scales   (the rows of each group that a plan assumes, trans_b, scheme)
a collective       x                                    how many chips take part
================== ==================================== ================================================================
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilekit.errors import TilekitError
from tilekit.model.builder import Builder, SizeMismatch, common_shape
from tilekit.model.masks import additive, simplified
from tilekit.model.node import Node

Pads = Sequence[Sequence[int]]


def attention(
    b: Builder,
    q: Node,
    k: Node,
    v: Node,
    scale: float,
    mask: Node | None = None,
    causal: bool = False,
    window: int | None = None,
) -> Node:
    """A mask is added to the scores, or is true where a key is seen. Leading axes beyond two count as the batch."""
    q_len, kv_len = q.shape[-2], k.shape[-2]
    if mask is not None and not causal:
        mask, causal, window = simplified(b, mask, q_len, kv_len)
    window = window if window is not None and window < kv_len else None

    rank, batch = max(4, len(q.shape)), q.shape[:-3]

    def four_axes(x: Node, may_repeat: bool = False) -> Node:
        x = b.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)
        if not may_repeat or math.prod(x.shape[:-3]) > 1:
            x = b.broadcast(x, (*(batch or (1,)), *x.shape[-3:]))
        return b.reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))

    args = [four_axes(each) for each in (q, k, v)]
    shared = [_without_repeats(b, each) for each in args[1:]]
    args[1:] = shared if shared[0].shape[1] == shared[1].shape[1] else args[1:]
    if mask is not None:
        mask = four_axes(b.unbroadcast(additive(b, mask, q.dtype)), may_repeat=True)
        args.append(b.broadcast(mask, (*mask.shape[:-1], kv_len)))
    detail = float(scale), causal and (q_len > 1 or window is not None), window
    result = b.add("attention", args, (*args[0].shape[:3], v.shape[-1]), q.dtype, detail)
    return b.reshape(result, (*q.shape[:-1], v.shape[-1]))


def _without_repeats(b: Builder, x: Node) -> Node:
    """Keys or values with each head once, where neighbouring heads were made by repeating one."""
    spread = b.nodes[x.args[0]] if x.op == "reshape" else x
    source = b.unbroadcast(spread)
    if len(source.shape) == 5 and source.shape == (x.shape[0], spread.shape[1], 1, *x.shape[2:]):
        return b.reshape(source, (x.shape[0], spread.shape[1], *x.shape[2:]))
    return source if source.shape == (x.shape[0], 1, *x.shape[2:]) else x


def _shortest(eps: float) -> float:
    """1e-06 rather than the 9.99999997e-07 that it becomes in a float32 graph."""
    return float(f"{eps:.7g}")


def norm(b: Builder, op: str, x: Node, weight: Node | None, bias: Node | None, eps: float, axes: int = 1) -> Node:
    """An "rms_norm" or a "layer_norm" over the last `axes` axes."""
    rows = b.reshape(x, (*x.shape[:-axes], math.prod(x.shape[-axes:])))

    def along_row(vector: Node | None, otherwise: int) -> Node:
        if vector is None or b.unbroadcast(vector).op == "scalar":
            return b.unbroadcast(vector) if vector else b.scalar(otherwise, x.dtype)
        whole = vector if vector.size == rows.shape[-1] else b.broadcast(vector, x.shape[-axes:])
        return b.reshape(whole, (1,) * (len(rows.shape) - 1) + rows.shape[-1:])

    args = [rows, along_row(weight, 1), *([along_row(bias, 0)] if op == "layer_norm" else [])]
    return b.reshape(b.add(op, args, rows.shape, x.dtype, _shortest(eps)), x.shape)


def group_norm(b: Builder, x: Node, weight: Node | None, bias: Node | None, groups: int, eps: float) -> Node:
    vectors = [each or b.broadcast(b.scalar(fill, x.dtype), x.shape[1:2]) for each, fill in ((weight, 1), (bias, 0))]
    return b.add("group_norm", [x, *vectors], x.shape, x.dtype, (groups, _shortest(eps)))


def rope(b: Builder, x: Node, cos: Node, sin: Node, interleaved: bool = False) -> Node:
    tables = [b.reshape(each, (1,) * (len(x.shape) - len(each.shape)) + each.shape) for each in (cos, sin)]
    return b.add("rope", [x, *tables], x.shape, x.dtype, interleaved)


def swiglu(b: Builder, gate: Node, up: Node) -> Node:
    return b.add("swiglu", [gate, up], gate.shape, gate.dtype)


def pad(b: Builder, x: Node, pads: Pads, value: float = 0) -> Node:
    """`pads` is a (before, after) for each axis. A negative one cuts."""
    cuts = [
        (max(0, -low), size + min(0, low) + min(0, high), 1) for (low, high), size in zip(pads, x.shape, strict=True)
    ]
    x, added = b.slice(x, cuts), tuple((max(0, low), max(0, high)) for low, high in pads)
    shape = tuple(size + sum(ends) for size, ends in zip(x.shape, added))
    return x if shape == x.shape else b.add("pad", [x], shape, x.dtype, (added, value))


def _slid(x: Node, kernel: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int]) -> list[int]:
    axes = zip(x.shape[2:], kernel, strides, pads, dilations, strict=True)
    return [(size + sum(ends) - gap * (taps - 1) - 1) // step + 1 for size, taps, step, ends, gap in axes]


def conv(
    b: Builder,
    x: Node,
    weight: Node,
    bias: Node | None,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
    dtype: str | None = None,
) -> Node:
    if x.shape[1] != weight.shape[1] * groups:
        message = f"Cannot convolve {x.shape} with {weight.shape} in {groups} groups: the channels differ."
        raise SizeMismatch(message, x.shape[1], weight.shape[1] * groups)
    shape = (x.shape[0], weight.shape[0], *_slid(x, weight.shape[2:], strides, pads, dilations))
    args = [x, weight, *([bias] if bias else [])]
    return b.add(
        "conv", args, shape, dtype or x.dtype, (tuple(strides), tuple(map(tuple, pads)), tuple(dilations), groups)
    )


def pool(
    b: Builder, op: str, x: Node, kernel: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int]
) -> Node:
    """A "max_pool" or an "avg_pool"."""
    shape = (*x.shape[:2], *_slid(x, kernel, strides, pads, dilations))
    return b.add(op, [x], shape, x.dtype, (tuple(strides), tuple(map(tuple, pads)), tuple(dilations), tuple(kernel)))


def embedding(b: Builder, table: Node, indices: Node) -> Node:
    return b.add("embedding", [table, indices], (*indices.shape, *table.shape[1:]), table.dtype)


def scatter(b: Builder, x: Node, indices: Sequence[Node], values: Node, adds: bool = False) -> Node:
    """`x` after ``x[indices] = values``, or ``+=``."""
    shape = (*common_shape(each.shape for each in indices), *x.shape[len(indices) :])
    return b.add("scatter", [x, *indices, b.broadcast(values, shape)], x.shape, x.dtype, adds)


def topk(b: Builder, x: Node, k: int, largest: bool = True, axis: int = -1) -> tuple[Node, Node]:
    """Values and their positions, in order. With `k` the axis' length, it is a stable sort."""
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    rows = b.transpose(x, order)
    if k > rows.shape[-1]:
        raise TilekitError(f"Cannot take the top {k} of {rows.shape[-1]} values.")
    values, indices = (
        b.transpose(b.add("topk", [rows], (*rows.shape[:-1], k), dtype, (bool(largest), which)), order)
        for which, dtype in (("values", x.dtype), ("indices", "int64"))
    )
    return values, indices


def quant_matmul(b: Builder, a: Node, weight: Node, scale: Node, bias: Node | None, scheme: str, dtype: str) -> Node:
    """`weight` is [k, n], and `scale` is [n] or [k / group, n]."""
    rows = b.reshape(a, (a.size // a.shape[-1], a.shape[-1]))
    args = [rows, weight, scale, *([bias] if bias else [])]
    product = b.add("quant_matmul", args, (rows.shape[0], weight.shape[1]), dtype, scheme)
    return b.reshape(product, (*a.shape[:-1], weight.shape[1]))


def routed_rows(rows: int, groups: int, reached: float) -> tuple[int, ...]:
    """`rows` dealt evenly over `reached` of the groups. The others stay empty."""
    busy = max(1, min(rows, groups, round(reached)))
    return tuple(rows // busy + (group < rows % busy) if group < busy else 0 for group in range(groups))


def grouped_matmul(
    b: Builder,
    a: Node,
    weights: Node,
    ends: Node,
    rows: Sequence[int] | None = None,
    quantised: tuple[str, Node] | None = None,
) -> Node:
    """Rows of `a` up to each of `ends` times that group's [k, n] matrix. `quantised` is a scheme and the scales.

    By default a plan assumes that each row picks its group uniformly at random, and reaches the expected number.
    """
    count, groups = a.shape[0], weights.shape[0]
    rows = rows or routed_rows(count, groups, groups * (1 - (1 - 1 / groups) ** count))
    trans_b = weights.op == "transpose" and weights.detail == (0, 2, 1)
    args = [a, b.nodes[weights.args[0]] if trans_b else weights, ends, *(quantised or ())[1:]]
    detail = tuple(rows), trans_b, quantised and quantised[0]
    return b.add("grouped_matmul", args, (count, weights.shape[2]), a.dtype, detail)
