"""Bad input gets a TilekitError, and users' text stays text."""

import contextlib
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk
from tilekit.viz.report import write_report

SAVED, CORPUS = Path(__file__).with_name("saved"), Path(__file__).parents[1] / "model/corpus"
ADD = tk.ops.add((8, 64), "float16")
TAKES_A_SIZE = {
    "matmul": lambda n: tk.ops.matmul(n, 16, 16, "fp16"),
    "batch": lambda n: tk.ops.matmul(16, 16, 16, "fp16", batch=n),
    "softmax": lambda n: tk.ops.softmax((4, n), "fp16"),
    "add": lambda n: tk.ops.add((n,), "fp16"),
    "topk": lambda n: tk.ops.topk((4, 64), n, "fp16"),
    "attention": lambda n: tk.ops.attention(1, 1, n, 64, 64, "fp16"),
    "fix": lambda n: tk.solve(ADD, "910B1", fix={"tile_len": n}),
    "cores": lambda n: tk.solve(ADD, "910B1", fix={"cores": n}),
    "budget": lambda n: tk.solve(ADD, "910B1", budget={"UB": n}),
    "replace": lambda n: tk.chip("910B1").replace(ub=n),
    "replace cores": lambda n: tk.chip("910B1").replace(cube_cores=n),
    "buffer": lambda n: tk.Buffer("x", "UB", (n,), "fp16"),
    "copies": lambda n: tk.Buffer("x", "UB", 16, "fp16", copies=n),
    "layer": lambda n: tk.datasets.transformer_layer("gpt2", n),
}


@pytest.mark.parametrize("size", [0, -1, 2.5, 10**30, math.nan, math.inf, "many", [], True])
@pytest.mark.parametrize("call", TAKES_A_SIZE)
def test_a_bad_size_is_refused(call, size):
    if (call, size) in (("fix", True), ("cores", True)):  # keys may be flags, so True is 1
        size = False
    with pytest.raises(tk.TilekitError):
        TAKES_A_SIZE[call](size)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tk.solve(ADD, "910C"), "Unknown chip"),
        (lambda: tk.ops.add(4, "fp17"), "Unknown dtype"),
        (lambda: tk.solve(ADD, "910B1", fix={"tile_length": 16}), "Did you mean 'tile_len'"),
        (lambda: tk.solve(ADD, "910B1", fix={"variant": "fast"}), "Unknown variant"),
        (lambda: tk.solve(ADD, "910B1", budget={"L3": 16}), "Unknown memory"),
        (lambda: tk.solve(ADD, "910B1", budget={"UB": "1 MiB"}), "replace"),
        (lambda: tk.solve(ADD, "910B1", objective="energy"), "Unknown objective"),
        (lambda: tk.solve("910B1", ADD), "A chip is"),
        (lambda: tk.simulate(ADD), "Expected a plan"),
        (lambda: tk.ops.softmax((4, 4), "fp16", axis=2), "axis"),
        (lambda: tk.ops.add([(3, 4), (5,)], "fp16"), "broadcast"),
        (lambda: tk.execute(tk.solve(ADD, "910B1"), np.ones((8, 63)), np.ones((8, 64))), r"x1.*\(8, 64\)"),
        (lambda: tk.execute(tk.solve(ADD, "910B1"), np.ones((8, 64))), "x2"),
        (lambda: tk.timeline(tk.solve(tk.ops.exp(2**32, "fp16"), "910B1", fix={"tile_len": 16})), "limit"),
        (lambda: tk.execute(tk.solve(tk.ops.exp(2**32, "fp16"), "910B1"), np.ones(1)), "limit"),
        (lambda: tk.explore(ADD, "910B1", tile_len=range(16, 10**12)), "points"),
        (lambda: tk.sweep(dict, n=range(10**12)), "points"),
        (lambda: tk.load("absent.json"), "Cannot read"),
        (lambda: tk.load(SAVED / "chip_1.json"), "not a saved plan"),
        (lambda: tk.mlir.load("func.func @f() {" + "(" * 10**5), "nest"),
    ],
)
def test_a_refusal_names_its_cause(call, words):
    with pytest.raises(tk.TilekitError, match=words):
        call()


def solved_chip(path):
    return tk.solve(ADD, tk.chip(path))


def used_plan(path):
    plan = tk.load(path)
    return repr(plan), tk.simulate(plan), tk.timeline(plan)


def raised_and_loaded(path):
    return tk.mlir.raise_softmax(path), tk.mlir.load(path)


SAMPLES = Path(__file__).with_name("samples")
READERS = {
    SAVED / "plan_1.json": used_plan,
    SAVED / "model_plan_1.json": used_plan,
    SAVED / "chip_1.json": solved_chip,
    SAMPLES / "platform.ini": solved_chip,
    SAMPLES / "measurements.csv": lambda path: tk.validate(path, chip="910B1"),
    SAMPLES / "profile.csv": lambda path: tk.rank_profile(path, "910B1"),
    SAMPLES / "tiling.log": lambda path: tk.ascendc.TCubeTiling.from_log(path.read_text()),
    CORPUS / "torch_softmax_r2.mlir": raised_and_loaded,
    CORPUS / "torch_softmax_generic_form.mlir": raised_and_loaded,
}
ODD = ["", "0", "-1", "2.5", "1e999", "9" * 30, "null", "[]", "{}", '"x"', "?", "(", "\n", "é"]


@pytest.mark.parametrize("examples", [25, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sample", READERS, ids=lambda path: path.name)
def test_a_damaged_file_is_read_or_refused(sample, examples, tmp_path):
    text, path = sample.read_text(encoding="utf-8"), tmp_path / sample.name
    tokens = [found.span() for found in re.finditer(r'"[^"\n]*"|[\w.]+|\S', text)]
    assert READERS[sample](sample) is not None

    @settings(max_examples=examples)
    @given(st.randoms(use_true_random=True))
    def check(random):
        (start, end), other = random.choice(tokens), slice(*random.choice(tokens))
        rest = "" if random.random() < 0.1 else random.choice([random.choice(ODD), text[other]]) + text[end:]
        path.write_text(text[:start] + rest, encoding="utf-8")
        with contextlib.suppress(tk.TilekitError):
            READERS[sample](path)

    check()


@pytest.mark.parametrize(
    ("old", "new"),
    [('"L0C>GM"', '"x"'), ('"lanes": 1', '"lanes": null'), ('"unit": "cube"', '"unit": 0'), ('"load_a_l1"', "[]")],
)
def test_a_plan_that_could_not_be_used_is_refused_on_loading(old, new, tmp_path):
    (tmp_path / "plan.json").write_text((SAVED / "plan_1.json").read_text().replace(old, new))
    with pytest.raises(tk.TilekitError, match="damaged"):
        tk.load(tmp_path / "plan.json")


@pytest.mark.parametrize("name", ["plan_1.json", "plan_2.json", "model_plan_1.json", "model_plan_2.json"])
@pytest.mark.parametrize(("old", "new"), [("output", "input"), ("output", "x"), ("input", "x")])
def test_a_plan_with_no_output_or_an_unknown_role_is_refused(name, old, new, tmp_path):
    (tmp_path / name).write_text(re.sub(f'"role": ?"{old}"', f'"role": "{new}"', (SAVED / name).read_text()))
    with pytest.raises(tk.TilekitError, match="needs an output"):
        tk.load(tmp_path / name)


def test_a_name_stays_text(tmp_path):
    name = "=1+1<script>alert(1)</script>"

    def describe(k):
        x, y = k.input(name, 64, "fp16"), k.output("y", 64, "fp16")
        with k.deal((64, k.param("tile", 64, multiple=16))) as (part,):
            k.copy(k.vector(k.copy(x[part], "UB") * 2, name=name), y[part])

    op, chip = tk.Op(name, describe), tk.chip("910B1").replace(name=name)
    plan, report = tk.solve(op, chip), tk.fit([tk.Buffer(name, "UB", 10**6, "fp16")], chip)
    result = tk.sweep(lambda chip, ub: tk.solve(op, chip, budget={"UB": ub}), chip=[chip, "950PR"], ub=[1, 4096])
    pages = [each._repr_html_() for each in (op, chip, plan, report)]
    assert all("&lt;script&gt;" in page and "<script>alert" not in page for page in pages)
    write_report(plan, tmp_path / "report.html")
    assert "<script>alert" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    kinds = "graph", "buffers", "memory_map", "timeline", "roofline", "breakdown"
    drawn = [getattr(tk.plot, kind)(plan) for kind in kinds]
    drawn += [tk.plot.split(plan), tk.plot.curve(result, "ub", "time_us"), tk.plot.speedup({name: 2}, {name: 1})]
    assert not any("<script>" in json.dumps(json.loads(figure.to_json())) for figure in drawn)
    tk.plot.save(drawn[-2], tmp_path / "curve.html", data=True)
    for table in (tk.save_csv(result, tmp_path / "sweep.csv"), tmp_path / "curve.csv"):
        text = table.read_text(encoding="utf-8")
        assert "'=1+1" in text and not re.search(r'(^|,)"?=', text, re.M)
