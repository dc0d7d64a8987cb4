"""The examples of the vendor's manual, ported line by line, and the example libraries from tiling to result."""

import numpy as np
import pytest

import tilekit as tk
from tilekit import ascendc
from tilekit.ascendc import FORMAT_ND, CubeFormat, DataType, TPosition
from tilekit.ascendc.examples import add_custom, log_softmax, matmul, sort

RNG = np.random.default_rng(0)


def test_log_softmax_page():
    shape, tiling = ascendc.Shape([1024, 320]), ascendc.LogSoftMaxTiling()
    size = ascendc.GetLogSoftMaxMaxTmpSize(shape, 4, False)
    assert ascendc.LogSoftMaxTilingFunc(shape, 4, size, tiling) is tiling
    assert (size, tiling.splitM, tiling.splitSize, tiling.reduceSize, tiling.rangeM) == (1605632, 32, 10240, 256, 32)


def test_sort_page():
    config = ascendc.SortConfig()
    config.type = ascendc.SortType.RADIX_SORT
    config.isDescend, config.hasSrcIndex, config.hasDstIndex = True, False, False
    sizes = ascendc.GetSortMaxMinTmpSize(ascendc.Shape([1024]), ascendc.DT_UINT32, ascendc.DT_UINT32, False, config)
    assert sizes == (11776, 11776)


def page_tiler():
    tiler = ascendc.MatmulApiTiling(ascendc.PlatformAscendC("Ascend910B1"))
    tiler.SetAType(TPosition.GM, CubeFormat.ND, DataType.DT_FLOAT16)
    tiler.SetBType(TPosition.GM, CubeFormat.ND, DataType.DT_FLOAT16)
    tiler.SetCType(TPosition.GM, CubeFormat.ND, DataType.DT_FLOAT)
    tiler.SetBiasType(TPosition.GM, CubeFormat.ND, DataType.DT_FLOAT)
    return tiler


def test_set_shape_page():
    tiler, tiling = page_tiler(), ascendc.TCubeTiling()
    assert tiler.SetShape(1024, 1024, 1024) == tiler.SetOrgShape(1024, 1024, 1024) == 0
    assert tiler.SetBias(True) == tiler.SetBufferSpace(-1, -1, -1) == tiler.GetTiling(tiling) == 0
    assert (tiling.usedCoreNum, tiling.singleCoreM, tiling.singleCoreK, tiling.isBias) == (1, 1024, 1024, 1)
    assert tiler.broken_rules(tiling, strict=True) == []


def test_a_dirty_last_column_never_reaches_the_result():
    tiler, tiling = page_tiler(), ascendc.TCubeTiling()
    tiler.SetOrgShape(100, 72, 201, 200)
    tiler.SetShape(-1, -1, 200)
    assert tiler.GetTiling(tiling) == 0
    assert (tiling.Ka, tiling.Kb, tiling.singleCoreK) == (201, 200, 200)
    a, b = RNG.integers(-4, 5, (100, 201)).astype("float16"), RNG.integers(-4, 5, (200, 72)).astype("float16")
    a[:, -1] = np.nan
    np.testing.assert_array_equal(tk.execute(tiler.to_plan(tiling), a=a, b=b).c, a[:, :-1].astype(float) @ b)


def test_commissioning_page():
    shape = ascendc.StorageShape([2, 32], [2, 32])
    param, ws_size = ascendc.TilingData.CreateCap(4096), ascendc.ContinuousVector.Create(4096)
    holder = (
        ascendc.ContextBuilder()
        .NodeIoNum(2, 1)
        .IrInstanceNum([1, 1])
        .AddInputTd(0, ascendc.DT_FLOAT, FORMAT_ND, FORMAT_ND, shape)
        .AddInputTd(1, ascendc.DT_FLOAT, FORMAT_ND, FORMAT_ND, shape)
        .AddOutputTd(0, ascendc.DT_FLOAT, FORMAT_ND, FORMAT_ND, shape)
        .TilingData(param.get())
        .Workspace(ws_size)
        .AddPlatformInfo("Ascend910B1")
        .BuildTilingContext()
    )
    context, registry = holder.GetContext(), ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(ascendc.EXAMPLES / "add_custom.py")
    assert registry.GetTilingFunc("AddCustom")(context) == ascendc.GRAPH_SUCCESS
    assert (bytes(param), context.GetBlockDim(), list(ws_size)) == (bytes([64, 0, 0, 0, 8, 0, 0, 0]), 8, [0])


def planned(library, op_type, chip, inputs, output, attrs=()):
    builder = ascendc.ContextBuilder().NodeIoNum(len(inputs), 1).AddPlatformInfo(chip)
    for index, array in enumerate(inputs):
        builder.AddInputTd(index, array.dtype, FORMAT_ND, FORMAT_ND, array.shape)
    for value in attrs:
        builder.AddAttr("any", value)
    builder.AddOutputTd(0, output.dtype, FORMAT_ND, FORMAT_ND, output.shape)
    builder.TilingData(ascendc.TilingData.CreateCap(4096)).Workspace(ascendc.ContinuousVector.Create(8))
    context, registry = builder.BuildTilingContext().GetContext(), ascendc.OpTilingRegistry()
    assert registry.LoadTilingLibrary(library.__file__)
    assert registry.GetTilingFunc(op_type)(context) == ascendc.GRAPH_SUCCESS
    return library.to_plan(context)


@pytest.mark.parametrize("shape", [(2, 32), (1,), (37, 1001), (700_001,)])
def test_add_library(shape):
    x, y = RNG.normal(size=(2, *shape)).astype("float32")
    np.testing.assert_array_equal(tk.execute(planned(add_custom, "AddCustom", "910B1", [x, y], x), x, y).y, x + y)


@pytest.mark.parametrize("chip", ["910B1", "310P3", "950PR"])
@pytest.mark.parametrize("shape", [(1, 8), (3, 333, 1001)])
def test_log_softmax_library_is_in_base_ten(chip, shape):
    x = RNG.normal(size=shape).astype("float32")
    grown = np.exp(x.astype(float))
    result = tk.execute(planned(log_softmax, "LogSoftmax", chip, [x], x), x).y
    np.testing.assert_allclose(result, np.log10(grown / grown.sum(-1, keepdims=True)), atol=1e-5)


@pytest.mark.parametrize("chip", ["910B1", "310P3", "950PR"])
def test_matmul_library(chip):
    a, b = (RNG.integers(-4, 5, shape).astype("float16") for shape in ((70, 130), (130, 250)))
    bias = RNG.integers(-4, 5, 250).astype("float32")
    expected = a.astype("float32") @ b + bias
    result = tk.execute(planned(matmul, "Matmul", chip, [a, b, bias], expected), a, b, bias).c
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("shape", "descending"), [((5, 100), False), ((2, 30_001), True)])
def test_sort_library(shape, descending):
    x = RNG.integers(-50, 50, shape).astype("int32")
    result = tk.execute(planned(sort, "Sort", "950PR", [x], x, [descending]), x)
    order = np.argsort(-x if descending else x, kind="stable")
    np.testing.assert_array_equal(result["indices"], order)
    np.testing.assert_array_equal(result["values"], np.take_along_axis(x, order, -1))
