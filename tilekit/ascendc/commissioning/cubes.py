"""Judging a ``TCubeTiling`` that was filled by hand. It holds no dtype, so the node's tensors supply one."""

from __future__ import annotations

from tilekit.ascendc import cube_rules
from tilekit.ascendc.context import Tensor, TilingContext, element_bits
from tilekit.ascendc.enums import CubeFormat, Format, TPosition
from tilekit.ascendc.matmul import MultiCoreMatmulTiling
from tilekit.ascendc.tilings import TCubeTiling
from tilekit.errors import TilekitError

_DTYPE_OF_BITS = {4: "int4", 8: "int8", 16: "float16", 32: "float32"}
_OPERAND_TYPES = "DT_FLOAT", "DT_FLOAT16", "DT_BF16", "DT_INT8", "DT_FLOAT8_E4M3FN", "DT_FLOAT8_E5M2"


def broken_without_tiler(context: TilingContext, tiling: TCubeTiling) -> list[str]:
    """The rules that the tiling breaks for whichever of the input matrices' dtypes suits it best."""
    inputs = [tensor for tensor in context.inputs if tensor]
    matrices = [tensor for tensor in inputs if len(tensor.GetOriginShape()) > 1] or inputs
    widths = {element_bits(tensor.dtype) for tensor in matrices if tensor.dtype.name in _OPERAND_TYPES}
    if not widths:  # beside a wider matrix, a 4-bit one is widened first
        widths = {4} if any(element_bits(tensor.dtype) == 4 for tensor in matrices) else {8, 16, 32}
    verdicts = []
    for dtype in map(_DTYPE_OF_BITS.__getitem__, sorted(widths)):
        tiler = _tiler_of_shape(context, tiling)
        tiler.SetAType(TPosition.GM, CubeFormat.ND, dtype)
        tiler.SetBType(TPosition.GM, CubeFormat.ND, dtype)
        tiler.SetBiasType(TPosition.GM, CubeFormat.ND, "float16")  # the narrowest, since the tiling does not say
        try:
            verdicts.append(cube_rules.broken(tiler._problem().on_cube_alone(), tiling.to_dict(), strict=False))
        except TilekitError:
            return [f"R1: M, N, Ka and Kb must be at least 1, but they are {_stored(tiling)}."]
    return min(verdicts, key=len)


def tiler_of_node(context: TilingContext, tiling: TCubeTiling) -> MultiCoreMatmulTiling:
    """A tiler that is set up for the node as a plain matmul: inputs a, b and perhaps a bias, and the output c."""
    inputs, outputs = ([tensor for tensor in side if tensor] for side in (context.inputs, context.outputs))
    if len(inputs) < 2 + bool(tiling.isBias) or not outputs:
        raise TilekitError(
            "No tiler gave this TCubeTiling, so its dtypes come from the case, which needs the inputs a and b, "
            "a bias if isBias is set, and the output."
        )
    (a, b, *others), c = inputs, outputs[0]
    tiler = _tiler_of_shape(context, tiling)
    tiler.SetAType(TPosition.GM, _layout(a), a.dtype, _transposed("a", a, (tiling.M, tiling.Ka)))
    tiler.SetBType(TPosition.GM, _layout(b), b.dtype, _transposed("b", b, (tiling.Kb, tiling.N)))
    tiler.SetCType(TPosition.GM, _layout(c), c.dtype)
    if tiling.isBias:
        tiler.SetBiasType(TPosition.GM, CubeFormat.ND, others[0].dtype)
    return tiler


def _stored(tiling: TCubeTiling) -> tuple[int, int, int, int]:
    return tiling.M, tiling.N, tiling.Ka, tiling.Kb


def _tiler_of_shape(context: TilingContext, tiling: TCubeTiling) -> MultiCoreMatmulTiling:
    tiler = MultiCoreMatmulTiling(context.platform)
    tiler.SetDim(cube_rules.MAX_BLOCKS)
    tiler.SetOrgShape(*_stored(tiling))
    tiler.SetShape(-1, -1, min(tiling.Ka, tiling.Kb))
    tiler.EnableMultiCoreSplitK(True)
    tiler.EnableBias(tiling.isBias == 1)
    return tiler


def _layout(tensor: Tensor) -> CubeFormat:
    return CubeFormat.NZ if tensor.storage_format is Format.FORMAT_FRACTAL_NZ else CubeFormat.ND


def _transposed(name: str, tensor: Tensor, plain: tuple[int, int]) -> bool:
    shape = tuple(tensor.GetOriginShape())
    if shape not in (plain, plain[::-1]):
        raise TilekitError(f"The TCubeTiling is for an input {name} of {plain}, and the case has {shape}.")
    return shape != plain
