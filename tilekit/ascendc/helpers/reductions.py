"""Temporary space of reductions, scans and broadcasts. Each gives ``(max, min)`` in bytes."""

from __future__ import annotations

from tilekit.ascendc.enums import DataType, ReducePattern, data_type, member
from tilekit.ascendc.helpers.arguments import (
    ARCH_910B,
    ARCH_950,
    Dims,
    NothingToReserve,
    Sizes,
    arch_of,
    element_size,
    elements,
    extents,
    helper,
    power_of_two_up_to,
    sizes,
)
from tilekit.ascendc.logs import UINT32_MAX, warn
from tilekit.ascendc.platform import PlatformLike, platform_or_default
from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import BLOCK_BYTES
from tilekit.hardware.dtypes import INTEGERS
from tilekit.hardware.isa import REPEAT_BYTES
from tilekit.kernel.expr import ceildiv, up

_WORDS_PER_REPEAT = REPEAT_BYTES // 4
_MATRIX = (2,), "[rows, columns]"


@helper
def GetReduceSumMaxMinTmpSize(
    srcShape: Dims,
    dataType: DataType | str,
    pattern: ReducePattern | str,
    isSrcInnerPad: bool,
    isReuseSource: bool,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """ReduceSum's temporary space. The pattern AR reduces the last of two axes, and RA the first.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetReduceSumMaxMinTmpSize([16, 1000], "float32", "AR", True, False)
    (32768, 32768)
    """
    return _reduction("ReduceSum", srcShape, dataType, pattern, isSrcInnerPad, isReuseSource, chip)


@helper
def GetReduceMeanMaxMinTmpSize(
    srcShape: Dims,
    dataType: DataType | str,
    pattern: ReducePattern | str,
    isSrcInnerPad: bool,
    isReuseSource: bool,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """ReduceMean's temporary space. The arguments are those of `GetReduceSumMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetReduceMeanMaxMinTmpSize([16, 1000], "float32", "AR", True, False)
    (32768, 32768)
    """
    return _reduction("ReduceMean", srcShape, dataType, pattern, isSrcInnerPad, isReuseSource, chip)


@helper
def GetReduceMaxMaxMinTmpSize(
    srcShape: Dims,
    dataType: DataType | str,
    pattern: ReducePattern | str,
    isSrcInnerPad: bool,
    isReuseSource: bool,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """ReduceMax's temporary space. The arguments are those of `GetReduceSumMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetReduceMaxMaxMinTmpSize([16, 1000], "float32", "AR", True, False)
    (4096, 4096)
    """
    return _reduction("ReduceMax", srcShape, dataType, pattern, isSrcInnerPad, isReuseSource, chip)


@helper
def GetReduceMinMaxMinTmpSize(
    srcShape: Dims,
    dataType: DataType | str,
    pattern: ReducePattern | str,
    isSrcInnerPad: bool,
    isReuseSource: bool,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """ReduceMin's temporary space. The arguments are those of `GetReduceSumMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetReduceMinMaxMinTmpSize([16, 1000], "float32", "AR", True, False)
    (4096, 4096)
    """
    return _reduction("ReduceMin", srcShape, dataType, pattern, isSrcInnerPad, isReuseSource, chip)


def _reduction(
    name: str,
    shape: Dims,
    dtype: DataType | str,
    pattern: ReducePattern | str,
    padded: bool,
    reuse: bool,
    chip: PlatformLike | None,
) -> Sizes:
    (rows, cols), element = extents(shape, *_MATRIX), data_type(dtype)
    along_rows = member(ReducePattern, pattern) is ReducePattern.AR
    adds = name in ("ReduceSum", "ReduceMean")
    extended = platform_or_default(chip).chip.arch == ARCH_950 and name != "ReduceMean"
    allowed = ["float32"] if adds else ["float16", "float32"]
    if extended:
        allowed += ["int32", "uint32", "int64", "uint64"] if adds else ["bfloat16", *INTEGERS]
    if element not in map(data_type, allowed):
        raise TilekitError(
            f"The vendor's Get{name}MaxMinTmpSize leaves its outputs untouched for {element.name}. "
            f"On this chip it takes {', '.join(allowed)}."
        )
    if not (padded or extended):
        warn(f"{name} needs rows that are padded to 32 bytes on this chip. Pad them, and pass isSrcInnerPad=True.")
    if reuse:
        return sizes(0)
    if adds:
        return sizes(_sum_bytes(rows, cols) if along_rows else _first_fold(rows) * up(4 * cols, BLOCK_BYTES))
    # The vendor counts one byte for every other type, whatever its size.
    row_bytes = cols * {"DT_FLOAT": 4, "DT_INT32": 4, "DT_FLOAT16": 2}.get(element.name, 1)
    if not along_rows:
        return sizes(_first_fold(rows) * up(row_bytes, BLOCK_BYTES))
    if row_bytes <= BLOCK_BYTES:
        return sizes(0)
    return sizes(rows * (BLOCK_BYTES if row_bytes < REPEAT_BYTES else REPEAT_BYTES))


def _first_fold(count: int) -> int:
    """What is left of `count` values after the first round of a pairwise tree."""
    return power_of_two_up_to(max(count - 1, 1))


def _sum_bytes(rows: int, cols: int) -> int:
    if cols <= _WORDS_PER_REPEAT:
        return 0
    return 4 * (power_of_two_up_to(cols) if rows == 1 else rows * _first_fold(cols))


@helper
def GetSumMaxMinTmpSize(n: int, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None) -> Sizes:
    """Sum's temporary space, for rows of `n` elements.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSumMaxMinTmpSize(10000, 4, False)
    (640, 640)
    """
    size = element_size(typeSize)
    repeats = ceildiv(whole("n", n, 1, UINT32_MAX) * size, REPEAT_BYTES)
    return sizes(up(size * repeats, BLOCK_BYTES))


@helper
def GetMeanMaxMinTmpSize(
    n: int, srcTypeSize: int, accTypeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Mean's temporary space, for rows of `n` elements that are summed in a type of `accTypeSize` bytes.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetMeanMaxMinTmpSize(10000, 2, 4, False)
    (40160, 40160)
    """
    count, source = whole("n", n, 1, UINT32_MAX), element_size(srcTypeSize)
    accumulator = element_size(accTypeSize, sorted({source, 4}))
    widened = 4 * up(count, 16) if source < accumulator else 0
    return sizes(up(ceildiv(count * accumulator, REPEAT_BYTES), BLOCK_BYTES) + widened)


@helper
def GetCumSumMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isLastAxis: bool, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """CumSum's temporary space, along the last or the first of two axes.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetCumSumMaxMinTmpSize([20, 64], 4, True, False)
    (16384, 8192)
    """
    (rows, cols), size = extents(srcShape, *_MATRIX), element_size(typeSize)
    if cols * size % BLOCK_BYTES:
        raise TilekitError(
            f"The vendor's GetCumSumMaxMinTmpSize leaves its outputs untouched: a row has {cols * size} bytes. "
            "Pad it to a multiple of 32."
        )
    if not isLastAxis:
        return sizes(4 * rows * cols if size == 2 else 0)
    row_bytes = (size + 4) * cols
    return sizes(row_bytes * up(rows, 16), row_bytes * 16)


@helper
def GetBroadCastMaxMinTmpSize(
    srcShape: Dims, dstShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """BroadCast's temporary space. On the 910B family, the minimum exceeds the maximum for very few rows.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetBroadCastMaxMinTmpSize([64, 1], [64, 100], 2, False)
    (16384, 4096)
    """
    source, target = (extents(shape, (1, 2), "of one or two axes") for shape in (srcShape, dstShape))
    if len(source) != len(target) or any(extent not in (1, grown) for extent, grown in zip(source, target)):
        raise TilekitError(f"{list(source)} does not broadcast to {list(target)}. Each axis must be 1 or the same.")
    size, widened = element_size(typeSize, (1, 2, 4)), 0
    if size == 1:  # bytes are broadcast as float16
        size, widened = 2, 2 * (up(elements(source), 16) + up(elements(target), 16))
    if elements(source) in (1, elements(target)):
        return sizes(widened + BLOCK_BYTES if widened else 0)
    arch, (rows, cols), block = arch_of(chip, "BroadCast"), target, BLOCK_BYTES // size
    untouched = "The vendor's GetBroadCastMaxMinTmpSize leaves its outputs untouched"
    if arch == ARCH_950:
        raise NothingToReserve(f"{untouched} on the 950 family.")
    if source[0] == 1:
        if cols % block:
            raise TilekitError(f"{untouched}: a repeated row must have a multiple of {block} elements, not {cols}.")
        return sizes(widened + BLOCK_BYTES)
    if arch == ARCH_910B:
        padded_row = size * up(cols, block) if cols % block else 0
        most = BLOCK_BYTES * up(rows, 8) + rows * padded_row
        return sizes(widened + most, widened + block * (BLOCK_BYTES + padded_row))
    if rows % block:
        raise TilekitError(f"{untouched}: on this chip a column must have a multiple of {block} elements, not {rows}.")
    fixed = widened + BLOCK_BYTES
    return sizes(fixed + rows * cols * size, fixed + BLOCK_BYTES * ceildiv(cols, 8))
