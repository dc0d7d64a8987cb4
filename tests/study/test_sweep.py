"""Sweeps and their Datasets."""

import ml_dtypes
import numpy as np
import pytest
import xarray as xr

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


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_takes_large_sizes_and_any_key(engine, tmp_path):
    result = tk.sweep(lambda gm: {"GB/s": ml_dtypes.bfloat16(1.5), "GB_per_s": 2}, gm=["1 GiB", "4 GiB"])
    result.to_netcdf(tmp_path / "sweep.nc", engine=engine)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "sweep.nc"), result)
    assert result.GB_per_s.sel(gm=2**32) == 2
    assert tk.save_csv(result, tmp_path / "sweep.csv").read_text().startswith("gm,GB/s,GB_per_s,")


@pytest.mark.parametrize(
    ("axis", "given", "labels"),
    [
        ("model", ["0.5B", "1.5B", "1.8B", "7B"], None),
        ("model_size", ["7B", "13 B", "70b"], None),
        ("budget", ["0.5B", "7B"], None),
        ("weights", ["4 bits", "8 bits"], None),
        ("context", ["4K", "32K"], None),
        ("ub", ["usable", "64 KiB"], None),
        ("ub", ["64B", "4K", "4096 bits"], [64, 4096, 512]),
        ("size", ["64 B", "1.5 KB", 7], [64, 1536, 7]),
        ("dtype", [np.dtype("float16"), np.float32], ["float16", "float32"]),
    ],
)
def test_only_sizes_become_bytes(axis, given, labels):
    assert tk.sweep(lambda **point: {"value": 1}, **{axis: given})[axis].values.tolist() == (labels or given)


def test_a_unit_is_given_only_to_a_name_that_ends_in_it():
    result = tk.sweep(lambda n: dict.fromkeys(["tflops", "bytes_per_us", "bytes/us", "wait_us"][1 - n :], 1), n=[1])
    assert {name: each.units for name, each in result.items() if "units" in each.attrs} == {"wait_us": "µs"}


def test_the_function_may_say_that_a_point_is_infeasible():
    def point(a, b):
        return {"time_us": a + b, "feasible": np.bool_(a > 0), "reason": "too small" if b == a == 0 else None}

    result = tk.sweep(point, a=[0, 1], b=[0, 1])
    assert result.feasible.values.tolist() == [[False, False], [True, True]]
    assert result.reason.values.tolist() == [["too small", "The function said so."], ["", ""]]
    assert tk.plot.heatmap(result).data[-1].name == "best: 1 µs at a=1, b=0"
    assert "True or False" in tk.sweep(lambda n: {"feasible": "no"}, n=[1]).reason.item()


def test_an_error_with_no_message_is_still_a_failure():
    def refuses(n):
        raise tk.TilekitError()

    assert not tk.sweep(refuses, n=[1]).feasible.item()


def test_an_axis_may_share_a_name_with_a_dimension_of_the_results(tmp_path):
    result = tk.sweep(
        lambda memory: tk.solve(tk.ops.exp(64, "fp16"), "910B1", budget={memory: 4096}), memory=["UB", "L1"]
    )
    assert result.capacity_bytes.sel(plan_memory="UB").values.tolist() == [4096, 188_160]
    assert len(tk.save_csv(result, tmp_path / "sweep.csv").read_text().splitlines()) == 3
