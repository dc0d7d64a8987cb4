"""What becomes of a plan's keys in Triton: kept in the kernel, passed as a compiler's option, or the compiler's own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tilekit.kernel.expr import Expr, Term, names_in, value
from tilekit.kernel.ir import Loop, names_within
from tilekit.lowering.program import Program

_PIECES = (2, 4, 8)  # what the compiler's guide shows for its counts of slots and pieces


def _loops(program: Program) -> list[Loop]:
    return list(dict.fromkeys((*program.phase.dealt, *(loop for stage in program.stages for loop in stage.loops))))


def _deciding(program: Program, term: Term) -> set[str]:
    """The keys in a term, without those in a choice's branch that is not taken."""
    if not isinstance(term, Expr):
        return set()
    if term.op == "where" and term.args[0].names <= program.values.keys():
        return _deciding(program, term.args[1 if value(term.args[0], program.values) else 2])
    if term.op == "var":
        return set(term.names & program.kernel.keys.keys())
    return set().union(*(_deciding(program, arg) for arg in term.args))


def notes_on_loops(program: Program) -> dict[str, str]:
    """For each loop, the keys that its step comes from."""
    in_order = {
        loop.name: [key for key in program.kernel.keys if key in _deciding(program, loop.step)]
        for loop in _loops(program)
    }
    return {name: f"from {', '.join(keys)}" for name, keys in in_order.items() if keys and all(map(str.isascii, keys))}


def left_to_the_compiler(programs: Sequence[Program], merged: Iterable[str]) -> list[str]:
    """The keys that say how to buffer, overlap or cut further, which a Triton kernel has no words for."""
    gone, kept, mentioned, cuts = set(merged), set[str](), set[str](), set[str]()
    for program in programs:
        phase = program.phase
        kept |= names_in(phase.cores, phase.band, phase.swizzle, phase.repeat)
        for loop in _loops(program):
            kept |= names_in(loop.extent, loop.first, *[loop.step] * (loop.name not in gone))
            cuts |= names_in(loop.step) if loop.name in gone and getattr(loop.step, "op", "") == "var" else set()
        mentioned |= names_within(program.stages) | names_within(tuple(program.kernel.buffers.values()))
    return [key for key in programs[0].kernel.keys if key in cuts | (mentioned - kept)]


def options(program: Program, merged: Iterable[str] = ()) -> dict[str, Any]:
    """The options of Triton-Ascend's compiler that come nearest to the plan's buffers."""
    buffers, values = program.kernel.buffers, program.values
    copies: dict[str, int] = {}
    for view in (view for stage in program.stages for view in stage.writes if view.name in buffers):
        copies[view.memory] = max(copies.get(view.memory, 1), value(buffers[view.name].copies, values))
    slots = copies.pop("GM", 1)
    chosen: dict[str, Any] = {"multibuffer": max(copies.values(), default=1) > 1}
    if any(value(getattr(stage.primitive, "unit_flag", 0), values) for stage in program.stages):
        chosen["unit_flag"] = True
    if chosen["multibuffer"] and copies.get("L0C") == 1:
        chosen["limit_auto_multi_buffer_of_local_buffer"] = "no-l0c"
    if slots > 1:
        chosen["set_workspace_multibuffer"] = _nearest(slots)
    strips = [
        value(loop.upper_trips, values)
        for loop in _loops(program)
        if loop.name in merged and all(stage.per_sub_core for stage in program.stages if loop in stage.loops)
    ]
    if program.phase.unit == "cube" and max(strips, default=1) > 1:
        chosen["tile_mix_vector_loop"] = _nearest(max(strips))
    return chosen


def _nearest(count: int) -> int:
    return next((pieces for pieces in _PIECES if pieces >= count), _PIECES[-1])
