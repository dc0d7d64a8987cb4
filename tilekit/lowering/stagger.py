"""Staggering: each core starts a loop at another trip, so that cores do not ask L2 for one line at once."""

from __future__ import annotations

import dataclasses

from tilekit.errors import TilekitError
from tilekit.kernel.expr import where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import CORE
from tilekit.kernel.transforms import Stagger


def stagger(kernel: Kernel, asked: Stagger) -> Kernel:
    """The kernel with the loop's whole tiles walked from the core's own number. A tail still comes last."""
    if not any(loop.name == asked.loop for stage in kernel.stages for loop in stage.loops):
        raise TilekitError("stagger() takes the span of a loop() that has stages in it.")
    return kernel.with_loop(asked.loop, lambda loop: dataclasses.replace(loop, first=where(asked.when, CORE, 0)))
