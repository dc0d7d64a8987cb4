"""What must hold for every op, shape, chip and legal tiling."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk
from tilekit import ascendc
from tilekit.sim.results import gm_bytes

from problems import CHIPS, FAMILIES, assert_matches, random_plan

EFFORT = [25, pytest.param(400, marks=pytest.mark.slow)]


def assert_buffers_are_apart(plan):
    room = plan.chip.capacity()
    for each in plan.buffers:
        assert each.address % 32 == 0 and each.address + each.total <= room.get(each.memory, math.inf)
    for a, b in itertools.combinations(plan.buffers, 2):
        if a.memory == b.memory and a.live[0] <= b.live[1] and b.live[0] <= a.live[1]:
            assert a.address + a.total <= b.address or b.address + b.total <= a.address


def assert_events_are_in_order(plan, run):
    events = tk.timeline(plan).to_dataframe()
    assert events.end_us.max() <= plan.time_us * (1 + 1e-6)
    for (core, pipe), own in events.groupby(["core", "pipe"]):
        assert (own.start_us.values[1:] >= own.end_us.values[:-1] - 1e-9).all()
        assert (own.end_us - own.start_us).sum() == pytest.approx(
            float(run.busy_us.sel(core=core, pipe=pipe)), rel=1e-4, abs=1e-5
        )
    first = events.groupby("stage").agg(start=("start_us", "min"), end=("end_us", "min"))
    for writer, reader, edge in plan.graph.edges(data=True):
        in_one_phase = plan.graph.nodes[writer]["phase"] == plan.graph.nodes[reader]["phase"]
        if in_one_phase and edge["buffer"] not in (each.name for each in plan.buffers):
            continue  # stores to different parts of one tensor
        if {writer, reader} <= set(first.index) and sum(
            e["buffer"] == edge["buffer"] for *_, e in plan.graph.in_edges(reader, data=True)
        ) == 1:
            assert first.start[reader] >= first.end[writer] - 1e-9
            # Where both run equally often on a core, each read follows its own write.
            for _, own in events[events.stage.isin([writer, reader])].groupby("core"):
                ends, starts = own.end_us[own.stage == writer].values, own.start_us[own.stage == reader].values
                assert len(ends) != len(starts) or (starts >= ends - 1e-9).all()


@pytest.mark.parametrize("examples", EFFORT)
@pytest.mark.parametrize("family", FAMILIES)
def test_any_legal_tiling(family, examples):
    @settings(max_examples=examples)
    @given(FAMILIES[family](), CHIPS, st.data())
    def check(problem, chip, data):
        plan = random_plan(data, problem.op, chip)
        run, result = tk.simulate(plan), tk.execute(plan, **problem.inputs)
        assert_matches(result, problem)
        assert tk.verify(plan) == []
        assert_buffers_are_apart(plan)
        assert_events_are_in_order(plan, run)
        assert run.bound_us <= run.time_us * (1 + 1e-9) and float(run.time_us) == pytest.approx(plan.time_us)
        assert run.traffic_bytes.values.tolist() == result.attrs["traffic_bytes"]
        assert gm_bytes(plan) == sum(
            size for path, size in zip(run.path.values, run.traffic_bytes.values) if "GM" in path
        )
        assert tk.check(problem.op, chip, plan.tiling).ok

    check()


@pytest.mark.parametrize("examples", [6, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FAMILIES)
def test_exact_search_equals_exhaustive_search(family, examples):
    @settings(max_examples=examples)
    @given(FAMILIES[family](most=33), CHIPS, st.sampled_from(["time", "time", "traffic", "memory"]), st.data())
    def check(problem, chip, objective, data):
        drawn = random_plan(data, problem.op, chip).tiling
        # A matmul has too many keys to list all their values, so a random half of them is pinned.
        pinned = data.draw(st.permutations(list(drawn)))[: 13 * (family == "matmul")]
        fix = {key: drawn[key] for key in pinned + ["variant"] * bool(pinned)}
        exact, every = (
            tk.solve(problem.op, chip, fix=fix, objective=objective, method=m) for m in ("exact", "exhaustive")
        )
        assert exact.gap == 0 and exact.history[-1][1] == pytest.approx(every.history[-1][1], rel=1e-8)

    check()


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(data=st.data())
def test_a_larger_budget_is_never_slower_beyond_the_gap(family, data):
    op = data.draw(FAMILIES[family]()).op
    memory, size = "L1" if family == "matmul" else "UB", data.draw(st.integers(24, 90)) * 1024
    chip = "950PR" if family == "quantised" else "910B1"  # which has float8
    small, large = (tk.solve(op, chip, budget={memory: each}) for each in (size, 2 * size))
    assert large.time_us <= small.time_us * (1 + large.gap + 1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(data=st.data())
def test_a_saved_plan_loads_equal_and_runs(family, data, tmp_path_factory):
    problem = data.draw(FAMILIES[family]())
    plan = random_plan(data, problem.op, data.draw(CHIPS))
    loaded = tk.load(plan.save(tmp_path_factory.mktemp("plans") / "plan.json"))
    assert loaded == plan and tk.simulate(loaded).equals(tk.simulate(plan))
    assert_matches(tk.execute(loaded, **problem.inputs), problem)


@pytest.mark.parametrize("chip", ["910B1", "310P3", "950PR"])
@pytest.mark.parametrize("describe", [tk.ops.softmax, tk.ops.log_softmax])
@pytest.mark.parametrize("variant", ["whole_row", "online"])
def test_the_least_temporary_space_is_the_vendors(chip, describe, variant):
    plan = tk.solve(describe((8, 1024), "float16"), chip, fix={"variant": variant, "tile_rows": 8, "tile_cols": 1024})
    assert plan.limits["tmp_bytes"].low == ascendc.GetLogSoftMaxMinTmpSize([8, 1024], 2, False, chip=chip)


def test_more_temporary_space_is_never_slower():
    op, fix = tk.ops.log_softmax((4096, 320), "float16"), {"variant": "whole_row", "tile_rows": 43, "buffers": 2}
    low = tk.solve(op, "910B1", fix=fix).limits["tmp_bytes"].low
    times = [tk.solve(op, "910B1", fix=fix | {"tmp_bytes": size}).time_us for size in range(low, 76_000, 1536)]
    assert (np.diff(times) <= 0).all() and times[0] > 1.1 * times[-1] and times[-1] == times[-2]
    with pytest.raises(tk.TilekitError, match="below its minimum"):
        tk.solve(op, "910B1", fix=fix | {"tmp_bytes": low - 32})
