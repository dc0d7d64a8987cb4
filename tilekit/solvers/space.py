"""The search space of one variant: its tilings, grown key by key as columns of an array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import ON_CHIP, Chip
from tilekit.hardware.sizes import to_bytes
from tilekit.kernel.draft import option
from tilekit.kernel.expr import Term, minimum, names_in, product, total
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key, Rule, name_of, names_within
from tilekit.lowering.allocate import allocate
from tilekit.lowering.dealing import cutting_terms
from tilekit.lowering.op import Op, kernels
from tilekit.sim import legality
from tilekit.sim.setting import Setting
from tilekit.sim.tilings import AT_LEAST, EXACT, MAY_HOLD, Evaluator, Rows, column_names, rows_of


def legal_conditions(kernel: Kernel) -> tuple[Term, ...]:
    """That each key has a legal value, and that the rules hold."""
    return (*legality.key_conditions(kernel.keys.values()), *(rule.holds for rule in kernel.rules))


def _tests(kernel: Kernel) -> tuple[Term]:
    """All that a tiling must meet."""
    return (product((*kernel.derived(legal_conditions), *legality.fit_conditions(kernel))),)


def _candidates(kernel: Kernel, name: str) -> tuple[Term]:
    """The value to try for a key's option, or -1 if it is out of bounds."""
    key = kernel.keys[name]
    allowed = (key.value >= key.low) * (key.value <= minimum(key.limit, key.high)) * (key.value % key.multiple <= 0)
    return ((key.value + 1) * allowed - 1,)


def _copies_set_by(kernel: Kernel) -> dict[str, set[str]]:
    """The keys that set only a number of copies, each with the other keys whose room that could take."""
    stages = tuple((stage.primitive, stage.views, stage.loops, stage.when) for stage in kernel.stages)
    shaping = names_within((stages, kernel.phases, *(each.shape for each in kernel.buffers.values())))
    conditions, found = (*(rule.holds for rule in kernel.rules), *legality.fit_conditions(kernel)), {}
    for name in kernel.keys.keys() - shaping:
        if any(name in names_in(buffer.copies) for buffer in kernel.buffers.values()):
            dependent = {key.name for key in kernel.keys.values() if name in names_within(key)}
            found[name] = dependent | set(names_in(*(test for test in conditions if name in names_in(test))))
    return found


def on_chip_bytes(kernel: Kernel) -> Term:
    return total(peak for memory, peak in kernel.derived(allocate).peak.items() if memory in ON_CHIP)


class Space:
    """The tilings of one kernel that agree with `pins` and meet `rules`. `chosen` says that the user asked for it."""

    def __init__(
        self, kernel: Kernel, setting: Setting, pins: Mapping[str, int], rules: Sequence[Rule] = (), chosen: bool = True
    ) -> None:
        self.kernel, self.setting, self.pins, self.rules, self.chosen = (
            kernel,
            setting,
            dict(pins),
            tuple(rules),
            chosen,
        )
        self.free = [key for key in kernel.keys.values() if key.name not in pins]
        self.values = setting.values(kernel) | self.pins
        self.evaluate = Evaluator(kernel, self.values)
        self.column = kernel.derived(column_names)
        self.root = self.rows({})
        self._own_rules = Evaluator(kernel, self.values, transient=True) if rules else None
        self._own_test = (product(rule.holds for rule in rules),)
        cutting = names_in(*kernel.derived(cutting_terms))
        self.dealing_depth = max((number + 1 for number, key in enumerate(self.free) if key.name in cutting), default=0)

    def rows(self, chosen: Mapping[str, Any], count: int = 1, pins: Mapping[str, Any] | None = None) -> Rows:
        """Tilings with the pins and these values. Further `pins` may differ from one to the next."""
        pins = self.pins | dict(pins or {})
        return rows_of(self.kernel, {**chosen, **pins}, pins | {"variant": self.chosen}, count)

    def expand(self, rows: Rows, key: Key) -> tuple[Rows, np.ndarray]:
        """Each row once for each value that the search tries for `key`, and the row that each came from."""
        count, options = len(rows), np.array(key.options, float)
        extra = (name_of(option(key.name)),), np.tile(options, count)[None]
        taken = np.repeat(np.arange(count), len(options))
        tried = self.evaluate(self.kernel.derived(_candidates, key.name), rows, EXACT, taken, extra)[0]
        keep = tried >= 0
        if len(options) > 1:
            tried = np.sort(tried.reshape(count, len(options)), axis=1)
            keep = tried >= 0
            keep[:, 1:] &= tried[:, 1:] != tried[:, :-1]
        parents = taken[keep.reshape(-1)]
        children = rows[parents]
        children.data[self.column[key.name]] = tried[keep]
        return children, parents

    def possible(self, rows: Rows) -> np.ndarray:
        """Which rows may still be completed to a tiling that fits."""
        may_fit = self.evaluate(self.kernel.derived(_tests), rows, MAY_HOLD)[0] > 0
        return (
            may_fit if self._own_rules is None else may_fit & (self._own_rules(self._own_test, rows, MAY_HOLD)[0] > 0)
        )

    def grow(self, rows: Rows, depth: int, *, most_copies: bool = False) -> Rows:
        """The rows, which have `depth` free keys chosen, with the next one chosen in every way that may fit.

        A further copy of a buffer never delays a stage, so `most_copies` leaves out the rows that waste room for one.
        """
        key = self.free[depth]
        children, parents = self.expand(rows, key)
        if len(key.options) == 1 and depth + 1 < len(self.free) and depth + 1 != self.dealing_depth:
            return children  # no more rows than before, so the next key's test serves for both
        kept = np.flatnonzero(self.possible(children))
        rivals = self.kernel.derived(_copies_set_by).get(key.name) if most_copies else None
        if rivals is not None and len(kept) and rivals.isdisjoint(later.name for later in self.free[depth + 1 :]):
            kept = kept[np.append(parents[kept[1:]] != parents[kept[:-1]], True)]  # each row's values rise
        return children if len(kept) == len(children) else children[kept]

    def bounds(self, rows: Rows, terms: Sequence[Term]) -> np.ndarray:
        """Lower bounds on each term over the completions of each row that fit; for whole tilings, the values."""
        return self.evaluate(terms, rows, AT_LEAST)

    def numbers(self, rows: Rows, row: int = 0) -> dict[str, int]:
        """One whole tiling, in the order of the keys."""
        return dict(zip(self.kernel.keys, map(int, rows.data[: len(self.kernel.keys), row].tolist())))

    def tiling(self, numbers: Mapping[str, int]) -> dict[str, Any]:
        """A whole tiling as users see it."""
        keys = {name: legality.decode(key, numbers[name]) for name, key in self.kernel.keys.items()}
        return {"variant": self.kernel.variant} | keys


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
    return [Space(kernel, setting, pins_for(kernel, fix), rules, len(found) == 1) for kernel in found]


def pinned_low(space: Space) -> list[str]:
    """Sentences for pinned values so small that nothing can even be sized with them."""
    return [
        f"{name}={number} is below its minimum of {key.low if isinstance(key.low, int) else 1}."
        for name, number in space.pins.items()
        if number == 0 and (key := space.kernel.keys[name]).low != 0
    ]
