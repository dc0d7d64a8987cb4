"""Kernels that reduce along one axis: whole rows in UB, short rows packed, or long rows in passes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilekit.hardware.dtypes import BLOCK_BYTES, is_float, itemsize, per_block, stand_in
from tilekit.kernel import scratch
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, product
from tilekit.kernel.formula import ALONG_AN_AXIS, REDUCTIONS, Formula, evaluate, from_rows, substitute, symbol, walk
from tilekit.kernel.shapes import shapes_of, without_means
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.common import Inputs, Symbols
from tilekit.ops.pointwise import Operands, merged_operands

VARIANTS = ("whole_row", "online")
LOWEST = float(np.finfo(np.float32).min)  # a running maximum starts finite, so that a tile of -inf gives no NaN
_PACKED_BELOW = 128  # bytes in a row
_COMBINE: dict[str, Any] = {"max": np.maximum, "min": np.minimum, "sum": np.add}


class Output(NamedTuple):
    """A result: its formula, its shape for the user, its shape among the operands' axes, and its dtype."""

    rows: common.Rows
    shape: Symbols
    seen_as: Symbols
    dtype: str


class RowKernel:
    """A row op's tensors and keys, and its tiles in the variant being described."""

    def __init__(self, k: Builder, operands: Operands, outputs: Mapping[str, Output], place: int) -> None:
        self.k, self.inputs, full = k, operands.declare(k), operands.full
        self.outputs = {
            name: k.output(name, out.shape, out.dtype).reshape(out.seen_as) for name, out in outputs.items()
        }
        self.packed = k.variant == "packed"
        self.place, self.length, self.axis = place, full[place], -2 if self.packed else place - len(full)
        others = full[:place] + full[place + 1 :]
        block = max(per_block(tile.dtype) for tile in self.inputs.values())
        along_last = place == len(full) - 1 and not self.packed
        tile_rows = common.tile_param(k, "tile_rows", product(others), 1 if along_last else block)
        self.dealt = common.spread(tile_rows, others)
        if k.variant == "online":
            self.tile_cols = common.tile_param(k, "tile_cols", self.length, block if along_last else 1, per_doubling=4)
        else:
            self.tile_cols = common.whole_param(
                k, "tile_cols", self.length, f"the {k.variant} variant holds a whole row"
            )
        self.buffers = common.buffers_param(k)
        self._landing: dict[str, Tile] = {}

    def spans(self, rows: tuple[Span, ...], cols: Span) -> tuple[Span, ...]:
        return (*rows[: self.place], cols, *rows[self.place :])

    def load(self, name: str, rows: tuple[Span, ...], cols: Span) -> Tile:
        """An input's tile in UB. Every pass over the row lands in the same buffer."""
        k, source = self.k, common.window(self.inputs[name], self.spans(rows, cols))
        moves = any(span in rows for span in source.spans) or k.variant == "online"
        if source.view.step[-1] > 1:
            return k.copy(source, "UB", copies=self.buffers)
        if name not in self._landing:
            shape, fractal = [span.upper for span in source.spans], (1, 1) if self.packed else None
            stem = name if name.isidentifier() else source.view.name
            self._landing[name] = k.buffer(
                f"{stem}_ub", "UB", shape, source.dtype, copies=self.buffers if moves else 1, fractal=fractal
            )
        tile = k.copy(source, self._landing[name].refill(*source.spans))
        return k.vector(tile.T, name=f"spread_{name}") if self.packed else tile  # the rows become the inner axis

    def vector(self, formula: Any, out: Any, name: str) -> Tile:
        """A stage whose rows take turns in ``tmp_bytes``, as in the vendor's softmax."""
        return self.k.vector(formula, out, name=name, passes=self._vendors_space)

    def _vendors_space(self, rows: Term, words: Term, size: int) -> tuple[Term, Term, Term]:
        return scratch.softmax_row_bytes(words, size), *scratch.softmax_tmp(rows, words, size, self.k.chip.arch)

    def statistic(self, name: str, rows: tuple[Span, ...], start: float, dtype: str = "float32") -> Any:
        """One number for each row, carried along it."""
        return self.k.vector(start, self.k.buffer(name, "UB", self.spans(rows, ONE), dtype), name=f"start_{name}")

    def finish(self, name: str, formula: Any, rows: tuple[Span, ...], cols: Span, output: str = "y") -> None:
        k, target = self.k, common.window(self.outputs[output], self.spans(rows, cols))
        result = k.buffer(
            f"{output}_ub",
            "UB",
            target.spans,
            target.dtype,
            copies=self.buffers,
            fractal=(1, 1) if self.packed else None,
        )
        if self.packed:
            k.vector(self.vector(formula, target.dtype, name), result.T, name=f"pack_{output}")
        else:
            self.vector(formula, result, name)
        k.copy(result, target)


def _along(formula: Formula, axis: int, known: Mapping[str, Any]) -> Formula:
    """The formula with its reductions along `axis`. Steps that are written as one of `known` become that input."""
    done: dict[int, Formula] = {}
    for step in formula.steps:
        detail = axis if step.op in ALONG_AN_AXIS else step.detail
        rebuilt = Formula(step.op, tuple(done[id(arg)] for arg in step.args), detail)
        done[id(step)] = symbol(_text(step)) if step.op in REDUCTIONS and _text(step) in known else rebuilt
    return done[id(formula)]


def _text(step: Formula) -> str:
    return repr(step.rows())


def describe(operands: Operands, outputs: dict[str, Output], place: int, name: str, k: Builder) -> None:
    op, formulas = RowKernel(k, operands, outputs, place), {key: from_rows(out.rows) for key, out in outputs.items()}
    reductions = {_text(step): step for step in walk(formulas.values()) if step.op in REDUCTIONS}
    found: dict[str, Tile] = {}

    def on_tiles(part: Formula, rows: tuple[Span, ...], cols: Span, loaded: dict[str, Tile]) -> Any:
        named = _along(part, op.axis, found)
        for key in (key for key in op.inputs if key in named.inputs and key not in loaded):
            loaded[key] = op.load(key, rows, cols)
        return substitute(named, found | loaded)

    def finish(keys: list[str], rows: tuple[Span, ...], cols: Span, loaded: dict[str, Tile]) -> None:
        for key in keys:
            op.finish(name if key == "y" else key, on_tiles(formulas[key], rows, cols, loaded), rows, cols, key)

    with k.deal(*op.dealt) as rows:
        whole, loaded = Span.of(op.length), dict[str, Tile]()
        if k.variant != "online":
            for text, step in reductions.items() if len(outputs) > 1 else ():  # so that results share them
                found[text] = op.vector(on_tiles(step, rows, whole, loaded), _dtype_of(step, op), f"row_{step.op}")
            return finish(list(outputs), rows, whole, loaded)
        for text, step in reductions.items():  # each takes a pass over the row
            dtype = _dtype_of(step.args[0] if step.op == "argmax" else step, op)
            running = op.statistic(step.op, rows, _start(step.op, dtype), dtype)
            position = op.statistic("position", rows, 0, "int32") if step.op == "argmax" else None
            with k.loop(op.length, op.tile_cols) as cols:
                part = on_tiles(step.args[0], rows, cols, {})
                if position is None:
                    op.vector(_COMBINE[step.op](running, getattr(part, step.op)(op.axis)), running, f"row_{step.op}")
                else:
                    _track_argmax(op, part, cols, running, position)
            found[text] = running if position is None else position
        reduced = [key for key, out in outputs.items() if out.seen_as[place] == 1]
        finish(reduced, rows, ONE, {})
        if len(reduced) < len(outputs):
            with k.loop(op.length, op.tile_cols) as cols:
                finish([key for key in outputs if key not in reduced], rows, cols, {})


def _track_argmax(op: RowKernel, part: Any, cols: Span, top: Any, position: Any) -> None:
    """An earlier tile keeps a tie, and the first NaN beats all."""
    own = op.vector(part.max(op.axis), top.dtype, "tile_max")
    better = (own > top) | (np.isnan(own) & ~np.isnan(top)) if is_float(top.dtype) else own > top
    op.vector(np.where(better, part.argmax(op.axis) + cols.start, position), position, "row_argmax")
    op.k.vector(np.maximum(top, own), top, name="row_max")


def _dtype_of(step: Formula, op: RowKernel) -> str:
    """The type that a running result is kept in."""
    samples = {name: np.zeros((1,) * len(tile.spans), stand_in(tile.dtype)) for name, tile in op.inputs.items()}
    exact = evaluate(_along(step, -1, {}), samples, defaultdict(lambda: 1)).dtype
    wide = any(itemsize(tile.dtype) == 8 for tile in (*op.inputs.values(), *op.outputs.values()))
    return (
        "float32"
        if exact.kind == "f"
        else exact.name
        if exact.itemsize == 4 or (wide and exact.itemsize == 8)
        else "int32"
    )


def _start(reduction: str, dtype: str) -> float:
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"sum": 0, "min": high}.get(reduction, low)


def variants_for(operands: Operands, place: int, length: int) -> tuple[str, ...]:
    """Rows that would be mostly padding in UB may also be packed."""
    row_bytes = [length * itemsize(dtype) for _, dtype in operands.tensors.values()]
    short = length > 1 and max(row_bytes) < _PACKED_BELOW and any(size % BLOCK_BYTES for size in row_bytes)
    plain = len(operands.full) == 2 and place == 1 and not any(each.indices for each in operands.inputs.values())
    return (*VARIANTS, "packed") if short and plain and operands.full[0] != 1 else VARIANTS


def row_op(
    title: str,
    family: str,
    inputs: Inputs,
    results: Mapping[str, tuple[Formula, str]],
    axis: int,
    name: str,
    drop_axis: tuple[str, ...] = (),
) -> Op:
    """The op for formulas that reduce along one axis. Results named in `drop_axis` come without that axis."""
    sizes = common.Sizes()
    operands, place = merged_operands(sizes, inputs, axis)
    full = common.broadcast([shape for shape, _ in inputs.values()])
    given = {key: (1,) * (len(full) - len(shape)) + shape for key, (shape, _) in inputs.items()}
    merged = {key: operand.shape for key, operand in operands.inputs.items()}
    outputs = {}
    for key, (formula, dtype) in results.items():
        shape = list(shapes_of(_along(formula, axis, {}), given).values())[-1]
        shape = shape[:axis] + shape[axis + 1 :] if key in drop_axis else shape
        outputs[key] = output_of(formula, merged, place, sizes.shape(key, shape), dtype)
    return common.shipped(
        title,
        family,
        sizes,
        describe,
        operands,
        outputs,
        place,
        name,
        variants=variants_of(operands, outputs, place, full[axis]),
    )


def variants_of(operands: Operands, outputs: Mapping[str, Output], place: int, length: int) -> tuple[str, ...]:
    """A running sum or a take needs its whole row at once."""
    ordered = any(row[0] in ("cumsum", "take") for out in outputs.values() for row in out.rows)
    return tuple(name for name in variants_for(operands, place, length) if not (ordered and name == "online"))


def output_of(formula: Formula, inputs: Mapping[str, Symbols], place: int, shape: Symbols, dtype: str) -> Output:
    """A result, with no mean left in its formula, nor any reduction of what is the same all along its axis."""
    formula = _along(formula, place, {})
    shapes = shapes_of(formula, inputs)
    done: dict[int, Any] = {}
    for step in formula.steps:
        args = tuple(done[id(arg)] for arg in step.args)
        trivial = step.op in REDUCTIONS and step.op != "argmax" and shapes[id(step.args[0])][place] == 1
        done[id(step)] = args[0] if trivial else Formula(step.op, args, step.detail)
    length = next((own[place] for own in inputs.values() if own[place] != 1), 1)
    return Output(without_means(done[id(formula)], lambda _: length).rows(), shape, shapes[id(formula)], dtype)
