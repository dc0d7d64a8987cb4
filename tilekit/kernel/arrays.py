"""Expressions on whole arrays of tilings, and their bounds while some variables are still open."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilekit.kernel.expr import SCALAR_OPS, Expr, Term

Array = Any  # a number, or a float64 array with one entry per tiling on its last axis

# Floats hold whole numbers exactly up to 2**53, and divide several times faster than integers.
_ARRAY_OPS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": lambda a, b: np.floor(a / b),
    "ceildiv": lambda a, b: np.ceil(a / b),
    "mod": lambda a, b: a - np.floor(a / b) * b,
    "min": np.minimum,
    "max": np.maximum,
    "lt": lambda a, b: (a < b).astype(float),
    "le": lambda a, b: (a <= b).astype(float),
    "eq": lambda a, b: (a == b).astype(float),
    "log2": lambda a: np.ceil(np.log2(np.maximum(a, 1))),
    "pow2": lambda a: np.exp2(np.minimum(a, 62)),
}
_RISING = frozenset(("add", "mul", "min", "max"))


def _apply(op: str, a: Array, b: Array) -> Array:
    if type(a) is np.ndarray:
        if op == "mul" and type(b) is not np.ndarray and b in (0, 1):
            return a if b else 0
        return _ARRAY_OPS[op](a, b)
    if type(b) is np.ndarray:
        if op == "mul" and a in (0, 1):
            return b if a else 0
        return _ARRAY_OPS[op](a, b)
    return SCALAR_OPS[op](a, b)


def _where(test: np.ndarray, yes: Array, no: Array) -> Array:
    return np.asarray(np.where(test, yes, no), float)


def _settled(test: Array) -> Array:
    """An array of truth values as one number if they all agree, which spares the branch not taken."""
    if type(test) is not np.ndarray:
        return test
    true = np.count_nonzero(test)
    return 0 if true == 0 else 1 if true == test.size else test


class Evaluator:
    """Works out expressions for many tilings at once, each part once and only when it is needed.

    Parameters
    ----------
    values
        The variables that are known.
    ranges
        For each open variable, expressions for the least and the most that it can be.
    caps
        Further upper bounds on any expression.

    Bounds rest on factors and divisors not being negative, which holds for sizes, counts and rates.
    """

    def __init__(
        self,
        values: Mapping[str, Array],
        ranges: Mapping[str, tuple[Term, Term]] | None = None,
        caps: Mapping[Expr, Array] | None = None,
    ) -> None:
        self.values = dict(values)
        self._ranges, self._caps = ranges or {}, caps or {}
        self._open = frozenset(self._ranges)
        self._exact: dict[Expr, Array] = {}
        self._bounds: tuple[dict[Expr, Array], dict[Expr, Array]] = ({}, {})

    def changed(self, values: Mapping[str, Array]) -> Evaluator:
        """An evaluator with other values for some variables, which keeps the work that they play no part in."""
        other, names = Evaluator(self.values | dict(values), self._ranges, self._caps), frozenset(values)
        other._exact = {term: result for term, result in self._exact.items() if names.isdisjoint(term.names)}
        return other

    def low(self, term: Term) -> Array:
        """The term's value, or a lower bound if it mentions an open variable."""
        return self._bound(term, 0)

    def high(self, term: Term) -> Array:
        """The term's value, or an upper bound if it mentions an open variable."""
        return self._bound(term, 1)

    def _value(self, term: Term) -> Array:
        if type(term) is not Expr:
            return term
        result = self._exact.get(term)
        if result is None:
            op, args = term.op, term.args
            if op == "var":
                result = self.values[args[0]]
            elif op == "where":
                test = _settled(self._value(args[0]))
                if type(test) is np.ndarray:
                    result = _where(test, self._value(args[1]), self._value(args[2]))
                else:
                    result = self._value(args[1] if test else args[2])
            elif op == "weigh" or len(args) == 1:
                result = self._reduce(op, args, self._value(args[-1]))
            else:
                result = _apply(op, self._value(args[0]), self._value(args[1]))
            if term.users != 1 or type(result) is not np.ndarray:  # kept arrays crowd the processor's cache
                self._exact[term] = result
        return result

    def _reduce(self, op: str, args: tuple[Term, ...], operand: Array) -> Array:
        if op != "weigh":
            return (_ARRAY_OPS if type(operand) is np.ndarray else SCALAR_OPS)[op](operand)
        # A weighted sum over the kinds of job, which lie along the leading axes.
        weighted = _apply("mul", operand, self._value(args[0]))
        if type(weighted) is np.ndarray and weighted.ndim > 1:
            return weighted.reshape(-1, weighted.shape[-1]).sum(axis=0)
        return weighted

    def _bound(self, term: Term, side: int) -> Array:
        if type(term) is not Expr:
            return term
        if self._open.isdisjoint(term.names):
            result = self._exact[term] = self._value(term)
            return result
        known = self._bounds[side]
        result = known.get(term)
        if result is None:
            result = self._derive(term, side)
            if side and term in self._caps:
                result = _apply("min", result, self._caps[term])
            if term.users != 1 or type(result) is not np.ndarray:
                known[term] = result
        return result

    def _factor(self, term: Term, side: int) -> Array:
        bound = self._bound(term, side)
        return _apply("max", bound, 0) if type(term) is Expr and term.signed else bound

    def _derive(self, term: Expr, side: int) -> Array:
        op, args, bound, other = term.op, term.args, self._bound, 1 - side
        if op == "mul":
            first = self._factor(args[0], side)
            return 0 if type(first) is not np.ndarray and first == 0 else _apply(op, first, self._factor(args[1], side))
        if op in _RISING:
            return _apply(op, bound(args[0], side), bound(args[1], side))
        if op == "var":
            return bound(self._ranges[args[0]][side], side)
        if op == "sub":
            return _apply(op, bound(args[0], side), bound(args[1], other))
        if op in ("div", "floordiv", "ceildiv"):
            divisor = _apply("max", bound(args[1], other), 1e-30 if op == "div" else 1)
            return _apply(op, self._factor(args[0], side), divisor)
        if op in ("lt", "le"):
            return _settled(_apply(op, bound(args[0], other), bound(args[1], side)))
        if op == "eq":
            below = _apply("le", bound(args[0], other), bound(args[1], side))
            return _settled(_apply("mul", below, _apply("le", bound(args[1], other), bound(args[0], side))))
        if op == "where":
            return self._choose(args, side)
        if op == "mod":
            return self._remainder(args, side)
        return self._reduce(op, args, bound(args[-1], side))

    def _choose(self, args: tuple[Term, ...], side: int) -> Array:
        surely, maybe = _settled(self._bound(args[0], 0)), _settled(self._bound(args[0], 1))
        if type(surely) is not np.ndarray and surely:
            return self._bound(args[1], side)
        if type(maybe) is not np.ndarray and not maybe:
            return self._bound(args[2], side)
        yes, no = self._bound(args[1], side), self._bound(args[2], side)
        either = _apply("max" if side else "min", yes, no)
        if type(maybe) is np.ndarray:
            either = _where(maybe, either, no)
        return _where(surely, yes, either) if type(surely) is np.ndarray else either

    def _remainder(self, args: tuple[Term, ...], side: int) -> Array:
        # a - (a // b) * b, which is exact wherever the open variables have only one value left
        a, b, other = args[0], args[1], 1 - side
        times = _apply("floordiv", self._factor(a, other), _apply("max", self._bound(b, side), 1))
        rest = _apply("sub", self._bound(a, side), _apply("mul", times, self._bound(b, other)))
        return _apply("min", rest, self._bound(b, 1)) if side else _apply("max", rest, 0)
