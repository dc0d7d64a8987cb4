"""Solves each of a model's distinct kernels once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.model.launches import tiled_cost
from tilekit.model.precision import advice
from tilekit.model.steps import Step
from tilekit.model.work import Cost
from tilekit.sim.plan import Plan
from tilekit.sim.report import peaks
from tilekit.sim.setting import Setting
from tilekit.solvers.solve import Method, solve


class KernelSolver:
    def __init__(self, setting: Setting, objective: str, method: Method) -> None:
        self.setting, self.objective, self.method = setting, objective, method
        self._solved: dict[Any, tuple[Plan, Cost] | TilekitError] = {}

    def __call__(self, step: Step, shares: FrozenDict[float], fix: Mapping[str, Any]) -> tuple[Plan, Cost]:
        """`shares` says how much of each input is in L2."""
        key = step.key, shares, repr(fix)
        if key not in self._solved:
            assert step.op is not None
            setting = dataclasses.replace(self.setting, l2_state=shares or "cold")
            try:
                plan = solve(step.op, setting, fix, self.objective, self.method)
                self._solved[key] = plan, tiled_cost(plan)
            except TilekitError as error:
                self._solved[key] = error
        if isinstance(found := self._solved[key], TilekitError):
            raise TilekitError(f"Kernel {step.scope or step.name}: {found}{advice(found)}")
        return found

    def narrow(self, memory: str, size: int) -> None:
        """Lower one memory's budget. A plan that still fits is still the best."""
        self.setting = dataclasses.replace(self.setting, capacity=FrozenDict(self.setting.capacity | {memory: size}))
        self._solved = {
            key: found
            for key, found in self._solved.items()
            if isinstance(found, TilekitError) or peaks(found[0].buffers)[memory] <= size
        }
