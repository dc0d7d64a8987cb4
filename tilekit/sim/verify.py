"""Whether a plan can run on its chip. It reads the instruction tables and the finished program, and no pass."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tilekit.hardware.dtypes import BLOCK_BYTES, bits
from tilekit.hardware.isa import InstructionSet, instruction_set
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Flag, Instruction, Stage
from tilekit.kernel.primitives import Copy, Merge, Mmad, Sort, Vector
from tilekit.sim.plan import Plan

_ALIGNMENT = {"L0A": 512, "L0B": 512, "L0C": 1024, "BT": 64}
_ON_THE_SCALAR_UNIT = ("int", "uint", "float16", "float32")
_DETOURS = ("merge_blocks", "transpose_in_ub")
_SORT_RECORD_BYTES = 16  # a key and an index, in the array that is merged from and the one that is merged into


def verify(plan: Plan) -> list[str]:
    """A sentence for each thing in the plan that its chip cannot do."""
    isa, values = instruction_set(plan.chip.arch), plan._setting.values(plan._kernel) | plan._numbers
    problems = list(_buffers(plan))
    for number, phase in enumerate(plan._kernel.phases):
        if value(phase.repeat, values):
            stages = [stage for stage in plan._kernel.stages_of(number) if value(stage.when, values)]
            problems += _flags(plan, stages, isa, values)
            for stage in stages:
                faults = (*_instructions(stage, isa), *_operands(plan, stage, isa, values))
                problems += (f"Stage {stage.name!r} {fault}, which the {isa.chips} cannot do." for fault in faults)
    return list(dict.fromkeys(problems))


def _buffers(plan: Plan) -> Iterator[str]:
    for each in plan.buffers:
        unit = _ALIGNMENT.get(each.memory, BLOCK_BYTES)
        if each.address % unit or (each.copies > 1 and each.bytes % unit):
            yield f"{each.name!r} does not start on the {unit} B boundary of {each.memory}."
        if each.address + each.total > plan.chip.memory[each.memory]:
            yield f"{each.name!r} reaches beyond {each.memory}."
    for a, b in itertools.combinations(plan.buffers, 2):
        together = a.memory == b.memory and (
            not a.live or not b.live or max(a.live[0], b.live[0]) <= min(a.live[1], b.live[1])
        )
        if together and a.address < b.address + b.total and b.address < a.address + a.total:
            yield f"{a.name!r} and {b.name!r} overlap."


def _instructions(stage: Stage, isa: InstructionSet) -> Iterator[str]:
    if not stage.code and isinstance(stage.primitive, Copy | Merge | Mmad | Sort | Vector):
        yield "has no instruction"
    for instruction in stage.code:
        if not _offered(stage, instruction, isa):
            yield f"runs {instruction.name} on {instruction.dtype}"


def _offered(stage: Stage, instruction: Instruction, isa: InstructionSet) -> bool:
    name, (source, _, target) = instruction.name, instruction.dtype.partition(">")
    if name == "mmad":
        multiply = isa.cube.get((getattr(stage.primitive, "mode", ""), stage.reads[0].dtype, stage.reads[1].dtype))
        return multiply is not None and multiply.accumulator == stage.writes[0].dtype
    if stage.path:
        transfer = isa.transfers.get((stage.path, name))
        if transfer is None:
            return name in _DETOURS
        return (source, target) in transfer.plain | transfer.scaled if target else transfer.carries(source)
    if name == "scalar":
        return source.startswith(_ON_THE_SCALAR_UNIT)
    return (source, target) in isa.casts if name == "cast" else isa.has(name, source)


def _operands(plan: Plan, stage: Stage, isa: InstructionSet, values: Mapping[str, Any]) -> Iterator[str]:
    primitive, names = stage.primitive, {instruction.name for instruction in stage.code}
    if stage.path:
        source, target = stage.reads[-1], stage.writes[0]
        if plan.chip.paths.get(stage.path) != stage.pipe:
            yield f"copies along {stage.path} on {stage.pipe}"
        if source.dtype != target.dtype and all(each.dtype != f"{source.dtype}>{target.dtype}" for each in stage.code):
            yield f"turns {source.dtype} into {target.dtype} with no conversion"
        if getattr(primitive, "accumulate", 0) != 0 and not any(
            target.dtype in each.atomic for each in isa.along(stage.path)
        ):
            yield f"adds {target.dtype} atomically"
        ragged = any(
            value(size[-1], values) * bits(target.dtype) % (8 * BLOCK_BYTES) for size in (target.upper, target.shape)
        )
        to_tensor = target.name in plan._kernel.tensors and target.layout == "ND"
        if stage.path == "UB>GM" and to_tensor and ragged and names.isdisjoint(("unaligned", "merge_blocks")):
            yield "stores rows that end inside a block"
    if isinstance(primitive, Mmad):
        largest = max(value(size, values) for view in stage.reads[:2] for size in view.upper)
        if largest > max(multiply.largest for multiply in isa.cube.values()):
            yield f"multiplies an axis of {largest:,} in one instruction"
    if isinstance(primitive, Sort) and "radix_sort" not in names:
        count = -(-value(stage.reads[0].upper[-1], values) // 32) * 32
        scratch = next((each.total for each in plan.buffers if each.name == stage.scratch), 0)
        if scratch < _SORT_RECORD_BYTES * count:
            yield f"sorts {count:,} values in {scratch:,} B"


def _flags(plan: Plan, stages: list[Stage], isa: InstructionSet, values: Mapping[str, Any]) -> Iterator[str]:
    copies = {each.name: each.copies for each in plan.buffers}
    set_flags = {flag for stage in stages for flag in stage.sets}
    owners: dict[tuple[Any, ...], Flag] = {}
    for stage in stages:
        for flag in stage.waits:
            if flag not in set_flags or flag.target != stage.queue:
                yield f"Stage {stage.name!r} waits for a flag that nothing sets for it."
            if flag.source == flag.target:
                continue
            within, first = flag.source.core == flag.target.core, value(flag.event, values)
            ids = range(first, first + (copies.get(flag.buffer, 1) if within else 1))
            if ids[-1] >= (isa.event_ids if within else isa.cross_core_ids if plan.chip.split else 0):
                yield f"Stage {stage.name!r} waits on event id {ids[-1]}, which the {isa.chips} does not have."
            for number in ids:
                other = owners.setdefault((number, *((flag.source, flag.target) if within else ())), flag)
                if (other.kind, other.source, other.target) != (flag.kind, flag.source, flag.target):
                    yield f"The flags of {other.buffer!r} and {flag.buffer!r} mean different things by one id."
