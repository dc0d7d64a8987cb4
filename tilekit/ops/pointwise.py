"""Elementwise ops, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import BLOCK_BYTES, FLOATS, INTEGERS, dtype_name, itemsize
from tilekit.kernel.builder import Builder
from tilekit.kernel.formula import Formula, apply, substitute
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Inputs


def describe(formula: Formula, inputs: Inputs, out_dtype: str, name: str, scalar: bool, k: Builder) -> None:
    shapes = [shape for shape, _ in inputs.values()]
    full = common.broadcast(shapes)
    merged, _ = common.merge_axes([*shapes, full])
    sources = {key: k.input(key, *inputs[key]).reshape(*shape) for key, shape in zip(inputs, merged)}
    y = k.output("y", full, out_dtype).reshape(*merged[-1])
    block = BLOCK_BYTES // min(itemsize(dtype) for dtype in (out_dtype, *(dtype for _, dtype in inputs.values())))
    padded = math.prod(merged[-1][:-1]) * -(-merged[-1][-1] // block) * block
    tile_len, buffers = common.tile_param(k, "tile_len", padded, block), common.buffers_param(k)
    bypass = common.choice(k, "l2_bypass", (0, 1), 0, 1)
    with k.deal(*common.spread(tile_len, merged[-1], block)) as spans:
        tiles = {
            key: k.copy(
                common.window(sources[key], spans), "UB", copies=buffers, bypass_l2=bypass if shape == merged[-1] else 0
            )
            for key, shape in zip(inputs, merged)
            if key in formula.inputs
        }
        result = k.buffer("y_ub", "UB", spans, out_dtype, copies=buffers)
        k.copy(k.vector(substitute(formula, tiles), result, name=name, scalar=scalar), y[spans])


def _op(name: str, body: Callable[..., Any], inputs: Inputs, out_dtype: str, /, **shown: Any) -> Op:
    shapes, dtypes = (dict.fromkeys(column) for column in zip(*inputs.values()))
    title = common.call_text(name, *shapes, *dtypes, **shown)
    formula = common.traced(body, list(inputs))
    return common.shipped(title, name, describe, formula, inputs, out_dtype, name, False, variants=("default",))


def scalar_add(shape: Any, dtype: str) -> Op:
    """An add written as a loop on the scalar unit, which the vendor's tuning ladder starts from."""
    inputs = dict.fromkeys(("x1", "x2"), (common.sizes("x1", shape), dtype))
    title, formula = common.call_text("add_scalar", *inputs["x1"]), common.traced(np.add, list(inputs))
    return common.shipped(title, "add_scalar", describe, formula, inputs, dtype, "add", True, variants=("default",))


def _documented(function: Callable[..., Op], name: str, text: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = text
    return function


def _unary(
    name: str, meaning: str, body: Callable[[Any], Any], dtypes: tuple[str, ...] = FLOATS
) -> Callable[[Any, Any], Op]:
    def function(shape: Any, dtype: Any) -> Op:
        kind = common.dtype_among(name, dtype, dtypes)
        return _op(name, body, {"x": (common.sizes("x", shape), kind)}, kind)

    text = f"""``y = {meaning}``, elementwise.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : str

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.ops.{name}((8, 64), "float16")
    <Op {name}(8x64, float16)>
    """
    return _documented(function, name, text)


def _binary(name: str, meaning: str, dtypes: tuple[str, ...] = FLOATS + INTEGERS) -> Callable[[Any, Any], Op]:
    def function(shape: Any, dtype: Any) -> Op:
        two_shapes = (
            isinstance(shape, tuple | list)
            and len(shape) == 2
            and all(isinstance(each, tuple | list) for each in shape)
        )
        shapes = [common.sizes(key, each) for key, each in zip(("x1", "x2"), shape if two_shapes else (shape, shape))]
        kinds = [
            common.dtype_among(name, each, dtypes)
            for each in (dtype if isinstance(dtype, tuple | list) else (dtype,) * 2)
        ]
        if len(kinds) != 2 or (kinds[0] != kinds[1] and not set(kinds) <= set(FLOATS)):
            raise TilekitError(f"{name} takes one dtype, or a pair of float types, not {dtype!r:.60}.")
        common.broadcast(shapes)
        inputs = dict(zip(("x1", "x2"), zip(shapes, kinds)))
        return _op(name, getattr(np, name), inputs, kinds[0] if kinds[0] == kinds[1] else "float32")

    text = f"""``y = {meaning}``, elementwise.

    Parameters
    ----------
    shape : int or tuple of int, or a pair of tuples
        A pair gives `x1` and `x2` a shape each, and they broadcast as in NumPy.
    dtype : str, or a pair of float types
        Two different types give float32.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.ops.{name}([(8, 64), (64,)], "float16")
    <Op {name}(8x64, 64, float16)>
    """
    return _documented(function, name, text)


def gelu_formula(x: Any, approximate: str) -> Any:
    if approximate == "tanh":  # (1 + tanh(t)) / 2 is the sigmoid of 2t, which takes fewer instructions
        return x / (1 + np.exp(x * (-2 * math.sqrt(2 / math.pi)) * (1 + 0.044715 * np.square(x))))
    return x * (0.5 + 0.5 * apply("erf", x * math.sqrt(0.5)))


def gelu(shape: Any, dtype: Any, *, approximate: str = "none") -> Op:
    """``y = x * Φ(x)``, elementwise.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : str
    approximate : {"none", "tanh"}
        As in PyTorch: the error function, or the tanh form.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.ops.gelu((8, 64), "float16", approximate="tanh")
    <Op gelu(8x64, float16, approximate=tanh)>
    """
    if approximate not in ("none", "tanh"):
        raise unknown("form of gelu", approximate, ("none", "tanh"))
    kind, shown = common.dtype_among("gelu", dtype, FLOATS), None if approximate == "none" else approximate
    return _op(
        "gelu", lambda x: gelu_formula(x, approximate), {"x": (common.sizes("x", shape), kind)}, kind, approximate=shown
    )


def cast(shape: Any, dtype: Any, *, out_dtype: Any) -> Op:
    """``y = x.astype(out_dtype)``.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.ops.cast((8, 64), "float32", out_dtype="bf16")
    <Op cast(8x64, float32, out_dtype=bfloat16)>
    """
    result = dtype_name(out_dtype)
    return _op("cast", lambda x: x, {"x": (common.sizes("x", shape), dtype_name(dtype))}, result, out_dtype=result)


add = _binary("add", "x1 + x2")
subtract = _binary("subtract", "x1 - x2")
multiply = _binary("multiply", "x1 * x2")
divide = _binary("divide", "x1 / x2", FLOATS)
power = _binary("power", "x1 ** x2", FLOATS)
maximum = _binary("maximum", "max(x1, x2)")
minimum = _binary("minimum", "min(x1, x2)")
abs = _unary("abs", "|x|", np.absolute, FLOATS + INTEGERS)
negative = _unary("negative", "-x", np.negative, FLOATS + INTEGERS)
relu = _unary("relu", "max(x, 0)", lambda x: np.maximum(x, 0), FLOATS + INTEGERS)
exp = _unary("exp", "exp(x)", np.exp)
log = _unary("log", "ln(x)", np.log)
sqrt = _unary("sqrt", "sqrt(x)", np.sqrt)
rsqrt = _unary("rsqrt", "1 / sqrt(x)", lambda x: np.reciprocal(np.sqrt(x)))
reciprocal = _unary("reciprocal", "1 / x", np.reciprocal)
tanh = _unary("tanh", "tanh(x)", np.tanh)
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x))", lambda x: 1 / (1 + np.exp(-x)))
silu = _unary("silu", "x / (1 + exp(-x))", lambda x: x / (1 + np.exp(-x)))
