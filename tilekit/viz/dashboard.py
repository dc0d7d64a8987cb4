"""The way in to the dashboard, and the switch between its views."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op
from tilekit.viz.views.controls import STYLE, View
from tilekit.viz.views.sizer import Sizer
from tilekit.viz.views.tuner import Tuner

_VIEWS = {"tiling": Tuner, "memory": Sizer}


class Dashboard(widgets.VBox):
    """A view is made when it is first shown, and keeps its state from then on."""

    def __init__(self, op: Op | None, chip: Chip, view: str) -> None:
        self._op, self._chip = op, chip
        self._views: dict[str, View] = {}
        self._switch = widgets.ToggleButtons(options=list(_VIEWS), value=view, style={"button_width": "90px"})
        self._switch.observe(lambda change: self._show(), "value")
        self._top = widgets.HBox([self._switch, widgets.HTML(STYLE)])
        self._waiting = widgets.HTML("Solving…")
        super().__init__()
        self._show()

    def _show(self) -> None:
        name = self._switch.value
        if name not in self._views:
            self.children = self._top, self._waiting
            self._views[name] = _VIEWS[name](self._op, self._chip)
        self.children = self._top, self._views[name]

    @property
    def plan(self) -> Any:
        """The plan on show, or None while nothing fits."""
        return self._views[self._switch.value].plan

    @property
    def sweep(self) -> Any:
        """The Dataset behind the memory view's curve, once that has been shown."""
        return getattr(self._views.get("memory"), "sweep", None)


def dashboard(op: Op | None = None, chip: ChipLike = "Ascend910B1", *, view: str = "tiling") -> widgets.Widget:
    """A widget for JupyterLab or Voila. Its ``.plan`` is the plan on show, or None while nothing fits.

    Parameters
    ----------
    op : Op, optional
        Any op, your own too: the controls come from its tile parameters. Shipped ops can also be picked in it.
    chip : Chip, name or path
    view : {"tiling", "memory"}
        The view that it opens in: sliders on the tiling, or time against a memory's size, across chips.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.dashboard(tk.ops.gelu(4096, "float16")).plan.op
    <Op gelu(4096, float16)>
    """
    if view not in tuple(_VIEWS):
        raise unknown("view", view, _VIEWS)
    if not isinstance(op, Op | None):
        raise TilekitError(f"A dashboard takes an op, not {op!r:.60}. For a model, pass plan.kernels[name].op.")
    return Dashboard(op, catalog.chip(chip), view)
