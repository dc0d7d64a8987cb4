"""What figures, reprs and reports hold."""

import csv
import json
import re

import numpy as np
import pytest

import tilekit as tk
from tilekit import cli

EVIL = "<script>alert(1)</script>$x$"


def describe(k):
    x, y = k.input(EVIL, (64, 64), "float32"), k.output("=1+1", (64, 64), "float32")
    with k.deal((64, k.param("rows", 64))) as (rows,):
        k.copy(k.vector(k.copy(x[rows], "UB") + 1, name=EVIL), y[rows])


@pytest.fixture(scope="module")
def evil():
    return tk.solve(tk.Op(EVIL, describe), tk.chip("910B1").replace(name=EVIL))


@pytest.mark.parametrize("name", ["graph", "buffers", "memory_map", "timeline", "breakdown", "roofline", "split"])
def test_every_plan_figure_draws_every_kind_of_plan_and_keeps_text_as_text(name, evil):
    draw = getattr(tk.plot, name)
    text = json.dumps(json.loads(draw(evil).to_json()))
    assert "&lt;script&gt;" in text and "<script>" not in text and "$x$" not in text
    model = tk.trace(lambda x, w: np.sort(x @ w) + 1, *[tk.Tensor((64, 64), "float16")] * 2)
    for each in (model, tk.ops.sort((2, 50_000), "int32"), tk.ops.attention(1, 2, 40, 70, 16, "float16", causal=True)):
        assert draw(tk.solve(each, "950PR")).data


def test_reprs_keep_text_as_text(evil):
    report = tk.fit([tk.Buffer(EVIL, "UB", 10**6, "int8")], "910B1")
    for shown in (evil, evil.op, evil.chip, report):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script>" not in shown._repr_html_()
    model = tk.datasets.transformer_layer("gpt2", 1)
    assert "matmul_0" in model._repr_html_() and "matmul_0" in tk.solve(model, "910B1")._repr_html_()


def test_an_account_that_does_not_add_up_says_that_addresses_are_shared():
    for second, shared in (((1, 1), True), ((0, 1), False)):
        buffers = [tk.Buffer(name, "UB", 640, "int8", live=live) for name, live in (("a", (0, 0)), ("b", second))]
        assert ("1,280 B, but" in tk.fit(buffers, "910B1")._repr_html_()) == shared


def test_the_split_covers_the_output_once():
    plan = tk.solve(tk.ops.matmul(100, 300, 64, "float16"), "310P3", fix={"base_m": 32, "base_n": 64})
    covered = np.zeros((100, 300), int)
    for trace in tk.plot.split(plan).data:
        for left, width, middle, height in zip(trace.base, trace.x, trace.y, trace.width):
            covered[int(middle - height / 2) : int(middle + height / 2), left : left + width] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize(
    ("op", "variant"),
    [
        (tk.ops.concat([(70, 50), (70, 300)], "float16"), "default"),
        (tk.ops.matmul(100, 300, 4096, "float32"), "single_core_split_k"),
        (tk.ops.grouped_matmul([0, 5, 100], 80, 64, "float16"), "direct"),
        (tk.ops.conv2d((2, 16, 9, 9), (24, 16, 3, 3), "float16"), "direct"),
        (tk.ops.attention(1, 4, 1, 2000, 64, "float16", kv_heads=1), "split_kv"),
    ],
    ids=str,
)
def test_the_tiles_of_a_split_add_up_to_the_output(op, variant):
    figure = tk.plot.split(tk.solve(op, "910B1", fix={"variant": variant}))
    area = figure.layout.xaxis.range[1] * figure.layout.yaxis.range[0]
    assert sum(np.dot(trace.x, trace.width) for trace in figure.data) == area


def test_the_split_of_a_convolution_is_its_own_and_not_that_of_its_layout_pass():
    op = tk.ops.conv2d((1, 16, 8, 8), (32, 16, 1, 1), "float16")
    tiles, *_ = tk.plot.split(tk.solve(op, "910B1", fix={"tile_out": 16, "tile_pixels": 32})).data
    assert list(zip(tiles.width, tiles.x)) == [(16, 32)] * 4


def test_rows_that_go_where_indices_say_have_no_split_and_count_only_themselves():
    plan = tk.solve(tk.ops.scatter((32768, 256), 16, "float16"), "910B1")
    with pytest.raises(tk.TilekitError, match="indices"):
        tk.plot.split(plan)
    assert tk.plot.roofline(plan).data[-1].y[0] * plan.time_us * 1e6 < 3 * 16 * 256


def test_hf32_has_its_own_ceiling():
    plans = [tk.solve(tk.ops.matmul(64, 64, 64, "float32", hf32=hf32), "950PR") for hf32 in (False, True)]
    plain, rounded = (tk.plot.roofline(plan).data[0].y[-1] for plan in plans)
    assert rounded > plain


def test_a_long_timeline_is_binned_and_keeps_its_busy_time():
    plan = tk.solve(tk.ops.exp(2**22, "float16"), "910B1", fix={"cores": 1, "tile_len": 64})
    run, figure = tk.simulate(plan), tk.plot.timeline(plan)
    assert sum(len(trace.x) for trace in figure.data) == 3 * 400
    for trace in figure.data:
        assert np.dot(trace.x, trace.width) / 0.7 == pytest.approx(float(run.busy_us.sel(pipe=trace.name)[0]), rel=1e-3)


def test_a_curve_marks_the_capacity_and_what_is_extrapolated(tmp_path):
    op = tk.ops.gelu((64, 500), "float32")
    result = tk.sweep(lambda chip, ub: tk.solve(op, chip, budget={"UB": ub}), chip=["910B2", "310B1"], ub=[8192, 16384])
    figure = tk.plot.curve(result, x="ub", y="time_us", color="chip")
    assert [trace.name for trace in figure.data[:2]] == ["910B2", "310B1 (extrapolated)"]
    assert figure.layout.shapes[0].x0 == 188_160 and "µs" in figure.layout.yaxis.title.text
    assert "extrapolated" in tk.plot.speedup(*result.time_us).layout.title.text
    page = tk.plot.save(figure, tmp_path / "curve.html", data=True).read_text()
    assert not re.search(r"<script[^>]* src=", page)
    rows = list(csv.DictReader((tmp_path / "curve.csv").read_text().splitlines()))
    assert [float(row["time_us"]) for row in rows] == result.time_us.values.ravel().tolist()


def test_a_prediction_is_called_one_and_has_its_error():
    op = tk.ops.matmul(256, 256, 256, "float16")
    plan, result = tk.solve(op, "910B1"), tk.sweep(lambda chip: tk.solve(op, chip), chip=["910B1", "310B1"])
    median = float(re.search(r"median of ([\d.]+)%", tk.methods(plan))[1])
    figures = [draw(plan) for draw in (tk.plot.graph, tk.plot.timeline, tk.plot.breakdown, tk.plot.roofline)]
    for figure in (*figures, tk.plot.curve(result.sel(chip=["910B1"]), "chip", "time_us")):
        note = figure.layout.meta["title"][1]
        assert note.startswith("predicted") and "measured" not in note and "extrapolated" not in note
        assert int(re.search(r"median error (\d+)%", note)[1]) == pytest.approx(median, abs=0.55)
    assert "extrapolated" in tk.plot.curve(result.sel(chip=["310B1"]), "chip", "time_us").layout.meta["title"][1]


def test_an_interval_is_a_band_with_a_gap_where_a_point_failed(tmp_path):
    result = tk.sweep(lambda n: {"time_us": 6 / n, "low_us": 3 / n, "high_us": 12 / n}, n=[-2, -1, 0, 3])
    line, band = (figure := tk.plot.curve(result, "n", "time_us")).data
    assert band.x == (-2, -1, -1, -2, None, 3, 3, None) and band.y == (-1.5, -3, -12, -6, None, 1, 4, None)
    tk.plot.save(figure, tmp_path / "a.html", data=True)
    assert (tmp_path / "a.csv").read_text().splitlines()[::4] == [
        "series,n,time_us,low_us,high_us",
        "time_us,3,2.0,1.0,4.0",
    ]


def test_plans_and_their_sweeps_show_their_intervals(evil):
    for plan in (evil, tk.solve(tk.trace(np.exp, tk.Tensor(4096, "float16")), "910B1")):
        low, high = plan.interval_us
        for shown in (plan._repr_html_(), tk.plot.timeline(plan).layout.meta["title"][1]):
            assert f"90% interval {low:.1f} to {high:.1f} µs" in shown
        band = tk.plot.curve(tk.sweep(lambda n, plan=plan: plan, n=[1]), "n", "time_us").data[-1]
        assert band.y == (low, high, None)


def test_equal_lines_all_show_and_infeasible_points_are_crosses():
    result = tk.sweep(lambda n, k: {"GB/s": n * max(k, 2), "feasible": n > 1}, n=[1, 2], k=[1, 2, 3])
    figure = tk.plot.curve(result, "n", "GB/s")
    under, over, apart = (trace.line.width for trace in figure.data)
    assert under > over + 1 and over == apart and figure.layout.yaxis.title.text == "GB/s"
    assert figure.data[0].marker.symbol == ("x-thin-open", "circle")


def test_lines_too_close_to_part_on_a_logarithmic_axis_both_show():
    result = tk.sweep(lambda n, k: {"work": n * k}, n=[1, 2], k=[100, 103, 10_000])
    under, over, apart = (trace.line.width for trace in tk.plot.curve(result, "n", "work").data)
    assert under > over == apart


def test_a_long_plans_pipes_are_in_milliseconds():
    plan = tk.solve(tk.ops.exp(2**30, "float16"), "910B1")
    figure = tk.plot.breakdown(plan)
    assert figure.layout.xaxis.title.text.endswith("(ms)")
    assert 1000 * max(figure.data[0].x) == pytest.approx(float(tk.simulate(plan).busy_us.max()))


@pytest.mark.parametrize("times", [[20_000, 30_000, 141_000], [500, 20_000, 4_000_000]])
def test_long_times_are_read_in_milliseconds_and_series_have_units(times):
    result = tk.sweep(lambda n, hbm_gb_s: {"time_us": times[n]}, n=range(3), hbm_gb_s=[800.0])
    figure = tk.plot.curve(result, "n", "time_us", color="hbm_gb_s")
    ticks = figure.layout.yaxis
    assert ticks.title.text == "predicted time (ms)" and max(ticks.tickvals) > max(times)
    assert [1000 * float(each.replace(",", "")) for each in ticks.ticktext] == pytest.approx(ticks.tickvals)
    assert figure.data[0].name == "HBM bandwidth = 800 GB/s" and list(figure.data[0].y) == times


def test_a_heat_map_of_scheduled_times_is_not_called_a_bound():
    grid = tk.explore(tk.ops.gelu(2**16, "float16"), "910B1", tile_len=[256, 512], cores=[1, 2])
    assert "bound" not in tk.plot.heatmap(grid).layout.meta["title"][1]


def test_a_speed_up_names_its_sides():
    times = tk.sweep(lambda ub, n: {"time_us": n / ub}, ub=[1024, 2048], n=[1, 2]).time_us
    assert tk.plot.speedup(*times).layout.meta["title"] == ["Speed-up of UB = 2 KiB over UB = 1 KiB"]
    old, new = (each.to_series().rename(name) for each, name in zip(times, ("theirs", "ours")))
    assert tk.plot.speedup(old, new).layout.meta["title"] == ["Speed-up of ours over theirs"]


def test_any_variable_has_a_band_between_its_own_ends():
    result = tk.sweep(lambda n: {"rate": 2 * n, "low_rate": n, "high_rate": 3 * n}, n=[1, 2])
    assert tk.plot.curve(result, "n", "rate").data[-1].y == (1, 2, 6, 3, None)


def test_open_points_on_a_solid_line_are_explained():
    op = tk.ops.matmul(256, 256, 256, "float16")
    result = tk.sweep(lambda chip: tk.solve(op, chip), chip=["910B1", "310B1"])
    assert "open: extrapolated" in tk.plot.curve(result, "chip", "time_us").layout.meta["title"][1]


def test_a_speed_up_says_what_it_leaves_out():
    assert "2 of 3 left out" in tk.plot.speedup({"a": 2, "b": 2, "c": np.nan}, {"a": 1, "c": 1}).layout.title.text


def test_a_roofline_names_plans_by_their_differences_and_places_a_sort():
    op = tk.ops.gelu(2**16, "float16")
    plans = [tk.solve(op, "910B1", budget={"UB": size}) for size in (2048, 4096)]
    assert [trace.name[:8] for trace in tk.plot.roofline(*plans).data[-2:]] == ["UB 2 KiB", "UB 4 KiB"]
    assert tk.plot.roofline({"mine": plans[0]}).data[-1].name.startswith("mine")
    plan = tk.solve(tk.ops.topk((8, 1000), 4, "float16"), "910B1")
    point = tk.plot.roofline(plan).data[-1]
    assert point.y[-1] / point.x[-1] * 1e6 == pytest.approx(float(tk.simulate(plan).hbm_bytes) / plan.time_us)


@pytest.mark.parametrize("draw", [tk.plot.buffers, tk.plot.memory_map])
def test_a_small_buffer_has_its_name(draw):
    figure = draw(tk.fit([tk.Buffer("large", "UB", 150_000, "int8"), tk.Buffer("tiny", "UB", 32, "int8")], "910B1"))
    assert figure.data[0].text == ("large", "") and figure.layout.annotations[0].text == "also tiny"


def test_the_split_of_attention_has_every_head():
    tiles = tk.plot.split(tk.solve(tk.ops.attention(2, 3, 40, 70, 16, "float16"), "910B1")).data
    assert sum(np.dot(trace.x, trace.width) for trace in tiles) == 2 * 3 * 40 * 16
    assert max(middle + height / 2 for trace in tiles for middle, height in zip(trace.y, trace.width)) == 2 * 3 * 40


def test_a_report_says_which_figure_it_leaves_out(tmp_path):
    command = f"solve exp {2**28} --fix cores=1 tile_len=16 --html {tmp_path}/r.html"
    assert cli.main(command.split()) == 0 and "The timeline figure is left out" in (tmp_path / "r.html").read_text()


def test_saving_a_figure_spares_the_measurements_beside_it(tmp_path):
    mine, rows = tmp_path / "mine.csv", "op,dtype,shapes,duration_us\ngelu,fp16,256x1024,5.1\n"
    mine.write_text(rows)
    figure = tk.plot.accuracy(tk.validate(mine, chip="910B3"))
    with pytest.raises(tk.TilekitError, match="mine.csv exists"):
        tk.plot.save(figure, tmp_path / "mine.html", data=True)
    assert mine.read_text() == rows and not (tmp_path / "mine.html").exists()
    tk.plot.save(figure, tmp_path / "mine.html", data=tmp_path / "plotted.csv")
    assert (tmp_path / "plotted.csv").read_text().startswith("series,measured time (µs),predicted time (µs)")


def test_saving_again_replaces_the_figures_own_data_unless_it_was_edited(tmp_path):
    def save(factor):
        result = tk.sweep(lambda n, k, side: {"work": n * k * factor}, n=[2], k=[3], side=["left"])
        tk.plot.save(tk.plot.curve(result, "n", "work", color="k", facet="side"), tmp_path / "a.html", data=True)
        return (tmp_path / "a.csv").read_text()

    assert save(1) == "series,side,k,n,work\nk = 3,left,3,2,6.0\n" and save(2).endswith(",12.0\n")
    (tmp_path / "a.csv").write_text(save(3) + "my note\n")
    with pytest.raises(tk.TilekitError, match="unedited"):
        save(3)


def test_the_command_line_prints_a_plan_and_writes_a_report(tmp_path, capsys):
    assert (
        cli.main(f"solve matmul 256 256 256 --chip 910B1 --html {tmp_path}/r.html --save {tmp_path}/p.json".split())
        == 0
    )
    assert capsys.readouterr().out.strip() == repr(tk.load(tmp_path / "p.json"))
    assert (tmp_path / "r.html").read_text().count('class="plotly-graph-div"') == 6


def test_without_chromium_export_says_what_to_install(evil, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(tk.TilekitError, match="install chromium"):
        tk.plot.save(tk.plot.buffers(evil), tmp_path / "figure.pdf")
