"""The dashboard of memory against performance, across chips."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.chip import ON_CHIP, Chip
from tilekit.hardware.sizes import size_text
from tilekit.lowering.op import Op, kernels
from tilekit.sim.plan import Plan
from tilekit.solvers.explain import limit_sentence
from tilekit.study.sweep import sweep
from tilekit.viz import curves, memory, reprs
from tilekit.viz.breakdown import breakdown
from tilekit.viz.controls import OpPicker, Panel, refusal, row, sized
from tilekit.viz.theme import SERIES, spec_of


class Sizer(widgets.VBox):
    """`plan` is the first chip's plan at the chosen size, and `sweep` is the Dataset behind the curve."""

    def __init__(self, op: Op | None, chip: Chip) -> None:
        self.plan: Plan | None = None
        self._picker, self._quiet = OpPicker(op, "log_softmax", self._sweep), False
        chips: dict[str, Any] = {name: catalog.named(name) for name in catalog.chip_names()} | {chip.name: chip}
        other = chips["Ascend950PR_9589" if chip.arch != 3510 else "Ascend910B1"]
        self._chips = [
            widgets.Dropdown(options=chips, value=each, description=label, **sized("240px"))
            for label, each in (("chip", chip), ("against", other))
        ]
        self._what = widgets.Dropdown(options=["UB"], description="vary", **sized("160px"))
        self._size = widgets.SelectionSlider(options=[0], description="size", continuous_update=False, **sized("420px"))
        self._status, self._panels = widgets.HTML(), (Panel(), Panel(), Panel())
        rows = [row(self._picker, *self._chips), row(self._what, self._size), self._status]
        super().__init__([*rows, row(self._panels[0]), row(*self._panels[1:])])
        self._sweep()
        for control in (*self._chips, self._what):
            control.observe(lambda change: None if self._quiet else self._sweep(), "value")
        self._size.observe(lambda change: None if self._quiet else self._show(), "value")

    def _sweep(self) -> None:
        self._quiet, self._status.value = True, "Solving at each size…"
        try:
            self._solve_sizes(self._picker.chosen()[0])
        except TilekitError as error:
            self.plan, self._status.value = None, refusal(error)
            for panel in self._panels:
                panel.show(None)
            return
        self._quiet = False
        self._show()

    def _solve_sizes(self, op: Op) -> None:
        chips, before = list(dict.fromkeys(each.value for each in self._chips)), self._what.value
        variants = kernels(op, chips[0])
        offered = [name for name in ON_CHIP if any(each.memory == name for each in variants[0].buffers.values())]
        self._what.options = offered + ["tmp_bytes"] * ("tmp_bytes" in variants[0].keys)
        self._what.value = what = before if before in self._what.options else offered[0]
        largest = max(chip.capacity()["UB" if what == "tmp_bytes" else what] for chip in chips)
        sizes = [size for size in (2**power for power in range(8, 31)) if largest / 128 <= size <= largest]
        self._plans: dict[tuple[str, int], Plan] = {}

        def solved(chip: Chip, **size: int) -> Plan:
            (amount,) = size.values()
            options: Any = {"fix": {what: amount}} if what == "tmp_bytes" else {"budget": {what: amount}}
            return self._plans.setdefault((chip.name, amount), api.solve(op, chip, **options))

        axes: dict[str, Any] = {"chip": chips, what.lower(): sizes}
        self.sweep = sweep(solved, **axes)
        self._curve = spec_of(curves.curve, self.sweep, what.lower(), "time_us", color="chip")
        self._size.options = [(size_text(size), size) for size in sizes]
        self._size.index = len(sizes) * 2 // 3

    def _show(self) -> None:
        size, name = self._size.value, self._chips[0].value.name
        self.plan = plan = self._plans.get((name, size))
        mark = {"type": "line", "x0": size, "x1": size, "y0": 0, "y1": 1, "yref": "paper", "line": {"color": SERIES[3]}}
        layout = self._curve["layout"]
        self._panels[0].show(self._curve | {"layout": layout | {"shapes": [*layout["shapes"], mark]}})
        for panel, draw in zip(self._panels[1:], (memory.buffers, breakdown)):
            panel.show(spec_of(draw, plan) if plan else None)
        if plan is None:
            self._status.value = refusal(self.sweep.reason.sel({"chip": name, self._what.value.lower(): size}).item())
        else:
            self._status.value = reprs.headline(plan) + reprs.paragraph(limit_sentence(plan, api.simulate(plan)))
