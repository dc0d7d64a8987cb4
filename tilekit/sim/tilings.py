"""Arrays of tilings, whole or partial, and a kernel's closed forms worked out on all of them at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.draft import option, pinned, room
from tilekit.kernel.expr import Expr, Term, maximum, minimum, names_in, product, total
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import bytes_of, name_of
from tilekit.kernel.tape import HIGH, LOW, Column, Intervals, Table, Tape
from tilekit.lowering.allocate import in_use
from tilekit.lowering.dealing import WEIGHTS, Dealing, cutting_terms, deal, dealt, kind_variables, tiling_variables

EXACT, AT_LEAST, MAY_HOLD = "exact", "at least", "may hold"
POINT = "grid.point"  # which point of a grid a tiling is for
_KEYS, _DEALING, _KINDS, _EXTRA = range(4)  # the tables that a tape reads
_LANES = 2**17  # kinds of job times tilings in one evaluation, which bounds memory
_NOTHING = Table(np.zeros((0, 0)), np.zeros(0, np.int64))


def column_names(kernel: Kernel) -> dict[str, int]:
    """The rows of `Rows.data`: each key, the pins that the search of other keys looks at, and `POINT`."""
    mentioned = names_in(*(term for key in kernel.keys.values() for term in (key.value, key.limit)))
    pins = sorted(name for name in mentioned if name.endswith(name_of(pinned(""))))
    return {name: row for row, name in enumerate((*kernel.keys, *pins, POINT))}


class Rows:
    """Some tilings, one in each column of `data`, with NaN for a key that is still open.

    Once their jobs are dealt, `root` says which of the tilings in `dealing` each shares its jobs with.
    """

    __slots__ = ("data", "dealing", "root")

    def __init__(self, data: np.ndarray, dealing: Dealing | None = None, root: np.ndarray = _NOTHING.taken) -> None:
        self.data, self.dealing, self.root = data, dealing, root

    def __len__(self) -> int:
        return self.data.shape[1]

    @property
    def kinds(self) -> int:
        """The kinds of job that these tilings have in all, once dealt. Bounding takes time for each."""
        phases = self.dealing.phases if self.dealing else ()
        return sum(int(phase.counts[self.root].sum()) for phase in phases if phase)

    def __getitem__(self, chosen: Any) -> Rows:
        if type(chosen) is not np.ndarray or chosen.dtype == bool:
            chosen = np.arange(len(self))[chosen]
        return Rows(self.data.take(chosen, 1), self.dealing, self.root if self.dealing is None else self.root[chosen])

    def __add__(self, other: Rows) -> Rows:
        data = np.concatenate([self.data, other.data], 1)
        if self.dealing is not other.dealing:
            return Rows(data)
        return Rows(data, self.dealing, np.concatenate([self.root, other.root]))


def rows_of(kernel: Kernel, chosen: Mapping[str, Any], pins: Mapping[str, Any], count: int = 1) -> Rows:
    """`count` tilings with these values for some keys, of which `pins` are the user's."""
    names = kernel.derived(column_names)
    data = np.zeros((len(names), count))
    data[: len(kernel.keys)] = np.nan
    for name, numbers in (*chosen.items(), *((name_of(pinned(name)), numbers) for name, numbers in pins.items())):
        if name in names:
            data[names[name]] = numbers
    return Rows(data)


def _key_ranges(kernel: Kernel) -> dict[str, tuple[Term, Term]]:
    """An open key lies within the values that the search would try."""
    ranges: dict[str, tuple[Term, Term]] = {}
    for key in kernel.keys.values():
        ranges[key.name] = maximum(key.value, key.low), minimum(key.value, key.limit, key.high)
        ranges[name_of(option(key.name))] = min(key.options), max(key.options)
    return ranges


def _caps(kernel: Kernel) -> list[tuple[Expr, Term]]:
    """No size or count of copies is larger than its memory allows, which keeps bounds tight while it is open."""
    found = []
    for buffer in kernel.buffers.values():
        if buffer.memory in ON_CHIP and in_use(kernel, buffer) == 1:
            factors = (*buffer.shape, buffer.copies)
            beside = [b for b in kernel.buffers.values() if (b.memory, b.live) == (buffer.memory, buffer.live)]
            left = room(buffer.memory) - total(b.bytes * b.copies for b in beside if b is not buffer)
            for number, factor in enumerate(factors):
                if isinstance(factor, Expr) and factor.names & kernel.keys.keys():
                    each = product(factors[:number] + factors[number + 1 :]) * bytes_of(8, buffer.dtype)
                    found.append((factor, left * 8 // each))
    return found


class _Compiled:
    """Some terms as tapes: one for the terms, and one for each phase's sums over its kinds of job."""

    def __init__(self, kernel: Kernel, terms: tuple[Term, ...], mode: str, extra: tuple[str, ...]) -> None:
        self._kernel, self._mode = kernel, mode
        numbers = range(len(kernel.phases))
        settled = [variable for number in numbers for variable in tiling_variables(kernel, number)]
        self._columns: dict[str, Column] = {name: (_KEYS, row) for name, row in kernel.derived(column_names).items()}
        self._columns |= {name_of(variable): (_DEALING, row) for row, variable in enumerate(settled)}
        self._columns |= {name: (_EXTRA, row) for row, name in enumerate(extra)}
        weights = [dealt(number, what) for number in numbers for what in WEIGHTS]
        self.needs_dealing = not names_in(*terms).isdisjoint(names_in(*settled, *weights))
        sums: dict[tuple[Expr, int], int] = {}
        side = HIGH if mode == MAY_HOLD else LOW
        outer = self._intervals({})
        outer.supplied = lambda term, side: outer.leaf("load", _KINDS, sums.setdefault((term, side), len(sums)))
        self.tape = Tape(outer, dict(enumerate(outer.bound(term, side) for term in terms)))
        self.sum_count = len(sums)
        self.sums: list[tuple[int, Tape]] = []
        for number in numbers:
            kinds = [*kind_variables(kernel, number), *(dealt(number, what) for what in WEIGHTS)]
            if own := [(term, side) for term, side in sums if term.args[0] in kinds]:
                inner = self._intervals({name_of(variable): (_KINDS, row) for row, variable in enumerate(kinds)})
                weighted = {
                    sums[term, side]: inner.step("mul", *(inner.bound(arg, side) for arg in term.args))
                    for term, side in own
                }
                self.sums.append((number, Tape(inner, weighted, summed=True)))

    def _intervals(self, more: Mapping[str, Column]) -> Intervals:
        kernel, columns = self._kernel, self._columns | dict(more)
        ranges = {} if self._mode == EXACT else kernel.derived(_key_ranges)
        open_ranges = {name: ends for name, ends in ranges.items() if columns.get(name, (_KEYS,))[0] != _EXTRA}
        if self._mode == AT_LEAST:  # bounds are asked for only once the jobs are dealt
            cutting = names_in(*cutting_terms(kernel)) if self.needs_dealing else ()
            open_ranges = {name: ends for name, ends in open_ranges.items() if name not in cutting}
        intervals = Intervals(columns, open_ranges, sizes_only=self._mode != MAY_HOLD)
        if self._mode == AT_LEAST and self.needs_dealing:
            intervals.cap(kernel.derived(_caps))
        return intervals


class Evaluator:
    """Works out a kernel's expressions for many tilings at once. `values` has all that is not a key.

    Tapes are kept with the kernel, for all its shapes, unless the expressions are `transient`.
    """

    def __init__(self, kernel: Kernel, values: Mapping[str, Any], transient: bool = False) -> None:
        self.kernel, self.values = kernel, values
        self._keeper = kernel.replace() if transient else kernel
        self._numbers: dict[Tape, np.ndarray] = {}

    def dealt(self, rows: Rows) -> Rows:
        """The rows with their jobs dealt. Every key that cuts the jobs must be chosen."""
        if rows.dealing is not None:
            return rows
        cuts = self(self.kernel.derived(cutting_terms), rows)
        return Rows(rows.data, deal(self.kernel, cuts), np.arange(len(rows)))

    def __call__(
        self,
        terms: Sequence[Term],
        rows: Rows,
        mode: str = EXACT,
        taken: np.ndarray | None = None,
        extra: tuple[tuple[str, ...], np.ndarray] = ((), _NOTHING.data),
    ) -> np.ndarray:
        """An array over (term, row).

        Where keys are open, `AT_LEAST` gives lower bounds, and `MAY_HOLD` gives 0 only for conditions that no
        completion meets. With `taken`, results are for those rows. `extra` names further variables, and has a
        column of their values for each result.
        """
        compiled = self._keeper.derived(_Compiled, tuple(terms), mode, extra[0])
        taken = np.arange(len(rows)) if taken is None else taken
        if not len(taken):
            return np.zeros((len(terms), 0))
        tables = [Table(rows.data, taken), _NOTHING, _NOTHING, Table(extra[1], np.arange(extra[1].shape[1]))]
        if compiled.needs_dealing:
            rows = self.dealt(rows)
            assert rows.dealing is not None
            tables[_DEALING] = Table(rows.dealing.values, rows.root[taken])
            tables[_KINDS] = Table(self._sums(compiled, rows.dealing, tables), np.arange(len(taken)))
        return self._run(compiled.tape, tables, len(taken))

    def _run(self, tape: Tape, tables: list[Table], count: int) -> np.ndarray:
        if tape not in self._numbers:
            self._numbers[tape] = tape.numbers(self.values)
        return tape.run(self._numbers[tape], tables, count)

    def _sums(self, compiled: _Compiled, dealing: Dealing, tables: list[Table]) -> np.ndarray:
        root = tables[_DEALING].taken
        sums = np.zeros((compiled.sum_count, len(root)))
        for number, tape in compiled.sums:
            if (phase := dealing.phases[number]) is None:
                continue
            counts = phase.counts[root]
            width = max(1, _LANES // int(counts.max()))
            for start in range(0, len(root), width):
                own = counts[start : start + width]
                firsts, row = np.cumsum(own) - own, np.repeat(np.arange(start, start + len(own)), own)
                kinds = phase.starts[root[row]] + np.arange(len(row)) - firsts[row - start]
                spread = [Table(data, taken[row]) if data.size else _NOTHING for data, taken in tables]
                spread[_KINDS] = Table(phase.kinds, kinds)
                self._run(tape, [*spread, Table(sums, row)], len(row))
        return sums

    def one(self, terms: Sequence[Term], numbers: Mapping[str, int]) -> list[float]:
        """The terms under one whole tiling."""
        return self(terms, rows_of(self.kernel, numbers, {}))[:, 0].tolist()
