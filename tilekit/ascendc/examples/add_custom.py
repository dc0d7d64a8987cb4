"""AddCustom: z = x + y. Eight blocks share the elements, and each works through its share in ``tileNum`` tiles."""

from tilekit import api, ascendc, ops
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.kernel.expr import ceildiv, up
from tilekit.sim.plan import Plan

BLOCK_DIM, LEAST_TILES, COPIES = 8, 8, 2


class AddCustomTiling(ascendc.TilingStruct):
    totalLength = ascendc.Field("uint32")
    tileNum = ascendc.Field("uint32")


@ascendc.tiling_func("AddCustom", AddCustomTiling)
def tile_add(context: ascendc.TilingContext) -> int:
    x, raw, workspaces = context.GetInputTensor(0), context.GetRawTilingData(), context.GetWorkspaceSizes(1)
    if x is None or raw is None or workspaces is None:
        return ascendc.GRAPH_FAILED
    ub = ascendc.PlatformAscendC(context.GetPlatformInfo()).chip.capacity()["UB"]  # less than GetCoreMemSize says
    largest_tile = ub // (3 * COPIES) // 32 * 32 // itemsize(dtype_name(x.GetDataType()))
    tiling = AddCustomTiling()
    tiling.set_totalLength(x.GetShapeSize())
    tiling.set_tileNum(max(LEAST_TILES, ceildiv(x.GetShapeSize(), BLOCK_DIM * largest_tile)))
    context.SetBlockDim(BLOCK_DIM)
    tiling.SaveToBuffer(raw.GetData(), raw.GetCapacity())
    raw.SetDataSize(tiling.GetDataSize())
    workspaces[0] = 0
    return ascendc.GRAPH_SUCCESS


def to_plan(context: ascendc.TilingContext) -> Plan:
    """The plan of the kernel that reads the tiling left in `context`. Its inputs are ``x1`` and ``x2``."""
    tiling, x = AddCustomTiling.from_bytes(context.GetRawTilingData()), context.GetInputTensor(0)
    assert x is not None
    dtype, cores = dtype_name(x.GetDataType()), context.GetBlockDim()
    tile = up(ceildiv(tiling.totalLength, cores * tiling.tileNum), 32 // itemsize(dtype))
    fix = {"cores": min(cores, ceildiv(tiling.totalLength, tile)), "tile_len": tile, "buffers": COPIES}
    return api.solve(ops.add(tuple(x.GetStorageShape()), dtype), context.GetPlatformInfo(), fix=fix)
