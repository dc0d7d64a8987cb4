"""A model in another floating-point type, and what to say where a chip lacks the one that it has."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import FLOATS, dtype_name, numpy_dtype
from tilekit.kernel.formula import convert
from tilekit.model.builder import Builder
from tilekit.model.model import Model, finish
from tilekit.model.node import Node
from tilekit.model.recognise import recognised


def converted(model: Model, dtype: str) -> Model:
    """Whole ops are recognised first, so that a norm's epsilon and its sum of squares stay inside one wide op."""
    import ml_dtypes

    if (dtype := dtype_name(dtype)) not in FLOATS:
        raise TilekitError(f"A model converts to one of {', '.join(FLOATS)}, not {dtype}. Quantise it at its source.")
    model = recognised(model)
    b, renamed, changed = Builder(taken=model._nodes), dict[str, str](), set[str]()
    largest = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)

    def operand(x: Node) -> str:
        """A mask's least float32 stays finite."""
        if x.dtype not in FLOATS or x.dtype == dtype:
            return x.name
        if x.op == "scalar":
            return b.scalar(min(max(x.detail, -largest), largest) if math.isfinite(x.detail) else x.detail, dtype).name
        return b.cast(x, dtype).name

    for original in model._nodes.values():
        node = b.copy(original, renamed)
        b.statement, b.scope = node.statement, node.scope
        if node.name in model.weights:
            values = model.weights[node.name]
            b.weights[node.name] = convert(values, dtype) if node.dtype in FLOATS else values
        if node.op not in ("input", "weight", "empty") and changed.isdisjoint(original.args):
            continue  # a table that depends only on shapes is worked out as before
        changed.add(node.name)
        del b.nodes[node.name]  # so that it comes after the casts of its arguments
        args = tuple(operand(b.nodes[name]) for name in node.args)
        node = b.nodes[node.name] = node._replace(args=args, dtype=dtype if node.dtype in FLOATS else node.dtype)
        if node.op == "cast" and b.nodes[args[0]].dtype == node.dtype:
            renamed[node.name] = args[0]
    return replace(finish(b, model.inputs, [renamed.get(name, name) for name in model.outputs]), name=model.name)


def advice(refusal: TilekitError) -> str:
    """What to add to a kernel's refusal, if the chip lacks its floating-point type."""
    if not re.search(r"There is no [^.]*\b(float32|bfloat16)", str(refusal)):
        return ""
    return " Convert the model with model.astype('float16'), or with --dtype float16 on the command line."
