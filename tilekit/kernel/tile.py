"""The handles that a description works with: spans of an axis, and tiles of tensors and buffers."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from tilekit.errors import TilekitError
from tilekit.kernel.buffer import shape_of
from tilekit.kernel.expr import Expr, Term, names_in, product, where
from tilekit.kernel.formula import Arithmetic
from tilekit.kernel.ir import View


@dataclass(frozen=True)
class Span:
    """`size` elements of an axis from `start`. The size is never above `most`, nor 0 if the span is `sure`."""

    start: Term
    size: Term
    most: Term
    sure: bool = True

    @staticmethod
    def of(extent: Span | Term) -> Span:
        """A span as it is, or a whole axis of that length."""
        return extent if isinstance(extent, Span) else Span(0, *shape_of("a loop or tile", (extent,)) * 2)

    @staticmethod
    def either(test: Term, first: Span, second: Span) -> Span:
        """The first span for tilings where `test` holds, else the second."""
        fields = ((first.start, second.start), (first.size, second.size), (first.most, second.most))
        start, size, most = (where(test, *pair) for pair in fields)
        return Span(start, size, most, first.sure and second.sure)


ONE = Span(0, 1, 1)


@dataclass(frozen=True, eq=False, repr=False)
class Tile(Arithmetic):
    """Part of a tensor or buffer. Arithmetic on tiles builds a formula.

    Index it with spans, slices and whole numbers. Spans count from the start of the tensor, in whichever memory
    the tile now lies; slices and numbers count from the start of the tile.
    """

    view: View
    spans: tuple[Span, ...]

    __hash__ = object.__hash__

    @property
    def dtype(self) -> str:
        return self.view.dtype

    def __getitem__(self, index: Any) -> Tile:
        view, items = self.view, index if isinstance(index, tuple) else (index,)
        if len(items) > len(self.spans):
            raise TilekitError(f"{view.name} has {len(self.spans)} axes here, but is given {len(items)} indices.")
        start, size, most = list(view.start), list(view.size), list(view.most)
        kept: dict[int, Span] = {}
        for axis, span, item in zip(view.axes, self.spans, items + (slice(None),) * len(self.spans)):
            part = self._part(span, item)
            start[axis] += part.start - span.start
            size[axis], most[axis] = part.size, part.most
            if isinstance(item, Span | slice):
                kept[axis] = part
        narrowed = dataclasses.replace(view, start=tuple(start), size=tuple(size), most=tuple(most), axes=tuple(kept))
        return Tile(narrowed, tuple(kept.values()))

    def _part(self, span: Span, item: Any) -> Span:
        if isinstance(item, Span):
            return item
        if isinstance(item, Expr) or (isinstance(item, int) and item >= 0):
            return Span(span.start + item, 1, 1)
        if item == slice(None):
            return span
        if isinstance(item, slice) and item.step is None:
            first, last = (
                default if end is None else end for end, default in ((item.start, 0), (item.stop, span.size))
            )
            if not any(isinstance(end, int) and end < 0 for end in (first, last, last - first - 1)):
                moving = any("." in name for name in names_in(first, last))  # a loop's variable sets no fixed limit
                most = span.most if moving else (span.most if item.stop is None else last) - first
                return Span(span.start + first, last - first, most)
        raise TilekitError(
            f"{self.view.name} cannot be indexed with {item!r:.60}. Use a loop's span, a slice such as 0:64, "
            "or a number that is not negative."
        )

    def reshape(self, *shape: int) -> Tile:
        """A whole tensor in GM, seen in another shape."""
        view, sizes = self.view, shape_of(self.view.name, shape)
        if view.memory != "GM" or view.size != view.shape or product(sizes) != product(view.shape):
            raise TilekitError(f"Only a whole tensor in GM can be reshaped, to as many elements: {view.name} cannot.")
        return whole_tile(view.name, "GM", view.dtype, tuple(map(Span.of, sizes)), layout=view.layout)

    def __repr__(self) -> str:
        return f"<Tile of {self.view.name} in {self.view.memory}: {self.view.tile}>"


def whole_tile(
    name: str, memory: str, dtype: str, spans: tuple[Span, ...], shape: Any = None, layout: str = "ND"
) -> Tile:
    """The tile that starts at the first element of a tensor or buffer."""
    size, most = tuple(span.size for span in spans), tuple(span.most for span in spans)
    view = View(name, memory, dtype, shape or most, (0,) * len(spans), size, most, tuple(range(len(spans))), layout)
    return Tile(view, spans)
