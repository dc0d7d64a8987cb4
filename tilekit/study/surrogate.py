"""Measured kernels' predicted times as a quick function of the chip's timing parameters.

A kernel's time is the least, over the tilings that the solver has found for it, of the closed-form bound. Each bound
is scaled to meet the schedule at the parameters that its tiling was found under.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilekit.cost.evidence import coverage_of
from tilekit.cost.parameters import parameter
from tilekit.kernel.expr import Term, names_in
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Queue, name_of
from tilekit.lowering.dealing import cutting_terms, deal
from tilekit.sim.estimate import estimate
from tilekit.sim.plan import Plan
from tilekit.sim.results import simulate
from tilekit.sim.tilings import EXACT, Evaluator, Rows, rows_of
from tilekit.study.measurements import Case, Row, is_tiled, positive

_LOADS = Queue("cube", "MTE2")


class _Found(NamedTuple):
    plan: Plan
    times_us: tuple[float, float]  # the schedule's, for `_terms`


class Timed:
    """One measured kernel. A matmul's measured MTE2 time, `load_us`, tells the copies' costs from the rest."""

    def __init__(self, case: Case, measured_us: float, tiled: bool, load_us: float | None = None) -> None:
        self.case, self.measured_us, self.tiled, self.load_us = case, measured_us, tiled, load_us
        self.chip, self.family, self.coverage = case.setting.chip.name, "", ""
        self.found: dict[object, _Found] = {}

    def keep(self, plan: Plan) -> None:
        """Add a tiling, or time a known one anew."""
        load_us = 1.0
        if self.load_us:
            busy = simulate(plan).busy_us.sel(pipe="MTE2")
            load_us = float(busy[busy.core_kind == "cube"].mean())
        self.found[plan.tiling] = _Found(plan, (plan.time_us, load_us))
        self.family, self.coverage = plan._kernel.family, coverage_of(plan._kernel)


def timed(row: Row, case: Case) -> Timed:
    """The row's kernel, with no tiling found yet."""
    loads = row.get("mte2_us") and is_tiled(row) and case.op._family == "matmul"
    return Timed(case, positive(row, "duration_us"), is_tiled(row), positive(row, "mte2_us") if loads else None)


def _terms(kernel: Kernel) -> tuple[Term, Term]:
    """The bound on the time, and core 0's loads to L1."""
    closed = kernel.derived(estimate)
    return closed.bound_us, closed.busy_us.get(_LOADS, 1)


class _Batch:
    """Tilings of one kernel, whose shapes and chips are columns like their keys."""

    def __init__(self, owners: Sequence[int], found: Sequence[_Found]) -> None:
        kernel = found[0].plan._kernel
        values = [each.plan._setting.values(each.plan._kernel) for each in found]
        self.owners, self._terms, self._evaluate = (
            np.array(owners),
            kernel.derived(_terms),
            Evaluator(kernel, values[0]),
        )
        mentioned = names_in(*self._terms, *cutting_terms(kernel))
        self._names = tuple(name for name in values[0] if name in mentioned and not name.endswith(".pinned"))
        self._values = np.array([[each[name] for each in values] for name in self._names], float)
        keys = rows_of(
            kernel, {key: [each.plan._numbers[key] for each in found] for key in kernel.keys}, {}, len(found)
        )
        cuts = self._evaluate(cutting_terms(kernel), keys, extra=(self._names, self._values))
        self._rows = Rows(keys.data, deal(kernel, cuts), np.arange(len(found)))
        closed = self._evaluate(self._terms, self._rows, extra=(self._names, self._values))
        self._scale = np.transpose([each.times_us for each in found]) / closed

    def times_us(self, names: Sequence[str], values: np.ndarray) -> np.ndarray:
        columns = values.shape[2]
        table = np.repeat(self._values[:, :, None], columns, 2)
        for name, own in zip(names, values):
            if name in self._names:
                table[self._names.index(name)] = own[self.owners]
        taken = np.repeat(np.arange(len(self.owners)), columns)
        closed = self._evaluate(self._terms, self._rows, EXACT, taken, (self._names, table.reshape(len(table), -1)))
        return closed.reshape(2, -1, columns) * self._scale[:, :, None]


class Kernels:
    """Some measured kernels, worked out together. `refresh` takes up the tilings found since."""

    def __init__(self, timed: Sequence[Timed]) -> None:
        self._timed = list(timed)
        self.refresh()

    def __iter__(self) -> Iterator[Timed]:
        return iter(self._timed)

    def __len__(self) -> int:
        return len(self._timed)

    def refresh(self) -> None:
        alike: dict[int, list[tuple[int, _Found]]] = {}
        for number, timed in enumerate(self._timed):
            for found in timed.found.values():
                alike.setdefault(id(found.plan._kernel.derived(estimate)), []).append((number, found))
        self._batches = [_Batch(*zip(*members)) for members in alike.values()]

    def times_us(self, names: Sequence[str], values: np.ndarray) -> np.ndarray:
        """Each kernel's time, and its cube cores' mean time loading L1, over (kernel, column).

        `values` has the named parameters over (name, kernel, column).
        """
        variables, best = [name_of(parameter(name)) for name in names], np.full((2, *values.shape[1:]), np.inf)
        for batch in self._batches:
            for owner, times in zip(batch.owners, batch.times_us(variables, values).swapaxes(0, 1)):
                best[:, owner] = np.where(times[0] < best[0, owner], times, best[:, owner])
        return best
