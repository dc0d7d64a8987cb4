"""A tile as a Triton expression, and the changes of shape and dtype that stages need."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tilekit.export.triton import dtypes
from tilekit.hardware.dtypes import bits, widened
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import NEW_AXIS


@dataclass(frozen=True)
class Block:
    """`text` has the fixed `shape`, of which the first `sizes` elements count. The rest are junk unless `zeroed`.

    With no shape it is a scalar, and `number` is its value if that is known.
    """

    text: str
    dtype: str
    shape: tuple[int, ...] = ()
    sizes: tuple[Term, ...] = ()
    zeroed: bool = False
    number: float | None = None

    def to(self, dtype: str) -> Block:
        if self.number is not None:
            return constant(self.number, dtype)
        if self.shape or dtype == "bool":
            return dataclasses.replace(self, text=dtypes.converted(self.text, self.dtype, dtype), dtype=dtype)
        if dtype == self.dtype:  # a loop's variable is a plain int in the interpreter, and has no method `to`
            return self
        wide = widened(dtype)
        return Block(dtypes.converted(f"tl.cast({self.text}, {dtypes.in_triton(wide)})", wide, dtype), dtype)

    def narrowed(self, axis: int) -> Block:
        """The block with only its first element along an axis."""
        if self.shape[axis] == 1:
            return self
        wide = self.to("int32" if bits(widened(self.dtype)) < 32 else widened(self.dtype))
        first = along(f"tl.arange(0, {self.shape[axis]}) == 0", axis, len(self.shape))
        text = dtypes.summed(f"tl.sum(tl.where({first}, {wide.text}, 0), {axis}, keep_dims=True)", wide.dtype)
        return Block(text, wide.dtype, replaced(self.shape, axis, 1), self.sizes).to(self.dtype)

    def arranged(self, own: Sequence[int], wanted: Sequence[int]) -> Block:
        """From one list of a buffer's axes to another. Of an axis that is left out, the first element is taken."""
        block, kept = self, [axis for axis in own if axis in wanted and axis != NEW_AXIS]
        for place in (place for place, axis in enumerate(own) if axis not in kept):
            block = block.narrowed(place)
        lengths, sizes = dict(zip(own, block.shape)), dict(zip(own, block.sizes))
        shape = tuple(lengths[axis] if axis in kept else 1 for axis in wanted)
        text, order = block.text, [kept.index(axis) for axis in wanted if axis in kept]
        if order != sorted(order):
            text = text if len(kept) == len(own) else f"tl.reshape({text}, {tuple(lengths[axis] for axis in kept)})"
            text = f"tl.trans({text})" if len(order) == 2 else f"tl.permute({text}, {tuple(order)})"
        elif len(kept) < len(own):
            text, kept = text if shape == block.shape else f"tl.reshape({text}, {shape})", list(wanted)
        if len(kept) < len(wanted):
            text = f"({text})[{', '.join(':' if axis in kept else 'None' for axis in wanted)}]"
        return Block(text, self.dtype, shape, tuple(sizes.get(axis, 1) for axis in wanted), block.zeroed)

    def fitted(self, shape: tuple[int, ...], dtype: str) -> Block:
        """The block with exactly this shape and dtype. Only an axis of one element changes its length."""
        if self.number is not None:
            return Block(dtypes.filled(shape, self.number, dtype), dtype, shape, shape)
        block, extra = self.to(dtype), len(shape) - len(self.shape)
        if not self.shape:
            wide = self.to(widened(dtype))
            return Block(f"tl.full({shape}, {wide.text}, {dtypes.in_triton(wide.dtype)})", wide.dtype, shape, shape).to(
                dtype
            )
        for axis, length in enumerate(self.shape):
            block = block if length == shape[axis + extra] else block.narrowed(axis)
        if block.shape == shape:
            return block
        text = f"({block.text})[{', '.join(['None'] * extra + [':'] * len(self.shape))}]" if extra else block.text
        text = text if (1,) * extra + block.shape == shape else f"tl.broadcast_to({text}, {shape})"
        return Block(text, dtype, shape, (1,) * extra + block.sizes)


def constant(number: float, dtype: str) -> Block:
    return Block(dtypes.literal(number, dtype), dtype, number=number)


def replaced(items: tuple, axis: int, item: Term) -> tuple:
    return (*items[:axis], item, *items[axis + 1 :])


def along(vector: str, axis: int, rank: int) -> str:
    """A vector, laid along one axis of a block."""
    if rank == 1:
        return f"({vector})"
    return f"({vector})[{', '.join(':' if place == axis else 'None' for place in range(rank))}]"
