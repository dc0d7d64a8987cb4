"""Lookahead: the last stages of a loop run some trips behind the first, so that cube and vector overlap.

No stage is duplicated. The loop makes further rounds, in which only one of its two parts runs, so every count and sum
stays as it was. A tile that passes from the early part to the late one waits in further copies of its buffer.
"""

from __future__ import annotations

import dataclasses

from tilekit.errors import TilekitError
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage
from tilekit.kernel.transforms import Lookahead


def look_ahead(kernel: Kernel, asked: Lookahead) -> Kernel:
    """The kernel with these stages `late`."""
    inside = [stage for stage in kernel.stages if asked.loop in (loop.name for loop in stage.loops)]
    names = tuple(stage.name for stage in inside)
    nested = any(loop.lookahead != 0 for stage in inside for loop in stage.loops)
    if not asked.stages or names[-len(asked.stages) :] != asked.stages or names == asked.stages or nested:
        raise TilekitError("lookahead() holds the last stages of a loop, but not all, and does not nest in another.")
    kernel = kernel.with_loop(asked.loop, lambda loop: dataclasses.replace(loop, lookahead=asked.trips))
    kernel = kernel.replace([dataclasses.replace(s, late=s.late or s.name in asked.stages) for s in kernel.stages])
    own = [stage for stage in kernel.stages if stage.name in names]
    early, late = ([stage for stage in own if stage.late == is_late] for is_late in (False, True))
    waiting, written_late = _taken_over(late, early), {view.name for stage in late for view in stage.writes}
    if wrong := _taken_over(early, late) | (waiting & written_late) | (waiting & kernel.tensors.keys()):
        raise TilekitError(
            f"{min(wrong)!r} is used both inside lookahead() and before it. Only buffers pass between the two, "
            "written before it and read inside."
        )
    deeper = [
        dataclasses.replace(buffer, copies=buffer.copies + asked.trips) if buffer.name in waiting else buffer
        for buffer in kernel.buffers.values()
    ]
    return kernel.replace(buffers=tuple(deeper))


def carried(kernel: Kernel) -> frozenset[str]:
    """The buffers in which tiles wait for the late part of a loop."""
    found: set[str] = set()
    for loop in {loop for stage in kernel.stages for loop in stage.loops if loop.lookahead != 0}:
        own = [stage for stage in kernel.stages if loop in stage.loops]
        found |= _taken_over([stage for stage in own if stage.late], [stage for stage in own if not stage.late])
    return frozenset(found)


def _taken_over(readers: list[Stage], writers: list[Stage]) -> set[str]:
    """What `writers` write and `readers` read, without having written it first."""
    unwritten = {view.name for stage in writers for view in stage.writes}
    found: set[str] = set()
    for stage in readers:
        found |= unwritten & {view.name for view in stage.reads}
        unwritten -= {view.name for view in stage.writes}
    return found
