"""The stand-in for an array during a trace: operators, dtypes and indexing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import dtype_name, numpy_dtype, widened
from tilekit.kernel.formula import convert
from tilekit.model.builder import Builder, common_shape
from tilekit.model.meaning import ELEMENTWISE
from tilekit.model.node import Node, Shape, is_float

_ON_BOOLEANS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}


def as_dtype(dtype: Any) -> str:
    """The name of a dtype as NumPy code means it, in which ``float`` is float64."""
    return dtype_name(np.dtype(dtype) if dtype in (float, int, "float", "int") else dtype)


def promoted(values: Sequence[Any]) -> str:
    """The dtype that `values` are computed in: NumPy's, except that untraced float64 data does not widen a float.

    Otherwise ``x / np.sqrt(64)`` would turn a whole model into float64, which no AI Core has.
    """
    traced = [each.node.dtype for each in values if isinstance(each, Traced)]
    arrays = [np.asarray(each) for each in values if not isinstance(each, Traced)]
    types = traced + [dtype_name(each.dtype) for each in arrays if each.ndim]
    if any(map(is_float, traced)) and "float64" not in traced:
        types = ["float32" if each == "float64" else each for each in types]
    elif not any(map(is_float, types)):  # a mask times np.float32(1) is float32, and not Python's float
        types += [dtype_name(each.dtype) for each in arrays if is_float(each.dtype.name)]
    numbers = [each.item() for each in arrays if not each.ndim]
    result = dtype_name(np.result_type(*("float16" if each == "bfloat16" else each for each in types), *numbers))
    if "bfloat16" in types and result == "float16":
        return "float32" if "float16" in types else "bfloat16"
    return result


def _weight(builder: Builder, array: np.ndarray, dtype: str) -> Node:
    """An array that is used twice is one weight, unless it was changed in between."""
    repeats = array.size > 1 and not any(array.strides)  # then it is converted without being written out
    values = np.broadcast_to(convert(array.flat[0] if repeats else array, dtype), array.shape)
    place = array.ctypes.data, array.shape, array.strides, dtype
    _, earlier = builder.remembered.get(place, (None, None))
    if earlier is None or not (repeats or np.array_equal(builder.weights[earlier.name], values)):
        builder.remembered[place] = array, builder.weight(values)  # held, so that no other array gets its address
    return builder.remembered[place][1]


class Traced(NDArrayOperatorsMixin):
    """An array with a shape, a dtype and no values. Whatever is done to it adds nodes to `builder`."""

    def __init__(self, builder: Builder, node: Node, base: Traced | None = None) -> None:
        self.builder = builder
        self._node = node
        # NumPy's views share memory. These do not, so a write through one is refused when it would show in another.
        self._writes: list[int] = base._writes if base is not None else [0]
        self._writes_seen = self._writes[0]

    @property
    def node(self) -> Node:
        if self._writes_seen != self._writes[0]:
            raise TilekitError(
                "This array shares memory with one that was changed in place, which a trace cannot follow. "
                "Assign to the whole array, as in x[i] = ..., or .copy() the view first."
            )
        return self._node

    def _overwrite(self, node: Node) -> None:
        self._writes[0] += 1
        self._node, self._writes_seen = node, self._writes[0]

    @classmethod
    def lift(cls, builder: Builder, value: Any, dtype: str | None = None) -> Self:
        """`value` as a traced array, in `dtype` if one is given."""
        if isinstance(value, Traced):
            if value.builder is not builder:
                raise TilekitError("An array from another trace was used in this one. Pass it in as an input.")
            return cls(builder, builder.cast(value.node, dtype or value.node.dtype))
        array = np.asarray(value)
        if array.size == 1:
            return cls(builder, builder.weight(convert(array, dtype) if dtype else array))
        stays_narrow = array.dtype.name in ("float16", "bfloat16", "int8")
        weight = _weight(builder, array, dtype if dtype and not stays_narrow else dtype_name(array.dtype))
        return cls(builder, builder.cast(weight, dtype or weight.dtype))

    def like(self, node: Node) -> Self:
        """A new array of the same trace."""
        self.builder.statement += 1
        return type(self)(self.builder, node)

    def view(self, node: Node) -> Self:
        """An array that NumPy would keep in this one's memory."""
        return type(self)(self.builder, node, self)

    def nodes(self, values: Sequence[Any], dtype: str | None = None) -> list[Node]:
        """The nodes of `values`, in one dtype."""
        dtype = dtype or promoted(values)
        return [self.lift(self.builder, each, dtype).node for each in values]

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self._node.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._node.size

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self._node.dtype}{list(self.shape)}>"

    def _has_no_values(self, *args: Any, **options: Any) -> NoReturn:
        raise TilekitError(
            "A traced array has no values, so it cannot steer an `if` or become a number or a NumPy array. "
            "Use np.where for a choice, np.stack for a list, .astype for np.asarray, and pass a table that it "
            "indexes as an input."
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = item = tolist = _has_no_values

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        return self.like(self.builder.cast(self.node, as_dtype(dtype)))

    def elementwise(self, name: str, values: Sequence[Any], dtype: Any = None) -> Self:
        """The ufunc called `name`, on `values`."""
        if name == "expit":
            return 1 / (1 + np.exp(-values[0]))
        if name not in ELEMENTWISE:
            raise TilekitError(f"Cannot trace the ufunc {name}. Write it with other NumPy functions.")
        if name == "power" and np.isscalar(values[1]) and values[1] == 2:
            name, values = "square", [self.lift(self.builder, values[0], promoted(values))]
        common = promoted(values) if dtype is None else as_dtype(dtype)
        name = _ON_BOOLEANS.get(name, name) if common == "bool" else name
        with np.errstate(all="ignore"):
            result = dtype_name(ELEMENTWISE[name](*(np.ones(1, widened(common)) for _ in values)).dtype)
        if is_float(result):
            common = result = common if is_float(common) else result
        return self.like(self.builder.map(name, self.nodes(values, common), result))

    def _parts(self, key: Any) -> list[Any]:
        """The entries of an index, with slices for the axes that it leaves out."""
        parts = list(key) if isinstance(key, tuple) else [key]
        used = sum(part is not None and part is not Ellipsis for part in parts)
        dots = [position for position, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
        if used > self.ndim or len(dots) > 1:
            raise TilekitError(f"The index {key!r:.80} does not fit an array of shape {self.shape}.")
        parts[dots[0] : dots[0] + 1] = [slice(None)] * (self.ndim - used)
        return parts

    def _spans(self, parts: Sequence[Any]) -> tuple[list[tuple[int, int, int]], list[int]]:
        """The window that numbers and slices select, and the shape of the result."""
        spans, shape, sizes = [], [], iter(self.shape)
        for part in parts:
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                picked = range(next(sizes))[part]
                spans.append((picked.start, len(picked), picked.step))
                shape.append(len(picked))
            else:
                size = next(sizes)
                if not -size <= part < size:
                    raise TilekitError(f"The index {part} is outside an axis of length {size}.")
                spans.append((int(part) % size, 1, 1))
        return spans, shape

    def __getitem__(self, key: Any) -> Self:
        parts = self._parts(key)
        if all(map(_is_basic, parts)):
            spans, shape = self._spans(parts)
            return self.view(self.builder.reshape(self.builder.slice(self.node, spans), shape))
        fancy = [axis for axis, part in enumerate(parts) if part is not None and not isinstance(part, slice)]
        x = self[tuple(slice(None) if axis in fancy else part for axis, part in enumerate(parts))]
        picks = {axis: self.lift(self.builder, parts[axis]).node for axis in fancy}
        if any("int" not in pick.dtype for pick in picks.values()):
            raise TilekitError("A traced array takes integer indices only. For a mask, use np.where.")
        picked = common_shape(pick.shape for pick in picks.values())
        plain = [axis for axis in range(x.ndim) if axis not in fancy]
        first = fancy[0] if fancy[-1] - fancy[0] < len(fancy) else 0  # NumPy's rule for where the picked axes go
        rank = len(plain) + len(picked)
        indices = {
            axis: self.builder.reshape(pick, pick.shape + (1,) * (len(plain) - first)) for axis, pick in picks.items()
        }
        for number, axis in enumerate(plain):
            indices[axis] = self.builder.iota(x.shape[axis], number + len(picked) * (number >= first), rank)
        shape = [x.shape[axis] for axis in plain]
        shape[first:first] = picked
        gathered = self.builder.gather(x.node, [indices[axis] for axis in range(x.ndim)])
        return self.like(self.builder.broadcast(gathered, shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = self._parts(key)
        (patch,) = self.nodes([value], self._node.dtype)
        if all(map(_is_basic, parts)):
            spans, shape = self._spans(parts)
            # `x[i] += y` has written through the view x[i], and now stores that view back.
            stores_view = isinstance(value, Traced) and value._writes is self._writes
            node = self._node if stores_view and self._writes[0] == self._writes_seen + 1 else self.node
            self._overwrite(self.builder.update(node, self.builder.broadcast(patch, shape), spans))
        elif getattr(key, "dtype", None) == np.bool_ and math.prod(patch.shape) == 1:
            mask = self.lift(self.builder, key).node
            mask = self.builder.reshape(mask, mask.shape + (1,) * (self.ndim - len(mask.shape)))
            self._overwrite(self.builder.map("where", [mask, patch, self.node]))
        else:
            raise TilekitError("A trace can assign to numbers and slices, or one value to a mask. Use np.where.")


def _is_basic(part: Any) -> bool:
    return part is None or (isinstance(part, slice | int | np.integer) and not isinstance(part, bool))
