"""One step of a whole decoder, from its ``config.json`` alone."""

from __future__ import annotations

import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS, dtype_name
from tilekit.model import whole_ops
from tilekit.model.importers.llm import attention, feed_forward
from tilekit.model.importers.llm.config import decoder, read
from tilekit.model.importers.llm.shard import SCHEMES, Request, Shard
from tilekit.model.model import Model, finish
from tilekit.model.node import Node

MAX_CHIPS = 1024
_GROUP = 128  # weights that share a scale in w4a16, as in most AWQ and GPTQ checkpoints


def llm(
    config: Any,
    *,
    batch: int = 1,
    tokens: int,
    context: int | None = None,
    dtype: Any = None,
    quant: str | None = None,
    tp: int = 1,
    ep: int = 1,
) -> Model:
    """One step of a decoder, from token ids to the logits of each sequence's last token. It needs no weights.

    Parameters
    ----------
    config : path, dict or str
        A Hugging Face ``config.json``, its folder or its keys, or a shipped name such as "qwen3-8b". The families are
        Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Mixtral, DeepSeek-V3 and GPT-2.
    batch : int
        Sequences, on all chips together.
    tokens : int
        Each sequence's new tokens: the prompt in prefill, 1 in decode.
    context : int, optional
        The keys that the last new token sees, the new ones included. By default `tokens`.
    dtype : str, optional
        That of activations, the cache and unquantised weights. By default the config's, or else float16.
    quant : {"w8a8", "w8a8_dynamic", "w8a16", "w4a16", "none"}, optional
        For the layers' projections and experts. By default, what the config says.
    tp, ep : int
        The chips that heads and MLPs, and that experts, are split over. The step takes the larger number of chips, and
        the model is what one of them does. Tokens are taken to pick their experts uniformly at random.

    Examples
    --------
    >>> step = llm("gpt2", batch=4, tokens=1, context=512)
    >>> step.shape_of("k_cache_0"), step.shape_of(step.outputs[0])
    ((4, 12, 512, 64), (4, 50257))
    """
    keys = read(config)
    sizes = decoder(keys)
    tokens = whole("tokens", tokens, 1, 2**24)
    context = tokens if context is None else whole("context, which includes the new tokens,", context, tokens, 2**24)
    if sizes.positions and context > sizes.positions:
        raise TilekitError(f"The model has {sizes.positions:,} positions, so its context cannot be {context:,}.")
    kind = dtype_name(dtype or keys.get("dtype") or keys.get("torch_dtype") or "float16")
    if kind not in FLOATS:
        raise TilekitError(f"dtype is that of activations, one of {', '.join(FLOATS)}. For {kind} weights, use quant.")
    tp, ep = whole("tp", tp, 1, MAX_CHIPS), whole("ep", ep, 1, MAX_CHIPS)
    if ep > 1 and sizes.experts is None:
        raise TilekitError(f"ep splits experts, and this {sizes.family} model has none. Use tp.")
    if max(tp, ep) % min(tp, ep):
        raise TilekitError(f"One of tp and ep must be a multiple of the other, and they are {tp} and {ep}.")
    request = Request(whole("batch", batch, 1, 2**24), tokens, context, kind, *_quantisation(keys, quant, kind), tp, ep)
    shard = Shard(sizes, request)
    logits = _step(shard)
    model = finish(shard, [name for name, node in shard.nodes.items() if node.op == "input"], [logits.name])
    return dataclasses.replace(model, name=_name(config, keys, request))


def _name(config: Any, keys: Mapping[str, Any], request: Request) -> str:
    path = Path(config).absolute() if isinstance(config, str | os.PathLike) else Path(keys["model_type"])
    step = [f"batch {request.batch:,}", f"{request.tokens:,} token{'s' * (request.tokens > 1)}"]
    step += [f"context {request.context:,}"] * (request.context > request.tokens) + [request.quant or request.dtype]
    step += [f"{name} {chips}" for name, chips in (("tp", request.tp), ("ep", request.ep)) if chips > 1]
    return f"{path.parent.name if path.name == 'config.json' else path.name.removesuffix('.json')} ({', '.join(step)})"


def _quantisation(keys: Mapping[str, Any], quant: Any, dtype: str) -> tuple[str | None, int]:
    """The scheme, and how many 4-bit weights share a scale."""
    stated = keys.get("quantization_config")
    details = stated if isinstance(stated, Mapping) else {"quant_method": stated}
    method, bits = details.get("quant_method"), details.get("bits")
    is_grouped = method in ("awq", "gptq")
    group = max(0, whole("The config's group_size", details.get("group_size", _GROUP), -1)) if is_grouped else _GROUP
    if quant is not None:
        scheme = str(quant).lower()
        if scheme not in (*SCHEMES, "none"):
            raise unknown("quant", quant, (*SCHEMES, "none"))
        return (scheme if scheme in SCHEMES else None), group
    if is_grouped and bits in (4, 8):
        return ("w4a16" if bits == 4 else "w8a16"), group
    if not stated:
        method = keys.get("quantize")  # where Ascend's own tools put it
        if not method or str(method).lower() in SCHEMES:
            return (str(method).lower() if method else None), group
    if method != "fp8":
        width = f" to {bits!r:.20} bits" * is_grouped
        raise TilekitError(
            f"The config's weights are quantised by {method!r:.40}{width}, which tilekit does not know. Say how they "
            f"run, with quant= one of {', '.join(SCHEMES)} or none."
        )
    warnings.warn(f"The config's fp8 weights are timed as widened to {dtype}. Pass quant= to choose.", stacklevel=3)
    return None, _GROUP


def _step(s: Shard) -> Node:
    sizes, request = s.sizes, s.request
    is_gpt2, sequences, tokens, tp = sizes.family == "gpt2", request.sequences, request.tokens, request.tp
    names = ("transformer.wte", "transformer.h", "transformer.ln_f", "ln_1", "attn", "ln_2")
    if not is_gpt2:
        names = (
            "model.embed_tokens",
            "model.layers",
            "model.norm",
            "input_layernorm",
            "self_attn",
            "post_attention_layernorm",
        )
    embedding, layers, last_norm, first_norm, mixer, second_norm = names
    s.enter(embedding)
    table = s.tensor(f"{embedding}.weight", math.ceil(sizes.vocabulary / tp), sizes.hidden)
    x = whole_ops.embedding(s, table, s.input("input_ids", (sequences, tokens), "int64"))
    x = s.collective("all_reduce", x, embedding, tp)
    if sizes.positions:
        s.enter("transformer.wpe")
        places = s.tensor("transformer.wpe.weight", sizes.positions, sizes.hidden)
        x = s.map("add", [x, s.slice(places, [(request.context - tokens, tokens, 1), (0, sizes.hidden, 1)])])
    x = s.reshape(x, (sequences * tokens, sizes.hidden))
    attend = attention.latent if sizes.latent else attention.grouped_query
    for layer in range(len(sizes.windows)):
        scope = f"{layers}.{layer}"
        mixed = attend(s, s.norm(x, f"{scope}.{first_norm}"), layer, f"{scope}.{mixer}")
        x = _added(s, x, s.collective("all_reduce", mixed, f"{scope}.{mixer}", tp), scope)
        normed = s.norm(x, f"{scope}.{second_norm}")
        if sizes.experts and layer in sizes.experts.layers:
            fed = feed_forward.mixture(s, normed, f"{scope}.mlp", sizes.experts)
        else:
            fed = feed_forward.dense(s, normed, f"{scope}.mlp", math.ceil(sizes.width / tp))
            fed = s.collective("all_reduce", fed, f"{scope}.mlp", tp)
        x = _added(s, x, fed, scope)
    last = s.slice(s.norm(x, last_norm), [(tokens - 1, sequences, tokens), (0, sizes.hidden, 1)])
    s.enter("lm_head")
    head = table if sizes.tied else s.tensor("lm_head.weight", *table.shape)
    logits = s.matmul(last, s.swap_last(head), s.dtype)
    return s.collective("all_gather", logits, "lm_head", tp, (sequences, sizes.vocabulary))


def _added(s: Shard, x: Node, y: Node, scope: str) -> Node:
    s.enter(scope)
    return s.map("add", [x, y])
