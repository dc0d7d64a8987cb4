"""Ops that reduce along one axis: softmaxes, norms, reductions, and any formula of that kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS, INTEGERS, dtype_name, is_float
from tilekit.kernel.builder import Builder
from tilekit.kernel.formula import ALONG_AN_AXIS, Formula, substitute, symbol
from tilekit.kernel.shapes import Index, shapes_of, without_slices
from tilekit.kernel.tile import Span
from tilekit.lowering.op import Op
from tilekit.ops import common, pointwise, rows
from tilekit.ops.pointwise import Operand, Operands

_KINDS = ("sum", "mean", "max", "min")
_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


def _normalised(x: Any, top: Any, total: Any, base: float | None) -> Any:
    """Softmax or, with a base, its logarithm. `total` is the row's sum of exponentials, or the axis to sum along."""
    grown = np.exp(x - top)
    total = grown.sum(total) if isinstance(total, int) else total
    if base is None:
        return grown * np.reciprocal(total)
    logs = x - top - np.log(total)  # never the logarithm of a probability, which may have underflowed
    return logs if base == math.e else logs * (1 / math.log(base))


def _describe_softmax(
    operands: Operands, y: rows.Output, place: int, base: float | None, name: str, k: Builder
) -> None:
    op = rows.RowKernel(k, operands, {"y": y}, place)
    with k.deal(*op.dealt) as tile:
        if k.variant != "online":
            x = op.load("x", tile, Span.of(op.length))
            return op.finish(name, _normalised(x, x.max(op.axis), op.axis, base), tile, Span.of(op.length))
        top, total = op.statistic("max", tile, rows.LOWEST), op.statistic("sum", tile, 0.0)
        with k.loop(op.length, op.tile_cols) as cols:
            x = op.load("x", tile, cols)
            higher = op.vector(np.maximum(top, x.max(op.axis)), "float32", "row_max")
            op.vector(total * np.exp(top - higher) + np.exp(x - higher).sum(op.axis), total, "row_sum")
            k.vector(higher, top, name="keep_max")
        with k.loop(op.length, op.tile_cols) as cols:
            op.finish(name, _normalised(op.load("x", tile, cols), top, total, base), tile, cols)


def _softmax(name: str, shape: Any, dtype: Any, axis: int, base: float | None) -> Op:
    given, kind, sizes = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS), common.Sizes()
    axis = common.axis_of(given, axis)
    shown = {"axis": None if axis == len(given) - 1 else axis, "base": None if base in (None, math.e) else f"{base:g}"}
    operands, place = pointwise.merged_operands(sizes, {"x": (given, kind)}, axis)
    y, variants = (
        rows.Output((), operands.tensors["x"][0], operands.full, kind),
        rows.variants_for(operands, place, given[axis]),
    )
    title = common.call_text(name, given, kind, **shown)
    return common.shipped(title, name, sizes, _describe_softmax, operands, y, place, base, name, variants=variants)


def softmax(shape: Any, dtype: Any, *, axis: int = -1) -> Op:
    """``y = exp(x) / sum(exp(x))`` along an axis, computed in float32 with the maximum subtracted.

    The "whole_row" variant holds whole rows in UB, and "packed" short ones end to end. The "online" one reads each row
    twice, in tiles.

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
    return _norm("rms_norm", shape, dtype, eps, 1e-6, {"y": _rms_normalised(symbol("x"), eps)}, ["x"], ["weight"])


def _rms_normalised(x: Any, eps: float) -> Formula:
    return x * np.reciprocal(np.sqrt(np.square(x).mean() + common.finite("eps", eps, 0))) * symbol("weight")


def _norm(
    name: str,
    shape: Any,
    dtype: Any,
    eps: float,
    usual: float,
    results: dict[str, Formula],
    whole: list[str],
    by_column: list[str],
) -> Op:
    given, kind = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS)
    inputs = dict.fromkeys(whole, (given, kind)) | dict.fromkeys(by_column, (given[-1:], kind))
    title = common.call_text(name, given, kind, eps=None if eps == usual else f"{eps:g}")
    return rows.row_op(title, name, inputs, {key: (each, kind) for key, each in results.items()}, len(given) - 1, name)


def add_rms_norm(shape: Any, dtype: Any, *, eps: float = 1e-6) -> Op:
    """``sum = x + residual``, and `y`, its `rms_norm` with `weight`, in one kernel.

    Examples
    --------
    >>> import tilekit as tk
    >>> out = tk.execute(tk.solve(tk.ops.add_rms_norm(2, "float32", eps=0), "910B1"), [1, 1], [3, -5], [1, 2])
    >>> out["y"].values.tolist(), out["sum"].values.tolist()
    ([1.0, -2.0], [4.0, -4.0])
    """
    added = symbol("x") + symbol("residual")
    return _norm(
        "add_rms_norm",
        shape,
        dtype,
        eps,
        1e-6,
        {"y": _rms_normalised(added, eps), "sum": added},
        ["x", "residual"],
        ["weight"],
    )


def layer_norm(shape: Any, dtype: Any, *, eps: float = 1e-5) -> Op:
    """``y = (x - mean(x)) / sqrt(var(x) + eps) * weight + bias`` along the last axis.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.layer_norm(2, "float32", eps=0), "910B1")
    >>> tk.execute(plan, x=[1, 5], weight=[1, 2], bias=[0, 10]).y.values.tolist()
    [-1.0, 12.0]
    """
    y = _rms_normalised(symbol("x") - symbol("x").mean(), eps) + symbol("bias")
    return _norm("layer_norm", shape, dtype, eps, 1e-5, {"y": y}, ["x"], ["weight", "bias"])


def int8_scale(top: Any) -> Any:
    """The scale that takes a row's largest magnitude to 127."""
    return top / 127


def as_int8(x: Any, scale: Any) -> Any:
    """A row in units of its scale. One of zeros has the scale 0, and stays zeros."""
    return np.rint(x / np.maximum(scale, _SMALLEST_SCALE))


def dynamic_quant(shape: Any, dtype: Any) -> Op:
    """Each row of `x` as int8 in `y`, with its float32 ``scale = max(|x|) / 127``, so that ``x ≈ y * scale``.

    Examples
    --------
    >>> import tilekit as tk
    >>> out = tk.execute(tk.solve(tk.ops.dynamic_quant((1, 2), "float16"), "910B1"), x=[[-254, 20]])
    >>> out.y.values.tolist(), out.scale.values.tolist()
    ([[-127, 10]], [2.0])
    """
    given, kind = common.sizes("x", shape) or (1,), common.dtype_among("dynamic_quant", dtype, FLOATS)
    scale = int8_scale(np.absolute(symbol("x")).max())
    results = {"y": (as_int8(symbol("x"), scale), "int8"), "scale": (scale, "float32")}
    title = common.call_text("dynamic_quant", given, kind)
    return rows.row_op(title, "dynamic_quant", {"x": (given, kind)}, results, len(given) - 1, "quantise", ("scale",))


def _reduction(name: str, shape: Any, dtype: Any, kind: str, axis: int) -> Op:
    given, own = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS + INTEGERS)
    if kind == "mean" and not is_float(own):
        raise TilekitError(f"The mean of {own} is no {own}. Cast to a float type first.")
    axis = common.axis_of(given, axis)
    title = common.call_text(
        name, given, own, kind=None if kind in (name, "sum") else kind, axis=None if axis == len(given) - 1 else axis
    )
    result = getattr(symbol("x"), kind)(), "int64" if kind == "argmax" else own
    return rows.row_op(title, name, {"x": (given, own)}, {"y": result}, axis, kind, ("y",))


def reduce(shape: Any, dtype: Any, *, kind: str = "sum", axis: int = -1) -> Op:
    """The "sum", "mean", "max" or "min" of `x` along an axis, which `y` lacks. Floats are added in float32.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.reduce((2, 2), "int32", axis=0), "910B1"), [[1, 2], [30, 40]]).y.values.tolist()
    [31, 42]
    """
    if kind not in _KINDS:
        raise unknown("kind of reduction", kind, _KINDS)
    return _reduction("reduce", shape, dtype, kind, axis)


def argmax(shape: Any, dtype: Any, *, axis: int = -1) -> Op:
    """The int64 position of the first largest value along an axis, which `y` lacks. NaN counts as largest.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.execute(tk.solve(tk.ops.argmax((1, 4), "float16"), "910B1"), [[1, 9, 3, 9]]).y.values.tolist()
    [1]
    """
    return _reduction("argmax", shape, dtype, "argmax", axis)


def fused(
    formula: Formula | Callable[..., Any], inputs: Mapping[str, Any], *, out_dtype: Any = None, name: str = "fused"
) -> Op:
    """Any chain of elementwise steps, with or without reductions along one axis, as one kernel.

    Parameters
    ----------
    formula : callable
        A function of the inputs, in order, written with operators, NumPy's elementwise functions,
        slices, and reductions such as ``.max(axis)`` and ``.mean(axis)``, which keep their axis.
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
    body, result = common.traced(formula, list(given)), dtype_name(out_dtype or next(iter(given.values()))[1])
    if any(step.op == "slice" for step in body.steps):
        return _sliced(body, given, result, str(name))
    full = common.broadcast([given[key][0] for key in body.inputs])
    if full != common.broadcast([shape for shape, _ in given.values()]):
        raise TilekitError(
            f"The formula does not use all of {', '.join(given)}. Leave out those that it does not need."
        )
    title = common.call_text(str(name), full, result)
    axis = _reduced_axis(body, {key: shape for key, (shape, _) in given.items()}, len(full))
    if axis is None:
        return pointwise.elementwise(title, "", body, given, result, str(name))
    return rows.row_op(title, "", given, {"y": (body, result)}, axis, str(name))


def _reduced_axis(body: Formula, shapes: Mapping[str, common.Shape], rank: int) -> int | None:
    """The one axis that the formula reduces along, among those of its broadcast inputs."""
    own, axes = shapes_of(body, {key: shape or (1,) for key, shape in shapes.items()}), set()
    for step in (step for step in body.steps if step.op in ALONG_AN_AXIS):
        count = len(own[id(step.args[0])])
        axes.add(whole("The axis of a reduction", step.detail, -count, count - 1) % count + max(1, rank) - count)
    if len(axes) > 1:
        raise TilekitError(f"The formula reduces along axes {sorted(axes)}, and one kernel takes one. Split it in two.")
    return axes.pop() if axes else None


def _sliced(body: Formula, given: common.Inputs, dtype: str, name: str) -> Op:
    """Each slice of an input is an operand of its own. Their axes cannot be merged, and their sizes stay numbers."""
    rank = max(len(shape) for shape, _ in given.values())
    operands = {key: Operand(key, (1,) * (rank + 1 - len(shape)) + shape) for key, (shape, _) in given.items()}
    shapes: dict[str, Any] = {key: operand.shape for key, operand in operands.items()}

    def cut(part: Formula, index: Index) -> Formula:
        shape, key = shapes[part.detail], f"{part.detail}{index}"
        items = [
            slice(None) if size == 1 else item
            for item, size in zip([slice(None)] * (len(shape) - len(index)) + [*index], shape)
        ]
        ranges = [range(size)[item] for item, size in zip(items, shape)]
        if not all(len(each) and each.step > 0 for each in ranges):
            raise TilekitError(f"A slice of {operands[part.detail].tensor} is empty or runs backwards.")
        own = tuple(
            slice(None) if len(each) == size else slice(each.start, each.stop, each.step)
            for each, size in zip(ranges, shape)
        )
        operands[key] = operands[part.detail]._replace(indices=(*operands[part.detail].indices, own))
        shapes[key] = tuple(map(len, ranges))
        return symbol(key)

    plain = substitute(without_slices(body, lambda part: len(given[part.detail][0]), cut), {})
    used = {key: shapes[key] for key in plain.inputs}
    full = common.broadcast(list(used.values()))
    ranks = {key: shape[len(shape) - len(given[operands[key].tensor][0]) :] for key, shape in used.items()}
    axis, title = _reduced_axis(plain, ranks, len(full)), common.call_text(name, full[1:], dtype)
    described = Operands(dict(given), {key: operands[key] for key in used}, full)
    if axis is None:
        return common.shipped(
            title, "", common.Sizes(), pointwise.describe, plain.rows(), described, (full[1:], dtype), name, False
        )
    y = rows.output_of(plain, used, axis, (), dtype)
    outputs = {"y": y._replace(shape=y.seen_as[1:])}
    variants = rows.variants_of(described, outputs, axis, full[axis])
    return common.shipped(title, "", common.Sizes(), rows.describe, described, outputs, axis, name, variants=variants)
