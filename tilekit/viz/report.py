"""A plan as one HTML page that needs nothing else."""

from __future__ import annotations

from pathlib import Path

from tilekit.errors import TilekitError
from tilekit.files import PathLike, write_atomic
from tilekit.sim.plan import Plan
from tilekit.study.methods import methods
from tilekit.viz import plot
from tilekit.viz.reprs import bold, paragraph, text, to_html


def write_report(plan: Plan, path: PathLike) -> Path:
    parts, drawn = [to_html(plan)], False
    for draw in (plot.graph, plot.buffers, plot.timeline, plot.breakdown, plot.roofline, plot.split):
        try:
            figure = draw(plan)
        except TilekitError as error:
            name = getattr(draw, "func", draw).__name__
            parts.append(paragraph(bold(f"The {name} figure is left out. "), error))
        else:
            parts.append(figure.to_html(full_html=False, include_plotlyjs=not drawn))
            drawn = True
    head = f'<!doctype html><meta charset="utf-8"><title>{text(plan.op)}</title>'
    style = "font-family:sans-serif;max-width:860px;margin:2em auto"
    return write_atomic(path, f'{head}<body style="{style}">{"<hr>".join([*parts, paragraph(methods(plan))])}</body>')
