"""A context as the 64-bit words that ``include/tilekit/serve.h`` reads."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from tilekit.ascendc.context import Tensor, TilingContext


def words(*numbers: int) -> bytes:
    """Numbers, with no count before them."""
    return struct.pack(f"<{len(numbers)}q", *numbers)


def counted(numbers: Sequence[int]) -> bytes:
    """A list of numbers."""
    return words(len(numbers), *numbers)


def block(data: bytes) -> bytes:
    """A run of bytes."""
    return words(len(data)) + data


def node(op_type: str, context: TilingContext, platform: int, outputs: Sequence[Tensor], attrs: Sequence[Any]) -> bytes:
    """The part that tiling and inference share. `platform` is 0 for none, and else differs between chips."""
    parts = [block(op_type.encode()), block(context.name.encode()), words(platform), counted(context.instances)]
    for tensors in (context.inputs, outputs):
        parts += [words(len(tensors)), *(_tensor(tensor) for tensor in tensors if tensor is not None)]
    return b"".join([*parts, words(len(attrs)), *map(_attribute, attrs)])


def attribute_kinds(attrs: Sequence[Any], declared: int) -> bytes:
    """An ``AttrKind`` of ``attrs.h`` for each. The first `declared` have the types of an ``OpDef``."""
    letters = []
    for position, value in enumerate(attrs):
        kinds = set(map(type, _leaves(value)))
        integer = "i" if position < declared else "n"
        letters.append(
            next(
                (letter for kind, letter in ((str, "s"), (float, "f"), (int, integer), (bool, "b")) if kind in kinds),
                "?",
            )
        )
    return "".join(letters).encode()


def _leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list) else [value]


def _tensor(tensor: Tensor) -> bytes:
    origin, storage = tensor.GetOriginShape().GetDims(), tensor.GetStorageShape().GetDims()
    kinds = tensor.dtype, tensor.origin_format, tensor.storage_format
    values = b"" if tensor.values is None else tensor.values.tobytes()
    return words(*kinds, len(origin), *origin, len(storage), *storage, len(values)) + values


def _attribute(value: Any) -> bytes:
    """How deep its lists go, and then its rows."""
    if value is None:
        return words(-1)
    if not isinstance(value, list):
        return words(0) + block(_packed([value]))
    if value and all(isinstance(row, list) for row in value):
        return words(2, len(value)) + b"".join(words(len(row)) + block(_packed(row)) for row in value)
    return words(1, len(value)) + block(_packed(value))


def _packed(values: list[Any]) -> bytes:
    kinds = set(map(type, values))
    if not kinds <= {bool, int, float}:
        return b"".join(str(value).encode() + b"\0" for value in values)
    return struct.pack(f"<{len(values)}{'f' if float in kinds else 'q' if int in kinds else '?'}", *values)
