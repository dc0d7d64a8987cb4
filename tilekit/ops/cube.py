"""Matrix multiplication."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES, FLOATS, itemsize
from tilekit.kernel.builder import Builder, accumulator_dtype
from tilekit.kernel.draft import MissingPath
from tilekit.kernel.expr import Term, where
from tilekit.kernel.formula import REDUCTIONS, Formula, substitute
from tilekit.kernel.primitives import Issue, ReadTiling
from tilekit.kernel.tile import Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common, cube_keys

_SIDE_TILE = 2048  # elements per tile of split K's clearing and finishing passes


@dataclass(frozen=True)
class _Problem:
    m: int
    n: int
    k: int
    batch: int
    dtype: str
    out_dtype: str
    bias_dtype: str | None
    trans: tuple[bool, bool]
    layouts: tuple[str, ...]
    stored: tuple[int, ...]
    epilogue: Formula | None
    epilogue_inputs: common.Inputs


class _Description:
    """GM → L1 → L0A and L0B → cube → L0C → GM. The variants differ in how results leave L0C."""

    def __init__(self, problem: _Problem, k: Builder) -> None:
        self.p = p = problem
        self.k = k
        self.lead = lead = (p.batch,) * (p.batch > 1)
        rows, cols, depth_a, depth_b = p.stored
        way = [-1 if flipped else 1 for flipped in p.trans]
        self.a = k.input(
            "a", lead + (rows, depth_a)[:: way[0]], p.dtype, part=lead + (p.m, p.k)[:: way[0]], layout=p.layouts[0]
        )
        self.b = k.input(
            "b", lead + (depth_b, cols)[:: way[1]], p.dtype, part=lead + (p.k, p.n)[:: way[1]], layout=p.layouts[1]
        )
        self.bias = k.input("bias", cols, p.bias_dtype, part=p.n) if p.bias_dtype else None
        self.extra = {
            name: k.input(name, shape, dtype).reshape(*((1, 1, 1) + shape)[-len(lead) - 2 :])
            for name, (shape, dtype) in p.epilogue_inputs.items()
        }
        self.c = k.output("c", (*lead, rows, cols), p.out_dtype, part=(*lead, p.m, p.n), layout=p.layouts[2])
        self.split, self.wide = k.variant == "split_k", accumulator_dtype(p.dtype)
        self.bias_in_cube = "L1>BT" in k.chip.paths and not self.split
        self.late_bias = self.bias is not None and not self.bias_in_cube
        if self.split and k.chip.cube_cores < 2:
            raise MissingPath(f"Split K needs two cube cores, and {k.chip} has one.")
        if k.variant == "direct" and self.late_bias:
            raise MissingPath(f"{k.chip} has no bias table, so a bias is added in UB. Use the variant via_ub.")
        if k.variant == "via_gm" and not (p.epilogue is not None or self.late_bias):
            raise MissingPath("With nothing to compute after the product, via_gm is the direct variant.")
        operands = p.batch * (p.k * (p.m + p.n) * itemsize(p.dtype) + p.m * p.n * itemsize(p.out_dtype))
        self.t = cube_keys.declare(k, p.m, p.n, p.k, itemsize(p.dtype), self.split, operands < k.chip.memory["L2"] / 4)

    def describe(self) -> None:
        k, p = self.k, self.p
        if not self.split:
            return self._product(self.c)
        finishing = self.late_bias or p.epilogue is not None or p.out_dtype != self.wide
        total = k.workspace("partial", (*self.lead, p.m, p.n), self.wide) if finishing else self.c
        tile = min(_SIDE_TILE, max(64, -(-p.m * p.n * p.batch // max(1, k.chip.vector_cores))))
        axes = [(size, 1) for size in self.lead] + common.spread(tile, (p.m, p.n), BLOCK_BYTES // 4)
        with k.deal(*axes) as (*lead, rows, cols):
            zeros = k.vector(0, k.buffer("zeros", "UB", (rows, cols), self.wide, copies=2), name="clear")
            k.copy(zeros, total[(*_starts(lead), rows, cols)])
        self._product(total)
        if finishing:
            with k.deal(*axes) as (*lead, rows, cols):
                place = (*_starts(lead), rows, cols)
                self._finish(k.copy(total[place], "UB", copies=2), place)

    def _product(self, target: Tile) -> None:
        k, p, t = self.k, self.p, self.t
        (base_m, base_n, base_k), (l0a, l0b, l0c) = t.base, t.copies_l0
        block = BLOCK_BYTES // itemsize(p.dtype)
        # A matrix whose rows run along K is transposed on its way into L0, in square blocks.
        square = (max(FRACTAL, block),) * 2
        fractal_a, fractal_b = (square if along_k else None for along_k in (p.trans[0], not p.trans[1]))
        axes = [(size, 1) for size in self.lead] + [(p.k, t.single[2])] * self.split
        with k.deal(*axes, (p.m, t.single[0]), (p.n, t.single[1]), band=(len(axes), t.band)) as (
            *outer,
            block_m,
            block_n,
        ):
            lead, block_k = _starts(outer[: len(self.lead)]), outer[-1] if self.split else p.k
            k._draft.add_stage("read_tiling", ReadTiling(t.constant), "SCALAR", [], [])
            with (
                k.loop(block_m, t.tile_m * where(t.n_first, 1, -(-p.m // FRACTAL))) as m_outside,  # one trip, or
                k.loop(block_n, t.tile_n) as group_n,
                k.loop(m_outside, t.tile_m) as group_m,  # one trip here: that is the order
                k.loop(group_m, base_m) as rows,
                k.loop(group_n, base_n) as cols,
            ):
                bias = self._bias_row(self.bias, cols) if self.bias is not None and self.bias_in_cube else None
                height, width = _sized((rows, cols), t.base)
                total = k.accumulator(height, width, self.wide, bias=bias, copies=l0c)
                with (
                    k.loop(block_k, where(t.a_is_outer, t.tile_ka, t.tile_kb)) as long_k,
                    k.loop(long_k, where(t.a_is_outer, t.tile_kb, t.tile_ka)) as short_k,
                ):
                    k_of_a, k_of_b = (
                        Span.either(t.a_is_outer, long_k, short_k),
                        Span.either(t.a_is_outer, short_k, long_k),
                    )
                    a1 = self._to_l1("a", self.a, lead, (group_m, k_of_a), (t.tile_m, t.tile_ka), fractal_a)
                    b1 = self._to_l1("b", self.b, lead, (k_of_b, group_n), (t.tile_kb, t.tile_n), fractal_b)
                    with k.loop(short_k, base_k) as depth:
                        k._draft.add_stage("issue", Issue(t.constant), "SCALAR", [], [])
                        # B first, so that MTE1 waits for both loads and frees A last, as with the vendor's one flag.
                        b0 = self._to_l0("b", b1, (depth, cols), (base_k, base_n), l0b, fractal_b)
                        a0 = self._to_l0("a", a1, (rows, depth), (base_m, base_k), l0a, fractal_a)
                        k.mmad(total, a0, b0)
                self._drain(total, target, lead, rows, cols)

    def _bias_row(self, bias: Tile, cols: Span) -> Tile:
        held = self.k.buffer("bias_l1", "L1", _sized([cols], self.t.base[1:]), bias.dtype)
        return self.k.copy(self.k.copy(bias[cols], held), "BT")

    def _to_l1(
        self,
        name: str,
        tensor: Tile,
        lead: Sequence[Term],
        spans: tuple[Span, Span],
        room: tuple[Term, Term],
        fractal: Any,
    ) -> Tile:
        side = "ab".index(name)
        way = -1 if self.p.trans[side] else 1
        fractal = fractal or (FRACTAL, BLOCK_BYTES // itemsize(self.p.dtype))
        buffer = self.k.buffer(
            f"{name}_l1", "L1", _sized(spans, room)[::way], self.p.dtype, copies=self.t.copies_l1[side], fractal=fractal
        )
        return self.k.copy(tensor[(*lead, *spans[::way])], buffer)

    def _to_l0(
        self, name: str, held: Tile, spans: tuple[Span, Span], room: tuple[Term, Term], copies: Term, fractal: Any
    ) -> Tile:
        flipped = self.p.trans["ab".index(name)]
        buffer = self.k.buffer(
            f"{name}_l0{name}", f"L0{name}", _sized(spans, room), self.p.dtype, copies=copies, fractal=fractal
        )
        return self.k.copy(held[spans[:: -1 if flipped else 1]], buffer, transpose=flipped)

    def _drain(self, total: Tile, target: Tile, lead: Sequence[Term], rows: Span, cols: Span) -> None:
        k, flag = self.k, self.t.unit_flag
        if k.variant == "direct" or (self.split and "L0C>GM" in k.chip.paths):
            k.copy(total, target[(*lead, rows, cols)], accumulate=self.split, unit_flag=flag)
            return
        if k.variant == "via_gm":
            total = k.copy(total, k.buffer("c_gm", "GM", (rows, cols), self.wide, copies=2), unit_flag=flag)
        with k.loop(rows, k.param("tile_rows", (2, 16, 32, 64, 128, 256), multiple=2)) as strip:
            place = (*lead, k.share(strip), cols)
            plain = self.p.epilogue is None and not self.late_bias
            landing = k.buffer("acc_ub", "UB", place[-2:], target.dtype if plain else self.wide, copies=2)
            k.copy(total[place[-2:]], landing, unit_flag=flag if k.variant == "via_ub" else 0)
            if plain or self.split:
                k.copy(landing, target[place], accumulate=self.split)
            else:
                self._finish(landing, place)

    def _finish(self, total: Tile, place: tuple[Any, ...]) -> None:
        """Add any bias that the cube did not, apply the epilogue, round and store."""
        k, value = self.k, total
        if self.bias is not None and self.late_bias:
            value = value + k.copy(self.bias[place[-1]], "UB", copies=2)
        if self.p.epilogue is not None:
            tiles = {name: k.copy(common.window(tensor, place), "UB", copies=2) for name, tensor in self.extra.items()}
            value = substitute(self.p.epilogue, {"c": value, **tiles})
        k.copy(
            k.vector(value, k.buffer("c_ub", "UB", place[-2:], self.p.out_dtype, copies=2), name="epilogue"),
            self.c[place],
        )


def _starts(spans: Sequence[Span]) -> list[Term]:
    return [span.start for span in spans]


def _sized(spans: Sequence[Span], room: Sequence[Term]) -> list[Span]:
    """Buffers take the size that the keys say, as the vendor's do, even where the matrix is smaller."""
    return [Span(span.start, span.size, most) for span, most in zip(spans, room)]


def _describe(problem: _Problem, k: Builder) -> None:
    _Description(problem, k).describe()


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
) -> Op:
    """``c = a @ b + bias``, with `a` as ``[m, k]`` and `b` as ``[k, n]``.

    Variants: "direct" (results leave through FixPipe), "via_ub" and "via_gm" (they pass through the vector cores),
    and "split_k" (cores share K and add into a cleared workspace).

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
    sizes = (m, n, k, k) if stored is None else tuple(whole("Each of stored", size, 1, 2**31) for size in stored)
    if len(sizes) != 4 or any(full < part for full, part in zip(sizes, (m, n, k, k))):
        raise TilekitError(f"stored must be (M, N, Ka, Kb), each at least {(m, n, k, k)}, not {sizes}.")
    extra = common.checked_inputs(epilogue_inputs or {})
    body = None if epilogue is None else common.traced(epilogue, ["c", *extra])
    full = (batch,) * (batch > 1) + (m, n)
    if any(step.op in REDUCTIONS for step in (body.steps if body is not None else ())) or math.prod(
        common.broadcast([full, *(shape for shape, _ in extra.values())])
    ) != math.prod(full):
        raise TilekitError(f"An epilogue is elementwise, and its inputs broadcast to {full}. Make the rest another op.")
    flags = common.flags(bias=bias, trans_a=trans_a, trans_b=trans_b)
    problem = _Problem(
        m,
        n,
        k,
        batch,
        kind,
        result,
        added if bias else None,
        (flags["trans_a"], flags["trans_b"]),
        layouts,
        sizes,
        body,
        extra,
    )
    shown = {f"{side}_layout": layout for side, layout in zip("abc", layouts) if layout != "ND"}
    shown |= {"stored": "x".join(map(str, sizes))} if sizes != (m, n, k, k) else {}
    title = common.call_text(
        "matmul",
        m,
        n,
        k,
        kind,
        out_dtype=None if result == usual else result,
        **flags,
        batch=batch if batch > 1 else None,
        epilogue=body is not None,
        **shown,
    )
    variants = ("direct",) * (body is None) + ("via_ub", "via_gm", "split_k")
    return common.shipped(title, "matmul", _describe, problem, variants=variants)
