"""Estimate: traffic and a lower bound on the time, as expressions that hold for every tiling at once.

Core 0 must finish, so each of these bounds the time of a phase:

- a pipe's work, after the earliest that its first stage can start and before what must follow its last;
- a buffer's turnover: each fill is held from its write to its last read, in one of its copies;
- the bytes over the HBM and L2 ceilings.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from tilekit.cost.sharing import sharing
from tilekit.kernel.expr import Expr, Term, ceildiv, maximum, minimum, substituter, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import CORES, Stage
from tilekit.kernel.primitives.base import figure
from tilekit.lowering.dealing import at_end
from tilekit.lowering.hoist import reuse
from tilekit.sim.sums import Sums


class Estimate(NamedTuple):
    """Expressions in the tiling, the chip's figures and the results of dealing."""

    bound_us: Term
    pressure_us: Term  # all the bounds added up: of two tilings with one bound, the lower here has more slack
    traffic_bytes: dict[str, Term]
    hbm_bytes: Term
    l1_load_us: Term  # what core 0 spends on copies from GM to L1
    inputs: dict[str, Term]  # what the schedule needs from the whole chip: copy rates and each phase's floor

    @property
    def gm_bytes(self) -> Term:
        return sum(size for path, size in self.traffic_bytes.items() if "GM" in path)


def launch_us(kernel: Kernel) -> Term:
    """The time before any stage starts: the launch itself, and fetching the kernel's vector code."""
    instructions = sum({stage.primitive: stage.primitive.instructions(stage) for stage in kernel.stages}.values())
    return figure("launch_us") + figure("launch_core_us") * CORES + figure("fetch_us") * instructions


def overheads_us(kernel: Kernel) -> Term:
    """The launch, and the barriers between phases."""
    return kernel.derived(launch_us) + (sum(phase.repeat for phase in kernel.phases) - 1) * figure("barrier_us")


def estimate(kernel: Kernel) -> Estimate:
    """The closed forms for a kernel."""
    sums = Sums(kernel)
    bound, pressure, hbm, l1_load = overheads_us(kernel), 0, 0, 0
    traffic: dict[str, Term] = {}
    inputs: dict[str, Term] = {}
    for number, phase in enumerate(kernel.phases):

        def rounds(term: Term, repeat: Term = phase.repeat) -> Term:
            return where(repeat, repeat * term, 0)

        stages = kernel.stages_of(number)
        moved = {stage.name: sums.on_all_cores(stage, kernel.moved[stage.name]) for stage in stages if stage.path}
        for stage in stages:
            if stage.path:
                traffic[stage.path] = traffic.get(stage.path, 0) + rounds(moved[stage.name])
        shared = sharing(kernel, number, moved)
        bounds, with_rates = _PhaseBounds(kernel, number, sums), substituter(shared.rates)
        limits = [*map(with_rates, bounds.all()), shared.floor_us]
        l1_load += rounds(with_rates(sum(bounds.busy[stage.name] for stage in stages if stage.path == "GM>L1")))
        bound += rounds(maximum(*limits))
        pressure += rounds(sum(limits))
        hbm += rounds(shared.hbm_bytes)
        inputs |= {name.args[0]: where(phase.repeat, rate, 0) for name, rate in shared.rates.items()}
        inputs[f"phase{number}.floor_us"] = where(phase.repeat, shared.floor_us, 0)
    return Estimate(bound, pressure, traffic, hbm, l1_load, inputs)


def _sure(stage: Stage) -> bool:
    return all(loop.sure for loop in stage.loops)


class _PhaseBounds:
    def __init__(self, kernel: Kernel, phase: int, sums: Sums) -> None:
        self._kernel, self._sums = kernel, sums
        self._dealt, self._stages = kernel.phases[phase].dealt, kernel.stages_of(phase)
        self.busy = {stage.name: sums.on_first_core(stage, kernel.durations[stage.name]) for stage in self._stages}
        self._first = self._at("first")
        self._head, self._tail = self._heads(), self._tails()

    def all(self) -> list[Term]:
        queues: dict[tuple[str, str], list[Stage]] = {}
        for stage in self._stages:
            queues.setdefault(stage.queue, []).append(stage)
        pipes = [self._around(stages, sum(self.busy[stage.name] for stage in stages)) for stages in queues.values()]
        # A narrow tail can be slower to copy than a full tile, and then core 0 is not the last to finish.
        for stages in queues.values():
            loads = [stage for stage in stages if stage.path == "GM>L1"]
            pipes += [sum(self._sums.in_smallest_job(s, self._kernel.durations[s.name]) for s in loads)] * bool(loads)
        return pipes + [bound for name in self._kernel.buffers if (bound := self._turnover(name)) != 0]

    def _around(self, stages: list[Stage], work: Term) -> Term:
        """`work`, which these stages of one pipe do, with what must come before and after it."""
        if not any(map(_sure, stages)):
            return work
        first = next(number for number, stage in enumerate(stages) if _sure(stage))
        last = max((number for number, stage in enumerate(stages) if self._always(stage)), default=0)
        head = minimum(*(self._head[stage.name] for stage in stages[: first + 1]))
        return head + work + minimum(*(self._tail[stage.name] for stage in stages[last:]))

    def _always(self, stage: Stage) -> bool:
        """Whether it runs on every trip of its loops, so that its last run is in the last of them."""
        return _sure(stage) and all(skip == 0 for skip in self._kernel.derived(reuse)[stage.name].skipped.values())

    def _turnover(self, name: str) -> Term:
        writers = [stage for stage in self._stages if any(view.name == name for view in stage.writes)]
        readers = [s for s in self._stages if s not in writers and any(view.name == name for view in s.reads)]
        if len({stage.queue for stage in writers + readers}) < 2 or not writers or not _sure(writers[0]):
            return 0
        held = sum(self.busy[stage.name] for stage in writers)
        if len(writers) == 1 and writers[0].fresh and any(map(_sure, readers)):
            held += self._sums.on_first_core(writers[0], writers[0].primitive.latency(writers[0]))
        reading: dict[tuple[str, str], Term] = {}
        for stage in readers:
            reading[stage.queue] = reading.get(stage.queue, 0) + stage.primitive.hold(stage, self.busy[stage.name])
        if readers:
            held += maximum(*reading.values(), *(self._detour(writers, reader) for reader in readers))
        tail = minimum(*(self._tail[stage.name] for stage in readers or writers))
        return self._head[writers[0].name] + held / self._kernel.buffers[name].copies + tail

    def _throttle(self, writers: list[Stage], reader: Stage) -> Term:
        """A reader in an inner loop runs only as far ahead of the stage that it feeds as their buffer has copies.

        So each fill is held for nearly all the work of that stage too.
        """
        kernel, (target, *_) = self._kernel, reader.writes
        fed = [s for s in self._stages if s.loops == reader.loops and kernel.graph.has_edge(reader.name, s.name)]
        order, depth = self._stages.index, len(writers[0].loops) + 1
        before = all(order(each) < order(reader) and each.loops[:depth] != reader.loops[:depth] for each in writers)
        one_fill = writers[0].fresh and not any(each.fresh for each in writers[1:])
        simple = before and one_fill and reader.fresh and target.name in kernel.buffers
        if not (simple and len(reader.loops) >= depth and fed and self._always(fed[0])):
            return 0
        if any(map(kernel.enumerated, self._dealt)) or fed[0].primitive.hold(fed[0], 1) != 1:
            return 0
        ahead = kernel.buffers[target.name].copies * self._first(kernel.durations[fed[0].name])
        held = self.busy[fed[0].name] - self._sums.on_first_core(writers[0], 1) * ahead
        return where(self._ever_skipped(reader), 0, held)

    def _detour(self, writers: list[Stage], reader: Stage) -> Term:
        """Another buffer that is filled after this one and read before it, on the same pipes, is waited for too."""
        writer, order, throttled = writers[0], self._stages.index, self._throttle(writers, reader)
        if len(writers) > 1 or not (writer.fresh and _sure(reader)) or writer.queue == reader.queue:
            return throttled
        for fill, drain in itertools.combinations(self._stages[order(writer) + 1 : order(reader)], 2):
            beside = all((a.queue, a.loops) == (b.queue, b.loops) for a, b in ((fill, writer), (drain, reader)))
            if beside and self._kernel.graph.has_edge(fill.name, drain.name):
                if any(each.primitive.hold(each, 1) != 1 for each in (drain, reader)):
                    break
                # On a trip that skips the fill, the drain runs ahead. On one that skips the writer, reads overlap it.
                reads = self.busy[reader.name] + where(self._ever_skipped(fill), 0, self.busy[drain.name])
                waited = self.busy[fill.name] + where(self._ever_skipped(writer), 0, maximum(reads, throttled))
                return maximum(throttled, where(self._ever_skipped(reader), 0, waited))
        return throttled

    def _ever_skipped(self, *stages: Stage) -> Term:
        return maximum(*(skip for each in stages for skip in self._kernel.derived(reuse)[each.name].skipped.values()))

    def _at(self, end: str) -> Callable[[Term], Term]:
        """A function that puts in the sizes of the "first" or "last" tile of core 0."""
        sizes: dict[Expr, Term] = {each: at_end(each, end) for loop in self._dealt for each in (loop.size, loop.index)}
        for loop in dict.fromkeys(loop for stage in self._stages for loop in stage.loops):
            extent = substituter(sizes)(loop.extent)
            last = maximum(1, extent - (ceildiv(extent, loop.step) - 1) * loop.step)
            sizes[loop.size] = minimum(extent, loop.step) if end == "first" else last
        return substituter(sizes)

    def _heads(self) -> dict[str, Term]:
        """The earliest start of each stage, from scheduling only the first run of every stage."""
        free: dict[tuple[str, str], Term] = {}
        ready: dict[str, Term] = {}
        heads = {}
        for stage in self._stages:
            waits = [free.get(queue) for queue in (stage.queue, (stage.core, "SCALAR"))]
            waits += [ready.get(view.name) for view in stage.reads]
            heads[stage.name] = maximum(*([wait for wait in waits if wait is not None] or [0]))
            if _sure(stage):
                free[stage.queue] = heads[stage.name] + self._first(self._kernel.durations[stage.name])
                ready |= {view.name: free[stage.queue] + stage.primitive.latency(stage) for view in stage.writes}
        return heads

    def _tails(self) -> dict[str, Term]:
        """The least time from the end of each stage's last run to the end of the phase."""
        kernel, last = self._kernel, self._at("last")
        sure = {stage.name: stage for stage in self._stages if _sure(stage)}
        tails: dict[str, Term] = {}
        fed: dict[str, list[Stage]] = {}  # the stages further in that cannot run before this one
        for stage in self._stages[::-1]:
            edges = kernel.graph.succ[stage.name].items() if stage.name in sure else ()
            after = [sure[name] for name, edge in edges if name in sure and edge["buffer"] in kernel.buffers]
            depth = len(stage.loops)
            inside = [each for each in after if each.loops[:depth] == stage.loops]
            fed[stage.name] = list({s.name: s for each in inside for s in (each, *fed[each.name])}.values())
            chains = [last(kernel.durations[each.name]) + tails[each.name] for each in after]
            chains += [
                last(self._sums.within(kernel.durations[each.name], each.loops[depth:])) + tails[each.name]
                for each in fed[stage.name]
                if len(each.loops) > depth and self._always(each)
            ]
            tails[stage.name] = stage.primitive.latency(stage) + maximum(*chains) if chains else 0
        return tails
