"""Traced models: their values, their fusion and their plans."""

import numpy as np
import pytest

import tilekit as tk

from problems import noise, softmax

F32 = "float32"


def attention(q, k, v, mask):
    return softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + mask) @ v


def causal(q, k, v):
    scores = np.einsum("bhqd,bhkd->bhqk", q, np.repeat(k, 2, 1)) * 0.3
    return softmax(np.where(np.tri(19, 37, 18, dtype=bool), scores, -np.inf)) @ np.repeat(v, 2, 1)


def biased_by_head(q, k, v, bias):
    scores = (q @ k.swapaxes(-1, -2) + bias).reshape(2, 3, 9, 9) + np.where(np.tri(9, dtype=bool), 0, -np.inf)
    return softmax(scores).reshape(6, 9, 9) @ v


def weights_too(q, k, v):
    weights = softmax(q @ k.T)
    return weights @ v, weights


def layer_norm(x, gain):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain


# Each has its input shapes, and the kernels that fusion should leave.
MODELS = {
    "attention": (attention, [(2, 3, 19, 8), (2, 3, 37, 8), (2, 3, 37, 5), (2, 1, 1, 37)], ["attention"]),
    "causal": (causal, [(2, 4, 19, 8), (2, 2, 37, 8), (2, 2, 37, 8)], ["attention"]),
    "biased by head": (biased_by_head, [(6, 9, 8), (6, 9, 8), (6, 9, 8), (6, 1, 9)], ["attention"]),
    "weights too": (weights_too, [(9, 8), (11, 8), (11, 4)], ["matmul", "softmax", "matmul"]),
    "layer norm": (layer_norm, [(3, 7, 50), (50,)], ["layer_norm"]),
    "column sums": (lambda x: np.tanh(np.abs(x).sum(0)), [(20, 20)], ["fused_reduce"]),
    "two axes": (lambda x: x / x.max(0) + x.sum(1)[:, None], [(12, 12)], None),
    "transposed operand": (lambda x, y: np.exp(x).T + y, [(5, 9), (9, 5)], None),
    "epilogue": (lambda x, w, b: np.maximum(x @ w + b, 0), [(2, 17, 33), (33, 20), (20,)], ["matmul"]),
    "shared left": (lambda w, x: w @ x * 2, [(7, 9), (3, 9, 5)], ["matmul"]),
    "product used twice": (lambda x, w: (lambda y: y * y.T)(x @ w), [(6, 4), (4, 6)], None),
    "mask of truth values": (lambda x, y: (np.where(x > y, x, 0), x > y), [(4, 40), (40,)], None),
    "not modelled": (lambda x: np.median(np.exp(x), axis=1) + 1, [(4, 10)], ["exp", "add"]),
    "any": (lambda x: np.where((x > 2).any(1, keepdims=True), x, 0), [(9, 40)], ["fused_reduce"]),
    "axes apart": (lambda x: x.sum((0, 2)), [(5, 6, 40)], ["reduce", "reduce"]),
    "scan": (lambda x: np.cumsum(np.exp(x), axis=1)[:, ::2] + 1, [(4, 10)], ["exp", "cumsum", "gather", "add"]),
    "no kernel": (lambda x: x.reshape(-1), [(4, 10)], []),
}


@pytest.mark.parametrize("chip", ["910B1", "950PR", "310P3"])
@pytest.mark.parametrize("name", MODELS)
def test_a_traced_function_keeps_its_values(name, chip):
    function, shapes, kernels = MODELS[name]
    arrays = [noise(shape, F32, seed) for seed, shape in enumerate(shapes)]
    model, wanted = tk.trace(function, *arrays), function(*arrays)
    if chip == "310P3" and any(node["op"] == "matmul" for node in model.graph.nodes.values()):
        with pytest.raises(tk.TilekitError, match="no cube instruction for float32"):
            tk.solve(model, chip)
        return
    plans = [tk.solve(model, chip, fuse=fuse) for fuse in (True, False)[: 1 + (chip == "910B1")]]
    for outputs in (model.evaluate(*arrays), *(list(tk.execute(plan, *arrays).values()) for plan in plans)):
        for got, each in zip(outputs, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
            np.testing.assert_allclose(np.asarray(got, float), each, rtol=1e-4, atol=1e-4)
    assert plans[0].time_us <= plans[-1].time_us * 1.001 or name == "axes apart"  # unrecognised, it is a placeholder
    if kernels is not None and chip == "910B1":
        assert [each.op.name.partition("(")[0] for each in plans[0].kernels.values()] == kernels


def test_what_is_not_modelled_is_marked_and_timed():
    plan = tk.solve(tk.trace(lambda x: np.cumprod(x, 1) * 2, tk.Tensor((1024, 1024), F32)), "910B1")
    run, events = tk.simulate(plan), tk.timeline(plan)
    assert run.modelled.values.tolist() == [False, True] and run.evidence == "extrapolated"
    assert run.kernel_time_us[0] > 2 * 4 * 2**20 / 1800e3 and float(run.kernel_time_us.sum()) == pytest.approx(
        plan.time_us
    )
    assert run.traffic_bytes.sum() == 4 * 4 * 2**20 and float(events.end_us.max()) == pytest.approx(
        plan.time_us, rel=0.05
    )


def test_errors_do_not_average_away_with_depth_and_placeholders_are_less_sure():
    def ratios(function):
        plan = tk.solve(tk.trace(function, tk.Tensor((64, 64), F32)), "910B1", fuse=False)
        run = tk.simulate(plan)
        assert (run.low_us, run.high_us) == plan.interval_us and f"{plan.interval_us[1]:,.2f}" in repr(plan)
        return plan, np.array(plan.interval_us) / plan.time_us

    shallow, (low, high) = ratios(np.exp)
    assert shallow.interval_us == next(iter(shallow.kernels.values())).interval_us and low < 1 < high
    deep_low, deep_high = ratios(lambda x: np.exp(np.exp(np.exp(np.exp(x)))))[1]
    assert deep_low <= low * 1.001 and high <= deep_high * 1.001
    wide_low, wide_high = ratios(lambda x: np.cumprod(x, 1))[1]
    assert wide_low < low and high < wide_high


def test_a_model_converts_to_a_type_that_the_chip_has():
    weight, gain, x = noise((32, 32), F32), noise(32, F32, 1), noise((8, 32), F32, 2) * 300  # its squares overflow

    def masked(x):
        scores = layer_norm(x, gain) @ weight / 8
        return softmax(scores + (x < 0) * np.finfo(F32).min)

    model = tk.trace(masked, x)
    with pytest.raises(tk.TilekitError, match=r"no cube instruction for float32.*model\.astype\('float16'\)"):
        tk.solve(model, "310P3")
    got = tk.execute(tk.solve(model.astype("float16"), "310P3"), x).y
    assert got.dtype == "float16"
    np.testing.assert_allclose(got, masked(x), atol=5e-3)


def test_l2_carries_between_kernels_unless_the_tensor_is_too_large():
    def second_kernel(size):
        model = tk.trace(lambda x: np.negative(np.abs(x)), tk.Tensor(size, F32))
        return list(tk.solve(model, "910B1", fuse=False).kernels.values())[1].l2_state

    assert second_kernel(2**22) == {"x0": 1} and second_kernel(2**28) == "cold"


def test_fix_is_keyed_by_kernel_and_plans_save_whole(tmp_path):
    weight, x = noise((48, 40), F32), noise((70, 48), F32, 1)
    model = tk.trace(lambda x: softmax(np.tanh(x @ weight) * 3), x)
    name = next(iter(tk.solve(model, "910B1").kernels))
    plan = tk.solve(model, "910B1", fix={name: {"base_m": 32}})
    loaded = tk.load(plan.save(tmp_path / "plan.json"))
    assert plan.tiling[name]["base_m"] == 32 and loaded == plan and tk.execute(loaded, x).equals(tk.execute(plan, x))
    with pytest.raises(tk.TilekitError, match=name):
        tk.solve(model, "910B1", fix={"matmul": {}})


@pytest.mark.parametrize(("tokens", "context"), [(21, None), (1, 30)])
def test_a_transformer_layer_executes(tokens, context):
    model = tk.datasets.transformer_layer("qwen2.5-0.5b", tokens, context=context, dtype=F32)
    arrays = [
        noise(model.shape_of(name), F32, seed) / (30 if name[0] == "w" else 1) for seed, name in enumerate(model.inputs)
    ]
    plan = tk.solve(model, "910B1")
    assert any(name.startswith("attention") for name in plan.kernels)
    np.testing.assert_allclose(tk.execute(plan, *arrays).y, model.evaluate(*arrays)[0], atol=2e-3)
