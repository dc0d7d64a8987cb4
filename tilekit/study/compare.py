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


class Comparison(NamedTuple):
    """A predicted speed-up, and its range over refits of the timing parameters."""

    speedup: float
    low: float
    high: float
    gap: float

    @property
    def survives(self) -> bool:
        """Whether the same plan is faster in every refit, by more than the searches' gap."""
        return self.low > 1 + self.gap or self.high < 1 / (1 + self.gap)

    def __repr__(self) -> str:
        return (
            f"Predicted speed-up {self.speedup:.3f} ({self.low:.3f} to {self.high:.3f} over refits of the timing "
            f"parameters): the difference {'survives' if self.survives else 'does not survive'} their uncertainty."
        )


def compare(baseline: Plan | ModelPlan, other: Plan | ModelPlan) -> Comparison:
    """How much faster `other` is than `baseline`, and whether the fitted parameters are certain enough to tell.

    Both plans keep their tilings, and are timed under each of 20 refits to the published timings, resampled. An error
    that the two share cancels. One in the model's equations is not covered: for that, see ``plan.interval_us``.

    Returns
    -------
    Comparison
        ``speedup``, its ``low`` and ``high`` over the refits, the larger ``gap`` of the two searches, and ``survives``.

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
    return Comparison(speedup, float(ratios.min()), float(ratios.max()), max(baseline.gap, other.gap))


def _times_us(plan: Plan | ModelPlan) -> np.ndarray:
    """Under each refit. A model's time outside its tiled kernels stays as it is."""
    draws = data_file("fitted")[family(plan.chip.arch)["timing_of"]]["draws"]
    kernels = [plan] if isinstance(plan, Plan) else list(plan.kernels.values())
    changes: dict[int, np.ndarray] = {}
    for each in kernels:
        if id(each) not in changes:
            changes[id(each)] = np.array([_shifted_us(each, draw) for draw in draws]) - each.time_us
    return plan.time_us + sum((changes[id(each)] for each in kernels), np.zeros(len(draws)))


def _shifted_us(plan: Plan, shifts: Mapping[str, float]) -> float:
    values, limits = plan._setting.values(plan._kernel) | plan._numbers, bounds()
    for name, shift in shifts.items():
        own, (low, high) = plan.chip.timing[name], limits[name]
        values[name_of(parameter(name))] = min(max(own + shift, min(low, own)), max(high, own))
    return scheduled_us(plan._kernel, with_shared_rates(plan._kernel, values))
