"""Shapes, as tiling functions see them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tilekit.errors import TilekitError, whole

MAX_DIMS = 25  # the vendor's limit
INT64 = (-(2**63), 2**63 - 1)


class Shape:
    """The extents of a tensor: ``ge::Shape`` and ``gert::Shape`` in one. A plain sequence serves as well.

    Examples
    --------
    >>> from tilekit.ascendc import Shape
    >>> shape = Shape([2, 32])
    >>> shape.GetDimNum(), shape.GetDim(1), shape.GetShapeSize()
    (2, 32, 64)
    """

    def __init__(self, dims: Iterable[int] = ()) -> None:
        if isinstance(dims, str | bytes) or not isinstance(dims, Iterable):
            raise TilekitError(f"A shape is a sequence of extents such as [2, 32], not {dims!r:.60}.")
        self._dims = tuple(whole("An extent", dim, *INT64) for _, dim in zip(range(MAX_DIMS + 1), dims))
        if len(self._dims) > MAX_DIMS:
            raise TilekitError(f"A shape has at most {MAX_DIMS} axes. Merge some of them.")

    def GetDimNum(self) -> int:
        """The number of axes."""
        return len(self._dims)

    def GetDim(self, index: int) -> int:
        """The extent of one axis."""
        if index not in range(len(self._dims)):
            raise TilekitError(f"{self!r} has no axis {index!r:.30}. Axes count from 0 to GetDimNum() - 1.")
        return self._dims[index]

    def GetDims(self) -> list[int]:
        """All the extents."""
        return list(self._dims)

    def GetShapeSize(self) -> int:
        """The number of elements."""
        return math.prod(self._dims)

    def __getitem__(self, index: int) -> int:
        return self._dims[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self._dims)

    def __len__(self) -> int:
        return len(self._dims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape | tuple | list) and self._dims == tuple(other)

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"Shape({list(self._dims)})"


class StorageShape:
    """A tensor's shape as the model sees it and as it is stored. The second defaults to the first.

    Examples
    --------
    >>> from tilekit.ascendc import StorageShape
    >>> StorageShape([2, 32], [2, 32]).GetStorageShape()
    Shape([2, 32])
    """

    def __init__(self, origin: Iterable[int], storage: Iterable[int] | None = None) -> None:
        self._origin = Shape(origin)
        self._storage = self._origin if storage is None else Shape(storage)

    def GetOriginShape(self) -> Shape:
        """The shape in the model."""
        return self._origin

    def GetStorageShape(self) -> Shape:
        """The shape in memory."""
        return self._storage

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageShape) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._origin, self._storage))

    def __repr__(self) -> str:
        return f"StorageShape({list(self._origin)}, {list(self._storage)})"


def storage_shape(shape: StorageShape | Iterable) -> StorageShape:
    """A `StorageShape`, from itself, one shape, or a pair of shapes."""
    if isinstance(shape, StorageShape):
        return shape
    if isinstance(shape, list | tuple) and len(shape) == 2 and all(isinstance(each, Iterable) for each in shape):
        return StorageShape(*shape)
    return StorageShape(shape)
