"""Profiler exports, and the op that each of the vendor's kernels is taken for."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import tilekit as tk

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
