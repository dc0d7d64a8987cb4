"""Whether the difference between two plans survives what the timings leave open about the chip."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilekit.cost.parameters import parameter
from tilekit.errors import TilekitError
from tilekit.hardware.isa import data_file, family
from tilekit.kernel.ir import name_of
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.schedule import scheduled_us, with_shared_rates
from tilekit.study.fitting import bounds

_GAP_RATIOS = (0.5, 1.25)  # to `kernel_gap_us`, of the gaps that the published steps give one by one


class Comparison(NamedTuple):
    """A predicted speed-up, and its range over refits of the timing parameters."""

    speedup: float
    low: float
    high: float
    gap: float
    same_l2_state: bool

    @property
    def survives(self) -> bool:
        """Whether the same plan is faster in every refit, by more than the searches' gap."""
        return self.low > 1 + self.gap or self.high < 1 / (1 + self.gap)

    def __repr__(self) -> str:
        verdict = "survives their uncertainty" if self.survives else "does not survive their uncertainty"
        if not self.survives and not self.low <= 1 <= self.high:
            verdict = f"does not survive the searches' gap of {self.gap:.2%}"
        caution = " The plans start from different states of L2. For a like start, solve with the other's l2_state."
        return (
            f"Predicted speed-up {self.speedup:.3f} ({self.low:.3f} to {self.high:.3f} over refits of the timing "
            f"parameters): the difference {verdict}.{'' if self.same_l2_state else caution}"
        )


def compare(baseline: Plan | ModelPlan, other: Plan | ModelPlan) -> Comparison:
    """How much faster `other` is than `baseline`, and whether the fitted parameters are certain enough to tell.

    Both plans keep their tilings, and are timed under each of 20 refits to the published timings, resampled. An error
    that the two share cancels. One in the model's equations is not covered: for that, see ``plan.interval_us``.

    Returns
    -------
    Comparison
        ``speedup``, its ``low`` and ``high`` over the refits, the larger ``gap`` of the two searches, ``survives``,
        and whether they start from the ``same_l2_state``, which a model's kernel and a fresh solve of its op do not.

    Examples
    --------
    >>> import tilekit as tk
    >>> op, chip = tk.ops.gelu(10**8, "float16"), tk.chip("910B1")
    >>> tk.compare(tk.solve(op, chip.replace(hbm_gb_s=900)), tk.solve(op, chip)).survives
    True
    >>> tk.compare(tk.solve(op, chip.replace(l1="256 KiB")), tk.solve(op, chip)).survives
    False
    """
    if not all(isinstance(each, Plan | ModelPlan) for each in (baseline, other)):
        raise TilekitError("compare takes two plans, as tk.solve gives them.")
    first, second = (_times_us(each) for each in (baseline, other))
    if family(baseline.chip.arch)["timing_of"] != family(other.chip.arch)["timing_of"]:
        second = second[:, None]  # their parameters were fitted apart, so any two refits may meet
    speedup = baseline.time_us / other.time_us
    ratios = np.append(first / second, speedup)
    gap, alike = max(baseline.gap, other.gap), baseline.l2_state == other.l2_state
    return Comparison(speedup, float(ratios.min()), float(ratios.max()), gap, alike)


def _times_us(plan: Plan | ModelPlan) -> np.ndarray:
    """Under each refit. The gap between a model's kernels varies too, and its untiled ones stay as they are."""
    draws = data_file("fitted")[family(plan.chip.arch)["timing_of"]]["draws"]
    kernels = [plan] if isinstance(plan, Plan) else list(plan.kernels.values())
    changes: dict[int, np.ndarray] = {}
    for each in kernels:
        if id(each) not in changes:
            changes[id(each)] = np.array([_shifted_us(each, draw) for draw in draws]) - each.time_us
    gaps_us = 0 if isinstance(plan, Plan) else plan.chip.timing["kernel_gap_us"] * max(0, len(plan._launches) - 1)
    idle_us = gaps_us * (np.linspace(*_GAP_RATIOS, len(draws)) - 1)
    return plan.time_us + sum((changes[id(each)] for each in kernels), idle_us)


def _shifted_us(plan: Plan, shifts: Mapping[str, float]) -> float:
    values, limits = plan._setting.values(plan._kernel) | plan._numbers, bounds()
    for name, shift in shifts.items():
        own, (low, high) = plan.chip.timing[name], limits[name]
        values[name_of(parameter(name))] = min(max(own + shift, min(low, own)), max(high, own))
    return scheduled_us(plan._kernel, with_shared_rates(plan._kernel, values))
