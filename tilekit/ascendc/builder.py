"""Building a tiling context by hand, to run a tiling function outside any framework."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilekit.ascendc import buffers
from tilekit.ascendc.context import RuntimeAttrs, Tensor, TilingContext, element_bits
from tilekit.ascendc.enums import DataType, Format, data_type, member
from tilekit.ascendc.logs import warn
from tilekit.ascendc.platform import PlatformAscendC, PlatformLike
from tilekit.ascendc.shapes import INT64, StorageShape, storage_shape
from tilekit.ascendc.structs import fitted
from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import INTEGERS, dtype_name, numpy_dtype

MAX_TENSORS = 2**16


@dataclass(frozen=True)
class KernelRunContextHolder:
    """What `ContextBuilder.BuildTilingContext` returns."""

    context: TilingContext

    def GetContext(self) -> TilingContext:
        """The context to pass to a tiling function."""
        return self.context


class ContextBuilder:
    """Describes one node, step by step. Every method but `BuildTilingContext` returns the builder.

    Examples
    --------
    >>> from tilekit.ascendc import DT_FLOAT, FORMAT_ND, ContextBuilder, ContinuousVector, TilingData
    >>> holder = (
    ...     ContextBuilder()
    ...     .NodeIoNum(1, 1)
    ...     .IrInstanceNum([1])
    ...     .AddInputTd(0, DT_FLOAT, FORMAT_ND, FORMAT_ND, [2, 32])
    ...     .AddOutputTd(0, DT_FLOAT, FORMAT_ND, FORMAT_ND, [2, 32])
    ...     .TilingData(TilingData.CreateCap(4096))
    ...     .Workspace(ContinuousVector.Create(4096))
    ...     .AddPlatformInfo("Ascend910B1")
    ...     .BuildTilingContext()
    ... )
    >>> holder.GetContext().GetComputeNodeInputNum()
    1
    """

    def __init__(self) -> None:
        self._name, self._type = "default_name", "default_type"
        self._instances: tuple[int, ...] = ()
        self._output_count = 0
        self._inputs: dict[int, Tensor] = {}
        self._outputs: dict[int, Tensor] = {}
        self._attrs: list[Any] = []
        self._faults: list[str] = []
        self._platform: Any = None
        self._compile_info: Any = None
        self._data: buffers.TilingData | None = None
        self._workspace: buffers.ContinuousVector | None = None

    def NodeIoNum(self, inputNum: int, outputNum: int) -> Self:
        """Declare the numbers of inputs and outputs. Call it first."""
        self._instances = (1,) * whole("The number of inputs", inputNum, 0, MAX_TENSORS)
        self._output_count = whole("The number of outputs", outputNum, 0, MAX_TENSORS)
        return self

    def IrInstanceNum(self, instanceNum: Iterable[int]) -> Self:
        """Instances of each declared input: 0 for an absent optional one, several for a dynamic one."""
        if not isinstance(instanceNum, Iterable):
            raise TilekitError(f"IrInstanceNum takes one count per input, such as [1, 1], not {instanceNum!r:.60}.")
        instances = tuple(whole("A number of instances", count, 0, MAX_TENSORS) for count in instanceNum)
        whole("The number of inputs", sum(instances), 0, MAX_TENSORS)
        self._instances = instances
        return self

    def SetOpNameType(self, opName: str, opType: str) -> Self:
        """Name the node and its op type."""
        self._name, self._type = str(opName), str(opType)
        return self

    def AddInputTd(
        self,
        index: int,
        dtype: DataType | str,
        originFormat: Format | str,
        storageFormat: Format | str,
        shape: StorageShape | Iterable,
        values: Any = None,
    ) -> Self:
        """Describe an input instance. A constant also has `values`: numbers, or the path of a file of raw bytes."""
        return self._add("Input", self._inputs, index, (dtype, originFormat, storageFormat), shape, values)

    def AddOutputTd(
        self,
        index: int,
        dtype: DataType | str,
        originFormat: Format | str,
        storageFormat: Format | str,
        shape: StorageShape | Iterable,
    ) -> Self:
        """Describe an output."""
        return self._add("Output", self._outputs, index, (dtype, originFormat, storageFormat), shape, None)

    def AddAttr(self, attrName: str, attrValue: Any) -> Self:
        """Add an attribute. The name is discarded: tiling functions read attributes by position."""
        self._attrs.append(_attribute(f"The attribute {attrName}", attrValue, 2))
        return self

    def TilingData(self, tilingData: buffers.TilingData) -> Self:
        """Attach the buffer that receives the tiling struct."""
        if not isinstance(tilingData, buffers.TilingData):
            raise TilekitError(f"TilingData takes TilingData.CreateCap(capacity), not {tilingData!r:.60}.")
        self._data = tilingData
        return self

    def Workspace(self, workspace: buffers.ContinuousVector) -> Self:
        """Attach the vector that receives the workspace sizes."""
        if not isinstance(workspace, buffers.ContinuousVector):
            raise TilekitError(f"Workspace takes ContinuousVector.Create(capacity), not {workspace!r:.60}.")
        self._workspace = workspace
        return self

    def CompileInfo(self, compileInfo: Any) -> Self:
        """Attach any object, for ``GetCompileInfo``."""
        self._compile_info = compileInfo
        return self

    def PlatformInfo(self, platformInfo: Any) -> Self:
        """Attach any object, for ``GetPlatformInfo``."""
        self._platform = platformInfo.chip if isinstance(platformInfo, PlatformAscendC) else platformInfo
        return self

    def AddPlatformInfo(self, customSocVersion: PlatformLike) -> Self:
        """Choose the chip. An unknown one draws a warning and leaves the context without a platform."""
        try:
            self._platform = PlatformAscendC(customSocVersion).chip
        except TilekitError as error:
            self._platform = None
            warn(f"The context will have no platform. {error}")
        return self

    def BuildTilingContext(self) -> KernelRunContextHolder | None:
        """The holder of a new context, or None with a warning if a tensor is unusable."""
        count, faults = sum(self._instances), list(self._faults)
        for role, tensors, declared in (("Input", self._inputs, count), ("Output", self._outputs, self._output_count)):
            faults += [
                f"{role} {i} is beyond the {declared} that NodeIoNum declared." for i in tensors if i >= declared
            ]
        if faults:
            warn(f"No context was built. {' '.join(faults)}")
            return None
        context = TilingContext(
            name=self._name,
            op_type=self._type,
            inputs=tuple(map(self._inputs.get, range(count))),
            outputs=tuple(map(self._outputs.get, range(self._output_count))),
            instances=self._instances,
            attrs=RuntimeAttrs(tuple(self._attrs)),
            platform=self._platform,
            compile_info=self._compile_info,
            tiling_data=self._data,
            workspace=self._workspace,
        )
        return KernelRunContextHolder(context)

    def _add(self, role: str, tensors: dict[int, Tensor], index: int, kinds: tuple, shape: Any, values: Any) -> Self:
        index = whole(f"{role} index", index, 0, MAX_TENSORS)
        dtype, shape = data_type(kinds[0]), storage_shape(shape)
        formats = member(Format, kinds[1]), member(Format, kinds[2])
        if index in tensors:
            warn(f"{role} {index} is already described, and the first description stays.")
            return self
        stored = shape.GetStorageShape()
        try:
            if min(stored, default=1) < 1:
                raise TilekitError(f"{stored!r} has no elements. Every extent must be at least 1.")
            if stored.GetShapeSize() * element_bits(dtype) // 8 > INT64[1]:
                raise TilekitError(f"The size of {stored!r} overflows 64 bits.")
            constant = None if values is None else constant_values(values, dtype_name(dtype), stored.GetShapeSize())
            tensors[index] = Tensor(dtype, *formats, shape, constant)
        except TilekitError as error:
            self._faults.append(f"{role} {index}: {error}")
        return self


def constant_values(values: Any, dtype: str, count: int) -> np.ndarray:
    try:
        if isinstance(values, str | os.PathLike):
            flat = np.fromfile(values, numpy_dtype(dtype), min(count, os.path.getsize(values)))
        elif dtype == "bfloat16":  # the vendor truncates
            flat = (np.array(values, np.float32).view(np.uint32) >> 16).astype(np.uint16).view(numpy_dtype(dtype))
        elif dtype in INTEGERS:
            flat = np.array([fitted("A value", dtype, each) for each in np.array(values, object).flat], dtype)
        else:
            flat = np.array(values, dtype)
    except (OSError, TypeError, ValueError) as error:
        raise TilekitError(f"Its values cannot be read as {dtype}: {error!s:.200}") from error
    if flat.size != count:
        raise TilekitError(f"Its shape has {count} elements, and {flat.size} values were given.")
    flat.flags.writeable = False
    return flat.reshape(-1)


def _attribute(name: str, value: Any, depth: int) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Real):
        return fitted(name, "int64" if isinstance(value, numbers.Integral) else "float32", value)
    if depth and isinstance(value, list | tuple | range):
        return [_attribute(name, each, depth - 1) for each in value]
    raise TilekitError(f"{name} must be a number, a bool, a string, a list of those or of lists, not {value!r:.60}.")
