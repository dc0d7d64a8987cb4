"""The ops that ship with tilekit. Each function returns a `tilekit.Op`."""

from tilekit.ops.cube import matmul
from tilekit.ops.flash import attention
from tilekit.ops.pointwise import (
    abs,
    add,
    cast,
    divide,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    reciprocal,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sqrt,
    subtract,
    tanh,
)
from tilekit.ops.rowwise import fused, log_softmax, rms_norm, softmax
from tilekit.ops.sorting import sort, topk

__all__ = [
    "abs",
    "add",
    "attention",
    "cast",
    "divide",
    "exp",
    "fused",
    "gelu",
    "log",
    "log_softmax",
    "matmul",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "power",
    "reciprocal",
    "relu",
    "rms_norm",
    "rsqrt",
    "sigmoid",
    "silu",
    "softmax",
    "sort",
    "sqrt",
    "subtract",
    "tanh",
    "topk",
]
