"""Ascend C's host tiling API under the vendor's own names, with no CANN. See ``docs/ascendc.md``."""

from pathlib import Path

from tilekit.ascendc.buffers import ContinuousVector, TilingData
from tilekit.ascendc.builder import ContextBuilder
from tilekit.ascendc.commissioning import Case, Outcome, commission, find_failure, tiles_add_up, workspace_holds
from tilekit.ascendc.context import TilingContext
from tilekit.ascendc.enums import (
    GRAPH_FAILED,
    GRAPH_SUCCESS,
    CoreMemType,
    CosAlgo,
    CubeFormat,
    DataType,
    DequantType,
    Format,
    MatrixMadType,
    MatrixTraverse,
    NpuArch,
    ReducePattern,
    SinAlgo,
    SocVersion,
    SortType,
    TopKMode,
    TPosition,
)
from tilekit.ascendc.helpers.elementwise import (
    CosConfig,
    GetClampMaxMinTmpSize,
    GetCosMaxMinTmpSize,
    GetErfMaxMinTmpSize,
    GetExpMaxMinTmpSize,
    GetFloorMaxMinTmpSize,
    GetGeluMaxMinTmpSize,
    GetGeluMaxTmpSize,
    GetGeluMinTmpSize,
    GetLog2MaxMinTmpSize,
    GetLog10MaxMinTmpSize,
    GetLogMaxMinTmpSize,
    GetPowerMaxMinTmpSize,
    GetRoundMaxMinTmpSize,
    GetSigmoidMaxMinTmpSize,
    GetSiluTmpSize,
    GetSinMaxMinTmpSize,
    GetSwiGLUMaxMinTmpSize,
    GetSwishTmpSize,
    GetTanhMaxMinTmpSize,
    SinConfig,
)
from tilekit.ascendc.helpers.normalization import (
    GetLayerNormMaxMinTmpSize,
    GetLayerNormNDTilingInfo,
    GetLayerNormNDTillingInfo,
    GetRmsNormMaxMinTmpSize,
    GetRmsNormTilingInfo,
)
from tilekit.ascendc.helpers.quantization import (
    GetAscendAntiQuantMaxMinTmpSize,
    GetAscendDequantMaxMinTmpSize,
    GetAscendQuantMaxMinTmpSize,
)
from tilekit.ascendc.helpers.reductions import (
    GetBroadCastMaxMinTmpSize,
    GetCumSumMaxMinTmpSize,
    GetMeanMaxMinTmpSize,
    GetReduceMaxMaxMinTmpSize,
    GetReduceMeanMaxMinTmpSize,
    GetReduceMinMaxMinTmpSize,
    GetReduceSumMaxMinTmpSize,
    GetSumMaxMinTmpSize,
)
from tilekit.ascendc.helpers.softmax import (
    GetLogSoftMaxMaxTmpSize,
    GetLogSoftMaxMinTmpSize,
    GetSoftMaxFlashV2MaxTmpSize,
    GetSoftMaxFlashV2MinTmpSize,
    GetSoftMaxMaxTmpSize,
    GetSoftMaxMinTmpSize,
    IsBasicBlockInSoftMax,
    LogSoftMaxTilingFunc,
    SoftMaxFlashV2TilingFunc,
    SoftMaxTilingFunc,
)
from tilekit.ascendc.helpers.sort import (
    GetConcatTmpSize,
    GetSortMaxMinTmpSize,
    GetSortTmpSize,
    GetTopKMaxMinTmpSize,
    SortConfig,
)
from tilekit.ascendc.helpers.topk import TopKTilingFunc
from tilekit.ascendc.logs import AscendCWarning
from tilekit.ascendc.matmul import BatchMatmulTiling, MatmulApiTiling, MultiCoreMatmulTiling
from tilekit.ascendc.platform import PlatformAscendC
from tilekit.ascendc.registry import OpTilingRegistry, tiling_func
from tilekit.ascendc.shapes import Shape, StorageShape
from tilekit.ascendc.structs import Field, TilingStruct
from tilekit.ascendc.tilings import (
    LayerNormSeparateTiling,
    LayerNormTiling,
    LogSoftMaxTiling,
    RmsNormTiling,
    SoftMaxTiling,
    TCubeTiling,
    TopkTiling,
)

EXAMPLES = Path(__file__).with_name("examples")

DT_FLOAT = DataType.DT_FLOAT
DT_FLOAT16 = DataType.DT_FLOAT16
DT_INT8 = DataType.DT_INT8
DT_INT32 = DataType.DT_INT32
DT_UINT8 = DataType.DT_UINT8
DT_INT16 = DataType.DT_INT16
DT_UINT16 = DataType.DT_UINT16
DT_UINT32 = DataType.DT_UINT32
DT_INT64 = DataType.DT_INT64
DT_UINT64 = DataType.DT_UINT64
DT_DOUBLE = DataType.DT_DOUBLE
DT_BOOL = DataType.DT_BOOL
DT_COMPLEX64 = DataType.DT_COMPLEX64
DT_COMPLEX128 = DataType.DT_COMPLEX128
DT_BF16 = DataType.DT_BF16
DT_BFLOAT16 = DataType.DT_BFLOAT16
DT_UNDEFINED = DataType.DT_UNDEFINED
DT_INT4 = DataType.DT_INT4
DT_HIFLOAT8 = DataType.DT_HIFLOAT8
DT_FLOAT8_E5M2 = DataType.DT_FLOAT8_E5M2
DT_FLOAT8_E4M3FN = DataType.DT_FLOAT8_E4M3FN
DT_FLOAT8_E8M0 = DataType.DT_FLOAT8_E8M0
DT_FLOAT4_E2M1 = DataType.DT_FLOAT4_E2M1
DT_FLOAT4_E1M2 = DataType.DT_FLOAT4_E1M2
FORMAT_NCHW = Format.FORMAT_NCHW
FORMAT_NHWC = Format.FORMAT_NHWC
FORMAT_ND = Format.FORMAT_ND
FORMAT_NC1HWC0 = Format.FORMAT_NC1HWC0
FORMAT_FRACTAL_Z = Format.FORMAT_FRACTAL_Z
FORMAT_FRACTAL_NZ = Format.FORMAT_FRACTAL_NZ

__all__ = [
    "AscendCWarning",
    "BatchMatmulTiling",
    "Case",
    "ContextBuilder",
    "ContinuousVector",
    "CoreMemType",
    "CosAlgo",
    "CosConfig",
    "CubeFormat",
    "DT_BF16",
    "DT_BFLOAT16",
    "DT_BOOL",
    "DT_COMPLEX128",
    "DT_COMPLEX64",
    "DT_DOUBLE",
    "DT_FLOAT",
    "DT_FLOAT16",
    "DT_FLOAT4_E1M2",
    "DT_FLOAT4_E2M1",
    "DT_FLOAT8_E4M3FN",
    "DT_FLOAT8_E5M2",
    "DT_FLOAT8_E8M0",
    "DT_HIFLOAT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT4",
    "DT_INT64",
    "DT_INT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "DT_UINT8",
    "DT_UNDEFINED",
    "DataType",
    "DequantType",
    "EXAMPLES",
    "FORMAT_FRACTAL_NZ",
    "FORMAT_FRACTAL_Z",
    "FORMAT_NC1HWC0",
    "FORMAT_NCHW",
    "FORMAT_ND",
    "FORMAT_NHWC",
    "Field",
    "Format",
    "GRAPH_FAILED",
    "GRAPH_SUCCESS",
    "GetAscendAntiQuantMaxMinTmpSize",
    "GetAscendDequantMaxMinTmpSize",
    "GetAscendQuantMaxMinTmpSize",
    "GetBroadCastMaxMinTmpSize",
    "GetClampMaxMinTmpSize",
    "GetConcatTmpSize",
    "GetCosMaxMinTmpSize",
    "GetCumSumMaxMinTmpSize",
    "GetErfMaxMinTmpSize",
    "GetExpMaxMinTmpSize",
    "GetFloorMaxMinTmpSize",
    "GetGeluMaxMinTmpSize",
    "GetGeluMaxTmpSize",
    "GetGeluMinTmpSize",
    "GetLayerNormMaxMinTmpSize",
    "GetLayerNormNDTilingInfo",
    "GetLayerNormNDTillingInfo",
    "GetLog10MaxMinTmpSize",
    "GetLog2MaxMinTmpSize",
    "GetLogMaxMinTmpSize",
    "GetLogSoftMaxMaxTmpSize",
    "GetLogSoftMaxMinTmpSize",
    "GetMeanMaxMinTmpSize",
    "GetPowerMaxMinTmpSize",
    "GetReduceMaxMaxMinTmpSize",
    "GetReduceMeanMaxMinTmpSize",
    "GetReduceMinMaxMinTmpSize",
    "GetReduceSumMaxMinTmpSize",
    "GetRmsNormMaxMinTmpSize",
    "GetRmsNormTilingInfo",
    "GetRoundMaxMinTmpSize",
    "GetSigmoidMaxMinTmpSize",
    "GetSiluTmpSize",
    "GetSinMaxMinTmpSize",
    "GetSoftMaxFlashV2MaxTmpSize",
    "GetSoftMaxFlashV2MinTmpSize",
    "GetSoftMaxMaxTmpSize",
    "GetSoftMaxMinTmpSize",
    "GetSortMaxMinTmpSize",
    "GetSortTmpSize",
    "GetSumMaxMinTmpSize",
    "GetSwiGLUMaxMinTmpSize",
    "GetSwishTmpSize",
    "GetTanhMaxMinTmpSize",
    "GetTopKMaxMinTmpSize",
    "IsBasicBlockInSoftMax",
    "LayerNormSeparateTiling",
    "LayerNormTiling",
    "LogSoftMaxTiling",
    "LogSoftMaxTilingFunc",
    "MatmulApiTiling",
    "MatrixMadType",
    "MatrixTraverse",
    "MultiCoreMatmulTiling",
    "NpuArch",
    "OpTilingRegistry",
    "Outcome",
    "PlatformAscendC",
    "ReducePattern",
    "RmsNormTiling",
    "Shape",
    "SinAlgo",
    "SinConfig",
    "SocVersion",
    "SoftMaxFlashV2TilingFunc",
    "SoftMaxTiling",
    "SoftMaxTilingFunc",
    "SortConfig",
    "SortType",
    "StorageShape",
    "TCubeTiling",
    "TPosition",
    "TilingContext",
    "TilingData",
    "TilingStruct",
    "TopKMode",
    "TopKTilingFunc",
    "TopkTiling",
    "commission",
    "find_failure",
    "tiles_add_up",
    "tiling_func",
    "workspace_holds",
]
