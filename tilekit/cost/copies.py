"""What copies cost."""

from __future__ import annotations

from tilekit.cost.parameters import cycles_us, parameter
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import BLOCK_BYTES, per_block
from tilekit.hardware.isa import REPEAT_BYTES
from tilekit.kernel.expr import Expr, Term, ceildiv, maximum, minimum, product, total, var, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage
from tilekit.lowering.copies import MERGE_BLOCKS, TRANSPOSE_IN_UB, rows_of

# Each GM path has an engine of its own, whose parameters share a prefix.
_GM_ENGINES = {"GM>L1": "l1_read", "GM>UB": "ub_read", "UB>GM": "ub_write", "L0C>GM": "fixpipe"}
_LOCAL_RATES = {"L1>L0A": "l1_l0a", "L1>L0B": "l1_l0b", "L1>BT": "l1_bt", "L0C>UB": "l0c_ub", "UB>L1": "ub_l1"}
_LOCAL_RATES |= {"L0C>L1": "fixpipe"}


def shared_byte_us(stage: Stage) -> Expr:
    """Microseconds that a byte of this stage takes on its share of L2 and HBM. `sharing` supplies it."""
    return var(f"{stage.name}.shared_byte_us")


def miss_share(stage: Stage) -> Expr:
    """The share of this stage's bytes that come from HBM. `sharing` supplies it."""
    return var(f"{stage.name}.miss_share")


def copy_us(kernel: Kernel, stage: Stage) -> tuple[Term, ...]:
    """A transfer occupies its pipe for the longest of these times."""
    return (_local_us(stage),) if stage.gm_view is None else _gm_us(kernel, stage)


def _gm_us(kernel: Kernel, stage: Stage) -> tuple[Term, Term]:
    """What the core's own engine takes, and its bytes' share of L2 and HBM.

    The two do not add up: while one core pays a fixed cost, the others use its share.
    """
    engine, rows, line = _GM_ENGINES[stage.path or ""], rows_of(stage), parameter("line_bytes")
    core_byte_us = cycles_us(1 / parameter(f"{engine}_bpc"))
    stall = parameter(f"{engine}_miss_stall") * miss_share(stage) if engine.endswith("read") else 0
    fixed: Term = parameter(f"{engine}_us")
    if engine == "l1_read":  # with one copy, no later request is queued to hide its wait
        fixed += parameter("l1_read_unqueued_us") * (kernel.buffers[stage.writes[0].name].copies < 2)
    # To merge a block is to read it, change it and store it.
    issued = total(each.count * (3 if each.name == MERGE_BLOCKS else 1) for each in stage.code)
    off_block, off_line = rows.pitch % BLOCK_BYTES > 0, rows.pitch % line > 0
    misaligned = parameter(f"{engine}_misaligned") * where(off_block, 1, off_line * parameter("off_line_share"))
    ragged_us = (line - rows.bytes % line) % line * (parameter(f"{engine}_row_waste") * core_byte_us)
    if engine == "l1_read":
        tiny = minimum(1, maximum(0, 2 - rows.bytes / BLOCK_BYTES))
        ragged_us += tiny * cycles_us(parameter("tiny_row_cycles"))
    issue_us = issued * cycles_us(parameter("copy_issue_cycles"))
    moved = stage.bytes * (1 + rows.apart * misaligned)
    alone_us = fixed + issue_us + moved * core_byte_us * (1 + stall) + rows.count * ragged_us * rows.apart
    return alone_us, moved * shared_byte_us(stage)


def _local_us(stage: Stage) -> Term:
    target, byte_cycles = stage.writes[0], 1 / parameter(f"{_LOCAL_RATES[stage.path or '']}_bpc")
    moved = stage.reads[-1].bytes
    if target.memory in ("L0A", "L0B"):
        block = per_block(target.dtype)
        units = (FRACTAL, block) if target.memory == "L0A" else (block, FRACTAL)
        moved = product(map(ceildiv, target.tile, units)) * (FRACTAL * BLOCK_BYTES)
    if any(each.name == TRANSPOSE_IN_UB for each in stage.code):
        byte_cycles += 2 / parameter("ub_l1_bpc") + parameter("transpose_cycles") / REPEAT_BYTES
    return cycles_us(parameter("local_copy_cycles")) + moved * cycles_us(byte_cycles)
