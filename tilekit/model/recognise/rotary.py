"""Finds rotary embeddings, on halves or on interleaved pairs, in the two ways that they are written.

One is ``x * cos + rotate(x) * sin``, with tables as wide as x. The other joins ``first * cos - second * sin`` and
``second * cos + first * sin``.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.meaning import is_elementwise
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.rewriting import Rewriter


class _Side(NamedTuple):
    """The first (0) or the second (1) of each pair along the last axis of `x`."""

    x: str
    interleaved: bool
    which: int


def _unreshaped(b: Rewriter, node: Node) -> Node:
    return b.args(node)[0] if node.op == "reshape" else node


def _side(b: Rewriter, node: Node) -> _Side | None:
    part = _unreshaped(b, node)
    if part.op != "slice":
        return None
    (source,) = b.args(part)
    if part.shape[:-1] != source.shape[:-1] or any(step != 1 for _, _, step in part.detail[:-1]):
        return None
    (start, count, step), length = part.detail[-1], source.shape[-1]
    if length == 2 and source.op == "reshape" and b.args(source)[0].shape[-1:] == (2 * source.shape[-2],):
        return _Side(source.args[0], True, start) if count == 1 else None  # pairs were given an axis of their own
    if 2 * count == length and (start, step) in ((0, 1), (count, 1), (0, 2), (1, 2)):
        return _Side(source.name, step == 2, int(start > 0))
    return None


def _signed(b: Rewriter, node: Node) -> tuple[int, Node]:
    inner = _unreshaped(b, node)
    if inner.op == "negative":
        return -1, b.args(inner)[0]
    if inner.op == "multiply":
        for x, factor in b.either_way(inner):
            if (factor.op, factor.detail) == ("scalar", -1):
                return -1, x
    return 1, node


def _joins_as(joined: Node, x: Node, interleaved: bool) -> bool:
    """Whether a concatenation of two puts them where the sides of `x` lie."""
    last = (x.shape[-1] // 2, 2) if interleaved else x.shape[-1:]
    return joined.detail == len(joined.shape) - 1 and joined.shape == (*x.shape[:-1], *last)


def _half_table(b: Rewriter, table: Node, interleaved: bool, depth: int = 6) -> Node | None:
    """One value for each pair, if both of a pair are sure to have the same."""
    if table.op == "scalar":
        return table
    half, args = (*table.shape[:-1], table.shape[-1] // 2), b.args(table)
    if table.op == "concat" and not interleaved and table.detail == len(half) - 1 and args == args[:1] * 2:
        return args[0]
    keeps_rows = table.op in ("reshape", "broadcast") and args[0].shape[-1:] == table.shape[-1:]
    if depth and (keeps_rows or is_elementwise(table)) and all(arg.shape[-1:] != (1,) for arg in args):
        halves = [found for arg in args if (found := _half_table(b, arg, interleaved, depth - 1))]
        if len(halves) == len(args):
            key = "half", table.name, interleaved
            return b.remembered.setdefault(key, b.add(table.op, halves, half, table.dtype))
    if (values := b.value(table)) is None:
        return None
    first, second = (values[..., ::2], values[..., 1::2]) if interleaved else np.split(values, 2, -1)
    spans = [(0, size, 1) for size in half[:-1]] + [(0, half[-1], 1 + interleaved)]
    return b.slice(table, spans) if np.array_equal(first, second) else None


def _rope(b: Rewriter, x: Node, tables: list[Node], interleaved: bool) -> Node | None:
    widths = {each.shape[-1:] for each in tables}
    if not is_float(x.dtype) or widths not in ({x.shape[-1:]}, {(x.shape[-1] // 2,)}):
        return None
    if widths == {x.shape[-1:]}:
        halves = [found for each in tables if (found := _half_table(b, each, interleaved))]
        tables = halves if len(halves) == 2 else tables
    rank = len(x.shape)
    if rank > 2 and x.shape[-3] > 1 and all(each.shape[-3:] == (x.shape[-3], 1, x.shape[-1] // 2) for each in tables):
        order = [*range(rank - 3), rank - 2, rank - 3, rank - 1]  # the kernel has heads before positions
        cos, sin = (b.reshape(each, (*each.shape[:-3], 1, x.shape[-3], each.shape[-1])) for each in tables)
        return b.transpose(whole_ops.rope(b, b.transpose(x, order), cos, sin, interleaved), order)
    return whole_ops.rope(b, x, tables[0], tables[1], interleaved)


def rotation_added(b: Rewriter, root: Node) -> Node | None:
    for plain, turned in b.either_way(root):
        if (plain.op, turned.op) != ("multiply", "multiply"):
            return None
        for rotation, sin in b.either_way(turned):
            joined = _unreshaped(b, rotation)
            if joined.op != "concat" or len(joined.args) != 2 or rotation.shape != root.shape:
                continue
            sign, negated = _signed(b, b.args(joined)[0])
            second, first = _side(b, negated), _side(b, b.args(joined)[1])
            if sign > 0 or not first or first.which or second != first._replace(which=1):
                continue
            for x, cos in b.either_way(plain):
                if (x.name, x.shape, x.dtype) == (first.x, root.shape, root.dtype) and _joins_as(
                    joined, x, first.interleaved
                ):
                    return _rope(b, x, [cos, sin], first.interleaved)
    return None


def _terms(b: Rewriter, node: Node) -> dict[tuple[_Side, int], Node]:
    """A sum of two products as the table that multiplies each side, with that product's sign."""
    total = _unreshaped(b, node)
    found = {}
    if total.op in ("add", "subtract"):
        for arg, outer in zip(b.args(total), (1, 1 if total.op == "add" else -1)):
            sign, product = _signed(b, arg)
            for factor, table in b.either_way(product) if product.op == "multiply" else ():
                inner, factor = _signed(b, factor)
                side = _side(b, factor)
                if side and total.shape == factor.shape == (
                    *b.nodes[side.x].shape[:-1],
                    b.nodes[side.x].shape[-1] // 2,
                ):
                    found[side, outer * sign * inner] = table
    return found


def _same(b: Rewriter, one: Node, other: Node) -> bool:
    """Whether the two are one tensor, or the same view or function of one."""
    if one is other or not one.args:
        return one is other
    alike = (one.op, one.shape, one.dtype, one.detail, len(one.args)) == (
        other.op,
        other.shape,
        other.dtype,
        other.detail,
        1,
    )
    return alike and _same(b, b.args(one)[0], b.args(other)[0])


def halves_joined(b: Rewriter, root: Node) -> Node | None:
    if len(root.args) != 2:
        return None
    low, high = (_terms(b, arg) for arg in b.args(root))
    for first in (side for side, _ in low if not side.which):
        second, x = first._replace(which=1), b.nodes[first.x]
        if {(first, 1), (second, -1)} <= low.keys() and {(second, 1), (first, 1)} <= high.keys():
            cos, sin = low[first, 1], low[second, -1]
            if x.dtype != root.dtype or not _same(b, cos, high[second, 1]) or not _same(b, sin, high[first, 1]):
                continue
            interleaved = first.interleaved
            if interleaved and _joins_as(root, x, False):  # pairs go in and halves come out
                x, interleaved = (
                    b.reshape(b.swap_last(b.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2))), x.shape),
                    False,
                )
            if _joins_as(root, x, interleaved) and (rotated := _rope(b, x, [cos, sin], interleaved)):
                return b.reshape(rotated, root.shape)
    return None
