"""Checking one tiling, and finding the nearest that fits."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.draft import MAX_VALUE, option, room
from tilekit.kernel.expr import Term, maximum, total
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key, name_of
from tilekit.lowering.allocate import Placement, allocate, placements
from tilekit.sim import legality
from tilekit.sim.report import Report, overflows, peaks
from tilekit.sim.tilings import AT_LEAST, EXACT, MAY_HOLD, Evaluator, Rows
from tilekit.solvers.space import Space, legal_conditions, on_chip_bytes, pinned_low

_BEAM = 64


class _Account(NamedTuple):
    broken: list[str]
    too_large: list[str]
    space: Space
    numbers: dict[str, int]
    buffers: tuple[Placement, ...]


def _account(space: Space) -> _Account:
    """Of the pinned keys, with the rest at their leanest."""
    pins = {name: number or _least(space.kernel.keys[name]) for name, number in space.pins.items()}
    runnable = Space(space.kernel, space.setting, pins, space.rules)
    numbers = _leanest(runnable)
    buffers = placements(space.kernel, runnable.values | numbers)
    broken = pinned_low(space) + legality.broken_rules(space.kernel, runnable.values | numbers, space.rules)
    return _Account(broken, overflows(buffers, space.setting), space, numbers, buffers)


def check(spaces: Sequence[Space], others: Sequence[Space] = ()) -> Report:
    """The report for the variant that comes closest to fitting. Keys that are not pinned take the least memory.

    If no tiling of these variants fits, the nearest is sought among `others`.
    """
    broken, too_large, space, numbers, buffers = min(
        map(_account, spaces), key=lambda each: (len(each.broken), len(each.too_large))
    )
    values, setting = space.values | numbers, space.setting
    if not broken:
        legality.check_bounds(space.kernel, values)
    ranges = legality.limits(space.kernel, values)
    largest = {
        name: ranges[name].high if ranges[name] else 0 for name, key in space.kernel.keys.items() if not key.labels
    }
    nearest = None
    if broken or too_large:
        variants = dict.fromkeys(each.kernel for each in (space, *spaces, *others))
        nearest = next(filter(None, (_nearest(kernel, space, numbers) for kernel in variants)), None)
    tiling = FrozenDict(space.tiling(numbers | space.pins))
    account = peaks(buffers), setting.capacity, setting.budget, buffers
    return Report(
        f"This tiling of {space.kernel.name}",
        setting.chip,
        (*broken, *too_large),
        *account,
        tiling,
        FrozenDict(largest),
        nearest,
    )


def refusal(spaces: Sequence[Space], others: Sequence[Space] = ()) -> TilekitError:
    """The error for a search that found nothing."""
    report, pins = check(spaces, others), spaces[0].pins
    if short_of_gm := _short_of_gm(spaces):
        return TilekitError(f"No tiling of {spaces[0].kernel.name} fits on {report.chip}. {short_of_gm}")
    ending = "" if report.nearest else "\nNo other tiling fits either. Allow more memory, or use a smaller shape."
    what = f"with {', '.join(f'{name}={report.tiling[name]}' for name in pins)} " if pins else ""
    return TilekitError(f"No tiling {what}is legal and fits. The one that needs least memory:\n{report!r}{ending}")


def _short_of_gm(spaces: Sequence[Space]) -> str:
    """What a tiling that fits the cores lacks in GM, if that is all that stops it."""
    for space in spaces:
        chip = space.setting.chip
        endless = dataclasses.replace(chip, memory=FrozenDict(chip.memory | {"GM": MAX_VALUE * 2**10}))
        lean = _account(Space(space.kernel, dataclasses.replace(space.setting, chip=endless), space.pins, space.rules))
        if not lean.broken and not lean.too_large:
            return " ".join(legality.broken_rules(space.kernel, space.values | lean.numbers))
    return ""


def _least(key: Key) -> int:
    return key.low if isinstance(key.low, int) else 1


def _faults(kernel: Kernel) -> tuple[Term, ...]:
    """The bytes on chip, those beyond the memories, and the conditions that are broken."""
    peak = kernel.derived(allocate).peak
    over = total(maximum(0, peak[memory] - room(memory)) for memory in ON_CHIP if memory in peak)
    return on_chip_bytes(kernel), over, total(test <= 0 for test in kernel.derived(legal_conditions))


def _leanest(space: Space) -> dict[str, int]:
    """The completion that breaks the fewest rules, then overflows least, then takes least memory."""
    rows, own_rules = space.root, (total(rule.holds <= 0 for rule in space.rules),)
    transient = Evaluator(space.kernel, space.values, transient=True)
    for key in space.free:
        children, _ = space.expand(rows, key)
        if not len(children):  # the pinned keys leave it no legal value, which the report will say
            children, first = rows[:1], ((name_of(option(key.name)),), np.array([[float(key.options[0])]]))
            tried = space.evaluate((key.value,), children, EXACT, None, first)[0, 0]
            children.data[space.column[key.name]] = max(tried, _least(key))
        scores = space.evaluate(space.kernel.derived(_faults), children, AT_LEAST)
        scores[2] += transient(own_rules, children, AT_LEAST)[0]
        rows = children[np.lexsort(scores)[: _BEAM * 8]]
    return space.numbers(rows)


def _own_conditions(kernel: Kernel, name: str) -> tuple[Term, ...]:
    return tuple(legality.key_conditions([kernel.keys[name]]))


def _nearest(kernel: Kernel, given: Space, numbers: Mapping[str, int]) -> FrozenDict[Any] | None:
    """The tiling of `kernel` that fits and changes the pinned keys least, by the sum of the ratios' logarithms.

    Keys that were not pinned are left out, for a search to choose, unless it fits only with them.
    """
    space = Space(kernel, given.setting, {}, given.rules)
    pins = {name: number for name, number in given.pins.items() if name in kernel.keys}
    rows, distance = space.root, np.zeros(1)
    for depth, key in enumerate(space.free):
        children, parents = space.expand(rows, key)
        wanted, column = numbers.get(key.name), space.column[key.name]
        if key.name in pins and wanted is not None:
            near = {wanted + step * key.multiple - wanted % key.multiple for step in (-1, 0, 1)}
            for number in sorted(near | {max(1, wanted >> shift) for shift in (1, 2)}):
                kept = rows[:]
                kept.data[column] = number
                legal = space.evaluate(kernel.derived(_own_conditions, key.name), kept, MAY_HOLD).all(axis=0)
                children, parents = children + kept[legal], np.concatenate([parents, np.flatnonzero(legal)])
        steps = np.abs(np.log2((children.data[column] + 0.5) / ((wanted or 0) + 0.5)))
        distance = distance[parents] + (steps + 0.25 * (steps > 0)) * (1 if key.name in pins else 1e-3)
        later = {each.name: pins[each.name] for each in space.free[depth + 1 :] if pins.get(each.name)}
        order = _promising(space, children, distance, later)
        rows, distance = children[order], distance[order]
        if not len(rows):
            return None
    found = space.numbers(rows)
    alone = _account(Space(kernel, given.setting, {name: found[name] for name in pins}, given.rules))
    named = found if alone.broken or alone.too_large else pins
    return FrozenDict({name: each for name, each in space.tiling(found).items() if name in ("variant", *named)})


def _promising(space: Space, rows: Rows, distance: np.ndarray, later: Mapping[str, int]) -> np.ndarray:
    """The nearest rows that may fit: some that may with every `later` pin kept, and some that need not."""
    order = np.argsort(distance, kind="stable")
    keeping = rows[order]
    fits = space.possible(keeping)
    for name, number in later.items():
        keeping.data[space.column[name]] = number
    with_pins = fits & space.possible(keeping)
    return order[(with_pins & (np.cumsum(with_pins) <= _BEAM * 4)) | (fits & (np.cumsum(fits) <= _BEAM * 4))]
