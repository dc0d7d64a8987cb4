"""Tiling structs against ctypes, worked examples and the vendor's log format."""

import copy
import ctypes
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilekit import TilekitError, ascendc
from tilekit.ascendc import Field, TCubeTiling, TilingStruct
from tilekit.ascendc.vendor import recorded_tiling, table

C_TYPES = {f"{s}int{b}": getattr(ctypes, f"c_{s}int{b}") for s in ("", "u") for b in (8, 16, 32, 64)}
C_TYPES["float"] = ctypes.c_float
LOGGED = "M N Ka Kb singleCoreM singleCoreN singleCoreK baseM baseN baseK depthA1 depthB1 stepM stepN stepKa stepKb"


class Mixed(TilingStruct):
    flag = Field("uint8")
    length = Field("uint32")
    cube = Field(TCubeTiling)
    tail = Field("uint16")


class Arrays(TilingStruct):
    scale = Field("float")
    dims = Field("int16", 3)


def test_a_nested_struct_starts_at_a_multiple_of_eight():
    tiling = Mixed(flag=1, length=2, tail=4)
    tiling.cube.set_baseM(3)
    expected = bytearray(216)
    expected[0], expected[4], expected[8 + 32], expected[208] = 1, 2, 3, 4
    assert tiling.to_bytes() == expected
    assert Mixed.from_bytes(expected) == tiling == pickle.loads(pickle.dumps(tiling))

    class Small(TilingStruct):
        only = Field("uint8")

    class Outer(TilingStruct):
        first = Field("uint8")
        inner = Field(Small)
        last = Field("uint8")

    assert (Outer.inner.offset, Outer.last.offset, Outer.GetDataSize()) == (8, 16, 24)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(sorted(C_TYPES)), st.none() | st.integers(1, 5), st.integers(0, 127))))
def test_flat_structs_have_the_bytes_of_c(fields):
    named = {f"f{number}": field for number, field in enumerate(fields)}
    ours = type("Ours", (TilingStruct,), {name: Field(kind, count) for name, (kind, count, _) in named.items()})
    members = [(name, C_TYPES[kind] * count if count else C_TYPES[kind]) for name, (kind, count, _) in named.items()]
    theirs = type("Theirs", (ctypes.LittleEndianStructure,), {"_fields_": members})
    values = {name: (value,) * count if count else value for name, (_, count, value) in named.items()}
    expected = bytes(theirs(**values))
    expected += bytes(-len(expected) % 8)
    assert ours(**values).to_bytes() == expected
    assert ours.from_bytes(expected) == ours(**values)


def test_the_vendors_structs_list_their_fields_in_the_order_of_its_tables():
    row = table("matmul_single")[0]
    names = list(row)[list(row).index("usedCoreNum") :][:50]
    assert recorded_tiling(row).to_bytes() == struct.pack("<50i", *(row[name] for name in names))
    assert list(ascendc.LogSoftMaxTiling().to_dict()) == list(table("logsoftmax")[0])[-16:]


@pytest.mark.parametrize(
    "change",
    [
        lambda: Mixed().set_flag(256),
        lambda: Mixed(length=-1),
        lambda: Mixed(length=147_456 * 32_768),
        lambda: Mixed(length=1.5),
        lambda: Mixed(length="8"),
        lambda: Mixed(lenght=8),
        lambda: Mixed(cube=Arrays()),
        lambda: Arrays(scale=1e39),
        lambda: Arrays(dims=[1, 2]),
        lambda: Arrays().dims.__setitem__(0, 2**15),
        lambda: Arrays().dims.__setitem__(3, 0),
        lambda: Arrays().dims.__setitem__(slice(None), [1]),
        lambda: Arrays().dims.append(0),
        lambda: Arrays.from_bytes(b"short"),
        lambda: Field("float16"),
        lambda: Field(Arrays, 2),
        lambda: type("Huge", (TilingStruct,), {"table": Field("int64", 2**24)}),
    ],
)
def test_what_does_not_fit_is_an_error(change):
    with pytest.raises(TilekitError):
        change()


def test_values_are_copied_in_and_floats_are_rounded():
    cube, arrays = TCubeTiling(M=1), Arrays(scale=0.1, dims=np.arange(3))
    outer, twin = Mixed(cube=cube), copy.deepcopy(arrays)
    cube.M, arrays.dims[1] = 2, -7
    assert (outer.cube.M, twin.dims, arrays.get_dims()) == (1, [0, 1, 2], [0, -7, 2])
    assert arrays.scale == float(np.float32(0.1))


def test_saving_to_tiling_data():
    raw, tiling = ascendc.TilingData.CreateCap(20), Arrays(scale=1, dims=[1, 2, 3])
    with pytest.warns(ascendc.AscendCWarning, match="nothing was saved"):
        tiling.SaveToBuffer(raw.GetData(), 15)
    assert not any(raw.GetData())
    tiling.SaveToBuffer(raw.GetData(), raw.GetCapacity())
    assert raw.GetDataSize() == 0
    raw.SetDataSize(tiling.GetDataSize())
    assert raw.Append(np.uint8(9)) == ascendc.GRAPH_SUCCESS
    with pytest.warns(ascendc.AscendCWarning, match="capacity"):
        assert raw.Append(np.uint32(9)) == ascendc.GRAPH_FAILED
    assert bytes(raw) == struct.pack("<f3h6xB", 1, 1, 2, 3, 9)


def log_of(row, line="[INFO] ASCENDCKERNEL(7,x):2026-07-01 [f.cpp:1] MatmulTiling: {:<14}= {}\n"):
    return "".join(line.format(name, row[name]) for name in LOGGED.split())


@pytest.mark.parametrize("line", [None, "tiling.{} = {}\r\n", "  matmultiling:\t{}={}  \n\nnoise: x = 1\n"])
def test_a_tiling_reads_from_log_lines(line):
    row = table("matmul_multi")[0]
    text = log_of(row, line) if line else log_of(row)
    read = TCubeTiling.from_log(text + text)
    for name in (*LOGGED.split(), "usedCoreNum", "dbL0A", "dbL0B", "dbL0C"):
        assert getattr(read, name) == row[name]


def test_a_log_of_no_tiling_or_of_two_is_refused():
    first, second = table("matmul_multi")[:2]
    with pytest.raises(TilekitError, match="several tilings"):
        TCubeTiling.from_log(log_of(first) + log_of(second))
    with pytest.raises(TilekitError, match="for baseK"):
        TCubeTiling.from_log(log_of(first).replace("baseK", "other"))
    with pytest.raises(TilekitError, match="whole number"):
        TCubeTiling.from_log(log_of(first).replace("1024", "1,024"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 1300), st.integers(0, 6), st.text("0123456789-=. \nMKe\x00²", max_size=14))
def test_a_damaged_log_gives_a_tiling_or_a_tilekit_error(start, length, inserted):
    text = log_of(table("matmul_multi")[0])
    try:
        assert len(TCubeTiling.from_log(text[:start] + inserted + text[start + length :]).to_bytes()) == 200
    except TilekitError as error:
        assert "log" in str(error) or "int32" in str(error)
