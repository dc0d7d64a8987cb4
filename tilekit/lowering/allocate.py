"""Allocate: addresses from lifetimes, for one tiling or as expressions for all of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import Term, binder, maximum, minimum, value
from tilekit.kernel.graph import Kernel
from tilekit.lowering.lookahead import carried


class Layout(NamedTuple):
    """Where each buffer starts, and the highest address in use in each memory."""

    address: dict[str, Term]
    peak: dict[str, Term]


@dataclass(frozen=True)
class Placement:
    """A buffer with every size known. `bytes` is one copy's, and the copies lie end to end from `address`."""

    name: str
    memory: str
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    dtype: str
    copies: int
    bytes: int
    address: int
    live: tuple[int, int] | None

    @property
    def total(self) -> int:
        return self.bytes * self.copies


def conflict(a: Buffer | Placement, b: Buffer | Placement) -> bool:
    """Whether two buffers need the same memory at the same step."""
    return a.memory == b.memory and (not a.live or not b.live or (a.live[0] <= b.live[1] and b.live[0] <= a.live[1]))


def stacking_order(buffers: Sequence[Buffer]) -> list[Buffer]:
    """Buffers in layers that are never live together, the longest-lived lowest. Sizes play no part."""
    layers: list[list[Buffer]] = []
    for buffer in sorted(buffers, key=lambda each: each.live[0] - each.live[1] if each.live else -(2**62)):
        free = next((layer for layer in layers if not any(conflict(buffer, other) for other in layer)), None)
        if free is None:
            layers.append(free := [])
        free.append(buffer)
    return [buffer for layer in layers for buffer in layer]


def stack(ordered: Sequence[Buffer], size: Mapping[str, Term]) -> Layout:
    """Put each buffer just above the earlier ones that it conflicts with."""
    layout = Layout({}, {})
    exposed: list[tuple[Buffer, Term]] = []  # earlier buffers and their ends, less those wholly built over
    for buffer in ordered:
        layout.address[buffer.name] = maximum(*([end for other, end in exposed if conflict(buffer, other)] or [0]))
        exposed = [(other, end) for other, end in exposed if not _covers(buffer, other)]
        exposed.append((buffer, layout.address[buffer.name] + size[buffer.name]))
    for buffer, end in exposed:
        layout.peak[buffer.memory] = maximum(layout.peak.get(buffer.memory, end), end)
    return layout


def _covers(upper: Buffer, lower: Buffer) -> bool:
    within = not upper.live or (lower.live and upper.live[0] <= lower.live[0] and lower.live[1] <= upper.live[1])
    return upper.memory == lower.memory and bool(within)


def with_lifetimes(kernel: Kernel) -> Kernel:
    """The kernel with each buffer's first and last stage, between which its addresses are its own.

    Pipes run ahead of one another, so a buffer that two of them use lives for its whole phase. One that stays
    on a single in-order pipe lives from its first use to its last, and round any loop that carries it.
    """
    stages = kernel.stages
    users: dict[str, list[int]] = {}
    for number, stage in enumerate(stages):
        for name in {view.name for view in stage.views} | {stage.scratch or ""}:
            users.setdefault(name, []).append(number)

    def lifetime(name: str) -> tuple[int, int]:
        used = [stages[number] for number in users[name]]
        first, queued = used[0], any(s.queue != used[0].queue or s.primitive.skippable for s in used)
        if queued or first.phase != used[-1].phase or name in kernel.derived(carried):
            inside = [number for number, stage in enumerate(stages) if first.phase <= stage.phase <= used[-1].phase]
        else:
            starts = first.fresh or first.scratch == name
            shared = [loop for loop in first.loops if starts and all(loop in stage.loops for stage in used)]
            crossed = {loop for stage in used for loop in stage.loops if loop not in shared}
            inside = users[name] + [number for number, stage in enumerate(stages) if crossed.intersection(stage.loops)]
        return min(inside), max(inside)

    return kernel.replace(buffers=tuple(dataclasses.replace(b, live=lifetime(b.name)) for b in kernel.buffers.values()))


def in_use(kernel: Kernel, buffer: Buffer) -> Term:
    """1, or 0 for tilings under which the buffer's phase does not run."""
    first, last = (kernel.stages[step].phase for step in buffer.live or (0, 0))
    return minimum(1, sum(phase.repeat for phase in kernel.phases[first : last + 1]))


def allocate(kernel: Kernel) -> Layout:
    """The kernel's layout, as expressions in its tile parameters."""
    buffers = list(kernel.buffers.values())
    sizes = {buffer.name: buffer.bytes * buffer.copies * in_use(kernel, buffer) for buffer in buffers}
    return stack(stacking_order(buffers), sizes)


def place(buffer: Buffer, address: Term, values: Mapping[str, int]) -> Placement:
    """The buffer under one tiling."""
    shape, padded = (tuple(value(size, values) for size in sizes) for sizes in (buffer.shape, buffer.padded_shape))
    copies, size, start = (value(term, values) for term in (buffer.copies, buffer.bytes, address))
    return Placement(buffer.name, buffer.memory, shape, padded, buffer.dtype, copies, size, start, buffer.live)


def placements(kernel: Kernel, values: Mapping[str, int]) -> tuple[Placement, ...]:
    """Every buffer that the kernel uses under one tiling."""
    address, used = kernel.derived(allocate).address, kernel.buffers.values()
    bind = binder(values)
    placed = (place(b, bind(address[b.name]), values) for b in used if value(in_use(kernel, b), values))
    return tuple(each for each in placed if each.total)
