"""Puts reductions in the forms that have kernels."""

from __future__ import annotations

import math

from tilekit.model.node import Node
from tilekit.model.recognise.rewriting import Rewriter

_ON_NUMBERS = {"logical_or": "maximum", "logical_and": "minimum", "maximum": "maximum", "minimum": "minimum"}


def of_truth_values(b: Rewriter, root: Node) -> Node | None:
    (x,), (function, axes) = b.args(root), root.detail
    if x.dtype != "bool" or function not in _ON_NUMBERS:
        return None
    if x.op == "equal" and b.args(x)[1].detail == -math.inf:  # PyTorch's guard on a softmax, which attention takes in
        return None
    extreme = b.reduce(_ON_NUMBERS[function], b.cast(x, "float16"), axes)
    return b.map("greater", [extreme, b.scalar(0, "float16")], "bool")
