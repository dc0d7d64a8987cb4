"""Turns a plain NumPy function into a model, by calling it on stand-ins that record what is done to them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.model.builder import Builder
from tilekit.model.model import Model, finish
from tilekit.model.node import Tensor
from tilekit.model.numpy_functions import TracedArray


def trace(fn: Callable[..., Any], *inputs: Any) -> Model:
    """Record a NumPy function as a model.

    Parameters
    ----------
    fn : callable
        Takes arrays and returns one or several. Arrays that it closes over become weights.
    *inputs : array or Tensor
        One for each argument. Only shapes and dtypes are used, so a `Tensor` of any size costs nothing.

    Returns
    -------
    Model
        Its inputs are named after the function's parameters.

    Examples
    --------
    >>> trace(lambda x, w: np.maximum(x @ w, 0), Tensor((4096, 512), "float16"), Tensor((512, 64), "float16"))
    Model(x: float16[4096, 512], w: float16[512, 64]) -> float16[4096, 64]
      1 matmul, 1 maximum
    """
    if not callable(fn):
        raise TilekitError(f"trace takes a function and then its inputs, not {fn!r:.60}.")
    builder = Builder()
    names = _input_names(fn, len(inputs))
    tensors = [_as_tensor(name, each) for name, each in zip(names, inputs)]
    stand_ins = [TracedArray(builder, builder.input(name, t.shape, t.dtype)) for name, t in zip(names, tensors)]
    result = fn(*stand_ins)
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not results or not all(isinstance(each, TracedArray | np.ndarray | np.generic) for each in results):
        raise TilekitError(f"A traced function must return an array or a tuple of arrays, not {result!r:.60}.")
    outputs = [TracedArray.lift(builder, each).node.name for each in results]
    return finish(builder, names, outputs)


def _as_tensor(name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor | np.ndarray | np.generic):
        raise TilekitError(
            f"The input {name} must be an array or a tk.Tensor(shape, dtype), not {given!r:.60}. "
            "Pass plain numbers with functools.partial."
        )
    return Tensor(given.shape, given.dtype)


def _input_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a built-in that does not tell
        return [f"arg{number}" for number in range(count)]
    try:
        bound = signature.bind(*range(count))
    except TypeError as error:
        raise TilekitError(f"The function takes {signature}, and {count} inputs were given: {error}.") from error
    names: list[str] = []
    for name, value in bound.arguments.items():
        names += [f"{name}{number}" for number in value] if isinstance(value, tuple) else [name]
    return names
