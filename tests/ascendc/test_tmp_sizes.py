"""The elementwise, reduction, quantisation, normalisation and top-k helpers, against the vendor's answers."""

import json
import warnings

import pytest

from tilekit import TilekitError, ascendc
from tilekit.ascendc.vendor import table


def test_every_recorded_row_with_no_warning():
    assert len(table("tmp_sizes")) == 6438
    for row in table("tmp_sizes"):
        with warnings.catch_warnings(action="error"):
            found = getattr(ascendc, row["function"])(*json.loads(row["args"]), chip=row["chip"])
        assert (list(found) if isinstance(found, tuple) else found.to_dict()) == json.loads(row["result"]), row


def test_every_recorded_topk_struct_called_as_in_cpp():
    for row in table("topk"):
        names = ["inner", "outter", "k", "dtype_size", "is_init_index", "mode", "is_largest"]
        platform, tiling = ascendc.PlatformAscendC(row["soc"]), ascendc.TopkTiling()
        with warnings.catch_warnings(record=True, action="always") as said:
            assert ascendc.TopKTilingFunc(platform, *(row[name] for name in names), tiling) is tiling
        assert tiling.to_dict() == {name: row[name] for name in tiling.to_dict()}, row
        assert bool(said) == (row["status"] == "logged"), row


def test_an_empty_tile_takes_the_minimum():
    with pytest.warns(ascendc.AscendCWarning, match="empty"):
        assert ascendc.GetTanhMaxMinTmpSize([0, 8], 2, False) == (1024, 1024)


def test_the_rstd_form_outside_the_950_worked_on_paper():
    # Rows of 100 halves are stored as 112, and 10 rows of statistics as 16.
    with pytest.warns(ascendc.AscendCWarning, match="two axes"):
        sizes = ascendc.GetLayerNormMaxMinTmpSize([10, 100], 2, False, True, False)
        tiling = ascendc.GetLayerNormNDTilingInfo([10, 100], 4000, 2, False, True)
    assert sizes == (64 + 8 * 112 * 17, 64 + 16 * 112)
    assert (tiling.aCurLength, tiling.loopRound, tiling.meanVarTailSize, tiling.inputTailPos) == (4, 2, 2, 896)
    assert (tiling.firstTmpStartPos, tiling.secondTmpStartPos, tiling.thirdTmpStartPos) == (16, 464, 0)


@pytest.mark.parametrize(
    ("name", "inputs", "chip", "cause"),
    [
        ("Round", ([64], 2, False), "950PR", "untouched"),
        ("Power", ([64], [64], False, 2, False), "310B1", "known for"),
        ("Tanh", ([2**31], 2, False), None, "32 bits"),
        ("Tanh", ([64], 3, False), None, "2 or 4"),
        ("Tanh", ([-1], 2, False), None, "no elements"),
        ("Tanh", ([64], 2, False), "910B9", "Unknown chip"),
        ("ReduceSum", ([8, 64], "float16", "AR", True, False), None, "takes float32"),
        ("ReduceMean", ([8, 64], "int32", "AR", True, False), "950PR", "takes float32"),
        ("CumSum", ([8, 7], 4, True, False), None, "multiple of 32"),
        ("BroadCast", ([1, 7], [8, 7], 4, False), None, "multiple of 8"),
        ("BroadCast", ([7, 1], [7, 8], 4, False), "310P3", "multiple of 8"),
        ("BroadCast", ([3, 8], [8, 8], 4, False), None, "does not broadcast"),
        ("LayerNorm", ([8, 64], 4, False), None, "unpadded H"),
    ],
)
def test_what_the_vendor_does_not_answer_is_refused(name, inputs, chip, cause):
    with pytest.raises(TilekitError, match=cause):
        getattr(ascendc, f"Get{name}MaxMinTmpSize")(*inputs, chip=chip)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (([1, 8, 64], [1, 8, 64], 284, 4), "at least 288"),
        (([1, 8, 64], [1, 8, 65], 4096, 4), "shapes"),
        (([1, 8, 60], [1, 8, 60], 4096, 4), "multiple of 32"),
        (([1, 7, 64], [1, 7, 64], 4096, 4, True), "basic block"),
    ],
)
def test_rms_norm_gives_false_and_leaves_its_struct(inputs, cause):
    tiling = ascendc.RmsNormTiling(bLength=7)
    with pytest.warns(ascendc.AscendCWarning, match=cause) as said:
        assert ascendc.GetRmsNormTilingInfo(*inputs[:4], tiling, *inputs[4:]) is False
    assert tiling.bLength == 7 and said[0].filename == __file__
