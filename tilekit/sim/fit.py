"""Will a list of buffers fit? The allocator of plans, for kernels that are described by their buffers alone."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP
from tilekit.hardware.dtypes import BLOCK_BYTES
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import names_in, value
from tilekit.kernel.ir import bytes_of
from tilekit.lowering.allocate import Placement, conflict, place, stack, stacking_order
from tilekit.sim.report import Report, overflows, peaks
from tilekit.sim.setting import Setting

MAX_BUFFERS = 1000
_LARGEST = 2**32


def fit(buffers: Iterable[Buffer], setting: Setting) -> Report:
    """With parameters, the account is for the largest value of the first that fits, the others being 1."""
    listed = _checked(buffers)
    names = [name for b in listed for size in (*b.shape, b.copies) for name in sorted(names_in(size))]
    smallest, layered = dict.fromkeys(names, 1), stacking_order(listed)

    def largest(name: str) -> int:
        def too_large(size: int) -> bool:
            return bool(overflows(_placed(layered, smallest | {name: size}), setting))

        return bisect.bisect_left(range(1, _LARGEST), True, key=too_large)

    found = {name: largest(name) for name in smallest}
    values = smallest | {name: max(1, found[name]) for name in names[:1]}
    position = {buffer.name: number for number, buffer in enumerate(listed)}
    placed = sorted(_placed(layered, values), key=lambda each: position[each.name])
    fixed_rows = [each for each, buffer in zip(placed, listed) if not names_in(buffer.shape[-1])]
    problems = (*overflows(placed, setting), *filter(None, map(_misalignment, fixed_rows)))
    account = (peaks(placed), setting.capacity, setting.budget, tuple(placed))
    remarks = tuple(filter(None, map(_ragged_end, fixed_rows)))
    sizes = FrozenDict(values), FrozenDict(found)
    return Report("The list of buffers", setting.chip, problems, *account, *sizes, remarks=remarks)


def _checked(buffers: Iterable[Buffer]) -> list[Buffer]:
    listed = list(buffers) if isinstance(buffers, Iterable) else [buffers]
    if len(listed) > MAX_BUFFERS or not all(isinstance(each, Buffer) and each.memory in ON_CHIP for each in listed):
        raise TilekitError(f"fit takes a list of up to {MAX_BUFFERS:,} tk.Buffer values in {', '.join(ON_CHIP)}.")
    for name, count in Counter(buffer.name for buffer in listed).items():
        if count > 1:
            raise TilekitError(f"{count} buffers are called {name!r}. Give each its own name, or use copies={count}.")
    return listed


def _placed(layered: Sequence[Buffer], values: Mapping[str, int]) -> list[Placement]:
    """The lower of two stacks: in the order that plans use, and in one that the sizes, being known, suggest."""
    size = {buffer.name: max(0, value(buffer.bytes * buffer.copies, values)) for buffer in layered}
    layouts = [stack(layered, size)]
    if any(buffer.live for buffer in layered):
        layouts.append(stack(_first_fit_order(layered, size), size))
    best = {memory: min(layouts, key=lambda layout: layout.peak.get(memory, 0)) for memory in ON_CHIP}
    return [place(buffer, best[buffer.memory].address[buffer.name], values) for buffer in layered]


def _first_fit_order(buffers: Sequence[Buffer], size: Mapping[str, int]) -> list[Buffer]:
    """By address, when each buffer in turn, the largest first, takes the lowest gap that holds it."""
    placed: list[tuple[int, Buffer]] = []
    for buffer in sorted(buffers, key=lambda each: -size[each.name]):
        address = 0
        for start, other in placed:
            if start < address + size[buffer.name] and conflict(buffer, other):
                address = max(address, start + size[other.name])
        bisect.insort(placed, (address, buffer), key=lambda pair: pair[0])
    return [buffer for _, buffer in placed]


def _ragged_end(buffer: Placement) -> str:
    size = bytes_of(buffer.shape[-1], buffer.dtype)
    if buffer.memory != "UB" or size % BLOCK_BYTES == 0 or any(rows > 1 for rows in buffer.shape[:-1]):
        return ""
    return (
        f"{buffer.name} is {size:,} B, so it ends inside a {BLOCK_BYTES} B block. DataCopy moves whole blocks and "
        f"would drop the last {size % BLOCK_BYTES} B: use DataCopyPad, or copy {buffer.padded_shape[-1]} elements."
    )


def _misalignment(buffer: Placement) -> str:
    cols, padded = buffer.shape[-1], buffer.padded_shape[-1]
    if buffer.memory != "UB" or cols == padded or all(rows == 1 for rows in buffer.shape[:-1]):
        return ""
    return (
        f"The rows of {buffer.name} are {bytes_of(cols, buffer.dtype):,} B, but each UB row must start on a "
        f"{BLOCK_BYTES} B boundary. Use {padded} columns, or allocate {padded} and copy {cols}."
    )
