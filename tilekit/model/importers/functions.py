"""What frameworks have in common, on arrays that add nodes as NumPy's functions are applied to them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tilekit.errors import unknown
from tilekit.model import whole_ops
from tilekit.model.builder import Builder
from tilekit.model.importers.numpy_functions import TracedArray
from tilekit.model.node import Node, is_float
from tilekit.model.whole_ops import Pads


class Value(TracedArray):
    """A tensor of an imported graph. All that one op of the source does to such tensors is one statement."""

    def like(self, node: Node) -> Self:
        return type(self)(self.builder, node)

    def view(self, node: Node) -> Self:
        return self.like(node)

    def whole(self, build: Callable[..., Node], *args: Any, **options: Any) -> Self:
        """One of `whole_ops`, with values in place of nodes."""
        given = [each.node if isinstance(each, Value) else each for each in args]
        return self.like(build(self.builder, *given, **options))


def constant(b: Builder, array: Any, dtype: str | None = None) -> Value:
    """Values that follow from shapes. A saved plan keeps these even where it leaves the weights out."""
    array = np.asarray(array)
    if array.size <= 1:
        return Value.lift(b, array, dtype)
    number = b.remembered["constants"] = b.remembered.get("constants", 0) + 1
    node = b.parameter(f"constant_{number}", array.shape, array.dtype.name, array)
    return Value(b, b.cast(node, dtype or node.dtype))


def full(b: Builder, shape: Sequence[int], fill: Any, dtype: str) -> Value:
    return Value(b, b.broadcast(Value.lift(b, fill, dtype).node, shape))


def arange(b: Builder, start: Any, stop: Any, step: Any, dtype: str) -> Value:
    count = math.ceil((stop - start) / step)
    positions = Value(b, b.add("iota", (), (count,), "int64")).astype(dtype)
    return positions if (start, step) == (0, 1) else (positions * step + start).astype(dtype)


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def added_product(bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    return scaled(a @ b, alpha) + scaled(bias, beta) if beta else scaled(a @ b, alpha)


def power(x: Any, y: Any) -> Any:
    """The usual exponents take cheaper instructions than a general power."""
    if np.isscalar(y) and y in (3, 0.5, -0.5, -1):
        return x * x * x if y == 3 else np.sqrt(x) if y == 0.5 else 1 / (np.sqrt(x) if y == -0.5 else x)
    return x**y


def erf(x: Any) -> Any:
    return x.like(x.builder.map("erf", [x.node]))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


def softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), lambda x: gelu(x, "tanh")),
    **dict.fromkeys(("silu", "swish"), lambda x: x / (1 + np.exp(-x))),
    "gelu": gelu,
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


def activation(b: Builder, name: str, x: Node) -> Node:
    """By its name in transformers."""
    if name not in _ACTIVATIONS:
        raise unknown("activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[name](Value(b, x)).node


def softmax(x: Value, axis: int, op: str = "softmax") -> Value:
    return x.like(x.builder.add(op, [x.node], x.shape, x.node.dtype, (axis % x.ndim, True)))


def mean(x: Any, axes: Any, keepdims: bool) -> Any:
    return np.mean(x, axes, None if is_float(x.node.dtype) else np.float32, keepdims=keepdims)


def by_channel(vector: Any, rank: int) -> Any:
    return vector.reshape(-1, *(1,) * (rank - 2))


def batch_norm(x: Any, weight: Any, bias: Any, average: Any, variance: Any, eps: float) -> Any:
    """At inference, where it is a scale and a shift for each channel."""
    scale = 1 / np.sqrt(variance.astype(np.float32) + eps)
    scale = scale if weight is None else scale * weight
    shift = -average * scale if bias is None else bias - average * scale
    return x * by_channel(scale.astype(x.dtype), x.ndim) + by_channel(shift.astype(x.dtype), x.ndim)


def pool(
    op: str,
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    ceil_mode: bool,
    counts_padding: bool = True,
) -> Any:
    """With `ceil_mode`, a last window may hang over the end. An average never counts that overhang."""
    if ceil_mode and max(dilations) == 1:  # a window longer than its axis takes just that axis
        kernel = [min(taps, size + sum(ends)) for taps, size, ends in zip(kernel, x.shape[2:], pads)]
    if tuple(kernel) == x.shape[2:] and max(dilations) == 1 and not np.any(pads):
        image = tuple(range(2, x.ndim))
        return np.max(x, image, keepdims=True) if op == "max_pool" else mean(x, image, True)
    reach = []
    for size, taps, step, (low, high), gap in zip(x.shape[2:], kernel, strides, pads, dilations, strict=True):
        spare = size + low + high - gap * (taps - 1) - 1
        overhang = -spare % step if ceil_mode and (spare + -spare % step) < size + low else 0
        reach.append((low, high + overhang))
    pooled = x.whole(whole_ops.pool, op, x, kernel, strides, reach, dilations)
    if op == "max_pool":
        return pooled
    counted = np.ones(())
    axes = zip(x.shape[2:], pooled.shape[2:], kernel, strides, pads, dilations)
    for size, count, taps, step, (low, high), gap in axes:
        places = np.arange(count)[:, None] * step - low + np.arange(taps) * gap
        first, end = (-low, size + high) if counts_padding else (0, size)
        counted = np.multiply.outer(counted, ((first <= places) & (places < end)).sum(1))
    correction = math.prod(kernel) / counted
    return pooled if (correction == 1).all() else pooled * constant(x.builder, correction, x.node.dtype)


def transposed_conv(
    x: Any,
    weight: Any,
    bias: Any,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int,
    output_padding: Sequence[int],
) -> Any:
    """As one convolution that gives each phase of the stride as channels, and then an interleaving of those."""
    rank, batch, channels = x.ndim - 2, x.shape[0], weight.shape[1] * groups
    spans = [gap * (taps - 1) + 1 for taps, gap in zip(weight.shape[2:], dilations)]
    taps = [math.ceil(span / step) for span, step in zip(spans, strides)]
    filters: Any = full(x.builder, (*weight.shape[:2], *np.multiply(taps, strides).tolist()), 0, x.node.dtype)
    filters[(..., *(slice(0, span, gap) for span, gap in zip(spans, dilations)))] = weight
    filters = filters.reshape(groups, -1, weight.shape[1], *itertools.chain(*zip(taps, strides)))
    filters = filters.transpose(0, 2, *range(4, 3 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2))
    filters = filters.reshape(-1, x.shape[1] // groups, *taps)[(..., *(slice(None, None, -1),) * rank)]
    axes = zip(x.shape[2:], strides, spans, pads, output_padding)
    kept = [slice(low, (size - 1) * step + span - high + more) for size, step, span, (low, high), more in axes]
    ends = [max(0, math.ceil(part.stop / step) - size) for size, step, part in zip(x.shape[2:], strides, kept)]
    margins = [(count - 1, end) for count, end in zip(taps, ends)]
    bias = None if bias is None else np.repeat(bias, math.prod(strides), 0)
    phases = x.whole(whole_ops.conv, x, filters, bias, (1,) * rank, margins, (1,) * rank, groups)
    order = itertools.chain(*((2 + rank + axis, 2 + axis) for axis in range(rank)))
    y = phases.reshape(batch, channels, *strides, *phases.shape[2:]).transpose(0, 1, *order)
    return y.reshape(batch, channels, *np.multiply(phases.shape[2:], strides).tolist())[(..., *kept)]


def resized(x: Any, axis: int, positions: np.ndarray, linear: bool) -> Any:
    """`x` sampled along one axis: at whole `positions`, or between two neighbours."""
    positions = np.clip(positions, 0, x.shape[axis] - 1)
    below = np.floor(positions).astype(np.int64)
    if not linear or (below == positions).all():
        if len(below) % x.shape[axis] == 0 and (below == np.arange(len(below)) // (len(below) // x.shape[axis])).all():
            return np.repeat(x, len(below) // x.shape[axis], axis)
        return np.take(x, constant(x.builder, below), axis)
    low, high = (
        np.take(x, constant(x.builder, each), axis) for each in (below, np.minimum(below + 1, x.shape[axis] - 1))
    )
    share = (positions - below).reshape(-1, *(1,) * (x.ndim - 1 - axis))
    return low + (high - low) * constant(x.builder, share, x.node.dtype)


def scattered(x: Value, indices: Sequence[Any], values: Any, adds: bool = False) -> Value:
    """`x` after ``x[indices] = values``. An index of None takes its whole axis."""
    b, picked = x.builder, [axis for axis, index in enumerate(indices) if index is not None]
    order = [*picked, *(axis for axis in range(x.ndim) if axis not in picked)]
    (patch,) = x.nodes([values], x.node.dtype)
    rank, first = max(indices[axis].ndim for axis in picked), picked[0]
    if first and picked[-1] - first < len(picked):  # the picked axes stay in place in the values
        total = x.ndim - len(picked) + rank
        patch = b.reshape(patch, (1,) * (total - len(patch.shape)) + patch.shape)
        patch = b.transpose(patch, [*range(first, first + rank), *range(first), *range(first + rank, total)])
    result = whole_ops.scatter(b, b.transpose(x.node, order), [indices[axis].node for axis in picked], patch, adds)
    return x.like(b.transpose(result, np.argsort(order).tolist()))


def scattered_along(x: Value, axis: int, index: Value, values: Any, adds: bool = False) -> Value:
    """As ``torch.scatter``."""
    indices = [x.like(x.builder.iota(size, each, x.ndim)) for each, size in enumerate(index.shape)]
    indices[axis] = index
    return scattered(x, indices, values[tuple(map(slice, index.shape))] if isinstance(values, Value) else values, adds)


def gathered_along(x: Any, axis: int, index: Any) -> Any:
    """As ``torch.gather``, whose index may be shorter than `x` on the other axes."""
    part = x[tuple(slice(None if each == axis % x.ndim else size) for each, size in enumerate(index.shape))]
    return np.broadcast_to(np.take_along_axis(part, index, axis), index.shape)


def split(x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value | None]:
    """None stands for a part with no elements."""
    parts = iter(x.builder.split(x.node, [size for size in sizes if size], dim))
    return [x.like(next(parts)) if size else None for size in sizes]


def topk(x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    return [x.like(each) for each in whole_ops.topk(x.builder, x.node, k, largest, axis)]


def attention(q: Value, k: Value, v: Value, mask: Any, top_left_causal: bool, scale: float | None) -> Value:
    b, (q_len, kv_len) = q.builder, (q.shape[-2], k.shape[-2])
    if top_left_causal:
        seen = q.like(b.add("tri", (), (q_len, kv_len), "bool", 0))
        mask = seen if mask is None else seen & mask if mask.dtype == bool else mask + np.where(seen, 0, -np.inf)
    if mask is not None and mask.dtype != bool:
        mask = mask.astype(q.dtype)
    return q.whole(whole_ops.attention, q, k, v, q.shape[-1] ** -0.5 if scale is None else scale, mask)
