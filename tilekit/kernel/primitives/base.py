"""What every primitive declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import Stage


class Operand(NamedTuple):
    """A view's memory while a stage runs."""

    valid: np.ndarray
    padded: np.ndarray  # `valid`, and the padding after it


class Primitive:
    """One kind of instruction. For your own, subclass this as a frozen dataclass whose fields are numbers or text.

    Give it `run` and `cycles`, and add it to a kernel with ``k.stage``. ``tk.load(path, primitives=[...])`` opens a
    plan that uses it.

    Attributes
    ----------
    pipe : str
        The pipe that runs it; "VECTOR" unless you set another.

    Examples
    --------
    >>> import dataclasses, tilekit as tk
    >>> @dataclasses.dataclass(frozen=True)
    ... class Reverse(tk.Primitive):
    ...     def cycles(self, stage):
    ...         return stage.reads[0].tile[-1] / 8
    ...     def run(self, stage, reads, writes, at):
    ...         writes[0].valid[...] = reads[0].valid[::-1]
    >>> def describe(k):
    ...     x, y = k.input("x", 3, "int32"), k.output("y", 3, "int32")
    ...     with k.deal((1, 1)):
    ...         result = k.buffer("result", "UB", 3, "int32")
    ...         k.stage(Reverse(), [k.copy(x, "UB")], [result])
    ...         k.copy(result, y)
    >>> tk.execute(tk.solve(tk.Op("reverse", describe), "910B1"), [1, 2, 3]).y.values.tolist()
    [3, 2, 1]
    """

    pipe: ClassVar[str] = "VECTOR"
    transfers: ClassVar[bool] = False  # it moves its last operand from one memory to another
    skippable: ClassVar[bool] = False  # running it again on the same operands changes nothing

    def cycles(self, stage: Stage) -> Term:
        """The cycles that one run takes, from the ``tile`` shapes of ``stage.reads`` and ``stage.writes``."""
        raise TilekitError(f"The primitive {type(self).__name__} has no cost. Give it a method cycles(self, stage).")

    def flops(self, stage: Stage) -> Term:
        """The useful arithmetic of one run, padding aside."""
        return 0

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        """Do the work with NumPy, on each operand's ``valid`` array. `at` holds the tiling and the loop indices."""
        if writes:
            raise TilekitError(f"The primitive {type(self).__name__} has no meaning. Give it a method run.")


@dataclass(frozen=True)
class Marker(Primitive):
    """A point in a queue that only takes a buffer's next slot, or waits until the pipe `after` is idle."""

    after: str = ""

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        """It leaves the slot as it is."""
