"""Fused attention, across a cube core and its vector cores."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import FLOATS
from tilekit.kernel.builder import Builder
from tilekit.kernel.expr import ceildiv, maximum, minimum
from tilekit.kernel.formula import apply
from tilekit.kernel.primitives import Triangle
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.lowering.op import Op
from tilekit.ops import common
from tilekit.ops.rowwise import LOWEST


@dataclass(frozen=True)
class _Problem:
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    v_dim: int
    dtype: str
    scale: float
    mask: common.Shape | None
    causal: bool


def _describe(p: _Problem, k: Builder) -> None:
    group = p.heads // p.kv_heads
    # With no mask, the heads that share keys are simply more rows of one product.
    stacked = (group, p.q_len) if p.causal or p.mask is not None else (1, group * p.q_len)
    q = k.input("q", (p.batch, p.heads, p.q_len, p.head_dim), p.dtype).reshape(
        p.batch, p.kv_heads, *stacked, p.head_dim
    )
    keys = k.input("k", (p.batch, p.kv_heads, p.kv_len, p.head_dim), p.dtype)
    values = k.input("v", (p.batch, p.kv_heads, p.kv_len, p.v_dim), p.dtype)
    mask = None
    if p.mask is not None:
        batch, heads, *plane = ((1, 1, 1, 1) + p.mask)[-4:]
        mask = k.input("mask", p.mask, p.dtype).reshape(batch, *((1, 1) if heads == 1 else (p.kv_heads, group)), *plane)
    o = k.output("o", (p.batch, p.heads, p.q_len, p.v_dim), p.dtype).reshape(p.batch, p.kv_heads, *stacked, p.v_dim)
    tile_q = k.param("tile_q", min(stacked[1], 1024), multiple=FRACTAL)
    tile_kv = k.param("tile_kv", min(p.kv_len, 2048), multiple=FRACTAL)
    buffers = common.buffers_param(k)
    with k.deal((p.batch, 1), (p.kv_heads, 1), (stacked[0], 1), (stacked[1], tile_q)) as (*head, rows):
        job = _Job(p, k, [span.start for span in head], rows, Span.of(minimum(tile_kv, p.kv_len)), buffers)
        query = k.copy(k.copy(q[(*job.head, rows)], "L1", copies=buffers), "L0A")
        end = maximum(1, minimum(p.kv_len, rows.start + rows.size + p.kv_len - p.q_len)) if p.causal else p.kv_len
        width, last = job.width.size, (ceildiv(end, tile_kv) - 1) * tile_kv
        first = Span(0, minimum(width, end), width)
        # The cube is one tile ahead: it scores the next keys while the vector cores weigh these.
        job.score(query, keys, first)
        job.weigh(mask, first)
        with k.loop(Span(tile_kv, maximum(0, end - tile_kv), p.kv_len, sure=False), tile_kv) as cols:
            job.score(query, keys, cols)
            job.mix(values, Span(cols.start - tile_kv, width, width))
            job.weigh(mask, cols)
            k.vector((job.output + job.mixed()) * job.fade, job.output, name="update")
        job.mix(values, Span(last, end - last, width))
        result = k.vector((job.output + job.mixed()) * np.reciprocal(job.total), p.dtype, name="normalise")
        k.copy(result, o[(*job.head, job.mine)])


class _Job:
    """The buffers and steps for one tile of queries. Tiles cross between cube and vector through GM or UB."""

    def __init__(self, p: _Problem, k: Builder, head: list[Any], rows: Span, width: Span, buffers: Any) -> None:
        self.p, self.k, self.head, self.rows, self.width, self.mine = p, k, head, rows, width, k.share(rows)
        self.through_gm = k.variant == "via_gm"
        d, dv, mine, wide = p.head_dim, p.v_dim, self.mine, "float32"
        self._shapes: dict[str, Any] = {
            "k_l1": ((width, d), p.dtype, buffers),
            "k_l0b": ((d, width), p.dtype, 1),
            "s_l0c": ((rows, width), wide, 1),
            "s_gm": ((rows, width), wide, 2),
            "s_ub": ((mine, width), wide, buffers),
            "p_ub": ((mine, width), p.dtype, buffers),
            "p_gm": ((rows, width), p.dtype, 2),
            "p_l1": ((rows, width), p.dtype, buffers),
            "p_l0a": ((rows, width), p.dtype, 1),
            "v_l1": ((width, dv), p.dtype, buffers),
            "v_l0b": ((width, dv), p.dtype, 1),
            "pv_l0c": ((rows, dv), wide, 1),
            "pv_gm": ((rows, dv), wide, 2),
            "pv_ub": ((mine, dv), wide, 1),
        }
        self._made: dict[str, Tile] = {}
        self.top, self.total, self.output = (
            k.vector(start, k.buffer(name, "UB", (mine, cols), wide), name=f"start_{name}")
            for name, cols, start in (("max", ONE, LOWEST), ("sum", ONE, 0.0), ("o_ub", dv, 0.0))
        )
        self.higher, self.fade = (k.buffer(name, "UB", (mine, ONE), wide) for name in ("new_max", "fade"))

    def _tile(self, name: str, cols: Span) -> Tile:
        """A buffer, cut to the length of this tile of keys."""
        shape, dtype, copies = self._shapes[name]
        if name not in self._made:
            self._made[name] = self.k.buffer(name, name.split("_")[1], shape, dtype, copies=copies)
        return self._made[name][
            tuple(Span(0, cols.size, span.most) if span is self.width else slice(None) for span in shape)
        ]

    def _product(self, result: str, left: Tile, right: str, source: Tile, cols: Span) -> None:
        k = self.k
        held = k.copy(source[(*self.head[:2], cols)], self._tile(f"{right}_l1", cols))
        total = self._tile(f"{result}_l0c", cols)
        k.mmad(total, left, k.copy(held, self._tile(f"{right}_l0b", cols), transpose=right == "k"), accumulate=False)
        if self.through_gm:
            k.copy(total, self._tile(f"{result}_gm", cols), unit_flag=1)
        else:
            k.copy(total[self.mine], self._tile(f"{result}_ub", cols), unit_flag=1)

    def _in_ub(self, name: str, cols: Span) -> Tile:
        tile = self._tile(f"{name}_ub", cols)
        return self.k.copy(self._tile(f"{name}_gm", cols)[self.mine], tile) if self.through_gm else tile

    def score(self, query: Tile, keys: Tile, cols: Span) -> None:
        self._product("s", query, "k", keys, cols)

    def weigh(self, mask: Tile | None, cols: Span) -> None:
        """Online softmax: scores become weights, and `fade` is what earlier tiles must now be scaled by."""
        k, p, scores = self.k, self.p, self._in_ub("s", cols)
        scaled = scores * p.scale
        if mask is not None:
            source = common.window(mask, (*self.head, self.mine, cols))
            spans = [ONE if size == 1 else span for size, span in zip(mask.view.shape[-2:], (self.mine, self.width))]
            self._shapes["mask_ub"] = (tuple(spans), p.dtype, 1)
            scaled = scaled + k.copy(source, self._tile("mask_ub", cols))
        k.vector(scaled, scores, name="scale")
        if p.causal:
            diagonal = self.mine.start + p.kv_len - p.q_len - cols.start
            k._draft.add_stage("causal_mask", Triangle(diagonal), "VECTOR", [scores], [scores])
        k.vector(apply("maximum", self.top, scores.max()), self.higher, name="row_max")
        k.vector(np.exp(self.top - self.higher), self.fade, name="fade")
        k.vector(self.higher, self.top, name="keep_max")
        k.vector(np.exp(scores - self.higher), scores, name="exp")
        weights = k.vector(scores, self._tile("p_ub", cols), name="round")
        k.vector(self.total * self.fade + scores.sum(), self.total, name="row_sum")
        k.copy(weights, self._tile("p_gm" if self.through_gm else "p_l1", cols)[self.mine])

    def mix(self, values: Tile, cols: Span) -> None:
        weights = self._tile("p_l1", cols)
        if self.through_gm:
            self.k.copy(self._tile("p_gm", cols), weights)
        self._product("pv", self.k.copy(weights, self._tile("p_l0a", cols)), "v", values, cols)

    def mixed(self) -> Tile:
        return self._in_ub("pv", self.width)


def attention(
    batch: int,
    heads: int,
    q_len: int,
    kv_len: int,
    head_dim: int,
    dtype: Any,
    *,
    kv_heads: int | None = None,
    v_dim: int | None = None,
    scale: float | None = None,
    mask: bool | tuple[int, ...] = False,
    causal: bool = False,
) -> Op:
    """``o = softmax(q @ kᵀ * scale + mask) @ v``, tile by tile with an online softmax.

    `q`, `k`, `v` and `o` are ``[batch, heads, len, dim]``. Tiles cross between the cube and the vector cores
    through GM ("via_gm") or, on chips with those paths, through UB ("via_ub").

    Parameters
    ----------
    batch, heads, q_len, kv_len, head_dim : int
    dtype : {"float16", "bfloat16", "float32"}
    kv_heads : int, optional
        Fewer heads of `k` and `v`, each serving a run of neighbouring heads of `q`.
    v_dim : int, optional
        By default `head_dim`.
    scale : float, optional
        By default ``1 / sqrt(head_dim)``.
    mask : bool or tuple of int
        Whether there is an input `mask` that is added to the scores. True makes it ``[q_len, kv_len]``; a tuple is
        its shape, which broadcasts to ``[batch, heads, q_len, kv_len]``.
    causal : bool
        Query ``i`` sees the keys up to ``i + kv_len - q_len``. Tiles that no query sees are skipped.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> plan = tk.solve(tk.ops.attention(1, 1, 2, 2, 16, "float16", causal=True), "910B1")
    >>> zeros, v = np.zeros((1, 1, 2, 16)), np.arange(32).reshape(1, 1, 2, 16)
    >>> tk.execute(plan, q=zeros, k=zeros, v=v).o.values[0, 0, :, 0].tolist()
    [0.0, 8.0]
    """
    given = {
        "batch": batch,
        "heads": heads,
        "kv_heads": heads if kv_heads is None else kv_heads,
        "q_len": q_len,
        "kv_len": kv_len,
    }
    given |= {"head_dim": head_dim, "v_dim": head_dim if v_dim is None else v_dim}
    n = {name: whole(name, size, 1, 2**31) for name, size in given.items()}
    if n["heads"] % n["kv_heads"]:
        raise TilekitError(f"kv_heads={n['kv_heads']} must divide heads={n['heads']}.")
    full = (n["batch"], n["heads"], n["q_len"], n["kv_len"])
    shape = (
        common.sizes("mask", mask)
        if isinstance(mask, tuple | list)
        else full[2:]
        if common.flags(mask=mask)["mask"]
        else None
    )
    if shape is not None and (
        len(shape) > 4 or any(size not in (1, whole_size) for size, whole_size in zip(shape[::-1], full[::-1]))
    ):
        raise TilekitError(f"A mask of shape {shape} does not broadcast to {full}.")
    kind, causal = common.dtype_among("attention", dtype, FLOATS), common.flags(causal=causal)["causal"]
    factor = 1 / math.sqrt(n["head_dim"]) if scale is None else common.finite("scale", scale)
    problem = _Problem(**n, dtype=kind, scale=factor, mask=shape, causal=causal and n["q_len"] > 1)
    shown = {
        name: None if n[name] == n[usual] else n[name] for name, usual in (("kv_heads", "heads"), ("v_dim", "head_dim"))
    }
    title = common.call_text(
        "attention",
        *full,
        n["head_dim"],
        kind,
        **shown,
        scale=scale and f"{factor:g}",
        mask=shape is not None,
        causal=causal,
    )
    return common.shipped(title, "attention", _describe, problem, variants=("via_gm", "via_ub"))
