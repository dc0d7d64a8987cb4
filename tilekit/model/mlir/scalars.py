"""What the ops of arith and math mean, on scalars and on tensors alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilekit.model.builder import Builder, common_shape
from tilekit.model.node import Node, is_float

# Where several ops mean the same, the first is the one that is written back.
ON_FLOATS = {
    **{"arith.addf": "add", "arith.subf": "subtract", "arith.mulf": "multiply", "arith.divf": "divide"},
    **{"arith.maximumf": "maximum", "arith.minimumf": "minimum", "arith.maxnumf": "fmax", "arith.minnumf": "fmin"},
    **{"arith.negf": "negative", "arith.remf": "fmod", "math.absf": "absolute", "math.powf": "power"},
    **{"math.roundeven": "rint", "arith.maxf": "maximum", "arith.minf": "minimum"},
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{f"math.{name}": name for name in ("erf", "floor", "ceil", "trunc", "copysign", "isnan", "isinf", "isfinite")},
    **{f"math.{name}{h}": f"{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"math.a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}
ON_INTEGERS = {
    **{"arith.addi": "add", "arith.subi": "subtract", "arith.muli": "multiply", "arith.floordivsi": "floor_divide"},
    **{"arith.maxsi": "maximum", "arith.minsi": "minimum", "arith.remsi": "fmod", "math.absi": "absolute"},
    **{"arith.andi": "bitwise_and", "arith.ori": "bitwise_or", "arith.xori": "bitwise_xor"},
    **{"arith.shli": "left_shift", "arith.shrsi": "right_shift"},
}
ON_BOOLEANS = {"arith.andi": "logical_and", "arith.ori": "logical_or", "arith.xori": "logical_xor"}
COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
COMPARISONS["ge"] = "greater_equal"
_UNSIGNED = {"maxui": "maximum", "minui": "minimum", "divui": "floor_divide", "remui": "fmod", "shrui": "right_shift"}
_CASTS = ("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast")
_UNSIGNED_CASTS = ("extui", "uitofp", "fptoui", "index_castui")
_OPPOSITE = {"eq": "ne", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_PREDICATES = {  # by number, as the generic form has them
    "arith.cmpf": ["false", *"oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno".split(), "true"],  # noqa: SIM905
    "arith.cmpi": ["eq", "ne", *(sign + test for sign in "su" for test in ("lt", "le", "gt", "ge"))],
}


def _unsigned(b: Builder, x: Node) -> Node:
    return b.cast(x, f"u{x.dtype}") if x.dtype.startswith("int") else x


def converted(b: Builder, x: Node, dtype: str, unsigned: bool = False) -> Node:
    """MLIR's integers have no sign of their own: the cast says how their top bit is read, even the one bit of i1."""
    if x.dtype == dtype:
        return x
    if dtype == "bool":
        whole = b.cast(x, "int8") if is_float(x.dtype) else x
        return b.cast(b.map("bitwise_and", [b.scalar(1, whole.dtype), whole]), dtype)
    if x.dtype == "bool" and not unsigned:
        return b.map("subtract", [b.scalar(0, dtype), b.cast(x, dtype)])
    if unsigned and is_float(x.dtype) and dtype.startswith("int"):
        return b.cast(b.cast(x, f"u{dtype}"), dtype)
    return b.cast(_unsigned(b, x) if unsigned else x, dtype)


def _compare(b: Builder, name: str, predicate: Any, args: Sequence[Node]) -> Node:
    def test(op: str, *operands: Node) -> Node:
        return b.map(COMPARISONS.get(op, op), operands or args, "bool")

    word = _PREDICATES[name][predicate] if isinstance(predicate, int) else predicate
    if name == "arith.cmpi":
        if word[0] == "s" and args[0].dtype == "bool":  # true is -1
            return test(word[-2:], *reversed(args))
        return test(word[-2:], *(_unsigned(b, x) if word[0] == "u" else x for x in args))
    if word in ("true", "false"):
        return b.broadcast(b.scalar(word == "true", "bool"), common_shape(x.shape for x in args))
    if word == "one":
        return test("logical_or", test("lt"), test("gt"))
    if word == "uno":
        return test("logical_or", *(test("ne", x, x) for x in args))
    if word == "une" or (word[0] == "o" and word != "ord"):
        return test(word[1:])
    return test("logical_not", _compare(b, name, "uno" if word == "ord" else f"o{_OPPOSITE[word[1:]]}", args))


def scalar_op(b: Builder, name: str, args: Sequence[Node], dtype: str, predicate: Any = None) -> Node | None:
    """The node for an op whose result has `dtype`, or None for an op that is not known."""
    short = name.partition(".")[2]
    if short in _CASTS or short in _UNSIGNED_CASTS:
        return converted(b, args[0], dtype, short in _UNSIGNED_CASTS)
    if name in _PREDICATES:
        return _compare(b, name, predicate, args)
    if name == "arith.select":
        return b.map("where", args, dtype)
    if dtype == "bool" and name in ON_BOOLEANS:
        return b.map(ON_BOOLEANS[name], args, dtype)
    if dtype == "bool" and args[0].dtype == "bool":  # NumPy's arithmetic on booleans does not wrap round
        wide = scalar_op(b, name, [converted(b, x, "int8", short.endswith("ui")) for x in args], "int8")
        return wide and converted(b, wide, dtype)
    if plain := ON_FLOATS.get(name) or ON_INTEGERS.get(name):
        return b.map(plain, args, dtype)
    if short in _UNSIGNED:
        return b.cast(b.map(_UNSIGNED[short], [_unsigned(b, x) for x in args]), dtype)
    match short, args:
        case "bitcast", [x]:
            return b.map("bitcast", [x], dtype)
        case "rsqrt", [x]:
            return b.map("reciprocal", [b.map("sqrt", [x])])
        case "erfc", [x]:
            return b.cast(_erfc(b, b.cast(x, "float64" if dtype == "float64" else "float32")), dtype)
        case "round", [x]:
            return _round_half_away(b, x)
        case "fpowi", [x, power]:
            exponent = b.unbroadcast(power)
            is_exact = exponent.op == "scalar" and abs(exponent.detail) <= 256  # even in bfloat16
            wide_dtype = dtype if is_exact else "float64"
            return b.cast(b.map("power", [b.cast(x, wide_dtype), b.cast(power, wide_dtype)]), dtype)
        case "ipowi", [x, power]:
            return _integer_power(b, x, power)
        case "fma", [x, y, z]:  # it rounds once, so the product is held in a type that is twice as wide
            x, y, z = (b.cast(each, "float32" if dtype == "float16" else "float64") for each in args)
            return b.cast(b.map("add", [b.map("multiply", [x, y]), z]), dtype)
        case "clampf", [x, low, high]:
            return b.map("maximum", [b.map("minimum", [x, high]), low])
        case "divsi", [x, y]:
            return b.map("floor_divide", [b.map("subtract", [x, b.map("fmod", [x, y])]), y])
        case "ceildivsi", [x, y]:
            return ceil_divide(b, x, y)
        case "ceildivui", [x, y]:
            return b.cast(ceil_divide(b, _unsigned(b, x), _unsigned(b, y)), dtype)
    return None


def ceil_divide(b: Builder, x: Node, y: Node) -> Node:
    is_inexact = b.map("not_equal", [b.map("fmod", [x, y]), b.scalar(0, x.dtype)], "bool")
    return b.map("add", [b.cast(is_inexact, x.dtype), b.map("floor_divide", [x, y])])


def _round_half_away(b: Builder, x: Node) -> Node:
    """Adding a half first would itself round, so only the ties are moved."""
    fraction = b.map("subtract", [x, b.map("trunc", [x])])
    is_tie = b.map("equal", [b.map("absolute", [fraction]), b.scalar(0.5, x.dtype)], "bool")
    return b.map("where", [is_tie, b.map("add", [x, fraction]), b.map("rint", [x])])


def _integer_power(b: Builder, x: Node, power: Node) -> Node:
    """A negative power truncates to 0, unless the base is 1 or -1."""
    zero, one = b.scalar(0, x.dtype), b.scalar(1, x.dtype)
    is_negative = b.map("less", [power, zero], "bool")
    raised = b.map("power", [x, b.map("where", [is_negative, b.map("bitwise_and", [power, one]), power])])
    is_large = b.map("not_equal", [b.map("absolute", [x]), one], "bool")
    return b.map("where", [b.map("logical_and", [is_negative, is_large]), zero, raised])


@functools.cache
def _erfc_series(degree: int) -> np.polynomial.Polynomial:
    """log(erfc(x) / t) + x², which is smooth in t = 2 / (2 + x), up to where float64 underflows."""

    def smooth(t: float) -> float:
        x = 2 / t - 2
        return math.log(math.erfc(x) / t) + x * x

    domain = [2 / 28.5, 1]
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), degree, domain)
    return fitted.convert(kind=np.polynomial.Polynomial, domain=domain)


def _erfc(b: Builder, x: Node) -> Node:
    """1 - erf(x) would lose the whole of the tail."""

    def number(value: float) -> Node:
        return b.scalar(value, x.dtype)

    series = _erfc_series(22 if x.dtype == "float64" else 10)
    offset, scale = series.mapparms()
    t = b.map("divide", [number(2), b.map("add", [number(2), b.map("absolute", [x])])])
    mapped = b.map("add", [number(offset), b.map("multiply", [number(scale), t])])
    total = number(series.coef[-1])
    for coefficient in series.coef[-2::-1]:
        total = b.map("add", [number(coefficient), b.map("multiply", [total, mapped])])
    tail = b.map("multiply", [t, b.map("exp", [b.map("subtract", [total, b.map("square", [x])])])])
    return b.map("where", [b.map("less", [x, number(0)], "bool"), b.map("subtract", [number(2), tail]), tail])
