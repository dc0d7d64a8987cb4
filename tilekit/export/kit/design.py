"""Choosing the kernels whose times would pin down the chip's timing figures best: a greedy D-optimal design."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilekit.cost.parameters import parameter
from tilekit.hardware import catalog
from tilekit.kernel.ir import name_of
from tilekit.sim.estimate import estimate
from tilekit.sim.plan import Plan
from tilekit.sim.setting import setting_for
from tilekit.sim.tilings import EXACT, Evaluator, rows_of

L2_STATES = ("cold", "warm")
_DOUBT = 0.25  # of a figure's range, before any measurement
_NOISE = 0.08  # of one time
_STEP = 0.02  # of a figure's range


def slopes(plan: Plan) -> np.ndarray:
    """For each state of L2 and each fitted figure, how far the doubt in the figure moves the time, against noise."""
    ranges = {name: figure["bounds"] for name, figure in catalog.data_file("timing").items() if "bounds" in figure}
    start, widths = np.array([plan.chip.timing[name] for name in ranges], float), np.ptp(list(ranges.values()), axis=1)
    points = start[:, None] + np.hstack([np.zeros((len(start), 1)), np.diag(_STEP * widths)])
    extra, kernel = (tuple(name_of(parameter(name)) for name in ranges), points), plan._kernel
    found = []
    for state in L2_STATES:
        evaluate = Evaluator(kernel, setting_for(plan.chip, None, state).values(kernel))
        row, taken = evaluate.dealt(rows_of(kernel, plan._numbers, {})), np.zeros(points.shape[1], np.int64)
        times = np.log(evaluate((kernel.derived(estimate).bound_us,), row, EXACT, taken, extra)[0])
        found.append((times[1:] - times[0]) / _STEP * _DOUBT / _NOISE)
    return np.array(found)


def most_telling(plans: Sequence[Plan], count: int) -> list[int]:
    """The places of `count` plans. Each shrinks the doubt most, given those before it, so any first few are useful."""
    left = {place: slopes(plan) for place, plan in enumerate(plans)}
    information, chosen = np.eye(left[0].shape[1]), list[int]()
    while left and len(chosen) < count:
        gains = {place: np.linalg.slogdet(information + own.T @ own)[1] for place, own in left.items()}
        chosen.append(max(gains, key=gains.__getitem__))
        taken = left.pop(chosen[-1])
        information += taken.T @ taken
    return chosen
