"""Ops that an index tensor steers: gathers of rows and of elements, and a scatter into a cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import dtype_name, per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, product, up
from tilekit.kernel.tile import Span
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Symbols

_INDEX_DTYPES = ("int32", "int64")


def _describe_rows(table: Symbols, chosen: Symbols, dtype: str, index_dtype: str, puts: bool, k: Builder) -> None:
    count, width, block = product(chosen), product(table[1:]), per_block(dtype)
    given = k.input("cache" if puts else "table", table, dtype)
    indices = k.input("indices", chosen, index_dtype).reshape(count)
    if puts:
        dense = k.input("rows", (*chosen, *table[1:]), dtype).reshape(count, width)
        indexed = k.output("y", table, dtype, updates=given).reshape(table[0], width)
    else:
        indexed, dense = (
            given.reshape(table[0], width),
            k.output("y", (*chosen, *table[1:]), dtype).reshape(count, width),
        )
    tile_len = common.tile_param(k, "tile_len", count * up(width, block), block)
    grid, buffers = common.spread(tile_len, (count, width), block), common.buffers_param(k)
    with k.deal(*grid) as (rows, cols):
        ends = [indexed[k.copy(indices[rows], "UB", copies=buffers), cols], dense[rows, cols]]
        source, target = ends[::-1] if puts else ends
        k.copy(k.copy(source, "UB", copies=buffers), target)


def _rows_op(name: str, table_shape: Any, count: Any, dtype: Any, index_dtype: Any) -> Op:
    table, chosen, sizes = (
        common.sizes("The table", table_shape) or (1,),
        common.sizes("indices", count),
        common.Sizes(),
    )
    common.sizes("The rows", (*chosen, *table[1:]))
    kind, index = dtype_name(dtype), common.dtype_among(f"The index of {name}", index_dtype, _INDEX_DTYPES)
    title = common.call_text(name, table, chosen, kind, index_dtype=None if index == "int64" else index)
    return common.shipped(
        title,
        name,
        sizes,
        _describe_rows,
        sizes.shape("table", table),
        sizes.shape("indices", chosen),
        kind,
        index,
        name == "scatter",
    )


def embedding(table_shape: Any, count: Any, dtype: Any, *, index_dtype: Any = "int64") -> Op:
    """``y = table[indices]``: a gather of rows, which reads only those. `count` is the shape of `indices`.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.embedding((3, 1), 2, "int32"), "910B1")
    >>> tk.execute(plan, table=[[10], [20], [30]], indices=[2, 0]).y.values.tolist()
    [[30], [10]]
    """
    return _rows_op("embedding", table_shape, count, dtype, index_dtype)


def scatter(cache_shape: Any, count: Any, dtype: Any, *, index_dtype: Any = "int64") -> Op:
    """``cache[indices] = rows``, in place, so that only those rows move. `y` is the whole cache afterwards.

    The indices should differ: as on the chip, which of two rows for one place lands last is not defined.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.scatter((3, 1), 1, "int32"), "910B1")
    >>> tk.execute(plan, cache=[[10], [20], [30]], indices=[1], rows=[[7]]).y.values.tolist()
    [[10], [7], [30]]
    """
    return _rows_op("scatter", cache_shape, count, dtype, index_dtype)


def _describe_gather(
    given: Symbols, chosen: Symbols, around: Symbols, taken: Term, dtype: str, index_dtype: str, k: Builder
) -> None:
    outer, length, *inner = around
    x = k.input("x", given, dtype).reshape(around)
    shape = (outer, taken, *inner)
    indices, y = k.input("indices", chosen, index_dtype).reshape(shape), k.output("y", chosen, dtype).reshape(shape)
    tile_len = common.tile_param(k, "tile_len", product(shape), 8, per_doubling=2)
    if k.variant == "online":
        tile_cols = common.tile_param(k, "tile_cols", length, 1 if inner else per_block(dtype), per_doubling=2)
    else:
        common.whole_param(k, "tile_cols", length, "the whole_row variant holds all of the axis")
    buffers = common.buffers_param(k)
    with k.deal(*common.spread(tile_len, shape)) as (rows, part, *after):
        wanted, target = k.copy(indices[(rows, part, *after)], "UB", copies=buffers), y[(rows, part, *after)]
        if k.variant == "whole_row":
            held = k.copy(x[(rows, Span.of(length), *after)], "UB", copies=buffers)
            return common.store(k, np.take_along_axis(held, wanted, 1), target, name="gather", copies=buffers)  # type: ignore[call-overload, arg-type]
        result = k.vector(0, k.buffer("y_ub", "UB", target.spans, dtype, copies=buffers), name="start")
        signed: Any = wanted.astype("int32")
        position = k.vector(np.where(signed < 0, signed + length, signed), "int32", name="from_start")
        with k.loop(length, tile_cols) as cols:
            held, near = k.copy(x[(rows, cols, *after)], "UB", copies=buffers), position - cols.start
            inside = near.clip(0, cols.size - 1)
            k.vector(np.where(near == inside, np.take_along_axis(held, inside, 1), result), result, name="gather")  # type: ignore[call-overload, arg-type]
        k.copy(result, target)


def gather(shape: Any, index_shape: Any, dtype: Any, *, axis: int = -1, index_dtype: Any = "int64") -> Op:
    """``y = np.take_along_axis(x, indices, axis)``, which is PyTorch's ``gather``. The shapes differ only on that axis.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.gather((1, 3), (1, 2), "float16"), "910B1")
    >>> tk.execute(plan, x=[[10, 20, 30]], indices=[[2, 2]]).y.values.tolist()
    [[30.0, 30.0]]
    """
    given, chosen, sizes = (
        common.sizes("x", shape) or (1,),
        common.sizes("indices", index_shape) or (1,),
        common.Sizes(),
    )
    kind, index = dtype_name(dtype), common.dtype_among("The index of gather", index_dtype, _INDEX_DTYPES)
    axis = common.axis_of(given, axis)
    if len(given) != len(chosen) or given[:axis] + given[axis + 1 :] != chosen[:axis] + chosen[axis + 1 :]:
        raise TilekitError(f"x of {given} and indices of {chosen} may differ only on axis {axis}. Slice x first.")
    around = sizes.shape("around", common.around(given, axis)[: 2 + (math.prod(given[axis + 1 :]) > 1)])
    title = common.call_text("gather", given, chosen, kind, axis=None if axis == len(given) - 1 else axis)
    shapes = sizes.shape("x", given), sizes.shape("indices", chosen), around, sizes("taken", chosen[axis])
    return common.shipped(
        title, "gather", sizes, _describe_gather, *shapes, kind, index, variants=("whole_row", "online")
    )
