"""What is known of index expressions inside a loop nest: their linear form, their bounds, and their simplest form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tilekit.kernel.expr import Expr, Term, make, names_in
from tilekit.kernel.ir import Loop

Linear = dict[Expr | None, float]  # a coefficient for each part that is not a sum; None holds the constant
Interval = tuple[float, float]
_ANYTHING = (-math.inf, math.inf)


def linear(term: Term) -> Linear:
    if not isinstance(term, Expr):
        return {None: term} if term else {}
    if term.op in ("add", "sub"):
        return combined(linear(term.args[0]), linear(term.args[1]), 1 if term.op == "add" else -1)
    if term.op == "mul" and not isinstance(term.args[1], Expr):
        return combined({}, linear(term.args[0]), term.args[1])
    return {term: 1}


def combined(first: Linear, second: Linear, factor: float) -> Linear:
    """``first + factor * second``."""
    sums = {part: first.get(part, 0) + factor * second.get(part, 0) for part in first | second}
    return {part: amount for part, amount in sums.items() if amount}


def from_linear(form: Linear) -> Term:
    """The sum, in one order, so that equal forms give one expression."""
    result: Term = 0
    for part in sorted(form, key=lambda part: (part is None, form[part] < 0, -abs(form[part]), repr(part))):
        addend = abs(form[part]) if part is None else part * abs(form[part])
        result = result + addend if form[part] > 0 else result - addend
    return result


class Bounds:
    """`loops` come outermost first. `known` bounds other variables, and sizes that a description has bounded."""

    def __init__(self, loops: Iterable[Loop], known: Mapping[Expr, Interval]) -> None:
        self._loops: list[Loop] = []
        self._intervals = dict(known)
        self._simplest: dict[Expr, Term] = {}
        for loop in loops:
            self.enter(loop)

    def enter(self, loop: Loop) -> None:
        longest = min(self.upper(loop.extent), self.upper(loop.upper))
        step = self.upper(loop.step)
        self._intervals[loop.size] = (1, min(step, longest))
        self._intervals[loop.index] = (0, self.upper(loop.upper_trips) if loop.groups else (longest - 1) // step)
        if loop.groups and isinstance(loop.start, Expr):
            self._intervals[loop.start] = (0, sum(loop.groups) - 1)
            self._intervals[loop.group] = (0, len(loop.groups) - 1)
        self._loops.append(loop)

    def upper(self, term: Term) -> float:
        """An upper bound, which uses that no trip of a loop goes past its extent."""
        form = linear(term)
        best = self._of_sum(form)[1]
        for loop in self._loops[::-1]:
            ((position, step),) = linear(loop.start).items()
            weight = form.get(position, 0) / step
            if weight > 0 and weight.is_integer():
                form = combined(form, linear(loop.extent - loop.start - loop.size), int(weight))
            elif form.get(loop.size, 0) > 0:
                form = combined(form, linear(loop.extent - loop.size), form[loop.size])
            best = min(best, self._of_sum(form)[1])
        return min(best, self._intervals.get(term, _ANYTHING)[1]) if isinstance(term, Expr) else best

    def lower(self, term: Term) -> float:
        return -self.upper(0 - term)

    def at_most(self, first: Term, second: Term) -> bool:
        """Whether ``first <= second`` is proved."""
        return self.upper(first - second) <= 0

    def simplified(self, term: Term) -> Term:
        if not isinstance(term, Expr):
            return term
        if term not in self._simplest:
            inner = term if term.op == "var" else self._folded(term.op, [*map(self.simplified, term.args)])
            self._simplest[term] = from_linear(linear(inner))
        return self._simplest[term]

    def _folded(self, op: str, args: list[Term]) -> Term:
        a, b = args[0], args[-1]
        if not names_in(*args):
            return make(op, *args)
        if op in ("min", "max") and (self.at_most(a, b) or self.at_most(b, a)):
            return a if self.at_most(a, b) == (op == "min") else b
        if op in ("lt", "le"):
            least = a + (op == "lt")
            return 1 if self.at_most(least, b) else 0 if self.at_most(b + 1, least) else make(op, a, b)
        if op in ("floordiv", "mod", "ceildiv") and isinstance(b, int) and b > 0:
            if all(amount % b == 0 for amount in linear(a).values()):
                return 0 if op == "mod" else from_linear({part: n // b for part, n in linear(a).items()})
            if op != "ceildiv" and self.lower(a) >= 0 and self.upper(a) < b:
                return a if op == "mod" else 0
        return make(op, *args)

    def _of_sum(self, form: Linear) -> Interval:
        ends = [sorted(amount * end for end in self._of_part(part)) for part, amount in form.items()]
        return sum(low for low, _ in ends), sum(high for _, high in ends)

    def _of_part(self, part: Expr | None) -> Interval:
        if part is None:
            return 1, 1
        low, high = self._intervals.get(part, _ANYTHING)
        if part.op == "var":
            return low, high
        own = _of_operation(part.op, [self._of_sum(linear(arg)) for arg in part.args])
        return max(low, own[0]), min(high, own[1])


def _of_operation(op: str, args: list[Interval]) -> Interval:
    a, b = args[0], args[-1]
    if op in ("lt", "le", "eq"):
        return 0, 1
    if op == "where":
        return min(args[1][0], b[0]), max(args[1][1], b[1])
    if op in ("min", "max"):
        return make(op, a[0], b[0]), make(op, a[1], b[1])
    if op == "mod":
        return (0, b[1] - 1) if b[0] >= 0 else _ANYTHING
    if not all(map(math.isfinite, a + b)) or ("div" in op and b[0] <= 0):
        return _ANYTHING
    if op in ("log2", "pow2"):
        return make(op, max(0, a[0])), make(op, max(0, a[1]))
    corners = [make(op, first, second) for first in a for second in b]
    return min(corners), max(corners)
