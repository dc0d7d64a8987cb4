"""Reads an ONNX operator's element types and settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from tilekit.hardware.dtypes import dtype_name
from tilekit.model.importers.functions import Value
from tilekit.model.node import is_float

Handler = Callable[..., Any]
PACKED = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)  # these are read one to a byte


def dtype_of(element_type: int) -> str:
    name = onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    return {"int4": "int8", "uint4": "uint8"}.get(name) or dtype_name(name)


def known(given: Any, default: Any = None) -> Any:
    """An attribute, or an input that must be known beforehand, as Python's numbers."""
    if not isinstance(given, Value):
        return default if given is None else given
    if (values := given.builder.value(given.node)) is None:
        raise NotImplementedError("a size, an axis or a setting of it depends on the data")
    return (values.astype(float) if is_float(given.node.dtype) else values).tolist()


def listed(given: Any) -> list[Any]:
    return np.ravel(known(given, [])).tolist()
