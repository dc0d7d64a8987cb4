"""Element types, under NumPy's names and the field's."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilekit.errors import unknown

FLOATS = ("float16", "bfloat16", "float32")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
_SIZES = {name: np.dtype(name).itemsize for name in ("float16", "float32", "float64", "bool", *INTEGERS)}
_SIZES["bfloat16"] = 2
_ALIASES = {
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("bf16",), "bfloat16"),
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),  # as on Ascend, not as in NumPy
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **{f"{short}{bits}": f"{long}{bits}" for short, long in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)},
}


def dtype_name(dtype: Any) -> str:
    """NumPy's name for a dtype given as a name in any usual spelling, a NumPy type or an enum member."""
    text = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    key = str(text).strip().lower().removeprefix("torch.").removeprefix("dt_").removesuffix("_t")
    key = _ALIASES.get(key, key)
    if key not in _SIZES:
        raise unknown("dtype", dtype, _SIZES)
    return key


def numpy_dtype(name: str) -> np.dtype:
    """The NumPy dtype for a name that `dtype_name` returned."""
    if name == "bfloat16":
        import ml_dtypes  # it takes longer to import than all the rest

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def itemsize(name: str) -> int:
    """Bytes per element."""
    return _SIZES[name]


def widened(name: str) -> str:
    """The type that arithmetic on `name` runs in: narrow floats compute in float32."""
    return "float32" if name in FLOATS else name
