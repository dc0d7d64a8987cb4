"""A formula as typed into a page. Only arithmetic, NumPy's elementwise functions and reductions are read."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilekit.errors import TilekitError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
_REDUCTIONS = ("max", "min", "sum", "mean", "var", "std")
_ADVICE = "Write the formula with + - * / **, NumPy's functions and reductions: formula='np.exp(x - x.max()) * y'."


def read_formula(text: object) -> tuple[list[str], Callable[..., Any], str]:
    """The names of its inputs, a function of them, and that function's source."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body  # type: ignore[attr-defined]
    except (SyntaxError, ValueError, AttributeError, RecursionError, MemoryError) as error:
        raise TilekitError(_ADVICE) from error
    names = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"np"})
    if not names:
        raise TilekitError(_ADVICE)

    def function(*inputs: Any) -> Any:
        try:
            return _value(tree, dict(zip(names, inputs)))
        except (TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise TilekitError(f"{_ADVICE} This one gave: {error}") from error

    return names, function, f"lambda {', '.join(names)}: {ast.unparse(tree)}"


def _value(node: ast.expr, inputs: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name) if name in inputs:
            return inputs[name]
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand, inputs))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, inputs), _value(right, inputs))
        case ast.Call(ast.Attribute(ast.Name("np"), name), args, []) if isinstance(vars(np).get(name), np.ufunc):
            return getattr(np, name)(*(_value(each, inputs) for each in args))
        case ast.Call(ast.Attribute(operand, name), [], []) if name in _REDUCTIONS:
            return getattr(_value(operand, inputs), name)()
    raise TilekitError(_ADVICE)
