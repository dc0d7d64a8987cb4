"""A decoder layer of a transformer, written in plain NumPy and traced."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilekit.errors import unknown
from tilekit.hardware.dtypes import FLOATS, dtype_name
from tilekit.model.importers.trace import trace
from tilekit.model.model import Model
from tilekit.model.node import Tensor

_ACTIVATION_STEP, _WEIGHT_STEP = 2**-4, 2**-12  # what one unit of an int8 stands for


def decoder_layer(size: Mapping[str, int], tokens: int, length: int, dtype: Any) -> Model:
    """A pre-norm layer of these sizes. If `length` is above `tokens`, the new tokens join a cache of that length.

    In int8, the weights are int8 and each product's input is quantised first. The rest runs in float16.
    """
    weight_dtype = dtype_name(dtype)
    if weight_dtype not in (*FLOATS, "int8"):
        raise unknown("dtype of a layer", dtype, (*FLOATS, "int8"))
    dtype = "float16" if weight_dtype == "int8" else weight_dtype
    hidden, heads, groups, width = size["hidden"], size["heads"], size["kv_heads"], size["head_dim"]
    ffn, gated = size["mlp"], size["gated"]
    shapes = {
        "x": (tokens, hidden),
        "norm1": (hidden,),
        "wq": (hidden, heads * width),
        "wk": (hidden, groups * width),
        "wv": (hidden, groups * width),
        "wo": (heads * width, hidden),
        "norm2": (hidden,),
        "w_up": (hidden, ffn),
        "w_down": (ffn, hidden),
        **({"w_gate": (hidden, ffn)} if gated else {}),
        **(dict.fromkeys(("k_cache", "v_cache"), (groups, length, width)) if length > tokens else {}),
    }

    def ready(x: Any) -> Any:
        return np.clip(np.rint(x / _ACTIVATION_STEP), -127, 127).astype(np.int8) if weight_dtype == "int8" else x

    def layer(*arrays: Any) -> Any:
        given = dict(zip(shapes, arrays))
        normed = ready(_rms_norm(given["x"], given["norm1"]))
        q, k, v = (
            _linear(normed, given[name]).reshape(tokens, -1, width).swapaxes(0, 1) for name in ("wq", "wk", "wv")
        )
        if length > tokens:
            given["k_cache"][:, -tokens:], given["v_cache"][:, -tokens:] = k, v
            k, v = given["k_cache"], given["v_cache"]
        mixed = _causal_attention(q.reshape(groups, -1, tokens, width), k[:, None], v[:, None])
        x = given["x"] + _linear(
            ready(mixed.reshape(heads, tokens, width).swapaxes(0, 1).reshape(tokens, -1)), given["wo"]
        )
        normed = ready(_rms_norm(x, given["norm2"]))
        up = _linear(normed, given["w_up"])
        return x + _linear(ready(_silu(_linear(normed, given["w_gate"])) * up if gated else _gelu(up)), given["w_down"])

    layer.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in shapes]
    )
    return trace(layer, *(Tensor(shape, weight_dtype if name[0] == "w" else dtype) for name, shape in shapes.items()))


def _linear(x: Any, weight: Any) -> Any:
    if weight.dtype != np.int8:
        return x @ weight
    sums = np.matmul(x, weight, dtype=np.int32).astype(np.float32)
    return (sums * (_ACTIVATION_STEP * _WEIGHT_STEP)).astype(np.float16)


def _rms_norm(x: Any, weight: Any) -> Any:
    wide = x.astype(np.float32)
    return (wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * weight


def _causal_attention(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    rows, columns = scores.shape[-2:]
    if rows > 1:
        scores = np.where(np.tril(np.ones_like(scores, bool, shape=(rows, columns)), columns - rows), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ v


def _silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
