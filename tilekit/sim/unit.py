"""The memories of a cube core and its vector cores, or of one vector core, while a program executes on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import bits, numpy_dtype
from tilekit.kernel.expr import function, value
from tilekit.kernel.ir import NEW_AXIS, SUB_CORE, Stage, View, name_of
from tilekit.kernel.primitives.base import Operand
from tilekit.lowering.lookahead import carried
from tilekit.lowering.program import AGE, Program
from tilekit.sim.plan import Plan
from tilekit.sim.races import Clocks

POISON = 0xFF
_SUB_CORE = name_of(SUB_CORE)


class Unit:
    """Runs stages on buffers at their addresses, and adds the bytes that they move to `moved`."""

    def __init__(self, plan: Plan, program: Program, tensors: dict[str, np.ndarray], moved: dict[str, float]) -> None:
        self._program, self._values, self._tensors, self._moved = program, program.values, tensors, moved
        self._carried = program.kernel.derived(carried)
        used = {view.name for stage in program.stages for view in stage.views}
        used |= {stage.scratch for stage in program.stages if stage.scratch}
        address = {each.name: each.address for each in plan.buffers}
        for _, _, edge in plan.graph.edges(data=True):  # the graph has the last word on what it annotates
            if edge["buffer"] in address and edge["address"] != address[edge["buffer"]]:
                address[edge["buffer"]] = edge["address"]
                used.add(edge["buffer"])
        placed = [each for each in plan.buffers if each.name in used]
        self._memories: dict[tuple[str, int], np.ndarray] = {}
        self._slots: dict[tuple[str, int], list[np.ndarray]] = {}
        for buffer in placed:
            end = max(address[each.name] + each.total for each in placed if each.memory == buffer.memory)
            if address[buffer.name] < 0 or end > plan.chip.memory[buffer.memory]:
                raise TilekitError(
                    f"Buffers reach outside {buffer.memory}, up to address {end:,}. Solve the plan again."
                )
            for sub_core in range(program.phase.sub_cores):
                place, start, size = (
                    (buffer.memory, sub_core * (buffer.memory == "UB")),
                    address[buffer.name],
                    buffer.bytes,
                )
                if bits(buffer.dtype) < 8:  # NumPy gives each value a byte, so such a buffer lies apart
                    place, start, size = (f"{buffer.memory} {buffer.name}", place[1]), 0, 2 * size
                memory = self._memories.setdefault(place, np.empty(max(end, size * buffer.copies), np.uint8))
                copies = (
                    memory[start:][: size * buffer.copies].view(numpy_dtype(buffer.dtype)).reshape(buffer.copies, -1)
                )
                count = int(np.prod(buffer.padded_shape))
                self._slots[buffer.name, sub_core] = [copy[:count].reshape(buffer.padded_shape) for copy in copies]
        self._windows: dict[int, tuple[Any, ...]] = {}
        self.power_on()

    def power_on(self) -> None:
        for memory in self._memories.values():
            memory.fill(POISON)
        self._fills = {name: -1 for name, _ in self._slots}
        self._clocks = Clocks(self._program.stages)

    def run(self, stage: Stage) -> None:
        for view in stage.writes if stage.fresh else ():
            if view.name in self._fills:
                self._fills[view.name] += 1
        slots = {view.name: self._slot(stage, view.name) for view in stage.views if view.name in self._fills}
        self._clocks.run(stage, slots)
        for sub_core in range(self._program.kernel.sub_cores(stage)):
            self._values[_SUB_CORE] = sub_core
            reads = [self._operand(stage, view, sub_core, slots) for view in stage.reads]
            writes = [self._operand(stage, view, sub_core, slots) for view in stage.writes]
            if not all(operand.valid.size for operand in reads + writes):
                continue
            self._dirty(stage, sub_core)
            try:
                stage.primitive.run(stage, reads, writes, self._values)
            except (ValueError, TypeError) as error:
                shapes = ", ".join(f"{view.name} {each.valid.shape}" for view, each in zip(stage.views, reads + writes))
                raise TilekitError(f"Stage {stage.name!r} cannot run on {shapes}: {error}") from error
            self._dirty(stage, sub_core)
            if stage.path:
                arrived = reads[-1] if stage.writes[0].indirect else writes[0]
                self._moved[stage.path] += -(-arrived.valid.size * bits(stage.writes[0].dtype) // 8)
        self._values[_SUB_CORE] = 0

    def _slot(self, stage: Stage, name: str) -> int:
        age = self._values[AGE] if stage.late and name in self._carried else 0
        return (self._fills[name] - age) % len(self._slots[name, 0])

    def _dirty(self, stage: Stage, sub_core: int) -> None:
        """A primitive may leave anything in its temporary space, at any time while it runs."""
        for scratch in self._slots.get((stage.scratch or "", sub_core), ()):
            scratch.fill(POISON)

    def _operand(self, stage: Stage, view: View, sub_core: int, slots: dict[str, int]) -> Operand:
        if id(view) not in self._windows:
            self._windows[id(view)] = self._window(view)
        axes, array, order, added = self._windows[id(view)]
        if array is None:
            array = self._slots[view.name, sub_core][slots[view.name]]
        valid: list[Any] = []
        padded: list[Any] = []
        margins = []
        for start_of, size_of, step, length, unit, kept in axes:
            start, size = start_of(self._values), size_of(self._values)
            end = start + max(0, (size - 1) * step + 1)
            if end > start and (start < 0 or end > length) and view.pad is None:
                raise TilekitError(
                    f"Stage {stage.name!r} reaches elements {start} to {end - 1} of {view.name!r}, "
                    f"which has {length} there."
                )
            margins.append((start, end, length))
            valid.append(slice(start, end, step) if kept else start)
            padded.append(slice(start, end + -end % unit, step) if kept else start)
        if view.pad is not None:
            array = _overhanging(array, margins, view.pad)
            valid = padded = [slice(None, None, each.step) if isinstance(each, slice) else 0 for each in valid]
        first, second = array[(*valid, ...)], array[(*padded, ...)]
        return (
            Operand(first.transpose(order)[added], second.transpose(order)[added]) if added else Operand(first, second)
        )

    def _window(self, view: View) -> tuple[Any, ...]:
        """How to cut a view's array: each axis, the tensor if it is one, and the order and new axes of the tile."""
        buffer = self._program.kernel.buffers.get(view.name)
        units = buffer.units if buffer else (1,) * len(view.shape)
        shape = [value(size, self._values) for size in view.shape]
        sizes = (shape[0], *view.size[1:]) if view.indirect else view.size
        kept = [axis in view.axes for axis in range(len(shape))]
        axes = list(zip(map(function, view.start), map(function, sizes), view.step, shape, units, kept))
        stored = [axis for axis in view.axes if axis != NEW_AXIS]
        as_stored = list(view.axes) == sorted(stored)
        added = () if as_stored else tuple(None if axis == NEW_AXIS else slice(None) for axis in view.axes)
        array = None if buffer else self._tensors[view.name].reshape(shape)
        return axes, array, [sorted(stored).index(axis) for axis in stored], added


def _overhanging(array: np.ndarray, ranges: list[tuple[int, int, int]], fill: float) -> np.ndarray:
    """These ranges of an array, with `fill` where they lie outside it."""
    result = np.full([end - start for start, end, _ in ranges], fill).astype(array.dtype)
    inside = [(min(max(start, 0), length), min(max(end, 0), length)) for start, end, length in ranges]
    if all(low < high for low, high in inside):
        place = tuple(slice(low - start, high - start) for (low, high), (start, *_) in zip(inside, ranges))
        result[place] = array[tuple(slice(*each) for each in inside)]
    return result
