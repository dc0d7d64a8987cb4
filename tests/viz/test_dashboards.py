"""The dashboards' Python side."""

import ipywidgets
import plotly.graph_objects as go
import pytest

import tilekit as tk


def everything(widget):
    return [widget, *(each for child in getattr(widget, "children", ()) for each in everything(child))]


def control(board, description):
    return next(each for each in everything(board) if getattr(each, "description", None) == description)


def text(board):
    return " ".join(each.value for each in everything(board) if isinstance(each, ipywidgets.HTML | ipywidgets.Textarea))


def figures(board):
    outputs = (output for each in everything(board) for output in getattr(each, "outputs", ()))
    return [go.Figure(output["data"]["application/vnd.plotly.v1+json"]) for output in outputs]


def test_dragging_pinning_copying_and_solving():
    board = tk.dashboard(tk.ops.matmul(512, 512, 512, "float16"), "910B1")
    solved = board.plan
    control(board, "pin to compare").click()
    control(board, "base_k").value = 16
    assert board.plan.tiling["base_k"] == 16 and board.plan.time_us > solved.time_us and len(figures(board)) == 3
    assert f"base_k={solved.tiling['base_k']}" in text(board)
    control(board, "copy as code").click()
    names = {"op": solved.op}
    exec(text(board)[text(board).index("import tilekit") :], names)
    assert names["plan"] == board.plan
    control(board, "base_k").value = 512
    assert board.plan is None and "overflows by" in text(board) and len(figures(board)) == 1
    control(board, "solve").click()
    assert board.plan == solved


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


def test_the_memory_view():
    board = tk.dashboard(view="memory")
    control(board, "size").value = 8192
    assert tk.simulate(board.plan).capacity_bytes.sel(memory="UB") == 8192 and len(figures(board)) == 3
    control(board, "vary").value = "tmp_bytes"
    assert board.plan.tiling["tmp_bytes"] == control(board, "size").value and board.sweep.sizes["chip"] == 2
