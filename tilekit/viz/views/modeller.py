"""The view of a whole model, on a chip whose memories, bandwidths and cores can be dragged."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from IPython.utils.capture import capture_output

from tilekit import api
from tilekit.hardware.chip import Chip
from tilekit.hardware.sizes import size_text
from tilekit.model import summary
from tilekit.model.importers.llm import llm
from tilekit.model.importers.llm.config import shipped
from tilekit.model.importers.llm.shard import SCHEMES
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.study.compare import compare
from tilekit.viz import plot
from tilekit.viz.captions import plan_backing, time_text
from tilekit.viz.reprs import bold, paragraph
from tilekit.viz.theme import spec_of
from tilekit.viz.views.controls import (
    PARAMETERS,
    View,
    chip_choices,
    chip_code,
    figure_of,
    keywords_code,
    refusal,
    replace_children,
    result,
    row,
    sized,
)

_FACTORS = (0.125, 0.25, 0.5, 0.75, 1.5, 2, 4)
_COUNTS = {"batch": 8, "tokens": 1, "context": 1024, "tp": 1, "ep": 1}
_MEANINGS = {
    "batch": "sequences",
    "tokens": "new tokens of each sequence: the prompt in prefill, 1 in decode",
    "context": "keys that the last new token sees, the new ones included",
    "tp": "chips that heads and MLPs are split over",
    "ep": "chips that experts are split over",
}
_KERNELS_LISTED = 30
_PLANS_KEPT = 16


class Modeller(View):
    """`plan` is the model's plan on the chip as dragged. A click on a kernel calls `on_kernel` with its plan."""

    def __init__(self, model: Model | None, chip: Chip, on_kernel: Callable[[Plan], None]) -> None:
        super().__init__()
        self._given, self._on_kernel = model, on_kernel
        self._solved = functools.lru_cache(_PLANS_KEPT)(_solve)  # so that dragging back is instant
        names = [(model.name or "your model", "")] if model else []
        names += [(name, name) for name in shipped()]
        self._name = widgets.Dropdown(
            options=names, value="" if model else "qwen3-8b", description="model", **sized("230px")
        )
        self._arguments: dict[str, Any] = {
            name: widgets.IntText(count, description=name, tooltip=_MEANINGS[name], **sized(f"{80 + 8 * len(name)}px"))
            for name, count in _COUNTS.items()
        }
        self._quant = _override("quant", "none", *SCHEMES)
        self._dtype = _override("dtype", "float16", "bfloat16", "float32")
        self._chip = widgets.Dropdown(options=chip_choices(chip), value=chip, description="chip", **sized("220px"))
        look = {"continuous_update": False, "style": {"description_width": "78px"}}
        self._sliders = {
            name: widgets.SelectionSlider(options=[0], description=label, layout={"width": "390px"}, **look)
            for name, label in PARAMETERS.items()
        }
        self._kernels = result(widgets.VBox())
        self._on_change(self._show, self._name, self._quant, self._dtype)
        self._on_change(self._show, *self._arguments.values(), *self._sliders.values())
        self._on_change(self._reset, self._chip)
        buttons = self._button("real chip", self._reset), self._code_button(self._as_code)
        self.children = [
            row(self._name, *self._arguments.values()),
            row(self._quant, self._dtype, self._chip, *buttons),
            self._code,
            row(*self._sliders.values()),
            self._status,
            row(*self._panels[:2]),
            self._kernels,
        ]
        self.act(self._reset)

    def _reset(self) -> None:
        chip = self._chip.value
        for name, slider in self._sliders.items():
            real, is_size = figure_of(chip, name), name.upper() in chip.memory
            unit = 1024 if is_size else 1
            least = sum(chip.ub_reserves) if name == "ub" else 0
            values = sorted(
                {real} | {each for factor in _FACTORS if (each := int(real * factor / unit) * unit) > least}
            )
            with slider.hold_sync():
                slider.options = [(size_text(each) if is_size else f"{each:,g}", each) for each in values]
                slider.value = real
        self._show()

    def _changes(self) -> dict[str, Any]:
        dragged = {name: slider.value for name, slider in self._sliders.items()}
        return {name: each for name, each in dragged.items() if each != figure_of(self._chip.value, name)}

    def _request(self) -> dict[str, Any]:
        overrides = {each.description: each.value for each in (self._quant, self._dtype) if each.value}
        return {name: control.value for name, control in self._arguments.items()} | overrides

    def _converts(self) -> bool:
        """Whether the user's own model is to take another dtype."""
        return bool(self._dtype.value and not self._name.value)

    def _show(self) -> None:
        for control in (*self._arguments.values(), self._quant):
            control.disabled = not self._name.value
        tokens, context = self._arguments["tokens"], self._arguments["context"]
        context.value = max(context.value, tokens.value)
        with warnings.catch_warnings(record=True) as caveats:  # a page shows no warnings
            warnings.simplefilter("always")
            model: Any = llm(self._name.value, **self._request()) if self._name.value else self._given
        model = model.astype(self._dtype.value) if self._converts() else model
        real, changes = self._chip.value, self._changes()
        plan = self._solved(model, real.replace(**changes))
        against = _against(plan, self._solved(model, real)) if changes else ""
        status: list[str] = [
            paragraph("Predicted ", bold(time_text(plan.time_us)), f" ({plan_backing(plan)}).", against)
        ]
        status += [paragraph(caveat.message) for caveat in caveats if caveat.category is UserWarning]
        status += [refusal(summary.misfit(plan))] * (not plan.fits)
        for panel, by in zip(self._panels, ("kind", "pipe")):
            panel.show(spec_of(plot.breakdown, plan, by=by) if plan.time_us else None)
        self._list_kernels(plan)
        self.plan, self._status.value = plan, "".join(status)

    def _show_nothing(self, status: str) -> None:
        super()._show_nothing(status)
        replace_children(self._kernels, ())

    def _list_kernels(self, plan: ModelPlan) -> None:
        def line(group: summary.Group) -> widgets.Widget:
            button = self._button(group.name, functools.partial(self._on_kernel, group.plan), busy=False)  # type: ignore[arg-type]
            button.layout.width, button.disabled = "320px", group.plan is None
            each = f": {group.count} × {time_text(group.time_us / group.count)}, {group.about}"
            said = widgets.HTML(paragraph(bold(f"{group.time_us / plan.time_us:.1%}"), each))
            return widgets.HBox([button, said], layout=widgets.Layout(flex="none"))

        groups = sorted(summary.groups(plan), key=lambda group: -group.time_us)
        listed = f"The {_KERNELS_LISTED} slowest of {len(groups)} kernels" if groups[_KERNELS_LISTED:] else "Kernels"
        gap_us = plan.chip.timing["kernel_gap_us"]
        gaps = f", with the {gap_us:.3g} µs between one and the next" * bool(gap_us)
        title = widgets.HTML(
            paragraph(bold(listed), f", added up over the layers{gaps}. Click one to open its tiling.")
        )
        replace_children(self._kernels, [title, *map(line, groups[:_KERNELS_LISTED])])

    def _as_code(self) -> str:
        lines = ["import tilekit as tk\n"]
        lines += [f"model = tk.llm({self._name.value!r}, {keywords_code(self._request())})"] * bool(self._name.value)
        lines += [f"model = model.astype({self._dtype.value!r})"] * self._converts()
        chip, changes = chip_code(self._chip.value), self._changes()
        chip = f"tk.chip({chip}).replace({keywords_code(changes)})" if changes else chip
        return "\n".join([*lines, f"plan = tk.solve(model, {chip})"])


def _override(label: str, *names: str) -> widgets.Dropdown:
    """Its default is "", since a dropdown shows a value of None as a blank."""
    options = {"as configured": ""} | {name: name for name in names}
    return widgets.Dropdown(options=options, description=label, **sized("180px"))


def _against(plan: ModelPlan, real: ModelPlan) -> str:
    found = compare(plan, real)  # the real chip's speed-up, which is the ratio of this time to its own
    spread = f"{found.low:.2f} to {found.high:.2f} over refits of the timing parameters"
    return (
        f" That is {found.speedup:.2f} times the real chip's ({spread}{'; too close to tell' * (not found.survives)})."
    )


def _solve(model: Model, chip: Chip) -> ModelPlan:
    with capture_output():  # its progress bar has no place on a page
        return api.solve(model, chip)
