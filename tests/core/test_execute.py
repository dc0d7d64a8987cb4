"""Faults in a plan show in its result, and awkward values survive."""

import dataclasses

import numpy as np
import pytest

import tilekit as tk

from problems import noise, softmax


def with_stages(plan, change):
    return dataclasses.replace(plan, _kernel=plan._kernel.replace(list(map(change, plan._kernel.stages))))


def test_overlapping_buffers_corrupt_the_result():
    plan = tk.solve(tk.ops.add(4096, "int32"), "910B1")
    x1, x2 = noise(4096, "int32"), noise(4096, "int32", 1)
    assert (tk.execute(plan, x1, x2).y == x1 + x2).all()
    plan.graph.edges["load_x2_ub", "add"]["address"] = plan.graph.edges["load_x1_ub", "add"]["address"]
    assert (tk.execute(plan, x1, x2).y != x1 + x2).any()


def test_field_case_5_padding_that_is_not_cleared_gives_nan():
    def no_clearing(stage):
        if stage.path != "GM>L1":
            return stage
        return dataclasses.replace(stage, primitive=dataclasses.replace(stage.primitive, clear_padding=False))

    plan = tk.solve(tk.ops.matmul(64, 128, 200, "float16"), "910B1", fix={"base_k": 128, "cores": 1})
    a, b = np.ones((64, 200)), np.ones((200, 128))
    assert (tk.execute(plan, a, b).c == 200).all()
    assert np.isnan(tk.execute(with_stages(plan, no_clearing), a, b).c).all()


def test_a_dropped_tail_stays_poisoned():
    def describe(k):
        x, y = k.input("x", 100, "float32"), k.output("y", 100, "float32")
        with k.deal((100 // 32 * 32, 32)) as (part,):
            k.copy(k.copy(x[part], "UB"), y[part])

    assert np.isnan(tk.execute(tk.solve(tk.Op("short", describe), "910B1"), np.ones(100)).y).sum() == 4


def test_field_case_7_a_vocabulary_is_split_with_a_running_maximum():
    op, x = tk.ops.log_softmax((2, 151_936), "bfloat16"), noise((2, 151_936), "bfloat16")
    report = tk.check(op, "950PR", {"variant": "whole_row"})
    assert not report.ok and report.buffers[0].bytes == 303_872 and report.nearest["variant"] == "online"
    plan = tk.solve(op, "950PR", fix={"tile_cols": 8192, "tile_rows": 1})
    assert plan.graph.nodes["row_sum"]["count"] == 2 * 19
    np.testing.assert_allclose(tk.execute(plan, x).y.values.astype(float), np.log(softmax(x.astype(float))), rtol=8e-3)


@pytest.mark.parametrize("variant", ["whole_row", "online"])
def test_log_softmax_is_finite_where_a_probability_underflows(variant):
    x = np.array([[-np.inf] * 16 + [0, -300, 1e4, 9999]])
    fix = {"variant": variant} | ({"tile_cols": 8} if variant == "online" else {})
    y = tk.execute(tk.solve(tk.ops.log_softmax(x.shape, "float32", base=10), "910B1", fix=fix), x).y
    np.testing.assert_allclose(y, (x - 1e4 - np.log1p(np.exp(-1))) / np.log(10), rtol=1e-5)


def test_only_the_computed_part_of_a_stored_matrix_is_read():
    a, b = np.full((40, 70), np.nan), np.full((60, 50), np.nan)
    a[:33, :47], b[:47, :21] = noise((33, 47), "int8"), noise((47, 21), "int8", 1)
    plan = tk.solve(tk.ops.matmul(33, 21, 47, "float32", stored=(40, 50, 70, 60)), "910B1")
    np.testing.assert_array_equal(tk.execute(plan, a, b).c, a[:33, :47] @ b[:47, :21])


@pytest.mark.parametrize("schedule", ["one_block_per_core", "round_robin", "matmul_v3"])
def test_every_schedule_covers_the_output(schedule):
    a, b = noise((333, 65), "int8"), noise((65, 517), "int8", 1)
    plan = tk.solve(
        tk.ops.matmul(333, 517, 65, "int8"), "910B3", fix={"schedule": schedule, "base_m": 32, "base_n": 64}
    )
    np.testing.assert_array_equal(tk.execute(plan, a, b).c, a.astype(int) @ b.astype(int))


@pytest.mark.parametrize("split", ["deterministic_split_k", "single_core_split_k"])
def test_k_is_split_after_a_reordering_on_few_cores(split):
    op, fix = tk.ops.matmul(40, 200, 1000, "float16"), {"variant": f"nd2nz_{split}", "single_k": 256}
    few, many = (tk.solve(op, "910B1", fix=fix | cores) for cores in ({"reorder_cores": 1}, {}))
    a, b = noise((40, 1000), "float16"), noise((1000, 200), "float16", 1)
    np.testing.assert_allclose(tk.execute(few, a, b).c, a.astype(float) @ b.astype(float), rtol=2e-3, atol=1e-2)
    assert few.time_us > 1.2 * many.time_us


@pytest.mark.parametrize("variant", ["merge", "radix"])
@pytest.mark.parametrize("descending", [False, True])
def test_rows_larger_than_ub_are_merged_through_gm(variant, descending):
    x = noise((2, 70_001), "int16")
    plan = tk.solve(tk.ops.sort(x.shape, "int16", descending=descending), "950PR", fix={"variant": variant})
    assert plan.tiling["tile_cols"] < 70_001
    np.testing.assert_array_equal(tk.execute(plan, x)["indices"], np.argsort(-x if descending else x, kind="stable"))


@pytest.mark.parametrize("variant", ["merge", "radix"])
def test_floats_sort_by_their_bits(variant):
    x = np.array([np.nan, 0.0, -np.inf, -0.0, -np.nan, np.inf, 1], "float32")
    plan = tk.solve(tk.ops.sort(7, "float32"), "950PR", fix={"variant": variant})
    assert tk.execute(plan, x)["indices"].values.tolist() == [4, 2, 3, 1, 6, 5, 0]


def test_tiny_results_round_to_float16_as_in_numpy():
    x = np.concatenate([np.arange(-4100, 4100) * 2.0**-26, [np.nan, np.inf, 1 / 3]]).astype("float32")
    y = tk.execute(tk.solve(tk.ops.cast(x.shape, "float32", out_dtype="float16"), "910B1"), x).y
    assert y.values.tobytes() == x.astype("float16").tobytes()


@pytest.mark.parametrize("lanes", [2, 3, 4])
def test_a_strip_is_shared_between_any_number_of_vector_cores(lanes):
    chip, a, b = tk.chip("950PR").replace(cube_cores=2, vector_cores=2 * lanes), np.tri(37, 16), np.tri(16, 24)
    plan = tk.solve(tk.ops.matmul(37, 24, 16, "float16"), chip, fix={"variant": "via_ub", "tile_rows": 6})
    np.testing.assert_array_equal(tk.execute(plan, a, b).c, a @ b)


def test_a_shallow_batched_matmul_is_solved_with_a_small_gap():
    assert tk.solve(tk.ops.matmul(2048, 2048, 64, "float16", batch=12, trans_b=True), "950PR").gap < 0.05


@pytest.mark.parametrize("chip", ["910B1", "310P3", "950PR"])
@pytest.mark.parametrize("groups", [1, 2, 40])
def test_an_int8_convolution_sums_in_int32(chip, groups):
    x, weight = noise((1, 40, 6, 7), "int8"), noise((40, 40 // groups, 3, 3), "int8", 1)
    bias = noise(40, "int32", 2)
    plan = tk.solve(tk.ops.conv2d(x.shape, weight.shape, "int8", groups=groups, bias=True), chip)
    windows = np.lib.stride_tricks.sliding_window_view(x[0].astype(int), (3, 3), (1, 2))
    sums = np.einsum(
        "gchwij,gocij->gohw", windows.reshape(groups, -1, 4, 5, 3, 3), weight.reshape(groups, 40 // groups, -1, 3, 3)
    )
    np.testing.assert_array_equal(tk.execute(plan, x, weight, bias).y[0], sums.reshape(40, 4, 5) + bias[:, None, None])
    assert tk.verify(plan) == []


def test_a_negative_index_counts_from_the_end():
    table = np.arange(12).reshape(4, 3)
    plan = tk.solve(tk.ops.embedding((4, 3), 2, "int32"), "910B1")
    np.testing.assert_array_equal(tk.execute(plan, table, [-1, 1]).y, table[[-1, 1]])
    with pytest.raises(tk.TilekitError, match="choose among 4 rows"):
        tk.execute(plan, table, [-5, 1])


@pytest.mark.parametrize("fix", [{"variant": "whole_row"}, {"variant": "online", "tile_cols": 8}])
def test_a_gather_takes_negative_indices(fix):
    x, indices = np.arange(20.0), np.array([-1, 3, -20, 19, -9])
    plan = tk.solve(tk.ops.gather(20, 5, "float32"), "910B1", fix=fix)
    np.testing.assert_array_equal(tk.execute(plan, x, indices).y, x[indices])
