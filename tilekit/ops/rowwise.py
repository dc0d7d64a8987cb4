"""Ops that reduce along one axis: softmax, log-softmax, RMS norm, and any formula of that kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import BLOCK_BYTES, FLOATS, dtype_name, itemsize
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_VALUE
from tilekit.kernel.formula import REDUCTIONS, Formula, apply, substitute, symbol
from tilekit.kernel.ir import Key
from tilekit.kernel.primitives.vector import shapes_of
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common, pointwise
from tilekit.ops.common import Inputs

VARIANTS = ("whole_row", "online")
LOWEST = float(np.finfo(np.float32).min)  # a running maximum starts finite, so that a tile of -inf gives no NaN
_RUNNING: dict[str, Any] = {"max": (-math.inf, np.maximum), "min": (math.inf, np.minimum), "sum": (0.0, np.add)}


class _Rows:
    """A row op's tensors and keys, with the other axes merged as far as broadcasting allows."""

    def __init__(self, k: Builder, inputs: Inputs, out_shape: common.Shape, out_dtype: str, axis: int) -> None:
        self.k, self.out_dtype = k, out_dtype
        shapes = [shape for shape, _ in inputs.values()]
        (*merged, out, full), place = common.merge_axes([*shapes, out_shape, common.broadcast(shapes)], axis)
        self.inputs = {name: k.input(name, *inputs[name]).reshape(*shape) for name, shape in zip(inputs, merged)}
        self.y = k.output("y", out_shape, out_dtype).reshape(*out)
        self.place, self.axis, self.length = place, place - len(full), full[place]
        others = full[:place] + full[place + 1 :]
        self.dealt = common.spread(common.tile_param(k, "tile_rows", math.prod(others)), others)
        if k.variant == "whole_row":
            why = "the whole_row variant holds a whole row"
            self.tile_cols = k._draft.add_key(
                Key("tile_cols", (1,), self.length, MAX_VALUE, self.length, MAX_VALUE, why=why)
            )
        else:
            block = BLOCK_BYTES // min(itemsize(dtype) for _, dtype in inputs.values()) if self.axis == -1 else 1
            self.tile_cols = common.tile_param(k, "tile_cols", self.length, block, per_doubling=4)
        self.buffers = common.buffers_param(k)
        self._landing: dict[str, Tile] = {}

    def spans(self, rows: tuple[Span, ...], cols: Span) -> tuple[Span, ...]:
        return (*rows[: self.place], cols, *rows[self.place :])

    def load(self, name: str, rows: tuple[Span, ...], cols: Span) -> Tile:
        """An input's tile in UB. Every pass over the row lands in the same buffer."""
        source = common.window(self.inputs[name], self.spans(rows, cols))
        if name not in self._landing:
            stays = all(isinstance(span.size, int) for span in source.spans)
            shape = [span.most for span in source.spans]
            self._landing[name] = self.k.buffer(
                f"{name}_ub", "UB", shape, source.dtype, copies=1 if stays else self.buffers
            )
        return self.k.copy(source, self._landing[name][tuple(Span(0, span.size, span.most) for span in source.spans)])

    def statistic(self, name: str, rows: tuple[Span, ...], start: float) -> Any:
        """One float32 for each row, carried along it."""
        return self.k.vector(start, self.k.buffer(name, "UB", self.spans(rows, ONE), "float32"), name=f"start_{name}")

    def finish(self, name: str, formula: Any, rows: tuple[Span, ...], cols: Span) -> None:
        target = common.window(self.y, self.spans(rows, cols))
        result = self.k.buffer("y_ub", "UB", target.spans, self.out_dtype, copies=self.buffers)
        self.k.copy(self.k.vector(formula, result, name=name, passes=True), target)


def _along(formula: Formula, axis: int, known: Mapping[int, Any]) -> Formula:
    """The formula with its reductions along `axis`, and the steps whose ids are `known` replaced."""
    done = dict(known)
    for step in formula.steps:
        if id(step) not in done:
            detail = axis if step.op in REDUCTIONS else step.detail
            done[id(step)] = Formula(step.op, tuple(done[id(arg)] for arg in step.args), detail)
    return done[id(formula)]


def _describe(
    formula: Formula, inputs: Inputs, out_shape: common.Shape, out_dtype: str, axis: int, name: str, k: Builder
) -> None:
    op = _Rows(k, inputs, out_shape, out_dtype, axis)
    found: dict[int, Tile] = {}

    def on_tiles(part: Formula, rows: tuple[Span, ...], cols: Span) -> Any:
        named = _along(part, op.axis, {key: symbol(key) for key in found})
        return substitute(
            named, {key: found[key] if key in found else op.load(key, rows, cols) for key in named.inputs}
        )

    with k.deal(*op.dealt) as rows:
        if k.variant == "whole_row":
            return op.finish(name, on_tiles(formula, rows, Span.of(op.length)), rows, Span.of(op.length))
        for step in formula.steps:  # each reduction takes a pass over the row
            if step.op in REDUCTIONS:
                start, combine = _RUNNING[step.op]
                running = op.statistic(step.op, rows, start)
                with k.loop(op.length, op.tile_cols) as cols:
                    k.vector(combine(running, on_tiles(step, rows, cols)), running, name=f"row_{step.op}", passes=True)
                found[id(step)] = running
        with k.loop(op.y.view.shape[op.place], op.tile_cols) as cols:
            op.finish(name, on_tiles(formula, rows, cols), rows, cols)


def _normalised(x: Any, top: Any, total: Any, base: float | None) -> Any:
    """Softmax or, with a base, its logarithm. `total` is the row's sum of exponentials, or the axis to sum along."""
    grown = np.exp(x - top)
    total = grown.sum(total) if isinstance(total, int) else total
    if base is None:
        return grown * np.reciprocal(total)
    logs = x - top - np.log(total)  # never the logarithm of a probability, which may have underflowed
    return logs if base == math.e else logs * (1 / math.log(base))


def _describe_softmax(shape: common.Shape, dtype: str, axis: int, base: float | None, name: str, k: Builder) -> None:
    op = _Rows(k, {"x": (shape, dtype)}, shape, dtype, axis)
    with k.deal(*op.dealt) as rows:
        if k.variant == "whole_row":
            x = op.load("x", rows, Span.of(op.length))
            return op.finish(name, _normalised(x, x.max(op.axis), op.axis, base), rows, Span.of(op.length))
        top, total = op.statistic("max", rows, LOWEST), op.statistic("sum", rows, 0.0)
        with k.loop(op.length, op.tile_cols) as cols:
            x = op.load("x", rows, cols)
            higher = k.vector(apply("maximum", top, x.max(op.axis)), "float32", name="row_max", passes=True)
            k.vector(total * np.exp(top - higher) + np.exp(x - higher).sum(op.axis), total, name="row_sum", passes=True)
            k.vector(higher, top, name="keep_max")
        with k.loop(op.length, op.tile_cols) as cols:
            op.finish(name, _normalised(op.load("x", rows, cols), top, total, base), rows, cols)


def _softmax(name: str, shape: Any, dtype: Any, axis: int, base: float | None) -> Op:
    sizes, kind = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS)
    axis = whole(f"The axis of a shape with {len(sizes)} axes", axis, -len(sizes), len(sizes) - 1) % len(sizes)
    shown = {"axis": None if axis == len(sizes) - 1 else axis, "base": None if base in (None, math.e) else f"{base:g}"}
    title = common.call_text(name, sizes, kind, **shown)
    return common.shipped(title, name, _describe_softmax, sizes, kind, axis, base, name, variants=VARIANTS)


def softmax(shape: Any, dtype: Any, *, axis: int = -1) -> Op:
    """``y = exp(x) / sum(exp(x))`` along an axis, computed in float32 with the maximum subtracted.

    The "whole_row" variant holds whole rows in UB. The "online" one reads each row twice, in tiles.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : {"float16", "bfloat16", "float32"}
    axis : int

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.solve(tk.ops.softmax((8, 151_936), "bfloat16"), "910B1").tiling["variant"]
    'online'
    """
    return _softmax("softmax", shape, dtype, axis, None)


def log_softmax(shape: Any, dtype: Any, *, axis: int = -1, base: float = math.e) -> Op:
    """The logarithm of `softmax`, finite even where a probability underflows.

    Parameters
    ----------
    shape, dtype, axis
        As for `softmax`.
    base : float
        10 gives the base of the vendor's LogSoftMax kernel.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.log_softmax(2, "float32"), "910B1")
    >>> tk.execute(plan, x=[0, -200]).y.values.tolist()
    [0.0, -200.0]
    """
    if common.finite("base", base, 1e-30) == 1:
        raise TilekitError("A logarithm has no base 1. Use math.e, 2 or 10.")
    return _softmax("log_softmax", shape, dtype, axis, float(base))


def rms_norm(shape: Any, dtype: Any, *, eps: float = 1e-6) -> Op:
    """``y = x / sqrt(mean(x**2) + eps) * weight`` along the last axis.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : {"float16", "bfloat16", "float32"}
    eps : float

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.rms_norm((1, 2), "float32", eps=0), "910B1")
    >>> tk.execute(plan, x=[[4, -4]], weight=[1, 2]).y.values.tolist()
    [[1.0, -2.0]]
    """
    sizes, kind = common.sizes("x", shape) or (1,), common.dtype_among("rms_norm", dtype, FLOATS)
    x, eps = symbol("x"), common.finite("eps", eps, 0)
    formula = x * np.reciprocal(np.sqrt(np.square(x).sum() * (1 / sizes[-1]) + eps)) * symbol("weight")
    inputs = {"x": (sizes, kind), "weight": (sizes[-1:], kind)}
    title = common.call_text("rms_norm", sizes, kind, eps=None if eps == 1e-6 else f"{eps:g}")
    return common.shipped(
        title, "rms_norm", _describe, formula, inputs, sizes, kind, len(sizes) - 1, "rms_norm", variants=VARIANTS
    )


def fused(
    formula: Formula | Callable[..., Any], inputs: Mapping[str, Any], *, out_dtype: Any = None, name: str = "fused"
) -> Op:
    """Any chain of elementwise steps, with or without reductions along one axis, as one kernel.

    Parameters
    ----------
    formula : callable
        A function of the inputs, in order, written with operators, NumPy's elementwise functions, and
        ``.max(axis)``, ``.min(axis)`` and ``.sum(axis)``, which keep their axis.
    inputs : mapping
        Each input's (shape, dtype). They broadcast as in NumPy.
    out_dtype : str, optional
        That of the output `y`; by default the first input's.
    name : str

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> op = tk.ops.fused(lambda x, g: (x - x.max()) * g, {"x": ((1, 2), "float32"), "g": (2, "float32")})
    >>> tk.execute(tk.solve(op, "910B1"), x=[[1, 4]], g=[2, 2]).y.values.tolist()
    [[-6.0, 0.0]]
    """
    given = common.checked_inputs(inputs)
    body = common.traced(formula, list(given))
    full = common.broadcast([given[key][0] for key in body.inputs])
    if full != common.broadcast([shape for shape, _ in given.values()]):
        raise TilekitError(
            f"The formula does not use all of {', '.join(given)}. Leave out those that it does not need."
        )
    result = dtype_name(next(iter(given.values()))[1] if out_dtype is None else out_dtype)
    title = common.call_text(str(name), full, result)
    reductions = [step for step in body.steps if step.op in REDUCTIONS]
    if not reductions:
        return common.shipped(
            title, "", pointwise.describe, body, given, result, str(name), False, variants=("default",)
        )
    axes = {whole("The axis of a reduction", step.detail, -len(full), len(full) - 1) % len(full) for step in reductions}
    if len(axes) > 1:
        raise TilekitError(f"The formula reduces along axes {sorted(axes)}, and one kernel takes one. Split it in two.")
    (axis,) = axes
    shapes = shapes_of(
        _along(body, axis, {}), {key: (1,) * (len(full) - len(shape)) + shape for key, (shape, _) in given.items()}
    )
    out_shape = list(shapes.values())[-1]
    return common.shipped(title, "", _describe, body, given, out_shape, result, axis, str(name), variants=VARIANTS)
