"""The vendor's Matmul kernel in its quantised modes: narrow operands, MX scales, and a scale on the way out."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tilekit.ascendc.cube_problem import CubeProblem, Operand
from tilekit.hardware.dtypes import is_float
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import ceildiv
from tilekit.kernel.primitives.cube import MX_BLOCK
from tilekit.kernel.tile import Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.cube import accumulator_dtype, declare_keys, run_product
from tilekit.ops.product import Factors
from tilekit.ops.results import ROUTES, Place, Results


def quantised_op(problem: CubeProblem) -> Op:
    """``c = (a @ b + bias) * scale``. In MX mode, `a_scale` and `b_scale` scale each 32 elements of K."""
    name = common.call_text(
        "scaled_matmul", *problem.shape, problem.a.dtype, out_dtype=problem.c.dtype, mx=problem.mode == "mx"
    )
    return Op(name, functools.partial(_describe, problem), (*ROUTES, "split_k"))


def _describe(problem: CubeProblem, k: Builder) -> None:
    (m, n, depth), (rows, cols, ka, kb) = problem.shape, problem.stored
    batch = max(problem.batches or (1,))
    lead = (batch,) * (batch > 1)

    def operand(name: str, own: Operand, stored: tuple[int, int], part: tuple[int, int]) -> Tile:
        way = -1 if own.transposed else 1
        tensor = k.input(name, lead + stored[::way], own.dtype, part=lead + part[::way], layout=own.layout)
        return tensor.transpose(*range(len(lead)), *(-2, -1)[::way])

    a, b = operand("a", problem.a, (rows, ka), (m, depth)), operand("b", problem.b, (kb, cols), (depth, n))
    mx_scales = None
    if problem.mode == "mx":
        groups = ceildiv(depth, MX_BLOCK)
        mx_scales = k.input("a_scale", (m, groups), "float8_e8m0"), k.input("b_scale", (groups, n), "float8_e8m0")
    bias = k.input("bias", cols, problem.bias_dtype, part=n) if problem.bias_dtype else None
    scale = k.input("scale", cols, "float32", part=n) if problem.scales_result else None
    c = k.output("c", (*lead, rows, cols), problem.c.dtype, part=(*lead, m, n), layout=problem.c.layout)
    saturates = "L0C>GM" not in k.chip.paths and scale is not None and not is_float(c.dtype)
    formula = functools.partial(_saturated, c.dtype) if saturates else None
    results = Results(k, c, accumulator_dtype(a.dtype), bias, formula, scale)
    run_product(k, Factors(a, b, batch, mx_scales=mx_scales), declare_keys(k, a, b, c, mode=problem.mode), results)


def _saturated(dtype: str, sums: Any, place: Place) -> Any:
    limits = np.iinfo(dtype)
    return np.clip(np.rint(sums), int(limits.min), int(limits.max))
