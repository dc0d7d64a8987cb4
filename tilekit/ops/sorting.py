"""Sort and top-k along the last axis."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS, INTEGERS
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, ceildiv, log2, maximum, minimum, pow2
from tilekit.kernel.ir import ROUND
from tilekit.kernel.primitives.sort import GROUP, Merge, MergeLoad, Sort
from tilekit.kernel.tile import Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common


@dataclass(frozen=True)
class _Problem:
    shape: common.Shape
    kept: int
    dtype: str
    order: str
    indices: str | None
    index_dtype: str
    reuse_source: bool


def _describe(p: _Problem, k: Builder) -> None:
    """Sort tiles in UB. If a row takes several, their runs go to GM and are merged there in pairs."""
    count, length = math.prod(p.shape[:-1]), p.shape[-1]
    dtypes = {"values": p.dtype} | ({"indices": p.index_dtype} if p.indices else {})
    sources = [k.input("x", p.shape, p.dtype).reshape(count, length)]
    sources += [k.input("indices", p.shape, p.index_dtype).reshape(count, length) for _ in range(p.indices == "given")]
    results = [k.output(name, (*p.shape[:-1], p.kept), dtype).reshape(count, p.kept) for name, dtype in dtypes.items()]
    tile_rows = common.tile_param(k, "tile_rows", count, per_doubling=4)
    tile_cols = common.tile_param(k, "tile_cols", length, GROUP, per_doubling=4)
    buffers = common.buffers_param(k)
    if k.variant == "radix":
        k._draft.family = "radix_sort"

    runs, run = ceildiv(length, tile_cols), minimum(tile_cols, p.kept)
    passes, merging = log2(runs), minimum(1, runs - 1)
    total = (runs - 1) * run + minimum(run, length - (runs - 1) * tile_cols)
    halves = [
        k.workspace(f"{name}_runs", (2 * merging, count, total), dtype, part=(merging, count, total))
        for name, dtype in dtypes.items()
    ]

    def in_ub(wish: str, rows: Span, cols: Span) -> list[Tile]:
        return [k.buffer(f"{wish}_{name}", "UB", (rows, cols), dtype, copies=buffers) for name, dtype in dtypes.items()]

    def sort_tiles(targets: list[Tile], repeat: Term) -> None:
        with k.deal((count, tile_rows), (length, tile_cols), repeat=repeat) as (rows, cols):
            tiles, ordered = (
                [k.copy(source[rows, cols], "UB", copies=buffers) for source in sources],
                in_ub("sorted", rows, cols),
            )
            primitive = Sort(k.variant, p.order, p.reuse_source, cols.start)
            room = primitive.scratch_bytes([tile.view for tile in tiles], dtypes.get("indices"), k.chip.arch)
            k._draft.tmp_needs.append((room, room, room, len(k._draft.phases) - 1))
            k._draft.add_stage(f"{k.variant}_sort", primitive, "VECTOR", tiles, ordered, "tmp")
            best = Span(cols.start, minimum(cols.size, p.kept), minimum(cols.most, p.kept))
            for tile, target in zip(ordered, targets):
                k.copy(tile[rows, best], target[rows, dataclasses.replace(best, start=cols.start // tile_cols * run)])

    def merge_runs(number: Term, targets: list[Tile], extent: Term, repeat: Term) -> None:
        with k.deal((count, tile_rows), (extent, run), repeat=repeat) as (rows, cols):
            pieces, merged = in_ub("pieces", rows, cols), in_ub("merged", rows, cols)
            for half, piece in zip(halves, pieces):
                operands = [halves[0][number % 2, rows], half[number % 2, rows], half[number % 2, rows, cols]]
                k._draft.add_stage(
                    f"load_{piece.view.name}", MergeLoad(p.order, run * pow2(number)), "MTE2", operands, [piece]
                )
            k._draft.add_stage("merge", Merge(p.order), "VECTOR", pieces, merged)
            for tile, target in zip(merged, targets):
                k.copy(tile, target[rows, cols])

    sort_tiles(results, 1 - merging)
    sort_tiles([half[0] for half in halves], merging)
    merge_runs(ROUND, [half[(ROUND + 1) % 2] for half in halves], total, maximum(0, passes - 1))
    merge_runs(maximum(0, passes - 1), results, p.kept, merging)


def _op(
    name: str,
    shape: Any,
    kept: Any,
    dtype: Any,
    order: str,
    indices: str | None,
    index_dtype: Any,
    reuse_source: bool,
    **shown: Any,
) -> Op:
    sizes, kind = common.sizes("x", shape) or (1,), common.dtype_among(name, dtype, FLOATS + INTEGERS)
    if not (indices is None or (isinstance(indices, str) and indices in ("positions", "given"))):
        raise unknown("value of indices", indices, ("positions", "given", None))
    index = common.dtype_among(f"The index of {name}", index_dtype, ("uint32", "int32", "uint64", "int64"))
    if indices == "positions" and sizes[-1] > np.iinfo(index).max:
        raise TilekitError(f"Positions up to {sizes[-1]:,} do not fit {index}. Use index_dtype='int64'.")
    count = sizes[-1] if kept is None else whole(f"k, for rows of {sizes[-1]:,},", kept, 1, sizes[-1])
    reuse = common.flags(reuse_source=reuse_source)
    shown |= reuse | {
        "indices": None if indices == "positions" else str(indices),
        "index_dtype": None if index == "uint32" else index,
    }
    title = common.call_text(name, sizes, *([] if kept is None else [count]), kind, **shown)
    problem = _Problem(sizes, count, kind, order, indices, index, reuse["reuse_source"])
    return common.shipped(title, name, _describe, problem, variants=("merge", "radix"))


def sort(
    shape: Any,
    dtype: Any,
    *,
    descending: bool = False,
    indices: str | None = "positions",
    index_dtype: Any = "uint32",
    reuse_source: bool = False,
) -> Op:
    """Sort each row of `x` into `values`, stably in either direction. The variants are "merge" and "radix".

    Floats are ordered by bit pattern: negative NaNs, -inf, ..., -0, +0, ..., +inf, positive NaNs.

    Parameters
    ----------
    shape : int or tuple of int
    dtype : str
        Any integer type, float16, bfloat16 or float32.
    descending : bool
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
        order,
        indices,
        index_dtype,
        reuse_source,
        descending=None if descending else "False",
    )
