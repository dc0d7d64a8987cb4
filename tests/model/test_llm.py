"""A decoder's step from its config, against published sizes and sums worked on paper."""

import functools
import json
import math
import subprocess
import sys

import numpy as np
import pytest

import tilekit as tk
from tilekit import cli
from tilekit.model.importers.llm.config import shipped
from tilekit.model.links import collective_us
from tilekit.model.node import Node
from tilekit.model.work import multiply_adds

TINY = {"model_type": "llama", "vocab_size": 512, "hidden_size": 128, "intermediate_size": 256}
TINY |= {"num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1}
# In billions, from the models' cards.
PARAMETERS = {
    **{"gpt2": 0.124, "llama-2-7b": 6.74, "llama-3-8b": 8.03, "llama-3-70b": 70.6, "llama-3.2-1b": 1.24},
    **{"mistral-7b": 7.24, "mixtral-8x7b": 46.7, "qwen2.5-0.5b": 0.494, "qwen2.5-7b": 7.62, "qwen3-0.6b": 0.596},
    **{"qwen3-8b": 8.19, "qwen3-32b": 32.8, "qwen3-30b-a3b": 30.5, "qwen3-235b-a22b": 235, "deepseek-v3": 671},
}


def nodes(model, op):
    return [node for node in model._nodes.values() if node.op == op]


def weight_bytes(model):
    return sum(node.bytes for node in nodes(model, "weight"))


def products(model):
    return sum(multiply_adds(node, [model._nodes[arg] for arg in node.args]) for node in model._nodes.values())


@functools.cache
def tiny_plan(layers=3):
    return tk.solve(tk.llm(TINY | {"num_hidden_layers": layers}, batch=2, tokens=1, context=64), "910B1")


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_config_has_its_published_size(name):
    assert weight_bytes(tk.llm(name, tokens=1)) / 2e9 == pytest.approx(PARAMETERS[name], rel=0.005)


def test_a_step_does_its_arithmetic_and_reads_its_weights_and_cache():
    layer = 128 * (128 + 2 * 64) + 128 * 128 + 3 * 128 * 256
    weights, cache = 3 * layer + 512 * 128, 3 * 2 * 2 * 63 * 64
    plan, attention = tiny_plan(), 3 * 2 * 2 * 64 * 128
    assert products(plan.model) == 2 * weights + attention
    run = tk.simulate(plan)
    assert run.flops >= 2 * products(plan.model) and run.hbm_bytes >= 2 * (weights + cache)


def test_layers_share_their_kernels_and_carry_their_names():
    plan, run = tiny_plan(), tk.simulate(tiny_plan())
    assert plan.kernels["model.layers.1.mlp.gate_up_proj"] is plan.kernels["model.layers.2.mlp.gate_up_proj"]
    row = run.sel(kernel="model.layers.2.self_attn.qkv_proj")
    assert (row.kind, row.layer) == ("matmul", "model.layers.2")
    assert "model.layers.*.mlp.gate_up_proj" in repr(plan) and "model.layers.*" in plan._repr_html_()
    for by in ("kind", "layer", "kernel"):
        bars = tk.plot.breakdown(plan, by=by).data
        assert sum(sum(each.y if by == "layer" else each.x) for each in bars) == pytest.approx(plan.time_us)
    assert "run one after another" in tk.methods(plan)


def test_building_a_step_imports_no_heavy_library():
    code = "import sys, tilekit as tk; tk.llm('qwen3-0.6b', tokens=1, quant='w8a8'); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ml_dtypes", "networkx", "pandas", "xarray", "plotly", "torch"}.intersection(imported)


def test_a_plan_does_not_depend_on_the_solves_before_it():
    used, fresh = (tk.llm(TINY, tokens=3) for _ in range(2))
    tk.solve(used, "950PR", method="greedy")
    assert tk.solve(used, "910B1", method="greedy") == tk.solve(fresh, "910B1", method="greedy")


def test_a_star_pins_a_kernel_in_every_layer():
    plan = tk.solve(tiny_plan().model, "910B1", fix={"model.layers.*.gate_up_proj": {"base_n": 16}}, method="greedy")
    assert [keys["base_n"] for name, keys in plan.tiling.items() if "gate_up" in name] == [16] * 3


def test_a_plan_saves_without_weights_and_says_so_when_run(tmp_path):
    loaded = tk.load(tiny_plan().save(tmp_path / "plan.json"))
    assert loaded == tiny_plan()
    with pytest.raises(tk.TilekitError, match="no values for .* weights"):
        tk.execute(loaded, *(np.zeros(loaded.model.shape_of(name)) for name in loaded.model.inputs))


@pytest.mark.parametrize(
    ("quant", "share"), [("w8a8", 0.5), ("w8a8_dynamic", 0.5), ("w8a16", 0.5), ("w4a16", (4 + 32 / 128) / 16)]
)
@pytest.mark.parametrize("name", ["llama-3-70b", "mixtral-8x7b"])
def test_quantisation_shrinks_the_layers_weights(name, quant, share):
    config = shipped()[name] | {"num_hidden_layers": 1, "vocab_size": 16}
    whole, small = (tk.llm(config, tokens=4, quant=each) for each in (None, quant))
    assert weight_bytes(small) / weight_bytes(whole) == pytest.approx(share, rel=0.01)
    assert products(small) == products(whole)


@pytest.mark.parametrize(
    ("name", "tp", "ep"),
    [("llama-3-8b", 8, 1), ("qwen3-30b-a3b", 4, 1), ("mixtral-8x7b", 4, 2), ("mixtral-8x7b", 2, 8)],
)
def test_the_chips_together_do_the_work_of_one(name, tp, ep):
    config = shipped()[name] | {"num_hidden_layers": 2}
    whole, part = tk.llm(config, batch=8, tokens=64), tk.llm(config, batch=8, tokens=64, tp=tp, ep=ep)
    assert products(part) * max(tp, ep) == pytest.approx(products(whole), rel=0.02)  # routers are repeated
    assert len(nodes(part, "all_to_all")) == 4 * (ep > tp) and len(nodes(part, "all_reduce")) == (3 if ep > tp else 5)


def test_one_token_reaches_its_own_experts_and_many_reach_all():
    def reached(batch):
        model = tk.llm(shipped()["qwen3-30b-a3b"] | {"num_hidden_layers": 1}, batch=batch, tokens=1)
        return np.count_nonzero(nodes(model, "grouped_matmul")[0].detail[0])

    rng = np.random.default_rng(0)
    drawn = np.mean([len({*rng.random((16, 128)).argsort()[:, :8].ravel()}) for _ in range(200)])
    assert (reached(1), reached(1024)) == (8, 128) and reached(16) == pytest.approx(drawn, abs=1.5)


def test_a_window_bounds_the_cache():
    assert tk.llm("mistral-7b", tokens=1, context=30_000).shape_of("k_cache_0") == (1, 8, 4096, 128)


def test_an_all_reduce_in_a_mesh_is_quicker_on_more_chips():
    def time_us(chips):
        node = Node("", "all_reduce", (), (2**24,), "float16", chips)
        return collective_us(node, node, tk.chip("910B2"))

    assert time_us(2) == pytest.approx(10 + 2 * 0.5 + 2**25 / (28 * 0.7 * 1000))
    assert time_us(8) < time_us(2) / 3 and time_us(16) > time_us(8)


def test_a_model_that_does_not_fit_says_so():
    model = tk.trace(lambda *caches: [np.exp(each[0]) for each in caches], *[tk.Tensor((2**26, 64), "fp16")] * 5)
    with pytest.warns(UserWarning, match="take 40 GiB, and Ascend910B4 has 32 GiB"):
        plan = tk.solve(model, "910B4", method="greedy")
    assert (
        tiny_plan().fits
        and tiny_plan().resident_bytes == weight_bytes(tiny_plan().model) + 3 * 2 * 2 * 64 * 64 * 2 + 16
    )
    assert not plan.fits and not tk.simulate(plan).fits and "as if they fitted" in repr(plan)


def test_a_config_is_a_file_a_folder_or_a_dict(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY), encoding="utf-8-sig")
    assert tk.llm(tmp_path, tokens=2) == tk.llm(str(tmp_path / "config.json"), tokens=2) == tk.llm(TINY, tokens=2)
    assert tk.llm("Qwen/Qwen3-0.6B", tokens=2) == tk.llm("qwen3-0.6b", tokens=2)
    awq = TINY | {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
    assert tk.llm(awq, tokens=2) == tk.llm(TINY, tokens=2, quant="w4a16")


def test_a_config_says_how_its_weights_are_quantised():
    assert tk.llm(TINY | {"quantize": "W8A8"}, tokens=2) == tk.llm(TINY, tokens=2, quant="w8a8")
    assert tk.llm(TINY | {"quantize": "w8a8"}, tokens=2, quant="none") == tk.llm(TINY, tokens=2)
    gptq = TINY | {"quantization_config": {"quant_method": "gptq", "bits": 4.0, "group_size": 32}}
    for quant in (None, "w4a16"):
        assert tk.llm(gptq, tokens=2, quant=quant).shape_of("model.layers.0.mlp.down_proj.scales") == (256 // 32, 128)


def test_only_a_mistrals_sliding_layers_have_a_window():
    kinds = ["full_attention", "sliding_attention", "sliding_attention"]
    model = tk.llm(TINY | {"model_type": "mistral", "sliding_window": 16, "layer_types": kinds}, tokens=1, context=99)
    assert [model.shape_of(f"k_cache_{layer}")[2] for layer in range(3)] == [99, 16, 16]


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (TINY | {"model_type": "gemma2"}, {}, "'gemma2'.*tk.trace"),
        (TINY | {"hidden_size": None}, {}, "no hidden_size"),
        (TINY | {"num_hidden_layers": math.inf}, {}, "num_hidden_layers must be"),
        (TINY | {"quantization_config": {"quant_method": "hqq"}}, {}, "'hqq'"),
        (TINY, {"tp": 4}, "2 attention heads do not divide"),
        (TINY, {"ep": 2}, "has none"),
        (TINY, {"quant": "int8"}, "Unknown quant"),
        (TINY, {"dtype": "int8"}, "use quant"),
        (TINY, {"context": 3}, "includes the new tokens"),
        ("gpt2", {"context": 2048}, "1,024 positions"),
        ("qwen3-9b", {}, "Did you mean"),
        ("./pruned/qwen3-8b", {}, "no file or folder"),
        ("/no/such/gpt2", {}, "no file or folder"),
        ({"format": "tilekit.chip"}, {}, "no model_type"),
        (TINY | {"tie_word_embeddings": "false"}, {}, "tie_word_embeddings must be true or false"),
        (TINY | {"rms_norm_eps": math.nan}, {}, "rms_norm_eps must be a number"),
        (TINY | {"model_type": "mistral", "layer_types": ["sliding_attention"]}, {}, "3 layers and 1 layer_types"),
        (TINY | {"model_type": "mistral", "layer_types": ["linear_attention"] * 3}, {}, "Unknown layer type"),
        (TINY | {"quantize": "w8a8sc"}, {}, "'w8a8sc'"),
        (TINY | {"quantization_config": {"quant_method": "gptq", "bits": 3}}, {}, "'gptq' to 3 bits"),
        (__file__, {}, "is not JSON"),
    ],
)
def test_a_refusal_names_its_cause(config, options, cause):
    with pytest.raises(tk.TilekitError, match=cause):
        tk.llm(config, tokens=4, **options)


def test_the_command_prints_a_summary_and_writes_a_report(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(TINY | {"num_hidden_layers": 1}))
    assert cli.main(["model", str(tmp_path), "--context", "64", "--html", str(tmp_path / "report.html")]) == 0
    assert "lm_head" in capsys.readouterr().out and "time by kind" in (tmp_path / "report.html").read_text("utf-8")
    assert cli.main(["model", "weights.pt2"]) == 2 and "can run code" in capsys.readouterr().err


def test_explain_and_pareto_take_a_model():
    model = tk.trace(lambda x, y: (np.exp(x), np.abs(y)), tk.Tensor(2**26, "fp16"), tk.Tensor(2**27, "fp16"))
    plan = tk.solve(model, "910B1")
    why, faster = tk.explain(plan), tk.solve(model, tk.chip("910B1").replace(hbm_gb_s=3600))
    assert max(why.gains, key=why.gains.get) == "HBM bandwidth" and "elementwise 100%" in why
    assert why.gains["HBM bandwidth"] == pytest.approx(plan.time_us / faster.time_us)
    front = tk.pareto(model, "910B1", "UB")
    assert (np.diff(front.time_us) < 0).all() and front.time_us[-1] == pytest.approx(plan.time_us, rel=0.01)
    smallest = tk.solve(model, "910B1", budget={"UB": int(front.size_bytes[0])})
    assert front.time_us[0] == pytest.approx(smallest.time_us, rel=0.01)
