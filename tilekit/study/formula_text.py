"""A formula typed as text, in a table or a shell. It is parsed, and never run as code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.kernel.formula import OPERATIONS, REDUCTIONS, Formula, apply, constant, symbol
from tilekit.ops.pointwise import gelu_formula

MAX_LENGTH = 2000
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.FloorDiv: "floor_divide"},
    **{ast.Mod: "remainder", ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
    **{ast.Eq: "equal", ast.NotEq: "not_equal"},
}
_ALONG_AN_AXIS = (*REDUCTIONS, "var", "std", "cumsum")
_SHORTHANDS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: gelu_formula(x, "none"),
    "clip": lambda x, low, high: x.clip(low, high),
}


def parse_formula(text: str) -> Formula:
    """The formula that ``exp(x - max(x)) * g`` stands for. Names that are not called are its inputs."""
    if len(text) > MAX_LENGTH:
        raise TilekitError(f"A formula may have {MAX_LENGTH:,} characters. Write a longer one with tk.ops.fused.")
    try:
        found = _value(ast.parse(text.strip(), mode="eval").body)
    except TilekitError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        raise TilekitError(f"The formula {text!r:.80} must read like exp(x - max(x)) * g: {error}.") from error
    return _as_formula(found)


def _as_formula(found: Any) -> Formula:
    return found if isinstance(found, Formula) else constant(found)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return symbol(name)
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.BinOp(left, ast.Pow(), right):
            return operator.pow(_as_formula(_value(left)), _value(right))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], [_value(left), _value(right)])
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], [_value(operand)])
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), args, keywords):
            return _call(name, args, keywords)
        case ast.Call(ast.Attribute(operand, name), args, keywords):
            return _call(name, [operand, *args], keywords)
    raise ValueError(f"it cannot hold {ast.unparse(node):.40}")


def _applied(name: str, args: list[Any]) -> Formula:
    if len(args) != (count := getattr(OPERATIONS[name], "nin", 3 if name == "where" else 1)):
        raise ValueError(f"{name} takes {count} arguments")
    return apply(name, *args)


def _call(name: str, nodes: list[ast.expr], keywords: list[ast.keyword]) -> Formula:
    args, options = [_value(node) for node in nodes], {str(each.arg): _value(each.value) for each in keywords}
    if not args or (options and name not in _ALONG_AN_AXIS):
        raise ValueError(f"{name} takes its arguments in order")
    if name in _ALONG_AN_AXIS:
        if any(isinstance(each, Formula) for each in args[1:]):
            raise ValueError(f"{name} runs along an axis of one input; maximum and minimum compare two")
        return getattr(_as_formula(args[0]), name)(*args[1:], **options)
    if name in _SHORTHANDS:
        return _SHORTHANDS[name](_as_formula(args[0]), *args[1:])
    if name not in OPERATIONS:
        raise unknown("function in a formula", name, [*OPERATIONS, *_ALONG_AN_AXIS, *_SHORTHANDS])
    return _applied(name, args)
