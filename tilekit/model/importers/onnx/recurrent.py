"""ONNX's recurrent layers, unrolled. The inputs of all steps are projected in one product."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit.model.importers import functions as f

# From a step's projected input, the recurrent weight and bias, and the state, to the next state.
Cell = Callable[..., list[Any]]
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _plain(x: Any, weight: Any, bias: Any, h: Any) -> list[Any]:
    return [np.tanh(x + h @ weight.T + bias)]


def _lstm(x: Any, weight: Any, bias: Any, h: Any, c: Any) -> list[Any]:
    entry, out, forget, new = np.split(h @ weight.T + bias + x, 4, -1)
    c = f.sigmoid(forget) * c + f.sigmoid(entry) * np.tanh(new)
    return [f.sigmoid(out) * np.tanh(c), c]


def _gru(x: Any, weight: Any, bias: Any, h: Any, linear_before_reset: int = 0) -> list[Any]:
    width = h.shape[-1]
    rows = slice(None if linear_before_reset else 2 * width)
    own, given = np.split(h @ weight[rows].T + bias[rows], 2 + bool(linear_before_reset), -1), np.split(x, 3, -1)
    kept, reset = (f.sigmoid(given[gate] + own[gate]) for gate in (0, 1))
    new = reset * own[2] if linear_before_reset else (reset * h) @ weight[2 * width :].T + bias[2 * width :]
    return [(1 - kept) * np.tanh(given[2] + new) + kept * h]


def _layer(
    op: str,
    cell: Cell,
    x: Any,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    lengths: Any = None,
    *initial: Any,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Any = None,
    input_forget: int = 0,
    **options: Any,
) -> list[Any]:
    x, b, count = x.swapaxes(0, 1) if layout else x, x.builder, 1 + (op == "LSTM")
    (steps, batch, _), (directions, gates, width) = x.shape, recurrence.shape
    is_usual = not activations or [each.decode() for each in activations] == _ACTIVATIONS[op] * directions
    if not is_usual or input_forget or initial[count:] or options.keys() - {"linear_before_reset"}:
        raise NotImplementedError("peepholes, clipping, coupled gates or activations of its own")
    if lengths is not None and ((known := b.value(lengths.node)) is None or (known != steps).any()):
        raise NotImplementedError("the lengths of its sequences depend on the data")
    bias = f.full(b, (directions, 2 * gates), 0, x.node.dtype) if bias is None else bias
    zeros = f.full(b, (directions, batch, width), 0, x.node.dtype)
    starts = [zeros if each is None else each.swapaxes(0, layout) for each in (*initial, None, None)[:count]]
    outputs, ends = [], []
    for way in range(directions):
        projected, state, hidden = x @ weight[way].T + bias[way, :gates], [each[way] for each in starts], {}
        own = recurrence[way], bias[way, gates:]
        for step in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            b.statement += 1
            state = cell(projected[step], *own, *state, **options)
            hidden[step] = state[0]
        outputs.append(np.stack([hidden[step] for step in range(steps)]))
        ends.append(state)
    y = np.stack(outputs, 1)
    return [y.transpose(2, 0, 1, 3) if layout else y, *(np.stack(each, layout) for each in zip(*ends))]


RECURRENT: dict[str, Callable[..., Any]] = {
    op: functools.partial(_layer, op, cell) for op, cell in (("RNN", _plain), ("GRU", _gru), ("LSTM", _lstm))
}
