"""The tiling keys of a matmul: which values are legal, and which the search tries. ``docs/search.md`` lists them."""

from __future__ import annotations

from typing import NamedTuple

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_VALUE, ladder, option, pinned
from tilekit.kernel.expr import Term, ceildiv, equal, maximum, minimum, up, where
from tilekit.kernel.ir import CORES, Key
from tilekit.ops.common import choice

SCHEDULES = ("one_block_per_core", "round_robin", "matmul_v3")
_BASES = (16, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 768, 1024, 2048)
_BASES_K = (16, 32, 64, 128, 256, 512, 1024)
_STEPS_MN = (1, 2, 4, 8)
_STEPS_K = (1, 2, 3, 4, 6, 8, 16, 32, 64, 2**20)
_LARGEST_BASE = 2048


class Tiling(NamedTuple):
    """The keys as a description uses them. `tile_*` are the elements of one copy into L1."""

    single: tuple[Term, Term, Term]
    base: tuple[Term, Term, Term]
    tile_m: Term
    tile_n: Term
    tile_ka: Term
    tile_kb: Term
    a_is_outer: Term
    copies_l1: tuple[Term, Term]
    copies_l0: tuple[Term, Term, Term]
    n_first: Term
    band: Term
    unit_flag: Term
    constant: Term


def _share_of_n(choice: Term, split_k: bool) -> tuple[Term, Term]:
    """By what factor to use fewer blocks than there are cores left, and the multiple to round their width to.

    Wider blocks leave cores idle, but their rows are longer and end on whole lines.
    """
    shares = [(1, FRACTAL), *([] if split_k else [(1, 128), (1, 256)]), (2, FRACTAL), (4, FRACTAL)]
    fewer, unit = MAX_VALUE, FRACTAL
    for number, share in enumerate(shares, 1):
        fewer, unit = (where(equal(choice, number), new, old) for new, old in zip(share, (fewer, unit)))
    return fewer, unit


def declare(k: Builder, m: int, n: int, depth: int, size: int, split_k: bool, fits_l2: bool) -> Tiling:
    """Declare the keys for ``[m, depth] x [depth, n]`` with elements of `size` bytes, in the order they are chosen."""
    add, block = k._draft.add_key, BLOCK_BYTES // size
    k_unit = max(FRACTAL, block)
    cores = where(pinned("cores"), pinned("cores"), k.chip.cube_cores)
    schedule = add(Key("schedule", (0,) if split_k else (0, 2), option("schedule"), 2, 0, 2, labels=SCHEDULES))
    dealt = schedule > 0

    if split_k:
        shares = tuple(sorted({k.chip.cube_cores // parts for parts in range(1, k.chip.cube_cores)} - {1}))
        share = minimum(depth, up(ceildiv(depth, option("single_k")), k_unit))
        single_k = add(Key("single_k", shares, share, MAX_VALUE, 1, MAX_VALUE))
    else:
        single_k = add(
            Key("single_k", (1,), depth, MAX_VALUE, depth, MAX_VALUE, why="only the split_k variant parts K")
        )
    blocks_left = cores * maximum(1, pinned("l2_split")) // ceildiv(depth, single_k)

    # Dealt tiles are one base block each. Blocks per core are even shares: M in as many as leave N a whole number
    # of cores, and N as `_share_of_n` says.
    singles: list[Term] = []
    for axis, extent in (("m", m), ("n", n)):
        name = f"single_{axis}"
        options = tuple(
            sorted({*ladder(_LARGEST_BASE // FRACTAL), *(k.chip.cube_cores // parts for parts in range(1, 16))} - {0})
        )
        given = pinned(f"base_{axis}") * maximum(1, pinned(f"step_{axis}"))
        fewer, unit = (option(name), FRACTAL) if axis == "m" else _share_of_n(option(name), split_k)
        even = up(ceildiv(extent, maximum(1, blocks_left // fewer)), unit)
        tried = minimum(extent, where(dealt, where(given, given, option(name) * FRACTAL), even))
        singles.append(add(Key(name, options, tried, MAX_VALUE, 1, MAX_VALUE)))
        blocks_left = blocks_left // ceildiv(extent, singles[-1])

    bases: list[Term] = []
    for axis, extent, single in (("m", m, singles[0]), ("n", n, singles[1]), ("k", depth, single_k)):
        name, unit = f"base_{axis}", block if axis == "k" else FRACTAL
        options = tuple(size for size in (_BASES_K if axis == "k" else _BASES) if size % unit == 0)
        whole = up(minimum(single, extent), max(unit, FRACTAL))
        tried = minimum(option(name), whole)
        if axis != "k":
            tried = where(dealt * equal(pinned(f"single_{axis}"), 0), whole, tried)
        bases.append(add(Key(name, options, tried, MAX_VALUE, unit, MAX_VALUE, unit)))

    steps = [
        add(
            Key(
                f"step_{axis}",
                _STEPS_MN,
                minimum(option(f"step_{axis}"), ceildiv(single, base)),
                MAX_VALUE,
                1,
                MAX_VALUE,
            )
        )
        for axis, single, base in zip("mn", singles, bases)
    ]
    both_ways = (singles[0] > bases[0] * steps[0]) & (singles[1] > bases[1] * steps[1]) | equal(schedule, 1)
    n_first = add(Key("order", (0, 1), option("order"), both_ways, 0, 1, labels=("m", "n")))

    steps_k: list[Term] = []
    whole_k = ceildiv(minimum(single_k, depth), bases[2])
    for side, axis, step in zip("ab", "mn", steps):
        name, held, why = f"step_k{side}", pinned(f"depth_{side}1"), f"step_{axis} above 1 needs all of single_k in L1"
        tried = where(held, ceildiv(held, minimum(option(name), 2) * step), minimum(option(name), whole_k))
        steps_k.append(add(Key(name, _STEPS_K, tried, MAX_VALUE, where(step > 1, whole_k, 1), MAX_VALUE, why=why)))
    tile_ka, tile_kb = (bases[2] * step for step in steps_k)
    a_is_outer = steps_k[0] >= steps_k[1]
    nested = equal(where(a_is_outer, tile_ka, tile_kb) % where(a_is_outer, tile_kb, tile_ka), 0)
    k.require(nested, "One of step_ka and step_kb must divide the other.")

    rows = ceildiv(m, singles[0])
    regions = (1,) if fits_l2 else (1, 2, 3, 4, 6, 8, 16, 32, 128, 2**20)
    l2_split = add(
        Key(
            "l2_split",
            regions,
            minimum(option("l2_split"), rows),
            where(equal(schedule, 2), MAX_VALUE, 1),
            1,
            MAX_VALUE,
        )
    )
    k.require(
        dealt | (rows * ceildiv(n, singles[1]) * ceildiv(depth, single_k) <= CORES * l2_split),
        "one_block_per_core needs a core for each block of a pass. Use larger blocks, or schedule='round_robin'.",
    )

    copies_l1 = []
    for side, step, step_k in zip("ab", steps, steps_k):
        name, blocks = f"depth_{side}1", step * step_k
        why = f"L1 holds one or two loads of {side.upper()}"
        copies_l1.append(
            add(Key(name, (1, 2), option(name) * blocks, MAX_VALUE, blocks, 2 * blocks, why=why)) // blocks
        )
    copies_l0 = [choice(k, f"db_l0{side}", (1, 2), 1, 2) for side in "abc"]
    has_flag = int("L0C>GM" in k.chip.paths)
    return Tiling(
        single=(singles[0], singles[1], single_k),
        base=(bases[0], bases[1], bases[2]),
        tile_m=bases[0] * steps[0],
        tile_n=bases[1] * steps[1],
        tile_ka=tile_ka,
        tile_kb=tile_kb,
        a_is_outer=a_is_outer,
        copies_l1=(minimum(2, maximum(1, copies_l1[0])), minimum(2, maximum(1, copies_l1[1]))),
        copies_l0=(copies_l0[0], copies_l0[1], copies_l0[2]),
        n_first=n_first,
        band=where(equal(schedule, 1) * n_first, 1, ceildiv(rows, l2_split)),
        unit_flag=choice(k, "unit_flag", (has_flag,), 0, has_flag),
        constant=choice(k, "const_tiling", (1,), 0, 1),
    )
