"""What can be said of Triton source without running it."""

import ast
import dataclasses
import re

import pytest

import tilekit as tk
from tilekit import cli

from export.own_ops import OWN_OPS

TILE = {"variant": "direct", "single_m": 128, "single_n": 256, "base_m": 128, "base_n": 256, "base_k": 64}
TILE |= {"step_ka": 4, "step_kb": 4, "db_l0c": 1, "schedule": "matmul_v3"}


def header(source):
    return " ".join(line[2:] for line in source.splitlines() if line.startswith("# "))


def test_a_matmul_has_the_plans_blocks_and_says_what_the_compiler_decides():
    plan = tk.solve(tk.ops.matmul(1000, 1024, 2048, "float16"), "910B2", fix=TILE)
    source = tk.export(plan, "triton")
    kept, decided = re.search(r"keep: (.*?)\. .* itself.*?: (.*?)\. ", header(source)).groups()
    assert all(f"{key}=" in kept for key in ("base_m", "step_ka", "cores", "swizzle"))
    assert all(f"{key}=" in decided for key in ("base_k", "depth_a1", "db_l0c", "preload"))
    assert f"{plan.time_us:,.2f} us predicted" in header(source) and "prediction is for the plan" in header(source)
    assert "tl.zeros((128, 256), tl.float32)" in source and "range(0, 2048, 256)" in source
    assert "mask_m" in source and "mask_n" not in source and f"[({plan.tiling['cores']},)]" in source


def test_attention_in_strips_keeps_its_tiles_out_of_gm():
    fix = {"variant": "via_gm", "tile_q": 64, "tile_rows": 16, "tile_kv": 256, "base_n": 32, "load_kv": 64}
    source = tk.export(tk.solve(tk.ops.attention(1, 2, 200, 600, 64, "float16", mask=True), "910B2", fix=fix), "triton")
    assert (source.count("tl.dot("), source.count("tl.store("), source.count("    for ")) == (2, 1, 2)
    assert '"tile_mix_vector_loop": 4' in source and max(map(len, source.splitlines())) <= 120


def test_a_saved_plan_of_a_users_op_exports_from_the_shell(tmp_path, capsys):
    plan = tk.solve(OWN_OPS["recurrence"].op, "910B1")
    assert cli.main(["export", "triton", str(plan.save(tmp_path / "plan.json"))]) == 0
    assert capsys.readouterr().out == tk.export(plan, "triton")


@dataclasses.dataclass(frozen=True)
class Reverse(tk.Primitive):
    def cycles(self, stage):
        return 1


def reverse(k):
    x, y = k.input("x", 8, "int32"), k.output("y", 8, "int32")
    with k.deal((1, 1)):
        k.stage(Reverse(), [k.copy(x, "UB")], [result := k.buffer("result", "UB", 8, "int32")], name="turn")
        k.copy(result, y)


@pytest.mark.parametrize(
    ("op", "chip", "cause"),
    [
        (tk.ops.sort(64, "float32"), "910B1", "Stage '.*sort.*' cannot be written in Triton"),
        (tk.Op("reverse", reverse), "910B1", "Stage 'turn' .* Reverse"),
        (tk.ops.quant_matmul(16, 16, 64, "float16", scheme="mxfp8"), "950PR", "Stage 'mmad' .* float8_e8m0"),
        (tk.ops.exp(2**31, "float16"), "910B1", "Stage '.*' walks an axis"),
    ],
    ids=str,
)
def test_what_triton_cannot_say_is_refused_by_stage(op, chip, cause):
    with pytest.raises(tk.TilekitError, match=cause):
        tk.export(tk.solve(op, chip), "triton")


def configs(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call) and node.args]
    given = [call.args[0] for call in calls if ast.unparse(call.func) == "triton.Config"]
    return [{key.value: size.value for key, size in zip(each.keys, each.values) if key} for each in given]


def test_a_short_list_has_each_configuration_once_in_the_users_names(tmp_path, capsys):
    op = tk.ops.matmul(1000, 1024, 2048, "float16")
    plans = [tk.solve(op, "910B2", fix=TILE | more) for more in ({}, {"const_tiling": 0}, {"step_ka": 2})]
    names = {"BLOCK_M": "base_m", "BLOCK_K": "base_k * step_ka"}
    source = tk.export(plans, "triton_configs", parameters=names)
    assert configs(source) == [{"BLOCK_M": 128, "BLOCK_K": 256}, {"BLOCK_M": 128, "BLOCK_K": 128}]
    assert configs(tk.export(plans[2], "triton_configs"))[0]["STEP_KA"] == 2
    saved = [str(plan.save(tmp_path / f"{number}.json")) for number, plan in enumerate(plans)]
    assert cli.main(["export", "triton_configs", *saved, "--parameter", *map("=".join, names.items())]) == 0
    assert capsys.readouterr().out == source
    for given, target, parameters, cause in [
        (plans, "triton_configs", {"BLOCK_M": "basem"}, "Did you mean 'base_m'"),
        (plans, "triton_configs", {'M": exit(), "': "base_m"}, "maps a kernel's parameter"),
        (plans, "triton_configs", ["base_m"], "says which key"),
        (plans, "triton", names, "Only the target triton_configs"),
        ([plans[0], tk.solve(tk.ops.exp(8, "float16"), "910B2")], "triton", None, "Export them apart"),
    ]:
        with pytest.raises(tk.TilekitError, match=cause):
            tk.export(given, target, parameters=parameters)
