"""A model's plan at a glance: its kernels grouped across layers, and what its time rests on."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, NamedTuple

from tilekit.errors import unknown
from tilekit.hardware.sizes import size_text
from tilekit.model.launches import any_layer, common_name
from tilekit.model.node import COLLECTIVES
from tilekit.sim.plan import Plan

if TYPE_CHECKING:
    from tilekit.model.plan import ModelPlan

GROUPINGS = ("kind", "layer", "kernel")
_LINES = 40


class Group(NamedTuple):
    """The kernels with one name and op in every layer. `time_us` is their sum."""

    name: str
    op: str
    kind: str
    plan: Plan | None
    modelled: bool
    count: int  # type: ignore[assignment]
    time_us: float

    @property
    def about(self) -> str:
        return self.op if self.modelled else f"{self.op} (not modelled: costed by its bytes and arithmetic)"


def groups(plan: ModelPlan) -> list[Group]:
    """In the order in which they first run."""
    found: dict[tuple[str, str], Group] = {}
    for name, node in plan.graph.nodes(data=True):
        key = any_layer(name), node["op"]
        if seen := found.get(key):
            found[key] = seen._replace(
                name=common_name(seen.name, name), count=seen.count + 1, time_us=seen.time_us + node["time_us"]
            )
        else:
            found[key] = Group(
                name, node["op"], node["kind"], plan.kernels.get(name), node["modelled"], 1, node["time_us"]
            )
    return list(found.values())


def shares(plan: ModelPlan, by: str) -> dict[str, float]:
    """Of the time. Layers come in order, and kinds and kernels the largest first."""
    if by not in GROUPINGS:
        raise unknown("grouping", by, GROUPINGS)
    totals: dict[str, float] = collections.defaultdict(float)
    for name, node in plan.graph.nodes(data=True):
        totals[any_layer(name) if by == "kernel" else node[by]] += node["time_us"] / plan.time_us
    return dict(totals if by == "layer" else sorted(totals.items(), key=lambda each: -each[1]))


def misfit(plan: ModelPlan) -> str:
    """What to say if the weights and caches do not fit the chip's memory."""
    if plan.fits:
        return ""
    return (
        f"The model's weights, caches and inputs take {size_text(plan.resident_bytes)}, and {plan.chip} has "
        f"{size_text(plan.chip.memory['GM'])}. Its time is predicted as if they fitted. Shard it with tp or ep, "
        "quantise it, or lower the batch or the context."
    )


def assumptions(plan: ModelPlan) -> list[str]:
    """Sentences for a methods paragraph."""
    ops, figures = {plan.model._nodes[each.root].op for each in plan._launches}, plan.chip.timing
    said = [
        "A model's kernels run one after another, each from the state of L2 that the earlier ones leave, and with "
        f"{figures['kernel_gap_us']:g} µs between them.",
        "Its interval is the sum of theirs, as if their errors moved together.",
    ]
    if "grouped_matmul" in ops:
        said.append("Tokens are taken to pick their experts uniformly at random.")
    if ops.intersection(COLLECTIVES):
        said.append(
            f"Collectives are priced by formula, on links of {figures['link_gb_s']:g} GB/s, and overlap no computation."
        )
    return said + ["Weights and caches that exceed the chip's memory are timed as if they fitted."] * (not plan.fits)


def text(plan: ModelPlan) -> str:
    count, found, (low, high) = len(plan._launches), groups(plan), plan.interval_us
    lines = [
        f"Plan for {plan.model.name or 'a model'}, in {count:,} kernel{'s' * (count != 1)}, on {plan.chip}",
        f"  predicted time {plan.time_us:,.2f} µs (90% interval {low:,.2f} to {high:,.2f}; "
        f"evidence: {plan.evidence}; gap {plan.gap:.2%})",
        *([f"  {misfit(plan)}"] if not plan.fits else []),
    ]
    if len(found) < count or count > _LINES:
        lines.append("  " + ", ".join(f"{kind} {share:.1%}" for kind, share in shares(plan, "kind").items()))
    slowest = {id(each) for each in sorted(found, key=lambda each: -each.time_us)[:_LINES]}
    shown = [each for each in found if id(each) in slowest]
    width, repeats = max((len(each.name) for each in shown), default=0), max((each.count for each in shown), default=1)
    for each in shown:
        times = f"{each.count:>{len(str(repeats)) + 2}} ×" * (repeats > 1)
        lines.append(f"  {each.name:<{width}}{times}{each.time_us / each.count:>12,.2f} µs  {each.about}")
    if rest := [each for each in found if id(each) not in slowest]:
        lines.append(
            f"  and {sum(each.count for each in rest):,} more, in {sum(each.time_us for each in rest):,.2f} µs"
        )
    return "\n".join(lines)
