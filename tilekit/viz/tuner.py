"""The dashboard with a control for each tiling key."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.kernel.draft import option
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Key
from tilekit.lowering.op import Op
from tilekit.sim import legality
from tilekit.sim.plan import Plan
from tilekit.solvers.explain import limit_sentence
from tilekit.solvers.solve import try_solve
from tilekit.solvers.space import spaces_for
from tilekit.viz import memory, reprs, schedule
from tilekit.viz.breakdown import breakdown
from tilekit.viz.controls import OpPicker, Panel, refusal, row, sized
from tilekit.viz.theme import spec_of

_MAX_EVENTS = 100_000  # above this a timeline would slow the redraw, and the pipes' totals stand in for it


class Tuner(widgets.VBox):
    """`plan` is the plan on show, or None while the tiling does not fit."""

    def __init__(self, op: Op | None, chip: Chip) -> None:
        self.plan: Plan | None = None
        self._pinned: list[Plan] = []
        self._quiet = False
        self._picker = OpPicker(op, "matmul", self._solve)
        chips: dict[str, Any] = {name: name for name in catalog.chip_names()} | {chip.name: chip}
        self._chip = widgets.Dropdown(options=chips, value=chip, description="chip", **sized("220px"))
        self._chip.observe(lambda change: self._solve(), "value")
        actions = {"solve": self._solve, "pin to compare": self._pin, "copy as code": self._show_code}
        self._keys, self._status, self._compared = row(), widgets.HTML(), widgets.HTML()
        self._code = widgets.Textarea(rows=6, layout=widgets.Layout(width="98%", display="none"))
        self._panels = Panel(), Panel(), Panel()
        top = row(self._picker, self._chip, *(_button(*each) for each in actions.items()))
        super().__init__(
            [top, self._keys, self._status, self._compared, self._code, row(*self._panels[:2]), row(self._panels[2])]
        )
        self._solve()

    def _solve(self, variant: str | None = None) -> None:
        try:
            op, self._op_code = self._picker.chosen()
            self._solved: Plan = api.solve(op, self._chip.value, fix={"variant": variant} if variant else None)
        except TilekitError as error:
            self._keys.children = self._keys.children if variant else ()
            return self._show(None, refusal(error))
        plan = self._solved
        self._pinned = [each for each in self._pinned if each.chip == plan.chip]
        variants = widgets.Dropdown(
            options=op.variants(plan.chip), value=plan.tiling["variant"], description="variant", **sized("290px")
        )
        variants.observe(lambda change: self._solve(change["new"]), "value")
        self._controls = {name: _control(plan, key) for name, key in plan._kernel.keys.items()}
        for name, control in self._controls.items():
            control.observe(functools.partial(self._moved, name), "value")
        self._keys.children = [variants, *self._controls.values()]
        self._show(plan)

    def _moved(self, moved: str, change: Any) -> None:
        """The other keys hold still, unless their own limits have moved past them."""
        if self._quiet:
            return
        plan, numbers = self._solved, {}
        for name, key in plan._kernel.keys.items():
            numbers[name] = legality.encode(key, self._controls[name].value)
            if name != moved:
                low, high = (value(end, plan._values | numbers) for end in (key.low, key.high))
                numbers[name] = int(max(low, min(high, numbers[name])))
        tiling = {name: legality.decode(plan._kernel.keys[name], number) for name, number in numbers.items()}
        self._quiet = True
        for name, control in self._controls.items():
            if tiling[name] not in control.options:
                control.options = sorted({*control.options, tiling[name]})
            control.value = tiling[name]
        self._quiet = False
        tiling = {"variant": plan.tiling["variant"], **tiling}
        try:
            if found := try_solve(plan.op, spaces_for(plan.op, plan._setting, tiling), tiling):
                return self._show(found)
            report = api.check(plan.op, plan.chip, tiling)
        except TilekitError as error:
            return self._show(None, refusal(error))
        self._show(
            None, "".join([reprs.paragraph(reprs.bold("This tiling does not fit.")), *reprs.problems(report)]), report
        )

    def _show(self, plan: Plan | None, status: str = "", report: Any = None) -> None:
        self.plan, self._code.layout.display = plan, "none"
        figures = [None if report is None else spec_of(memory.buffers, report), None, None]
        if plan is not None:
            events = sum(program.stage_runs()[0] for program in plan._programs)
            figures = [
                spec_of(memory.buffers, plan),
                spec_of(schedule.roofline, plan, *self._pinned),
                spec_of(schedule.timeline if events <= _MAX_EVENTS else breakdown, plan),
            ]
            for drawn in figures[:2]:
                drawn["layout"]["height"] = 330  # type: ignore[index]
            status = reprs.paragraph(
                "Predicted ",
                reprs.bold(f"{plan.time_us:,.2f} µs"),
                f" (evidence: {plan.evidence}), {plan.time_us / self._solved.time_us:.2f} times the solver's. ",
                limit_sentence(plan, api.simulate(plan)),
            )
        self._status.value = status
        self._compared.value = self._comparison(plan) if plan and self._pinned else ""
        for panel, drawn in zip(self._panels, figures):
            panel.show(drawn)

    def _comparison(self, plan: Plan) -> str:
        rows = [
            [each.op, f"{each.time_us:,.2f} µs", f"{each.time_us / plan.time_us:.2f}×"]
            + [", ".join(f"{key}={own}" for key, own in each.tiling.items() if plan.tiling.get(key) != own) or "none"]
            for each in self._pinned
        ]
        return reprs.table(["pinned", "predicted", "speed-up now", "its differences"], rows)

    def _pin(self) -> None:
        if self.plan is not None:
            self._pinned = [*self._pinned[-5:], self.plan]
            self._show(self.plan)

    def _show_code(self) -> None:
        if self.plan is not None:
            chip = self.plan.chip
            shipped = chip.name in catalog.chip_names() and catalog.named(chip.name) == chip
            where = repr(chip.name) if shipped else "chip"
            call = f"plan = tk.solve({self._op_code}, {where}, fix=tiling)"
            self._code.value = f"import tilekit as tk\n\ntiling = {dict(self.plan.tiling)!r}\n{call}"
            self._code.layout.display = ""


def _button(label: str, action: Callable[[], None]) -> widgets.Button:
    button = widgets.Button(description=label, layout=widgets.Layout(width="auto"))
    button.on_click(lambda _: action())
    return button


def _control(plan: Plan, key: Key) -> widgets.Widget:
    """The values that the search tries and a few more, so that a slider can also be dragged into a misfit."""
    now, look = plan.tiling[key.name], {"description": key.name, **sized("290px")}
    if key.labels:
        return widgets.Dropdown(options=key.labels, value=now, **look)
    at = plan._values | {f"{name}.pinned": 0 for name in plan._numbers}
    low, high = value(key.low, at), value(key.high, at)
    tried = {value(key.value, at | {option(key.name).args[0]: each}) for each in key.options}
    near = {int(now * factor) // key.multiple * key.multiple for factor in (0.25, 0.5, 0.75, 1.5, 2, 4)}
    few = set(range(low, high + 1)) if high - low <= 64 else set()
    options = sorted(
        {now} | {int(each) for each in tried | near | few if low <= each <= high and each % key.multiple == 0}
    )
    look["style"] = {"description_width": "78px"}
    return widgets.SelectionSlider(options=options, value=now, continuous_update=False, **look)
