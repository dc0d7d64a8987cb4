"""`explain` and `pareto` for a whole model, both found by solving it again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP, memory_name
from tilekit.model.kernel_solver import KernelSolver
from tilekit.model.lowering import lowered
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan
from tilekit.model.running import provenance
from tilekit.model.summary import groups, shares
from tilekit.sim.report import peaks
from tilekit.sim.results import compulsory_bytes, simulate
from tilekit.sim.setting import Setting, setting_for
from tilekit.solvers.explain import Explanation, limit_sentence

if TYPE_CHECKING:
    import xarray as xr

RESOLUTION = 2**0.5  # between the sizes that are tried
_NOTABLE = 0.005  # a smaller gain is not told


def _peak(plan: ModelPlan, memory: str) -> int:
    distinct = {id(kernel): kernel for kernel in plan.kernels.values()}
    return max((peaks(kernel.buffers)[memory] for kernel in distinct.values()), default=0)


def _doubled(plan: ModelPlan) -> Iterator[tuple[str, Setting]]:
    chip, setting = plan.chip, plan._setting
    changes: dict[str, Any] = {name: {name.lower(): 2 * chip.memory[name]} for name in ON_CHIP if _peak(plan, name)}
    changes["L2"] = {"l2": 2 * chip.memory["L2"]}
    changes["HBM bandwidth"] = {"hbm_gb_s": 2 * chip.hbm_gb_s}
    changes["L2 bandwidth"] = {"l2_gb_s": 2 * chip.l2_gb_s}
    for name, change in changes.items():
        given = {name: 2 * setting.capacity[name]} if setting.budget.get(name) == "given" else {}
        yield name, setting_for(chip.replace(**change), setting.as_budget() | given, setting.l2_state)


def explain(plan: ModelPlan) -> Explanation:
    if not plan._launches:
        raise TilekitError("This model runs no kernel, so there is nothing to explain.")
    kinds = ", ".join(f"{kind} {share:.0%}" for kind, share in shares(plan, "kind").items() if share >= _NOTABLE)
    slowest = max(groups(plan), key=lambda group: group.time_us)
    layers = f" over {slowest.count} layers" * (slowest.count > 1)
    gap_us = plan.chip.timing["kernel_gap_us"]
    idle = gap_us * (len(plan._launches) - 1) / plan.time_us
    lines = [
        f"By kind, the time goes to {kinds}.",
        *[f"That counts a gap of {gap_us:g} µs between kernels, which is {idle:.0%} of the time."] * (idle >= _NOTABLE),
        f"The slowest kernel is {slowest.name}, with {slowest.time_us / plan.time_us:.0%} of the time{layers}.",
        *([limit_sentence(slowest.plan, simulate(slowest.plan))] if slowest.plan else []),
    ]

    def fastest(setting: Setting) -> ModelPlan:
        return lowered(plan.model, KernelSolver(setting, "time", "exact"), plan._fix, plan._fuse)

    best, gains = fastest(plan._setting), {}
    if best.time_us < plan.time_us * 0.99:
        lines.append(f"The fastest tilings take {best.time_us:,.2f} µs, and the gains below are over that.")
    for name, setting in _doubled(plan):
        time_us = fastest(setting).time_us
        gains[name] = max(1.0, best.time_us / time_us)
        if gains[name] - 1 > max(best.gap, _NOTABLE):
            lines.append(f"Doubling {name} would make the model {gains[name]:.2f} times as fast ({time_us:,.2f} µs).")
    if unproven := [name for name, gain in gains.items() if gain - 1 <= max(best.gap, _NOTABLE)]:
        lines.append(f"Doubling {', '.join(unproven)} would gain nothing beyond the search's gap.")
    lines.append(f"These are predictions (evidence: {plan.evidence}), and extrapolated for the doubled chips.")
    explanation = Explanation("\n".join(lines))
    explanation.gains = FrozenDict(gains)
    return explanation


def pareto(model: Model, setting: Setting, memory: str, fix: Mapping[str, Any] | None, objective: str) -> xr.Dataset:
    """Only the kernels that no longer fit are solved again at each size."""
    import xarray as xr

    if objective not in ("time", "traffic"):
        raise unknown("objective", objective, ("time", "traffic"))
    name, solver = memory_name(memory, ON_CHIP), KernelSolver(setting, objective, "exact")
    first = plan = lowered(model, solver, fix, True)
    cost, budget = "time_us" if objective == "time" else "gm_bytes", setting.capacity[name]
    front: list[dict[str, Any]] = []
    while True:
        moved = sum(each.cost.gm_bytes for each in plan._launches)
        row = {"size_bytes": _peak(plan, name), "time_us": plan.time_us, "gm_bytes": moved, "gap": plan.gap}
        front = [row, *(each for each in front if each[cost] < row[cost] * (1 - 1e-9))]
        budget = min(int(row["size_bytes"]) - 1, int(budget / RESOLUTION))
        if budget < 0:
            break
        solver.narrow(name, budget)
        try:
            plan = lowered(model, solver, fix, True)
        except TilekitError:  # some kernel no longer fits
            break
    size = {"units": "B"}
    units = {"size_bytes": size, "gm_bytes": size, "time_us": {"units": "µs"}}
    columns = {key: ("size_bytes", [row[key] for row in front], units.get(key, {})) for key in front[0]}
    floor = sum(compulsory_bytes(each.plan) if each.plan else each.cost.gm_bytes for each in first._launches)
    limits = {"compulsory_bytes": ((), floor, size), "capacity_bytes": ((), setting.capacity[name], size)}
    attrs = provenance(first) | {"memory": name, "objective": objective}
    return xr.Dataset(columns | limits | {"evidence": first.evidence}, attrs=attrs)
