"""A Hugging Face ``config.json`` as the sizes and choices that a decoder's work depends on."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.files import read_text

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "mixtral", "deepseek_v3", "gpt2")
MAX_LAYERS = 1024
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[^/\\]*")
_LAYER_TYPES = ("full_attention", "sliding_attention")
_GPT2_KEYS = {
    **{"n_embd": "hidden_size", "n_layer": "num_hidden_layers", "n_head": "num_attention_heads"},
    **{"n_inner": "intermediate_size", "activation_function": "hidden_act", "layer_norm_epsilon": "rms_norm_eps"},
}


@dataclass(frozen=True)
class Experts:
    """A mixture of experts. With `groups`, scores are sigmoids and a token picks among its `kept_groups` best."""

    count: int
    per_token: int
    width: int
    layers: frozenset[int]
    normalises: bool
    shared: int = 0
    groups: int = 0
    kept_groups: int = 0
    scale: float = 1


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention. A head's keys are `plain_dim` values from the latent, and `rope_dim` shared ones."""

    q_rank: int | None
    kv_rank: int
    plain_dim: int
    rope_dim: int
    v_dim: int
    interleaved: bool


@dataclass(frozen=True)
class Decoder:
    """`windows` has each layer's sliding window or None. `biased` names the projections that have a bias."""

    family: str
    vocabulary: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    width: int
    windows: tuple[int | None, ...]
    activation: str
    eps: float
    tied: bool
    biased: frozenset[str]
    positions: int | None
    experts: Experts | None
    latent: Latent | None


def shipped() -> dict[str, dict[str, Any]]:
    return json.loads(Path(__file__).with_name("configs.json").read_text(encoding="utf-8"))


def read(config: Any) -> Mapping[str, Any]:
    """The keys of a dict, a transformers config, a file, a folder or a shipped name."""
    if isinstance(config, Mapping) or hasattr(config, "to_dict"):
        return config if isinstance(config, Mapping) else config.to_dict()
    if not isinstance(config, str | os.PathLike):
        raise TilekitError(f"A config is a config.json, its folder, a dict or a name, not {config!r:.60}.")
    path = os.path.expanduser(config)
    if not os.path.exists(path) and not path.lower().endswith(".json"):
        named, name = shipped(), Path(path).name.lower().replace("_", "-").removeprefix("meta-")
        if not isinstance(config, str) or not _HUB_NAME.fullmatch(config):  # a mistyped folder is no shipped model
            raise TilekitError(f"There is no file or folder {path:.200}. Check the path, or give a shipped name.")
        if name not in named:
            raise unknown("model, and no such file:", os.fspath(config), named)
        return named[name]
    path = os.path.join(path, "config.json") if os.path.isdir(path) else path
    try:
        keys = json.loads(read_text(path, "config", limit=2**24))
    except (json.JSONDecodeError, RecursionError) as error:
        raise TilekitError(f"{path} is not JSON ({error}). Give a model's config.json.") from error
    if not isinstance(keys, dict):
        raise TilekitError(f"{path} holds no keys. Give a model's config.json.")
    return keys


class _Keys(dict[str, Any]):
    def size(self, name: str, default: int | None = None, low: int = 1, high: int = 2**24) -> int:
        if self.get(name) is None and default is None:
            raise TilekitError(f"The config has no {name}, which a {self['model_type']} model needs. Add it.")
        return whole(f"The config's {name}", default if self.get(name) is None else self[name], low, high)

    def number(self, name: str, default: float) -> float:
        if not isinstance(found := self.get(name, default), int | float) or not 0 <= found < math.inf:
            raise TilekitError(f"The config's {name} must be a number from 0 up, not {found!r:.40}.")
        return float(found)

    def flag(self, name: str, default: bool = False) -> bool:
        if (found := self.get(name, default)) not in (True, False, None):
            raise TilekitError(f"The config's {name} must be true or false, without quotes, not {found!r:.40}.")
        return bool(found)

    def listed(self, name: str) -> list[Any]:
        if not isinstance(found := self.get(name) or [], list | tuple):
            raise TilekitError(f"The config's {name} must be a list, not {found!r:.40}.")
        return list(found)


def decoder(config: Mapping[str, Any]) -> Decoder:
    """A key that is left out takes transformers' default, except for sizes, which are never guessed."""
    family = config.get("model_type")
    if family is None:
        raise TilekitError("The config has no model_type. Give the config.json that lies beside a model's weights.")
    if family not in FAMILIES:
        raise TilekitError(
            f"tk.llm does not know the model_type {family!r:.60}. It knows {', '.join(FAMILIES)}. "
            "For another family, build the model in PyTorch, on the meta device, and pass it to tk.trace."
        )
    is_gpt2 = family == "gpt2"
    keys = _Keys({_GPT2_KEYS.get(key, key) if is_gpt2 else key: value for key, value in config.items()})
    hidden, heads = keys.size("hidden_size"), keys.size("num_attention_heads")
    layers = keys.size("num_hidden_layers", high=MAX_LAYERS)
    kv_heads = keys.size("num_key_value_heads", heads if family in ("llama", "gpt2", "deepseek_v3") else None)
    if heads % kv_heads:
        raise TilekitError(f"The config's {heads} heads are no multiple of its {kv_heads} num_key_value_heads.")
    if keys.flag("add_cross_attention"):
        raise TilekitError("The config has add_cross_attention, which needs an encoder. Pass the module to tk.trace.")
    experts = _experts(keys, layers)
    biased = {"qkv"} if family == "qwen2" else {"qkv", "out"} if keys.flag("attention_bias") else set()
    is_all_sparse = experts is not None and len(experts.layers) == layers
    return Decoder(
        family=family,
        vocabulary=keys.size("vocab_size"),
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=keys.size("head_dim", 128 if family == "qwen3" else hidden // heads),
        width=keys.size("intermediate_size", 4 * hidden if is_gpt2 or is_all_sparse else None),
        windows=_windows(keys, layers),
        activation=str(keys.get("hidden_act", "gelu_new" if is_gpt2 else "silu")),
        eps=keys.number("rms_norm_eps", 1e-5 if family in ("gpt2", "mixtral") else 1e-6),
        tied=keys.flag("tie_word_embeddings", is_gpt2),
        biased=frozenset({"qkv", "out", "mlp"} if is_gpt2 else biased | ({"mlp"} if keys.flag("mlp_bias") else set())),
        positions=keys.size("n_positions", 1024) if is_gpt2 else None,
        experts=experts,
        latent=_latent(keys) if family == "deepseek_v3" else None,
    )


def _windows(keys: _Keys, layers: int) -> tuple[int | None, ...]:
    family = keys["model_type"]
    slides = family in ("mistral", "mixtral") or (family.startswith("qwen") and keys.flag("use_sliding_window"))
    if not slides or keys.get("sliding_window", None if family == "mixtral" else 4096) is None:
        return (None,) * layers
    window = keys.size("sliding_window", 4096)
    if family in ("qwen2", "qwen3", "mistral") and (kinds := keys.listed("layer_types")):
        if len(kinds) < layers:
            raise TilekitError(f"The config has {layers} layers and {len(kinds)} layer_types. Give one for each.")
        for kind in kinds:
            if kind not in _LAYER_TYPES:
                raise unknown("layer type", kind, _LAYER_TYPES)
        return tuple(window if kind == "sliding_attention" else None for kind in kinds[:layers])
    if family not in ("qwen2", "qwen3"):
        return (window,) * layers
    first = keys.size("max_window_layers", 28, low=0)
    return tuple(window if layer >= first else None for layer in range(layers))


def _experts(keys: _Keys, layers: int) -> Experts | None:
    family = keys["model_type"]
    if family not in ("mixtral", "qwen3_moe", "deepseek_v3"):
        return None
    usual = {"mixtral": "num_local_experts", "qwen3_moe": "num_experts", "deepseek_v3": "n_routed_experts"}[family]
    count = keys.size(next((name for name in (usual, "num_local_experts") if name in keys), usual), high=2**16)
    per_token = keys.size("num_experts_per_tok", high=count)
    if family == "mixtral":
        return Experts(count, per_token, keys.size("intermediate_size"), frozenset(range(layers)), True)
    width = keys.size("moe_intermediate_size")
    if family == "qwen3_moe":
        step, dense = keys.size("decoder_sparse_step", 1), keys.listed("mlp_only_layers")
        sparse = frozenset(layer for layer in range(layers) if layer not in dense and (layer + 1) % step == 0)
        return Experts(count, per_token, width, sparse, keys.flag("norm_topk_prob"))
    groups = keys.size("n_group", 8, high=count)
    if count % groups:
        raise TilekitError(f"The config's {count} experts do not divide into its n_group of {groups}.")
    return Experts(
        count,
        per_token,
        width,
        layers=frozenset(range(keys.size("first_k_dense_replace", 3, low=0), layers)),
        normalises=keys.flag("norm_topk_prob", True),
        shared=keys.size("n_shared_experts", 1, low=0),
        groups=groups,
        kept_groups=keys.size("topk_group", min(4, groups), high=groups),
        scale=keys.number("routed_scaling_factor", 2.5),
    )


def _latent(keys: _Keys) -> Latent:
    q_rank = None if keys.get("q_lora_rank", 0) is None else keys.size("q_lora_rank")
    plain, rope, v_dim = map(keys.size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    return Latent(q_rank, keys.size("kv_lora_rank"), plain, rope, v_dim, keys.flag("rope_interleave", True))
