"""A plan's schedule, summed up as a labelled Dataset."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit._version import __version__
from tilekit.cost.footprints import touched_bytes
from tilekit.cost.stages import moved_bytes, stage_costs
from tilekit.hardware.chip import ON_CHIP, PIPES
from tilekit.kernel.expr import Term, minimum, product, total, value
from tilekit.kernel.graph import Kernel
from tilekit.sim.estimate import estimate
from tilekit.sim.plan import Plan
from tilekit.sim.report import peaks, tiling_text
from tilekit.sim.setting import Setting
from tilekit.sim.tilings import Evaluator

if TYPE_CHECKING:
    import xarray as xr


def describe_run(kernel: Kernel, setting: Setting) -> dict[str, Any]:
    return describe(setting, kernel.name, kernel.family, setting.evidence(kernel))


def describe(setting: Setting, op: str, family: str, evidence: str) -> dict[str, Any]:
    """What a result was predicted under, as text that any file format can hold."""
    chip, state = setting.chip, setting.l2_state
    return {
        "op": op,
        "family": family,
        "chip": chip.name,
        "arch": chip.arch,
        "evidence": evidence,
        "l2_state": state if isinstance(state, str) else tiling_text(state),
        "budget": tiling_text(setting.budget),
        "assumed": ", ".join(chip.assumed),
        "tilekit_version": __version__,
    }


def provenance(plan: Plan) -> dict[str, Any]:
    return describe_run(plan._kernel, plan._setting)


def core_numbers(plan: Plan) -> tuple[list[np.ndarray], list[str]]:
    """The cores of each phase as an array over (unit, side), -1 where a side is unused, and the kind of each core.

    Cube cores are numbered first. Side 0 is a unit's cube core, and the further sides are its vector cores.
    """
    cubes = max((program.cores for program in plan._programs if program.phase.unit == "cube"), default=0)
    numbers = []
    for program in plan._programs:
        units, sub_cores = np.arange(program.cores)[:, None], program.phase.sub_cores
        cube = units if program.phase.unit == "cube" else np.full_like(units, -1)
        used = any(stage.core == "vector" for stage in program.stages)
        numbers.append(np.hstack([cube, cubes + units * sub_cores + np.arange(sub_cores * used)]))
    total = max(int(each.max()) for each in numbers) + 1
    return numbers, ["cube"] * cubes + ["vector"] * (total - cubes)


def _closed_forms(plan: Plan, *terms: Term) -> list[float]:
    return Evaluator(plan._kernel, plan._values).one(terms, plan._numbers)


def gm_bytes(plan: Plan) -> int:
    """The bytes that pass between GM and the cores."""
    return round(_closed_forms(plan, plan._kernel.derived(estimate).gm_bytes)[0])


def compulsory_bytes(plan: Plan) -> int:
    """Every input read, and every output written, once."""
    touched, tensors = plan._kernel.derived(touched_bytes), plan._kernel.tensors
    return sum(value(size, plan._numbers) for name, size in touched.items() if tensors[name].role != "workspace")


def _quantities(kernel: Kernel) -> dict[str, tuple[Term, ...]]:
    """For one run of each stage: its bytes, its arithmetic, and the time that each core spends on it."""
    found = {}
    for stage in kernel.stages:
        cost = kernel.derived(stage_costs)[stage.name]
        has_work = minimum(1, product(size for view in stage.writes for size in view.size))
        times = kernel.by_sub_core(stage, cost.one_sub_core * has_work) if stage.core == "vector" else [cost.duration]
        work = total(kernel.by_sub_core(stage, stage.primitive.flops(stage)))
        found[stage.name] = (kernel.derived(moved_bytes)[stage.name], work, *times)
    return found


def simulate(plan: Plan) -> xr.Dataset:
    """Schedule the plan, and add up what each pipe and path did."""
    import xarray as xr

    kernel, (numbers, kinds) = plan._kernel, core_numbers(plan)
    busy = np.zeros((len(kinds), len(PIPES)))
    traffic = dict.fromkeys(plan.chip.paths, 0.0)
    flops = 0.0
    for program, cores in zip(plan._programs, numbers):
        quantities = kernel.derived(_quantities)
        sums = program.tally(quantities)
        for stage in program.stages:
            totals, side = sums[stage.name] * program.rounds, int(stage.core == "vector")
            busy[cores[:, side : side + totals.shape[1] - 2], PIPES.index(stage.pipe)] += totals[:, 2:]
            flops += totals[:, 1].sum()
            if stage.path:
                traffic[stage.path] += totals[:, 0].sum()
    closed = kernel.derived(estimate)
    bound, hbm = _closed_forms(plan, closed.bound_us, closed.hbm_bytes)
    time, size = {"units": "µs"}, {"units": "B"}
    return xr.Dataset(
        {
            "time_us": ((), plan.time_us, time),
            "low_us": ((), plan.interval_us[0], time),
            "high_us": ((), plan.interval_us[1], time),
            "bound_us": ((), bound, time),
            "busy_us": (("core", "pipe"), busy, time),
            "traffic_bytes": ("path", np.array(list(traffic.values())).round().astype(np.int64), size),
            "hbm_bytes": ((), float(hbm), size),
            "flops": ((), flops, {"units": "FLOP"}),
            "peak_bytes": ("memory", list(peaks(plan.buffers).values()), size),
            "capacity_bytes": ("memory", list(plan._setting.capacity.values()), size),
            "bottleneck": PIPES[busy.max(axis=0).argmax()],
            "evidence": plan.evidence,
        },
        coords={
            "core": np.arange(len(kinds)),
            "core_kind": ("core", kinds),
            "pipe": list(PIPES),
            "path": list(traffic),
            "memory": list(ON_CHIP),
        },
        attrs=provenance(plan),
    )
