"""The vector unit: formulas over tiles, with or without reductions."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from tilekit.hardware.dtypes import BLOCK_BYTES, itemsize, widened
from tilekit.kernel import scratch
from tilekit.kernel.expr import Term, ceildiv, maximum, product, up, value, var
from tilekit.kernel.formula import OPERATIONS, REDUCTIONS, Formula, evaluate, from_rows, walk
from tilekit.kernel.ir import Stage, View
from tilekit.kernel.primitives.base import Operand, Primitive, cycles_us, figure

REPEAT_BYTES = 256
TMP_BYTES = var("tmp_bytes")
Shape = tuple[Term, ...]


def shapes_of(formula: Formula, inputs: Any, unit: Any = 1) -> dict[int, Shape]:
    """The shape of each step by NumPy's rules, keyed by its id. `unit` stands for an axis of length 1."""
    shapes: dict[int, Shape] = {}
    for step in formula.steps:
        given = [shapes[id(arg)] for arg in step.args]
        if step.op == "input":
            shape = tuple(inputs[step.detail])
        elif step.op in REDUCTIONS:
            shape = tuple(unit if axis == step.detail % len(given[0]) else n for axis, n in enumerate(given[0]))
        else:
            columns = zip_longest(*(each[::-1] for each in given), fillvalue=unit)
            shape = tuple(next((n for n in column if n != unit), unit) for column in columns)[::-1]
        shapes[id(step)] = shape
    return shapes


@dataclass(frozen=True)
class Vector(Primitive):
    """A formula over tiles in UB; input ``i`` is the stage's read ``i``.

    With `row_bytes`, it works through the rows in as few passes as ``tmp_bytes`` holds rows of that size.
    """

    rows: tuple[tuple[Any, ...], ...]
    row_bytes: Term = 0

    @functools.cached_property
    def formula(self) -> Formula:
        return from_rows(self.rows)

    @property
    def reduced_axis(self) -> int | None:
        return next((step.detail for step in self.formula.steps if step.op in REDUCTIONS), None)

    def _working_size(self, reads: Sequence[View], result: View) -> int:
        """Bytes per element while computing: one instruction runs in its operands' type, the rest in float32."""
        dtypes = {view.dtype for view in (*reads, result)}
        single = sum(bool(step.args) for step in self.formula.steps) <= 1 and self.reduced_axis is None
        if single and len(dtypes) == 1 and dtypes != {"bfloat16"}:
            return max(2, itemsize(result.dtype))
        return max(2, *(itemsize(widened(dtype)) for dtype in dtypes))

    def _temporaries(self, reads: Sequence[View], result: View, shapes: dict[int, Shape], full: Shape) -> int:
        """The most full-size intermediate tiles that are alive at once."""
        # Reductions go first, so that no tile is kept waiting for one.
        steps = walk([*(step for step in self.formula.steps if step.op in REDUCTIONS), self.formula])
        size = self._working_size(reads, result)
        last_use = {id(arg): number for number, step in enumerate(steps) for arg in step.args}
        alive: dict[int, int] = {}
        most = 0
        for number, step in enumerate(steps):
            alive = {key: last for key, last in alive.items() if last > number}  # a result may overwrite an operand
            if step.op == "input":
                kept = itemsize(reads[step.detail].dtype) != size and self.reduced_axis is None
            else:
                kept = bool(step.args) and (step is not self.formula or itemsize(result.dtype) != size)
            if kept and shapes[id(step)] == full:
                alive[id(step)] = last_use.get(id(step), number + 1)
            most = max(most, len(alive))
        return most

    def _largest(self, reads: Sequence[View]) -> tuple[dict[int, Shape], Shape]:
        shapes = shapes_of(self.formula, [[view.most[axis] for axis in view.axes] for view in reads])
        return shapes, max(shapes.values(), key=lambda shape: (sum(n != 1 for n in shape), len(shape))) or (1,)

    def scratch_bytes(self, reads: Sequence[View], result: View, arch: int) -> Term:
        """The temporary space for doing the whole tile at once."""
        if arch == scratch.REGISTER_ARCH:
            return 0
        (shapes, full), size = self._largest(reads), self._working_size(reads, result)
        tile = product(full[:-1]) * up(full[-1] * size, BLOCK_BYTES)
        folding = product(full[:-1]) * (REPEAT_BYTES + BLOCK_BYTES) if self.reduced_axis is not None else 0
        return self._temporaries(reads, result, shapes, full) * tile + folding

    def _row_axis(self, reads: Sequence[View]) -> int:
        """The axis that it reduces or, failing that, the one along which it spreads an earlier reduction."""
        if self.reduced_axis is not None:
            return self.reduced_axis
        full = self._largest(reads)[1]
        spread = (
            axis
            for view in reads
            for axis in range(-len(view.axes), 0)
            if view.tile[axis] == 1 != full[axis] and view.dtype == "float32"
        )
        return max(spread, default=-1)

    def pass_bytes(self, reads: Sequence[View], result: View, arch: int) -> tuple[Term, Term, Term]:
        """The vendor's softmax rule: bytes per row, and the least and the most that the tile can use."""
        shapes, full = self._largest(reads)
        axis = self._row_axis(reads)
        cols = full[axis] * max(1, self._temporaries(reads, result, shapes, full))
        rows = product(n for position, n in enumerate(full) if position != axis % len(full))
        size = min(4, max(2, min(itemsize(view.dtype) for view in (*reads, result))))
        return scratch.softmax_row_bytes(cols, size), *scratch.softmax_tmp(rows, cols, size, arch)

    def duration(self, stage: Stage) -> Term:
        reads, result = stage.reads, stage.writes[0]
        size, shapes = self._working_size(reads, result), shapes_of(self.formula, [view.tile for view in reads])
        if stage.pipe == "SCALAR":
            operations = sum(bool(step.args) for step in self.formula.steps)
            return product(result.tile) * cycles_us(operations * figure("scalar_element_cycles"))
        instructions, work = self._instructions(reads, result, shapes, size)
        per_block, per_repeat = BLOCK_BYTES // size, REPEAT_BYTES // size
        total = cycles_us(figure("vector_call_cycles"))
        for (shape, kind), cycles in work.items():
            if kind == "flat":
                repeats = ceildiv(shape[-1], per_block) * (BLOCK_BYTES / REPEAT_BYTES)
            else:
                repeats = 1 if kind == "fold" else ceildiv(shape[-1], per_repeat)
            rate = figure(
                {"fold": "reduce_row_cycles", "reduce": "reduce_repeat_cycles"}.get(kind, "vector_repeat_cycles")
            )
            total += product(shape[:-1]) * repeats * cycles_us(cycles * rate)
        return total + self._passes(reads, shapes) * cycles_us(instructions * figure("vector_issue_cycles"))

    def instructions(self, stage: Stage) -> int:
        reads, result = stage.reads, stage.writes[0]
        shapes = shapes_of(self.formula, [view.tile for view in reads])
        return self._instructions(reads, result, shapes, self._working_size(reads, result))[0]

    def flops(self, stage: Stage) -> Term:
        shapes = shapes_of(self.formula, [view.tile for view in stage.reads])
        steps = [step.args[0] if step.op in REDUCTIONS else step for step in self.formula.steps if step.args]
        return sum(product(shapes[id(step)]) for step in steps if step.op != "cast")

    def _instructions(
        self, reads: Sequence[View], result: View, shapes: dict[int, Shape], size: int
    ) -> tuple[int, Counter[tuple[Shape, str]]]:
        """How many instructions it takes, and their cycles per repeat for each shape and way of walking it."""
        work: Counter[tuple[Shape, str]] = Counter()
        uses = Counter(id(arg) for step in self.formula.steps for arg in step.args)
        instructions = 0
        for step in self.formula.steps:
            shape, kind, count, cycles = shapes[id(step)], "flat", 1, 1.0
            if step.op == "input":  # row formulas widen their input again at each use, to keep one temporary
                widenings = uses[id(step)] if self.reduced_axis is not None else 1
                cycles = count = widenings * (itemsize(reads[step.detail].dtype) != size)
            elif step.op == "constant":
                continue
            elif step.op in REDUCTIONS:
                shape = shapes[id(step.args[0])]
                if step.detail % len(shape) == len(shape) - 1:
                    kind, count = "reduce", 3
                    work[shape, "fold"] += 1
            elif step.op != "cast":
                _, count, cycles = OPERATIONS[step.op]
                spread = any(shapes[id(arg)] and shapes[id(arg)][-1] != shape[-1] for arg in step.args)
                kind = "by row" if spread else "flat"
                cycles *= 2 if size == 2 and cycles > 1 else 1  # exp, log and division are no faster in float16
            instructions += count
            work[shape or (1,), kind] += cycles  # type: ignore[assignment]
        if itemsize(result.dtype) != size or not self.formula.args:
            instructions += 1
            work[result.tile or (1,), "flat"] += 1
        return instructions, +work

    def _passes(self, reads: Sequence[View], shapes: dict[int, Shape]) -> Term:
        if self.row_bytes == 0:
            return 1
        full = max(shapes.values(), key=lambda shape: (sum(n != 1 for n in shape), len(shape)))
        axis = self._row_axis(reads) % len(full)
        rows = product(n for position, n in enumerate(full) if position != axis)
        return ceildiv(rows, maximum(1, TMP_BYTES // self.row_bytes))

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        result = evaluate(self.formula, {number: read.valid for number, read in enumerate(reads)})
        if writes[0].valid.dtype == np.float16 and result.dtype == np.float32:
            # NumPy is slow to round to a subnormal. Adding 0.75 rounds to the same grid, ties to even.
            size = np.abs(result)
            if (tiny := size < 2**-14).sum() > tiny.size // 16:
                result = np.copysign(size + (nudge := tiny * np.float32(0.75)) - nudge, result)
        writes[0].valid[...] = result


@dataclass(frozen=True)
class Triangle(Primitive):
    """Sets to -inf, in place, every element whose column is beyond its row plus `diagonal`."""

    diagonal: Term

    def duration(self, stage: Stage) -> Term:
        return cycles_us(figure("vector_call_cycles")) + stage.writes[0].tile[0] * cycles_us(1)

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        tile = writes[0].valid
        tile[~np.tri(len(tile), tile.shape[1], value(self.diagonal, at), bool)] = -np.inf
