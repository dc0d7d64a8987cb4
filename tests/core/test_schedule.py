"""Timelines worked out on paper, and predictions with known limits."""

import dataclasses

import numpy as np
import pytest

import tilekit as tk
from tilekit.frozen import FrozenDict


def paper_chip():
    """At 1 MHz a cycle is 1 µs. A 1,024 B tile loads in 4, takes four repeats at 0.5 each, and stores in 1."""
    chip = tk.chip("910B1").replace(clock_mhz=1, hbm_gb_s=1e9, l2_gb_s=1e9)
    free = dict.fromkeys(
        ("launch_core_us", "fetch_us", "gm_latency_us", "ub_read_us", "ub_write_us", "ub_read_miss_stall"), 0
    )
    free |= {"vector_call_cycles": 0, "vector_issue_cycles": 0, "copy_issue_cycles": 0, "cold_launch_us": 0}
    costs = {"launch_us": 10, "ub_read_bpc": 256, "vector_repeat_cycles": 0.5, "ub_write_bpc": 1024}
    return dataclasses.replace(chip, timing=FrozenDict(chip.timing | free | costs))


@pytest.mark.parametrize(
    ("buffers", "loads", "vectors", "stores"),
    [
        # With one buffer each load waits until the vector unit has read the last tile.
        (1, [10, 16, 22], [14, 20, 26], [16, 22, 28]),
        (2, [10, 14, 18], [14, 18, 22], [16, 20, 24]),
    ],
)
def test_three_tiles_on_one_core(buffers, loads, vectors, stores):
    plan = tk.solve(
        tk.ops.negative(768, "float32"), paper_chip(), fix={"cores": 1, "tile_len": 256, "buffers": buffers}
    )
    events = tk.timeline(plan).to_dataframe()
    for pipe, starts, length in (("MTE2", loads, 4), ("VECTOR", vectors, 2), ("MTE3", stores, 1)):
        own = events[events["pipe"] == pipe]
        np.testing.assert_allclose([own.start_us, own.end_us], [starts, np.add(starts, length)], atol=1e-6)
    assert plan.time_us == pytest.approx(stores[-1] + 1)
    assert events.waited_for[events["pipe"] == "MTE2"].tolist() == ["", *["slot:x_ub" * (buffers == 1)] * 2]


def test_the_slowest_core_decides():
    fix = {"cores": 2, "tile_len": 256, "buffers": 2}
    three, four, five = (
        tk.solve(tk.ops.negative(256 * n, "float32"), paper_chip(), fix=fix).time_us for n in (3, 4, 5)
    )
    assert (three, four, five) == pytest.approx((21, 21, 25))


def test_the_large_matmul_lies_between_the_cubes_limit_and_the_vendors_kernel():
    plan = tk.solve(tk.ops.matmul(8192, 8192, 8192, "float16", trans_b=True), "910B1")
    # The best measured kernel takes 4,012 µs, and the solver must not profit from gaps in the model.
    assert max(3023, 4012 / 1.15) < plan.time_us < 4300 and plan.gap <= 0.01 and plan.evidence == "measured"


def test_no_kernel_reads_faster_than_hbm():
    chip, op = tk.chip("910B1"), tk.ops.add(2**28, "float16")
    assert tk.solve(op, chip).time_us > 2**30 / (chip.hbm_gb_s * 1000)
    small = tk.ops.add(2**23, "float16")
    assert tk.solve(small, chip, l2_state="warm").time_us < tk.solve(small, chip).time_us


def test_the_paths_of_a_chip_decide_its_graphs():
    op = tk.ops.matmul(64, 64, 64, "float16")
    assert "direct" not in op.variants("310P3") and "via_ub" not in op.variants("910B1")
    assert {"direct", "via_ub"} <= set(op.variants("950PR"))
    plan = tk.solve(op, "310P3")
    assert "FIXPIPE" not in dict(plan.graph.nodes(data="pipe")).values()
    assert all({"memory", "shape", "dtype", "copies", "bytes", "address"} <= set(e) for e in plan.graph.edges.values())


def test_explore_is_a_tight_bound_and_marks_misfits():
    op = tk.ops.gelu(10**6, "float16")
    grid = tk.explore(op, "910B1", fix={"buffers": 2, "l2_bypass": 0, "cores": 48}, tile_len=[512, 4096, 10**6])
    assert grid.feasible.values.tolist() == [True, True, False]
    for length in (512, 4096):
        plan = tk.solve(op, "910B1", fix={"buffers": 2, "l2_bypass": 0, "cores": 48, "tile_len": length})
        assert 0.9 * plan.time_us < grid.time_us.sel(tile_len=length) <= plan.time_us


def test_a_large_grid_has_the_least_bound_over_the_free_keys():
    op, lengths = tk.ops.gelu(10**7, "float16"), range(16, 16 * 150, 16)
    axes = {"tile_len": lengths, "cores": range(1, 49)}
    free = tk.explore(op, "910B1", **axes).time_us
    each = tk.explore(op, "910B1", **axes, buffers=[1, 2]).time_us
    assert "lower bound" in free.attrs["method"] and (each.max("buffers") > 1.1 * free).any()
    np.testing.assert_allclose(free, each.min("buffers"))
    plan = tk.solve(op, "910B1", fix={"tile_len": 2048, "cores": 7})
    assert 0.9 * plan.time_us < free.sel(tile_len=2048, cores=7) <= plan.time_us


def test_a_front_agrees_with_solving_at_each_size():
    op = tk.ops.softmax((512, 1000), "float16")
    front = tk.pareto(op, "910B1", "UB")
    assert (np.diff(front.size_bytes) > 0).all() and (np.diff(front.time_us) < 0).all()
    for point in (front.isel(size_bytes=n) for n in (0, 3, -1)):
        plan = tk.solve(op, "910B1", budget={"UB": int(point.size_bytes)})
        assert plan.time_us == pytest.approx(float(point.time_us), rel=0.011)
    assert front.compulsory_bytes == 2 * 512 * 1000 * 2 == front.gm_bytes.min()


def test_explain_finds_the_memory_that_is_short():
    plan = tk.solve(tk.ops.softmax((4096, 1000), "float16"), "910B1", budget={"UB": "4 KiB"})
    gains = tk.explain(plan).gains
    doubled = tk.solve(plan.op, "910B1", budget={"UB": "8 KiB"})
    assert max(gains, key=gains.get) == "UB" and gains["UB"] == pytest.approx(plan.time_us / doubled.time_us)


def test_timeline_and_execute_refuse_past_their_limits():
    plan = tk.solve(
        tk.ops.matmul(8192, 8192, 8192, "float16"),
        "910B1",
        fix=dict.fromkeys(("base_m", "base_n", "base_k"), 16),
        method="greedy",
    )
    for reader in (tk.timeline, tk.execute):
        with pytest.raises(tk.TilekitError, match="larger tiles"):
            reader(plan)
