"""Vector ops with a loop structure of their own: rotary embedding, group norm and running sums."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import FLOATS, per_block, widened
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import ceildiv, product, up
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Symbols


def _describe_rope(given: Symbols, rows: Symbols, half: Any, dtype: str, interleaved: bool, k: Builder) -> None:
    x = k.input("x", given, dtype).reshape(*rows, 2 * half)
    cos, sin = (k.input(name, (rows[1], half), dtype) for name in ("cos", "sin"))
    y = k.output("y", given, dtype).reshape(*rows, 2 * half)
    grid, buffers = common.spread(common.tile_param(k, "tile_rows", product(rows)), rows), common.buffers_param(k)
    first, second = (
        (Span(0, half, half, step=2), Span(1, half, half, step=2))
        if interleaved
        else (Span.of(half), Span.of(half) + half)
    )
    with k.deal(*grid) as (heads, tokens):
        tile, c, s = (k.copy(each, "UB", copies=buffers) for each in (x[heads, tokens], cos[tokens], sin[tokens]))
        result = k.buffer("y_ub", "UB", tile.spans, dtype, copies=buffers)
        k.vector(tile[..., first] * c - tile[..., second] * s, result[..., first], name="rotate_first")
        k.vector(tile[..., second] * c + tile[..., first] * s, result[..., second], name="rotate_second")
        k.copy(result, y[heads, tokens])


def rope(shape: Any, dtype: Any, *, interleaved: bool = False) -> Op:
    """Rotary embedding of `x` as ``[..., len, dim]``, by `cos` and `sin` as ``[len, dim / 2]``.

    Element ``i`` turns with element ``i + dim / 2`` or, if `interleaved`, each even element with the next.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.rope((1, 2), "float16"), "910B1")
    >>> tk.execute(plan, x=[[3, 4]], cos=[[0]], sin=[[1]]).y.values.tolist()
    [[-4.0, 3.0]]
    """
    given, kind, sizes = common.sizes("x", shape), common.dtype_among("rope", dtype, FLOATS), common.Sizes()
    if len(given) < 2 or given[-1] % 2:
        raise TilekitError(f"rope takes x as [..., len, dim] with an even dim, not {given}.")
    flags, rows = common.flags(interleaved=interleaved), sizes.shape("rows", (math.prod(given[:-2]), given[-2]))
    title = common.call_text("rope", given, kind, **flags)
    return common.shipped(
        title,
        "rope",
        sizes,
        _describe_rope,
        sizes.shape("x", given),
        rows,
        sizes("half", given[-1] // 2),
        kind,
        flags["interleaved"],
    )


def _describe_group_norm(given: Symbols, shape: Symbols, dtype: str, eps: float, k: Builder) -> None:
    """`shape` is (batch, groups, channels of a group, pixels). A job takes whole groups, in three passes."""
    batch, groups, channels, pixels = shape
    length, block, x = channels * pixels, per_block(dtype), k.input("x", given, dtype)
    weight, bias = (k.input(name, given[1], dtype).reshape(groups, channels) for name in ("weight", "bias"))
    y = k.output("y", given, dtype).reshape(shape)
    if k.variant == "split":
        return _split_group_norm(k, x.reshape(shape), weight, bias, y, eps)
    tile_rows = common.tile_param(k, "tile_rows", groups, per_doubling=2)
    tile_cols = common.tile_param(k, "tile_cols", channels * up(pixels, block), block, per_doubling=2)
    buffers, (by_channel, by_pixel) = common.buffers_param(k), common.spread(tile_cols, shape[2:], block)
    with k.deal((batch, 1), (groups, tile_rows)) as (image, rows):
        landing = k.buffer("x_ub", "UB", (rows, tile_cols), dtype, copies=buffers)
        total, squares = (
            k.vector(0, k.buffer(name, "UB", (rows, ONE), "float32"), name=f"start_{name}")
            for name in ("sum", "squares")
        )
        for running in (total, squares):
            with k.loop(length, tile_cols) as cols:
                tile = k.copy(x.reshape(batch, groups, length)[image.start, rows, cols], landing.refill(rows, cols))
                part = tile if running is total else np.square(tile - total * (1 / length))
                k.vector(running + part.sum(), running, name=f"row_{running.view.name}")
        gain, shift = (k.copy(each[rows], "UB") for each in (weight, bias))
        gain = k.vector(gain * np.reciprocal(np.sqrt(squares * (1 / length) + eps)), "float32", name="gain")
        with k.loop(*by_channel) as some, k.loop(*by_pixel) as cols:
            tile = k.copy(x.reshape(shape)[image.start, rows, some, cols], "UB", copies=buffers)
            result = (tile - total[..., None] * (1 / length)) * gain[:, some, None] + shift[:, some, None]
            common.store(k, result, y[image.start, rows, some, cols], name="normalise", copies=buffers)


def _split_group_norm(k: Builder, x: Tile, weight: Tile, bias: Tile, y: Tile, eps: float) -> None:
    """Cores share a group: one phase finds each tile's mean and spread, and the next joins them and normalises."""
    (batch, groups, channels, pixels), block = x.shape, per_block(x.dtype)
    length = channels * pixels
    tile_cols = common.tile_param(k, "tile_cols", channels * up(pixels, block), block, per_doubling=2)
    buffers, parts = common.buffers_param(k), ceildiv(length, tile_cols)
    partial = [
        k.workspace(f"partial_{name}", (batch, groups, parts), "float32") for name in ("count", "mean", "spread")
    ]
    with k.deal((batch, 1), (groups, 1), (length, tile_cols)) as (image, group, cols):
        tile = k.copy(x.reshape(batch, groups, length)[image.start, group.start, cols], "UB", copies=buffers)
        mean = k.vector(tile.mean(), "float32", name="mean", copies=buffers)
        count = k.vector(cols.size, k.buffer("count", "UB", 1, "float32", copies=buffers), name="count")
        spread = k.vector(np.square(tile - mean).sum(), "float32", name="spread", copies=buffers)
        for own, target in zip((count, mean, spread), partial):
            k.copy(own, target[image.start, group.start, Span(cols.index, 1, 1)])
    with k.deal((batch, 1), (groups, 1), *common.spread(tile_cols, x.shape[2:], block)) as (image, group, some, cols):
        count, mean, spread = (k.copy(each[image.start, group.start], "UB", copies=buffers) for each in partial)
        gain, shift = (k.copy(each[group.start, some], "UB", copies=buffers) for each in (weight, bias))
        centre = k.vector((count * mean).sum() * (1 / length), name="centre")
        variance = (spread + count * np.square(mean - centre)).sum() * (1 / length)
        gain = k.vector(gain * np.reciprocal(np.sqrt(variance + eps)), "float32", name="gain")
        tile = k.copy(x[image.start, group.start, some, cols], "UB", copies=buffers)
        result = (tile - centre) * gain[:, None] + shift[:, None]
        common.store(k, result, y[image.start, group.start, some, cols], name="normalise", copies=buffers)


def group_norm(shape: Any, groups: int, dtype: Any, *, eps: float = 1e-5) -> Op:
    """`x` as ``[batch, channels, ...]``, normalised over each group of channels, times `weight`, plus `bias`.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.group_norm((1, 2, 1), 1, "float32", eps=0), "910B1")
    >>> tk.execute(plan, x=[[[1], [5]]], weight=[1, 2], bias=[0, 10]).y.values.ravel().tolist()
    [-1.0, 12.0]
    """
    given, kind, sizes = common.sizes("x", shape), common.dtype_among("group_norm", dtype, FLOATS), common.Sizes()
    groups, eps = whole("groups", groups), common.finite("eps", eps, 0)
    if len(given) < 2 or given[1] % groups:
        raise TilekitError(
            f"group_norm takes x as [batch, channels, ...], with channels that {groups} divides, not {given}."
        )
    parted = sizes.shape("parted", (given[0], groups, given[1] // groups, math.prod(given[2:])))
    title = common.call_text("group_norm", given, groups, kind, eps=None if eps == 1e-5 else f"{eps:g}")
    return common.shipped(
        title,
        "group_norm",
        sizes,
        _describe_group_norm,
        sizes.shape("x", given),
        parted,
        kind,
        eps,
        variants=("whole_group", "split"),
    )


def _describe_cumsum(given: Symbols, around: Symbols, dtype: str, k: Builder) -> None:
    outer, length, *inner = around
    x, y, block = (
        k.input("x", given, dtype).reshape(around),
        k.output("y", given, dtype).reshape(around),
        per_block(dtype),
    )
    tile_rows = common.tile_param(k, "tile_rows", product((outer, *inner)), block if inner else 1, per_doubling=4)
    tile_cols = common.tile_param(k, "tile_cols", length, 1 if inner else block, per_doubling=2)
    buffers = common.buffers_param(k)
    with k.deal(*common.spread(tile_rows, (outer, *inner))) as (rows, *after):
        so_far = k.vector(0, k.buffer("carry", "UB", (rows, ONE, *after), widened(dtype)), name="start")
        with k.loop(length, tile_cols) as cols:
            tile = k.copy(x[(rows, cols, *after)], "UB", copies=buffers)
            common.store(k, so_far + tile.cumsum(1), y[(rows, cols, *after)], name="cumsum", copies=buffers)
            k.vector(so_far + tile.sum(1), so_far, name="carry")


def cumsum(shape: Any, dtype: Any, *, axis: int = -1) -> Op:
    """The running sum of `x` along an axis. Floats are added in float32.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.cumsum(3, "int32"), "910B1"), [1, 2, 3]).y.values.tolist()
    [1, 3, 6]
    """
    given, sizes = common.sizes("x", shape) or (1,), common.Sizes()
    kind, axis = common.dtype_among("cumsum", dtype, (*FLOATS, "int32", "int64")), common.axis_of(given, axis)
    around = sizes.shape("around", common.around(given, axis)[: 2 + (math.prod(given[axis + 1 :]) > 1)])
    title = common.call_text("cumsum", given, kind, axis=None if axis == len(given) - 1 else axis)
    return common.shipped(title, "cumsum", sizes, _describe_cumsum, sizes.shape("x", given), around, kind)
