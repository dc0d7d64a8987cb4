"""What the public builder can say: views, ragged grids, formulas and primitives of one's own."""

import dataclasses

import numpy as np
import pytest

import tilekit as tk

X = np.arange(64 * 32, dtype="float32").reshape(64, 32)


@pytest.mark.parametrize("chip", ["910B1", "310P3", "950PR"])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[32:64],
        lambda x: x[8:][4:36],
        lambda x: x[::2],
        lambda x: x[1::2, 8:24],
        lambda x: x[..., 3:8],
        lambda x: x[:, 1::2],
        lambda x: x[-16:],
    ],
)
def test_a_view_selects_what_numpys_does(view, chip):
    def describe(k):
        x, y = k.input("x", X.shape, "float32"), k.output("y", view(X).shape, "float32")
        with k.deal((len(view(X)), 5)) as (rows,):
            k.copy(k.vector(k.copy(view(x)[rows], "UB") + 0), y[rows])

    plan = tk.solve(tk.Op("view", describe), chip)
    np.testing.assert_array_equal(tk.execute(plan, X).y, view(X))
    assert tk.verify(plan) == []


def test_two_writes_fill_one_slot_of_a_double_buffer():
    def swap_halves(k):
        x, y = k.input("x", X.shape, "float32"), k.output("y", X.shape, "float32")
        with k.deal((64, 8)) as (rows,):
            tile, out = k.copy(x[rows], "UB"), k.buffer("out", "UB", (rows, 32), "float32", copies=2)
            k.vector(-tile[:, 16:], out[:, :16])
            k.vector(tile[:, :16] + 0, out[:, 16:])
            k.copy(out, y[rows])

    plan = tk.solve(tk.Op("swap_halves", swap_halves), "910B1", fix={"cores": 2})
    np.testing.assert_array_equal(tk.execute(plan, X).y, np.hstack([-X[:, 16:], X[:, :16]]))


def test_a_ragged_grid_knows_its_group_and_may_have_several_outputs():
    groups = [10, 0, 41, 13]

    def scale_groups(k):
        x, scale = k.input("x", X.shape, "float32"), k.input("scale", (4, 32), "float32")
        y, top = k.output("y", X.shape, "float32"), k.output("top", (64, 1), "float32")
        with k.deal((groups, k.param("tile_rows", [4, 16]))) as (rows,):
            tile = k.copy(x[rows], "UB")
            k.copy(k.vector(tile * k.copy(scale[rows.group], "UB")), y[rows])
            k.copy(k.vector(tile.max()), top[rows])

    result = tk.execute(tk.solve(tk.Op("scale_groups", scale_groups), "910B1"), X, X[:4])
    np.testing.assert_array_equal(result.y, X * np.repeat(X[:4], groups, 0))
    np.testing.assert_array_equal(result.top, X.max(1, keepdims=True))


@pytest.mark.parametrize(
    "formula", [lambda x: np.fft.fft(x), lambda x: x @ x, lambda x: x if x > 0 else -x, lambda x: x.sort()]
)
def test_what_is_no_formula_is_refused_at_the_users_line(formula):
    with pytest.raises(tk.TilekitError, match=r"At line \d+ of test_builder\.py"):
        tk.solve(tk.ops.fused(formula, {"x": (X.shape, "float32")}), "910B1")


@dataclasses.dataclass(frozen=True)
class Roll(tk.Primitive):
    by: int

    def cycles(self, stage):
        return stage.reads[0].tile[0] * 3

    def run(self, stage, reads, writes, at):
        writes[0].valid[...] = np.roll(reads[0].valid, self.by, -1)


def test_a_plan_with_a_users_primitive_saves_and_loads_given_that_primitive(tmp_path):
    def describe(k):
        x, y = k.input("x", X.shape, "float32"), k.output("y", X.shape, "float32")
        with k.deal((64, k.param("tile_rows", 64))) as (rows,):
            rolled = k.buffer("rolled", "UB", (rows, 32), "float32")
            k.stage(Roll(3), [k.copy(x[rows], "UB")], [rolled])
            k.copy(rolled, y[rows])

    plan = tk.solve(tk.Op("roll", describe), "910B1")
    path = plan.save(tmp_path / "plan.json")
    with pytest.raises(tk.TilekitError, match="Roll.*primitives="):
        tk.load(path)
    loaded = tk.load(path, primitives=[Roll])
    assert loaded == plan
    np.testing.assert_array_equal(tk.execute(loaded, X).y, np.roll(X, 3, -1))
