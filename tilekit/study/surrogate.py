"""A measured kernel's predicted time as a quick function of the chip's timing figures."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tilekit.kernel.arrays import Evaluator
from tilekit.lowering.dealing import dealing_values
from tilekit.sim.estimate import estimate
from tilekit.sim.plan import Plan
from tilekit.sim.results import simulate
from tilekit.study.measurements import Case


class Surrogate:
    """The least, over the tilings that the solver has found for a case, of the closed-form time.

    Each closed form is scaled to meet the schedule at the figures that its tiling was found under.
    """

    def __init__(self, case: Case) -> None:
        self.case, self.family = case, ""
        self._tilings: dict[object, tuple[Plan, Evaluator, float]] = {}

    def solve(self, timing: Mapping[str, float]) -> Plan:
        """Search again under these figures, and keep the tiling."""
        plan = self.case.with_timing(timing).plan()
        known = Evaluator(plan._setting.values(plan._kernel) | plan._numbers)
        known.values |= dealing_values(plan._kernel, known)
        bound = np.asarray(known.low(plan._kernel.derived(estimate).bound_us)).item()
        self._tilings[plan.tiling] = self._latest = plan, known, plan.time_us / bound
        self._mean_load_share: float | None = None
        self.family = plan._kernel.family
        return plan

    def load_us(self, timing: Mapping[str, np.ndarray]) -> np.ndarray:
        """The mean time that cube cores spend loading L1 under the latest tiling, for each set of figures."""
        plan, known, _ = self._latest
        term = plan._kernel.derived(estimate).l1_load_us
        if self._mean_load_share is None:
            busy = simulate(plan).busy_us.sel(pipe="MTE2")
            self._mean_load_share = float(busy[busy.core_kind == "cube"].mean()) / np.asarray(known.low(term)).item()
        changed = known.changed({f"chip.{name}": column for name, column in timing.items()})
        return self._mean_load_share * changed.low(term) * np.ones_like(next(iter(timing.values())))

    def time_us(self, timing: Mapping[str, np.ndarray]) -> np.ndarray:
        """The time under each of several sets of figures."""
        changed = {f"chip.{name}": column for name, column in timing.items()}
        times = [
            scale * known.changed(changed).low(plan._kernel.derived(estimate).bound_us)
            for plan, known, scale in self._tilings.values()
        ]
        return np.min(np.broadcast_arrays(*times, np.full_like(next(iter(timing.values())), np.inf)), axis=0)
