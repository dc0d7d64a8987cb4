"""A kernel's body while it is written: its open loops, and how a tile is read from and written to its place."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilekit.export.triton import dtypes
from tilekit.export.triton.blocks import Block, along, replaced
from tilekit.export.triton.dataflow import room_for
from tilekit.export.triton.indices import Indices
from tilekit.export.triton.layout import Layout
from tilekit.export.triton.memory import Access, access, clamped
from tilekit.export.triton.nest import Nest, as_described, is_fill, refusal
from tilekit.export.triton.text import Line, Names, assignment, tidy
from tilekit.hardware.dtypes import widened
from tilekit.kernel.expr import Term, names_in
from tilekit.kernel.ir import NEW_AXIS, Loop, Stage, View

_MEMORY_SUFFIX = re.compile(r"_(ub|l1|l0a|l0b|bt|gm)(_\d+)?$")
_LONGEST_ADDRESS = 40  # characters that stay inside a load or a store
_BARRIER = "tl.debug_barrier()"


@dataclass
class Scope:
    """The lines inside some loops, and the loads among them that later stages can use again."""

    loops: tuple[Loop, ...]
    lines: list[Line] = field(default_factory=list)
    loads: dict[tuple[Any, ...], Block] = field(default_factory=dict)


class Body:
    """`tensors` has the name of each tensor in the source."""

    def __init__(self, nest: Nest, tensors: Mapping[str, str], names: Names) -> None:
        self.nest, self._names, self.layout = nest, names, Layout(nest)
        self.indices = Indices(nest, names)
        self._words = dict(tensors)
        self.scratch: dict[str, tuple[tuple[int, ...], str]] = {}  # the shape and dtype that each program needs
        for name, uses in nest.uses.items():
            if name not in nest.tensors:
                stem = _MEMORY_SUFFIX.sub("", as_described(name))
                self._words[name] = names.new(f"{stem}_tile" if stem in tensors else stem, "{}_ptr")
                if name not in self.layout.values:
                    self.scratch[self._words[name]] = room_for(nest, [view for _, view in uses]), uses[0][1].dtype
        self._scopes = [Scope(()), Scope(nest.dealt)]
        self._assigned: set[str] = set()

    def lines(self) -> tuple[list[Line], list[Line]]:
        """What runs once in each program, and what runs in each job."""
        return self._scopes[0].lines, self._scopes[1].lines

    @contextlib.contextmanager
    def loop(self, loop: Loop, note: str) -> Iterator[None]:
        self._scopes.append(Scope((loop,)))
        yield
        inside = self._scopes.pop().lines
        self._add(self.indices.statement(loop, note, inside))

    def write(self, stage: Stage, result: Block) -> None:
        """Put a stage's result where it goes."""
        if stage.writes[0].name in self.layout.values:
            self._assign(stage, result)
        else:
            self._store(stage, result)

    def gathered(self, view: View, found: Access, shape: tuple[int, ...], sizes: tuple[Term, ...], dtype: str) -> Block:
        """A load from addresses that the caller has worked out."""
        return self._load(view, found, shape, sizes, dtype, self._scopes[-1])

    def _add(self, line: Line) -> None:
        self._scopes[-1].lines.append(line)

    def named(self, block: Block, wish: str) -> Block:
        """The block, worked out on a line of its own."""
        if block.number is not None or tidy(block.text).isidentifier():
            return block
        name = self._names.new(wish)
        self._add(assignment(name, block.text))
        return dataclasses.replace(block, text=name)

    def taken(self, stage: Stage, number: int, places: Block, axis: int) -> Block:
        """``take_along_axis`` of an operand."""
        view, block = stage.reads[number], self.layout.block(stage, number)
        axis %= len(block)
        inside = clamped(places, self.indices.text(view.tile[axis])).text
        found = self.access(view, block, {view.axes[axis]: inside})
        shape = tuple(map(max, replaced(block, axis, 1), places.shape))
        sizes = [own if length > 1 else other for own, other, length in zip(places.sizes, view.tile, places.shape)]
        sizes[axis] = places.sizes[axis]
        return self.gathered(view, found, shape, tuple(sizes), widened(view.dtype))

    def read(self, stage: Stage, number: int, dtype: str = "") -> Block:
        """One of a stage's operands, by default in its own dtype."""
        view, block = stage.reads[number], self.layout.block(stage, number)
        dtype = dtype or view.dtype
        if view.name in self.layout.values:
            own = self.layout.values[view.name] or (NEW_AXIS,)
            held = Block(self._words[view.name], view.dtype, self.layout.shape(view.name), (1,) * len(own))
            return dataclasses.replace(held.arranged(own, view.axes), sizes=view.tile).to(dtype)
        stored, block = _as_stored(view, block)
        if view.indirect or view.name in self.nest.written:
            loaded = self.gathered(view, self._indirect(stage, stored, block), block, stored.tile, dtype)
        else:
            loaded = self._loaded_once(stored, block, dtype)
        return loaded if stored is view else loaded.arranged(stored.axes, view.axes)

    def _loaded_once(self, view: View, block: tuple[int, ...], dtype: str) -> Block:
        """A load of what the kernel never writes, which goes outside the loops that do not move it."""
        moving = names_in(*view.start, *view.size)
        needed = [
            scope for scope in self._scopes if any(loop.names & moving or not loop.nonempty for loop in scope.loops)
        ]
        scope = (needed or self._scopes[:1])[-1]
        key = (view.name, view.shape, view.start, view.size, view.step, view.axes, view.pad, block, dtype)
        if key not in scope.loads:
            scope.loads[key] = self._load(view, self.access(view, block), block, view.tile, dtype, scope)
        return scope.loads[key]

    def access(self, view: View, block: tuple[int, ...], chosen: Mapping[int, str] | None = None) -> Access:
        shape: Any = view.shape if view.name in self.nest.tensors else self.scratch[self._words[view.name]][0]
        return access(view, shape, block, self.indices, self.nest.bounds, chosen)

    def _indirect(self, stage: Stage, view: View, block: tuple[int, ...]) -> Access:
        """As `access`, with the rows that an index tile chooses."""
        if not view.indirect:
            return self.access(view, block)
        axis = view.axes.index(0)
        given = self.read(stage, 0).fitted(block[axis : axis + 1], stage.reads[0].dtype)
        rows = self.named(clamped(given, self.indices.text(view.shape[0])), "chosen").text
        found = self.access(view, block, {0: along(rows, axis, len(block))})
        mask = self.indices.mask(view.size[0], block[axis])
        return Access(found.offsets, [*[along(mask, axis, len(block))] * bool(mask), *found.masks])

    def _arguments(self, view: View, found: Access, scope: Scope) -> tuple[str, list[str]]:
        """The pointers of a load or a store, and its mask."""
        stem, texts = self._words[view.name], []
        for suffix, text in (("ptrs", " + ".join([f"{stem}_ptr", *found.offsets])), ("mask", " & ".join(found.masks))):
            if text and len(tidy(text)) > _LONGEST_ADDRESS:
                scope.lines.append(assignment(name := self._names.new(f"{stem}_{suffix}"), text))
                text = name
            texts.append(text)
        return texts[0], [f"mask={texts[1]}"] * bool(found.masks)

    def _load(
        self, view: View, found: Access, shape: tuple[int, ...], sizes: tuple[Term, ...], dtype: str, scope: Scope
    ) -> Block:
        pointers, mask = self._arguments(view, found, scope)
        other = dtypes.literal(view.pad or 0, "int8" if view.dtype in dtypes.AS_BYTES else view.dtype)
        arguments = [pointers, *mask, f"other={other}"] if mask else [pointers]
        text = dtypes.from_memory(f"tl.load({', '.join(arguments)})", view.dtype)
        name = self._names.new(self._words[view.name])
        scope.lines.append(assignment(name, dtypes.converted(text, view.dtype, dtype)))
        return Block(name, dtype, shape, sizes, zeroed=not view.pad)

    def _fitted(self, stage: Stage, result: Block) -> Block:
        """A stage's result, in the block and the dtype of the view that it goes to."""
        view, bounds = stage.writes[0], self.nest.bounds
        for axis, (size, room) in enumerate(zip(result.sizes, view.tile[len(view.tile) - len(result.sizes) :])):
            result = result.narrowed(axis) if bounds.upper(size) <= 1 < bounds.upper(room) else result
        return result.fitted(self.layout.block(stage, len(stage.reads)), view.dtype)

    def _store(self, stage: Stage, result: Block) -> None:
        view, adds = stage.writes[0], getattr(stage.primitive, "accumulate", 0)
        block = self._fitted(stage, result)
        if (stored := _as_stored(view, block.shape)[0]) is not view:
            view, block = stored, block.arranged(view.axes, stored.axes)
        if len(tidy(block.text)) > _LONGEST_ADDRESS:
            block = self.named(block, f"{self._words[view.name]}_tile")
        pointers, mask = self._arguments(view, self._indirect(stage, view, block.shape), self._scopes[-1])
        arguments = ", ".join([pointers, dtypes.to_memory(block.text, view.dtype), *mask])
        store, add = (Line(tidy(f"tl.{verb}({arguments})")) for verb in ("store", "atomic_add"))
        if isinstance(adds, int):
            lines = [add if adds else store]
        else:
            lines = [Line(f"if {tidy(self.indices.condition(adds))}:", body=[add]), Line("else:", body=[store])]
        # The interpreter ignores a mask that is one false element.
        if tests := self._not_empty(stage, () if math.prod(block.shape) == 1 else view.tile):
            lines = [Line(f"if {tidy(' & '.join(tests))}:", body=lines)]
        uses = self.nest.uses[view.name]
        if not isinstance(adds, int) or any(own in user.reads for user, own in uses) or (adds and len(uses) > 1):
            lines = [Line(_BARRIER), *lines, Line(_BARRIER)]  # this program comes back to what it stores
        self._scopes[-1].lines += lines

    def _assign(self, stage: Stage, result: Block) -> None:
        view, name = stage.writes[0], self._words[stage.writes[0].name]
        own, uses = self.layout.values[view.name] or (NEW_AXIS,), self.nest.uses[view.name]
        shape = self.layout.shape(view.name)
        block = self._fitted(stage, result).arranged(view.axes, own) if result.shape else result
        text = block.fitted(shape, view.dtype).text
        if getattr(stage.primitive, "accumulate", 0) != 0:
            raise refusal(stage, "it adds into a core's own ring. Add into a workspace")
        shared = sum(all(loop in user.loops for user, _ in uses) for loop in stage.loops)  # the loops round every use
        kept = [] if stage.fresh else self._left_alone(stage, own, shape, shared) + self._not_empty(stage, view.tile)
        if name not in self._assigned and (kept or shared < len(stage.loops)):
            self._scopes[1 + shared].lines.append(assignment(name, dtypes.filled(shape, 0, view.dtype), optional=False))
        self._assigned.add(name)
        text = f"tl.where({' & '.join(kept)}, {text}, {name})" if kept else text
        if tidy(text) != name:
            self._add(assignment(name, text, optional=False))

    def _not_empty(self, stage: Stage, masked: Sequence[Term]) -> list[str]:
        """A stage does nothing while one of its tiles is empty. The tests of that, but for sizes that a mask covers."""
        sizes = dict.fromkeys(size for view in stage.views for size in view.tile if size not in masked)
        return [f"({self.indices.text(size)} > 0)" for size in sizes if self.nest.bounds.lower(size) < 1]

    def _left_alone(self, stage: Stage, own: Sequence[int], shape: Sequence[int], shared: int) -> list[str]:
        """The masks of a write to a value, along the axes where the rest of the value may be used again."""
        view, masks = stage.writes[0], []
        others = [each for user, each in self.nest.uses[view.name] if not is_fill(user)]
        inner = frozenset().union(*(loop.names for loop in stage.loops[shared:]))
        for place, axis in enumerate(axis for axis in own if axis != NEW_AXIS):
            size = view.size[axis]
            varies = any(each.size[axis] != size for each in others) or inner & names_in(size)
            if varies and (mask := self.indices.mask(size, shape[place])):
                masks.append(along(mask, place, len(shape)))
        return masks


def _as_stored(view: View, block: tuple[int, ...]) -> tuple[View, tuple[int, ...]]:
    """A transposed view and its block in the order of memory, so that loads and stores move whole rows."""
    own = [(axis, length) for axis, length in zip(view.axes, block) if axis != NEW_AXIS]
    if own == sorted(own):
        return view, block
    axes, lengths = zip(*sorted(own))
    return dataclasses.replace(view, axes=axes), lengths
