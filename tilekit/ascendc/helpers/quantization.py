"""Temporary space of the quantisation helpers. Each gives ``(max, min)`` in bytes."""

from __future__ import annotations

from tilekit.ascendc.enums import DataType, data_type
from tilekit.ascendc.helpers.arguments import (
    Dims,
    Sizes,
    element_size,
    elements,
    extents,
    helper,
    sizes,
)
from tilekit.ascendc.logs import UINT32_MAX, warn
from tilekit.ascendc.platform import PlatformLike
from tilekit.errors import whole
from tilekit.hardware.chip import BLOCK_BYTES
from tilekit.kernel.expr import up


@helper
def GetAscendQuantMaxMinTmpSize(srcShape: Dims, typeSize: int, *, chip: PlatformLike | None = None) -> Sizes:
    """AscendQuant's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetAscendQuantMaxMinTmpSize([1024], 4)
    (2048, 512)
    """
    count = elements(srcShape)
    if (tile_bytes := count * element_size(typeSize)) % BLOCK_BYTES:
        warn(f"The input has {tile_bytes:,} bytes, and AscendQuant needs a multiple of 32.")
    return sizes(max(up(2 * count, BLOCK_BYTES), 512), 512)


@helper
def GetAscendDequantMaxMinTmpSize(srcShape: Dims, typeSize: int, *, chip: PlatformLike | None = None) -> Sizes:
    """AscendDequant's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetAscendDequantMaxMinTmpSize([8, 128], 4)
    (4896, 1312)
    """
    rows, cols = (1, *extents(srcShape, (1, 2), "[rows, columns] or [columns]"))[-2:]
    if whole("typeSize", typeSize, 0, UINT32_MAX) != 4:
        warn(f"typeSize is {typeSize}, and AscendDequant's input is int32, of 4 bytes.")
    return sizes(4 * (rows * cols + cols + 72), 4 * (2 * cols + 72))


@helper
def GetAscendAntiQuantMaxMinTmpSize(
    srcShape: Dims,
    scaleShape: Dims,
    isTranspose: bool,
    inputDataType: DataType | str,
    outputDataType: DataType | str,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """AscendAntiQuant's temporary space. With a single scale, the minimum may exceed the maximum.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetAscendAntiQuantMaxMinTmpSize([64, 128], [1, 128], False, "int8", "bfloat16")
    (17408, 17408)
    """
    (rows, cols), scales = extents(srcShape, (2,), "[rows, columns]"), elements(scaleShape)
    source, result = data_type(inputDataType), data_type(outputDataType)
    if source in (DataType.DT_FLOAT4_E2M1, DataType.DT_FLOAT4_E1M2):
        return sizes(2 * up(scales, 32) if isTranspose else 0)
    if result is DataType.DT_FLOAT16:
        return sizes(0)
    if scales == 1:
        return sizes(4 * rows * cols, 1024)
    return sizes(320 * scales if isTranspose else 8 * scales + 256 * rows)
