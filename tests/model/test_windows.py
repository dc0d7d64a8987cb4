"""Convolutions and pooling in MLIR become the kernels that a framework's would."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilekit as tk

from problems import noise


def tensor(*shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def test_a_channels_last_network_has_no_transposes():
    x, weight, bias = noise((1, 8, 8, 4), "float32"), noise((3, 3, 4, 16), "float32", 1), noise(16, "float32", 2)
    X, P, W, C, Y = (
        tensor(1, 8, 8, 4),
        tensor(1, 10, 10, 4),
        tensor(3, 3, 4, 16),
        tensor(1, 8, 8, 16),
        tensor(1, 4, 4, 16),
    )
    model = tk.mlir.load(f"""func.func @main(%x: {X}) -> {Y} {{
      %w = arith.constant dense<{weight.tolist()}> : {W}
      %b = arith.constant dense<{bias.tolist()}> : {tensor(16)}
      %zero = arith.constant 0.0 : f32
      %zeros = arith.constant dense<0.0> : {C}
      %lowest = arith.constant dense<0xFF800000> : {Y}
      %window = tensor.empty() : {tensor(2, 2)}
      %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {{
      ^bb0(%i: index, %j: index, %k: index, %l: index):
        tensor.yield %zero : f32
      }} : {X} to {P}
      %start = linalg.broadcast ins(%b : {tensor(16)}) outs(%zeros : {C}) dimensions = [0, 1, 2]
      %c = linalg.conv_2d_nhwc_hwcf {{dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>}}
          ins(%padded, %w : {P}, {W}) outs(%start : {C}) -> {C}
      %r = linalg.max ins(%c, %zeros : {C}, {C}) outs(%zeros : {C}) -> {C}
      %y = linalg.pooling_nhwc_max {{dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>}}
          ins(%r, %window : {C}, {tensor(2, 2)}) outs(%lowest : {Y}) -> {Y}
      return %y : {Y}
    }}""")
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    wanted = (
        np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows, weight) + bias, 0).reshape(1, 4, 2, 4, 2, 16).max((2, 4))
    )
    plan = tk.solve(model, "910B1")
    np.testing.assert_allclose(tk.execute(plan, x).y, wanted, atol=1e-4)
    assert [kind for kind in tk.simulate(plan).kind.values if kind != "elementwise"] == ["conv", "pooling"], plan


def test_a_depthwise_convolution_is_not_a_thin_matmul():
    plan = tk.solve(tk.mlir.load(Path(__file__).with_name("depthwise_conv.mlir")), "910B1")
    alone = tk.ops.conv2d((1, 32, 114, 114), (32, 1, 3, 3), "fp16", groups=32, layout="NC1HWC0")
    assert plan.time_us == pytest.approx(tk.solve(alone, "910B1").time_us) and plan.time_us < 60
