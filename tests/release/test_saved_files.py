"""A file of each format and version, as a release wrote it. These files never change, and must always open."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilekit as tk

from problems import noise, softmax

SAVED = Path(__file__).with_name("saved")


def test_a_plan_opens_and_runs():
    plan, record = tk.load(SAVED / "plan_1.json"), json.loads((SAVED / "plan_1.json").read_text())
    assert (plan.tiling, plan.saved_time_us) == (record["tiling"], record["time_us"])
    assert plan.time_us == tk.simulate(plan).time_us and plan.chip.timing == tk.chip(plan.chip.name).timing
    a, b, bias = noise((100, 200), "int8"), noise((200, 60), "int8", 1), noise(60, "int32", 2)
    np.testing.assert_array_equal(tk.execute(plan, a, b, bias).c, a.astype(int) @ b + bias)


def causal_attention(q, k, v):
    return softmax(np.where(np.tri(40, 70, 30), q @ k.swapaxes(-1, -2) / 4, -np.inf)) @ v


PLANS = {
    "attention": ("float16", [(1, 2, 40, 16), (1, 2, 70, 16), (1, 2, 70, 16)], causal_attention),
    "softmax": ("float16", [(9, 300)], softmax),
    "split_k": ("float16", [(300, 40), (50, 300)], lambda a, b: a.T @ b.T),
    "own": ("float32", [(40, 64)], lambda x: np.tanh(x - x.mean(1, keepdims=True))),
    "bfloat16": ("bfloat16", [(40, 60), (60, 50), (50,)], lambda a, b, bias: a @ b + bias),
    "sort": ("int32", [(3, 200)], np.sort),
}


@pytest.mark.parametrize("name", PLANS)
def test_each_kind_of_plan_of_version_1_runs_and_saves_again(name, tmp_path):
    illegal = pytest.warns(UserWarning, match="cannot run on a real")
    with illegal if name in ("bfloat16", "sort") else contextlib.nullcontext():
        plan = tk.load(SAVED / f"plan_1_{name}.json")
        assert tk.load(plan.save(tmp_path / "plan.json")) == plan
    dtype, shapes, meaning = PLANS[name]
    inputs = [noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    got, wanted = next(iter(tk.execute(plan, *inputs).values())), meaning(*(each.astype(float) for each in inputs))
    np.testing.assert_allclose(got.values.astype(float), wanted, atol=0.01 * np.abs(wanted).max())


def test_a_loaded_plan_has_the_time_of_its_tiling(tmp_path):
    plan = tk.solve(tk.ops.gelu((1024, 1024), "fp16"), "910B1")
    record = json.loads(plan.save(tmp_path / "plan.json").read_text())
    record["tiling"]["tile_len"] = 128
    (tmp_path / "plan.json").write_text(json.dumps(record))
    loaded = tk.load(tmp_path / "plan.json")
    assert (
        loaded.saved_time_us == plan.time_us < loaded.time_us == tk.solve(plan.op, "910B1", fix=loaded.tiling).time_us
    )


def test_a_models_plan_opens_and_runs():
    plan, x = tk.load(SAVED / "model_plan_1.json"), noise((5, 8), "float32")
    np.testing.assert_allclose(tk.execute(plan, x).y, softmax(x @ np.tri(8)).cumsum(1), atol=1e-5)
    assert tk.simulate(plan).modelled.values.tolist() == [True, True, False]


def test_the_files_of_version_2_open_and_run():
    plan, chip = tk.load(SAVED / "plan_2.json"), tk.chip(SAVED / "chip_2.json")
    q, k, v = (noise(shape, "float16", seed) for seed, shape in enumerate(PLANS["attention"][1]))
    wanted = causal_attention(*(each.astype(float) for each in (q, k, v)))
    np.testing.assert_allclose(tk.execute(plan, q, k, v).o, wanted, atol=0.01)
    model, x = tk.load(SAVED / "model_plan_2.json"), noise((5, 8), "float32")
    np.testing.assert_allclose(tk.execute(model, x).y, softmax(x @ np.tri(8)), atol=1e-5)
    assert (chip.name, chip.memory["UB"], chip.timing["launch_us"]) == ("small", 65_536, 3)


def test_a_chip_opens():
    chip = tk.chip(SAVED / "chip_1.json")
    assert (chip.name, chip.memory["UB"], chip.cube_cores) == ("small", 65_536, 4)
    assert tk.solve(tk.ops.exp(64, "float16"), chip).time_us > 0


def test_a_sweep_opens_and_is_drawn():
    import xarray as xr

    result = xr.load_dataset(SAVED / "sweep_1.nc")
    assert result.feasible.values.tolist() == [False, True] and "predictions" in tk.methods(result)
    assert tk.plot.curve(result, "ub", "time_us").data


def test_a_cache_of_points_is_left_as_it_is(tmp_path):
    old = Path(shutil.copy(SAVED / "sweep_point_1.json", tmp_path))
    result = tk.sweep(lambda n: tk.solve(tk.ops.exp(n, "float16"), "910B1"), cache=tmp_path, n=[64])
    assert result.feasible.item() and old.read_bytes() == (SAVED / "sweep_point_1.json").read_bytes()


def test_a_newer_version_is_refused(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(json.loads((SAVED / "plan_1.json").read_text()) | {"version": 99}))
    with pytest.raises(tk.TilekitError, match="Upgrade"):
        tk.load(tmp_path / "plan.json")
