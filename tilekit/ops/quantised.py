"""Quantised and grouped matrix multiplication."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import FLOATS
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_GROUPS
from tilekit.kernel.expr import Term, all_of, ceildiv, equal, maximum, minimum, up
from tilekit.kernel.primitives.cube import MX_BLOCK
from tilekit.kernel.tile import ONE, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.cube import accumulator_dtype, declare_keys, run_product
from tilekit.ops.product import Factors
from tilekit.ops.results import ROUTES, SIDE_TILE, Place, Results, at
from tilekit.ops.rowwise import as_int8, int8_scale


class Scheme(NamedTuple):
    """The dtypes of `a` and `b` in GM, where "" is that of the activations, and how `a` is scaled."""

    a: str
    b: str
    a_scale: str  # "", "given", "dynamic" or "mx"

    @property
    def widens(self) -> bool:
        return not self.a and not self.a_scale and bool(self.b)


SCHEMES = {
    "w8a8": Scheme("int8", "int8", "given"),
    "w8a8_dynamic": Scheme("", "int8", "dynamic"),
    "w8a8_static": Scheme("int8", "int8", ""),
    "w8a16": Scheme("", "int8", ""),
    "w4a16": Scheme("", "int4", ""),
    "fp8": Scheme("float8_e4m3fn", "float8_e4m3fn", "given"),
    "mxfp8": Scheme("float8_e4m3fn", "float8_e4m3fn", "mx"),
    "mxfp4": Scheme("float4_e2m1", "float4_e2m1", "mx"),
}
_PLAIN = Scheme("", "", "")
_STRIPS_OF_B = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class _Problem:
    m: Term
    n: Term
    k: Term
    dtype: str
    scheme: Scheme
    group: int | None
    bias: bool
    trans_b: bool = False
    rows: tuple[int, ...] = ()


def _describe(p: _Problem, k: Builder) -> None:
    scheme, lead = p.scheme, (len(p.rows),) * bool(p.rows)
    mx, way = scheme.a_scale == "mx", -1 if p.trans_b else 1
    a = k.input("a", (p.m, p.k), scheme.a or p.dtype)
    b = k.input("b", (*lead, *(p.k, p.n)[::way]), scheme.b or p.dtype).transpose(*range(len(lead)), *(-2, -1)[::way])
    a_scale = b_scale = None
    if scheme.b:
        blocks = (ceildiv(p.k, p.group),) if p.group else ()
        b_scale = k.input("b_scale", (*lead, *blocks, p.n), "float8_e8m0" if mx else "float32")
    if scheme.a_scale in ("given", "mx"):
        a_scale = k.input("a_scale", (p.m, *blocks), "float8_e8m0" if mx else "float32")
    bias = k.input("bias", (*lead, p.n), "float32") if p.bias else None
    c = k.output("c", (p.m, p.n), p.dtype)
    if scheme.a_scale == "dynamic":
        a, a_scale = _quantised(k, a)

    def by_row(sums: Any, place: Place) -> Any:
        assert a_scale is not None
        return sums * k.copy(a_scale[place.rows, None], "UB", copies=2)

    def widened(weights: Tile, place: Place) -> Any:
        """Laid out as the weights are stored. A strip of K lies within one group."""
        assert b_scale is not None
        scales = at(b_scale, place.lead, 1 + len(blocks))[
            (*[place.rows.start // (p.group or 1)] * len(blocks), place.cols)
        ]
        held = k.copy(scales, "UB", copies=2)
        return weights.T * held[:, None] if p.trans_b else weights * held

    scaled_after = bool(scheme.b) and not (mx or scheme.widens)
    formula = by_row if scaled_after and a_scale is not None else None
    results = Results(
        k, c, accumulator_dtype(a.dtype), bias, formula, b_scale if scaled_after else None, bias_last=scaled_after
    )
    if k.variant == "widen_first":
        strip = math.gcd(p.group or 8, 8)
        wide = k.workspace("b_widened", (p.k, p.n), a.dtype)
        with k.deal((p.k, strip), (p.n, SIDE_TILE // 4)) as (rows, cols):
            formula = widened(k.copy(b[rows, cols], "UB", copies=2), Place(None, rows, cols))
            common.store(k, formula, wide[rows, cols], name="widen", copies=2)
        b = wide
    tiling = declare_keys(k, a, b, c, max(p.rows) if p.rows else None, "mx" if mx else "plain")
    factors = Factors(a, b, groups=p.rows, mx_scales=(a_scale, b_scale) if mx else None)  # type: ignore[arg-type]
    if k.variant == "widen_in_loop":
        strip_rows = k.param(
            "widen_rows", [size for size in _STRIPS_OF_B if (p.group or size) % size == 0][-5:], legal=(1, 4096)
        )
        k.require(
            tiling.tile_kb <= tiling.tile_ka, "Weights that are widened on the way need step_kb to be step_ka at most."
        )
        if p.group:
            within_group = all_of(equal(p.group % strip_rows, 0), equal(tiling.tile_kb % strip_rows, 0))
            k.require(within_group, "widen_rows must divide the group, and the length of K that one load of B takes.")
        factors = Factors(a, b, groups=p.rows, widen=widened, widen_rows=strip_rows)
    run_product(k, factors, tiling, results)


def _quantised(k: Builder, a: Tile) -> tuple[Tile, Tile]:
    """A phase that turns `a` into int8, with a scale for each row. It reads each row twice, in tiles."""
    m, depth = a.shape
    a_int8, a_scale = k.workspace("a_int8", (m, depth), "int8"), k.workspace("a_scale", m, "float32")
    tile_cols = minimum(depth, 2 * SIDE_TILE)
    tile_rows = minimum(maximum(1, 2 * SIDE_TILE // up(depth, 64)), ceildiv(m, max(1, k.chip.vector_cores)))
    with k.deal((m, tile_rows)) as (rows,):
        landing = k.buffer("a_ub", "UB", (rows, tile_cols), a.dtype, copies=2)
        top = k.vector(0, k.buffer("top", "UB", (rows, ONE), "float32"), name="start_top")
        with k.loop(depth, tile_cols) as cols:
            k.vector(
                np.maximum(top, np.absolute(k.copy(a[rows, cols], landing.refill(rows, cols))).max()),
                top,
                name="row_max",
            )
        scale = k.vector(int8_scale(top), name="row_scale", copies=2)
        k.copy(scale, a_scale.reshape(m, 1)[rows])
        with k.loop(depth, tile_cols) as cols:
            values = k.copy(a[rows, cols], landing.refill(rows, cols))
            common.store(k, as_int8(values, scale), a_int8[rows, cols], name="quantise", copies=2)
    return a_int8, a_scale


def _op(
    name: str, rows: tuple[int, ...], m: int, n: Any, k: Any, dtype: Any, scheme: str | None, group: Any, **options: Any
) -> Op:
    n, k, flags, sizes = whole("n", n, 1, 2**31), whole("k", k, 1, 2**31), common.flags(**options), common.Sizes()
    if scheme is not None and scheme not in tuple(SCHEMES):
        raise unknown("scheme", scheme, SCHEMES)
    own, kind = SCHEMES.get(scheme or "", _PLAIN), common.dtype_among(name, dtype, FLOATS)
    if own.a_scale == "mx" and (rows or group not in (None, MX_BLOCK)):
        raise TilekitError(f"{scheme} has one scale for each {MX_BLOCK} elements of K, and no grouped form.")
    if group is not None and not own.widens and own.a_scale != "mx":
        raise TilekitError(
            f"{scheme} sums all of K in the cube before it scales, so it takes no group. Use w8a16 or w4a16."
        )
    length = MX_BLOCK if own.a_scale == "mx" else None if group is None else whole("group", group, 1, 2**31)
    shape = m if rows else sizes("m", m), sizes("n", n), sizes("k", k)
    problem = _Problem(*shape, kind, own, length, flags["bias"], flags.get("trans_b", False), rows)
    variants = (
        ("widen_in_loop", *["widen_first"] * (not rows))
        if own.widens
        else (*ROUTES, *["split_k"] * (not rows and not length))
    )
    title = common.call_text(
        name, f"{len(rows)} groups of {m} rows in all" if rows else m, n, k, kind, scheme=scheme, group=group, **flags
    )
    return common.shipped(title, name, sizes, _describe, problem, variants=variants)


def quant_matmul(
    m: int, n: int, k: int, dtype: Any, *, scheme: str, group: int | None = None, bias: bool = False
) -> Op:
    """``c = (a * a_scale) @ (b * b_scale) + bias``, with `b` as ``[k, n]`` in fewer bits.

    Parameters
    ----------
    m, n, k : int
    dtype : {"float16", "bfloat16", "float32"}
        That of the result, and of `a` where the scheme gives it no other. Scales and the bias are float32.
    scheme : str
        "w8a8" takes an int8 `a` with `a_scale` as ``[m]``, and "w8a8_static" one with none. "w8a8_dynamic" quantises
        each row of `a` itself. "w8a16" and "w4a16" widen `b`, whose 4-bit values are passed one to an int8. On the
        950, "fp8" is as "w8a8" in float8_e4m3fn, and "mxfp8" and "mxfp4" have a power-of-two scale for each 32
        elements of K: `a_scale` as ``[m, k / 32]`` and `b_scale` as ``[k / 32, n]``.
    group : int, optional
        For "w8a16" and "w4a16", the rows of `b` that share a scale. `b_scale` is then ``[k / group, n]``, not ``[n]``.
    bias : bool

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.quant_matmul(1, 1, 2, "float16", scheme="w8a8"), "910B1")
    >>> tk.execute(plan, a=[[3, 4]], b=[[10], [20]], b_scale=[0.5], a_scale=[2]).c.item()
    110.0
    """
    if scheme is None:
        raise unknown("scheme", scheme, SCHEMES)
    return _op("quant_matmul", (), whole("m", m, 1, 2**31), n, k, dtype, scheme, group, bias=bias)


def grouped_matmul(
    rows: Sequence[int],
    n: int,
    k: int,
    dtype: Any,
    *,
    bias: bool = False,
    trans_b: bool = False,
    scheme: str | None = None,
    group: int | None = None,
) -> Op:
    """Each group of rows of `a` times its own matrix of `b`, in one launch, as the experts of a layer are.

    Parameters
    ----------
    rows : sequence of int
        How many rows each group has. The weights of an empty group are never read.
    n, k : int
        `a` is ``[sum(rows), k]``, `b` is ``[groups, k, n]`` and `c` is ``[sum(rows), n]``.
    dtype : {"float16", "bfloat16", "float32"}
    bias : bool
        Whether there is a float32 `bias` as ``[groups, n]``.
    trans_b : bool
        `b` is stored as ``[groups, n, k]``.
    scheme, group : optional
        As for `quant_matmul`, with a leading axis of groups on `b_scale`.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> plan = tk.solve(tk.ops.grouped_matmul([1, 0, 2], 1, 1, "float16"), "910B1")
    >>> tk.execute(plan, a=np.ones((3, 1)), b=[[[5]], [[6]], [[7]]]).c.values.ravel().tolist()
    [5.0, 7.0, 7.0]
    """
    counts = tuple(whole("Each of rows", count, 0, 2**31) for count in np.ravel(rows).tolist()[: MAX_GROUPS + 1])
    if not any(counts) or len(counts) > MAX_GROUPS:
        raise TilekitError(
            f"rows lists how many rows each of up to {MAX_GROUPS:,} groups has, and one at least has some."
        )
    return _op("grouped_matmul", counts, sum(counts), n, k, dtype, scheme, group, bias=bias, trans_b=trans_b)
