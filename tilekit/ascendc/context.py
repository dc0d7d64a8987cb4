"""What a tiling function reads, and where it leaves its results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilekit.ascendc.buffers import ContinuousVector, TilingData
from tilekit.ascendc.enums import GRAPH_SUCCESS, DataType, Format
from tilekit.ascendc.logs import note, warn
from tilekit.ascendc.shapes import Shape, StorageShape
from tilekit.ascendc.structs import TilingStruct, fitted
from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.kernel.expr import ceildiv

_BITS = {"DT_COMPLEX64": 64, "DT_COMPLEX128": 128, "DT_INT4": 4, "DT_FLOAT4_E2M1": 4, "DT_FLOAT4_E1M2": 4}


def element_bits(dtype: DataType) -> int:
    """Bits per element."""
    return 8 if "FLOAT8" in dtype.name else _BITS.get(dtype.name) or 8 * itemsize(dtype_name(dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    """One input or output of the node. It serves as both the vendor's tensor and its description."""

    dtype: DataType
    origin_format: Format
    storage_format: Format
    shape: StorageShape
    values: np.ndarray | None = None

    def GetDataType(self) -> DataType:
        """The element type."""
        return self.dtype

    def GetOriginFormat(self) -> Format:
        """The layout in the model."""
        return self.origin_format

    def GetStorageFormat(self) -> Format:
        """The layout in memory."""
        return self.storage_format

    def GetShape(self) -> StorageShape:
        """Both shapes."""
        return self.shape

    def GetOriginShape(self) -> Shape:
        """The shape in the model."""
        return self.shape.GetOriginShape()

    def GetStorageShape(self) -> Shape:
        """The shape in memory."""
        return self.shape.GetStorageShape()

    def GetShapeSize(self) -> int:
        """The number of stored elements."""
        return self.GetStorageShape().GetShapeSize()

    def GetSize(self) -> int:
        """The number of stored bytes."""
        return ceildiv(self.GetShapeSize() * element_bits(self.dtype), 8)

    def GetData(self) -> np.ndarray | None:
        """A constant input's values, flat."""
        if self.values is None:
            warn("This tensor is not a constant, so its data is null. Give AddInputTd its values.")
        return self.values


@dataclass(frozen=True)
class RuntimeAttrs:
    """The node's attributes, read by position."""

    values: tuple[Any, ...] = ()

    def GetAttrNum(self) -> int:
        """How many there are."""
        return len(self.values)

    def GetAttrPointer(self, index: int) -> Any:
        """An attribute of any type."""
        if index in range(len(self.values)):
            return self.values[index]
        warn(f"There is no attribute {index!r:.30}: the node has {len(self.values)}, and they are read by position.")
        return None

    def GetInt(self, index: int) -> int | None:
        """An integer attribute."""
        return self._read(index, int, 0)

    def GetFloat(self, index: int) -> float | None:
        """A float attribute."""
        return self._read(index, float, 0)

    def GetBool(self, index: int) -> bool | None:
        """A boolean attribute."""
        return self._read(index, bool, 0)

    def GetStr(self, index: int) -> str | None:
        """A string attribute."""
        return self._read(index, str, 0)

    def GetListInt(self, index: int) -> list[int] | None:
        """A list of integers."""
        return self._read(index, int, 1)

    def GetListFloat(self, index: int) -> list[float] | None:
        """A list of floats."""
        return self._read(index, float, 1)

    def GetListListInt(self, index: int) -> list[list[int]] | None:
        """A list of lists of integers."""
        return self._read(index, int, 2)

    def _read(self, index: int, kind: type, depth: int) -> Any:
        def convert(value: Any, depth: int) -> Any:
            if depth and isinstance(value, list):
                return AttrList(convert(each, depth - 1) for each in value)
            if not depth and (isinstance(value, kind) or (isinstance(value, int) and kind is not str)):
                return kind(value)
            raise TilekitError(
                f"Attribute {index} is {self.values[index]!r:.60}, which the vendor's library would misread as "
                f"{kind.__name__}. Attributes are read by position: check the order of the AddAttr calls."
            )

        value = self.GetAttrPointer(index)
        return None if value is None else convert(value, depth)


class AttrList(list[Any]):
    """A list attribute, which also answers to the vendor's names."""

    def GetSize(self) -> int:
        """Its length."""
        return len(self)

    def GetData(self) -> list[Any]:
        """Its elements."""
        return self


def _result(name: str, dtype: str) -> tuple[Callable[..., int], Callable[..., Any]]:
    """The setter and the getter of one result."""

    def setter(self: TilingContext, value: int) -> int:
        self.results[name] = int(fitted(name, dtype, value))
        return GRAPH_SUCCESS

    def getter(self: TilingContext) -> int:
        return self.results.get(name, 0)

    setter.__doc__, getter.__doc__ = f"Set the result {name} ({dtype}).", f"The result {name}; 0 until it is set."
    return setter, getter


def _shape(tensor: Tensor | None) -> StorageShape | None:
    return None if tensor is None else tensor.shape


@dataclass(eq=False, repr=False)
class TilingContext:
    """The argument of a tiling function. `ContextBuilder` makes one.

    Examples
    --------
    >>> from tilekit.ascendc import DT_FLOAT, FORMAT_ND, ContextBuilder
    >>> builder = ContextBuilder().NodeIoNum(1, 0).AddInputTd(0, DT_FLOAT, FORMAT_ND, FORMAT_ND, [2, 32])
    >>> context = builder.BuildTilingContext().GetContext()
    >>> context.GetInputShape(0).GetStorageShape().GetShapeSize()
    64
    >>> context.SetBlockDim(8), context.GetBlockDim()
    (0, 8)
    """

    name: str
    op_type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor | None, ...]
    instances: tuple[int, ...]
    attrs: RuntimeAttrs
    platform: Any
    compile_info: Any
    tiling_data: TilingData | None
    workspace: ContinuousVector | None
    results: dict[str, int] = field(default_factory=dict)

    SetBlockDim, GetBlockDim = SetSimdNumBlocks, GetSimdNumBlocks = _result("block_dim", "uint32")
    SetTilingKey, GetTilingKey = _result("tiling_key", "uint64")
    SetNeedAtomic, GetNeedAtomic = _result("need_atomic", "uint8")
    NeedAtomic = GetNeedAtomic
    SetTilingCond, GetTilingCond = _result("tiling_cond", "int32")
    SetScheduleMode, GetScheduleMode = _result("schedule_mode", "uint32")
    SetDynUBufSize, GetDynUBufSize = _result("dyn_ubuf_size", "uint32")

    def GetInputTensor(self, index: int) -> Tensor | None:
        """An input, counting instances."""
        return self._tensor("input", self.inputs, index)

    def GetOutputDesc(self, index: int) -> Tensor | None:
        """An output."""
        return self._tensor("output", self.outputs, index)

    def GetDynamicInputTensor(self, index: int, instance: int) -> Tensor | None:
        """One instance of a declared input."""
        if index in range(len(self.instances)) and instance in range(self.instances[index]):
            return self.GetInputTensor(sum(self.instances[:index]) + instance)
        warn(f"Declared input {index} has no instance {instance}: IrInstanceNum is {list(self.instances)}.")
        return None

    def GetRequiredInputTensor(self, index: int) -> Tensor | None:
        """A declared input."""
        return self.GetDynamicInputTensor(index, 0)

    def GetOptionalInputTensor(self, index: int) -> Tensor | None:
        """A declared input; None, with no warning, if it is declared absent."""
        absent = index in range(len(self.instances)) and self.instances[index] == 0
        return None if absent else self.GetDynamicInputTensor(index, 0)

    GetInputDesc, GetDynamicInputDesc = GetInputTensor, GetDynamicInputTensor
    GetRequiredInputDesc, GetOptionalInputDesc = GetRequiredInputTensor, GetOptionalInputTensor

    def GetInputShape(self, index: int) -> StorageShape | None:
        """An input's shapes, counting instances."""
        return _shape(self.GetInputTensor(index))

    def GetOutputShape(self, index: int) -> StorageShape | None:
        """An output's shapes."""
        return _shape(self.GetOutputDesc(index))

    def GetDynamicInputShape(self, index: int, instance: int) -> StorageShape | None:
        """The shapes of one instance of a declared input."""
        return _shape(self.GetDynamicInputTensor(index, instance))

    def GetRequiredInputShape(self, index: int) -> StorageShape | None:
        """A declared input's shapes."""
        return _shape(self.GetRequiredInputTensor(index))

    def GetOptionalInputShape(self, index: int) -> StorageShape | None:
        """A declared input's shapes, if it is present."""
        return _shape(self.GetOptionalInputTensor(index))

    def GetNodeName(self) -> str:
        """The node's name."""
        return self.name

    def GetNodeType(self) -> str:
        """The node's op type."""
        return self.op_type

    def GetComputeNodeInputNum(self) -> int:
        """The number of input instances."""
        return len(self.inputs)

    def GetComputeNodeOutputNum(self) -> int:
        """The number of outputs."""
        return len(self.outputs)

    def GetAttrs(self) -> RuntimeAttrs:
        """The attributes."""
        return self.attrs

    def GetPlatformInfo(self) -> Any:
        """The chip, to pass to `PlatformAscendC`."""
        return self._attached(self.platform, "platform", "AddPlatformInfo")

    def GetCompileInfo(self) -> Any:
        """The object given to ``CompileInfo``."""
        return self._attached(self.compile_info, "compile info", "CompileInfo")

    def GetRawTilingData(self) -> TilingData | None:
        """The buffer for the tiling struct."""
        return self._attached(self.tiling_data, "tiling data buffer", "TilingData")

    def GetTilingData(self, kind: type[TilingStruct]) -> Any:
        """A struct of type `kind` that writes straight to the buffer, whose size becomes the struct's."""
        if not (isinstance(kind, type) and issubclass(kind, TilingStruct)):
            raise TilekitError(f"GetTilingData takes a subclass of TilingStruct, not {kind!r:.60}.")
        raw = self.GetRawTilingData()
        if raw is not None and raw.GetCapacity() < kind.GetDataSize():
            warn(f"{kind.__name__} takes {kind.GetDataSize()} bytes and the capacity is {raw.GetCapacity()}.")
            raw = None
        typed = None if raw is None else raw.view_as(kind)
        note(typed or kind())
        return typed

    def GetWorkspaceSizes(self, count: int) -> list[int] | None:
        """The list of workspace sizes, resized to `count`, for writing."""
        vector = self._attached(self.workspace, "workspace vector", "Workspace")
        return vector.GetData() if vector is not None and vector.SetSize(count) == GRAPH_SUCCESS else None

    def GetWorkspaceNum(self) -> int:
        """The number of workspaces."""
        return 0 if self.workspace is None else self.workspace.GetSize()

    @staticmethod
    def _tensor(role: str, tensors: tuple[Tensor | None, ...], index: int) -> Tensor | None:
        tensor = tensors[index] if index in range(len(tensors)) else None
        if tensor is None:
            warn(f"There is no {role} {index!r:.30} among {len(tensors)}. Check NodeIoNum and Add{role.title()}Td.")
        return tensor

    @staticmethod
    def _attached(value: Any, what: str, method: str) -> Any:
        if value is None:
            warn(f"The context has no {what}. Call {method} on its builder.")
        return value

    def __repr__(self) -> str:
        return f"<TilingContext of {self.op_type}: {len(self.inputs)} in, {len(self.outputs)} out, {self.results}>"
