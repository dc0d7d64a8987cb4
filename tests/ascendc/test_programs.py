"""C++ programs with a main of their own, built with ``tilekit cxx-flags``."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tilekit import ascendc
from tilekit.ascendc import EXAMPLES
from tilekit.ascendc.native import program
from tilekit.ascendc.vendor import table

SOURCES = Path(__file__).with_name("sources")
pytestmark = pytest.mark.skipif(not shutil.which("g++") and "CI" not in os.environ, reason="needs a C++ compiler")


def built(folder, *words, output="test"):
    subprocess.run(["g++", *words, *program.cxx_flags(), "-o", output], cwd=folder, check=True)


def ran(folder):
    bare = {"PATH": os.defpath}  # the program finds tilekit by itself
    done = subprocess.run(["./test"], cwd=folder, env=bare, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_plain_main_gets_the_answers_of_the_python_api(tmp_path):
    built(tmp_path, SOURCES / "program.cpp")
    done = ran(tmp_path)
    found = dict(line.strip().split("=", 1) for line in done.stdout.splitlines())
    assert "sparse" in found.pop("refusal") and re.search("an int64.*misread as a float32", found.pop("misread"))
    assert found == {
        "log_softmax": "1605632 32",
        "sort": "11776 11776",
        "matmul": "0",
        "cube": "1024 1",
        "scaled": "0",
        "chips": f"{14 * 2048 + 256}/2048 {16 * 2048 + 256}/4096 {12 * 1024}/7",  # the 950 leaves Round's outputs alone
        "named": "8",
        "file": "Ascend310P 131072",
        "unknown": "1",
        "empty": "1",
        "missing": "0",
        "absent": "1",
        "half": str(0xC000),
        "attrs": "-1 0.5 1 sum 4 5",
        "parse": '{"cores": 8}8',
    }
    assert all(cause in done.stderr for cause in ("Unknown chip", "no elements", "no such file"))


def test_flags_survive_a_folder_with_a_space(tmp_path, monkeypatch):
    folder = tmp_path / "my files" / "tilekit" / "ascendc" / "include"
    folder.mkdir(parents=True)
    (folder / "marker.h").write_text("")
    monkeypatch.setattr(program, "INCLUDE_DIR", folder)
    words = " ".join(program.cxx_flags()).split()
    subprocess.run(
        ["g++", "-E", "-x", "c++", "-", *words], input=b'#include "marker.h"', capture_output=True, check=True
    )


@pytest.fixture(scope="module")
def beside_a_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    built(folder, "-shared", EXAMPLES / "add_custom_cpp" / "add_custom.cpp", output="liboptiling.so")
    return folder


@pytest.mark.cpp
def test_one_library_serves_a_program_and_a_notebook(beside_a_library):
    built(beside_a_library, EXAMPLES / "tests_cpp" / "test.cpp")
    assert ran(beside_a_library).stdout == "64 elements on 8 blocks\n"
    registry = ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(beside_a_library / "liboptiling.so")
    found = ascendc.commission(registry.GetTilingFunc("AddCustom"), "910B1", [ascendc.Case([((64,), "float32")] * 2)])
    assert found.ok.item() and found.totalLength.item() == 64


@pytest.mark.cpp
def test_under_googletest(beside_a_library):
    built(beside_a_library, EXAMPLES / "tests_cpp" / "add_custom_gtest.cpp", "-lgtest", "-lgtest_main")
    assert "[  PASSED  ] 3 tests" in ran(beside_a_library).stdout


def cpp_call(row):
    """A block that makes a recorded call and prints the result."""
    name, inputs, result = row["function"], json.loads(row["args"]), json.loads(row["result"])
    spaces = {"DT": "ge::", "AR": "ReducePattern::", "RA": "ReducePattern::", "TO": "TopKMode::"}
    words = [
        f"ge::Shape(std::vector<int64_t>{{{str(each)[1:-1]}}})" if isinstance(each, list) else
        spaces[each[:2]] + each if isinstance(each, str) else json.dumps(each)
        for each in inputs
    ]  # fmt: skip
    outputs, shown = ["most", "least"], ["most", "least"]
    declared = "uint32_t most = 7, least = 7"
    if isinstance(result, dict):
        structs = ("TopkTiling", "RmsNormTiling", "LayerNormTiling", "LayerNormSeparateTiling")
        struct = next(each for each in structs if list(getattr(ascendc, each)().to_dict()) == list(result))
        declared, outputs, shown = f"optiling::{struct} t", ["t"], [f"t.get_{field}()" for field in result]
    at = len(words) - ("SwiGLU" in name or "RmsNorm" in name)  # these have a flag after their outputs
    words[at:at] = outputs
    words[:0] = ["platform"] * any(each in name for each in ("Round", "BroadCast", "TopK"))
    return (
        f'{{ auto platform = *platform_ascendc::PlatformAscendCManager::GetInstance("{row["chip"]}"); {declared}; '
        f"{name}({', '.join(words)}); for (double each : std::vector<double>{{{', '.join(shown)}}}) "
        'printf("%.17g ", each); puts(""); }'
    )


@pytest.mark.cpp
def test_recorded_helper_calls_from_cpp(tmp_path):
    forms = {}
    for row in table("tmp_sizes"):
        forms.setdefault((row["function"], len(json.loads(row["args"])), row["chip"]), []).append(row)
    rows = [row for same in forms.values() for row in same[len(same) // 3 :: len(same) // 3]]
    calls = "\n".join(map(cpp_call, rows))
    (tmp_path / "a.cpp").write_text(f'#include "tiling/tiling_api.h"\nusing namespace AscendC;\nint main() {{{calls}}}')
    built(tmp_path, "a.cpp")
    for row, line in zip(rows, ran(tmp_path).stdout.splitlines(), strict=True):
        result = json.loads(row["result"])
        assert [*map(float, line.split())] == [*(result.values() if isinstance(result, dict) else result)], row
