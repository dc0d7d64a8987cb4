"""Temporary space of Sort, Concat and TopK."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilekit.ascendc.context import element_bits
from tilekit.ascendc.enums import CoreMemType, DataType, SortType, TopKMode, data_type, member
from tilekit.ascendc.logs import UINT32_MAX, uint32, warn
from tilekit.ascendc.platform import PlatformAscendC, PlatformLike, platform_or_default
from tilekit.ascendc.shapes import Shape
from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import FLOATS, INTEGERS
from tilekit.kernel.scratch import REGISTER_ARCH, merge_sort_tmp, radix_sort_tmp

PROPOSAL_ARCH = 2002  # sorts records of eight elements, not of eight bytes
SORT_GROUP = 32


@dataclass(slots=True)
class SortConfig:
    """The algorithm, the direction, and whether indices come in and go out.

    Examples
    --------
    >>> from tilekit.ascendc import SortConfig, SortType
    >>> config = SortConfig(type=SortType.MERGE_SORT)
    >>> config.isDescend = True
    """

    type: SortType = SortType.RADIX_SORT
    isDescend: bool = False
    hasSrcIndex: bool = False
    hasDstIndex: bool = False


def GetSortMaxMinTmpSize(
    srcShape: Iterable[int],
    valueType: DataType | str,
    indexType: DataType | str,
    isReuseSource: bool,
    config: SortConfig,
    *,
    chip: PlatformLike | None = None,
) -> tuple[int, int]:
    """The most and the least temporary space of a Sort with a `SortConfig`. The two are always equal.

    Parameters
    ----------
    srcShape : Shape or sequence of int
    valueType, indexType : DataType or str
    isReuseSource : bool
        Whether the sort may overwrite its input.
    config : SortConfig
    chip : str, Chip or PlatformAscendC, optional
        By default the chip of the running tiling context, else the 950PR. Only the 950 family has this sort.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSortMaxMinTmpSize([1024], "uint32", "uint32", False, ascendc.SortConfig(isDescend=True))
    (11776, 11776)
    """
    if not isinstance(config, SortConfig):
        raise TilekitError(f"config must be a SortConfig, not {config!r:.60}.")
    shape, value, index = Shape(srcShape), data_type(valueType), data_type(indexType)
    if refusal := _sort_refusal(platform_or_default(chip, "Ascend950PR"), value, index, config):
        raise TilekitError(f"The vendor's GetSortMaxMinTmpSize leaves its outputs untouched: {refusal}.")
    if min(shape, default=0) < 0:
        raise TilekitError(f"{shape!r} has a negative axis, which the vendor's library wraps at 32 bits.")
    count = shape.GetShapeSize() if len(shape) else 0
    if member(SortType, config.type) is SortType.MERGE_SORT:
        size = merge_sort_tmp(count)
    else:
        indices = "given" if config.hasSrcIndex else "positions" if config.hasDstIndex else None
        index_size = element_bits(index) // 8 if indices else 0
        size = radix_sort_tmp(count, element_bits(value) // 8, index_size, indices, bool(isReuseSource))
    return uint32("The temporary space", size), size


def _sort_refusal(platform: PlatformAscendC, value: DataType, index: DataType, config: SortConfig) -> str:
    if platform.chip.arch != REGISTER_ARCH:
        return f"it exists only on the 950 family (3510), not on {platform.chip.name}. Use GetSortTmpSize there"
    if config.hasSrcIndex and not config.hasDstIndex:
        return "hasSrcIndex needs hasDstIndex too"
    if value not in map(data_type, (*INTEGERS, *FLOATS)):
        return f"the value type is {value.name}, and it must be an integer, float16, bfloat16 or float32"
    allowed = ("int32", "uint32", "int64", "uint64") if config.hasSrcIndex else ("uint32",)
    if config.hasDstIndex and index not in map(data_type, allowed):
        return f"the index type is {index.name}, and with these indices it must be {' or '.join(allowed)}"
    return ""


def GetSortTmpSize(ascendcPlatform: PlatformLike, elemCount: int, dataTypeSize: int) -> int:
    """The temporary space of a Sort without a `SortConfig`, which every chip has.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSortTmpSize(ascendc.PlatformAscendC("Ascend910B1"), 1024, 2)
    8192
    """
    platform = PlatformAscendC(ascendcPlatform)
    count, size = _elements(platform, "elemCount", elemCount, dataTypeSize)
    return uint32("The temporary space", merge_sort_tmp(count, size, platform.chip.arch))


def GetConcatTmpSize(ascendcPlatform: PlatformLike, elemCount: int, dataTypeSize: int) -> int:
    """The temporary space of the Concat that prepares a Sort's input. Only the 310P needs any.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetConcatTmpSize("Ascend310P3", 1024, 2), ascendc.GetConcatTmpSize("Ascend910B1", 1024, 2)
    (16384, 0)
    """
    platform = PlatformAscendC(ascendcPlatform)
    count, size = _elements(platform, "elemCount", elemCount, dataTypeSize)
    if platform.chip.arch != PROPOSAL_ARCH:
        return 0
    return uint32("The temporary space", merge_sort_tmp(count, size, PROPOSAL_ARCH))


def GetTopKMaxMinTmpSize(
    ascendcPlatform: PlatformLike,
    inner: int,
    outter: int,
    isReuseSource: bool,
    isInitIndex: bool,
    mode: TopKMode | str,
    isLargest: bool,
    dataTypeSize: int,
) -> tuple[int, int]:
    """The most and the least temporary space of TopK over `outter` rows of `inner`. The two are always equal.

    Parameters
    ----------
    ascendcPlatform : PlatformAscendC, Chip or str
    inner, outter : int
    isReuseSource : bool
        Changes nothing.
    isInitIndex : bool
        Whether the caller supplies indices.
    mode : TopKMode
    isLargest : bool
    dataTypeSize : int

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetTopKMaxMinTmpSize("Ascend910B1", 2048, 17, False, False, ascendc.TopKMode.TOPK_NORMAL, True, 2)
    (40960, 40960)
    """
    platform, small = PlatformAscendC(ascendcPlatform), member(TopKMode, mode) is TopKMode.TOPK_NSMALL
    arch, cols, rows = platform.chip.arch, whole("inner", inner, 0, 2**31 - 1), whole("outter", outter, 0, 2**31 - 1)
    count, size = _elements(platform, "inner * outter", rows * cols, dataTypeSize, may_fill_ub=True)
    if cols % SORT_GROUP or (small and cols != SORT_GROUP):
        warn(f"inner is {cols}, and it must be {'exactly' if small else 'a multiple of'} {SORT_GROUP} in this mode.")
    if arch == PROPOSAL_ARCH and cols > 2048 and not isInitIndex:
        warn(f"inner is {cols}, and {platform.chip.name} makes at most 2048 indices. Supply them (isInitIndex).")
    record, made_index = merge_sort_tmp(1, size if arch == PROPOSAL_ARCH else 4, arch), 0 if isInitIndex else 4
    if arch == PROPOSAL_ARCH:
        needed = count * 2 * record if small else cols * (2 * record + 4)
    elif not small:
        needed = cols * (2 * record + made_index)
    elif arch == REGISTER_ARCH:
        needed = count * (record + made_index)
    else:
        needed = count * (record + made_index + (0 if isLargest else 4)) + 64
    return uint32("The temporary space", needed), needed


def _elements(
    platform: PlatformAscendC, name: str, count: int, size: int, may_fill_ub: bool = False
) -> tuple[int, int]:
    """The count and the element size, with the warnings that the vendor logs about them."""
    count, size = uint32(name, whole(name, count, 0, 2**64)), whole("dataTypeSize", size, 0, UINT32_MAX)
    room = platform.GetCoreMemSize(CoreMemType.UB) - (not may_fill_ub)
    if count == 0:
        warn(f"{name} is 0, and it must be at least 1.")
    if size not in (2, 4):
        warn(f"dataTypeSize is {size}, and it must be 2 or 4.")
    if count * size > room:
        warn(f"The input takes {count * size:,} bytes, and UB allows it at most {room:,}. Split it.")
    return count, size
