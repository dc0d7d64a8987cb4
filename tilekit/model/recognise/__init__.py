"""Finds the whole ops in a model, however its source spelled them out."""

from __future__ import annotations

from tilekit.model.meaning import ELEMENTWISE
from tilekit.model.model import Model
from tilekit.model.node import WINDOWED
from tilekit.model.recognise import (
    arithmetic,
    convolutions,
    gates,
    layouts,
    lookups,
    norms,
    quantised,
    reductions,
    rotary,
    scores,
)
from tilekit.model.recognise.rewriting import Matcher, rewritten

_PADDING: dict[str, list[Matcher]] = {"update": [lookups.padding]}
_LAYOUTS: dict[str, list[Matcher]] = {op: [layouts.sunk] for op in (*ELEMENTWISE, "cast", "pad")}
_LAYOUTS["transpose"] = [layouts.merged]
_MATCHERS: dict[str, list[Matcher]] = {
    "multiply": [norms.normalisation, norms.affine, gates.swiglu, convolutions.per_channel],
    "divide": [norms.normalisation, gates.swiglu, convolutions.per_channel],
    "add": [norms.affine, rotary.rotation_added, convolutions.per_channel],
    "subtract": [convolutions.per_channel],
    "cast": [norms.narrowed],
    "concat": [rotary.halves_joined],
    "softmax": [scores.masks_added],
    "matmul": [quantised.matmul],
    "conv": [convolutions.padded, quantised.conv],
    "reduce": [reductions.of_one_element, reductions.of_truth_values, reductions.in_turns],
    "scatter": [lookups.scatter],
    "floor_divide": [arithmetic.by_power_of_two],
    "remainder": [arithmetic.by_power_of_two],
    "gather": [lookups.gather],
}


def recognised(model: Model) -> Model:
    """The same function, with softmax, norms, RoPE, SwiGLU, quantised products and the like each as one node."""
    if recognised not in model._derived:
        model._derived[recognised] = _recognised(model)
    return model._derived[recognised]


def _recognised(model: Model) -> Model:
    model = model.raised()
    if any(node.op == "update" and model._nodes[node.args[0]].op == "broadcast" for node in model._nodes.values()):
        model = rewritten(model, _PADDING)
    if any(node.op in WINDOWED for node in model._nodes.values()):
        model = rewritten(model, _LAYOUTS)
    return rewritten(model, _MATCHERS)
