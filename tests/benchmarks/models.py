"""Whole models against published timings, beside the vendor's modeller where it gave a figure.

Run: python tests/benchmarks/models.py [llm | cnn | depth]. The CNNs need PyTorch and transformers.
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import tilekit as tk
from tilekit.model.importers.llm.config import shipped

CHIPS = {
    "ATLAS_800_A2_376T_64G": "910B2",
    "ATLAS_800_A3_752T_128G_DIE": "910_9392",
    "ATLAS_800_A3_560T_128G_DIE": "910_9372",
}
KIMI = {"vocab_size": 163840, "num_attention_heads": 64, "num_key_value_heads": 64, "n_routed_experts": 384}
KIMI |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
CONFIGS = {
    "Qwen/Qwen3-8B": "qwen3-8b",
    "Qwen/Qwen3-30B-A3B": "qwen3-30b-a3b",
    "deepseek-ai/DeepSeek-V3.1": "deepseek-v3",
    "moonshotai/Kimi-K2.5": shipped()["deepseek-v3"] | KIMI,
}
QUANT = {"DISABLED": None, "W8A8_DYNAMIC": "w8a8_dynamic", "W4A8_DYNAMIC": "w8a8_dynamic"}  # there is no w4a8


def published():
    import pandas as pd  # not at the top, since `one_step` counts its imports

    return pd.read_csv(tk.datasets.path("model_timings"))


def llm():
    print("| step | chips | published, ms | no gap | 5 µs gap | TensorCast |\n|---|---|---:|---:|---:|---:|")
    for row in published().loc[lambda table: table.model.isin(CONFIGS)].itertuples():
        about, tokens = json.loads(row.attributes), int(row.input_len)
        if "image_height" in about:
            continue
        step = {"batch": int(row.batch), "tokens": tokens, "context": about.get("context_length", 0) + tokens}
        shards = {"tp": about["tp_size"], "ep": about["ep_size"], "quant": QUANT[about["quantize_linear_action"]]}
        chip = tk.chip(CHIPS[row.soc_evidence]).replace(kernel_gap_us=0)
        plan = tk.solve(tk.llm(CONFIGS[row.model], **step, **shards), chip)
        times_s = [(plan.time_us + gap_us * (len(plan.graph) - 1)) / 1e6 for gap_us in (0, 5)]
        errors = " | ".join(f"{each / row.value - 1:+.0%}" for each in (*times_s, about["tensorcast_prediction_s"]))
        name = f"{row.model.split('/')[1]}, {step['batch']} × {tokens:,} at {step['context']:,}"
        chips = f"{row.devices} × {CHIPS[row.soc_evidence]}"
        print(f"| {name} | {chips} | {row.value * 1000:,.1f} | {errors} |", flush=True)


def networks():
    import transformers as hf
    from torch import nn

    def resnet(**sizes):
        return hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000, **sizes))

    def conv(*sizes, pools):
        return [nn.Conv2d(*sizes), nn.ReLU(), *[nn.MaxPool2d(3, 2)] * pools]

    alexnet = [*conv(3, 64, 11, 4, 2, pools=1), *conv(64, 192, 5, 1, 2, pools=1), *conv(192, 384, 3, 1, 1, pools=0)]
    alexnet += [*conv(384, 256, 3, 1, 1, pools=0), *conv(256, 256, 3, 1, 1, pools=1), nn.Flatten()]
    alexnet += [nn.Linear(9216, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 1000)]
    return {
        "Resnet18": resnet(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
        "Resnet50": resnet(),
        "Resnet101": resnet(depths=[3, 4, 23, 3]),
        "MobileNetV2": hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000, tf_padding=False)),
        "AlexNet": nn.Sequential(*alexnet),
        "ConvNext": hf.ConvNextForImageClassification(hf.ConvNextConfig(num_labels=1000)),  # taken to be the tiny one
    }


def cnn():
    import torch

    with torch.device("meta"):
        modules = networks()
    table = published()
    print("| network | batch | published, ms | tilekit |\n|---|---:|---:|---:|")
    for name, module in modules.items():
        for row in table[table.model.str.startswith(name)].itertuples():
            model = tk.trace(module.half(), tk.Tensor((int(row.batch), 3, 224, 224), "fp16"))
            published_us, plan = row.batch / row.value * 1e6, tk.solve(model, "310P3")
            print(
                f"| {name} | {row.batch} | {published_us / 1000:.2f} | {plan.time_us / published_us - 1:+.0%} |",
                flush=True,
            )


STEPS = {
    "qwen3-8b": {"context": 1536},
    "llama-3-70b": {"context": 4096, "tp": 8},
    "deepseek-v3": {"context": 4096, "tp": 8, "ep": 32, "quant": "w8a8"},
}


def one_step(name, layers):
    model = tk.llm(shipped()[name] | {"num_hidden_layers": int(layers)}, batch=32, tokens=1, **STEPS[name])
    tk.solve(model, "910B2")
    first = time.process_time()
    tk.solve(model, tk.chip("910B2").replace(l2="96 MiB"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {name} | {layers} | {first:.1f} | {time.process_time() - first:.1f} | {peak:.0f} |")


def depth():
    """Each step in a process of its own, with a few layers and with all."""
    print("| step | layers | fresh process, s | another chip, s | MiB |\n|---|---:|---:|---:|---:|", flush=True)
    for name in STEPS:
        for layers in (6, shipped()[name]["num_hidden_layers"]):
            subprocess.run([sys.executable, __file__, "one_step", name, str(layers)], check=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The model's weights")
    if sys.argv[1:2] == ["one_step"]:
        one_step(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ("depth", "llm", "cnn"):
            {"llm": llm, "cnn": cnn, "depth": depth}[part]()
