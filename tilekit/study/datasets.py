"""The tables that ship with tilekit, and named workloads."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilekit import ops
from tilekit.errors import unknown, whole
from tilekit.files import DATASETS
from tilekit.lowering.op import Op

if TYPE_CHECKING:
    from tilekit.model.model import Model

__all__ = ["path", "transformer_layer", "workloads"]
_TOKENS = {"prefill": 2048, "decode": 16}


def path(name: str) -> Path:
    """Where one of the shipped tables lies, by its name without the suffix.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.datasets.path("kernels_tiled").name
    'kernels_tiled.csv'
    """
    found = {file.name.split(".")[0]: file for file in sorted(DATASETS.rglob("*.csv*"))}
    if name not in found:
        raise unknown("table", name, found)
    return found[name]


def _models(name: str | None) -> dict[str, dict[str, int]]:
    with path("models").open(encoding="utf-8") as file:
        rows = {row.pop("model"): {key: int(size) for key, size in row.items()} for row in csv.DictReader(file)}
    if name is not None and str(name).lower() not in rows:
        raise unknown("model", name, rows)
    return rows if name is None else {name.lower(): rows[name.lower()]}


def workloads(model: str | None = None, phase: str | None = None, *, dtype: Any = "float16") -> dict[str, Op]:
    """The GEMM, softmax and sort shapes of well-known models, by names such as "llama-2-7b/decode/qkv".

    Parameters
    ----------
    model : str, optional
        A row of ``datasets/models.csv``; by default all.
    phase : {"prefill", "decode"}, optional
        One sequence of 2,048 tokens, or one token of each of 16 sequences of that length; by default both.
    dtype : str

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.datasets.workloads("llama-2-7b", "decode")["llama-2-7b/decode/qkv"]
    <Op matmul(16, 12288, 4096, float16, trans_b)>
    """
    if phase not in (None, *_TOKENS):
        raise unknown("phase", phase, _TOKENS)
    found: dict[str, Op] = {}
    for name, size in _models(model).items():
        for stage in [phase] if phase else _TOKENS:
            tokens, hidden, width = _TOKENS[stage], size["hidden"], size["head_dim"]
            logits = (tokens if stage == "decode" else 1, size["vocabulary"])
            products = {
                "qkv": (tokens, (size["heads"] + 2 * size["kv_heads"]) * width, hidden),
                "attention_out": (tokens, hidden, size["heads"] * width),
                "mlp_up": (tokens, size["mlp"] * (1 + size["gated"]), hidden),
                "mlp_down": (tokens, hidden, size["mlp"]),
                "logits": (*logits, hidden),
            }
            each = {part: ops.matmul(*shape, dtype, trans_b=True) for part, shape in products.items()}
            each["scores_softmax"] = ops.softmax((size["heads"] * tokens, _TOKENS["prefill"]), dtype)
            each["logits_softmax"], each["logits_sort"] = ops.softmax(logits, dtype), ops.sort(logits, dtype)
            found |= {f"{name}/{stage}/{part}": op for part, op in each.items()}
    return found


def transformer_layer(model: str, tokens: int, *, context: int | None = None, dtype: Any = "float16") -> Model:
    """One decoder layer with a model's sizes, on one sequence: RMS norms, causal attention, the MLP and residuals.

    Biases and rotary embeddings are left out. Weights are inputs, so nothing is allocated.

    Parameters
    ----------
    model : str
        A row of ``datasets/models.csv``.
    tokens : int
        New tokens: the prompt's length in prefill, 1 in decode.
    context : int, optional
        The positions attended to, the new ones included. Above `tokens`, the layer also takes a key and a value cache.
    dtype : {"float16", "bfloat16", "float32", "int8"}
        With "int8", the weights and each product's input are int8, under fixed scales, and the rest is float16.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.datasets.transformer_layer("gpt2", 128).inputs
    ('x', 'norm1', 'wq', 'wk', 'wv', 'wo', 'norm2', 'w_up', 'w_down')
    """
    from tilekit.study.layers import decoder_layer

    (size,) = _models(str(model)).values()
    tokens = whole("tokens", tokens, 1, 2**20)
    length = tokens if context is None else whole("context, which includes the new tokens,", context, tokens, 2**20)
    return decoder_layer(size, tokens, length, dtype)
