"""The matmul tilers in their HF32, quantised and MX modes, executed against NumPy."""

import numpy as np
import pytest

import tilekit as tk
from tilekit import ascendc

M, N, K = 50, 70, 200
RNG = np.random.default_rng(0)
A, B = RNG.integers(-3, 4, (M, K)), RNG.integers(-3, 4, (K, N))


def tiler_of(chip, operands, result, shape=(M, N, K), trans_b=False):
    tiler = ascendc.MultiCoreMatmulTiling(chip)
    tiler.SetAType("GM", "ND", operands)
    tiler.SetBType("GM", "ND", operands, trans_b)
    tiler.SetCType("GM", "ND", result)
    tiler.SetDim(4)
    tiler.SetShape(*shape)
    return tiler


def plan_of(tiler):
    tiling = ascendc.TCubeTiling()
    assert tiler.GetTiling(tiling) == 0 and not tiler.broken_rules(tiling, strict=True)
    return tiler.to_plan(tiling), tiling


def test_hf32_rounds_its_operands_and_is_faster():
    tiler = tiler_of("910B1", "float32", "float32", (512, 512, 512))
    plain, _ = plan_of(tiler)
    tiler.SetMadType("HF32")
    assert plan_of(tiler)[0].time_us < plain.time_us
    tiler.SetShape(1, 1, 1)
    tiler.SetOrgShape(1, 1, 1)
    assert tk.execute(plan_of(tiler)[0], a=[[1 + 2**-14]], b=[[3]]).c.item() == 3


@pytest.mark.parametrize(
    ("chip", "operands", "result"),
    [
        ("910B1", "int8", "float16"),
        ("910B1", "int4", "float16"),
        ("310P3", "int8", "int8"),
        ("950PR_9589", "int8", "bfloat16"),
    ],
)
def test_a_result_is_scaled_after_its_bias_and_k_stays_whole(chip, operands, result):
    tiler = tiler_of(chip, operands, result, trans_b=True)
    tiler.SetDequantType(ascendc.DequantType.TENSOR)
    tiler.SetBiasType("GM", "ND", "int32")
    tiler.EnableBias(operands == "int8")
    tiler.EnableMultiCoreSplitK(True)
    plan, tiling = plan_of(tiler)
    scale, bias = RNG.choice([0.3, 1.7], N), RNG.integers(-9, 9, N) * (operands == "int8")
    got = tk.execute(plan, a=A, b=B.T, scale=scale, **{"bias": bias} if operands == "int8" else {}).c.values
    wanted = (A @ B + bias) * scale
    if result == "int8":
        assert np.abs(got - np.clip(wanted, -128, 127)).max() <= 0.501
    else:
        np.testing.assert_allclose(got.astype(float), wanted, rtol=2**-7)
    assert tiling.singleCoreK == K


@pytest.mark.parametrize("chip", ["910A", "310P3", "310B1", "910B1"])
def test_a_float16_result_needs_no_scale_on_any_chip(chip):
    tiler = tiler_of(chip, "float16", "float16")
    tiler.SetDequantType("SCALAR")
    np.testing.assert_array_equal(tk.execute(plan_of(tiler)[0], a=A, b=B).c, A @ B)


def test_float8_is_summed_in_float32():
    plan, _ = plan_of(tiler_of("950PR_9589", "float8_e5m2", "float32"))
    np.testing.assert_array_equal(tk.execute(plan, a=A, b=B).c, A @ B)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float4_e2m1"])
def test_mx_scales_each_32_elements_of_k(dtype):
    tiler = tiler_of("950PR_9589", dtype, "float32")
    assert tiler.SetMadType("MXMODE") == tiler.SetScaleAType("GM", "ND") == tiler.SetScaleBType("GM", "ND") == 0
    plan, tiling = plan_of(tiler)
    of_a, of_b = 2.0 ** RNG.integers(-2, 3, (M, 7)), 2.0 ** RNG.integers(-2, 3, (7, N))
    wanted = (A * of_a.repeat(32, 1)[:, :K]) @ (B * of_b.repeat(32, 0)[:K])
    np.testing.assert_array_equal(tk.execute(plan, a=A, b=B, a_scale=of_a, b_scale=of_b).c, wanted)
    assert tiling.baseK % 64 == 0 and tiling.mxTypePara == 0x01010101


@pytest.mark.parametrize(
    ("chip", "operands", "result", "mode", "cause"),
    [
        ("910B1", "float8_e4m3fn", "float32", "MXMODE", "MX cube instruction.*950"),
        ("950PR_9589", "float16", "float32", "MXMODE", "MX cube instruction"),
        ("950PR_9589", "float4_e2m1", "float32", "NORMAL", "cube instruction"),
        ("950PR_9589", "int4", "int32", "NORMAL", "cube instruction.*910B"),
        ("910B1", "uint8", "int32", "NORMAL", "cube instruction"),
    ],
)
def test_a_mode_that_the_chip_lacks_is_not_tiled(chip, operands, result, mode, cause):
    tiler = tiler_of(chip, operands, result)
    tiler.SetMadType(mode)
    with pytest.warns(ascendc.AscendCWarning, match=cause):
        assert tiler.GetTiling(ascendc.TCubeTiling()) == -1
