"""The vector unit: formulas over tiles, with or without reductions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.kernel.expr import Term, product, value
from tilekit.kernel.formula import REDUCTIONS, Formula, evaluate, from_rows
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Operand, Primitive
from tilekit.kernel.shapes import shapes_of


@dataclass(frozen=True)
class Vector(Primitive):
    """A formula over tiles in UB; input ``i`` is the stage's read ``i``. It takes `passes` to get through the rows."""

    rows: tuple[tuple[Any, ...], ...]
    passes: Term = 1

    @functools.cached_property
    def formula(self) -> Formula:
        return from_rows(self.rows)

    def flops(self, stage: Stage) -> Term:
        shapes = shapes_of(self.formula, [view.tile for view in stage.reads])
        steps = [step.args[0] if step.op in REDUCTIONS else step for step in self.formula.steps if step.args]
        return sum(product(shapes[id(step)]) for step in steps if step.op != "cast")

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        result = evaluate(self.formula, {number: read.valid for number, read in enumerate(reads)}, at)
        if writes[0].valid.dtype == np.float16 and result.dtype == np.float32:
            # NumPy is slow to round to a subnormal. Adding 0.75 rounds to the same grid, ties to even.
            size = np.abs(result)
            if (tiny := size < 2**-14).sum() > tiny.size // 16:
                result = np.copysign(size + (nudge := tiny * np.float32(0.75)) - nudge, result)
        writes[0].valid[...] = result


@dataclass(frozen=True)
class Band(Primitive):
    """Sets to -inf, in place, each element whose column less its row is above `highest` or below `lowest`.

    With a `period`, the tile's first row is number `first_row`, and rows count from 0 again after each period.
    """

    highest: Term
    lowest: Term = -(2**40)
    first_row: Term = 0
    period: Term = 2**40

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        tile = writes[0].valid
        rows = (np.arange(len(tile)) + value(self.first_row, at)) % value(self.period, at)
        ahead = np.arange(tile.shape[1]) - rows[:, None]
        tile[(ahead > value(self.highest, at)) | (ahead < value(self.lowest, at))] = -np.inf


@dataclass(frozen=True)
class Relayout(Primitive):
    """Turns a tile from row-major to the cube's fractal order, or back. Arrays here are row-major either way."""

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        writes[0].valid[...] = reads[0].valid
