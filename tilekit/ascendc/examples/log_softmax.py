"""LogSoftmax over the last axis, in base 10 like the vendor's kernel. Whole rows go through UB, a tile at a time."""

import math

from tilekit import api, ascendc, ops
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.kernel.expr import ceildiv, up
from tilekit.sim.plan import Plan

COPIES = 2


class LogSoftmaxTiling(ascendc.TilingStruct):
    rows = ascendc.Field("uint32")
    cols = ascendc.Field("uint32")
    tileRows = ascendc.Field("uint32")
    tmpSize = ascendc.Field("uint32")
    logSoftmaxTilingData = ascendc.Field(ascendc.LogSoftMaxTiling)


@ascendc.tiling_func("LogSoftmax", LogSoftmaxTiling)
def tile_log_softmax(context: ascendc.TilingContext) -> int:
    x, tiling = context.GetInputTensor(0), context.GetTilingData(LogSoftmaxTiling)
    if x is None or tiling is None:
        return ascendc.GRAPH_FAILED
    platform, size = ascendc.PlatformAscendC(context.GetPlatformInfo()), itemsize(dtype_name(x.GetDataType()))
    *outer, cols = x.GetStorageShape()
    rows, padded, ub = math.prod(outer), up(cols, 32 // size), platform.chip.capacity()["UB"]
    row_bytes = 2 * COPIES * padded * size + 2 * 32  # input and output, then a block each for the maximum and the sum
    for tile_rows in range(min(ceildiv(rows, platform.GetCoreNumAiv()), ub // row_bytes), 0, -1):
        shape = ascendc.Shape([tile_rows, padded])
        tmp_size = ascendc.GetLogSoftMaxMaxTmpSize(shape, size, False)
        if tile_rows * row_bytes + up(tmp_size, 32) <= ub:
            tiling.rows, tiling.cols, tiling.tileRows, tiling.tmpSize = rows, cols, tile_rows, tmp_size
            ascendc.LogSoftMaxTilingFunc(shape, size, tmp_size, tiling.logSoftmaxTilingData)
            return context.SetBlockDim(min(platform.GetCoreNumAiv(), ceildiv(rows, tile_rows)))
    return ascendc.GRAPH_FAILED  # not even one row fits


def to_plan(context: ascendc.TilingContext) -> Plan:
    """The plan of the kernel that reads the tiling left in `context`."""
    tiling, x = LogSoftmaxTiling.from_bytes(context.GetRawTilingData()), context.GetInputTensor(0)
    assert x is not None
    op = ops.log_softmax(tuple(x.GetStorageShape()), dtype_name(x.GetDataType()), base=10)
    fix = {"cores": context.GetBlockDim(), "tile_rows": tiling.tileRows, "tmp_bytes": tiling.tmpSize}
    return api.solve(op, context.GetPlatformInfo(), fix={"variant": "whole_row", "buffers": COPIES, **fix})
