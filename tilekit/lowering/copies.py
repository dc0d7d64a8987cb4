"""The instructions for a copy, with the detours that an architecture needs."""

from __future__ import annotations

from dataclasses import dataclass

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import BLOCK_BYTES, bits, per_block
from tilekit.hardware.isa import InstructionSet
from tilekit.kernel.expr import Term, ceildiv, equal, maximum, product
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Instruction, Stage, View, bytes_of
from tilekit.kernel.primitives import Copy, Img2col

MERGE_BLOCKS = "merge_blocks"  # the block in which a row ends is read back, merged and stored whole
TRANSPOSE_IN_UB = "transpose_in_ub"  # fractals go from L1 to UB, are transposed there, and come back
_LONGEST_PITCH = 65_535  # elements; an ND-to-NZ copy holds its pitch in 16 bits, and beyond that goes row by row
_IMG2COL_LIMITS = {"stride": 63, "dilation": 255, "window": 255}


@dataclass(frozen=True)
class Rows:
    """How a copy's end in GM is cut up. Only `count` and `bytes` change from trip to trip."""

    count: Term
    bytes: Term
    pitch: Term  # bytes from one row's start to the next one's
    apart: Term  # 1 if the rows are moved as separate pieces, and 0 if as one run
    strided: Term  # 1 if they are apart, and do not lie end to end in GM


def rows_of(stage: Stage) -> Rows:
    """The rows that a copy to or from GM moves."""
    view, ends = stage.gm_view, (stage.reads[-1], stage.writes[0])
    assert view is not None
    outer_step = view.step[-2] if len(view.step) > 1 else 1
    pitch = bytes_of(view.shape[-1] * outer_step, view.dtype)
    # Whole rows are one run to UB if they end on a block or are packed there. The cube's side reorders every row.
    joined = 1 if any(end.layout == "packed" for end in ends) else equal(pitch % BLOCK_BYTES, 0)
    neighbours = any(end.memory == "UB" for end in ends) and outer_step == 1 and not view.indirect
    one_run = equal(view.upper[-1], view.shape[-1]) * joined * int(neighbours)
    apart = 0 if view.layout == "NZ" else (product(view.upper[:-1]) > 1) * (1 - one_run)
    gaps = 1 if outer_step > 1 or view.indirect else view.upper[-1] < view.shape[-1]
    return Rows(product(view.size[:-1]), bytes_of(view.size[-1], view.dtype), pitch, apart, apart * gaps)


def copy_code(kernel: Kernel, stage: Stage, isa: InstructionSet) -> tuple[Instruction, ...]:
    """The instructions of a stage that transfers a tile."""
    source, target, path, primitive = stage.reads[-1], stage.writes[0], stage.path or "", stage.primitive
    scaled = isinstance(primitive, Copy) and source.memory == "L0C" and len(stage.reads) > 1
    if not isa.converts(path, source.dtype, target.dtype, scaled):
        lacked = f"copy on {path} that turns {source.dtype} into {target.dtype}{' with a scale' * scaled}"
        if source.memory != "L0C" and target.memory != "BT":
            raise TilekitError(f"Stage {stage.name!r} needs a {lacked}, and there is none. Use vector().")
        raise isa.refusal(
            lacked, lambda other: other.converts(path, source.dtype, target.dtype, scaled), "Use vector()."
        )
    if isinstance(primitive, Copy) and primitive.accumulate != 0 and not isa.adds(path, target.dtype):
        raise isa.refusal(f"atomic add of {target.dtype} on {path}", lambda other: other.adds(path, target.dtype))
    if isinstance(primitive, Img2col):
        return (_img2col(primitive, path, source, isa),)
    if target.memory in ("L0A", "L0B"):
        return _into_l0(path, source.dtype, (target.memory == "L0A") == source.transposed, isa)
    if source.memory == "L0C" or target.memory == "BT":
        kind = next(kind for own, kind in isa.transfers if own == path)
        count = _instructions(stage, 0) if stage.gm_view else 1
        return (
            Instruction(
                kind, source.dtype if source.dtype == target.dtype else f"{source.dtype}>{target.dtype}", count=count
            ),
        )
    if stage.gm_view is None:
        return (_first_of(isa, path, ("nd2nz", "plain"), source.dtype),)
    return _through_gm(kernel, stage, isa)


def _first_of(isa: InstructionSet, path: str, kinds: tuple[str, ...], dtype: str, count: Term = 1) -> Instruction:
    """The first of these kinds of copy that the chip has. A copy moves bits, so another type's words may carry them."""
    for kind in kinds:
        for word in (dtype, f"uint{max(8, bits(dtype))}", "uint32", "uint16")[: 2 if "L0" in path else 4]:
            if isa.carries(path, kind, word) and (word != "uint32" or bits(dtype) >= 32):
                return Instruction(kind, word, count=count)
    raise isa.refusal(f"copy of {dtype} on {path}", lambda other: any(other.carries(path, k, dtype) for k in kinds))


def _instructions(stage: Stage, row_by_row: Term) -> Term:
    """One instruction takes one matrix with a stride, unless its rows must go one by one."""
    rows, view = rows_of(stage), stage.gm_view
    assert view is not None
    single = rows.apart * row_by_row
    return single * rows.count + (1 - single) * (product(view.size[:-2]) * rows.apart + (1 - rows.apart))


def _through_gm(kernel: Kernel, stage: Stage, isa: InstructionSet) -> tuple[Instruction, ...]:
    view, path, rows = stage.gm_view, stage.path or "", rows_of(stage)
    assert view is not None
    reorders = stage.writes[0].memory == "L1" and view.layout == "ND" and len(view.axes) > 1
    first = _first_of(isa, path, ("nd2nz", "plain") if reorders else ("unaligned", "plain"), view.dtype)
    off_block = rows.pitch % BLOCK_BYTES > 0
    # A plain copy counts its gaps in blocks.
    row_by_row = {"nd2nz": view.shape[-1] > _LONGEST_PITCH, "plain": off_block}.get(first.name, 0)
    count = _instructions(stage, 1 if view.indirect else row_by_row)
    if first.name == "plain" and reorders:  # with no ND-to-NZ copy, each column of fractals is a strided one
        count = count * ceildiv(view.size[-1], per_block(view.dtype))
    if (page := getattr(kernel.tensors.get(view.name), "page", 0)) != 0:
        count = ceildiv(view.size[-2], page)
    code = [Instruction(first.name, first.dtype, count=count)]
    if first.name == "plain" and view in stage.writes and view.layout == "ND" and view.name in kernel.tensors:
        ragged = maximum(off_block, bytes_of(view.upper[-1], view.dtype) % BLOCK_BYTES > 0)
        code.append(Instruction(MERGE_BLOCKS, view.dtype, count=(rows.count * rows.apart + (1 - rows.apart)) * ragged))
    return tuple(code)


def _into_l0(path: str, dtype: str, transposes: bool, isa: InstructionSet) -> tuple[Instruction, ...]:
    plain = _first_of(isa, path, ("load2d_v2", "load2d"), dtype)
    if not transposes or plain.name == "load2d_v2" or bits(dtype) == 16:
        return (plain,)
    if isa.carries(path, "transpose", dtype):
        return (Instruction("transpose", dtype),)
    return Instruction(TRANSPOSE_IN_UB, dtype), plain


def _img2col(primitive: Img2col, path: str, patch: View, isa: InstructionSet) -> Instruction:
    for name, limit in _IMG2COL_LIMITS.items():
        if max(getattr(primitive, name)) > limit:
            raise isa.refusal(f"img2col with a {name} above {limit}", lambda other: False, f"Use a smaller {name}.")
    one_window = (
        tuple(patch.upper[axis] for axis in patch.axes[-2:]) == primitive.window
    )  # filters, which need no unfolding
    return _first_of(
        isa, path, ("img2col_v2", "img2col_v1", *["load2d"] * (one_window and path == "L1>L0B")), patch.dtype
    )
