"""Tables of measurements, as people save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import tilekit as tk
from tilekit.study.measurements import case_of, read_measurements

CLEAN = "soc,op,dtype,shapes,duration_us\n910B1,gelu,fp16,64x1024,4.5\n910B1,add,fp32,4096x4096,1234.25\n"
MATMUL = {"op": "matmul", "dtype": "fp16", "m": 512, "n": 512, "k": 512}


def saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, newline="", encoding="utf-8")
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace("4.5", "４．５ µs").replace("1234.25", "1'234.25"),
        "\ufeffMy timings\r\n\r\n" + CLEAN.replace("\n", "\r\n,,,,\r\n"),
        CLEAN.replace("1234.25", '"1,234.25"').replace("duration_us", " Duration (us) "),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    clean, other = (tk.validate(saved(tmp_path, each)) for each in (CLEAN, text))
    np.testing.assert_array_equal([other.measured_us, other.predicted_us], [[4.5, 1234.25], clean.predicted_us])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no header"),
        (CLEAN[:-20], "is whole"),
        (CLEAN.replace("4.5", "4,5"), "6 cells"),
        ("op,dtype,op\n", "twice"),
    ],
)
def test_a_damaged_table_is_refused_with_the_cause(text, words, tmp_path):
    with pytest.raises(tk.TilekitError, match=words):
        tk.validate(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        (["1.480", "31,2"], [1480, 31.2]),
        (["1,480", "31.2"], [1480, 31.2]),
        (["1,480", "31,2"], [1.48, 31.2]),
        (["1.480", "31.2"], [1.48, 31.2]),
        (["9.5", "31,2", "7.5"], [9.5, 31.2, 7.5]),
        (["1,480", "31"], [np.nan, 31]),
    ],
)
def test_other_cells_show_what_a_separator_means(times, wanted, tmp_path):
    text = "soc;op;dtype;shapes;duration_us\n" + "".join(f"910B1;relu;fp16;64;{time}\n" for time in times)
    np.testing.assert_array_equal(tk.validate(saved(tmp_path, text)).measured_us, wanted)
    with pytest.raises(tk.TilekitError, match="two meanings"):
        tk.validate(saved(tmp_path, text + "".join(f"910B1;relu;fp16;64;{time}\n" for time in ("2.500", "1,5", "1.5"))))


def predicted(row, chip="910B1"):
    return tk.validate(pd.DataFrame([row]), chip=chip)


def case(row, chip="910B1"):
    return case_of(read_measurements(pd.DataFrame([row])).iloc[0].to_dict(), tk.chip(chip))


@pytest.mark.parametrize(
    ("problem", "op", "fix"),
    [
        (MATMUL, tk.ops.matmul(512, 512, 512, "fp16"), {"variant": "split_k", "single_k": 128}),
        (MATMUL, tk.ops.matmul(512, 512, 512, "fp16"), {"cores": 1, "step_m": 2, "order": "n", "db_l0c": 1}),
        ({"op": "softmax", "shapes": "512x1000"}, tk.ops.softmax((512, 1000), "fp16"), {"tile_rows": 1, "buffers": 1}),
        ({"op": "softmax", "m": 512, "n": 1000}, tk.ops.softmax((512, 1000), "fp16"), {"variant": "online"}),
        ({"op": "gelu", "shapes": "512x1000"}, tk.ops.gelu((512, 1000), "fp16"), {"tile_len": 256}),
        ({"op": "topk", "shapes": "8x1000", "k": 5}, tk.ops.topk((8, 1000), 5, "fp16"), {"cores": 2}),
        (
            {"op": "attention", "batch": 1, "heads": 2, "q_len": 256, "kv_len": 256, "head_dim": 64, "causal": True},
            tk.ops.attention(1, 2, 256, 256, 64, "fp16", causal=True),
            {"tile_q": 32},
        ),
    ],
    ids=str,
)
def test_a_plans_own_keys_validate_to_its_own_time(problem, op, fix):
    plan = tk.solve(op, "910B1", fix=fix)
    row = {"dtype": "fp16", **problem}
    assert predicted(row | dict(plan.tiling)).predicted_us.item() == pytest.approx(plan.time_us)
    assert case(row | {"tiling": dict(plan.tiling)}).fix == dict(plan.tiling)


def test_the_vendors_spelling_of_a_key_pins_it():
    vendors = {"usedCoreNum": 4, "singleCoreM": 256, "SINGLECOREN": 128, "singleCoreK": 512, "baseM": 16, "stepKa": 2}
    assert case(MATMUL | vendors | {"depthA1": 4, "dbL0C": 1, "iterateOrder": 1}).fix == {
        **{"cores": 4, "single_m": 256, "single_n": 128, "single_k": 512, "base_m": 16, "step_ka": 2},
        **{"depth_a1": 4, "db_l0c": 1, "order": "n"},
    }


def test_a_published_tables_variant_is_a_label():
    assert "variant" not in case(MATMUL | {"variant": "via_gm", "l0_buffers": 2}).fix
    assert "variant" not in case(MATMUL | {"variant": "forced"}).fix


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (MATMUL | {"tile_len": 64}, "tile_len"),
        (MATMUL | {"BLOCK_M": 64}, "block_m"),
        (MATMUL | {"bse_m": 64}, "bse_m"),
        (MATMUL | {"variant": "splt_k"}, "Did you mean 'split_k'"),
        (MATMUL | {"shapes": "512x512;512x1024"}, "shapes"),
        (MATMUL | {"splitK": 4}, "split_k"),
        (MATMUL | {"base_m": 64, "tiling": "baseM=128"}, "twice"),
        (MATMUL | {"m": "2.32E+08"}, "spreadsheet"),
        (MATMUL | {"tiling": "tilingEnable=1000"}, "tilingEnable"),
        (MATMUL | {"args": '{"m": 64}'}, "differ"),
        (MATMUL | {"args": '{"speed": 2}'}, "speed"),
        ({"op": "gelu", "dtype": "fp16", "shapes": "2.32E+08"}, "spreadsheet"),
        ({"op": "gelu", "dtype": "fp16", "shapes": "64x64", "batch": 8}, "batch"),
        ({"op": "gelu", "dtype": "fp16", "shapes": "64x64", "out_dtype": "fp32"}, "out_dtype"),
        ({"op": "gelu", "dtype": "fp16", "shapes": "64x64", "tileNum": 8}, "tile_num"),
        ({"op": "softmax", "dtype": "fp16", "shapes": "64x64", "causal": True}, "causal"),
        ({"op": "fft", "dtype": "fp16", "args": '{"shape": [64]}'}, "Unknown op"),
    ],
)
def test_a_column_that_could_change_the_answer_is_refused_by_name(row, words):
    result = predicted(row)
    assert np.isnan(result.predicted_us.item()) and words in result.reason.item()


def test_other_columns_are_labels_and_the_result_names_them():
    result = predicted({"op": "relu", "dtype": "fp16", "shapes": 64, "who": "Li", "baseline": "x", "note_tile": 3})
    assert result.not_modelled == 0 and result.ignored_columns == "who, baseline"


@pytest.mark.parametrize(
    ("row", "op"),
    [
        ({"args": '{"m": 8, "n": 16, "k": 32, "trans_b": true}'}, tk.ops.matmul(8, 16, 32, "fp16", trans_b=True)),
        ({"shapes": "2x4x32;16x32", "transB": "TRUE"}, tk.ops.matmul(8, 16, 32, "fp16", trans_b=True)),
        ({"M": 16, "N": 16, "K": 32, "a_format": "FRACTAL_NZ"}, tk.ops.matmul(16, 16, 32, "fp16", a_layout="NZ")),
        ({"op": "Softmax", "shape": "(8, 64)", "dim": 0}, tk.ops.softmax((8, 64), "fp16", axis=0)),
        ({"op": "cast", "shapes": "8×64", "out_dtype": "fp32"}, tk.ops.cast((8, 64), "fp16", out_dtype="fp32")),
        ({"op": "gelu", "args": "{'shape': (8, 64)}"}, tk.ops.gelu((8, 64), "fp16")),
    ],
    ids=str,
)
def test_columns_and_args_are_the_ops_arguments(row, op):
    assert case({"op": "matmul", "dtype": "fp16"} | row).op.name == op.name


@pytest.mark.parametrize(
    ("column", "cell"),
    [("Duration(μs)", 1500), ("time_us", 1500), ("duration_ms", 1.5), ("Latency (ns)", 1.5e6), ("耗时（毫秒）", 1.5)],
)
def test_a_time_is_read_in_its_unit(column, cell):
    assert predicted({"op": "relu", "dtype": "fp16", "shapes": 64, column: cell}).measured_us.item() == 1500


@pytest.mark.parametrize("times", [{"duration": 5}, {"mean_us": 5, "median_us": 4}, {"wall_ms": 5}, {"cycles": 5}])
def test_an_unclear_time_is_refused_by_name(times):
    with pytest.raises(tk.TilekitError, match=next(iter(times))):
        predicted({"op": "relu", "dtype": "fp16", "shapes": 64} | times)


def test_an_id_may_start_with_a_hash_and_a_comment_is_no_row(tmp_path):
    text = "id,op,dtype,shapes,duration_us\n#1,relu,fp16,64,2\n# warmed up, then timed\n#2,relu,fp16,128,3\n"
    assert tk.validate(saved(tmp_path, text), chip="910B1").id.values.tolist() == ["#1", "#2"]
    assert tk.validate(saved(tmp_path, CLEAN + "#910B1,relu,fp16,64,2\n")).sizes["id"] == 2


def test_an_edited_chip_stands_for_the_one_that_rows_name():
    slow, op = tk.chip("910B1").replace(hbm_gb_s=100), tk.ops.relu(2**24, "fp16")
    result = predicted({"chip": "910B1", "op": "relu", "dtype": "fp16", "shapes": 2**24}, slow)
    assert result.predicted_us.item() == pytest.approx(tk.solve(op, slow, fix={"l2_bypass": 0}).time_us)


def test_plans_are_validated_as_they_are():
    plan = tk.solve(tk.ops.relu(2**20, "fp16"), "910B1", fix={"tile_len": 256}, l2_state="warm")
    model = tk.solve(tk.trace(np.exp, tk.Tensor(64, "fp16")), "910B1")
    result = tk.validate([(plan, 2 * plan.time_us), (model, model.time_us / 2)])
    assert (result.low_us[1], result.high_us[1]) == model.interval_us and "meant to hold 90%" in tk.methods(model)
    np.testing.assert_allclose(result.error, [-0.5, 1])
    assert result.op.values.tolist() == ["relu", "model"]


def test_a_result_can_be_validated_again(tmp_path):
    first = tk.validate(saved(tmp_path, CLEAN))
    np.testing.assert_array_equal(tk.validate(first).error, first.error)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_a_table_saved_by_a_chinese_spreadsheet(tmp_path, encoding):
    text = "op,dtype,shapes,耗时(μs),备注\ngelu,fp16,256x1024,5.1,第一次测量的结果\n"
    (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
    result = tk.validate(tmp_path / "mine.csv", chip="910B3")
    assert result.measured_us.item() == 5.1 and result.ignored_columns == "备注"


def test_every_sheet_of_a_workbook_that_has_a_table_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Measured in May"])
    for name, shape in (("first", "512x128"), ("second", 512128)):
        sheet = workbook.create_sheet(name)
        for row in (["Timings"], [], [None, "op", "dtype", "shape", "time (ms)"], [None, "relu", "fp16", shape, 0.004]):
            sheet.append(row)
    sheet["D4"].number_format = "#,##0"  # what typing 512,128 gives
    workbook.save(tmp_path / "mine.xlsx")
    result = tk.validate(tmp_path / "mine.xlsx", chip="910B1")
    assert result.measured_us.values.tolist() == [4, 4] and result.predicted_us[0] == result.predicted_us[1]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.onnx", b"\x08\x07\x12\x07pytorch", "ONNX model"),
        ("a.csv", b"SQLite format 3\x00" + bytes(99), "SQLite database"),
        ("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(99), "png file"),
        ("a.xlsx", CLEAN.encode(), "not a whole .xlsx"),
        ("a.db", CLEAN.encode(), "not a database"),
    ],
)
def test_a_file_of_another_kind_is_named(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tk.TilekitError, match=words):
        tk.validate(tmp_path / name)


def test_the_vendors_split_k_kernels_keep_their_chunks_and_busy_cores():
    row = MATMUL | {"k": 4096, "cores": 20, "single_m": 384, "single_n": 512, "single_k": 384}
    fixes = [
        case(row | {"family": each}).fix for each in ("base", "deterministic_split_k", "single_core_split_k_mode2")
    ]
    assert [(fix["single_k"], fix.get("k_parts")) for fix in fixes] == [(4096, None), (384, 11), (384, None)]
    assert [fix.get("variant") for fix in fixes[1:]] == ["deterministic_split_k", "single_core_split_k"]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"tiling": "tilingEnable=10000 baseM=64"}, {"stagger": 1, "preload": 0, "single_m": 64}),
        ({"tiling": "tilingEnable=0 baseM=64 l2MTileCnt=2 l2NTileCnt=1"}, {"swizzle": "diagonal", "l2_split": 2}),
        ({"schedule": "matmul_v3", "k": 1000}, {"variant": "nd2nz"}),
        ({"schedule": "matmul_v3", "k": 1000, "dtype": "fp32"}, {"variant": "direct"}),
        (
            {"family": "single_core_split_k_mode2", "k": 4096, "single_k": 512},
            {"order": "n", "step_m": 2, "step_ka": 4},
        ),
        ({"family": "single_core_split_k_mode5", "k": 4096}, {"order": "m", "step_n": 3, "single_k": 384}),
        ({"family": "deterministic_split_k", "k": 4096, "cores": 3}, {"k_parts": 3, "single_k": 384, "single_m": 384}),
        (
            {"family": "deterministic_split_k", "k": 5000, "cores": 3},
            {"variant": "nd2nz_deterministic_split_k", "reorder_cores": 6},
        ),
        ({"family": "atomic_split_k", "k": 5000, "single_k": 1024}, {"variant": "split_k"}),
    ],
)
def test_what_matmul_v3_does_unasked_is_pinned(given, wanted):
    assert case(MATMUL | given).fix.items() >= wanted.items()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiling_sweeps", "tuned_tilings"])
def test_every_matmul_v3_tiling_is_accepted(name):
    for row in read_measurements(tk.datasets.path(name)).to_dict("records"):
        if row["op"] != "QuantBatchMatmulV3":
            op, setting, fix, *_ = case_of(row)
            assert tk.check(op, setting.chip, fix, budget={"UB": "physical"}), row["id"]


def test_a_quantised_tiling_counts_fractals():
    tiling = "m_dim=2 n_dim=4 k_dim=1 m_l0=8 n_l0=4 k_l0=4 m_al1=1 n_bl1=1 k_al1=8 k_bl1=16 db_al1=2 db_bl1=1 m_aub=1"
    fix = case(MATMUL | {"op": "QuantBatchMatmulV3", "dtype": "int8", "tiling": tiling}).fix
    wanted = {"cores": 8, "single_m": 256, "single_n": 128, "base_m": 128, "base_n": 64, "base_k": 128}
    assert fix.items() >= (wanted | {"step_ka": 2, "step_kb": 4, "depth_a1": 4, "depth_b1": 4}).items()


@pytest.mark.parametrize("name", ["kernels_tiled_more", "kernels_library_more", "tiling_sweeps", "tuned_tilings"])
def test_the_shipped_tables_are_read(name):
    rows = read_measurements(tk.datasets.path(name))
    result = tk.validate(rows[:: len(rows) // 2 + 1])
    assert result.not_modelled == 0 and not result.ignored_columns
