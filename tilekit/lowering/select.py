"""Instruction selection: each stage gets the chip's instructions for it, and the temporary space that they need."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import bits, itemsize
from tilekit.hardware.isa import InstructionSet
from tilekit.kernel import scratch
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.draft import MAX_VALUE, option
from tilekit.kernel.expr import Expr, Term, ceildiv, maximum, minimum, product, up, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Instruction, Key, Rule, Stage
from tilekit.kernel.primitives import Band, Merge, Mmad, Relayout, Sort, Vector
from tilekit.kernel.primitives.sort import GROUP
from tilekit.kernel.transforms import Passes, SpaceRule
from tilekit.lowering.copies import copy_code
from tilekit.lowering.formulas import LoweredFormula
from tilekit.lowering.vector_code import Assembler

TMP_BYTES = var("tmp_bytes")
_ROWS_IN_TMP = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 2**16)
_SORTED_BITS = 16  # of an integer key, in one stable pass through a sorter of floats


class Need(NamedTuple):
    """A stage's claim on the space that ``tmp_bytes`` sets."""

    row: Term
    least: Term
    greatest: Term


def select(kernel: Kernel, isa: InstructionSet, passes: list[Passes]) -> Kernel:
    """The kernel with every stage's code, its temporaries as buffers, and the instructions' limits as rules."""
    rules = {each.stage: each.rule for each in passes}
    stages, buffers, limits, needs = [], list(kernel.buffers.values()), list(kernel.rules), []
    for stage in kernel.stages:
        need = None
        room: Term = 0
        if isinstance(stage.primitive, Vector):
            lowered = LoweredFormula(stage, isa)
            stage = dataclasses.replace(stage, code=tuple(lowered.code))
            if stage.name in rules:
                stage, need = in_passes(stage, lowered, rules[stage.name])
            else:
                room = lowered.scratch_bytes
        else:
            stage = dataclasses.replace(stage, code=code_of(kernel, stage, isa))
            limits += _limits(stage, isa)
            need = Need(*[_sorting_bytes(stage, isa)] * 3) if isinstance(stage.primitive, Sort | Merge) else None
        if need is not None:
            needs.append([size * minimum(1, kernel.phases[stage.phase].repeat) for size in need])
            stage = dataclasses.replace(stage, scratch="tmp")
        elif room != 0:
            buffers.append(Buffer(f"{stage.name}_tmp", "UB", (room,), "uint8"))
            stage = dataclasses.replace(stage, scratch=buffers[-1].name)
        stages.append(stage)
    keys = list(kernel.keys.values())
    if needs:  # one temporary serves them all, and more than they can use is not allocated
        row, least, greatest = (maximum(*column) for column in zip(*needs))
        rows = (1,) if all(need[1] == need[2] for need in needs) else _ROWS_IN_TMP
        tried = minimum(maximum(option("tmp_bytes") * row, least), greatest)
        keys.append(Key("tmp_bytes", rows, tried, MAX_VALUE, least, MAX_VALUE, why="the least that this tile needs"))
        buffers.append(Buffer("tmp", "UB", (minimum(TMP_BYTES, greatest),), "uint8"))
    if len({each.name for each in buffers}) < len(buffers) or len({key.name for key in keys}) < len(keys):
        raise TilekitError("The names tmp, tmp_bytes and <stage>_tmp are kept for temporaries. Rename yours.")
    return kernel.replace(stages, buffers=tuple(buffers), keys=tuple(keys), rules=tuple(dict.fromkeys(limits)))


def code_of(kernel: Kernel, stage: Stage, isa: InstructionSet) -> tuple[Instruction, ...]:
    """One stage's instructions. A user's own primitive has none that the tables know."""
    primitive, code = stage.primitive, Assembler(isa)
    if isinstance(primitive, Vector):
        code = LoweredFormula(stage, isa)
    elif primitive.transfers:
        return copy_code(kernel, stage, isa)
    elif isinstance(primitive, Mmad):
        a, b, total = stage.reads[0].dtype, stage.reads[1].dtype, stage.writes[0].dtype
        if (wanted := isa.multiply(a, b, primitive.mode).accumulator) != total:
            raise TilekitError(
                f"Stage {stage.name!r} adds products of {a} in {total}, but the cube adds them in {wanted}."
            )
        return (Instruction("mmad", a if a == b else f"{a}*{b}"),)
    elif isinstance(primitive, Band):
        code.emit("duplicate", stage.writes[0].dtype, stage.writes[0].tile, "per row")
    elif isinstance(primitive, Relayout):
        code.emit("trans_data_to_5hd", stage.writes[0].dtype, stage.writes[0].tile)
    elif isinstance(primitive, Sort | Merge):
        _sorting_code(stage, code)
    return tuple(code.code)


def _limits(stage: Stage, isa: InstructionSet) -> list[Rule]:
    rules = []
    if isinstance(stage.primitive, Mmad):
        a, b = stage.reads[:2]
        largest = isa.multiply(a.dtype, b.dtype, stage.primitive.mode).largest
        rules.append(Rule(maximum(*a.upper, *b.upper) <= largest, f"An mmad takes m, n and k of {largest:,} at most."))
    if stage.path and stage.reads[-1].memory == "L0C" and len(stage.reads) > 1:
        text = f"FixPipe holds the scales of {isa.scale_columns} columns at most."
        rules.append(Rule(stage.reads[0].upper[-1] <= isa.scale_columns, text))
    if broken := [rule.message for rule in rules if not isinstance(rule.holds, Expr) and not rule.holds]:
        raise TilekitError(f"Stage {stage.name!r} is too large. {broken[0]}")
    return [rule for rule in rules if isinstance(rule.holds, Expr)]


def in_passes(stage: Stage, lowered: LoweredFormula, rule: SpaceRule | None) -> tuple[Stage, Need]:
    """The stage with its rows taking turns in ``tmp_bytes``."""
    full, axis = lowered.full, lowered.reduced_axis
    if axis is None:  # the axis along which it spreads an earlier reduction
        spread = [at for view in stage.reads for at in range(-len(view.axes), 0) if view.tile[at] == 1 != full[at]]
        statistics = [at for at in spread if any(v.dtype == "float32" and v.tile[at:][:1] == (1,) for v in stage.reads)]
        axis = max(statistics, default=-1)

    def rows_in(shape: tuple[Term, ...]) -> Term:
        return product(size for place, size in enumerate(shape) if place != axis % len(shape))

    words = full[axis] * max(1, lowered.full_size_words)
    size = min(4, max(2, min(itemsize(view.dtype) for view in stage.views)))
    row = up(words * 4, 32) + 256
    need = Need(*rule(rows_in(full), words, size)) if rule else Need(row, row, rows_in(full) * row)
    largest = max(lowered.shapes.values(), key=lambda shape: (sum(n != 1 for n in shape), len(shape)))
    count = ceildiv(rows_in(largest), maximum(1, TMP_BYTES // need.row))
    return dataclasses.replace(stage, primitive=dataclasses.replace(stage.primitive, passes=count)), need  # type: ignore[type-var]


def _sorter(stage: Stage, isa: InstructionSet) -> tuple[str, str, int]:
    """The instruction that sorts or merges this stage's keys, the type that it takes them in, and its passes.

    The sorter compares floats. Short integers are exact in one, and longer ones go through it a half-word at a time.
    """
    dtype = stage.reads[0].dtype
    if getattr(stage.primitive, "algorithm", "") == "radix":
        if not isa.has("radix_sort", dtype):
            raise isa.refusal("radix sort", lambda other: other.has("radix_sort", dtype), "Use the merge sort.")
        return "radix_sort", dtype, 1
    names = ("sort32", "rpsort16") if isinstance(stage.primitive, Sort) else ("mrgsort", "mrgsort4")
    for key in (dtype, "float32", *["float16"] * (bits(dtype) == 8)):
        for name in names:
            if isa.has(name, key):
                return name, key, 1 if key == dtype else -(-bits(dtype) // _SORTED_BITS)
    raise isa.refusal(f"sort of {dtype}", lambda other: any(other.has(name, "float32") for name in names))


def _sorting_code(stage: Stage, code: Assembler) -> None:
    (name, key, passes), source = _sorter(stage, code.isa), stage.reads[0]
    for _ in range(passes):
        code.convert(source.dtype if passes == 1 else "int16", key, source.tile)
    code.code.append(Instruction(name, key, source.tile, "elements", passes))
    if key != source.dtype:  # the values follow their keys
        code.emit("gather", source.dtype, source.tile, count=passes)


def _sorting_bytes(stage: Stage, isa: InstructionSet) -> Term:
    """Rows are sorted one after another, so one row's space is enough."""
    (name, key, _), source = _sorter(stage, isa), stage.reads[0]
    count = up(source.upper[-1], GROUP)
    if name == "radix_sort":
        indices = None if len(stage.writes) == 1 else "given" if len(stage.reads) > 1 else "positions"
        index_size = itemsize(stage.writes[-1].dtype) if indices else 4
        return scratch.radix_sort_tmp(count, itemsize(key), index_size, indices, stage.primitive.reuse_source)  # type: ignore[attr-defined]
    # Records of a key and an index are merged from one array into another. The older sorter joins them in a third.
    older = name in ("rpsort16", "mrgsort4")
    records = scratch.merge_sort_tmp(count, itemsize(key), scratch.PROPOSAL_ARCH if older else isa.arch)
    return records * (3 if older else 2) + (0 if key == source.dtype else count * itemsize(key))
