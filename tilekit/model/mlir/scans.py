"""The running sums, products and extremes of torch-mlir's and IREE's ``scan``."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Statement
from tilekit.model.node import Node

SCANS = ("tm_tensor.scan", "iree_linalg_ext.scan")
_IN_NUMPY = {"add": "cumsum", "multiply": "cumprod"}


def scan_op(
    b: Builder, statement: Statement, args: Sequence[Node], body: Callable[[Sequence[Node]], list[Node]]
) -> list[Node]:
    """The scanned tensor, and the accumulator. Only an exclusive scan starts from the accumulator's value."""
    x, _, start = args
    axis = statement.attributes["dimension"]
    length = x.shape[axis]

    def part(whole: Node, first: int, count: int) -> Node:
        spans = [(0, size, 1) for size in whole.shape]
        return b.slice(whole, [*spans[:axis], (first, count, 1), *spans[axis + 1 :]])

    elements = [b.add("empty", (), (), x.dtype) for _ in range(2)]
    (step,) = body(elements)
    if step.op not in (*_IN_NUMPY, "maximum", "minimum") or set(step.args) != {each.name for each in elements}:
        raise ValueError("only a scan that adds, multiplies, or takes a maximum or minimum is known")
    if not statement.attributes["inclusive"]:
        first = b.reshape(start, part(x, 0, 1).shape)
        x = b.concat([first, part(x, 0, length - 1)], axis) if length > 1 else first
    if step.op in _IN_NUMPY:
        x = b.add("numpy", [x], x.shape, x.dtype, (_IN_NUMPY[step.op], (None,), (("axis", axis),)))
    else:
        for distance in (2**power for power in range((length - 1).bit_length())):
            joined = b.map(step.op, [part(x, 0, length - distance), part(x, distance, length - distance)])
            x = b.concat([part(x, 0, distance), joined], axis)
    return [x, b.reshape(part(x, length - 1, 1), start.shape) if length > 1 else start]
