"""Which write each read of a buffer sees, and the copies that can then go.

Triton has values, not buffers, and cannot slice a value. So each use of a reused buffer gets a name of its own, and
whoever reads part of a copy reads that part of the original instead.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from networkx.utils import UnionFind

from tilekit.export.triton.nest import VERSION, Nest, as_described, is_fill, refusal, with_views
from tilekit.kernel.expr import names_in
from tilekit.kernel.ir import NEW_AXIS, Stage, View
from tilekit.kernel.primitives import Copy, Relayout

Reaching = dict[str, frozenset[int]]  # for each buffer, the numbers of the stages whose writes it may hold


def reaching_writes(stages: Sequence[Stage]) -> list[Reaching]:
    """What each stage finds in the buffers."""
    found: list[Reaching] = [{} for _ in stages]

    def walk(numbers: Sequence[int], depth: int, state: Reaching) -> Reaching:
        for loops, group in itertools.groupby(numbers, lambda number: stages[number].loops[depth : depth + 1]):
            members = list(group)
            if loops:
                after = walk(members, depth + 1, state)
                after = walk(members, depth + 1, _either(state, after))
                state = after if loops[0].nonempty else _either(state, after)
                continue
            for number in members:
                found[number], stage = state, stages[number]
                new = {view.name: frozenset([number]) for view in stage.writes}
                state = state | new if stage.fresh else _either(state, new)
        return state

    walk(range(len(stages)), 0, {})
    return found


def _either(first: Reaching, second: Reaching) -> Reaching:
    return {name: first.get(name, frozenset()) | second.get(name, frozenset()) for name in first | second}


def with_uses_apart(nest: Nest) -> Nest:
    """The nest with a buffer of its own for each set of writes that are read together."""
    reaching, together = reaching_writes(nest.stages), UnionFind()
    for number, (stage, state) in enumerate(zip(nest.stages, reaching)):
        for view in stage.reads:
            if view.name not in nest.tensors and view.name not in state:
                raise refusal(stage, f"it reads {as_described(view.name)!r}, which no earlier stage of its job writes")
            together.union(*((view.name, writer) for writer in state.get(view.name, ())))
        for view in () if stage.fresh else stage.writes:
            together.union(*((view.name, writer) for writer in (number, *state.get(view.name, ()))))
    names: dict[object, str] = {}

    def renamed(view: View, writer: int) -> View:
        if view.name in nest.tensors:
            return view
        name = names.setdefault(together[view.name, writer], f"{view.name}{VERSION}{len(names)}")
        return dataclasses.replace(view, name=name)

    return nest.with_stages(
        dataclasses.replace(
            stage,
            reads=tuple(renamed(view, min(state.get(view.name, [0]))) for view in stage.reads),
            writes=tuple(renamed(view, number) for view in stage.writes),
        )
        for number, (stage, state) in enumerate(zip(nest.stages, reaching))
    )


def with_loads_forwarded(nest: Nest) -> Nest:
    """The nest with reads of a plain copy turned into reads of its source."""
    stages = list(nest.stages)
    for number, state in enumerate(reaching_writes(stages)):
        stage, reads = stages[number], []
        for view in stage.reads:
            writers = state.get(view.name, frozenset())
            in_place = any(view.name == written.name for written in stage.writes)
            if len(writers) == 1 and not in_place and _can_forward(nest, stages, min(writers), number, view):
                copy = stages[min(writers)]
                view = _same_elements(nest, view, copy.writes[0], copy.reads[0])
            reads.append(view)
        stages[number] = dataclasses.replace(stage, reads=tuple(reads))
    return without_dead_stages(nest.with_stages(stages))


def without_dead_stages(nest: Nest) -> Nest:
    """The nest with only the stages whose results reach a tensor."""
    stages, needed, count = nest.stages, set(nest.tensors), 0
    while count < len(needed):
        count = len(needed)
        needed.update(view.name for stage in stages[::-1] if stage.writes[0].name in needed for view in stage.reads)
    return nest.with_stages(stage for stage in stages if stage.writes[0].name in needed)


def _is_plain_copy(stage: Stage) -> bool:
    if not isinstance(stage.primitive, Copy | Relayout) or len(stage.reads) > 1:
        return False
    return stage.reads[0].dtype == stage.writes[0].dtype and getattr(stage.primitive, "accumulate", 0) == 0


def _can_forward(nest: Nest, stages: Sequence[Stage], first: int, last: int, view: View) -> bool:
    copy, reader = stages[first], stages[last]
    if view.name in nest.tensors or first >= last or not _is_plain_copy(copy) or not _encloses(copy, reader):
        return False
    source, again = copy.reads[0].name, reader.loops[len(copy.loops) :][:1]
    between = [*stages[first:last], *(stage for stage in stages if again and again[0] in stage.loops)]
    if source in (nest.written & nest.tensors) or any(stage.writes[0].name == source for stage in between):
        return False
    return _lies_within(nest, view, copy.writes[0])


def _encloses(outer: Stage, inner: Stage) -> bool:
    return inner.loops[: len(outer.loops)] == outer.loops


def _lies_within(nest: Nest, part: View, whole: View) -> bool:
    at_most = nest.bounds.at_most
    return set(whole.step) == {1} and all(
        at_most(first, start) and at_most(start + (size - 1) * step + 1, first + length)
        for start, size, step, first, length in zip(part.start, part.size, part.step, whole.start, whole.size)
    )


def _same_elements(nest: Nest, part: View, whole: View, other: View) -> View:
    """The part of `other` that `part` is of `whole`, where those two are the ends of a copy."""
    start, size, step = list(other.start), list(other.size), list(other.step)
    counterpart = dict(zip(whole.axes, other.axes)) | {NEW_AXIS: NEW_AXIS}
    for own, axis in counterpart.items():
        if axis != NEW_AXIS:
            start[axis] = nest.bounds.simplified(start[axis] + (part.start[own] - whole.start[own]) * step[axis])
            size[axis], step[axis] = part.size[own], step[axis] * part.step[own]
    axes = tuple(counterpart.get(own, NEW_AXIS) for own in part.axes)
    return dataclasses.replace(other, start=tuple(start), size=tuple(size), step=tuple(step), axes=axes)


def is_whole(view: View) -> bool:
    """Whether it starts at its buffer's first element and skips none, so that a value with a mask can stand for it."""
    return all(start == 0 for start in view.start) and set(view.step) == {1}


def with_stores_forwarded(nest: Nest) -> Nest:
    """The nest in which a buffer that is put together in parts, only to be stored, has each part stored instead."""
    stages = {stage.name: stage for stage in nest.stages}
    for name, uses in nest.uses.items():
        *parts, (store, whole) = uses
        target = store.writes[0]
        if name in nest.tensors or all(is_whole(view) for _, view in uses) or not _is_plain_copy(store):
            continue
        if target.name not in nest.tensors or len(nest.uses[target.name]) > 1:
            continue
        if all(
            _only_writes(stage, view) and _encloses(store, stage) and _lies_within(nest, view, whole)
            for stage, view in parts
        ):
            for stage, view in parts:
                stored = _same_elements(nest, view, whole, target)
                stages[stage.name] = dataclasses.replace(stages[stage.name], writes=(stored,), fresh=False)
            del stages[store.name]
    return nest.with_stages(stages.values())


def _only_writes(stage: Stage, view: View) -> bool:
    return all(read.name != view.name for read in stage.reads) and getattr(stage.primitive, "accumulate", 0) == 0


def with_parts_read_from_copies(nest: Nest) -> Nest:
    """The nest in which a buffer that is worked out whole, and then read in parts, is copied once for those reads.

    So only the copy lies in GM, and a sum that a loop carries stays a value.
    """
    for name, uses in nest.uses.items():
        writers = [stage for stage, view in uses if stage.writes[0].name == name]
        parts = [stage for stage, view in uses if not is_whole(view)]
        if name in nest.tensors or not parts or len(set(writers)) < 2:
            continue
        loops, whole = writers[0].loops, writers[0].writes[0]
        outermost = writers[-1].loops[len(loops) :][:1]
        place = nest.stages.index(nest.inside(outermost[0])[-1] if outermost else writers[-1]) + 1
        alike = all(stage.writes[0].size == whole.size and _encloses(writers[0], stage) for stage in writers)
        later = all(nest.stages.index(stage) >= place and _encloses(writers[0], stage) for stage in parts)
        if alike and later and is_whole(whole):
            copy = dataclasses.replace(whole, name=f"{name}{VERSION}parts")
            fields: Any = {"primitive": Copy(), "reads": (whole,), "writes": (copy,), "name": copy.name}
            readers = [with_views(stage, functools.partial(_renamed, name, copy.name)) for stage in nest.stages[place:]]
            stages = [*nest.stages[:place], dataclasses.replace(writers[0], **fields), *readers]
            return with_parts_read_from_copies(nest.with_stages(stages))
    return nest


def _renamed(old: str, new: str, view: View) -> View:
    return dataclasses.replace(view, name=new) if view.name == old and not is_whole(view) else view


def with_fills_resized(nest: Nest) -> Nest:
    """The nest with each fill as large as the other views of its buffer need, now that some have grown."""

    def resized(stage: Stage) -> Stage:
        view = stage.writes[0]
        others = [each for user, each in nest.uses[view.name] if not is_fill(user)]
        if not is_fill(stage) or view.name in nest.tensors or not others or not is_whole(view):
            return stage
        sizes = [{each.size[axis] for each in others} for axis in range(len(view.size))]
        in_scope = frozenset().union(*(loop.names for loop in (*nest.dealt, *stage.loops)))
        alike = all(map(is_whole, others)) and all(len(own) == 1 and names_in(*own) <= in_scope for own in sizes)
        size = others[0].size if alike else room_for(nest, others)
        return dataclasses.replace(stage, writes=(dataclasses.replace(view, size=size),))

    return nest.with_stages(map(resized, nest.stages))


def room_for(nest: Nest, views: Sequence[View]) -> tuple[int, ...]:
    """A shape that holds all these views of one buffer."""
    ends = [zip(view.start, view.size, view.step) for view in views]
    reached = [[nest.bounds.upper(start + (size - 1) * step + 1) for start, size, step in each] for each in ends]
    return tuple(max(1, int(max(column))) for column in zip(*reached))
