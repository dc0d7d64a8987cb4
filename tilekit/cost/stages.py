"""What each stage of a program costs, and what a kernel costs beside its stages."""

from __future__ import annotations

from typing import NamedTuple

from tilekit.cost.copies import copy_us
from tilekit.cost.parameters import cycles_us, parameter
from tilekit.cost.vector import vector_us
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import per_block
from tilekit.kernel.expr import Term, ceildiv, maximum, total, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import CORES, Stage
from tilekit.kernel.primitives import PRIMITIVES, Issue, MergeLoad, Mmad, ReadTiling

BARRIER_US = parameter("barrier_us") + parameter("barrier_core_us") * CORES


class StageCost(NamedTuple):
    """One run of a stage, in microseconds."""

    duration: Term  # on its pipe. Vector cores run side by side, but a cube's pipe serves them in turn
    one_sub_core: Term  # for one vector core's share of the tile
    latency: Term  # from its end until its result can be read
    hold: Term  # the share of its duration for which its operands may not be overwritten
    limits: tuple[Term, ...]  # `duration` is at least each of these, which are simpler to sum


def stage_costs(kernel: Kernel) -> dict[str, StageCost]:
    """The cost of every stage."""
    costs = {}
    for stage in kernel.stages:
        limits = _transfer_us(kernel, stage) if stage.primitive.transfers else (_duration(kernel, stage),)
        own = maximum(*limits)
        latency: Term = 0 if stage.gm_view is None else parameter("gm_latency_us")
        if any(flag.kind == "ready" and flag.source.core != flag.target.core for flag in stage.sets):
            latency += parameter("cross_core_us")
        # With the unit flag the cube refills each block of L0C as soon as FixPipe has drained it.
        hold = 1 - getattr(stage.primitive, "unit_flag", 0)
        costs[stage.name] = StageCost(
            _on_pipe(kernel, stage, own), own, latency, hold, tuple(_on_pipe(kernel, stage, each) for each in limits)
        )
    return costs


def moved_bytes(kernel: Kernel) -> dict[str, Term]:
    """The bytes that one run of each stage moves, on all of a unit's vector cores together."""
    return {stage.name: total(kernel.by_sub_core(stage, stage.bytes)) for stage in kernel.stages}


def _on_pipe(kernel: Kernel, stage: Stage, time_us: Term) -> Term:
    each = kernel.by_sub_core(stage, time_us)
    return each[0] if stage.core == "vector" else total(each)


def _transfer_us(kernel: Kernel, stage: Stage) -> tuple[Term, ...]:
    round_trips = 2 * isinstance(stage.primitive, MergeLoad)  # in which a merge finds its two cursors
    return tuple(limit + round_trips * parameter("gm_latency_us") for limit in copy_us(kernel, stage))


def _duration(kernel: Kernel, stage: Stage) -> Term:
    primitive = stage.primitive
    if type(primitive) not in PRIMITIVES:
        return cycles_us(primitive.cycles(stage))
    if isinstance(primitive, Mmad):
        (rows, depth), cols, dtype = stage.reads[0].tile, stage.reads[1].tile[1], stage.reads[0].dtype
        fractals = ceildiv(rows, FRACTAL) * ceildiv(cols, FRACTAL) * ceildiv(depth, per_block(dtype))
        each = FRACTAL * FRACTAL * per_block(dtype) / parameter(f"macs_{cube_rate(stage)}")
        return cycles_us(parameter("mmad_cycles")) + fractals * cycles_us(each)
    if isinstance(primitive, Issue):
        return cycles_us(parameter("issue_cycles") + where(primitive.constant, 0, parameter("runtime_issue_cycles")))
    if isinstance(primitive, ReadTiling):
        mixed = len({each.core for each in kernel.stages}) > 1
        queues_us = mixed * (parameter("mixed_setup_us") + parameter("mixed_core_us") * CORES)
        return where(primitive.constant, 0, parameter("read_tiling_us") + queues_us)
    return vector_us(stage, stage.code, getattr(primitive, "passes", 1)) if stage.code else 0


def cube_rate(stage: Stage) -> str:
    """The entry of a chip's `macs` that an mmad runs at."""
    return "hf32" if getattr(stage.primitive, "mode", "") == "hf32" else stage.reads[0].dtype


def launch_us(kernel: Kernel) -> Term:
    """The time before any stage starts: the launch itself, and fetching the kernel's vector code."""
    code = {stage.primitive: len(stage.code) for stage in kernel.stages if stage.pipe == "VECTOR" and not stage.path}
    started = parameter("launch_core_us") * CORES
    cold = parameter("cold_launch_us") * (1 - maximum(var("l2.warm"), var("l2.dirty")))
    return parameter("launch_us") + started + cold + parameter("fetch_us") * sum(code.values())


def overheads_us(kernel: Kernel) -> Term:
    """The launch, and the barriers between phases."""
    return kernel.derived(launch_us) + (total(phase.repeat for phase in kernel.phases) - 1) * BARRIER_US
