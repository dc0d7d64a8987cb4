"""Sizes, counts and costs as data: small expressions that evaluate on numbers or on whole arrays.

Equal expressions are one object, so shared parts are worked out once and ``is`` compares them. Every function
here also takes plain numbers, and then returns a plain number.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from tilekit.errors import TilekitError

Term: TypeAlias = "Expr | int | float"
Size = TypeVar("Size", int, Term)  # a plain number in gives a plain number out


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
# Both branches of a choice are worked out, so the one not taken must be able to divide by zero.
_PYTHON = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _SYMBOLS.items()} | {
    **{op: f"{{1}} and {{0}} {_SYMBOLS[op]} {{1}}" for op in ("div", "floordiv", "mod")},
    "ceildiv": "{1} and -(-{0} // {1})",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "eq": "{0} == {1}",
    "where": "{1} if {0} else {2}",
    "log2": "log2({0})",
    "pow2": "pow2(max({0}, 0))",
}
_MADE: dict[tuple[Any, ...], weakref.KeyedRef] = {}
_NO_NAMES: frozenset[str] = frozenset()
_OF_ITSELF = {"sub": 0, "mod": 0, "lt": 0, "ceildiv": 1, "floordiv": 1, "le": 1, "eq": 1}


_OF_NUMPY = {"subtract": "sub", "multiply": "mul", "divide": "div", "floor_divide": "floordiv", "remainder": "mod"}
_OF_NUMPY |= {"add": "add", "minimum": "min", "maximum": "max", "less": "lt", "less_equal": "le", "equal": "eq"}


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Term], Term]:
    def method(self: Expr, other: Term) -> Term:
        if not isinstance(other, _TERMS):
            return NotImplemented  # a tile, say, which makes a formula of it
        return make(op, other, self) if reflected else make(op, self, other)

    return method


class Expr:
    """An operation on numbers and named variables.

    Build one with `var`, ordinary arithmetic, ``np.minimum``, ``np.maximum``, ``np.where`` and ``np.ceil(a / b)``.
    """

    __slots__ = ("__weakref__", "args", "compiled", "names", "op")
    op: str
    args: tuple[Any, ...]
    names: frozenset[str]
    compiled: Callable[[Mapping[str, Any]], Any] | None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = __and__ = __rand__ = _operator("mul")
    __or__ = __ror__ = _operator("max")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        name, args = ufunc.__name__, tuple(arg.item() if isinstance(arg, np.ndarray) else arg for arg in args)
        if method != "__call__" or options or not all(isinstance(arg, _TERMS) for arg in args):
            return NotImplemented
        if name in ("ceil", "floor") and self.op == "div":
            return make(f"{name}div", *self.args)
        if name in ("greater", "greater_equal"):
            return make("lt" if name == "greater" else "le", *args[::-1])
        return make(_OF_NUMPY[name], *args) if name in _OF_NUMPY else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: Any) -> Any:
        return where(*args) if function is np.where and all(isinstance(arg, _TERMS) for arg in args) else NotImplemented

    def __bool__(self) -> bool:
        raise TilekitError(
            f"{self!r:.80} has no value until a tiling is chosen, so Python's if, min and max cannot use it. "
            "State a condition with require(), or use np.minimum, np.maximum and np.where."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (self.op, self.args)

    def __repr__(self) -> str:
        if self.op == "var":
            return self.args[0]
        if self.op in _SYMBOLS:
            return f"({self.args[0]!r} {_SYMBOLS[self.op]} {self.args[1]!r})"
        return f"{self.op}({', '.join(map(repr, self.args))})"


_TERMS = (Expr, int, float, np.integer, np.floating)


def _forget(reference: weakref.KeyedRef, made: dict[tuple[Any, ...], weakref.KeyedRef] = _MADE) -> None:
    if made.get(reference.key) is reference:
        del made[reference.key]


def _node(op: str, args: tuple[Any, ...]) -> Expr:
    key = (op, *args)
    reference = _MADE.get(key)
    node = reference() if reference is not None else None
    if node is None:
        node = Expr()
        names = frozenset(args) if op == "var" else _NO_NAMES
        for arg in args:
            if type(arg) is Expr and not arg.names <= names:
                names = arg.names if names <= arg.names else names | arg.names
        node.op, node.args, node.names, node.compiled = op, args, names, None
        _MADE[key] = weakref.KeyedRef(node, _forget, key)
    return node


def var(name: str) -> Expr:
    """The variable called `name`."""
    return _node("var", (name,))


def make(op: str, *args: Any) -> Any:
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
    if a is b and op in ("min", "max", *_OF_ITSELF):
        return _OF_ITSELF.get(op, a)
    if op in ("min", "max") and a.op == op and b in a.args:
        return a
    return _node(op, args)


def _plain(term: Any) -> Term:
    # 2 and 2.0 are one key among the expressions made, so both must be stored as 2.
    if type(term) is Expr or type(term) is int:
        return term
    return int(term) if float(term).is_integer() else float(term)


@overload
def minimum(*terms: int) -> int: ...
@overload
def minimum(*terms: Term) -> Term: ...
def minimum(*terms: Term) -> Term:
    """The least of the terms."""
    return functools.reduce(functools.partial(make, "min"), terms)


@overload
def maximum(*terms: int) -> int: ...
@overload
def maximum(*terms: Term) -> Term: ...
def maximum(*terms: Term) -> Term:
    """The greatest of the terms."""
    return functools.reduce(functools.partial(make, "max"), terms)


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: Term, b: Term) -> Term: ...
def ceildiv(a: Term, b: Term) -> Term:
    """`a / b`, rounded up."""
    return make("ceildiv", a, b)


@overload
def up(a: int, unit: int) -> int: ...
@overload
def up(a: Term, unit: Term) -> Term: ...
def up(a: Term, unit: Term) -> Term:
    """The least multiple of `unit` that is at least `a`."""
    return ceildiv(a, unit) * unit


def equal(a: Term, b: Term) -> Term:
    """1 where the two are equal, else 0."""
    return make("eq", a, b)


def all_of(*tests: Term) -> Term:
    """1 where every test is 1, else 0."""
    return product(tests)


def where(test: Term, a: Term, b: Term) -> Term:
    """`a` where `test` is not 0, else `b`."""
    return make("where", test, a, b)


def log2(a: Term) -> Term:
    """The base-2 logarithm, rounded up."""
    return make("log2", a)


def pow2(a: Term) -> Term:
    """2 to the power of `a`."""
    return make("pow2", a)


def difference(whole: Term, part: Term) -> Term:
    """``whole - part``, with the addends that both have cancelled, so that it mentions no more than it must."""
    left, rest = _addends(whole), []
    for addend in _addends(part):
        if type(addend) is Expr and addend in left:
            left.remove(addend)
        else:
            rest.append(addend)
    return total(left) - total(rest)


def _addends(term: Term) -> list[Term]:
    if type(term) is Expr and term.op == "add":
        return [*_addends(term.args[0]), *_addends(term.args[1])]
    return [term]


def total(terms: Iterable[Term]) -> Term:
    """The terms added up in pairs, which keeps a long sum shallow."""
    listed = list(terms)
    half = len(listed) // 2
    return total(listed[:half]) + total(listed[half:]) if half else listed[0] if listed else 0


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


def joint_function(terms: Sequence[Term]) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    """Like `function` for several terms, with each shared part worked out once. It is slower to make, and faster."""
    names = {node: f"t{number}" for number, node in enumerate(in_order(terms))}

    def text(term: Term) -> str:
        return names[term] if type(term) is Expr else repr(_plain(term))

    lines = ["def joint(values):"]
    for node, name in names.items():
        body = f"values[{str(node.args[0])!r}]" if node.op == "var" else _PYTHON[node.op].format(*map(text, node.args))
        lines.append(f" {name} = {body}")
    scope: dict[str, Any] = {**SCALAR_OPS, "inf": math.inf}
    exec("\n".join([*lines, f" return ({''.join(text(term) + ',' for term in terms)})"]), scope)
    return scope["joint"]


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
        if type(term) is Expr and term not in ordered:
            visit(term)
    return list(ordered)
