"""Tiling structs: named fields of fixed width, and the bytes that a kernel receives."""

from __future__ import annotations

import copy
import functools
import numbers
import struct
from collections.abc import Iterable
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from tilekit.ascendc.enums import data_type
from tilekit.ascendc.logs import note, warn
from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import INTEGERS, dtype_name
from tilekit.kernel.expr import up

STRUCT_ALIGNMENT = 8
MAX_BYTES = 2**24
MAX_NESTING = 32
_CODES = dict(zip(INTEGERS, "bBhHiIqQ")) | {"float32": "f"}
_RANGES = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}


def fitted(name: str, dtype: str, value: Any) -> int | float:
    """`value` as a field of type `dtype` stores it. A value that C++ would wrap or truncate is refused."""
    if isinstance(value, bool | np.bool_):
        value = int(value)
    if dtype != "float32":
        return whole(f"{name} ({dtype})", value, *_RANGES[dtype])
    if not isinstance(value, numbers.Real):
        raise TilekitError(f"{name} (float32) must be a number, not {value!r:.60}.")
    try:
        return struct.unpack("<f", struct.pack("<f", float(value)))[0]
    except OverflowError as error:
        raise TilekitError(f"{name} (float32) holds magnitudes up to 3.4e38, not {value!r:.60}.") from error


class FixedArray(list[Any]):
    """A list of fixed length that checks every element written to it."""

    def __init__(self, name: str, dtype: str, values: Iterable[Any]) -> None:
        super().__init__(fitted(f"{name}[{index}]", dtype, value) for index, value in enumerate(values))
        self.name, self.dtype = name, dtype

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, slice):
            places, values = range(len(self))[index], FixedArray(self.name, self.dtype, value)
            if len(places) != len(values):
                self._refuse()
            super().__setitem__(index, values)
        elif index in range(-len(self), len(self)):
            super().__setitem__(index, fitted(f"{self.name}[{index}]", self.dtype, value))
        else:
            raise TilekitError(f"{self.name} has {len(self)} elements, so there is no [{index}]. Make it longer.")

    def _refuse(self, *args: Any) -> NoReturn:
        raise TilekitError(f"{self.name} always has {len(self)} elements. Assign to them by index.")

    append = extend = insert = pop = remove = clear = __delitem__ = __iadd__ = __imul__ = _refuse  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedArray, (self.name, self.dtype, list(self))


class Field:
    """One field of a `TilingStruct`.

    Parameters
    ----------
    kind : dtype or TilingStruct subclass
        An integer type of 8 to 64 bits, "float", or another struct.
    count : int, optional
        Makes the field an array of that length.

    Examples
    --------
    >>> from tilekit.ascendc import Field, TilingStruct
    >>> class Padding(TilingStruct):
    ...     mode = Field("uint8")
    ...     widths = Field("uint32", 4)
    >>> Padding.widths.offset
    4
    """

    name = ""
    offset = 0

    def __init__(self, kind: Any, count: int | None = None) -> None:
        self.count = None if count is None else whole("The length of an array field", count, 1, MAX_BYTES)
        self.nested: type[TilingStruct] | None = None
        if isinstance(kind, type) and issubclass(kind, TilingStruct):
            if count is not None:
                raise TilekitError("Tiling data has no arrays of structs. Declare one field for each.")
            self.nested, self.dtype = kind, kind.__name__
            self.alignment, self.size = STRUCT_ALIGNMENT, kind.GetDataSize()
            return
        self.dtype = dtype_name(data_type(kind))
        if self.dtype not in _CODES:
            raise unknown("field type", kind, _CODES)
        self.format = f"<{self.count or 1}{_CODES[self.dtype]}"
        self.alignment, self.size = struct.calcsize(f"<{_CODES[self.dtype]}"), struct.calcsize(self.format)

    def __get__(self, instance: TilingStruct | None, owner: type) -> Any:
        if instance is None:
            return self
        values = vars(instance)
        if self.name not in values:
            values[self.name] = self.unpack(bytes(self.size))
        return values[self.name]

    def __set__(self, instance: TilingStruct, value: Any) -> None:
        name = f"{type(instance).__name__}.{self.name}"
        if self.nested:
            if not isinstance(value, self.nested):
                raise TilekitError(f"{name} holds a {self.dtype}, not {value!r:.60}.")
            stored: Any = copy.deepcopy(value)
        elif self.count is None:
            stored = fitted(name, self.dtype, value)
        elif isinstance(value, Iterable) and len(values := list(value)) == self.count:
            stored = FixedArray(name, self.dtype, values)
        else:
            raise TilekitError(f"{name} takes exactly {self.count} values, not {value!r:.60}. Pad with zeros.")
        vars(instance)[self.name] = stored

    def pack(self, value: Any) -> bytes:
        """The bytes of this field's value."""
        if self.nested:
            return value.to_bytes()
        return struct.pack(self.format, *(value if self.count else [value]))

    def unpack(self, data: bytes) -> Any:
        """The inverse of `pack`."""
        if self.nested:
            return self.nested.from_bytes(data)
        values = struct.unpack(self.format, data)
        return FixedArray(self.name, self.dtype, values) if self.count else values[0]


class TilingStruct:
    """The base of all tiling structs. Subclass it and list `Field` attributes in order.

    Each field is an attribute, and also has the vendor's ``set_<name>`` and ``get_<name>``. Unset fields are 0.

    Examples
    --------
    >>> from tilekit.ascendc import Field, TilingStruct
    >>> class AddTiling(TilingStruct):
    ...     totalLength = Field("uint32")
    ...     tileNum = Field("uint8")
    >>> tiling = AddTiling(totalLength=64)
    >>> tiling.set_tileNum(8)
    >>> tiling.to_bytes().hex(" ")
    '40 00 00 00 08 00 00 00'
    >>> AddTiling.from_bytes(tiling.to_bytes())
    AddTiling(totalLength=64, tileNum=8)
    """

    _fields: ClassVar[dict[str, Field]] = {}
    _size: ClassVar[int] = 0
    _nesting: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        cls._fields = dict(cls._fields)
        end = max((field.offset + field.size for field in cls._fields.values()), default=0)
        for name, declared in list(vars(cls).items()):
            if not isinstance(declared, Field):
                continue
            if name in cls._fields or name in vars(TilingStruct):
                raise TilekitError(f"{cls.__name__} already has something called {name}. Rename the field.")
            field = cls._fields[name] = copy.copy(declared)  # one Field may be written for several names
            field.name, field.offset = name, up(end, field.alignment)
            setattr(cls, name, field)
            end = field.offset + field.size
        cls._size = up(end, STRUCT_ALIGNMENT)
        cls._nesting = 1 + max((field.nested._nesting for field in cls._fields.values() if field.nested), default=0)
        if cls._size > MAX_BYTES or cls._nesting > MAX_NESTING:
            raise TilekitError(
                f"{cls.__name__} has {cls._size:,} bytes nested {cls._nesting} deep, and the limits are "
                f"{MAX_BYTES:,} and {MAX_NESTING}. Pass large tables as tensors."
            )

    def __init__(self, /, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fields:
            raise unknown(f"{type(self).__name__} field", name, self._fields)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        verb, _, field = name.partition("_")
        if verb in ("get", "set") and field in self._fields:
            return functools.partial(getattr if verb == "get" else setattr, self, field)
        raise AttributeError(str(unknown(f"{type(self).__name__} field", name, self._fields)))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(f"{verb}_{name}" for name in self._fields for verb in ("get", "set"))]

    @classmethod
    def GetDataSize(cls) -> int:
        """The size in bytes, padding included."""
        return cls._size

    def SaveToBuffer(self, buffer: bytearray | memoryview, capacity: int) -> None:
        """Write the bytes to the start of `buffer`. Too small a capacity draws a warning and writes nothing."""
        if not isinstance(buffer, bytearray | memoryview) or memoryview(buffer).readonly:
            raise TilekitError(f"SaveToBuffer needs a writable buffer such as raw.GetData(), not {buffer!r:.60}.")
        note(self)
        room = min(whole("capacity", capacity, 0, 2**64), len(buffer))
        if room < self._size:
            warn(f"{type(self).__name__} takes {self._size} bytes and the capacity is {room}, so nothing was saved.")
        else:
            buffer[: self._size] = self.to_bytes()

    def to_bytes(self) -> bytes:
        """The bytes that the kernel receives."""
        data = bytearray(self._size)
        for name, field in self._fields.items():
            data[field.offset : field.offset + field.size] = field.pack(getattr(self, name))
        return bytes(data)

    @classmethod
    def from_bytes(cls, data: Any) -> Self:
        """Read a struct from the start of some bytes, or of a `TilingData`."""
        try:
            view = memoryview(bytes(data) if hasattr(data, "__bytes__") else data).cast("B")
        except TypeError as error:
            raise TilekitError(f"{cls.__name__}.from_bytes takes bytes or a TilingData, not {data!r:.60}.") from error
        if len(view) < cls._size:
            raise TilekitError(
                f"{cls.__name__} takes {cls._size} bytes, and only {len(view)} were given. "
                "Check the struct, and that the tiling function calls SetDataSize."
            )
        made = cls()
        for name, field in cls._fields.items():
            vars(made)[name] = field.unpack(bytes(view[field.offset : field.offset + field.size]))
        return made

    def to_dict(self) -> dict[str, Any]:
        """The fields by name, in order: numbers, lists for arrays and dicts for nested structs."""
        plain = {}
        for name, field in self._fields.items():
            value = getattr(self, name)
            plain[name] = value.to_dict() if field.nested else list(value) if field.count else value
        return plain

    def __bytes__(self) -> bytes:
        return self.to_bytes()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, TilingStruct) and self.to_bytes() == other.to_bytes()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"


def fill(target: TilingStruct, values: dict[str, Any]) -> None:
    """Set every field of `target`, to 0 where `values` has none. If one does not fit, none changes."""
    vars(target).update(type(target)(**values).to_dict())
