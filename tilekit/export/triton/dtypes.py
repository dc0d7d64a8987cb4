"""Element types in Triton and torch, and conversions that the CPU interpreter gets right too."""

from __future__ import annotations

import math

from tilekit.export.triton.text import number
from tilekit.hardware.dtypes import bits, is_float

UNSUPPORTED = ("float64", "float8_e8m0", "float4_e2m1")
AS_BYTES = ("bool", "float8_e4m3fn", "float8_e5m2")  # kernels get these as int8, which masked loads take everywhere
_SMALLEST, _LARGEST = 2.0**-126, (2 - 2**-23) * 2.0**127  # of float32's normal numbers
_IN_TRITON = {"bool": "int1", "int4": "int8", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}


def in_triton(dtype: str) -> str:
    return f"tl.{_IN_TRITON.get(dtype, dtype)}"


def in_torch(dtype: str) -> str:
    return f"torch.{'int8' if dtype == 'int4' else dtype}"


def literal(value: float, dtype: str) -> str:
    if is_float(dtype) and not _SMALLEST <= abs(value) <= _LARGEST:  # Triton would take it for a float64
        value = value * math.inf if abs(value) > 1 else value * 0.0
    return repr(bool(value)) if dtype == "bool" else number(float(value) if is_float(dtype) else int(value))


def converted(text: str, source: str, target: str) -> str:
    """A block of one dtype as another. The interpreter converts bfloat16 only to and from float32."""
    if in_triton(source) == in_triton(target):
        return text
    if "float32" not in (source, target) and "bfloat16" in (source, target):
        return converted(converted(text, source, "float32"), "float32", target)
    return f"({text}) != 0" if target == "bool" else f"({text}).to({in_triton(target)})"


def filled(shape: tuple[int, ...], value: float, dtype: str) -> str:
    if dtype in ("bfloat16", *AS_BYTES):
        return converted(filled(shape, value, "float32"), "float32", dtype)
    if value == 0:
        return f"tl.zeros({shape}, {in_triton(dtype)})"
    return f"tl.full({shape}, {literal(value, dtype)}, {in_triton(dtype)})"


def from_memory(text: str, dtype: str) -> str:
    if dtype not in AS_BYTES:
        return text
    return f"{text} != 0" if dtype == "bool" else f"{text}.to({in_triton(dtype)}, bitcast=True)"


def to_memory(text: str, dtype: str) -> str:
    return f"({text}).to(tl.int8{', bitcast=True' * (dtype != 'bool')})" if dtype in AS_BYTES else text


def summed(text: str, dtype: str) -> str:
    """A call of ``tl.sum`` or ``tl.cumsum``."""
    return text if is_float(dtype) or bits(dtype) == 64 else f"in_own_width({text})"
