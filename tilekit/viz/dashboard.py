"""The way in to both dashboards."""

from __future__ import annotations

import ipywidgets as widgets

from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.lowering.op import Op
from tilekit.viz.sizer import Sizer
from tilekit.viz.tuner import Tuner

_VIEWS = {"tiling": Tuner, "memory": Sizer}


def dashboard(op: Op | None = None, chip: ChipLike = "Ascend910B1", *, view: str = "tiling") -> widgets.Widget:
    """A widget for JupyterLab or Voila. Its ``.plan`` is the plan on show, or None while nothing fits.

    Parameters
    ----------
    op : Op, optional
        Any op, your own too: the controls come from its tile parameters. Shipped ops can also be picked in it.
    chip : Chip, name or path
    view : {"tiling", "memory"}
        Sliders on the tiling, or time against a memory's size or the temporary space, across chips.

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
    return _VIEWS[view](op, catalog.chip(chip))
