"""Sort and top-k."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS, INTEGERS, per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, ceildiv, log2, maximum, minimum, pow2
from tilekit.kernel.primitives.sort import GROUP, Merge, MergeLoad, Sort
from tilekit.kernel.tile import Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common


@dataclass(frozen=True)
class _Problem:
    shape: common.Symbols
    kept_shape: common.Symbols
    around: common.Symbols  # all before the sorted axis, that axis, and all after it
    kept: Term
    dtype: str
    order: str
    indices: str | None
    index_dtype: str
    reuse_source: bool


def _describe(p: _Problem, k: Builder) -> None:
    """Sort tiles in UB. If a row takes several, their runs go to GM and are merged there in pairs."""
    outer, length, inner = p.around
    across = inner != 1  # rows run across memory, so their tiles are transposed in UB
    lead, count = ([outer], inner) if across else ([], outer)

    def as_rows(tensor: Tile, size: Term) -> Tile:
        return tensor.reshape(outer, size, inner).transpose(0, 2, 1) if across else tensor.reshape(count, size)

    dtypes = {"values": p.dtype} | ({"indices": p.index_dtype} if p.indices else {})
    sources = [as_rows(k.input("x", p.shape, p.dtype), length)]
    sources += [as_rows(k.input("indices", p.shape, p.index_dtype), length) for _ in range(p.indices == "given")]
    results = [as_rows(k.output(name, p.kept_shape, dtype), p.kept) for name, dtype in dtypes.items()]
    tile_rows = common.tile_param(k, "tile_rows", count, per_doubling=4)
    tile_cols = common.tile_param(k, "tile_cols", length, GROUP, per_doubling=4)
    buffers = common.buffers_param(k)
    grid: list[tuple[Term, Term]] = [*((size, 1) for size in lead), (count, tile_rows)]

    runs, run = ceildiv(length, tile_cols), minimum(tile_cols, p.kept)
    passes, merging = log2(runs), minimum(1, runs - 1)
    total = (runs - 1) * run + minimum(run, length - (runs - 1) * tile_cols)
    halves = [
        k.workspace(f"{name}_runs", (2 * merging, *lead, count, total), dtype, part=(merging, *lead, count, total))
        for name, dtype in dtypes.items()
    ]

    def in_ub(wish: str, rows: Span, cols: Span) -> list[Tile]:
        return [k.buffer(f"{wish}_{name}", "UB", (rows, cols), dtype, copies=buffers) for name, dtype in dtypes.items()]

    def load(source: Tile) -> Tile:
        """The sorter takes whole groups, so each row is padded to them."""
        copies = 1 if across else buffers
        rows = k.buffer(
            f"{source.view.name}_ub",
            "UB",
            source.spans,
            source.dtype,
            copies=copies,
            fractal=(1, max(GROUP, per_block(source.dtype))),
        )
        return (
            k.vector(k.copy(source, "UB", copies=buffers), rows, name="transpose") if across else k.copy(source, rows)
        )

    def put(tile: Tile, target: Tile) -> None:
        if target.view.transposed:
            return common.store(k, tile, target, name="transpose", copies=buffers)
        k.copy(tile, target)

    def sort_tiles(targets: list[Tile], repeat: Term) -> None:
        with k.deal(*grid, (length, tile_cols), repeat=repeat) as (*before, rows, cols):
            place = (*(span.start for span in before), rows)
            tiles, ordered = [load(source[(*place, cols)]) for source in sources], in_ub("sorted", rows, cols)
            k.stage(Sort(k.variant, p.order, p.reuse_source, cols.start), tiles, ordered, name=f"{k.variant}_sort")
            best = Span(0, minimum(cols.size, p.kept), minimum(cols.upper, p.kept))
            for tile, target in zip(ordered, targets):
                put(tile[:, best], target[(*place, best + cols.index * run)])

    def merge_runs(number: Term, targets: list[Tile], extent: Term, repeat: Term) -> None:
        with k.deal(*grid, (extent, run), repeat=repeat) as (*before, rows, cols):
            place = (*(span.start for span in before), rows)
            pieces, merged = in_ub("pieces", rows, cols), in_ub("merged", rows, cols)
            for half, piece in zip(halves, pieces):
                operands = [
                    halves[0][(number % 2, *place)],
                    half[(number % 2, *place)],
                    half[(number % 2, *place, cols)],
                ]
                k.stage(MergeLoad(p.order, run * pow2(number)), operands, [piece], name=f"load_{piece.view.name}")
            k.stage(Merge(p.order), pieces, merged)
            for tile, target in zip(merged, targets):
                put(tile, target[(*place, cols)])

    sort_tiles(results, 1 - merging)
    sort_tiles([half[0] for half in halves], merging)
    merge_runs(k.round, [half[(k.round + 1) % 2] for half in halves], total, maximum(0, passes - 1))
    merge_runs(maximum(0, passes - 1), results, p.kept, merging)


def _op(
    name: str,
    shape: Any,
    kept: Any,
    dtype: Any,
    axis: int,
    order: str,
    indices: str | None,
    index_dtype: Any,
    reuse_source: bool,
    **shown: Any,
) -> Op:
    given, kind = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS + INTEGERS)
    axis, sizes = common.axis_of(given, axis), common.Sizes()
    if not (indices is None or (isinstance(indices, str) and indices in ("positions", "given"))):
        raise unknown("value of indices", indices, ("positions", "given", None))
    index = common.dtype_among(f"The index of {name}", index_dtype, ("uint32", "int32", "uint64", "int64"))
    outer, length, inner = common.around(given, axis)
    if indices == "positions" and length > np.iinfo(index).max:
        raise TilekitError(f"Positions up to {length:,} do not fit {index}. Use index_dtype='int64'.")
    count = length if kept is None else whole(f"k, for rows of {length:,},", kept, 1, length)
    reuse = common.flags(reuse_source=reuse_source)
    shown |= reuse | {
        "axis": None if axis == len(given) - 1 else axis,
        "indices": None if indices == "positions" else str(indices),
        "index_dtype": None if index == "uint32" else index,
    }
    title = common.call_text(name, given, *([] if kept is None else [count]), kind, **shown)
    shapes = sizes.shape("x", given), sizes.shape("values", (*given[:axis], count, *given[axis + 1 :]))
    around = sizes("outer", outer), sizes("length", length), *sizes.axes("inner", (inner,))
    taken = around[1] if kept is None else sizes("kept", count)
    problem = _Problem(*shapes, around, taken, kind, order, indices, index, reuse["reuse_source"])
    return common.shipped(title, name, sizes, _describe, problem, variants=("merge", "radix"))


def sort(
    shape: Any,
    dtype: Any,
    *,
    descending: bool = False,
    axis: int = -1,
    indices: str | None = "positions",
    index_dtype: Any = "uint32",
    reuse_source: bool = False,
) -> Op:
    """Sort each row of `x` into `values`, stably in either direction.

    The variants are "merge" and, on the 950, "radix".
    Floats are ordered by bit pattern: negative NaNs, -inf, ..., -0, +0, ..., +inf, positive NaNs.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : str
        Any integer type, float16, bfloat16 or float32.
    descending : bool
    axis : int
    indices : {"positions", "given", None}
        The output `indices` holds the values' positions, or carries along an input `indices`, or is left out.
    index_dtype : {"uint32", "int32", "uint64", "int64"}
    reuse_source : bool
        Whether the input's tile in UB may be overwritten, which lets a radix sort take less temporary space.

    Examples
    --------
    >>> import tilekit as tk
    >>> out = tk.execute(tk.solve(tk.ops.sort(3, "int32"), "950PR"), x=[7, -1, 7])
    >>> out["values"].values.tolist(), out["indices"].values.tolist()
    ([-1, 7, 7], [1, 0, 2])
    """
    down = common.flags(descending=descending)
    return _op(
        "sort",
        shape,
        None,
        dtype,
        axis,
        "descending" if descending else "ascending",
        indices,
        index_dtype,
        reuse_source,
        **down,
    )


def topk(
    shape: Any,
    k: int,
    dtype: Any,
    *,
    descending: bool = True,
    axis: int = -1,
    indices: str | None = "positions",
    index_dtype: Any = "uint32",
    reuse_source: bool = False,
) -> Op:
    """The `k` largest values of each row in order, or the smallest if not `descending`.

    NaN comes first either way, and the earlier of two equal values is kept first. The rest is as for `sort`.

    Examples
    --------
    >>> import tilekit as tk
    >>> out = tk.execute(tk.solve(tk.ops.topk(4, 2, "float32"), "910B1"), x=[1, 9, 3, 9])
    >>> out["indices"].values.tolist()
    [1, 3]
    """
    order = "largest" if common.flags(descending=descending)["descending"] else "smallest"
    return _op(
        "topk",
        shape,
        whole("k", k),
        dtype,
        axis,
        order,
        indices,
        index_dtype,
        reuse_source,
        descending=None if descending else "False",
    )
