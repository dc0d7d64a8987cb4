"""Ops that only move data: transposes, joins and padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import dtype_name, per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, ceildiv, maximum, minimum, product, total, up
from tilekit.kernel.tile import Span
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Symbols

MAX_JOINED = 200


def _describe_transpose(
    given: Symbols, result: Symbols, shape: Symbols, order: tuple[int, ...], dtype: str, k: Builder
) -> None:
    last, block = len(shape) - 1, per_block(dtype)
    x = k.input("x", given, dtype).reshape(shape)
    y = (
        k.output("y", result, dtype)
        .reshape([shape[axis] for axis in order])
        .transpose(*map(order.index, range(len(order))))
    )
    if order[-1] == last:  # rows stay rows, so strided copies do it all
        tile_len = common.tile_param(k, "tile_len", product(shape[:-1]) * up(shape[-1], block), block)
        grid, buffers = common.spread(tile_len, shape, block), common.buffers_param(k)
        with k.deal(*grid) as spans:
            k.copy(k.copy(x[spans], "UB", copies=buffers), y[spans])
        return
    others = [axis for axis in range(last) if axis != order[-1]]
    cut = {
        order[-1]: common.tile_param(k, "tile_rows", shape[order[-1]], block, per_doubling=2),
        last: common.tile_param(k, "tile_cols", shape[last], block, per_doubling=2),
    }
    if others:
        cut[others[-1]] = k.param(
            "tile_batch", (1, 4, 16, 64, 256), tried=lambda count: minimum(count, shape[others[-1]])
        )
    buffers = common.buffers_param(k)
    with k.deal(*((size, cut.get(axis, 1)) for axis, size in enumerate(shape))) as spans:
        common.store(k, k.copy(x[spans], "UB", copies=buffers), y[spans], name="transpose", copies=buffers)


def transpose(shape: Any, perm: Sequence[int], dtype: Any) -> Op:
    """``y = x.transpose(perm)``, stored in its new order.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.transpose((1, 2), (1, 0), "int32"), "910B1"), [[1, 2]]).y.values.tolist()
    [[1], [2]]
    """
    given, kind, sizes = common.sizes("x", shape), dtype_name(dtype), common.Sizes()
    order = [common.axis_of(given, axis) for axis in perm] if isinstance(perm, Sequence) else []
    if sorted(order) != list(range(len(given))):
        raise TilekitError(f"perm must list each of the {len(given)} axes once, not {perm!r:.60}.")
    long = [axis for axis in range(len(given)) if given[axis] > 1]
    kept = [long.index(axis) for axis in order if axis in long]
    # Axes that stay neighbours move as one.
    runs = [[axis for _, axis in run] for _, run in itertools.groupby(enumerate(kept), lambda pair: pair[1] - pair[0])]
    merged = tuple(math.prod(given[long[axis]] for axis in run) for run in sorted(runs)) or (1,)
    shapes = (
        sizes.shape("x", given),
        sizes.shape("y", tuple(given[axis] for axis in order)),
        sizes.shape("merged", merged),
    )
    title = common.call_text("transpose", given, str(tuple(order)), kind)
    return common.shipped(
        title, "transpose", sizes, _describe_transpose, *shapes, tuple(map(sorted(runs).index, runs)) or (0,), kind
    )


def _describe_concat(
    shapes: tuple[Symbols, ...], result: Symbols, outer: Term, widths: Symbols, dtype: str, k: Builder
) -> None:
    """A job takes some rows of every input or, if there are too few rows for the cores, a share of each row."""
    sources = [
        k.input(f"x{number}", shape, dtype).reshape(outer, width)
        for number, (shape, width) in enumerate(zip(shapes, widths))
    ]
    y, block, widest = k.output("y", result, dtype).reshape(outer, total(widths)), per_block(dtype), maximum(*widths)
    tile_len = common.tile_param(k, "tile_len", outer * up(widest, block), block, per_doubling=2)
    (_, tile_rows), (_, tile_cols) = common.spread(tile_len, (outer, widest), block)
    shares = maximum(1, minimum(max(1, k.chip.vector_cores) // ceildiv(outer, tile_rows), ceildiv(widest, tile_cols)))
    buffers = common.buffers_param(k)
    with k.deal((outer, tile_rows), (shares, 1)) as (rows, share):
        landing = k.buffer("x_ub", "UB", (rows, tile_cols), dtype, copies=buffers)
        for number, (source, width) in enumerate(zip(sources, widths)):
            each = up(ceildiv(width, shares), block)
            own = Span(share.start * each, maximum(0, minimum(each, width - share.start * each)), each, nonempty=False)
            with k.loop(own, tile_cols) as cols:
                k.copy(k.copy(source[rows, cols], landing.refill(rows, cols)), y[rows, cols + total(widths[:number])])


def concat(shapes: Sequence[Any], dtype: Any, *, axis: int = -1) -> Op:
    """The inputs `x0`, `x1` and so on, joined along an axis.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.concat([2, 1], "int32"), "910B1"), [1, 2], [3]).y.values.tolist()
    [1, 2, 3]
    """
    if not isinstance(shapes, Sequence) or not 0 < len(shapes) <= MAX_JOINED:
        raise TilekitError(f"concat takes a list of 1 to {MAX_JOINED} shapes, not {shapes!r:.60}.")
    given, kind, sizes = (
        [common.sizes("Each input", shape) or (1,) for shape in shapes],
        dtype_name(dtype),
        common.Sizes(),
    )
    axis = common.axis_of(given[0], axis)
    if len({(len(shape), shape[:axis] + shape[axis + 1 :]) for shape in given}) > 1:
        raise TilekitError(f"The shapes {', '.join(map(str, given)):.200} differ on an axis other than {axis}.")
    result = common.sizes("y", (*given[0][:axis], sum(shape[axis] for shape in given), *given[0][axis + 1 :]))
    symbols = tuple(sizes.shape(f"x{number}", shape) for number, shape in enumerate(given))
    widths = sizes.shape("width", tuple(math.prod(shape[axis:]) for shape in given))
    title = common.call_text(
        "concat", *given[:4], *["..."] * (len(given) > 4), kind, axis=None if axis == len(result) - 1 else axis
    )
    return common.shipped(
        title,
        "concat",
        sizes,
        _describe_concat,
        symbols,
        sizes.shape("y", result),
        sizes("outer", math.prod(result[:axis])),
        widths,
        kind,
    )


def _describe_pad(
    given: Symbols, result: Symbols, merged: tuple[Symbols, ...], dtype: str, fill: float, k: Builder
) -> None:
    inner, outer, before = merged
    x, y, block = (
        k.input("x", given, dtype).reshape(inner).padded(fill),
        k.output("y", result, dtype).reshape(outer),
        per_block(dtype),
    )
    tile_len = common.tile_param(k, "tile_len", product(outer[:-1]) * up(outer[-1], block), block)
    grid, buffers = common.spread(tile_len, outer, block), common.buffers_param(k)
    with k.deal(*grid) as spans:
        k.copy(k.copy(x[tuple(span - offset for span, offset in zip(spans, before))], "UB", copies=buffers), y[spans])


def pad(shape: Any, pads: Sequence[Sequence[int]], dtype: Any, *, value: float = 0) -> Op:
    """``y = np.pad(x, pads, constant_values=value)``, where `pads` has a (before, after) for each axis.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.pad(1, [(1, 2)], "int32", value=7), "910B1"), [1]).y.values.tolist()
    [7, 1, 7, 7]
    """
    given, kind, sizes = common.sizes("x", shape), dtype_name(dtype), common.Sizes()
    if not (
        isinstance(pads, Sequence)
        and len(pads) == len(given)
        and all(isinstance(p, Sequence) and len(p) == 2 for p in pads)
    ):
        raise TilekitError(f"pads has a (before, after) for each of the {len(given)} axes, not {pads!r:.60}.")
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TilekitError(f"value is the number to pad with, not {value!r:.40}.")
    sides = [[whole("Each of pads", size, 0) for size in pair] for pair in pads]
    merged = [[1, 1, 0]]  # the length in x and in y, and the padding before; an axis with none joins the one before it
    for size, (before, after) in zip(given, sides):
        if before or after:
            merged.append([size, before + size + after, before])
        else:
            merged[-1] = [each * size for each in merged[-1]]
    result = common.sizes("y", tuple(size + sum(pair) for size, pair in zip(given, sides)))
    columns = tuple(sizes.shape(name, column) for name, column in zip(("inner", "outer", "before"), zip(*merged)))
    title = common.call_text("pad", given, str([tuple(pair) for pair in sides]), kind, value=value or None)
    return common.shipped(
        title, "pad", sizes, _describe_pad, sizes.shape("x", given), sizes.shape("y", result), columns, kind, value
    )
