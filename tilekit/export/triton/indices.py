"""Loop variables in a kernel's source: their names, the expressions in them, and the masks of tails."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilekit.errors import TilekitError
from tilekit.export.triton.bounds import combined, from_linear, linear
from tilekit.export.triton.nest import Nest
from tilekit.export.triton.text import Line, Names, assignment, number, tidy
from tilekit.kernel.expr import Expr, Term, ceildiv, make, maximum, names_in, var, where
from tilekit.kernel.ir import CORE, ROUND, Loop, name_of
from tilekit.kernel.primitives import Mmad

_FORMS = {
    "div": "({0}) / ({1})",
    "floordiv": "({0}) // ({1})",
    "mod": "({0}) % ({1})",
    "mul": "({0}) * ({1})",
    "min": "tl.minimum({0}, {1})",
    "max": "tl.maximum({0}, {1})",
    "pow2": "1 << ({0})",
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_DERIVED = ("{}_size", "{}_end", "{}_group", "{}_trip", "offs_{}", "mask_{}")


class Axis(NamedTuple):
    """A loop in the source. Its variable `name` is the first element of a trip, counted as the `outer` loop counts
    if it walks that one's trip. A tail ends at `limit`."""

    loop: Loop
    name: str
    outer: Axis | None
    limit: Term

    @property
    def position(self) -> Expr:
        return var(f"={self.name}")

    @property
    def origin(self) -> Term:
        return self.outer.position if self.outer else 0


class Indices:
    """Writes the index expressions of one nest. A variable named ``=x`` stands for the source's ``x``."""

    def __init__(self, nest: Nest, names: Names) -> None:
        self._nest, self.axes = nest, dict[str, Axis]()
        self._lengths: dict[str, int] = {}
        self._words = {CORE: "tl.program_id(0)", ROUND: "round_"}
        for loop in nest.loops:
            outer = next((axis for axis in self.axes.values() if axis.loop.size is loop.extent), None)
            outer = outer or next((axis for axis in self.axes.values() if self._walks_whole(loop, axis.loop)), None)
            name = names.new(self._role(loop), *_DERIVED)
            limit = var(f"={name}_end") if loop.groups else loop.extent + (outer.position if outer else 0)
            if outer and outer.loop.size is loop.extent and outer.loop.step % loop.step == 0:
                limit = outer.limit
            self.axes[loop.name] = Axis(loop, name, outer, limit)
            self._words |= {loop.size: f"{name}_size", loop.group: f"{name}_group"}

    def _walks_whole(self, inner: Loop, outer: Loop) -> bool:
        """Whether a loop goes through the trips of one that has no tail, so that views move with both at once."""
        starts = (linear(start) for stage in self._nest.inside(inner) for view in stage.views for start in view.start)
        paces = [
            (form[inner.index] / inner.step, form.get(outer.index, 0) / outer.step)
            for form in starts
            if inner.index in form
        ]
        return inner.extent == outer.step and bool(paces) and all(own == other for own, other in paces)

    def _role(self, loop: Loop) -> str:
        """What the field calls the axis that a loop walks."""
        roles = []
        for stage in self._nest.stages:
            letters = ("mk", "kn") if isinstance(stage.primitive, Mmad) else ()
            for own, view in enumerate(stage.views):
                for axis in (axis for axis, start in enumerate(view.start) if loop.names & names_in(start)):
                    if axis not in view.axes:
                        roles.append((2, "i"))
                    elif own < len(letters):
                        roles.append((0, letters[own][view.axes.index(axis)]))
                    else:
                        roles.append((1, ("col", "row", "i")[min(2, len(view.start) - 1 - axis)]))
        return min(roles, key=lambda role: role[0], default=(0, "i"))[1]

    def in_positions(self, term: Term) -> Term:
        """A sum, in the source's loop variables in place of the numbers of trips."""
        form = linear(term)
        for axis in self.axes.values():
            ((part, step),) = linear(axis.loop.start).items()
            if part in form and form[part] % step == 0:
                form = combined(form, linear(axis.position - axis.origin - axis.loop.start), form[part] // step)
        return from_linear(form)

    def text(self, term: Term) -> str:
        source = ""
        for part, amount in linear(self.in_positions(term)).items():
            own = number(abs(amount)) if part is None else f"({self._part(part)})"
            own += f" * {abs(amount)}" * (part is not None and abs(amount) != 1)
            source += f" {'-' if amount < 0 else '+'} {own}"
        return source.removeprefix(" + ").strip() or "0"

    def condition(self, term: Term) -> str:
        if isinstance(term, Expr) and term.op in _COMPARISONS:
            first, second = term.args
            for axis in self.axes.values():
                if {first, second} == {0, axis.loop.index} and not axis.loop.groups:
                    first, second = (axis.origin if each == 0 else axis.position for each in (first, second))
            return f"({self.text(first)}) {_COMPARISONS[term.op]} ({self.text(second)})"
        return f"({self.text(term)}) != 0"

    def _part(self, part: Expr) -> str:
        if part.op == "var":
            own = next((axis for axis in self.axes.values() if axis.loop.index is part), None)
            if own is not None and own.loop.groups:
                return f"{own.name}_trip"
            if own is not None:
                return f"({self.text(own.position - own.origin)}) // {own.loop.step}"
            return self._words.get(part) or name_of(part).removeprefix("=")
        if part.op in _COMPARISONS:
            return f"tl.where({self.condition(part)}, 1, 0)"
        if part.op == "where":
            return f"tl.where({self.condition(part.args[0])}, {self.text(part.args[1])}, {self.text(part.args[2])})"
        if part.op == "ceildiv":
            return self.text(make("floordiv", part.args[0] + part.args[1] - 1, part.args[1]))
        if part.op not in _FORMS:
            raise TilekitError(f"Triton has no integer {part.op} of a loop's position, as in {part!r:.60}.")
        if part.op in ("floordiv", "mod") and self._may_be_negative(part.args[0]):  # Triton rounds towards zero
            return f"{'floor_divide' if part.op == 'floordiv' else 'remainder'}({', '.join(map(self.text, part.args))})"
        return _FORMS[part.op].format(*map(self.text, part.args))

    def _may_be_negative(self, term: Term) -> bool:
        of_the_source = any(name.startswith("=") for name in names_in(term))  # which count jobs and trips
        return not of_the_source and self._nest.bounds.lower(term) < 0

    def statement(self, loop: Loop, note: str, body: list[Line]) -> Line:
        """The ``for`` statement of an inner loop."""
        axis, body = self.axes[loop.name], [*self.definitions(loop), *body]
        if loop.first == 0:
            ends = [axis.origin, axis.origin + loop.extent, *[loop.step] * (loop.step != 1)]
            walk = ", ".join(tidy(self.text(end)) for end in ends)
            return Line(f"for {axis.name} in range({walk}):" + f"  # {note}" * bool(note), body=body)
        trip, whole = var(f"={axis.name}_trip"), loop.extent // loop.step
        turned = (trip + loop.first) % maximum(whole, 1)
        start = (
            axis.origin + (where(trip < whole, turned, trip) if loop.extent % loop.step != 0 else turned) * loop.step
        )
        count = tidy(self.text(ceildiv(loop.extent, loop.step)))
        header = f"for {axis.name}_trip in range({count}):  # each core starts at another tile"
        return Line(header, body=[assignment(axis.name, self.text(start)), *body])

    def definitions(self, loop: Loop) -> Iterator[Line]:
        """What a trip starts by working out. Ask for them once its body is written."""
        name, limit = self.axes[loop.name].name, self.text(self.axes[loop.name].limit)
        yield assignment(f"{name}_size", f"tl.minimum(({limit}) - {name}, {loop.step})")
        yield assignment(f"offs_{name}", f"{name} + tl.arange(0, {self._lengths.get(loop.name, 1)})")
        yield assignment(f"mask_{name}", f"offs_{name} < ({limit})")

    def offsets(self, start: Term, block: int, step: int = 1) -> tuple[str, Term]:
        """The places of a block's elements along an axis, as a vector and a number to add to it."""
        form = linear(self.in_positions(start))
        for axis in list(self.axes.values())[::-1]:
            if form.get(axis.position) == step and self._spans(axis, block):
                rest = combined(form, {axis.position: step}, -1)
                return f"offs_{axis.name}" + f" * {step}" * (step > 1), from_linear(rest)
        return f"tl.arange(0, {block})" + f" * {step}" * (step > 1), start

    def mask(self, size: Term, block: int) -> str:
        """Which of a block's elements along an axis count; empty if all do."""
        if not isinstance(size, Expr) and size >= block:
            return ""
        axis = next((axis for axis in self.axes.values() if axis.loop.size is size), None)
        if axis and (block <= axis.loop.step or axis.loop.groups) and self._spans(axis, block):
            return f"mask_{axis.name}"
        return f"tl.arange(0, {block}) < ({self.text(size)})"

    def _spans(self, axis: Axis, block: int) -> bool:
        """Whether a loop's named offsets have this length. The first block of more than one element sets it."""
        return block > 1 and self._lengths.setdefault(axis.loop.name, block) == block
