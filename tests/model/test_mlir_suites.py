"""MLIR as other projects' test suites hold it: among harnesses, scripts and ops that tilekit does not know."""

import subprocess

import numpy as np
import pytest

import tilekit as tk

from model.test_corpus import MLIR_OPT
from model.test_raising import PLAIN, module
from problems import noise, softmax

V = "tensor<4xf32>"
ADD = f"%y = linalg.add ins(%x, %x : {V}, {V}) outs(%x : {V}) -> {V}"
ALIAS = "#same = affine_map<(i) -> (i)>\n"
SCRIPT = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %0 = transform.structured.match ops{["linalg.add"]} in %root : (!transform.any_op) -> !transform.any_op
    %1, %loops:2 = transform.structured.tile_using_for %0 tile_sizes [2, [4]]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op)
    transform.apply_patterns to %root {
      transform.apply_patterns.canonicalization
    } : !transform.any_op
    transform.yield
  }
}
"""


def doubling(before="", after=""):
    return f"func.func @main(%x: {V}) -> {V} {{\n  {before}\n  {ADD}\n  {after}\n  return %y : {V}\n}}\n"


SURROUNDED = {
    "typed alias": '#board = #hal.device.target<"local"> : !hal.device\n' + doubling(),
    "strange alias": "#set = affine_set<(i)[n] : (n - i >= 0)>\n#odd = whatever<1,\n 2>\n" + doubling(),
    "type alias": f"!v = {V}\n" + doubling("%c = arith.constant dense<2.0> : !v").replace("add ins(%x,", "mul ins(%c,"),
    "barrier": doubling(f"%kept = util.optimization_barrier %x : {V}").replace("ins(%x,", "ins(%kept,"),
    "unused unknown op": doubling(f"%a, %b = mine.op %x [1 to 2] : {V}", f"mine.print(%y) : {V}"),
    "other function": doubling() + f"func.func @test(%a: {V}) {{\n  check.expect_eq(%a, %a) : {V}\n  return\n}}",
    "split file": ALIAS + doubling() + "// -----\n" + ALIAS + doubling().replace("@main", "@other"),
    "damaged split": "func.func @bad( {\n// -----\n" + doubling(),
    "script": doubling() + SCRIPT,
    "executable": 'hal.executable private @e {\n hal.executable.variant @v target(<"a", "b">) {\n builtin.module {\n'
    + doubling()
    + "}\n}\n}",
    "buffers": f"""util.func public @run(%in: !hal.buffer_view, %wait: !hal.fence) -> !hal.buffer_view
        attributes {{iree.abi.stub}} {{
      %n = hal.buffer_view.dim<%in : !hal.buffer_view>[0] : index
      %open = hal.tensor.import %in "input0" : !hal.buffer_view -> tensor<?xf32>{{%n}}
      %x = flow.tensor.reshape %open : tensor<?xf32>{{%n}} -> {V}
      %r = flow.dispatch.region -> ({V}) {{
        {ADD}
        flow.return %y : {V}
      }}
      %out = hal.tensor.export %r : {V} -> !hal.buffer_view
      util.return %out : !hal.buffer_view
    }}""",
    "dispatch": f"""func.func @dispatch() {{
      %0 = hal.interface.binding.subspan layout(<bindings = [#hal.pipeline.binding<storage_buffer>]>) binding(0)
        : !flow.dispatch.tensor<readwrite:{V}>
      %x = flow.dispatch.tensor.load %0, offsets = [0], sizes = [4], strides = [1]
        : !flow.dispatch.tensor<readwrite:{V}> -> {V}
      {ADD}
      flow.dispatch.tensor.store %y, %0, offsets = [0], sizes = [4], strides = [1]
        : {V} -> !flow.dispatch.tensor<readwrite:{V}>
      return
    }}""",
    "global": f"util.global private @two = dense<2.0> : {V}\n"
    + doubling(f"%c = util.global.load immutable @two : {V}").replace("add ins(%x,", "mul ins(%c,"),
    "ml_program": f"ml_program.global private @two(dense<2.0> : {V}) : {V}\n"
    + doubling(f"%c = ml_program.global_load_const @two : {V}").replace("add ins(%x,", "mul ins(%c,"),
    "destination": doubling(
        after=f"%z = bufferization.materialize_in_destination %y in %x : ({V}, {V}) -> {V}"
    ).replace("return %y", "return %z"),
}


@pytest.mark.parametrize("name", SURROUNDED)
def test_what_surrounds_a_function_does_not_stop_it(name):
    assert tk.mlir.load(SURROUNDED[name]).evaluate([1, 2, 3, 4])[0].tolist() == [2, 4, 6, 8]
    assert tk.mlir.raise_softmax(SURROUNDED[name]).text == SURROUNDED[name]


def test_a_test_that_returns_nothing_gives_what_it_checks():
    text = f"""func.func @first() {{
      %x = util.unfoldable_constant dense<[1.0, 2.0, 3.0, 4.0]> : {V}
      {ADD}
      check.expect_almost_eq_const(
          %y, dense<0.0> : {V}) : {V}
      return
    }}
    func.func @second() {{
      %x = flow.tensor.dynamic_constant dense<[1, 2]> : tensor<2xi32> -> tensor<?xi32>
      %y = arith.muli %x, %x : tensor<?xi32>
      check.expect_eq(%y, %x) : tensor<?xi32>
      return
    }}"""
    assert tk.mlir.load(text).evaluate()[0].tolist() == [2, 4, 6, 8]
    assert tk.mlir.load(text, "second").evaluate()[0].tolist() == [1, 4]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (doubling(f"%k = mine.op %x : {V}").replace("ins(%x,", "ins(%k,"), r"Line 2 .*mine\.op"),
        (doubling(f"%k = util.optimization_barrier %none : {V}").replace("ins(%x,", "ins(%k,"), "Line 2 "),
        (doubling()[:-3] + "\n// -----\n" + doubling().replace("@main", "@other"), "cannot be parsed"),
        ("module {\n" * 30 + doubling(), "the file ends"),
        (doubling().replace("return %y", "return %z"), "Line 5 .*%z"),
        (
            f"util.global private mutable @g : {V}\n"
            + doubling(f"util.global.store %x, @g : {V}\n%k = util.global.load @g : {V}").replace("ins(%x,", "ins(%k,"),
            "after a store",
        ),
    ],
)
def test_what_the_result_needs_is_never_passed_over(text, words):
    with pytest.raises(tk.TilekitError, match=words):
        tk.mlir.load(text)


SOFTMAX = module(PLAIN)
BODY = SOFTMAX[SOFTMAX.index("\n") : SOFTMAX.index("return")]
T = "tensor<6x6xf32>"
HARNESSED = {
    "test": f"func.func @test() {{\n%x = util.unfoldable_constant dense<5.0> : {T}{BODY}"
    f"check.expect_almost_eq_const(%y, dense<0.1666> : {T}) : {T}\nreturn\n}}\n{SCRIPT}",
    "region": f"func.func @f(%in: {T}) {{\nmine.region (%x = %in) {{{BODY}mine.store %y\n}} count(%n: index) {{\n"
    "mine.return %n : index\n}\nreturn\n}\n",
    "after a broken function": doubling().replace("outs(%x : tensor<4", "outs(%x : tensor<5").replace("add", "matmul")
    + "// -----\n"
    + SOFTMAX,
}


@pytest.mark.parametrize("name", HARNESSED)
def test_raising_leaves_what_it_cannot_read_untouched(name):
    text = HARNESSED[name]
    raised = tk.mlir.raise_softmax(text)
    before, after = text.split(BODY)
    assert len(raised.matches) == 1 and "linalg.generic" not in raised.text
    assert raised.text.startswith(before) and raised.text.endswith(after)


def test_functions_of_one_name_are_each_raised_and_values_that_unknown_ops_use_are_kept():
    raised = tk.mlir.raise_softmax(SOFTMAX + "// -----\n" + SOFTMAX.replace("return", "mine.print %t\nreturn"))
    first, second = raised.text.split("// -----")
    assert len(raised.matches) == 2 and "%t =" not in first and "%t =" in second
    x = noise((6, 6), "float32")
    np.testing.assert_allclose(tk.mlir.load(second).evaluate(x)[0], softmax(x), rtol=1e-5)


@pytest.mark.skipif(not MLIR_OPT, reason="needs mlir-opt")
def test_a_softmax_of_an_unknown_value_with_dynamic_sizes_is_raised():
    source = '%x = "mine.source"() : () -> tensor<?x?xf32>\n%row = "mine.source"() : () -> tensor<?xf32>\n'
    body = BODY.replace("%e = tensor.empty() :", '%e = "mine.source"() : () ->').replace("6x", "?x")
    for name, value in (("low", "0xFF800000"), ("zero", "0.0")):
        fill = f"%{name}_ = arith.constant {value} : f32\n%{name} = linalg.fill ins(%{name}_ : f32) outs(%row : R) -> R"
        body = body.replace(
            f"%{name} = arith.constant dense<{value}> : tensor<?xf32>", fill.replace("R", "tensor<?xf32>")
        )
    raised = tk.mlir.raise_softmax(
        f'func.func @f() {{\n{source}{body}"mine.sink"(%y) : (tensor<?x?xf32>) -> ()\nreturn\n}}'
    )
    done = subprocess.run([MLIR_OPT, "--allow-unregistered-dialect"], input=raised.text, capture_output=True, text=True)
    assert len(raised.matches) == 1 and "linalg.softmax" in done.stdout, done.stderr


PACKING = """func.func @main(%x: tensor<5x6xf32>) -> (tensor<2x3x3x2xf32>, tensor<5x6xf32>) {
  %pad = arith.constant 9.0 : f32
  %three = arith.constant 3 : index
  %e = tensor.empty() : tensor<2x3x3x2xf32>
  %p = linalg.pack %x padding_value(%pad : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0]
      inner_tiles = [3, 2] into %e : tensor<5x6xf32> -> tensor<2x3x3x2xf32>
  %u = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 2]
      into %x : tensor<2x3x3x2xf32> -> tensor<5x6xf32>
  return %p, %u : tensor<2x3x3x2xf32>, tensor<5x6xf32>
}"""


@pytest.mark.parametrize("form", ["linalg", "tensor", "generic"])
def test_pack_and_unpack(form):
    text = PACKING if form == "linalg" else PACKING.replace("linalg.", "tensor.")
    if form == "generic":
        if not MLIR_OPT:
            pytest.skip("needs mlir-opt")
        command = [MLIR_OPT, "--mlir-print-op-generic"]
        text = subprocess.check_output(command, input=text if "19" in MLIR_OPT else PACKING, text=True)
    x = np.arange(30.0).reshape(5, 6)
    packed, unpacked = tk.mlir.load(text).evaluate(x)
    for column, row, across, down in np.ndindex(packed.shape):
        inside = 2 * row + down < 5
        assert packed[column, row, across, down] == (x[2 * row + down, 3 * column + across] if inside else 9)
    assert (unpacked == x).all()


@pytest.mark.parametrize(
    ("inclusive", "op", "right"),
    [
        ("true", "addf", [1, 4, 6, 11, 15]),
        ("false", "addf", [2, 3, 6, 8, 13]),
        ("true", "mulf", [1, 3, 6, 30, 120]),
        ("true", "maximumf", [1, 3, 3, 5, 5]),
    ],
)
def test_scan(inclusive, op, right):
    text = f"""func.func @main(%x: tensor<1x5xf32>) -> (tensor<1x5xf32>, tensor<1xf32>) {{
      %start = arith.constant dense<2.0> : tensor<1xf32>
      %0:2 = tm_tensor.scan dimension(1) inclusive({inclusive}) ins(%x : tensor<1x5xf32>)
          outs(%x, %start : tensor<1x5xf32>, tensor<1xf32>) {{
      ^bb0(%a: f32, %b: f32):
        %r = arith.{op} %a, %b : f32
        tm_tensor.yield %r : f32
      }} -> tensor<1x5xf32>, tensor<1xf32>
      return %0#0, %0#1 : tensor<1x5xf32>, tensor<1xf32>
    }}"""
    model, x = tk.mlir.load(text), [[1, 3, 2, 5, 4]]
    assert [each.tolist() for each in model.evaluate(x)] == [[right], right[-1:]]
    assert tk.execute(tk.solve(model, "910B1"), x).y0.values.tolist() == [right]
