"""Element types, under NumPy's names and the field's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilekit.errors import unknown

BLOCK_BYTES = 32  # every on-chip row and address is a multiple of this
FLOATS = ("float16", "bfloat16", "float32")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
_NUMPY_BITS = {name: 8 * np.dtype(name).itemsize for name in ("float16", "float32", "float64", "bool", *INTEGERS)}
_BITS = _NUMPY_BITS | {
    "bfloat16": 16,
    **dict.fromkeys(("float8_e4m3fn", "float8_e5m2", "float8_e8m0"), 8),
    **dict.fromkeys(("int4", "float4_e2m1"), 4),
}
_IN_ML_DTYPES = {"float8_e8m0": "float8_e8m0fnu", "float4_e2m1": "float4_e2m1fn"}
_ALIASES = {
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("bf16",), "bfloat16"),
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),  # as on Ascend, not as in NumPy
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp8", "fp8_e4m3fn", "float8_e4m3"), "float8_e4m3fn"),
    "fp8_e5m2": "float8_e5m2",
    "fp4": "float4_e2m1",
    **{theirs: ours for ours, theirs in _IN_ML_DTYPES.items()},
    **{f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype given as a name in any usual spelling, a NumPy type or an enum member."""
    text = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    key = str(text).strip().lower().removeprefix("torch.").removeprefix("dt_").removesuffix("_t")
    key = _ALIASES.get(key, key)
    if key not in _BITS:
        raise unknown("dtype", dtype, _BITS)
    return key


def numpy_dtype(name: str) -> np.dtype:
    """The NumPy dtype for a name that `dtype_name` returned. NumPy keeps a 4-bit value in a byte of its own."""
    if name in _NUMPY_BITS:
        return np.dtype(name)
    import ml_dtypes  # it takes longer to import than all the rest

    return np.dtype(getattr(ml_dtypes, _IN_ML_DTYPES.get(name, name)))


def stand_in(name: str) -> np.dtype:
    """One of NumPy's own types that promotes alike, which spares a solve the import of ml_dtypes."""
    return np.dtype("float16" if is_float(name) and bits(name) <= 16 else "int8" if name == "int4" else name)


def bits(name: str) -> int:
    """The width of one element on the chip."""
    return _BITS[name]


def itemsize(name: str) -> int:
    """Bytes per element, and 1 for a 4-bit type. Sizes on the chip come from `bits`."""
    return max(1, _BITS[name] // 8)


def per_block(name: str) -> int:
    """The elements in one 32-byte block."""
    return 8 * BLOCK_BYTES // _BITS[name]


def is_float(name: str) -> bool:
    return "float" in name


def widened(name: str) -> str:
    """The type that arithmetic on `name` runs in: narrow floats compute in float32."""
    return "float32" if is_float(name) and name != "float64" else name
