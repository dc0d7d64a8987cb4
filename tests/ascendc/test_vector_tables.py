"""Every recorded answer of the vendor's size and split functions, figure for figure and warning for warning."""

import warnings

import pytest

from tilekit import TilekitError, ascendc
from tilekit.ascendc.vendor import table


def answers(name):
    return [(row, [int(n) for n in str(row.get("shape", 1)).split("x")]) for row in table(name)]


def logged(function, *args, **named):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return function(*args, **named), [str(each.message) for each in caught]


def assert_struct(tiling, row):
    assert tiling.to_dict() == {name: row[name] for name in tiling.to_dict()}, row


@pytest.mark.parametrize(
    ("name", "family", "count"), [("softmax", "SoftMax", 1159), ("logsoftmax", "LogSoftMax", 1166)]
)
def test_softmax_rows(name, family, count):
    rows = answers(name)
    assert len(rows) == count
    for row, shape in rows:
        for end in ("Max", "Min"):
            function = getattr(ascendc, f"Get{family}{end}TmpSize")
            size, said = logged(function, shape, row["dtype_size"], row["reuse_source"], chip=row["soc"])
            assert size == row[f"{end.lower()}_tmp"], row
            assert any("isReuseSource" in line for line in said) == bool(row["reuse_source"])
        tiling, said = logged(getattr(ascendc, f"{family}TilingFunc"), shape, row["dtype_size"], row["workspace"])
        assert_struct(tiling, row)
        assert bool(said) == (row["status"] != "ok"), row
        if name == "softmax":
            assert ascendc.IsBasicBlockInSoftMax(tiling, row["dtype_size"]) == row["is_basic_block"], row


def test_flash_rows():
    rows = answers("softmax_flash_v2")
    assert len(rows) == 980
    for row, shape in rows:
        sizes = row["dtype_size1"], row["dtype_size2"]
        flags = row["is_update"], row["is_basic_block"], row["is_flash_output_brc"]
        for end in ("Max", "Min"):
            size, _ = logged(getattr(ascendc, f"GetSoftMaxFlashV2{end}TmpSize"), shape, *sizes, *flags, chip=row["soc"])
            assert size == row[f"{end.lower()}_tmp"], row
        tiling = ascendc.SoftMaxTiling()
        _, said = logged(ascendc.SoftMaxFlashV2TilingFunc, shape, *sizes, row["workspace"], tiling, *flags)
        assert_struct(tiling, row)
        assert bool(said) == (row["status"] != "ok"), row


def test_sort_rows():
    causes = {"arch": "950", "src_index_only": "hasDstIndex", "value_type": "value type", "index_type": "index type"}
    rows = answers("sort")
    assert len(rows) == 919
    for row, shape in rows:
        flags = row["is_descend"], row["has_src_index"], row["has_dst_index"]
        config = ascendc.SortConfig(ascendc.SortType[row["sort_type"]], *flags)
        arguments = shape, row["value_dtype"], row["index_dtype"], row["reuse_source"], config
        if row["status"] == "ok":
            assert ascendc.GetSortMaxMinTmpSize(*arguments, chip=row["soc"]) == (row["max_tmp"], row["min_tmp"]), row
        else:
            with pytest.raises(TilekitError, match=causes[row["status"].removeprefix("refused_")]):
                ascendc.GetSortMaxMinTmpSize(*arguments, chip=row["soc"])


def test_sort_and_concat_rows():
    assert len(table("sort_tmp")) == 265
    for row in table("sort_tmp"):
        arguments = ascendc.PlatformAscendC(row["soc"]), row["elem_count"], row["dtype_size"]
        size, said = logged(ascendc.GetSortTmpSize, *arguments)
        assert (size, bool(said)) == (row["sort_tmp"], row["status"] == "logged"), row
        assert logged(ascendc.GetConcatTmpSize, *arguments)[0] == row["concat_tmp"], row


def test_topk_rows():
    assert len(table("topk")) == 538
    for row in table("topk"):
        names = ["soc", "inner", "outter", "reuse_source", "is_init_index", "mode", "is_largest", "dtype_size"]
        sizes, said = logged(ascendc.GetTopKMaxMinTmpSize, *(row[name] for name in names))
        assert sizes == (row["max_tmp"], row["min_tmp"]), row
        if 1 <= row["k"] <= row["inner"]:  # the size query is not told k
            assert bool(said) == (row["status"] == "logged"), row


def test_platform_rows():
    for row in table("platforms"):
        platform = ascendc.PlatformAscendC(row["soc"])
        for kind in ("UB", "L1", "L0_A", "L0_B", "L0_C", "BT"):
            assert (
                platform.GetCoreMemSize(ascendc.CoreMemType[kind]) == row[f"mem_size_{kind.lower().replace('_', '')}"]
            )
        cores = platform.GetCoreNumAic(), platform.GetCoreNumAiv(), platform.GetCoreNumVector()
        assert cores == (row["core_num_aic"], row["core_num_aiv"], row["core_num_vector"])
        assert platform.GetLibApiWorkSpaceSize() == row["lib_api_workspace"]
        assert platform.GetSocVersion().name == row["short_soc"].upper()
        assert platform.GetCurNpuArch() == row["arch"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ascendc.LogSoftMaxTilingFunc([8, 64], 4, 100), "divides by zero.*at least 544"),
        (lambda: ascendc.LogSoftMaxTilingFunc([16, 16384], 4, 2**24), "divides by zero.*halves"),
        (lambda: ascendc.LogSoftMaxTilingFunc([0, 64], 4, 4096), "divides by zero"),
        (lambda: ascendc.GetLogSoftMaxMaxTmpSize([8, 0], 4, False), "divides by zero"),
        (lambda: ascendc.GetLogSoftMaxMaxTmpSize([65536, 16384], 4, False), "wraps it to 18,874,368"),
        (lambda: ascendc.GetSoftMaxMinTmpSize([], 4, False), "invalid memory"),
        (lambda: ascendc.GetSoftMaxMinTmpSize([-1, 64], 4, False), "negative"),
        (lambda: ascendc.SoftMaxTilingFunc([8, 0], 4, 4096), "untouched"),
        (lambda: ascendc.SoftMaxFlashV2TilingFunc([8, 64], 1, 4, 4096), "untouched"),
        (lambda: ascendc.SoftMaxFlashV2TilingFunc([8, 64], 4, 4, 4096, True), "by name"),
        (lambda: ascendc.GetSortMaxMinTmpSize([2**30], "fp32", "uint32", False, ascendc.SortConfig()), "32 bits"),
        (lambda: ascendc.GetSoftMaxMaxTmpSize("8x64", 4, False), "sequence"),
    ],
)
def test_what_the_vendor_leaves_undefined_is_refused(call, cause):
    with pytest.raises(TilekitError, match=cause):
        call()


def test_what_the_vendor_only_logs_is_a_warning_at_the_callers_line():
    with pytest.warns(ascendc.AscendCWarning, match="element size") as caught:
        assert ascendc.GetSoftMaxMaxTmpSize([8, 64], 1, False) == 0
        assert ascendc.GetLogSoftMaxMaxTmpSize([8, 64], 1, False) == 4 * 8 * (64 + 32 + 64)
        assert ascendc.GetLogSoftMaxMaxTmpSize([8, 64], 0, False) == 0
    assert {each.filename for each in caught} == {__file__}
    with pytest.warns(ascendc.AscendCWarning, match="empty"):
        assert ascendc.GetLogSoftMaxMinTmpSize([0, 64], 4, False) == 4 * (64 + 8 + 64)
        assert ascendc.GetSoftMaxMinTmpSize([0, 64], 4, False) == 0


@pytest.mark.parametrize(
    ("chip", "rates"), [("910B3", (32, 110)), ("310P3", (17, 114)), ("950PR", (31, 100)), ("310B4", (8, 256))]
)
def test_bandwidths_are_the_platform_files(chip, rates):
    assert tuple(map(ascendc.PlatformAscendC(chip).GetCoreMemBw, ("HBM", "L2"))) == rates
