"""Expressions on whole arrays of tilings, and their bounds while some variables are still open.

A `Tape` is made once from some expressions, and then serves any shape, chip and set of chosen keys.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilekit.kernel.expr import Expr, Term
from tilekit.kernel.native import BLOCK, TAPE_OPS, address, native

LOW, HIGH = 0, 1
SUMS = 4  # the table that a summed tape adds its results to
Column = tuple[int, int]  # a table, and a row of it


class Table(NamedTuple):
    """Inputs that vary: a row for each variable, and the column that each result takes them from."""

    data: np.ndarray
    taken: np.ndarray


class Step(NamedTuple):
    """One operation on the results of earlier steps, which are named by their numbers."""

    op: str
    args: tuple[Any, ...]
    varies: bool


class Intervals:
    """Turns bounds on expressions into steps on plain numbers.

    Parameters
    ----------
    columns
        Where each variable that varies is read. Any other is one number for all rows.
    ranges
        For each variable that may be open, expressions for the least and the most that it can be. It is open
        where its column is NaN, or always if it has none.
    sizes_only
        Factors and dividends are sizes, counts and rates, and so are not negative. That gives tighter bounds.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        ranges: Mapping[str, tuple[Term, Term]] | None = None,
        sizes_only: bool = True,
    ) -> None:
        self.steps: list[Step] = []
        self.caps: dict[Expr, int] = {}  # further upper bounds
        self.supplied: Callable[[Expr, int], int] | None = None  # reads a sum over the kinds of job
        self._columns, self._ranges, self._sizes_only = columns, ranges or {}, sizes_only
        self._open = frozenset(self._ranges)
        self._numbered: dict[tuple[Any, ...], int] = {}
        self._bounds: tuple[dict[Expr, int], dict[Expr, int]] = ({}, {})
        self._signed: dict[Expr, bool] = {}

    def cap(self, caps: Sequence[tuple[Expr, Term]]) -> None:
        """From now on, take each expression to be at most its term."""
        for expression, step in [(expression, self.bound(term, HIGH)) for expression, term in caps]:
            self.caps[expression] = self.step("min", self.caps.get(expression, step), step)
        self._bounds = ({}, {})

    def leaf(self, op: str, *args: Any) -> int:
        """A "constant", a "variable" that is one number, or a "load" from a column."""
        key = (op, *args)
        if key not in self._numbered:
            self._numbered[key] = len(self.steps)
            self.steps.append(Step(op, args, op == "load"))
        return self._numbered[key]

    def step(self, op: str, *args: int) -> int:
        if op in ("min", "max", "where") and args[-1] == args[-2]:
            return args[-1]
        key = (op, *args)
        number = self._numbered.get(key)
        if number is None:
            steps = self.steps
            number = self._numbered[key] = len(steps)
            steps.append(Step(op, args, steps[args[0]][2] or steps[args[-1]][2] or steps[args[len(args) // 2]][2]))
        return number

    def bound(self, term: Term, side: int) -> int:
        """The step that gives the term's value or, if it mentions an open variable, its bound on that side."""
        if type(term) is not Expr:
            return self.leaf("constant", term)
        number = self._bounds[side].get(term)
        if number is None:
            if self._open.isdisjoint(term.names):
                number = self._bounds[1 - side][term] = self._exact(term)
            else:
                number = self._derive(term, side)
                if side == HIGH and term in self.caps:
                    number = self.step("min", number, self.caps[term])
            self._bounds[side][term] = number
        return number

    def _exact(self, term: Expr) -> int:
        op, args = term.op, term.args
        if op == "var":
            return (
                self.leaf("load", *self._columns[args[0]])
                if args[0] in self._columns
                else self.leaf("variable", args[0])
            )
        if op in ("weigh", "log2", "pow2"):
            return self._derive(term, LOW)
        steps = [self.bound(arg, LOW) for arg in args]
        if op == "mod":
            return self.step("sub", steps[0], self.step("mul", self.step("floordiv", *steps), steps[1]))
        return self.step(op, *steps)

    def _derive(self, term: Expr, side: int) -> int:
        op, args, bound, step, other = term.op, term.args, self.bound, self.step, 1 - side
        if op in ("add", "min", "max"):
            return step(op, bound(args[0], side), bound(args[1], side))
        if op in ("mul", "div", "floordiv", "ceildiv"):
            return self._scaled(op, args, side)
        if op == "var":
            end = bound(self._ranges[args[0]][side], side)
            return (
                step("given_or", self.leaf("load", *self._columns[args[0]]), end) if args[0] in self._columns else end
            )
        if op == "sub":
            return step(op, bound(args[0], side), bound(args[1], other))
        if op in ("lt", "le"):
            return step(op, bound(args[0], other), bound(args[1], side))
        if op == "eq":
            below = step("le", bound(args[0], other), bound(args[1], side))
            return step("mul", below, step("le", bound(args[1], other), bound(args[0], side)))
        if op == "where":
            return self._choice(args, side)
        if op == "mod":
            return self._remainder(args, side)
        if op == "weigh":
            assert self.supplied is not None
            return self.supplied(term, side)
        if op == "log2":
            return step(op, step("max", bound(args[0], side), bound(1, LOW)))
        return step(op, step("min", bound(args[0], side), bound(62, LOW)))

    def _may_be_negative(self, term: Term) -> bool:
        """Whether it holds a difference, whose lower bound may fall below zero."""
        if type(term) is not Expr:
            return bool(term < 0)
        if term not in self._signed:
            settled = term.op in ("var", "lt", "le", "eq", "weigh") or (self._sizes_only and term.op in ("mul", "div"))
            inherits = all if term.op == "max" else any
            self._signed[term] = term.op == "sub" or (not settled and inherits(map(self._may_be_negative, term.args)))
        return self._signed[term]

    def _size(self, term: Term, side: int) -> int:
        bound = self.bound(term, side)
        return self.step("max", bound, self.bound(0, LOW)) if self._may_be_negative(term) else bound

    def _divisor(self, term: Term, side: int, least: float) -> int:
        bound = self.bound(term, side)
        return self.step("max", bound, self.bound(least, LOW)) if type(term) is Expr else bound

    def _scaled(self, op: str, args: tuple[Term, ...], side: int) -> int:
        """A product or a quotient. Where a sign is in doubt, the bound lies at one of the four corners."""
        least = 1e-30 if op == "div" else 1
        if self._sizes_only or not any(map(self._may_be_negative, args)):
            second = self._size(args[1], side) if op == "mul" else self._divisor(args[1], 1 - side, least)
            return self.step(op, self._size(args[0], side), second)
        seconds = [
            self.bound(args[1], end) if op == "mul" else self._divisor(args[1], end, least) for end in (LOW, HIGH)
        ]
        corners = [self.step(op, self.bound(args[0], end), second) for end in (LOW, HIGH) for second in seconds]
        extreme = ("min", "max")[side]
        return self.step(extreme, self.step(extreme, *corners[:2]), self.step(extreme, *corners[2:]))

    def _choice(self, args: tuple[Term, ...], side: int) -> int:
        surely, maybe = self._size(args[0], LOW), self._size(args[0], HIGH)
        yes, no = self.bound(args[1], side), self.bound(args[2], side)
        if surely != maybe:
            no = self.step("where", maybe, self.step(("min", "max")[side], yes, no), no)
        return self.step("where", surely, yes, no)

    def _remainder(self, args: tuple[Term, ...], side: int) -> int:
        # a - (a // b) * b, which is exact wherever the open variables have only one value left
        (a, b), other, step = args, 1 - side, self.step
        times = step("floordiv", self._size(a, other), self._divisor(b, side, 1))
        rest = step("sub", self.bound(a, side), step("mul", times, self.bound(b, other)))
        return step("min", rest, self.bound(b, HIGH)) if side == HIGH else step("max", rest, self.bound(0, LOW))


class _Code:
    """Steps as instructions, with registers reused once their last reader has run."""

    def __init__(
        self,
        steps: list[Step],
        results: Mapping[int, int],
        numbers: dict[int, int],
        varying: bool,
        summed: bool = False,
    ) -> None:
        def is_number(number: int) -> bool:
            return not steps[number].varies if varying else steps[number].op in ("constant", "variable")

        last_use, waiting = {number: number for number in results.values()}, list(results.values())
        while waiting:
            number = waiting.pop()
            if not is_number(number) and steps[number].op != "load":
                for arg in steps[number].args:
                    if arg not in last_use:
                        waiting.append(arg)
                    last_use[arg] = max(last_use.get(arg, 0), number)
        code: list[int] = []
        register: dict[int, int] = {}
        free: list[int] = []
        self.registers = 0

        def place(number: int) -> int:
            if free:
                register[number] = free.pop()
            else:
                register[number], self.registers = self.registers, self.registers + 1
            return register[number]

        def read(number: int) -> int:
            """Inputs are fetched when they are first needed, so that they hold a register for less long."""
            if number not in register:
                if is_number(number):
                    code.extend((TAPE_OPS["number"], place(number), numbers.setdefault(number, len(numbers)), 0, 0))
                else:
                    code.extend((TAPE_OPS["load"], place(number), *steps[number].args, 0))
            return register[number]

        rows: dict[int, list[int]] = {}
        for row, number in results.items():
            rows.setdefault(number, []).append(row)
        for number in sorted(last_use):
            op, args, _ = steps[number]
            if op != "load" and not is_number(number):
                operands = [*map(read, args), 0, 0][:3]
                free.extend(register[arg] for arg in set(args) if last_use[arg] == number)
                code.extend((TAPE_OPS[op], place(number), *operands))
            for row in rows.get(number, ()):
                code.extend((TAPE_OPS["sum" if summed else "store"], 0, read(number), row, SUMS))
            if last_use[number] == number:
                free.append(register[number])
        self.code, self.results = np.array(code, np.int64), 0 if summed else len(results)
        self._address = address(self.code) if code else 0

    def run(self, numbers: np.ndarray, tables: Sequence[Table], count: int) -> np.ndarray:
        out = np.empty((self.results or 1, count))
        if count and self._address:
            places = [
                (address(data), data.shape[1], address(taken)) if data.size else (0, 0, 0) for data, taken in tables
            ]
            described, registers = np.array(places or [(0, 0, 0)], np.int64), _registers(self.registers.bit_length())
            native().tape(self._address, len(self.code), registers[1], *map(address, (numbers, described, out)), count)
        return out[: self.results]


@functools.cache
def _registers(bits: int) -> tuple[np.ndarray, int]:
    """Room for ``2**bits`` registers, and its address on a cache line. Tapes share it, since they hold the GIL."""
    room = np.zeros((2**bits + 1, BLOCK))
    return room, address(room) + -address(room) % 64


class Tape:
    """The steps that lead to some numbered `results`. Those that are the same for all rows are run once, by `numbers`.

    If they are `summed`, each row's results are added to its column of the table `SUMS`.
    """

    def __init__(self, intervals: Intervals, results: Mapping[int, int], summed: bool = False) -> None:
        shared: dict[int, int] = {}
        leaves: dict[int, int] = {}
        self._per_row = _Code(intervals.steps, results, shared, varying=True, summed=summed)
        self._once = _Code(intervals.steps, dict(enumerate(shared)), leaves, varying=False)
        self._leaves = [
            (intervals.steps[number].op == "variable", intervals.steps[number].args[0]) for number in leaves
        ]

    def numbers(self, values: Mapping[str, Any]) -> np.ndarray:
        """What `run` needs of the variables that do not vary."""
        leaves = np.array([values[leaf] if named else leaf for named, leaf in self._leaves] or [0], float)
        return self._once.run(leaves, (), 1) if self._once.results else leaves

    def run(self, numbers: np.ndarray, tables: Sequence[Table], count: int) -> np.ndarray:
        """An array over (result, row)."""
        return self._per_row.run(numbers, tables, count)
