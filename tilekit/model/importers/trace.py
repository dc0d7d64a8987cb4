"""`trace`, which calls a NumPy function on stand-ins that record what is done to them, or hands over to PyTorch."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.model.builder import Builder
from tilekit.model.importers.numpy_functions import TracedArray
from tilekit.model.model import Model, finish
from tilekit.model.node import Tensor


def trace(fn: Any, *inputs: Any, **named_inputs: Any) -> Model:
    """Record a NumPy function, a PyTorch module or an exported program as a model.

    Parameters
    ----------
    fn : callable, torch.nn.Module or torch.export.ExportedProgram
        A function takes arrays and returns one or several. Arrays that it closes over become weights. A module is
        traced at inference, on real weights or on the meta device, and the tensors among its results are kept.
    *inputs, **named_inputs : array, torch.Tensor or Tensor
        The arguments. Only shapes and dtypes are used, so a `Tensor` of any size costs nothing. A module also takes
        plain options, such as ``use_cache=False``.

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
    if _is_torch(fn, *inputs, *named_inputs.values()):
        from tilekit.model.importers.pytorch import from_torch

        return from_torch(fn, inputs, named_inputs)
    if not callable(fn):
        raise TilekitError(
            f"trace takes a function or a module and then its inputs, not {fn!r:.60}. "
            "For a file, use tk.llm, tk.onnx.load or tk.mlir.load."
        )
    builder = Builder()
    names = [*_input_names(fn, len(inputs), named_inputs), *named_inputs]
    tensors = [_as_tensor(name, each) for name, each in zip(names, (*inputs, *named_inputs.values()))]
    stand_ins = [TracedArray(builder, builder.input(name, t.shape, t.dtype)) for name, t in zip(names, tensors)]
    result = fn(*stand_ins[: len(inputs)], **dict(zip(named_inputs, stand_ins[len(inputs) :])))
    results = list(result) if isinstance(result, tuple | list) else [result]
    if not results or not all(isinstance(each, TracedArray | np.ndarray | np.generic) for each in results):
        raise TilekitError(f"A traced function must return an array or a tuple of arrays, not {result!r:.60}.")
    outputs = [TracedArray.lift(builder, each).node.name for each in results]
    return finish(builder, names, outputs)


def _is_torch(*given: Any) -> bool:
    torch = sys.modules.get("torch")  # if it was never imported, none of these is from it
    return torch is not None and any(
        isinstance(each, torch.nn.Module | torch.export.ExportedProgram | torch.Tensor) for each in given
    )


def _as_tensor(name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor | np.ndarray | np.generic):
        raise TilekitError(
            f"The input {name} must be an array or a tk.Tensor(shape, dtype), not {given!r:.60}. "
            "Pass plain numbers with functools.partial."
        )
    return Tensor(given.shape, given.dtype)


def _input_names(fn: Callable[..., Any], count: int, named: Iterable[str]) -> list[str]:
    try:
        signature = inspect.signature(fn)
    except ValueError:  # a built-in that does not tell
        return [f"arg{number}" for number in range(count)]
    try:
        signature.bind(*range(count), **dict.fromkeys(named))
    except TypeError as error:
        raise TilekitError(f"The function takes {signature}, and {count} inputs were given: {error}.") from error
    names: list[str] = []
    for name, value in signature.bind_partial(*range(count)).arguments.items():
        names += [f"{name}{number}" for number in value] if isinstance(value, tuple) else [name]
    return names
