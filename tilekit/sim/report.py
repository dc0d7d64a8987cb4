"""The account of what a tiling, or a list of buffers, needs from each memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilekit._display import Shown
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP, Chip
from tilekit.lowering.allocate import Placement
from tilekit.sim.setting import Setting


@dataclass(frozen=True, repr=False)
class Report(Shown):
    """Whether something fits, and if not, why. It is true when `ok`.

    Attributes
    ----------
    problems : tuple of str
        Every overflow, misalignment and broken rule.
    needed, available : mapping
        Bytes, by memory.
    budget : mapping
        Which size `available` is: "usable", "reported", "physical" or "given".
    buffers : tuple
        Each buffer's ``name``, ``memory``, ``shape``, ``padded_shape``, ``dtype``, ``copies``, ``bytes`` (of one
        copy), ``address`` and ``live`` steps.
    tiling : mapping
        The values that the account is drawn up for.
    largest : mapping
        The greatest value of each parameter that fits with the others held; 0 if none does.
    nearest : mapping or None
        For a tiling that does not fit, its variant and the closest values of the given keys that do.
    remarks : tuple of str
        What fits, but is easy to get wrong on the chip.

    Examples
    --------
    >>> import tilekit as tk
    >>> report = tk.fit([tk.Buffer("x", "UB", 48_000, "float32", copies=2)], "910B1")
    >>> report.ok, report.needed["UB"], report.available["UB"], report.budget["UB"]
    (False, 384000, 188160, 'usable')
    """

    subject: str
    chip: Chip
    problems: tuple[str, ...]
    needed: FrozenDict[int]
    available: FrozenDict[int]
    budget: FrozenDict[str]
    buffers: tuple[Placement, ...]
    tiling: FrozenDict[Any]
    largest: FrozenDict[int]
    nearest: FrozenDict[Any] | None = None
    remarks: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{self.subject} {'fits' if self.ok else 'does not fit'} on {self.chip}."]
        lines += [f"  - {problem}" for problem in self.problems]
        lines += [f"  {remark}" for remark in self.remarks]
        lines += [f"  {advice(self)}"] * bool(advice(self))
        return "\n".join(lines + account(self.buffers, self.needed, self.available, self.budget))


def advice(report: Report) -> str:
    """What would fit, in a sentence."""
    if report.nearest is not None:
        changed = {key: new for key, new in report.nearest.items() if report.tiling.get(key) != new}
        return f"The nearest tiling that fits has {tiling_text(changed)}."
    return f"The largest that fits: {tiling_text(report.largest)}." * bool(
        report.largest and "variant" not in report.tiling
    )


def tiling_text(tiling: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in tiling.items())


def peaks(buffers: Sequence[Placement]) -> FrozenDict[int]:
    """The highest address in use in each on-chip memory."""
    ends = {name: [each.address + each.total for each in buffers if each.memory == name] for name in ON_CHIP}
    return FrozenDict({name: max(found, default=0) for name, found in ends.items()})


def account(
    buffers: Sequence[Placement], needed: Mapping[str, int], available: Mapping[str, int], budget: Mapping[str, str]
) -> list[str]:
    """Lines of text for each memory in use and its buffers."""
    lines = []
    for memory, size in needed.items():
        if size:
            lines.append(f"  {memory:<4}{size:>11,} of {available[memory]:,} B ({budget[memory]})")
            lines += [f"      {each.total:>11,}  {_buffer_text(each)}" for each in buffers if each.memory == memory]
    return lines


def _buffer_text(buffer: Placement) -> str:
    shape, padded = ("x".join(map(str, sizes)) for sizes in (buffer.shape, buffer.padded_shape))
    copies = f", {buffer.copies} copies" if buffer.copies > 1 else ""
    return f"{buffer.name}: {shape} {buffer.dtype}{'' if shape == padded else f' padded to {padded}'}{copies}"


def overflows(buffers: Sequence[Placement], setting: Setting) -> list[str]:
    """A sentence for each memory that is too small."""
    problems = []
    for memory, needed in peaks(buffers).items():
        room, budget = setting.capacity[memory], setting.budget[memory]
        if needed > room:
            physical = setting.chip.memory[memory]
            reserve = (
                f"; {physical - room:,} of its {physical:,} B are reserved"
                if budget in ("usable", "reported") and physical > room
                else ""
            )
            parts = [f"{each.name} {each.total:,}" for each in buffers if each.memory == memory]
            problems.append(
                f"{memory} overflows by {needed - room:,} B: it needs {needed:,} B ({', '.join(parts[:12])}"
                f"{', ...' * (len(parts) > 12)}) and has {room:,} B ({budget} budget{reserve})."
            )
    return problems
