"""Finds padding, and the gathers that are a view or a look-up of whole rows."""

from __future__ import annotations

import math

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.node import Node
from tilekit.model.recognise.rewriting import Rewriter

_MOST_INSPECTED = 2**20


def padding(b: Rewriter, root: Node) -> Node | None:
    canvas, x = b.args(root)
    fill = b.unbroadcast(canvas)
    if fill.op != "scalar" or any(step != 1 for _, _, step in root.detail):
        return None
    pads = [(start, size - start - count) for (start, count, _), size in zip(root.detail, root.shape)]
    return whole_ops.pad(b, x, pads, fill.detail)


def counted_axis(b: Rewriter, index: Node, size: int) -> int | None:
    """The axis of a gather's result along which `index` counts from 0 to `size`, if that is all that it does."""
    source = b.args(index)[0] if index.op == "reshape" else index
    return index.shape.index(size) if source.op == "iota" and source.size == size and size in index.shape else None


def gather(b: Rewriter, root: Node) -> Node | None:
    x, *indices = b.args(root)
    if root.size == x.size <= _MOST_INSPECTED:
        values = [found for index in indices if (found := b.value(index)) is not None]
        if (
            len(values) == len(indices)
            and (np.ravel_multi_index(values, x.shape, "wrap").ravel() == np.arange(x.size)).all()
        ):
            return b.reshape(x, root.shape)
    long = [(index, size) for index, size in zip(indices, x.shape) if size > 1]
    if not long:
        return None
    (picks, count), *others = long
    row_axes = [axis for axis, size in enumerate(root.shape) if size > 1 and picks.shape[axis:][:1] != (size,)]
    if [counted_axis(b, *each) for each in others] != row_axes or (
        row_axes and math.prod(picks.shape[row_axes[0] :]) > 1
    ):
        return None
    return b.reshape(
        whole_ops.embedding(b, b.reshape(x, (count, x.size // count)), b.reshape(picks, (picks.size,))), root.shape
    )
