"""What the ops of arith and math mean, on scalars and on tensors alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilekit.model.builder import Builder
from tilekit.model.node import Node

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
    **{"arith.andi": "bitwise_and", "arith.ori": "bitwise_or", "arith.xori": "bitwise_xor", "math.ipowi": "power"},
    **{"arith.shli": "left_shift", "arith.shrsi": "right_shift"},
}
ON_BOOLEANS = {"arith.andi": "logical_and", "arith.ori": "logical_or", "arith.xori": "logical_xor"}
COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
COMPARISONS["ge"] = "greater_equal"
_UNSIGNED = {"maxui": "maximum", "minui": "minimum", "divui": "floor_divide", "remui": "fmod", "shrui": "right_shift"}
_CASTS = ("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "fptoui", "index_cast")
_OPPOSITE = {"eq": "ne", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_PREDICATES = {  # by number, as the generic form has them
    "arith.cmpf": ["false", *"oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno".split(), "true"],  # noqa: SIM905
    "arith.cmpi": ["eq", "ne", *(sign + test for sign in "su" for test in ("lt", "le", "gt", "ge"))],
}


def _unsigned(b: Builder, x: Node) -> Node:
    return b.cast(x, f"u{x.dtype}") if x.dtype.startswith("int") else x


def _compare(b: Builder, name: str, predicate: Any, args: Sequence[Node]) -> Node:
    def test(op: str, *operands: Node) -> Node:
        return b.map(COMPARISONS.get(op, op), operands or args, "bool")

    word = _PREDICATES[name][predicate] if isinstance(predicate, int) else predicate
    if name == "arith.cmpi":
        return test(word[-2:], *(_unsigned(b, x) if word[0] == "u" else x for x in args))
    if word in ("true", "false"):
        return b.scalar(word == "true", "bool")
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
    plain = (ON_BOOLEANS if dtype == "bool" else {}).get(name) or ON_FLOATS.get(name) or ON_INTEGERS.get(name)
    if plain or name == "arith.select":
        return b.map(plain or "where", args, dtype)
    if name in _PREDICATES:
        return _compare(b, name, predicate, args)
    if short in _UNSIGNED:
        return b.cast(b.map(_UNSIGNED[short], [_unsigned(b, x) for x in args]), dtype)
    if short in ("extui", "uitofp", "index_castui"):
        return b.cast(_unsigned(b, args[0]), dtype)
    if short in _CASTS:
        x = b.map("bitwise_and", [b.scalar(1, args[0].dtype), args[0]]) if dtype == "bool" else args[0]
        return (
            b.map("negative", [b.cast(x, dtype)]) if x.dtype == "bool" else b.cast(x, dtype)
        )  # i1's one bit is a sign
    match short, args:
        case "bitcast", [x]:
            return b.map("bitcast", [x], dtype)
        case "rsqrt", [x]:
            return b.map("reciprocal", [b.map("sqrt", [x])])
        case "erfc", [x]:
            return b.map("subtract", [b.scalar(1, dtype), b.map("erf", [x])])
        case "round", [x]:
            return b.map("trunc", [b.map("add", [x, b.map("copysign", [b.scalar(0.5, dtype), x])])])
        case "fpowi", [x, power]:
            return b.map("power", [x, b.cast(power, dtype)])
        case "fma", [x, y, z]:
            return b.map("add", [b.map("multiply", [x, y]), z])
        case "clampf", [x, low, high]:
            return b.map("maximum", [b.map("minimum", [x, high]), low])
        case "divsi", [x, y]:
            return b.map("floor_divide", [b.map("subtract", [x, b.map("fmod", [x, y])]), y])
        case "ceildivsi" | "ceildivui", [x, y]:
            return ceil_divide(b, x, y)
    return None


def ceil_divide(b: Builder, x: Node, y: Node) -> Node:
    return b.map("negative", [b.map("floor_divide", [b.map("negative", [x]), y])])
