"""Estimate: traffic and a lower bound on the time, as expressions that hold for every tiling at once."""

from __future__ import annotations

from typing import NamedTuple

from tilekit.cost.sharing import sharing
from tilekit.cost.stages import moved_bytes, overheads_us
from tilekit.kernel.expr import Term, maximum, substituter, total, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Queue, name_of
from tilekit.sim.bounds import PhaseBounds
from tilekit.sim.sums import Sums

OVERHEADS = "kernel.overheads_us"  # the variable for the launch and the barriers
_UNEVEN = 2  # so that of tilings which nearly tie, the search tries those with even splits first


class Estimate(NamedTuple):
    """Expressions in the tiling, the chip's parameters and the results of dealing."""

    bound_us: Term
    pressure_us: Term  # of two tilings with one bound, the lower here has more slack, or more even splits
    traffic_bytes: dict[str, Term]
    hbm_bytes: Term
    busy_us: dict[Queue, Term]  # on core 0
    inputs: dict[str, Term]  # what the schedule needs from the whole chip: copy rates and each phase's floor

    @property
    def gm_bytes(self) -> Term:
        return total(size for path, size in self.traffic_bytes.items() if "GM" in path)


def floor_of(phase: int) -> str:
    """The variable for the least time that HBM and L2 allow one round of a phase."""
    return f"phase{phase}.floor_us"


def estimate(kernel: Kernel) -> Estimate:
    """The closed forms for a kernel."""
    sums, each_run = Sums(kernel), kernel.derived(moved_bytes)
    bound: Term = kernel.derived(overheads_us)
    pressure: Term = 0
    hbm: Term = 0
    traffic: dict[str, Term] = {}
    busy: dict[Queue, Term] = {}
    inputs: dict[str, Term] = {OVERHEADS: bound}
    for number, phase in enumerate(kernel.phases):

        def rounds(term: Term, repeat: Term = phase.repeat) -> Term:
            return where(repeat, repeat * term, 0)

        stages = kernel.stages_of(number)
        moved = {stage.name: sums.on_all_cores(stage, each_run[stage.name]) for stage in stages if stage.path}
        for stage in stages:
            if stage.path:
                traffic[stage.path] = traffic.get(stage.path, 0) + rounds(moved[stage.name])
        shared = sharing(kernel, number, moved)
        bounds, with_rates = PhaseBounds(kernel, number, sums), substituter(shared.rates)
        limits = [*map(with_rates, bounds.all()), shared.floor_us]
        for queue, work in bounds.busy_by_queue.items():
            busy[queue] = busy.get(queue, 0) + rounds(with_rates(work))
        bound += rounds(maximum(*limits))
        pressure += rounds(total(limits))
        hbm += rounds(shared.hbm_bytes)
        inputs |= {name_of(name): where(phase.repeat, rate, 0) for name, rate in shared.rates.items()}
        inputs[floor_of(number)] = where(phase.repeat, shared.floor_us, 0)
    loops = [loop for stage in kernel.stages for loop in (*kernel.phases[stage.phase].dealt, *stage.loops)]
    cuts = dict.fromkeys((loop.upper, loop.step) for loop in loops if not loop.groups)
    uneven = total((upper > step) * (upper % step > 0) for upper, step in cuts)
    return Estimate(bound, pressure + _UNEVEN * uneven * bound, traffic, hbm, busy, inputs)
