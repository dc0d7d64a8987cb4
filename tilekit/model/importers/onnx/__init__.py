"""ONNX files as models."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError, need
from tilekit.model.model import Model, awaiting_sizes

__all__ = ["load"]


def load(path: Any) -> Model:
    """Read an ONNX model, with the ``onnx`` extra. Weights in files beside it are mapped, not read.

    Parameters
    ----------
    path : str, path or onnx.ModelProto

    Returns
    -------
    Model
        If its inputs have symbolic dimensions, fix them with `Model.bind` before solving it.

    Examples
    --------
    >>> import onnx.parser
    >>> text = '<ir_version: 9, opset_import: ["": 18]> g (float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }'
    >>> load(onnx.parser.parse_model(text)).bind(batch=4)
    Model(x: float32[4, 8]) -> float32[4, 8]
      1 maximum
    """
    onnx = need("onnx", "onnx")
    from google.protobuf.message import DecodeError
    from onnx.inliner import inline_local_functions

    from tilekit.model.importers.onnx.arguments import dtype_of
    from tilekit.model.importers.onnx.reader import Reader, check_operators, real_inputs

    if isinstance(path, onnx.ModelProto):
        proto, folder, name, path = path, Path(), "", "The model"
    else:
        try:
            file = Path(os.path.expanduser(path))
            proto = onnx.load(file, format="protobuf", load_external_data=False)
            folder, name = file.absolute().parent, file.stem
        except (OSError, TypeError) as error:
            raise TilekitError(f"Cannot read the model {path!s:.200}: {error}. Check the path.") from error
        except DecodeError as error:
            raise TilekitError(f"{path} is not an ONNX model, or is cut short. Export or copy it again.") from error
    if not proto.graph.output:
        raise TilekitError(f"{path} is not an ONNX model: it has no graph with outputs. Export it again.")
    proto = inline_local_functions(proto) if proto.functions else proto
    check_operators(proto.graph)

    def declared(value: Any) -> tuple[list[int | str], str]:
        if not value.type.tensor_type.elem_type:
            raise TilekitError(
                f"{value.name!r:.80} is not a tensor. Export the model with tensors for inputs and outputs."
            )
        sizes = [each.dim_value if each.dim_value > 0 else each.dim_param for each in value.type.tensor_type.shape.dim]
        return sizes, dtype_of(value.type.tensor_type.elem_type)

    def build(shapes: Any) -> Model:
        return Reader(proto, folder).model(shapes)

    inputs = {each.name: declared(each) for each in real_inputs(proto.graph)}
    if all(isinstance(size, int) for sizes, _ in inputs.values() for size in sizes):
        return replace(build([tuple(sizes) for sizes, _ in inputs.values()]), name=name)
    return replace(awaiting_sizes(inputs, [declared(each) for each in proto.graph.output], build), name=name)
