"""Contexts, platforms and registries."""

import numpy as np
import pytest

import tilekit as tk
from tilekit import TilekitError, ascendc
from tilekit.ascendc import DT_FLOAT, FORMAT_ND, AscendCWarning, ContextBuilder, CoreMemType, PlatformAscendC

LIBRARY = """
from tilekit import ascendc

@ascendc.tiling_func("Probe")
def probe(context):
    context.SetTilingKey(ascendc.GetSoftMaxMinTmpSize([8, 64], 2, False))
    return context.SetBlockDim({})
"""


def with_input(shape, dtype=DT_FLOAT, values=None):
    return ContextBuilder().NodeIoNum(1, 0).AddInputTd(0, dtype, FORMAT_ND, FORMAT_ND, shape, values)


def built(builder):
    return builder.BuildTilingContext().GetContext()


def test_declared_inputs_map_to_instances():
    builder = ContextBuilder().NodeIoNum(3, 2).IrInstanceNum([1, 0, 2])
    for index in range(3):
        builder.AddInputTd(index, "fp16", "ND", "FRACTAL_NZ", ([index + 1, 16], [1, 1, 16, 16]))
    for index in range(2):
        builder.AddOutputTd(index, DT_FLOAT, FORMAT_ND, FORMAT_ND, [index + 7])
    context = built(builder)
    assert context.GetOptionalInputShape(1) is None
    assert context.GetDynamicInputShape(2, 1).GetOriginShape() == [3, 16]
    assert context.GetRequiredInputDesc(0).GetDataType() == ascendc.DT_FLOAT16 == 1
    assert context.GetInputTensor(1).GetSize() == 512
    assert [context.GetOutputShape(index).GetStorageShape().GetDim(0) for index in range(2)] == [7, 8]
    for ask in (
        lambda: context.GetInputShape(3),
        lambda: context.GetInputDesc(-1),
        lambda: context.GetRequiredInputShape(1),
    ):
        with pytest.warns(AscendCWarning, match="no "):
            assert ask() is None


def test_attributes_are_read_by_position():
    builder = ContextBuilder()
    for value in (3, 0.1, True, "mode", [1, 2], [[1], [2, 3]]):
        builder.AddAttr("same", value)
    attrs = built(builder).GetAttrs()
    assert (attrs.GetInt(0), attrs.GetFloat(1), attrs.GetBool(2)) == (3, float(np.float32(0.1)), True)
    assert (attrs.GetStr(3), attrs.GetListInt(4).GetSize(), attrs.GetListListInt(5)) == ("mode", 2, [[1], [2, 3]])
    with pytest.warns(AscendCWarning, match="by position"):
        assert attrs.GetInt(6) is None
    with pytest.raises(TilekitError, match="misread"):
        attrs.GetInt(1)


def test_constants(tmp_path):
    truncated = built(with_input([1], "bf16", [1.0 + 2**-7 - 2**-10])).GetInputTensor(0).GetData()
    assert truncated.astype(np.float32).tolist() == [1.0]
    np.arange(3, dtype="<i8").tofile(tmp_path / "axes.bin")
    assert built(with_input([3], "int64", tmp_path / "axes.bin")).GetInputTensor(0).GetData().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        (lambda: with_input([2, 0]), "no elements"),
        (lambda: with_input([-1, -1]), "no elements"),
        (lambda: with_input([2**40, 2**40]), "overflows"),
        (lambda: with_input([2], values="absent.bin"), "cannot be read"),
        (lambda: with_input([2], "int8", [1, 300]), "int8"),
        (lambda: with_input([2]).NodeIoNum(0, 0), "NodeIoNum"),
    ],
)
def test_an_unusable_tensor_gives_no_context(builder, cause):
    with pytest.warns(AscendCWarning, match=cause):
        assert builder().BuildTilingContext() is None


def test_an_unknown_chip_is_logged_and_leaves_no_platform():
    with pytest.warns(AscendCWarning, match="platform"):
        info = built(ContextBuilder().AddPlatformInfo("Ascendxxxyy")).GetPlatformInfo()
    with pytest.raises(TilekitError, match="aborts"):
        PlatformAscendC(info)


def test_results_reach_the_callers_storage():
    data, sizes = ascendc.TilingData.CreateCap(64), ascendc.ContinuousVector.Create(2)
    context = built(ContextBuilder().TilingData(data).Workspace(sizes))
    context.GetTilingData(ascendc.SoftMaxTiling).srcK = 5
    context.GetWorkspaceSizes(2)[1] = 2**40
    assert bytes(data) == bytes([0, 0, 0, 0, 5]) + bytes(59)
    assert (list(sizes), context.GetWorkspaceNum()) == ([0, 2**40], 2)
    with pytest.warns(AscendCWarning, match="capacity"):
        assert context.GetWorkspaceSizes(3) is None
    with pytest.warns(AscendCWarning, match="capacity"):
        assert context.GetTilingData(ascendc.TCubeTiling) is None
    with pytest.raises(TilekitError, match="uint32"):
        context.SetBlockDim(2**32)


def test_platform_answers():
    platform = PlatformAscendC(tk.chip("910B1").replace(ub="128 KiB"))
    for reserved in (32768, 8192):
        platform.ReserveLocalMemory(reserved)
    assert platform.GetCoreMemSize(CoreMemType.UB) == 131072 - 256 - 8192
    assert [platform.CalcTschBlockDim(*counts) for counts in ((47, 24, 48), (9, 0, 48), (9, 8, 4))] == [24, 9, 9]
    with pytest.warns(AscendCWarning, match="cube cores"):
        assert platform.CalcTschNumBlocks(49, 24, 48) == 0
    assert [PlatformAscendC(name).GetCoreNum() for name in ("910B1", "310P3", "950PR")] == [48, 8, 72]
    assert PlatformAscendC("950PR").GetVecRegLen() == 256


def test_size_functions_use_the_running_contexts_chip_and_reloading_replaces(tmp_path):
    registry, path = ascendc.OpTilingRegistry(), tmp_path / "library.py"
    context = built(ContextBuilder().AddPlatformInfo("Ascend950PR"))
    for blocks in (1, 2):
        path.write_text(LIBRARY.format(blocks))
        assert registry.LoadTilingLibrary(str(path)) is True
        assert registry.GetTilingFunc("Probe")(context) == ascendc.GRAPH_SUCCESS
        assert (context.GetBlockDim(), context.GetTilingKey()) == (blocks, 4 * (8 * 72 + 256 + 8))
    assert ascendc.GetSoftMaxMinTmpSize([8, 64], 2, False) == 4 * (64 + 16 + 64)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.warns(AscendCWarning, match="Unknown op type"):
        assert ascendc.OpTilingRegistry().GetTilingFunc("Probe") is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [(None, "no such file"), ("def f(:", "SyntaxError"), ("x = 1", "no tiling function"), ("exit(3)", "SystemExit")],
)
def test_a_library_that_cannot_load_gives_false_and_the_cause(tmp_path, source, cause):
    if source:
        (tmp_path / "library.py").write_text(source.replace("exit", "raise SystemExit"))
    with pytest.warns(AscendCWarning, match=cause):
        assert ascendc.OpTilingRegistry().LoadTilingLibrary(tmp_path / "library.py") is False
