"""A plan as a TCubeTiling, and back."""

import warnings

import numpy as np
import pytest

import tilekit as tk
from tilekit import ascendc
from tilekit.ascendc import AscendCWarning, TCubeTiling

AS_THE_VENDOR = {"schedule": "one_block_per_core", "unit_flag": 0, "const_tiling": 0, "preload": 0}


def tiler_for(shape, dtype, chip, out_dtype, bias=False, trans_a=False, trans_b=False):
    tiler = ascendc.MultiCoreMatmulTiling(chip)
    tiler.SetDim(65535)
    tiler.SetAType("GM", "ND", dtype, trans_a)
    tiler.SetBType("GM", "ND", dtype, trans_b)
    tiler.SetCType("GM", "ND", out_dtype)
    tiler.SetBiasType("GM", "ND", "int32" if dtype == "int8" else "float32")
    tiler.EnableBias(bias)
    tiler.EnableMultiCoreSplitK(True)
    tiler.SetShape(*shape)
    return tiler


@pytest.mark.parametrize(
    ("shape", "dtype", "chip", "options", "variant"),
    [
        ((300, 200, 130), "float16", "910B1", {"out_dtype": "float16", "trans_b": True}, "direct"),
        ((70, 330, 96), "int8", "950PR", {"out_dtype": "int32", "bias": True}, "direct"),
        ((70, 90, 130), "float16", "310P3", {"out_dtype": "float32", "trans_a": True}, "via_ub"),
        ((16, 32, 4096), "float16", "910B1", {"out_dtype": "float32"}, "split_k"),
    ],
)
def test_the_round_trip_gives_the_same_keys_and_time(shape, dtype, chip, options, variant, tmp_path):
    plan = tk.solve(tk.ops.matmul(*shape, dtype, **options), chip, fix=AS_THE_VENDOR | {"variant": variant})
    if "tile_rows" in plan.tiling:  # it has no field, so the way back takes the best one
        plan = tk.solve(plan.op, chip, fix={key: each for key, each in plan.tiling.items() if key != "tile_rows"})
    with warnings.catch_warnings(action="error"):
        tiling = TCubeTiling.from_plan(plan)
    assert TCubeTiling.from_plan(tk.load(plan.save(tmp_path / "plan.json"))) == tiling
    tiler = tiler_for(shape, dtype, chip, **options)
    back = tiler.to_plan(tiling)
    assert (back.tiling, back.time_us) == (plan.tiling, plan.time_us) and tiler.broken_rules(tiling) == []


def test_dealt_tiles_that_fill_l1_become_blocks_and_lost_keys_are_named():
    fix = {"schedule": "matmul_v3", "single_m": 128, "single_n": 256, "base_m": 128, "base_n": 256, "base_k": 64}
    fix |= {"step_ka": 8, "step_kb": 4, "depth_a1": 16, "depth_b1": 8, "l2_split": 2, "unit_flag": 1}
    fix |= {"swizzle": "diagonal", "stagger": 1, "preload": 1}
    plan = tk.solve(tk.ops.matmul(1024, 1024, 512, "float16"), "910B1", fix=fix)
    with pytest.warns(AscendCWarning) as said:
        tiling = TCubeTiling.from_plan(plan)
    lost = "l2_split=2", "unit_flag=1", "swizzle=diagonal", "stagger=1", "preload=1"
    assert all(key in str(said[0].message) for key in lost) and "L1" in str(said[1].message)
    assert (tiling.usedCoreNum, tiling.depthA1, tiling.shareL1Size) == (32, 16, 512 * 1024)
    back = tiler_for((1024, 1024, 512), "float16", "910B1", "float16").to_plan(tiling)
    assert (tk.execute(back, np.ones((1024, 512)), np.ones((512, 1024))).c == 512).all()


def test_hf32_is_left_to_the_kernel():
    plan = tk.solve(tk.ops.matmul(64, 64, 64, "float32", hf32=True), "910B1", fix=AS_THE_VENDOR)
    with pytest.warns(AscendCWarning, match="SetHF32"):
        assert TCubeTiling.from_plan(plan).baseK == plan.tiling["base_k"]


def test_a_batch_and_stored_extents_reach_their_fields():
    op = tk.ops.matmul(32, 48, 64, "float16", batch=3, stored=(40, 48, 65, 64))
    with warnings.catch_warnings(action="ignore"):
        tiling = TCubeTiling.from_plan(tk.solve(op, "910B1", fix={"variant": "direct"}))
    assert (tiling.M, tiling.Ka, tiling.Kb, tiling.singleCoreK) == (40, 65, 64, 64)
    assert (tiling.BatchNum, tiling.ALayoutInfoB, tiling.CLayoutInfoS2) == (3, 3, 48)


@pytest.mark.parametrize(
    ("op", "chip", "fix", "cause"),
    [
        (tk.ops.exp(64, "float16"), "910B1", {}, "tk.ops.matmul"),
        (tk.ops.matmul(16, 16, 16, "float16", epilogue=np.exp), "910B1", {}, "epilogue"),
        (tk.ops.matmul(16, 16, 16, "float16"), "950PR", {"variant": "via_ub"}, "variant via_ub"),
        (tk.ops.matmul(16, 16, 512, "float16", bias=True), "910B1", {"variant": "split_k"}, "split_k with a bias"),
        (tk.ops.matmul(16, 200, 16, "float16"), "910B1", {"variant": "nd2nz"}, "NZ operands"),
        (tk.ops.matmul(16, 16, 512, "float16"), "910B1", {"variant": "deterministic_split_k"}, "k_parts"),
        (tk.ops.matmul(16, 16, 512, "float16"), "910B1", {"variant": "single_core_split_k"}, "cores share K"),
    ],
    ids=str,
)
def test_what_the_struct_cannot_describe_is_refused(op, chip, fix, cause):
    with pytest.raises(tk.TilekitError, match=cause):
        TCubeTiling.from_plan(tk.solve(op, chip, fix=fix))
