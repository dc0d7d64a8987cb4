"""Matmul: c = a @ b on all cube cores, plus a bias row if the node has a third input."""

from tilekit import ascendc
from tilekit.ascendc import CubeFormat, TPosition
from tilekit.sim.plan import Plan


class MatmulTiling(ascendc.TilingStruct):
    cubeTilingData = ascendc.Field(ascendc.TCubeTiling)


def configured_tiler(context: ascendc.TilingContext) -> ascendc.MultiCoreMatmulTiling:
    """A tiler that has been told the node's shapes and types."""
    a, b, c = context.GetInputTensor(0), context.GetInputTensor(1), context.GetOutputDesc(0)
    assert a and b and c, "Matmul has the inputs a and b, and the output c."
    platform = ascendc.PlatformAscendC(context.GetPlatformInfo())
    tiler = ascendc.MultiCoreMatmulTiling(platform)
    tiler.SetDim(platform.GetCoreNumAic())
    tiler.SetAType(TPosition.GM, CubeFormat.ND, a.GetDataType())
    tiler.SetBType(TPosition.GM, CubeFormat.ND, b.GetDataType())
    tiler.SetCType(TPosition.GM, CubeFormat.ND, c.GetDataType())
    (m, ka), (kb, n) = a.GetStorageShape(), b.GetStorageShape()
    tiler.SetOrgShape(m, n, ka, kb)
    tiler.SetShape(m, n, kb)  # columns of a beyond b's rows are padding
    if context.GetComputeNodeInputNum() > 2 and (bias := context.GetInputTensor(2)):
        tiler.SetBiasType(TPosition.GM, CubeFormat.ND, bias.GetDataType())
        tiler.EnableBias(True)
    return tiler


@ascendc.tiling_func("Matmul", MatmulTiling)
def tile_matmul(context: ascendc.TilingContext) -> int:
    tiling, workspaces = context.GetTilingData(MatmulTiling), context.GetWorkspaceSizes(1)
    if tiling is None or workspaces is None or configured_tiler(context).GetTiling(tiling.cubeTilingData) == -1:
        return ascendc.GRAPH_FAILED
    workspaces[0] = ascendc.PlatformAscendC(context.GetPlatformInfo()).GetLibApiWorkSpaceSize()
    return context.SetBlockDim(tiling.cubeTilingData.usedCoreNum)


def to_plan(context: ascendc.TilingContext) -> Plan:
    """The plan of the kernel that reads the tiling left in `context`."""
    return configured_tiler(context).to_plan(MatmulTiling.from_bytes(context.GetRawTilingData()).cubeTilingData)
