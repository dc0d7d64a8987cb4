"""Random descriptions, which use buffers and loops in any way that the builder allows."""

import numpy as np

import tilekit as tk


def random_op(seed):
    """An op with the inputs x and w. Its meaning may turn on its tiles, so only `tk.execute` says what it gives."""
    rng = np.random.default_rng(seed)
    m, n = (int(rng.choice(sizes)) for sizes in ([1, 5, 16, 37], [1, 8, 24, 45]))
    return tk.Op(f"random_{seed}", lambda k: _describe(k, m, n, np.random.default_rng(seed))), (m, n)


def _describe(k, m, n, rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    x, w = k.input("x", (m, n), "float32"), k.input("w", (n, n), "float32")
    y, z = k.output("y", (m, n), "float32"), k.output("z", (m, 1), "float32")

    def formula(a, b):
        return pick(
            a + b, a * 0.5 - b, np.maximum(a, b), a - b.max(), a + b.mean(0), b + a.cumsum(1) / 8, a.sum() / 8 + b
        )

    def steps(tiles, sums, rows, cols, depth):
        """Changes some tiles of `rows` by `cols`, and `sums`, which has a number for each row."""
        for _ in range(rng.integers(1, 4)):
            a, b, kind = pick(*tiles), pick(*tiles), rng.integers(8)
            if kind == 0:
                tiles = [*tiles, k.copy(x[rows, cols], "UB", copies=pick(1, 2))]
            elif kind == 1:
                tiles = [*tiles, k.vector(formula(a, b) + sums, copies=pick(1, 2))]
            elif kind == 2:
                k.vector(formula(a, b), a)
            elif kind == 3:
                k.vector(sums * pick(1, 0.5) + pick(a.max(), a.sum() / 8), sums)
            elif kind == 4:
                pick(
                    lambda a=a: k.copy(x[rows, cols], a),
                    lambda a=a: k.vector(1.5, a),
                    lambda a=a, b=b: k.vector(b * 1, a),
                )()
            elif depth < 2 and kind == 5 and not shares:
                with k.loop(rows, pick(1, 2, 3, 8)) as part:
                    steps([tile[part] for tile in tiles], sums[part], part, cols, depth + 1)
            elif depth < 2:
                with k.loop(cols, pick(8, 16)) as part:
                    inner = steps([tile[:, part] for tile in tiles], sums, rows, part, depth + 1)
                    k.vector(inner[-1] * 1, pick(*tiles)[:, part])
        return tiles

    with k.deal((m, pick(1, 4, 16, 32))) as (rows,):
        cols, shares = tk.Span.of(n), pick(False, True)
        mine = k.share(rows) if shares else rows
        if shares:
            total = k.accumulator(rows, cols)
            left, right = k.copy(x[rows], "L1"), k.copy(w, "L1")
            with k.loop(n, pick(8, 16, 64)) as depth:
                k.mmad(total, k.copy(left[:, depth], "L0A"), k.copy(right[depth], "L0B"))
            first = k.copy(k.copy(total, "GM")[mine], "UB")
        else:
            first = k.copy(x[rows], "UB")
        sums = k.vector(0, k.buffer("sums", "UB", (mine, 1), "float32"))
        tiles = steps([first], sums, mine, cols, 0)
        k.copy(k.vector(tiles[-1] + tiles[0]), y[mine])
        k.copy(sums, z[mine])
