"""Profiler exports, and the op that each of the vendor's kernels is taken for."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import tilekit as tk
from tilekit.sim.results import compulsory_bytes
from tilekit.study.columns import shapes_in
from tilekit.study.vendor_calls import Call, operands
from tilekit.study.vendor_formulas import FORMULAS, stream
from tilekit.study.vendor_ops import restated

from problems import softmax

PROFILES = Path(__file__).parents[3] / "shared/reference/profiles"
PROFILE = """Op Name,OP Type,Task Duration(us),Block Dim,Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types
a,MatMulV2,900,24,\"\"\"64,512;128,512\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"64,128\"\"\",FLOAT16
b,MatMulV2,700,24,\"\"\"64,512;128,512\"\"\",FLOAT16;FLOAT16,ND;ND,\"\"\"64,128\"\"\",FLOAT16
c,MatMulV3,50,24,\"\"\"96,64;96,96\"\"\",DT_BF16;DT_BF16,ND;ND,\"\"\"64,96\"\"\",DT_BF16
d,BatchMatMul,20,24,\"\"\"2,16,64;2,4,16,16\"\"\",FLOAT16;FLOAT16,ND;FRACTAL_NZ,\"\"\"2,16,32\"\"\",FLOAT16
e,hcom_allReduce_,5000,0,N/A,N/A,N/A,N/A,N/A
"""  # noqa: E501


def saved(tmp_path, text, name="profile.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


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
    assert ranked.attrs["l2_state"] == "in_model" and ranked.covered_share == 1


def test_every_row_of_a_transformers_profile_is_predicted():  # the durations are made up
    ranked = tk.rank_profile(Path(__file__).with_name("profile_known_ops.csv"), "910B2")
    assert not any(ranked.reason.values) and ranked.covered_share == 1


def test_a_row_of_totals_is_no_kernel(tmp_path):
    ranked = tk.rank_profile(saved(tmp_path, PROFILE + "Sum,Total,6670,,,,,,\n"), "910B1")
    assert ranked.covered_share == 1 and ranked.low_us[0] < ranked.best_us[0] < ranked.high_us[0]


@pytest.mark.slow
def test_most_of_the_time_of_real_training_steps_is_predicted():
    ranked = tk.rank_profile(tk.datasets.path("kernels_traced"), "910B1").to_dataframe()
    ranked = ranked[~ranked.kernel.str.contains("Conv2DBackprop|AttentionScoreGrad")]
    assert ranked.total_us[ranked.best_us > 0].sum() > 0.99 * ranked.total_us.sum()


def test_block_num_is_block_dim(tmp_path):
    text = 'Type,Duration(μs),{},Input Shapes,Input Data Types\nAdd,230,1,"2048,1024;2048,1024",FLOAT;FLOAT\n'
    old, new, neither = (
        tk.validate(saved(tmp_path, text.format(column)), chip="910B2").predicted_us.item()
        for column in ("Block Dim", "Block Num", "Step Id")
    )
    assert old == new > 5 * neither


def test_only_kernels_on_the_ai_cores_are_ranked_and_counted(tmp_path):
    text = "Type,Accelerator Core,Duration(ms),Input Shapes,Input Data Types\n"
    text += "Relu,AI_CPU,9,64,FLOAT\nRelu,AI_VECTOR_CORE,0.003,64,FLOAT\nRelu,AI_VECTOR_CORE,0.001,2.32E+08,FLOAT\n"
    ranked = tk.rank_profile(saved(tmp_path, text), "910B1")
    assert ranked.measured_us.values.tolist() == [3, 9000, 1] and np.isnan(ranked.lost_us[1:]).all()
    assert "AI_CPU" in ranked.reason.values[1] and "spreadsheet" in ranked.reason.values[2]
    assert ranked.covered_share == 0.75


@pytest.mark.parametrize("blocks", ["blockDim", "blockNum"])
def test_a_profiler_database(blocks, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "profile.db")) as database:
        database.executescript(f"""
        create table STRING_IDS(id, value);
        create table TASK(startNs, endNs, globalTaskId);
        create table AICORE_FREQ(deviceId, timestampNs, freq);
        create table COMMUNICATION_OP(opType, startNs, endNs);
        create table COMPUTE_TASK_INFO(globalTaskId, {blocks}, opType, inputShapes, inputDataTypes, outputShapes);
        insert into STRING_IDS values (1, 'Relu'), (2, '"512,1024"'), (3, 'FLOAT16'), (4, 'hcom_allReduce_');
        insert into TASK values (1736408883704643212, 1736408883704649213, 9);
        insert into AICORE_FREQ values (0, 0, 800), (0, 5, 900), (0, 1736408883804643212, 800);
        insert into COMMUNICATION_OP values (4, 0, 9000);
        insert into COMPUTE_TASK_INFO values (9, 2, 1, 2, 3, 2);""")
    assert tk.rank_profile(tmp_path / "profile.db", "910B2").measured_us.values.tolist() == [6.001, 9]
    same = "op,dtype,shapes,block_dim,clock_mhz,l2_state\nrelu,fp16,512x1024,2,900,in_model\n"
    from_database, typed = (
        tk.validate(each, chip="910B2") for each in (tmp_path / "profile.db", saved(tmp_path, same))
    )
    assert from_database.predicted_us[0] == typed.predicted_us[0]


def test_a_single_op_profile_asks_for_its_shape_and_gives_its_clock(tmp_path):
    header = "Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,Current Freq,Rated Freq,\n"
    path = saved(tmp_path, header + "mine,vector,150.0,20,N/A,0,1,800,1800,\n", "OpBasicInfo.csv")
    pipes = "block_id,sub_block_id,aic_cube_time(us),aiv_vec_time(us)\n0,vector0,NA,10\n1,vector0,NA,30\n"
    saved(tmp_path, pipes, "PipeUtilization.csv")
    with pytest.raises(tk.TilekitError, match="shape: ops={'mine'"):
        tk.validate(path, chip="910B3")
    op = tk.ops.relu(2**20, "fp16")
    result = tk.validate(tmp_path, chip="910B3", ops={"mine": op})
    slowed = tk.solve(op, tk.chip("910B3").replace(clock_mhz=800), fix={"cores": 20}, l2_state="warm")
    assert result.predicted_us.item() == pytest.approx(slowed.time_us) and result.measured_us.item() == 150
    assert result.measured_busy_us.sel(pipe="VECTOR").item() == 20


@pytest.mark.skipif(not PROFILES.is_dir(), reason="the real profiler exports may not be shipped")
def test_real_profiles():
    ranked = tk.rank_profile(PROFILES / "kernel_details_level1.csv", "910B1")
    assert ranked["count"].sum() == 191 and ranked["count"][ranked.op.str.startswith("matmul")].sum() == 9
    assert not {"LogSoftmaxV2", "TopKV2"} & set(ranked.skipped.split(", ")) and "Conv2DBackpropInput" in ranked.skipped
    with pytest.raises(tk.TilekitError, match="higher level"):
        tk.rank_profile(PROFILES / "kernel_details_level0.csv", "910B1")


def call(kind, inputs, dtypes, formats, outputs, out_dtypes, out_formats="", **given):
    sides = ((inputs, dtypes, formats), (outputs, out_dtypes, out_formats))
    return Call(kind, *(operands(shapes_in(shapes, ""), *rest) for shapes, *rest in sides), False, given)


PAGED = "128,4,128;12307,128,128;12307,128,128" + ";" * 12 + "128,512"
CALLS = [
    (
        call("MatMulV2", "64,128,16,16;1024,2048", "DT_BF16;DT_BF16", "FRACTAL_NZ;ND", "2048,2048", "DT_BF16"),
        ("matmul", {"m": 2048, "n": 2048, "k": 1024, "a_layout": "NZ", "trans_b": False}),
    ),
    (
        call("MatMulV2", "136,5120;320,48,16,16", "FLOAT16;FLOAT16", "ND;FRACTAL_NZ", "136,768", "FLOAT16"),
        ("matmul", {"m": 136, "n": 768, "k": 5120, "trans_b": True}),
    ),
    (
        call(
            "QuantBatchMatmulV3",
            "136,7168;66,448,16,32;2112;;;136",
            "INT8;INT8",
            "ND;FRACTAL_NZ",
            "136,2112",
            "DT_BF16",
        ),
        ("quant_matmul", {"m": 136, "n": 2112, "k": 7168, "scheme": "w8a8"}),
    ),
    (
        call("WeightQuantBatchMatmulV2", "8,512;512,32;4,256", "FLOAT16;INT32;FLOAT16", "", "8,256", "FLOAT16"),
        ("quant_matmul", {"m": 8, "n": 256, "k": 512, "scheme": "w4a16", "group": 128}),
    ),
    (
        call("GroupedMatmul", "101,64;3,32,64", "FLOAT16;FLOAT16", "", "101,32", "FLOAT16"),
        ("grouped_matmul", {"rows": [33, 34, 34], "n": 32, "k": 64, "trans_b": True}),
    ),
    (
        call("FlashAttentionScore", "8192,2,640;8192,2,640;8192,2,640", "DT_BF16", "", "655360", "FLOAT"),
        ("attention", {"batch": 2, "heads": 5, "q_len": 8192, "kv_len": 8192, "head_dim": 128}),
    ),
    (
        call("FlashAttentionScore", "2,64,8,32;2,96,2,32;2,96,2,32;;;;2048,2048", "FLOAT16", "", "2,8,64,8", "FLOAT"),
        ("attention", {"batch": 2, "heads": 8, "kv_heads": 2, "q_len": 64, "kv_len": 96, "causal": True}),
    ),
    (
        call("FusedInferAttentionScore", PAGED, "DT_BF16", "", "128,4,128", "DT_BF16", kv_len=1536),
        ("attention", {"batch": 128, "heads": 4, "kv_heads": 1, "q_len": 1, "kv_len": 1536, "page": 128}),
    ),
    (
        call(
            "Conv2D", "32,1,224,224,8;121,4,16,8;64", "FLOAT", "NC1HWC0;FRACTAL_Z", "32,8,55,55,8", "FLOAT", "NC1HWC0"
        ),
        ("conv2d", {"weight": (64, 8, 11, 11), "stride": (4, 4), "bias": True}),
    ),
    (
        call("Conv2D", "2,4,56,56,16;36,8,16,16", "FLOAT16", "NC1HWC0;FRACTAL_Z", "2,8,28,28,16", "FLOAT16"),
        ("conv2d", {"shape": (2, 64, 56, 56), "weight": (128, 64, 3, 3), "stride": (2, 2), "padding": (1, 1)}),
    ),
    (
        call("MaxPoolWithArgmaxV1", "32,16,13,13,16", "FLOAT", "NC1HWC0:1", "32,16,6,6,16", "FLOAT"),
        ("max_pool2d", {"shape": (32, 256, 13, 13), "kernel": (3, 3), "stride": (2, 2)}),
    ),
    (
        call("TransData", "64,9496,16,16", "DT_BF16", "FRACTAL_NZ", "151936,1024", "DT_BF16", "ND"),
        ("transpose", {"shape": (1, 64, 151936, 16), "perm": (0, 2, 1, 3)}),
    ),
    (call("Transpose", "2,3,5;3", "FLOAT", "", "5,2,3", "FLOAT"), ("transpose", {"perm": [2, 0, 1]})),
    (call("ReduceSumD", "32,1000", "FLOAT", "", "1,1000", "FLOAT"), ("reduce", {"shape": (1, 32, 1000), "axis": 1})),
    (call("ReduceMax", "8,1,99;1", "FLOAT", "", "8,1", "FLOAT"), ("reduce", {"shape": (8, 99), "kind": "max"})),
    (call("SwiGlu", "64,512", "DT_BF16", "", "64,256", "DT_BF16"), ("swiglu", {"axis": 1})),
    (call("AddRmsNorm", "4,8,64;4,8,64;64", "DT_BF16", "", "", ""), ("add_rms_norm", {"shape": (32, 64)})),
    (call("LayerNormV3", "4,8,64;8,64;8,64", "FLOAT16", "", "", ""), ("layer_norm", {"shape": (4, 512)})),
    (
        call("GatherV2", "6400,128;4,16;1", "FLOAT16;INT32;INT64", "", "4,16,128", "FLOAT16"),
        ("embedding", {"table_shape": (6400, 128), "count": 64, "index_dtype": "int32"}),
    ),
    (call("ConcatD", "8,2,4;8,3,4", "FLOAT;FLOAT", "", "8,5,4", "FLOAT"), ("concat", {"axis": 1})),
    (call("RotaryMul", "64,1,4,32;64,1,1,32", "FLOAT16", "", "", ""), ("rope", {"shape": (4, 64, 32)})),
    (call("TopKV2", "16,64;", "FLOAT", "", "4,64", "FLOAT"), ("topk", {"k": 4, "axis": 0})),
]


@pytest.mark.parametrize(("launch", "wanted"), CALLS, ids=[each.type for each, _ in CALLS])
def test_a_kernels_settings_are_worked_out_from_its_shapes(launch, wanted):
    found = restated(launch)
    assert (found.op, {name: found.args[name] for name in wanted[1]}) == wanted


@pytest.mark.parametrize(
    ("launch", "argument"),
    [
        (call("FusedInferAttentionScore", PAGED, "DT_BF16", "", "128,4,128", "DT_BF16"), "kv_len"),
        (call("GroupedMatmul", "8,64;16,64,32", "FLOAT16;FLOAT16", "", "8,32", "FLOAT16"), "rows"),
        (call("Transpose", "64,64;2", "FLOAT", "", "64,64", "FLOAT"), "perm"),
    ],
)
def test_what_no_shape_shows_is_asked_for(launch, argument):
    with pytest.raises(tk.TilekitError, match=f'ops=.*"{argument}"'):
        restated(launch)


@pytest.mark.parametrize(
    "launch",
    [
        call("IncreFlashAttention", "1,8,1,64;1,8,512,64;1,8,512,64", "FLOAT16;INT8;INT8", "", "1,8,1,64", "FLOAT16"),
        call("QuantBatchMatmulV3", "16,64;64,32;32", "INT4;INT4;FLOAT", "", "16,32", "FLOAT16"),
        call("QuantBatchMatmulV4", "16,64;64,32;32", "INT8;INT4;FLOAT", "", "16,32", "DT_BF16"),
        call("GroupedMatmul", "64,64;2,64,32", "INT8;INT4", "", "64,32", "FLOAT16"),
    ],
)
def test_a_narrower_operand_is_never_timed_as_a_wide_one(launch):
    with pytest.raises(tk.TilekitError, match="int[48]"):
        restated(launch)


def test_an_optimiser_moves_all_its_tensors_and_computes_its_step():
    plan = tk.solve(stream("adam_w", 1000, "float32"), "910B1")
    weight, mean, variance, gradient = np.random.default_rng(0).uniform(1, 2, (4, 1000))
    result = tk.execute(plan, weight, mean, variance, gradient)
    np.testing.assert_allclose(result.y1, 0.9 * mean + 0.1 * gradient, rtol=1e-5)
    assert compulsory_bytes(plan) == 7 * 4000


@pytest.mark.parametrize("name", ["rms_norm_grad", "softmax_grad", "gelu_grad"])
def test_a_gradients_formula_is_the_slope_of_its_function(name):
    x, dy, step = np.random.default_rng(0).normal(size=(3, 1000))  # the formulas take rows of 1,000
    inverse_rms, gate = lambda x: np.mean(x * x) ** -0.5, lambda x: 1 + np.tanh(0.798 * (x + 0.044715 * x**3))
    function, operands = {
        "rms_norm_grad": (lambda x: 3 * x * inverse_rms(x), (dy, x, inverse_rms(x), 3)),
        "softmax_grad": (softmax, (softmax(x), dy)),
        "gelu_grad": (lambda x: x * gate(x) / 2, (dy, x)),
    }[name]
    slope = dy @ (function(x + 1e-5 * step) - function(x - 1e-5 * step)) / 2e-5
    assert FORMULAS[name].body(*operands) @ step == pytest.approx(slope, rel=2e-3)
