"""Every op is the same from Python, from a shell and from a table's row."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tilekit as tk
from tilekit import cli
from tilekit.kernel.formula import evaluate
from tilekit.study.formula_text import parse_formula
from tilekit.study.measurements import case_of, read_measurements
from tilekit.study.row_ops import BINARY

SHAPE, IMAGE = {"shape": (8, 64)}, {"shape": (2, 16, 8, 8)}
CALLS = {
    **dict.fromkeys(tk.ops.__all__, ("8 64", SHAPE)),
    **dict.fromkeys(BINARY, ("8x64 64", {"shape": [(8, 64), (64,)]})),
    **dict.fromkeys(("max_pool2d", "avg_pool2d"), ("2x16x8x8 3x2", IMAGE | {"kernel": (3, 2)})),
    "attention": (
        "1 2 16 32 64 --option causal=true",
        {"batch": 1, "heads": 2, "q_len": 16, "kv_len": 32, "head_dim": 64, "causal": True},
    ),
    "cast": ("8x64 --option out_dtype=fp32", SHAPE | {"out_dtype": "fp32"}),
    "concat": ("8x64 8x16", {"shapes": [(8, 64), (8, 16)]}),
    "conv1d": ("2x16x8 4x16x3", {"shape": (2, 16, 8), "weight": (4, 16, 3)}),
    "conv2d": ("2x16x8x8 4x16x3x3 --option stride=2,1", IMAGE | {"weight": (4, 16, 3, 3), "stride": (2, 1)}),
    "embedding": ("100x64 5", {"table_shape": (100, 64), "count": 5}),
    "gather": ("8x64 8x5", SHAPE | {"index_shape": (8, 5)}),
    "group_norm": ("2x16x8x8 4", IMAGE | {"groups": 4}),
    "grouped_matmul": ("3,0,5 32 64", {"rows": [3, 0, 5], "n": 32, "k": 64}),
    "matmul": ("8 16 32 --option trans_b=true", {"m": 8, "n": 16, "k": 32, "trans_b": True}),
    "pad": ("8 64 --option pads=[[0,1],[2,3]]", SHAPE | {"pads": [[0, 1], [2, 3]]}),
    "quant_matmul": ("8 16 64 --option scheme=w4a16", {"m": 8, "n": 16, "k": 64, "scheme": "w4a16"}),
    "scatter": ("100x64 5", {"cache_shape": (100, 64), "count": 5}),
    "topk": ("8 64 --option k=3", SHAPE | {"k": 3}),
    "transpose": ("8x64 1,0", SHAPE | {"perm": [1, 0]}),
}


def from_shell(line):
    return cli._op(cli._parser().parse_args(["solve", *shlex.split(line)]))


def from_row(**row):
    return case_of(read_measurements(pd.DataFrame([{"dtype": "fp16"} | row])).iloc[0].to_dict(), tk.chip("910B1")).op


@pytest.mark.parametrize("name", [name for name in CALLS if name != "fused"])
def test_an_op_by_its_arguments(name):
    line, args = CALLS[name]
    wanted = getattr(tk.ops, name)(dtype="fp16", **args).name
    assert from_shell(f"{name} {line}").name == from_row(op=name, args=json.dumps(args)).name == wanted


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("conv1d", {"shapes": "2x16x8;4x16x3"}),
        ("embedding", {"shapes": "100x64;5", "count": 7}),
        ("scatter", {"shapes": "100x64;5;5x64"}),
        ("gather", {"shapes": "8x64;8x5"}),
        ("max_pool2d", {"shapes": "2x16x8x8", "kernel": "3x2"}),
    ],
)
def test_an_op_by_the_shapes_of_its_inputs(name, columns):
    assert from_row(op=name, **columns).name == getattr(tk.ops, name)(dtype="fp16", **CALLS[name][1]).name


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CALLS if name != "fused"])
def test_the_keys_of_each_variant_come_back_as_its_time(name):
    args = CALLS[name][1]
    op = getattr(tk.ops, name)(dtype="fp16", **args)
    for variant in op.variants("910B1"):
        plan = tk.solve(op, "910B1", fix={"variant": variant})
        row = {"op": name, "dtype": "fp16", "args": json.dumps(args), **plan.tiling}
        assert tk.validate([row], chip="910B1").predicted_us.item() == pytest.approx(plan.time_us)


def test_a_formula_as_text():
    text, x, g = "exp(x - max(x)) * g", np.array([[1.0, 3.0]]), np.array([2.0, 4.0])
    inputs = {"x": [[1, 2], "fp16"], "g": [2, "fp16"]}
    for op in (
        from_shell(f"fused 1x2 2 --option 'formula={text}'"),
        from_row(op="fused", formula=text, shapes="1x2;2"),
        from_row(op="fused", args=json.dumps({"formula": text, "inputs": inputs})),
    ):
        np.testing.assert_allclose(tk.execute(tk.solve(op, "910B1"), x=x, g=g).y, np.exp(x - 3) * g, rtol=2e-3)


def test_an_epilogue_as_text():
    for op in (
        from_shell("matmul 1 2 1 --option epilogue=relu(c)"),
        from_row(op="matmul", m=1, n=2, k=1, epilogue="relu(c)"),
    ):
        assert tk.execute(tk.solve(op, "910B1"), a=[[2]], b=[[-1, 3]]).c.values.tolist() == [[0, 6]]


def test_text_means_what_numpy_means():
    x = np.linspace(-2, 2, 6, dtype="float32").reshape(2, 3)
    formula = parse_formula("np.where(x > -1, -x ** 2, 2 ** x) / (1 + abs(x).sum(axis=0)) - clip(x, -1, 0.5) % 2")
    wanted = np.where(x > -1, -(x**2), 2**x) / (1 + abs(x).sum(0)) - x.clip(-1, 0.5) % 2
    np.testing.assert_allclose(evaluate(formula, {"x": x}), wanted, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    ["open('made', 'w')", "x.__class__", "lambda x: x", "x +", "max(x, y)", "exp(x, y)", "-" * 1999 + "x", "9**9**9"],
)
def test_other_text_is_refused_and_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tk.TilekitError):
        from_row(op="fused", formula=text, shapes="8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "words"),
    [("matmul 8 8", "needs k"), ("matmul 8 8 8 8", "m, n, k"), ("conv2d 1 3 8 8", "weight"), ("fused 8", "formula")],
)
def test_the_shell_says_what_an_op_lacks(line, words, capsys):
    assert cli.main(["solve", *line.split()]) == 2 and words in capsys.readouterr().err


def test_a_problem_beyond_the_chips_memory_blames_gm(capsys):
    assert cli.main(["solve", "sort", "4096x1000000", "--dtype", "bf16"]) == 2
    refusal = capsys.readouterr().err
    assert "of GM" in refusal and "UB" not in refusal


def test_the_shell_prints_under_a_chinese_locale():
    command = [sys.executable, "-m", "tilekit.cli", "solve", "relu", "64"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "gbk"}, capture_output=True, check=True)
    assert "µs" in done.stdout.decode()


def test_the_interval_is_shown_everywhere(capsys):
    plan = tk.solve(tk.ops.softmax((8, 64), "fp16"), "910B1")
    low, high = plan.interval_us
    result = tk.validate((plan, time) for time in (tk.simulate(plan).time_us, 2 * high))
    assert (result.low_us[0], result.high_us[0]) == (low, high) and "50% lie within" in tk.methods(result)
    assert cli.main(["solve", "softmax", "8x64"]) == 0
    assert all(f"{low:.2f} to {high:.2f}" in text for text in (tk.methods(plan), capsys.readouterr().out))
