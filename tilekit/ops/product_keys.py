"""The tiling keys of a matrix product: which values are legal, and which the search tries. See ``docs/search.md``."""

from __future__ import annotations

from typing import NamedTuple

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_VALUE
from tilekit.kernel.expr import Expr, Term, all_of, ceildiv, equal, log2, maximum, minimum, pow2, up, where
from tilekit.kernel.ir import SWIZZLES
from tilekit.ops.common import worth_searching

SCHEDULES = ("one_block_per_core", "round_robin", "matmul_v3")
SPLITS = ("split_k", "deterministic_split_k", "single_core_split_k")
_BASES = (16, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1024, 2048)
_BASES_K = (16, 32, 64, 128, 256, 512, 1024)
_STEPS_MN = (1, 2, 4, 8)
_STEPS_K = (1, 2, 3, 4, 6, 8, 16, 32, 64, 2**20)
_REGIONS = (1, 2, 3, 4, 6, 8, 16, 32, 128, 2**20)
_SUM_BYTES = 4
_CHUNKS_K = (512, 2048)
_BLOCK_OPTIONS = tuple(range(1, 129))
_COUNTS = len(_BLOCK_OPTIONS) // 3  # of blocks along an axis, each with three roundings of their width


class Shape(NamedTuple):
    """What the keys depend on. `block` elements of K make one fractal, and K is cut in multiples of `k_unit`."""

    m: Term
    n: Term
    k: Term
    block: int
    k_unit: int
    bytes: Term  # of the operands and the result
    split: str  # one of `SPLITS`, or ""
    worthwhile: Term  # whether the search tries this variant unasked


class Tiling(NamedTuple):
    """The keys as a description uses them. `tile_*` are the elements of one copy into L1."""

    single_m: Term
    single_n: Term
    single_k: Term
    share_k: Term  # of one job
    base_m: Term
    base_n: Term
    base_k: Term
    tile_m: Term
    tile_n: Term
    tile_ka: Term
    tile_kb: Term
    n_first: Term
    band: Term
    swizzle: Term
    stagger: Term
    preload: Term
    copies_l1: tuple[Term, Term]
    copies_l0: tuple[Term, Term, Term]
    unit_flag: Term
    constant: Term


def declare(k: Builder, shape: Shape) -> Tiling:
    """Declare the keys in the order in which they are chosen: blocks, instructions, loads, job order and copies."""
    schedules = (0,) if shape.split in SPLITS[:2] else (0, 2)
    schedule = k.param("schedule", schedules, labels=SCHEDULES, limit=worth_searching(k, shape.worthwhile))
    single_k, share_k = _cuts_of_k(k, shape)
    single_m, single_n = _blocks(k, shape, schedule > 0, ceildiv(shape.k, share_k))
    base_m, base_n = (_base(k, axis, single, schedule > 0) for axis, single in (("m", single_m), ("n", single_n)))
    step_m, step_n = _steps(k, (single_m, single_n), (base_m, base_n), ceildiv(minimum(single_k, shape.k), shape.block))
    both_ways = maximum(all_of(single_m > base_m * step_m, single_n > base_n * step_n), equal(schedule, 1))
    n_first = k.param("order", (0, 1), labels=("m", "n"), limit=both_ways)
    band, swizzle = _job_order(
        k, shape, schedule, n_first, single_m, ceildiv(shape.n, single_n) * ceildiv(shape.k, share_k)
    )
    base_k = _base_k(k, shape, single_k, base_m, base_n, base_m * step_m + base_n * step_n)
    whole_k = ceildiv(minimum(single_k, shape.k), base_k)
    step_ka, step_kb = _step_k(k, "a", "m", step_m, whole_k), _step_k(k, "b", "n", step_n, whole_k)
    tile_ka, tile_kb = base_k * step_ka, base_k * step_kb
    a_is_longer = tile_ka >= tile_kb
    nested = equal(where(a_is_longer, tile_ka, tile_kb) % where(a_is_longer, tile_kb, tile_ka), 0)
    k.require(nested, "One of step_ka and step_kb must divide the other.")
    has_flag = int("L0C>GM" in k.chip.paths)
    return Tiling(
        *(single_m, single_n, single_k, share_k, base_m, base_n, base_k),
        *(base_m * step_m, base_n * step_n, tile_ka, tile_kb, n_first, band, swizzle),
        stagger=k.param("stagger", [0], legal=(0, 1)),
        preload=k.param("preload", [1], legal=(0, 1)),
        copies_l1=(_copies_l1(k, "a", step_m * step_ka), _copies_l1(k, "b", step_n * step_kb)),
        copies_l0=(k.param("db_l0a", (1, 2)), k.param("db_l0b", (1, 2)), k.param("db_l0c", (1, 2))),
        unit_flag=k.param("unit_flag", [has_flag], legal=(0, has_flag)),
        constant=k.param("const_tiling", [1], legal=(0, 1)),
    )


def _cuts_of_k(k: Builder, shape: Shape) -> tuple[Term, Term]:
    """``single_k``, which is summed in L0C before it leaves, and the share of K that one job takes."""
    depth, unit, parts = shape.k, shape.k_unit, range(2, min(k.chip.cube_cores, 64) + 1)
    if shape.split == "split_k":
        single_k = k.param("single_k", parts, tried=lambda count: minimum(depth, up(ceildiv(depth, count), unit)))
        return single_k, single_k
    if shape.split == "deterministic_split_k":
        count = k.param("k_parts", parts, legal=(1, k.chip.cube_cores))
        single_k = k.param("single_k", [1], tried=lambda _: minimum(depth, up(ceildiv(depth, count), unit)))
        return single_k, ceildiv(ceildiv(depth, single_k), count) * single_k
    if shape.split:
        return k.param("single_k", _CHUNKS_K, tried=lambda chunk: minimum(chunk, depth)), depth
    why = "only the split-K variants part K"
    k.param("single_k", [1], tried=lambda _: depth, legal=(depth, MAX_VALUE), why=why)
    return depth, depth


def _blocks(k: Builder, shape: Shape, dealt: Term, parts_k: Term) -> tuple[Expr, Expr]:
    """Dealt blocks are one base block each. Otherwise each core gets one, so M and N are cut into even shares.

    Any counts of shares that leave each block a core are tried, so a chip with more cores has all the choices of one
    with fewer. Shares of N are rounded up to a fractal, or so that rows end on whole lines.
    """
    cores = where(k.pinned("cores"), k.pinned("cores"), k.chip.cube_cores)
    left = maximum(1, cores * maximum(1, k.pinned("l2_split")) // parts_k)

    def block(axis: str, extent: Term, left: Term, roundings: tuple[int, ...]) -> Expr:
        def tried(number: Expr) -> Term:
            rung = number - number % pow2(maximum(0, log2(number + 1) - 4))  # eight to each doubling
            given = k.pinned(f"base_{axis}") * maximum(1, k.pinned(f"step_{axis}"))
            count = minimum(left, ceildiv(((number - 1) % _COUNTS + 1) * maximum(left, _COUNTS), _COUNTS))
            unit: Term = roundings[0]
            for position, rounding in enumerate(roundings[1:], 1):
                unit = where(number > position * _COUNTS, rounding, unit)
            return minimum(extent, where(dealt, where(given, given, rung * FRACTAL), up(ceildiv(extent, count), unit)))

        return k.param(f"single_{axis}", _BLOCK_OPTIONS, tried=tried)

    single_m = block("m", shape.m, left, (FRACTAL,))
    roundings = (FRACTAL,) if shape.split else (FRACTAL, 128, 256)
    return single_m, block("n", shape.n, maximum(1, left // ceildiv(shape.m, single_m)), roundings)


def _base(k: Builder, axis: str, single: Term, dealt: Term) -> Expr:
    """A power of two, or the size that cuts a block into equal parts."""
    whole, follows = up(single, FRACTAL), dealt * equal(k.pinned(f"single_{axis}"), 0)

    def tried(size: Expr) -> Term:
        even = up(ceildiv(single, ceildiv(single, size)), FRACTAL)
        return where(follows, whole, minimum(whole, where(equal(pow2(log2(size)), size), size, minimum(size, even))))

    return k.param(f"base_{axis}", _BASES, tried=tried, multiple=FRACTAL)


def _base_k(k: Builder, shape: Shape, single_k: Term, base_m: Term, base_n: Term, loaded: Term) -> Expr:
    """A short step only adds instructions, so the search takes the shortest and those that come near filling L0."""
    deepest, options = up(minimum(single_k, shape.k), shape.k_unit), [n for n in _BASES_K if n % shape.block == 0]
    rooms = k.capacity("L0A") // base_m, k.capacity("L0B") // base_n, k.capacity("L1") // loaded
    filling = minimum(deepest, minimum(*rooms) * shape.block // (2 * BLOCK_BYTES))  # with two copies
    loads_pinned = maximum(*(k.pinned(name) for name in ("step_ka", "step_kb", "depth_a1", "depth_b1"))) > 0

    def tried(size: Expr) -> Term:
        return minimum(deepest, where(maximum(loads_pinned, 3 * size > filling), size, options[0]))

    return k.param("base_k", options, tried=tried, multiple=shape.block)


def _steps(k: Builder, singles: tuple[Term, Term], bases: tuple[Term, Term], fractals_k: Term) -> tuple[Expr, Expr]:
    """The search loads several base blocks at once along one axis only, and only if they could not well be one.

    L1 must then hold all of K for them.
    """
    large = maximum(4 * _SUM_BYTES * bases[0] * bases[1] > k.capacity("L0C"), maximum(*bases) >= 256)
    free = maximum(large, *(k.pinned(name) > 0 for name in ("base_m", "base_n", "step_m", "depth_a1", "depth_b1")))

    def step(axis: int, searched: Term) -> Expr:
        count = ceildiv(singles[axis], bases[axis])
        limit = where(searched, maximum(1, k.capacity("L1") // (bases[axis] * fractals_k * BLOCK_BYTES)), 1)
        return k.param(f"step_{'mn'[axis]}", _STEPS_MN, tried=lambda step: minimum(step, count), limit=limit)

    step_m = step(0, free)
    return step_m, step(1, free * maximum(step_m <= 1, k.pinned("step_m") > 0))


def _step_k(k: Builder, side: str, axis: str, step: Term, whole_k: Term) -> Expr:
    depth = k.pinned(f"depth_{side}1")  # which is one or two loads

    def tried(count: Expr) -> Term:
        return where(depth, ceildiv(depth, minimum(count, 2) * step), minimum(count, whole_k))

    why = f"step_{axis} above 1 needs all of single_k in L1"
    return k.param(f"step_k{side}", _STEPS_K, tried=tried, legal=(where(step > 1, whole_k, 1), MAX_VALUE), why=why)


def _job_order(
    k: Builder, shape: Shape, schedule: Term, n_first: Term, single_m: Term, blocks_across: Term
) -> tuple[Term, Term]:
    """The rows of blocks in a band, and the swizzle."""
    rows = ceildiv(shape.m, single_m)
    needs_regions = equal(schedule, 2) * (shape.bytes * 4 >= k.capacity("L2"))
    l2_split = k.param(
        "l2_split", _REGIONS, tried=lambda count: minimum(count, rows), limit=where(needs_regions, MAX_VALUE, 1)
    )
    if shape.split != "deterministic_split_k":  # whose cores go through the strips of the result together
        k.require(
            maximum(schedule > 0, rows * blocks_across <= k.cores * l2_split),
            "one_block_per_core needs a core for each block of a pass. Use larger blocks, or schedule='round_robin'.",
        )
    usual = where(equal(schedule, 1) * n_first, SWIZZLES.index("row"), SWIZZLES.index("banded"))
    return ceildiv(rows, l2_split), k.param("swizzle", [0], tried=lambda _: usual, labels=SWIZZLES)


def _copies_l1(k: Builder, side: str, blocks: Term) -> Term:
    why = f"L1 holds one or two loads of {side.upper()}"
    depth = k.param(f"depth_{side}1", (1, 2), tried=lambda loads: loads * blocks, legal=(blocks, 2 * blocks), why=why)
    return minimum(2, maximum(1, depth // blocks))
