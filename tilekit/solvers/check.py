"""Checking one tiling, and finding the nearest that fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.draft import option
from tilekit.kernel.expr import binder, maximum, value, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key
from tilekit.lowering.allocate import Placement, allocate, placements
from tilekit.sim import legality
from tilekit.sim.report import Report, overflows, peaks
from tilekit.solvers.space import ROOT, Rows, Space, pinned_low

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
    buffers = placements(space.kernel, numbers)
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
    ending = "" if report.nearest else "\nNo other tiling fits either. Allow more memory, or use a smaller shape."
    what = f"with {', '.join(f'{name}={report.tiling[name]}' for name in pins)} " if pins else ""
    return TilekitError(f"No tiling {what}is legal and fits. The one that needs least memory:\n{report!r}{ending}")


def _least(key: Key) -> int:
    return key.low if isinstance(key.low, int) else 1


def _leanest(space: Space) -> dict[str, int]:
    """The completion that breaks the fewest rules, then overflows least, then takes least memory."""
    peak = space.kernel.derived(allocate).peak
    over = sum(maximum(0, peak[memory] - var(f"{memory}.room")) for memory in ON_CHIP if memory in peak)
    rows = ROOT
    for key in space.free:
        children, _ = space.expand(rows, key)
        if not len(children):  # the pinned keys leave it no legal value, which the report will say
            children = rows[:1]
            at = space.values | children.values() | {option(key.name).args[0]: key.options[0]}
            children.columns[key.name] = np.array([max(value(key.value, at), _least(key))], float)
        known = space.evaluator(children)
        broken = sum(np.asarray(known.high(condition)) == 0 for condition in space.legal)
        scores = [
            np.broadcast_to(score, len(children)) for score in (known.low(space.on_chip_bytes), known.low(over), broken)
        ]
        rows = children[np.lexsort(scores)[: _BEAM * 8]]
    return space.numbers(rows)


def _nearest(kernel: Kernel, given: Space, numbers: Mapping[str, int]) -> FrozenDict[Any] | None:
    """The tiling of `kernel` that fits and changes the pinned keys least, by the sum of the ratios' logarithms.

    Keys that were not pinned are left out, for a search to choose, unless it fits only with them.
    """
    space = Space(kernel, given.setting, {}, given.rules)
    pins = {name: number for name, number in given.pins.items() if name in kernel.keys}
    rows, distance = ROOT, np.zeros(1)
    for key in space.free:
        children, parents = space.expand(rows, key)
        wanted = numbers.get(key.name)
        if key.name in pins and wanted is not None:
            near = {wanted + step * key.multiple - wanted % key.multiple for step in (-1, 0, 1)}
            for number in sorted(near | {max(1, wanted >> shift) for shift in (1, 2)}):
                kept = rows[:]
                kept.columns[key.name] = np.full(len(rows), float(number))
                legal = legality.can_hold(legality.key_conditions([key]), space.evaluator(kept), len(rows))
                children, parents = children + kept[legal], np.concatenate([parents, np.flatnonzero(legal)])
        steps = np.abs(np.log2((children.columns[key.name] + 0.5) / ((wanted or 0) + 0.5)))
        distance = distance[parents] + (steps + 0.25 * (steps > 0)) * (1 if key.name in pins else 1e-3)
        order = _promising(space, children, distance, pins)
        rows, distance = children[order], distance[order]
        if not len(rows):
            return None
    found = space.numbers(rows)
    alone = _account(Space(kernel, given.setting, {name: found[name] for name in pins}, given.rules))
    named = found if alone.broken or alone.too_large else pins
    return FrozenDict({name: each for name, each in space.tiling(found).items() if name in ("variant", *named)})


def _promising(space: Space, rows: Rows, distance: np.ndarray, pins: Mapping[str, int]) -> np.ndarray:
    """The nearest rows that may fit: some that may with every later pin kept, and some that need not."""
    later = {name: number for name, number in pins.items() if name not in rows.columns and number}
    keeping = [binder(later)(condition) for condition in space.conditions]
    order = np.argsort(distance, kind="stable")
    with_pins = legality.can_hold(keeping, space.evaluator(rows), len(rows))[order]
    fits = space.possible(rows)[order] if later or len(rows.columns) == len(space.free) else with_pins
    first = (np.cumsum(with_pins & fits) <= _BEAM * 4) & with_pins
    return order[fits & (first | (np.cumsum(fits) <= _BEAM * 4))]
