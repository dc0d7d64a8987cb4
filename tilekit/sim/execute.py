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
from tilekit.hardware.dtypes import bits, is_float, numpy_dtype
from tilekit.kernel.expr import value
from tilekit.kernel.formula import convert
from tilekit.kernel.ir import ROUND, Tensor, name_of
from tilekit.lowering.program import programs
from tilekit.sim.plan import Plan
from tilekit.sim.results import provenance
from tilekit.sim.unit import POISON, Unit

if TYPE_CHECKING:
    import xarray as xr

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
    tensors = _given_inputs([t for t in kernel.tensors.values() if t.role == "input"], shapes, inputs, named)
    for name, tensor in kernel.tensors.items():
        if tensor.updates:
            tensors[name] = tensors[tensor.updates].copy()
        elif tensor.role != "input":
            tensors[name] = np.full(sizes[name], POISON, np.uint8).view(numpy_dtype(tensor.dtype)).reshape(shapes[name])
    moved = dict.fromkeys(plan.chip.paths, 0.0)
    with np.errstate(all="ignore"):
        for program in running:
            machine = Unit(plan, program, tensors, moved)
            for number in range(program.rounds):
                program.values[name_of(ROUND)] = number
                for core in range(program.cores):
                    machine.power_on()
                    for skipped in program.jobs(core):
                        for stage in program.walk(program.job, skipped):
                            machine.run(stage)
    outputs = {}
    for name, tensor in kernel.tensors.items():
        if tensor.role == "output":
            label = tensor.label or name
            dims = [f"{label}_{axis}" for axis in range(len(tensor.part))]
            part: Any = (*(slice(value(size, plan._numbers)) for size in tensor.part), ...)
            native = numpy_dtype(tensor.dtype).kind in "biu" or tensor.dtype in ("float16", "float32", "float64")
            saved_as = {} if native else {"dtype": "float32" if is_float(tensor.dtype) else "int8"}  # in netCDF
            outputs[label] = xr.Variable(dims, tensors[name][part], encoding=saved_as)
    return xr.Dataset(
        outputs,
        attrs=provenance(plan) | {"paths": list(moved), "traffic_bytes": [round(size) for size in moved.values()]},
    )


def _given_inputs(
    wanted: list[Tensor], shapes: Mapping[str, tuple[int, ...]], inputs: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, np.ndarray]:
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
        tensor.name: as_input(tensor.name, (given | dict(named))[tensor.name], shapes[tensor.name], tensor.dtype)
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
    numeric = array.dtype.kind in "iuf" or array.dtype.name.startswith(("bfloat", "float", "int"))
    if not (numeric or (array.dtype.kind == "b" and target.kind in "biu")):
        raise TilekitError(
            f"Input {name!r} holds {array.dtype}, but the op takes {dtype}. Convert it to numbers first."
        )
    converted = convert(array, dtype)
    if (
        not is_float(dtype)
        and array.dtype != target
        and not np.array_equal(converted.astype(array.dtype) if bits(dtype) < 8 else converted, array)
    ):
        raise TilekitError(f"Input {name!r} has values that {dtype} cannot hold. Round or clip them first.")
    return np.asarray(converted, order="C")
