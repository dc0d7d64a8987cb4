"""The scalar unit. Every later stage on the same core waits for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tilekit.kernel.expr import Term, where
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Primitive, cycles_us, figure


@dataclass(frozen=True)
class Issue(Primitive):
    """The address arithmetic and flags for one base block, which is less if the tiling is fixed at compile time."""

    constant: Term = 1

    def duration(self, stage: Stage) -> Term:
        return cycles_us(figure("issue_cycles") + where(self.constant, 0, figure("runtime_issue_cycles")))


@dataclass(frozen=True)
class ReadTiling(Primitive):
    """Fetching and unpacking a run-time tiling, once on each core."""

    constant: Term = 1

    skippable: ClassVar[bool] = True

    def duration(self, stage: Stage) -> Term:
        return where(self.constant, 0, figure("read_tiling_us"))
