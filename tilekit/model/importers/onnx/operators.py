"""What ONNX's array operators compute. Each function takes the inputs in order, and the attributes by name.

Arguments that were attributes in early opsets and are inputs in later ones, such as `axes`, are taken either way.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tilekit.hardware.dtypes import bits, widened
from tilekit.model import whole_ops
from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.importers.onnx.arguments import PACKED, Handler, dtype_of, known, listed
from tilekit.model.node import is_float


def _cast(x: Any, to: int, saturate: int = 1, round_mode: Any = None) -> Any:
    if bits(dtype_of(to)) <= 8 and is_float(dtype_of(to)) or to in PACKED:
        raise NotImplementedError("rounding to a 4-bit type, or to an 8-bit float")
    return x.astype(dtype_of(to))


def _dropout(x: Value, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> Value:
    if known(training_mode) and known(ratio, 0.5):
        raise NotImplementedError("it is in training mode")
    return x


def _divide(x: Any, y: Any) -> Any:
    return x / y if is_float(x.node.dtype) else (x - np.fmod(x, y)) // y


def _power(x: Any, y: Value) -> Any:
    exponent = y.builder.unbroadcast(y.node)
    if exponent.op == "scalar" and y.size == 1:
        return f.power(x, exponent.detail).astype(x.dtype)
    return (x**y).astype(x.dtype)


def _wide(x: Any) -> Any:
    """For a square or a sum on the way to a result, which can overflow 16 bits where the result does not."""
    return x.astype(widened(x.node.dtype))


def _reduction(function: Handler) -> Handler:
    def reduce(x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        axes = tuple(listed(axes)) or (() if noop_with_empty_axes else None)
        return function(x, axes, keepdims=bool(keepdims)).astype(x.dtype)

    return reduce


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(listed(shape))])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    key, starts = [slice(None)] * x.ndim, listed(starts)
    for axis, *span in zip(
        listed(axes) or range(len(starts)), starts, listed(ends), listed(steps) or [1] * len(starts)
    ):
        key[axis] = slice(*span)
    return x[tuple(key)]


def _split(x: Value, split: Any = None, axis: int = 0, *, num_outputs: int) -> list[Any]:
    length, step = x.shape[axis], math.ceil(x.shape[axis] / num_outputs)
    sizes = listed(split) or [min(step, length - start) for start in range(0, length, step)]
    return f.split(x, sizes, axis)


def gather(x: Any, indices: Value, axis: int = 0) -> Any:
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
    sizes, pairs = listed(pads), [(0, 0)] * x.ndim
    for axis, low, high in zip(listed(axes) or range(x.ndim), sizes, sizes[len(sizes) // 2 :]):
        pairs[axis] = low, high
    if mode == "constant":
        return x.whole(whole_ops.pad, x, pairs, (listed(constant_value) or [value])[0])
    x = x.whole(whole_ops.pad, x, np.minimum(pairs, 0).tolist())
    for axis, ends in enumerate(np.maximum(pairs, 0).tolist()):
        if any(ends):
            x = np.take(x, f.constant(x.builder, np.pad(np.arange(x.shape[axis]), ends, mode)), axis)  # type: ignore[call-overload]
    return x


def _gemm(a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Any:
    return f.added_product(c, a.T if transA else a, b.T if transB else b, beta * (c is not None), alpha)


def _norm(
    op: str, x: Value, weight: Any, bias: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return x.whole(whole_ops.norm, op, x, weight, bias, epsilon, x.ndim - axis % x.ndim)


def _cumsum(x: Any, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    (axis,) = listed(axis)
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
    first, stop, step = (listed(each)[0] for each in (start, limit, delta))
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


def _local_response_norm(x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Any:
    pads = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = x.whole(whole_ops.pad, _wide(x) ** 2, pads)
    total = functools.reduce(np.add, (squares[:, start : start + x.shape[1]] for start in range(size)))
    return (x / f.power(bias + alpha / size * total, beta)).astype(x.dtype)


def _log_sum_exp(x: Any, axes: Any, keepdims: bool) -> Any:
    largest = np.max(x, axes, keepdims=True)
    shift = np.where(abs(largest) == np.inf, 0, largest)
    total = np.log(np.sum(np.exp(_wide(x - shift)), axes, keepdims=keepdims))
    return total + shift.reshape(total.shape)


def _unit_length(x: Any, axis: int = -1, p: int = 2) -> Any:
    wide = _wide(x)
    length = np.sum(abs(wide), axis, keepdims=True) if p == 1 else np.sqrt(np.sum(wide**2, axis, keepdims=True))
    return np.where(length == 0, 0, wide / length).astype(x.dtype)


def _one_hot(indices: Any, depth: Any, values: Any, axis: int = -1) -> Any:
    size, places = int(listed(depth)[0]), np.expand_dims(indices.astype(np.int64), axis)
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
    "Mean": lambda *xs: (functools.reduce(np.add, map(_wide, xs)) / len(xs)).astype(xs[0].dtype),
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
    "Squeeze": lambda x, axes=None: np.squeeze(x, tuple(listed(axes)) or None),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, listed(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(listed(shape)))),
    "Tile": lambda x, repeats: np.tile(x, listed(repeats)),
    "Concat": lambda *parts, axis: np.concatenate([part for part in parts if part is not None], axis),
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    "OneHot": _one_hot,
    "Trilu": lambda x, k=None, upper=1: (np.triu if upper else np.tril)(x, (listed(k) or [0])[0]),
    "Gather": gather,
    "GatherElements": lambda x, indices, axis=0: f.gathered_along(x, axis, indices),
    "GatherND": _gather_nd,
    "ScatterElements": lambda x, indices, values, axis=0, reduction="none": f.scattered_along(
        x, axis, indices, values, _adds(reduction)
    ),
    "ScatterND": lambda x, indices, values, reduction="none": f.scattered(
        x, [indices[..., axis] for axis in range(indices.shape[-1])], values, _adds(reduction)
    ),
    "ReduceMean": _reduction(f.mean),
    "ReduceL2": _reduction(lambda x, axes, keepdims: np.sqrt(np.sum(_wide(x) ** 2, axes, keepdims=keepdims))),
    "ReduceSumSquare": _reduction(lambda x, axes, keepdims: np.sum(_wide(x) ** 2, axes, keepdims=keepdims)),
    "ReduceL1": _reduction(lambda x, axes, keepdims: np.sum(abs(x), axes, keepdims=keepdims)),
    "ReduceLogSum": _reduction(lambda x, axes, keepdims: np.log(np.sum(_wide(x), axes, keepdims=keepdims))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ArgMax": _position_of(np.argmax),
    "ArgMin": _position_of(np.argmin),
    "CumSum": _cumsum,
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: f.topk(x, listed(k)[0], axis, bool(largest)),
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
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
}
