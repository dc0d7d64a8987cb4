"""The view of memory against performance, across chips."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP, Chip
from tilekit.hardware.sizes import size_text
from tilekit.lowering.op import Op, kernels
from tilekit.sim.plan import Plan
from tilekit.sim.report import tiling_text
from tilekit.solvers.explain import limit_sentence
from tilekit.study.sweep import sweep
from tilekit.viz import curves, memory, plot
from tilekit.viz.reprs import headline, paragraph
from tilekit.viz.theme import SERIES, spec_of
from tilekit.viz.views.controls import View, chip_choices, chip_code, refusal, row, sized, solve_code
from tilekit.viz.views.picker import OpPicker

_TEMPORARY = "tmp_bytes"
_SPAN = 192  # the largest size over the smallest, at most


class Sizer(View):
    """`plan` is the first chip's plan at the chosen size, and `sweep` is the Dataset behind the curve."""

    def __init__(self, op: Op | None, chip: Chip) -> None:
        super().__init__()
        self.sweep: Any = None
        self._picker, chips = OpPicker(op, "log_softmax"), chip_choices(chip)
        other = chips["Ascend950PR_9589" if chip.arch != 3510 else "Ascend910B1"]
        self._chips = [
            widgets.Dropdown(options=chips, value=each, description=label, **sized("220px"))
            for label, each in (("chip", chip), ("against", other))
        ]
        self._what = widgets.Dropdown(options=["UB"], description="vary", **sized("160px"))
        self._size = widgets.SelectionSlider(options=[0], description="size", continuous_update=False, **sized("420px"))
        self._on_change(self._sweep, *self._picker.controls, *self._chips, self._what)
        self._on_change(self._show, self._size)
        self.children = [
            row(self._picker, self._chips[0]),
            row(self._chips[1], self._what, self._size, self._code_button(self._as_code)),
            self._code,
            self._status,
            row(self._panels[0]),
            row(*self._panels[1:]),
        ]
        self.act(self._sweep)

    def _sweep(self) -> None:
        self.sweep, self._size.disabled = None, True
        op, self._op_code = self._picker.chosen()
        chips = {each.value.name: each.value for each in self._chips}
        what = self._offer_memories(op)
        rooms = {name: chip.capacity()["UB" if what == _TEMPORARY else what] for name, chip in chips.items()}
        room, largest = rooms[self._chips[0].value.name], max(rooms.values())
        sizes = sorted(
            {2**power for power in range(8, 41) if room / _SPAN <= 2**power <= largest} | {*rooms.values()} - {0}
        )
        self._answers: dict[tuple[str, int], Plan | TilekitError] = {}
        for name, chip in chips.items():  # ahead of the sweep, whose progress bar has no place on a page
            for size in sizes:
                self._status.value = paragraph(f"Solving… {len(self._answers)} of {len(chips) * len(sizes)}")
                try:
                    if size > rooms[name]:
                        raise TilekitError(f"{name} has only {size_text(rooms[name])} to give.")
                    self._answers[name, size] = api.solve(op, chip, **self._limit(size))
                except TilekitError as error:
                    self._answers[name, size] = error
        axes: dict[str, Any] = {"chip": list(chips), what.lower(): sizes}
        self.sweep = sweep(self._answer, **axes)
        self._curve = spec_of(curves.curve, self.sweep, what.lower(), "time_us", color="chip")
        self._offer_sizes([size for size in sizes if size <= room])
        self._show()

    def _offer_memories(self, op: Op) -> str:
        variants, before = kernels(op, self._chips[0].value), self._what.value
        used = {buffer.memory for kernel in variants for buffer in kernel.buffers.values()}
        offered = [name for name in ON_CHIP if name in used]
        self._what.options = offered + [_TEMPORARY] * any(_TEMPORARY in kernel.keys for kernel in variants)
        self._what.value = before if before in self._what.options else offered[0]
        return self._what.value

    def _offer_sizes(self, sizes: list[int]) -> None:
        """The slider stays at its size, or as near as it can."""
        before = self._size.value or sizes[len(sizes) * 2 // 3]
        with self._size.hold_sync():
            self._size.options = [(size_text(size), size) for size in sizes]
            self._size.value, self._size.disabled = min(sizes, key=lambda size: abs(size - before)), False

    def _limit(self, size: int) -> dict[str, Any]:
        return {"fix" if self._what.value == _TEMPORARY else "budget": {self._what.value: size}}

    def _answer(self, chip: str, **size: int) -> Plan:
        (amount,) = size.values()
        answer = self._answers[chip, amount]
        if isinstance(answer, TilekitError):
            raise answer
        return answer

    def _show(self) -> None:
        if self.sweep is None:
            return self._sweep()
        size, layout = self._size.value, self._curve["layout"]
        answer = self._answers[self._chips[0].value.name, size]
        if isinstance(answer, TilekitError):
            self._show_nothing(refusal(answer))
        else:
            for panel, draw in zip(self._panels[1:], (memory.buffers, plot.breakdown)):
                panel.show(spec_of(draw, answer))
            limit = paragraph(limit_sentence(answer, api.simulate(answer)))
            tiling = paragraph(tiling_text(answer.tiling), style="font-family:monospace")
            self.plan, self._status.value = answer, headline(answer) + limit + tiling
        mark = {"type": "line", "x0": size, "x1": size, "y0": 0, "y1": 1, "yref": "paper", "line": {"color": SERIES[3]}}
        self._panels[0].show(self._curve | {"layout": layout | {"shapes": [*layout["shapes"], mark]}})

    def _as_code(self) -> str:
        budget = {} if self._what.value == _TEMPORARY else self._limit(self._size.value)
        return solve_code(self._op_code, chip_code(self.plan.chip), self.plan.tiling, **budget)
