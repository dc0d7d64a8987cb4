"""PyTorch modules and exported programs as models, by way of ``torch.export``."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_aggregate

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import dtype_name, numpy_dtype
from tilekit.model.builder import Builder
from tilekit.model.importers.functions import Value, constant
from tilekit.model.importers.pytorch import aten, complex_numbers
from tilekit.model.importers.pytorch.export import INNER, exported, functional, input_names
from tilekit.model.model import Model, awaiting_sizes, finish
from tilekit.model.node import Shape

_PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking")  # options that change no value
_CHECKS = ("_assert", "sym_constrain_range")


def from_torch(source: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> Model:
    """An exported program needs no inputs. With dynamic sizes, it is bound to any that are given."""
    is_program = isinstance(source, ExportedProgram)
    program = functional(source if is_program else exported(source, inputs, named))
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    tensors = [name for name in program.graph_signature.user_inputs if isinstance(examples.get(name), torch.Tensor)]
    names = tensors if is_program else input_names(source, inputs, named)
    build = functools.partial(_model, program, dict(zip(tensors, names, strict=True)), "" if is_program else INNER)

    def declared(name: str) -> tuple[list[int | str], str]:
        return [size if isinstance(size, int) else str(size) for size in examples[name].shape], _dtype(examples[name])

    if all(isinstance(size, int) for name in tensors for size in examples[name].shape):
        model = build([tuple(examples[name].shape) for name in tensors])
    else:
        results = [
            name for name in program.graph_signature.user_outputs if isinstance(examples.get(name), torch.Tensor)
        ]
        model = awaiting_sizes({name: declared(name) for name in tensors}, [declared(name) for name in results], build)
    if isinstance(source, torch.nn.Module):
        model = dataclasses.replace(model, name=type(source).__name__)
    if not is_program or not (inputs or named):
        return model
    return model.bind(*inputs, *(named[name] for name in model.inputs[len(inputs) :] if name in named))


def _dtype(tensor: torch.Tensor) -> str:
    return dtype_name(str(tensor.dtype))


def _values(tensor: torch.Tensor) -> np.ndarray | None:
    """In the tensor's own memory."""
    if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
        return None
    tensor = tensor.detach().cpu()
    return (
        tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
    )


def _unwrapped(path: str, wrapper: str) -> str:
    return "" if path == wrapper else path.removeprefix(f"{wrapper}.")


def _model(program: ExportedProgram, names: Mapping[str, str], wrapper: str, shapes: Sequence[Shape]) -> Model:
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    state = {**program.constants, **program.state_dict}
    b = Builder(taken=[*names.values(), *(_unwrapped(name, wrapper) for name in state)])
    given, values = dict(zip(names, shapes)), dict[torch.fx.Node, Any]()
    for node in program.graph.nodes:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        b.scope, b.statement = _unwrapped(paths[-1], wrapper) if paths else "", b.statement + 1
        example = node.meta.get("val")
        try:
            if node.op == "output":
                kinds = (spec.kind for spec in program.graph_signature.output_specs)
                results = [
                    values.get(each) for each, kind in zip(node.args[0], kinds) if kind == OutputKind.USER_OUTPUT
                ]
            elif node.name in given:
                values[node] = Value(b, b.input(names[node.name], given[node.name], _dtype(example)))
            elif node.op == "placeholder" and specs[node.name].kind != InputKind.USER_INPUT:
                target = str(specs[node.name].target)
                values[node] = _weight(b, _unwrapped(target, wrapper), state[target])
            else:
                values[node] = _call(b, node, values) if node.op == "call_function" else example
        except (NotImplementedError, TypeError, ValueError, IndexError, AttributeError) as error:
            where = f" in the module {b.scope}" if b.scope else ""
            raise TilekitError(
                f"Cannot import {node.target}{where}: {str(error).rstrip('.')}. "
                "Replace that op, or trace the modules around it one by one."
            ) from error
    outputs = [each.node.name for each in results if isinstance(each, Value)]
    if not outputs:
        raise TilekitError(
            "The module returns no tensor. Trace one that returns a tensor, or several in a tuple or a dict."
        )
    return finish(b, names.values(), outputs)


def _weight(b: Builder, name: str, tensor: torch.Tensor) -> Any:
    if tensor.is_complex():
        return complex_numbers.Complex(_weight(b, f"{name}.real", tensor.real), _weight(b, f"{name}.imag", tensor.imag))
    values = _values(tensor)
    if not tensor.numel():
        return None
    if values is not None and (not tensor.ndim or "lifted_tensor" in name):  # a literal in the module's code
        return constant(b, values)
    return Value(b, b.parameter(name, tuple(tensor.shape), _dtype(tensor), values))


def _call(b: Builder, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> Any:
    """The op's result: a value, a number or a list of values. A tensor with no elements is None."""

    def converted(arg: Any) -> Any:
        if isinstance(arg, torch.dtype) and not arg.is_complex:
            return dtype_name(str(arg))
        return values[arg] if isinstance(arg, torch.fx.Node) else arg

    args: Any = map_aggregate(node.args, converted)
    options: Any = {key: map_aggregate(arg, converted) for key, arg in node.kwargs.items() if key not in _PLACEMENT}
    example, target = node.meta.get("val"), node.target
    if isinstance(target, torch._ops.HigherOrderOperator):
        raise NotImplementedError("what it runs depends on the data")
    if not isinstance(target, torch._ops.OpOverload):  # arithmetic on sizes, or picking one of several results
        if target is operator.getitem and args[1] >= len(args[0]):
            raise NotImplementedError(f"tilekit keeps only the first result of {node.args[0].target}")
        return target(*args, **options)
    name = target.overloadpacket.__name__
    examples: list[Any] = list(example) if isinstance(example, list | tuple) else [example]
    if name.startswith(_CHECKS) or all(isinstance(each, torch.Tensor) and _is_empty(each) for each in examples):
        return None
    if node.meta.get("unbacked_bindings"):
        raise NotImplementedError("the size or the number that it gives depends on the data")
    tensors = [*examples, *(each.meta.get("val") for each in node.all_input_nodes)]
    if any(isinstance(each, torch.Tensor) and each.is_complex() for each in tensors):
        return complex_numbers.call(name, *args, **options)
    if name in aten.MAKERS:
        result = aten.MAKERS[name](b, _dtype(examples[0]), *args)
    elif name in aten.ARITHMETIC:
        args = [each.astype(_dtype(examples[0])) if isinstance(each, Value) else each for each in args]
        result = aten.ARITHMETIC[name](*args, **options)
    elif name in aten.OTHERS:
        result = aten.OTHERS[name](*args, **options)
    else:
        result = _folded(b, node, values)
    if isinstance(result, list | tuple):
        return [_as_example(b, *each) for each in zip(result, examples)]
    return _as_example(b, result, example)


def _is_empty(tensor: torch.Tensor) -> bool:
    return any(isinstance(size, int) and not size for size in tensor.shape)


def _as_example(b: Builder, result: Any, example: Any) -> Any:
    """`result` in the dtype that PyTorch gave it, and checked against its shape."""
    if result is None or not isinstance(example, torch.Tensor):
        return result
    value = Value.lift(b, result, _dtype(example))
    if value.ndim != example.ndim or any(isinstance(n, int) and n != own for n, own in zip(example.shape, value.shape)):
        raise NotImplementedError(f"this form of it gives {tuple(example.shape)}, and tilekit's gives {value.shape}")
    return value


def _folded(b: Builder, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> Any:
    """An op that tilekit does not know is left to PyTorch, if its inputs are known beforehand."""

    def real(arg: torch.fx.Node) -> Any:
        if not isinstance(value := values[arg], Value):
            return value
        if (known := b.value(value.node)) is None:
            raise NotImplementedError("tilekit does not know this op")
        return torch.tensor(known.astype(np.float32) if value.node.dtype == "bfloat16" else known).to(
            arg.meta["val"].dtype
        )

    if torch.Tag.nondeterministic_seeded in node.target.tags:
        raise NotImplementedError("it draws random numbers, which a model takes as an input")
    args, options = torch.fx.node.map_arg((node.args, node.kwargs), real)
    result = node.target(*args, **{key: each for key, each in options.items() if key != "device"})
    return (
        constant(b, _values(result))
        if isinstance(result, torch.Tensor)
        else [constant(b, _values(each)) for each in result]
    )
