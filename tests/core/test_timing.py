"""Predictions that a device, or plain arithmetic, would contradict if they were otherwise."""

import pandas as pd
import pytest

import tilekit as tk


def test_a_lopsided_split_is_no_faster_than_an_even_one():
    def time_us(rows):
        keys = {"variant": "direct", "schedule": "matmul_v3", "single_n": 256, "base_n": 256, "base_k": 32, "cores": 24}
        keys |= {"single_m": rows, "base_m": rows}
        return tk.solve(tk.ops.matmul(128, 3072, 768, "fp16"), "910B1", fix=keys).time_us

    assert time_us(64) <= 1.02 * time_us(112)  # both move the same bytes on 24 cores


@pytest.mark.parametrize(
    "op",
    [
        tk.ops.matmul(3584, 128, 768, "fp16", trans_b=True),
        tk.ops.matmul(100, 700, 5000, "fp16"),
        tk.ops.softmax((500, 3000), "fp16"),
        tk.ops.attention(1, 7, 300, 900, 64, "fp16", causal=True),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "more", [{"cube_cores": 21}, {"l1": "1 MiB"}, {"ub": "256 KiB"}, {"l0c": "256 KiB"}, {"hbm_gb_s": 2400}]
)
def test_more_of_a_resource_is_never_slower(op, more):
    chip = tk.chip("910B3")
    larger = tk.solve(op, chip.replace(**more))
    assert larger.time_us <= tk.solve(op, chip).time_us * (1 + larger.gap) + 1e-9


def test_scaling_by_a_number_inside_a_model():  # 92 µs in a published training trace
    row = {"op": "multiply", "dtype": "fp32", "shapes": "6291456;1", "block_dim": 40, "l2_state": "in_model"}
    assert tk.validate(pd.DataFrame([row]), chip="910B4").predicted_us.item() == pytest.approx(92, rel=0.4)


def test_decode_attention_with_one_kv_head_takes_little_more_than_reading_its_cache():
    chip, keys = tk.chip("910B2"), 32_768
    plan = tk.solve(tk.ops.attention(1, 32, 1, keys, 128, "fp16", kv_heads=1), chip)
    read_us = 2 * keys * 128 * 2 / (chip.hbm_gb_s * chip.timing["hbm_efficiency"] * 1000)
    assert plan.time_us <= 2 * read_us + tk.solve(tk.ops.relu(2**12, "fp16"), chip, fix={"cores": 48}).time_us


def test_a_point_of_a_grid_is_the_best_tiling_with_its_values():
    op, sizes = tk.ops.matmul(1024, 1024, 1024, "fp16"), [48, 80, 256]
    grid = tk.explore(op, "910B1", base_m=sizes, base_n=sizes[:2])
    for base_m, base_n in ((80, 48), (48, 80), (256, 48)):
        best = tk.solve(op, "910B1", fix={"base_m": base_m, "base_n": base_n}).time_us
        assert grid.time_us.sel(base_m=base_m, base_n=base_n).item() == pytest.approx(best, rel=0.05)


def test_evidence_is_for_one_op_variant_dtype_and_chip():
    def evidence(dtype, chip, **fix):
        return tk.solve(tk.ops.matmul(256, 256, 2048, dtype), chip, fix={"variant": "direct"} | fix).evidence

    assert evidence("fp16", "910B3") == "measured" and evidence("fp16", "910B2C") == "family"
    assert "measured" not in (evidence("int8", "910B1"), evidence("fp16", "310P3", variant="via_ub"))
    assert evidence("fp16", "910B1", variant="split_k") != "measured"


@pytest.mark.parametrize("scheme", [None, "w8a8", "w8a16"])
def test_the_weights_of_empty_groups_are_never_read(scheme):
    few, many = (
        tk.simulate(tk.solve(tk.ops.grouped_matmul(rows, 384, 2048, "bf16", scheme=scheme, bias=True), "910_9392"))
        for rows in ([1] * 8, [0, 1] * 8 + [0] * 112)
    )
    assert many.hbm_bytes == few.hbm_bytes and float(many.time_us) == pytest.approx(float(few.time_us))
