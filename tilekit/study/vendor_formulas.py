"""The vendor's kernels that have no op of their own, such as comparisons, gradients and optimisers, as formulas.

They are here to be timed, so their constants are typical values and not the kernel's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilekit import ops
from tilekit.errors import unknown, whole
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.builder import Builder
from tilekit.kernel.formula import constant
from tilekit.lowering.op import Op


class Formula(NamedTuple):
    """A function of the inputs in `slots`, in the profiler's order."""

    body: Callable[..., Any]
    slots: Sequence[int] = (0,)
    note: str = ""


class Stream(NamedTuple):
    """A function from `reads` tensors of one size to several."""

    body: Callable[..., Sequence[Any]]
    reads: int
    note: str = ""


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _gated_grad(dy: Any, x: Any, inner: Any, slope: Any) -> Any:
    """The gradient of ``x * sigmoid(inner)``."""
    gate = _sigmoid(inner)
    return dy * gate * (1 + x * slope * (1 - gate))


def _masked_softmax(x: Any, mask: Any) -> Any:
    scores = np.where(mask, -1e4, 0.125 * x)
    grown = np.exp(scores - scores.max())
    return grown / grown.sum()


def _rms_norm_grad(dy: Any, x: Any, inverse_rms: Any, weight: Any) -> Any:
    scaled, normed = dy * weight, x * inverse_rms
    return (scaled - normed * ((scaled * normed).sum() * 1e-3)) * inverse_rms


def _layer_norm_grad(dy: Any, x: Any, inverse_std: Any, mean: Any, weight: Any) -> Any:
    scaled, normed = dy * weight, (x - mean) * inverse_std
    return (scaled - scaled.sum() * 1e-3 - normed * ((scaled * normed).sum() * 1e-3)) * inverse_std


def _adam_w(weight: Any, mean: Any, variance: Any, gradient: Any) -> Sequence[Any]:
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient * gradient
    return 0.999 * weight - 1e-3 * mean / (np.sqrt(variance * 1.01) + 1e-8), mean, variance


def _momentum(weight: Any, velocity: Any, gradient: Any) -> Sequence[Any]:
    velocity = 0.9 * velocity + gradient
    return weight - 0.01 * velocity, velocity


_TWO, _THREE = (0, 1), (0, 1, 2)
_NO_WEIGHT_GRADIENT = "The weight's gradient is left out."
_PAIRWISE = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "logical_and", "logical_or")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
FORMULAS = {
    **{name: Formula(getattr(np, name), _TWO) for name in (*_PAIRWISE, *_COMPARISONS)},
    **{name: Formula(getattr(np, name)) for name in ("sin", "cos", "square", "floor", "ceil", "logical_not")},
    "round": Formula(np.rint),
    "where": Formula(np.where, _THREE),
    "masked_fill": Formula(lambda x, mask: np.where(mask, 0, x), _TWO),
    "clip_by_value": Formula(lambda x: np.clip(x, -1, 1)),
    "leaky_relu": Formula(lambda x: np.maximum(x, 0.01 * x)),
    "fast_gelu": Formula(lambda x: x * _sigmoid(1.702 * x)),
    "axpy": Formula(lambda x, y: x + 0.5 * y, _TWO),
    "addcmul": Formula(lambda x, y, z: x + 0.5 * y * z, _THREE),
    "addcdiv": Formula(lambda x, y, z: x + 0.5 * y / z, _THREE),
    "lerp": Formula(lambda x, y, share: x + share * (y - x), _THREE),
    "ascend_quant": Formula(lambda x, scale: np.clip(np.rint(x * scale), -128, 127), _TWO),
    "drop_out_do_mask": Formula(lambda x: np.where(x > 0, 1.1 * x, 0), note="The mask's bits are left out."),
    "scaled_masked_softmax": Formula(_masked_softmax, _TWO),
    "norm": Formula(lambda x: (x * x).sum()),
    "column_norm": Formula(lambda x: (x * x).sum(1)),
    "relu_grad": Formula(lambda dy, x: np.where(x > 0, dy, 0), _TWO),
    "sigmoid_grad": Formula(lambda y, dy: dy * y * (1 - y), _TWO),
    "tanh_grad": Formula(lambda y, dy: dy * (1 - y * y), _TWO),
    **{name: Formula(lambda dy, x: _gated_grad(dy, x, x, 1), _TWO) for name in ("silu_grad", "swish_grad")},
    "fast_gelu_grad": Formula(lambda dy, x: _gated_grad(dy, x, 1.702 * x, 1.702), _TWO),
    "gelu_grad": Formula(lambda dy, x: _gated_grad(dy, x, x * (1.596 + 0.0714 * x * x), 1.596 + 0.214 * x * x), _TWO),
    "softmax_grad": Formula(lambda y, dy: y * (dy - (y * dy).sum()), _TWO),
    "log_softmax_grad": Formula(lambda dy, y: dy - np.exp(y) * dy.sum(), _TWO),
    "rms_norm_grad": Formula(_rms_norm_grad, range(4), _NO_WEIGHT_GRADIENT),
    "layer_norm_grad": Formula(_layer_norm_grad, range(5), _NO_WEIGHT_GRADIENT),
}
STREAMS = {
    "fill": Stream(lambda: [constant(0)], 0),
    "copy": Stream(lambda x: [x], 1),
    "foreach_1": Stream(lambda x: [0.5 * x], 1),
    "foreach_2": Stream(lambda x, y: [x + 0.5 * y], 2),
    "foreach_3": Stream(lambda x, y, z: [x + 0.5 * y * z], 3),
    "adam_w": Stream(_adam_w, 4, "All its tensors are taken to have the weight's dtype."),
    "swiglu_grad": Stream(lambda dy, gate, x: [_gated_grad(dy * x, gate, gate, 1), dy * gate * _sigmoid(gate)], 3),
    "momentum": Stream(_momentum, 3),
}


def formula(name: str, inputs: Sequence[tuple[Any, str]], dtype: Any, out_dtype: Any = None) -> Op:
    """One of `FORMULAS`, on inputs of these shapes and dtypes."""
    if name not in FORMULAS:
        raise unknown("formula", name, FORMULAS)
    names = [f"x{number}" for number in range(len(inputs))]
    if name.endswith("norm_grad"):
        names[-1] = "weight"
    return ops.fused(FORMULAS[name].body, dict(zip(names, inputs)), out_dtype=out_dtype or dtype, name=name)


def stream(name: str, size: int, dtype: Any) -> Op:
    """One of `STREAMS`, on tensors of `size` elements."""
    if name not in STREAMS:
        raise unknown("stream", name, STREAMS)
    size, dtype = whole("size", size), dtype_name(dtype)

    def describe(k: Builder) -> None:
        tensors = [k.input(f"x{number}", size, dtype) for number in range(STREAMS[name].reads)]
        tile_len, copies = k.param("tile_len", size, multiple=128), k.param("buffers", [1, 2])
        with k.deal((size, tile_len)) as (part,):
            tiles = [k.copy(tensor[part], "UB", copies=copies) for tensor in tensors]
            for number, result in enumerate(STREAMS[name].body(*tiles)):
                if name != "copy":
                    held = k.buffer(f"result{number}", "UB", (part,), dtype, copies=copies)
                    result = k.vector(result, held, name=f"{name}{number}")
                k.copy(result, k.output(f"y{number}", size, dtype)[part])

    return Op(f"{name}({size}, {dtype})", describe)
