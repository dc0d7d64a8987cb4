"""Linalg's named ops, each as the indexing maps and the body of the generic op that it stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Affine, Statement
from tilekit.model.mlir.scalars import converted, scalar_op
from tilekit.model.node import Node, is_float

Maps = Sequence[Sequence[Affine]]
Body = Callable[[list[Node]], list[Node]]
_PRODUCTS = {
    **{"matmul": "mk kn mn", "matmul_transpose_a": "km kn mn", "matmul_transpose_b": "mk nk mn"},
    **{"batch_matmul": "bmk bkn bmn", "batch_matmul_transpose_a": "bkm bkn bmn", "matvec": "mk k m"},
    **{"batch_matmul_transpose_b": "bmk bnk bmn", "batch_reduce_matmul": "bmk bkn mn", "vecmat": "k kn n"},
    **{"batch_matvec": "bmk bk bm", "batch_vecmat": "bk bkn bn", "dot": "k k ", "mmt4d": "mkpr nkqr mnpq"},
}
_FUNCTIONS = {  # as ops on floats, on integers, and on i1 where that differs
    **{"add": ("addf", "addi", "ori"), "sub": ("subf", "subi"), "mul": ("mulf", "muli", "andi")},
    **{"div": ("divf", "divsi"), "div_unsigned": ("", "divui"), "negf": ("negf", ""), "select": ("select", "select")},
    **{f"{end}{sign}": (f"{end}imumf", f"{end}si") for end in ("max", "min") for sign in ("", "_signed")},
    **{f"{end}_unsigned": (f"{end}imumf", f"{end}ui") for end in ("max", "min")},
}
_MATH = ("abs", "exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf", "powf", "square", "reciprocal")
_WINDOWED = re.compile(r"(conv|depthwise_conv)_\dd_([a-z]+)_([a-z]+)|pooling_([a-z]+)_(sum|(?:max|min)(?:_unsigned)?)")


def maps_of(statement: Statement) -> Maps | None:
    """One map for each operand."""
    name, given = statement.name.removeprefix("linalg."), statement.attributes
    rank = len(statement.operands[-1].shape)
    if given.get("indexing_maps"):
        return given["indexing_maps"]
    if name in _PRODUCTS:
        terms = _PRODUCTS[name].split(" ")
        loops = list(dict.fromkeys(terms[-1] + terms[0]))
        return [[loops.index(letter) for letter in term] for term in terms]
    if name == "transpose":
        return [[given["permutation"].index(axis) for axis in range(rank)], range(rank)]
    if name == "broadcast":
        return [[axis for axis in range(rank) if axis not in given["dimensions"]], range(rank)]
    if name == "reduce":
        every, count = range(len(statement.operands[0].shape)), len(statement.results)
        return [every] * count + [[axis for axis in every if axis not in given["dimensions"]]] * count
    if found := _WINDOWED.fullmatch(name):
        return _window_maps(statement, found)
    if name in ("fill", "copy", "map", *_MATH, *_FUNCTIONS) or name.startswith(("elementwise", "elemwise")):
        return [range(len(operand.shape)) for operand in statement.operands]
    return None


def _window_maps(statement: Statement, found: re.Match[str]) -> Maps:
    """From the layouts in the name. Capital letters are positions within the window."""
    image = found[2] or found[4]
    spatial = [letter for letter in image if letter in "dhw"]
    window = [letter.upper() if letter in spatial else letter for letter in found[3] or spatial]
    result = image.replace("c", "f") if found[1] == "conv" else image + "m" * ("m" in window)
    number = list(dict.fromkeys([*result, *window])).index

    def scaled(letter: str, setting: str) -> Affine:
        literal = statement.attributes.get(setting)
        factor = 1 if literal is None else int(literal.array()[spatial.index(letter.lower())])
        return "multiply", number(letter), ("constant", factor)

    reads = [
        ("add", scaled(letter, "strides"), scaled(letter.upper(), "dilations")) if letter in spatial else number(letter)
        for letter in image
    ]
    return [reads, list(map(number, window)), list(map(number, result))]


def _function(b: Builder, name: str, args: Sequence[Node], dtype: str) -> Node | None:
    """One of linalg's own functions, which picks its op by the type."""
    if name in ("square", "reciprocal"):
        return b.map(name, args, dtype)
    if name in _FUNCTIONS:
        on_floats, *on_integers = _FUNCTIONS[name]
        op = on_floats if is_float(dtype) else on_integers[-1 if dtype == "bool" else 0]
        return scalar_op(b, f"arith.{op}", args, dtype)
    return scalar_op(b, "math.absf" if name == "abs" else f"math.{name}", args, dtype)


def body_of(statement: Statement, b: Builder) -> Body:
    """The function from one element of each operand to the element that is yielded."""
    name, given = statement.name.removeprefix("linalg."), statement.attributes
    function = given.get("kind") or given.get("fun") or name
    unsigned = given.get("cast") == "cast_unsigned" or name.endswith("_unsigned")

    def body(args: list[Node]) -> list[Node]:
        *inputs, held = args
        if "body" in given:  # the short form; a reduction's accumulator comes first
            result = scalar_op(b, given["body"], [held, *inputs] if name == "reduce" else inputs, held.dtype)
        elif name in ("fill", "copy", "transpose", "broadcast"):
            result = converted(b, inputs[0], held.dtype, unsigned)
        elif name.startswith("pooling"):
            combine = name.split("_", 2)[2].replace("sum", "add")
            result = _function(b, combine, [held, converted(b, inputs[0], held.dtype, unsigned)], held.dtype)
        elif name in (*_PRODUCTS, "contract") or "conv_" in name:
            factors = [converted(b, x, held.dtype, unsigned) for x in inputs]
            result = b.map("add", [held, b.map("multiply", factors)])
        else:
            operands = [converted(b, x, held.dtype, unsigned) for x in inputs] if "elemwise" in name else inputs
            result = _function(b, function, operands, held.dtype)
        if result is None:
            raise ValueError(f"its function {given.get('body', function)} is not known")
        return [result]

    return body
