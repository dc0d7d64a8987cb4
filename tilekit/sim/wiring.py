"""A program's queues and flags as rows of a state, and its stages as (max, +) steps on those rows.

A row holds a time: when a queue is next free, or when a flag was last set. A flag has a row for each slot of its
buffer, the oldest first, unless only the newest fill is ever waited for.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tilekit.cost.stages import stage_costs
from tilekit.kernel.expr import Term, joint_function
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Flag, Queue, Stage
from tilekit.lowering.lookahead import carried
from tilekit.sim.traces import NEVER, Code

Signal = tuple[str, str, Queue]  # a buffer, a kind of flag and the queue that sets it
_DELAYS = 3  # for each stage: its duration, its latency, and how early it lets go of its operands


def slot_counts(kernel: Kernel, phase: int) -> Callable[[Mapping[str, Any]], tuple[int, ...]]:
    """A function from a tiling to the copies of each flagged buffer in a phase."""
    return joint_function([kernel.buffers[name].copies for name in _flagged(kernel, phase)])


def _flagged(kernel: Kernel, phase: int) -> list[str]:
    return list(dict.fromkeys(flag.buffer for stage in kernel.stages_of(phase) for flag in stage.sets if flag.buffer))


def _delays(kernel: Kernel, stages: tuple[Stage, ...]) -> Callable[[Mapping[str, Any]], tuple[float, ...]]:
    terms: list[Term] = [0]
    for cost in (kernel.derived(stage_costs)[stage.name] for stage in stages):
        terms += [cost.duration, cost.latency, cost.duration * (cost.hold - 1)]
    return joint_function(terms)


class Wiring:
    """The rows of one phase, for one number of copies of each buffer."""

    def __init__(self, kernel: Kernel, phase: int, copies: tuple[int, ...]) -> None:
        self._kernel, self._carried = kernel, kernel.derived(carried)
        stages, counts = kernel.stages_of(phase), dict(zip(_flagged(kernel, phase), copies))
        self.queues = {queue: row for row, queue in enumerate(dict.fromkeys(s.queue for s in stages), NEVER + 1)}
        self.causes = ["", *("scalar" if queue.pipe == "SCALAR" else "" for queue in self.queues)]
        self._signals: dict[Signal, range] = {}
        for flag in dict.fromkeys(flag for stage in stages for flag in stage.sets):
            if flag_signal(flag) not in self._signals:
                slots = counts[flag.buffer] if flag.kind == "free" or flag.buffer in self._carried else 1
                self._signals[flag_signal(flag)] = range(len(self.causes), len(self.causes) + slots)
                self.causes += [{"ready": "data", "free": "slot"}.get(flag.kind, "block") + f":{flag.buffer}"] * slots
        self.rows = len(self.causes)
        self._codes: dict[tuple[Any, ...], Code] = {}

    def _row(self, stage: Stage, flag: Flag, age: int, waiting: bool) -> int:
        """The row of the slot that a stage uses. A fresh one waits for the oldest, which then becomes the newest."""
        rows = self._signals[flag_signal(flag)]
        if waiting and stage.fresh and any(view.name == flag.buffer for view in stage.writes):
            return rows[0]
        return rows[-1 - (age if stage.late and flag.buffer in self._carried else 0)]

    def waits(self, stage: Stage, age: int) -> list[int]:
        """The rows that a stage waits for, its own queue first."""
        issuer = self.queues.get(Queue(stage.core, "SCALAR"), NEVER)
        flags = (self._row(stage, flag, age, True) for flag in stage.waits if flag_signal(flag) in self._signals)
        return [row for row in dict.fromkeys([self.queues[stage.queue], issuer, *flags]) if row != NEVER]

    def code(self, owner: Any, stages: tuple[Stage, ...], skipped: frozenset[str], age: int) -> Code:
        """The steps of those of these stages that run. `owner` stands for them in the cache."""
        key = (owner, skipped, age)
        if key not in self._codes:
            running = tuple(stage for stage in stages if stage.name not in skipped)
            steps = [
                step for number, stage in enumerate(running) for step in self._steps(stage, 1 + _DELAYS * number, age)
            ]
            delays = self._kernel.derived(_delays, running)
            self._codes[key] = Code(steps, delays, 1 + _DELAYS * len(running))
        return self._codes[key]

    def _steps(self, stage: Stage, duration: int, age: int) -> list[tuple[int, int, int, int]]:
        """Each step is (result, a, delay, b), for ``result = max(a + delay, b)``. Delay number 0 is none."""
        queue, *others = self.waits(stage, age)
        steps = [(queue, row, 0, queue) for row in others] + [(queue, queue, duration, NEVER)]
        for name in (view.name for view in stage.writes if stage.fresh):
            for rows in (rows for (buffer, *_), rows in self._signals.items() if buffer == name):
                steps += [(older, newer, 0, NEVER) for older, newer in zip(rows, rows[1:])]
        for flag in {flag_signal(flag): flag for flag in stage.sets}.values():
            row = self._row(stage, flag, age, False)
            steps.append((row, queue, {"ready": duration + 1, "free": duration + 2}.get(flag.kind, 0), NEVER))
        return steps


def flag_signal(flag: Flag) -> Signal:
    return flag.buffer, flag.kind, flag.source
