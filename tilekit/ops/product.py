"""The tiled matrix product that matmuls, quantised and grouped ones too, are made of."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, ceildiv, where
from tilekit.kernel.primitives import Issue, ReadTiling
from tilekit.kernel.primitives.cube import MX_BLOCK
from tilekit.kernel.tile import Span, Tile
from tilekit.ops.product_keys import Tiling
from tilekit.ops.results import Place, Results, at


@dataclass(frozen=True)
class Factors:
    """`a` as ``[m, k]`` and `b` as ``[k, n]``, either of them with a leading axis. They may be transposed views.

    With `groups`, the rows of `a` are ragged, and the leading axis is the group. `widen` gives the formula for a tile
    of `b` in UB, if the vector cores must convert it first, `widen_rows` at a time.
    """

    a: Tile
    b: Tile
    batch: Term = 1
    groups: tuple[int, ...] = ()
    hf32: bool = False
    mx_scales: tuple[Tile, Tile] | None = None
    widen: Callable[[Tile, Place], Any] | None = None
    widen_rows: Term = 1


def multiply(k: Builder, f: Factors, t: Tiling, results: Results) -> None:
    """GM → L1 → L0A and L0B → cube → L0C, for one block of the result in each job."""
    (m, depth), n = f.a.shape[-2:], f.b.shape[-1]
    grid = [
        *[(f.batch, 1)] * (f.batch != 1),
        *[(depth, t.share_k)] * results.shares_k,
        (f.groups or m, t.single_m),
        (n, t.single_n),
    ]
    with k.deal(*grid, band=(len(grid) - 2, t.band), swizzle=t.swizzle) as (*outer, block_m, block_n):
        lead = block_m.group if f.groups else outer[0].start if f.batch != 1 else None
        block_k = outer[-1] if results.shares_k else Span.of(depth)
        k.stage(ReadTiling(t.constant), name="read_tiling")
        with (
            k.loop(block_n, t.tile_n) as group_n,
            k.loop(block_k, t.single_k) if results.chunks_k else contextlib.nullcontext(block_k) as chunk,
            k.loop(block_m, t.tile_m) as group_m,
            k.loop(group_m, t.base_m) as rows,
            k.loop(group_n, t.base_n) as cols,
        ):
            k.interchange(group_n, group_m, when=t.n_first)
            k.preload(when=t.preload)
            place = Place(lead, rows.within(t.base_m), cols.within(t.base_n), block_k.index, chunk.index)
            total = k.accumulator(
                place.rows, place.cols, results.wide, bias=results.bias_row(place), copies=t.copies_l0[2]
            )
            with _loads_of_k(k, chunk, t) as (k_of_a, k_of_b, k_of_both):
                a1 = _to_l1(k, "a", at(f.a, lead)[group_m.within(t.tile_m), k_of_a], t.copies_l1[0])
                b1 = _to_l1(k, "b", _b_in_gm(k, f, Place(lead, k_of_b, group_n.within(t.tile_n))), t.copies_l1[1])
                scales = _scales_in_l1(k, f, (group_m, k_of_a), (k_of_b, group_n))
                with k.loop(k_of_both, t.base_k) as part:
                    k.stage(Issue(t.constant))
                    # B first, so that MTE1 waits for both loads and frees A last, as with the vendor's one flag.
                    b0 = _to_l0(k, "b", b1[part.within(t.base_k), place.cols], t.copies_l0[1])
                    a0 = _to_l0(k, "a", a1[place.rows, part.within(t.base_k)], t.copies_l0[0])
                    own = scales and (scales[0][rows, _mx_blocks(part)], scales[1][_mx_blocks(part), cols])
                    k.mmad(total, a0, b0, hf32=f.hf32, scales=own)
            results.drain(total, place._replace(rows=rows, cols=cols), t.unit_flag)


@contextlib.contextmanager
def _loads_of_k(k: Builder, chunk: Span, t: Tiling) -> Iterator[tuple[Span, Span, Span]]:
    """A and B each load their own length of K at a time. Gives each one's part, and the part that both then hold."""
    a_is_longer = t.tile_ka >= t.tile_kb
    with (
        k.loop(chunk, where(a_is_longer, t.tile_ka, t.tile_kb)) as long,
        k.loop(long, where(a_is_longer, t.tile_kb, t.tile_ka)) as short,
    ):
        k.stagger(long, when=t.stagger)
        of_a, of_b = Span.either(a_is_longer, long, short), Span.either(a_is_longer, short, long)
        yield of_a.within(t.tile_ka), of_b.within(t.tile_kb), short


def _square(side: str, tile: Tile) -> tuple[int, int] | None:
    """An operand whose rows run across K is transposed on its way into L0, in square blocks."""
    return (max(FRACTAL, per_block(tile.dtype)),) * 2 if tile.view.transposed == (side == "a") else None


def _to_l1(k: Builder, side: str, tile: Tile, copies: Term) -> Tile:
    """Buffers take the size that the keys say, as the vendor's do, even where the matrix is smaller."""
    stored = tile.T if tile.view.transposed else tile
    fractal = _square(side, tile) or (FRACTAL, per_block(tile.dtype))
    held = k.copy(stored, k.buffer(f"{side}_l1", "L1", stored.spans, tile.dtype, copies=copies, fractal=fractal))
    return held.T if tile.view.transposed else held


def _to_l0(k: Builder, side: str, tile: Tile, copies: Term) -> Tile:
    return k.copy(
        tile,
        k.buffer(f"{side}_l0{side}", f"L0{side}", tile.spans, tile.dtype, copies=copies, fractal=_square(side, tile)),
    )


def _b_in_gm(k: Builder, f: Factors, place: Place) -> Tile:
    """The tile of `b`. If it is to be widened, the vector cores do that into a ring of the core's own."""
    b = at(f.b, place.lead)
    if f.widen is None:
        return b[place.rows, place.cols]
    way = -1 if b.view.transposed else 1
    ring = k.buffer("b_gm", "GM", (place.rows, place.cols)[::way], f.a.dtype, copies=3).transpose(*(0, 1)[::way])
    with k.loop(place.rows, f.widen_rows) as strip:
        mine = (k.share(strip), place.cols) if way == 1 else (strip, k.share(place.cols))
        wide = k.buffer("b_wide", "UB", mine[::way], f.a.dtype, copies=2)
        formula = f.widen(k.copy(b[mine], "UB", copies=2), place._replace(rows=strip, cols=mine[1]))
        k.copy(k.vector(formula, wide, name="widen").transpose(*(0, 1)[::way]), ring[mine])
    return ring


def _scales_in_l1(k: Builder, f: Factors, of_a: Sequence[Span], of_b: Sequence[Span]) -> tuple[Tile, Tile] | None:
    if f.mx_scales is None:
        return None
    tiles = f.mx_scales[0][of_a[0], _mx_blocks(of_a[1])], f.mx_scales[1][_mx_blocks(of_b[0]), of_b[1]]
    return k.copy(tiles[0], "L1", copies=2), k.copy(tiles[1], "L1", copies=2)


def _mx_blocks(span: Span) -> Span:
    return Span(span.start // MX_BLOCK, ceildiv(span.size, MX_BLOCK), ceildiv(span.upper, MX_BLOCK))
