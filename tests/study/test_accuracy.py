"""Predictions against published timings."""

import itertools

import numpy as np
import pandas as pd
import pytest

import tilekit as tk
from tilekit.study.columns import is_input

TILED, LIBRARY = (pd.read_csv(tk.datasets.path(f"kernels_{name}")) for name in ("tiled", "library"))
READABLE = [name for name in TILED if is_input(name) and name != "variant"]
HELD_OUT = pd.read_csv(tk.datasets.path("cross_validation"))


def errors(predicted, measured):
    return np.nanquantile(np.abs(np.asarray(predicted) / np.asarray(measured) - 1), [0.5, 0.9])


@pytest.fixture(scope="module")
def tiled():
    return tk.validate(tk.datasets.path("kernels_tiled"))


def test_tiled_kernels_have_not_fallen_back(tiled):
    assert tiled.not_modelled == 0 and (errors(tiled.predicted_us, tiled.measured_us) <= [0.08, 0.27]).all()


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_library_kernels_have_not_fallen_back(step):
    result = tk.validate(LIBRARY[~LIBRARY.op.isin(["topk", "sort"])][::step])
    assert result.not_modelled == 0 and (errors(result.predicted_us, result.measured_us) <= [0.17, 0.45]).all()


def test_the_published_cross_validation_is_of_this_model(tiled):
    held_out = HELD_OUT.set_index("id").loc[tiled.id.values]
    np.testing.assert_allclose(tiled.roofline_us, held_out.roofline_us, rtol=0.5)
    assert errors(tiled.predicted_us, held_out.predicted_us)[0] < 0.04


@pytest.mark.parametrize(("table", "limits"), [("tiled", [0.06, 0.28]), ("library", [0.1, 0.4])])
def test_held_out_errors_have_not_fallen_back(table, limits):
    rows = HELD_OUT[(HELD_OUT.table == table) & ((table == "tiled") | ~HELD_OUT.op.isin(["topk", "sort"]))]
    assert (errors(rows.predicted_us, rows.measured_us) <= limits).all()


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910B3", "Ascend950PR_9589"])
def test_the_solver_does_not_promise_much_more_than_was_measured(chip):
    measured = TILED[(TILED.soc == chip) & (TILED.op == "matmul") & (TILED.k == 8192) & (TILED.m + TILED.n == 16384)]
    assert tk.solve(tk.ops.matmul(8192, 8192, 8192, "fp16"), chip).time_us > 0.85 * measured.duration_us.min()


def ordered_pairs(predicted):
    """Whether each pair of tilings of one problem that measure over 10% apart is ordered correctly."""
    problem = ["soc", "op", "dtype", "out_dtype", "m", "n", "k", "trans_b"]
    rows = TILED.assign(predicted=predicted).map(lambda cell: "" if pd.isna(cell) else cell)
    return [
        (a["predicted"] - b["predicted"]) * (a["duration_us"] - b["duration_us"]) > 0
        for _, group in rows.groupby(problem, sort=False)
        for a, b in itertools.combinations(group.to_dict("records"), 2)
        if abs(np.log(a["duration_us"] / b["duration_us"])) > np.log(1.1)
        and any(a.get(k) != b.get(k) for k in READABLE)
    ]


def test_tilings_of_one_problem_are_ordered(tiled):
    for predicted in (tiled.predicted_us, HELD_OUT.set_index("id").predicted_us[TILED.id]):
        pairs = ordered_pairs(predicted.values)
        assert len(pairs) > 50 and np.mean(pairs) >= 0.9


def test_the_predicted_busiest_pipe_on_the_ladder_is_the_measured_one(tiled):
    ladder = tiled.sel(id=TILED.id[TILED.source.str.endswith("/matmul_high_performance")].values)
    assert ladder.sizes["id"] == 18
    assert (ladder.bottleneck == ladder.measured_busy_us.idxmax("pipe")).all()


def test_labels_and_measurements_play_no_part(tiled):
    rows = TILED[::20]
    blind = rows[[name for name in rows if name in READABLE]].assign(duration_us=1, variant="x", note="slow")
    np.testing.assert_array_equal(tk.validate(blind).predicted_us, tiled.predicted_us[::20])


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
    plan = tk.solve(tk.trace(lambda x: np.exp(x).cumsum(0), tk.Tensor((64, 64), "float32")), "910B1")
    (kernel,) = plan.kernels.values()
    assert f"make up to {1 - kernel.time_us / plan.time_us:.1%} of a time" in tk.methods(plan)


def test_methods_gives_a_validations_own_error(tiled):
    median = errors(tiled.predicted_us, tiled.measured_us)[0]
    assert f"102 of 102 kernels, the error has a median of {median:.1%}" in tk.methods(tiled)


def test_methods_gives_the_error_that_applies():
    text = tk.methods(tk.sweep(lambda chip: tk.solve(tk.ops.gelu(64, "fp16"), chip), chip=["910B2", "310B1"]))
    own = HELD_OUT[(HELD_OUT.op == "gelu") & HELD_OUT.chip.str.contains("910B")]
    assert f"median of {errors(own.predicted_us, own.measured_us)[0]:.1%}" in text
    assert "No published measurement covers gelu on architecture 3002" in text
