"""Ops that users write with the builder, right and wrong."""

import numpy as np
import pytest

import tilekit as tk

from problems import noise


def layer_norm(k):
    x, y, gain = (
        k.input("x", (70, 100), "float16"),
        k.output("y", (70, 100), "float16"),
        k.input("gain", 100, "float16"),
    )
    copies = k.param("buffers", [1, 2])
    with k.deal((70, k.param("tile_rows", 70))) as (rows,):
        tile = k.copy(x[rows], "UB", copies=copies)
        centred = tile - tile.sum() / 100
        result = centred / np.sqrt((centred * centred).sum() / 100 + 1e-5) * k.copy(gain, "UB")
        k.copy(k.vector(result, name="normalise", copies=copies), y[rows])


def test_a_users_op_gets_every_reader():
    op, x, gain = tk.Op("layer_norm", layer_norm), noise((70, 100), "float16"), noise(100, "float16", 1)
    plan, exact = tk.solve(op, "910B1"), x.astype(float)
    wanted = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5) * gain
    np.testing.assert_allclose(tk.execute(plan, x, gain).y, wanted, atol=5e-3)
    assert tk.simulate(plan).evidence == "extrapolated" and not tk.check(
        op, "910B1", {"tile_rows": 70}, budget={"UB": 8192}
    )
    assert tk.dashboard(op).plan == plan and tk.plot.split(plan).data


def reads_first(k, x, y, rows):
    k.copy(k.buffer("empty", "UB", (rows, 64), "float32"), y[rows])


def lacks_a_path(k, x, y, rows):
    k.copy(k.copy(x[rows], "L0A"), y[rows])


def writes_past_the_end(k, x, y, rows):
    small = k.buffer("small", "UB", (4, 64), "float32")
    k.copy(k.copy(x[rows], small[0 : rows.size]), y[rows])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (reads_first, "'store_y' reads 'empty' before"),
        (lacks_a_path, "'load_x_l0a' copies 'x'.*no path GM>L0A"),
        (writes_past_the_end, "'load_small' writes past the end of 'small'"),
    ],
)
def test_a_wrong_description_is_reported_by_stage_and_buffer(body, words):
    def describe(k):
        x, y = k.input("x", (32, 64), "float32"), k.output("y", (32, 64), "float32")
        with k.deal((32, 8)) as (rows,):
            body(k, x, y, rows)

    with pytest.raises(tk.TilekitError, match=words):
        tk.solve(tk.Op("wrong", describe), "910B1")
