"""ONNX models, against the library's own evaluator and its conformance cases."""

import warnings

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator

import tilekit as tk
from tilekit import cli
from tilekit.model.recognise import recognised

from problems import noise

F32 = "float32"


def parsed(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    proto.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in weights.items())
    return proto


def solved(proto, x, atol=1e-4):
    """The plan, once it is seen to execute to what ONNX gives."""
    plan = tk.solve(tk.onnx.load(proto).bind(x), "910B1", method="greedy")
    np.testing.assert_allclose(tk.execute(plan, x).y, ReferenceEvaluator(proto).run(None, {"x": x})[0], atol=atol)
    return plan


def mlp():
    text = """g (float[batch, length, 16] x) => (float[rows, 24] y) {
        size = Shape<end=1>(x)  rest = Constant<value_ints=[-1, 16]>()  shape = Concat<axis=0>(size, rest)
        same = Reshape(x, shape)  flat = Flatten<axis=2>(same)  wide = Gemm<transB=1>(flat, w, b)  y = Relu(wide)
    }"""
    proto = parsed(text, w=noise((24, 16), F32), b=noise(24, F32))
    proto.graph.node[-2].name = "/layers.0/dense/Gemm"
    return proto


def test_symbolic_dimensions_are_bound_by_shape_or_by_name():
    model = tk.onnx.load(mlp())
    assert model.shape_of("x") == (None, None, 16) and model.bind(batch=2, length=5) == model.bind((2, 5, 16))
    assert list(solved(mlp(), noise((2, 5, 16), F32)).kernels) == ["layers.0.dense"]
    with pytest.raises(tk.TilekitError, match=r"bind\(batch=\?, length=\?\)"):
        tk.solve(model, "910B1")
    with pytest.raises(tk.TilekitError, match="also needs length"):
        model.bind(batch=2)


def test_external_weights_are_found_or_missed_aloud(tmp_path, capsys):
    path, x = tmp_path / "mlp.onnx", noise((1, 3, 16), F32)
    onnx.save(mlp(), path, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_array_equal(tk.onnx.load(path).evaluate(x)[0], tk.onnx.load(mlp()).evaluate(x)[0])
    assert cli.main(["model", str(path)]) == 2 and "--bind batch=N length=N" in capsys.readouterr().err
    assert cli.main(["model", str(path), "--bind", "batch=1", "length=3"]) == 0
    (tmp_path / "weights").write_bytes(bytes(100))
    with pytest.raises(tk.TilekitError, match="ends within"):
        tk.onnx.load(path).bind(x)
    (tmp_path / "weights").unlink()
    with pytest.warns(UserWarning, match="timed but not executed"):
        assert tk.onnx.load(path).bind(x).shape_of("w") == (24, 16)


def test_external_weights_stay_within_the_folder(tmp_path):
    proto = mlp()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "../elsewhere")
    (tmp_path / "mlp.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(tk.TilekitError, match="outside the model's folder"):
        tk.onnx.load(tmp_path / "mlp.onnx").bind(batch=1, length=1)


@pytest.mark.parametrize(("zero", "weight_zero"), [(np.int8(0), 0), (np.uint8(120), 0), (np.int8(-5), 3)])
def test_a_qdq_product_multiplies_integers(zero, weight_zero):
    text = """g (float[5, 32] x) => (float[5, 24] y) {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear<axis=0>(w, ws, wz)
        y = Gemm<transB=1>(a, b, bias)
    }"""
    weights = {"w": noise((24, 32), "int8"), "ws": noise(24, F32) / 99, "wz": np.full(24, weight_zero, "int8")}
    plan = solved(parsed(text, s=np.float32(0.03), z=zero, bias=noise(24, F32), **weights), noise((5, 32), F32))
    assert tk.simulate(plan).modelled.all()
    assert ["int8" in each.op.name for each in plan.kernels.values() if each.op.name.startswith("matmul")] == [True]


def test_a_qdq_convolution_multiplies_integers():
    text = """g (float[1, 4, 6, 6] x) => (float[1, 8, 6, 6] y) {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear<axis=0>(w, ws)
        y = Conv<pads=[1, 1, 1, 1]>(a, b, bias)
    }"""
    weights = {"w": noise((8, 4, 3, 3), "int8"), "ws": noise(8, F32) / 99, "bias": noise(8, F32)}
    plan = solved(parsed(text, s=np.float32(0.03), z=np.uint8(120), **weights), noise((1, 4, 6, 6), F32))
    assert [dtype for name, dtype in plan.model.graph.nodes(data="dtype") if name.startswith("conv")] == ["int32"]
    assert tk.simulate(plan).modelled.all() and "conv" in tk.simulate(plan).kind


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrent_layer_is_unrolled_into_tiled_kernels(op, gates):
    text = f"g (float[3, 2, 8] x) => (float[3, 1, 2, 16] y) {{ y = {op}<hidden_size=16>(x, w, r, b) }}"
    shapes = {"w": (1, gates * 16, 8), "r": (1, gates * 16, 16), "b": (1, gates * 32)}
    weights = {name: noise(shape, F32, seed) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    assert tk.simulate(solved(parsed(text, **weights), noise((3, 2, 8), F32, 3))).modelled.all()


def test_a_transposed_convolution_multiplies_no_zeros():
    text = "g (float[1, 4, 5, 5] x) => (float[1, 3, 10, 10] y) { y = ConvTranspose<strides=[2, 2]>(x, w, b) }"
    plan = solved(parsed(text, w=noise((4, 3, 2, 2), F32), b=noise(3, F32)), noise((1, 4, 5, 5), F32, 1))
    assert tk.simulate(plan).modelled.all() and "conv2d(1x4x5x5, 12x4x1x1" in repr(plan)


@pytest.mark.parametrize(
    ("call", "value", "wanted"),
    [
        ("ReduceL2(x)", 300, 300 * 32),
        ("ReduceLogSum(x)", 300, np.log(300 * 1024)),
        ("ReduceSumSquare(x)", 2**-13, 2**-16),
        ("Mean(x, x)", 60000, 60000),
    ],
)
def test_a_float16_result_survives_steps_outside_its_range(call, value, wanted):
    model = tk.onnx.load(parsed(f"g (float16[2, 512] x) => (float16[m, n] y) {{ y = {call} }}"))
    y = tk.execute(tk.solve(model, "910B1", method="greedy"), np.full((2, 512), value, "float16")).y
    assert y.dtype == "float16"
    np.testing.assert_allclose(y.astype(float), wanted, rtol=1e-3)


def test_batch_norm_folds_into_the_convolution():
    text = """g (float[2, 4, 7, 7] x) => (float[2, 8, 4, 4] y) {
        c = Conv<auto_pad="SAME_UPPER", strides=[2, 2], group=2>(x, w)
        n = BatchNormalization(c, gain, shift, mean, variance)  y = Relu(n)
    }"""
    vectors = {name: noise(8, F32, seed) ** 2 + 1 for seed, name in enumerate(("gain", "shift", "mean", "variance"))}
    plan = solved(parsed(text, w=noise((8, 2, 3, 3), F32), **vectors), noise((2, 4, 7, 7), F32))
    assert tk.simulate(plan).kind.values.tolist() == ["conv"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = NonZero(x)", "NonZero.*head.0.*depends on the data"),
        ("y = Det(x)", "Det.*head.0.*does not know"),
        ("y = Attention<is_causal=1>(x, x, x, , , , x)", "Attention.*head.0.*nonpad_kv_seqlen"),
        ("y = Reshape(x, x)", "Reshape.*head.0.*depends on the data"),
    ],
)
def test_a_refusal_names_the_op_and_its_module(body, cause):
    proto = parsed(f"g (int64[2] x) => (int64[2] y) {{ {body} }}")
    proto.graph.node[0].name = "/head.0/op"
    with pytest.raises(tk.TilekitError, match=cause):
        tk.onnx.load(proto)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", mlp().SerializeToString()[:300]], ids=len)
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(tk.TilekitError, match="not an ONNX model"):
        tk.onnx.load(tmp_path / "model.onnx")


@pytest.mark.slow
def test_every_conformance_case_is_right_or_refused():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    right = 0
    for case in cases:
        inputs, outputs = case.data_sets[0]
        if not all(
            isinstance(each, np.ndarray | np.generic) and each.dtype.kind in "fiub" for each in (*inputs, *outputs)
        ):
            continue
        inputs, graph = list(map(np.asarray, inputs)), case.model.graph
        given = inputs[:1] if inputs and inputs[0].size > 8 else []  # the rest may be sizes, so they become weights
        graph.initializer.extend(from_array(x, each.name) for x, each in list(zip(inputs, graph.input))[len(given) :])
        try:
            got = recognised(tk.onnx.load(case.model).bind(*given)).evaluate(*given)
        except tk.TilekitError:
            continue
        for mine, wanted in zip(got, outputs, strict=True):
            assert (mine.shape, mine.dtype) == (wanted.shape, wanted.dtype), case.name
            rtol, atol = (2e-2, 1e-2) if wanted.itemsize == 2 else (1e-3, 1e-5)
            np.testing.assert_allclose(mine.astype(float), wanted.astype(float), rtol, atol, err_msg=case.name)
        right += 1
    assert right > 800
