"""Naming the bytes that a tiling function saved.

A layout is ``[offset, struct name, size, members]``. A member is ``[name, layout]`` for a nested struct, and else
``[name, offset, kind, width, count]``, with NumPy's letter for the kind and a count of -1 for a scalar.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import Any

Layout = list[Any]
_CODES = {
    **{
        (kind, width): code
        for kind, codes in (("i", "bhiq"), ("u", "BHIQ"))
        for width, code in zip((1, 2, 4, 8), codes)
    },
    ("f", 2): "e",
    ("f", 4): "f",
    ("f", 8): "d",
    ("b", 1): "?",
}


@dataclass
class Saved:
    """What is in the tiling data.

    Attributes
    ----------
    fields : dict
        Numbers, and lists for arrays. A nested struct's are named ``outer.inner``.
    cubes : list of str
        What stands before the field names of each ``TCubeTiling``.
    end : int
        Where the last field ends.
    """

    fields: dict[str, Any] = field(default_factory=dict)
    cubes: list[str] = field(default_factory=list)
    end: int = 0


def decode(layouts: list[Layout], data: bytes) -> Saved:
    """Read `data` as the structs that were saved to it. Of two that overlap, the later one counts."""
    kept: list[Layout] = []
    for layout in layouts:
        start, _, size, _ = layout
        kept = [old for old in kept if old[0] + old[2] <= start or start + size <= old[0]] + [layout]
    saved = Saved()
    for number, layout in enumerate(sorted(kept, key=lambda layout: layout[0])):
        clashes = any(member[0] in saved.fields for member in layout[3])
        _read(layout, 0, f"{number}." if clashes else "", data.ljust(layout[0] + layout[2], b"\0"), saved)
    return saved


def _read(layout: Layout, base: int, prefix: str, data: bytes, saved: Saved) -> None:
    base += layout[0]
    if layout[1].rpartition("::")[2] == "TCubeTiling":
        saved.cubes.append(prefix)
    for name, *member in layout[3]:
        if len(member) == 1:
            _read(member[0], base, f"{prefix}{name}.", data, saved)
            continue
        offset, kind, width, count = member
        if (kind, width) in _CODES:
            values = struct.unpack_from(f"<{abs(count)}{_CODES[kind, width]}", data, base + offset)
            saved.fields[prefix + name] = values[0] if count < 0 else list(values)
            saved.end = max(saved.end, base + offset + width * abs(count))
