"""Loop order: interchange two nested loops for the tilings where a condition holds.

Both orders must be one graph, or bounds would not hold while the key is open. So the inner loop is split in two, one
on each side of the outer, and the condition gives one of them all the trips. A listing shows only that one.
"""

from __future__ import annotations

import dataclasses

from tilekit.errors import TilekitError
from tilekit.kernel.expr import Term, names_in, substituter, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage, rewritten
from tilekit.kernel.transforms import Interchange

_ALL_TRIPS = 2**31


def interchange(kernel: Kernel, asked: Interchange) -> Kernel:
    """The kernel with the two loops in either order."""
    inside = [stage for stage in kernel.stages if asked.outer in (loop.name for loop in stage.loops)]
    perfect = all(asked.inner in (loop.name for loop in stage.loops) for stage in inside)
    nests = {stage.loops[: _depth(stage, asked.inner) + 1] for stage in inside} if perfect else set()
    nest = nests.pop() if len(nests) == 1 else ()
    depth = _depth(inside[0], asked.outer) if nest else 0
    moved_past = frozenset().union(*(loop.names for loop in nest[depth:]))
    if len(nest) < depth + 2 or any(moved_past & names_in(loop.extent) for loop in nest[depth:]):
        raise TilekitError(
            "interchange() takes the spans of two nested loop()s, with no stage between them, "
            "and no loop there may walk another's span."
        )
    outer, *between, inner = nest[depth:]
    inner_outside, inner_rest = _split(inner, asked.when)
    renumbered = {inner.index: inner_outside.index + inner.index}
    loops = (inner_outside, outer, inner_rest)
    if between:  # then the outer loop has a place on each side of those too
        outer_outside, outer_rest = _split(outer, 1 - asked.when)
        renumbered[outer.index] = outer_outside.index + outer.index
        loops = (inner_outside, outer_outside, *between, outer_rest, inner_rest)  # type: ignore[assignment]

    def moved(stage: Stage) -> Stage:
        stage = rewritten(stage, substituter(renumbered))
        return dataclasses.replace(stage, loops=(*nest[:depth], *loops, *stage.loops[len(nest) :]))

    return kernel.replace([moved(stage) if stage in inside else stage for stage in kernel.stages])


def _split(loop: Loop, outside: Term) -> tuple[Loop, Loop]:
    """Two loops, of which the first makes all the trips where `outside` holds, and the second does elsewhere."""
    first = dataclasses.replace(loop, name=f"{loop.name}_outside", step=loop.step * where(outside, 1, _ALL_TRIPS))
    return first, dataclasses.replace(loop, extent=first.size, upper=first.upper_size)


def _depth(stage: Stage, name: str) -> int:
    return [loop.name for loop in stage.loops].index(name)
