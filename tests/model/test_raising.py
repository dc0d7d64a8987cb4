"""Softmaxes with one thing changed, and other forms that compilers print."""

import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilekit as tk

from model.test_corpus import CORPUS, MLIR_OPT
from problems import noise, softmax

T, ROW = "tensor<6x6xf32>", "tensor<6xf32>"
PLAIN = {
    **{"max_map": "d0", "shift_map": "d0", "sum_map": "d0", "div_map": "d0", "exp_map": "d0, d1", "top_map": "d0, d1"},
    **{"lowest": "0xFF800000", "zero": "0.0", "max": "maximumf", "sum": "addf", "exp": "exp"},
    **{"minus": "%a, %b", "over": "%a, %b", "yielded": "%r"},
}
CHANGES = [
    *((name, "d1") for name in ("max_map", "shift_map", "sum_map", "div_map")),
    *((name, "d1, d0") for name in ("exp_map", "top_map")),
    *[("lowest", "0.0"), ("lowest", "0x7F800000"), ("zero", "1.0"), ("max", "minimumf"), ("sum", "mulf")],
    *[("exp", "exp2"), ("minus", "%b, %a"), ("minus", "%a, %a"), ("over", "%b, %a"), ("yielded", "%a")],
]


def generic(name, ins, out, maps, body):
    listed = ", ".join(f"affine_map<(d0, d1) -> ({each})>" for each in maps)
    kinds = ", ".join('"parallel"' if loop in maps[-1] else '"reduction"' for loop in ("d0", "d1"))
    types = [T if "," in each else ROW for each in maps]
    block = ", ".join(f"%{letter}: f32" for letter in "abc"[: len(maps)])
    return (
        f"{name} = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}} "
        f"ins({ins} : {', '.join(types[:-1])}) outs({out} : {types[-1]}) "
        f"{{\n^bb0({block}):\n{body} : f32\n}} -> {types[-1]}\n"
    )


def module(c):
    whole = "d0, d1"
    return (
        f"func.func @main(%x: {T}) -> {T} {{\n%low = arith.constant dense<{c['lowest']}> : {ROW}\n"
        f"%zero = arith.constant dense<{c['zero']}> : {ROW}\n%e = tensor.empty() : {T}\n"
        + generic("%m", "%x", "%low", [whole, c["max_map"]], f"%r = arith.{c['max']} %a, %b : f32\nlinalg.yield %r")
        + generic(
            "%s", "%x, %m", "%e", [whole, c["shift_map"], whole], f"%r = arith.subf {c['minus']} : f32\nlinalg.yield %r"
        )
        + generic("%p", "%s", "%e", [c["exp_map"], whole], f"%r = math.{c['exp']} %a : f32\nlinalg.yield %r")
        + generic("%t", "%p", "%zero", [whole, c["sum_map"]], f"%r = arith.{c['sum']} %a, %b : f32\nlinalg.yield %r")
        + generic(
            "%y",
            "%p, %t",
            "%e",
            [c["top_map"], c["div_map"], whole],
            f"%r = arith.divf {c['over']} : f32\nlinalg.yield {c['yielded']}",
        )
        + f"return %y : {T}\n}}\n"
    )


def assert_raising_keeps_values(text, *arrays):
    raised = tk.mlir.raise_softmax(text)
    if MLIR_OPT and raised.text != text:
        done = subprocess.run([MLIR_OPT], input=raised.text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    for after, before in zip(*(tk.mlir.load(each).evaluate(*arrays) for each in (raised.text, text)), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-6)
    return raised


@settings(max_examples=80)
@given(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=4))
def test_no_rewrite_changes_the_values(changes):
    assert_raising_keeps_values(module(PLAIN | dict(changes)), noise((6, 6), "float32"))


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({"zero": "1.0"}, "fill value"),
        ({"over": "%b, %a"}, "operand order"),
        ({"div_map": "d1"}, "indexing map"),
        ({"exp": "exp2"}, "operation"),
    ],
)
def test_a_near_miss_names_the_check(change, check):
    raised = tk.mlir.raise_softmax(module(PLAIN | change))
    assert not raised.matches and [miss.check for miss in raised.near_misses] == [check]


def test_the_plain_form_is_softmax_and_only_its_ops_go():
    x, text = noise((6, 6), "float32"), module(PLAIN).replace("return", f"// kept\n%z = math.sqrt %x : {T}\nreturn")
    raised = assert_raising_keeps_values(text, x)
    np.testing.assert_allclose(tk.mlir.load(raised.text).evaluate(x)[0], softmax(x), rtol=1e-5)
    assert raised.matches[0].stable and "linalg.generic" not in raised.text and "// kept\n%z" in raised.text


def test_iterator_types_must_agree_with_the_maps():
    raised = tk.mlir.raise_softmax(module(PLAIN).replace("reduction", "parallel"))
    assert not raised.matches and raised.near_misses[0].check == "iterator types"


@pytest.mark.skipif(not MLIR_OPT, reason="needs mlir-opt")
@pytest.mark.parametrize(
    "passes",
    [
        "linalg-fuse-elementwise-ops",
        "linalg-fold-unit-extent-dims linalg-generalize-named-ops linalg-fuse-elementwise-ops cse",
    ],
)
@pytest.mark.parametrize(
    "name",
    [
        "torch_attention",
        "torch_softmax_r3_axis1_bf16",
        "torch_softmax_dynamic",
        "torch_two_softmaxes",
        "tosa_softmax",
        "torch_sdpa_causal",
        "jax_mlp_dense",
        "torch_softmax_r4_unit_batch",
    ],
)
def test_other_pipelines_give_the_same_verdict(name, passes):
    path = CORPUS / f"{name}.mlir"
    text = subprocess.run(
        [MLIR_OPT, path, *(f"--{each}" for each in passes.split())], capture_output=True, text=True, check=True
    ).stdout
    model = tk.mlir.load(path)
    arrays = [noise([size or 5 for size in model.shape_of(each)], "float32") for each in model.inputs]
    raised = tk.mlir.raise_softmax(text)
    assert [each.kind for each in raised.matches] == [each.kind for each in tk.mlir.raise_softmax(path).matches]
    assert subprocess.run([MLIR_OPT], input=raised.text, capture_output=True, text=True).stderr == ""
    got, wanted = (each.evaluate(*arrays)[0].astype(float) for each in (tk.mlir.load(raised.text), model))
    np.testing.assert_allclose(got, wanted, rtol=2e-2 if "bf16" in name else 1e-4, atol=1e-5)


def test_padding_convolution_and_pooling():
    text = """func.func @main(%x: tensor<1x2x6x6xf32>, %w: tensor<3x2x3x3xf32>) -> tensor<1x3x2x2xf32> {
      %c = arith.constant 0.0 : f32
      %p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {
      ^bb0(%i: index, %j: index, %k: index, %l: index):
        tensor.yield %c : f32
      } : tensor<1x2x6x6xf32> to tensor<1x2x8x8xf32>
      %z = arith.constant dense<0.0> : tensor<1x3x3x3xf32>
      %y = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}
        ins(%p, %w : tensor<1x2x8x8xf32>, tensor<3x2x3x3xf32>) outs(%z : tensor<1x3x3x3xf32>) -> tensor<1x3x3x3xf32>
      %low = arith.constant dense<0xFF800000> : tensor<1x3x2x2xf32>
      %window = tensor.empty() : tensor<2x2xf32>
      %m = linalg.pooling_nchw_max ins(%y, %window : tensor<1x3x3x3xf32>, tensor<2x2xf32>)
        outs(%low : tensor<1x3x2x2xf32>) -> tensor<1x3x2x2xf32>
      return %m : tensor<1x3x2x2xf32>
    }"""
    x, w = noise((1, 2, 6, 6), "float32"), noise((3, 2, 3, 3), "float32", 1)
    windows = np.lib.stride_tricks.sliding_window_view
    y = np.einsum(
        "nchwij,fcij->nfhw", windows(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))[:, :, ::2, ::2], w
    )
    got = tk.execute(tk.solve(tk.mlir.load(text), "910B1"), x, w).y
    np.testing.assert_allclose(got, windows(y, (2, 2), (2, 3)).max((-1, -2)), atol=1e-5)


def test_unknown_syntax_gets_the_line_the_op_and_what_to_do():
    with pytest.raises(tk.TilekitError, match=r"Line 4 .*mine\.op.*--mlir-print-op-generic"):
        tk.mlir.load(module(PLAIN).replace("tensor.empty()", "mine.op %x"))
    foreign = module(PLAIN).replace("return %y", f'%z = "mine.op"(%y) : ({T}) -> {T}\nreturn %z')
    with pytest.raises(tk.TilekitError, match=r"Line 30 .*mine\.op"):
        tk.mlir.load(foreign)
    assert len(tk.mlir.raise_softmax(foreign).matches) == 1
    with pytest.raises(tk.TilekitError, match="nests deeper"):
        tk.mlir.load("module {\n" * 100)
