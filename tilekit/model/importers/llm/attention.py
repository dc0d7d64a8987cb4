"""A decoder layer's attention, with its KV cache: grouped-query, or latent (MLA)."""

from __future__ import annotations

from tilekit.model import whole_ops
from tilekit.model.importers.llm.shard import Shard
from tilekit.model.node import Node


def _by_head(s: Shard, x: Node, dim: int) -> Node:
    """[sequences * tokens, heads * dim] as [sequences, heads, tokens, dim]."""
    sequences, tokens = s.request.sequences, s.request.tokens
    return s.transpose(s.reshape(x, (sequences, tokens, x.size // (sequences * tokens * dim), dim)), (0, 2, 1, 3))


def _by_token(s: Shard, x: Node) -> Node:
    sequences, heads, tokens, dim = x.shape
    return s.reshape(s.transpose(x, (0, 2, 1, 3)), (sequences * tokens, heads * dim))


def _rotated(s: Shard, x: Node, scope: str, interleaved: bool = False) -> Node:
    """The angles are the same for every sequence and layer, so they count as a table that is made beforehand."""
    request, half = s.request, x.shape[-1] // 2
    if "angles" not in s.remembered:
        positions = s.map("add", [s.iota(request.tokens, 0, 2), s.scalar(request.context - request.tokens, "int64")])
        rates = s.tensor("model.rotary_emb.inv_freq", half, dtype="float32")
        angles = s.broadcast(s.map("multiply", [s.cast(positions, "float32"), rates]), (request.tokens, half))
        s.remembered["angles"] = [s.cast(s.map(name, [angles]), s.dtype) for name in ("cos", "sin")]
    s.enter(scope)
    cos, sin = s.remembered["angles"]
    return whole_ops.rope(s, x, cos, sin, interleaved)


def _cached(s: Shard, new: Node, name: str, scope: str, window: int | None = None) -> Node:
    """The cache once the new tokens are written to its end. Under a window it keeps only what they can see."""
    s.enter(scope)
    sequences, heads, tokens, dim = new.shape
    length = min(s.request.context, window + tokens - 1) if window else s.request.context
    shape = sequences, heads, length, dim
    cache = s.input(name, shape, s.dtype) if length > tokens else s.add("empty", (), shape, s.dtype, "cache")
    spans = (0, sequences, 1), (0, heads, 1), (length - tokens, tokens, 1), (0, dim, 1)
    return s.add("update", [cache, new], shape, s.dtype, spans)


def grouped_query(s: Shard, x: Node, layer: int, scope: str) -> Node:
    """With more chips than KV heads, each chip holds a copy of one."""
    sizes, tp, window = s.sizes, s.request.tp, s.sizes.windows[layer]
    heads, dim = s.part(sizes.heads, "attention heads"), sizes.head_dim
    kv_heads = 1 if tp % sizes.kv_heads == 0 else s.part(sizes.kv_heads, "KV heads")
    widths, has_bias = [heads * dim, kv_heads * dim, kv_heads * dim], "qkv" in sizes.biased
    if sizes.family == "gpt2":
        qkv = s.linear(x, f"{scope}.c_attn", sum(widths), has_bias)
    else:
        qkv = s.linear(x, f"{scope}.qkv_proj", list(zip(("q_proj", "k_proj", "v_proj"), widths)), has_bias)
    q, k, v = (_by_head(s, part, dim) for part in s.split(qkv, widths, -1))
    if sizes.family.startswith("qwen3"):
        q, k = s.norm(q, f"{scope}.q_norm"), s.norm(k, f"{scope}.k_norm")
    if sizes.family != "gpt2":
        q, k = _rotated(s, q, f"{scope}.q_rope"), _rotated(s, k, f"{scope}.k_rope")
    k = _cached(s, k, f"k_cache_{layer}", f"{scope}.k_cache", window)
    v = _cached(s, v, f"v_cache_{layer}", f"{scope}.v_cache", window)
    s.enter(scope)
    mixed = whole_ops.attention(s, q, k, v, dim**-0.5, causal=True, window=window)
    out = f"{scope}.c_proj" if sizes.family == "gpt2" else f"{scope}.o_proj"
    return s.linear(_by_token(s, mixed), out, sizes.hidden, "out" in sizes.biased)


def latent(s: Shard, x: Node, layer: int, scope: str) -> Node:
    """Either the cache is expanded to keys and values, or the expansion is absorbed into the queries and the output.

    Whichever takes fewer multiply-adds is used, which is the first in prefill and the second in decode.
    """
    sizes, request, mla = s.sizes, s.request, s.sizes.latent
    assert mla is not None
    heads, rank, head_dim = s.part(sizes.heads, "attention heads"), mla.kv_rank, mla.plain_dim + mla.rope_dim
    has_bias, compressed = "qkv" in sizes.biased, ("kv_a_proj_with_mqa", rank + mla.rope_dim)
    if mla.q_rank:
        both = s.linear(x, f"{scope}.qkv_a_proj", [("q_a_proj", mla.q_rank), compressed], has_bias)
        q, kv = s.split(both, [mla.q_rank, compressed[1]], -1)
        q = s.linear(s.norm(q, f"{scope}.q_a_layernorm", 1e-6), f"{scope}.q_b_proj", heads * head_dim)
    else:
        q = s.linear(x, f"{scope}.q_proj", heads * head_dim)
        kv = s.linear(x, f"{scope}.{compressed[0]}", compressed[1], has_bias)
    q_plain, q_rope = s.split(_by_head(s, q, head_dim), [mla.plain_dim, mla.rope_dim], -1)
    kv, k_rope = s.split(_by_head(s, kv, compressed[1]), [rank, mla.rope_dim], -1)
    q_rope = _rotated(s, q_rope, f"{scope}.q_rope", mla.interleaved)
    new = [s.norm(kv, f"{scope}.kv_a_layernorm", 1e-6), _rotated(s, k_rope, f"{scope}.k_rope", mla.interleaved)]
    s.enter(f"{scope}.kv_cache")
    cache = _cached(s, s.concat(new, 3), f"kv_cache_{layer}", f"{scope}.kv_cache")
    kv, k_rope = s.split(cache, [rank, mla.rope_dim], -1)
    s.enter(f"{scope}.kv_b_proj")
    width = mla.plain_dim + mla.v_dim
    expansion = s.tensor(f"{scope}.kv_b_proj.weight", heads * width, rank)
    pairs = request.tokens * request.context
    expanded = request.context * rank * width + pairs * (head_dim + mla.v_dim)
    if expanded <= request.tokens * rank * width + pairs * (2 * rank + mla.rope_dim):
        wide = s.matmul(s.reshape(kv, (request.sequences * request.context, rank)), s.swap_last(expansion), s.dtype)
        wide = s.transpose(s.reshape(wide, (request.sequences, request.context, heads, width)), (0, 2, 1, 3))
        k_plain, v = s.split(wide, [mla.plain_dim, mla.v_dim], -1)
        s.enter(scope)
        k = s.concat([k_plain, s.broadcast(k_rope, (*k_plain.shape[:3], mla.rope_dim))], 3)
        mixed = whole_ops.attention(s, s.concat([q_plain, q_rope], 3), k, v, head_dim**-0.5, causal=True)
    else:
        for_keys, for_values = s.split(s.reshape(expansion, (heads, width, rank)), [mla.plain_dim, mla.v_dim], 1)
        q_latent = _for_each_head(s, q_plain, for_keys)
        s.enter(scope)
        mixed = whole_ops.attention(s, s.concat([q_latent, q_rope], 3), cache, kv, head_dim**-0.5, causal=True)
        s.enter(f"{scope}.kv_b_proj")
        mixed = _for_each_head(s, mixed, s.swap_last(for_values))
    return s.linear(_by_token(s, mixed), f"{scope}.o_proj", sizes.hidden, "out" in sizes.biased)


def _for_each_head(s: Shard, x: Node, matrices: Node) -> Node:
    sequences, heads, tokens, dim = x.shape
    rows = s.reshape(s.transpose(x, (1, 0, 2, 3)), (heads, sequences * tokens, dim))
    product = s.matmul(rows, matrices, s.dtype)
    return s.transpose(s.reshape(product, (heads, sequences, tokens, product.shape[-1])), (1, 0, 2, 3))
