"""Tables of measurements and profiler exports, as people save them."""

from pathlib import Path

import numpy as np
import pytest

import tilekit as tk

PROFILES = Path(__file__).parents[3] / "shared/reference/profiles"
CLEAN = "soc,op,dtype,shapes,duration_us\n910B1,gelu,fp16,64x1024,4.5\n910B1,add,fp32,4096x4096,1234.25\n"
PROFILE = """Op Name,OP Type,Task Duration(us),Block Dim,Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types
a,MatMulV2,900,24,\"\"\"64,512;128,512\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"64,128\"\"\",FLOAT16
b,MatMulV2,700,24,\"\"\"64,512;128,512\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"64,128\"\"\",FLOAT16
c,MatMulV3,50,24,\"\"\"96,64;96,96\"\"\",DT_BF16;DT_BF16,ND;ND,\"\"\"64,96\"\"\",DT_BF16
d,BatchMatMul,20,24,\"\"\"2,16,64;2,4,16,16\"\"\",FLOAT16;FLOAT16,ND;FRACTAL_NZ,\"\"\"2,16,32\"\"\",FLOAT16
e,hcom_allReduce_,5000,0,N/A,N/A,N/A,N/A,N/A
"""  # noqa: E501


def saved(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, newline="")
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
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


def test_a_profile_is_ranked_with_its_transposes_worked_out(tmp_path):
    ranked = tk.rank_profile(saved(tmp_path, PROFILE), "910B1")
    assert ranked.op.values.tolist()[:3] == [
        "matmul(64, 128, 512, float16, trans_b)",
        "matmul(64, 96, 96, bfloat16, trans_a)",
        "matmul(32, 32, 64, float16, b_layout=NZ)",
    ]
    op, best = tk.ops.matmul(64, 128, 512, "float16", trans_b=True), float(ranked.best_us[0])
    assert tk.solve(op, "910B1", l2_state="warm").time_us < best < tk.solve(op, "910B1").time_us  # part is in L2
    assert ranked.lost_us[0] == pytest.approx(1600 - 2 * best) and ranked.skipped == "hcom_allReduce_"
    assert "transpose of B ambiguous" in ranked.note.values[1]


@pytest.mark.skipif(not PROFILES.is_dir(), reason="the real profiler exports may not be shipped")
def test_real_profiles():
    ranked = tk.rank_profile(PROFILES / "kernel_details_level1.csv", "910B1")
    assert ranked["count"].sum() == 191 and ranked["count"][ranked.op.str.startswith("matmul")].sum() == 9
    assert not {"LogSoftmaxV2", "TopKV2"} & set(ranked.skipped.split(", ")) and "Conv2D" in ranked.skipped
    assert "FlashAttentionScore" in tk.rank_profile(PROFILES / "op_summary.csv", "910B1").skipped
    with pytest.raises(tk.TilekitError, match="higher level"):
        tk.rank_profile(PROFILES / "kernel_details_level0.csv", "910B1")
