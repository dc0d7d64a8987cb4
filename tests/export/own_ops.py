"""Ops written with the builder as users might, each with what NumPy makes of it. None is like a shipped one."""

import numpy as np

import tilekit as tk

from problems import TOLERANCE, Problem, noise

OWN_OPS = {}
M, N, K = 37, 70, 90


def own(reference, tolerance=TOLERANCE["float32"], **tensors):
    """Registers a description. It is given the builder and its inputs, which are named with their (shape, dtype)."""

    def register(describe):
        def with_inputs(k):
            describe(k, *(k.input(name, *tensor) for name, tensor in tensors.items()))

        inputs = {name: noise(*tensor, seed) for seed, (name, tensor) in enumerate(tensors.items())}
        wanted = reference(*(each.astype(float) for each in inputs.values()))
        outputs = list(wanted) if isinstance(wanted, tuple) else [wanted]
        OWN_OPS[describe.__name__] = Problem(tk.Op(describe.__name__, with_inputs), inputs, outputs, tolerance)

    return register


def size(k, name, *options):
    return k.param(name, options)


def product(k, a, b, rows, cols, dtype="float32"):
    total = k.accumulator(rows, cols, dtype)
    with k.loop(a.shape[1], size(k, "tile_k", 32, 64, 96)) as depth:
        k.mmad(total, k.copy(k.copy(a[rows, depth], "L1"), "L0A"), k.copy(k.copy(b[depth, cols], "L1"), "L0B"))
    return total


X = {"x": ((M, N), "float32")}
HALVES = {"a": ((M, K), "float16"), "b": ((K, N), "float16")}


@own(lambda a, b: np.clip(np.rint(a @ b / 512), -128, 127), 0, a=((M, K), "int8"), b=((K, N), "int8"))
def requantised_product(k, a, b):
    c = k.output("c", (M, N), "int8")
    with k.deal((M, size(k, "tile_m", 16, 48)), (N, size(k, "tile_n", 32, 96))) as (rows, cols):
        ring, mine = k.copy(product(k, a, b, rows, cols, "int32"), "GM", copies=2), k.share(rows)
        k.copy(k.vector(np.rint(k.copy(ring[mine, cols], "UB") / 512).clip(-128, 127), "int8"), c[mine, cols])


@own(
    lambda a, b, s: np.clip(np.rint((a @ b).astype("f4") * (s.astype("f4") / 64)), -128, 127),
    0,
    a=((M, K), "int8"),
    b=((K, N), "int8"),
    s=(N, "float32"),
)
def scaled_by_fixpipe(k, a, b, s):
    c, smaller = k.output("c", (M, N), "int8"), k.workspace("smaller", N, "float32")
    with k.deal((1, 1)):
        k.copy(k.vector(k.copy(s, "UB") / 64), smaller)
    with k.deal((M, size(k, "tile_m", 16, 48)), (N, size(k, "tile_n", 32, 96))) as (rows, cols):
        k.copy(product(k, a, b, rows, cols, "int32"), c[rows, cols], scale=k.copy(smaller[cols], "L1"))


@own(lambda a, b: (a @ b).sum(0, keepdims=True), **HALVES)
def column_sums_of_a_product(k, a, b):
    """Each vector core sums its own rows, so their shares cannot be taken together."""
    y = k.output("y", (1, N), "float32")
    with k.deal((1, 1)):
        k.copy(k.vector(0, k.buffer("zeros", "UB", (1, N), "float32")), y)
    with k.deal((M, size(k, "tile_m", 16, 32)), (N, size(k, "tile_n", 32, 48))) as (rows, cols):
        ring = k.copy(product(k, a, b, rows, cols), "GM")
        k.copy(k.vector(k.copy(ring[k.share(rows), cols], "UB").sum(0)), y[:, cols], accumulate=True)


@own(lambda a, b: np.hstack([part - part.max(1, keepdims=True) for part in np.split(a @ b, [32, 64], 1)]), **HALVES)
def blockwise_maxima_of_a_product(k, a, b):
    """The step of its inner loop is part of its meaning."""
    y = k.output("y", (M, N), "float32")
    with k.deal((M, size(k, "tile_m", 16, 32))) as (rows,):
        ring, mine = k.copy(product(k, a, b, rows, tk.Span.of(N)), "GM"), k.share(rows)
        with k.loop(N, 32) as cols:
            tile = k.copy(ring[mine, cols], "UB")
            k.copy(k.vector(tile - tile.max()), y[mine, cols])


@own(
    lambda x, w, v: np.maximum(x @ w, 0) @ v,
    2e-3,
    x=((M, K), "float16"),
    w=((K, 48), "float16"),
    v=((48, N), "float16"),
)
def two_layers(k, x, w, v):
    y = k.output("y", (M, N), "float32")
    with k.deal((M, size(k, "tile_m", 16, 32))) as (rows,):
        ring, mine = k.copy(product(k, x, w, rows, tk.Span.of(48)), "GM"), k.share(rows)
        hidden = k.buffer("hidden", "GM", (rows, 48), "float16")
        k.copy(k.vector(np.maximum(k.copy(ring[mine], "UB"), 0), "float16"), hidden[mine])
        left = k.copy(k.copy(hidden, "L1"), "L0A")
        with k.loop(N, size(k, "tile_n", 16, 32, 80)) as cols:
            total = k.accumulator(rows, cols)
            k.mmad(total, left, k.copy(k.copy(v[:, cols], "L1"), "L0B"), accumulate=False)
            k.copy(total, y[rows, cols])


@own(lambda x: np.diff(np.exp(x)), **X)
def differences_of_a_computed_tile(k, x):
    y = k.output("y", (M, N - 1), "float32")
    with k.deal((M, size(k, "tile_rows", 1, 5, 40))) as (rows,):
        grown = k.vector(np.exp(k.copy(x[rows], "UB")))
        k.copy(k.vector(grown[:, 1:] - grown[:, :-1]), y[rows])


@own(lambda x: np.convolve(x, [1, -2, 1], "same"), x=(500, "float32"))
def stencil(k, x):
    y = k.output("y", 500, "float32")
    with k.deal((500, size(k, "tile_len", 8, 96, 504))) as (part,):
        halo = k.copy(x.padded()[part.window(3) - 1], "UB")
        taps = [halo[tk.Span(shift, part.size, part.upper)] for shift in range(3)]
        k.copy(k.vector(taps[0] - 2 * taps[1] + taps[2]), y[part])


@own(lambda x: (x * x).sum(1, keepdims=True), **X)
def sums_in_a_wide_accumulator(k, x):
    """The tail of a row must leave the rest of the accumulator alone."""
    y, width = k.output("y", (M, 1), "float32"), size(k, "tile_cols", 8, 32, 64)
    with k.deal((M, size(k, "tile_rows", 1, 8))) as (rows,):
        sums = k.vector(0, k.buffer("sums", "UB", (rows, width), "float32"))
        with k.loop(N, width) as cols:
            tile, part = k.copy(x[rows, cols], "UB"), sums[:, tk.Span(0, cols.size, cols.upper)]
            k.vector(np.exp(np.log(tile * tile)) + part, part)
        k.copy(k.vector(sums.sum()), y[rows])


@own(lambda x: x / np.abs(x).max(1, keepdims=True), **X)
def row_kept_on_the_chip(k, x):
    """A buffer is filled piece by piece, with a running maximum, and then read whole."""
    y = k.output("y", (M, N), "float32")
    with k.deal((M, size(k, "tile_rows", 1, 8))) as (rows,):
        kept = k.buffer("kept", "UB", (rows, N), "float32")
        top = k.vector(0, k.buffer("top", "UB", (rows, 1), "float32"))
        with k.loop(N, size(k, "tile_cols", 8, 32)) as cols:
            k.vector(np.maximum(top, np.abs(k.copy(x[rows, cols], kept[:, cols])).max()), top)
        k.copy(k.vector(kept / top), y[rows])


@own(lambda x: np.array([sum(0.5 ** (t - s) * x[s] for s in range(t + 1)) for t in range(M)]), **X)
def recurrence(k, x):
    y = k.output("y", (M, N), "float32")
    with k.deal((N, size(k, "tile_cols", 8, 32))) as (cols,):
        state = k.vector(0, k.buffer("state", "UB", cols, "float32"))
        with k.loop(M, 1) as step:
            k.copy(k.vector(state * 0.5 + k.copy(x[step.start, cols], "UB"), state), y[step.start, cols])


@own(lambda x: (x[:, 64:] + 1, x[:, :1] * 2), **X)
def what_a_loop_leaves_behind(k, x):
    last, first = k.output("last", (M, 6), "float32"), k.output("first", (M, 1), "float32")
    with k.deal((M, size(k, "tile_rows", 1, 8))) as (rows,):
        held = k.buffer("held", "UB", (rows, 32), "float32")
        with k.loop(N, 32) as cols:
            k.vector(k.copy(x[rows, cols], "UB") + 1, held.refill(rows, cols))
        k.copy(held[:, :6], last[rows])
        k.copy(k.vector(k.vector(k.copy(x[rows], "UB") * 2)[:, :1]), first[rows])


@own(lambda x: x * 8 + 1 + 2 * 2 + 0 * 4 - 1, **X)
def rounds_in_place(k, x):
    y, tile_rows = k.output("y", (M, N), "float32"), size(k, "tile_rows", 3, 16)
    with k.deal((M, tile_rows)) as (rows,):
        k.copy(k.copy(x[rows], "UB"), y[rows])
    with k.deal((M, tile_rows), repeat=3) as (rows,):
        k.copy(k.vector(k.copy(y[rows], "UB") * 2 + k.round), y[rows])


@own(lambda x: (x + (np.arange(M)[:, None] - 5) // 3 + (np.arange(M)[:, None] - 5) % 3).T, **X)
def positions_and_a_transpose(k, x):
    y = k.output("y", (N, M), "float32")
    with k.deal((M, 1), (N, size(k, "tile_cols", 8, 32))) as (rows, cols):
        shifted = k.copy(x[rows, cols], "UB") + (rows.start - 5) // 3 + (rows.start - 5) % 3
        k.copy(k.vector(k.vector(shifted).T), y[cols, rows])


@own(lambda x, scale: x * np.repeat(scale, [9, 0, 27, 1])[:, None], **X, scale=(4, "float32"))
def ragged_scaling(k, x, scale):
    y = k.output("y", (M, N), "float32")
    with k.deal(([9, 0, 27, 1], size(k, "tile_rows", 1, 4, 9, 32))) as (rows,):
        k.copy(k.vector(k.copy(x[rows], "UB") * k.copy(scale[rows.group], "UB")), y[rows])


@own(lambda x: np.cumsum(x, 0)[np.minimum(np.arange(8, M + 8, 8), M) - 1], **X)
def growing_prefixes(k, x):
    """Each job has a loop of another length."""
    y = k.output("y", (5, N), "float32")
    with k.deal((M, 8)) as (rows,):
        total = k.vector(0, k.buffer("total", "UB", (1, N), "float32"))
        with k.loop(tk.Span(0, rows.start + rows.size, M), size(k, "tile_rows", 3, 8, 40)) as earlier:
            k.vector(total + k.copy(x[earlier], "UB").sum(0), total)
        k.copy(total[0], y[rows.index])


@own(lambda x: np.exp(x), **X)
def junk_beyond_the_tail(k, x):
    """It computes on all of a buffer that the tail fills in part."""
    y, width = k.output("y", (M, N), "float32"), size(k, "tile_cols", 16, 64)
    with k.deal((M, 4), (N, width)) as (rows, cols):
        landing, own = k.buffer("landing", "UB", (rows, width), "float32"), tk.Span(0, cols.size, cols.upper)
        k.copy(x[rows, cols], landing[:, own])
        k.copy(k.vector(np.exp(landing))[:, own], y[rows, cols])
