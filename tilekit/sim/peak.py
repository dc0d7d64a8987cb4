"""The time that no device could beat, which bounds a plan's interval from below."""

from __future__ import annotations

from tilekit.cost.footprints import touched_bytes
from tilekit.cost.parameters import parameter
from tilekit.cost.stages import cube_rate
from tilekit.kernel.expr import Term, total, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.primitives import Mmad
from tilekit.sim.setting import Setting
from tilekit.sim.sums import Sums
from tilekit.sim.tilings import Evaluator


def _work(kernel: Kernel) -> tuple[Term, Term, Term]:
    """The cycles of one cube at its peak, the bytes of the inputs, and those that earlier kernels left in L2."""
    sums, touched = Sums(kernel), kernel.derived(touched_bytes)
    cycles: Term = 0
    for stage in kernel.stages:
        if isinstance(stage.primitive, Mmad):
            rounds, flops = kernel.phases[stage.phase].repeat, sums.on_all_cores(stage, stage.primitive.flops(stage))
            cycles += where(rounds, rounds * flops / (2 * parameter(f"macs_{cube_rate(stage)}")), 0)
    inputs = {name: size for name, size in touched.items() if kernel.tensors[name].role == "input"}
    return cycles, total(inputs.values()), total(size * var(f"{name}.in_l2") for name, size in inputs.items())


def at_peak_us(kernel: Kernel, setting: Setting, values: dict[str, float], numbers: dict[str, int]) -> float:
    """The longer of the products on all cubes at their peak, and the inputs outside L2 at HBM's nominal rate."""
    chip = setting.chip
    cycles, read, held = Evaluator(kernel, values).one(kernel.derived(_work), numbers)
    held = chip.memory["L2"] if setting.l2_state == "warm" else held
    return float(max(cycles / (chip.cube_cores * chip.clock_mhz), (read - held) / (chip.hbm_gb_s * 1000), 0))
