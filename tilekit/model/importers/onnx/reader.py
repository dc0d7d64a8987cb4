"""Walks an ONNX graph, once the sizes of its inputs are known."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tilekit.errors import TilekitError
from tilekit.model.builder import Builder, NoElements
from tilekit.model.importers import functions as f
from tilekit.model.importers.functions import Value
from tilekit.model.importers.onnx.arguments import PACKED, dtype_of, known
from tilekit.model.importers.onnx.attention import ATTENTION
from tilekit.model.importers.onnx.operators import OPERATORS
from tilekit.model.importers.onnx.quantisation import QUANTISED
from tilekit.model.importers.onnx.recurrent import RECURRENT
from tilekit.model.importers.onnx.spatial import SPATIAL
from tilekit.model.model import Model, finish
from tilekit.model.node import Shape

_HANDLERS = OPERATORS | SPATIAL | ATTENTION | QUANTISED | RECURRENT
_OWN = ("Constant", "ConstantOfShape", "If")
_DEPEND_ON_DATA = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "Loop", "Scan")
_ALSO_MICROSOFTS = ("Gelu", "QuantizeLinear", "DequantizeLinear")
_KEEP_EMPTY = ("Cast", "Concat", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def module_path(node: onnx.NodeProto) -> str:
    """From what PyTorch's exporter notes on a node, or from a name such as "/encoder/layer.0/dense/MatMul"."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return ["", "", *re.findall("'([^']*)'", entry.value)][-2]
    return ".".join(part for part in node.name.split("/")[:-1] if part)


def refusal(node: onnx.NodeProto, cause: object) -> TilekitError:
    place = f" in the module {module_path(node)}" if module_path(node) else ""
    return TilekitError(
        f"Cannot import the {node.op_type} node {node.name or node.output[0]!r:.80}{place}: {str(cause).rstrip('.')}. "
        "Export the model without that op, with standard operators and fixed shapes, or cut the graph before it."
    )


def check_operators(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type in _DEPEND_ON_DATA:
            raise refusal(node, "the size of what it gives depends on the data")
        is_standard = node.domain in ("", "ai.onnx") or (
            node.domain == "com.microsoft" and node.op_type in _ALSO_MICROSOFTS
        )
        if not is_standard or node.op_type not in (*_HANDLERS, *_OWN):
            raise refusal(node, f"tilekit does not know this operator{f' of {node.domain}' * (not is_standard)}")


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights among the inputs too."""
    weights = {each.name for each in graph.initializer}
    return [each for each in graph.input if each.name not in weights]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


class Reader:
    """`values` holds None for a tensor with no elements, which is also how an omitted input is passed."""

    def __init__(self, proto: onnx.ModelProto, folder: Path) -> None:
        self.graph, self.folder = proto.graph, folder
        self.opset = max((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), default=1)
        names = [each.name for graph in _graphs(self.graph) for each in (*graph.input, *graph.initializer)]
        self._packed = {each.name for each in self.graph.initializer if each.data_type in PACKED}
        self.b, self.values = Builder(taken=names), dict[str, Any]({"": None})

    def model(self, shapes: Sequence[Shape]) -> Model:
        inputs = real_inputs(self.graph)
        for each, shape in zip(inputs, shapes):
            self.values[each.name] = Value(
                self.b, self.b.input(each.name, shape, dtype_of(each.type.tensor_type.elem_type))
            )
        outputs = [each.node.name for each in self._run(self.graph)]
        return finish(self.b, [each.name for each in inputs], outputs)

    def _run(self, graph: onnx.GraphProto) -> list[Any]:
        check_operators(graph)
        self.values |= {each.name: self._weight(each) for each in graph.initializer}
        for node in graph.node:
            self.b.scope, self.b.statement = module_path(node), self.b.statement + 1
            try:
                result = self._call(node, [self.values[name] for name in node.input])
            except NoElements:
                result = None
            except KeyError as error:
                raise refusal(node, f"it uses {error}, which is not known") from error
            except (NotImplementedError, TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError) as error:
                raise refusal(node, error) from error
            self.values |= dict(zip(node.output, result if isinstance(result, list | tuple) else [result]))
            self.values[""] = None
        if missing := [each.name for each in graph.output if self.values.get(each.name) is None]:
            raise TilekitError(
                f"The output {missing[0]!r:.80} has no elements, or is one that tilekit leaves out. Export without it."
            )
        return [self.values[each.name] for each in graph.output]

    def _call(self, node: onnx.NodeProto, inputs: list[Any]) -> Any:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        options: dict[str, Any] = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in given.items()
        }
        while inputs and inputs[-1] is None and not node.input[len(inputs) - 1]:
            inputs.pop()
        match node.op_type:
            case "Constant":
                ((kind, value),) = options.items()
                if kind == "value":
                    return self._weight(value, node.output[0])
                return f.constant(self.b, np.array(value, np.float32 if "float" in kind else np.int64))
            case "ConstantOfShape":
                fill = onnx.numpy_helper.to_array(options["value"]) if options else np.zeros(1, np.float32)
                return f.full(self.b, known(inputs[0], []), fill.reshape(()), fill.dtype.name)
            case "If":
                return self._run(options["then_branch" if np.all(known(inputs[0])) else "else_branch"])
            case "QuantizeLinear" if options.get("output_dtype") in PACKED or self._packed.intersection(node.input[2:]):
                raise NotImplementedError("it rounds activations to 4 bits")
            case "Split":
                options["num_outputs"] = len(node.output)
            case "Softmax" | "LogSoftmax" if self.opset < 13:  # it then ran over all the axes from its own on
                (x,), axis = inputs, options.get("axis", 1)
                return _HANDLERS[node.op_type](x.reshape(*x.shape[:axis], -1)).reshape(x.shape)
        if inputs and all(each is None for each in inputs[: None if node.op_type == "Concat" else 1]):
            if node.op_type not in _KEEP_EMPTY:
                raise NotImplementedError("its input has no elements")
            return None
        return _HANDLERS[node.op_type](*inputs, **options)

    def _weight(self, tensor: onnx.TensorProto, name: str = "") -> Value | None:
        shape, dtype, name = tuple(tensor.dims), dtype_of(tensor.data_type), name or tensor.name
        if not math.prod(shape):
            return None
        values = (
            self._external(tensor)
            if onnx.external_data_helper.uses_external_data(tensor)
            else onnx.numpy_helper.to_array(tensor)
        )
        is_packed = tensor.data_type in PACKED
        if values is not None and is_packed:
            values = values.astype(dtype)
        if values is not None and (values.size == 1 or name in self.b.nodes):
            return f.constant(self.b, values)
        return Value(self.b, self.b.parameter(name, shape, dtype, values, bits=4 if is_packed else None))

    def _external(self, tensor: onnx.TensorProto) -> np.ndarray | None:
        """Mapped and not read, so that timing a large model takes little memory."""
        entry = onnx.external_data_helper.ExternalDataInfo(tensor)
        location = Path(entry.location)
        if location.is_absolute() or ".." in location.parts:
            raise TilekitError(
                f"The weight {tensor.name} lies outside the model's folder, in {location}. Move it there."
            )
        path = self.folder / location
        if not path.is_file():
            warnings.warn(f"{path} is missing, so the model can be timed but not executed.", stacklevel=2)
            return None
        if path not in self.b.remembered:
            self.b.remembered[path] = np.memmap(path, np.uint8, "r")
        dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
        length = math.ceil(count / 2) if tensor.data_type in PACKED else count * dtype.itemsize
        raw = np.asarray(self.b.remembered[path][entry.offset or 0 :][:length])
        if len(raw) < length:
            raise TilekitError(f"{path} ends within the weight {tensor.name}. Copy or download it again.")
        if tensor.data_type in PACKED:
            return onnx.numpy_helper.to_array(
                onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw.tobytes())
            )
        return raw.view(dtype).reshape(tensor.dims)
