"""From a module or a function of torch tensors to a functional program of the ops that `aten` knows."""

from __future__ import annotations

import contextlib
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map

from tilekit.errors import TilekitError
from tilekit.model.importers.pytorch import aten
from tilekit.model.node import Tensor

INNER = "traced"  # the attribute of the wrapper that holds the user's module


class _TensorsOnly(torch.nn.Module):
    """Leaves out results that are no tensors, such as transformers' caches, which ``torch.export`` refuses."""

    def __init__(self, traced: Callable[..., Any]) -> None:
        super().__init__()
        setattr(self, INNER, traced)

    def forward(self, *inputs: Any, **named: Any) -> list[torch.Tensor]:
        return [each for each in tree_leaves(getattr(self, INNER)(*inputs, **named)) if isinstance(each, torch.Tensor)]


def _example(given: Any, device: torch.device | None) -> Any:
    """A new tensor for each input, since ``torch.export`` takes one that is passed twice for one input."""
    if isinstance(given, torch.Tensor):
        return torch.empty_like(given, device=device, requires_grad=False)
    if isinstance(given, Tensor | np.ndarray):
        return torch.empty(given.shape, dtype=getattr(torch, str(given.dtype)), device=device)
    return given


def input_names(function: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[str]:
    """One for each tensor among the arguments, after its parameter."""
    try:
        parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except ValueError:  # a built-in that does not tell
        parameters = []
    stems = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    stems += [f"arg{number}" for number in range(len(stems), len(inputs))]
    names = []
    for stem, given in [*zip(stems, inputs), *named.items()]:
        count = sum(isinstance(each, torch.Tensor | Tensor | np.ndarray) for each in tree_leaves(given))
        names += [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
    return names


def exported(function: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> ExportedProgram:
    """At inference, whichever mode the module is in."""
    wrapper = _TensorsOnly(function)
    largest = max(wrapper.parameters(), key=torch.numel, default=None)  # a stray vector may lie elsewhere
    device = None if largest is None else largest.device
    inputs, named = tree_map(lambda each: _example(each, device), (tuple(inputs), dict(named)))
    modes = {module: module.training for module in wrapper.modules()}
    try:
        wrapper.eval()
        with torch.no_grad(), contextlib.redirect_stderr(io.StringIO()) as said:  # a failure prints the whole graph
            program = torch.export.export(wrapper, tuple(inputs), dict(named), strict=False)
        sys.stderr.write(said.getvalue())
        return program
    except Exception as error:  # whatever the user's forward raises
        raise _refusal(error, wrapper) from error
    finally:
        for module, mode in modes.items():
            module.training = mode


def _refusal(error: Exception, wrapper: torch.nn.Module) -> TilekitError:
    """It names the innermost module that was running, and its line."""
    paths = {id(module): path.removeprefix(INNER).lstrip(".") for path, module in wrapper.named_modules()}
    place, frames = "", error.__traceback__
    while frames:
        owner, code = frames.tb_frame.f_locals.get("self"), frames.tb_frame.f_code
        if isinstance(owner, torch.nn.Module) and not code.co_filename.startswith((__file__, *torch.__path__)):
            path = paths.get(id(owner)) or type(owner).__name__
            place = f" in the module {path} ({code.co_filename}, line {frames.tb_lineno})"
        frames = frames.tb_next
    cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
    if re.search("data.dependent|unbacked", f"{type(error).__name__} {error}", re.IGNORECASE):
        advice = "Write it with fixed shapes, as with torch.where, or trace the parts around it."
        if any(each.dtype == torch.float16 for each in wrapper.parameters()):
            advice += " If it only checks for overflow, trace the module in float32 and call model.astype('float16')."
        return TilekitError(f"A branch or a shape{place} depends on the data: {cause} {advice}")
    return TilekitError(f"torch.export failed{place}: {cause} Check that the module runs on these inputs.")


def functional(program: ExportedProgram) -> ExportedProgram:
    """Without in-place ops, and with every op that tilekit does not take whole decomposed."""
    table = torch.export.default_decompositions()
    for op in list(table):
        if op.overloadpacket.__name__ in aten.KEPT_WHOLE:
            del table[op]
    table.update(torch._decomp.get_decompositions([torch.ops.aten.grid_sampler_2d]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of PyTorch's own use of its tree specs
        return program.run_decompositions(table)
