"""The body of a job: its loops, and a few lines of Triton for each stage."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilekit.export.triton import dtypes
from tilekit.export.triton.blocks import Block, along, constant, replaced
from tilekit.export.triton.dataflow import room_for
from tilekit.export.triton.formulas import FormulaWriter
from tilekit.export.triton.indices import Indices
from tilekit.export.triton.layout import Layout
from tilekit.export.triton.memory import Access, access, clamped
from tilekit.export.triton.nest import Nest, as_described, is_fill, refusal
from tilekit.export.triton.text import Line, Names, assignment, tidy
from tilekit.hardware.dtypes import is_float, widened
from tilekit.kernel.expr import Term, names_in
from tilekit.kernel.ir import NEW_AXIS, Loop, Stage, View
from tilekit.kernel.primitives import Band, Clear, Img2col, Mmad, Vector

_MEMORY_SUFFIX = re.compile(r"_(ub|l1|l0a|l0b|bt|gm)(_\d+)?$")
_LONGEST_ADDRESS = 40  # characters that stay inside a load or a store
_BARRIER = "tl.debug_barrier()"


@dataclass
class Scope:
    """The lines inside some loops, and the loads among them that later stages can use again."""

    loops: tuple[Loop, ...]
    lines: list[Line] = field(default_factory=list)
    loads: dict[tuple[Any, ...], Block] = field(default_factory=dict)


class StageWriter:
    """`tensors` has the name of each tensor in the source. `notes` has a comment for each loop."""

    def __init__(self, nest: Nest, tensors: Mapping[str, str], names: Names, notes: Mapping[str, str]) -> None:
        self.nest, self._names, self._notes, self._layout = nest, names, notes, Layout(nest)
        self.indices = Indices(nest, names)
        self._words = dict(tensors)
        self.scratch: dict[str, tuple[tuple[int, ...], str]] = {}  # the shape and dtype that each program needs
        for name, uses in nest.uses.items():
            if name not in nest.tensors:
                stem = _MEMORY_SUFFIX.sub("", as_described(name))
                self._words[name] = names.new(f"{stem}_tile" if stem in tensors else stem, "{}_ptr")
                if name not in self._layout.values:
                    self.scratch[self._words[name]] = room_for(nest, [view for _, view in uses]), uses[0][1].dtype
        self._scopes = [Scope(()), Scope(nest.dealt)]
        self._assigned: set[str] = set()

    def lines(self) -> tuple[list[Line], list[Line]]:
        """What runs once in each program, and what runs in each job."""
        self._write_all(self.nest.stages, 0)
        return self._scopes[0].lines, self._scopes[1].lines

    def _write_all(self, stages: Sequence[Stage], depth: int) -> None:
        for loops, group in itertools.groupby(stages, lambda stage: stage.loops[depth : depth + 1]):
            if not loops:
                for stage in group:
                    self._write(stage)
                continue
            self._scopes.append(Scope(loops))
            self._write_all(list(group), depth + 1)
            body = self._scopes.pop().lines
            self._add(self.indices.statement(loops[0], self._notes.get(loops[0].name, ""), body))

    def _add(self, line: Line) -> None:
        self._scopes[-1].lines.append(line)

    def named(self, block: Block, wish: str) -> Block:
        """The block, worked out on a line of its own."""
        if block.number is not None or tidy(block.text).isidentifier():
            return block
        name = self._names.new(wish)
        self._add(assignment(name, block.text))
        return dataclasses.replace(block, text=name)

    def _write(self, stage: Stage) -> None:
        primitive = stage.primitive
        for view in stage.views:
            if view.dtype in dtypes.UNSUPPORTED:
                raise refusal(stage, f"Triton-Ascend has no {view.dtype}")
        if isinstance(primitive, Vector):
            result = FormulaWriter(self, stage, primitive.formula).result()
        elif isinstance(primitive, Mmad):
            result = self._product(stage, primitive)
        elif isinstance(primitive, Band):
            result = self._banded(stage, primitive)
        elif isinstance(primitive, Img2col):
            result = self._unfolded(stage, primitive)
        elif isinstance(primitive, Clear) and not stage.reads:
            result = constant(0, stage.writes[0].dtype)
        elif len(stage.reads) > 1 and not any(view.indirect for view in stage.views):
            result = self._scaled(stage)
        else:
            result = self.read(stage, len(stage.reads) - 1)
        if stage.writes[0].name in self._layout.values:
            self._assign(stage, result)
        else:
            self._store(stage, result)

    def _scaled(self, stage: Stage) -> Block:
        """What FixPipe makes of sums and their scales. Towards an integer type it rounds and saturates."""
        (scale, sums), dtype = (self.read(stage, number, "float32") for number in (0, 1)), stage.writes[0].dtype
        text = f"({sums.text}) * ({scale.text})"
        if not is_float(dtype):
            text = f"tl.minimum(tl.maximum(tl.math.rint({text}), {np.iinfo(dtype).min}.0), {np.iinfo(dtype).max}.0)"
        return dataclasses.replace(sums, text=text, zeroed=False)

    def _product(self, stage: Stage, primitive: Mmad) -> Block:
        total, operands = stage.writes[0], []
        rows, cols = self._layout.block(stage, len(stage.reads))
        depth = max(self._layout.block(stage, 0)[1], self._layout.block(stage, 1)[0])
        for number, (shape, axis) in enumerate((((rows, depth), 1), ((depth, cols), 0))):
            block = self.read(stage, number).fitted(shape, stage.reads[number].dtype)
            mask = self.indices.mask(stage.reads[number].tile[axis], depth)
            text = block.text
            if mask and not block.zeroed:
                text = f"tl.where({along(mask, axis, 2)}, {text}, {dtypes.literal(0, block.dtype)})"
            operands.append(f"({text}).to(CUBE_BFLOAT16)" if block.dtype == "bfloat16" else text)
        operands += [self.read(stage, 2).fitted((rows, cols), total.dtype).text] if len(stage.reads) > 2 else []
        operands += ["input_precision=CUBE_HF32"] * (primitive.mode == "hf32")
        return Block(f"tl.dot({', '.join(operands)})", total.dtype, (rows, cols), total.tile)

    def _banded(self, stage: Stage, band: Band) -> Block:
        tile, bounds = self.read(stage, 0, widened(stage.reads[0].dtype)), self.nest.bounds
        (height, width), (rows, cols) = tile.shape, tile.sizes
        row, last_row = self._places(band.first_row, height, 0), band.first_row + rows - 1
        row = row if bounds.at_most(last_row + 1, band.period) else f"{row} % ({self.indices.text(band.period)})"
        seen = []
        if not bounds.at_most(cols - 1, band.highest):
            seen.append(f"({self._places(0 - band.highest, width, 1)} <= {row})")
        if not bounds.at_most(band.lowest, 0 - last_row):
            seen.append(f"({self._places(0 - band.lowest, width, 1)} >= {row})")
        if not seen:
            return tile
        visible = self.named(Block(" & ".join(seen), "bool"), "visible")
        return dataclasses.replace(tile, text=f'tl.where({visible.text}, {tile.text}, float("-inf"))', zeroed=False)

    def _places(self, first: Term, length: int, axis: int) -> str:
        vector, rest = self.indices.offsets(first, length)
        return f"({along(vector, axis, 2)}{f' + {self.indices.text(rest)}' * (rest != 0)})"

    def _unfolded(self, stage: Stage, img2col: Img2col) -> Block:
        """Each element of the matrix is loaded from its own place in the patch."""
        patch, target, shape = stage.reads[0], stage.writes[0], self._layout.block(stage, 1)
        across, text = int(target.memory == "L0A"), self.indices.text
        place, column = (along(f"tl.arange(0, {shape[axis]})", axis, 2) for axis in (1 - across, across))
        tap = self.named(Block(f"{column} % ({text(img2col.taps)}) + ({text(img2col.first_tap)})", "int32"), "tap").text
        within = f"{tap} // {img2col.window[1]}", f"{tap} % {img2col.window[1]}"
        chosen = {patch.axes[-3]: f"{column} // ({text(img2col.taps)})"}
        for back, axis in enumerate((*patch.axes[:-3], *patch.axes[-2:])[::-1], 1):
            count = 1 if axis == NEW_AXIS else patch.size[axis]
            if back <= 2:
                window, stride, gap = (each[-back] for each in (img2col.window, img2col.stride, img2col.dilation))
                count = self.nest.bounds.simplified((count - (window - 1) * gap - 1) // stride + 1)
            terms = [f"{place} % ({text(count)})" + f" * {stride}" * (back <= 2 and stride > 1)] * (
                count != 1 or back == 1
            )
            terms += [f"({within[-back]})" + f" * {gap}" * (gap > 1)] if back <= 2 and window > 1 else []
            chosen[axis] = self.named(Block(" + ".join(terms), "int32"), "place").text if terms else "0"
            place += f" // ({text(count)})" * (count != 1)
        found = self._access(patch, shape, chosen)
        masks = [
            along(mask, axis, 2)
            for axis, own in enumerate(zip(target.tile, shape))
            if (mask := self.indices.mask(*own))
        ]
        spread = Access(found.offsets, masks + found.masks)
        if spread.masks:
            spread = Access(
                spread.offsets, [self.named(Block(" & ".join(spread.masks), "bool"), "inside").text]
            ).guarded()
        return self._load(patch, spread, shape, target.tile, patch.dtype, self._scopes[-1])

    def taken(self, stage: Stage, number: int, places: Block, axis: int) -> Block:
        """``take_along_axis`` of an operand."""
        view, block = stage.reads[number], self._layout.block(stage, number)
        axis %= len(block)
        inside = clamped(places, self.indices.text(view.tile[axis] - 1)).text
        found = self._access(view, block, {view.axes[axis]: inside})
        shape = tuple(map(max, replaced(block, axis, 1), places.shape))
        sizes = [own if length > 1 else other for own, other, length in zip(places.sizes, view.tile, places.shape)]
        sizes[axis] = places.sizes[axis]
        return self._load(view, found, shape, tuple(sizes), widened(view.dtype), self._scopes[-1])

    def read(self, stage: Stage, number: int, dtype: str = "") -> Block:
        """One of a stage's operands, by default in its own dtype."""
        view, block = stage.reads[number], self._layout.block(stage, number)
        dtype = dtype or view.dtype
        if view.name in self._layout.values:
            own = self._layout.values[view.name] or (NEW_AXIS,)
            held = Block(self._words[view.name], view.dtype, self._layout.shape(view.name), (1,) * len(own))
            return dataclasses.replace(held.arranged(own, view.axes), sizes=view.tile).to(dtype)
        stored, block = _as_stored(view, block)
        if view.indirect or view.name in self.nest.written:
            loaded = self._load(view, self._indirect(stage, stored, block), block, stored.tile, dtype, self._scopes[-1])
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
            scope.loads[key] = self._load(view, self._access(view, block), block, view.tile, dtype, scope)
        return scope.loads[key]

    def _access(self, view: View, block: tuple[int, ...], chosen: Mapping[int, str] | None = None) -> Access:
        shape: Any = view.shape if view.name in self.nest.tensors else self.scratch[self._words[view.name]][0]
        return access(view, shape, block, self.indices, self.nest.bounds, chosen)

    def _indirect(self, stage: Stage, view: View, block: tuple[int, ...]) -> Access:
        """As `_access`, with the rows that an index tile chooses."""
        if not view.indirect:
            return self._access(view, block)
        axis = view.axes.index(0)
        given = self.read(stage, 0).fitted(block[axis : axis + 1], stage.reads[0].dtype)
        rows = self.named(clamped(given, self.indices.text(view.shape[0] - 1)), "chosen").text
        found = self._access(view, block, {0: along(rows, axis, len(block))})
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
        text = dtypes.from_memory(
            f"tl.load({', '.join([pointers, *mask, *[f'other={other}'] * bool(mask)])})", view.dtype
        )
        name = self._names.new(self._words[view.name])
        scope.lines.append(assignment(name, dtypes.converted(text, view.dtype, dtype)))
        return Block(name, dtype, shape, sizes, zeroed=not view.pad)

    def _fitted(self, stage: Stage, result: Block) -> Block:
        """A stage's result, in the block and the dtype of the view that it goes to."""
        view, bounds = stage.writes[0], self.nest.bounds
        for axis, (size, room) in enumerate(zip(result.sizes, view.tile[len(view.tile) - len(result.sizes) :])):
            result = result.narrowed(axis) if bounds.upper(size) <= 1 < bounds.upper(room) else result
        return result.fitted(self._layout.block(stage, len(stage.reads)), view.dtype)

    def _store(self, stage: Stage, result: Block) -> None:
        view, adds = stage.writes[0], getattr(stage.primitive, "accumulate", 0)
        block = self._fitted(stage, result)
        if (stored := _as_stored(view, block.shape)[0]) is not view:
            view, block = stored, block.arranged(view.axes, stored.axes)
        block = (
            self.named(block, f"{self._words[view.name]}_tile") if len(tidy(block.text)) > _LONGEST_ADDRESS else block
        )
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
        if not isinstance(adds, int) or any(own in user.reads for user, own in self.nest.uses[view.name]):
            lines = [Line(_BARRIER), *lines, Line(_BARRIER)]  # this program comes back to what it stores
        self._scopes[-1].lines += lines

    def _assign(self, stage: Stage, result: Block) -> None:
        view, name = stage.writes[0], self._words[stage.writes[0].name]
        own, uses = self._layout.values[view.name] or (NEW_AXIS,), self.nest.uses[view.name]
        shape = self._layout.shape(view.name)
        block = self._fitted(stage, result).arranged(view.axes, own) if result.shape else result
        text = block.fitted(shape, view.dtype).text
        if getattr(stage.primitive, "accumulate", 0) != 0:
            raise refusal(stage, "it adds into a core's own ring. Add into a workspace")
        shared = min(
            len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(stage.loops, user.loops))))
            for user, _ in uses
        )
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
