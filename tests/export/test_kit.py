"""The folder for a machine with an NPU: what is in it, its script, and the way back to a calibrated chip."""

import ast
import csv
import json
import os
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import tilekit as tk
from tilekit import cli
from tilekit.export.kit import design, measure
from tilekit.study.measurements import case_of, read_measurements

SMALL = ["--op", "softmax", '{"shape": [50, 300]}', "--op", "matmul", '{"m": 40, "n": 64, "k": 96, "dtype": "int8"}']


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kits") / "small"
    assert cli.main(["device-kit", str(folder), "--chip", "910B2", "--count", "4", *SMALL]) == 0
    return folder


@pytest.fixture
def kit(written, tmp_path):
    return Path(shutil.copytree(written, tmp_path / "kit"))


def rows_of(folder):
    about = json.loads((folder / "kit.json").read_text())
    rows = [kernel["row"] | {"soc": about["soc"]} for kernel in about["kernels"]]
    return pd.DataFrame([row | {"id": f"{row['id']}_{l2}", "l2_state": l2} for row in rows for l2 in ("cold", "warm")])


def test_each_row_names_the_plan_of_its_kernel(written):
    rows = read_measurements(rows_of(written).assign(duration_us=1)).to_dict("records")
    assert len(rows) == 8 and {row["op"] for row in rows} == {"softmax", "matmul"}
    for row in rows[::2]:
        source = (written / "kernels" / f"{row['id'].removesuffix('_cold')}.py").read_text()
        assert tk.export(case_of(row).plan(), "triton") == source


def test_a_kit_is_refused_with_its_cause(written, tmp_path, capsys):
    for folder, more, cause in [
        (written, SMALL, "not an empty folder"),
        (tmp_path, ["--count", "0"], "count"),
        (tmp_path, ["--op", "sofmax", "{}"], "Did you mean 'softmax'"),
        (tmp_path, ["--op", "softmax", "[64]"], "must read like"),
        (tmp_path, ["--op", "softmax", '{"rows": 4}'], "cannot take"),
        (tmp_path, ["--op", "embedding", '{"table_shape": [9, 8], "count": 3}'], "takes indices"),
        (tmp_path, ["--op", "sort", '{"shape": [64]}'], "no tiling"),
    ]:
        assert cli.main(["device-kit", str(folder), "--chip", "910B2", *more]) == 2
        assert cause in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_the_design_passes_over_a_kernel_that_repeats_another():
    ops = tk.ops.add((2048, 4096), "float16"), tk.ops.add((2056, 4096), "float16"), tk.ops.add(64, "float16")
    assert 2 in design.most_telling([tk.solve(op, "910B2") for op in ops], 2)


@pytest.mark.slow
def test_calibration_recovers_the_figures_of_a_perturbed_chip(tmp_path):
    """Synthetic timings: the simulator's own on a changed chip, with 2% of noise."""
    assert cli.main(["device-kit", str(tmp_path), "--chip", "910B2"]) == 0
    shipped, rows = tk.chip("910B2"), rows_of(tmp_path)
    factors = {"launch_us": 1.5, "hbm_efficiency": 0.8, "l1_read_bpc": 0.75, "vector_repeat_cycles": 1.3}
    changed = shipped.replace(**{name: shipped.timing[name] * factor for name, factor in factors.items()})
    times = tk.validate(rows.assign(duration_us=1), chip=changed).predicted_us.values
    fitted = tk.calibrate(
        rows.assign(duration_us=times * np.random.default_rng(0).lognormal(0, 0.02, len(rows))), shipped
    )
    for name, factor in factors.items():
        print(f"{name}: changed by {factor - 1:+.0%}, found {fitted.timing[name] / shipped.timing[name] - 1:+.0%}")
        assert abs(np.log(fitted.timing[name] / changed.timing[name])) < abs(np.log(factor)) / 3, name
    others = (
        tk.ops.matmul(512, 6144, 3072, "bfloat16"),
        tk.ops.layer_norm((3000, 5120), "float16"),
        tk.ops.silu(10**6, "float32"),
    )
    held_out = [(plan, plan.time_us) for plan in (tk.solve(op, changed) for op in others)]
    errors = [
        [tk.solve(plan.op, chip, fix=plan.tiling).time_us / us - 1 for plan, us in held_out]
        for chip in (shipped, fitted)
    ]
    print(f"The worst error on other ops: {np.abs(errors[0]).max():.1%} before, {np.abs(errors[1]).max():.1%} after")
    assert np.abs(errors[1]).max() < 0.05 < np.abs(errors[0]).min()


def script(kit, *args):
    command = [sys.executable, "-I", kit / "measure.py", *args]  # with no PYTHONPATH
    return subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)


@pytest.mark.triton
def test_a_rehearsal_checks_results_survives_resumes_and_is_no_measurement(kit):
    assert "tilekit" not in {name.split(".")[0] for name in imports_of(kit / "measure.py")}
    wrong, crashing, *sound = sorted((kit / "kernels").iterdir())
    right = wrong.read_text()
    wrong.write_text(
        right.replace("tl.num_programs(0)", "1000").replace("range(tl.program_id(0)", "range(tl.program_id(0) + 1")
    )
    crashing.write_text("import os\nos._exit(139)\n")
    assert script(kit, "--limit", "3").returncode == 0
    done = script(kit)
    assert len(done.stdout.splitlines()) == 2 and "2 of 4 kernels" in done.stdout and "2 failed" in done.stdout
    assert "Wrong result" in (kit / "interpreter_failures" / f"{wrong.stem}.txt").read_text()
    wrong.write_text(right)
    assert "3 of 4 kernels" in script(kit, "--retry").stdout and not (kit / "results.csv").exists()

    found = tk.validate(table := kit / "interpreter_results.csv")
    assert len(found.id) == 6 and (found.predicted_us > 0).all() and found.measured_us.isnull().all()
    with pytest.raises(tk.TilekitError, match="CPU interpreter"):
        tk.calibrate(table, "910B2")
    with pytest.raises(tk.TilekitError, match="None of the 6"):
        tk.calibrate(found, "910B2")


def imports_of(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)]
    return {getattr(node, "module", None) or alias.name for node in nodes for alias in node.names}


class Source:
    """The Python files in torch_npu's wheel, which cannot be imported without CANN."""

    def __init__(self, wheel):
        self._wheel = zipfile.ZipFile(wheel)

    def find(self, file, name):
        tree = ast.parse(self._wheel.read(f"torch_npu/{file}.py"))
        named = (node for node in ast.walk(tree) if name in (getattr(node, "name", ""), *self._assigned(node)))
        return next(named)

    def _assigned(self, node):
        return [getattr(target, "id", "") for target in getattr(node, "targets", ())]

    def function(self, file, name, act):
        """A stand-in that takes only what the real function or class does, and then calls `act`."""
        node = self.find(file, name)
        node = next((each for each in node.body if getattr(each, "name", "") == "__init__"), node)
        positional = [each.arg for each in node.args.args if each.arg != "self"]

        def call(*args, **given):
            assert len(args) <= len(positional) and set(given) <= {*positional, *(k.arg for k in node.args.kwonlyargs)}
            return act(**dict(zip(positional, args)), **given)

        return call

    def constants(self, file, name):
        return types.SimpleNamespace(
            **{each: each for node in self.find(file, name).body for each in self._assigned(node)}
        )


@pytest.mark.triton
def test_the_device_calls_are_torch_npus_and_their_table_calibrates(kit, monkeypatch):
    """The kernels run in the interpreter, and a stand-in profiler gives each launch a time."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    import torch
    from triton.runtime.interpreter import GridExecutor

    source, launches = Source(os.environ["TORCH_NPU_WHEEL"]), []
    headers = ast.literal_eval(
        source.find("profiler/analysis/prof_common_func/_csv_headers", "OP_SUMMARY_KERNEL_BASE_HEADERS").value
    )
    file = ast.literal_eval(source.find("profiler/analysis/prof_view/_kernel_view_parser", "KERNEL_VIEW").value)

    class Profile:
        def __init__(self, activities, schedule, on_trace_ready, experimental_config):
            self.path = Path(on_trace_ready, "host_ascend_pt", "ASCEND_PROFILER_OUTPUT", file)

        def __enter__(self):
            launches.clear()
            return self

        def __exit__(self, *error):
            pass

        def step(self):
            self.path.parent.mkdir(parents=True)
            with open(self.path, "w") as table:
                (writer := csv.DictWriter(table, headers)).writeheader()
                for at, name in list(enumerate(launches))[::-1]:
                    us = (
                        900
                        if at < measure.WARM_UP or name == "ReduceSum"
                        else 7
                        if launches[at - 1] == "ReduceSum"
                        else 5
                    )
                    writer.writerow({"Name": name, "Start Time(us)": f"{at}.0\t", "Duration(us)": us})

    profiler = types.SimpleNamespace(
        profile=source.function("profiler/profiler", "profile", Profile),
        tensorboard_trace_handler=source.function(
            "profiler/profiler", "tensorboard_trace_handler", lambda dir_name: dir_name
        ),
        schedule=source.function("profiler/scheduler", "Schedule", dict),
        _ExperimentalConfig=source.function("profiler/experimental_config", "_ExperimentalConfig", dict),
        ProfilerLevel=source.constants("profiler/experimental_config", "ProfilerLevel"),
        AiCMetrics=source.constants("profiler/experimental_config", "AiCMetrics"),
        ProfilerActivity=types.SimpleNamespace(NPU="NPU"),  # an enum of its C++ part
    )
    assert set(vars(profiler)) <= set(ast.literal_eval(source.find("profiler/__init__", "__all__").value))
    npu = types.SimpleNamespace(
        synchronize=source.function("npu/utils", "synchronize", lambda: None),
        is_available=source.function("npu/__init__", "is_available", lambda: True),
        get_device_name=source.function("npu/__init__", "get_device_name", lambda: "Ascend910B2"),
    )

    def launch(self, *args, original=GridExecutor.__call__, **given):
        launches.append(self.fn.__name__)
        return original(self, *args, **given)

    monkeypatch.setitem(sys.modules, "torch_npu", types.SimpleNamespace(profiler=profiler))
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setattr(torch, "zeros", lambda *args, **given: mock.Mock(sum=lambda: launches.append("ReduceSum")))
    monkeypatch.setattr(GridExecutor, "__call__", launch)
    for name, setting in {"FOLDER": kit, "RESULTS": kit / "results.csv", "INTERPRETED": False, "DEVICE": "cpu"}.items():
        monkeypatch.setattr(measure, name, setting)
    about = json.loads((kit / "kit.json").read_text())
    measure.check_machine(about["soc"])
    with pytest.raises(SystemExit, match="--chip Ascend910B2"):
        measure.check_machine("Ascend910B4")
    measure.save(measure.measure(about, min(about["kernels"], key=lambda kernel: kernel["work"]), repeats=2))
    found = tk.validate(kit / "results.csv")
    assert found.measured_us.values.tolist() == [7, 5] and found.l2_state.values.tolist() == ["cold", "warm"]
    assert tk.calibrate(kit / "results.csv", "910B2").timing != tk.chip("910B2").timing
