"""Kernels that only move data, for the views that do not fold into another kernel's copies, and for look-ups."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit import ops
from tilekit.model.node import Node
from tilekit.model.recognise.lookups import picked_axis
from tilekit.model.rules.registry import FALLBACK, rule
from tilekit.model.steps import Feed, Graph, Step, feed

Spans = Sequence[Sequence[int]]


@rule("transpose")
def transpose(graph: Graph, root: Node) -> Step:
    (x,) = graph.args(root)
    op = ops.transpose(x.shape, root.detail, x.dtype)
    return Step(root.name, root.name, {"x": feed(x)}, op, op.name)


@rule("broadcast")
def broadcast(graph: Graph, root: Node) -> Step:
    """A formula's result has the shape that its inputs broadcast to, so a constant spans the repeated axes."""
    (x,), b = graph.args(root), graph.builder
    repeats = b.broadcast(b.scalar(True, "bool"), [size // own for size, own in zip(root.shape, x.shape)])
    types = {"x": (x.shape, x.dtype), "repeats": (repeats.shape, "bool")}
    op = ops.fused(lambda x, repeats: np.where(repeats, x, x), types, name="broadcast")
    return Step(root.name, root.name, {"x": feed(x), "repeats": feed(repeats)}, op, (op.name, x.shape))


def _joined(root: Node, parts: Sequence[Node], axis: int) -> Step:
    op = ops.concat([each.shape for each in parts], root.dtype, axis=axis)
    feeds = {f"x{number}": feed(each) for number, each in enumerate(parts)}
    return Step(root.name, root.name, feeds, op, (op.name, *(each.shape for each in parts)))


@rule("concat")
def concat(graph: Graph, root: Node) -> Step:
    return _joined(root, graph.args(root), root.detail)


@rule("pad")
def pad(graph: Graph, root: Node) -> Step:
    (x,), (pads, value) = graph.args(root), root.detail
    op = ops.pad(x.shape, pads, x.dtype, value=value)
    return Step(root.name, root.name, {"x": feed(x)}, op, (op.name, root.detail))


def _look_up(root: Node, table: Node, row: int, indices: Node) -> Step:
    shape = table.size // row, row
    op = ops.embedding(shape, indices.size, root.dtype, index_dtype=indices.dtype)
    return Step(
        root.name, root.name, {"table": feed(table, shape), "indices": feed(indices, [indices.size])}, op, op.name
    )


@rule("embedding")
def embedding(graph: Graph, root: Node) -> Step:
    table, indices = graph.args(root)
    return _look_up(root, table, math.prod(table.shape[1:]), indices)


def _along(root: Node, x: Node, indices: Node, axis: int) -> Step:
    op = ops.gather(x.shape, root.shape, x.dtype, axis=axis, index_dtype=indices.dtype)
    return Step(
        root.name, root.name, {"x": feed(x), "indices": Feed(indices.name, root.shape, root.shape)}, op, op.name
    )


@rule("gather")
def gather(graph: Graph, root: Node) -> Step | None:
    (x, *indices), axis = graph.args(root), picked_axis(graph.builder, root)
    return None if axis is None else _along(root, x, indices[axis], axis)


def _rows(graph: Graph, x: Node, spans: Spans) -> tuple[int, Node]:
    """A window of `x` as equal rows: their length, and the constant that says which they are."""
    cut = [axis for axis, (span, size) in enumerate(zip(spans, x.shape)) if tuple(span) != (0, size, 1)]
    axis = max(cut, default=max(0, len(x.shape) - 2))
    start, count, step = spans[axis]
    together = math.gcd(start, count, x.shape[axis]) if step == 1 else 1
    row, b = together * math.prod(x.shape[axis + 1 :]), graph.builder
    every = b.reshape(b.add("iota", (), (x.size // row,), "int64"), (*x.shape[:axis], x.shape[axis] // together))
    return row, b.slice(every, [*spans[:axis], (start // together, count // together, step)])


@rule("slice")
def part(graph: Graph, root: Node) -> Step:
    """Whole rows are looked up, and elements of the last axis are gathered."""
    (x,), b, last = graph.args(root), graph.builder, len(root.shape) - 1
    if root.detail[last] == (0, x.shape[last], 1):
        return _look_up(root, x, *_rows(graph, x, root.detail))
    places = b.slice(b.add("iota", (), x.shape[last:], "int32"), root.detail[last:])
    return _along(root, b.slice(x, [*root.detail[:last], (0, x.shape[last], 1)]), places, last)


def _written(root: Node, target: Node, row: int, indices: Node, rows: Node) -> Step:
    shape = target.size // row, row
    op = ops.scatter(shape, indices.size, root.dtype, index_dtype=indices.dtype)
    feeds = {
        "cache": feed(target, shape),
        "indices": feed(indices, [indices.size]),
        "rows": feed(rows, (indices.size, row)),
    }
    return Step(root.name, root.name, feeds, op, op.name)


@rule("update")
def update_in_place(graph: Graph, root: Node) -> Step | None:
    target, patch = graph.args(root)
    return _written(root, target, *_rows(graph, target, root.detail), patch) if graph.in_place(root) else None


@rule("update", rank=FALLBACK)
def updated_copy(graph: Graph, root: Node) -> Step | None:
    """What lies before the patch, the patch and what lies after it, where it cuts across one axis only."""
    target, patch = graph.args(root)
    cut = [axis for axis, span in enumerate(root.detail) if span != (0, root.shape[axis], 1)]
    if len(cut) != 1 or root.detail[cut[0]][2] != 1:
        return None
    start, count, _ = root.detail[cut[0]]
    lengths = [start, count, root.shape[cut[0]] - start - count]
    parts = graph.builder.split(target, [length for length in lengths if length], cut[0])
    parts[bool(start)] = patch
    return _joined(root, parts, cut[0])


@rule("scatter")
def scatter(graph: Graph, root: Node) -> Step | None:
    target, indices, rows, *more = graph.args(root)
    if more or root.detail or not graph.in_place(root):
        return None
    return _written(root, target, math.prod(target.shape[1:]), indices, rows)
