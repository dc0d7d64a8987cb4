"""Fused attention, across a cube core and its vector cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import MAX_VALUE
from tilekit.kernel.expr import Term, all_of, ceildiv, log2, maximum, minimum, pow2, up
from tilekit.kernel.primitives import Band, Issue, ReadTiling
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.ops import common
from tilekit.ops.rows import LOWEST

_WIDE = "float32"
_TINY = float(np.finfo(np.float32).tiny)
_LONGEST_STEP = 2048  # keys, for which the search tries one_step
_TILES_OF_A_JOB = (1, 2, 4, 8, 16, 64)
_HALF_L0 = 32 * 1024  # bytes of L0A or L0B for each of two copies


@dataclass(frozen=True)
class Problem:
    """If `stacked`, a KV head's `group` of query heads are the rows of one product. `mask` is its shape, and which
    of batch, heads, queries and keys it varies with."""

    batch: Term
    kv_heads: Term
    group: Term
    q_len: Term
    kv_len: Term
    head_dim: Term
    v_dim: Term
    page: Term
    window: Term | None
    dtype: str
    scale: float
    mask: tuple[common.Symbols, tuple[bool, ...]] | None
    causal: bool
    stacked: bool
    one_query: bool


class Tiling(NamedTuple):
    single_heads: Term
    single_q: Term
    tile_q: Term
    single_kv: Term
    tile_kv: Term
    base_n: Term
    base_k: Term
    load_kv: Term
    tile_rows: Term
    lookahead: Term
    buffers: Term
    constant: Term


class _Head(NamedTuple):
    """The inputs of one task."""

    q: Tile
    k: Tile
    v: Tile
    mask: Tile | None


def _keys(k: Builder, p: Problem, rows: Term, length: Term, through_gm: bool) -> Tiling:
    """A step is `tile_q` by `tile_kv` scores. The search fills L0 with the pieces of a step, or keeps them small."""

    def size(name: str, options: tuple[int, ...], largest: Term, **more: Any) -> Term:
        return k.param(
            name, options, tried=lambda option: minimum(option, up(largest, FRACTAL)), multiple=FRACTAL, **more
        )

    def rounded_down(count: Term) -> Term:
        return maximum(FRACTAL, pow2(log2(count + 1) - 1))

    split, one_step, cores = k.variant == "split_kv", k.variant == "one_step", k.chip.cube_cores
    few_tasks = all_of(p.batch * p.kv_heads * ceildiv(rows, 128) < 2 * cores, length >= 512)
    worthwhile = few_tasks if split else length <= _LONGEST_STEP if one_step else 1
    tile_q = size("tile_q", (16, 32, 64, 96, 128, 192, 256), rows, limit=common.worth_searching(k, worthwhile))
    single_kv = length
    if split:
        counts = sorted({max(2, cores * waves // tasks) for tasks in range(1, cores + 1) for waves in (1, 2)})
        single_kv = k.param(
            "single_kv", counts, tried=lambda parts: up(ceildiv(length, parts), FRACTAL), multiple=FRACTAL
        )
    single_q, tile_kv = tile_q, up(length, FRACTAL)
    single_heads: Term = 1
    if one_step and p.one_query:
        single_heads = k.param("single_heads", _TILES_OF_A_JOB, tried=lambda count: minimum(count, p.kv_heads))
    elif one_step:
        single_q = k.param(
            "single_q", _TILES_OF_A_JOB, tried=lambda tiles: tile_q * minimum(tiles, ceildiv(rows, tile_q))
        )
    else:
        tile_kv = size("tile_kv", (32, 128, 256, 512, 1024, 2048), single_kv)
    elements = _HALF_L0 // itemsize(p.dtype)
    base_n = size("base_n", (32, 256), minimum(rounded_down(_HALF_L0 // 2 // tile_q), maximum(tile_kv, p.v_dim)))
    deepest = minimum(rounded_down(elements // maximum(tile_q, base_n)), maximum(tile_kv, p.head_dim))
    base_k = size("base_k", (256,), minimum(deepest, base_n * 2))
    piece = maximum(base_n, base_k)
    load_kv = k.param("load_kv", (1, 2, 4), tried=lambda pieces: minimum(pieces * piece, tile_kv), multiple=FRACTAL)
    tile_rows = tile_q
    if through_gm:  # two vector cores take this many scores together
        strips = (4096, 16_384, 32_768)
        tile_rows = k.param(
            "tile_rows",
            strips,
            tried=lambda scores: minimum(tile_q, maximum(2, scores // tile_kv // 2 * 2)),
            multiple=2,
        )
    steps = single_heads * ceildiv(single_q, tile_q) if one_step else ceildiv(single_kv, tile_kv)
    lookahead = k.param("lookahead", (1, 2), tried=lambda trips: minimum(trips, steps - 1), legal=(0, 4))
    return Tiling(
        single_heads,
        single_q,
        tile_q,
        single_kv,
        tile_kv,
        base_n,
        base_k,
        load_kv,
        tile_rows,
        lookahead,
        common.buffers_param(k),
        k.param("const_tiling", [1], legal=(0, 1)),
    )


def describe(p: Problem, k: Builder) -> None:
    heads, (apart, count) = p.kv_heads * p.group, (1, p.group * p.q_len) if p.stacked else (p.group, p.q_len)
    tasks, split = (p.batch, p.kv_heads, apart, count), k.variant == "split_kv"
    q = k.input("q", (p.batch, heads, p.q_len, p.head_dim), p.dtype).reshape(*tasks, p.head_dim)
    keys = k.input("k", (p.batch, p.kv_heads, p.kv_len, p.head_dim), p.dtype, page=p.page)
    values = k.input("v", (p.batch, p.kv_heads, p.kv_len, p.v_dim), p.dtype, page=p.page)
    mask = None if p.mask is None else k.input("mask", p.mask[0], p.dtype).reshape(_mask_shape(p, tasks))
    o = k.output("o", (p.batch, heads, p.q_len, p.v_dim), p.dtype)
    offset = p.kv_len - p.q_len  # of the first query among the keys
    first = maximum(0, offset + 1 - p.window) if p.window is not None and p.stacked else 0
    through_gm = k.variant == "via_gm" or (k.variant != "via_ub" and "UB>L1" not in k.chip.paths)
    t = _keys(k, p, count, p.kv_len - first, through_gm)
    shares = [(p.kv_len - first, t.single_kv)] * split
    parts = ceildiv(p.kv_len - first, t.single_kv)
    widths = {"o": p.v_dim, "max": 1, "sum": 1} if split else {}
    partial = [k.workspace(f"partial_{name}", (parts, *tasks, width), _WIDE) for name, width in widths.items()]

    results = o.reshape(*tasks, p.v_dim)

    def of_head(head: list[Term]) -> _Head:
        own_mask = None if mask is None else common.window(mask, head)
        return _Head(q[(*head,)], keys[head[0], head[1]], values[head[0], head[1]], own_mask)

    with k.deal(*zip(tasks[:3], (1, t.single_heads, 1)), (count, t.single_q), *shares) as spans:
        k.stage(ReadTiling(t.constant), name="read_tiling")
        head, rows = [span.start for span in spans[:3]], spans[3]
        seen = spans[4] + first if split else Span.of(p.kv_len - first) + first
        if not p.stacked and (p.causal or p.window is not None):  # only the keys that some query of this tile sees
            end = maximum(1, minimum(p.kv_len, rows.start + rows.size + offset)) if p.causal else p.kv_len
            start = 0 if p.window is None else maximum(0, rows.start + offset + 1 - p.window)
            seen = Span(start, maximum(1, end - start), p.kv_len)
        if k.variant == "one_step":  # the tiles of queries take turns or, in decode, the heads
            with k.loop(*((spans[1], 1) if p.one_query else (rows, t.tile_q))) as turn:
                head[1], rows = (turn.start, rows) if p.one_query else (head[1], turn)
                _one_step(_Task(k, p, t, rows, through_gm), of_head(head), seen, results[(*head, rows)])
        else:
            targets = [each[(spans[-1].index, *head)] for each in partial] or [results[(*head,)]]
            _online(_Task(k, p, t, rows, through_gm), of_head(head), seen, targets)
    if split:
        _merge(k, [each.reshape(parts, p.batch * heads * p.q_len, each.shape[-1]) for each in partial], o)


def _online(task: _Task, head: _Head, seen: Span, targets: list[Tile]) -> None:
    """Step through the keys with a running maximum and sum. `targets` is the result, or the three partial ones."""
    k, t, rows = task.k, task.t, task.rows
    strip = k.share(Span.of(minimum(rows.upper, t.tile_rows)) if task.through_gm else rows)
    held = ceildiv(rows.upper, t.tile_rows) if task.through_gm else 1, strip.upper
    top, total, output = (
        k.vector(start, k.buffer(name, "UB", (*held, width), _WIDE), name=f"start_{name}")
        for name, width, start in (("max", ONE, LOWEST), ("sum", ONE, 0.0), ("o_acc", task.p.v_dim, 0.0))
    )
    fade = k.buffer("fade", "UB", (*held, ONE), _WIDE)  # what the earlier steps must now be scaled by
    query = k.copy(head.q[rows], "L1", copies=t.buffers)
    with k.loop(seen, t.tile_kv) as step:
        crossed, weights = task.score(query, head.k, step), task.weights(step)
        with task.strips() as (mine, own):
            scores = task.masked(crossed, head.mask, mine, step)
            higher = k.vector(np.maximum(own(top), scores.max()), _WIDE, name="row_max")
            k.vector(np.exp(own(top) - higher), own(fade), name="fade")
            k.vector(higher, own(top), name="keep_max")
            k.vector(np.exp(scores - higher), scores, name="exp")
            k.copy(k.vector(scores, task.p.dtype, name="round", copies=t.buffers), weights[mine])
            k.vector(own(total) * own(fade) + scores.sum(), own(total), name="row_sum")
        with k.lookahead(t.lookahead):  # the cube scores the next keys while the vector cores weigh these
            mixed = task.crossing("pv", task.p.v_dim)
            task.mix(weights, head.v, step, mixed)
            with task.strips() as (mine, own):
                k.vector(own(output) * own(fade) + task.in_ub(mixed, mine), own(output), name="update")
    with task.strips() as (mine, own):
        if len(targets) == 1:
            result = own(output) * np.reciprocal(np.maximum(own(total), _TINY))
            common.store(k, result, targets[0][mine], name="normalise", copies=1)
        else:
            for state, target in zip((output, top, total), targets):
                k.copy(own(state), target[mine])


def _one_step(task: _Task, head: _Head, seen: Span, result: Tile) -> None:
    """With all keys in one step the weights are final, so the cube stores the result."""
    k, t = task.k, task.t
    crossed, weights = task.score(k.copy(head.q[task.rows], "L1", copies=t.buffers), head.k, seen), task.weights(seen)
    with task.strips() as (mine, _):
        scores = task.masked(crossed, head.mask, mine, seen)
        k.vector(np.exp(scores - np.maximum(scores.max(), LOWEST)), scores, name="exp")
        share = k.vector(np.reciprocal(np.maximum(scores.sum(), _TINY)), name="row_sum")
        k.vector(scores * share, scores, name="normalise")
        k.copy(k.vector(scores, task.p.dtype, name="round", copies=t.buffers), weights[mine])
    with k.lookahead(t.lookahead):  # the cube scores the next turn while the vector cores weigh this one
        task.mix(weights, head.v, seen, result)


def _mask_shape(p: Problem, tasks: common.Symbols) -> common.Symbols:
    assert p.mask is not None
    by_batch, by_head, by_query, by_key = p.mask[1]
    varies = (by_batch, by_head, by_head, by_query or (p.stacked and by_head), by_key)
    return tuple(size if own else 1 for size, own in zip((*tasks, p.kv_len), varies))


def _merge(k: Builder, partial: list[Tile], o: Tile) -> None:
    """A phase that weighs each share's result by its largest score, and adds them up."""
    parts, count, width = partial[0].shape
    tile_cols = minimum(width, maximum(8, 4096 // parts // 8 * 8))
    tile_rows = minimum(maximum(1, 4096 // (parts * up(width, 8))), ceildiv(count, max(1, k.chip.vector_cores)))
    with k.deal((count, tile_rows), (width, tile_cols)) as (rows, cols):
        top, total = (k.copy(each[:, rows], "UB", copies=2) for each in partial[1:])
        output, weight = k.copy(partial[0][:, rows, cols], "UB", copies=2), np.exp(top - top.max(0))
        merged = (output * weight).sum(0) * np.reciprocal(np.maximum((total * weight).sum(0), _TINY))
        common.store(k, merged, o.reshape(1, count, width)[:, rows, cols], name="merge", copies=2)


class _Task:
    """One tile of queries. Both products share the buffers of L1 and L0, and tiles cross through GM or UB."""

    def __init__(self, k: Builder, p: Problem, t: Tiling, rows: Span, through_gm: bool) -> None:
        self.k, self.p, self.t, self.rows, self.through_gm = k, p, t, rows, through_gm
        widest = maximum(p.head_dim, minimum(t.base_n, p.v_dim))
        self._l1 = k.buffer("kv_l1", "L1", (t.load_kv, widest), p.dtype, copies=t.buffers)
        self._l0a = k.buffer("left", "L0A", (rows, t.base_k), p.dtype, copies=t.buffers)
        self._l0b = k.buffer("right", "L0B", (t.base_k, t.base_n), p.dtype, copies=t.buffers)
        self._l0c = k.buffer("acc", "L0C", (rows, t.base_n), _WIDE, copies=t.buffers)

    @contextlib.contextmanager
    def strips(self) -> Iterator[tuple[Span, Any]]:
        """The rows that a vector core takes at a time, and a function that cuts its state to them."""
        with self.k.loop(self.rows, self.t.tile_rows) if self.through_gm else contextlib.nullcontext() as strip:
            mine = self.k.share(strip or self.rows)
            yield mine, lambda state: state[strip.index if strip else 0, Span(0, mine.size, mine.upper)]

    def crossing(self, name: str, cols: Span | Term) -> Tile:
        """Where a product's result waits for the vector cores."""
        if self.through_gm:
            return self.k.buffer(f"{name}_gm", "GM", (self.rows, cols), _WIDE, copies=self.t.lookahead + 2)
        return self.k.buffer(f"{name}_ub", "UB", (self.k.share(self.rows), cols), _WIDE, copies=self.t.buffers)

    def _multiply(self, total: Tile, left: Tile, right: Tile) -> None:
        k = self.k
        k.stage(Issue(self.t.constant))
        k.mmad(total, k.copy(left, self._l0a.refill(*left.spans)), k.copy(right, self._l0b.refill(*right.spans)))

    def _hand_over(self, total: Tile, target: Tile, cols: Span) -> None:
        self.k.copy(
            total if target.view.memory == "GM" else total[self.k.share(self.rows)], target[:, cols], unit_flag=1
        )

    def in_ub(self, crossed: Tile, mine: Span) -> Tile:
        return self.k.copy(crossed[mine], "UB", copies=self.t.buffers) if self.through_gm else crossed

    def score(self, query: Tile, keys: Tile, step: Span) -> Tile:
        k, t, scores = self.k, self.t, self.crossing("s", step)
        with k.loop(step, t.load_kv) as loaded:
            held = k.copy(keys[loaded], self._l1.refill(loaded, self.p.head_dim))
            with k.loop(loaded, t.base_n) as piece:
                total = k.accumulator(self.rows, piece, within=self._l0c)
                with k.loop(self.p.head_dim, t.base_k) as depth:
                    self._multiply(total, query[:, depth], held[piece, depth].T)
                self._hand_over(total, scores, piece)
        return scores

    def weights(self, step: Span) -> Tile:
        """Where the vector cores leave a step's weights for the cube."""
        name, memory, copies = ("p_gm", "GM", 2) if self.through_gm else ("p_l1", "L1", 1)
        return self.k.buffer(name, memory, (self.rows, step), self.p.dtype, copies=copies)

    def masked(self, crossed: Tile, mask: Tile | None, mine: Span, step: Span) -> Tile:
        """A strip of scores in UB, scaled, with those that a query may not see at minus infinity."""
        k, p, scores = self.k, self.p, self.in_ub(crossed, mine)
        scaled = scores * p.scale
        k.vector(
            scaled if mask is None else scaled + k.copy(common.window(mask, (mine, step)), "UB"), scores, name="scale"
        )
        if p.causal or (p.window is not None and not p.one_query):
            own_key = p.kv_len - p.q_len - step.start  # the column of the first query's own position
            limits = own_key if p.causal else MAX_VALUE, -MAX_VALUE if p.window is None else own_key + 1 - p.window
            k.stage(Band(*limits, mine.start, p.q_len), [scores], [scores], name="causal_mask")
        return scores

    def mix(self, weights: Tile, values: Tile, step: Span, target: Tile) -> None:
        k, t = self.k, self.t
        held = k.copy(weights, "L1", copies=t.buffers) if self.through_gm else weights
        with k.loop(self.p.v_dim, t.base_n) as cols:
            total = k.accumulator(self.rows, cols, within=self._l0c)
            with k.loop(step, t.load_kv) as loaded:
                right = k.copy(values[loaded, cols], self._l1.refill(loaded, cols))
                with k.loop(loaded, t.base_k) as depth:
                    self._multiply(total, held[:, depth], right[depth])
            self._hand_over(total, target, cols)
