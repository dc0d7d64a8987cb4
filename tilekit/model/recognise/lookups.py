"""Puts data movement in the forms that have kernels: padding, and rows read or written by one index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.builder import Builder
from tilekit.model.node import Node
from tilekit.model.recognise.rewriting import Rewriter

_MOST_INSPECTED = 2**20


def padding(b: Rewriter, root: Node) -> Node | None:
    canvas, x = b.args(root)
    if (fill := b.unbroadcast(canvas)).op != "scalar" or any(step != 1 for _, _, step in root.detail):
        return None
    pads = [(start, size - start - count) for (start, count, _), size in zip(root.detail, root.shape)]
    return whole_ops.pad(b, x, pads, fill.detail)


def counted_axis(b: Builder, index: Node, size: int) -> int | None:
    """The axis of a gather's result along which `index` counts from 0 to `size`, if that is all that it does."""
    source = b.nodes[index.args[0]] if index.op == "reshape" else index
    return index.shape.index(size) if source.op == "iota" and source.size == size and size in index.shape else None


def picked_axis(b: Builder, gather: Node) -> int | None:
    """The axis, if the gather is a ``take_along_axis``."""
    x, *indices = (b.nodes[name] for name in gather.args)
    picked = [
        axis
        for axis, (index, size) in enumerate(zip(indices, x.shape))
        if gather.shape[axis : axis + 1] != (size,) or (size > 1 and counted_axis(b, index, size) != axis)
    ]
    return picked[0] if len(picked) == 1 and len(gather.shape) == len(x.shape) else None


def _flat_index(b: Rewriter, indices: Sequence[Node], sizes: Sequence[int]) -> Node:
    long = [(index, size) for index, size in zip(indices, sizes) if size > 1] or [(indices[0], 1)]
    if len(long) == 1:
        return long[0][0]
    flat = b.scalar(0, "int64")
    for index, size in long:
        index, length = b.cast(index, "int64"), b.scalar(size, "int64")
        is_negative = b.map("less", [index, b.scalar(0, "int64")], "bool")
        index = b.map("where", [is_negative, b.map("add", [index, length]), index])
        flat = b.map("add", [b.map("multiply", [flat, length]), index])
    return flat


def gather(b: Rewriter, root: Node) -> Node | None:
    """A view, or a look-up of rows. One that picks along the last axis is left, since it has a kernel of its own."""
    x, *indices = b.args(root)
    if root.size == x.size <= _MOST_INSPECTED:
        values = [found for index in indices if (found := b.value(index)) is not None]
        if len(values) == len(indices) and np.array_equal(
            np.ravel_multi_index(values, x.shape, "wrap").ravel(), np.arange(x.size)
        ):
            return b.reshape(x, root.shape)
    leading, outer = len(x.shape), len(root.shape)  # the axes of x that pick a row, and those of the result that do
    while leading > 1:
        size = x.shape[leading - 1]
        axis = counted_axis(b, indices[leading - 1], size) if size > 1 else outer
        if axis is None or math.prod(root.shape[axis:outer]) != size:
            break
        if any(math.prod(index.shape[axis:]) > 1 for index in indices[: leading - 1]):
            break
        leading, outer = leading - 1, axis
    row = math.prod(x.shape[leading:])
    if row == 1 and picked_axis(b, root) is not None:
        return None
    flat = b.broadcast(
        _flat_index(b, indices[:leading], x.shape), (*root.shape[:outer], *(1,) * (len(root.shape) - outer))
    )
    rows = whole_ops.embedding(b, b.reshape(x, (x.size // row, row)), b.reshape(flat, (flat.size,)))
    return b.reshape(rows, root.shape)


def scatter(b: Rewriter, root: Node) -> Node | None:
    x, *indices, values = b.args(root)
    if len(indices) == 1:
        return None
    row = x.shape[len(indices) :]
    flat = b.broadcast(_flat_index(b, indices, x.shape), values.shape[: len(values.shape) - len(row)])
    table = b.reshape(x, (x.size // math.prod(row), *row))
    return b.reshape(whole_ops.scatter(b, table, [flat], values, root.detail), x.shape)
