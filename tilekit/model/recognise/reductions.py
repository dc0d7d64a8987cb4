"""Puts reductions in the forms that have kernels: of numbers, and along neighbouring axes."""

from __future__ import annotations

import math

from tilekit.hardware.dtypes import widened
from tilekit.model.node import Node
from tilekit.model.recognise.rewriting import Rewriter

_ON_NUMBERS = {"logical_or": "maximum", "logical_and": "minimum", "maximum": "maximum", "minimum": "minimum"}


def of_one_element(b: Rewriter, root: Node) -> Node | None:
    (x,) = b.args(root)
    return x if (x.shape, x.dtype) == (root.shape, root.dtype) else None


def of_truth_values(b: Rewriter, root: Node) -> Node | None:
    (x,), (function, axes) = b.args(root), root.detail
    if x.dtype != "bool" or function not in _ON_NUMBERS:
        return None
    if x.op == "equal" and b.args(x)[1].detail == -math.inf:  # PyTorch's guard on a softmax, which attention takes in
        return None
    extreme = b.reduce(_ON_NUMBERS[function], b.cast(x, "float16"), axes)
    return b.map("greater", [extreme, b.scalar(0, "float16")], "bool")


def in_turns(b: Rewriter, root: Node) -> Node | None:
    """The last run of neighbouring axes first, and then the others."""
    (x,), (function, axes) = b.args(root), root.detail
    kept = [axis for axis in range(axes[0], axes[-1]) if axis not in axes and x.shape[axis] > 1] if axes else []
    if not kept or function not in ("add", "maximum", "minimum"):
        return None
    wide = b.cast(x, widened(x.dtype)) if function == "add" else x
    inner = b.reduce(function, wide, [axis for axis in axes if axis > kept[-1]])
    outer = b.reduce(function, inner, [axis for axis in axes if axis < kept[-1]])
    return b.cast(in_turns(b, outer) or outer, root.dtype)
