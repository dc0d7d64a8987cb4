"""Complex tensors as two real ones, as far as rotary embeddings use them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.model.importers.pytorch import aten

_ON_EACH_PART = (
    *("alias", "clone", "detach", "_to_copy", "view", "permute", "expand", "squeeze", "unsqueeze"),
    *("slice", "select", "index", "index_select"),
)


@dataclass(frozen=True)
class Complex:
    real: Any
    imag: Any


def call(name: str, x: Any, *args: Any, **options: Any) -> Any:
    """An op that takes or gives a complex tensor."""
    if name in _ON_EACH_PART and isinstance(x, Complex):
        return Complex(*(aten.OTHERS[name](part, *args, **options) for part in (x.real, x.imag)))
    match name, x, args:
        case "view_as_complex", _, _:
            return Complex(x[..., 0], x[..., 1])
        case "view_as_real", _, _:
            return np.stack([x.real, x.imag], -1)
        case "polar", _, (angle,):
            return Complex(x * np.cos(angle), x * np.sin(angle))
        case "mul", Complex(), (Complex() as y,):
            return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
        case ("mul", Complex() as y, (factor,)) | ("mul", factor, (Complex() as y,)) if not isinstance(factor, complex):
            return Complex(y.real * factor, y.imag * factor)
    raise NotImplementedError("of complex tensors, tilekit knows only views and products")
