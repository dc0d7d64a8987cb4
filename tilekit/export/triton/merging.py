"""Undoing the cuts that Triton's compiler makes for itself: between vector cores, into L0 tiles, and into strips.

A cut is undone only where that provably leaves every result as it was: each stage works element by element along
the axis that is cut, or sums a product over it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

from tilekit.export.triton.bounds import linear
from tilekit.export.triton.nest import VERSION, Nest, is_fill, with_terms, with_views
from tilekit.kernel.expr import Expr, Term, make, names_in, substituter
from tilekit.kernel.formula import ALONG_AN_AXIS
from tilekit.kernel.ir import SUB_CORE, Loop, Stage, View, names_within
from tilekit.kernel.primitives import Band, Clear, Copy, Mmad, Relayout, Vector
from tilekit.kernel.shapes import shapes_of

MAX_BLOCK = 2**20  # Triton's limit on the elements of one value
Names = frozenset[str]


def _mentions(names: Names, *terms: Term) -> bool:
    return not names.isdisjoint(names_in(*terms))


def _cut(view: View, names: Names) -> tuple[int, ...]:
    """The axes of a tile, counted from its last, whose size turns on these variables."""
    return tuple(axis - len(view.axes) for axis, size in enumerate(view.tile) if _mentions(names, size))


def _is_pointwise(stage: Stage, names: Names) -> bool:
    """Whether each element along the cut axis comes from the same element of the operands, and from no other."""
    primitive, cut, cuts = stage.primitive, _cut(stage.writes[0], names), [_cut(view, names) for view in stage.reads]
    if isinstance(primitive, Band):
        fixed = not _mentions(names, primitive.highest, primitive.lowest, primitive.period)
        return fixed and cut == ((-2,) if _mentions(names, primitive.first_row) else ())
    if len(cut) > 1 or names & names_within(primitive):
        return False
    if isinstance(primitive, Mmad):
        return primitive.mode != "mx" and [*cuts[:2], cut] in ([(-2,), (), (-2,)], [(), (-1,), (-1,)], [(), (), ()])
    if isinstance(primitive, Copy | Relayout):
        return cuts[-1] == cut and (bool(cut) or not any(cuts))
    if not isinstance(primitive, Vector | Clear):
        return not cut and not any(cuts)
    if not cut:
        return not any(cuts)
    if isinstance(primitive, Vector):
        shapes = shapes_of(primitive.formula, [(1,) * len(view.axes) for view in stage.reads])
        ranks = [(step.detail, len(shapes[id(step)])) for step in primitive.formula.steps if step.op in ALONG_AN_AXIS]
        if any(axis % rank - rank == cut[0] for axis, rank in ranks):
            return False
    lengths = [view.tile[cut[0] :][0] if len(view.axes) >= -cut[0] else 1 for view in stage.reads]
    return all(own == cut or (not own and length == 1) for own, length in zip(cuts, lengths))


def without_sub_cores(nest: Nest, count: int) -> Nest:
    """The nest with the shares of a cube core's vector cores taken together or, failing that, one after the other."""
    if count == 1:
        return nest

    @functools.cache
    def whole(term: Term) -> Term:
        if not isinstance(term, Expr) or not _mentions(SUB_CORE.names, term):
            return term
        if term.op == "where" and term.args[0] is SUB_CORE:  # the size of a share, as `Builder.share` writes it
            return substituter({SUB_CORE: count - 1})(term.args[1].args[0])
        return 0 if term is SUB_CORE else make(term.op, *map(whole, term.args))

    def can_join(stage: Stage) -> bool:
        axes = [axis for view in stage.views for axis in zip(view.start, view.size)]
        placed = all(_mentions(SUB_CORE.names, size) for start, size in axes if _mentions(SUB_CORE.names, start))
        each_adds = stage.per_sub_core and getattr(stage.primitive, "accumulate", 0) != 0
        shared = bool(_cut(stage.writes[0], SUB_CORE.names))
        return placed and (shared or not each_adds) and _is_pointwise(stage, SUB_CORE.names)

    def on(sub_core: int, stage: Stage) -> Stage:
        def own(view: View) -> View:
            return dataclasses.replace(view, name=f"{view.name}{VERSION}on{sub_core}") if view.memory == "UB" else view

        alone = with_views(with_terms(stage, substituter({SUB_CORE: sub_core})), own)
        fresh = stage.fresh and (sub_core == 0 or stage.writes[0].memory == "UB")
        return dataclasses.replace(alone, name=stage.name + VERSION * sub_core, fresh=fresh)

    def grown(view: View) -> View:
        factors = (count if _mentions(SUB_CORE.names, size) else 1 for size in view.size)
        return dataclasses.replace(view, upper=tuple(upper * factor for upper, factor in zip(view.upper, factors)))

    if all(map(can_join, nest.stages)):
        return nest.with_stages(with_terms(with_views(stage, grown), whole) for stage in nest.stages)

    def has_work(sub_core: int, stage: Stage) -> bool:
        sizes = (substituter({SUB_CORE: sub_core})(size) for view in stage.views for size in view.size)
        return (stage.per_sub_core or sub_core == 0) and all(nest.bounds.upper(size) > 0 for size in sizes)

    return nest.with_stages(on(n, stage) for stage in nest.stages for n in range(count) if has_work(n, stage))


def loops_within_l1(nest: Nest) -> set[str]:
    """The loops that only feed the cube from tiles that are already on the chip."""
    return {
        loop.name
        for loop in nest.loops
        if any(isinstance(stage.primitive, Mmad) for stage in nest.inside(loop))
        and not any(view.memory == "GM" for stage in nest.inside(loop) for view in stage.views)
    }


def with_cuts_undone(nest: Nest, within_l1: set[str]) -> Nest:
    """The nest without those loops, nor any that slice a computed tile, where they can go."""
    for loop in nest.loops[len(nest.dealt) :][::-1]:
        views = [view for stage in nest.inside(loop) for view in stage.views if view.name not in nest.tensors]
        if loop.name not in within_l1 and not any(_mentions(loop.names, *view.start) for view in views):
            continue
        # State that is kept for each trip is shared by all the loops that walk it, so those go together.
        alike = [each for each in nest.loops if (each.extent, each.step) == (loop.extent, loop.step)]
        group = [each for each in alike if _paged(nest, each)] if _paged(nest, loop) else [loop]
        if all(_can_merge(nest, each, group) for each in group):
            merged = functools.reduce(Nest.in_one_trip, group, nest)
            tiles = (view.tile for stage in merged.stages for view in stage.views)
            if all(math.prod(map(merged.bounds.upper, tile)) <= MAX_BLOCK for tile in tiles):
                return with_cuts_undone(merged, within_l1)
    return nest


def _paged(nest: Nest, loop: Loop) -> set[str]:
    """The buffers that have a place for each trip of the loop."""
    views = (view for stage in nest.inside(loop) for view in stage.views if view.name not in nest.tensors)
    return {view.name for view in views if _walk(view, loop) == "paged"}


def _walk(view: View, loop: Loop) -> str:
    """How a view follows a loop: not at all ("still"), "sliding" along an axis, "paged" or "reused". Else ""."""
    found = []
    for axis, (start, size, step) in enumerate(zip(view.start, view.size, view.step)):
        rest = [part for part in linear(start - loop.start * step) if part is not None]
        if size is loop.size:
            found.append(
                "reused" if not _mentions(loop.names, start) else "" if _mentions(loop.names, *rest) else "sliding"
            )
        elif _mentions(loop.names, start, size):
            found.append("page" if start is loop.index and axis not in view.axes else "")
    kinds = {(): "still", ("sliding",): "sliding", ("reused",): "reused", ("page", "reused"): "paged"}
    return kinds.get(tuple(sorted(found)), "")


def _sums_over(stage: Stage, loop: Loop) -> bool:
    cuts = [_cut(view, loop.names) for view in stage.views]
    return isinstance(stage.primitive, Mmad) and stage.primitive.mode != "mx" and cuts == [(-1,), (-2,), (), ()]


def _can_merge(nest: Nest, loop: Loop, group: Sequence[Loop]) -> bool:
    body = nest.inside(loop)
    if not loop.nonempty or any(_mentions(loop.names, inner.extent, inner.step) for inner in nest.loops):
        return False
    for stage in body:
        if not (_is_pointwise(stage, loop.names) or _sums_over(stage, loop)):
            return False
        rows = linear(getattr(stage.primitive, "first_row", 0) - loop.start)
        if _cut(stage.writes[0], loop.names) and isinstance(stage.primitive, Band) and loop.index in rows:
            return False
    names = {view.name for stage in body for view in stage.views}
    return all(_trips_are_apart(nest, name, loop, group) for name in names)


def _trips_are_apart(nest: Nest, name: str, loop: Loop, group: Sequence[Loop]) -> bool:
    """Whether no trip sees, in this tensor or buffer, what another trip wrote; a product's sum aside."""
    inside = [(stage, view) for stage, view in nest.uses[name] if loop in stage.loops]
    walks, first = {_walk(view, loop) for _, view in inside}, inside[0][0]
    if walks == {"paged"}:
        return name not in nest.tensors and all(
            is_fill(stage)
            if loop not in stage.loops and view.start == (0,) * len(view.start)
            else any(each in stage.loops and _walk(view, each) == "paged" for each in group)
            for stage, view in nest.uses[name]
        )
    writers = [stage for stage, _ in inside if stage.writes[0].name == name]
    if not writers:
        return walks <= {"still", "sliding"}
    one_window = len({(view.start, view.size, view.step) for _, view in inside}) == 1
    starts_anew = all(view.name != name for view in first.reads) and (first.fresh or one_window)
    if name not in nest.tensors and len(inside) == len(nest.uses[name]) and starts_anew:
        if any(_sums_over(stage, loop) for stage in writers):
            return False
        unmoved = all(_walk(stage.writes[0], loop) == "still" for stage in writers)
        return walks in ({"reused"}, {"sliding"}) or (unmoved and walks <= {"still", "sliding"})
    return one_window and (walks == {"sliding"} or all(_sums_over(stage, loop) for stage, _ in inside))


def with_nests_flattened(nest: Nest) -> Nest:
    """The nest with one loop in place of two, where the inner one only goes through the outer one's trip."""
    for inner in nest.loops:
        outer = next((loop for loop in nest.loops[len(nest.dealt) :] if loop.size is inner.extent), None)
        if outer is None or outer.first != 0 or inner.first != 0 or outer.step % inner.step != 0:
            continue
        body = nest.inside(outer)
        if body != nest.inside(inner) or body[0].loops.index(inner) != body[0].loops.index(outer) + 1:
            continue
        long = dataclasses.replace(inner, extent=outer.extent, upper=outer.upper, nonempty=outer.nonempty)
        longer = nest.with_stages(
            dataclasses.replace(stage, loops=tuple(long if loop == inner else loop for loop in stage.loops))
            for stage in nest.stages
        )
        renumbered = substituter({inner.index: inner.index - outer.index * (outer.step // inner.step)})
        flat = longer.changed(renumbered, [outer.name])
        if not any(outer.names & names_within(_placed(stage)) for stage in flat.stages):
            return with_nests_flattened(flat)
    return nest


def _placed(stage: Stage) -> tuple[object, ...]:
    return stage.primitive, stage.loops, tuple((view.start, view.size) for view in stage.views)
