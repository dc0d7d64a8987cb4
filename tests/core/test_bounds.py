"""Each lemma that the proven gap rests on, held against the schedule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk
from tilekit.lowering.program import programs
from tilekit.sim.bounds import PhaseBounds
from tilekit.sim.estimate import estimate
from tilekit.sim.schedule import Scheduler
from tilekit.sim.sums import Sums
from tilekit.sim.tilings import Evaluator
from tilekit.solvers.space import spaces_for

from problems import CHIPS, FAMILIES, random_plan

LEMMAS = ("queue_work", "smallest_job", "mean_core", "turnover")


def shares_of_the_schedule(plan, lemma):
    """For each phase, the lemma's bound over the slowest core's time."""
    kernel, values = plan._kernel, plan._values
    for program in programs(kernel, values):
        terms = getattr(PhaseBounds(kernel, program.number, Sums(kernel)), lemma)()
        bounds = Evaluator(kernel, values, transient=True).one([0, *terms], plan._numbers)
        yield max(bounds) / Scheduler(program).finish_us().max()


@pytest.mark.parametrize("lemma", LEMMAS)
@settings(max_examples=25)
@given(family=st.sampled_from(list(FAMILIES)), chip=CHIPS, data=st.data())
def test_a_lemma_is_never_above_the_schedule(lemma, family, chip, data):
    plan = random_plan(data, data.draw(FAMILIES[family]()).op, chip)
    assert max(shares_of_the_schedule(plan, lemma)) <= 1 + 1e-9


@pytest.mark.parametrize(("lemma", "fix"), [("queue_work", {"buffers": 2}), ("turnover", {"buffers": 1})])
def test_a_lemma_is_tight_where_it_is_the_limit(lemma, fix):
    plan = tk.solve(tk.ops.gelu(2**22, "fp16"), "910B1", fix={"tile_len": 4096, "cores": 4} | fix)
    assert min(shares_of_the_schedule(plan, lemma)) > 0.98


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=5)
@given(chip=CHIPS, data=st.data())
def test_the_bound_of_a_partial_tiling_holds_for_its_completion(family, chip, data):
    plan = random_plan(data, data.draw(FAMILIES[family]()).op, chip)
    pinned = {key: plan.tiling[key] for key in ("variant", "stagger", "preload", "swizzle") if key in plan.tiling}
    try:
        whole = tk.solve(plan.op, chip, fix=pinned, method=lambda space: space.sample(1, 0)[0])
    except IndexError:  # no draw fitted
        return
    (space,) = spaces_for(plan.op, plan._setting, pinned)
    for depth in range(space.dealing_depth, len(space.free) + 1):
        rows = space.rows({key.name: whole._numbers[key.name] for key in space.free[:depth]})
        assert space.bounds(rows, [space.kernel.derived(estimate).bound_us]) <= whole.time_us * (1 + 1e-9)


@pytest.mark.parametrize("chip", ["910B1", "950PR", "310P3"])
@pytest.mark.parametrize("shape", [(300, 1000, 520), (1500, 200, 2100), (40, 3000, 1024)])
def test_exact_search_is_within_its_gap_of_exhaustive_search_on_large_shapes(chip, shape):
    op = tk.ops.matmul(*shape, "fp16")
    drawn = tk.solve(op, chip, method=lambda space: space.sample(1, np.random.default_rng(sum(shape)))[0]).tiling
    free = ("base_m", "base_k", "step_m", "step_ka", "depth_a1", "db_l0a")
    fix = {key: setting for key, setting in drawn.items() if key not in free}
    exact, every = (tk.solve(op, chip, fix=fix, method=method) for method in ("exact", "exhaustive"))
    assert every.time_us <= exact.time_us <= every.time_us * (1 + exact.gap + 1e-9) and exact.gap <= 0.01
