"""Hoisting: a copy is skipped while its buffer still holds the slice. It follows from the keys, and is never declared.

A copy is skipped on every trip but the first of a loop that its slice does not depend on, provided that each loop
further in that it does depend on makes one trip only. The test uses the largest tiles, as compiled code must.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from tilekit.kernel.expr import Expr, Term, maximum, names_in, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage, names_within
from tilekit.lowering.lookahead import carried


class Reuse(NamedTuple):
    """Conditions on the tiling, by loop name."""

    depends: dict[str, Term]  # the slice changes with this loop
    skipped: dict[str, Term]  # the stage runs on this loop's first trip only
    across_jobs: Term  # it runs in a core's first job only


def reuse(kernel: Kernel) -> dict[str, Reuse]:
    """The conditions for every stage."""
    writers = Counter(view.name for stage in kernel.stages for view in stage.writes)
    found: dict[str, Reuse] = {}
    for stage in kernel.stages:
        dealt = kernel.phases[stage.phase].dealt
        loops = dealt + stage.loops
        own_buffer = all(view.name in kernel.buffers and writers[view.name] == 1 for view in stage.writes)
        own_buffer = own_buffer and kernel.derived(carried).isdisjoint(view.name for view in stage.writes)
        if not (stage.primitive.skippable and stage.fresh and own_buffer):
            names = [loop.name for loop in loops]
            found[stage.name] = Reuse(dict.fromkeys(names, 1), dict.fromkeys(names, 0), 0)
            continue
        depends = _dependence(kernel, stage, loops, found)
        unchanged: Term = 1
        skipped = {}
        for loop in loops[::-1]:
            skipped[loop.name] = where(depends[loop.name], 0, unchanged)
            unchanged = unchanged * where(depends[loop.name], loop.one_trip, 1)
        skipped |= dict.fromkeys((loop.name for loop in dealt), unchanged)
        found[stage.name] = Reuse(depends, skipped, unchanged)
    return found


def _dependence(kernel: Kernel, stage: Stage, loops: tuple[Loop, ...], found: dict[str, Reuse]) -> dict[str, Term]:
    sources = {view.name for view in stage.reads}
    refills = [each for each in kernel.stages_of(stage.phase) if sources & {view.name for view in each.writes}]
    changing = {
        loop.name
        for each in refills
        for loop in kernel.phases[each.phase].dealt + each.loops
        if each.name not in found or found[each.name].depends[loop.name] != 0
    }
    terms = [term for view in stage.views for term in view.start + view.size]
    terms += map(var, names_within(stage.primitive))
    moving = frozenset().union(*(loop.names for loop in loops))
    depends: dict[str, Term] = {}
    for loop in loops[::-1]:
        forced = loop.name in changing or not loop.nonempty
        depends[loop.name] = 1 if forced else _any(_mentions(term, loop, moving) for term in terms)
        if depends[loop.name] != 0:
            terms.append(loop.extent)
    return depends


def _mentions(term: Any, loop: Loop, moving: frozenset[str]) -> Term:
    if loop.names.isdisjoint(names_in(term)):
        return 0
    if term.op == "where" and moving.isdisjoint(names_in(term.args[0])):
        return where(term.args[0], *(_mentions(branch, loop, moving) for branch in term.args[1:]))
    return 1 if term.op == "var" else _any(_mentions(arg, loop, moving) for arg in term.args)


def _any(conditions: Iterable[Term]) -> Term:
    open_ones = []
    for condition in conditions:
        if isinstance(condition, Expr):
            open_ones.append(condition)
        elif condition:
            return 1
    return maximum(*open_ones) if open_ones else 0
