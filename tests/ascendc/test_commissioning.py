"""Python and C++ tiling functions over many shapes."""

import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilekit as tk
from tilekit import ascendc, cli
from tilekit.ascendc import EXAMPLES, Case, commission, find_failure, tiles_add_up, workspace_holds

SOURCES = Path(__file__).with_name("sources")
compiled = pytest.mark.skipif(not shutil.which("g++") and "CI" not in os.environ, reason="needs a C++ compiler")


def loaded(path, op_type, *include_dirs):
    registry = ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(path, include_dirs)
    return registry.GetTilingFunc(op_type)


def refused(path, words):
    with pytest.warns(ascendc.AscendCWarning, match=words):
        assert not ascendc.OpTilingRegistry().LoadTilingLibrary(path)


@pytest.fixture(scope="module")
def learner():
    return loaded(SOURCES / "learner.cpp", "Learner")


def one(func, shape, check=(), dtype="float32", **attrs):
    return commission(func, "910B1", [Case([(shape, dtype)], attrs=attrs)], check, timeout=0.5).isel(case=0)


@compiled
def test_add_custom_saves_the_same_bytes_from_cpp_and_python():
    cases = [Case([((n,), dtype)] * 2) for n in (1, 64, 16384, 10**7) for dtype in ("float16", "float32")]
    saved = []
    for library in ("add_custom_cpp", "add_custom.py"):
        func = loaded(EXAMPLES / library, "AddCustom")
        assert commission(func, "910B1", cases, lambda outcome: saved.append(outcome.data)).ok.all()
    assert saved[:8] == saved[8:] and saved[2] == bytes([64, 0, 0, 0, 8, 0, 0, 0])


@compiled
def test_a_cpp_matmul_tiling_executes():
    plans, func = [], loaded(EXAMPLES / "matmul_cpp", "Matmul")
    checks = [lambda outcome: outcome.matmul_plan(), lambda outcome: plans.append(outcome.matmul_plan())]
    table = commission(func, "910B1", [Case([((100, 200), None), ((200, 330), None)])], checks)
    assert table.ok.all() and table.executed.all() and table["cubeTilingData.M"] == 100
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (100, 200)), rng.integers(-4, 5, (200, 330))
    np.testing.assert_array_equal(tk.execute(plans[0], a, b).c, a @ b)


@compiled
def test_fields_defaults_dtypes_and_inferred_outputs(learner):
    shapes = []
    table = commission(
        learner,
        "910B1",
        [Case([((5, 7), None)])],
        lambda o: shapes.append(tuple(o.context.outputs[0].GetStorageShape())),
    )
    assert table.ok.all() and shapes == [(5,), (5,)]
    assert table.width.values.tolist() == [4, 2] and table.tiling_key.values.tolist() == [1, 2]
    first = table.isel(case=0)
    assert (first.length, first.alpha, first.ub, first.block_dim) == (35, 0.5, 196_352, 48)
    assert first["dims"].values.tolist() == [5, 2, 7] and "length 35" in first.printed.item()
    assert one(learner, (5, 7), alpha=2.0, pads=[3])["dims"].values.tolist() == [5, 1, 3]
    assert not one(learner, (5,), dtype="int8").ok


@compiled
def test_helpers_are_the_python_ones(learner):
    found, size = one(learner, (8, 64), mode="softmax"), ascendc.GetSoftMaxMaxTmpSize([8, 64], 4, False)
    assert found.tmp == size and found["softmax.splitM"] == ascendc.SoftMaxTilingFunc([8, 64], 4, size).splitM


@compiled
@pytest.mark.parametrize(
    ("mode", "words"),
    [("crash", "null|SEGV"), ("divide", "zero"), ("fail", "status"), ("throw", "range"), ("loop", "0.5 s")],
)
def test_a_fault_is_a_result_and_the_next_case_runs(learner, mode, words):
    problem = one(learner, (4, 4), mode=mode).problem.item()
    assert any(word in problem for word in words.split("|")), problem
    assert one(learner, (4, 4)).ok


@compiled
@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("array", r"learner.cpp:\d+: index -1 out of bounds"),
        ("vector", r"learner.cpp:\d+: heap-buffer-overflow"),
        ("shape", "indexed with -1"),
        ("signed", r"learner.cpp:\d+: signed integer overflow"),
        ("list_as_float", "Attribute 2 is a list of int64.* as a float32"),
        ("float_as_double", "Attribute 1 is a float32.* as a float64"),
        ("narrow_list", "as a list of int32"),
        pytest.param("hoard", "2 GiB", marks=pytest.mark.slow),
    ],
)
def test_a_bug_that_does_not_crash_is_flagged_each_time(learner, mode, words):
    cases = [Case([((4, 4), "float32")], attrs={"mode": each}) for each in (mode, mode, "plain")]
    first, second, third = commission(learner, "910B1", cases, timeout=30).problem.values
    assert re.search(words, first) and first == second and not third, first


@compiled
@pytest.mark.cpp
@pytest.mark.parametrize(
    ("path", "given", "value"),
    [
        ("reg_op_prototype.cpp", {}, 1),
        ("vendor_log_macros.cpp", {}, 1),
        ("mc2_structs.cpp", {}, 1),
        ("shared_source/op_host", {"include_dirs": [SOURCES / "production/shared_source/common"]}, 7),
        ("attribute_wrong_type.cpp", {}, None),
    ],
)
def test_what_production_sources_need(path, given, value):
    registry = ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(SOURCES / "production" / path, **given)
    found = commission(registry.GetTilingFunc("Demo"), "910B1", [Case([((8,), "float32")], [((8,), "float32")])])
    assert found["value"].item() == value if value else "misread" in found.problem.item()


@compiled
@pytest.mark.cpp
def test_a_source_under_any_name_and_a_compiler_without_sanitizers(tmp_path, monkeypatch):
    shared = SOURCES / "production/shared_source"
    shutil.copy(shared / "common/helper.h", tmp_path)
    (tmp_path / "elsewhere.cpp").write_text("int SharedHelper() { return 9; }")
    (tmp_path / "plain").write_text('case "$*" in *sanitize=address*) exit 1;; esac; exec g++ "$@"')
    (tmp_path / "launch.cpp").write_text('#include "opdev/make_op_executor.h"')
    monkeypatch.setenv("CXX", f"sh {tmp_path / 'plain'}")
    registry = ascendc.OpTilingRegistry()
    with pytest.warns(ascendc.AscendCWarning, match="SharedHelper.*--source"):
        assert not registry.LoadTilingLibrary(shared / "op_host", [tmp_path])
    assert registry.LoadTilingLibrary(shared / "op_host", [tmp_path], sources=[tmp_path])
    assert one(registry.GetTilingFunc("Demo"), (8,))["value"] == 9


@compiled
def test_field_case_8_counters_that_are_too_narrow(learner):
    check = workspace_holds("147456 * dims[0]")
    wrapped = one(learner, (32768, 1), check)
    assert wrapped.workspace_bytes == 536_870_912 and "4,831,838,208" in wrapped.problem.item()
    assert find_failure(learner, "910B1", Case([(("n", 1), "float32")]), check, examples=50).shape == (29_128, 1)
    assert "75,264" in one(learner, (384, 50001), mode="rows").problem.item()
    assert "32-bit" in one(learner, (2, 2**31 + 4), tiles_add_up("length")).problem.item()


@compiled
def test_data_beyond_the_capacity(learner):
    assert "capacity" in commission(learner, "910B1", [Case([((4,), "float32")])], capacity=16).problem.item()


@compiled
def test_production_style_and_a_prebuilt_library(tmp_path, capsys):
    assert cli.main(["include-dir"]) == 0
    library, headers = tmp_path / "tiling.so", capsys.readouterr().out.strip()
    subprocess.run(
        ["g++", "-g", "-shared", "-fPIC", "-I", headers, SOURCES / "production.cpp", "-o", library], check=True
    )
    func = loaded(library, "Production")
    found = one(func, (100,))
    assert (found.rows, found.perCore, found["tail"].values.tolist()) == (100, 2, [0, 4])
    assert one(func, (100,), gain=2).gain == 2  # with no OpDef to say so, a whole number may be meant as a float
    assert "needs 2 rows, got 1" in one(func, (1,)).problem.item()


@compiled
def test_each_failure_to_load_is_explained(tmp_path, monkeypatch):
    (tmp_path / "bad.cpp").write_text("int f() { return missing; }\n")
    refused(tmp_path / "bad.cpp", "(?s)does not compile.*missing")
    (tmp_path / "other.cpp").write_text("int f() { return 1; }\n")
    refused(tmp_path / "other.cpp", "none of the host API's headers")
    (tmp_path / "cann.so").write_bytes(b"\x7fELF....libregister.so")
    refused(tmp_path / "cann.so", "CANN's runtime")
    monkeypatch.setenv("CXX", "no-such-compiler")
    refused(tmp_path / "bad.cpp", "No C\\+\\+ compiler")


@compiled
def test_the_shell_command_exits_by_the_verdict(capsys):
    library = str(EXAMPLES / "add_custom_cpp")
    assert cli.main(["commission", library, "--case", "8x2048:fp16;8x2048:fp16", "--covers", "totalLength"]) == 0
    assert cli.main(["commission", library, "--covers", "totalLength"]) == 1
    assert "4294967296" in capsys.readouterr().out
    assert cli.main(["commission", "nowhere.cpp"]) == 2


class Tiles(ascendc.TilingStruct):
    each = ascendc.Field("uint32")
    cube = ascendc.Field(ascendc.TCubeTiling)


def halves(context):
    context.GetTilingData(Tiles).each = context.GetInputTensor(0).GetShapeSize() // 2
    return context.SetBlockDim(2)


def test_checks_on_a_python_function():
    assert find_failure(
        halves, "910B1", Case([(("n + 1",), "float16")]), tiles_add_up("2 * each"), examples=50
    ).shape == (3,)
    buffers = lambda outcome: [tk.Buffer("x", "UB", outcome.each, "float32", copies=2)]  # noqa: E731
    assert one(halves, (47_040,), buffers).ok and "UB overflows" in one(halves, (47_042,), buffers).problem.item()
    short = lambda outcome: tk.solve(tk.ops.exp(2 * outcome.each, "float32"), outcome.chip)  # noqa: E731
    assert one(halves, (64,), short).executed and "64 elements" in one(halves, (65,), short).problem.item()
    assert "ZeroDivisionError" in one(lambda context: 1 // 0, (1,)).problem.item()


def test_a_hand_made_cube_tiling_is_judged():
    def by_hand(context, base):
        cube = context.GetTilingData(Tiles).cube
        for name in (
            "usedCoreNum",
            "depthA1",
            "depthB1",
            "stepM",
            "stepN",
            "stepKa",
            "stepKb",
            "dbL0A",
            "dbL0B",
            "dbL0C",
        ):
            setattr(cube, name, 1)
        for name in ("M", "N", "Ka", "Kb", "singleCoreM", "singleCoreN", "singleCoreK"):
            setattr(cube, name, 512)
        cube.baseM, cube.baseN, cube.baseK = base, base, 32
        return context.SetBlockDim(1)

    assert one(lambda context: by_hand(context, 128), (1,)).ok
    assert "R7" in one(lambda context: by_hand(context, 256), (1,)).problem.item()


def saving(**fields):
    ones = ("usedCoreNum", "depthA1", "depthB1", "stepM", "stepN", "stepKa", "stepKb", "dbL0A", "dbL0B", "dbL0C")
    shape = {"M": 256, "N": 64, "Ka": 512, "Kb": 512, "singleCoreM": 256, "singleCoreN": 64, "singleCoreK": 512}

    def by_hand(context):
        context.GetTilingData(Tiles).cube = ascendc.TCubeTiling(**dict.fromkeys(ones, 1) | shape | fields)
        return context.SetBlockDim(1)

    return by_hand


@pytest.mark.parametrize(("dtype", "legal"), [("int8", True), ("float16", False)])
def test_a_hand_made_cube_tiling_is_judged_for_the_cases_dtype(dtype, legal):
    # 256 x 256 elements fill L0A at one byte each.
    case = Case([((256, 512), dtype), ((64, 512), dtype)], [((256, 64), "int32")])
    found = commission(saving(baseM=256, baseN=64, baseK=256), "910B1", [case], ascendc.Outcome.matmul_plan)
    assert found.ok.item() == found.executed.item() == legal and ("R5" in found.problem.item()) != legal


def test_a_hand_made_cube_tiling_of_4_bit_matrices_has_twice_the_room():
    case = Case([((256, 512), "int4"), ((64, 512), "int4")], [((256, 64), "int32")])
    assert commission(saving(baseM=256, baseN=64, baseK=512), "910B1", [case]).ok.item()


def test_data_whose_size_was_never_set_is_flagged():
    def forgetful(context):
        raw = context.GetRawTilingData()
        Tiles(each=1).SaveToBuffer(raw.GetData(), raw.GetCapacity())
        return context.SetBlockDim(1)

    assert "SetDataSize" in one(forgetful, (1,)).problem.item()


def spins(_):
    while True:
        print("again")


def swallows(_):
    while True:
        try:
            sum(range(10))
        except Exception:
            continue


@pytest.mark.parametrize("func", [spins, swallows, lambda _: threading.Event().wait(3)])
def test_a_python_function_that_never_returns_is_a_result(func):
    found = commission(func, "910B1", [Case([((8,), "float16")])], timeout=0.05)
    assert "timed out" in found.problem.item() and f"in {func.__name__}" in found.problem.item()


def test_a_stopped_function_leaves_no_thread_even_off_the_main_thread():
    before = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(commission, spins, "910B1", [Case([((8,), "float16")])], timeout=0.05).result()
    assert not found.ok.item() and set(threading.enumerate()) <= before


def test_a_check_or_a_library_that_never_returns(tmp_path, monkeypatch):
    monkeypatch.setattr("tilekit.ascendc.commissioning.bench.CHECK_SECONDS", 0.05)
    monkeypatch.setattr("tilekit.ascendc.registry.LOAD_SECONDS", 0.05)
    assert "The check timed out" in one(halves, (8,), swallows).problem.item()
    (tmp_path / "loops.py").write_text("while True: pass")
    refused(tmp_path / "loops.py", "timed out")


def test_exiting_is_a_fault():
    assert "SystemExit" in one(lambda _: sys.exit(0), (1,)).problem.item()


def looping_library(folder, loop):
    (folder / "loops.py").write_text(f"import tilekit\n@tilekit.ascendc.tiling_func('A')\ndef f(context):\n    {loop}")
    return ["commission", str(folder / "loops.py"), "--case", "8:fp16", "--timeout", "0.1"]


def test_the_shell_command_ends_on_a_python_loop(tmp_path, capsys):
    assert cli.main(looping_library(tmp_path, "while True: pass")) == 1
    assert "in f, line 4" in capsys.readouterr().out


@pytest.mark.slow
def test_the_shell_command_ends_on_a_loop_inside_a_builtin(tmp_path):
    command = [sys.executable, "-m", "tilekit.cli", *looping_library(tmp_path, "sum(range(2**62))")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "line 4 in f" in done.stderr
