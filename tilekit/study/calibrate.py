"""Fitting a chip family's timing figures to measured kernels."""

from __future__ import annotations

import dataclasses
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from tilekit.errors import TilekitError, need
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.study.measurements import case_of, is_tiled, positive, read_measurements
from tilekit.study.surrogate import Surrogate

ROUNDS = 3  # of solving every kernel, then fitting
_NOISE = {True: 0.04, False: 0.08}  # usual error of a time with, and without, a known tiling
_PRIOR = 0.25  # moving a figure over this share of its range costs as much as one kernel's usual error
_STEP = 0.01  # of a figure's range; wide enough to see past the corners where one limit gives way to another


class Timed(NamedTuple):
    """One measured kernel."""

    surrogate: Surrogate
    measured_us: float
    noise: float
    load_us: float | None  # a matmul's measured MTE2 time, which tells the copies' costs from the rest


def calibrate(measurements: Any, chip: ChipLike) -> Chip:
    """A chip whose timing figures are fitted to measured kernels, each within its physical bounds.

    A figure that the measurements say nothing about keeps its value. Sizes, counts and nominal rates never change.

    Parameters
    ----------
    measurements : path, pandas.DataFrame, result of `validate`, or a list of these
        Tables as for `validate`, or profiler files. Rows of another architecture are left out.
    chip : Chip, name or path
        Where the fit starts, and the chip of rows that name none.

    Returns
    -------
    Chip
        Save it with ``.save(path)``. Its error on the fitted rows flatters it: check it on others with `validate`.

    Examples
    --------
    >>> import pandas as pd, tilekit as tk
    >>> rows = pd.DataFrame({"op": "add", "dtype": "fp16", "shapes": ["16", "32", "64"], "duration_us": 4.0})
    >>> mine = tk.calibrate(rows, "910B1")
    >>> mine.timing["launch_us"] > tk.chip("910B1").timing["launch_us"]
    True
    """
    need("scipy.optimize", "calibrate")
    base = catalog.chip(chip)
    rows = read_measurements(measurements).to_dict("records")
    timed, skipped = timed_kernels(rows, base)
    if not timed:
        cause = next(iter(skipped.values()), "The table has no rows.")
        raise TilekitError(f"None of the {len(rows)} measurements can be used for {base}. The first: {cause}")
    if skipped:
        first = min(skipped)
        warnings.warn(
            f"{len(skipped)} of {len(rows)} rows are left out. Row {first + 1}: {skipped[first]}", stacklevel=2
        )
    kernels = list(timed.values())
    moved = fit_and_solve(kernels, base.timing)
    here = {each.surrogate.coverage for each in kernels if each.surrogate.case.setting.chip.name == base.name}
    return dataclasses.replace(
        base,
        name=f"{base.name.removesuffix('[calibrated]')}[calibrated]",
        timing=FrozenDict(base.timing | moved),
        sources=FrozenDict(base.sources | dict.fromkeys(moved, f"calibrated on {len(timed)} kernels")),
        measured=tuple(sorted({*base.measured, *here})),
        family_measured=tuple(sorted({*base.family_measured, *(each.surrogate.coverage for each in kernels)})),
    )


def timed_kernels(rows: Sequence[Mapping[str, str]], chip: Chip) -> tuple[dict[int, Timed], dict[int, str]]:
    """By row number, the kernels of this chip's family, each solved once, and why each other row is left out."""
    timed, skipped = {}, {}
    for number, row in enumerate(tqdm(rows, desc="calibrate", unit="row", delay=2, leave=False)):
        try:
            if row.get("timing") == "interpreter":
                raise TilekitError("It was timed in Triton's CPU interpreter. Run measure.py on a device.")
            case, measured = case_of(row, chip), positive(row, "duration_us")
            if case.setting.chip.arch != chip.arch:
                raise TilekitError(f"It ran on {case.setting.chip}, which has another architecture.")
            loads = bool(row.get("mte2_us") and is_tiled(row) and case.op._family == "matmul")
            surrogate = Surrogate(case, loads)
            surrogate.solve(chip.timing)
            timed[number] = Timed(
                surrogate, measured, _NOISE[is_tiled(row)], positive(row, "mte2_us") if loads else None
            )
        except TilekitError as error:
            skipped[number] = str(error)
    return timed, skipped


def fit_and_solve(kernels: Sequence[Timed], start: Mapping[str, float]) -> dict[str, float]:
    """The figures that move. New figures may favour other tilings, so fitting and solving take turns."""
    moved = fit(kernels, start)
    for _ in range(ROUNDS - 1):
        for each in tqdm(kernels, desc="calibrate", unit="row", delay=2, leave=False):
            each.surrogate.solve({**start, **moved})
        moved = fit(kernels, start, moved)
    return moved


def fit(
    kernels: Sequence[Timed], start: Mapping[str, float], guess: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Robust least squares on the logarithms of the times, with each figure drawn gently towards its start."""
    ranges = {name: figure["bounds"] for name, figure in catalog.data_file("timing").items() if "bounds" in figure}
    first = np.array([start[name] for name in ranges], float)
    low, high = np.transpose(list(ranges.values()))
    low, high = np.minimum(low, first), np.maximum(high, first)
    origin = (first - low) / (high - low)
    loading = [each for each in kernels if each.load_us]
    measured = np.log([*(each.measured_us for each in kernels), *(each.load_us or 0 for each in loading)])
    noise = np.array([each.noise for each in kernels] + [_NOISE[False]] * len(loading))
    # Rows of one problem share their harness and its quirks, so together they count as the root of their number.
    problems = [(str(each.surrogate.case.op), each.surrogate.case.setting.chip.name) for each in kernels]
    alike = Counter(problems)
    weight = np.array([alike[problem] ** -0.5 for problem in problems] + [1] * len(loading))

    def residuals(points: np.ndarray) -> np.ndarray:
        values = (low + points * (high - low)).T.copy()
        both = [each.surrogate.times_us(list(ranges), values) for each in kernels]
        times = [time for time, _ in both] + [load for (_, load), each in zip(both, kernels) if each.load_us]
        errors = (np.log(times).T - measured) / noise
        # Cauchy's loss: a library kernel that is far from the best tiling must not drag the figures with it.
        losses = 2 * weight * np.log1p(errors**2 / 2)
        return np.hstack([np.sign(errors) * np.sqrt(losses), (points - origin) / _PRIOR])

    def slopes(point: np.ndarray) -> np.ndarray:
        above, below = (np.clip(point + sign * _STEP * np.eye(len(point)), 0, 1) for sign in (1, -1))
        up, down = np.split(residuals(np.vstack([above, below])), 2)
        return (up - down).T / np.diag(above - below)

    begin = (np.array([{**start, **(guess or {})}[name] for name in ranges]) - low) / (high - low)
    found = need("scipy.optimize", "calibrate").least_squares(
        lambda point: residuals(point[None])[0], begin, slopes, bounds=(0, 1), x_scale=0.1, ftol=1e-4, max_nfev=40
    )
    values = low + found.x * (high - low)
    return {
        name: float(f"{value:.4g}") for name, value, shift in zip(ranges, values, found.x - origin) if abs(shift) > 1e-3
    }
