"""The view with a control for each tiling key."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import ipywidgets as widgets

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op
from tilekit.sim.plan import Plan
from tilekit.sim.report import tiling_text
from tilekit.solvers.explain import limit_sentence
from tilekit.viz import memory, plot, schedule
from tilekit.viz.captions import plan_backing, time_text
from tilekit.viz.reprs import bold, paragraph, problems
from tilekit.viz.theme import spec_of
from tilekit.viz.views import tiles
from tilekit.viz.views.controls import (
    View,
    chip_choices,
    chip_code,
    replace_children,
    result,
    row,
    sized,
    solve_code,
)
from tilekit.viz.views.keys import KeyControls
from tilekit.viz.views.picker import OpPicker

_MAX_EVENTS = 100_000  # above this a timeline would slow the redraw, and the pipes' totals stand in for it


class _Pin(NamedTuple):
    """`problem` tells apart ops whose names leave out an option."""

    number: int
    plan: Plan
    problem: object


class Tuner(View):
    """`plan` is the plan on show, or None while the tiling does not fit."""

    def __init__(self, op: Op | None, chip: Chip, start: Plan | None = None) -> None:
        super().__init__()
        self._pins: list[_Pin] = []
        self._problem: object = None
        self._opened: Plan | None = None
        self._picker = OpPicker(op, "matmul")
        self._chip = widgets.Dropdown(options=chip_choices(chip), value=chip, description="chip", **sized("220px"))
        self._variant = widgets.Dropdown(description="variant", **sized("230px"))
        self._on_change(self._solve, *self._picker.controls, self._chip)
        self._on_change(self._solve_variant, self._variant)
        self._groups, self._compared = row(), result(widgets.VBox())
        self._groups.layout.flex = "0 1 auto"
        self._picture = result(widgets.HTML(layout=widgets.Layout(flex="none", width=f"{tiles.WIDTH}px")))
        self.children = [
            row(self._picker, self._chip),
            row(
                self._variant,
                self._button("solve", self._solve),
                self._button("pin to compare", self._pin, busy=False),
                self._code_button(self._as_code),
            ),
            self._code,
            widgets.HBox([self._groups, self._picture], layout=widgets.Layout(grid_gap="8px")),
            self._status,
            self._compared,
            row(*self._panels[:2]),
            row(self._panels[2]),
        ]
        if start is None:
            self.act(self._solve)
        else:
            self.start_from(start)

    def start_from(self, plan: Plan) -> None:
        """Show a plan from elsewhere, such as a model's kernel, under its own state of L2."""

        def show() -> None:
            self._opened = plan
            self._picker.give(plan.op)
            self._chip.options = chip_choices(plan.chip)
            self._chip.value = plan.chip
            self._solve(plan)

        self.act(show)

    def _solve(self, start: Plan | None = None) -> None:
        replace_children(self._groups, ())
        self._variant.options, self._problem = (), None
        self._op, self._op_code = self._picker.chosen()
        opened = self._opened if self._opened and self._opened.op is self._op else None
        self._options: dict[str, Any] = {"l2_state": opened.l2_state} if opened and opened.l2_state != "cold" else {}
        self._problem = self._op if self._op_code == "op" else self._op_code
        self._best: Plan = api.solve(self._op, self._chip.value, **self._options)
        self._variant.options = self._op.variants(self._chip.value)
        self._variant.value = (start or self._best).tiling["variant"]
        self._offer(start or self._best)

    def _solve_variant(self) -> None:
        replace_children(self._groups, ())  # a refused variant has no keys to move
        variant = {"variant": self._variant.value}
        if plan := self._best if variant.items() <= self._best.tiling.items() else self._solved(variant):
            self._offer(plan)

    def _offer(self, plan: Plan) -> None:
        self._keys = keys = KeyControls(plan, lambda moved: self.act(functools.partial(self._move, keys, moved)))
        self._groups.children = keys.groups
        self._show(plan)

    def _move(self, keys: KeyControls, moved: str) -> None:
        tiling, followed = keys.tiling_after(moved)
        if plan := self._solved(tiling):
            self._show(plan)
        if followed:
            changes = ", ".join(f"{name} from {wanted} to {tiling[name]}" for name, wanted in followed.items())
            self._status.value += paragraph(
                f"To stay legal, these followed, and will go back when they can: {changes}."
            )

    def _solved(self, fix: Mapping[str, Any]) -> Plan | None:
        """The plan with these keys. If there is none, the reason is shown."""
        try:
            return api.solve(self._op, self._chip.value, fix=fix, **self._options)
        except TilekitError as error:
            report = api.check(self._op, self._chip.value, fix)
            if report.ok:
                raise error
        verdict = "This tiling does not fit." if len(fix) > 1 else f"No tiling of {fix['variant']} fits."
        self._show_nothing("".join([paragraph(bold(verdict)), *problems(report)]))
        self._panels[0].show(spec_of(memory.buffers, report))
        self._picture.value = tiles.picture(report.buffers, None)
        return None

    def _show_nothing(self, status: str) -> None:
        super()._show_nothing(status)
        self._picture.value = ""
        self._list_pins()

    def _show(self, plan: Plan) -> None:
        status: str = paragraph(
            "Predicted ",
            bold(time_text(plan.time_us)),
            f" ({plan_backing(plan)}), {plan.time_us / self._best.time_us:.2f} times the solver's best. ",
            limit_sentence(plan, api.simulate(plan)),
            " Its inputs start in L2 as they do in the model." * bool(self._options),
        )
        events = sum(count for _, count in plan.graph.nodes(data="count"))
        if events > _MAX_EVENTS:
            stand_in = (
                f"With {events:,} events, the pipes' totals stand in for the timeline. tk.plot.timeline draws it."
            )
            status += paragraph(stand_in)
        self._panels[0].show(spec_of(memory.buffers, plan))
        self._panels[2].show(spec_of(schedule.timeline if events <= _MAX_EVENTS else plot.breakdown, plan))
        self.plan, self._picture.value = plan, tiles.picture(plan.buffers, plan)
        self._draw_comparison()
        self._status.value = status

    def _draw_comparison(self) -> None:
        self._list_pins()
        if self.plan is not None:
            alike = [pin for pin in self._pins if (pin.problem, pin.plan.chip) == (self._problem, self.plan.chip)]
            drawn = spec_of(schedule.roofline, {"now": self.plan} | {f"pin {pin.number}": pin.plan for pin in alike})
            self._panels[1].show(drawn | {"layout": drawn["layout"] | {"height": 347 + 6 * len(alike)}})

    def _list_pins(self) -> None:
        def line(pin: _Pin) -> widgets.Widget:
            plan, against = pin.plan, ""
            if self.plan is not None and pin.problem == self._problem:
                differences = {key: own for key, own in plan.tiling.items() if self.plan.tiling.get(key) != own}
                against = f" Speed-up now: {plan.time_us / self.plan.time_us:.2f}×."
                against += f" It has {tiling_text(differences) or 'the same tiling'}."
            said = paragraph(
                bold(f"pin {pin.number}"), f": {plan.op} on {plan.chip}, predicted {time_text(plan.time_us)}.", against
            )
            remove = self._button("remove", functools.partial(self._unpin, pin.number), busy=False)
            return widgets.HBox([remove, widgets.HTML(said)], layout=widgets.Layout(flex="none"))

        replace_children(self._compared, map(line, self._pins))

    def _pin(self) -> None:
        pinned = [(pin.problem, pin.plan.chip, pin.plan.tiling) for pin in self._pins]
        if self.plan is not None and (self._problem, self.plan.chip, self.plan.tiling) not in pinned:
            self._pins.append(_Pin(max((pin.number for pin in self._pins), default=0) + 1, self.plan, self._problem))
            self._draw_comparison()

    def _unpin(self, number: int) -> None:
        self._pins = [pin for pin in self._pins if pin.number != number]
        self._draw_comparison()

    def _as_code(self) -> str:
        return solve_code(self._op_code, chip_code(self.plan.chip), self.plan.tiling, **self._options)
