"""Temporary space and row splits of RmsNorm and LayerNorm. Their tilings count space in 4-byte words."""

from __future__ import annotations

import bisect
from typing import Literal

from tilekit.ascendc.helpers.arguments import (
    ARCH_950,
    Dims,
    Sizes,
    arch_of,
    element_size,
    extents,
    helper,
    power_of_two_up_to,
    sizes,
)
from tilekit.ascendc.logs import UINT32_MAX, warn
from tilekit.ascendc.platform import PlatformLike
from tilekit.ascendc.tilings import LayerNormSeparateTiling, LayerNormTiling, RmsNormTiling
from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import BLOCK_BYTES
from tilekit.kernel.expr import ceildiv, up

_MOST_REPEATS = 255
_PLAIN_SHAPE = (4,), "[B, S, H, unpadded H]"
_RSTD_SHAPE = (2,), "[rows, columns] when isComputeRstd is given"


@helper
def GetRmsNormMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isBasicBlock: bool = False, *, chip: PlatformLike | None = None
) -> Sizes | Literal[False]:
    """RmsNorm's ``(max, min)`` temporary space for ``[B, S, H]``; False if that is no basic block, yet said to be.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetRmsNormMaxMinTmpSize([1, 32, 1024], 2)
    (262272, 8224)
    """
    batch, length, width = extents(srcShape, range(3, 26), "[B, S, H]")[:3]
    rows, size = batch * length, element_size(typeSize)
    if isBasicBlock and (width % 64 or rows % 8 or width >= 2048):
        return _false(
            f"A basic block has a multiple of 8 rows, each a multiple of 64 under 2048, not {rows} of {width}."
        )
    row_words = 4 // size * width
    return sizes(4 * (rows * row_words + up(rows, BLOCK_BYTES // size)), 4 * (row_words + 8))


@helper
def GetRmsNormTilingInfo(
    srcShape: Dims,
    originSrcShape: Dims,
    stackBufferByteSize: int,
    typeSize: int,
    isBasicBlock: bool = False,
    *,
    chip: PlatformLike | None = None,
) -> RmsNormTiling | Literal[False]:
    """How RmsNorm splits its rows in that much space, or False with a warning. `originSrcShape` has the unpadded H.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> tiling = ascendc.GetRmsNormTilingInfo([1, 32, 1024], [1, 32, 1020], 65536, 2)
    >>> tiling.mainBsLength, tiling.loopRound, tiling.tailBsLength
    (7, 4, 4)
    """
    stored, origin, size = extents(srcShape), extents(originSrcShape), element_size(typeSize)
    if len(stored) != 3 or len(origin) != 3 or origin[:2] != stored[:2] or origin[2] > stored[2]:
        return _false(f"The shapes must be [B, S, H] and the same with H or less, not {[*stored]} and {[*origin]}.")
    (batch, length, width), words = stored, _words(stackBufferByteSize)
    if width * size % BLOCK_BYTES:
        return _false(f"A row has {width * size} bytes. Pad it to a multiple of 32.")
    rows, row_words = batch * length, 4 // size * width
    if not GetRmsNormMaxMinTmpSize(stored, size, isBasicBlock):
        return False
    fitting = bisect.bisect_right(range(1, rows + 1), words, key=lambda count: count * row_words + up(count, 8))
    if fitting == 0:
        return _false(f"RmsNorm needs at least {4 * (row_words + 8):,} bytes, and has {stackBufferByteSize:,}.")
    step = (fitting - fitting % 8 or fitting) if isBasicBlock else min(fitting, _MOST_REPEATS)
    passes, tail = divmod(rows, step)
    return RmsNormTiling(
        bLength=batch,
        sLength=length,
        hLength=width,
        originalHLength=origin[2],
        reciprocalOfHLength=1 / origin[2],
        mainBshLength=step * width,
        mainBsLength=step,
        mainBsLengthAlign=up(step, 8),
        loopRound=passes,
        inputTailPos=(rows - tail) * width,
        tailBshLength=tail * width,
        tailBsLength=tail,
    )


@helper
def GetLayerNormMaxMinTmpSize(
    srcShape: Dims,
    typeSize: int,
    isReuseSource: bool,
    isComputeRstd: bool | None = None,
    isOnlyOutput: bool = False,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """LayerNorm's ``(max, min)`` temporary space.

    The shape is ``[B, S, H, unpadded H]``. With `isComputeRstd`, true or false, it is the rstd form's ``[M, R]``.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetLayerNormMaxMinTmpSize([1, 32, 1024, 1024], 2, False)
    (393472, 12544)
    """
    size = element_size(typeSize)
    if isComputeRstd is None:
        batch, length, width, _ = extents(srcShape, *_PLAIN_SHAPE)
        copies, statistics = _row_copies(size, isReuseSource), 8 * up(batch * length, 8)
        return sizes(*(4 * copies * up(count, 8) + statistics for count in (batch * length * width, width)))
    if isOnlyOutput:
        raise TilekitError("The vendor's LayerNorm does not take isOnlyOutput. Pass False.")
    rows, cols = extents(srcShape, *_RSTD_SHAPE)
    if _rstd_in_registers(chip, isComputeRstd):
        return sizes(4 * (up(ceildiv(cols, 64), 128) + rows * (1 if isComputeRstd else 2)))
    width, padded_rows = up(cols, BLOCK_BYTES // size), up(rows, 8)
    statistics = 4 * padded_rows
    return sizes(statistics + 8 * width * (padded_rows + 1), statistics + max(statistics, 32 * width // size))


@helper
def GetLayerNormNDTilingInfo(
    srcShape: Dims,
    stackBufferSize: int,
    typeSize: int,
    isReuseSource: bool,
    isComputeRstd: bool | None = None,
    *,
    chip: PlatformLike | None = None,
) -> LayerNormTiling | LayerNormSeparateTiling:
    """How LayerNorm splits its rows in that much space. The two forms are those of `GetLayerNormMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> tiling = ascendc.GetLayerNormNDTilingInfo([1, 32, 1024, 1024], 65536, 2, False)
    >>> tiling.bsCurLength, tiling.loopRound, tiling.meanVarTailSize
    (5, 6, 2)
    """
    size, words = element_size(typeSize), _words(stackBufferSize)
    if isComputeRstd is not None:
        rows, cols = extents(srcShape, *_RSTD_SHAPE)
        return _rstd_tiling(rows, cols, words, size, _rstd_in_registers(chip, isComputeRstd))
    batch, length, width, unpadded = extents(srcShape, *_PLAIN_SHAPE)
    rows, padded_rows = batch * length, up(batch * length, 8)
    first = 2 * padded_rows if size == 2 else 0  # float16 keeps its means and variances here, in float32
    split = _split(rows, width, words, first, _row_copies(size, isReuseSource))
    return LayerNormTiling(
        bLength=batch,
        sLength=length,
        hLength=width,
        originalHLength=unpadded,
        meanTmpTensorSize=padded_rows,
        varianceTmpTensorPos=padded_rows,
        thirdTmpStartPos=first + 2 * split["oneTmpSize"],
        bshCurLength=split["oneTmpSize"],
        bsCurLength=split["meanVarRoundSize"],
        lastDimValueBack=1 / unpadded,
        **split,
    )


GetLayerNormNDTillingInfo = GetLayerNormNDTilingInfo  # the vendor has both spellings


def _rstd_in_registers(chip: PlatformLike | None, computes_rstd: bool) -> bool:
    if arch_of(chip, "LayerNorm") == ARCH_950:
        return True
    if not computes_rstd:
        raise TilekitError("Outside the 950 family, the vendor's LayerNorm is undefined unless isComputeRstd is true.")
    warn("Outside the 950 family, the vendor logs an error for a LayerNorm of two axes, and answers all the same.")
    return False


def _rstd_tiling(rows: int, cols: int, words: int, size: int, in_registers: bool) -> LayerNormSeparateTiling:
    if in_registers:
        head, enclosing = max(64, power_of_two_up_to(cols)), max(64, power_of_two_up_to(2 * cols - 1))
        folds = head.bit_length() - 1
        return LayerNormSeparateTiling(
            rLength=cols, rHeadLength=head, oneTmpSize=folds, k2Rec=1 / enclosing, k2RRec=enclosing / cols
        )
    split = _split(rows, up(cols, BLOCK_BYTES // size), words, up(rows, 8), 2)
    return LayerNormSeparateTiling(
        aLength=rows,
        rLength=cols,
        arCurLength=split["oneTmpSize"],
        aCurLength=split["meanVarRoundSize"],
        rValueBack=1 / cols,
        **split,
    )


def _split(rows: int, width: int, words: int, first: int, copies: int) -> dict[str, int]:
    """The fields that both LayerNorm structs have, when `copies` of each row lie from the word `first` on."""
    step = min(rows, (words - first) // (copies * width))
    if step < 1:
        raise TilekitError(
            f"One row needs {4 * (first + copies * width):,} bytes, and there are {4 * words:,}, so the vendor's "
            "GetLayerNormNDTilingInfo leaves its struct untouched or wraps. Give at least the minimum size."
        )
    passes, tail = divmod(rows, step)
    return {
        "inputXSize": rows * width,
        "meanVarSize": rows,
        "numberOfTmpBuf": copies,
        "varianceTmpTensorSize": up(rows, 8),
        "tmpBufSize": words,
        "oneTmpSize": step * width,
        "firstTmpStartPos": first,
        "secondTmpStartPos": first + step * width,
        "loopRound": passes,
        "inputRoundSize": step * width,
        "inputTailSize": tail * width,
        "inputTailPos": (rows - tail) * width,
        "meanVarRoundSize": step,
        "meanVarTailSize": tail,
        "meanVarTailPos": rows - tail,
    }


def _row_copies(size: int, reuse: bool) -> int:
    return 2 if size == 4 and reuse else 3


def _words(space: int) -> int:
    return whole("The temporary space", space, 0, UINT32_MAX) // 4


def _false(cause: str) -> Literal[False]:
    warn(cause)
    return False
