"""Moving a tile from one memory to another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES, itemsize
from tilekit.kernel.expr import Expr, Term, ceildiv, equal, maximum, product, var, where
from tilekit.kernel.ir import Stage, View
from tilekit.kernel.primitives.base import Operand, Primitive, cycles_us, figure

# Each GM path has an engine of its own, whose figures share a prefix.
_GM_ENGINES = {"GM>L1": "l1_read", "GM>UB": "ub_read", "UB>GM": "ub_write", "L0C>GM": "fixpipe"}
_LOCAL_RATES = {"L1>L0A": "l1_l0a", "L1>L0B": "l1_l0b", "L1>BT": "l1_bt", "L0C>UB": "l0c_ub", "UB>L1": "ub_l1"}
_SHORTEST_PIECE = 128  # bytes; GM traffic is cut into pieces no smaller
_LONGEST_PITCH = 65_535  # elements; an ND-to-NZ copy holds its pitch in 16 bits, and beyond that goes row by row


def shared_byte_us(stage: Stage) -> Expr:
    """Microseconds that a byte of this stage takes on its share of L2 and HBM. The simulator supplies it."""
    return var(f"{stage.name}.shared_byte_us")


def miss_share(stage: Stage) -> Expr:
    """The share of this stage's bytes that come from HBM. The simulator supplies it."""
    return var(f"{stage.name}.miss_share")


def gm_duration(stage: Stage, view: View) -> Term:
    """A fixed cost, the bytes at the slower of the core's and the shared rate, and a cost for ragged rows."""
    engine, size, line = _GM_ENGINES[stage.path or ""], itemsize(view.dtype), figure("line_bytes")
    core_byte_us = cycles_us(1 / figure(f"{engine}_bpc"))
    stall = figure(f"{engine}_miss_stall") * miss_share(stage) if engine.endswith("read") else 0
    byte_us = maximum(core_byte_us * (1 + stall), shared_byte_us(stage))
    fixed = figure(f"{engine}_us")
    if view.layout == "NZ":  # already in the cube's order, so it moves in long aligned runs
        return fixed + stage.bytes * byte_us
    rows, row, pitch = product(view.size[:-1]), view.size[-1] * size, view.shape[-1] * size
    several_rows = product(view.most[:-1]) > 1
    off_block, off_line = pitch % BLOCK_BYTES > 0, pitch % line > 0
    # Whole rows that end on a block are one long run to UB; the cube's side reorders every row.
    one_run = equal(view.most[-1], view.shape[-1]) * (1 - off_block) if engine.startswith("ub") else 0
    by_row = several_rows * (1 - one_run)
    misaligned = by_row * figure(f"{engine}_misaligned") * where(off_block, 1, off_line * figure("off_line_share"))
    ragged_us = (line - row % line) % line * (figure(f"{engine}_row_waste") * core_byte_us)
    if engine == "l1_read":
        ragged_us += maximum(_SHORTEST_PIECE - row, 0) * cycles_us(figure("tiny_row_cycles") / _SHORTEST_PIECE)
        ragged_us += (view.shape[-1] > _LONGEST_PITCH) * cycles_us(figure("long_pitch_row_cycles"))
    return fixed + stage.bytes * (byte_us * (1 + misaligned)) + rows * ragged_us * by_row


@dataclass(frozen=True)
class Copy(Primitive):
    """A copy along one of the chip's paths. Leaving L0C it also rounds to the destination's type."""

    transpose: bool = False
    accumulate: bool = False
    clear_padding: bool = True
    bypass_l2: Term = 0
    unit_flag: Term = 0

    transfers: ClassVar[bool] = True
    skippable: ClassVar[bool] = True

    def duration(self, stage: Stage) -> Term:
        if stage.gm_view is not None:
            return gm_duration(stage, stage.gm_view)
        target = stage.writes[0]
        if target.memory in ("L0A", "L0B"):
            block = BLOCK_BYTES // itemsize(target.dtype)
            units = (FRACTAL, block) if target.memory == "L0A" else (block, FRACTAL)
            moved = product(map(ceildiv, target.tile, units)) * (FRACTAL * BLOCK_BYTES)
        else:
            moved = stage.reads[0].bytes
        rate = figure(f"{_LOCAL_RATES[stage.path or '']}_bpc")
        return cycles_us(figure("local_copy_cycles")) + moved * cycles_us(1 / rate)

    def unqueued(self, stage: Stage) -> Term:
        return figure("l1_read_unqueued_us") if stage.path == "GM>L1" else 0

    def latency(self, stage: Stage) -> Term:
        return 0 if stage.gm_view is None else figure("gm_latency_us")

    def hold(self, stage: Stage, duration: Term) -> Term:
        # With the unit flag the cube refills each block of L0C as soon as FixPipe has drained it.
        return duration * (1 - self.unit_flag)

    def accumulates(self) -> bool:
        return self.accumulate

    def bypasses_l2(self) -> Term:
        return self.bypass_l2

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        (valid, padded), target = reads[0], writes[0]
        if stage.path in ("L1>L0A", "L1>L0B"):  # whole fractals move, with whatever their padding holds
            padded = padded.T if self.transpose else padded
            rows, cols = min(len(padded), len(target.padded)), min(padded.shape[1], target.padded.shape[1])
            target.padded[:rows, :cols] = padded[:rows, :cols]
        elif self.accumulate:
            target.valid[...] += valid.astype(target.valid.dtype)
        else:
            if self.clear_padding and stage.writes[0].memory == "L1" and target.padded.shape != target.valid.shape:
                target.padded[...] = 0
            target.valid[...] = valid
