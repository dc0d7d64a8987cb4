"""ONNX's attention and rotary embedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.importers import functions as f
from tilekit.model.importers.onnx.arguments import Handler
from tilekit.model.importers.onnx.operators import gather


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
    nonpad_kv_seqlen: Any = None,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> Any:
    if nonpad_kv_seqlen is not None:
        raise NotImplementedError("it takes the keys' lengths as nonpad_kv_seqlen, and not as a mask")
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
    tables = [(each if positions is None else gather(each, positions))[:, None, :, : width // 2] for each in (cos, sin)]
    y = x.whole(whole_ops.rope, heads[..., :width], *tables, bool(interleaved))
    return _like_input(y if width == heads.shape[-1] else np.concatenate([y, heads[..., width:]], -1), x)


ATTENTION: dict[str, Handler] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary,
}
