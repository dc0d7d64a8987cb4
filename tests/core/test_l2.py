"""The closed form for L2 against a plain cache, which the program's real jobs run through."""

import itertools
from collections import OrderedDict

import pytest

import tilekit as tk
from tilekit.kernel.expr import value

CELL = 128  # a line of this cache is a square of elements, which no tile cuts
SIZE, MIB = 4096, 2**20


def accesses(program, core):
    for skipped in program.jobs(core):
        for stage in program.walk(program.job, skipped):
            if (view := stage.gm_view) is not None:
                ends = [(value(a, program.values), value(n, program.values)) for a, n in zip(view.start, view.size)]
                cells = itertools.product(*(range(start // CELL, (start + size) // CELL) for start, size in ends))
                yield [(view.name, cell) for cell in cells], view in stage.reads


def missed_bytes(plan):
    """Least recently used lines go first, and the cores move in step."""
    (program,) = plan._programs
    cache, room, missed = OrderedDict(), plan.chip.memory["L2"] // (2 * CELL**2), 0
    for step in itertools.zip_longest(*[list(accesses(program, core)) for core in range(program.cores)]):
        for lines, is_read in filter(None, step):
            for line in lines:
                missed += is_read and line not in cache
                cache[line] = cache.pop(line, None)
                if len(cache) > room:
                    cache.popitem(last=False)
    return missed * 2 * CELL**2


ORDERS = [("row", 1), ("column", 1), ("banded", 4), ("banded", 8)]
CASES = [(*order, l2_mib, 1e-9) for order in ORDERS for l2_mib in (6, 20, 64)]
# A diagonal's tiles come back after unlike distances, of which the closed form takes one.
CASES += [("diagonal", 4, l2_mib, 0.35) for l2_mib in (6, 20, 28, 64)]


@pytest.mark.parametrize(("swizzle", "l2_split", "l2_mib", "tolerance"), CASES)
def test_the_bytes_that_miss_are_those_of_a_simulated_cache(swizzle, l2_split, l2_mib, tolerance, n=SIZE):
    ideal = {"l2_hit_below": 0.95, "l2_miss_span": 0.1, "l2_write_share": 0}
    chip = tk.chip("910B1").replace(l2=l2_mib * MIB, cube_cores=8, **ideal)
    fix = {"variant": "direct", "schedule": "matmul_v3", "single_m": 128, "single_n": 256, "cores": 8, "base_k": 64}
    fix |= {"base_m": 128, "base_n": 256, "step_ka": 4, "step_kb": 4, "swizzle": swizzle, "l2_split": l2_split}
    plan = tk.solve(tk.ops.matmul(SIZE, n, SIZE, "fp16"), chip, fix=fix)
    closed = float(tk.simulate(plan).hbm_bytes) - 2 * SIZE * n  # less the result, which is written once
    assert closed == pytest.approx(missed_bytes(plan), rel=tolerance)


def test_tails_find_their_band_in_the_cache():
    test_the_bytes_that_miss_are_those_of_a_simulated_cache("banded", 4, 24, 0.1, n=640)
