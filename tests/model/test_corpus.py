"""Real compiler output, against the values that MLIR's own runner gave."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilekit as tk

CORPUS = Path(__file__).with_name("corpus")
CASES = {row["file"]: row for row in csv.DictReader((CORPUS / "cases.csv").read_text().splitlines())}
VALUES = json.loads((CORPUS / "values.json").read_text())
MLIR_OPT = shutil.which("mlir-opt-19") or shutil.which("mlir-opt-22") or shutil.which("mlir-opt")


def assert_values(name, outputs):
    expected = VALUES[name]
    assert len(outputs) == len(expected["outputs"])
    for got, want in zip(outputs, expected["outputs"]):
        np.testing.assert_allclose(np.asarray(got, float), want, rtol=expected["rtol"], atol=expected["atol"])


@pytest.mark.parametrize("name", CASES)
def test_verdict_and_values(name):
    case, inputs = CASES[name], VALUES[name]["inputs"]
    model, raised = tk.mlir.load(CORPUS / name), tk.mlir.raise_softmax(CORPUS / name)
    for each in (model, model.raised(), tk.mlir.load(raised.text)):
        assert_values(name, each.evaluate(*inputs))
    kinds = [match.kind for match in raised.matches]
    if case["verdict"] == "keep":
        assert not kinds and raised.text == (CORPUS / name).read_text()
    elif kinds or case["verdict"] == "rewrite":
        assert [kinds.count(kind) for kind in ("softmax", "log_softmax")] == [
            int(case[k]) for k in ("softmax", "log_softmax")
        ]
        assert ";".join(str(match.axis) for match in raised.matches) == case["axes"]
        assert raised.text.count("linalg.softmax") == kinds.count("softmax")
    assert tk.mlir.raise_softmax(raised.text).text == raised.text
    if name.startswith("near_"):
        assert raised.near_misses


@pytest.mark.skipif(not MLIR_OPT and "CI" not in os.environ, reason="needs mlir-opt")
@pytest.mark.parametrize("name", [name for name in CASES if "llvm24" not in name])
def test_mlir_opt_accepts_the_rewrite_and_we_read_its_generic_form(name):
    text = tk.mlir.raise_softmax(CORPUS / name).text
    done = subprocess.run([MLIR_OPT, "--mlir-print-op-generic"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_values(name, tk.mlir.load(done.stdout).evaluate(*VALUES[name]["inputs"]))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("fuse", [True, False])
def test_load_solve_execute(name, fuse):
    model = tk.mlir.load(CORPUS / name).bind(*map(np.array, VALUES[name]["inputs"]))
    plan = tk.solve(model, "910B1", fuse=fuse)
    assert_values(name, [each.values for each in tk.execute(plan, *VALUES[name]["inputs"]).values()])
    if fuse and ("attention" in name or "sdpa" in name):
        assert any(kernel.op.name.startswith("attention") for kernel in plan.kernels.values())
