"""The handles that a description works with: spans of an axis, and tiles of tensors and buffers."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.kernel.buffer import shape_of
from tilekit.kernel.expr import Expr, Term, ceildiv, difference, names_in, product, where
from tilekit.kernel.formula import Arithmetic
from tilekit.kernel.ir import NEW_AXIS, SUB_CORE, View

_POSITIONS = (".index", ".size", ".start", ".group", ".sub_core")


def moving(*terms: Term) -> frozenset[str]:
    """The variables in these terms that change while a kernel runs."""
    return frozenset(name for name in names_in(*terms) if name.endswith(_POSITIONS) and not name.startswith("size."))


@dataclass(frozen=True)
class Span:
    """`size` elements of an axis, `step` apart from `start`. ``k.deal`` and ``k.loop`` give them.

    Add a number to shift a span, and multiply it to scale its start and size.

    Attributes
    ----------
    start, size : number or expression
    upper : number or expression
        An upper bound on the size, which buffers are allocated for. It may mention keys, but no loop.
    nonempty : bool
        Whether the size is never 0.
    step : int
    index, group : expression
        The number of the loop's trip and, in a ragged grid, of its group.

    Examples
    --------
    >>> import tilekit as tk
    >>> window = (tk.Span(8, 4, 4) * 2 - 1).window(3)
    >>> window.start, window.size
    (15, 10)
    """

    start: Term
    size: Term
    upper: Term
    nonempty: bool = True
    step: int = 1
    _: dataclasses.KW_ONLY
    index: Term = 0
    group: Term = 0
    reach: Term | None = None  # the elements that all its trips cover together, if known
    loop: str = ""

    @staticmethod
    def of(extent: Span | Term) -> Span:
        """A span as it is, or a whole axis of that length."""
        if isinstance(extent, Span):
            return extent
        (size,) = shape_of("a loop or tile", (extent,))
        return Span(0, size, size, reach=size)

    @staticmethod
    def either(test: Term, first: Span, second: Span) -> Span:
        """The first span for tilings where `test` holds, else the second."""
        pairs = ((first.start, second.start), (first.size, second.size), (first.upper, second.upper))
        start, size, upper = (where(test, *pair) for pair in pairs)
        reach = first.reach if first.reach == second.reach else None
        return Span(start, size, upper, first.nonempty and second.nonempty, reach=reach)

    def __add__(self, offset: Term) -> Span:
        return dataclasses.replace(self, start=self.start + offset, reach=None if moving(offset) else self.reach)

    def __sub__(self, offset: Term) -> Span:
        return dataclasses.replace(self, start=self.start - offset, reach=None if moving(offset) else self.reach)

    def __mul__(self, factor: Term) -> Span:
        reach = None if self.reach is None else self.reach * factor
        return Span(self.start * factor, self.size * factor, self.upper * factor, self.nonempty, reach=reach)

    __radd__, __rmul__ = __add__, __mul__

    def window(self, width: Term, stride: Term = 1) -> Span:
        """The elements under windows of `width` that start `stride` apart, one for each element of this span."""
        size, upper = (count * stride + (width - stride) for count in (self.size, self.upper))
        return Span(self.start * stride, size, upper, self.nonempty)

    def within(self, room: Term) -> Span:
        """The same elements, with buffers for them allocated at `room`."""
        return dataclasses.replace(self, upper=room)


ONE = Span(0, 1, 1, reach=1)


@dataclass(frozen=True, eq=False, repr=False)
class Tile(Arithmetic):
    """Part of a tensor or buffer. Arithmetic on tiles builds a formula.

    Index it as an array: with spans, slices, numbers, ``...`` and None. A span that was cut from the tile's own keeps
    its place, in whichever memory the tile now lies; all else counts from the start of the tile. A tile of integers
    in UB chooses rows of a tensor.
    """

    view: View
    spans: tuple[Span, ...]
    entire: bool = False  # a write to it leaves nothing in the buffer that is still wanted
    chosen_by: Tile | None = None

    __hash__ = object.__hash__

    @property
    def dtype(self) -> str:
        return self.view.dtype

    @property
    def shape(self) -> tuple[Term, ...]:
        return tuple(span.size for span in self.spans)

    @property
    def T(self) -> Tile:
        return self.transpose()

    def transpose(self, *axes: Any) -> Tile:
        """The tile with its axes in another order, by default reversed. Nothing moves until a stage uses it."""
        rank = len(self.spans)
        given = (axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes) or range(rank)[::-1]
        order = [whole("Each axis of a transpose", axis, -rank, rank - 1) % rank for axis in given]
        if sorted(order) != list(range(rank)):
            raise TilekitError(f"{self.view.name} has {rank} axes here, and {tuple(given)} is no order of them.")
        view = dataclasses.replace(self.view, axes=tuple(self.view.axes[axis] for axis in order))
        return dataclasses.replace(self, view=view, spans=tuple(self.spans[axis] for axis in order))

    def padded(self, fill: float = 0) -> Tile:
        """A tensor in GM that reads as `fill` outside its bounds, for windows that overhang its edges."""
        return dataclasses.replace(self, view=dataclasses.replace(self.view, pad=fill))

    def refill(self, *shape: Span | Term) -> Tile:
        """A buffer's next slot, as an empty tile of this shape. So tiles of several shapes take turns in one buffer."""
        view, spans = self.view, tuple(map(Span.of, shape))
        if len(spans) != len(view.shape):
            raise TilekitError(f"{view.name} has {len(view.shape)} axes, but is refilled with {len(spans)}.")
        return whole_tile(view.name, view.memory, view.dtype, spans, view.shape, view.layout)

    def reshape(self, *shape: Any) -> Tile:
        """A whole tensor in GM, seen in another shape."""
        view, sizes = self.view, shape_of(self.view.name, shape[0] if len(shape) == 1 else shape)
        counts = product(sizes), product(view.shape)
        unequal = not names_in(*counts) and counts[0] != counts[1]
        if view.memory != "GM" or view.size != view.shape or view.axes != tuple(range(len(view.shape))) or unequal:
            raise TilekitError(f"Only a whole tensor in GM can be reshaped, to as many elements: {view.name} cannot.")
        return whole_tile(view.name, "GM", view.dtype, tuple(map(Span.of, sizes)), layout=view.layout)

    def __getitem__(self, index: Any) -> Tile:
        view, items = self.view, self._spelled_out(index)
        start, size, upper, step, reach = map(list, (view.start, view.size, view.upper, view.step, view.reach))
        own = iter(zip(view.axes, self.spans))
        kept: list[tuple[int, Span]] = []
        entire, chosen_by = self.entire, self.chosen_by
        for item in items:
            axis, span = (NEW_AXIS, ONE) if item is None else next(own)
            offset: Term
            if isinstance(item, Tile):
                chosen_by, item = self._rows_chosen(item, axis), Span(0, item.spans[0].size, item.spans[0].upper)
                offset, part = 0, chosen_by.spans[0]
            elif item is None or (isinstance(item, slice) and item == slice(None)):
                kept.append((axis, span))
                continue
            else:
                offset, part = self._part(span, item)
            if axis != NEW_AXIS:
                # A cube core's vector cores write their shares of a tile together.
                shared = SUB_CORE.names <= names_in(offset) and moving(offset) <= SUB_CORE.names | moving(span.size)
                entire = entire and (shared or (offset == 0 and part.size == span.size))
                start[axis] += offset * step[axis]
                size[axis], upper[axis], step[axis] = part.size, part.upper, step[axis] * part.step
                reach[axis] = reach[axis] if part.reach is None or moving(view.start[axis]) else part.reach
            if isinstance(item, Span | slice):
                kept.append((axis, dataclasses.replace(part, step=1)))
        fields: Any = dict(
            zip(("start", "size", "upper", "step", "reach"), map(tuple, (start, size, upper, step, reach)))
        )
        narrowed = dataclasses.replace(
            view, **fields, axes=tuple(axis for axis, _ in kept), indirect=chosen_by is not None
        )
        return Tile(narrowed, tuple(span for _, span in kept), entire, chosen_by)

    def _spelled_out(self, index: Any) -> list[Any]:
        """The index with an item for each axis."""
        items = list(index) if isinstance(index, tuple) else [index]
        given = sum(item is not None and item is not ... for item in items)
        dots = [place for place, item in enumerate(items) if item is ...]
        if given > len(self.spans) or len(dots) > 1:
            raise TilekitError(f"{self.view.name} has {len(self.spans)} axes here, but is given {given} indices.")
        place = dots[0] if dots else len(items)
        return [*items[:place], *[slice(None)] * (len(self.spans) - given), *items[place + 1 :]]

    def _rows_chosen(self, rows: Tile, axis: int) -> Tile:
        if (
            axis != 0
            or self.view.memory != "GM"
            or rows.view.memory != "UB"
            or len(rows.spans) != 1
            or "int" not in rows.dtype
        ):
            raise TilekitError(
                f"Only the first axis of a tensor in GM is indexed with a tile, which is one row of integers in UB. "
                f"{rows.view.name!r} cannot index {self.view.name!r} so."
            )
        return rows

    def _part(self, span: Span, item: Any) -> tuple[Term, Span]:
        """How far into `span` an index starts, and the span that it stands for."""
        if isinstance(item, Span):
            return self._offset(span, item), item
        if isinstance(item, Expr | int | np.integer) and not isinstance(item, bool):
            offset = _from_start(item, span.size)
            if not isinstance(span.upper, int) or not isinstance(offset, int) or 0 <= offset < span.upper:
                return offset, Span(0, 1, 1, reach=None if isinstance(offset, Expr) else 1)
        if isinstance(item, slice) and (item.step is None or (isinstance(item.step, int) and item.step > 0)):
            first = 0 if item.start is None else _from_start(item.start, span.size)
            last = span.size if item.stop is None else _from_start(item.stop, span.size)
            if isinstance(last, int) and isinstance(span.size, int):
                last = min(last, span.size)
            length, stride = difference(last, first), item.step or 1
            room = difference(span.upper, 0 if moving(first) else first) if moving(length) else length
            if not any(isinstance(end, int) and end < 0 for end in (first, length - 1)):
                size, upper = ceildiv(length, stride), ceildiv(room, stride)
                return first, Span(0, size, upper, step=stride, reach=None if moving(first, last) else size)
        raise TilekitError(
            f"{self.view.name} cannot be indexed with {item!r:.60} on an axis of {span.upper}. Use a loop's span, "
            "a number within the axis, or a slice such as 0:64 or ::2 that is not empty."
        )

    def _offset(self, span: Span, item: Span) -> Term:
        own, given = moving(span.start), moving(item.start)
        if own and own.isdisjoint(given):
            return item.start
        if not own <= given:
            raise TilekitError(
                f"{self.view.name} is indexed with a span that is neither a part of its own nor unrelated to it. "
                "Loop over the span that the tile was cut with, or over its size."
            )
        sliced = not own and span.size not in self.view.shape and self.view.memory == "GM" and self.view.pad is None
        if sliced and isinstance(span.size, int) and isinstance(item.reach, int) and item.reach > span.size:
            raise TilekitError(
                f"{span.size} elements of {self.view.name} are indexed over {item.reach}. Loop over fewer."
            )
        return difference(item.start, span.start)

    def __repr__(self) -> str:
        return f"<Tile of {self.view.name} in {self.view.memory}: {self.view.tile}>"


def _from_start(position: Any, length: Term) -> Term:
    if isinstance(position, Expr):
        return position
    return whole("An index", position, -(2**40)) + (length if position < 0 else 0)


def whole_tile(
    name: str, memory: str, dtype: str, spans: tuple[Span, ...], shape: Any = None, layout: str = "ND"
) -> Tile:
    """The tile that starts at the first element of a tensor or buffer."""
    size, upper, rank = tuple(span.size for span in spans), tuple(span.upper for span in spans), len(spans)
    view = View(
        name, memory, dtype, shape or upper, (0,) * rank, size, upper, (1,) * rank, upper, tuple(range(rank)), layout
    )
    return Tile(view, spans, entire=True)
