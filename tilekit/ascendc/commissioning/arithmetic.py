"""Integer formulas written as text, such as ``"block_dim * tileNum * tileLength"``. They never wrap or run code."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

from tilekit.errors import TilekitError
from tilekit.kernel.expr import ceildiv, up

MAX_CHARACTERS = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod},
    **{ast.Div: operator.floordiv, ast.FloorDiv: operator.floordiv},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "sum": sum, "ceildiv": ceildiv, "up": up}

Lookup = Callable[[str], Any]


class Arithmetic:
    """A parsed formula. `names` lists its variables in order."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        try:
            if len(text) > MAX_CHARACTERS:
                raise SyntaxError(f"it is over {MAX_CHARACTERS} characters long")
            self._value = self._compiled(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise TilekitError(
                f"{text!r:.100} is not a formula: {getattr(error, 'msg', error)}. Use names, whole numbers, "
                f"+ - * / %, comparisons, [index] and {', '.join(_FUNCTIONS)}."
            ) from error

    def __call__(self, lookup: Lookup) -> Any:
        try:
            return self._value(lookup)
        except (ArithmeticError, LookupError, TypeError) as error:
            raise ArithmeticError(f"{self.text} cannot be worked out: {error}") from error

    def _compiled(self, node: ast.expr) -> Callable[[Lookup], Any]:
        match node:
            case ast.Constant(value=int(number)):
                return lambda lookup: number
            case ast.Name() | ast.Attribute():
                name = ast.unparse(node)
                self.names += [name] * (name not in self.names)
                return lambda lookup: lookup(name)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                function, operands = operator.neg, [operand]
            case ast.Subscript(array, index):
                function, operands = operator.getitem, [array, index]
            case ast.Call(ast.Name(called), operands, []) if called in _FUNCTIONS:
                function = _FUNCTIONS[called]
            case _:
                raise SyntaxError(f"it has {ast.unparse(node)}")
        parts = [self._compiled(operand) for operand in operands]
        scalars = isinstance(node, ast.BinOp)

        def value(lookup: Lookup) -> Any:
            arguments = [part(lookup) for part in parts]
            if scalars and not all(isinstance(each, int | float) for each in arguments):
                raise TypeError("an array needs an [index] or sum()")
            return function(*arguments)

        return value


parsed = functools.lru_cache(maxsize=256)(Arithmetic)
