"""Whether a tiling is legal and fits: for arrays of tilings, partial ones too, and in words for a single one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import ON_CHIP
from tilekit.kernel.draft import room
from tilekit.kernel.expr import Term, equal, product, value, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import SUB_CORE, Key, Rule, Stage, name_of
from tilekit.lowering.allocate import allocate
from tilekit.sim.tilings import Evaluator, rows_of


class Range(NamedTuple):
    """The least and the greatest legal value of a key. ``value in limits`` tests that it lies between them."""

    low: Any
    high: Any

    def __contains__(self, item: Any) -> bool:
        return bool(self.low <= item <= self.high)


def key_conditions(keys: Iterable[Key]) -> list[Term]:
    """That each of these keys has a legal value."""
    each = ((var(key.name), key) for key in keys)
    return [test for at, key in each for test in (at >= key.low, at <= key.high, equal(at % key.multiple, 0))]


def fit_conditions(kernel: Kernel) -> list[Term]:
    """That each memory holds its buffers."""
    return [peak <= room(memory) for memory, peak in kernel.derived(allocate).peak.items() if memory in ON_CHIP]


def all_conditions(kernel: Kernel) -> Term:
    """That a whole tiling is legal and fits."""
    return product(
        [*key_conditions(kernel.keys.values()), *(rule.holds for rule in kernel.rules), *fit_conditions(kernel)]
    )


def encode(key: Key, given: Any) -> int:
    """The number that stands for a key's value as a user gives it."""
    if not key.labels:
        return whole(key.name, int(given) if isinstance(given, bool | np.bool_) else given, 0, 2**50)
    if str(given).lower() not in key.labels:
        raise unknown(f"value of {key.name}", given, key.labels)
    return key.labels.index(str(given).lower())


def decode(key: Key, number: Any) -> Any:
    """The inverse of `encode`."""
    return key.labels[int(number)] if key.labels else int(number)


def broken_rules(kernel: Kernel, values: Mapping[str, Any], extra: Iterable[Rule] = ()) -> list[str]:
    """A sentence for each rule that a whole tiling breaks. Memory is left to the report."""
    problems = []
    for key in kernel.keys.values():
        given, low, high = values[key.name], value(key.low, values), value(key.high, values)
        if not low <= given <= high:
            side = f"below its minimum of {low:,}" if given < low else f"above its maximum of {high:,}"
            problems.append(f"{key.name}={given:,} is {side}{key.why and f' ({key.why})'}.")
        elif given % key.multiple:
            lower = given - given % key.multiple
            problems.append(
                f"{key.name}={given:,} is not a multiple of {key.multiple}: use {lower:,} or {lower + key.multiple:,}."
            )
    for rule in (*kernel.rules, *extra):
        if not value(rule.holds, values):
            used = [
                f"{name}={decode(key, values[name])}"
                for name, key in kernel.keys.items()
                if var(name).names <= getattr(rule.holds, "names", set())
            ]
            message = rule.message
            for number, term in enumerate(rule.numbers):
                message = message.replace(f"{{{number}}}", f"{value(term, values):,}")
            problems.append(message + (f" Here {', '.join(used)}." if used else ""))
    return problems


def check_bounds(kernel: Kernel, values: Mapping[str, Any]) -> None:
    """Refuse a description in which a stage reaches outside a tensor or buffer, at any corner of its loops."""
    for stage in kernel.stages:
        phase = kernel.phases[stage.phase]
        loops = phase.dealt + stage.loops
        if not value(phase.repeat, values):
            continue
        for trip, sub_core in itertools.product((0, -2, -1), range(kernel.sub_cores(stage))):
            at = {**values, name_of(SUB_CORE): sub_core}
            for loop in loops:
                extent, step = value(loop.extent, at), value(loop.step, at)
                index = max(0, -(-extent // step) + trip) if trip else 0
                size = min(step, value(loop.upper, at), extent - index * step)
                at |= {name_of(loop.index): index, name_of(loop.size): size}
                if loop.groups:
                    at |= {f"{loop.name}.start": index * step, name_of(loop.group): (len(loop.groups) - 1) * (trip < 0)}
            if all(at[name_of(loop.size)] > 0 for loop in loops):
                _check_views(stage, at)


def _check_views(stage: Stage, at: Mapping[str, Any]) -> None:
    for view in (view for view in stage.views if view.pad is None):
        for axis in range(view.indirect, len(view.shape)):
            start, size, length = value(view.start[axis], at), value(view.size[axis], at), value(view.shape[axis], at)
            last = start + (size - 1) * view.step[axis]
            if size > 0 and not 0 <= start <= last < length:
                raise TilekitError(
                    f"Stage {stage.name!r} {'writes' if view in stage.writes else 'reads'} past the end of "
                    f"{view.name!r}: elements {start} to {last} of axis {axis}, which has {length}. "
                    "Make it larger, or index it with the span that it was made for."
                )


def limits(kernel: Kernel, values: Mapping[str, Any]) -> dict[str, Any]:
    """For each key, its legal `Range` with the other keys held, its legal labels, or None if there is none."""
    evaluate, conditions = Evaluator(kernel, values), (kernel.derived(all_conditions),)
    found: dict[str, Any] = {}
    for name, key in kernel.keys.items():
        low, high = max(value(key.low, values), 0), value(key.high, values)

        def legal(steps: np.ndarray, name: str = name, unit: int = key.multiple) -> np.ndarray:
            return steps[evaluate(conditions, rows_of(kernel, {**values, name: steps * unit}, {}, len(steps)))[0] > 0]

        first, last = -(-low // key.multiple), high // key.multiple
        spread = np.geomspace(max(first, 1), max(first, last, 1), 512).round()
        tried = np.unique([*range(first, min(first + 2048, last + 1)), *spread, values[name] // key.multiple])
        good = legal(tried)
        while len(good) and len(beyond := tried[tried > good[-1]]) and beyond[0] > good[-1] + 1:
            tried = np.unique(np.linspace(good[-1], beyond[0], 512).round())
            good = np.union1d(good, legal(tried))
        if key.labels:
            found[name] = tuple(decode(key, number) for number in good)
        else:
            found[name] = Range(int(good[0]) * key.multiple, int(good[-1]) * key.multiple) if len(good) else None
    return found
