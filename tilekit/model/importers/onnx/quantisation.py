"""ONNX's quantised operators, spelled out. `recognise` turns their products back into integer ones.

The cube multiplies signed integers, so a uint8 tensor is made, and read, as an int8 one that is 128 lower.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.importers.onnx.arguments import Handler, dtype_of
from tilekit.model.importers.onnx.spatial import SPATIAL


def _spread(setting: Any, x: Value, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, for a whole tensor, for each index of one axis, or for each block along it."""
    if setting.size == 1:
        return setting.reshape(())
    if block_size:
        return np.repeat(setting, block_size, axis)[tuple(map(slice, x.shape))]
    return setting.reshape([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])


def _quantise(
    x: Any, scale: Any, zero: Any = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0, saturate: int = 1
) -> Any:
    dtype = zero.node.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else "uint8"
    if "int" not in dtype:
        raise NotImplementedError(f"it rounds to {dtype}")
    zero = f.constant(x.builder, 0) if zero is None else _spread(zero, x, axis, block_size)
    shift, stored = (128, np.iinfo("int8")) if dtype == "uint8" else (0, np.iinfo(dtype))
    steps = np.rint(x / _spread(scale, x, axis, block_size)) + (zero.astype(x.dtype) - shift)
    signed = np.clip(steps, stored.min, stored.max).astype(stored.dtype)
    if not shift:
        return signed
    unsigned = (signed.astype(np.int32) + shift).astype(dtype)
    x.builder.remembered["signed", unsigned.node.name] = signed
    return unsigned


def _centred(x: Any, zero: Any, dtype: Any, axis: int, block_size: int = 0) -> Any:
    zero = f.constant(x.builder, 0) if zero is None else _spread(zero, x, axis, block_size)
    if (signed := x.builder.remembered.get(("signed", x.node.name))) is not None:
        return signed.astype(dtype) - (zero.astype(np.int32) - 128).astype(dtype)
    return x.astype(dtype) - zero.astype(dtype)


def _dequantise(x: Any, scale: Any, zero: Any = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0) -> Any:
    y = _centred(x, zero, scale.dtype, axis, block_size) * _spread(scale, x, axis, block_size)
    return y.astype(dtype_of(output_dtype)) if output_dtype else y


def _quantise_dynamically(x: Any) -> Any:
    low = np.minimum(x.min(), 0)
    span = np.maximum(x.max(), 0) - low
    scale = np.where(span == 0, 1, span / 255)
    zero = np.rint(np.clip(-low / scale, 0, 255)).astype(np.uint8)
    return _quantise(x, scale, zero), scale, zero


def _linear_matmul(a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any) -> Any:
    return _quantise(_dequantise(a, a_scale, a_zero, -2) @ _dequantise(b, b_scale, b_zero, -1), scale, zero)


def _linear_conv(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
    **window: Any,
) -> Any:
    bias = None if bias is None else bias.astype(x_scale.dtype) * (x_scale * w_scale)
    y = SPATIAL["Conv"](_dequantise(x, x_scale, x_zero), _dequantise(w, w_scale, w_zero, 0), bias, **window)
    return _quantise(y, scale, zero)


QUANTISED: dict[str, Handler] = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "MatMulInteger": lambda a, b, a_zero=None, b_zero=None: (
        _centred(a, a_zero, np.int32, -2) @ _centred(b, b_zero, np.int32, -1)
    ),
    "ConvInteger": lambda x, w, x_zero=None, w_zero=None, **window: SPATIAL["Conv"](
        _centred(x, x_zero, np.int32, 1), _centred(w, w_zero, np.int32, 0), **window
    ),
    "QLinearMatMul": _linear_matmul,
    "QLinearConv": _linear_conv,
}
