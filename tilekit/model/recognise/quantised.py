"""Finds products of dequantised integers, as QDQ graphs spell them, and multiplies the integers instead.

With ``a = s (p - y)`` and ``b = t (q - z)``, the product is ``s t (p q - y Σq - z Σp + k y z)``.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.rewriting import Rewriter


class _Quantised(NamedTuple):
    """``(values - zero) * scale``, with int8 values and an int32 zero. Those two broadcast to the values."""

    values: Node
    zero: Node | None
    scale: Node | None


def _quantised(b: Rewriter, node: Node) -> _Quantised | None:
    if node.op in ("reshape", "transpose"):
        found = _quantised(b, b.args(node)[0])
        return found and _viewed(b, node, found)
    if node.op == "multiply":
        for x, scale in b.either_way(node):
            if x.shape == node.shape and (found := _quantised(b, x)) and found.scale is None:
                return found._replace(scale=scale)
        return None
    x, zero = b.args(node) if node.op == "subtract" else (node, None)
    if x.op != "cast" or x.shape != node.shape or (values := b.args(x)[0]).dtype not in ("int8", "uint8"):
        return None
    if zero is not None:
        zero = _whole_numbers(b, zero)
        if zero is None:
            return None
    if values.dtype == "uint8":
        shift = b.scalar(8 if _is_packed(b, values) else 128, "int32")
        values = b.remembered.setdefault(
            ("int8", values.name), b.cast(b.map("subtract", [b.cast(values, "int32"), shift]), "int8")
        )
        zero = b.map("subtract", [zero or b.scalar(0, "int32"), shift])
    is_zero = zero is None or ((known := b.value(zero)) is not None and not known.any())
    return _Quantised(values, None if is_zero else zero, None)


def _is_packed(b: Rewriter, values: Node) -> bool:
    """Whether they come from a 4-bit weight."""
    while values.op in ("reshape", "transpose", "cast", "subtract"):
        values = b.args(values)[0]
    return (values.op, values.detail) == ("weight", 4)


def _whole_numbers(b: Rewriter, zero: Node) -> Node | None:
    source = zero
    while source.op in ("cast", "reshape") and is_float(source.dtype):
        source = b.args(source)[0]
    known = b.value(zero)
    is_whole = not is_float(source.dtype) or (known is not None and (np.rint(known) == known).all())
    return b.cast(zero, "int32") if is_whole else None


def _viewed(b: Rewriter, view: Node, found: _Quantised) -> _Quantised | None:
    parts: list[Node | None] = []
    for part in found:
        if part is None or part.size == 1:
            parts.append(part and b.reshape(part, ()))
        elif view.op == "transpose":
            parts.append(b.transpose(part, view.detail))
        elif part.size == view.size:
            parts.append(b.reshape(part, view.shape))
        elif view.shape[-2:] == found.values.shape[-2:] and part.size == np.prod(part.shape[-2:]):
            parts.append(b.reshape(part, (1,) * (len(view.shape) - 2) + part.shape[-2:]))
        else:
            return None
    return _Quantised(b.reshape(parts[0] or found.values, view.shape), parts[1], parts[2])


def _is_even(found: _Quantised, axes: Iterable[int]) -> bool:
    """Whether the scale and the zero are the same all along these axes."""
    return all(part is None or part.size == 1 or part.shape[axis] == 1 for axis in axes for part in found[1:])


def _scaled(b: Rewriter, sums: Node, scales: Iterable[Node | None], dtype: str) -> Node:
    given = [b.cast(each, "float32" if is_float(dtype) else dtype) for each in scales if each]
    if not given:
        return b.cast(sums, dtype)
    scale = given[0] if len(given) == 1 else b.map("multiply", given)
    return b.cast(b.map("multiply", [b.cast(sums, scale.dtype), scale]), dtype)


def _total(b: Rewriter, values: Node, axes: Iterable[int]) -> Node:
    return b.reduce("add", b.cast(values, "int32"), axes)


def _by_group(b: Rewriter, part: Node, k: int, n: int) -> Node | None:
    """A scale or a zero as [groups, n], where each group of rows of a [k, n] weight shares one."""
    while part.op == "cast":
        part = b.args(part)[0]
    if part.size == 1 or part.shape[-2] == 1:
        return b.broadcast(b.reshape(part, (1, part.size)), (1, n))
    spread = b.args(part)[0] if part.op == "reshape" else part
    source = b.unbroadcast(spread)
    return b.reshape(source, (source.shape[0], n)) if source.shape[1:] == (1, n) and spread.size == k * n else None


def _weights_only(b: Rewriter, root: Node, right: _Quantised) -> Node | None:
    """Zero points take a second, thin product: each group's sum of x, times what they take away."""
    x, (k, n) = b.args(root)[0], right.values.shape[-2:]
    if not right.scale or right.values.size != k * n or x.dtype != root.dtype or not b.is_constant(right.values):
        return None
    if not (scale := _by_group(b, right.scale, k, n)):
        return None
    groups, scheme = scale.shape[0], "w4a16" if _is_packed(b, right.values) else "w8a16"
    stored = b.cast(scale if groups > 1 else b.reshape(scale, (n,)), "float32")
    y = whole_ops.quant_matmul(b, x, b.reshape(right.values, (k, n)), stored, None, scheme, root.dtype)
    if not right.zero:
        return b.reshape(y, root.shape)
    if (zeros := b.value(right.zero)) is None:
        return None
    zeros = np.broadcast_to(zeros, right.values.shape).reshape(groups, k // groups, n)
    if (zeros != zeros[:, :1]).any():
        return None
    offsets = b.map("multiply", [b.weight(zeros[:, 0].astype(np.float32)), b.cast(scale, "float32")])
    sums = b.reduce("add", b.cast(b.reshape(x, (x.size // k, groups, k // groups)), "float32"), [2])
    taken = b.matmul(b.reshape(sums, (x.size // k, groups)), offsets, "float32")
    return b.map("subtract", [b.reshape(y, root.shape), b.reshape(taken, root.shape)], root.dtype)


def matmul(b: Rewriter, root: Node) -> Node | None:
    (x, weight), rank = b.args(root), len(root.shape)
    if not (right := _quantised(b, weight)):
        return None
    if not (left := _quantised(b, x)) or not _is_even(left, [-1]) or not _is_even(right, [-2]):
        return _weights_only(b, root, right)
    sums = b.matmul(left.values, right.values, "int32")
    if left.zero:
        sums = b.map("subtract", [sums, b.map("multiply", [left.zero, _total(b, right.values, [rank - 2])])])
    if right.zero:
        rows = b.cast(b.reduce("add", b.cast(left.values, "float32"), [rank - 1]), "int32")  # exact below 2**17 terms
        if left.zero:
            rows = b.map("subtract", [rows, b.map("multiply", [left.zero, b.scalar(x.shape[-1], "int32")])])
        sums = b.map("subtract", [sums, b.map("multiply", [right.zero, rows])])
    return _scaled(b, sums, (left.scale, right.scale), root.dtype)


def conv(b: Rewriter, root: Node) -> Node | None:
    x, weight, *bias = b.args(root)
    left, right, rank = _quantised(b, x), _quantised(b, weight), len(root.shape)
    if not left or not right or right.zero or not _is_even(left, range(rank)) or not _is_even(right, range(1, rank)):
        return None
    (strides, pads, dilations, groups), values = root.detail, left.values
    if left.zero and any(map(any, pads)):  # the padding stands for a real zero
        if (zero := b.value(left.zero)) is None:
            return None
        values, pads = whole_ops.pad(b, values, [(0, 0), (0, 0), *pads], zero.item()), [(0, 0)] * len(pads)
    sums = whole_ops.conv(b, values, right.values, None, strides, pads, dilations, groups, "int32")

    def by_channel(vector: Node) -> Node:
        return b.reshape(vector, (1, vector.size, *(1,) * (rank - 2)))

    if left.zero:
        sums = b.map(
            "subtract", [sums, by_channel(b.map("multiply", [left.zero, _total(b, right.values, range(1, rank))]))]
        )
    y = _scaled(b, sums, (left.scale, right.scale and by_channel(right.scale)), root.dtype)
    return b.map("add", [y, by_channel(bias[0])]) if bias else y
