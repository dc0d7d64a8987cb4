"""Exported kernels against NumPy, in Triton-Ascend's CPU interpreter, and through its compiler's front end."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tilekit as tk
from tilekit.kernel.formula import OPERATIONS, apply
from tilekit.lowering.program import programs

from export import interpreter
from export.own_ops import OWN_OPS
from export.random_ops import random_op
from problems import CHIPS, FAMILIES, TOLERANCE, Problem, noise, random_plan, softmax

pytestmark = [pytest.mark.triton, pytest.mark.skipif(not find_spec("triton"), reason="run it with .ci/triton")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Keeps the modules that the tests run. Afterwards, each must get through the compiler's front end too."""
    yield (kept := tmp_path_factory.mktemp("modules"))
    # Its front end takes fp8 only on a machine with a 950.
    modules = [path for path in sorted(kept.glob("*.py")) if "tl.float8" not in path.read_text(encoding="utf-8")]
    compiling = {name: text for name, text in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("front_end.py"), *modules]
    assert subprocess.run(command, env=compiling, stdout=subprocess.PIPE, text=True, check=True).stdout == ""


def check_random_tilings(family, examples, folder):
    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        problem = data.draw(FAMILIES[family](most=70))
        assume("scheme=mx" not in problem.op.name)
        plan = random_plan(data, problem.op, data.draw(CHIPS))
        assume(sum(program.stage_runs().sum() for program in plan._programs) < 1500)
        interpreter.assert_computes(plan, problem, folder)

    check()


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "sort"])
@pytest.mark.parametrize("examples", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_random_ops_under_random_tilings(family, examples, folder):
    check_random_tilings(family, examples, folder)


@pytest.mark.parametrize("name", OWN_OPS)
def test_users_own_ops(name, folder):
    problem = OWN_OPS[name]
    for plan in tk.solve(problem.op, "910B1", best=6)[::2]:
        interpreter.assert_computes(plan, problem, folder)


@pytest.mark.parametrize("seeds", [range(60, 90), pytest.param(range(90, 600), marks=pytest.mark.slow)], ids=str)
def test_random_descriptions_compute_what_they_execute(seeds, folder):
    for op, (m, n) in map(random_op, seeds):
        plan, inputs = tk.solve(op, "910B1"), {"x": noise((m, n), "float32"), "w": noise((n, n), "float32", 1)}
        outputs = [each.values for each in tk.execute(plan, **inputs).values()]
        interpreter.assert_computes(plan, Problem(op, inputs, outputs, 1e-4), folder)


def gelu(x):
    return x / (1 + np.exp(-1.702 * x))


@pytest.mark.parametrize(
    "variant",
    ["via_gm", "split_k", "deterministic_split_k", "single_core_split_k", "nd2nz", "nd2nz_deterministic_split_k"],
)
def test_each_variant_of_a_matmul_with_an_epilogue(variant, folder):
    inputs = {"a": noise((50, 200), "bfloat16"), "b": noise((200, 70), "bfloat16", 1)}
    inputs |= {"bias": noise(70, "float32", 2), "skip": noise((50, 70), "float16", 3)}
    a, b, bias, skip = (each.astype(float) for each in inputs.values())
    more = {"epilogue": lambda c, skip: gelu(c) + skip, "epilogue_inputs": {"skip": ((50, 70), "float16")}}
    op, fix = tk.ops.matmul(50, 70, 200, "bfloat16", bias=True, **more), {"variant": variant, "stagger": 1}
    fix |= {"base_k": 16, "step_ka": 1, "step_kb": 2, "tile_rows": 2} if variant == "via_gm" else {}
    fix |= {"single_k": 48} if "split" in variant else {}
    problem = Problem(op, inputs, [gelu(a @ b + bias) + skip], TOLERANCE["bfloat16"])
    interpreter.assert_computes(tk.solve(op, "910B2", fix=fix), problem, folder)


@pytest.mark.parametrize("fix", [{"variant": "whole_row", "tile_rows": 3}, {"variant": "online", "tile_cols": 48}])
def test_softmax_of_rows_with_masked_and_huge_values(fix, folder):
    x = noise((7, 100), "float32") * 300
    x[1, :60], x[2] = -np.inf, -3e4
    problem = Problem(tk.ops.softmax(x.shape, "float32"), {"x": x}, [softmax(x.astype(float))], TOLERANCE["float32"])
    interpreter.assert_computes(tk.solve(problem.op, "910B1", fix=fix), problem, folder)


SAMPLES = {
    "float32": [-np.inf, -7.5, -2.5, -1, -1e-6, 0, 1e-6, 0.3, 0.5, 1, 2, 3, 20, np.inf, np.nan],
    "int32": [-9, -2, -1, 0, 1, 2, 3, 7],
    "bool": [False, True],
}


def operands_for(name, dtype):
    """All pairs of samples, but for those where a device's result is not defined."""
    x, y = (each.ravel().astype(dtype) for each in np.meshgrid(SAMPLES[dtype], SAMPLES[dtype]))
    defined = np.ones(len(x), bool)
    if name in ("floor_divide", "remainder"):
        defined = (y != 0) & (np.abs(x) < 99) & (np.abs(y) < 99) & (np.abs(x) != np.float32(1e-6)) & (y * 2.0 % 1 == 0)
    elif dtype != "float32":
        defined = x != 0 if name == "reciprocal" else y >= 0 if name == "power" or "shift" in name else defined
    count = {"where": 3, "erf": 1}.get(name) or OPERATIONS[name].nin
    return dict(zip("abc"[:count], (x[defined], y[defined], x[defined][::-1])))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "int32", pytest.param("bool", marks=pytest.mark.slow)])
def test_every_function_of_a_formula_has_numpys_meaning(dtype, folder):
    tried = 0
    for name, function in OPERATIONS.items():
        operands = operands_for(name, dtype)
        try:
            wanted = function(*operands.values())
            described = dict.fromkeys(operands, (len(wanted), dtype))
            result = "float32" if wanted.dtype.kind == "f" else wanted.dtype.name
            plan = tk.solve(tk.ops.fused(lambda *args, op=name: apply(op, *args), described, out_dtype=result), "950PR")
        except (TypeError, tk.TilekitError):  # NumPy or the chip has no such function of this dtype
            continue
        (got,), tried = interpreter.results(plan, operands, folder), tried + 1
        relative = 2e-3 if wanted.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(got, wanted.astype(float), rtol=relative, atol=1e-12, err_msg=name)
    assert tried > 25


@pytest.mark.parametrize("kind", ["max", "min", "sum", "argmax"])
@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_a_tail_takes_no_part_in_a_reduction(kind, dtype, folder):
    x = (np.abs(noise((5, 50), dtype)) + 1) * np.array([[-1], [1], [-1], [1], [0]], dtype)
    x[3, 41] = np.nan if dtype == "float16" else 7
    op = tk.ops.argmax(x.shape, dtype) if kind == "argmax" else tk.ops.reduce(x.shape, dtype, kind=kind)
    problem = Problem(op, {"x": x}, [getattr(x.astype(float), kind)(1)], TOLERANCE.get(dtype, 0))
    interpreter.assert_computes(tk.solve(op, "910B1", fix={"variant": "online", "tile_cols": 16}), problem, folder)


@pytest.mark.parametrize("length", [1, 9])
def test_a_gather_of_one_element(length, folder):
    x = noise(length, "float32")
    problem = Problem(tk.ops.gather(length, 1, "float32"), {"x": x, "indices": [length - 1]}, [x[-1:]], 0)
    interpreter.assert_computes(tk.solve(problem.op, "910B1", fix={"variant": "online"}), problem, folder)


def test_negative_indices_count_from_the_end(folder):
    table, rows = noise((9, 20), "float32"), np.array([-1, 3, -9, 0, -4])
    for op, fix, inputs, wanted in [
        (tk.ops.embedding((9, 20), 5, "float32"), {}, {"table": table, "indices": rows}, table[rows]),
        (tk.ops.gather(20, 5, "float32"), {"variant": "whole_row"}, {"x": table[0], "indices": rows}, table[0, rows]),
    ]:
        interpreter.assert_computes(tk.solve(op, "910B1", fix=fix), Problem(op, inputs, [wanted], 0), folder)


GRIDS = [((14, 2), (24, 8)), ((15, 2), (29, 8)), ((5, 2), (61, 8)), (([5, 0, 9, 2], 2), (29, 8)), ((6, 2), (96, 8))]


@pytest.mark.parametrize("swizzle", ["row", "column", "banded", "diagonal"])
@pytest.mark.parametrize("axes", GRIDS, ids=str)
def test_each_program_takes_the_plans_jobs_in_the_plans_order(swizzle, axes, folder):
    shape = (np.sum(axes[0][0]).item(), axes[1][0])

    def describe(k):
        x, y = k.input("x", shape, "float32"), k.output("y", shape, "float32")
        with k.deal(*axes, band=(0, 3), swizzle=swizzle) as spans:
            tile = k.copy(x[spans], "UB")
            if axes == GRIDS[-1]:  # each row of tiles has its own amount of work
                with k.loop(tk.Span(0, spans[0].start + 1, 6), 1):
                    k.vector(tile + 1, tile)
            k.copy(tile, y[spans])

    plan = tk.solve(tk.Op("copy", describe), "910B1", fix={"cores": 5})
    (program,) = programs(plan._kernel, plan._setting.values(plan._kernel) | plan._numbers)
    corner = tk.kernel.expr.function(sum(a * b for a, b in zip(program.stages[-1].writes[0].start, (shape[1], 1))))
    dealt = [(core, corner(program.values)) for core in range(5) for _ in program.jobs(core)]
    module = interpreter.imported(tk.export(plan, "triton"), folder)
    with interpreter.watched() as stores:
        y = module.run(interpreter.as_tensor(np.ones(shape), "float32"))
    assert [(core, (address - y.data_ptr()) // 4) for core, address in stores] == dealt


def test_names_from_users_stay_text(folder):
    names = ["lambda", "tl", 'x"); import os #\n', "输入", "x_ptr", "x", "job", "offs_row", "range", "checked"]

    def describe(k):
        inputs, y = [k.input(name, (3, 9), "float32") for name in names], k.output("run", (3, 9), "float32")
        with k.deal((3, k.param("行", [2]))) as (rows,):
            k.copy(k.vector(sum(k.copy(x[rows], "UB") * n for n, x in enumerate(inputs)), name="tl\nassert 0"), y[rows])

    op = tk.Op('coding: utf-7 """\nraise SystemExit \\', describe)
    inputs = {name: noise((3, 9), "float32", seed) for seed, name in enumerate(names)}
    problem = Problem(op, inputs, [sum(n * x for n, x in enumerate(inputs.values()))], TOLERANCE["float32"])
    interpreter.assert_computes(tk.solve(op, "910B1"), problem, folder)


def test_run_refuses_a_tensor_that_the_kernel_was_not_made_for(folder):
    run = interpreter.imported(tk.export(tk.solve(tk.ops.relu((4, 6), "float16"), "910B1"), "triton"), folder).run
    x = interpreter.as_tensor(noise((6, 4), "float16"), "float16")
    for wrong in (x, x.T.float(), x.T.numpy()):
        with pytest.raises(ValueError, match=r"x must be a torch.float16 tensor of shape \(4, 6\)"):
            run(wrong)
    assert run(x.T).equal(x.T.relu())


OWN_KERNEL = """
import triton.language as tl

@triton.jit
def doubled(x_ptr, y_ptr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + places, 2 * tl.load(x_ptr + places, mask=places < 5000), mask=places < 5000)
"""


def test_a_short_list_drives_a_users_kernel_and_ours(tmp_path, monkeypatch):
    plans, x = tk.solve(tk.ops.relu(5000, "float32"), "910B1", best=3), noise(5000, "float32")
    source, given = (
        tk.export(plans, "triton_configs", parameters={"BLOCK": "tile_len"}),
        interpreter.as_tensor(x, "float32"),
    )
    own = interpreter.imported(source + OWN_KERNEL, tmp_path)
    assert {config.kwargs["BLOCK"] for config in own.CONFIGS} == {plan.tiling["tile_len"] for plan in plans}
    for config in own.CONFIGS:
        own.doubled[(-(-5000 // config.kwargs["BLOCK"]),)](given, y := given * 0, **config.kwargs)
        assert y.equal(2 * given)

    ours = interpreter.imported(tk.export(plans, "triton"), tmp_path)
    assert all(run(given).equal(given.relu()) for run in (ours.run, ours.run_1, ours.run_2, ours.run_3))

    def timed(call):
        if call.func is ours.run_1:
            raise ours.triton.TritonError("UB overflow")
        return 1 if call.func is ours.run_3 else 2

    monkeypatch.setattr(ours, "INTERPRETED", False)
    monkeypatch.setattr(ours.triton.testing, "do_bench", timed)
    with pytest.warns(UserWarning, match="run_1 is left out"):
        assert ours.run(given).equal(given.relu()) and list(ours.FASTEST.values()) == [ours.run_3]


def test_production_sizes_get_through_the_compilers_front_end(folder):
    experts = tk.ops.grouped_matmul([3, 0, 40, 9] * 64, 2048, 7168, "bfloat16")
    decode = tk.ops.attention(4, 32, 1, 4000, 128, "bfloat16", kv_heads=8)
    for number, op in enumerate([experts, decode, tk.ops.matmul(999, 4096, 4096, "float32", hf32=True)]):
        (folder / f"large_{number}.py").write_text(source := tk.export(tk.solve(op, "910B2"), "triton"))
        assert ("tl.int64" in source) == (op is experts)  # whose weights have over 2**31 elements
