"""The dashboards' Python side."""

import re

import ipywidgets
import numpy as np
import plotly.graph_objects as go
import pytest

import tilekit as tk
from tilekit.lowering.op import kernels
from tilekit.viz.views import keys, picker, tiles


def everything(widget):
    return [widget, *(each for child in getattr(widget, "children", ()) for each in everything(child))]


def control(board, description):
    return next(each for each in everything(board) if getattr(each, "description", None) == description)


def text(board):
    return " ".join(each.value for each in everything(board) if isinstance(each, ipywidgets.HTML | ipywidgets.Textarea))


def figures(board):
    outputs = (output for each in everything(board) for output in getattr(each, "outputs", ()))
    return [go.Figure(output["data"]["application/vnd.plotly.v1+json"]) for output in outputs]


def copied(board, **names):
    control(board, "copy as code").click()
    exec(next(each.value for each in everything(board) if isinstance(each, ipywidgets.Textarea)), names)
    return names["plan"]


def switch(board, view):
    next(each for each in everything(board) if isinstance(each, ipywidgets.ToggleButtons)).value = view


def test_dragging_pinning_copying_and_solving():
    board = tk.dashboard(tk.ops.matmul(512, 512, 512, "float16"), "910B1")
    solved = board.plan
    control(board, "pin to compare").click()
    control(board, "base_k").value = 16
    assert board.plan.tiling["base_k"] == 16 and board.plan.time_us > solved.time_us and len(figures(board)) == 3
    assert f"base_k={solved.tiling['base_k']}" in text(board)
    assert copied(board, op=solved.op) == board.plan
    control(board, "base_k").value = 512
    assert board.plan is None and "overflows by" in text(board) and len(figures(board)) == 1
    control(board, "solve").click()
    assert board.plan == solved and repr(board).startswith("Dashboard")


@pytest.mark.parametrize("name", ["attention", "softmax", "sort", "add"])
def test_every_control_of_every_op_gives_a_plan_or_a_message(name):
    board = tk.dashboard(tk.ops.exp(64, "float16"), "950PR")
    control(board, "op").value = name
    assert board.plan.op.name.startswith(name)
    for slider in [each for each in everything(board) if isinstance(each, ipywidgets.SelectionSlider)]:
        for value in (slider.options[0], slider.options[-1], slider.value):
            slider.value = value
            assert board.plan.tiling[slider.description] == value if board.plan else "does not fit" in text(board)
    control(board, "sizes").value = "0, many"
    assert board.plan is None and "sizes of" in text(board)


def test_dragging_any_key_there_and_back_restores_the_plan():
    board = tk.dashboard(tk.ops.matmul(256, 512, 1024, "float16"), "910B1")
    solved, followed = board.plan, set()
    for key in ("step_n", "step_ka", "base_k"):
        slider = control(board, key)
        slider.value = slider.options[-1 if slider.index == 0 or key == "step_ka" else 0]
        followed |= {key} if "these followed" in text(board) else set()
        slider.value = solved.tiling[key]
        assert board.plan.tiling == solved.tiling and "these followed" not in text(board)
    assert followed


def test_a_variant_is_held_against_the_best_of_all_and_a_refused_one_has_no_plan():
    board = tk.dashboard(tk.ops.softmax((64, 1000), "float16"), "910B1")
    best = board.plan
    control(board, "variant").value = "online"
    ratio = tk.solve(best.op, "910B1", fix={"variant": "online"}).time_us / best.time_us
    assert ratio > 1.01 and f"{ratio:.2f} times the solver" in text(board)
    board = tk.dashboard(tk.ops.softmax((64, 50_000), "float16"), "910B1")
    control(board, "variant").value = "whole_row"
    assert board.plan is None and "No tiling of whole_row fits" in text(board)
    assert not any(isinstance(each, ipywidgets.SelectionSlider) for each in everything(board))
    control(board, "variant").value = "online"
    assert board.plan.tiling["variant"] == "online"


def test_the_last_time_is_gone_while_the_next_is_solved():
    seen, boards = [], []

    def describe(k):
        seen.extend((board.plan, text(board).count("Predicted"), "Solving" in text(board)) for board in boards)
        x, y = k.input("x", 64, "float32"), k.output("y", 64, "float32")
        with k.deal((64, 64 // (k.chip.cube_cores - 20))) as (span,):
            k.copy(k.copy(x[span], "UB"), y[span])

    boards.append(board := tk.dashboard(tk.Op("mine", describe), "910B1"))
    control(board, "chip").label = "Ascend910B2"
    assert set(seen) == {(None, 0, True)} and board.plan.chip.name == "Ascend910B2"
    with pytest.raises((ZeroDivisionError, tk.TilekitError)):
        control(board, "chip").label = "Ascend910B3"
        tk.solve(tk.Op("mine", describe), "910B3")
    assert board.plan is None and "by zero" in text(board) and not figures(board)


def test_pins_stay_until_removed_and_are_compared_only_with_their_own_problem():
    board = tk.dashboard(tk.ops.gelu(2**16, "float16"), "910B1")
    for cores in range(1, 9):
        control(board, "cores").value = cores
        control(board, "pin to compare").click()
    control(board, "chip").label = "Ascend910B3"
    assert text(board).count("Speed-up now") == 8
    control(board, "remove").click()
    assert "pin 1<" not in text(board) and text(board).count("Speed-up now") == 7
    control(board, "op").value = "exp"
    assert "pin 8" in text(board) and "Speed-up now" not in text(board) and copied(board) == board.plan


@pytest.mark.parametrize(
    ("typed", "count", "sizes"),
    [
        *(
            (each, None, [4096, 1024])
            for each in ("4,096 1,024", "4096,1024", "(4,096, 1,024)", "4096X1_024", "[4096 × 1024]")
        ),
        ("4,096", None, [4096]),
        ("(4096,)", None, [4096]),
        ("512,512,512", 3, [512] * 3),
        ("32 128,256", None, [32, 128_256]),
        *((each, None, None) for each in ("4 096", "4,096,1,024", "4.096", "4k", "1e3", "-1", "", "²")),
        ("1 2", 3, None),
    ],
)
def test_sizes_are_read_as_meant_or_not_at_all(typed, count, sizes):
    assert picker.read_sizes(typed, count) == sizes


def test_a_comma_that_may_be_either_is_refused():
    with pytest.raises(tk.TilekitError, match="128256 or 128 256"):
        picker.read_sizes("128,256")


@pytest.mark.parametrize("options", ["len('a')", "axis=len('a')", "axis=0) + (1", "depth=2", "**{'axis': 0}"])
def test_options_are_literals_that_the_op_takes(options):
    with pytest.raises(tk.TilekitError, match="options"):
        picker.build("softmax", "8 8", "float16", options)


@pytest.mark.parametrize("name", tk.ops.__all__)
def test_every_op_can_be_picked(name):
    chooser = picker.OpPicker(None, name)
    op, code = chooser.chosen()
    assert eval(code, {"tk": tk, "parse_formula": picker.parse_formula}).name == op.name


def test_a_typed_formula_is_the_one_that_runs_and_is_copied():
    board = tk.dashboard(tk.ops.exp(64, "float32"), "910B1")
    control(board, "op").value = "fused"
    control(board, "sizes").value = "2 8"
    control(board, "options").value = "formula='-exp(x - max(x)) / 2 + gain**2'"
    gain, x = np.random.default_rng(0).normal(size=(2, 2, 8))
    wanted = -np.exp(x - x.max(1, keepdims=True)) / 2 + gain**2
    np.testing.assert_allclose(tk.execute(copied(board), x=x, gain=gain).y, wanted, atol=2e-2)
    control(board, "options").value = ""
    assert board.plan is None and "needs a formula" in text(board)


def test_every_key_of_every_op_has_its_level_and_a_line_of_help():
    ops = [picker.OpPicker(None, name).chosen()[0] for name in tk.ops.__all__]
    ops += [tk.ops.transpose((8, 64, 64), (0, 2, 1), "float16"), tk.ops.attention(1, 8, 1, 64, 64, "float16")]
    for kernel in (kernel for op in ops for kernel in kernels(op, tk.chip("910B1"))):
        for name in kernel.keys:
            (level, _), said = keys.place(kernel, name)
            assert level in ("Cores", "L1", "L0", "UB") and said, (kernel.family, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", tk.ops.__all__)
def test_every_op_opens_with_a_plan(name):
    board = tk.dashboard(tk.ops.exp(64, "float16"), "910B1")
    control(board, "op").value = name
    assert board.plan is not None, text(board)
    assert len(figures(board)) == 3


@pytest.mark.parametrize("shape", [(4096, 1000), (4096, 50_000), (1, 10**7)])
def test_the_picture_shows_tiles_that_are_large_enough_to_see(shape):
    plan = tk.solve(tk.ops.softmax(shape, "float16"), "910B1", fix={"variant": "online"})
    drawn = tiles.picture(plan.buffers, plan)
    sides = np.array(re.findall(r'width="([\d.]+)" height="([\d.]+)" fill="hsl', drawn), float)
    assert (sides.max(axis=0) >= 4).all() and "its first" in drawn
    assert sides.prod(axis=1).sum() >= 0.95 * tiles.WIDTH * 100 or "later tiles are grey" in drawn


def test_a_timeline_that_is_too_long_to_draw_is_named():
    board = tk.dashboard(tk.ops.exp(2**23, "float16"), "910B1")
    assert "stand in for the timeline" not in text(board)
    board = tk.dashboard(tk.ops.exp(2**30, "float16"), "910B1")
    assert "stand in for the timeline" in text(board)


def test_the_memory_view():
    board = tk.dashboard(tk.ops.log_softmax((64, 1000), "float16"), "910B1")
    switch(board, "memory")
    size, usable = control(board, "size"), tk.chip("910B1").capacity()["UB"]
    size.index = len(size.options) - 1
    assert tk.simulate(board.plan).capacity_bytes.sel(memory="UB") == usable
    size.value = 8192
    assert tk.simulate(board.plan).capacity_bytes.sel(memory="UB") == 8192 and len(figures(board)) == 3
    assert (
        f"tile_rows={board.plan.tiling['tile_rows']}" in text(board) and copied(board, op=board.plan.op) == board.plan
    )
    control(board, "vary").value = "tmp_bytes"
    assert board.plan.tiling["tmp_bytes"] == size.value == 8192 and board.sweep.sizes["chip"] == 2
    assert size.options[-1][1] <= usable
    switch(board, "tiling")
    assert board.plan == tk.solve(board.plan.op, "910B1")


def test_the_model_view_drags_the_chip_and_opens_a_kernel():
    model = tk.trace(lambda x: np.sort(np.exp(x)), tk.Tensor((256, 2048), "float16"))
    board, slow = tk.dashboard(model, "910B1"), tk.chip("910B1").replace(hbm_gb_s=225)
    real = board.plan
    assert control(board, "quant").label == control(board, "dtype").label == "as configured"
    control(board, "HBM GB/s").value = 225
    plan = board.plan
    assert plan == tk.solve(model, slow) == copied(board, model=model) and len(figures(board)) == 2
    assert plan.time_us > real.time_us and f"{plan.time_us / real.time_us:.2f} times the real chip" in text(board)
    for name, kernel in plan.kernels.items():
        control(board, name).click()
        assert board.plan == kernel == copied(board, op=kernel.op) and "1.00 times the solver" in text(board)
        switch(board, "model")
    control(board, "real chip").click()
    assert board.plan == real


def test_a_model_takes_a_dtype_that_its_chip_has():
    model = tk.trace(np.exp, tk.Tensor(4096, "bfloat16"))
    board = tk.dashboard(model, "310P3")
    assert board.plan is None and "float16" in text(board)
    control(board, "dtype").value = "float16"
    assert board.plan == tk.solve(model.astype("float16"), "310P3") == copied(board, model=model)


@pytest.mark.slow
def test_the_model_view_solves_the_decoder_that_is_asked_for():
    board = tk.dashboard(tk.trace(np.exp, tk.Tensor(64, "float16")), "910B2")
    control(board, "model").value = "gpt2"
    control(board, "batch").value = 2
    assert board.plan == tk.solve(tk.llm("gpt2", batch=2, tokens=1, context=1024), "910B2") == copied(board)
    control(board, "context").value = 5000
    assert board.plan is None and "1,024 positions" in text(board) and not figures(board)
