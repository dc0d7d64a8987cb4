"""Finds convolutions and pooling by their indexing maps, whether the op is a named one or a generic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilekit.model import whole_ops
from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Affine
from tilekit.model.mlir.named import Maps
from tilekit.model.node import Node


class _Window(NamedTuple):
    """The image is read at ``place * stride + tap * dilation``, where `place` and `tap` are loops."""

    place: int
    stride: int
    tap: int
    dilation: int


def _scaled(index: Affine) -> tuple[int, int] | None:
    """A loop and its factor."""
    if isinstance(index, int):
        return index, 1
    for loop, factor in (index[1:], index[:0:-1]) if index[0] == "multiply" else ():
        if isinstance(loop, int) and not isinstance(factor, int) and factor[0] == "constant" and factor[1] > 0:
            return loop, factor[1]
    return None


def _window(index: Affine, taps: Sequence[int], result: Sequence[int]) -> _Window | None:
    terms = [found for each in index[1:] if (found := _scaled(each))] if index[0] == "add" else []
    for place, tap in (terms, terms[::-1]) if len(terms) == 2 else ():
        if place[0] in result and place[0] not in taps and tap[0] in taps and tap[0] not in result:
            return _Window(*place, *tap)
    return None


def windowed(
    b: Builder, kind: str, image: Node, taps: Node, maps: Maps, sizes: Sequence[int], dtype: str
) -> Node | None:
    """The op's result, laid out as its map says. `kind` is "product", or how a pool combines: "maximum" or "add"."""
    reads, of_taps, of_result = maps
    if not all(isinstance(loop, int) for loop in (*of_taps, *of_result)):
        return None
    found = [_window(index, of_taps, of_result) for index in reads if not isinstance(index, int)]
    windows, plain = [each for each in found if each], [index for index in reads if isinstance(index, int)]
    places, steps = [each.place for each in windows], [each.tap for each in windows]
    batch = [loop for loop in plain if loop in of_result and loop not in of_taps]
    groups = [loop for loop in plain if loop in of_result and loop in of_taps]
    summed = [loop for loop in plain if loop not in of_result and loop in of_taps]
    filters = [loop for loop in of_taps if loop in of_result and loop not in plain]
    loops = [*batch, *groups, *summed, *filters, *places, *steps]
    if not windows or len(windows) < len(found) or sorted(loops) != list(range(len(sizes))):
        return None
    spatial = iter(windows)
    labels = [index if isinstance(index, int) else next(spatial).place for index in reads]
    reach = {w.place: (sizes[w.place] - 1) * w.stride + (sizes[w.tap] - 1) * w.dilation + 1 for w in windows}
    lengths = dict(zip(labels, image.shape))
    if any(lengths[place] < reach[place] for place in places) or (kind != "product" and (groups or summed or filters)):
        return None
    # What is left beyond the last window is cut off only if another would fit there.
    lengths |= {w.place: reach[w.place] for w in windows if lengths[w.place] >= reach[w.place] + w.stride}
    image = b.slice(image, [(0, lengths[label], 1) for label in labels])
    batch, channels = (batch, [*groups, *summed]) if kind == "product" else (batch[:-1], batch[-1:])

    def count(*each: int) -> int:
        return math.prod(sizes[loop] for loop in each)

    x = b.reshape(
        b.arrange(image, labels, [*batch, *channels, *places]),
        (count(*batch), count(*channels), *map(lengths.__getitem__, places)),
    )
    kernel = [sizes[loop] for loop in steps]
    sliding = [each.stride for each in windows], [(0, 0)] * len(windows), [each.dilation for each in windows]
    if kind == "product":
        weight = b.arrange(taps, of_taps, [*groups, *filters, *summed, *steps])
        weight = b.reshape(weight, (count(*groups, *filters), count(*summed), *kernel))
        y, channels = whole_ops.conv(b, x, weight, None, *sliding, count(*groups), dtype), [*groups, *filters]
    elif kind == "maximum":
        y = whole_ops.pool(b, "max_pool", x, kernel, *sliding)
    else:
        y = b.map("multiply", [whole_ops.pool(b, "avg_pool", x, kernel, *sliding), b.scalar(math.prod(kernel), dtype)])
    order = [*batch, *channels, *places]
    return b.arrange(b.reshape(y, [sizes[loop] for loop in order]), order, of_result)
