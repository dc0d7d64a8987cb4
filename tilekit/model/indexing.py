"""Follows one element of a tensor back through reshapes, transposes, broadcasts and casts.

A position along an axis is a number written in `Digit`s of loop variables. A reshape only regroups the digits, so
two routes to one element end at the same node with the same digits, however they got there.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tilekit.model.builder import Builder
from tilekit.model.meaning import is_elementwise
from tilekit.model.node import VIEWS, Node, holds

COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "fmax", "fmin", "logical_and", "logical_or")
MAX_COMPARED_DEPTH = 40


class Digit(NamedTuple):
    """``variable // stride % size``."""

    variable: int
    stride: int
    size: int


Position = tuple[Digit, ...]  # most significant first; empty on an axis of length 1
Index = tuple[Position, ...]


class Element(NamedTuple):
    """``node[index]``."""

    node: Node
    at: Index

    def varies_with(self, position: Position) -> bool:
        """Whether the index shares a digit with `position`."""
        return any(overlap(mine, other) for mine in itertools.chain(*self.at) for other in position)


def overlap(one: Digit, other: Digit) -> bool:
    """Whether the two digits have a part in common."""
    low, high = max(one.stride, other.stride), min(one.stride * one.size, other.stride * other.size)
    return one.variable == other.variable and low < high


def whole_axis(variable: int, size: int) -> Position:
    """The position that one variable gives on an axis of `size`."""
    return (Digit(variable, 1, size),) if size > 1 else ()


def any_element(node: Node) -> Element:
    """The element whose position on axis `i` is variable `i`."""
    return Element(node, tuple(whole_axis(axis, size) for axis, size in enumerate(node.shape)))


def extent(position: Position) -> int:
    """How many values `position` takes."""
    return math.prod(digit.size for digit in position)


def joined(positions: Iterable[Position]) -> Position:
    """The position on several axes laid end to end, with neighbouring digits of one variable merged."""
    digits: list[Digit] = []
    for digit in itertools.chain(*positions):
        if digits and digits[-1][:2] == (digit.variable, digit.stride * digit.size):
            digit = digit._replace(size=digits.pop().size * digit.size)
        digits.append(digit)
    return tuple(digits)


def split(position: Position, shape: Sequence[int]) -> Index | None:
    """`position` as an index into `shape`, or None if the sizes cut across its digits."""
    digits = list(position)
    index: list[Position] = []
    for size in reversed(shape):
        taken: list[Digit] = []
        while size > 1 and digits:
            digit = digits.pop()
            if size % digit.size:
                if digit.size % size:
                    return None
                digits.append(Digit(digit.variable, digit.stride * size, digit.size // size))
                digit = digit._replace(size=size)
            taken.insert(0, digit)
            size //= digit.size
        if size > 1:
            return None
        index.insert(0, tuple(taken))
    return None if digits else tuple(index)


class Follower:
    """Answers questions about the elements of one model's nodes."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes
        self._compared: dict[tuple[str, Index, str, Index], bool] = {}

    def operand(self, element: Element, number: int = 0) -> Element:
        """The element of an elementwise op's argument that `element` is computed from."""
        arg = self.nodes[element.node.args[number]]
        return Element(arg, tuple(position if size > 1 else () for position, size in zip(element.at, arg.shape)))

    def operands(self, element: Element, precision: str | None = None) -> list[Element]:
        """The `source` of each argument of an elementwise op."""
        return [self.source(self.operand(element, number), precision) for number in range(len(element.node.args))]

    def behind_view(self, element: Element) -> Element | None:
        """The same element in the argument of a view."""
        node, arg = element.node, self.nodes[element.node.args[0]]
        if node.op == "transpose":
            return Element(arg, tuple(element.at[node.detail.index(axis)] for axis in range(len(arg.shape))))
        if node.op == "broadcast":
            return self.operand(element)
        index = split(joined(element.at), arg.shape)
        return None if index is None else Element(arg, index)

    def source(self, element: Element, precision: str | None = None) -> Element:
        """Where `element` is computed: behind views, exact casts, and casts that keep at least `precision`."""
        while True:
            node = element.node
            if node.op in VIEWS and (behind := self.behind_view(element)):
                element = behind
            elif node.op == "cast" and self._keeps(node, precision):
                element = self.operand(element)
            else:
                return element

    def _keeps(self, cast: Node, precision: str | None) -> bool:
        before = self.nodes[cast.args[0]].dtype
        return holds(cast.dtype, before) or (holds(before, cast.dtype) and holds(cast.dtype, precision or before))

    def reduced(self, element: Element, position: Position) -> Element | None:
        """The term of a reduction at `position` on its axes, or None if they have another length."""
        arg, axes = self.nodes[element.node.args[0]], element.node.detail[1]
        parts = split(position, [arg.shape[axis] for axis in axes])
        if parts is None:
            return None
        inside = dict(zip(axes, parts))
        return Element(arg, tuple(inside.get(axis, outside) for axis, outside in enumerate(element.at)))

    def varies(self, element: Element, position: Position, depth: int = 4) -> bool:
        """Whether `element` may change with `position`."""
        element = self.source(element)
        if depth and is_elementwise(element.node) and element.varies_with(position):
            return any(self.varies(arg, position, depth - 1) for arg in self.operands(element))
        return element.varies_with(position)

    def same(self, one: Element, other: Element, depth: int = 0) -> bool:
        """Whether the two are certain to be equal: one element, or the same computation done twice."""
        one, other = self.source(one), self.source(other)
        if one.node.name == other.node.name and one.at == other.at:
            return True
        if one.node.op != other.node.op or depth > MAX_COMPARED_DEPTH:
            return False
        key = (one.node.name, one.at, other.node.name, other.at)
        if key not in self._compared:
            self._compared[key] = self._same_computation(one, other, depth + 1)
        return self._compared[key]

    def _same_computation(self, one: Element, other: Element, depth: int) -> bool:
        first, second = one.node, other.node
        if first.op == "scalar":
            return repr(first.detail) == repr(second.detail)
        if first.dtype != second.dtype or first.op in ("input", "weight", "empty"):
            return False
        if is_elementwise(first):
            mine, theirs = self.operands(one), self.operands(other)
            orders = [theirs, theirs[::-1]] if first.op in COMMUTATIVE else [theirs]
            return any(all(self.same(a, b, depth) for a, b in zip(mine, order)) for order in orders)
        if first.op == "reduce" and first.detail[0] == second.detail[0]:
            used = [digit.variable for digit in itertools.chain(*one.at, *other.at)]
            position = whole_axis(max(used, default=0) + 1, self.nodes[first.args[0]].size // first.size)
            left, right = self.reduced(one, position), self.reduced(other, position)
            return bool(left and right and self.same(left, right, depth))
        alike = (first.shape, first.detail, one.at, len(first.args)) == (
            second.shape,
            second.detail,
            other.at,
            len(second.args),
        )
        pairs = [(self.nodes[a], self.nodes[b]) for a, b in zip(first.args, second.args)]
        return alike and all(a.shape == b.shape and self.same(any_element(a), any_element(b), depth) for a, b in pairs)


def finest(*indices: Index) -> list[Index] | None:
    """The indices with their digits cut wherever any of them cuts, or None if the cuts do not nest."""
    cuts: dict[int, set[int]] = {}
    for digit in (digit for index in indices for position in index for digit in position):
        cuts.setdefault(digit.variable, set()).update((digit.stride, digit.stride * digit.size))
    atoms: dict[int, list[Digit]] = {}
    for variable, points in cuts.items():
        pairs = list(itertools.pairwise(sorted(points)))
        if any(high % low for low, high in pairs):
            return None
        atoms[variable] = [Digit(variable, low, high // low) for low, high in reversed(pairs)]

    def cut(position: Position) -> Position:
        return tuple(atom for digit in position for atom in atoms[digit.variable] if overlap(atom, digit))

    return [tuple(map(cut, index)) for index in indices]


def laid_out(builder: Builder, element: Element, layout: Index) -> Node:
    """The tensor that holds `element` at the index `layout`. The two must have a `finest` form."""
    own, wanted = ([atom for position in index for atom in position] for index in finest(element.at, layout) or ())
    node = builder.reshape(element.node, [atom.size for atom in own])
    node = builder.broadcast(builder.arrange(node, own, wanted), [atom.size for atom in wanted])
    return builder.reshape(node, [extent(position) for position in layout])
