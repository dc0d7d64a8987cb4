"""Spells functions that have no instruction with those that do."""

from __future__ import annotations

from tilekit.model.node import Node
from tilekit.model.recognise.rewriting import Rewriter


def by_power_of_two(b: Rewriter, root: Node) -> Node | None:
    """An integer's quotient is a shift, and its remainder a mask."""
    x, divisor = b.args(root)
    if "int" not in root.dtype or divisor.op != "scalar" or divisor.detail < 1 or divisor.detail.bit_count() != 1:
        return None
    if root.op == "remainder":
        return b.map("bitwise_and", [x, b.scalar(divisor.detail - 1, root.dtype)])
    return b.map("right_shift", [x, b.scalar(divisor.detail.bit_length() - 1, root.dtype)])
