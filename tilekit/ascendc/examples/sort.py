"""Sort along the last axis, with positions, by the 950 family's radix sort. An attribute, if any, says "descending"."""

import math

from tilekit import api, ascendc, ops
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.kernel.expr import ceildiv, up
from tilekit.sim.plan import Plan


class SortTiling(ascendc.TilingStruct):
    rows = ascendc.Field("uint32")
    cols = ascendc.Field("uint32")
    tileCols = ascendc.Field("uint32")
    tmpSize = ascendc.Field("uint32")
    descending = ascendc.Field("uint8")


@ascendc.tiling_func("Sort", SortTiling)
def tile_sort(context: ascendc.TilingContext) -> int:
    x, tiling = context.GetInputTensor(0), context.GetTilingData(SortTiling)
    if x is None or tiling is None:
        return ascendc.GRAPH_FAILED
    platform, attrs = ascendc.PlatformAscendC(context.GetPlatformInfo()), context.GetAttrs()
    config = ascendc.SortConfig(isDescend=bool(attrs.GetAttrNum() and attrs.GetBool(0)), hasDstIndex=True)
    *outer, cols = x.GetStorageShape()
    element_bytes = 2 * itemsize(dtype_name(x.GetDataType())) + 4  # the input, the sorted value and its position
    ub = platform.GetCoreMemSize(ascendc.CoreMemType.UB)
    tile = min(up(cols, 32), ub // element_bytes // 32 * 32)
    while True:  # a longer row is sorted in pieces, which the kernel merges through GM
        tmp_size, _ = ascendc.GetSortMaxMinTmpSize([tile], x.GetDataType(), ascendc.DT_UINT32, False, config)
        if tile * element_bytes + tmp_size <= ub or tile == 32:
            break
        tile = up(tile // 2, 32)
    tiling.rows, tiling.cols, tiling.tileCols = math.prod(outer), cols, tile
    tiling.tmpSize, tiling.descending = tmp_size, config.isDescend
    return context.SetBlockDim(min(platform.GetCoreNumAiv(), tiling.rows * ceildiv(cols, tile)))


def to_plan(context: ascendc.TilingContext) -> Plan:
    """The plan of the kernel that reads the tiling left in `context`."""
    tiling, x = SortTiling.from_bytes(context.GetRawTilingData()), context.GetInputTensor(0)
    assert x is not None
    op = ops.sort(tuple(x.GetStorageShape()), dtype_name(x.GetDataType()), descending=bool(tiling.descending))
    fix = {"variant": "radix", "cores": context.GetBlockDim(), "tile_rows": 1, "tile_cols": tiling.tileCols}
    return api.solve(op, context.GetPlatformInfo(), fix={**fix, "buffers": 1})
