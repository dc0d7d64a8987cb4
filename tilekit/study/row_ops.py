"""The op that a row of measurements names. Its columns are the arguments of that function of `tilekit.ops`."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from tilekit import ops
from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.formula import Formula
from tilekit.lowering.op import Op
from tilekit.ops.pointwise import gelu_formula, scalar_add
from tilekit.study import vendor_formulas
from tilekit.study.columns import Cells, Shape, shapes_in, squashed
from tilekit.study.formula_text import parse_formula

LIBRARY_MATMULS = ("matmulv2", "matmulv3", "quantbatchmatmulv3")  # as the vendor's tuning files name them
BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
_FORMULAS = ("formula", "epilogue")
_ONLY_IN_ARGS = ("kernel",)  # as a column, it is the vendor's name for the op


def _gelu(x: Any) -> Any:
    return gelu_formula(x, "tanh")


def _functions() -> dict[str, Callable[..., Op]]:
    shipped = {name: getattr(ops, name) for name in ops.__all__}
    shipped |= {"formula": vendor_formulas.formula, "stream": vendor_formulas.stream}
    return shipped | {"matmul_gelu": functools.partial(ops.matmul, epilogue=_gelu), "add_scalar": scalar_add}


@functools.cache
def argument_names() -> frozenset[str]:
    """The arguments of all ops."""
    functions = [getattr(ops, name) for name in ops.__all__]
    return frozenset(name for function in functions for name in inspect.signature(function).parameters)


def op_of(cells: Cells) -> Op:
    functions, written = _functions(), squashed(cells.text("op"))
    name = "matmul" if written in LIBRARY_MATMULS else {squashed(each): each for each in functions}.get(written)
    if name is None:
        raise unknown("op", cells.text("op"), functions)
    parameters = inspect.signature(functions[name]).parameters
    arguments = _listed_arguments(cells)
    for parameter in parameters:
        if parameter in cells and parameter not in _ONLY_IN_ARGS and parameter not in ("shape", "shapes"):
            given = _argument(cells, parameters[parameter])
            if arguments.setdefault(parameter, given) != given:
                raise TilekitError(f"The row gives {parameter} in a column and in args, and the two differ.")
    if "kernel" in parameters and cells.raw("kernel", "?")[0] in "0123456789([":  # a pool's window, and no name
        arguments.setdefault("kernel", _argument(cells, parameters["kernel"]))
    if name == "fused" and "inputs" not in arguments:
        arguments |= {"shapes": shapes_in(cells.text("shapes"), "shapes"), "dtype": cells.text("dtype")}
    elif name == "fused":
        cells.skip("dtype")  # each input has its own
    elif "shape" in parameters and "shape" not in arguments:
        arguments |= _from_shapes(cells, name)
    elif "count" in parameters and "count" not in arguments:
        arguments = _rows_and_indices(cells, next(iter(parameters))) | arguments
    elif "shapes" in parameters and "shapes" not in arguments:
        arguments["shapes"] = shapes_in(cells.text("shapes"), "shapes")
    elif name.startswith("matmul"):
        _complete_matmul(cells, arguments)
    if name == "gelu" and "args" not in cells and "buffers" not in cells:
        arguments.setdefault("approximate", "tanh")  # the vendor's kernels take this time whichever form is asked for
    return op_called(name, arguments)


def op_called(name: str, given: Mapping[str, Any]) -> Op:
    """The op with these arguments. A formula is text, and `fused` may have `shapes` and `dtype` for `inputs`."""
    function, arguments = _functions()[name], dict(given)
    parameters = inspect.signature(function).parameters
    arguments |= {each: parse_formula(arguments[each]) for each in _FORMULAS if isinstance(arguments.get(each), str)}
    if name == "fused" and "shapes" in arguments:
        if not isinstance(formula := arguments.get("formula"), Formula):
            raise TilekitError("fused needs a formula too, as in formula=x*sigmoid(y).")
        shapes, dtype = arguments.pop("shapes"), arguments.pop("dtype", None)
        if len(shapes) not in (1, len(formula.inputs)):
            raise TilekitError(
                f"Give one shape for all of {', '.join(formula.inputs)}, or one for each, in that order."
            )
        inputs = {each: (shape, dtype) for each, shape in zip(formula.inputs, itertools.cycle(shapes))}
        arguments.setdefault("inputs", inputs)
    if stray := [each for each in arguments if each not in parameters]:
        raise unknown(f"argument of {name}", stray[0], parameters)
    if missing := [
        each.name for each in parameters.values() if each.default is each.empty and each.name not in arguments
    ]:
        raise TilekitError(f"{name} needs {', '.join(missing)} too. It takes {', '.join(parameters)}.")
    try:
        return function(**arguments)
    except (TypeError, AttributeError) as error:
        raise TilekitError(f"{name} cannot take the arguments {arguments!s:.200}: {error}.") from error


def literal(text: str) -> Any:
    """A value in JSON or as Python prints it, with tuples for its lists."""

    def frozen(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: frozen(each) for name, each in item.items()}
        return tuple(map(frozen, item)) if isinstance(item, list | tuple) else item

    for parse in (json.loads, ast.literal_eval):
        try:
            return frozen(parse(text[:100_000]))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def _listed_arguments(cells: Cells) -> dict[str, Any]:
    arguments = literal(cells.raw("args", "{}"))
    if not isinstance(arguments, dict):
        raise TilekitError(f'args must read like {{"m": 64, "trans_b": true}}, not {cells.raw("args")!r:.60}.')
    return arguments


def _argument(cells: Cells, parameter: inspect.Parameter) -> Any:
    name, text = parameter.name, cells.raw(parameter.name)
    if name in _FORMULAS:
        return text
    if parameter.annotation in ("int", "int | None"):
        return cells.number(name)
    if isinstance(parameter.default, bool) and not any(mark in text for mark in "x,"):
        return bool(cells.number(name))
    if name.endswith("dtype"):
        return dtype_name(text)
    if name.endswith("layout"):
        return text.upper().removeprefix("FRACTAL_")
    if text[0].isdigit() and "x" in text:
        return shapes_in(text, name)[0]
    value = literal(text)
    return value.lower() if isinstance(value, str) else value


def _from_shapes(cells: Cells, name: str) -> dict[str, Any]:
    """The arguments of a vector op that follow from the shapes of its inputs."""
    shapes = shapes_in(cells.text("shapes"), "shapes") if "shapes" in cells else []
    if not shapes or ("m" in cells and "n" in cells):
        rows, cols = cells.number("m"), cells.number("n")
        if shapes and math.prod(shapes[0]) != rows * cols:
            raise TilekitError(f"m and n are {rows} and {cols}, which disagrees with shapes. Remove one or the other.")
        shapes = shapes or [(rows, cols)]
    shape = shapes[0]
    if name in BINARY:
        if any(shapes[2:]):
            raise TilekitError(f"shapes lists {len(shapes)} inputs, and {name} takes two.")
        return {"shape": [shape, shapes[:2][-1]]}
    if name in ("rms_norm", "layer_norm") and len(shapes) > 1 and shapes[1]:  # the weight spans the normed axes
        normed = math.prod(shapes[1])
        if normed < 1 or math.prod(shape) % normed:
            raise TilekitError(f"A weight of shape {shapes[1]} does not span the last axes of {shape}.")
        return {"shape": (math.prod(shape) // normed, normed)}
    if name == "gather" and len(shapes) > 1:
        return {"shape": shape, "index_shape": shapes[1]}
    if name.startswith("conv") and len(shapes) > 1:
        return {"shape": shape, "weight": shapes[1]} | ({"bias": True} if any(shapes[2:]) else {})
    if "axis" in cells.unread() and (axis := cells.number("axis")) not in (-1, len(shape) - 1):
        raise TilekitError(f"{name} is modelled along the last axis only, and this one runs along axis {axis}.")
    return {"shape": shape}


def _rows_and_indices(cells: Cells, table: str) -> dict[str, Any]:
    shapes = shapes_in(cells.text("shapes"), "shapes") if "shapes" in cells else []
    if len(shapes) < 2:
        raise TilekitError(
            "Give the shapes of the table and the indices, such as 32000x4096;128, or give count in args. "
            "As a column, count is the number of launches."
        )
    return {table: shapes[0], "count": math.prod(shapes[1])}


def _complete_matmul(cells: Cells, arguments: dict[str, Any]) -> None:
    if cells.text("kernel", "").startswith("quant"):
        arguments.setdefault("out_dtype", "float16")
    if "shapes" not in cells:
        return
    shapes = shapes_in(cells.text("shapes"), "shapes")
    if all(axis in arguments for axis in "mnk"):
        _check_operands(shapes, arguments)
        return
    if len(shapes) < 2 or min(map(len, shapes[:2])) < 2:
        raise TilekitError("The shapes of a matmul are those of A and B, such as 64x512;512x128. Or give m, n and k.")
    (m, k), (depth, n) = (_matrix(shape, arguments.get(f"trans_{side}")) for shape, side in zip(shapes, "ab"))
    if k != depth:
        raise TilekitError(f"A has {k} columns and B has {depth} rows. Give trans_a and trans_b, or m, n and k.")
    batch_a, batch_b = (math.prod(shape[:-2]) for shape in shapes[:2])
    sizes = {"m": m * batch_a} if batch_b == 1 else {"m": m, "batch": batch_b}
    for name, size in (sizes | {"n": n, "k": k} | ({"bias": True} if any(shapes[2:3]) else {})).items():
        if arguments.setdefault(name, size) != size:
            raise TilekitError(f"{name} is {arguments[name]}, which disagrees with shapes. Remove one or the other.")


def _check_operands(shapes: list[Shape], arguments: dict[str, Any]) -> None:
    for side, axis, shape in zip("ab", "mn", shapes):
        is_padded = arguments.get(f"{side}_layout", "ND") != "ND"
        size = whole(axis, arguments[axis]) * whole("k", arguments["k"])
        if not is_padded and math.prod(shape) not in (size, size * whole("batch", arguments.get("batch", 1))):
            raise TilekitError(f"m, n, k and batch disagree with {shape} in shapes. Remove one or the other.")


def _matrix(shape: Shape, transposed: Any) -> Shape:
    return shape[-2:][::-1] if transposed else shape[-2:]
