"""The way in to the dashboard, and the switch between its views."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op
from tilekit.model.model import Model
from tilekit.sim.plan import Plan
from tilekit.viz.views.controls import STYLE
from tilekit.viz.views.modeller import Modeller
from tilekit.viz.views.sizer import Sizer
from tilekit.viz.views.tuner import Tuner

_VIEWS = ("tiling", "memory", "model")


class Dashboard(widgets.VBox):
    """A view is made when it is first shown, and keeps its state from then on."""

    def __init__(self, subject: Op | Model | None, chip: Chip, view: str) -> None:
        self._op = subject if isinstance(subject, Op) else None
        self._model = subject if isinstance(subject, Model) else None
        self._chip = chip
        self._views: dict[str, Any] = {}
        self._switch = widgets.ToggleButtons(options=_VIEWS, value=view, style={"button_width": "90px"})
        self._switch.observe(lambda change: self._show(), "value")
        self._top = widgets.HBox([self._switch, widgets.HTML(STYLE)])
        self._waiting = widgets.HTML("Solving…")
        super().__init__()
        self._show()

    def _show(self) -> None:
        name = self._switch.value
        if name not in self._views:
            self.children = self._top, self._waiting
            self._views[name] = self._made(name)
        self.children = self._top, self._views[name]

    def _made(self, view: str) -> widgets.Widget:
        if view == "model":
            return Modeller(self._model, self._chip, self._open_kernel)
        return (Tuner if view == "tiling" else Sizer)(self._op, self._chip)

    def _open_kernel(self, plan: Plan) -> None:
        if "tiling" in self._views:
            self._switch.value = "tiling"
            self._views["tiling"].start_from(plan)
        else:
            self.children = self._top, self._waiting
            self._views["tiling"] = Tuner(plan.op, plan.chip, plan)
            self._switch.value = "tiling"

    @property
    def plan(self) -> Any:
        """The plan on show, or None while nothing fits."""
        return self._views[self._switch.value].plan

    @property
    def sweep(self) -> Any:
        """The Dataset behind the memory view's curve, once that has been shown."""
        return getattr(self._views.get("memory"), "sweep", None)


def dashboard(
    op: Op | Model | None = None, chip: ChipLike = "Ascend910B1", *, view: str | None = None
) -> widgets.Widget:
    """A widget for JupyterLab or Voila. Its ``.plan`` is the plan on show, or None while nothing fits.

    Parameters
    ----------
    op : Op or model, optional
        Any op, your own too: the controls come from its tile parameters. Shipped ops and models can also be picked.
    chip : Chip, name or path
    view : {"tiling", "memory", "model"}, optional
        The view that it opens in: sliders on an op's tiling, its time against a memory's size, or a whole model on a
        what-if chip. By default "tiling", or "model" for a model.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.dashboard(tk.ops.gelu(4096, "float16")).plan.op
    <Op gelu(4096, float16)>
    """
    if view is None:
        view = "model" if isinstance(op, Model) else "tiling"
    if view not in _VIEWS:
        raise unknown("view", view, _VIEWS)
    if not isinstance(op, Op | Model | None):
        raise TilekitError(f"A dashboard takes an op or a model, not {op!r:.60}. For a plan, pass its .op or .model.")
    return Dashboard(op, catalog.chip(chip), view)
