"""A lowered program as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilekit.kernel.expr import Expr, Term, binder, value
from tilekit.kernel.ir import NEW_AXIS, SUB_CORE, SWIZZLES, Flag, Loop, Stage, View, name_of
from tilekit.lowering.allocate import Placement
from tilekit.lowering.program import Body, Program, Straight
from tilekit.lowering.swizzle import band_of


def listing(title: str, tiling: Mapping[str, Any], buffers: Sequence[Placement], programs: Sequence[Program]) -> str:
    """Buffers, then each phase. A loop that makes one trip is left out, and ``i.size`` is the length of trip ``i``."""
    keys = ", ".join(f"{key}={chosen}" for key, chosen in tiling.items())
    lines = [f"kernel {title}", *textwrap.wrap(keys, 110, initial_indent="  # ", subsequent_indent="  # ")]
    for each in buffers:
        copies = f" x {each.copies} slots" * (each.copies > 1)
        lines.append(f"{each.memory:<4}{each.address:#08x}  {each.name}: {each.dtype}{list(each.padded_shape)}{copies}")
    for number, program in enumerate(programs):
        lines += ["barrier"] * (number > 0) + list(_Printer(program).phase())
    return "\n".join(lines)


class _Printer:
    def __init__(self, program: Program) -> None:
        self._program, phase = program, program.phase
        loops = dict.fromkeys((*phase.dealt, *(loop for stage in program.stages for loop in stage.loops)))
        changing = {name for loop in loops for name in loop.names} | {"phase.round"} | SUB_CORE.names
        known: dict[str, Term] = {name: number for name, number in program.values.items() if name not in changing}
        self._letters: dict[str, str] = {}
        for loop in loops:
            extent, step = binder(known)(loop.extent), value(loop.step, program.values)
            if value(loop.one_trip, program.values) and not loop.groups and loop.nonempty:
                known |= {name_of(loop.index): 0, name_of(loop.size): extent}
                continue
            self._letters[loop.name] = f"i{len(self._letters)}"
            if not isinstance(extent, Expr) and extent % step == 0 and not loop.groups:
                known[name_of(loop.size)] = step
        self._bound = binder(known)

    def phase(self) -> Iterator[str]:
        program, phase = self._program, self._program.phase
        order = f"{SWIZZLES[self._number(phase.swizzle)]} order, {self._number(band_of(phase))} to a band"
        order = order if self._number(band_of(phase)) > 1 else "row order"
        rounds = f", {program.rounds} rounds" * (program.rounds > 1)
        grid = ", ".join(self._header(loop) for loop in phase.dealt if loop.name in self._letters) or "one job"
        yield f"deal {grid} to {program.cores} {phase.unit} cores  # {order}{rounds}"
        yield from self._body(program.job, 1)

    def _body(self, body: Body, depth: int) -> Iterator[str]:
        for item in body.items:
            if isinstance(item, Straight):
                stages = (stage for stage in item.stages if stage.name not in self._program.in_first_job)
                yield from ("  " * depth + line for stage in stages for line in self._stage(stage))
                continue
            assert item.loop is not None
            shown = item.loop.name in self._letters
            if shown:
                staggered = "  # from the core's own number" * bool(
                    value(item.loop.first, self._program.values | {"core.index": 1})
                )
                yield "  " * depth + f"for {self._header(item.loop)}{staggered}"
            yield from self._body(item, depth + shown)
            if item.late is not None:
                lag = self._number(item.loop.lookahead) * shown
                yield from ["  " * (depth + 1) + f"{lag} trips behind:"] * bool(lag)
                yield from self._body(item.late, depth + shown + bool(lag))

    def _header(self, loop: Loop) -> str:
        extent = f"{len(loop.groups)} groups of {loop.extent} in all" if loop.groups else self._text(loop.extent)
        return f"{self._letters[loop.name]} in {extent} by {self._text(loop.step)}"

    def _stage(self, stage: Stage) -> Iterator[str]:
        program = self._program
        hoisted = [
            loop for loop in stage.loops if loop.name in self._letters and stage.name in program.skipped_in(loop.name)
        ]
        guards = ["first job"] * (stage.name in program.after_first_job) + [
            f"{self._letters[each.name]} == 0" for each in hoisted
        ]
        lines = [*self._flags("wait", stage, stage.waits), self._statement(stage)]
        lines += [f"    {text}" for text in textwrap.wrap(self._code(stage), 100)] if len(stage.code) > 2 else []
        lines += self._flags("set", stage, stage.sets)
        yield from [f"if {' and '.join(guards)}:", *(f"  {line}" for line in lines)] if guards else lines

    def _statement(self, stage: Stage) -> str:
        what = self._code(stage) if 0 < len(stage.code) <= 2 else stage.name
        writes, reads = (", ".join(map(self._view, views)) for views in (stage.writes, stage.reads))
        operands = f"  {writes}" + f" <- {reads}" * bool(reads) + f", using {stage.scratch}" * bool(stage.scratch)
        notes = [
            note
            for note in ("accumulate", "bypass_l2", "unit_flag")
            if self._bound(getattr(stage.primitive, note, 0)) != 0
        ]
        return f"{stage.pipe} {what}{operands if writes else ''}" + f"  # {', '.join(notes)}" * bool(notes)

    def _code(self, stage: Stage) -> str:
        return " ".join(f"{each.name}.{each.dtype}" for each in stage.code if self._bound(each.count) != 0)

    def _flags(self, verb: str, stage: Stage, flags: Sequence[Flag]) -> Iterator[str]:
        """Flags that share their ids are one. Of many uses of a fill, the first waits and the last sets."""
        shared: dict[str, list[Flag]] = {}
        for flag in (flag for flag in flags if flag.buffer or self._awaited(flag)):
            slots = self._number(self._program.kernel.buffers[flag.buffer].copies) if flag.buffer else 1
            within = flag.source.core == flag.target.core
            ends = (end.pipe if within else f"{end.core}.{end.pipe}" for end in (flag.source, flag.target))
            text = f"{verb} {'>'.join(ends)} {self._number(flag.event)}{'+slot' * (within and slots > 1)}"
            if flag.source != flag.target or verb == "wait":
                shared.setdefault(text if flag.source != flag.target else f"pipe_barrier {stage.pipe}", []).append(flag)
        for text, own in shared.items():
            use = f", at its {'first' if verb == 'wait' else 'last'} use" * self._used_again(stage, own[0].buffer)
            yield f"{text}  # {', '.join(flag.buffer or 'block' for flag in own)} {own[0].kind}{use}"

    def _awaited(self, flag: Flag) -> bool:
        return any(
            flag in stage.waits and stage.name not in self._program.in_first_job for stage in self._program.stages
        )

    def _used_again(self, stage: Stage, name: str) -> bool:
        program = self._program
        fills = [s for s in program.stages if s.fresh and any(view.name == name for view in s.writes)]
        if stage in fills or not fills:
            return False
        fill = ([s for s in fills if program.stages.index(s) < program.stages.index(stage)] or fills)[-1]
        loops = [loop for loop in stage.loops if loop.name in self._letters]
        again = any(loop not in fill.loops or fill.name in program.skipped_in(loop.name) for loop in loops)
        return again or fill.name in program.after_first_job

    def _view(self, view: View) -> str:
        axes = []
        for axis, (start, size, step) in enumerate(zip(view.start, view.size, view.step)):
            first = "rows" if view.indirect and axis == 0 else self._text(start)
            axes.append(f"{first}:+{self._text(size)}" + f":{step}" * (step > 1) if axis in view.axes else first)
        order = [axis for axis in view.axes if axis != NEW_AXIS]
        return f"{view.name}[{', '.join(axes)}]" + ".T" * (order != sorted(order))

    def _number(self, term: Term) -> int:
        return value(term, self._program.values)

    def _text(self, term: Term) -> str:
        bound = self._bound(term)
        text = repr(bound).replace(name_of(SUB_CORE), "sub_core")
        for name, letter in sorted(self._letters.items(), key=lambda pair: -len(pair[0])):
            text = text.replace(f"{name}.index", letter).replace(f"{name}.", f"{letter}.")
        return text[1:-1] if text.startswith("(") else text
