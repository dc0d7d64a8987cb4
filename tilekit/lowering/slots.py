"""Slots: where each new fill of a buffer starts, so that all the writes of one fill land in one of its copies."""

from __future__ import annotations

import dataclasses

from tilekit.errors import TilekitError
from tilekit.kernel.expr import names_in
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage, View
from tilekit.kernel.primitives import Marker
from tilekit.lowering.lookahead import carried


def start_fills(kernel: Kernel) -> Kernel:
    """The kernel with a fresh stage at the start of every fill.

    A write of a whole buffer starts one. So does the first write to it in a job, and later partial writes join that.
    If the first write moves along loops, a marker before those loops takes the slot, as ``AllocTensor`` does.
    """
    stages: list[Stage] = []
    written: set[tuple[int, str]] = set()
    for stage in kernel.stages:
        for view in stage.writes:
            if view.name in kernel.buffers and (stage.phase, view.name) not in written and not stage.fresh:
                walked = [depth for depth, loop in enumerate(stage.loops) if loop.names & names_in(*view.start)]
                if walked or len(stage.writes) > 1:
                    _mark(stages, stage, view, min(walked, default=len(stage.loops)))
                elif all(read.name != view.name for read in stage.reads):
                    stage = dataclasses.replace(stage, fresh=True)
            written.add((stage.phase, view.name))
        stages.append(stage)
    kernel = kernel.replace(stages)
    for name in kernel.derived(carried):
        fills = [stage for stage in stages if stage.fresh and any(view.name == name for view in stage.writes)]
        if len(fills) != 1 or not fills[0].loops or fills[0].loops[-1].lookahead == 0:
            raise TilekitError(f"{name!r} carries a tile into lookahead(), so it must be filled once in each trip.")
    return kernel


def _mark(stages: list[Stage], writer: Stage, view: View, depth: int) -> None:
    position = len(stages)
    while depth < len(writer.loops) and position and writer.loops[depth] in stages[position - 1].loops:
        position -= 1
    rank, loops = len(view.shape), writer.loops[:depth]
    whole = dataclasses.replace(view, start=(0,) * rank, size=view.shape, upper=view.shape, step=(1,) * rank)
    late = writer.late and any(loop.lookahead != 0 for loop in loops)
    place = (writer.phase, loops, writer.pipe, writer.core)
    stages.insert(position, Stage(f"take_{view.name}", Marker(), (), (whole,), *place, late=late))
