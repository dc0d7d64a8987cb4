"""What every view is made of: a busy state, a status line, and panels that redraw in Lab and in Voila."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets
from plotly.io.json import to_json_plotly

from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.viz.reprs import paragraph
from tilekit.viz.theme import ALARM_TEXT, Spec

STYLE = """<style>
.tk-busy .tk-result { opacity: 0.2 }
.tk-help .widget-html-content { font-size: 11px; line-height: 14px; opacity: 0.7 }
.tk-followed .widget-label, .tk-followed .widget-readout { font-weight: bold; text-decoration: underline dotted }
.tk-key .widget-readout { min-width: 52px; max-width: 84px }
</style>"""
# What the model view changes in a chip, by the keywords of `Chip.replace`.
PARAMETERS = {
    **{name.lower(): name for name in ("L2", "L1", "UB", "L0A", "L0B", "L0C")},
    **{"hbm_gb_s": "HBM GB/s", "l2_gb_s": "L2 GB/s", "cube_cores": "cube cores"},
}


def sized(width: str) -> dict[str, Any]:
    return {"layout": widgets.Layout(width=width), "style": {"description_width": "initial"}}


def row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(children, layout=widgets.Layout(flex_flow="row wrap", grid_gap="0 8px"))


def result(widget: widgets.Widget) -> Any:
    """Marks a widget as one that fades while it is out of date."""
    return widget.add_class("tk-result")


def refusal(error: object) -> str:
    return paragraph(error, style=f"{ALARM_TEXT};white-space:pre-wrap")


def replace_children(box: widgets.Box, children: Any) -> None:
    """A widget lives, in the kernel and on the page, until it is closed."""

    def close(widget: widgets.Widget) -> None:
        for child in getattr(widget, "children", ()):
            close(child)
        for part in (widget.layout, getattr(widget, "style", None), widget):
            if part is not None:
                part.close()

    old, box.children = box.children, tuple(children)
    for widget in old:
        close(widget)


def chip_choices(chip: Chip) -> dict[str, Chip]:
    return {name: catalog.named(name) for name in catalog.chip_names()} | {chip.name: chip}


def chip_code(chip: Chip) -> str:
    """A shipped chip goes by its name, and a what-if chip by its changes. Any other is the user's variable."""
    name = chip.name.partition("[")[0]
    if name not in catalog.chip_names():
        return "chip"
    real = catalog.named(name)
    changes = {key: figure_of(chip, key) for key in PARAMETERS if figure_of(chip, key) != figure_of(real, key)}
    if real.replace(**changes) != chip:
        return "chip"
    return f"tk.chip({name!r}).replace({keywords_code(changes)})" if changes else repr(name)


def figure_of(chip: Chip, keyword: str) -> Any:
    return chip.memory[keyword.upper()] if keyword.upper() in chip.memory else getattr(chip, keyword)


def keywords_code(given: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={each!r}" for name, each in given.items())


def solve_code(op_code: str, chip: str, tiling: Mapping[str, Any], **options: Any) -> str:
    more = f", {keywords_code(options)}" * bool(options)
    imports = "import tilekit as tk" + "\nfrom tilekit.study.formula_text import parse_formula" * (
        "parse_formula" in op_code
    )
    return f"{imports}\n\ntiling = {dict(tiling)!r}\nplan = tk.solve({op_code}, {chip}, fix=tiling{more})"


class Panel(widgets.Output):
    """A plain figure in an Output. Several FigureWidgets on one page do not all update in Voila."""

    def __init__(self) -> None:
        super().__init__(layout=widgets.Layout(flex="1 1 460px", min_width="0", overflow="hidden"))
        result(self)

    def show(self, drawn: Spec | None) -> None:
        data = {"application/vnd.plotly.v1+json": json.loads(to_json_plotly(drawn))}
        self.outputs = () if drawn is None else ({"output_type": "display_data", "metadata": {}, "data": data},)


class View(widgets.VBox):
    """`plan` is the plan on show, or None. Every action runs through `act`, so none leaves an old answer up."""

    def __init__(self) -> None:
        super().__init__()
        self.plan: Any = None
        self._status = widgets.HTML(layout=widgets.Layout(min_height="46px"))
        self._code = widgets.Textarea(rows=6, layout=widgets.Layout(width="98%", display="none"))
        self._panels = Panel(), Panel(), Panel()
        self._busy = False

    def act(self, action: Callable[[], None]) -> None:
        if self._busy:  # the action under way has moved a control itself
            return
        self._busy, self.plan, self._status.value = True, None, paragraph("Solving…")
        self._code.layout.display = "none"
        self.add_class("tk-busy")
        try:
            action()
        except TilekitError as error:
            self._show_nothing(refusal(error))
        except BaseException as error:  # such as a fault in the user's op, or an interrupt; a page has no traceback
            self._show_nothing(refusal(f"{type(error).__name__}: {error}"))
            raise
        finally:
            self._busy = False
            self.remove_class("tk-busy")

    def _show_nothing(self, status: str) -> None:
        self.plan, self._status.value = None, status
        for panel in self._panels:
            panel.show(None)

    def _on_change(self, action: Callable[[], None], *controls: widgets.Widget) -> None:
        for control in controls:
            control.observe(lambda change: self.act(action), "value")

    def _button(self, label: str, action: Callable[[], None], *, busy: bool = True) -> widgets.Button:
        button = widgets.Button(description=label, layout=widgets.Layout(width="auto", flex="none"))
        button.on_click(lambda _: self.act(action) if busy else action())
        return button

    def _code_button(self, code: Callable[[], str]) -> widgets.Button:
        def show() -> None:
            if self.plan is not None:
                self._code.value, self._code.layout.display = code(), ""

        return self._button("copy as code", show, busy=False)
