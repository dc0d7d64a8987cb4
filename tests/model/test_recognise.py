"""Whole ops are found however they are spelled, near misses are left alone, and no value changes."""

import numpy as np
import pytest

import tilekit as tk
from tilekit.model.recognise import recognised

from problems import noise, softmax

F32 = np.float32
GAIN, SHIFT = noise(16, "float32", 7), noise(16, "float32", 8)
ANGLES = noise((6, 8), "float32", 9)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)
WHOLE = {"rms_norm", "layer_norm", "rope", "swiglu", "embedding"}


def mean(x):
    return x.mean(-1, keepdims=True)


def rotate(x):
    return np.concatenate([-x[..., 8:], x[..., :8]], -1)


def rotate_pairs(x):
    return np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)


def turned(first, second, join=np.add):
    return [first * COS - second * SIN, join(second * COS, first * SIN)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


SPELLINGS = {
    "rms_norm": [
        lambda x, y: x / np.sqrt(mean(x * x) + 1e-6) * GAIN,
        lambda x, y: GAIN * (x * (mean(x**2) + 1e-5) ** -0.5),
        lambda x, y: x * (4 / np.sqrt((x * x).sum(-1)[..., None])),
        lambda x, y: x / np.sqrt(mean(np.square(x))),
    ],
    "layer_norm": [
        lambda x, y: (x - mean(x)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * GAIN + SHIFT,
        lambda x, y: SHIFT + (x - mean(x)) * (1 / np.sqrt(mean(x * x) - mean(x) ** 2 + 1e-12)),
    ],
    "swiglu": [
        lambda x, y: x * sigmoid(x) * y,
        lambda x, y: y * x / (1 + np.exp(-x)),
        lambda x, y: x * (y * (0.5 + 0.5 * np.tanh(x / 2))),
        lambda x, y: (lambda gate, up: gate * sigmoid(gate) * up)(*np.split(x, 2, -1)),
    ],
    "rope": [
        lambda x, y: x * np.tile(COS, 2) + rotate(x) * np.tile(SIN, 2),
        lambda x, y: rotate(x) * y + np.cos(y) * x,
        lambda x, y: x * np.repeat(COS, 2, -1) + rotate_pairs(x) * np.repeat(SIN, 2, -1),
        lambda x, y: np.concatenate(turned(x[..., :8], x[..., 8:]), -1),
        lambda x, y: np.stack(turned(x[..., ::2], x[..., 1::2]), -1).reshape(x.shape),
        lambda x, y: np.concatenate(turned(x[..., ::2], x[..., 1::2]), -1),
    ],
    "embedding": [lambda x, y: x[0][(y[0, :, 0] > 0).astype(np.int32)]],
    None: [
        lambda x, y: x / (np.sqrt(mean(x * x)) + 1e-3),
        lambda x, y: x / np.sqrt(mean(y * y) + 1e-6),
        lambda x, y: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6),
        lambda x, y: (x - mean(x)) / x.std(-1, keepdims=True, ddof=1),
        lambda x, y: x[:, :, :6] / np.sqrt(mean(x[:, :, :6] ** 2)).swapaxes(1, 2),
        lambda x, y: x * sigmoid(1.702 * x) * y,
        lambda x, y: sigmoid(x) * y,
        lambda x, y: x * np.tile(COS, 2) + rotate(y) * np.tile(SIN, 2),
        lambda x, y: np.concatenate(turned(x[..., :8], x[..., 8:], np.subtract), -1),
    ],
}


@pytest.mark.parametrize(("op", "number"), [(op, n) for op, each in SPELLINGS.items() for n in range(len(each))])
def test_a_spelling_becomes_its_op(op, number):
    function, inputs = SPELLINGS[op][number], [noise((3, 6, 16), "float32", seed) for seed in (0, 1)]
    model = recognised(tk.trace(function, *inputs))
    assert [kind for _, kind in model.graph.nodes(data="op") if kind in WHOLE] == [op] * bool(op)
    np.testing.assert_allclose(model.evaluate(*inputs)[0], function(*inputs), rtol=1e-4, atol=1e-5)
    if op:
        plan = tk.solve(model, "910B1", method="greedy")
        np.testing.assert_allclose(tk.execute(plan, *inputs).y, function(*inputs), rtol=1e-4, atol=1e-5)


def test_a_norm_that_is_widened_and_rounded_is_the_narrow_kernel():
    def norm(x, weight):
        wide = x.astype(F32)
        return weight * (wide / np.sqrt(mean(wide**2) + 1e-6)).astype(x.dtype)

    plan = tk.solve(tk.trace(norm, tk.Tensor((64, 896), "bf16"), tk.Tensor(896, "bf16")), "910B1")
    assert [each.op.name for each in plan.kernels.values()] == [tk.ops.rms_norm((64, 896), "bf16").name]


CAUSAL = np.tri(24, dtype=bool)
MASKS = {
    "padding": (lambda s, seen: np.where(seen, s, -1e9), False),
    "hidden and causal": (lambda s, seen: np.where(~CAUSAL, -np.inf, s) + np.where(seen, 0, -1e9).astype(F32), True),
    "both in one": (lambda s, seen: np.where(CAUSAL & seen, s, -np.inf), True),
}


@pytest.mark.parametrize("name", MASKS)
def test_attention_takes_masks_of_truth_values(name):
    masked, is_causal = MASKS[name]

    def attention(q, k, v, seen):
        return softmax(masked(q @ k.swapaxes(-1, -2) / 4, seen)) @ v

    inputs = [noise((2, 2, 24, 16), "float32", seed) for seed in range(3)]
    inputs.append(np.arange(24) < np.array([24, 9]).reshape(2, 1, 1, 1))
    plan = tk.solve(tk.trace(attention, *inputs), "910B1", method="greedy")
    (kernel,) = [each.op.name for each in plan.kernels.values() if each.op.name.startswith(("attention", "matmul"))]
    assert ("causal" in kernel) == is_causal
    np.testing.assert_allclose(tk.execute(plan, *inputs).y, attention(*inputs), atol=1e-5)


def test_splitting_heads_takes_no_kernel():
    def heads(x):
        q, k, v = (part.reshape(2, 32, 4, 64).swapaxes(1, 2) for part in np.split(x, 3, -1))
        return (softmax(q @ k.swapaxes(-1, -2)) @ v).swapaxes(1, 2).reshape(2, 32, 256)

    plan = tk.solve(tk.trace(heads, tk.Tensor((2, 32, 768), "fp16")), "910B1", method="greedy")
    run = tk.simulate(plan)
    assert run.kind.values.tolist() == ["attention"] and run.hbm_bytes >= 2 * 32 * 768 * 2


@pytest.mark.parametrize(
    "after",
    [
        lambda y: np.clip(np.rint(y * 20), -127, 127).astype("int8"),
        lambda y: np.tanh(y.reshape(24, 64)) * np.arange(64, dtype="float32"),
        lambda y: y / np.abs(y).max(-1, keepdims=True),
    ],
)
def test_a_residual_sum_joins_the_chain_after_its_norm(after):
    def block(x, residual):
        total = x + residual
        return after(total / np.sqrt((total * total).mean(-1, keepdims=True) + 1e-6)), total

    x, residual = np.random.default_rng(0).normal(size=(2, 3, 8, 64)).astype("float32")
    plan = tk.solve(tk.trace(block, x, residual), "910B1")
    assert [each.op.name.partition("(")[0] for each in plan.kernels.values()] == ["fused_add_rms_norm"]
    for ours, wanted in zip(tk.execute(plan, x, residual).values(), block(x, residual), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=1e-5)
