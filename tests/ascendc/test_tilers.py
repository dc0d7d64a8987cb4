"""What the matmul tilers do beyond the recorded calls."""

import numpy as np
import pytest

import tilekit as tk
from tilekit import TilekitError, ascendc
from tilekit.ascendc import AscendCWarning, TCubeTiling, vendor


def half(shape, dim=24, chip="910B1"):
    tiler = ascendc.MultiCoreMatmulTiling(chip)
    tiler.SetAType("GM", "ND", "fp16")
    tiler.SetBType("GM", "ND", "fp16")
    tiler.SetDim(dim)
    tiler.SetShape(*shape)
    return tiler


def tiled(tiler):
    tiling = TCubeTiling()
    assert tiler.GetTiling(tiling) == 0
    return tiling


def executes(tiler, tiling):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (tiling.M, tiling.Ka)), rng.integers(-3, 4, (tiling.Kb, tiling.N))
    return np.array_equal(tk.execute(tiler.to_plan(tiling), a=a, b=b).c, a @ b)


def test_minus_one_gives_the_answer_of_the_explicit_number():
    implied = half((-1, -1, -1))
    implied.SetOrgShape(300, 500, 700)
    assert tiled(implied) == tiled(half((300, 500, 700)))


def test_a_computed_base_does_not_bind_the_next_problem():
    tiler = half((1024, 1024, 64))
    assert tiler.GetBaseM() == -1
    assert tiled(tiler).baseM == tiler.GetBaseM() > 16
    tiler.SetShape(16, 16, 64)
    assert (tiled(tiler).baseM, tiled(tiler).M) == (16, 1024)  # the first shape stays the stored one


def test_blocks_beyond_the_cube_cores_run_in_waves():
    tiler = half((128, 96, 40), dim=48)
    tiler.SetSingleShape(16, 16)
    tiling = tiled(tiler)
    plan = tiler.to_plan(tiling)
    assert (tiling.usedCoreNum, plan.tiling["cores"], plan.tiling["schedule"]) == (48, 24, "round_robin")
    assert tiler.GetCoreNum() == (48, 8, 6)
    assert executes(tiler, tiling)


def test_a_rule_that_the_users_setting_breaks_is_a_warning():
    tiler = half((128, 96, 40), dim=4)
    tiler.SetSingleShape(16, 16)
    with pytest.warns(AscendCWarning, match="R2.*48 > 4"):
        tiling = tiled(tiler)
    assert executes(tiler, tiling)


def test_split_k_is_used_only_when_allowed():
    tiler = half((16, 16, 32768))
    assert tiled(tiler).singleCoreK == 32768
    tiler.EnableMultiCoreSplitK(True)
    tiling = tiled(tiler)
    assert tiling.singleCoreK < 32768 and executes(tiler, tiling)
    tiler.EnableBias(True)
    assert tiled(tiler).singleCoreK == 32768


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"baseK": 4096}, "L0A"), ({"baseM": 24}, "multiple of 16"), ({"Ka": 257}, "Ka"), ({"stepM": 0}, "R1")],
)
def test_a_misfit_is_reported(change, cause):
    tiler = half((256, 256, 256))
    with pytest.raises(TilekitError, match=cause):
        tiler.to_plan(TCubeTiling(**tiled(tiler).to_dict() | change))


def test_a_logged_tiling_becomes_the_plan_of_the_recorded_one():
    row = vendor.table("matmul_multi")[0]
    names = ["M", "N", "Ka", "Kb", "iterateOrder", "depthA1", "depthB1"] + [
        n for n in row if n.startswith(("singleCore", "base", "step"))
    ]
    logged = TCubeTiling.from_log("\n".join(f"MatmulTiling: {name} = {row[name]}" for name in names))
    tiler = vendor.replay(row)[0]
    assert tiler.to_plan(logged) == tiler.to_plan(vendor.recorded_tiling(row))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda t: t.SetSparse(True), "sparse"),
        (lambda t: t.SetAType("GM", "ND", ascendc.DataType.DT_HIFLOAT8), "DT_HIFLOAT8"),
        (lambda t: t.SetAType("GM", "ND", ascendc.DT_DOUBLE), "DT_DOUBLE"),
        (lambda t: t.SetAType(ascendc.CubeFormat.ND, ascendc.TPosition.GM, "fp16"), "order of the arguments"),
        (lambda t: t.SetDim(0), "SetDim"),
        (lambda t: t.SetShape(2**31, 1, 1), "int32"),
        (lambda t: t.GetSingleShape(), "GetTiling"),
    ],
)
def test_refusals_name_their_cause(call, name):
    with pytest.raises(TilekitError, match=name):
        call(half((16, 16, 16)))


def test_the_comparison_measures_both_sides():
    rows = vendor.compare(sample=6, seed=1)
    assert (rows.skipped == "").all() and not rows.slower.any()
    for side in ("ours", "vendor"):  # the busiest core does at least an even share, and every input is read
        assert (rows[f"{side}_work"] * rows[f"{side}_cores"] >= rows.m * rows.n * rows.k).all()
        assert (rows[f"{side}_gm_bytes"] >= rows.k * (rows.m + rows.n)).all()
    assert vendor.by_family(rows).speedup["all"] == pytest.approx(rows.speedup.prod() ** (1 / 6))


@pytest.mark.parametrize(
    ("chip", "operands", "result", "bias", "cause"),
    [
        ("310P3", "bfloat16", "float32", None, "no cube instruction for bfloat16.*910B"),
        ("310P3", "float32", "float32", None, "no cube instruction for float32"),
        ("910B1", "int8", "float32", None, "int32 sums to float32 on .* No chip"),
        ("910B1", "int8", "bfloat16", None, "int32 sums to bfloat16.*950"),
        ("310P3", "float16", "bfloat16", None, "float32 sums to bfloat16"),
        ("910B1", "bfloat16", "float32", "bfloat16", "bfloat16 bias"),
    ],
)
def test_what_the_cube_cannot_do_is_not_tiled(chip, operands, result, bias, cause):
    tiler = half((64, 64, 64), chip=chip)
    tiler.SetAType("GM", "ND", operands)
    tiler.SetBType("GM", "ND", operands)
    tiler.SetCType("GM", "ND", result)
    tiler.SetBiasType("GM", "ND", bias or "float32")
    tiler.EnableBias(bias is not None)
    with pytest.warns(AscendCWarning, match=cause):
        assert tiler.GetTiling(TCubeTiling()) == -1
