"""ONNX's operators over an image's axes: convolution, pooling and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.importers.onnx.arguments import Handler, listed


def _window(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Any = None,
    pads: Any = None,
    dilations: Any = None,
    auto_pad: str = "NOTSET",
) -> tuple[list[int], list[tuple[int, int]], list[int]]:
    """The strides, pads and dilations."""
    rank = len(kernel_shape)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if not auto_pad.startswith("SAME"):
        return strides, list(zip(pads, pads[rank:])), dilations
    axes = zip(x.shape[2:], kernel_shape, strides, dilations)
    totals = [
        max(0, (math.ceil(size / step) - 1) * step + gap * (taps - 1) + 1 - size) for size, taps, step, gap in axes
    ]
    pairs = [(total // 2, total - total // 2) for total in totals]
    return strides, pairs if auto_pad == "SAME_UPPER" else [(high, low) for low, high in pairs], dilations


def _conv(x: Value, weight: Value, bias: Any = None, group: int = 1, kernel_shape: Any = None, **window: Any) -> Value:
    return x.whole(whole_ops.conv, x, weight, bias, *_window(x, weight.shape[2:], **window), group)


def _conv_transpose(
    x: Value,
    weight: Value,
    bias: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    **window: Any,
) -> Any:
    if window.get("auto_pad", "").startswith("SAME"):
        raise NotImplementedError("its auto_pad")
    settings = _window(x, weight.shape[2:], **window)
    return f.transposed_conv(x, weight, bias, *settings, group, output_padding or [0] * (x.ndim - 2))


def _pool(
    op: str,
    x: Value,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **window: Any,
) -> Any:
    if ceil_mode and count_include_pad and max(window.get("dilations", [1])) > 1:
        raise NotImplementedError("dilations together with ceil_mode and count_include_pad")
    return f.pool(op, x, kernel_shape, *_window(x, kernel_shape, **window), bool(ceil_mode), bool(count_include_pad))


def _resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    axes: Any = None,
    **cubic_and_crop: Any,
) -> Any:
    if mode == "cubic" or antialias or keep_aspect_ratio_policy != "stretch":
        raise NotImplementedError("cubic or antialiased sampling, or keeping an aspect ratio")
    for number, axis in enumerate(axes or range(x.ndim)):
        length = x.shape[axis]
        factor = listed(sizes)[number] / length if sizes is not None else listed(scales)[number]
        size = listed(sizes)[number] if sizes is not None else math.floor(length * factor)
        places = np.arange(size)
        positions = {
            "half_pixel": (places + 0.5) / factor - 0.5,
            "pytorch_half_pixel": ((places + 0.5) / factor - 0.5) * (size > 1),
            "asymmetric": places / factor,
            "align_corners": places * (length - 1) / max(size - 1, 1),
        }[coordinate_transformation_mode]
        if mode == "nearest":
            rounded = {"floor": np.floor(positions), "ceil": np.ceil(positions)}
            positions = (
                rounded
                | {"round_prefer_floor": np.ceil(positions - 0.5), "round_prefer_ceil": np.floor(positions + 0.5)}
            )[nearest_mode]
        x = f.resized(x, axis % x.ndim, positions, mode == "linear")
    return x


def _depth_to_space(x: Any, blocksize: int, mode: str = "DCR") -> Any:
    batch, _, height, width = x.shape
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


def _space_to_depth(x: Any, blocksize: int) -> Any:
    batch, height, width = x.shape[0], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(batch, -1, height, blocksize, width, blocksize).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(batch, -1, height, width)


SPATIAL: dict[str, Handler] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": functools.partial(_pool, "max_pool"),
    "AveragePool": functools.partial(_pool, "avg_pool"),
    "GlobalAveragePool": lambda x: f.mean(x, tuple(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: np.max(x, tuple(range(2, x.ndim)), keepdims=True),
    "Resize": _resize,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
