"""The addresses and masks of a block in GM."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilekit.export.triton import dtypes
from tilekit.export.triton.blocks import Block, along
from tilekit.export.triton.bounds import Bounds
from tilekit.export.triton.indices import Indices
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import NEW_AXIS, View

INT32_ELEMENTS = 2**31  # from here on, offsets need 64 bits


class Access(NamedTuple):
    """What to add to a tensor's pointer, and the conditions under which an element is touched."""

    offsets: list[str]
    masks: list[str]

    def guarded(self) -> Access:
        """With masked elements at the tensor's start. Under a mask that is no rectangle, the compiler reads them."""
        return Access([f"tl.where({' & '.join(self.masks)}, {' + '.join(self.offsets)}, 0)"], self.masks)


def clamped(places: Block, length: str) -> Block:
    """Indices that come from data, counted from the end if negative, and kept inside their axis."""
    last = str(int(length) - 1) if length.isdigit() else f"{length} - 1"
    if not places.dtype.startswith("u"):
        wide = places.to("int64" if places.dtype == "int64" else "int32")
        places = dataclasses.replace(wide, text=f"tl.where({wide.text} < 0, {wide.text} + ({length}), {wide.text})")
    if math.prod(places.shape) > 1:
        return dataclasses.replace(places, text=f"tl.minimum(tl.maximum({places.text}, 0), {last})")
    # The compiler takes one such index only as a scalar, and cannot reduce a computed block of one element.
    scalar = dtypes.summed(f"tl.sum(tl.where(tl.arange(0, 2) == 0, {places.text}, 0))", places.dtype)
    first = along("tl.arange(0, 1)", 0, len(places.shape))
    return dataclasses.replace(places, text=f"tl.minimum(tl.maximum({scalar}, 0), {last}) + {first}")


def access(
    view: View,
    shape: Sequence[int],
    block: Sequence[int],
    indices: Indices,
    bounds: Bounds,
    chosen: Mapping[int, str] | None = None,
) -> Access:
    """For a view of an array of `shape`. Along the axes in `chosen`, blocks of integers say which elements it takes."""
    chosen, wide = chosen or {}, math.prod(shape) >= INT32_ELEMENTS
    base: Term = 0
    offsets, masks = [], []
    for axis, (start, size, step) in enumerate(zip(view.start, view.size, view.step)):
        stride, vector, rest = math.prod(shape[axis + 1 :]), "", start
        if axis in chosen:
            vector = f"({chosen[axis]})" + f" * {step}" * (step > 1)
        elif axis in view.axes:
            place = view.axes.index(axis)
            vector, rest = indices.offsets(start, block[place], step)
            vector = along(vector, place, len(block)) if block[place] > 1 or math.prod(block) == 1 else ""
            if mask := indices.mask(size, block[place]):
                masks.append(along(mask, place, len(block)))
        if view.pad is not None:
            position = " + ".join(filter(None, [vector, indices.text(rest) * (rest != 0)])) or "0"
            masks += [f"({position} >= 0)"] * (bounds.lower(start) < 0)
            masks += [f"({position} < {shape[axis]})"] * (bounds.upper(start + (size - 1) * step) >= shape[axis])
        if wide and stride > 1:
            offsets += [
                f"tl.cast({each}, tl.int64) * {stride}" for each in (indices.text(rest) * (rest != 0), vector) if each
            ]
            continue
        base += rest * stride
        offsets += [vector + f" * {stride}" * (stride > 1)] * bool(vector)
    if not chosen and set(view.axes) == {NEW_AXIS}:  # it is still a block, and no scalar
        offsets.append(along("tl.arange(0, 1)", 0, len(block)))
    found = Access([*[f"({indices.text(base)})"] * (base != 0), *offsets], masks)
    return found.guarded() if isinstance(base, int) and base < 0 and not chosen else found  # or the compiler refuses it
