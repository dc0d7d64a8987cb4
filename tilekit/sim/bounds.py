"""Lower bounds on the time of one phase, which the proven gap rests on. Each lemma has its argument beside it.

All are about one core, which must finish: core 0, which has the most work, unless a lemma says otherwise.
``tests/core/test_bounds.py`` holds each one below the schedule.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from tilekit.cost.stages import stage_costs
from tilekit.kernel.expr import Expr, Term, ceildiv, maximum, minimum, substituter, total, where
from tilekit.kernel.graph import Kernel, dataflow
from tilekit.kernel.ir import Queue, Stage
from tilekit.kernel.primitives import Marker
from tilekit.lowering.dealing import at_end, dealt
from tilekit.lowering.hoist import reuse
from tilekit.sim.sums import Sums


class PhaseBounds:
    """The lemmas for one phase, each as an expression."""

    def __init__(self, kernel: Kernel, phase: int, sums: Sums) -> None:
        self._kernel, self._sums, self._costs = kernel, sums, kernel.derived(stage_costs)
        self._phase = phase
        self._dealt, self._edges = kernel.phases[phase].dealt, kernel.derived(dataflow)
        self._stages = [stage for stage in kernel.stages_of(phase) if not isinstance(stage.primitive, Marker)]
        self._busy = {
            stage: self._summed(stage, functools.partial(sums.on_first_core, stage)) for stage in self._stages
        }
        self._queues: dict[Queue, list[Stage]] = {}
        for stage in self._stages:
            self._queues.setdefault(stage.queue, []).append(stage)
        self.busy_by_queue = {queue: total(map(self._busy.__getitem__, own)) for queue, own in self._queues.items()}
        self._first = self._at("first")
        self._head, self._tail = self._heads(), self._tails()

    def all(self) -> list[Term]:
        return [
            bound
            for lemma in (self.queue_work, self.smallest_job, self.mean_core, self.turnover)
            for bound in lemma()
            if bound != 0
        ]

    def queue_work(self) -> list[Term]:
        """A queue runs its stages one at a time, after its first can start and before what must follow its last."""
        bounds = []
        for queue, stages in self._queues.items():
            work, certain = self.busy_by_queue[queue], [stage.certain() for stage in stages]
            if any(certain):
                last = max((number for number, stage in enumerate(stages) if self._every_trip(stage)), default=0)
                head = minimum(*(self._head[stage] for stage in stages[: certain.index(True) + 1]))
                work = head + work + minimum(*(self._tail[stage] for stage in stages[last:]))
            bounds.append(work)
        return bounds

    def smallest_job(self) -> list[Term]:
        """Some core runs the smallest job. Its narrow rows can be slower to load than a full tile's."""
        loads = [[s for s in stages if s.gm_view in s.reads and s.core == "cube"] for stages in self._queues.values()]
        return [total(self._summed(s, functools.partial(self._sums.in_smallest_job, s)) for s in own) for own in loads]

    def mean_core(self) -> list[Term]:
        """Some core loads at least the mean. A thin tail may load as much as a whole tile, and go to any core."""
        loads = [[s for s in stages if s.gm_view in s.reads and s.core == "cube"] for stages in self._queues.values()]
        sums = (total(self._summed(s, functools.partial(self._sums.on_all_cores, s)) for s in own) for own in loads)
        return [each / dealt(self._phase, "active") for each in sums]

    def turnover(self) -> list[Term]:
        """Each fill of a buffer holds one of its copies from its first write to its last read."""
        return [self._turnover(name) for name in self._kernel.buffers]

    def _turnover(self, name: str) -> Term:
        writers = [stage for stage in self._stages if any(view.name == name for view in stage.writes)]
        readers = [s for s in self._stages if s not in writers and any(view.name == name for view in s.reads)]
        if len({stage.queue for stage in writers + readers}) < 2 or not writers or not writers[0].certain():
            return 0
        held = total(self._busy[stage] for stage in writers)
        if len(writers) == 1 and writers[0].fresh and any(reader.certain() for reader in readers):
            held += self._sums.on_first_core(writers[0], self._costs[writers[0].name].latency)
        reading: dict[Queue, Term] = {}
        for stage in readers:
            reading[stage.queue] = reading.get(stage.queue, 0) + self._busy[stage] * self._costs[stage.name].hold
        if readers:
            chained = (maximum(self._back_pressure(writers, r), self._queued_behind(writers, r)) for r in readers)
            held += maximum(*reading.values(), *chained)
        tail = minimum(*(self._tail[stage] for stage in readers or writers))
        return self._head[writers[0]] + held / self._kernel.buffers[name].copies + tail

    def _back_pressure(self, writers: list[Stage], reader: Stage) -> Term:
        """How long fills are held by a reader in an inner loop, which feeds a further stage through a small buffer.

        The reader cannot start its run number ``i`` until the stage that it feeds has ended its run ``i - copies``.
        So from its first read of a fill to its last, that stage does all its work on the fill but `copies` runs.
        """
        kernel, writer, position = self._kernel, writers[0], self._stages.index
        fed = [s for s in self._stages if s.loops == reader.loops and (reader.name, s.name) in self._edges]
        depth, target = len(writer.loops) + 1, reader.writes[0].name if reader.writes else ""
        written_before = all(
            position(w) < position(reader) and w.loops[:depth] != reader.loops[:depth] for w in writers
        )
        one_fill = writer.fresh and not any(other.fresh for other in writers[1:])
        feeds = bool(fed) and reader.fresh and target in kernel.buffers and len(reader.loops) >= depth
        if not (written_before and one_fill and feeds and self._every_trip(fed[0]) and self._in_step(reader, fed[0])):
            return 0
        if any(map(kernel.enumerated, self._dealt)) or self._costs[fed[0].name].hold != 1:
            return 0
        ahead = kernel.buffers[target].copies * self._first(self._duration(fed[0]))
        return where(self._ever_skipped(reader), 0, self._busy[fed[0]] - self._sums.on_first_core(writer, 1) * ahead)

    def _queued_behind(self, writers: list[Stage], reader: Stage) -> Term:
        """How long fills are held while another buffer overtakes them on the same two queues.

        If that buffer is filled after this one and drained before it, then this one's reader is queued behind the
        drain, which waits for the fill. So this fill is held for the other's fill, and then for both reads.
        """
        writer, position = writers[0], self._stages.index
        if len(writers) > 1 or not (writer.fresh and reader.certain()) or writer.queue == reader.queue:
            return 0
        for fill, drain in itertools.combinations(self._stages[position(writer) + 1 : position(reader)], 2):
            beside = all((a.queue, a.loops) == (b.queue, b.loops) for a, b in ((fill, writer), (drain, reader)))
            if beside and (fill.name, drain.name) in self._edges and self._in_step(writer, fill, drain, reader):
                if any(self._costs[stage.name].hold != 1 for stage in (drain, reader)):
                    return 0
                # On a trip that skips the fill, the drain runs ahead. On one that skips the writer, reads overlap it.
                reads = self._busy[reader] + where(self._ever_skipped(fill), 0, self._busy[drain])
                after = where(self._ever_skipped(writer), 0, maximum(reads, self._back_pressure(writers, reader)))
                return where(self._ever_skipped(reader), 0, self._busy[fill] + after)
        return 0

    def _duration(self, stage: Stage) -> Term:
        return self._costs[stage.name].duration

    def _summed(self, stage: Stage, add_up: Callable[[Term], Term]) -> Term:
        """At most the sum of a stage's durations, since a sum of maxima is at least the maximum of the sums."""
        return maximum(*map(add_up, self._costs[stage.name].limits))

    def _in_step(self, *stages: Stage) -> bool:
        """Whether no lookahead comes between these stages."""
        return len({stage.late for stage in stages}) == 1

    def _every_trip(self, stage: Stage) -> bool:
        """Whether it runs on every trip of its loops, so that its last run is in the last of them."""
        return stage.certain() and self._ever_skipped(stage) == 0

    def _ever_skipped(self, stage: Stage) -> Term:
        return maximum(*self._kernel.derived(reuse)[stage.name].skipped.values())

    def _at(self, end: str) -> Callable[[Term], Term]:
        """A function that puts in the sizes of the "first" or "last" tile of core 0."""
        sizes: dict[Expr, Term] = {each: at_end(each, end) for loop in self._dealt for each in (loop.size, loop.index)}
        for loop in dict.fromkeys(loop for stage in self._stages for loop in stage.loops):
            extent = substituter(sizes)(loop.extent)
            last = maximum(1, extent - (ceildiv(extent, loop.step) - 1) * loop.step)
            sizes[loop.size] = minimum(extent, loop.step) if end == "first" else last
        return substituter(sizes)

    def _heads(self) -> dict[Stage, Term]:
        """The earliest start of each stage. First runs keep program order, so scheduling only those is optimistic."""
        free: dict[Queue, Term] = {}
        ready: dict[str, Term] = {}
        heads = {}
        for stage in self._stages:
            waits = [free.get(queue) for queue in (stage.queue, Queue(stage.core, "SCALAR"))]
            waits += [ready.get(view.name) for view in stage.reads if view.name in self._kernel.buffers]
            heads[stage] = maximum(*([wait for wait in waits if wait is not None] or [0]))
            if stage.certain():
                free[stage.queue] = heads[stage] + self._first(self._duration(stage))
                ready |= {view.name: free[stage.queue] + self._costs[stage.name].latency for view in stage.writes}
        return heads

    def _tails(self) -> dict[Stage, Term]:
        """The least time from the end of each stage's last run to the end of the phase: all that reads its result."""
        last, certain = self._at("last"), [stage for stage in self._stages if stage.certain()]
        tails: dict[Stage, Term] = {}
        fed: dict[Stage, list[Stage]] = {}  # the stages further in that cannot run before this one
        for stage in self._stages[::-1]:
            after = [
                s for s in certain if self._edges.get((stage.name, s.name)) in self._kernel.buffers
            ] * stage.certain()
            depth = len(stage.loops)
            inside = [each for each in after if each.loops[:depth] == stage.loops]
            fed[stage] = list(dict.fromkeys(further for each in inside for further in (each, *fed[each])))
            chains = [last(self._duration(each)) + tails[each] for each in after]
            chains += [
                last(self._summed(each, functools.partial(self._sums.within, loops=each.loops[depth:]))) + tails[each]
                for each in fed[stage]
                if len(each.loops) > depth and self._every_trip(each)
            ]
            latency = self._costs[stage.name].latency if all(e.queue != stage.queue for e in after) else 0
            tails[stage] = latency + maximum(*chains) if chains else 0
        return tails
