"""Sizes, counts and costs as data: small expressions that evaluate on numbers or on whole arrays.

Equal expressions are one object, so shared parts are worked out once and ``is`` compares them. Every function
here also takes plain numbers, and then returns a plain number.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilekit.errors import TilekitError

Term = Any  # an Expr or a number


def _ceil_log2(x: float) -> int:
    return (max(int(x), 1) - 1).bit_length()


SCALAR_OPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": operator.mod,
    "min": min,
    "max": max,
    "lt": lambda a, b: int(a < b),
    "le": lambda a, b: int(a <= b),
    "eq": lambda a, b: int(a == b),
    "where": lambda test, a, b: a if test else b,
    "log2": _ceil_log2,
    "pow2": lambda x: 1 << min(int(x), 62),
}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%", "lt": "<", "le": "<="}
_MADE: dict[tuple[Any, ...], weakref.KeyedRef] = {}
_NO_NAMES: frozenset[str] = frozenset()


class Expr:
    """An operation on numbers and named variables. Build one with `var` and ordinary arithmetic."""

    __slots__ = ("__weakref__", "args", "compiled", "names", "op", "signed", "users")
    __array_ufunc__ = None
    op: str
    args: tuple[Any, ...]
    names: frozenset[str]
    signed: bool  # whether it holds a difference, whose lower bound may fall below zero
    users: int  # how many expressions were built on it; a result that only one needs is not kept
    compiled: Callable[[Mapping[str, Any]], Any] | None

    def __add__(self, other: Term) -> Term:
        return make("add", self, other)

    def __radd__(self, other: Term) -> Term:
        return make("add", self, other)

    def __sub__(self, other: Term) -> Term:
        return make("sub", self, other)

    def __rsub__(self, other: Term) -> Term:
        return make("sub", other, self)

    def __mul__(self, other: Term) -> Term:
        return make("mul", self, other)

    def __rmul__(self, other: Term) -> Term:
        return make("mul", self, other)

    def __truediv__(self, other: Term) -> Term:
        return make("div", self, other)

    def __rtruediv__(self, other: Term) -> Term:
        return make("div", other, self)

    def __floordiv__(self, other: Term) -> Term:
        return make("floordiv", self, other)

    def __rfloordiv__(self, other: Term) -> Term:
        return make("floordiv", other, self)

    def __mod__(self, other: Term) -> Term:
        return make("mod", self, other)

    def __rmod__(self, other: Term) -> Term:
        return make("mod", other, self)

    def __lt__(self, other: Term) -> Term:
        return make("lt", self, other)

    def __le__(self, other: Term) -> Term:
        return make("le", self, other)

    def __gt__(self, other: Term) -> Term:
        return make("lt", other, self)

    def __ge__(self, other: Term) -> Term:
        return make("le", other, self)

    def __and__(self, other: Term) -> Term:
        return make("mul", self, other)

    def __or__(self, other: Term) -> Term:
        return make("max", self, other)

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> bool:
        raise TilekitError(
            f"{self!r:.80} has no value until a tiling is chosen, so Python's if, min and max cannot use it. "
            "State a condition with require(), or combine sizes with arithmetic."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (self.op, self.args)

    def __repr__(self) -> str:
        if self.op == "var":
            return self.args[0]
        if self.op in _SYMBOLS:
            return f"({self.args[0]!r} {_SYMBOLS[self.op]} {self.args[1]!r})"
        return f"{self.op}({', '.join(map(repr, self.args))})"


def _forget(reference: weakref.KeyedRef, made: dict[tuple[Any, ...], weakref.KeyedRef] = _MADE) -> None:
    if made.get(reference.key) is reference:
        del made[reference.key]


def _node(op: str, args: tuple[Any, ...]) -> Expr:
    key = (op, *args)
    reference = _MADE.get(key)
    node = reference() if reference is not None else None
    if node is None:
        node = Expr()
        names, signed = frozenset(args) if op == "var" else _NO_NAMES, op == "sub"
        for arg in args:
            if type(arg) is Expr:
                names = arg.names if names <= arg.names else names | arg.names
                signed = signed or arg.signed
                arg.users += 1
        node.op, node.args, node.names, node.compiled, node.users = op, args, names, None, 0
        node.signed = signed and op not in ("mul", "div", "lt", "le", "eq")
        _MADE[key] = weakref.KeyedRef(node, _forget, key)
    return node


def var(name: str) -> Expr:
    """The variable called `name`."""
    return _node("var", (name,))


def make(op: str, *args: Term) -> Term:
    """Apply an operation, folding what is already known."""
    a, b = args[0], args[-1]
    if op == "where":
        if type(a) is not Expr:
            return args[1] if a else b
        return b if args[1] == b else _node(op, tuple(map(_plain, args)))
    if type(a) is not Expr:
        if type(b) is not Expr:
            return SCALAR_OPS[op](*args) if op in SCALAR_OPS else _node(op, args)
        if op in ("add", "mul", "min", "max", "eq"):
            return make(op, b, a)
        if a == 0 and op in ("div", "floordiv", "ceildiv", "mod"):
            return 0
        return _node(op, (_plain(a), b))
    if type(b) is not Expr:
        if op == "add" and b < 0:
            return _node("sub", (a, _plain(-b)))
        if (b == 0 and op in ("add", "sub")) or (b == 1 and op in ("mul", "div", "floordiv", "ceildiv")):
            return a
        if (b == 0 and op == "mul") or (b == 1 and op == "mod"):
            return 0
        return _node(op, (a, _plain(b)))
    if a is b and op in ("min", "max", "sub", "ceildiv"):
        return {"sub": 0, "ceildiv": 1}.get(op, a)
    return _node(op, args)


def _plain(term: Term) -> Term:
    # 2 and 2.0 are one key among the expressions made, so both must be stored as 2.
    if type(term) is Expr or type(term) is int:
        return term
    return int(term) if float(term).is_integer() else float(term)


def minimum(*terms: Term) -> Term:
    """The least of the terms."""
    return functools.reduce(functools.partial(make, "min"), terms)


def maximum(*terms: Term) -> Term:
    """The greatest of the terms."""
    return functools.reduce(functools.partial(make, "max"), terms)


def ceildiv(a: Term, b: Term) -> Term:
    """`a / b`, rounded up."""
    return make("ceildiv", a, b)


def up(a: Term, unit: Term) -> Term:
    """The least multiple of `unit` that is at least `a`."""
    return ceildiv(a, unit) * unit


def equal(a: Term, b: Term) -> Term:
    """1 where the two are equal, else 0."""
    return make("eq", a, b)


def where(test: Term, a: Term, b: Term) -> Term:
    """`a` where `test` is not 0, else `b`."""
    return make("where", test, a, b)


def log2(a: Term) -> Term:
    """The base-2 logarithm, rounded up."""
    return make("log2", a)


def pow2(a: Term) -> Term:
    """2 to the power of `a`."""
    return make("pow2", a)


def names_in(*terms: Term) -> frozenset[str]:
    """The variables that the terms mention."""
    return frozenset().union(*(term.names for term in terms if type(term) is Expr))


def substituter(values: Mapping[Expr, Term]) -> Callable[[Term], Term]:
    """A function that replaces the given expressions, and remembers its work between calls."""
    done = dict(values)
    touched = names_in(*values)

    def substitute(term: Term) -> Term:
        if type(term) is not Expr:
            return term
        if term in done:
            return done[term]
        if term.op == "var" or touched.isdisjoint(term.names):
            return term
        done[term] = result = make(term.op, *map(substitute, term.args))
        return result

    return substitute


def binder(values: Mapping[str, Term]) -> Callable[[Term], Term]:
    """A function that gives variables their values. With every variable given, it returns numbers."""
    return substituter({var(name): term for name, term in values.items()})


def function(term: Term) -> Callable[[Mapping[str, Any]], Any]:
    """A function from the variables' values to the term's, for use inside loops."""
    if type(term) is not Expr:
        return lambda values: term
    if term.compiled is None:
        term.compiled = operator.itemgetter(term.args[0]) if term.op == "var" else _closure(term)
    return term.compiled


def _closure(term: Expr) -> Callable[[Mapping[str, Any]], Any]:
    apply, first, last = SCALAR_OPS[term.op], function(term.args[0]), function(term.args[-1])
    if term.op == "where":
        middle = function(term.args[1])
        return lambda values: middle(values) if first(values) else last(values)
    if len(term.args) == 1:
        return lambda values: apply(first(values))
    if type(number := term.args[1]) is not Expr:
        return lambda values: apply(first(values), number)
    return lambda values: apply(first(values), last(values))


def value(term: Term, values: Mapping[str, Any]) -> Any:
    """The number that a term stands for, given every variable."""
    return (term.compiled or function(term))(values) if type(term) is Expr else term


def product(terms: Iterable[Term]) -> Term:
    """The terms multiplied together."""
    return functools.reduce(operator.mul, terms, 1)


def in_order(terms: Iterable[Term]) -> list[Expr]:
    """Every expression under `terms`, once, each after its arguments."""
    ordered: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        for arg in node.args:
            if type(arg) is Expr and arg not in ordered:
                visit(arg)
        ordered[node] = None

    for term in terms:
        if type(term) is Expr:
            visit(term)
    return list(ordered)
