"""Each elementwise function of a formula, as Triton spells it."""

from __future__ import annotations

import math

from tilekit.hardware.dtypes import is_float

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "left_shift": "<<", "right_shift": ">>"}
_OPERATORS |= {
    f"{kind}_{op}": sign for kind in ("bitwise", "logical") for op, sign in (("and", "&"), ("or", "|"), ("xor", "^"))
}
COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_FORMS = {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in (_OPERATORS | COMPARISONS).items()},
    **{op: f"tl.{op}({{0}})" for op in ("sqrt", "exp", "exp2", "log", "log2", "sin", "cos", "erf", "floor", "ceil")},
    **{op: f"{op}({{0}})" for op in ("tanh", "expm1", "log1p")},  # these and the next are in helpers.py.in
    **{op: f"{op}({{0}}, {{1}})" for op in ("power", "floor_divide", "remainder")},
    **{op: f"tl.{op}({{0}}, {{1}})" for op in ("maximum", "minimum")},
    "fmax": "tl.where(({0} > {1}) | ({1} != {1}), {0}, {1})",
    "fmin": "tl.where(({0} < {1}) | ({1} != {1}), {0}, {1})",
    "negative": "-{0}",
    "positive": "{0}",
    "absolute": "tl.abs({0})",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
    "square": "{0} * {0}",
    "reciprocal": "1.0 / {0}",
    "log10": f"tl.log({{0}}) * {1 / math.log(10)!r}",
    "tan": "tl.sin({0}) / tl.cos({0})",
    "rint": "tl.math.rint({0})",
    "trunc": "tl.where({0} < 0, tl.ceil({0}), tl.floor({0}))",
    "isnan": "{0} != {0}",
    "isinf": 'tl.abs({0}) == float("inf")',
    "isfinite": 'tl.abs({0}) < float("inf")',
    "logical_not": "{0} == 0",
    "invert": "~{0}",
    "where": "tl.where({0}, {1}, {2})",
}
_OF_FLOATS = {
    **{op: f"tl.{op}({{0}}, {{1}}, tl.PropagateNan.ALL)" for op in ("maximum", "minimum")},
    "floor_divide": "tl.floor({0} / {1})",
    "remainder": "{0} - tl.floor({0} / {1}) * {1}",
}
_OF_INTEGERS = {**dict.fromkeys(("floor", "ceil", "trunc"), "{0}"), "power": "integer_power({0}, {1})"}
_OF_INTEGERS["reciprocal"] = "tl.where(tl.abs({0}) == 1, {0}, 0)"
_OF_TRUTHS = {
    **dict.fromkeys(("add", "maximum", "fmax"), "{0} | {1}"),
    **dict.fromkeys(("multiply", "minimum", "fmin"), "{0} & {1}"),
    **dict.fromkeys(("absolute", "floor", "ceil", "trunc"), "{0}"),
    "invert": "{0} == 0",
}


def form_of(op: str, dtype: str) -> str:
    """The function for operands of a dtype, with ``{0}`` and so on in their places."""
    special = _OF_FLOATS if is_float(dtype) else _OF_TRUTHS if dtype == "bool" else _OF_INTEGERS
    return special.get(op, _FORMS[op])
