"""The vendor's matmul tilers, with tilekit's solver behind them."""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn

from tilekit.ascendc import cube_plans, cube_rules
from tilekit.ascendc.cube_problem import CubeProblem, Operand
from tilekit.ascendc.enums import (
    CubeFormat,
    DataType,
    DequantType,
    MatrixMadType,
    MatrixTraverse,
    TPosition,
    data_type,
    member,
)
from tilekit.ascendc.logs import note, warn
from tilekit.ascendc.platform import PlatformLike, platform_or_default
from tilekit.ascendc.structs import fill
from tilekit.ascendc.tilings import TCubeTiling
from tilekit.errors import TilekitError, whole
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import BLOCK_BYTES, FRACTAL, ON_CHIP
from tilekit.hardware.dtypes import FLOATS, dtype_name, per_block
from tilekit.hardware.isa import instruction_set
from tilekit.kernel.expr import ceildiv
from tilekit.ops.cube import accumulator_dtype
from tilekit.sim.plan import Plan

OK, FAILED = 0, -1
_ND_FORMATS = CubeFormat.ND, CubeFormat.ND_ALIGN, CubeFormat.VECTOR
_DTYPES = (*FLOATS, "int4", "int8", "uint8", "int32", "float8_e4m3fn", "float8_e5m2", "float4_e2m1")


class MatmulApiTiling:
    """Tiles a matmul for one core. Setters return 0, or -1 with a warning that gives the cause.

    The defaults are float32 ND operands in GM, with no transpose and no bias.

    Parameters
    ----------
    ascendcPlatform : PlatformAscendC, Chip or str, optional
        By default the chip of the running tiling context, else the 910B1.

    Examples
    --------
    >>> from tilekit.ascendc import MatmulApiTiling, PlatformAscendC, TCubeTiling
    >>> tiler, tiling = MatmulApiTiling(PlatformAscendC("Ascend910B1")), TCubeTiling()
    >>> tiler.SetShape(256, 256, 256), tiler.SetFixSplit(64, 128, 32), tiler.GetTiling(tiling)
    (0, 0, 0)
    >>> tiling.singleCoreM, tiling.baseK, tiler.to_plan(tiling).tiling["base_k"]
    (256, 32, 32)
    """

    def __init__(self, ascendcPlatform: PlatformLike | None = None) -> None:
        platform = platform_or_default(ascendcPlatform)
        self._chip = platform.chip
        self._room = {memory: platform.GetCoreMemSize(memory) for memory in ON_CHIP}
        self._operands = dict.fromkeys(("A", "B", "C", "Bias"), Operand("float32", "ND", False))
        self._bias = False
        self._shape = (-1, -1, -1)
        self._stored: tuple[int, ...] = (-1, -1, -1, -1)
        self._fixed: dict[str, int] = {}
        self._batch_fields: dict[str, int] = {}
        self._normal_batch = False
        self._mad_type = MatrixMadType.NORMAL
        self._dequant: str | None = None
        self._found: dict[str, int] = {}

    def SetAType(self, pos: TPosition, type: CubeFormat, dataType: DataType | str, isTrans: bool = False) -> int:
        """Describe A: where it lives, its layout, its element type and whether it is stored transposed."""
        return self._describe("A", pos, type, dataType, isTrans)

    def SetBType(self, pos: TPosition, type: CubeFormat, dataType: DataType | str, isTrans: bool = False) -> int:
        """Describe B."""
        return self._describe("B", pos, type, dataType, isTrans)

    def SetCType(self, pos: TPosition, type: CubeFormat, dataType: DataType | str) -> int:
        """Describe the result."""
        return self._describe("C", pos, type, dataType, False)

    def SetBiasType(self, pos: TPosition, type: CubeFormat, dataType: DataType | str) -> int:
        """Describe the bias row. Only `EnableBias` turns it on."""
        return self._describe("Bias", pos, type, dataType, False)

    def EnableBias(self, isBiasIn: bool = False) -> int:
        """Turn the bias on or off."""
        self._bias = bool(isBiasIn)
        return OK

    SetBias = EnableBias

    def SetShape(self, m: int, n: int, k: int) -> int:
        """The extents to compute. -1 stands for M, N or Ka of `SetOrgShape`."""
        m, n, k = self._shape = _int32("m", m), _int32("n", n), _int32("k", k)
        self._stored = tuple(new if old == -1 else old for old, new in zip(self._stored, (m, n, k, k)))
        return OK

    def SetOrgShape(self, orgM: int, orgN: int, orgKa: int, orgKb: int | None = None) -> int:
        """The extents in memory, which set the strides. Kb defaults to Ka."""
        given = orgM, orgN, orgKa, orgKa if orgKb is None else orgKb
        self._stored = tuple(map(_int32, ("M", "N", "Ka", "Kb"), given))
        return OK

    def SetFixSplit(self, baseM: int = -1, baseN: int = -1, baseK: int = -1) -> int:
        """Fix base sizes; -1 leaves one free. They are taken in order, up to the first that is refused."""
        given = {name: _int32(name, size) for name, size in (("baseM", baseM), ("baseN", baseN), ("baseK", baseK))}
        if 0 in given.values():
            return _failed("SetFixSplit stored nothing, because a base is 0. Give -1 to leave one free.")
        for name, size in given.items():
            unit = per_block(self._operands["A"].dtype) if name == "baseK" else FRACTAL
            if size != -1 and (size < 0 or size % unit):
                return _failed(f"SetFixSplit stopped at {name}={size}: it must be -1 or a positive multiple of {unit}.")
            if size != -1:
                self._fixed[name] = size
        return OK

    def SetBufferSpace(self, l1Size: int = -1, l0CSize: int = -1, ubSize: int = -1, btSize: int = -1) -> int:
        """Lower the budgets, in bytes; -1 keeps one. If one is above the present budget, none changes."""
        sizes = zip(("L1", "L0C", "UB", "BT"), (l1Size, l0CSize, ubSize, btSize))
        given = {memory: int(size) for memory, size in sizes if _int32(f"The {memory} budget", size) != -1}
        # The vendor's tilers know of a bias table only on the 910B family.
        present = self._room | ({} if self._chip.arch == cube_rules.BIAS_IN_L1_ARCH else {"BT": 0})
        for memory, size in given.items():
            if not 0 <= size <= present[memory]:
                return _failed(
                    f"SetBufferSpace changed nothing: the {memory} budget must be -1, or from 0 to the present "
                    f"{present[memory]:,} bytes, not {size:,}."
                )
        for memory, size in given.items():
            if present[memory]:
                self._room[memory] = size if memory == "BT" else size - size % BLOCK_BYTES
        return OK

    def SetTraverse(self, traverse: MatrixTraverse) -> int:
        """FIRSTM forces ``iterateOrder`` 0 and FIRSTN forces 1."""
        chosen = member(MatrixTraverse, traverse)
        self._fixed.pop("iterateOrder", None)
        if chosen is not MatrixTraverse.NOSET:
            self._fixed["iterateOrder"] = int(chosen is MatrixTraverse.FIRSTN)
        return OK

    def SetMatmulConfigParams(
        self,
        mmConfigType: int = 1,
        enableL1CacheUB: bool = False,
        scheduleType: Any = "INNER_PRODUCT",
        traverse: MatrixTraverse = MatrixTraverse.NOSET,
        enVecND2NZ: bool = False,
    ) -> None:
        """Choose the kernel template, 0 for Norm or 1 for MDL; every tiling suits both. Overwrites `SetTraverse`."""
        whole("mmConfigType (0 for Norm, 1 for MDL)", mmConfigType, 0, 1)
        if scheduleType not in ("INNER_PRODUCT", 0):
            _refuse(f"the schedule type {scheduleType}")
        if enableL1CacheUB:
            warn("enableL1CacheUB has no effect: depthAL1CacheUB and depthBL1CacheUB stay 0.")
        self.SetTraverse(traverse)

    def SetSplitRange(
        self,
        maxBaseM: int = -1,
        maxBaseN: int = -1,
        maxBaseK: int = -1,
        minBaseM: int = -1,
        minBaseN: int = -1,
        minBaseK: int = -1,
    ) -> int:
        """Has no effect, as in the vendor's library."""
        return OK

    def SetDoubleBuffer(
        self, a: bool, b: bool, c: bool, bias: bool, transND2NZ: bool = True, transNZ2ND: bool = True
    ) -> int:
        """Has no effect, as in the vendor's library."""
        return OK

    def SetALayout(self, b: int, s: int, n: int, g: int, d: int) -> int:
        """The batch layout of A, which is copied to the tiling."""
        return self._set_layout("A", b, s, n, g, d)

    def SetBLayout(self, b: int, s: int, n: int, g: int, d: int) -> int:
        """The batch layout of B."""
        return self._set_layout("B", b, s, n, g, d)

    def SetCLayout(self, b: int, s: int, n: int, g: int, d: int) -> int:
        """The batch layout of C."""
        return self._set_layout("C", b, s, n, g, d)

    def SetBatchNum(self, batch: int) -> int:
        """How many matrices one batched call computes."""
        self._batch_fields["BatchNum"] = _int32("batch", batch)
        return OK

    def SetBatchInfoForNormal(self, batchA: int, batchB: int, m: int, n: int, k: int) -> int:
        """Declare batches of whole matrices, one after another. Unlike other layouts, they need not fit L1."""
        self._set_layout("A", batchA, m, 1, 1, k)
        self._set_layout("B", batchB, n, 1, 1, k)
        self._normal_batch = True
        return self._set_layout("C", max(batchA, batchB), m, 1, 1, n)

    def SetMadType(self, madType: MatrixMadType) -> int:
        """NORMAL; HF32, which affects only float32 operands; or MXMODE, with a scale for each 32 elements of K."""
        self._mad_type = member(MatrixMadType, madType)
        return OK

    def SetSparse(self, isSparse: bool = False) -> int:
        """Sparse matmul is refused."""
        return _refuse("sparse matmul (SetSparse)") if isSparse else OK

    def SetScaleAType(self, scalePos: TPosition, scaleType: CubeFormat, isScaleTrans: bool = False) -> int:
        """Describe the MX scales of A. They are timed as rows in GM, loaded with each load of their operand."""
        member(CubeFormat, scaleType)
        if (position := member(TPosition, scalePos)) is not TPosition.GM:
            warn(f"Scales are timed as if they were in GM. Their space in {position.name} is yours to budget.")
        return OK

    SetScaleBType = SetScaleAType

    def SetDequantType(self, dequantType: DequantType) -> int:
        """Scale the sums as they leave L0C, where the chip has such a conversion to C's type.

        The plan then takes `scale`, with a value for each column in either case.
        """
        self._dequant = member(DequantType, dequantType).name
        return OK

    def GetBaseM(self) -> int:
        """``baseM``; -1 until it is fixed or computed."""
        return (self._found | self._fixed).get("baseM", -1)

    def GetBaseN(self) -> int:
        """``baseN``; -1 until it is fixed or computed."""
        return (self._found | self._fixed).get("baseN", -1)

    def GetBaseK(self) -> int:
        """``baseK``; -1 until it is fixed or computed."""
        return (self._found | self._fixed).get("baseK", -1)

    def GetTiling(self, tiling: TCubeTiling) -> int:
        """Fill `tiling` with the legal tiling of least predicted time. On -1, it is left as it was."""
        _fields_of(tiling)
        self._found = {}
        try:
            problem = self._problem()
            self._check_batch(problem)
            fields, _ = cube_plans.search(dataclasses.replace(problem, batches=None))
        except TilekitError as error:
            return _failed(f"GetTiling found no tiling. {error}")
        fill(tiling, fields | self._batch_fields)
        if faults := cube_rules.broken(problem, fields, strict=True):
            warn(f"No tiling with these settings meets every rule. {' '.join(faults)}")
        self._found = dict(fields)
        note(self)
        return OK

    def to_plan(self, tiling: TCubeTiling) -> Plan:
        """Any `TCubeTiling` as a plan for the configured problem, to simulate, execute or draw.

        It executes on arrays of the `SetOrgShape` size. Blocks beyond the cube cores run in waves.

        Raises
        ------
        TilekitError
            If the tiling is for another problem, is illegal, or does not fit.
        """
        return cube_plans.to_plan(self._problem(), _fields_of(tiling))

    def broken_rules(self, tiling: TCubeTiling, *, strict: bool = False) -> list[str]:
        """A sentence for each of R1 to R12 that `tiling` breaks here; with `strict`, for the stricter rules too."""
        return cube_rules.broken(self._problem(), _fields_of(tiling), strict)

    def _describe(self, name: str, pos: TPosition, layout: CubeFormat, dtype: DataType | str, transposed: bool) -> int:
        position, layout, element = member(TPosition, pos), member(CubeFormat, layout), data_type(dtype)
        if layout not in (*_ND_FORMATS, CubeFormat.NZ):
            _refuse(f"the format {layout.name}")
        if element not in map(data_type, _DTYPES):
            _refuse(f"matmul on {element.name}")
        if position is not TPosition.GM:
            warn(f"{name} is tiled and timed as if it were in GM. Its space in {position.name} is yours to budget.")
        self._operands[name] = Operand(dtype_name(element), "ND" if layout in _ND_FORMATS else "NZ", bool(transposed))
        return OK

    def _set_layout(self, operand: str, *extents: int) -> int:
        names = cube_rules.layout_fields(operand)
        self._batch_fields |= {name: _int32(name, extent) for name, extent in zip(names, extents)}
        return OK

    def _batches(self) -> tuple[int, int] | None:
        """The matrices of A and of B in one call."""
        counts = []
        for operand in "AB":
            b, n, g = (self._batch_fields.get(f"{operand}LayoutInfo{axis}", 0) for axis in "BNG")
            counts.append(b * n * g)
        call = self._batch_fields.get("BatchNum", 0)
        a, b = (min(count, call) if min(count, call) > 0 else max(count, call, 1) for count in counts)
        return None if a == b == 1 else (a, b)

    def _check_batch(self, problem: CubeProblem) -> None:
        (m, n, k), count = problem.shape, self._batch_fields.get("BatchNum", 0)
        needed = problem.bytes_of(count * (m * k + n * k + n * self._bias))
        if needed > problem.room["L1"] and not self._normal_batch:
            raise TilekitError(
                f"A batch of {count} in this layout must fit L1 whole, and needs {needed:,} of {problem.room['L1']:,} "
                "bytes. Lower SetBatchNum, or declare the batch with SetBatchInfoForNormal."
            )

    def _problem(self) -> CubeProblem:
        rows, cols, ka, kb = self._stored
        m, n, k = (whole if given == -1 else given for given, whole in zip(self._shape, self._stored))
        for name, extent, stored, room in (
            ("m", m, "M", rows),
            ("n", n, "N", cols),
            ("k", k, "Ka", ka),
            ("k", k, "Kb", kb),
        ):
            if extent < 1:
                raise TilekitError(f"{name} is {extent}. Give SetShape a positive extent, or -1 after SetOrgShape.")
            if extent > room:
                raise TilekitError(
                    f"{name} is {extent} and {stored} is {room}, so the kernel would reach outside a matrix. "
                    f"Give SetShape at most the extent of SetOrgShape{' (-1 stands for Ka)' * (stored == 'Kb')}."
                )
        a, b, c, bias = self._operands.values()
        bias_dtype, room_now, fixed = (
            bias.dtype if self._bias else None,
            FrozenDict(self._room),
            FrozenDict(self._fixed),
        )
        problem = CubeProblem(self._chip, a, b, c, bias_dtype, (m, n, k), (rows, cols, ka, kb), room_now, fixed)
        modes = {MatrixMadType.MXMODE: "mx"} | ({MatrixMadType.HF32: "hf32"} if a.dtype == "float32" else {})
        mode, batches = modes.get(self._mad_type, "plain"), self._batches()
        if mode == "mx" and batches:
            _refuse("a batch in MX mode")
        instructions, summed = instruction_set(self._chip.arch), accumulator_dtype(a.dtype)
        can_scale = any(instructions.converts(path, summed, c.dtype, scaled=True) for path in ("L0C>GM", "L0C>UB"))
        dequant = self._dequant if can_scale else None
        return dataclasses.replace(problem, batches=batches, mode=mode, dequant=dequant)


class BatchMatmulTiling(MatmulApiTiling):
    """Tiles a batch of matmuls for one core. The tiling is that of one matrix, and `to_plan` runs the batch.

    Examples
    --------
    >>> from tilekit.ascendc import BatchMatmulTiling, TCubeTiling
    >>> tiler, tiling = BatchMatmulTiling("Ascend910B1"), TCubeTiling()
    >>> tiler.SetShape(32, 64, 48), tiler.SetBatchInfoForNormal(3, 3, 32, 64, 48), tiler.SetBatchNum(3)
    (0, 0, 0)
    >>> tiler.GetTiling(tiling), tiling.CLayoutInfoB
    (0, 3)
    """


class MultiCoreMatmulTiling(MatmulApiTiling):
    """Tiles a matmul for up to `SetDim` cores.

    Examples
    --------
    >>> from tilekit.ascendc import MultiCoreMatmulTiling, TCubeTiling
    >>> tiler, tiling = MultiCoreMatmulTiling("Ascend910B1"), TCubeTiling()
    >>> tiler.SetDim(24), tiler.SetShape(512, 512, 512), tiler.SetSingleShape(128, 256), tiler.GetTiling(tiling)
    (0, 0, 0, 0)
    >>> tiler.GetCoreNum()
    (8, 4, 2)
    """

    _cores = 1
    _split_k = False
    _single = (-1, -1, -1)

    def SetDim(self, dim: int) -> int:
        """The most blocks to cut the problem into."""
        self._cores = whole(
            "SetDim's core count (the vendor's library is undefined below 1)", dim, 1, cube_rules.MAX_BLOCKS
        )
        return OK

    def SetSingleShape(self, singleM: int = -1, singleN: int = -1, singleK: int = -1) -> int:
        """Fix a core's block. Once one extent is positive, the others stay whole."""
        self._single = _int32("singleM", singleM), _int32("singleN", singleN), _int32("singleK", singleK)
        return OK

    def EnableMultiCoreSplitK(self, flag: bool) -> None:
        """Let cores share K. The kernel then adds into a zeroed output; with a bias or a scale, K stays whole."""
        self._split_k = bool(flag)

    SetSplitK = EnableMultiCoreSplitK

    def SetSingleRange(
        self, maxM: int = -1, maxN: int = -1, maxK: int = -1, minM: int = -1, minN: int = -1, minK: int = -1
    ) -> int:
        """Has no effect, as in the vendor's library for operands in GM."""
        return OK

    def SetAlignSplit(self, alignM: int, alignN: int, alignK: int) -> int:
        """Has no effect, as in the vendor's library for operands in GM."""
        return OK

    def GetSingleShape(self) -> tuple[int, int, int]:
        """A core's block, after `GetTiling`."""
        m, n, k = (self._result("GetSingleShape")[f"singleCore{axis}"] for axis in "MNK")
        return m, n, k

    def GetCoreNum(self) -> tuple[int, int, int]:
        """``usedCoreNum`` and the numbers of blocks along M and along N, after `GetTiling`."""
        found, (m, n, _) = self._result("GetCoreNum"), self._problem().shape
        return found["usedCoreNum"], ceildiv(m, found["singleCoreM"]), ceildiv(n, found["singleCoreN"])

    def _result(self, asker: str) -> dict[str, int]:
        if not self._found:
            raise TilekitError(f"{asker} has no answer until GetTiling has returned 0. Call that first.")
        return self._found

    def _problem(self) -> CubeProblem:
        problem = super()._problem()
        fixed = dict(problem.fixed)
        if max(self._single) > 0:
            for axis, single, extent in zip("MNK", self._single, problem.shape):
                fixed[f"singleCore{axis}"] = single if single > 0 else extent
        split_k = self._split_k and not problem.scales_result
        return dataclasses.replace(problem, fixed=FrozenDict(fixed), cores=self._cores, split_k=split_k)


def _int32(name: str, value: int) -> int:
    return whole(f"{name} (int32)", value, -(2**31), 2**31 - 1)


def _fields_of(tiling: TCubeTiling) -> dict[str, int]:
    if not isinstance(tiling, TCubeTiling):
        raise TilekitError(f"Expected a TCubeTiling, such as TCubeTiling(), not {tiling!r:.60}.")
    return tiling.to_dict()


def _failed(cause: str) -> int:
    warn(cause)
    return FAILED


def _refuse(mode: str) -> NoReturn:
    raise TilekitError(f"tilekit does not model {mode}. It tiles dense ND and NZ matmuls of {', '.join(_DTYPES)}.")
