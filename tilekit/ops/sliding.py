"""Kernels that slide a window over an image: on the cube by img2col, or on the vector cores tap by tap."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import per_block
from tilekit.hardware.isa import instruction_set
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_VALUE
from tilekit.kernel.expr import Term, ceildiv, maximum, minimum, product, up
from tilekit.kernel.primitives import Issue
from tilekit.kernel.tile import Span, Tile
from tilekit.ops import common
from tilekit.ops.common import Symbols
from tilekit.ops.cube import Epilogue, accumulator_dtype
from tilekit.ops.results import leave, relayout, route_for

_PIXELS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048)


@dataclass(frozen=True)
class Windows:
    """How windows lie on an image. Each field is (down, across). A `reordered` image is NCHW in GM."""

    image: Symbols
    out: Symbols
    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Symbols  # before the first element
    reordered: bool

    @property
    def layout(self) -> str:
        return "ND" if self.reordered else "NZ"

    def patch(self, rows: Span, cols: Span) -> list[Span]:
        """The part of the image that these pixels of the result need."""
        spread = [(taps - 1) * gap + 1 for taps, gap in zip(self.window, self.dilation)]
        return [
            span.window(*each[:2]) - each[2] for span, each in zip((rows, cols), zip(spread, self.stride, self.padding))
        ]

    def grid(self, k: Builder) -> list[tuple[Term, Term]]:
        """The key ``tile_pixels``, as whole rows of the result or as part of one."""
        across = self.out[1]

        def tried(pixels: Term) -> Term:
            return minimum(product(self.out), maximum(minimum(pixels, across), pixels // across * across))

        return common.spread(k.param("tile_pixels", _PIXELS, tried=tried), self.out)


@dataclass(frozen=True)
class Convolution:
    x: Symbols
    weight: Symbols
    y: Symbols
    batch: Term
    channels: Term  # of one group
    out_channels: Term
    groups: Term
    windows: Windows
    dtype: str
    out_dtype: str
    bias: bool
    epilogue: Epilogue | None
    few_channels: bool  # then a fractal holds four channels of four taps

    @property
    def bias_dtype(self) -> str:
        return "int32" if self.dtype == "int8" else self.dtype


def describe_convolution(p: Convolution, k: Builder) -> None:
    w = p.windows
    if k.variant != "depthwise" and ("GM>L1", "dn2nz") in instruction_set(k.chip.arch).transfers:
        w = dataclasses.replace(w, reordered=False)  # this chip's copies turn the layout on the way
    x, weight = k.input("x", p.x, p.dtype, layout=w.layout), k.input("weight", p.weight, p.dtype, layout=w.layout)
    bias = k.input("bias", p.out_channels, p.bias_dtype) if p.bias else None
    extra = p.epilogue.declare(k) if p.epilogue else {}
    extra = {
        name: tile if len(tile.spans) == 4 else tile.reshape(*tile.shape[:2], 1, tile.shape[2])
        for name, tile in extra.items()
    }
    y = k.output("y", p.y, p.out_dtype, layout=w.layout)
    if k.variant == "depthwise":
        return _depthwise(k, p, x, weight, bias, extra, y)
    final = y
    if w.reordered:
        x, weight = (_in_cube_order(k, tensor) for tensor in (x, weight))
        y = k.workspace("y_5hd", p.y, p.out_dtype, layout="NZ")
    _on_the_cube(k, p, x, weight, bias, extra, y)
    if w.reordered:
        relayout(k, y.reshape(product(p.y)), final.reshape(product(p.y)))


def _in_cube_order(k: Builder, tensor: Tile) -> Tile:
    turned = k.workspace(f"{tensor.view.name}_5hd", tensor.shape, tensor.dtype, layout="NZ")
    relayout(k, tensor.reshape(product(tensor.shape)), turned.reshape(product(tensor.shape)))
    return turned


def _on_the_cube(
    k: Builder, p: Convolution, x: Tile, weight: Tile, bias: Tile | None, extra: dict[str, Tile], y: Tile
) -> None:
    """The product has a row for each pixel, a column for each output channel, and K over channels and taps."""
    w, wide, taps = p.windows, accumulator_dtype(p.dtype), math.prod(p.windows.window)
    per_group, block = p.out_channels // p.groups, 4 if p.few_channels else per_block(p.dtype)
    x = x.reshape(p.batch, p.groups, p.channels, *w.image).padded()
    weight = weight.reshape(p.groups, per_group, p.channels, *w.window)
    bias_in_cube = bias is not None and k.can_copy("L1>BT", p.bias_dtype, wide)
    computes = p.epilogue is not None or (bias is not None and not bias_in_cube)
    route = route_for(k, wide, p.out_dtype, computes)

    def size(name: str, options: tuple[int, ...], largest: Term, unit: int) -> Term:
        return k.param(name, options, tried=lambda option: minimum(option, up(largest, unit)), multiple=unit)

    grid, tile_out = w.grid(k), size("tile_out", (16, 32, 64, 96, 128, 256), per_group, FRACTAL)
    base_channels = size("base_channels", tuple(block << power for power in range(5)), p.channels, block)
    tile_taps = k.param("tile_taps", sorted({1, w.window[1], taps}), legal=(1, MAX_VALUE))
    tile_channels = k.param(
        "tile_channels",
        (1, 2, 4, 8),
        tried=lambda count: minimum(count, ceildiv(p.channels, base_channels)) * base_channels,
        multiple=block,
    )
    buffers, db_l0c = common.buffers_param(k), k.param("db_l0c", (1, 2))

    def in_l1(name: str, tile: Tile) -> Tile:
        """Channels lie innermost there, in whole blocks."""
        rank = len(tile.spans)
        order = [*range(rank - 3), rank - 2, rank - 1, rank - 3]
        held = k.buffer(name, "L1", [tile.spans[axis] for axis in order], p.dtype, copies=buffers, fractal=(1, block))
        return k.copy(tile, held.transpose(*map(order.index, range(rank))))

    with k.deal((p.batch, 1), (p.groups, 1), (per_group, tile_out), *grid) as (image, group, outs, rows, cols):
        pixels = Span(rows.start * w.out[1] + cols.start, rows.size * cols.size, rows.upper * cols.upper)
        own = Span(group.start * per_group + outs.start, outs.size, outs.upper)
        start = k.copy(k.copy(bias[own], "L1"), "BT") if bias is not None and bias_in_cube else None
        total = k.accumulator(pixels, outs, wide, bias=start, copies=db_l0c)
        with k.loop(p.channels, tile_channels) as loaded:
            patch = in_l1("x_l1", x[(image.start, group.start, loaded.within(tile_channels), *w.patch(rows, cols))])
            filters = in_l1("weight_l1", weight[group.start, outs, loaded.within(tile_channels)])
            with k.loop(loaded, base_channels) as channels, k.loop(taps, tile_taps) as some:
                depth = Span(0, channels.size * some.size, base_channels * some.upper)
                k.stage(Issue())
                right = k.img2col(
                    filters[:, channels],
                    k.buffer("weight_l0b", "L0B", (depth, outs), p.dtype, copies=buffers),
                    w.window,
                    some,
                )
                left = k.buffer("x_l0a", "L0A", (pixels, depth), p.dtype, copies=buffers)
                k.mmad(
                    total, k.img2col(patch[channels], left, w.window, some, stride=w.stride, dilation=w.dilation), right
                )

        def by_pixel(tensor: Tile, part: Span) -> Tile:
            planes = tensor.reshape(*tensor.view.shape[:2], product(tensor.view.shape[2:]))
            return common.window(planes, (image.start, own, part)).T

        def finish(sums: Any, part: Span) -> Any:
            sums = sums + k.copy(bias[own], "UB", copies=2) if bias is not None and not bias_in_cube else sums
            return (
                p.epilogue.apply(k, sums, {name: by_pixel(tile, part) for name, tile in extra.items()})
                if p.epilogue
                else sums
            )

        target = y.reshape(p.batch, p.out_channels, product(w.out))
        leave(
            k,
            route,
            total,
            lambda part: target[image.start, own, part].T,
            finish if computes else None,
            unit_flag=int("L0C>GM" in k.chip.paths),
        )


def _tap_by_tap(
    k: Builder,
    w: Windows,
    x: Tile,
    y: Tile,
    name: str,
    start: Callable[[Span], Any],
    combine: Callable[..., Any],
    finish: Callable[..., Any],
) -> None:
    """Each channel on its own. With channels innermost in UB, every tap is a shift by whole blocks."""
    (batch, count), block = x.shape[:2], per_block(x.dtype)
    tile_channels = k.param("tile_channels", (1, 2, 4, 8, 16), tried=lambda blocks: minimum(blocks * block, count))
    grid, buffers = w.grid(k), common.buffers_param(k)
    with k.deal((batch, 1), (count, tile_channels), *grid) as (image, channels, rows, cols):
        patch = k.copy(x[(image.start, channels, *w.patch(rows, cols))].transpose(1, 2, 0), "UB", copies=buffers)
        if w.reordered:
            patch = k.vector(patch, name="transpose")
        first, state = start(channels)
        total = k.vector(first, k.buffer("total", "UB", (rows, cols, channels), "float32"), name="start")
        with k.loop(w.window[0], 1) as down, k.loop(w.window[1], 1) as across:
            taps = zip((down, across), (rows, cols), w.dilation, w.stride)
            shifted = patch[tuple(Span(tap.start * gap, span.size, span.upper, step=by) for tap, span, gap, by in taps)]
            k.vector(combine(total, shifted, state, down.start * w.window[1] + across.start), total, name=name)
        place = (image.start, channels, rows, cols)
        common.store(k, finish(total, place), y[place].transpose(1, 2, 0), name="finish", copies=buffers)


def _depthwise(
    k: Builder, p: Convolution, x: Tile, weight: Tile, bias: Tile | None, extra: dict[str, Tile], y: Tile
) -> None:
    w, count = p.windows, p.out_channels
    weight = weight.reshape(count, math.prod(w.window))

    def start(channels: Span) -> tuple[Any, Tile]:
        taps = k.vector(k.copy(weight[channels].T, "UB"), "float32", name="taps")
        return 0 if bias is None else k.copy(bias[channels], "UB"), taps

    def finish(total: Tile, place: tuple[Any, ...]) -> Any:
        windows = {name: common.window(tile, place).transpose(1, 2, 0) for name, tile in extra.items()}
        return p.epilogue.apply(k, total, windows) if p.epilogue else total

    image, result = x.reshape(p.batch, count, *w.image).padded(), y.reshape(p.batch, count, *w.out)
    _tap_by_tap(
        k, w, image, result, "multiply_add", start, lambda total, tile, taps, tap: total + tile * taps[tap], finish
    )


def describe_pool(lead: Symbols, w: Windows, dtype: str, largest: bool, k: Builder) -> None:
    x, y = (
        k.input("x", (*lead, *w.image), dtype, layout=w.layout),
        k.output("y", (*lead, *w.out), dtype, layout=w.layout),
    )
    empty, combine, share = (-math.inf, np.maximum, 1) if largest else (0, np.add, 1 / math.prod(w.window))
    _tap_by_tap(
        k,
        w,
        x.padded(empty),
        y,
        "pool",
        lambda _: (empty, None),
        lambda total, tile, *_: combine(total, tile),
        lambda total, _: total if largest else total * share,
    )
