"""A sweep's cache saves searches, and never changes an answer."""

import json
import os
import signal
import subprocess
import sys
import types

import numpy as np
import pytest
import xarray as xr

import tilekit as tk


@pytest.fixture
def searches(monkeypatch):
    """The solves that have no pinned keys."""
    made, solve = [], tk.api._solve

    def counted(subject, setting, fix, *args, **options):
        made.extend([] if fix else [subject])
        return solve(subject, setting, fix, *args, **options)

    monkeypatch.setattr(tk.api, "_solve", counted)
    return made


def test_an_edited_chip_file_is_seen_and_so_is_one_that_was_missing(tmp_path):
    path = str(tmp_path / "mine.json")

    def point(rows):
        return tk.solve(tk.ops.gelu((rows, 4096), "fp16"), path)

    assert not tk.sweep(point, cache=tmp_path / "points", rows=[4096]).feasible.item()
    for rate in (1600, 400):
        tk.chip("910B1").replace(hbm_gb_s=rate, name="mine").save(path)
        assert tk.sweep(point, cache=tmp_path / "points", rows=[4096]).time_us.item() == point(4096).time_us


def test_an_edited_module_is_seen(tmp_path, monkeypatch):
    def point(rows):
        import my_settings

        return tk.solve(tk.ops.gelu((rows, 4096), my_settings.dtype), "910B1")

    for dtype in ("fp16", "fp32"):
        monkeypatch.setitem(sys.modules, "my_settings", types.SimpleNamespace(dtype=dtype))
        assert tk.sweep(point, cache=tmp_path, rows=[4096]).time_us.item() == point(4096).time_us


def test_each_thing_that_a_solve_depends_on_has_its_own_entry(tmp_path):
    def mine(formula):
        def describe(k):
            x, y = k.input("x", (512, 256), "float32"), k.output("y", (512, 256), "float32")
            with k.deal((512, k.param("rows", 512))) as (rows,):
                k.copy(k.vector(formula(k.copy(x[rows], "UB"))), y[rows])

        return tk.Op("mine", describe)

    op, model = mine(lambda x: x + 1), tk.trace(lambda x: np.exp(x) + x, tk.Tensor(4096, "float32"))
    questions = [
        (op, {}),
        (mine(lambda x: np.exp(x) / x), {}),
        (op, {"fix": {"rows": np.int64(1)}}),
        (op, {"budget": {"UB": 4096}}),
        (op, {"l2_state": "warm"}),
        (op, {"objective": "memory"}),
        (op, {"method": "greedy"}),
        (model, {}),
        (model, {"fuse": False}),
    ]

    def point(n):
        return tk.solve(questions[n][0], "910B1", **questions[n][1])

    fresh = tk.sweep(point, n=range(len(questions)))
    for _ in range(2):
        xr.testing.assert_identical(tk.sweep(point, cache=tmp_path, n=range(len(questions))), fresh)
    assert fresh.feasible.all() and len(list(tmp_path.glob("*.json"))) == len(questions)


def test_a_users_search_method_is_never_kept(tmp_path):
    tiling = tk.solve(tk.ops.exp(4096, "fp16"), "910B1").tiling
    for length in (64, 128):
        method = lambda space: {**tiling, "tile_len": length}  # noqa: B023, E731
        point = lambda n: tk.solve(tk.ops.exp(n, "fp16"), "910B1", method=method)  # noqa: B023, E731
        assert tk.sweep(point, cache=tmp_path, n=[4096]).tile_len.item() == length


def test_a_kept_plan_is_not_searched_for_again_and_holds_whole_ops(tmp_path, searches):
    op, model = tk.ops.softmax((8, 64), "fp16"), tk.trace(lambda x: np.exp(x) / np.exp(x).sum(), tk.Tensor(64, "fp16"))

    def point(n):
        (kernel,) = tk.solve(model, "910B1").kernels.values()
        return {"op": len(tk.solve(op, "910B1").op.variants("910B1")), "kernel": len(kernel.op.variants("910B1"))}

    first, second = (tk.sweep(point, cache=tmp_path, n=[0]) for _ in range(2))
    assert first.identical(second) and second.kernel.item() > 1 and searches == [model, op]


def solved_and_kept(model, folder):
    plans = []
    for _ in range(2):
        result = tk.sweep(lambda n: plans.append(tk.solve(model, "910B1")) or plans[-1], cache=folder, n=[0])
        assert result.reason.item() == ""
    return plans


@pytest.mark.parametrize("step", [{"tokens": 16}, {"tokens": 1, "context": 64, "batch": 4}])
def test_a_kept_plan_of_a_model_reads_the_same_views(step, tmp_path, searches):
    """A search numbers the views that its kernels read in another order than a replay of its result does."""
    sizes = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 2}
    model = tk.llm({"model_type": "llama", "num_hidden_layers": 2, **sizes}, **step)
    solved, kept = solved_and_kept(model, tmp_path)
    assert searches == [model] and kept == solved


def test_a_kept_plan_has_its_models_weights(tmp_path):
    x, weight = np.random.default_rng(0).normal(size=(2, 32, 32)).astype("float32")
    _, kept = solved_and_kept(tk.trace(lambda x: x @ weight, x), tmp_path)
    np.testing.assert_allclose(tk.execute(kept, x).y, x @ weight, atol=1e-4)


@pytest.mark.parametrize("damage", ["empty", "no keys", "a changed digit", "another's"])
def test_a_damaged_entry_is_solved_again(damage, tmp_path):
    def point(n):
        return tk.solve(tk.ops.exp(n, "fp16"), "910B1")

    right = tk.sweep(point, cache=tmp_path, n=[64, 2**16])
    entry, other = tmp_path.glob("*.json")
    record = json.loads(entry.read_text())
    texts = {
        "empty": "",
        "no keys": json.dumps({key: record[key] for key in ("format", "version")}),
        "a changed digit": json.dumps(record | {"tiling": record["tiling"] | {"tile_len": 16}}),
        "another's": other.read_text(),
    }
    entry.write_text(texts[damage])
    xr.testing.assert_identical(tk.sweep(point, cache=tmp_path, n=[64, 2**16]), right)
    assert json.loads(entry.read_text()) == record


def test_a_cache_that_cannot_be_written_fails_no_point(tmp_path):
    def point(n):
        (tmp_path / "cache").rmdir()
        (tmp_path / "cache").touch()
        return tk.solve(tk.ops.exp(n, "fp16"), "910B1")

    with pytest.warns(UserWarning, match="cannot fill its cache"):
        assert tk.sweep(point, cache=tmp_path / "cache", n=[64]).feasible.item()


SCRIPT = """
import os, signal, sys
import tilekit as tk

def point(n):
    if n == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return tk.solve(tk.ops.softmax((n, 500), "float16"), "910B1")

print(int(tk.sweep(point, cache="cache", n=[1, 2, 3]).feasible.sum()))
"""


def test_a_killed_sweep_resumes_in_another_process(tmp_path):
    def run(kill_at):
        command, seed = [sys.executable, "-c", SCRIPT, kill_at], {"PYTHONHASHSEED": kill_at}
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | seed, capture_output=True, text=True)
        return done.returncode, done.stdout, {(each, each.stat().st_ino) for each in tmp_path.glob("cache/*.json")}

    (code, _, kept), (_, printed, finished) = run("3"), run("9")
    assert (code, printed, len(kept), len(finished)) == (-signal.SIGKILL, "3\n", 2, 3) and kept < finished
