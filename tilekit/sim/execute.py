"""Execute: every stage on real numbers, through buffers at their allocated addresses.

Memory starts as poison (all bits set, which is NaN in every float type), so that an overlap, padding that was not
cleared or a missed tail shows in the result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import numpy_dtype
from tilekit.kernel.expr import function, value
from tilekit.kernel.formula import convert
from tilekit.kernel.ir import Stage, Tensor, View
from tilekit.kernel.primitives.base import Operand
from tilekit.lowering.program import Body, Program, Skipped, programs
from tilekit.sim.plan import Plan
from tilekit.sim.results import provenance

if TYPE_CHECKING:
    import xarray as xr

POISON = 0xFF
MAX_STAGE_RUNS = 5_000_000
MAX_BYTES = 4 * 2**30


def execute(plan: Plan, inputs: Sequence[Any], named: Mapping[str, Any]) -> xr.Dataset:
    """The op's outputs. ``attrs`` also holds the bytes that were moved over each path."""
    import xarray as xr

    kernel = plan._kernel
    running = programs(kernel, plan._setting.values(kernel) | plan._numbers)
    shapes = {name: tuple(value(size, plan._numbers) for size in t.shape) for name, t in kernel.tensors.items()}
    sizes = {name: math.prod(shapes[name]) * numpy_dtype(t.dtype).itemsize for name, t in kernel.tensors.items()}
    runs = sum(program.stage_runs().sum() for program in running)
    if runs > MAX_STAGE_RUNS or sum(sizes.values()) > MAX_BYTES:
        raise TilekitError(
            f"Executing this plan takes {runs:,.0f} stage runs and {sum(sizes.values()):,} B of tensors; the limits "
            f"are {MAX_STAGE_RUNS:,} and {MAX_BYTES:,}. Execute a smaller shape, or use larger tiles."
        )
    tensors = _given_inputs([t for t in kernel.tensors.values() if t.role == "input"], inputs, named)
    for name, tensor in kernel.tensors.items():
        if tensor.role != "input":
            tensors[name] = np.full(sizes[name], POISON, np.uint8).view(numpy_dtype(tensor.dtype)).reshape(shapes[name])
    moved = dict.fromkeys(plan.chip.paths, 0)
    with np.errstate(all="ignore"):
        for program in running:
            machine = _Unit(plan, program, tensors, moved)
            for number in range(program.rounds):
                program.values["phase.round"] = number
                for core in range(program.cores):
                    machine.power_on()
                    for skipped in program.jobs(core):
                        machine.run(program.job, skipped)
    outputs = {}
    for name, tensor in kernel.tensors.items():
        if tensor.role == "output":
            label = tensor.label or name
            dims = [f"{label}_{axis}" for axis in range(len(tensor.part))]
            part: Any = (*map(slice, tensor.part), ...)
            outputs[label] = dims, tensors[name][part]
    return xr.Dataset(outputs, attrs=provenance(plan) | {"paths": list(moved), "traffic_bytes": list(moved.values())})


def _given_inputs(wanted: list[Tensor], inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, np.ndarray]:
    names = [tensor.name for tensor in wanted]
    given = dict(zip(names, inputs))
    for name in named:
        if name not in names:
            raise unknown("input", name, names)
    if len(inputs) + len(named) != len(names) or given.keys() & named.keys():
        raise TilekitError(
            f"This op takes {', '.join(names)}, each once, but {len(inputs) + len(named)} arrays were given: "
            f"{', '.join([*given, *named]) or 'none'}."
        )
    return {
        tensor.name: as_input(tensor.name, (given | dict(named))[tensor.name], tensor.shape, tensor.dtype)
        for tensor in wanted
    }


def as_input(name: str, data: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """`data` as a tensor of that shape and dtype. Floats are rounded, but nothing is wrapped or truncated."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise TilekitError(f"Input {name!r} is not an array: {error}") from error
    if array.shape == (1, *shape):  # a batch of one
        array = array[0]
    if array.shape != shape:
        raise TilekitError(f"Input {name!r} has shape {array.shape}, but the op was made for {shape}. Change either.")
    target = numpy_dtype(dtype)
    numeric = array.dtype.kind in "iuf" or array.dtype.name == "bfloat16"
    if not (numeric or (array.dtype.kind == "b" and target.kind in "biu")):
        raise TilekitError(
            f"Input {name!r} holds {array.dtype}, but the op takes {dtype}. Convert it to numbers first."
        )
    converted = convert(array, dtype)
    if target.kind in "biu" and array.dtype != target and not np.array_equal(converted, array):
        raise TilekitError(f"Input {name!r} has values that {dtype} cannot hold. Round or clip them first.")
    return np.asarray(converted, order="C")


class _Unit:
    """The memories of a cube core and its vector cores, or of one vector core."""

    def __init__(self, plan: Plan, program: Program, tensors: dict[str, np.ndarray], moved: dict[str, int]) -> None:
        self._program, self._values, self._tensors, self._moved = program, program.values, tensors, moved
        self._stages = dict(plan.graph.nodes(data="stage"))
        used = {view.name for stage in program.stages for view in stage.reads + stage.writes}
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
            for lane in range(program.phase.lanes):
                place = buffer.memory, lane if buffer.memory == "UB" else 0
                memory = self._memories.setdefault(place, np.empty(end, np.uint8))
                copies = memory[address[buffer.name] :][: buffer.total].view(numpy_dtype(buffer.dtype))
                self._slots[buffer.name, lane] = list(copies.reshape(buffer.copies, *buffer.padded_shape))
        self._fills = dict.fromkeys(used, 0)
        self._windows: dict[int, tuple[Any, ...]] = {}

    def power_on(self) -> None:
        for memory in self._memories.values():
            memory.fill(POISON)
        self._fills = dict.fromkeys(self._fills, -1)

    def run(self, body: Body, skipped: Skipped) -> None:
        for item in body.items:
            if isinstance(item, Body):
                assert item.loop is not None
                for trips, inner in self._program.runs(item.loop, skipped):
                    for trip in trips:
                        self._values[item.loop.index.args[0]] = trip
                        self.run(item, inner)
            elif item.name not in skipped:
                self._run_stage(self._stages[item.name])

    def _run_stage(self, stage: Stage) -> None:
        for view in stage.writes if stage.fresh else ():
            self._fills[view.name] += 1
        for lane in range(self._program.kernel.lanes(stage)):
            self._values["core.lane"] = lane
            reads = [self._operand(stage, view, lane) for view in stage.reads]
            writes = [self._operand(stage, view, lane) for view in stage.writes]
            if not all(operand.valid.size for operand in writes):
                continue
            self._dirty(stage, lane)
            try:
                stage.primitive.run(stage, reads, writes, self._values)
            except (ValueError, TypeError) as error:
                shapes = ", ".join(
                    f"{v.name} {o.valid.shape}" for v, o in zip(stage.reads + stage.writes, reads + writes)
                )
                raise TilekitError(f"Stage {stage.name!r} cannot run on {shapes}: {error}") from error
            self._dirty(stage, lane)
            if stage.path:
                self._moved[stage.path] += writes[0].valid.nbytes
        self._values["core.lane"] = 0

    def _dirty(self, stage: Stage, lane: int) -> None:
        """A primitive may leave anything in its temporary space, at any time while it runs."""
        if stage.scratch:
            self._slots[stage.scratch, lane][0].fill(POISON)

    def _operand(self, stage: Stage, view: View, lane: int) -> Operand:
        if id(view) not in self._windows:
            buffer = self._program.kernel.buffers.get(view.name)
            units = buffer.units if buffer else (1,) * len(view.shape)
            shape = [value(size, self._values) for size in view.shape]
            kept = [axis in view.axes for axis in range(len(shape))]
            axes = list(zip(map(function, view.start), map(function, view.size), shape, units, kept))
            self._windows[id(view)] = axes, None if buffer else self._tensors[view.name].reshape(shape)
        axes, array = self._windows[id(view)]
        if array is None:
            slots = self._slots[view.name, lane]
            array = slots[self._fills[view.name] % len(slots)]
        valid: list[Any] = []
        padded: list[Any] = []
        for start_of, size_of, room, unit, kept in axes:
            start = start_of(self._values)
            end = start + size_of(self._values)
            if end > start and (start < 0 or end > room):
                raise TilekitError(
                    f"Stage {stage.name!r} reaches elements {start} to {end - 1} of {view.name!r}, "
                    f"which has {room} there."
                )
            valid.append(slice(start, end) if kept else start)
            padded.append(slice(start, end + -end % unit) if kept else start)
        return Operand(array[(*valid, ...)], array[(*padded, ...)])
