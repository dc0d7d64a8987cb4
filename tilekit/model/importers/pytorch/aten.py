"""What ATen's ops compute, by name. PyTorch decomposes any other op into these, where it can.

Each function takes the op's own arguments. Its results are then cast to the dtypes that PyTorch gave them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.builder import Builder
from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.node import is_float

Handler = Callable[..., Any]


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return x // y
    return np.trunc(x / y) if is_float(x.node.dtype) else (x - np.fmod(x, y)) // y


# Their tensors are first cast to the result's dtype, as PyTorch does.
ARITHMETIC: dict[str, Handler] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin")},
    **{name: getattr(np, name) for name in ("cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "sign")},
    **{name: getattr(np, name) for name in ("abs", "reciprocal", "maximum", "minimum", "remainder", "fmod")},
    **{name: getattr(np, name) for name in ("asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "floor_divide", "fmax", "fmin")},
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")},
    "add": lambda x, y, alpha=1: x + f.scaled(y, alpha),
    "sub": lambda x, y, alpha=1: x - f.scaled(y, alpha),
    "mul": np.multiply,
    "div": _divide,
    "pow": f.power,
    "neg": np.negative,
    "round": lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": f.erf,
    "erfc": lambda x: 1 - f.erf(x),
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), np.left_shift),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), np.right_shift),
    "sigmoid": f.sigmoid,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": f.gelu,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, negative_slope=0.01: np.where(x > 0, x, x * negative_slope),
    "elu": lambda x, alpha=1, scale=1, input_scale=1: np.where(x > 0, x, alpha * np.expm1(x * input_scale)) * scale,
    "hardtanh": lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
}


def _axes(dim: Any) -> Any:
    return None if dim is None or dim == [] else tuple(np.atleast_1d(dim).tolist())


def _reduction(function: Handler) -> Handler:
    def reduce(x: Any, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Any:
        x = x.astype(dtype) if dtype else x
        return function(x, _axes(dim) if x.ndim else None, keepdims=keepdim)

    return reduce


def _vector_norm(x: Any, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: str | None = None) -> Any:
    wide = x.astype(np.float64 if x.dtype == np.float64 else np.float32)
    if ord == math.inf:
        return np.max(np.abs(wide), _axes(dim), keepdims=keepdim)
    if ord <= 0:
        raise NotImplementedError(f"a norm of order {ord}")
    powers = wide**2 if ord == 2 else np.abs(wide) ** ord
    return f.power(np.sum(powers, _axes(dim), keepdims=keepdim), 1 / ord)


def _extreme(elementwise: Handler, value: Handler, position: Handler) -> Handler:
    def extreme(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None or isinstance(dim, Value):
            return value(x) if dim is None else elementwise(x, dim)
        return value(x, dim, keepdims=keepdim), position(x, dim, keepdims=keepdim)

    return extreme


def _along(dim: int, x: Any, part: Any) -> tuple[Any, ...]:
    return (slice(None),) * (dim % x.ndim) + (part,)


def _replaced(x: Any, key: Any, patch: Any) -> Any:
    result = x.copy()
    result[key] = patch
    return result


def _concatenate(parts: Sequence[Any], dim: int = 0) -> Any:
    return np.concatenate([part for part in parts if part is not None], dim)  # None is a tensor with no elements


def _expand(x: Any, size: Sequence[int], implicit: bool = False) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(x, [mine if wanted == -1 else wanted for mine, wanted in zip(own, size)])


def _squeeze(x: Any, dim: Any = None) -> Any:
    axes = range(x.ndim) if dim is None else [axis % max(x.ndim, 1) for axis in np.atleast_1d(dim)]
    return x.reshape([size for axis, size in enumerate(x.shape) if size > 1 or axis not in axes])


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    places = np.arange(0, x.shape[dim] - size + 1, step)[:, None] + np.arange(size)
    return np.moveaxis(np.take(x, f.constant(x.builder, places), dim), dim % x.ndim + 1, -1)


def _batch_statistics_norm(x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float) -> Any:
    """Each channel by its own mean and variance, which is how an instance norm decomposes."""
    channels = x.swapaxes(0, 1).reshape(1, x.shape[1], -1)
    normed = x.whole(whole_ops.group_norm, channels, weight, bias, x.shape[1], eps)
    return [normed.reshape(x.swapaxes(0, 1).shape).swapaxes(0, 1)]


def _strided(x: Any, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Any:
    """Only as decompositions use it, to relabel the layout of a tensor that keeps its shape."""
    if tuple(size) != x.shape or storage_offset:
        raise NotImplementedError("strides that change which elements are read")
    return x


def _pad(x: Value, pad: Sequence[int], value: float = 0) -> Value:
    pairs = list(zip(pad[::2], pad[1::2]))[::-1]
    return x.whole(whole_ops.pad, x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, value)


def _each(given: Any, rank: int) -> list[int]:
    """A setting for each spatial axis."""
    sizes = np.atleast_1d(given).tolist()
    return sizes * rank if len(sizes) == 1 else sizes


def _convolution(
    x: Value,
    weight: Value,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    rank = weight.ndim - 2
    settings = _each(stride, rank), [(each, each) for each in _each(padding, rank)], _each(dilation, rank), groups
    if transposed:
        return f.transposed_conv(x, weight, bias, *settings, _each(output_padding, rank))
    return x.whole(whole_ops.conv, x, weight, bias, *settings)


def _pool(op: str, rank: int, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, *modes: bool) -> Any:
    kernel, pads = _each(kernel, rank), [(each, each) for each in _each(padding, rank)]
    batched = x if x.ndim > rank + 1 else x[None]
    pooled = f.pool(op, batched, kernel, _each(stride or kernel, rank), pads, _each(dilation, rank), *modes)
    return pooled if batched is x else pooled[0]


def _max_pool(rank: int) -> Handler:
    def pool(
        x: Any, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Any:
        return [_pool("max_pool", rank, x, kernel, stride, padding, dilation, ceil_mode)]

    return pool


def _avg_pool(rank: int) -> Handler:
    def pool(
        x: Any, kernel: Any, stride: Any = (), padding: Any = 0, ceil_mode: bool = False, count_include_pad: bool = True
    ) -> Any:
        return _pool("avg_pool", rank, x, kernel, stride, padding, 1, ceil_mode, count_include_pad)

    return pool


def _adaptive_avg_pool(x: Any, sizes: Sequence[int]) -> Any:
    lengths = x.shape[-len(sizes) :]
    if all(length % size == 0 for length, size in zip(lengths, sizes)):
        kernel = [length // size for length, size in zip(lengths, sizes)]
        return x if max(kernel) == 1 else _avg_pool(len(sizes))(x, kernel)
    for axis, length, size in zip(range(-len(sizes), 0), lengths, sizes):  # windows differ, so a matrix averages them
        places, outputs = np.arange(length)[:, None], np.arange(size)
        inside = (outputs * length // size <= places) & (places < -(-(outputs + 1) * length // size))
        x = (x.swapaxes(axis, -1) @ f.constant(x.builder, inside / inside.sum(0), x.node.dtype)).swapaxes(axis, -1)
    return x


def _adaptive_max_pool(x: Any, sizes: Sequence[int]) -> Any:
    lengths = x.shape[-len(sizes) :]
    if any(length % size for length, size in zip(lengths, sizes)):
        raise NotImplementedError("windows of different sizes")
    return _max_pool(len(sizes))(x, [length // size for length, size in zip(lengths, sizes)])


def _upsample(x: Any, sizes: Any, factors: Any, linear: bool = False, align_corners: bool = False) -> Any:
    for axis, length in enumerate(x.shape[2:], 2):
        size = sizes[axis - 2] if sizes else math.floor(length * factors[axis - 2])
        step, places = length / size if sizes else 1 / factors[axis - 2], np.arange(size)
        if align_corners:
            positions = places * (length - 1) / max(size - 1, 1)
        else:
            positions = (places + 0.5) * step - 0.5 if linear else places.astype(np.float32) * np.float32(step)
        x = f.resized(x, axis, positions, linear)
    return x


def _attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    return f.attention(q, k, v, attn_mask, is_causal, scale)


def _rms_norm(x: Value, shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Value:
    eps = float(np.finfo(np.float64 if x.dtype == np.float64 else np.float32).eps) if eps is None else eps
    return x.whole(whole_ops.norm, "rms_norm", x, weight, None, eps, len(shape))


def _histogram(x: Any, bins: int, low: float, high: float) -> Any:
    if low == high:
        raise NotImplementedError("a range that is taken from the data")
    edges = np.linspace(low, high, bins + 1, dtype=np.float32)
    edges[-1] = np.nextafter(edges[-1], np.inf)
    starts, ends = (f.constant(x.builder, each[:, None]) for each in (edges[:-1], edges[1:]))
    values = x.ravel().astype(np.float32)
    return ((starts <= values) & (values < ends)).astype(np.float32).sum(1)


def _grouped_product(a: Value, b: Value, offs: Value, bias: None = None, out_dtype: Any = None) -> Value:
    if (a.ndim, b.ndim, bias) != (2, 3, None):
        raise NotImplementedError("groups other than rows times a stack of matrices, with no bias")
    return a.whole(whole_ops.grouped_matmul, a, b, offs)


def _index_put(x: Value, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if indices[0] is not None and indices[0].dtype == bool and len(indices) == 1 and values.size == 1:
        mask = indices[0].reshape(indices[0].shape + (1,) * (x.ndim - indices[0].ndim))
        return np.where(mask, x + values if accumulate else values, x)
    if any(index is not None and index.dtype == bool for index in indices):
        raise NotImplementedError("a mask that picks as many elements as the data say")
    return f.scattered(x, indices, values, accumulate)


OTHERS: dict[str, Handler] = {
    **dict.fromkeys(("alias", "clone", "detach", "_to_copy", "lift_fresh_copy"), lambda x, dtype=None: x),
    **dict.fromkeys(("mm", "bmm", "matmul"), np.matmul),
    **dict.fromkeys(("addmm", "baddbmm"), f.added_product),
    **dict.fromkeys(("_grouped_mm", "grouped_mm_fallback"), _grouped_product),
    **dict(zip(("eq", "ne", "lt", "le"), (np.equal, np.not_equal, np.less, np.less_equal))),
    **{"gt": np.greater, "ge": np.greater_equal, "isnan": lambda x: x != x, "isinf": lambda x: abs(x) == np.inf},
    **{name: getattr(np, name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not", "where")},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "prod", "amax", "amin", "any", "all")},
    **{f"max_pool{rank}d_with_indices": _max_pool(rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": _avg_pool(rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": _adaptive_avg_pool for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive_max_pool for rank in (2, 3)},
    "_int_mm": lambda a, b: a.astype(np.int32) @ b.astype(np.int32),
    "mean": _reduction(f.mean),
    "var": lambda x, dim=None, correction=None, keepdim=False: np.var(
        x, _axes(dim), ddof=1 if correction is None else correction, keepdims=keepdim
    ),
    "max": _extreme(np.maximum, np.max, np.argmax),
    "min": _extreme(np.minimum, np.min, np.argmin),
    "argmax": lambda x, dim=None, keepdim=False: np.argmax(x, dim, keepdims=keepdim),
    "argmin": lambda x, dim=None, keepdim=False: np.argmin(x, dim, keepdims=keepdim),
    "cumsum": lambda x, dim, dtype=None: np.cumsum(x.astype(dtype or x.dtype), dim),
    "cumprod": lambda x, dim, dtype=None: np.cumprod(x.astype(dtype or x.dtype), dim),
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: f.topk(x, k, dim, largest),
    "sort": lambda x, dim=-1, descending=False, stable=True: f.topk(x, x.shape[dim], dim, descending),
    "linalg_vector_norm": _vector_norm,
    "histc": _histogram,
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    "view": lambda x, size: x.reshape(list(size)),
    "permute": lambda x, dims: np.transpose(x, dims),
    "expand": _expand,
    "squeeze": _squeeze,
    "unsqueeze": np.expand_dims,
    "unfold": _unfold,
    "as_strided": _strided,
    "repeat": np.tile,
    "flip": lambda x, dims: x[
        tuple(slice(None, None, -1 if {axis, axis - x.ndim} & set(dims) else 1) for axis in range(x.ndim))
    ],
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: np.diagonal(x, offset, dim1, dim2),
    "copy": lambda x, source, non_blocking=False: np.broadcast_to(source, x.shape),
    "cat": _concatenate,
    "split_with_sizes": f.split,
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[_along(dim, x, slice(start, end, step))],
    "select": lambda x, dim, index: x[_along(dim, x, index)],
    "slice_scatter": lambda x, patch, dim=0, start=None, end=None, step=1: _replaced(
        x, _along(dim, x, slice(start, end, step)), patch
    ),
    "select_scatter": lambda x, patch, dim, index: _replaced(x, _along(dim, x, index), patch),
    "constant_pad_nd": _pad,
    "embedding": lambda table, indices, *gradients: table.whole(whole_ops.embedding, table, indices),
    "index_select": lambda x, dim, index: np.take(x, index.reshape(-1), dim),
    "index": lambda x, indices: x[tuple(slice(None) if index is None else index for index in indices)],
    "gather": lambda x, dim, index, sparse_grad=False: f.gathered_along(x, dim, index),
    "index_put": _index_put,
    "scatter": f.scattered_along,
    "scatter_add": lambda x, dim, index, values: f.scattered_along(x, dim, index, values, True),
    "linear": lambda x, weight, bias=None: x @ weight.T if bias is None else x @ weight.T + bias,
    "einsum": lambda equation, tensors, path=None: np.einsum(equation, *tensors),
    "convolution": _convolution,
    "upsample_nearest2d": _upsample,
    "upsample_bilinear2d": lambda x, sizes, align_corners, factors: _upsample(x, sizes, factors, True, align_corners),
    "scaled_dot_product_attention": _attention,
    "_softmax": lambda x, dim, half_to_float: f.softmax(x, dim),
    "_log_softmax": lambda x, dim, half_to_float: f.softmax(x, dim, "log_softmax"),
    "rms_norm": _rms_norm,
    "native_layer_norm": lambda x, shape, weight, bias, eps: [
        x.whole(whole_ops.norm, "layer_norm", x, weight, bias, eps, len(shape))
    ],
    "native_group_norm": lambda x, weight, bias, batch, channels, area, groups, eps: [
        x.whole(whole_ops.group_norm, x, weight, bias, groups, eps)
    ],
    "_native_batch_norm_legit": _batch_statistics_norm,
    "_native_batch_norm_legit_no_training": lambda x, weight, bias, mean, variance, momentum, eps: [
        f.batch_norm(x, weight, bias, mean, variance, eps)
    ],
}


def _arange(b: Builder, dtype: str, *bounds: Any) -> Value:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return f.arange(b, start, stop, step, dtype)


def _full(b: Builder, dtype: str, size: Sequence[int] | Value, fill: Any) -> Value:
    return f.full(b, size.shape if isinstance(size, Value) else size, fill, dtype)


def _scalar(b: Builder, dtype: str, fill: Any) -> Value:
    return f.full(b, (), fill, dtype)


def _empty(b: Builder, dtype: str, size: Sequence[int], *layout: Any) -> Value:
    return Value(b, b.add("empty", (), size, dtype))


# These take the builder and the result's dtype first.
MAKERS: dict[str, Handler] = {
    "arange": _arange,
    "full": _full,
    "full_like": _full,
    "scalar_tensor": _scalar,
    "empty": _empty,
    "empty_strided": _empty,
    "empty_permuted": _empty,
}
KEPT_WHOLE = (
    *("linear", "matmul", "einsum", "scaled_dot_product_attention", "rms_norm", "silu", "baddbmm", "all"),
    *("upsample_nearest2d", "upsample_bilinear2d"),
)
