"""The tiling of TopK."""

from __future__ import annotations

from typing import Literal

from tilekit.ascendc.enums import TopKMode, member
from tilekit.ascendc.helpers.arguments import (
    ARCH_310P,
    ARCH_950,
    arch_of,
    element_size,
    helper,
)
from tilekit.ascendc.helpers.sort import GetTopKMaxMinTmpSize
from tilekit.ascendc.logs import warn
from tilekit.ascendc.platform import PlatformLike, platform_or_default
from tilekit.ascendc.tilings import TopkTiling
from tilekit.errors import whole
from tilekit.hardware.chip import BLOCK_BYTES
from tilekit.kernel.expr import up


@helper
def TopKTilingFunc(
    inner: int,
    outter: int,
    k: int,
    dataTypeSize: int,
    isInitIndex: bool,
    mode: TopKMode | str,
    isLargest: bool,
    *,
    chip: PlatformLike | None = None,
) -> TopkTiling | Literal[False]:
    """The tiling of TopK over `outter` rows of `inner`; False for an element size of 0.

    `isInitIndex` says whether the caller supplies indices. Space is counted in elements.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> tiling = ascendc.TopKTilingFunc(2048, 4, 10, 4, False, "TOPK_NORMAL", True, chip="910B1")
    >>> tiling.tmpLocalSize, tiling.sortRepeat, tiling.maskOffset
    (10240, 64, 64)
    """
    if dataTypeSize == 0:
        warn("dataTypeSize is 0, and it must be 2 or 4.")
        return False
    arch, size, k = arch_of(chip, "TopK"), element_size(dataTypeSize), whole("k", k, 0, 2**31 - 1)
    space, _ = GetTopKMaxMinTmpSize(platform_or_default(chip), inner, outter, False, isInitIndex, mode, isLargest, size)
    cols, rows = int(inner), int(outter)
    if not 1 <= k <= cols:
        warn(f"k is {k}, and it must be from 1 to inner ({cols}).")
    if member(TopKMode, mode) is TopKMode.TOPK_NSMALL:
        fields = _short_rows(arch, cols, rows * cols, k, size, not isInitIndex, bool(isLargest))
        fields = {"tmpLocalSize": space // size} | fields
        return TopkTiling(allDataSize=rows * cols, maskOffset=rows * k, **fields)
    return TopkTiling(
        tmpLocalSize=space // size,
        allDataSize=0 if arch == ARCH_310P else rows * cols,
        kAlignFourBytes=up(k, 8),
        kAlignTwoBytes=up(k, 16),
        maskOffset=rows * up(k, BLOCK_BYTES // size),
        **_long_rows(arch, cols, k, size, not isInitIndex),
    )


def _long_rows(arch: int, cols: int, k: int, size: int, makes_indices: bool) -> dict[str, int]:
    record = _record(arch, size)
    fields = {"innerDataSize": record * cols}
    merges = {f"mrgSortSrc{queue}offset": queue * record for queue in (1, 2, 3)} | {"mrgSortRepeat": cols // 4}
    if arch == ARCH_310P:
        copies = {"srcIndexOffset": 2 * record * cols, "copyUbToUbBlockCount": cols * size // 4}
        return fields | merges | copies | {"sortRepeat": cols // 16}
    fields |= {
        "sortRepeat": cols // 32,
        "maskVreducev2FourBytes": 2 * k,
        "maskVreducev2TwoBytes": 4 * k,
        "srcIndexOffset": 2 * record * cols if makes_indices else 0,
    }
    if arch == ARCH_950:
        return fields
    tails = {"mrgFourQueueTailPara1": 2 * cols, "mrgFourQueueTailPara2": 4 // size}
    return fields | merges | tails | {"mrgSortTwoQueueSrc1Offset": record, "copyUbToUbBlockCount": cols // 4}


def _short_rows(
    arch: int, cols: int, count: int, k: int, size: int, makes_indices: bool, largest: bool
) -> dict[str, int]:
    record = _record(arch, size)
    fields = {"innerDataSize": record * count}
    if arch == ARCH_950:
        return fields
    kept = min(k, 64)  # the masks have no bits for more
    if arch == ARCH_310P:
        fields |= {
            "sortRepeat": count // 16,
            "mrgSortSrc1offset": record * cols,
            "mrgSortTwoQueueSrc1Offset": 128,
            "srcIndexOffset": count * (record + 4 // size),
            "copyUbToUbBlockCount": count * size // 4,
            "topkNSmallSrcIndexOffset": (record + 1) * count,
        }
        mask = _every(1, kept)
        return fields | _pieces("vreduceIdxMask", mask, 2, 32) | _pieces("vreduceValMask", mask, 2, 8 * size)
    masks_start = record * count + (0 if largest else count)
    fields |= {
        "kAlignFourBytes": up(k, 8),
        "tmpLocalSize": masks_start + (64 + 4 * count * makes_indices) // size,
        "topkMrgSrc1MaskSizeOffset": masks_start,
        "topkNSmallSrcIndexOffset": masks_start + 64 // size if makes_indices else 0,
    }
    # A record is a value and then its index, so the masks pick one element of each of the first k records.
    values = _every(record, kept)
    fields |= _pieces("vreduceValMask", values, 2, 32) if size == 4 else _pieces("vreducehalfValMask", values, 8, 16)
    return fields | _pieces("vreduceIdxMask", _every(2, kept) << 1, 2, 32)


def _record(arch: int, size: int) -> int:
    """The elements of one sorted record."""
    return 8 if arch == ARCH_310P else 8 // size


def _every(stride: int, count: int) -> int:
    """A mask of `count` bits, `stride` apart."""
    return sum(1 << stride * position for position in range(count))


def _pieces(name: str, mask: int, count: int, bits: int) -> dict[str, int]:
    return {f"{name}{piece}": (mask >> bits * piece) % 2**bits for piece in range(count)}
