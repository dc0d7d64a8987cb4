"""Predictions against published timings. Every one is made afresh, so a change to the model can fail these."""

import re

import numpy as np
import pandas as pd
import pytest

import tilekit as tk
from tilekit.hardware.isa import data_file
from tilekit.study import accuracy, holdout
from tilekit.study.columns import is_input

TILED = pd.read_csv(tk.datasets.path("kernels_tiled"))
PUBLISHED = pd.read_csv(tk.datasets.path("cross_validation"))
LOCKED = PUBLISHED[PUBLISHED.locked]
# A little above the published median and 90th percentile of each kind.
LIMITS = dict(zip(accuracy.KINDS, [(0.04, 0.29), (0.075, 0.24), (0.17, 0.41), (0.18, 0.42), (0.29, 0.66)]))


@pytest.fixture(scope="module")
def table():
    return holdout.published()


def afresh(table, rows):
    result = tk.validate(table.set_index("id").loc[rows.id].reset_index())
    assert result.not_modelled == 0
    return rows.assign(**{name: result[name].values for name in ("predicted_us", "low_us", "high_us")})


@pytest.fixture(scope="module")
def tiled(table):
    return afresh(table, PUBLISHED[PUBLISHED.kind == "tiled"])


@pytest.mark.parametrize("kind", accuracy.KINDS[1:])
def test_the_published_predictions_are_this_models(table, kind):
    quick = LOCKED[(LOCKED.kind == kind) & (LOCKED.measured_us < 1000)]
    sample = quick.sample(12, random_state=0)
    fresh = afresh(table, sample)
    for column in ("predicted_us", "low_us", "high_us"):
        np.testing.assert_allclose(fresh[column], sample[column], rtol=0.03, atol=0.01)


@pytest.mark.parametrize("kind", ["tiled", *(pytest.param(k, marks=pytest.mark.slow) for k in accuracy.KINDS[1:])])
def test_the_errors_on_locked_shapes_have_not_grown(table, tiled, kind):
    rows = tiled[tiled.locked] if kind == "tiled" else afresh(table, LOCKED[LOCKED.kind == kind])
    assert (accuracy.errors(rows) <= LIMITS[kind]).all()
    assert accuracy.errors(rows)[0] < accuracy.errors(rows, "roofline_us")[0] / 2


def test_the_intervals_hold_about_nine_in_ten_locked_rows():
    assert 0.85 <= LOCKED.measured_us.between(LOCKED.low_us, LOCKED.high_us).mean() <= 0.95


def test_an_interval_is_wider_where_nothing_was_measured():
    def width(chip):
        low, high = tk.solve(tk.ops.matmul(512, 512, 512, "fp16"), chip, fix={"variant": "direct"}).interval_us
        return high / low

    assert width("910B3") < width(tk.chip("910B3").replace(l1="256 KiB")) < width("310B1")


def test_an_interval_stops_at_the_chips_peak():
    chip, add = tk.chip("910B2"), tk.ops.add((4096, 4096), "float32")
    assert tk.solve(add, chip).interval_us[0] == pytest.approx(2 * 4 * 4096**2 / chip.hbm_gb_s / 1000)
    assert tk.solve(add, chip, l2_state="warm").interval_us[0] < 2 * 4 * 4096**2 / chip.hbm_gb_s / 1000
    peak_us = 4096**3 / (16**3 * chip.cube_cores * chip.clock_mhz)
    assert tk.solve(tk.ops.matmul(4096, 4096, 4096, "fp16"), chip).interval_us[0] >= peak_us * (1 - 1e-9)


def test_tilings_of_one_problem_are_ordered(tiled):
    pairs = accuracy.pairs_in_order(tiled)
    assert len(pairs) > 100 and np.mean(pairs) >= 0.85


def test_no_locked_shape_is_fitted(table):
    labels = holdout.split(table)
    locked = labels[labels.part == holdout.LOCKED]
    assert set(locked["shape"]).isdisjoint(labels["shape"][labels.fitted])
    assert 0.2 < locked["shape"].nunique() / labels["shape"].nunique() < 0.3
    assert set(table.id[locked.index]) == set(LOCKED.id)


def test_the_manual_has_the_figures_of_the_shipped_predictions():
    page = (tk.datasets.path("kernels_tiled").parents[2] / "docs/accuracy.md").read_text(encoding="utf-8")
    assert [line for line in accuracy.report().splitlines() if line.startswith("|") and line not in page] == []


@pytest.mark.parametrize("chip", ["910B1", "910B2", "910_9392", "950PR", "310P3"])
def test_no_efficiency_is_above_1(chip):
    timing = tk.chip(chip).timing
    assert timing.keys() == data_file("timing").keys() and min(timing.values()) >= 0
    assert max(number for name, number in timing.items() if name.endswith(("efficiency", "share"))) <= 1


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910B3", "Ascend950PR_9589"])
def test_the_solver_does_not_promise_much_more_than_was_measured(chip):
    measured = TILED[(TILED.soc == chip) & (TILED.op == "matmul") & (TILED.k == 8192) & (TILED.m + TILED.n == 16384)]
    assert tk.solve(tk.ops.matmul(8192, 8192, 8192, "fp16"), chip).time_us > 0.85 * measured.duration_us.min()


def test_the_predicted_busiest_pipe_on_the_ladder_is_the_measured_one():
    ladder = tk.validate(TILED[TILED.source.str.endswith("/matmul_high_performance")])
    assert ladder.sizes["id"] == 18
    assert (ladder.bottleneck == ladder.measured_busy_us.idxmax("pipe")).all()


def test_labels_and_measurements_play_no_part():
    rows = TILED[::20]
    blind = rows[[name for name in rows if is_input(name)]].assign(duration_us=1, variant="x", note="slow")
    np.testing.assert_array_equal(tk.validate(blind).predicted_us, tk.validate(rows).predicted_us)


def test_a_difference_survives_only_if_every_refit_agrees():
    op, chip = tk.ops.matmul(16, 8192, 8192, "fp16"), tk.chip("910B1")
    plan, halved = tk.solve(op, chip), tk.solve(op, chip.replace(hbm_gb_s=chip.hbm_gb_s / 2))
    faster = tk.compare(halved, plan)
    assert faster.survives and 1.7 < faster.low < faster.speedup < faster.high < 2
    assert not tk.compare(plan, plan).survives and tk.compare(plan, halved).survives


def test_a_comparison_says_if_the_plans_start_differently():
    cold, warm = (tk.solve(tk.ops.gelu(10**6, "fp16"), "910B1", l2_state=each) for each in ("cold", "warm"))
    assert "states of L2" in repr(tk.compare(cold, warm)) and "L2" not in repr(tk.compare(cold, cold))


def test_calibration_recovers_a_planted_bandwidth(tmp_path):
    chip = tk.chip("910B1")
    slow = chip.replace(hbm_gb_s=0.8 * chip.hbm_gb_s)
    sizes = [2**power for power in (10, 22, 24, 26, 27)]
    times = [tk.solve(tk.ops.relu(size, "float32"), slow, fix={"l2_bypass": 0}).time_us for size in sizes]
    rows = pd.DataFrame({"op": "relu", "dtype": "fp32", "shapes": sizes, "duration_us": times})
    fitted = tk.chip(tk.calibrate(rows, chip).save(tmp_path / "chip.json"))
    assert fitted.timing["hbm_efficiency"] == pytest.approx(0.8 * chip.timing["hbm_efficiency"], rel=0.05)
    assert abs(tk.validate(rows, chip=fitted).error).max() < 0.04 and "relu default float32" in fitted.measured


def test_methods_says_how_much_of_a_model_has_no_kernel():
    plan = tk.solve(tk.trace(lambda x: np.exp(x).cumprod(0), tk.Tensor((64, 64), "float32")), "910B1")
    (kernel,) = plan.kernels.values()
    assert f"make up to {1 - kernel.time_us / plan.time_us:.1%} of a time" in tk.methods(plan)


def test_methods_gives_a_validations_own_error():
    result = tk.validate(TILED[::10])
    assert f"11 of 11 kernels, the error has a median of {np.median(abs(result.error)):.1%}" in tk.methods(result)


def test_methods_gives_the_error_that_applies():
    text = tk.methods(tk.sweep(lambda chip: tk.solve(tk.ops.gelu(64, "fp16"), chip), chip=["910B2", "310B1"]))
    own = PUBLISHED[(PUBLISHED.family == "gelu") & (PUBLISHED.arch == 2201)]
    stated = float(re.search(r"median of ([\d.]+)%", text)[1]) / 100
    assert stated == pytest.approx(accuracy.errors(own)[0], abs=0.002)
    assert "No published measurement covers gelu on architecture 3002" in text
