"""CATLASS configurations and op_host tiling functions."""

import os
import re
import shutil

import pytest

import tilekit as tk
from tilekit import ascendc, cli
from tilekit.ascendc import Case, Outcome, TCubeTiling
from tilekit.export.comments import comment

compiled = pytest.mark.skipif(not shutil.which("g++") and "CI" not in os.environ, reason="needs a C++ compiler")
pytestmark = pytest.mark.filterwarnings("ignore:.*(cannot keep|no field for|would not give|fills L1)")
USUAL = {"single_m": 128, "single_n": 256, "base_m": 128, "base_n": 256, "base_k": 64, "step_ka": 4, "step_kb": 4}
USUAL |= {"depth_a1": 8, "depth_b1": 8, "db_l0a": 2, "db_l0b": 2, "db_l0c": 1, "schedule": "matmul_v3"}


def aliases(source):
    return dict(re.findall(r"^(?:using|constexpr uint32_t) (\w+) = (.*);", source, re.M))


@pytest.mark.filterwarnings("error")
def test_the_usual_catlass_tiling_is_exported_as_it_is():
    plan = tk.solve(tk.ops.matmul(1536, 1024, 1024, "bfloat16", trans_b=True), "910B1", fix=USUAL | {"l2_split": 4})
    source = tk.export(plan, "catlass")
    assert f"{plan.time_us:,.2f} us predicted" in source
    assert aliases(source).items() >= {
        ("L1TileShape", "GemmShape<128, 256, 256>"),
        ("L0TileShape", "GemmShape<128, 256, 64>"),
        ("DispatchPolicy", "Gemm::MmadAtlasA2Preload<true, false>"),
        ("BType", "Gemm::GemmType<bfloat16_t, layout::ColumnMajor>"),
        ("BlockScheduler", "Gemm::Block::GemmIdentityBlockSwizzle<3, 0>"),
    }


@pytest.mark.parametrize(
    ("op", "size", "fix"),
    [
        (tk.ops.matmul(300, 500, 700, "int8", bias=True), 1, {"base_m": 48, "base_n": 80}),
        (tk.ops.matmul(16, 64, 32768, "float16"), 2, {"variant": "split_k", "base_n": 64, "base_k": 512}),
        (tk.ops.matmul(2000, 900, 1000, "float32"), 4, {"schedule": "one_block_per_core", "depth_a1": 1}),
    ],
    ids=str,
)
def test_any_other_is_brought_within_catlasss_own_assertions(op, size, fix):
    with pytest.warns(UserWarning, match="CATLASS cannot keep"):
        found = aliases(tk.export(tk.solve(op, "910B1", fix={"variant": "direct"} | fix), "catlass"))
    (m, n, k1), (m0, n0, k0) = (map(int, re.findall(r"\d+", found[f"{level}TileShape"])) for level in ("L1", "L0"))
    assert (m, n) == (m0, n0) and k1 % k0 == 0 and all(side * size % 32 == 0 for side in (m, n, k0))
    assert 2 * size * k1 * (m + n) <= 512 * 1024 and 2 * size * k0 * max(m, n) <= 65536 and 4 * m * n <= 131072
    assert ("<false" in found["DispatchPolicy"]) == (size == 1)
    assert ("Splitk" in found["BlockScheduler"]) == ("SPLITK_FACTOR" in found) == ("variant" in fix)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fix", "policy", "swizzle"),
    [
        ({"preload": 0, "swizzle": "row"}, "Pingpong<true>", "<1, 0>"),
        ({"stagger": 1, "swizzle": "column"}, "Preload<true, true>", "<1, 1>"),
        ({"unit_flag": 0, "l2_split": 2}, "Preload<false, false>", "<6, 0>"),
    ],
)
def test_preloading_staggering_and_the_swizzle_reach_catlass(fix, policy, swizzle):
    found = aliases(
        tk.export(tk.solve(tk.ops.matmul(1536, 1024, 1024, "float16"), "910B1", fix=USUAL | fix), "catlass")
    )
    assert found["DispatchPolicy"].endswith(policy) and found["BlockScheduler"].endswith(swizzle)


@pytest.mark.parametrize(
    ("fix", "lost", "factor"),
    [
        ({"variant": "deterministic_split_k", "k_parts": 5, "stagger": 1}, "stagger=1", "5"),
        ({"variant": "split_k", "single_k": 4096}, "variant=split_k", "5"),
        ({"variant": "single_core_split_k"}, "variant=single_core_split_k", None),
        ({"variant": "nd2nz", "swizzle": "diagonal"}, "variant=nd2nz.*swizzle=diagonal", None),
    ],
)
def test_each_variant_becomes_a_kernel_that_the_vendor_has(fix, lost, factor):
    plan = tk.solve(tk.ops.matmul(64, 200, 20480, "float16"), "910B1", fix=fix)
    with pytest.warns(UserWarning, match=lost):
        assert aliases(tk.export(plan, "catlass")).get("SPLITK_FACTOR") == factor
    assert "None" not in tk.export(plan, "op_host")


def tiling_function(folder, plans):
    (folder / "matmul_custom.cpp").write_text(tk.export(plans, "op_host"))
    registry = ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(folder)
    return registry.GetTilingFunc("MatmulCustom")


@compiled
@pytest.mark.cpp
@pytest.mark.parametrize(
    ("chip", "dtype", "options"),
    [
        ("910B1", "float16", {}),
        ("310P3", "float16", {"bias": True, "trans_b": True}),
        ("950PR", "int8", {"bias": True, "trans_a": True}),
        ("910B3", "float32", {"b_layout": "NZ"}),
    ],
)
def test_op_host_gives_our_answers_and_a_legal_fallback(chip, dtype, options, tmp_path):
    def case(m, n, k):
        a, b = (m, k)[:: -1 if "trans_a" in options else 1], (k, n)[:: -1 if "trans_b" in options else 1]
        return Case([(a, dtype), (b, dtype, options.get("b_layout", "ND")), *[((n,), None)] * ("bias" in options)])

    listed, others = [(2048, 2048, 2048), (16, 32, 8192), (48, 80, 96)], [(1, 1, 1), (130, 1001, 70), (49, 80, 96)]
    plans = [tk.solve(tk.ops.matmul(*shape, dtype, **options), chip) for shape in listed[::2]]
    splits = {} if "bias" in options else {"variant": "split_k"}
    plans.insert(1, tk.solve(tk.ops.matmul(*listed[1], dtype, **options), chip, fix=splits))
    func, saved = tiling_function(tmp_path, plans), []
    checks = [Outcome.matmul_plan, lambda outcome: saved.append(TCubeTiling.from_bytes(outcome.data))]
    found = ascendc.commission(func, chip, [case(*shape) for shape in listed[1:] + others], checks)
    assert found.ok.all() and found.executed.all(), found.problem.values
    assert ascendc.commission(func, chip, [case(*listed[0])], checks[1]).ok.all()
    for plan, tiling in zip(plans, [saved[-1], *saved]):
        if plan.tiling["variant"] in ("via_ub" if chip == "310P3" else "direct", *splits.values()):
            assert tiling == TCubeTiling.from_plan(plan)
    assert found.tiling_key.values.tolist() == [bool(splits), 0, 0, 0, 0]
    assert (found.block_dim == found["cubeTilingData.usedCoreNum"]).all()
    assert not ascendc.commission(func, "310B1", [case(*listed[2])]).ok.item()
    assert ascendc.find_failure(func, chip, case("m", "n", "k"), max_elements=2**31 - 1, examples=200) is None


def test_a_variant_that_the_vendors_kernel_lacks_is_tiled_again_and_said_so():
    plan = tk.solve(tk.ops.matmul(64, 64, 64, "float16"), "950PR", fix={"variant": "via_ub"})
    with pytest.warns(UserWarning, match=r"64x64x64.*variant=via_ub \(it runs as direct\)"):
        assert "variant=via_ub" in tk.export([plan], "op_host")


def test_refusals_name_their_cause():
    half, single = (tk.solve(tk.ops.matmul(16, 16, 16, dtype), "910B1") for dtype in ("float16", "float32"))
    for plans, target, cause in [
        (half, "cutlass", "Did you mean 'catlass'"),
        ([], "op_host", "at least one"),
        ([half, half], "catlass", "one plan"),
        (half.op, "catlass", "tk.solve"),
        ([half, single], "op_host", "Export them apart"),
        ([half, tk.solve(half.op, "910B1", fix={"base_k": 32})], "op_host", "two tilings"),
        (tk.solve(half.op, "310P3"), "catlass", "910B"),
        (tk.solve(tk.ops.exp(64, "float16"), "910B1"), "op_host", "tk.ops.matmul"),
    ]:
        with pytest.raises(tk.TilekitError, match=cause):
            tk.export(plans, target)


def test_a_name_stays_inside_its_comment():
    assert comment("my chip\nint x; \\") == "// my chip int x;"


def test_the_shell_command(tmp_path, capsys):
    plan = tk.solve(tk.ops.matmul(64, 64, 64, "float16"), "910B1")
    saved, output = str(plan.save(tmp_path / "plan.json")), tmp_path / "matmul.cpp"
    assert cli.main(["export", "op_host", saved, "-o", str(output)]) == cli.main(["export", "catlass", saved]) == 0
    assert output.read_text() == tk.export(plan, "op_host") and capsys.readouterr().out == tk.export(plan, "catlass")
    assert cli.main(["export", "catlass", saved, "-o", saved]) == 2 and tk.load(saved) == plan
