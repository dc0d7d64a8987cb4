"""What vector instructions cost."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit.cost.parameters import cycles_us, parameter
from tilekit.hardware.dtypes import BLOCK_BYTES, bits
from tilekit.hardware.isa import REPEAT_BYTES
from tilekit.kernel.expr import Term, ceildiv, log2, product, total
from tilekit.kernel.ir import Instruction, Stage
from tilekit.kernel.primitives.sort import GROUP
from tilekit.lowering.vector_code import SCALAR

# Cycles for each repeat, from the slopes of the mskpp curves of the 910B1. An instruction that is not here takes 1.
_CYCLES = {"exp": 2, "ln": 2, "sqrt": 2, "div": 4, "compare": 2, "select": 2, "gathermask": 14}
_CYCLES |= dict.fromkeys(("whole_reduce_max", "whole_reduce_min", "whole_reduce_sum"), 7)
_NO_FASTER_IN_FLOAT16 = frozenset(("exp", "ln", "sqrt"))
_TWO_OPERANDS = frozenset(("add", "sub", "mul", "max", "min", "and", "or"))
_LATER_ROUNDS = 8 / 7  # of a block reduction: each is an eighth of the one before
_FIRST_PASSES = ("sort32", "rpsort16")
_SORTERS = (*_FIRST_PASSES, "mrgsort", "mrgsort4", "radix_sort")


def vector_us(stage: Stage, code: Sequence[Instruction], passes: Term = 1) -> Term:
    """A call, each instruction's wait for the one before in each pass, and the repeats."""
    rates: dict[Term, list[Term]] = {}  # the cycles that each amount of work takes, so that sums share it
    for instruction in code:
        for amount, cycles in _work(stage, instruction):
            rates.setdefault(amount, []).append(cycles * instruction.count)
    work = total(amount * cycles_us(total(cycles)) for amount, cycles in rates.items())
    if stage.pipe == "SCALAR":
        return work
    issues = total(instruction.count for instruction in code)
    return (
        cycles_us(parameter("vector_call_cycles"))
        + work
        + passes * cycles_us(issues * parameter("vector_issue_cycles"))
    )


def _work(stage: Stage, instruction: Instruction) -> list[tuple[Term, Term]]:
    """Amounts of work that change with the tile, each with its cycles."""
    name, shape = instruction.name, instruction.shape or (1,)
    rows, width = product(shape[:-1]), max(8, *map(bits, instruction.dtype.split(">")))
    if name == SCALAR:
        return [(product(shape), parameter("scalar_element_cycles"))]
    if name in _SORTERS:
        passes: Term = 1
        if name in _FIRST_PASSES:  # groups of 32, then four runs into one at each pass
            passes = 1 + ceildiv(log2(ceildiv(stage.reads[0].upper[-1], GROUP)), 2)
        elif name == "radix_sort":
            passes = width // 8
        each = parameter("radix_cycles" if name == "radix_sort" else "merge_cycles")
        return [(product(shape), each * passes), (rows, parameter("sort_row_cycles") * passes)]
    if instruction.walk == "per row":
        return [(rows, parameter("row_fold_cycles") if "reduce" in name else 1)]
    cycles = _repeat_cycles(name, width)
    if instruction.walk == "by row":
        return [(rows * ceildiv(shape[-1], 8 * REPEAT_BYTES // width), cycles)]
    return [(rows * ceildiv(shape[-1], 8 * BLOCK_BYTES // width), cycles * (BLOCK_BYTES / REPEAT_BYTES))]


def _repeat_cycles(name: str, width: int) -> Term:
    if name.startswith("block_reduce"):
        return parameter("block_reduce_cycles") * _LATER_ROUNDS
    if name in ("gather", "scatter"):
        return parameter("gather_cycles")
    if name == "trans_data_to_5hd":
        return parameter("transpose_cycles")
    if name in _TWO_OPERANDS:
        return parameter("vector_repeat_cycles") * (1 + parameter("bank_conflict"))
    return parameter("vector_repeat_cycles") * (
        _CYCLES.get(name, 1) * (2 if width == 16 and name in _NO_FASTER_IN_FLOAT16 else 1)
    )
