"""PyTorch modules and transformers' own models, against PyTorch."""

import numpy as np
import pytest

import tilekit as tk
from tilekit.model.work import multiply_adds

pytestmark = pytest.mark.torch
ENCODER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = ENCODER | {"vocab_size": 96, "num_key_value_heads": 1, "initializer_range": 0.1}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
DECODERS = {
    "llama": DECODER | {"attention_bias": True, "mlp_bias": True},
    "mistral": DECODER | {"sliding_window": 4},
    "qwen2": DECODER | {"tie_word_embeddings": True},
    "qwen3": DECODER | {"head_dim": 16},
    "qwen3_moe": DECODER | EXPERTS | {"num_experts": 8, "num_hidden_layers": 2, "mlp_only_layers": [0]},
    "mixtral": DECODER | {"num_local_experts": 4},
    "deepseek_v3": DECODER
    | EXPERTS
    | {"num_key_value_heads": 2, "n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0}
    | {"q_lora_rank": 48, "kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16},
    "gpt2": {"vocab_size": 96, "n_embd": 64, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0},
}
WHISPER = {"vocab_size": 96, "d_model": 64, "num_mel_bins": 16, "max_source_positions": 20, "pad_token_id": 0}
WHISPER |= {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 96}
IDS = np.random.default_rng(0).integers(3, 96, (2, 12))
IMAGE = {"pixel_values": np.random.default_rng(0).normal(size=(1, 3, 32, 32)).astype("float32")}
# Each has its config, its inputs, and the kinds of kernel that it must have.
MODELS = {
    "bert": (ENCODER | {"vocab_size": 96}, {"input_ids": IDS, "attention_mask": (IDS > 20) * 1}, "attention norm"),
    "gpt2": (DECODERS["gpt2"], {"input_ids": IDS}, "attention norm"),
    "llama": (DECODER, {"input_ids": IDS}, "attention norm rope"),
    "mixtral": (DECODERS["mixtral"], {"input_ids": IDS}, "attention grouped_matmul swiglu"),
    "vit": (ENCODER | {"image_size": 32, "patch_size": 8}, IMAGE, "attention conv"),
    "resnet": ({"embedding_size": 16, "hidden_sizes": [32], "depths": [2]}, IMAGE, "conv pooling"),
    "mobilenet_v2": ({"depth_multiplier": 0.25, "initializer_range": 0.4}, IMAGE, "conv"),
    "t5": (
        {"vocab_size": 96, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 1, "num_heads": 2},
        {"input_ids": IDS, "decoder_input_ids": IDS},
        "attention norm",
    ),
    "whisper": (
        WHISPER,
        {"input_features": np.ones((2, 16, 40), "float32"), "decoder_input_ids": IDS},
        "attention conv",
    ),
}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def assert_close(got, wanted, share=2e-4):
    wanted = wanted.float().numpy()
    np.testing.assert_allclose(np.asarray(got, float), wanted, atol=share * np.abs(wanted).max())


def products(model):
    return sum(multiply_adds(node, [model._nodes[arg] for arg in node.args]) for node in model._nodes.values())


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, "torch") for name in MODELS]
    + [
        pytest.param(name, "onnx", marks=() if name in ("bert", "llama") else pytest.mark.slow)
        for name in MODELS
        if name not in ("mixtral", "t5")
    ],
)  # PyTorch exports neither to ONNX
def test_a_model_of_transformers_executes(torch, transformers, name, route, tmp_path):
    config, inputs, kinds = MODELS[name]
    config = transformers.AutoConfig.for_model(name, **config, use_cache=route == "torch")
    module, inputs = transformers.AutoModel.from_config(config), {key: torch.tensor(x) for key, x in inputs.items()}
    if route == "torch":
        model = tk.trace(module, **inputs)
        assert module.training
    else:
        pytest.importorskip("onnxscript")
        torch.onnx.export(module.eval(), (), tmp_path / "model.onnx", kwargs=inputs, verbose=False)
        model = tk.onnx.load(tmp_path / "model.onnx")
    plan = tk.solve(model, "910B1", method="greedy")
    share = 1e-3 if name == "mobilenet_v2" else 2e-4  # there, PyTorch's float32 is itself 4e-4 from its float64
    assert_close(next(iter(tk.execute(plan, **inputs).values())), module.eval()(**inputs)[0], share)
    run = tk.simulate(plan)
    assert set(kinds.split()) <= set(run.kind.values) and run.modelled.all()


@pytest.mark.parametrize("family", DECODERS)
def test_a_config_gives_the_logits_of_transformers(torch, transformers, family):
    config = transformers.AutoConfig.for_model(family, **DECODERS[family])
    module, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), torch.tensor(IDS)
    for name, parameter in module.named_parameters():
        if "bias" in name or "norm" in name:
            parameter += torch.randn_like(parameter) / 4
    state = module.state_dict() | dict(module.named_buffers())

    def logits(model, *inputs):
        return model.evaluate(*inputs, **{name: state[name] for name in model.graph if name in state})[0]

    wanted = module(ids).logits[:, -1]
    assert_close(logits(tk.llm(config, batch=2, tokens=12, dtype="fp32"), ids), wanted)
    if family != "deepseek_v3":  # whose cache transformers lays out in its own way
        past, step = module(ids[:, :-1]).past_key_values, tk.llm(config, batch=2, tokens=1, context=12, dtype="fp32")
        caches = [torch.nn.functional.pad(x, (0, 0, 0, 1)) for layer in past.layers for x in (layer.keys, layer.values)]
        assert_close(logits(step, ids[:, -1:], *caches), wanted)


def test_absorbed_latent_attention_gives_the_logits_of_transformers(torch, transformers):
    sizes = DECODERS["deepseek_v3"] | {"kv_lora_rank": 8, "first_k_dense_replace": 1}  # so small that absorbing pays
    config = transformers.AutoConfig.for_model("deepseek_v3", **sizes)
    module, model = (
        transformers.AutoModelForCausalLM.from_config(config).eval(),
        tk.llm(config, batch=2, tokens=12, dtype="fp32"),
    )
    state = module.state_dict() | dict(module.named_buffers())
    assert model.graph.nodes["attention_0"]["shape"][-1] == 8
    got = model.evaluate(IDS, **{name: state[name] for name in model.graph if name in state})
    assert_close(got[0], module(torch.tensor(IDS)).logits[:, -1])


@pytest.mark.parametrize("family", ["qwen3", "mixtral"])
def test_a_config_does_the_work_of_its_trace_on_meta_weights(torch, transformers, family):
    config = transformers.AutoConfig.for_model(family, **DECODERS[family], dtype="bfloat16")
    with torch.device("meta"):
        module = transformers.AutoModelForCausalLM.from_config(config)
    traced = tk.trace(module, tk.Tensor((2, 12), "int64"), logits_to_keep=1)
    assert "lm_head.weight" not in traced.weights and traced.graph.nodes["attention_0"]["dtype"] == "bfloat16"
    assert products(traced) == pytest.approx(products(tk.llm(config, batch=2, tokens=12)), rel=1e-3)


def test_many_ops_keep_pytorchs_values(torch):
    F = torch.nn.functional
    weight = torch.randn(6, 2, 3, 3)

    def in_place(x):
        y = x.clone()
        y[:, 1].mul_(2)
        y[:, :, torch.tensor([0, 2])] = 1.5
        y[y > 1] = 0
        return y

    def ops(x):
        return (
            *(
                F.hardswish(x),
                F.mish(x),
                F.elu(x),
                F.gelu(x, approximate="tanh"),
                F.glu(x, 1),
                F.normalize(x),
                in_place(x),
            ),
            *(F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, 4)),
            *(F.avg_pool2d(x, 320, ceil_mode=True), F.max_pool2d(x, (7, 9)), F.avg_pool2d(x, (8, 2), ceil_mode=True)),
            *(F.adaptive_max_pool2d(x, (1, 3)), F.grid_sample(x, x[..., :2], align_corners=False), (x * 9).int() >> 1),
            F.conv_transpose2d(x, weight, x[0, :2, 0, 0], (3, 2), (2, 0), (2, 1), 1, (1, 2)),
            *(
                F.max_pool2d(x, 2, 2, 0, 2, True),
                F.conv_transpose2d(x, weight, None, 2, 1, 1, 3),
                F.group_norm(x, 3),
                F.instance_norm(x),
            ),
            *(F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 12), mode="bilinear"), F.rms_norm(x, (7, 9))),
            *(
                F.pad(x, (2, -1, 0, 1), value=3),
                F.pad(x, (2, 1, 0, 1), "reflect"),
                F.pixel_unshuffle(x[..., :6, :6], 2),
            ),
            *(x.roll(2, 3).flip(1), x.tril(1), x.std(1), x.logsumexp(2), *x.max(2), *x.topk(2, 1), x.cumsum(3)),
            *(x.gather(1, x.argsort(1)), torch.einsum("abcd,aecd->abe", x, x), (x * 9).long() // 4, x.unfold(3, 3, 2)),
            F.scaled_dot_product_attention(x[:, :, :4], x[:, :2], x[:, 2:4], is_causal=True, enable_gqa=True),
        )

    x = torch.randn(2, 6, 7, 9)
    for got, wanted in zip(tk.trace(ops, x).evaluate(x), ops(x), strict=True):
        assert got.dtype == wanted.numpy().dtype
        assert_close(got, wanted)


def test_a_rotation_by_complex_numbers_is_one_rope(torch):
    class Rotation(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.polar(torch.ones(20, 8), torch.randn(20, 8)))

        def forward(self, x):
            pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
            return torch.view_as_real(pairs * self.turns[:12].view(1, 12, 1, 8)).flatten(3).type_as(x)

    module, x = Rotation(), torch.randn(2, 12, 3, 16)
    plan = tk.solve(tk.trace(module, x), "910B1")
    assert tk.simulate(plan).kind.values.tolist() == ["rope"]
    assert_close(tk.execute(plan, x).y, module(x))


def test_an_exported_program_keeps_its_dynamic_sizes_and_names(torch, tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.GELU(), torch.nn.Flatten(0)).half()
    program = torch.export.export(module, (torch.ones(4, 32).half(),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    model, x = tk.trace(program), torch.randn(7, 32).half()
    plan = tk.solve(model.bind(x), "910B1")
    assert model.shape_of("input") == (None, 32) and "float16" in plan.kernels["0"].op.name
    loaded = tk.load(plan.save(tmp_path / "plan.json", weights=False))
    assert not loaded.model.weights
    assert_close(tk.execute(loaded, x, **module.state_dict()).y, module(x), 4e-3)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "in the module 1 .*depends on the data"),
        (lambda self, x: x[x > 0], "in the module 1.*depends on the data"),
        (lambda self, x: x.lgamma(), "lgamma.* in the module 1: tilekit does not know"),
    ],
)
def test_a_refusal_names_the_op_and_its_module(torch, forward, cause):
    odd = type("Odd", (torch.nn.Module,), {"forward": forward})()
    with pytest.raises(tk.TilekitError, match=cause):
        tk.trace(torch.nn.Sequential(torch.nn.ReLU(), odd), torch.ones(4))


@pytest.mark.slow
def test_a_pretrained_checkpoint_executes(torch, transformers):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    module = transformers.AutoModel.from_pretrained(name)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        ["Tiles fit.", "A longer one."], padding=True, return_tensors="pt"
    )
    plan = tk.solve(tk.trace(module, **inputs), "910B1")
    assert_close(tk.execute(plan, **inputs).y0, module(**inputs).last_hidden_state)
