"""Block swizzle: the order in which jobs are dealt. Execution walks it, and the model of L2 is derived from it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilekit.kernel.expr import Term, equal, minimum, where
from tilekit.kernel.ir import SWIZZLES, Phase


def is_swizzled(phase: Phase, name: str) -> Term:
    return equal(phase.swizzle, SWIZZLES.index(name))


def band_of(phase: Phase) -> Term:
    """The trips of the banded loop that are taken together. Rows and columns are the two ends of that."""
    trips = phase.dealt[phase.banded].upper_trips
    banded = 1 if phase.band == 1 else minimum(phase.band, trips)
    return where(is_swizzled(phase, "row"), 1, where(is_swizzled(phase, "column"), trips, banded))


def job_at(number: int, trips: Sequence[int], banded: int, band: int, diagonal: bool) -> list[int]:
    """The trip of each loop in job `number` of a grid.

    From the outside in, the order is: the loops before the banded one, its bands, the loops after it, and the trips
    within a band. A diagonal order moves on along the later loops too with each job, as MatMulV3 does.
    """
    after = math.prod(trips[banded + 1 :])
    before, rest = divmod(number, trips[banded] * after)
    first, rest = divmod(rest, band * after)
    height = min(band, trips[banded] - first * band)
    column = (rest + rest // math.lcm(height, after)) % after if diagonal else rest // height
    return [*_digits(before, trips[:banded]), first * band + rest % height, *_digits(column, trips[banded + 1 :])]


def _digits(number: int, bases: Sequence[int]) -> list[int]:
    digits = []
    for base in bases[::-1]:
        number, digit = divmod(number, base)
        digits.append(digit)
    return digits[::-1]
