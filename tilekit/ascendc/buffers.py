"""The caller's storage that a tiling function writes to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np

from tilekit.ascendc.enums import GRAPH_FAILED, GRAPH_SUCCESS
from tilekit.ascendc.logs import note, warn
from tilekit.ascendc.structs import FixedArray, TilingStruct
from tilekit.errors import TilekitError, whole

MAX_CAPACITY = 2**28


class TilingData:
    """The buffer that receives a tiling struct's bytes. ``bytes(data)`` gives the first `GetDataSize` of them.

    Examples
    --------
    >>> from tilekit.ascendc import TilingData
    >>> data = TilingData.CreateCap(4096)
    >>> data.Append(b"abc"), data.GetDataSize(), bytes(data)
    (0, 3, b'abc')
    """

    def __init__(self, capacity: int) -> None:
        self._data = bytearray(whole("The capacity", capacity, 0, MAX_CAPACITY))
        self._size = 0
        self._typed: TilingStruct | None = None
        self._flushed = b""

    @classmethod
    def CreateCap(cls, capacity: int) -> Self:
        """A zeroed buffer of size 0."""
        return cls(capacity)

    def get(self) -> Self:
        """Itself, where C++ unwraps a smart pointer."""
        return self

    def GetCapacity(self) -> int:
        """Bytes of room."""
        return len(self._data)

    def GetDataSize(self) -> int:
        """Bytes in use."""
        return self._size

    def SetDataSize(self, size: int) -> None:
        """State the bytes in use. As in the vendor's library, a size above the capacity is stored."""
        self._size = whole("The data size", size, 0, 2**64 - 1)
        if self._size > len(self._data):
            warn(f"A data size of {size} is beyond the capacity of {len(self._data)} bytes. Raise the capacity.")

    def GetData(self) -> memoryview:
        """The whole buffer, writable."""
        if self._typed is not None and self._typed.to_bytes() != self._flushed:
            self._flushed = self._typed.to_bytes()
            self._data[: len(self._flushed)] = self._flushed
        return memoryview(self._data)

    def Append(self, data: bytes | TilingStruct | np.generic | np.ndarray) -> int:
        """Add bytes, a struct or NumPy values with no alignment. If they do not fit, nothing changes."""
        if not isinstance(data, bytes | bytearray | memoryview | TilingStruct | np.generic | np.ndarray):
            raise TilekitError(f"Append needs a value of known width, such as np.uint32(8) or bytes: {data!r:.60}.")
        if isinstance(data, TilingStruct):
            note(data)
        raw = data.tobytes() if isinstance(data, np.generic | np.ndarray) else bytes(data)
        end = self._size + len(raw)
        if end > len(self._data):
            warn(f"Appending {len(raw)} bytes to {self._size} would pass the capacity of {len(self._data)}.")
            return GRAPH_FAILED
        self.GetData()[self._size : end] = raw
        self._size = end
        return GRAPH_SUCCESS

    def view_as(self, kind: type[TilingStruct]) -> TilingStruct:
        """A struct whose later changes show in this buffer, as through a C++ pointer."""
        if self._typed is None or type(self._typed) is not kind:
            self._typed = kind.from_bytes(self.GetData())
            self._flushed = self._typed.to_bytes()
        self._size = kind.GetDataSize()
        return self._typed

    def __bytes__(self) -> bytes:
        return bytes(self.GetData()[: self._size])

    def __repr__(self) -> str:
        return f"<TilingData: {self._size} of {len(self._data)} bytes>"


class ContinuousVector:
    """A list of sizes with a fixed capacity, which receives a tiling function's workspace sizes.

    Examples
    --------
    >>> from tilekit.ascendc import ContinuousVector
    >>> sizes = ContinuousVector.Create(4096)
    >>> sizes.SetSize(1)
    0
    >>> sizes.GetData()[0] = 512
    >>> list(sizes)
    [512]
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = whole("The capacity", capacity, 0, 2**20)
        self._values = FixedArray("The workspace list", "uint64", ())

    @classmethod
    def Create(cls, capacity: int) -> Self:
        """An empty vector with room for `capacity` sizes."""
        return cls(capacity)

    def get(self) -> Self:
        """Itself, where C++ unwraps a smart pointer."""
        return self

    def GetCapacity(self) -> int:
        """How many sizes there is room for."""
        return self._capacity

    def GetSize(self) -> int:
        """How many sizes it holds."""
        return len(self._values)

    def SetSize(self, size: int) -> int:
        """Grow with zeros, or shrink. Beyond the capacity, nothing changes."""
        if whole("The size", size, 0, 2**64 - 1) > self._capacity:
            warn(f"{size} workspace sizes are beyond the vector's capacity of {self._capacity}. Create a larger one.")
            return GRAPH_FAILED
        resized = [*self._values, *[0] * int(size)][: int(size)]
        list.__setitem__(self._values, slice(None), resized)  # in place: earlier GetData results stay live
        return GRAPH_SUCCESS

    def GetData(self) -> list[int]:
        """The sizes, writable."""
        return self._values

    MutableData = GetData

    def __iter__(self) -> Iterator[int]:
        return iter(self._values)

    def __getitem__(self, index: int) -> int:
        return self._values[index]

    def __repr__(self) -> str:
        return f"<ContinuousVector: {list(self._values)}, capacity {self._capacity}>"
