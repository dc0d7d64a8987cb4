"""Temporary space and row splits of SoftMax, LogSoftMax and SoftMaxFlashV2."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tilekit.ascendc.logs import UINT32_MAX, uint32, warn
from tilekit.ascendc.platform import PlatformLike, platform_or_default
from tilekit.ascendc.shapes import Shape
from tilekit.ascendc.structs import fill
from tilekit.ascendc.tilings import LogSoftMaxTiling, SoftMaxTiling
from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import BLOCK_BYTES
from tilekit.kernel.expr import up
from tilekit.kernel.scratch import REGISTER_ARCH, softmax_row_bytes, softmax_staging_words, softmax_tmp

LEAST, MOST = 0, 1
ROW_GROUP = 8
BASIC_COLUMNS = 64
BASIC_PASS_LIMIT = 16384  # elements in one pass of the basic-block kernels


def GetSoftMaxMaxTmpSize(
    srcShape: Iterable[int], dataTypeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> int:
    """The most temporary space, in bytes, that SoftMax can use.

    Parameters
    ----------
    srcShape : Shape or sequence of int
        The tile in UB. Its last axis is reduced.
    dataTypeSize : int
        2 or 4 bytes per element.
    isReuseSource : bool
        Changes nothing; setting it draws a warning.
    chip : str, Chip or PlatformAscendC, optional
        By default the chip of the running tiling context, else the 910B1.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSoftMaxMaxTmpSize([1024, 320], 4, False)
    1605632
    """
    return _tmp_size("SoftMax", MOST, srcShape, dataTypeSize, isReuseSource, chip)


def GetSoftMaxMinTmpSize(
    srcShape: Iterable[int], dataTypeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> int:
    """The least temporary space that SoftMax needs. The arguments are those of `GetSoftMaxMaxTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSoftMaxMinTmpSize([1024, 320], 4, False)
    1568
    """
    return _tmp_size("SoftMax", LEAST, srcShape, dataTypeSize, isReuseSource, chip)


def GetLogSoftMaxMaxTmpSize(
    srcShape: Iterable[int], dataTypeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> int:
    """The most temporary space that LogSoftMax can use. The arguments are those of `GetSoftMaxMaxTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetLogSoftMaxMaxTmpSize(ascendc.Shape([8, 64]), 2, False)
    4608
    """
    return _tmp_size("LogSoftMax", MOST, srcShape, dataTypeSize, isReuseSource, chip)


def GetLogSoftMaxMinTmpSize(
    srcShape: Iterable[int], dataTypeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> int:
    """The least temporary space that LogSoftMax needs. The arguments are those of `GetSoftMaxMaxTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> [ascendc.GetLogSoftMaxMinTmpSize([8, 64], 2, False, chip=chip) for chip in ("910B1", "950PR")]
    [576, 3360]
    """
    return _tmp_size("LogSoftMax", LEAST, srcShape, dataTypeSize, isReuseSource, chip)


def SoftMaxTilingFunc(
    srcShape: Iterable[int],
    dataTypeSize: int,
    localWorkSpaceSize: int,
    tiling: SoftMaxTiling | None = None,
    *,
    chip: PlatformLike | None = None,
) -> SoftMaxTiling:
    """Split the rows into passes that fit `localWorkSpaceSize` bytes.

    `tiling`, if given, is filled and returned. The split is the same on every `chip`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> tiling = ascendc.SoftMaxTilingFunc([104, 768], 4, 2**20)
    >>> tiling.splitM, tiling.rangeM, tiling.tailM
    (13, 8, 0)
    """
    return _split("SoftMax", srcShape, dataTypeSize, localWorkSpaceSize, _struct(tiling, SoftMaxTiling), chip)


def LogSoftMaxTilingFunc(
    srcShape: Iterable[int],
    dataTypeSize: int,
    localWorkSpaceSize: int,
    tiling: LogSoftMaxTiling | None = None,
    *,
    chip: PlatformLike | None = None,
) -> LogSoftMaxTiling:
    """As `SoftMaxTilingFunc`, but a split of no rows is an error: the vendor's function divides by zero.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.LogSoftMaxTilingFunc([1024, 320], 4, 37632).splitM
    16
    """
    return _split("LogSoftMax", srcShape, dataTypeSize, localWorkSpaceSize, _struct(tiling, LogSoftMaxTiling), chip)


def IsBasicBlockInSoftMax(tiling: SoftMaxTiling, dataTypeSize: int = 2) -> bool:
    """Whether the faster basic-block kernel can run this tiling.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.IsBasicBlockInSoftMax(ascendc.SoftMaxTilingFunc([16, 128], 2, 65536))
    True
    """
    cols, least = _struct(tiling, SoftMaxTiling).srcK, 256 // whole("dataTypeSize", dataTypeSize, 1, UINT32_MAX)
    return tiling.tailM == 0 and cols % BASIC_COLUMNS == 0 and least <= cols < 2048


def GetSoftMaxFlashV2MaxTmpSize(
    srcShape: Iterable[int],
    dataTypeSize1: int,
    dataTypeSize2: int,
    isUpdate: bool,
    isBasicBlock: bool = False,
    isFlashOutputBrc: bool = False,
    *,
    chip: PlatformLike | None = None,
) -> int:
    """The most temporary space that SoftMaxFlashV2 can use. As in the vendor's library, it can be below the least.

    Parameters
    ----------
    srcShape : Shape or sequence of int
    dataTypeSize1, dataTypeSize2 : int
        Bytes per element of the data, and of the maximum and the sum.
    isUpdate : bool
        Whether the call updates an earlier maximum and sum.
    isBasicBlock, isFlashOutputBrc : bool
        Whether the kernel is the basic-block one, and whether it writes its statistics in the broadcast form.
    chip : str, Chip or PlatformAscendC, optional

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSoftMaxFlashV2MaxTmpSize([42, 256], 2, 2, False)
    59136
    """
    return _flash_tmp(MOST, srcShape, (dataTypeSize1, dataTypeSize2), isUpdate, isBasicBlock, isFlashOutputBrc, chip)


def GetSoftMaxFlashV2MinTmpSize(
    srcShape: Iterable[int],
    dataTypeSize1: int,
    dataTypeSize2: int,
    isUpdate: bool,
    isBasicBlock: bool = False,
    isFlashOutputBrc: bool = False,
    *,
    chip: PlatformLike | None = None,
) -> int:
    """The least temporary space that SoftMaxFlashV2 needs. See `GetSoftMaxFlashV2MaxTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSoftMaxFlashV2MinTmpSize([42, 256], 2, 2, False)
    1408
    """
    return _flash_tmp(LEAST, srcShape, (dataTypeSize1, dataTypeSize2), isUpdate, isBasicBlock, isFlashOutputBrc, chip)


def SoftMaxFlashV2TilingFunc(
    srcShape: Iterable[int],
    dataTypeSize1: int,
    dataTypeSize2: int,
    localWorkSpaceSize: int,
    tiling: SoftMaxTiling | None = None,
    isUpdate: bool = False,
    isBasicBlock: bool = False,
    isFlashOutputBrc: bool = False,
    *,
    chip: PlatformLike | None = None,
) -> SoftMaxTiling:
    """Split the rows of SoftMaxFlashV2 into passes. Neither `isUpdate` nor `chip` changes the split.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.SoftMaxFlashV2TilingFunc([42, 256], 2, 2, 30000, isUpdate=True).splitM
    16
    """
    tiling, name = _struct(tiling, SoftMaxTiling), "SoftMaxFlashV2"
    platform_or_default(chip)
    rows, cols, fault = _matrix(name, srcShape, (dataTypeSize1, dataTypeSize2))
    if fault:
        raise TilekitError(f"The vendor's {name}TilingFunc leaves the struct untouched: {fault}.")
    words = whole("localWorkSpaceSize", localWorkSpaceSize, 0, UINT32_MAX) // 4
    _, general, blocked = _flash_row_words(cols, dataTypeSize1, dataTypeSize2)
    if isBasicBlock and _is_blocked(rows, cols):
        split = _snapped(min(rows, words // blocked), rows, cols)
    else:
        split = min(rows, words // general)
    split = _whole_groups(split, rows, 2 * ROW_GROUP if isFlashOutputBrc and dataTypeSize1 == 2 else ROW_GROUP)
    if split == 0:
        warn(f"splitM is 0, which no kernel can use: {_why_no_rows(cols, 4 * words, 4 * general)}.")
    elif isFlashOutputBrc and split < rows and split % (BLOCK_BYTES // dataTypeSize1):
        warn(
            f"With isFlashOutputBrc, reduceM must be a multiple of {BLOCK_BYTES // dataTypeSize1}, and it is {split}. "
            "Change the workspace size or the number of rows."
        )
    return _filled(tiling, rows, cols, BLOCK_BYTES // dataTypeSize2, split)


def _struct(tiling: Any, kind: type) -> Any:
    if not isinstance(tiling, SoftMaxTiling | LogSoftMaxTiling | None):
        raise TilekitError(f"tiling must be a {kind.__name__}, not {tiling!r:.60}. Pass the flags after it by name.")
    return kind() if tiling is None else tiling


def _matrix(name: str, shape: Iterable[int], sizes: tuple[int, ...]) -> tuple[int, int, str]:
    """The input as rows and columns, and the fault for which SoftMax would refuse it, if any."""
    dims = Shape(shape).GetDims()
    if not dims:
        raise TilekitError(f"The shape has no axes, for which the vendor's {name} reads invalid memory. Give one.")
    if min(dims) < 0:
        raise TilekitError(f"The shape {dims} has a negative axis, which the vendor's {name} wraps at 32 bits.")
    rows, cols = uint32("The number of rows", math.prod(dims[:-1])), uint32("The last axis", dims[-1])
    uint32("The number of elements", rows * cols)
    for size in sizes:
        if whole("The element size in bytes", size, 0, UINT32_MAX) not in (2, 4):
            return rows, cols, f"the element size is {size}, and it must be 2 or 4"
    if cols * sizes[0] % BLOCK_BYTES:
        warn(f"The last axis takes {cols * sizes[0]} bytes, and {name} needs a multiple of {BLOCK_BYTES}. Pad it.")
    return rows, cols, "" if rows * cols else f"the shape {dims} is empty, and every axis must be at least 1"


def _tmp_size(name: str, end: int, shape: Iterable[int], size: int, reuse: bool, chip: PlatformLike | None) -> int:
    arch = platform_or_default(chip).chip.arch
    rows, cols, fault = _matrix(name, shape, (size,))
    if reuse:
        warn(f"isReuseSource changes nothing for {name}.")
    if fault and name == "LogSoftMax" and size and not cols:
        raise TilekitError(f"The vendor's {name} divides by zero: {fault}.")
    if fault:
        warn(f"{name} cannot run: {fault}.")
        if name == "SoftMax" or not size:
            return 0
    return uint32("The temporary space", softmax_tmp(rows, cols, int(size), arch)[end])


def _split(name: str, shape: Iterable[int], size: int, workspace: int, tiling: Any, chip: PlatformLike | None) -> Any:
    platform_or_default(chip)
    rows, cols, fault = _matrix(name, shape, (size,))
    workspace = whole("localWorkSpaceSize", workspace, 0, UINT32_MAX)
    if fault and name == "SoftMax":
        raise TilekitError(f"The vendor's {name}TilingFunc leaves the struct untouched: {fault}.")
    if not rows * cols * size:
        raise TilekitError(f"The vendor's {name}TilingFunc divides by zero: {fault}.")
    if fault:
        warn(f"{name} cannot run: {fault}.")
    row = softmax_row_bytes(cols, int(size))
    split = _snapped(_whole_groups(min(rows, workspace // row), rows, ROW_GROUP), rows, cols)
    if split == 0 and name == "LogSoftMax":
        raise TilekitError(f"The vendor's {name}TilingFunc divides by zero: {_why_no_rows(cols, workspace, row)}.")
    if split == 0:
        warn(f"splitM is 0, which no kernel can use: {_why_no_rows(cols, workspace, row)}.")
    return _filled(tiling, rows, cols, BLOCK_BYTES // int(size), split)


def _why_no_rows(cols: int, workspace: int, row: int) -> str:
    if workspace < ROW_GROUP * row or cols < BASIC_PASS_LIMIT:
        return f"a workspace of {workspace:,} bytes holds no whole row. Give it at least {row:,}"
    return (
        f"it halves a pass until that has under {BASIC_PASS_LIMIT:,} elements, and one row has {cols:,}. "
        f"Give it room for at most {ROW_GROUP} rows ({ROW_GROUP * row:,} bytes)"
    )


def _is_blocked(rows: int, cols: int) -> bool:
    return rows % ROW_GROUP == 0 and cols % BASIC_COLUMNS == 0


def _whole_groups(split: int, rows: int, group: int) -> int:
    return split // group * group if group < split < rows else split


def _halved(split: int, cols: int) -> int:
    while split * cols >= BASIC_PASS_LIMIT:
        split //= 2
    return split


def _snapped(split: int, rows: int, cols: int) -> int:
    """A pass for the basic-block kernels: whole groups that divide the rows, then halved to the limit."""
    if split <= ROW_GROUP or not _is_blocked(rows, cols):
        return split
    groups = rows // ROW_GROUP
    low = [each for each in range(1, math.isqrt(groups) + 1) if groups % each == 0]
    largest = max(each for each in (*low, *(groups // each for each in low)) if each * ROW_GROUP <= split)
    return _halved(largest * ROW_GROUP, cols)


def _filled(tiling: Any, rows: int, cols: int, block: int, split: int) -> Any:
    passes, tail = divmod(rows, split) if split else (0, 0)
    values = {"rangeM": passes, "tailM": tail, "tailSplitSize": tail * cols, "tailReduceSize": tail * block}
    parts = {"src": (rows, cols), "outMax": (rows, block), "split": (split, cols), "reduce": (split, block)}
    for part, (height, width) in parts.items():
        values |= {f"{part}M": height, f"{part}K": width, f"{part}Size": uint32(f"{part}Size", height * width)}
    fill(tiling, values)
    return tiling


def _flash_row_words(cols: int, data_size: int, stat_size: int) -> tuple[int, int, int]:
    """Words per row: the part that all kernels share, the general kernel's and the basic-block kernel's."""
    block, half = BLOCK_BYTES // int(stat_size), data_size == 2
    shared = block + 64 + half * cols
    return shared, shared + half * block, shared + 64 * (cols == 1024)


def _flash_tmp(
    end: int,
    shape: Iterable[int],
    sizes: tuple[int, int],
    update: bool,
    basic: bool,
    broadcast: bool,
    chip: PlatformLike | None,
) -> int:
    arch = platform_or_default(chip).chip.arch
    rows, cols, fault = _matrix("SoftMaxFlashV2", shape, sizes)
    if fault:
        warn(f"SoftMaxFlashV2 cannot run: {fault}.")
        return 0
    data_size, stat_size = map(int, sizes)
    block, whole_blocks = BLOCK_BYTES // stat_size, basic and _is_blocked(rows, cols)
    shared, general, blocked = _flash_row_words(cols, data_size, stat_size)
    if arch != REGISTER_ARCH:
        group, row = (ROW_GROUP, blocked) if basic and cols % BASIC_COLUMNS == 0 else (1, general)
        least = (min(BLOCK_BYTES // data_size, rows) if broadcast else group) * row
        most = _halved(rows, cols) * blocked if whole_blocks else rows * general
    elif update:
        if data_size == 2:
            least = up(2 * rows, 128) + rows * (cols + block * (3 if stat_size == 4 else 2))
        else:
            least = up(rows, 64) + 2 * rows * block
        most = least if rows <= 2 else rows * (shared if whole_blocks else general)
    else:
        least = max(softmax_staging_words(rows, cols, 4 if basic else 8), rows * (cols + block))
        most = softmax_tmp(rows, cols, stat_size, arch)[MOST] // 4
    return uint32("The temporary space", 4 * (least, most)[end])
