"""Builds a model's nodes, for the tracer, the MLIR reader and the rewrites alike.

It keeps tensors in a plain form as it goes: scalars are folded, views that cancel are dropped, and elementwise work
is done before a broadcast rather than after it.
"""

from __future__ import annotations

import collections
import enum
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.kernel.formula import convert
from tilekit.model.meaning import ancestry, compute, evaluate
from tilekit.model.node import MAX_RANK, VIEWS, Node, Shape, holds

MAX_NODES = 500_000


class SizeMismatch(TilekitError):
    """Two sizes that must be equal are not."""

    def __init__(self, message: str, *sizes: int) -> None:
        super().__init__(message)
        self.sizes = sizes


class NoElements(TilekitError):
    """A tensor has an axis of length 0."""


class _Known(enum.IntEnum):
    """When a tensor's values are known."""

    NOW = 0
    WITH_WEIGHTS = 1
    AT_RUN_TIME = 2


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        distinct = sorted(set(sizes) - {1})
        if len(distinct) > 1:
            raise SizeMismatch(f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.", *distinct)
        result.append(max(sizes))
    return tuple(result)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


class Builder:
    """A growing list of nodes. Each method returns the node that holds its result."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.weights: dict[str, np.ndarray] = {}
        self.statement = 0
        self.scope = ""
        self.remembered: dict[Hashable, Any] = {}  # results that several ops share
        self._known: dict[str, _Known] = {}
        self._values: dict[str, np.ndarray] = {}
        self._taken = set(taken)
        self._counts: collections.Counter[str] = collections.Counter()

    def add(self, op: str, args: Sequence[Node], shape: Iterable[int], dtype: str, detail: Any = None) -> Node:
        """A node exactly as given, under a new name."""
        if len(self.nodes) >= MAX_NODES:
            raise TilekitError(f"The model is over the limit of {MAX_NODES:,} nodes. Load or trace it in parts.")
        shape = tuple(int(size) for size in shape)
        if min(shape, default=1) < 1:
            raise NoElements(f"A tensor of shape {shape} has no elements. Leave it out of the model.")
        stem = detail[0] if op == "numpy" else op
        while (name := f"{stem}_{self._counts[stem]}") in self.nodes or name in self._taken:
            self._counts[stem] += 1
        reads = tuple(arg.name for arg in args)
        self.nodes[name] = Node(name, op, reads, shape, dtype, detail, self.statement, self.scope)
        return self.nodes[name]

    def input(self, name: str, shape: Shape, dtype: str) -> Node:
        self.nodes[name] = Node(name, "input", (), shape, dtype)
        return self.nodes[name]

    def parameter(
        self, name: str, shape: Sequence[int], dtype: str, values: np.ndarray | None = None, bits: int | None = None
    ) -> Node:
        """A weight under its own name. Its values, if it has any, are shared and not copied."""
        self.nodes[name] = Node(name, "weight", (), tuple(shape), dtype, bits)
        if values is not None:
            self.weights[name] = np.broadcast_to(values, shape)
        return self.nodes[name]

    def _when(self, x: Node) -> _Known:
        for node in ancestry(self.nodes, [x.name], self._known):
            own = _Known.WITH_WEIGHTS if node.op == "weight" and node.name not in self.weights else _Known.NOW
            own = _Known.AT_RUN_TIME if node.op == "input" else own
            self._known[node.name] = max([own, *(self._known[arg] for arg in node.args)])
        return self._known[x.name]

    def is_constant(self, x: Node) -> bool:
        """Whether it depends on no input."""
        return self._when(x) < _Known.AT_RUN_TIME

    def value(self, x: Node) -> np.ndarray | None:
        """Its values, unless they depend on an input or on a weight that has none."""
        if self._when(x) > _Known.NOW:
            return None
        (values,) = evaluate(self.nodes, collections.ChainMap(self._values, self.weights), [x.name])
        if values.size <= MAX_RANK:  # sizes, from which later ones are worked out
            self._values[x.name] = values
        return values

    def scalar(self, value: Any, dtype: str) -> Node:
        is_exact = dtype == "bfloat16" and type(value) is int and abs(value) <= 256  # which saves importing ml_dtypes
        return self.add("scalar", (), (), dtype, float(value) if is_exact else convert(value, dtype).item())

    def weight(self, array: np.ndarray) -> Node:
        """A tensor that lies in GM whatever its values, or a scalar if it has one element."""
        dtype = dtype_name(array.dtype)
        if array.size == 1:
            return self.broadcast(self.scalar(array.flat[0], dtype), array.shape)
        node = self.add("weight", (), array.shape, dtype)
        repeats = not any(array.strides)
        self.weights[node.name] = np.broadcast_to(array.flat[0] if repeats else np.array(array, order="C"), array.shape)
        return node

    def constant(self, array: np.ndarray) -> Node:
        """A weight, or a broadcast scalar for a splat, which is how compilers spell the 1 of ``x + 1``."""
        if array.size and not any(array.strides):
            return self.broadcast(self.scalar(array.flat[0], dtype_name(array.dtype)), array.shape)
        return self.weight(array)

    def iota(self, size: int, axis: int, rank: int) -> Node:
        """The positions along one axis of a tensor of `rank` axes."""
        if size == 1:
            return self.scalar(0, "int64")
        shape = [size if each == axis else 1 for each in range(rank)]
        return self.reshape(self.add("iota", (), (size,), "int64"), shape)

    def unbroadcast(self, x: Node) -> Node:
        """The scalar, or the tensor of the same rank, that `x` repeats; else `x` itself."""
        return self.nodes[x.args[0]] if x.op == "broadcast" else x

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        shape = tuple(shape)
        if x.shape == shape:
            return x
        if common_shape([x.shape, shape]) != shape:
            raise TilekitError(f"Cannot broadcast the shape {x.shape} to {shape}.")
        x = self._ranked(self.unbroadcast(x), len(shape))
        return x if x.shape == shape else self.add("broadcast", [x], shape, x.dtype)

    def _ranked(self, x: Node, rank: int) -> Node:
        return x if x.op == "scalar" else self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        shape = tuple(shape)
        if x.size != math.prod(shape):
            raise SizeMismatch(f"Cannot reshape {x.shape} to {shape}.", x.size, math.prod(shape))
        x = self.nodes[x.args[0]] if x.op == "reshape" else x
        if x.shape == shape:
            return x
        source = self.unbroadcast(x)
        if source.op == "scalar":
            return self.broadcast(source, shape)
        if source is not x and _without_ones(x.shape) == _without_ones(shape):
            sizes = iter(own for own, size in zip(source.shape, x.shape) if size != 1)
            return self.broadcast(self.reshape(source, [1 if size == 1 else next(sizes) for size in shape]), shape)
        return self.add("reshape", [x], shape, x.dtype)

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        if sorted(order) != list(range(len(x.shape))):
            raise TilekitError(f"{list(order)} is not a permutation of the axes of a tensor of shape {x.shape}.")
        shape = [x.shape[axis] for axis in order]
        moved = [axis for axis in order if x.shape[axis] != 1]
        source = self.unbroadcast(x)
        if moved == sorted(moved) or source.op == "scalar":
            return self.reshape(x, shape)
        if source is not x:
            return self.broadcast(self.transpose(source, order), shape)
        if x.op == "transpose":
            return self.transpose(self.nodes[x.args[0]], [x.detail[axis] for axis in order])
        return self.add("transpose", [x], shape, x.dtype, tuple(order))

    def map(self, op: str, args: Sequence[Node], dtype: str | None = None) -> Node:
        """An elementwise op, with NumPy's broadcasting. The result has the last argument's dtype by default."""
        shape = common_shape(arg.shape for arg in args)
        dtype = dtype or args[-1].dtype
        args = [self._ranked(self.unbroadcast(arg), len(shape)) for arg in args]
        if all(arg.op == "scalar" for arg in args):
            value = compute(Node("", op, (), (), dtype), [convert(arg.detail, arg.dtype) for arg in args])
            result = self.scalar(value, dtype)
        elif op == "where" and args[0].op == "scalar":
            result = args[1] if args[0].detail else args[2]
        elif op == "logical_and" and any(arg.op == "scalar" and arg.detail for arg in args):
            result = self.cast(next(arg for arg in args if arg.op != "scalar"), dtype)
        else:
            result = self.add(op, args, common_shape(arg.shape for arg in args), dtype)
        return self.broadcast(result, shape)

    def cast(self, x: Node, dtype: str) -> Node:
        return x if x.dtype == dtype else self.map("cast", [x], dtype)

    def reduce(self, op: str, x: Node, axes: Iterable[int]) -> Node:
        """A reduction that keeps its axes, with length 1."""
        axes = tuple(sorted(axes))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.add("reduce", [x], shape, x.dtype, (op, axes)) if axes else x

    def matmul(self, a: Node, b: Node, dtype: str) -> Node:
        """The product of two stacks of matrices."""
        if a.shape[-1] != b.shape[-2]:
            message = f"Cannot multiply {a.shape} by {b.shape}: the inner sizes differ."
            raise SizeMismatch(message, a.shape[-1], b.shape[-2])
        batch = common_shape([a.shape[:-2], b.shape[:-2]])
        args = [self._ranked(each, len(batch) + 2) for each in self.unwidened(a, b)]
        # Narrower integers wrap just as an int32 sum that is cut short does, and a short sum cannot overflow int32.
        in_int32 = args[0].dtype == "int8" and "int" in dtype and (itemsize(dtype) <= 4 or a.shape[-1] < 2**17)
        product = self.add("matmul", args, (*batch, a.shape[-2], b.shape[-1]), "int32" if in_int32 else dtype)
        return self.cast(product, dtype)

    def unwidened(self, a: Node, b: Node) -> tuple[Node, Node]:
        """The factors of a product before both were widened from one type, since the cube sums wide anyway."""
        left, right = self._before_widening(a), self._before_widening(b)
        if "int8" in (left.dtype, right.dtype):
            left, right = self._as_int8(left), self._as_int8(right)
        return (left, right) if left.dtype == right.dtype else (a, b)

    def _before_widening(self, x: Node) -> Node:
        if x.op not in (*VIEWS, "slice", "cast"):
            return x
        source = self.nodes[x.args[0]]
        if x.op == "cast":
            widens = holds(x.dtype, source.dtype) or (source.dtype == "int8" and x.dtype.startswith("int"))
            return self._before_widening(source) if widens else x
        narrow = self._before_widening(source)
        return x if narrow is source else self.add(x.op, [narrow], x.shape, narrow.dtype, x.detail)

    def _as_int8(self, x: Node) -> Node:
        """NumPy widens ``w.astype(np.int32)`` before a trace sees it, so only its range tells that it was int8."""
        source = x
        while source.op in VIEWS:
            source = self.nodes[source.args[0]]
        values = self.weights.get(source.name)
        fits = values is not None and "int" in x.dtype and values.min() >= -128 and values.max() <= 127
        return self.cast(x, "int8") if fits else x

    def arrange(self, x: Node, labels: Sequence[Hashable], wanted: Sequence[Hashable]) -> Node:
        """`x`, whose axes are called `labels`, with the axes `wanted`. Those on one side only have length 1."""
        sizes = dict(zip(labels, x.shape))
        kept = [label for label in labels if label in wanted]
        x = self.reshape(x, [sizes[label] for label in kept])
        x = self.transpose(x, [kept.index(label) for label in wanted if label in kept])
        return self.reshape(x, [sizes.get(label, 1) for label in wanted])

    def contract(self, a: Node, b: Node, axes: Sequence[int], dtype: str) -> Node:
        """The sum of ``a * b`` over `axes`, which stay with length 1, as a matmul. Both span all of `axes`."""
        shape = common_shape([a.shape, b.shape])
        every = range(len(shape))
        free = [axis for axis in every if axis not in axes]
        if [a.shape[axis] > 1 for axis in free] < [b.shape[axis] > 1 for axis in free]:
            a, b = b, a  # the operand that spans the earlier axes gives the rows, which saves a transpose
        batch = [axis for axis in free if a.shape[axis] > 1 and b.shape[axis] > 1]
        columns = [axis for axis in free if a.shape[axis] == 1 and b.shape[axis] > 1]
        rows = [axis for axis in free if b.shape[axis] == 1 and a.shape[axis] > 1]

        def matrices(x: Node, first: Sequence[int], second: Sequence[int]) -> Node:
            def flat(one: Sequence[int], other: Sequence[int]) -> Node:
                sizes = [[shape[axis] for axis in group] for group in (batch, one, other)]
                arranged = self.arrange(x, every, [*batch, *one, *other])
                return self.reshape(arranged, [*sizes[0], math.prod(sizes[1]), math.prod(sizes[2])])

            if first and second and max(second) < min(first):  # a swap of the last two axes is free in a matmul
                return self.swap_last(flat(second, first))
            return flat(first, second)

        product = self.matmul(matrices(a, rows, axes), matrices(b, axes, columns), dtype)
        labels = [*batch, *rows, *columns]
        return self.arrange(self.reshape(product, [shape[axis] for axis in labels]), labels, every)

    def swap_last(self, x: Node) -> Node:
        """Each matrix of a stack, transposed."""
        rank = len(x.shape)
        return self.transpose(x, [*range(rank - 2), rank - 1, rank - 2])

    def _window(self, x: Node, spans: Iterable[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
        spans = list(spans)
        for (start, count, step), size in zip(spans, x.shape, strict=True):
            if count > 0 and not (step and 0 <= start < size and 0 <= start + (count - 1) * step < size):
                message = f"{count} elements from {start}, in steps of {step}, do not fit an axis of length {size}."
                raise SizeMismatch(message, count, size)
        return tuple(map(tuple, spans))

    def slice(self, x: Node, spans: Iterable[Sequence[int]]) -> Node:
        """The part of `x` with a (start, count, step) on each axis."""
        spans = self._window(x, spans)
        if spans == tuple((0, size, 1) for size in x.shape):
            return x
        shape = [count for _, count, _ in spans]
        if self.unbroadcast(x).op == "scalar":
            return self.broadcast(self.unbroadcast(x), shape)
        return self.add("slice", [x], shape, x.dtype, spans)

    def split(self, x: Node, lengths: Sequence[int], axis: int) -> list[Node]:
        """`x` in consecutive parts along one axis."""
        axis %= len(x.shape)
        return [
            self.slice(x, [(start, length, 1) if each == axis else (0, size, 1) for each, size in enumerate(x.shape)])
            for start, length in zip(itertools.accumulate(lengths, initial=0), lengths)
        ]

    def update(self, x: Node, patch: Node, spans: Iterable[Sequence[int]]) -> Node:
        """`x` with the part at `spans` replaced."""
        spans = self._window(x, spans)
        patch = self.reshape(patch, [count for _, count, _ in spans])
        if spans == tuple((0, size, 1) for size in x.shape):
            return patch
        return self.add("update", [x, patch], x.shape, x.dtype, spans)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        shape = list(parts[0].shape)
        for part in parts:
            for each, (one, other) in enumerate(zip(shape, part.shape, strict=True)):
                if each != axis and one != other:
                    raise SizeMismatch(f"Cannot join {parts[0].shape} and {part.shape} on axis {axis}.", one, other)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return parts[0] if len(parts) == 1 else self.add("concat", parts, shape, parts[0].dtype, axis)

    def gather(self, x: Node, indices: Sequence[Node]) -> Node:
        """``x[indices]``, with one integer tensor for each axis of `x`."""
        shape = common_shape(index.shape for index in indices)
        indices = [self._ranked(self.unbroadcast(index), len(shape)) for index in indices]
        gathered = self.add("gather", [x, *indices], common_shape(index.shape for index in indices), x.dtype)
        return self.broadcast(gathered, shape)

    def copy(self, node: Node, renamed: Mapping[str, str]) -> Node:
        """A node of another model under its own name, reading `renamed` arguments."""
        if any(map(renamed.__contains__, node.args)):
            node = node._replace(args=tuple(renamed.get(arg, arg) for arg in node.args))
        self.nodes[node.name] = node
        return node
