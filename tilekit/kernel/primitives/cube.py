"""The cube unit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tilekit.hardware.dtypes import per_block
from tilekit.kernel.expr import Term, up
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Operand, Primitive

MX_BLOCK = 32  # elements of K that share a scale


@dataclass(frozen=True)
class Clear(Primitive):
    """Starts an accumulator at zero or at a bias row. It is a flag of the first mmad, so it takes no time."""

    pipe: ClassVar[str] = "CUBE"

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        writes[0].valid[...] = reads[0].valid if reads else 0


@dataclass(frozen=True)
class Mmad(Primitive):
    """``a @ b``, added to the result if that is also read. Padding along K is multiplied too, so it must be zero.

    In the mode "hf32", operands are first rounded to 10 bits of mantissa. In "mx", two more operands hold the scales.
    """

    mode: str = "plain"

    pipe: ClassVar[str] = "CUBE"

    def flops(self, stage: Stage) -> Term:
        a, b = stage.reads[:2]
        return 2 * a.tile[0] * a.tile[1] * b.tile[1]

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        a, b, total = reads[0], reads[1], writes[0].valid
        used = a.valid.shape[1]
        depth = up(used, per_block(stage.reads[0].dtype))
        exact: Any = np.float32 if total.dtype.kind == "f" else np.float64
        left, right = a.padded[: len(total), :depth].astype(exact), b.padded[:depth, : total.shape[1]].astype(exact)
        if self.mode == "hf32":
            left, right = (((each.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for each in (left, right))
        if self.mode == "mx":
            left[:, :used] *= reads[2].valid.astype(exact).repeat(MX_BLOCK, 1)[:, :used]
            right[:used] *= reads[3].valid.astype(exact).repeat(MX_BLOCK, 0)[:used]
        if stage.reads[-1].memory != "L0C":
            total[...] = 0
        total += (left @ right).astype(total.dtype, copy=False)
