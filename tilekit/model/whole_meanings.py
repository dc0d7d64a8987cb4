"""What the whole ops mean, in NumPy. Their arguments and details are listed in `whole_ops`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.kernel.formula import convert
from tilekit.model.node import COLLECTIVES, Node, is_float


def visible(q_len: int, kv_len: int, window: int | None) -> np.ndarray:
    """The keys that each query sees under a causal mask, which aligns bottom-right."""
    seen = np.tri(q_len, kv_len, kv_len - q_len, dtype=bool)
    return seen if window is None else seen & ~np.tri(q_len, kv_len, kv_len - q_len - window, dtype=bool)


def _attention(node: Node, q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: Any = 0) -> np.ndarray:
    scale, causal, window = node.detail
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * scale + mask
    if causal:
        scores = np.where(visible(q.shape[2], k.shape[2], window), scores, -np.inf)
    highest = scores.max(-1, keepdims=True)
    powers = np.exp(scores - highest)
    return np.where(highest == -np.inf, 0, powers / powers.sum(-1, keepdims=True)) @ v


def normalised(x: np.ndarray, eps: float, centred: bool) -> np.ndarray:
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + eps)


def _group_norm(node: Node, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    groups, eps = node.detail
    by_channel = (-1, *(1,) * (x.ndim - 2))
    y = normalised(x.reshape(len(x), groups, -1), eps, True).reshape(x.shape)
    return y * weight.reshape(by_channel) + bias.reshape(by_channel)


def _rope(node: Node, x: np.ndarray, cos: np.ndarray, sin: np.ndarray) -> np.ndarray:
    half = x.shape[-1] // 2
    sides = (np.s_[..., ::2], np.s_[..., 1::2]) if node.detail else (np.s_[..., :half], np.s_[..., half:])
    y = np.empty_like(x)
    for own, other, sign in ((*sides, -1), (*sides[::-1], 1)):
        c, s = (table if table.shape[-1] == half else table[own] for table in (cos, sin))
        y[own] = x[own] * c + sign * x[other] * s
    return y


def _taps(node: Node, x: np.ndarray, kernel: Sequence[int], fill: float) -> Iterator[tuple[Any, np.ndarray]]:
    """For each position in the window, the elements of `x` that it meets."""
    strides, pads, dilations = node.detail[:3]
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilations, strides, node.shape[2:])
        spans = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
        yield tap, x[(slice(None), slice(None), *spans)]


def _conv(node: Node, x: np.ndarray, weight: np.ndarray, bias: Any = None) -> np.ndarray:
    groups, wide = node.detail[3], np.float64 if node.dtype == "float64" or not is_float(node.dtype) else np.float32
    filters = weight.astype(wide).reshape(groups, -1, *weight.shape[1:])
    total: Any = 0
    for tap, met in _taps(node, x.astype(wide), weight.shape[2:], 0):
        total = total + filters[(..., *tap)] @ met.reshape(len(x), groups, weight.shape[1], -1)
    total = total.reshape(node.shape)
    return total if bias is None else total + bias.reshape(-1, *(1,) * (x.ndim - 2))


def _pool(node: Node, x: np.ndarray) -> np.ndarray:
    kernel = node.detail[3]
    if node.op == "avg_pool":
        return np.mean([met for _, met in _taps(node, x, kernel, 0)], axis=0)
    lowest = -np.inf if is_float(node.dtype) else np.iinfo(x.dtype).min
    return np.max([met for _, met in _taps(node, x, kernel, lowest)], axis=0)


def _topk(node: Node, x: np.ndarray) -> np.ndarray:
    """Of equal values, the earlier comes first."""
    largest, which = node.detail
    if largest:
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, kind="stable")
    order = order[..., : node.shape[-1]]
    return order if which == "indices" else np.take_along_axis(x, order, -1)


def _scatter(node: Node, x: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    *indices, values = rest
    result = x.copy()
    if node.detail:
        np.add.at(result, tuple(indices), values)
    else:
        result[tuple(indices)] = values
    return result


def _quantised_product(scheme: str, a: np.ndarray, b: np.ndarray, b_scale: np.ndarray) -> np.ndarray:
    if scheme == "w8a8_dynamic":
        step = np.maximum(np.abs(a).max(-1, keepdims=True, initial=0), 1e-30) / 127
        a = np.rint(a / step) * step
    scales = b_scale if b_scale.ndim == 1 else np.repeat(b_scale, len(b) // len(b_scale), 0)
    return convert(a, "float32") @ (b * convert(scales, "float32"))


def _grouped_matmul(node: Node, a: np.ndarray, b: np.ndarray, ends: np.ndarray, b_scale: Any = None) -> np.ndarray:
    _, trans_b, scheme = node.detail
    result = np.zeros(node.shape, np.float32)
    for group, (start, end) in enumerate(zip([0, *ends], ends)):
        rows, weight = a[start:end], b[group].T if trans_b else b[group]
        result[start:end] = _quantised_product(scheme, rows, weight, b_scale[group]) if scheme else rows @ weight
    return result


def _collective(node: Node, x: np.ndarray) -> np.ndarray:
    raise TilekitError(f"{node.name} needs the data of other chips. To run a model, make it with tp=1 and ep=1.")


# Each takes narrow floats as float32.
MEANINGS: dict[str, Callable[..., Any]] = {
    "attention": _attention,
    "rms_norm": lambda node, x, weight: normalised(x, node.detail, False) * weight,
    "layer_norm": lambda node, x, weight, bias: normalised(x, node.detail, True) * weight + bias,
    "group_norm": _group_norm,
    "rope": _rope,
    "swiglu": lambda node, gate, up: gate / (1 + np.exp(-gate)) * up,
    "conv": _conv,
    "max_pool": _pool,
    "avg_pool": _pool,
    "pad": lambda node, x: np.pad(x, node.detail[0], constant_values=node.detail[1]),
    "embedding": lambda node, table, indices: table[indices],
    "scatter": _scatter,
    "topk": _topk,
    "quant_matmul": lambda node, a, b, b_scale, bias=0: _quantised_product(node.detail, a, b, b_scale) + bias,
    "grouped_matmul": _grouped_matmul,
    **dict.fromkeys(COLLECTIVES, _collective),
}
