"""What the ops of the tensor dialect mean."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Statement
from tilekit.model.node import Node


def filled(static: Iterable[int | None], dynamic: Iterator[Node]) -> list[int]:
    """Sizes or offsets, with the next of `dynamic` for each that the op leaves open."""
    numbers = []
    for size in static:
        if size is None or size < -(2**62):
            given = next(dynamic)
            if given.op != "scalar":
                raise ValueError("a size or offset depends on the data")
            size = given.detail
        numbers.append(int(size))
    return numbers


def _reshaped(x: Node, declared: Sequence[int | None]) -> list[int]:
    """The declared shape, with its one dynamic size worked out."""
    known = math.prod(size or 1 for size in declared)
    return [size or x.size // known for size in declared]


def tensor_op(b: Builder, statement: Statement, args: Sequence[Node]) -> Node | None:
    """The node for an op, or None for one that is not known. The value of a pad is its last argument."""
    given, (result, *_) = statement.attributes, statement.results
    match statement.name.removeprefix("tensor."), args:
        case "empty", _:
            return b.add("empty", (), filled(result.shape, iter(args)), str(result.dtype))
        case "cast", [x]:
            return x
        case "dim", [x, axis]:
            return b.scalar(x.shape[axis.detail], "int64")
        case "splat", [x, *sizes]:
            return b.broadcast(x, filled(result.shape, iter(sizes)))
        case "collapse_shape", [x]:
            return b.reshape(x, [math.prod(x.shape[axis] for axis in group) for group in given["reassociation"]])
        case "expand_shape", [x, *sizes]:
            return b.reshape(x, filled(result.shape, iter(sizes)) if sizes else _reshaped(x, result.shape))
        case "reshape", [x, shape]:
            if shape.op == "concat" and result.shape.count(None) > 1:
                return b.reshape(x, filled([None] * shape.size, (b.unbroadcast(b.nodes[each]) for each in shape.args)))
            return b.reshape(x, _reshaped(x, result.shape))
        case "extract_slice", [x, *rest]:
            part = b.slice(x, _spans(statement, rest))
            kept: list[int] = []
            for length in part.shape:  # axes of length 1 may be dropped
                spare = len(part.shape) > len(result.shape) and result.shape[len(kept) : len(kept) + 1] != (1,)
                kept += [length] * (length > 1 or not spare)
            return b.reshape(part, kept if result.shape.count(None) > 1 else _reshaped(part, result.shape))
        case "insert_slice", [patch, x, *rest]:
            return b.update(x, patch, _spans(statement, rest))
        case "extract", [x, *indices]:
            source = b.unbroadcast(x)
            return source if source.op == "scalar" else b.gather(x, indices) if indices else x
        case "insert", [value, x, *indices]:
            return b.update(x, value, [(start, 1, 1) for start in filled([None] * len(indices), iter(indices))])
        case "from_elements", parts:
            return b.reshape(b.concat([b.reshape(part, [1]) for part in parts], 0), filled(result.shape, iter(())))
        case "concat", parts:
            return b.concat(parts, given["dim"])
        case "pad", [x, *rest, value]:
            dynamic = iter(rest)
            low, high = (filled(given[f"static_{end}"], dynamic) for end in ("low", "high"))
            canvas = b.broadcast(value, [sum(each) for each in zip(low, x.shape, high)])
            return b.update(canvas, x, [(start, size, 1) for start, size in zip(low, x.shape)])
    return None


def _spans(statement: Statement, operands: Sequence[Node]) -> list[tuple[int, ...]]:
    dynamic = iter(operands)
    return list(
        zip(*(filled(statement.attributes[f"static_{part}"], dynamic) for part in ("offsets", "sizes", "strides")))
    )
