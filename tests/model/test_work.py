"""A model loses no work: each is held to an account of its multiply-adds and bytes that is kept here by hand."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk

from problems import noise, softmax

F16 = "float16"


def matmul_us(*args, **options):
    return tk.solve(tk.ops.matmul(*args, **options), "910B1").time_us


class Account:
    """Builds a random network on x, and adds up what it cannot do without."""

    def __init__(self, steps, fill):
        self.steps, self.fill, self.multiply_adds, self.bytes = steps, fill, 0, 0

    def weight(self, *shape, dtype=F16):
        array = self.fill(shape, dtype)
        self.bytes += array.size * array.itemsize
        return array

    def product(self, x, dtype=F16):
        self.multiply_adds += x.size * 64
        return self.weight(64, 64, dtype=dtype)

    def step(self, name, x, cache):
        match name:
            case "matmul":
                return x @ self.product(x)
            case "einsum":
                return np.einsum("ik,jk->ij", x, self.product(x))
            case "int8":
                return (x.astype(np.int8).astype(np.int32) @ self.product(x, "int8")).astype(F16)
            case "float64":
                return (x.astype(np.float64) @ self.product(x)).astype(F16)
            case "bias":
                return x + self.weight(64)
            case "scale":
                return x * self.weight(*x.shape)
            case "cumsum":
                return np.cumsum(x, 1)
            case "cache":
                cache[-len(x) :] = x
                self.multiply_adds += 2 * x.size * len(cache)
                return softmax(x @ cache.T) @ cache
            case "halves":
                self.multiply_adds += x.size * len(cache)
                return x @ cache[:64].T + x @ cache[64:].T

    def __call__(self, x, cache):
        self.bytes += 2 * x.size + 2 * (cache.size - x.size) * bool({"cache", "halves"} & set(self.steps))
        for name in self.steps:
            x = self.step(name, x, cache)
        return x


FILLS = {
    "noise": noise,
    "zeros": np.zeros,
    "one value": lambda shape, dtype: np.broadcast_to(np.ones((), dtype), shape),
}
STEPS = st.sampled_from(["matmul", "einsum", "int8", "float64", "bias", "scale", "cumsum", "cache", "halves"])


@settings(max_examples=8)
@given(st.lists(STEPS, min_size=1, max_size=3, unique=True), st.sampled_from([1, 16]), st.booleans())
def test_no_model_does_less_than_its_account(steps, rows, fuse):
    accounts = [Account(steps, fill) for fill in FILLS.values()]
    models = [tk.trace(each, tk.Tensor((rows, 64), F16), tk.Tensor((128, 64), F16)) for each in accounts]
    runs = [tk.simulate(tk.solve(model, "910B1", fuse=fuse, method="greedy")) for model in models]
    assert runs[0].flops >= 2 * accounts[0].multiply_adds and runs[0].hbm_bytes >= accounts[0].bytes
    assert len({float(run.time_us) for run in runs}) == 1


def test_a_decode_step_reads_its_kv_cache_from_hbm():
    plan = tk.solve(tk.datasets.transformer_layer("llama-2-7b", 1, context=8192), "910B1", method="greedy")
    assert float(tk.simulate(plan).hbm_bytes) > 538.9e6  # 404.8 MB of weights and 134.2 MB of cache


def test_a_look_into_a_table_does_not_bring_it_into_l2():
    model = tk.trace(lambda table, ids: table[ids] @ table.T, tk.Tensor((4096, 64), F16), tk.Tensor(4, "int32"))
    assert tk.simulate(tk.solve(model, "910B1")).hbm_bytes >= 4096 * 64 * 2


def test_an_update_copies_a_tensor_that_is_still_needed():
    def both(x):
        y = x.copy()
        y[0] = 0
        return x + y

    assert tk.simulate(tk.solve(tk.trace(both, tk.Tensor((512, 512), F16)), "910B1")).traffic_bytes.sum() >= 5 * 2**19


def test_a_matmul_costs_the_same_whatever_its_weights_hold():
    model = tk.mlir.load(Path(__file__).with_name("uniform_weights.mlir"))
    assert tk.solve(model, "910B1").time_us == pytest.approx(matmul_us(512, 2048, 2048, F16))


@pytest.mark.parametrize("left", ["%x", "%w", "%rows"])
def test_a_product_of_splats_or_of_repeated_rows_is_done_in_full(left):
    square = "tensor<64x64xf32>"
    model = tk.mlir.load(f"""func.func @main(%x: {square}, %row: tensor<64xf32>) -> {square} {{
      %w = arith.constant dense<0.25> : {square}
      %zeros = arith.constant dense<0.0> : {square}
      %rows = linalg.broadcast ins(%row : tensor<64xf32>) outs(%zeros : {square}) dimensions = [0]
      %y = linalg.matmul ins({left}, %w : {square}, {square}) outs(%zeros : {square}) -> {square}
      return %y : {square}
    }}""")
    plan = tk.solve(model, "910B1")
    assert tk.simulate(plan).flops >= 2 * 64**3
    assert (tk.execute(plan, np.full((64, 64), 0.25), np.full(64, 0.25)).y == 4).all()


WEIGHT = noise((96, 48), "int8", 1)
INT8_PRODUCTS = {
    "widened": lambda x, w: x.astype(np.int32) @ w.astype(np.int32),
    "dtype": lambda x, w: np.matmul(x, w, dtype=np.int32),
    "wrapping": lambda x, w: x @ w,
    "einsum": lambda x, w: np.einsum("ik,kj->ij", x.astype(np.int64), w.astype(np.int64)),
    "closed over": lambda x, w: x.astype(np.int32) @ WEIGHT.astype(np.int32),
    "to float": lambda x, w: np.dot(x.astype(np.int32), WEIGHT).astype(np.float32),
}


@pytest.mark.parametrize("name", INT8_PRODUCTS)
def test_an_int8_product_is_an_int8_matmul_however_it_is_spelled(name):
    x = noise((20, 96), "int8")
    plan = tk.solve(tk.trace(INT8_PRODUCTS[name], x, WEIGHT), "910B1", method="greedy")
    assert tk.simulate(plan).modelled.all() and "int8" in next(iter(plan.kernels.values())).op.name
    np.testing.assert_array_equal(tk.execute(plan, x, WEIGHT).y, INT8_PRODUCTS[name](x, WEIGHT))


def test_widening_the_factors_costs_nothing():
    for narrow, wide in (("int8", "int32"), (F16, "float32")):
        inputs = tk.Tensor((256, 512), narrow), tk.Tensor((512, 512), narrow)
        model = tk.trace(lambda x, w, wide=wide: x.astype(wide) @ w.astype(wide), *inputs)
        assert tk.solve(model, "910B1").time_us == matmul_us(256, 512, 512, narrow, out_dtype=wide)


def test_an_int8_layer_multiplies_in_int8():
    plan = tk.solve(tk.datasets.transformer_layer("gpt2", 16, dtype="int8"), "910B1", method="greedy")
    assert tk.simulate(plan).modelled.all()
    assert sum(each.op.name.startswith("matmul") and "int8" in each.op.name for each in plan.kernels.values()) == 6


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "multiply_adds"),
    [(np.matmul, (2048, 2048), "int32", 2048**3), (np.convolve, (2**14,), "float32", 2**28)],
)
def test_an_op_with_no_kernel_is_not_faster_than_the_chip(function, shape, dtype, multiply_adds):
    chip = tk.chip("910B1")
    model = tk.trace(lambda a, b: function(a, b), *[tk.Tensor(shape, dtype)] * 2)
    run = tk.simulate(tk.solve(model, chip))
    peak = max(chip.macs.get(dtype, 0) * chip.cube_cores, 64 * chip.vector_cores) * chip.clock_mhz
    assert not run.modelled.any() and run.time_us >= multiply_adds / peak and run.flops == 2 * multiply_adds


def test_a_loaded_plan_has_todays_time_and_keeps_the_saved_one(tmp_path):
    plan = tk.solve(tk.trace(lambda x: np.cumprod(np.exp(x), 1), tk.Tensor((1024, 1024), F16)), "910B1")
    path = plan.save(tmp_path / "plan.json")
    saved = json.loads(path.read_text())
    saved["chip"]["hbm_gb_s"] /= 10
    path.write_text(json.dumps(saved))
    loaded = tk.load(path)
    run = tk.simulate(loaded)
    assert loaded.saved_time_us == plan.time_us and loaded.time_us == float(run.time_us)
    assert (run.kernel_time_us > 2 * tk.simulate(plan).kernel_time_us).all()
    assert all(math.isclose(each.time_us, tk.simulate(each).time_us) for each in loaded.kernels.values())
