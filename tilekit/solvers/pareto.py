"""The front of time or traffic against one memory's size."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tilekit.errors import unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import ON_CHIP, memory_name
from tilekit.lowering.op import Op
from tilekit.sim.report import peaks, tiling_text
from tilekit.sim.results import compulsory_bytes, gm_bytes, provenance
from tilekit.sim.setting import L2State, setting_for
from tilekit.solvers.exact import TOLERANCE
from tilekit.solvers.solve import solve, try_solve
from tilekit.solvers.space import spaces_for

if TYPE_CHECKING:
    import xarray as xr

_LEAP = 2**-0.25  # to a smaller size that is tried first, in case the front is flat down to there


def pareto(
    op: Op,
    chip: ChipLike,
    memory: str,
    *,
    fix: Mapping[str, Any] | None = None,
    l2_state: L2State = "cold",
    objective: str = "time",
) -> xr.Dataset:
    """The tilings that no smaller one beats, from one pass down a memory's size.

    The pass starts at the chip's capacity. Each plan answers for every size from its own peak up to its budget,
    so the next budget is just below that peak. No step of more than the search's gap is missed.
    """
    import xarray as xr

    if objective not in ("time", "traffic"):
        raise unknown("objective", objective, ("time", "traffic"))
    name, setting, fix = memory_name(memory, ON_CHIP), setting_for(chip, None, l2_state), fix or {}
    plan: Any = solve(op, setting, fix, objective)
    attrs, floor = provenance(plan) | {"memory": name, "objective": objective}, compulsory_bytes(plan)
    capacity = setting.capacity[name]
    front: list[dict[str, Any]] = []

    def within(budget: int) -> Any:
        smaller = dataclasses.replace(setting, capacity=FrozenDict(setting.capacity | {name: budget}))
        return try_solve(op, spaces_for(op, smaller, fix), fix, objective) if budget >= 0 else None

    def cost_of(plan: Any) -> float:
        return math.inf if plan is None else plan.time_us if objective == "time" else gm_bytes(plan)

    leap: Any = None
    while plan is not None:
        row = {"size_bytes": peaks(plan.buffers)[name], "time_us": plan.time_us, "gm_bytes": gm_bytes(plan)}
        cost = "time_us" if objective == "time" else "gm_bytes"
        front = [each for each in front if each[cost] < row[cost] * (1 - 1e-9)]
        front.insert(0, row | {"gap": plan.gap, "tiling": tiling_text(plan.tiling)})
        peak = int(row["size_bytes"])
        if leap is None or peaks(leap.buffers)[name] >= peak:
            leap = within(min(peak - 1, int(peak * _LEAP)))
        plan = leap if cost_of(leap) <= row[cost] * (1 + TOLERANCE) else within(peak - 1)
    units = {"size_bytes": {"units": "B"}, "gm_bytes": {"units": "B"}, "time_us": {"units": "µs"}}
    columns = {key: ("size_bytes", [row[key] for row in front], units.get(key, {})) for key in front[0]}
    limits = {"compulsory_bytes": ((), floor, {"units": "B"}), "capacity_bytes": ((), capacity, {"units": "B"})}
    return xr.Dataset(columns | limits | {"evidence": attrs["evidence"]}, attrs=attrs)
