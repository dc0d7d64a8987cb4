"""A chip's hardware parameters as variables. Costs are expressions in these, so one program serves any values."""

from __future__ import annotations

from tilekit.hardware.chip import Chip
from tilekit.kernel.expr import Expr, Term, var


def parameter(name: str) -> Expr:
    return var(f"chip.{name}")


def cycles_us(cycles: Term) -> Term:
    return cycles / parameter("clock_mhz")


def parameter_values(chip: Chip) -> dict[str, float]:
    """The value of each variable. A cube that lacks a dtype has no rate for it, so an old plan takes float16's."""
    rates = {"clock_mhz": chip.clock_mhz, "hbm_gb_s": chip.hbm_gb_s, "l2_gb_s": chip.l2_gb_s}
    macs = dict.fromkeys(("bfloat16", "float32"), chip.macs["float16"]) | chip.macs
    named = chip.timing | rates | {f"macs_{dtype}": count for dtype, count in macs.items()}
    return {f"chip.{name}": number for name, number in named.items()}


def reachable_gb_s(chip: Chip) -> dict[str, float]:
    """The rates that copies reach."""
    return {"HBM": chip.hbm_gb_s * chip.timing["hbm_efficiency"], "L2": chip.l2_gb_s * chip.timing["l2_efficiency"]}


def vector_repeats_per_cycle(chip: Chip) -> float:
    """The most simple instructions on 256 bytes that a vector core completes in a cycle."""
    return 1 / min(1, chip.timing["vector_repeat_cycles"])
