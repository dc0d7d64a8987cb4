"""A plan as one HTML page that needs nothing else."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError
from tilekit.files import PathLike, write_atomic
from tilekit.model.plan import ModelPlan
from tilekit.model.summary import GROUPINGS
from tilekit.sim.plan import Plan
from tilekit.study.methods import methods
from tilekit.viz import plot
from tilekit.viz.captions import subject
from tilekit.viz.reprs import bold, paragraph, text, to_html

_FOR_AN_OP: tuple[Any, ...] = (plot.graph, plot.buffers, plot.timeline, plot.breakdown, plot.roofline, plot.split)
_FOR_A_MODEL: tuple[Any, ...] = (
    *(functools.partial(plot.breakdown, by=by) for by in (*GROUPINGS, "pipe")),
    plot.roofline,
)


def write_report(plan: Plan | ModelPlan, path: PathLike) -> Path:
    parts, drawn = [to_html(plan)], False
    for draw in _FOR_A_MODEL if isinstance(plan, ModelPlan) else _FOR_AN_OP:
        try:
            figure = draw(plan)
        except TilekitError as error:
            name = getattr(draw, "func", draw).__name__
            parts.append(paragraph(bold(f"The {name} figure is left out. "), error))
        else:
            parts.append(figure.to_html(full_html=False, include_plotlyjs=not drawn))
            drawn = True
    head = f'<!doctype html><meta charset="utf-8"><title>{text(subject(plan))}</title>'
    style = "font-family:sans-serif;max-width:860px;margin:2em auto"
    return write_atomic(path, f'{head}<body style="{style}">{"<hr>".join([*parts, paragraph(methods(plan))])}</body>')
