"""Sizes as people write them."""

from __future__ import annotations

import re
from fractions import Fraction

from tilekit.errors import TilekitError, whole

Size = int | str

# Ascend's documents write KB and MB for powers of 1024, so those mean the same here.
_UNITS: dict[str, int | Fraction] = {
    **dict.fromkeys(("", "b", "byte", "bytes"), 1),
    **dict.fromkeys(("bit", "bits"), Fraction(1, 8)),
    **{prefix + end: 1024 ** (power + 1) for power, prefix in enumerate("kmg") for end in ("", "b", "ib")},
}
_SIZE = re.compile(r"(\d{1,3}(?:,\d{3}){1,5}|\d[\d_]{0,20})(\.\d{1,12})?\s*([a-z]*)")


def to_bytes(size: Size, name: str = "A size", low: int = 1) -> int:
    """Bytes, from a number of bytes or text such as ``"64 KiB"`` or ``"3072000 bits"``."""
    if not isinstance(size, str):
        return whole(f"{name} in bytes", size, low, 2**50)
    match = _SIZE.fullmatch(size.strip().lower())
    if not match or match[3] not in _UNITS:
        raise TilekitError(f"{name} cannot be {size!r:.60}. Write bytes, or text such as '64 KiB' or '4096 bits'.")
    exact = Fraction(re.sub("[,_]", "", match[1]) + (match[2] or "")) * _UNITS[match[3]]
    return whole(f"{name} in bytes", -(-exact // 1), low, 2**50)


def size_text(count: float) -> str:
    """A byte count in the largest binary unit that keeps it above 1."""
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.2f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{count:.0f} B"
