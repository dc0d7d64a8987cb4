"""Showing where the time goes when HBM or L2, and not any one core, sets a phase's length."""

from __future__ import annotations

from tilekit.cost.copies import shared_byte_us
from tilekit.lowering.program import Program
from tilekit.sim.estimate import floor_of
from tilekit.sim.schedule import Scheduler

_CLOSE = 1e-7


def slowed_to_floor(program: Program) -> Program:
    """The phase with its GM copies slowed until the slowest core ends at the floor, if it would end before it.

    Reads and writes each have their share of the ceilings to themselves, and this is what they lose to each other.
    """
    floor = program.values[floor_of(program.number)] * (1 - _CLOSE)
    names = [shared_byte_us(stage).args[0] for stage in program.stages if stage.gm_view]

    def slowed(factor: float) -> tuple[Program, float]:
        rates = {name: program.values[name] * factor for name in names}
        trial = Program(program.kernel, program.number, program.values | rates)
        return trial, float(Scheduler(trial).finish_us().max()) - floor

    best, short = slowed(1)
    if short >= 0 or not names:
        return best
    low, high = 1.0, 2.0
    while (over := slowed(high)[1]) < 0:
        low, short, high = high, over, 2 * high
    # The time is convex and piecewise linear in the factor, so chords approach the root from below.
    for step in range(60):
        middle = low - short * (high - low) / (over - short) if step % 3 < 2 else (low + high) / 2
        trial, miss = slowed(middle)
        if miss > floor * _CLOSE / 2:
            high, over = middle, miss
            continue
        best, low, short = trial, middle, miss
        if short > -floor * _CLOSE:
            break
    return best
