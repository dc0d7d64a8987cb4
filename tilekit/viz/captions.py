"""What figures say of their subject, and of how far to trust their times."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.sizes import size_text
from tilekit.model import running
from tilekit.model.model import Model
from tilekit.model.node import VIEWS
from tilekit.model.plan import ModelPlan
from tilekit.sim import results
from tilekit.sim.plan import Plan

_OPS_NAMED = 3
_DIFFERENCES_NAMED = 2


def subject(plan: Plan | ModelPlan) -> str:
    if not isinstance(plan, Plan | ModelPlan):
        raise TilekitError(f"This figure takes a plan, not {plan!r:.60}. Get one from tk.solve(op, chip).")
    return f"{plan.op if isinstance(plan, Plan) else model_title(plan.model)} on {plan.chip}"


def model_title(model: Model) -> str:
    """A model with no name goes by its ops: products first, and then the commonest."""
    if model.name:
        return model.name
    counts = collections.Counter(node.op for node in model._nodes.values() if node.args and node.op not in VIEWS)
    ranked = sorted(counts, key=lambda op: (not re.search("matmul|conv|attention|softmax", op), -counts[op]))
    parts = [f"{counts[op]:,} {op}" for op in ranked[:_OPS_NAMED]]
    if rest := sum(counts[op] for op in ranked[_OPS_NAMED:]):
        parts.append(f"{rest:,} more")
    return f"Model ({', '.join(parts) or 'no ops'})"


def backing(about: Mapping[str, Any]) -> str:
    """The error of a result's times against devices, from its ``attrs``."""
    evidence, archs, families = (re.split("[;,] ", str(about.get(key, ""))) for key in ("evidence", "arch", "family"))
    if set(evidence) <= {"extrapolated", ""}:
        return "extrapolated, error unknown"
    fitted = catalog.data_file("fitted")
    errors = [fitted.get(arch, {}).get("errors", {}).get(family) for arch in archs for family in families]
    percents = sorted({max(1, round(100 * each["median"])) for each in errors if each})
    where = "on sibling chips" if "measured" not in evidence else "against devices"
    span = "–".join(map(str, dict.fromkeys(percents[:1] + percents[-1:])))
    checked = f"median error {span}% {where}" if percents else f"checked {where}"
    return checked + ", partly extrapolated" * ("extrapolated" in evidence)


def joint_backing(several: Sequence[Mapping[str, Any]]) -> str:
    """As `backing`, for the ``attrs`` of several results in one figure."""
    keys = "evidence", "arch", "family"
    return backing({key: "; ".join(str(each.get(key, "")) for each in several) for key in keys})


def plan_backing(plan: Plan | ModelPlan) -> str:
    """With the interval that is meant to hold 90% of device timings."""
    about = backing(results.provenance(plan) if isinstance(plan, Plan) else running.provenance(plan))
    unit, per_unit = _time_unit(plan.time_us)
    decimals = int(plan.interval_us[1] / per_unit < 1000)
    low, high = (f"{end / per_unit:,.{decimals}f}" for end in plan.interval_us)
    return f"90% interval {low} to {high} {unit}; {about.removesuffix(', error unknown')}"


def _time_unit(time_us: float) -> tuple[str, int]:
    return ("ms", 1000) if time_us >= 10_000 else ("µs", 1)


def time_text(time_us: float) -> str:
    unit, per_unit = _time_unit(time_us)
    return f"{time_us / per_unit:,.2f} {unit}"


def prediction(plan: Plan | ModelPlan) -> str:
    return f"predicted {time_text(plan.time_us)} ({plan_backing(plan)})"


def distinct_names(plans: Sequence[Plan]) -> list[str]:
    """Each plan's op or, among plans of one op, what sets it apart: its budget, the state of L2, or its keys."""

    def facts(plan: Plan) -> list[dict[str, str]]:
        setting = {name: f"{name} {size_text(size)}" for name, size in plan._setting.capacity.items()}
        setting["L2"] = f"L2 {plan.l2_state if isinstance(plan.l2_state, str) else 'partly warm'}"
        return [setting, {key: f"{key}={each}" for key, each in plan.tiling.items()}]

    names = []
    for plan in plans:
        own, rivals = facts(plan), [facts(other) for other in plans if other.op.name == plan.op.name]
        said = [text for key, text in own[0].items() if any(other[0][key] != text for other in rivals)]
        twins = [other[1] for other in rivals if other[0] == own[0]]
        for key, text in own[1].items():  # as many keys as tell it from the rest, and a few more if they differ
            if any(other.get(key) != text for other in twins):
                said.append(text)
                if len(said) >= _DIFFERENCES_NAMED:
                    twins = [other for other in twins if other.get(key) == text]
        names.append(", ".join([plan.op.name] * (len(rivals) < len(plans) or not said) + said))
    return names
