"""Sweeps: their Datasets, their cache and their cluster."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import tilekit as tk

AXES = {"chip": ["910B1", tk.chip("310P3")], "shape": [(64, 1000), (3, 7)], "ub": ["64 B", "16 KiB"]}


def solved(chip, shape, ub):
    return tk.solve(tk.ops.softmax(shape, "float16"), chip, budget={"UB": ub})


@pytest.fixture(scope="module")
def serial():
    return tk.sweep(solved, **AXES)


def test_labels_units_reasons_and_tilings(serial):
    assert serial.chip.values.tolist() == ["910B1", "Ascend310P3"] and serial["shape"].values.tolist() == [
        "64x1000",
        "3x7",
    ]
    assert serial.ub.values.tolist() == [64, 16384] and serial.ub.units == "B" and serial.time_us.units == "µs"
    point, plan = serial.sel(chip="910B1", shape="64x1000"), solved("910B1", (64, 1000), 16384)
    assert point.feasible.values.tolist() == [False, True] and "UB overflows" in point.reason.values[0]
    np.testing.assert_allclose(point.time_us, [np.nan, plan.time_us])
    assert point.tile_rows[1] == plan.tiling["tile_rows"] and serial.tilekit_version == tk.__version__


def test_any_exception_is_one_failed_point():
    result = tk.sweep(lambda n: {"inverse": 1 / n}, n=[0, 2])
    assert "ZeroDivisionError" in result.reason.values[0] and result.inverse[1] == 0.5


def test_netcdf_and_csv(serial, tmp_path):
    serial.to_netcdf(tmp_path / "sweep.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), serial)
    assert tk.save_csv(serial, tmp_path / "sweep.csv").read_text().count("Ascend310P3,") >= 4
    formula = tk.sweep(lambda name: {"size": -1}, name=["=1+1"])
    assert "'=1+1,-1.0" in tk.save_csv(formula, tmp_path / "text.csv").read_text()


def test_a_cluster_gives_the_serial_dataset_even_if_a_worker_dies(serial, tmp_path):
    def dies_once(chip, shape, ub):
        if shape == (3, 7) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return tk.solve(tk.ops.softmax(shape, "float16"), chip, budget={"UB": ub})

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        xr.testing.assert_identical(tk.sweep(dies_once, client=client, **AXES), serial)
    assert (tmp_path / "died").exists()


SCRIPT = """
import os, signal, sys
import tilekit as tk

op = tk.ops.fused(lambda x: x * x + x, {"x": (5000, "float16")})
def point(n):
    print(n, flush=True)
    if n == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return tk.solve(op, "910B1", fix={"tile_len": n * STEP})
STEP = 16
print(tk.sweep(point, cache=sys.argv[1], n=range(1, 6)).tile_len.values.tolist())
"""


def test_a_killed_sweep_resumes_and_an_edit_starts_afresh(tmp_path):
    def run(script, kill_at):
        Path(tmp_path, "study.py").write_text(script)
        command = [sys.executable, tmp_path / "study.py", tmp_path / "cache"]
        done = subprocess.run(command, env=os.environ | {"KILL_AT": str(kill_at)}, capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()

    assert run(SCRIPT, 4) == (-signal.SIGKILL, ["1", "2", "3", "4"])
    assert run("# moved down a line\n" + SCRIPT, 0) == (0, ["4", "5", "[16.0, 32.0, 48.0, 64.0, 80.0]"])
    assert run(SCRIPT.replace("STEP = 16", "STEP = 32"), 0)[1][-1] == "[32.0, 64.0, 96.0, 128.0, 160.0]"


def test_solving_does_not_change_the_key_of_what_a_function_holds(tmp_path):
    op, model = tk.ops.rms_norm((8, 64), "float16"), tk.trace(np.exp, tk.Tensor(64, "float32"))
    for _ in range(2):
        tk.sweep(lambda which: tk.solve([op, model][which], "910B1"), cache=tmp_path, which=[0, 1])
    assert len(list(tmp_path.iterdir())) == 2


def test_an_axis_may_share_a_name_with_a_dimension_of_the_results(tmp_path):
    result = tk.sweep(
        lambda memory: tk.solve(tk.ops.exp(64, "fp16"), "910B1", budget={memory: 4096}), memory=["UB", "L1"]
    )
    assert result.capacity_bytes.sel(plan_memory="UB").values.tolist() == [4096, 188_160]
    assert len(tk.save_csv(result, tmp_path / "sweep.csv").read_text().splitlines()) == 3
