"""Which buffers are Triton values, and the block that stands for each tile: a fixed shape, with a mask for its tail."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

from networkx.utils import UnionFind

from tilekit.export.triton.dataflow import is_whole
from tilekit.export.triton.merging import MAX_BLOCK
from tilekit.export.triton.nest import Nest, as_described, is_fill, refusal
from tilekit.hardware.chip import FRACTAL
from tilekit.kernel.expr import up
from tilekit.kernel.formula import ALONG_AN_AXIS, REDUCTIONS
from tilekit.kernel.ir import NEW_AXIS, Stage, View
from tilekit.kernel.primitives import Img2col, Mmad, Vector

Axis = tuple[Hashable | None, bool]  # what names its block length, if it has one, and whether it broadcasts


class Layout:
    """`values` gives, for each buffer that is a value, the buffer's axes that the value has, in its order.

    Any other buffer is read or written in parts, and lies in a scratch tensor in GM. Axes that meet in a stage get
    one block length, which is the most that any of them needs.
    """

    def __init__(self, nest: Nest) -> None:
        self._nest, self._alike, self._least = nest, UnionFind(), dict[Hashable, int]()
        addressed = {name for stage in nest.stages for name in addressed_operands(stage)}
        self.values = {
            name: _axes_of([view for stage, view in uses if not is_fill(stage)])
            for name, uses in nest.uses.items()
            if name not in nest.tensors and name not in addressed and all(is_whole(view) for _, view in uses)
        }
        for stage in nest.stages:
            self._match(stage)
        self._lengths: dict[Hashable, int] = {}
        for axis, least in self._least.items():
            self._lengths[self._alike[axis]] = max(least, self._lengths.get(self._alike[axis], 1))
        for stage in nest.stages:
            for number in range(len(stage.views)):
                if math.prod(block := self.block(stage, number)) > MAX_BLOCK:
                    raise refusal(stage, f"its tile of {block} is over the limit of {MAX_BLOCK:,} elements")

    def block(self, stage: Stage, number: int) -> tuple[int, ...]:
        """The block of one of a stage's views."""
        return tuple(self._length(name) for name, _ in self._axes(stage, number))

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a value."""
        return tuple(self._length((name, axis)) for axis in self.values[name]) or (1,)

    def _length(self, name: Hashable | None) -> int:
        return 1 if name is None else self._lengths[self._alike[name]]

    def _axes(self, stage: Stage, number: int) -> list[Axis]:
        view, axes = stage.views[number], list[Axis]()
        for axis, size in zip(view.axes, view.tile):
            longest = self._nest.bounds.upper(size)
            if not math.isfinite(longest):
                raise refusal(stage, f"nothing bounds the size of its tile of {as_described(view.name)!r}")
            name = None if axis == NEW_AXIS else (view.name, axis) if self._holds(view) else (stage.name, number, axis)
            if name is not None:
                self._least[name] = max(self._least.get(name, 1), int(longest))
            axes.append((name, longest <= 1))
        return axes

    def _holds(self, view: View) -> bool:
        return view.name in self.values

    def _match(self, stage: Stage) -> None:
        *reads, result = (self._axes(stage, number) for number in range(len(stage.views)))
        if isinstance(stage.primitive, Mmad):
            a, b = reads[:2]
            self._broadcast([*reads[2:3], result])
            for pair in ((a[0], result[0]), (b[1], result[1]), (a[1], b[0])):
                self._join(pair)
                self._least |= {name: up(self._least[name], FRACTAL) for name, _ in pair if name is not None}
        elif isinstance(stage.primitive, Vector):
            steps: dict[int, list[Axis]] = {}
            for step in stage.primitive.formula.steps:
                given = [steps[id(arg)] for arg in step.args]
                if step.op in ALONG_AN_AXIS and step.op != "cumsum":
                    given[0] = [*given[0]]
                    given[0][step.detail] = (None, True)
                given = given[:1] if step.op in REDUCTIONS else given
                steps[id(step)] = reads[step.detail] if step.op == "input" else self._broadcast(given)
            self._broadcast([steps[id(stage.primitive.formula)], result])
        elif any(view.indirect for view in stage.views):
            rows = stage.views[1 if stage.reads[-1].indirect else 2].axes.index(0)
            self._join([reads[0][0], self._broadcast([reads[1], result])[rows]])
        elif not isinstance(stage.primitive, Img2col):
            self._broadcast([*reads, result])

    def _broadcast(self, operands: Sequence[Sequence[Axis]]) -> list[Axis]:
        columns = itertools.zip_longest(*(axes[::-1] for axes in operands), fillvalue=(None, True))
        return [self._join([axis for axis in column if not axis[1]] or column) for column in columns][::-1]

    def _join(self, axes: Sequence[Axis]) -> Axis:
        named = [axis for axis in axes if axis[0] is not None]
        self._alike.union(*(name for name, _ in named))
        return (named or axes)[0]


def _axes_of(views: Sequence[View]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(axis for view in views for axis in view.axes if axis != NEW_AXIS))


def addressed_operands(stage: Stage) -> set[str]:
    """What a stage picks elements from by their place, which Triton does in memory only."""
    if isinstance(stage.primitive, Img2col):
        return {stage.reads[0].name}
    steps = stage.primitive.formula.steps if isinstance(stage.primitive, Vector) else ()
    sources = [step.args[0] for step in steps if step.op == "take"]
    if any(source.op != "input" for source in sources):
        raise refusal(stage, "it takes elements from the result of a formula. Compute that in a stage of its own")
    return {stage.reads[source.detail].name for source in sources}
