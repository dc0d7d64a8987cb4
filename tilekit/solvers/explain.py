"""What limits a plan, in sentences, and what more hardware would gain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilekit._display import Shown
from tilekit.cost.parameters import reachable_gb_s
from tilekit.cost.stages import launch_us
from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.sizes import size_text
from tilekit.kernel.expr import value
from tilekit.sim.plan import Plan
from tilekit.sim.report import peaks
from tilekit.sim.results import simulate
from tilekit.sim.setting import Setting, setting_for
from tilekit.solvers.solve import solve

_WORK = {
    "MTE2": "loads from GM",
    "MTE1": "copies from L1 to L0",
    "CUBE": "multiplication",
    "FIXPIPE": "results leaving L0C",
    "VECTOR": "vector instructions",
    "MTE3": "stores from UB",
    "SCALAR": "issuing instructions",
}
_SATURATED = 0.85


class Explanation(Shown, str):
    """Sentences, one a line. `gains` maps each thing that was doubled to the predicted speed-up."""

    gains: FrozenDict[float]

    def __repr__(self) -> str:
        return str.__str__(self)


def limit_sentence(plan: Plan, run: Any) -> str:
    """What sets the plan's time, given its `simulate` result."""
    chip, time_us, pipe = plan.chip, plan.time_us, str(run.bottleneck.item())
    launch, busy = value(plan._kernel.derived(launch_us), plan._values), float(run.busy_us.sel(pipe=pipe).max())
    work_us = time_us - launch
    if launch > work_us:
        return f"The launch limits it: {launch:.2f} of its {time_us:.2f} µs pass before any work starts."
    read = sum(int(size) for path, size in zip(run.path.values, run.traffic_bytes.values) if path.startswith("GM"))
    for name, size in (("HBM", float(run.hbm_bytes)), ("L2", read)):
        reachable = reachable_gb_s(chip)[name]
        if pipe not in ("CUBE", "VECTOR") and size / work_us / 1000 > _SATURATED * reachable:
            return (
                f"{name} bandwidth limits it: {size_text(size)} pass at {size / work_us / 1000:,.0f} GB/s, of the "
                f"{reachable:,.0f} GB/s that copies reach. {pipe} is the busiest pipe."
            )
    about = f"{pipe} ({_WORK[pipe]}) is busy for {busy / time_us:.0%} of the time on the busiest core"
    if busy > 0.7 * work_us:
        return f"The {pipe} pipe limits it: {about}."
    single = any(each.copies == 1 for each in plan.buffers)
    cause = "stages wait for one another" + ", as single buffers make them" * single
    return f"No one pipe limits it: {about}, and for the rest {cause}."


def _doubled(plan: Plan) -> Iterator[tuple[str, Setting]]:
    chip, setting = plan.chip, plan._setting
    budget = setting.as_budget()
    for memory, used in peaks(plan.buffers).items():
        if used:
            size: Any = {memory.lower(): 2 * chip.memory[memory]}
            given = {memory: 2 * setting.capacity[memory]} if setting.budget[memory] == "given" else {}
            yield memory, setting_for(chip.replace(**size), budget | given, setting.l2_state)
    changes: dict[str, Any] = {
        "L2": {"l2": 2 * chip.memory["L2"]},
        "HBM bandwidth": {"hbm_gb_s": 2 * chip.hbm_gb_s},
        "L2 bandwidth": {"l2_gb_s": 2 * chip.l2_gb_s},
    }
    for name, change in changes.items():
        yield name, setting_for(chip.replace(**change), budget, setting.l2_state)


def explain(plan: Any) -> Explanation:
    """What limits a plan, and what doubling each memory or bandwidth would gain, found by solving again.

    Keys that were pinned stay pinned. For a model, its slowest kernel is explained.

    Returns
    -------
    str
        One sentence a line. Its ``gains`` maps each change to the predicted speed-up.

    Examples
    --------
    >>> import tilekit as tk
    >>> why = tk.explain(tk.solve(tk.ops.add(2**27, "float16"), "910B1"))
    >>> why.startswith("HBM bandwidth limits it"), max(why.gains, key=why.gains.get)
    (True, 'HBM bandwidth')
    """
    lines = []
    if not isinstance(plan, Plan):
        raise TilekitError(f"Expected a plan with a tiled kernel, not {plan!r:.80}. Get one from tk.solve(op, chip).")
    lines.append(limit_sentence(plan, simulate(plan)))
    best = solve(plan.op, plan._setting, plan._fix)
    if best.time_us < plan.time_us * 0.99:
        lines.append(f"The fastest tiling takes {best.time_us:,.2f} µs, and the gains below are over that.")
    gains, unproven = {}, []
    for name, setting in _doubled(plan):
        better = solve(plan.op, setting, plan._fix)
        gains[name] = max(1.0, best.time_us / better.time_us)
        if gains[name] - 1 > max(best.gap, 0.005):
            lines.append(f"Doubling {name} would make it {gains[name]:.2f} times as fast ({better.time_us:,.2f} µs).")
        else:
            unproven.append(name)
    if unproven:
        lines.append(f"Doubling {', '.join(unproven)} would gain nothing beyond the search's gap.")
    lines.append(f"These are predictions (evidence: {plan.evidence}), and extrapolated for the doubled chips.")
    explanation = Explanation("\n".join(lines))
    explanation.gains = FrozenDict(gains)
    return explanation
