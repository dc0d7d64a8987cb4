"""What every primitive declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tilekit.kernel.expr import Expr, Term, var
from tilekit.kernel.ir import Stage


def figure(name: str) -> Expr:
    """One of the chip's figures. Costs are expressions in these, so one graph serves any values of them."""
    return var(f"chip.{name}")


def cycles_us(cycles: Term) -> Term:
    return cycles / figure("clock_mhz")


class Operand(NamedTuple):
    """A view's memory while a stage runs."""

    valid: np.ndarray
    padded: np.ndarray  # `valid`, and the padding after it


class Primitive:
    """One kind of instruction. Subclasses are frozen dataclasses whose fields are data."""

    transfers: ClassVar[bool] = False  # it moves its last operand from one memory to another
    skippable: ClassVar[bool] = False  # running it again on the same operands changes nothing

    def duration(self, stage: Stage) -> Term:
        """Microseconds for which one run occupies its pipe."""
        raise NotImplementedError

    def unqueued(self, stage: Stage) -> Term:
        """Microseconds more on its pipe if its result has one copy, so that no run is queued behind another."""
        return 0

    def latency(self, stage: Stage) -> Term:
        """Microseconds from the end of a run until its result can be read."""
        return 0

    def hold(self, stage: Stage, duration: Term) -> Term:
        """Microseconds from the start of a run until its operands may be overwritten."""
        return duration

    def flops(self, stage: Stage) -> Term:
        """The useful arithmetic of one run, padding aside."""
        return 0

    def instructions(self, stage: Stage) -> int:
        """The vector instructions in its code, each of which is fetched once when the kernel starts."""
        return 0

    def accumulates(self) -> bool:
        """Whether it adds to what its destination in GM holds, and so reads that too."""
        return False

    def bypasses_l2(self) -> Term:
        """1 where what it reads from GM is not kept in L2."""
        return 0

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        """Do the work with NumPy. `at` holds the tiling and the loop indices."""
