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
    own = [each.T @ each for each in map(slopes, plans)]
    taken: dict[str, list[int]] = {plan.op.name: [] for plan in plans}
    chosen: list[int] = []

    def of_one_problem(places: list[int]) -> np.ndarray:
        """`calibrate` counts the rows of one problem as the root of their number."""
        return sum((own[place] for place in places), 0 * own[0]) / np.sqrt(max(1, len(L2_STATES) * len(places)))

    while len(chosen) < min(count, len(plans)):
        known = {name: of_one_problem(places) for name, places in taken.items()}
        information, gains = np.eye(len(own[0])) + sum(known.values()), {}
        for place in set(range(len(plans))) - set(chosen):
            name = plans[place].op.name
            gains[place] = np.linalg.slogdet(information - known[name] + of_one_problem([*taken[name], place]))[1]
        chosen.append(max(sorted(gains), key=gains.__getitem__))
        taken[plans[chosen[-1]].op.name].append(chosen[-1])
    return chosen
