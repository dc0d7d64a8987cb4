"""Fitting a chip family's timing figures to measured kernels."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm.auto import tqdm

from tilekit.errors import TilekitError, need
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.study import surrogate
from tilekit.study.fitting import fit_and_solve
from tilekit.study.measurements import case_of, read_measurements
from tilekit.study.surrogate import Kernels, Timed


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
    kernels = Kernels(list(timed.values()))
    moved = fit_and_solve(kernels, base.timing).family
    here = {each.coverage for each in kernels if each.chip == base.name}
    return dataclasses.replace(
        base,
        name=f"{base.name.removesuffix('[calibrated]')}[calibrated]",
        timing=FrozenDict(base.timing | moved),
        sources=FrozenDict(base.sources | dict.fromkeys(moved, f"calibrated on {len(timed)} kernels")),
        measured=tuple(sorted({*base.measured, *here})),
        family_measured=tuple(sorted({*base.family_measured, *(each.coverage for each in kernels)})),
    )


def timed_kernels(rows: Sequence[Mapping[str, str]], chip: Chip) -> tuple[dict[int, Timed], dict[int, str]]:
    """By row number, the kernels of this chip's family, each solved once, and why each other row is left out."""
    timed, skipped = {}, {}
    for number, row in enumerate(tqdm(rows, desc="calibrate", unit="row", delay=2, leave=False)):
        try:
            if row.get("timing") == "interpreter":
                raise TilekitError("It was timed in Triton's CPU interpreter. Run measure.py on a device.")
            case = case_of(row, chip)
            if case.setting.chip.arch != chip.arch:
                raise TilekitError(f"It ran on {case.setting.chip}, which has another architecture.")
            kernel = surrogate.timed(row, case)
            kernel.keep(case.with_timing(chip.timing).plan())
            timed[number] = kernel
        except TilekitError as error:
            skipped[number] = str(error)
    return timed, skipped
