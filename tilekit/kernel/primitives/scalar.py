"""The scalar unit. Every later stage on the same core waits for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tilekit.kernel.expr import Term
from tilekit.kernel.primitives.base import Primitive


@dataclass(frozen=True)
class Issue(Primitive):
    """The address arithmetic and flags for one base block, which is less if the tiling is fixed at compile time."""

    constant: Term = 1

    pipe: ClassVar[str] = "SCALAR"


@dataclass(frozen=True)
class ReadTiling(Primitive):
    """Fetching and unpacking a run-time tiling, once on each core."""

    constant: Term = 1

    pipe: ClassVar[str] = "SCALAR"
    skippable: ClassVar[bool] = True
