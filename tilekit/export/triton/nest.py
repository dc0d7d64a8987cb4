"""One phase of a plan as plain nested loops, with its keys bound and nothing left of pipes, slots or flags."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tilekit.errors import TilekitError
from tilekit.export.triton.bounds import Bounds, Interval
from tilekit.kernel.expr import Expr, Term, binder, substituter, value, var
from tilekit.kernel.ir import CORE, NEW_AXIS, ROUND, Loop, Stage, View, name_of, rewritten
from tilekit.kernel.primitives import Band, Clear, Copy, Img2col, Issue, Marker, Mmad, ReadTiling, Relayout, Vector
from tilekit.kernel.tile import moving
from tilekit.lowering.program import Program

_ONLY_TIMED = (Issue, Marker, ReadTiling)
_EXPRESSIBLE = (Band, Clear, Copy, Img2col, Mmad, Relayout, Vector)
Change = Callable[[Term], Term]
VERSION = "\0"  # parts the name of a buffer or a stage from what tells its copies apart


def as_described(name: str) -> str:
    return name.partition(VERSION)[0]


def refusal(stage: Stage, cause: str) -> TilekitError:
    return TilekitError(
        f"Stage {as_described(stage.name)!r} cannot be written in Triton: {cause}. "
        "plan.listing() shows the program to port by hand."
    )


@dataclass(frozen=True)
class Nest:
    """`stages` run in order inside their loops, once for each point of the `dealt` loops.

    A view is of one of `tensors`, or else of a buffer. `known` bounds variables and sizes.
    """

    stages: tuple[Stage, ...]
    dealt: tuple[Loop, ...]
    tensors: frozenset[str]
    known: Mapping[Expr, Interval]

    @functools.cached_property
    def loops(self) -> tuple[Loop, ...]:
        """Each loop after those that enclose it."""
        return tuple(dict.fromkeys((*self.dealt, *(loop for stage in self.stages for loop in stage.loops))))

    @functools.cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.loops, self.known)

    @functools.cached_property
    def written(self) -> frozenset[str]:
        return frozenset(view.name for stage in self.stages for view in stage.writes)

    @functools.cached_property
    def uses(self) -> dict[str, list[tuple[Stage, View]]]:
        """For each tensor and buffer, its views in program order."""
        found: dict[str, list[tuple[Stage, View]]] = {}
        for stage in self.stages:
            for view in stage.views:
                found.setdefault(view.name, []).append((stage, view))
        return found

    def inside(self, loop: Loop) -> list[Stage]:
        return [stage for stage in self.stages if loop in stage.loops]

    def with_stages(self, stages: Iterable[Stage]) -> Nest:
        return dataclasses.replace(self, stages=tuple(stages))

    def changed(self, change: Change, without: Iterable[str] = ()) -> Nest:
        """The nest with every index expression changed and then simplified, and `without` the loops of these names."""
        gone, bounds, loops = set(without), Bounds((), self.known), {}

        def simply(term: Term) -> Term:
            return bounds.simplified(change(term))

        for loop in self.loops:
            if loop.name not in gone:
                loops[loop.name] = rewritten(loop, simply)
                bounds.enter(loops[loop.name])

        def kept(own: tuple[Loop, ...]) -> tuple[Loop, ...]:
            return tuple(loops[loop.name] for loop in own if loop.name in loops)

        stages = [dataclasses.replace(with_terms(stage, simply), loops=kept(stage.loops)) for stage in self.stages]
        return dataclasses.replace(self, stages=tuple(stages), dealt=kept(self.dealt))

    def in_one_trip(self, loop: Loop) -> Nest:
        """The nest with that loop's whole extent taken at once."""
        return self.changed(substituter({loop.index: 0, loop.size: loop.extent}), [loop.name])


def with_views(stage: Stage, change: Callable[[View], View]) -> Stage:
    return dataclasses.replace(stage, reads=tuple(map(change, stage.reads)), writes=tuple(map(change, stage.writes)))


def with_terms(stage: Stage, change: Change) -> Stage:
    """The stage with the places and sizes of its views changed, and the expressions in its primitive."""

    def moved(view: View) -> View:
        return dataclasses.replace(view, start=tuple(map(change, view.start)), size=tuple(map(change, view.size)))

    return dataclasses.replace(with_views(stage, moved), primitive=rewritten(stage.primitive, change))


def is_fill(stage: Stage) -> bool:
    """Whether it starts a buffer afresh, with one number everywhere."""
    return isinstance(stage.primitive, Vector) and stage.fresh and not stage.reads


def fixed_values(program: Program) -> dict[str, Term]:
    """The variables that stay as they are while the kernel runs."""
    changing = {name_of(CORE), name_of(ROUND)}
    return {name: n for name, n in program.values.items() if name not in changing and not moving(var(name))}


def nest_of(program: Program) -> Nest:
    """Skipping a copy and running stages late change no result, so both are left to the compiler."""
    once = {name_of(ROUND): 0} if program.rounds == 1 else {}
    bind = functools.partial(rewritten, change=binder(fixed_values(program) | once))
    stages = []
    for stage in program.stages:
        if isinstance(stage.primitive, _ONLY_TIMED) or not stage.writes or not value(stage.when, program.values):
            continue
        if type(stage.primitive) not in _EXPRESSIBLE:
            raise refusal(stage, f"its primitive {type(stage.primitive).__name__} has no counterpart there")
        if any(moving(loop.step) for loop in stage.loops):
            raise refusal(stage, "the step of a loop round it changes from trip to trip")
        plain = dataclasses.replace(stage, code=(), waits=(), sets=(), scratch=None)
        stages.append(with_views(bind(plain), lambda view: dataclasses.replace(view, axes=view.axes or (NEW_AXIS,))))
    known: dict[Expr, Interval] = {CORE: (0, program.cores - 1), ROUND: (0, program.rounds - 1)}
    return Nest(tuple(stages), bind(program.phase.dealt), frozenset(program.kernel.tensors), known)


def without_single_trips(nest: Nest) -> Nest:
    """The nest with no loop that always makes one trip, and with the bounds that its views state for their sizes."""
    stated = [
        (size, upper)
        for stage in nest.stages
        for view in stage.views
        for size, upper in zip(view.size, view.upper)
        if not isinstance(upper, Expr)
    ]
    nest = nest.changed(lambda term: term)
    for name in [loop.name for loop in nest.loops]:
        loop = next(loop for loop in nest.loops if loop.name == name)
        if nest.bounds.upper(loop.index) == 0 and not loop.groups and nest.bounds.lower(loop.extent) > 0:
            whole = substituter({loop.index: 0, loop.size: loop.extent})
            nest, stated = nest.in_one_trip(loop), [(whole(size), upper) for size, upper in stated]
    known = dict(nest.known)
    for given, upper in stated:
        size = nest.bounds.simplified(given)
        if isinstance(size, Expr) and size.op != "var":
            known[size] = (-math.inf, min(upper, known.get(size, (0, upper))[1]))
    return dataclasses.replace(nest, known=known)


def with_full_trips(nest: Nest) -> Nest:
    """The nest with a number for the size of each loop that has no tail."""
    full: dict[Expr, Term] = {}
    multiples: dict[Term, int] = {}
    for loop in nest.loops:
        step = int(nest.bounds.upper(loop.step))
        lengths = loop.groups or [multiples.get(loop.extent, 1) if isinstance(loop.extent, Expr) else int(loop.extent)]
        multiples[loop.size] = math.gcd(step, *lengths)
        if multiples[loop.size] == step:
            full[loop.size] = step
    folded = nest.changed(substituter(full))
    sizes = {folded.bounds.simplified(substituter(full)(size)): ends for size, ends in nest.known.items()}
    return dataclasses.replace(folded, known={size: ends for size, ends in sizes.items() if isinstance(size, Expr)})
