"""The cube unit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES, itemsize
from tilekit.kernel.expr import Term, ceildiv
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Operand, Primitive, cycles_us, figure


@dataclass(frozen=True)
class Clear(Primitive):
    """Starts an accumulator at zero or at a bias row. It is a flag of the first mmad, so it takes no time."""

    def duration(self, stage: Stage) -> Term:
        return 0

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        writes[0].valid[...] = reads[0].valid if reads else 0


@dataclass(frozen=True)
class Mmad(Primitive):
    """``a @ b``, added to the result if that is also read. Padding along K is multiplied too, so it must be zero."""

    def duration(self, stage: Stage) -> Term:
        a, b = stage.reads[:2]
        block = BLOCK_BYTES // itemsize(a.dtype)
        fractals = ceildiv(a.tile[0], FRACTAL) * ceildiv(b.tile[1], FRACTAL) * ceildiv(a.tile[1], block)
        each = FRACTAL * FRACTAL * block / figure(f"macs_{a.dtype}")
        return cycles_us(figure("mmad_cycles")) + fractals * cycles_us(each)

    def flops(self, stage: Stage) -> Term:
        a, b = stage.reads[:2]
        return 2 * a.tile[0] * a.tile[1] * b.tile[1]

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        a, b, total = reads[0], reads[1], writes[0].valid
        block = BLOCK_BYTES // a.valid.itemsize
        depth = -(-a.valid.shape[1] // block) * block
        exact: Any = np.float64 if total.dtype.kind == "i" else np.float32
        left, right = a.padded[: len(total), :depth].astype(exact), b.padded[:depth, : total.shape[1]].astype(exact)
        if len(reads) == 2:
            total[...] = 0
        total += (left @ right).astype(total.dtype, copy=False)
