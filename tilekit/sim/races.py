"""Whether a program's flags really order every two uses of a slot, as it executes.

Stages run here in program order, which hides a missing wait. So each queue carries a vector clock: how many stages of
each queue are known to have ended. Only flags pass that knowledge on, as on the chip.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilekit.errors import TilekitError
from tilekit.kernel.ir import Stage

Use = tuple[int, int, Stage]  # a queue, the count of its stages that had ended with this one, and the stage


class Clocks:
    """What each queue of one unit knows of the others."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._number = {queue: number for number, queue in enumerate(dict.fromkeys(stage.queue for stage in stages))}
        self._clocks = [[0] * len(self._number) for _ in self._number]
        self._flags: dict[tuple[object, int], list[int]] = {}
        self._written: dict[tuple[str, int], Use] = {}
        self._read: dict[tuple[str, int], dict[int, Use]] = {}

    def run(self, stage: Stage, slots: Mapping[str, int]) -> None:
        """Note one run of a stage, which uses these slots of its buffers."""
        queue = self._number[stage.queue]
        clock = self._clocks[queue]
        for flag in stage.waits:
            if (known := self._flags.get((flag, slots.get(flag.buffer, 0)))) is not None:
                clock[:] = map(max, clock, known)
        clock[queue] += 1
        use = queue, clock[queue], stage
        for view in stage.reads:
            if view.name in slots:
                place = view.name, slots[view.name]
                self._follow(stage, clock, "reads", view.name, "written", self._written.get(place))
                self._read.setdefault(place, {})[queue] = use
        for view in stage.writes:
            if view.name in slots:
                place = view.name, slots[view.name]
                self._follow(stage, clock, "overwrites", view.name, "written", self._written.get(place))
                for earlier in self._read.pop(place, {}).values():
                    self._follow(stage, clock, "overwrites", view.name, "read", earlier)
                self._written[place] = use
        for flag in stage.sets:
            self._flags[flag, slots.get(flag.buffer, 0)] = clock.copy()

    def _follow(self, stage: Stage, clock: list[int], verb: str, name: str, done: str, earlier: Use | None) -> None:
        if earlier is not None and clock[earlier[0]] < earlier[1]:
            other = earlier[2]
            raise TilekitError(
                f"A race: stage {stage.name!r} on {stage.pipe} {verb} {name!r}, but no flag makes it wait until "
                f"{other.name!r} on {other.pipe} has {done} it."
            )
