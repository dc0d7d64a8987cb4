"""A measured kernel's predicted time as a quick function of the chip's timing parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilekit.cost.evidence import coverage_of
from tilekit.cost.parameters import parameter
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import Queue, name_of
from tilekit.sim.estimate import estimate
from tilekit.sim.plan import Plan
from tilekit.sim.results import simulate
from tilekit.sim.tilings import EXACT, Evaluator, Rows, rows_of
from tilekit.study.measurements import Case

_LOADS = Queue("cube", "MTE2")


class _Tiling(NamedTuple):
    evaluate: Evaluator
    row: Rows
    terms: tuple[Term, Term]  # the bound on the time, and core 0's loads to L1
    scale: np.ndarray  # from each term to what the schedule gives


class Surrogate:
    """The least, over the tilings that the solver has found for a case, of the closed-form time.

    Each closed form is scaled to meet the schedule at the parameters that its tiling was found under.
    """

    def __init__(self, case: Case, with_loads: bool = False) -> None:
        self.case, self.family, self.coverage, self._with_loads = case, "", "", with_loads
        self._tilings: dict[object, _Tiling] = {}

    def solve(self, timing: Mapping[str, float]) -> Plan:
        """Search again under these parameters, and keep the tiling."""
        plan = self.case.with_timing(timing).plan()
        kernel, closed = plan._kernel, plan._kernel.derived(estimate)
        evaluate, terms = (
            Evaluator(kernel, plan._setting.values(kernel)),
            (closed.bound_us, closed.busy_us.get(_LOADS, 1)),
        )
        row, load_us = evaluate.dealt(rows_of(kernel, plan._numbers, {})), 1.0
        if self._with_loads:
            busy = simulate(plan).busy_us.sel(pipe="MTE2")
            load_us = float(busy[busy.core_kind == "cube"].mean())
        self._tilings[plan.tiling] = _Tiling(
            evaluate, row, terms, np.array([[plan.time_us], [load_us]]) / evaluate(terms, row)
        )
        self.family, self.coverage = kernel.family, coverage_of(kernel)
        return plan

    def times_us(self, names: Sequence[str], values: np.ndarray) -> np.ndarray:
        """The kernel's time, and the cube cores' mean time loading L1, for each column of these parameters' values."""
        extra, taken = (tuple(name_of(parameter(name)) for name in names), values), np.zeros(values.shape[1], np.int64)
        each = np.array(
            [
                scale * evaluate(terms, row, EXACT, taken, extra)
                for evaluate, row, terms, scale in self._tilings.values()
            ]
        )
        return each[each[:, 0].argmin(axis=0), :, np.arange(len(taken))].T
