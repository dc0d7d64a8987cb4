"""The search space of one variant: its tilings, grown key by key as rows of arrays."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import ON_CHIP, Chip
from tilekit.hardware.dtypes import itemsize
from tilekit.hardware.sizes import to_bytes
from tilekit.kernel.arrays import Array, Evaluator
from tilekit.kernel.draft import option
from tilekit.kernel.expr import Expr, Term, maximum, minimum, names_in, product
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key, Rule, names_within
from tilekit.lowering.allocate import allocate, in_use
from tilekit.lowering.dealing import dealing_values
from tilekit.lowering.op import Op, kernels
from tilekit.sim import legality
from tilekit.sim.setting import Setting

_CELLS = 2**15  # kinds of job times tilings in one evaluation, which bounds memory and stays in cache


class Rows:
    """Some tilings, whole or partial: one array per chosen key."""

    def __init__(self, columns: Mapping[str, np.ndarray], count: int) -> None:
        self.columns, self.count = dict(columns), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, chosen: Any) -> Rows:
        chosen = np.arange(self.count)[chosen]
        return Rows({name: column[chosen] for name, column in self.columns.items()}, len(chosen))

    def __add__(self, other: Rows) -> Rows:
        joined = {name: np.concatenate([column, other.columns[name]]) for name, column in self.columns.items()}
        return Rows(joined, self.count + other.count)

    def values(self) -> dict[str, Array]:
        """The columns, as plain numbers where all rows agree, which saves most of the arithmetic on them."""
        return {
            name: int(c[0]) if len(c) and c[0] == c[-1] and (c == c[0]).all() else c for name, c in self.columns.items()
        }


ROOT = Rows({}, 1)


class Space:
    """The tilings of one kernel that agree with `pins` and meet `rules`."""

    def __init__(self, kernel: Kernel, setting: Setting, pins: Mapping[str, int], rules: Sequence[Rule] = ()) -> None:
        self.kernel, self.setting, self.pins, self.rules = kernel, setting, dict(pins), tuple(rules)
        np.empty(2**21)  # once it has freed a large block, glibc keeps small ones instead of paging them in anew
        self.free = [key for key in kernel.keys.values() if key.name not in pins]
        self.values = setting.values(kernel) | {f"{name}.pinned": pins.get(name, 0) for name in kernel.keys} | self.pins
        self.legal = [*legality.key_conditions(kernel.keys[name] for name in pins)]
        self.legal += [rule.holds for rule in (*kernel.rules, *rules)]
        self.conditions = self.legal + legality.fit_conditions(kernel)
        self._ranges: dict[str, tuple[Term, Term]] = {}
        for key in self.free:
            self._ranges[key.name] = maximum(key.value, key.low), minimum(key.value, key.limit, key.high)
            self._ranges[option(key.name).args[0]] = min(key.options), max(key.options)
        cutting = names_in(*(t for p in kernel.phases for loop in p.dealt for t in (loop.extent, loop.step, p.cores)))
        self.dealing_depth = max((number + 1 for number, key in enumerate(self.free) if key.name in cutting), default=0)

    def evaluator(self, rows: Rows, caps: Mapping[Expr, Array] | None = None) -> Evaluator:
        return self.evaluator_of(rows.values(), caps)

    def evaluator_of(self, chosen: Mapping[str, Array], caps: Mapping[Expr, Array] | None = None) -> Evaluator:
        """Free keys that are not among `chosen` stay open, within the values that the search would try."""
        values = self.values | dict(chosen)
        return Evaluator(values, {name: ends for name, ends in self._ranges.items() if name not in values}, caps)

    def expand(self, rows: Rows, key: Key) -> tuple[Rows, np.ndarray]:
        """Each row once for each value that the search tries for `key`, and the row that each came from."""
        values = {
            name: column[:, None] if type(column) is np.ndarray else column for name, column in rows.values().items()
        }
        known = Evaluator(self.values | values | {option(key.name).args[0]: np.array(key.options, float)})
        shape = len(rows), len(key.options)
        tried = np.broadcast_to(known.low(key.value), shape)
        keep = (tried >= known.low(key.low)) & (tried <= known.low(minimum(key.limit, key.high)))
        keep[:, 1:] &= tried[:, 1:] != tried[:, :-1]
        if key.multiple > 1:
            keep &= tried % key.multiple == 0
        parents = np.nonzero(keep)[0]
        children = rows[parents]
        children.columns[key.name] = tried[keep].astype(float)
        return children, parents

    def possible(self, rows: Rows, key: Key | None = None) -> np.ndarray:
        """Which rows may still be completed to a tiling that fits. With `key`, only what mentions it is tested."""
        conditions = [test for test in self.conditions if key is None or key.name in names_in(test)]
        return legality.can_hold(conditions, self.evaluator(rows), len(rows))

    def grow(self, rows: Rows, *, most_copies: bool = False) -> Rows:
        """The rows with their next key chosen in every way that may fit.

        A further copy of a buffer never delays a stage, so `most_copies` leaves out the rows that waste room for one.
        """
        key = self.free[len(rows.columns)]
        children, parents = self.expand(rows, key)
        fits = self.possible(children, key)
        if most_copies and key.name in self._copies_set_by and fits.any():
            copies = np.where(fits, self.evaluator(children).low(self._copies_set_by[key.name]), 0)
            most = np.zeros(len(rows))
            np.maximum.at(most, parents, copies)
            fits &= copies == most[parents]
        return children[fits]

    @functools.cached_property
    def _copies_set_by(self) -> dict[str, Term]:
        """The keys that set only a number of copies, and take room from no later key."""
        kernel, found = self.kernel, {}
        shaping = names_within((kernel.stages, kernel.phases, *(each.shape for each in kernel.buffers.values())))
        for number, key in enumerate(self.free):
            copies = {each.copies for each in kernel.buffers.values() if key.name in names_in(each.copies)}
            if len(copies) == 1 and key.name not in shaping:
                later = tuple(self.free[number + 1 :])
                beside = names_in(*copies, *(test for test in self.conditions if key.name in names_in(test)))
                if key.name not in names_within(later) and beside.isdisjoint(each.name for each in later):
                    found[key.name] = copies.pop()
        return found

    def bounds(self, rows: Rows, terms: Sequence[Term]) -> np.ndarray:
        """Lower bounds on each term over the completions of each row; for whole tilings, the values."""
        results = np.empty((len(terms), len(rows)))
        for start, chunk in self._chunks(rows):
            known = self.evaluator(chunk)
            dealing = dealing_values(self.kernel, known)
            if any(key.name not in chunk.columns for key in self.free):
                known = self.evaluator(chunk, self._caps(known))
            known.values |= dealing
            for result, term in zip(results, terms):
                result[start : start + len(chunk)] = np.reshape(known.low(term), -1)
        return results

    def _chunks(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        if not len(rows):
            return
        uneven = [loop for phase in self.kernel.phases for loop in phase.dealt if self.kernel.enumerated(loop)]
        kinds = np.broadcast_to(self.evaluator(rows).low(product(loop.most_trips for loop in uneven)), len(rows))
        start = 0
        while start < len(rows):
            widest = np.maximum.accumulate(np.maximum(kinds[start : start + _CELLS], 4))
            count = max(
                1, int(np.count_nonzero(widest * np.arange(1, len(widest) + 1) <= _CELLS * (4 if uneven else 1)))
            )
            yield start, rows if count == len(rows) else rows[start : start + count]
            start += count

    @functools.cached_property
    def _room_for(self) -> list[tuple[Expr, Term, Term]]:
        """Each size or count of copies, the room in its memory, and the bytes that one more of it takes at least."""
        found = []
        for buffer in self.kernel.buffers.values():
            if buffer.memory in ON_CHIP and in_use(self.kernel, buffer) == 1:
                factors = (*buffer.shape, buffer.copies)
                beside = [b for b in self.kernel.buffers.values() if (b.memory, b.live) == (buffer.memory, buffer.live)]
                room = self.setting.capacity[buffer.memory] - sum(b.bytes * b.copies for b in beside if b is not buffer)
                for number, factor in enumerate(factors):
                    if isinstance(factor, Expr):
                        each = product(factors[:number] + factors[number + 1 :]) * itemsize(buffer.dtype)
                        found.append((factor, room, maximum(each, 1)))
        return found

    def _caps(self, known: Evaluator) -> dict[Expr, Array]:
        """No tile is larger than its memory allows, which keeps bounds tight while the tile is still open."""
        caps: dict[Expr, Array] = {}
        for factor, room, each in self._room_for:
            cap = np.floor(known.high(room) / known.low(each))
            cap = np.minimum(caps[factor], cap) if factor in caps else cap
            caps[factor] = cap if np.ndim(cap) else float(cap)
        return caps

    def numbers(self, rows: Rows, row: int = 0) -> dict[str, int]:
        """One whole tiling, in the order of the keys."""
        return {
            name: self.pins[name] if name in self.pins else int(rows.columns[name][row]) for name in self.kernel.keys
        }

    def tiling(self, numbers: Mapping[str, int]) -> dict[str, Any]:
        """A whole tiling as users see it."""
        return {"variant": self.kernel.variant} | {
            n: legality.decode(k, numbers[n]) for n, k in self.kernel.keys.items()
        }

    @property
    def on_chip_bytes(self) -> Term:
        return sum(peak for memory, peak in self.kernel.derived(allocate).peak.items() if memory in ON_CHIP)


def pins_for(kernel: Kernel, fix: Mapping[str, Any]) -> dict[str, int]:
    """The numbers for those of the user's keys that this variant has."""
    given = {
        name: to_bytes(v, name, 0) if name.endswith("_bytes") else v for name, v in fix.items() if name in kernel.keys
    }
    return {name: legality.encode(kernel.keys[name], given[name]) for name in given}


def variants_for(op: Op, chip: Chip, fix: Mapping[str, Any], also: Iterable[str] = ()) -> list[Kernel]:
    """The variants that have every key in `fix` and in `also`."""
    if not isinstance(fix, Mapping):
        raise TilekitError(f"A tiling maps keys to values, such as {{'tile_rows': 8}}, not {fix!r:.60}.")
    found = kernels(op, chip, fix.get("variant"))
    names = [name for name in (*fix, *also) if name != "variant"]
    matching = [kernel for kernel in found if all(name in kernel.keys for name in names)]
    if not matching:
        known = dict.fromkeys(name for kernel in found for name in ("variant", *kernel.keys))
        stray = next(name for name in (*(n for n in names if n not in known), *names) if name not in found[0].keys)
        raise unknown(f"tiling key for {op}:", stray, known)
    return matching


def spaces_for(op: Op, setting: Setting, fix: Mapping[str, Any], rules: Sequence[Rule] = ()) -> list[Space]:
    """One space for each variant that the pinned keys allow."""
    found = variants_for(op, setting.chip, fix)
    return [Space(kernel, setting, pins_for(kernel, fix), rules) for kernel in found]


def pinned_low(space: Space) -> list[str]:
    """Sentences for pinned values so small that nothing can even be sized with them."""
    return [
        f"{name}={number} is below its minimum of {key.low if isinstance(key.low, int) else 1}."
        for name, number in space.pins.items()
        if number == 0 and (key := space.kernel.keys[name]).low != 0
    ]
