"""Elementwise ops, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import FLOATS, INTEGERS, dtype_name, per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import product, up
from tilekit.kernel.formula import Formula, apply, from_rows, substitute, symbol
from tilekit.kernel.tile import Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Inputs, Symbols


class Operand(NamedTuple):
    """What a formula's input stands for: a tensor, seen in `shape`, and then indexed by each of `indices`."""

    tensor: str
    shape: Symbols
    indices: tuple[Any, ...] = ()


class Operands(NamedTuple):
    """An op's tensors as (shape, dtype), and its formulas' inputs, which broadcast to `full`."""

    tensors: dict[str, tuple[Symbols, str]]
    inputs: dict[str, Operand]
    full: Symbols

    def declare(self, k: Builder) -> dict[str, Tile]:
        given = {name: k.input(name, *tensor) for name, tensor in self.tensors.items()}
        tiles = {}
        for name, operand in self.inputs.items():
            tiles[name] = given[operand.tensor].reshape(operand.shape)
            for index in operand.indices:
                tiles[name] = tiles[name][index]
        return tiles


def merged_operands(sizes: common.Sizes, inputs: Inputs, axis: int | None = None) -> tuple[Operands, int]:
    """Inputs that broadcast together, with as few axes as that allows, and where `axis` then is."""
    shapes = [shape for shape, _ in inputs.values()]
    (*merged, full), place = common.merge_axes([*shapes, common.broadcast(shapes)], axis)
    symbols = sizes.axes("full", full)
    tensors = {
        name: (sizes.shape(f"input{at}", shape), dtype) for at, (name, (shape, dtype)) in enumerate(inputs.items())
    }
    return Operands(
        tensors, {name: Operand(name, common.like(own, symbols)) for name, own in zip(inputs, merged)}, symbols
    ), place


def describe(
    rows: common.Rows, operands: Operands, out: tuple[Symbols, str], name: str, scalar: bool, k: Builder
) -> None:
    formula, full, sources = from_rows(rows), operands.full, operands.declare(k)
    y = k.output("y", *out).reshape(full)
    block = max(per_block(tile.dtype) for tile in (y, *sources.values()))
    tile_len = common.tile_param(k, "tile_len", product(full[:-1]) * up(full[-1], block), block)
    buffers, bypass = common.buffers_param(k), k.param("l2_bypass", (0, 1))
    with k.deal(*common.spread(tile_len, full, block)) as spans:
        tiles = {}
        for key in (key for key in sources if key in formula.inputs):
            read_once = sources[key].shape == full
            tiles[key] = k.copy(common.window(sources[key], spans), "UB", copies=buffers, bypass_l2=bypass * read_once)
        common.store(k, substitute(formula, tiles), y[spans], name=name, copies=buffers, scalar=scalar)


def elementwise(
    title: str, family: str, formula: Formula, inputs: Inputs, out_dtype: str, name: str, scalar: bool = False
) -> Op:
    """The op for a formula with no reductions."""
    sizes = common.Sizes()
    operands, _ = merged_operands(sizes, inputs)
    out = sizes.shape("y", common.broadcast([shape for shape, _ in inputs.values()])), out_dtype
    return common.shipped(title, family, sizes, describe, formula.rows(), operands, out, name, scalar)


def _op(name: str, body: Callable[..., Any], inputs: Inputs, out_dtype: str, /, **shown: Any) -> Op:
    shapes, dtypes = (dict.fromkeys(column) for column in zip(*inputs.values()))
    title = common.call_text(name, *shapes, *dtypes, **shown)
    return elementwise(title, name, common.traced(body, list(inputs)), inputs, out_dtype, name)


def scalar_add(shape: Any, dtype: str) -> Op:
    """An add written as a loop on the scalar unit, which the vendor's tuning ladder starts from."""
    inputs = dict.fromkeys(("x1", "x2"), (common.sizes("x1", shape), dtype))
    title, formula = common.call_text("add_scalar", *inputs["x1"]), common.traced(np.add, list(inputs))
    return elementwise(title, "add_scalar", formula, inputs, dtype, "add", scalar=True)


def swiglu(shape: Any, dtype: Any, *, axis: int = -1) -> Op:
    """``y = silu(gate) * up``, where `gate` and `up` are the first and the second half of `x` along an axis.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.swiglu(4, "float32"), "910B1"), x=[0, 50, 7, 2]).y.values.tolist()
    [0.0, 100.0]
    """
    given, kind, sizes = common.sizes("x", shape) or (1,), common.dtype_among("swiglu", dtype, FLOATS), common.Sizes()
    axis = common.axis_of(given, axis)
    outer, length, inner = common.around(given, axis)
    if length % 2:
        raise TilekitError(f"swiglu halves axis {axis}, which has {length} elements. Give an even number.")
    full = sizes.shape("full", (outer, length // 2 * inner))
    halves = {name: Operand("x", (full[0], 2, full[1]), ((slice(None), at),)) for at, name in enumerate(("gate", "up"))}
    operands = Operands({"x": (sizes.shape("x", given), kind)}, halves, full)
    out = sizes.shape("y", (*given[:axis], length // 2, *given[axis + 1 :])), kind
    formula = symbol("gate") / (1 + np.exp(-symbol("gate"))) * symbol("up")
    title = common.call_text("swiglu", given, kind, axis=None if axis == len(given) - 1 else axis)
    return common.shipped(title, "swiglu", sizes, describe, formula.rows(), operands, out, "swiglu", False)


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
