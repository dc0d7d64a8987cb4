"""The bytes that miss L2, from the order in which a program touches its tensors.

A byte misses when it is first read, unless it was left there, and again at each loop that comes back to it after a
footprint too large for L2. Cores of one wave move in step, so only the first of them to read it can miss.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tilekit.cost.parameters import parameter
from tilekit.kernel.draft import room
from tilekit.kernel.expr import Term, binder, maximum, minimum, names_in, product, substituter, total, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage, View, bytes_of
from tilekit.kernel.tile import moving
from tilekit.lowering.dealing import dealt
from tilekit.lowering.hoist import reuse
from tilekit.lowering.swizzle import band_of, is_swizzled


class Level(NamedTuple):
    """A loop in the order of time. One wave spans `together` of its trips, each `step` long."""

    loop: Loop
    trips: Term
    step: Term
    together: Term


def overflow(footprint: Term) -> Term:
    """The share of data that has left L2 by the time `footprint` more bytes have passed through."""
    return minimum(1, maximum(0, footprint / room("L2") - parameter("l2_hit_below")) / parameter("l2_miss_span"))


def bypasses_l2(stage: Stage) -> Term:
    """1 where what a stage reads from GM is not kept in L2."""
    return getattr(stage.primitive, "bypass_l2", 0)


def covered(kernel: Kernel, views: Iterable[View]) -> Term:
    """The bytes of one tensor that these views touch over a phase. Views at one offset are taken to overlap."""
    regions: dict[tuple[Term, ...], list[Term]] = {}
    busy: dict[Term, Term] = {
        loop.group: sum(map(bool, loop.groups)) for phase in kernel.phases for loop in phase.dealt if loop.groups
    }
    for view in views:
        reach = [busy.get(start, length) for start, length in zip(view.start, view.reach)]  # no job has an empty group
        origin = tuple(map(binder(dict.fromkeys(moving(*view.start), 0)), view.start))
        regions.setdefault(origin, []).append(bytes_of(product(map(minimum, reach, view.shape)), view.dtype))
    return minimum(kernel.tensors[view.name].bytes, total(maximum(*sizes) for sizes in regions.values()))


def touched_bytes(kernel: Kernel) -> dict[str, Term]:
    """The bytes of each tensor that the kernel reads or writes."""
    views: dict[str, list[View]] = {name: [] for name in kernel.tensors}
    for stage in kernel.stages:
        if stage.gm_view is not None and stage.gm_view.name in views:
            views[stage.gm_view.name].append(stage.gm_view)
    return {name: covered(kernel, own) if own else 0 for name, own in views.items()}


class Footprints:
    """One phase's traffic to tensors. `views` has each copy's end in one."""

    def __init__(self, kernel: Kernel, phase: int, views: dict[Stage, View]) -> None:
        self._kernel, self._views, self._number, self._phase = kernel, views, phase, kernel.phases[phase]
        self._dealt = self._dealt_levels()
        self._known: dict[tuple[Level, ...], Term] = {}

    def _dealt_levels(self) -> tuple[Level, ...]:
        """As `Program.jobs` nests them.

        A wave holds jobs of one kind if it can, so it spans a loop whose trips all differ last. In time that loop is
        innermost, since each core takes a job of every kind in turn.
        """
        phase, band = self._phase, band_of(self._phase)
        order = [(loop, loop.upper_trips, loop.step) for loop in phase.dealt]
        if band != 1:
            loop, trips, step = order[phase.banded]
            order[phase.banded] = loop, trips / band, step * band
            order.append((loop, band, step))
        levels = []
        further_in: Term = 1
        for loop, trips, step in sorted(order, key=lambda each: not self._kernel.enumerated(each[0]))[::-1]:
            together = minimum(trips, maximum(1, dealt(self._number, "active") / further_in))
            levels.append(Level(loop, trips, step, together))
            further_in = further_in * trips
        levels.reverse()
        in_time = sorted(levels, key=lambda level: self._kernel.enumerated(level.loop))
        return tuple(level for level in in_time if level.loop.upper_trips != 1)

    def readers(self, stage: Stage) -> Term:
        """How many cores ask for each line of a load at the same moment."""
        mentioned, in_step = names_in(*self._views[stage].start), 1 - is_swizzled(self._phase, "diagonal")
        sharing = product(level.together for level in self._dealt if level.loop.names.isdisjoint(mentioned))
        staggered = [loop.first.args[0] for loop in stage.loops if getattr(loop.first, "op", "") == "where"]  # type: ignore[union-attr]
        always = any(getattr(loop.first, "op", "") == "var" for loop in stage.loops)
        return 1 if always else where(in_step * (1 - maximum(0, *staggered)), sharing, 1)

    def missed(self, loads: list[Stage]) -> Term:
        """The bytes of one tensor that these stages fetch from HBM."""
        fetches = [self._fetches(stage) for stage in loads]
        alone = [covered(self._kernel, [self._views[stage]]) for stage in loads]
        if len(loads) == 1:
            return alone[0] * fetches[0]
        first = covered(self._kernel, map(self._views.get, loads)) * maximum(*fetches)  # type: ignore[arg-type]
        again = maximum(0, total(size * count for size, count in zip(alone, fetches)) - first)
        return first + again * self._overflow(self._dealt)

    def _fetches(self, stage: Stage) -> Term:
        """How often a load fetches each of its bytes from HBM."""
        kernel, view, bypass = self._kernel, self._views[stage], bypasses_l2(stage)
        left_there = 1 - overflow(total(kernel.derived(touched_bytes).values()))
        if kernel.tensors[view.name].role == "input":
            left_there = where(var("l2.warm"), left_there, var(f"{view.name}.in_l2"))
        levels = self._dealt + tuple(Level(loop, loop.upper_trips, loop.step, 1) for loop in stage.loops)
        mentioned = names_in(*view.start)
        fetches: Term = 1
        for depth, level in enumerate(() if view.indirect else levels):
            skipped = kernel.derived(reuse)[stage.name].skipped[level.loop.name]
            if level.loop.names.isdisjoint(mentioned) and skipped != 1:
                fetches = fetches * where(skipped, 1, 1 + self._refetches(stage, levels, depth))
        return fetches - where(bypass, 0, left_there)

    def _refetches(self, stage: Stage, levels: tuple[Level, ...], depth: int) -> Term:
        """How often a byte misses as a loop that the load does not move with comes back to it."""
        level, phase, bypass = levels[depth], self._phase, bypasses_l2(stage)
        loop, together, lost = level.loop, level.together, self._overflow(levels[: depth + 1])
        first_level = next(each for each in levels if each.loop == loop)
        if level is not first_level:  # within a band, a diagonal order spreads the readers of one tile over all of it
            diagonal, across = (
                is_swizzled(phase, "diagonal"),
                product(each.upper_trips for each in phase.dealt[phase.banded + 1 :]),
            )
            together = where(diagonal, maximum(1, dealt(self._number, "active") / across), together)
            lost = where(diagonal, self._overflow(levels[: levels.index(first_level) + 1]), lost)
        refetches = maximum(0, level.trips / together - 1) * maximum(bypass, lost)
        if self._kernel.enumerated(loop):  # its trips read more or less of the tensor, so take the middle one's share
            middle = substituter({loop.index: loop.upper_trips // 2, loop.size: loop.upper_size})
            uneven = [inner for inner in stage.loops if not loop.names.isdisjoint(names_in(inner.extent))]
            return refetches * product(minimum(1, middle(inner.extent) / inner.upper) for inner in uneven[:1])
        return refetches

    def _overflow(self, levels: tuple[Level, ...]) -> Term:
        """Of all that a wave touches during one trip of the last of `levels`."""
        if levels not in self._known:
            touched: dict[str, list[Term]] = {}
            for stage, view in self._views.items():
                if all(level in self._dealt or level.loop in stage.loops for level in levels):
                    touched.setdefault(view.name, []).append(self._touched(view, levels))
            self._known[levels] = overflow(total(maximum(*each) for each in touched.values()))
        return self._known[levels]

    def _touched(self, view: View, levels: tuple[Level, ...]) -> Term:
        lengths = []
        for start, length, upper in zip(view.start, view.shape, view.upper):
            cutting = [level for level in levels if not level.loop.names.isdisjoint(names_in(start))]
            step = cutting[-1].step if cutting and upper != 1 else 1
            lengths.append(minimum(length, step * product(level.together for level in cutting)) if cutting else length)
        return minimum(covered(self._kernel, [view]), bytes_of(product(lengths), view.dtype))
