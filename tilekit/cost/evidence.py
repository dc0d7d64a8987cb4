"""What backs a predicted time, and how far to trust it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilekit.hardware.chip import Chip
from tilekit.hardware.isa import data_file
from tilekit.kernel.graph import Kernel

ROWS_FOR_EVIDENCE = 5  # published timings of one op, variant and dtype on one chip


def coverage_of(kernel: Kernel) -> str:
    """The op, variant and dtypes of a kernel, as `Chip.measured` lists them."""
    inputs = [tensor.dtype for tensor in kernel.tensors.values() if tensor.role == "input"][:2]
    output = next(tensor.dtype for tensor in kernel.tensors.values() if tensor.role == "output")
    modes = [mode for stage in kernel.stages if (mode := getattr(stage.primitive, "mode", "plain")) != "plain"]
    return f"{kernel.family} {kernel.variant} {'/'.join(dict.fromkeys([*inputs, output, *modes]))}"


def evidence_for(kernel: Kernel, chip: Chip) -> str:
    """ "measured" if timings on this chip cover the op, variant and dtypes; "family" if those of a sibling do."""
    if not kernel.family:  # the timings of one formula or user's op say nothing of another
        return "extrapolated"
    covered = coverage_of(kernel)
    return "measured" if covered in chip.measured else "family" if covered in chip.family_measured else "extrapolated"


def interval_ratios(kernel: Kernel, chip: Chip) -> tuple[float, float]:
    """The ratios of measured to predicted time between which 90% of held-out kernels like this one lie."""
    measured = evidence_for(kernel, chip) == "measured"
    return ratios_in(data_file("fitted")["intervals"], chip.arch, kernel.family, measured)


def ratios_in(intervals: Mapping[str, Any], arch: int, family: str, measured: bool) -> tuple[float, float]:
    """Where an op has too few timings on an architecture those of all ops serve, and failing those the widest of any.

    A kernel that was not `measured` on its chip takes the wider pair, from fits that left out whole sources.
    """
    own = intervals.get(str(arch), {})
    pairs = own.get(family) or own.get("")
    low, high = pairs[not measured] if pairs else intervals["unmeasured"]
    return low, high


def low_end(time_us: float, ratio: float, at_peak_us: float) -> float:
    """An interval stops at the chip's peak. Published timings that pass it most likely found their inputs in L2."""
    return max(time_us * ratio, min(at_peak_us, time_us))
