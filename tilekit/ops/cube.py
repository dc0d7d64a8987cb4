"""Matrix multiplication."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES, FLOATS, is_float, itemsize, per_block
from tilekit.hardware.isa import instruction_set
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import Term, all_of, ceildiv, maximum, minimum, product, total
from tilekit.kernel.formula import ALONG_AN_AXIS, Formula, from_rows, substitute
from tilekit.kernel.ir import bytes_of
from tilekit.kernel.tile import Tile
from tilekit.lowering.op import Op
from tilekit.ops import common, product_keys
from tilekit.ops.common import Symbols
from tilekit.ops.product import Factors, multiply
from tilekit.ops.product_keys import SPLITS, Tiling
from tilekit.ops.results import REORDERS, ROUTES, Place, Results, at, relayout, way_of_summing

_ALIGNED_BYTES, _LONGEST_ROW = 256, 65_535  # an ND operand's rows that are neither take the vendor's pre-pass


def accumulator_dtype(dtype: str) -> str:
    """What the cube adds products of `dtype` in."""
    return "float32" if is_float(dtype) else "int32"


def declare_keys(k: Builder, a: Tile, b: Tile, c: Tile, rows: Term | None = None, mode: str = "plain") -> Tiling:
    """The keys for ``c = a @ b``. `rows` bounds the rows of one block, if that is not all of `a`'s."""
    multiply_by = instruction_set(k.chip.arch).multiply(a.dtype, a.dtype, mode)
    (m, depth), n, split = a.shape[-2:], b.shape[-1], way_of_summing(k) if way_of_summing(k) in SPLITS else ""
    block, batch = max(per_block(a.dtype), multiply_by.k_multiple), product(c.shape[:-2])
    size = total(bytes_of(product(tensor.shape), tensor.dtype) for tensor in (a, b, c))
    # Parts of K are worth their extra passes only if K is long, and the result too small to keep every core busy.
    blocks = batch * ceildiv(m, 128) * ceildiv(n, 256)
    worthwhile = {
        **dict.fromkeys(SPLITS[:2], all_of(depth >= 1024, blocks < 2 * k.chip.cube_cores, depth >= maximum(m, n) // 2)),
        "single_core_split_k": all_of(depth >= 16_384, minimum(m, n) >= 512),
        REORDERS: minimum(m, n) >= 512,
    }.get(k.variant, int(not split))  # a split after a reordering is tried only on request
    if split == "split_k":
        worthwhile = maximum(worthwhile, all_of(k.pinned("single_k") > 0, k.pinned("single_k") < depth))
    shape = product_keys.Shape(
        m if rows is None else rows, n, depth, block, max(FRACTAL, block), size, split, worthwhile
    )
    return product_keys.declare(k, shape)


def run_product(k: Builder, factors: Factors, tiling: Tiling, results: Results) -> None:
    with results.summed(ceildiv(factors.a.shape[-1], tiling.share_k)):
        multiply(k, factors, tiling, results)


@dataclass(frozen=True)
class Epilogue:
    """An elementwise formula of the sum `c`, and its other inputs as (declared shape, broadcast shape, dtype)."""

    rows: common.Rows
    inputs: dict[str, tuple[Symbols, Symbols, str]]

    def declare(self, k: Builder) -> dict[str, Tile]:
        return {name: k.input(name, shape, dtype).reshape(seen) for name, (shape, seen, dtype) in self.inputs.items()}

    def apply(self, k: Builder, sums: Any, windows: Mapping[str, Tile]) -> Any:
        formula = from_rows(self.rows)
        tiles = {name: k.copy(tile, "UB", copies=2) for name, tile in windows.items() if name in formula.inputs}
        return substitute(formula, {"c": sums, **tiles})


def epilogue_of(
    function: Any, inputs: Any, full: common.Shape, symbols: Symbols, sizes: common.Sizes
) -> Epilogue | None:
    """A user's epilogue, checked against the result's shape."""
    extra = common.checked_inputs(inputs or {})
    if function is None:
        if extra:
            raise TilekitError("epilogue_inputs are given, but no epilogue. Give the function that uses them.")
        return None
    body, shapes = common.traced(function, ["c", *extra]), [shape for shape, _ in extra.values()]
    if any(step.op in (*ALONG_AN_AXIS, "slice") for step in body.steps) or math.prod(
        common.broadcast([full, *shapes])
    ) != math.prod(full):
        raise TilekitError(f"An epilogue is elementwise, and its inputs broadcast to {full}. Make the rest another op.")
    described = {
        name: (sizes.shape(f"extra{number}", shape), common.like(shape[-len(full) :], symbols), dtype)
        for number, (name, (shape, dtype)) in enumerate(extra.items())
    }
    return Epilogue(body.rows(), described)


@dataclass(frozen=True)
class _Matrix:
    """An operand or the result, as it is stored. Only its leading `part` is used."""

    shape: Symbols
    part: Symbols
    layout: str
    transposed: bool = False
    reordered: bool = False  # by the variant nd2nz, before the product


@dataclass(frozen=True)
class _Problem:
    a: _Matrix
    b: _Matrix
    c: _Matrix
    dtype: str
    out_dtype: str
    bias_dtype: str | None
    hf32: bool
    epilogue: Epilogue | None


def _describe(p: _Problem, k: Builder) -> None:
    given = {
        name: k.input(name, own.shape, p.dtype, part=own.part, layout=own.layout)
        for name, own in (("a", p.a), ("b", p.b))
    }
    bias = k.input("bias", p.c.shape[-1], p.bias_dtype, part=p.c.part[-1]) if p.bias_dtype else None
    extra = p.epilogue.declare(k) if p.epilogue else {}
    c = k.output("c", p.c.shape, p.out_dtype, part=p.c.part, layout=p.c.layout)

    def epilogue(sums: Any, place: Place) -> Any:
        assert p.epilogue is not None
        windows = {name: common.window(at(tile, place.lead), (place.rows, place.cols)) for name, tile in extra.items()}
        return p.epilogue.apply(k, sums, windows)

    results = Results(k, c, accumulator_dtype(p.dtype), bias, epilogue if p.epilogue else None)
    reorders, most = k.variant.startswith(REORDERS), k.chip.vector_cores
    cores = k.param("reorder_cores", [most], legal=(1, most)) if reorders and k.chip.split else 0
    for name, own in (("a", p.a), ("b", p.b)):
        if reorders and own.reordered:
            relayout(k, given[name], reordered := k.workspace(f"{name}_nz", own.part, p.dtype, layout="NZ"), cores)
            given[name] = reordered
        if own.transposed:
            given[name] = given[name].transpose(*range(len(own.part) - 2), -1, -2)
    a, b = given.values()
    tiling = declare_keys(k, a, b, c, mode="hf32" if p.hf32 else "plain")
    run_product(k, Factors(a, b, product(p.c.part[:-2]), hf32=p.hf32), tiling, results)


def matmul(
    m: int,
    n: int,
    k: int,
    dtype: Any,
    *,
    out_dtype: Any = None,
    bias: bool = False,
    bias_dtype: Any = None,
    trans_a: bool = False,
    trans_b: bool = False,
    batch: int = 1,
    a_layout: str = "ND",
    b_layout: str = "ND",
    c_layout: str = "ND",
    stored: Sequence[int] | None = None,
    epilogue: Formula | Callable[..., Any] | None = None,
    epilogue_inputs: Mapping[str, Any] | None = None,
    broadcast: str | None = None,
    hf32: bool = False,
) -> Op:
    """``c = a @ b + bias``, with `a` as ``[m, k]`` and `b` as ``[k, n]``.

    Variants: "direct" (results leave through FixPipe), "via_ub" and "via_gm" (they pass through the vector cores),
    "nd2nz" (operands with awkward rows are reordered first), and "split_k", "deterministic_split_k" and
    "single_core_split_k", which cut K. The last two also come after a reordering, with "nd2nz_" before their names.

    Parameters
    ----------
    m, n, k : int
    dtype : {"float16", "bfloat16", "float32", "int8"}
        Products are summed in float32, or in int32 for int8.
    out_dtype : str, optional
        By default `dtype`, or int32 for int8.
    bias : bool
        Whether there is an input `bias` of `n` elements, of `bias_dtype`: by default the type that is summed in.
    trans_a, trans_b : bool
        The operand is stored transposed: `a` as ``[k, m]``, `b` as ``[n, k]``.
    batch : int
        Above 1, `a`, `b` and `c` have a leading axis of that length.
    a_layout, b_layout, c_layout : {"ND", "NZ"}
        Row-major or fractal order in GM. It changes the cost of copies; arrays are always passed row-major.
    stored : (M, N, Ka, Kb), optional
        The operands' full sizes, when only their leading ``m, n, k`` part is computed. Inputs have the stored
        shapes, and the result is the computed part.
    epilogue : callable, optional
        An elementwise NumPy function of the sum and then of each of `epilogue_inputs`, applied before rounding.
    epilogue_inputs : mapping, optional
        Further inputs as name: (shape, dtype), which broadcast to the result's shape.
    broadcast : {"a", "b"}, optional
        That operand is one matrix, which serves the whole batch.
    hf32 : bool
        Round float32 operands to 10 bits of mantissa, which the cube multiplies faster.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> plan = tk.solve(tk.ops.matmul(3, 2, 200, "float16", out_dtype="float32"), "910B1")
    >>> tk.execute(plan, a=np.ones((3, 200)), b=np.ones((200, 2))).c.values[0].tolist()
    [200.0, 200.0]
    """
    m, n, k, batch = (whole(name, size, 1, 2**31) for name, size in (("m", m), ("n", n), ("k", k), ("batch", batch)))
    kind = common.dtype_among("matmul", dtype, (*FLOATS, "int8"))
    wide = accumulator_dtype(kind)
    results = (
        (*FLOATS, "int32", "int8", "uint8") if epilogue is not None else (*FLOATS, "int32")[: 3 + (kind == "int8")]
    )
    usual = "int32" if kind == "int8" else kind
    result = common.dtype_among(f"The result of a {kind} matmul", usual if out_dtype is None else out_dtype, results)
    added = common.dtype_among(
        f"The bias of a {kind} matmul", bias_dtype or wide, ("int32",) if kind == "int8" else FLOATS
    )
    layouts = tuple(str(layout).upper() for layout in (a_layout, b_layout, c_layout))
    for layout in set(layouts) - {"ND", "NZ"}:
        raise unknown("layout", layout, ("ND", "NZ"))
    whole_sizes = (m, n, k, k) if stored is None else tuple(whole("Each of stored", size, 1, 2**31) for size in stored)
    if len(whole_sizes) != 4 or any(full < part for full, part in zip(whole_sizes, (m, n, k, k))):
        raise TilekitError(f"stored must be (M, N, Ka, Kb), each at least {(m, n, k, k)}, not {whole_sizes}.")
    if broadcast not in (None, "a", "b"):
        raise unknown("operand to broadcast", broadcast, ("a", "b"))
    flags = common.flags(bias=bias, trans_a=trans_a, trans_b=trans_b, hf32=hf32)
    if flags["hf32"] and kind != "float32":
        raise TilekitError(f"hf32 is a mode for float32 operands, not for {kind}.")
    sizes = common.Sizes()
    rows, cols, depth = sizes("m", m), sizes("n", n), sizes("k", k)
    lead = (sizes("batch", batch),) if batch > 1 else ()
    room = (rows, cols, depth, depth) if whole_sizes == (m, n, k, k) else sizes.shape("stored", whole_sizes)

    def matrix(name: str, shape: Symbols, part: Symbols, numbers: common.Shape, transposed: bool) -> _Matrix:
        own, way, layout = lead * (broadcast != name), -1 if transposed else 1, layouts["abc".index(name)]
        row = numbers[::way][-1]
        size = row * itemsize(kind)
        awkward = row > _LONGEST_ROW or size % (_ALIGNED_BYTES if size > _ALIGNED_BYTES else BLOCK_BYTES) > 0
        return _Matrix(
            own + shape[::way], own + part[::way], layout, transposed, name != "c" and layout == "ND" and awkward
        )

    a = matrix("a", (room[0], room[2]), (rows, depth), whole_sizes[::2], flags["trans_a"])
    b = matrix("b", (room[3], room[1]), (depth, cols), whole_sizes[:0:-2], flags["trans_b"])
    c = matrix("c", room[:2], (rows, cols), (m, n), False)
    body = epilogue_of(epilogue, epilogue_inputs, (batch,) * (batch > 1) + (m, n), c.part, sizes)
    problem = _Problem(a, b, c, kind, result, added if bias else None, flags["hf32"], body)
    shown: dict[str, Any] = {
        "out_dtype": None if result == usual else result,
        **flags,
        "batch": batch if batch > 1 else None,
    }
    shown |= {"broadcast": broadcast if batch > 1 else None, "epilogue": body is not None}
    shown |= {f"{side}_layout": layout for side, layout in zip("abc", layouts) if layout != "ND"}
    shown |= {"stored": "x".join(map(str, whole_sizes))} if whole_sizes != (m, n, k, k) else {}
    reordering = (REORDERS, *(f"{REORDERS}_{split}" for split in SPLITS[1:])) * (a.reordered or b.reordered)
    variants = (*ROUTES[body is not None :], *SPLITS, *reordering)
    return common.shipped(
        common.call_text("matmul", m, n, k, kind, **shown), "matmul", sizes, _describe, problem, variants=variants
    )
