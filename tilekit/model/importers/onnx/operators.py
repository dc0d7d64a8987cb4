"""What ONNX's operators compute. Each function takes the inputs in order, and the attributes by name.

Arguments that were attributes in early opsets and are inputs in later ones, such as `axes`, are taken either way.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from tilekit.hardware.dtypes import bits, dtype_name, widened
from tilekit.model import whole_ops
from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.node import is_float

Handler = Callable[..., Any]
PACKED = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)  # these are read one to a byte


def dtype_of(element_type: int) -> str:
    name = onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    return {"int4": "int8", "uint4": "uint8"}.get(name) or dtype_name(name)


def _cast(x: Any, to: int, saturate: int = 1, round_mode: Any = None) -> Any:
    if bits(dtype_of(to)) <= 8 and is_float(dtype_of(to)) or to in PACKED:
        raise NotImplementedError("rounding to a 4-bit type, or to an 8-bit float")
    return x.astype(dtype_of(to))


def _dropout(x: Value, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> Value:
    if known(training_mode) and known(ratio, 0.5):
        raise NotImplementedError("it is in training mode")
    return x


def known(given: Any, default: Any = None) -> Any:
    """An attribute, or an input that must be known beforehand, as Python's numbers."""
    if not isinstance(given, Value):
        return default if given is None else given
    if (values := given.builder.value(given.node)) is None:
        raise NotImplementedError("a size, an axis or a setting of it depends on the data")
    return (values.astype(float) if is_float(given.node.dtype) else values).tolist()


def _listed(given: Any) -> list[Any]:
    return np.ravel(known(given, [])).tolist()


def _divide(x: Any, y: Any) -> Any:
    return x / y if is_float(x.node.dtype) else (x - np.fmod(x, y)) // y


def _power(x: Any, y: Value) -> Any:
    exponent = y.builder.unbroadcast(y.node)
    if exponent.op == "scalar" and y.size == 1:
        return f.power(x, exponent.detail).astype(x.dtype)
    return (x**y).astype(x.dtype)


def _reduction(function: Handler) -> Handler:
    def reduce(x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        axes = tuple(_listed(axes)) or (() if noop_with_empty_axes else None)
        return function(x, axes, keepdims=bool(keepdims)).astype(x.dtype)

    return reduce


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(_listed(shape))])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    key, starts = [slice(None)] * x.ndim, _listed(starts)
    for axis, *span in zip(
        _listed(axes) or range(len(starts)), starts, _listed(ends), _listed(steps) or [1] * len(starts)
    ):
        key[axis] = slice(*span)
    return x[tuple(key)]


def _split(x: Value, split: Any = None, axis: int = 0, *, num_outputs: int) -> list[Any]:
    length, step = x.shape[axis], math.ceil(x.shape[axis] / num_outputs)
    sizes = _listed(split) or [min(step, length - start) for start in range(0, length, step)]
    return f.split(x, sizes, axis)


def _gather(x: Any, indices: Value, axis: int = 0) -> Any:
    if indices.size == 1 and (place := x.builder.value(indices.node)) is not None:  # a view
        part = x[(slice(None),) * (axis % x.ndim) + (int(place.item()),)]
        return (
            part.reshape(*x.shape[: axis % x.ndim], *indices.shape, *x.shape[axis % x.ndim + 1 :])
            if indices.ndim
            else part
        )
    return x.whole(whole_ops.embedding, x, indices) if axis % x.ndim == 0 else np.take(x, indices, axis)


def _gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Any:
    batch = [x.like(x.builder.iota(x.shape[axis], axis, indices.ndim - 1)) for axis in range(batch_dims)]
    return x[(*batch, *(indices[..., axis] for axis in range(indices.shape[-1])))]


def _adds(reduction: str) -> bool:
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"its reduction {reduction}")
    return reduction == "add"


def _pad(
    x: Any, pads: Any, constant_value: Any = None, axes: Any = None, mode: str = "constant", value: float = 0
) -> Any:
    sizes, pairs = _listed(pads), [(0, 0)] * x.ndim
    for axis, low, high in zip(_listed(axes) or range(x.ndim), sizes, sizes[len(sizes) // 2 :]):
        pairs[axis] = low, high
    if mode == "constant":
        return x.whole(whole_ops.pad, x, pairs, (_listed(constant_value) or [value])[0])
    x = x.whole(whole_ops.pad, x, np.minimum(pairs, 0).tolist())
    for axis, ends in enumerate(np.maximum(pairs, 0).tolist()):
        if any(ends):
            x = np.take(x, f.constant(x.builder, np.pad(np.arange(x.shape[axis]), ends, mode)), axis)  # type: ignore[call-overload]
    return x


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
        factor = _listed(sizes)[number] / length if sizes is not None else _listed(scales)[number]
        size = _listed(sizes)[number] if sizes is not None else math.floor(length * factor)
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


def _gemm(a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Any:
    return f.added_product(c, a.T if transA else a, b.T if transB else b, beta * (c is not None), alpha)


def _norm(
    op: str, x: Value, weight: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return x.whole(whole_ops.norm, op, x, weight, bias, epsilon, x.ndim - axis % x.ndim)


def _by_head(x: Any, heads: int) -> Any:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) if x.ndim == 3 else x


def _like_input(y: Any, x: Any) -> Any:
    return y.swapaxes(1, 2).reshape(*x.shape[:2], -1) if x.ndim == 3 else y


def _attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> Any:
    if softcap or (is_causal and past_key is not None):
        raise NotImplementedError("softcap, or is_causal with a past")
    k, v = _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    if past_key is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    return _like_input(f.attention(_by_head(q, q_num_heads), k, v, mask, bool(is_causal), scale), q), k, v


def _rotary(
    x: Any,
    cos: Any,
    sin: Any,
    positions: Any = None,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    heads = _by_head(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    tables = [
        (each if positions is None else _gather(each, positions))[:, None, :, : width // 2] for each in (cos, sin)
    ]
    y = x.whole(whole_ops.rope, heads[..., :width], *tables, bool(interleaved))
    return _like_input(y if width == heads.shape[-1] else np.concatenate([y, heads[..., width:]], -1), x)


def _cumsum(x: Any, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    (axis,) = _listed(axis)
    key = (slice(None),) * (axis % x.ndim) + (slice(None, None, -1 if reverse else 1),)
    sums = np.cumsum(x[key], axis)[key].astype(x.dtype)
    return sums - x if exclusive else sums


def _position_of(function: Handler) -> Handler:
    def position(x: Any, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - position(_slice(x, [-1], [-(2**62)], [axis], [-1]), axis, keepdims)

    return position


def _range(start: Value, limit: Value, delta: Value) -> Value:
    first, stop, step = (_listed(each)[0] for each in (start, limit, delta))
    return f.arange(start.builder, first, stop, step, start.node.dtype)


def _batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    epsilon: float = 1e-5,
    momentum: float = 0,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if training_mode:
        raise NotImplementedError("it is in training mode")
    return f.batch_norm(x, weight, bias, mean, variance, epsilon)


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


def _local_response_norm(x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Any:
    pads = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = x.whole(whole_ops.pad, x.astype(widened(x.node.dtype)) ** 2, pads)
    total = functools.reduce(np.add, (squares[:, start : start + x.shape[1]] for start in range(size)))
    return (x / f.power(bias + alpha / size * total, beta)).astype(x.dtype)


def _log_sum_exp(x: Any, axes: Any, keepdims: bool) -> Any:
    largest = np.max(x, axes, keepdims=True)
    shift = np.where(abs(largest) == np.inf, 0, largest)
    total = np.log(np.sum(np.exp((x - shift).astype(widened(x.node.dtype))), axes, keepdims=keepdims))
    return total + shift.reshape(total.shape)


def _unit_length(x: Any, axis: int = -1, p: int = 2) -> Any:
    wide = x.astype(widened(x.node.dtype))
    length = np.sum(abs(wide), axis, keepdims=True) if p == 1 else np.sqrt(np.sum(wide**2, axis, keepdims=True))
    return np.where(length == 0, 0, wide / length).astype(x.dtype)


def _one_hot(indices: Any, depth: Any, values: Any, axis: int = -1) -> Any:
    size, places = int(_listed(depth)[0]), np.expand_dims(indices.astype(np.int64), axis)
    classes = indices.like(indices.builder.iota(size, axis % places.ndim, places.ndim))
    return np.where(np.where(places < 0, places + size, places) == classes, values[1], values[0])


def _variadic(function: Handler) -> Handler:
    return lambda *inputs: functools.reduce(function, inputs)


_SAME_IN_NUMPY = (
    *("Abs", "Add", "Ceil", "Cos", "Cosh", "Exp", "Floor", "Log", "Reciprocal", "Sign", "Sin", "Sinh", "Sqrt", "Tan"),
    *("Tanh", "Equal", "Less", "Greater", "Where", "MatMul", "IsNaN", "Asin", "Acos", "Atan"),
    *("Asinh", "Acosh", "Atanh"),
)
OPERATORS: dict[str, Handler] = {
    **{name: getattr(np, name.lower()) for name in _SAME_IN_NUMPY},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Reduce{name}": _reduction(getattr(np, name.lower())) for name in ("Sum", "Max", "Min", "Prod")},
    **{"Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Pow": _power, "Neg": np.negative, "Round": np.rint},
    **{"LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Erf": f.erf, "Sigmoid": f.sigmoid},
    **{"Sum": _variadic(np.add), "Max": _variadic(np.maximum), "Min": _variadic(np.minimum)},
    "IsInf": lambda x: abs(x) == np.inf,
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else x % y,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x > 0, x, x * alpha),
    "PRelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "Elu": lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
    "Selu": lambda x, alpha=1.67326324, gamma=1.05070099: gamma * np.where(x > 0, x, alpha * np.expm1(x)),
    "Celu": lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "ThresholdedRelu": lambda x, alpha=1: np.where(x > alpha, x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mean": lambda *inputs: functools.reduce(np.add, inputs) / len(inputs),
    "Gelu": f.gelu,
    "Swish": lambda x, alpha=1: x / (1 + np.exp(-alpha * x)),
    "Softplus": f.softplus,
    "Mish": lambda x: x * np.tanh(f.softplus(x)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": _cast,
    "CastLike": lambda x, like, saturate=1, round_mode=None: x.astype(like.dtype),
    "Shape": lambda x, start=0, end=None: f.constant(x.builder, np.array(x.shape[start:end], np.int64)),
    "Size": lambda x: f.constant(x.builder, x.size),
    "Range": _range,
    "Reshape": _reshape,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Squeeze": lambda x, axes=None: np.squeeze(x, tuple(_listed(axes)) or None),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _listed(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(_listed(shape)))),
    "Tile": lambda x, repeats: np.tile(x, _listed(repeats)),
    "Concat": lambda *parts, axis: np.concatenate([part for part in parts if part is not None], axis),
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "OneHot": _one_hot,
    "Trilu": lambda x, k=None, upper=1: (np.triu if upper else np.tril)(x, (_listed(k) or [0])[0]),
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: f.gathered_along(x, axis, indices),
    "GatherND": _gather_nd,
    "ScatterElements": lambda x, indices, values, axis=0, reduction="none": f.scattered_along(
        x, axis, indices, values, _adds(reduction)
    ),
    "ScatterND": lambda x, indices, values, reduction="none": f.scattered(
        x, [indices[..., axis] for axis in range(indices.shape[-1])], values, _adds(reduction)
    ),
    "ReduceMean": _reduction(f.mean),
    "ReduceL2": _reduction(lambda x, axes, keepdims: np.sqrt(np.sum(x**2, axes, keepdims=keepdims))),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdims: np.sum(x**2, axes, keepdims=keepdims)),
    "ReduceL1": _reduction(lambda x, axes, keepdims: np.sum(abs(x), axes, keepdims=keepdims)),
    "ReduceLogSum": _reduction(lambda x, axes, keepdims: np.log(np.sum(x, axes, keepdims=keepdims))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ArgMax": _position_of(np.argmax),
    "ArgMin": _position_of(np.argmin),
    "CumSum": _cumsum,
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: f.topk(x, _listed(k)[0], axis, bool(largest)),
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": functools.partial(_pool, "max_pool"),
    "AveragePool": functools.partial(_pool, "avg_pool"),
    "GlobalAveragePool": lambda x: f.mean(x, tuple(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: np.max(x, tuple(range(2, x.ndim)), keepdims=True),
    "Resize": _resize,
    "Softmax": lambda x, axis=-1: f.softmax(x, axis),
    "LogSoftmax": lambda x, axis=-1: f.softmax(x, axis, "log_softmax"),
    "LayerNormalization": functools.partial(_norm, "layer_norm"),
    "RMSNormalization": functools.partial(_norm, "rms_norm"),
    "SimplifiedLayerNormalization": functools.partial(_norm, "rms_norm"),
    "InstanceNormalization": lambda x, weight, bias, epsilon=1e-5: x.whole(
        whole_ops.group_norm, x, weight, bias, x.shape[1], epsilon
    ),
    "GroupNormalization": lambda x, weight, bias, num_groups, epsilon=1e-5, stash_type=1: x.whole(
        whole_ops.group_norm,
        x,
        *(np.repeat(each, x.shape[1] // each.size, 0) for each in (weight, bias)),
        num_groups,
        epsilon,
    ),
    "LRN": _local_response_norm,
    "LpNormalization": _unit_length,
    "BatchNormalization": _batch_norm,
    "Attention": _attention,
    "RotaryEmbedding": _rotary,
}
