"""Finds the whole ops in a model, however its source spelled them out."""

from __future__ import annotations

from tilekit.model.model import Model
from tilekit.model.recognise import convolutions, gates, lookups, norms, quantised, rotary, scores
from tilekit.model.recognise.rewriting import Matcher, rewritten

_MATCHERS: dict[str, list[Matcher]] = {
    "multiply": [norms.normalisation, norms.affine, gates.swiglu, convolutions.per_channel],
    "divide": [norms.normalisation, gates.swiglu, convolutions.per_channel],
    "add": [norms.affine, rotary.rotation_added, convolutions.per_channel],
    "subtract": [convolutions.per_channel],
    "cast": [norms.narrowed],
    "concat": [rotary.halves_joined],
    "softmax": [scores.masks_added],
    "matmul": [quantised.matmul],
    "conv": [quantised.conv],
    "update": [lookups.padding],
    "gather": [lookups.gather],
}


def recognised(model: Model) -> Model:
    """The same function, with softmax, norms, RoPE, SwiGLU, quantised products and the like each as one node."""
    return rewritten(model.raised(), _MATCHERS)
