"""A saved plan under the installed model."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilekit.files import PathLike
from tilekit.sim.plan import Plan, saved_plan
from tilekit.sim.schedule import scheduled_us
from tilekit.sim.verify import verify
from tilekit.solvers.solve import try_solve
from tilekit.solvers.space import spaces_for


def plan_from(record: Mapping[str, Any], origin: PathLike, primitives: Sequence[type] = ()) -> Plan:
    """The plan with today's time. If that has changed, the saved gap no longer holds, and is proven anew."""
    plan = saved_plan(record, origin, primitives)
    if problems := verify(plan):
        warnings.warn(
            f"The plan in {origin} cannot run on a real {plan.chip}. {problems[0]} Solve its op again.", stacklevel=3
        )
    time_us, gap = scheduled_us(plan._kernel, plan._values), plan.gap
    if not math.isclose(time_us, plan.time_us, rel_tol=1e-9):
        kept = {name: chosen for name, chosen in plan._fix.items() if plan.tiling.get(name) == chosen}
        best = try_solve(plan.op, spaces_for(plan.op, plan._setting, kept), kept)
        gap = max(0.0, time_us * (1 + best.gap) / best.time_us - 1) if best else 0.0
    return dataclasses.replace(plan, time_us=time_us, gap=gap, saved_time_us=plan.time_us)
