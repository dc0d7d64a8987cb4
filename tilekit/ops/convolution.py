"""Convolution and pooling: their arguments. `sliding` has the kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS
from tilekit.lowering.op import Op
from tilekit.ops import common, sliding
from tilekit.ops.cube import epilogue_of
from tilekit.ops.results import ROUTES

_LAYOUTS = ("NCHW", "NC1HWC0")


def _each(name: str, given: Any, rank: int) -> tuple[Any, ...]:
    listed = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(listed) not in (1, rank):
        raise TilekitError(f"{name} is one number, or one for each of {rank} axes, not {given!r:.40}.")
    return listed * (rank // len(listed))


def _windows(
    name: str,
    rank: int,
    shape: common.Shape,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: str,
    sizes: common.Sizes,
) -> tuple[sliding.Windows, common.Shape, dict[str, Any]]:
    """How windows lie on the image, the result's own axes, and the options to show in the op's name."""
    if len(shape) != rank + 2:
        raise TilekitError(
            f"{name} takes x as [batch, channels, {'height, width' if rank == 2 else 'length'}], not {shape}."
        )
    if str(layout).upper() not in _LAYOUTS:
        raise unknown("layout", layout, _LAYOUTS)
    window, step, apart = (
        (1,) * (2 - rank) + tuple(whole(what, size, 1, 2**31) for size in _each(what, given, rank))
        for what, given in (("The window", kernel), ("stride", stride), ("dilation", dilation))
    )
    sides = [
        [whole("padding", size, 0, 2**31) for size in _each("padding", each, 2)]
        for each in _each("padding", padding, rank)
    ]
    sides, image = [[0, 0]] * (2 - rank) + sides, (1,) * (2 - rank) + shape[2:]
    out = [
        (size + sum(pads) - (taps - 1) * gap - 1) // by + 1
        for size, pads, taps, gap, by in zip(image, sides, window, apart, step)
    ]
    if min(out) < 1:
        raise TilekitError(
            f"The window of {name} is larger than the padded image {shape[2:]}. Pad it, or use a smaller one."
        )
    before = sizes.shape("padding", (sides[0][0], sides[1][0]))
    reordered = str(layout).upper() == "NCHW"
    windows = sliding.Windows(
        sizes.shape("image", image), sizes.shape("out", tuple(out)), window, step, apart, before, reordered
    )
    shown = {
        "stride": step[-rank:] if max(step) > 1 else None,
        "padding": padding if any(map(any, sides)) else None,
        "dilation": apart[-rank:] if max(apart) > 1 else None,
        "layout": None if reordered else _LAYOUTS[1],
    }
    return windows, tuple(out[-rank:]), shown


def _convolution(
    rank: int,
    shape: Any,
    weight: Any,
    dtype: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    bias: bool,
    epilogue: Any,
    epilogue_inputs: Any,
    layout: str,
    out_dtype: Any,
) -> Op:
    name, sizes, image, taps = f"conv{rank}d", common.Sizes(), common.sizes("x", shape), common.sizes("weight", weight)
    kind, groups, flags = (
        common.dtype_among(name, dtype, (*FLOATS, "int8")),
        whole("groups", groups),
        common.flags(bias=bias),
    )
    usual = "int32" if kind == "int8" else kind
    results = (*FLOATS, "int32", "int8", "uint8") if epilogue is not None else (*FLOATS, usual)
    out_kind = common.dtype_among(f"The result of a {kind} {name}", usual if out_dtype is None else out_dtype, results)
    shown_dtype = None if out_kind == usual else out_kind
    if len(taps) != len(image) or len(image) < 2 or taps[1] * groups != image[1] or taps[0] % groups:
        raise TilekitError(
            f"A weight of {taps} does not suit x of {image} in {groups} groups. "
            "It is [out_channels, channels / groups, ...], and the groups divide out_channels."
        )
    windows, out, shown = _windows(name, rank, image, taps[2:] or 1, stride, padding, dilation, layout, sizes)
    batch, out_channels, result = sizes("batch", image[0]), sizes("out_channels", taps[0]), (image[0], taps[0], *out)
    body = epilogue_of(epilogue, epilogue_inputs, result, (batch, out_channels, *windows.out[-rank:]), sizes)
    shapes = sizes.shape("x", image), sizes.shape("weight", taps), sizes.shape("y", result)
    counts = batch, sizes("channels", taps[1]), out_channels, sizes.axes("groups", (groups,))[0]
    problem = sliding.Convolution(
        *shapes, *counts, windows, kind, out_kind, flags["bias"], body, few_channels=taps[1] <= 4
    )
    title = common.call_text(
        name,
        image,
        taps,
        kind,
        **shown,
        out_dtype=shown_dtype,
        groups=groups if groups > 1 else None,
        **flags,
        epilogue=body is not None,
    )
    variants = ("depthwise",) if groups == taps[0] == image[1] > 1 else ROUTES
    return common.shipped(title, "conv", sizes, sliding.describe_convolution, problem, variants=variants)


def conv2d(
    shape: Any,
    weight: Any,
    dtype: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    bias: bool = False,
    epilogue: Callable[..., Any] | None = None,
    epilogue_inputs: Mapping[str, Any] | None = None,
    layout: str = "NCHW",
    out_dtype: Any = None,
) -> Op:
    """``y = conv2d(x, weight) + bias``, in PyTorch's layouts, by img2col on the way to L0.

    A depthwise one runs on the vector cores instead.

    Parameters
    ----------
    shape : (batch, channels, height, width)
    weight : (out_channels, channels / groups, height, width)
    dtype : {"float16", "bfloat16", "float32", "int8"}
        That of every input. With int8, the sums and the bias are int32.
    stride, dilation : int or pair of int
    padding : int, pair of int, or ((top, bottom), (left, right))
    groups : int
    bias : bool
    epilogue, epilogue_inputs : optional
        As for `matmul`: an activation, say, and a residual.
    layout : {"NCHW", "NC1HWC0"}
        The cube works on NC1HWC0. With "NCHW", as in eager PyTorch, passes that turn `x`, `weight` and `y` are counted.
        With "NC1HWC0", as inside a compiled graph, there are none. Arrays are passed as NCHW either way.
        The 950's copies turn the layout on the way, so it needs no passes.
    out_dtype : str, optional
        By default `dtype`, or int32 for int8.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> plan = tk.solve(tk.ops.conv2d((1, 1, 2, 3), (1, 1, 3, 3), "float16", padding=1), "910B1")
    >>> tk.execute(plan, np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3))).y.values[0, 0].tolist()
    [[4.0, 6.0, 4.0], [4.0, 6.0, 4.0]]
    """
    return _convolution(
        2, shape, weight, dtype, stride, padding, dilation, groups, bias, epilogue, epilogue_inputs, layout, out_dtype
    )


def conv1d(
    shape: Any,
    weight: Any,
    dtype: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    bias: bool = False,
    epilogue: Callable[..., Any] | None = None,
    epilogue_inputs: Mapping[str, Any] | None = None,
    layout: str = "NCHW",
    out_dtype: Any = None,
) -> Op:
    """As `conv2d`, for `x` as ``[batch, channels, length]``. Unequal padding is ``((left, right),)``.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.conv1d((1, 1, 3), (1, 1, 2), "float16"), "910B1")
    >>> tk.execute(plan, [[[1, 2, 3]]], [[[10, 1]]]).y.values.tolist()
    [[[12.0, 23.0]]]
    """
    return _convolution(
        1, shape, weight, dtype, stride, padding, dilation, groups, bias, epilogue, epilogue_inputs, layout, out_dtype
    )


def _pool(name: str, shape: Any, kernel: Any, dtype: Any, stride: Any, padding: Any, layout: str) -> Op:
    image, kind, sizes = common.sizes("x", shape), common.dtype_among(name, dtype, FLOATS), common.Sizes()
    windows, _, shown = _windows(
        name, 2, image, kernel, kernel if stride is None else stride, padding, 1, layout, sizes
    )
    title = common.call_text(name, image, windows.window, kind, **shown)
    return common.shipped(
        title, "pool", sizes, sliding.describe_pool, sizes.shape("x", image[:2]), windows, kind, name == "max_pool2d"
    )


def max_pool2d(
    shape: Any, kernel: Any, dtype: Any, *, stride: Any = None, padding: Any = 0, layout: str = "NCHW"
) -> Op:
    """The largest value in each window. The stride is by default the `kernel`, and the rest is as for `conv2d`.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.max_pool2d((1, 1, 2, 2), 2, "float16"), "910B1"), [[[[1, 4], [2, 3]]]]).y.item()
    4.0
    """
    return _pool("max_pool2d", shape, kernel, dtype, stride, padding, layout)


def avg_pool2d(
    shape: Any, kernel: Any, dtype: Any, *, stride: Any = None, padding: Any = 0, layout: str = "NCHW"
) -> Op:
    """The mean of each window, with padding counted as zeros, as PyTorch does. The rest is as for `max_pool2d`.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.avg_pool2d((1, 1, 2, 2), 2, "float16"), "910B1"), [[[[1, 4], [2, 3]]]]).y.item()
    2.5
    """
    return _pool("avg_pool2d", shape, kernel, dtype, stride, padding, layout)
