"""What the cores share: L2 and HBM. Both are folded into each copy's rate, and set a floor under each phase.

A byte misses L2 when it is first read, unless it was left there, and again at each loop that comes back to it
after a footprint too large for L2. Cores of one wave move in step, so only the first of them to read it can miss.
"""

from __future__ import annotations

from typing import NamedTuple

from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.expr import Expr, Term, ceildiv, maximum, minimum, names_in, product, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage, View
from tilekit.kernel.primitives.base import figure
from tilekit.kernel.primitives.copy import miss_share, shared_byte_us
from tilekit.lowering.dealing import dealt
from tilekit.lowering.hoist import reuse

_L2 = figure("l2_bytes")


class Sharing(NamedTuple):
    """One round of one phase."""

    rates: dict[Expr, Term]  # the variables that GM copies' durations mention
    hbm_bytes: Term
    floor_us: Term


class _Level(NamedTuple):
    """A loop in the order of time. One wave spans `together` of its trips, each `step` long."""

    loop: Loop
    trips: Term
    step: Term
    together: Term


def overflow(footprint: Term) -> Term:
    """The share of data that has left L2 by the time `footprint` more bytes have passed through."""
    return minimum(1, maximum(0, footprint / _L2 - figure("l2_hit_below")) / figure("l2_miss_span"))


def sharing(kernel: Kernel, phase: int, moved: dict[str, Term]) -> Sharing:
    """`moved` gives each stage's bytes on all cores together."""
    copies = {stage: stage.gm_view for stage in kernel.stages_of(phase) if stage.path and stage.gm_view}
    footprints = _Footprints(kernel, phase, {s: view for s, view in copies.items() if view.name in kernel.tensors})
    l2_byte_us = 1 / (figure("l2_gb_s") * figure("l2_efficiency") * 1000)
    hbm_byte_us = 1 / (figure("hbm_gb_s") * figure("hbm_efficiency") * 1000)
    loads: dict[str, list[Stage]] = {}
    for stage, view in copies.items():
        if view.name in kernel.tensors and (view in stage.reads or stage.primitive.accumulates()):
            loads.setdefault(view.name, []).append(stage)
    missed = {name: footprints.missed(stages) for name, stages in loads.items()}
    rates: dict[Expr, Term] = {}
    read_us: dict[str, Term] = {}
    for stage, view in copies.items():
        share, miss_byte_us = 0, hbm_byte_us
        if stage in loads.get(view.name, ()):
            share = minimum(1, missed[view.name] / maximum(1, sum(moved[each.name] for each in loads[view.name])))
            pitch = view.shape[-1] * itemsize(view.dtype)
            if stage.writes[0].memory == "L1" and view.layout == "ND":
                miss_byte_us *= where(pitch % figure("round_pitch_bytes"), 1, 1 + figure("round_pitch"))
                miss_byte_us *= 1 + figure("nd2nz_miss")
            read_us[view.name] = missed[view.name] * miss_byte_us
        sharers = dealt(phase, "load") * (kernel.lanes(stage) if stage.core == "vector" else 1)
        rates[miss_share(stage)] = share
        rates[shared_byte_us(stage)] = sharers * (
            _trips(stage) * l2_byte_us + share * maximum(0, miss_byte_us - l2_byte_us)
        )
    stored = {view.name for stage, view in copies.items() if view in stage.writes and view.name in kernel.tensors}
    written = sum(kernel.tensors[name].bytes for name in kernel.tensors if name in stored)
    through_l2 = sum(
        kernel.tensors[name].bytes * (1 - loads[name][0].primitive.bypasses_l2())
        for name in loads
        if name not in stored
    )
    # L2 ends up holding the last of everything that passed through it, and the writes among that never reach HBM.
    written_back = written * maximum(0, 1 - _L2 * figure("l2_write_share") / maximum(1, written + through_l2))
    hbm_us = sum(read_us.values()) + written_back * hbm_byte_us
    l2_us = sum(moved[stage.name] * _trips(stage) for stage in copies) * l2_byte_us
    return Sharing(rates, sum(missed.values()) + written_back, maximum(hbm_us, l2_us))


def _trips(stage: Stage) -> Term:
    """How often each byte crosses L2."""
    return figure("accumulate_trips") if stage.primitive.accumulates() else 1


class _Footprints:
    def __init__(self, kernel: Kernel, phase: int, views: dict[Stage, View]) -> None:
        self._kernel, self._views = kernel, views
        self._dealt = self._dealt_levels(phase)
        self._known: dict[tuple[_Level, ...], Term] = {}

    def _dealt_levels(self, number: int) -> tuple[_Level, ...]:
        phase = self._kernel.phases[number]
        order = [(loop, loop.most_trips, loop.step) for loop in phase.dealt]
        if phase.band != 1:
            loop, trips, step = order[phase.banded]
            band = minimum(phase.band, trips)
            order[phase.banded] = loop, trips / band, step * band
            order.append((loop, band, step))
        levels, further_in = [], 1
        for loop, trips, step in order[::-1]:
            levels.append(_Level(loop, trips, step, minimum(trips, maximum(1, dealt(number, "active") / further_in))))
            further_in = further_in * trips
        return tuple(level for level in levels[::-1] if level.loop.most_trips != 1)

    def missed(self, loads: list[Stage]) -> Term:
        """The bytes of one tensor that these stages fetch from HBM."""
        each = [self._missed_by(stage) for stage in loads]
        if len(each) == 1:
            return each[0]
        return maximum(*each) + (sum(each) - maximum(*each)) * self._overflow(self._dealt)

    def _missed_by(self, stage: Stage) -> Term:
        kernel, view = self._kernel, self._views[stage]
        tensor, bypass = kernel.tensors[view.name], stage.primitive.bypasses_l2()
        left_there = 1 - overflow(sum(each.bytes for each in kernel.tensors.values()))
        if tensor.role == "input":
            left_there = where(var("l2.warm"), left_there, var(f"{tensor.name}.in_l2"))
        serial = tuple(_Level(loop, ceildiv(loop.most, loop.step), loop.step, 1) for loop in stage.loops)
        levels, mentioned = self._dealt + serial, names_in(*view.start)
        fetches: Term = 1
        for depth, level in enumerate(levels):
            if level.loop.names.isdisjoint(mentioned):
                skipped = kernel.derived(reuse)[stage.name].skipped[level.loop.name]
                if skipped != 1:
                    returns = maximum(0, level.trips / level.together - 1)
                    lost = maximum(bypass, self._overflow(levels[: depth + 1]))
                    fetches = fetches * where(skipped, 1, 1 + returns * lost)
        return tensor.bytes * (fetches - where(bypass, 0, left_there))

    def _overflow(self, levels: tuple[_Level, ...]) -> Term:
        """Of all that a wave touches during one trip of the last of `levels`."""
        if levels not in self._known:
            touched: dict[str, list[Term]] = {}
            for stage, view in self._views.items():
                if all(level in self._dealt or level.loop in stage.loops for level in levels):
                    touched.setdefault(view.name, []).append(self._touched(view, levels))
            self._known[levels] = overflow(sum(maximum(*each) for each in touched.values()))
        return self._known[levels]

    def _touched(self, view: View, levels: tuple[_Level, ...]) -> Term:
        lengths = []
        for start, length in zip(view.start, view.shape):
            cutting = [level for level in levels if not level.loop.names.isdisjoint(names_in(start))]
            covered = cutting[-1].step * product(level.together for level in cutting) if cutting else length
            lengths.append(minimum(length, covered))
        return minimum(self._kernel.tensors[view.name].bytes, product(lengths) * itemsize(view.dtype))
