"""Robust least squares on the logarithms of measured times, with each parameter drawn gently towards its start."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from tilekit.errors import need
from tilekit.hardware.isa import data_file
from tilekit.study.surrogate import Kernels

ROUNDS = 3  # of solving every kernel, then fitting
ROWS_FOR_A_PARAMETER = 3  # with fewer, only the parameters that the times depend on most are fitted
# Chips of one architecture differ in their memories, and in the software that starts their kernels.
OF_A_CHIP = ("cold_launch_us", "read_tiling_us", "hbm_efficiency", "l2_efficiency")
_ROWS_OF_A_CHIP = 20  # a chip with fewer takes its architecture's values
_NOISE = {True: 0.04, False: 0.08}  # usual error of a time with, and without, a known tiling
_SLACK = 2  # outside its matmuls, the library is this much more apt to be slower than our best tiling than faster
_PRIOR = 0.25  # moving a parameter over this share of its range costs as much as one kernel's usual error
_PRIOR_OF_A_CHIP = 0.2
_LENIENCIES = (8, 2)  # squared errors, in usual ones, at which the loss bends. A wide one first avoids local minima
_STEP = 0.01  # of a parameter's range; wide enough to see past the corners where one limit gives way to another


class Fitted(NamedTuple):
    """The parameters that moved: for the architecture, and for those of its chips that have values of their own."""

    family: dict[str, float]
    chips: dict[str, dict[str, float]]

    def of(self, chip: str) -> dict[str, float]:
        return self.family | self.chips.get(chip, {})


def bounds() -> dict[str, tuple[float, float]]:
    """The parameters that are fitted, each with its physical bounds."""
    return {name: tuple(entry["bounds"]) for name, entry in data_file("timing").items() if "bounds" in entry}


def predicted_us(kernels: Kernels, start: Mapping[str, float], fitted: Fitted) -> np.ndarray:
    """The kernels' times under fitted parameters, with no new search."""
    names = list(bounds())
    of_chip = {chip: {**start, **fitted.of(chip)} for chip in {each.chip for each in kernels}}
    values = np.array([[of_chip[each.chip][name] for each in kernels] for name in names], float)
    return kernels.times_us(names, values[:, :, None])[0, :, 0]


def fit_and_solve(kernels: Kernels, start: Mapping[str, float]) -> Fitted:
    """New parameters may favour other tilings, so fitting and solving take turns."""
    fitted = fit(kernels, start)
    for _ in range(ROUNDS - 1):
        for each in tqdm(kernels, desc="calibrate", unit="row", delay=2, leave=False):
            each.keep(each.case.with_timing({**start, **fitted.of(each.chip)}).plan())
        kernels.refresh()
        fitted = fit(kernels, start, guess=fitted)
    return fitted


def fit(
    kernels: Kernels,
    start: Mapping[str, float],
    weights: np.ndarray | None = None,
    pooled: bool = False,
    guess: Fitted | None = None,
    jitter: np.random.Generator | None = None,
) -> Fitted:
    """A `pooled` fit is of a whole architecture: its chips may differ, and few rows fit few parameters.

    `jitter` moves the starts at random by their own uncertainty, for one draw of what the timings leave open.
    """
    problem = _Problem(kernels, start, np.ones(len(kernels)) if weights is None else weights, pooled)
    if jitter is not None:
        problem.centre = np.clip(
            problem.centre + problem.prior / 2 * jitter.normal(size=len(problem.prior)), *problem.box
        )
    point = np.clip(problem.point_of(guess or Fitted({}, {})), *problem.box)
    for problem.leniency in _LENIENCIES[-1:] if guess else _LENIENCIES:
        point = (
            need("scipy.optimize", "calibrate")
            .least_squares(problem.residuals, point, problem.slopes, problem.box, x_scale=0.1, ftol=1e-4, max_nfev=40)
            .x
        )
    return problem.fitted_at(point)


class _Problem:
    """A point has each free parameter as a share of its range, then each chip's offsets from some of those."""

    def __init__(self, kernels: Kernels, start: Mapping[str, float], weights: np.ndarray, pooled: bool) -> None:
        self._kernels, self._start, self.leniency = kernels, start, _LENIENCIES[-1]
        self._loading = np.flatnonzero([bool(each.load_us) for each in kernels])
        times = np.array([(each.measured_us, each.load_us or 1) for each in kernels]).T
        self._measured = np.log(self._observed(times))
        noise = np.array([(_NOISE[each.tiled], _NOISE[False]) for each in kernels]).T
        self._noise = self._observed(noise)
        loosely_tuned = [pooled and not each.tiled and "matmul" not in each.family for each in kernels]
        self._slack = self._observed(np.array([np.where(loosely_tuned, _SLACK, 1)] * 2))
        # Rows of one problem share their harness and its quirks, so together they count as the root of their number.
        problems = [(str(each.case.op), each.chip) for each in kernels]
        alike = Counter(problems)
        self._weight = self._observed(np.array([weights * [alike[each] ** -0.5 for each in problems]] * 2))
        counts = Counter(each.chip for each, weight in zip(kernels, weights) if weight)
        chips = sorted(
            chip for chip, count in counts.items() if pooled and len(counts) > 1 and count >= _ROWS_OF_A_CHIP
        )
        self._choose(list(bounds()), [])
        influence = (self._log_slopes(self.centre) ** 2).T @ self._weight
        most = max(1, counts.total() // ROWS_FOR_A_PARAMETER) if pooled else len(influence)
        kept = np.sort(np.argsort(-influence, kind="stable")[:most])
        self._choose([self._names[number] for number in kept if influence[number]], chips)

    def _choose(self, names: Sequence[str], chips: Sequence[str]) -> None:
        self._names, first = list(names), np.array([self._start[name] for name in names], float)
        low, high = np.transpose([bounds()[name] for name in names])
        # An architecture that starts beyond a bound, as the 950's fused formulas do, is not held to it.
        self._low = np.where(first < low, first / 2, low)
        self._span = np.maximum(high, first) - self._low
        self._offsets = [(chip, names.index(name)) for chip in chips for name in OF_A_CHIP if name in names]
        self._on_chip = [np.array([each.chip == chip for each in self._kernels]) for chip, _ in self._offsets]
        counts = len(names), len(self._offsets)
        self.centre = np.concatenate([(first - self._low) / self._span, np.zeros(counts[1])])
        self.prior = np.repeat([_PRIOR, _PRIOR_OF_A_CHIP], counts)
        self.box = np.repeat([0.0, -1.0], counts), np.ones(sum(counts))

    def _observed(self, both: np.ndarray) -> np.ndarray:
        """Every kernel's time, then the load times that were measured."""
        return np.concatenate([both[0], both[1][self._loading]])

    def _shares(self, point: np.ndarray) -> np.ndarray:
        """Over (parameter, kernel)."""
        shares = np.repeat(point[: len(self._names), None], len(self._kernels), 1)
        for offset, (_, number), own in zip(point[len(self._names) :], self._offsets, self._on_chip):
            shares[number, own] += offset
        return shares.clip(0, 1)

    def _logs(self, shares: np.ndarray) -> np.ndarray:
        values = self._low[:, None, None] + shares * self._span[:, None, None]
        return np.log(self._observed(self._kernels.times_us(self._names, values)))

    def _errors(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each error as a multiple of the usual one, and that."""
        errors = self._logs(self._shares(point)[:, :, None])[:, 0] - self._measured
        usual = self._noise * np.where(errors < 0, self._slack, 1)
        return errors / usual, usual

    def _log_slopes(self, point: np.ndarray) -> np.ndarray:
        count, shares = len(self._names), self._shares(point)
        above, below = ((shares[:, :, None] + sign * _STEP * np.eye(count)[:, None]).clip(0, 1) for sign in (1, -1))
        up, down = np.split(self._logs(np.concatenate([above, below], 2)), 2, 1)
        slopes = (up - down) / self._observed(np.array([np.einsum("iki->ki", above - below)] * 2))
        own = [
            slopes[:, number] * self._observed(np.array([on] * 2))
            for (_, number), on in zip(self._offsets, self._on_chip)
        ]
        return np.column_stack([slopes, *own])

    def residuals(self, point: np.ndarray) -> np.ndarray:
        # Cauchy's loss: a library kernel that is far from the best tiling must not drag the parameters with it.
        errors, _ = self._errors(point)
        losses = self.leniency * self._weight * np.log1p(errors**2 / self.leniency)
        return np.concatenate([np.sign(errors) * np.sqrt(losses), (point - self.centre) / self.prior])

    def slopes(self, point: np.ndarray) -> np.ndarray:
        errors, usual = self._errors(point)
        size = np.maximum(np.abs(errors), 1e-4)
        bent = size**2 / self.leniency
        softening = np.sqrt(self._weight / (self.leniency * np.log1p(bent))) * size / (1 + bent)
        return np.vstack([self._log_slopes(point) * (softening / usual)[:, None], np.diag(1 / self.prior)])

    def point_of(self, fitted: Fitted) -> np.ndarray:
        def shares(values: Mapping[str, float]) -> np.ndarray:
            return (np.array([values.get(name, self._start[name]) for name in self._names]) - self._low) / self._span

        family = shares(fitted.family)
        return np.array([*family, *((shares(fitted.of(chip)) - family)[number] for chip, number in self._offsets)])

    def fitted_at(self, point: np.ndarray) -> Fitted:
        def rounded(number: int, share: float) -> float:
            return float(f"{self._low[number] + min(1, max(0, share)) * self._span[number]:.4g}")

        unmoved = self.point_of(Fitted({}, {}))
        moved = [number for number in range(len(self._names)) if abs(point[number] - unmoved[number]) > 1e-3]
        fitted = Fitted({self._names[number]: rounded(number, point[number]) for number in moved}, {})
        for offset, (chip, number) in zip(point[len(self._names) :], self._offsets):
            fitted.chips.setdefault(chip, {})[self._names[number]] = rounded(number, point[number] + offset)
        return fitted
