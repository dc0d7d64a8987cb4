"""How the cube's results leave L0C and become an op's output, and the vector passes before and after a product."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tilekit.hardware.dtypes import per_block
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, ceildiv, maximum, minimum, product
from tilekit.kernel.primitives import Relayout
from tilekit.kernel.tile import Span, Tile
from tilekit.ops import common

ROUTES = ("direct", "via_ub", "via_gm")
SIDE_TILE = 4096  # elements in a tile of a pass that only serves a product
REORDERS = "nd2nz"  # a variant, or the start of the name of one that splits K too
_STRIPS = (2, 16, 32, 64, 128, 256)


class Place(NamedTuple):
    """A block of a matrix: which one of a batch or of the groups, its spans, and which share and chunk of K."""

    lead: Term | None
    rows: Span
    cols: Span
    share: Term = 0
    chunk: Term = 0


def way_of_summing(k: Builder) -> str:
    """The variant, less any reordering that comes before it."""
    return k.variant.removeprefix(f"{REORDERS}_")


def at(tensor: Tile, lead: Term | None, rank: int = 2) -> Tile:
    """The tensor's own part of a batch or of the groups. One with only `rank` axes serves them all."""
    return tensor if len(tensor.spans) == rank else tensor[0 if tensor.spans[0].upper == 1 else lead]


def route_for(
    k: Builder, wide: str, dtype: str, computes: bool, accumulates: bool = False, scaled: bool = False
) -> str:
    """The route that the variant names, or else the shortest that this chip has. `computes` needs a vector core."""
    direct = not computes and k.can_copy("L0C>GM", wide, dtype, accumulate=accumulates, scaled=scaled)
    if k.variant == "direct" and not direct:
        cause = (
            "has no path L0C>GM that adds a bias or applies a formula"
            if computes
            else f"has no path L0C>GM from {wide} to {dtype}"
        )
        raise k.decline(f"{k.chip} {cause}. Use the variant via_ub or via_gm.")
    if k.variant == "via_gm" and direct:
        raise k.decline("With nothing to compute after the product, via_gm is the direct variant.")
    return (
        k.variant if k.variant in ROUTES else "direct" if direct else "via_ub" if "L0C>UB" in k.chip.paths else "via_gm"
    )


def leave(
    k: Builder,
    route: str,
    total: Tile,
    target: Callable[[Span], Tile],
    finish: Callable[[Tile, Span], Any] | None = None,
    *,
    unit_flag: Term = 0,
    accumulate: Term = 0,
    scale: Tile | None = None,
) -> None:
    """Store a block of L0C. `target` gives the place in GM of some of its rows, and `finish` their formula in UB."""
    rows, cols = total.spans
    if route == "direct":
        k.copy(total, target(rows), accumulate=accumulate, unit_flag=unit_flag, scale=scale)
        return
    if route == "via_gm":
        total = k.copy(total, k.buffer("c_gm", "GM", (rows, cols), total.dtype, copies=2), unit_flag=unit_flag)
    with k.loop(rows, k.param("tile_rows", _STRIPS, multiple=2, legal=(2, _STRIPS[-1]))) as strip:
        mine = k.share(strip)
        stored = target(mine)
        as_is = finish is None and k.can_copy(f"{total.view.memory}>UB", total.dtype, stored.dtype)
        landing = k.buffer("acc_ub", "UB", (mine, cols), stored.dtype if as_is else total.dtype, copies=2)
        result = k.copy(total[mine], landing, unit_flag=unit_flag)
        if not as_is:
            rounded = k.buffer("c_ub", "UB", (mine, cols), stored.dtype, copies=2)
            result = k.vector(finish(result, mine) if finish else result, rounded, name="epilogue")
        k.copy(result, stored, accumulate=accumulate)


@contextlib.contextmanager
def side_pass(k: Builder, tensor: Tile, tile: Term = SIDE_TILE, cores: Term = 0) -> Iterator[tuple[Span, ...]]:
    """A phase in which the vector cores go through a tensor in tiles of a fixed size."""
    block = per_block(tensor.dtype)
    even = ceildiv(product(tensor.shape), max(1, k.chip.vector_cores) * 64) * 64
    axes = common.spread(maximum(block, minimum(tile, even) // block * block), tensor.shape, block)
    with k.deal(*axes, vector_cores=cores) as spans:
        yield spans


def relayout(k: Builder, source: Tile, target: Tile, cores: Term = 0) -> None:
    """A phase that turns a tensor from row-major to the cube's order, or back."""
    with side_pass(k, source, 2 * SIDE_TILE, cores) as spans:
        tile = k.copy(source[spans], "UB", copies=2)
        turned = k.buffer(f"{target.view.name}_ub", "UB", spans, tile.dtype, copies=2)
        k.stage(Relayout(), [tile], [turned])
        k.copy(turned, target[spans])


class Results:
    """What becomes of a product: its bias, any scale or formula, and the sums of its parts if K is split.

    `formula` takes a tile in UB and its place. `column_scale` is applied by FixPipe on the direct route, if it can.
    """

    def __init__(
        self,
        k: Builder,
        c: Tile,
        wide: str,
        bias: Tile | None = None,
        formula: Callable[[Any, Place], Any] | None = None,
        column_scale: Tile | None = None,
        bias_last: bool = False,
    ) -> None:
        self.k, self.c, self.wide, self._bias, self._formula, self._bias_last = k, c, wide, bias, formula, bias_last
        self._in_slots = way_of_summing(k) == "deterministic_split_k"
        self.shares_k = self._in_slots or k.variant == "split_k"
        self.chunks_k = way_of_summing(k) in ("deterministic_split_k", "single_core_split_k")
        self._split = self.shares_k or self.chunks_k
        if self.shares_k and k.chip.cube_cores < 2:
            raise k.decline(f"Split K needs two cube cores, and {k.chip} has one.")
        self._bias_in_cube = (
            bias is not None and not (self._split or bias_last) and k.can_copy("L1>BT", bias.dtype, wide)
        )
        in_ub = formula is not None or (bias is not None and not self._bias_in_cube)
        self._scale, self._fixpipe_scales = column_scale, False
        if column_scale is not None and not (in_ub or self._split) and k.variant not in ROUTES[1:]:
            self._fixpipe_scales = k.can_copy("L0C>GM", wide, c.dtype, scaled=True)
        self._computes = in_ub or (column_scale is not None and not self._fixpipe_scales)
        self._route = (
            route_for(k, wide, wide, False, True)
            if self._split
            else route_for(k, wide, c.dtype, self._computes, scaled=self._fixpipe_scales)
        )
        self._partial = c

    @contextlib.contextmanager
    def summed(self, shares: Term) -> Iterator[None]:
        """The phases round a product whose K is cut in `shares`: clearing before it, and adding and rounding after."""
        k, c = self.k, self.c
        slots = (shares,) if self._in_slots else ()
        finishing = self._split and bool(self._computes or c.dtype != self.wide or slots)
        if finishing:
            self._partial = k.workspace("partial", (*slots, *c.shape), self.wide)
        if k.variant == "split_k":
            with side_pass(k, self._partial) as spans:
                k.copy(
                    k.vector(0, k.buffer("zeros", "UB", spans, self.wide, copies=2), name="clear"), self._partial[spans]
                )
        yield
        if finishing:
            tile = SIDE_TILE * 2 // (shares + 1) if slots else SIDE_TILE
            with (
                side_pass(k, c, tile) as (*lead, rows, cols),
                k.loop(lead[0], 1) if lead else contextlib.nullcontext() as one,
            ):
                place = Place(one.start if one else None, rows, cols)
                index = (*[slice(None)] * len(slots), *[place.lead] * len(lead), rows, cols)
                parts = k.copy(self._partial[index], "UB", copies=2)
                total = k.vector(parts.sum(0), name="add_parts")[0] if slots else parts
                common.store(k, self._finished(total, place), at(c, place.lead)[rows, cols], name="epilogue", copies=2)

    def bias_row(self, place: Place) -> Tile | None:
        """The bias in BT, where the cube can start from it."""
        if self._bias is None or not self._bias_in_cube:
            return None
        held = self.k.buffer("bias_l1", "L1", place.cols, self._bias.dtype)
        return self.k.copy(self.k.copy(at(self._bias, place.lead, 1)[place.cols], held), "BT")

    def drain(self, total: Tile, place: Place, unit_flag: Term) -> None:
        """One block, from L0C to the result or to the sums of its parts."""
        k, cols, total = self.k, place.cols, total[place.rows, place.cols]
        matrix = at(self._partial[place.share] if self._in_slots else self._partial, place.lead)
        adds = place.chunk > 0 if self.chunks_k else int(self._split)
        scale = (
            k.copy(at(self._scale, place.lead, 1)[cols], "L1")
            if self._fixpipe_scales and self._scale is not None
            else None
        )
        finish = (
            (lambda tile, rows: self._finished(tile, place._replace(rows=rows)))
            if self._computes and not self._split
            else None
        )
        leave(
            k,
            self._route,
            total,
            lambda rows: matrix[rows, cols],
            finish,
            unit_flag=unit_flag,
            accumulate=adds,
            scale=scale,
        )

    def _finished(self, total: Any, place: Place) -> Any:
        """The formula for all that the cube and FixPipe did not do."""

        def row(tensor: Tile) -> Tile:
            return self.k.copy(at(tensor, place.lead, 1)[place.cols], "UB", copies=2)

        bias = None if self._bias is None or self._bias_in_cube else row(self._bias)
        if bias is not None and not self._bias_last:
            total = total + bias
        if self._scale is not None:
            total = total * row(self._scale)
        if self._formula is not None:
            total = self._formula(total, place)
        return total + bias if bias is not None and self._bias_last else total
