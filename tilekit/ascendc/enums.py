"""The vendor's enumerations and status codes, with the vendor's numbers."""

from __future__ import annotations

import enum
import numbers
from typing import Any, TypeVar

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import dtype_name

GRAPH_SUCCESS = 0
GRAPH_FAILED = 0xFFFFFFFF

Member = TypeVar("Member", bound=enum.IntEnum)


class DataType(enum.IntEnum):
    """Element types: ``ge::DataType`` and ``matmul_tiling::DataType`` in one."""

    DT_FLOAT = 0
    DT_FLOAT16 = 1
    DT_INT8 = 2
    DT_INT32 = 3
    DT_UINT8 = 4
    DT_INT16 = 6
    DT_UINT16 = 7
    DT_UINT32 = 8
    DT_INT64 = 9
    DT_UINT64 = 10
    DT_DOUBLE = 11
    DT_BOOL = 12
    DT_COMPLEX64 = 16
    DT_COMPLEX128 = 17
    DT_BF16 = 27
    DT_BFLOAT16 = 27
    DT_UNDEFINED = 28
    DT_INT4 = 29
    DT_HIFLOAT8 = 34
    DT_FLOAT8_E5M2 = 35
    DT_FLOAT8_E4M3FN = 36
    DT_FLOAT8_E8M0 = 37
    DT_FLOAT4_E2M1 = 40
    DT_FLOAT4_E1M2 = 41


class Format(enum.IntEnum):
    """Tensor layouts: ``ge::Format``."""

    FORMAT_NCHW = 0
    FORMAT_NHWC = 1
    FORMAT_ND = 2
    FORMAT_NC1HWC0 = 3
    FORMAT_FRACTAL_Z = 4
    FORMAT_FRACTAL_NZ = 29


class TPosition(enum.IntEnum):
    """Where a matmul operand lives."""

    GM = 0
    A1 = 1
    A2 = 2
    B1 = 3
    B2 = 4
    C1 = 5
    C2 = 6
    CO1 = 7
    CO2 = 8
    VECIN = 9
    VECOUT = 10
    VECCALC = 11
    LCM = 11
    SPM = 12
    SHM = 12
    TSCM = 13


class CubeFormat(enum.IntEnum):
    """The layout of a matmul operand."""

    ND = 0
    NZ = 1
    ZN = 2
    ZZ = 3
    NN = 4
    ND_ALIGN = 5
    SCALAR = 6
    VECTOR = 7
    COLUMN_MAJOR = 8
    ROW_MAJOR = 0


class MatrixTraverse(enum.IntEnum):
    """The axis along which a core's output tiles advance first."""

    NOSET = 0
    FIRSTM = 1
    FIRSTN = 2


class MatrixMadType(enum.IntEnum):
    """The cube's arithmetic mode."""

    NORMAL = 0
    HF32 = 1
    MXMODE = 2


class DequantType(enum.IntEnum):
    """Whether a matmul's result is scaled by one number, or by one for each column."""

    SCALAR = 0
    TENSOR = 1


class SortType(enum.IntEnum):
    """The sorting algorithm."""

    RADIX_SORT = 0
    MERGE_SORT = 1


class TopKMode(enum.IntEnum):
    """Top-k over rows of any length, or of exactly 32."""

    TOPK_NORMAL = 0
    TOPK_NSMALL = 1


class ReducePattern(enum.IntEnum):
    """Which of two axes a reduction runs along: the last for AR, the first for RA."""

    AR = 0
    RA = 1


class SinAlgo(enum.IntEnum):
    """How Sin is computed."""

    POLYNOMIAL_APPROXIMATION = 0
    RADIAN_REDUCTION = 1


class CosAlgo(enum.IntEnum):
    """How Cos is computed."""

    POLYNOMIAL_APPROXIMATION = 0
    RADIAN_REDUCTION = 1


class CoreMemType(enum.IntEnum):
    """The memories that `PlatformAscendC.GetCoreMemSize` knows."""

    L0_A = 0
    L0_B = 1
    L0_C = 2
    L1 = 3
    L2 = 4
    UB = 5
    HBM = 6
    FB = 7
    BT = 8


class SocVersion(enum.IntEnum):
    """Chip families. Compare by name: the numbers differ between CANN releases."""

    ASCEND910 = 0
    ASCEND910B = 1
    ASCEND310P = 2
    ASCEND310B = 3
    ASCEND950 = 4


class NpuArch(enum.IntEnum):
    """Architectures."""

    DAV_1001 = 1001
    DAV_2002 = 2002
    DAV_2201 = 2201
    DAV_3002 = 3002
    DAV_3510 = 3510


def member(kind: type[Member], value: Any) -> Member:
    """A member of `kind`, from itself, its number or its name in any letter case."""
    if isinstance(value, enum.Enum) and not isinstance(value, kind):
        raise TilekitError(f"{value!r} stands where a {kind.__name__} belongs. Check the order of the arguments.")
    for name, candidate in kind.__members__.items():
        if isinstance(value, str) and value.strip().upper() in (name, name.removeprefix("DT_").removeprefix("FORMAT_")):
            return candidate
        if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) == candidate:
            return candidate
    raise unknown(kind.__name__, value, kind.__members__)


def data_type(value: Any) -> DataType:
    """A `DataType`, from a member, a number, or any spelling of a dtype that tilekit takes."""
    try:
        name = dtype_name(value)
    except TilekitError:
        return member(DataType, value)
    return member(DataType, {"float32": "float", "float64": "double"}.get(name, name))
