"""The vendor's own tiling structs."""

from __future__ import annotations

import re
from typing import Self

from tilekit.ascendc import from_plan
from tilekit.ascendc.logs import warn
from tilekit.ascendc.structs import Field, TilingStruct
from tilekit.errors import TilekitError
from tilekit.kernel.expr import ceildiv
from tilekit.sim.plan import Plan

MAX_LOG_CHARACTERS = 64 * 2**20
_LOG_LINE = re.compile(r"(?:MatmulTiling:[ \t]{0,80}|\btiling\.)(\w{1,40})[ \t]{0,80}=[ \t]{0,80}(\S{0,40})", re.I)
_ALWAYS_LOGGED = (
    *("M", "N", "Ka", "Kb", "singleCoreM", "singleCoreN", "singleCoreK"),
    *("baseM", "baseN", "baseK", "depthA1", "depthB1", "stepM", "stepN", "stepKa", "stepKb"),
)


class _RowSplit(TilingStruct):
    srcM = srcK = srcSize = Field("uint32")
    outMaxM = outMaxK = outMaxSize = Field("uint32")
    splitM = splitK = splitSize = Field("uint32")
    reduceM = reduceK = reduceSize = Field("uint32")
    rangeM = tailM = tailSplitSize = tailReduceSize = Field("uint32")


class SoftMaxTiling(_RowSplit):
    """How SoftMax and SoftMaxFlashV2 split their rows into passes: ``rangeM`` of ``splitM``, then ``tailM``.

    Examples
    --------
    >>> from tilekit.ascendc import SoftMaxTiling
    >>> SoftMaxTiling().GetDataSize()
    64
    """


class LogSoftMaxTiling(_RowSplit):
    """The same 16 fields as `SoftMaxTiling`, for LogSoftMax.

    Examples
    --------
    >>> from tilekit.ascendc import LogSoftMaxTiling
    >>> LogSoftMaxTiling(splitM=8).get_splitM()
    8
    """


class RmsNormTiling(TilingStruct):
    """How RmsNorm splits its rows into passes.

    Examples
    --------
    >>> from tilekit.ascendc import RmsNormTiling
    >>> RmsNormTiling().GetDataSize()
    48
    """

    bLength = sLength = hLength = originalHLength = Field("uint32")
    reciprocalOfHLength = Field("float32")
    mainBshLength = mainBsLength = mainBsLengthAlign = loopRound = Field("uint32")
    inputTailPos = tailBshLength = tailBsLength = Field("uint32")


class LayerNormTiling(TilingStruct):
    """How LayerNorm splits its rows into passes, and lays out its temporary space.

    Examples
    --------
    >>> from tilekit.ascendc import LayerNormTiling
    >>> LayerNormTiling().GetDataSize()
    104
    """

    bLength = sLength = hLength = originalHLength = Field("uint32")
    inputXSize = meanVarSize = numberOfTmpBuf = Field("uint32")
    meanTmpTensorPos = meanTmpTensorSize = varianceTmpTensorPos = varianceTmpTensorSize = Field("uint32")
    tmpBufSize = oneTmpSize = firstTmpStartPos = secondTmpStartPos = thirdTmpStartPos = Field("uint32")
    loopRound = inputRoundSize = inputTailSize = inputTailPos = Field("uint32")
    meanVarRoundSize = meanVarTailSize = meanVarTailPos = bshCurLength = bsCurLength = Field("uint32")
    lastDimValueBack = Field("float32")


class LayerNormSeparateTiling(TilingStruct):
    """The tiling of the LayerNorm that gives the reciprocal of the standard deviation.

    Examples
    --------
    >>> from tilekit.ascendc import LayerNormSeparateTiling
    >>> LayerNormSeparateTiling().GetDataSize()
    104
    """

    aLength = rLength = halfAddRepeatTimes = rHeadLength = Field("uint32")
    k2Rec = k2RRec = Field("float32")
    inputXSize = meanVarSize = numberOfTmpBuf = varianceTmpTensorPos = varianceTmpTensorSize = Field("uint32")
    tmpBufSize = oneTmpSize = firstTmpStartPos = secondTmpStartPos = thirdTmpStartPos = Field("uint32")
    loopRound = inputRoundSize = inputTailSize = inputTailPos = Field("uint32")
    meanVarRoundSize = meanVarTailSize = meanVarTailPos = arCurLength = aCurLength = Field("uint32")
    rValueBack = Field("float32")


class TopkTiling(TilingStruct):
    """The offsets, repeat counts and masks of TopK.

    Examples
    --------
    >>> from tilekit.ascendc import TopkTiling
    >>> TopkTiling().GetDataSize()
    112
    """

    tmpLocalSize = allDataSize = innerDataSize = Field("int32")
    sortRepeat = Field("uint32")
    mrgSortRepeat = kAlignFourBytes = kAlignTwoBytes = Field("int32")
    maskOffset = maskVreducev2FourBytes = maskVreducev2TwoBytes = Field("int32")
    mrgSortSrc1offset = mrgSortSrc2offset = mrgSortSrc3offset = mrgSortTwoQueueSrc1Offset = Field("int32")
    mrgFourQueueTailPara1 = mrgFourQueueTailPara2 = srcIndexOffset = Field("int32")
    copyUbToUbBlockCount = Field("uint32")
    topkMrgSrc1MaskSizeOffset = topkNSmallSrcIndexOffset = Field("int32")
    vreduceValMask0 = vreduceValMask1 = vreduceIdxMask0 = vreduceIdxMask1 = Field("uint32")
    vreducehalfValMask0 = vreducehalfValMask1 = vreducehalfValMask2 = vreducehalfValMask3 = Field("uint16")
    vreducehalfValMask4 = vreducehalfValMask5 = vreducehalfValMask6 = vreducehalfValMask7 = Field("uint16")


class TCubeTiling(TilingStruct):
    """A matmul tiling: the vendor's fifty ``int32`` fields.

    Examples
    --------
    >>> from tilekit.ascendc import TCubeTiling
    >>> TCubeTiling().GetDataSize(), TCubeTiling.baseM.offset
    (200, 32)
    """

    usedCoreNum = M = N = Ka = Kb = Field("int32")
    singleCoreM = singleCoreN = singleCoreK = Field("int32")
    baseM = baseN = baseK = Field("int32")
    depthA1 = depthB1 = stepM = stepN = Field("int32")
    isBias = transLength = iterateOrder = Field("int32")
    shareMode = shareL1Size = shareL0CSize = shareUbSize = Field("int32")
    batchM = batchN = singleBatchM = singleBatchN = Field("int32")
    stepKa = stepKb = depthAL1CacheUB = depthBL1CacheUB = Field("int32")
    dbL0A = dbL0B = dbL0C = Field("int32")
    ALayoutInfoB = ALayoutInfoS = ALayoutInfoN = ALayoutInfoG = ALayoutInfoD = Field("int32")
    BLayoutInfoB = BLayoutInfoS = BLayoutInfoN = BLayoutInfoG = BLayoutInfoD = Field("int32")
    CLayoutInfoB = CLayoutInfoS1 = CLayoutInfoN = CLayoutInfoG = CLayoutInfoS2 = Field("int32")
    BatchNum = mxTypePara = Field("int32")

    @classmethod
    def from_plan(cls, plan: Plan) -> Self:
        """A matmul plan as this struct. The `to_plan` of a tiler for the same problem gives its keys back.

        ``usedCoreNum`` is the number of blocks, which may exceed the chip's cores. Keys that have no field are named
        in a warning, with the time predicted without them.

        Raises
        ------
        TilekitError
            If the struct cannot describe the op or the variant.

        Examples
        --------
        >>> import tilekit as tk
        >>> fix = {"schedule": "one_block_per_core", "unit_flag": 0, "const_tiling": 0, "preload": 0, "base_m": 64}
        >>> tiling = tk.ascendc.TCubeTiling.from_plan(tk.solve(tk.ops.matmul(512, 512, 512, "fp16"), "910B1", fix=fix))
        >>> tiling.M, tiling.baseM
        (512, 64)
        """
        conversion = from_plan.convert(plan)
        if lost := from_plan.differences(plan, conversion.kernel):
            warn(f"A TCubeTiling has no field for {lost}")
        if said := from_plan.cautions(conversion):
            warn(f"The vendor's tilers would not give this tiling. {said}")
        return cls(**conversion.fields)

    @classmethod
    def from_log(cls, text: str) -> Self:
        """Read one tiling from the vendor's ``MatmulTiling: <field> = <int>`` or ``tiling.<field> = <int>`` lines.

        The vendor does not log every field. Where they are absent, ``usedCoreNum`` is the number of blocks and
        ``dbL0A``, ``dbL0B`` and ``dbL0C`` are 2, 2 and 1, as in every recorded answer of its library.

        Examples
        --------
        >>> from tilekit.ascendc import TCubeTiling
        >>> logged = dict(M=256, N=64, Ka=64, Kb=64, singleCoreM=128, singleCoreN=64, singleCoreK=64, baseM=128,
        ...               baseN=64, baseK=64, depthA1=1, depthB1=1, stepM=1, stepN=1, stepKa=1, stepKb=1)
        >>> text = "".join(f"[INFO] MatmulTiling: {name:14} = {value}\\n" for name, value in logged.items())
        >>> TCubeTiling.from_log(text).usedCoreNum
        2
        """
        found = _logged_fields(text)
        if missing := [name for name in _ALWAYS_LOGGED if name not in found]:
            raise TilekitError(
                f"The log has no line 'MatmulTiling: <field> = <number>' for {', '.join(missing)}. "
                "Pass the text of all the lines that one GetTiling wrote at INFO level."
            )
        blocks = 1
        for extent, single in ((found["M"], "M"), (found["N"], "N"), (min(found["Ka"], found["Kb"]), "K")):
            blocks *= ceildiv(extent, max(found[f"singleCore{single}"], 1))
        reserved = dict.fromkeys(("batchM", "batchN", "singleBatchM", "singleBatchN"), 1)
        return cls(**{"usedCoreNum": blocks, "dbL0A": 2, "dbL0B": 2, "dbL0C": 1} | reserved | found)


def _logged_fields(text: str) -> dict[str, int]:
    if not isinstance(text, str) or len(text) > MAX_LOG_CHARACTERS:
        raise TilekitError(f"from_log takes a log's text, of up to {MAX_LOG_CHARACTERS:,} characters: {text!r:.60}.")
    names = {name.lower(): name for name in TCubeTiling._fields}
    found: dict[str, int] = {}
    for line in _LOG_LINE.finditer(text):
        name, number = names.get(line[1].lower()), line[2].rstrip(",;.\"'")
        if name is None:
            continue
        if not re.fullmatch(r"-?[0-9]+", number):
            raise TilekitError(f"The log line {line[0]!r} does not end in a whole number. Copy the line again.")
        if found.setdefault(name, int(number)) != int(number):
            raise TilekitError(
                f"The log gives {name} as both {found[name]} and {number}, so it holds several tilings. "
                "Pass the lines of one."
            )
    return found
