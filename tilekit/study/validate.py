"""Predicted against measured times."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import PIPES, Chip
from tilekit.sim.plan import Plan
from tilekit.sim.results import compulsory_bytes, simulate
from tilekit.study.measurements import READABLE, case_of, positive, read_measurements

if TYPE_CHECKING:
    import xarray as xr

_MEASURED_PIPES = ("mte2_us", "mte1_us", "mac_us", "fixpipe_us", "vec_us", "mte3_us", "scalar_us")  # as in PIPES
_UNMODELLED = {
    "predicted_us": math.nan,
    "roofline_us": math.nan,
    "busy_us": [math.nan] * len(PIPES),
    "bottleneck": "",
    "evidence": "",
}


def validate(csv_path: Any, *, chip: ChipLike | None = None) -> xr.Dataset:
    """Predict every row of a table of timed kernels, with its published tiling keys pinned and the rest solved.

    No label and no measured column plays a part in a prediction. ``docs/measurements.md`` describes the columns.

    Parameters
    ----------
    csv_path : path or pandas.DataFrame
        A table like ``kernels_tiled.csv`` or ``kernels_library.csv`` of ``datasets/hardware``.
    chip : Chip, name or path, optional
        For rows that name no chip. Rows of its architecture take its timing figures, so a chip from
        `calibrate` can be checked here.

    Returns
    -------
    xarray.Dataset
        Over ``id``: ``predicted_us``, ``measured_us``, their ratio less one as ``error``, a plain ``roofline_us``,
        ``op``, ``chip``, ``evidence``, ``bottleneck``, and each pipe's mean ``busy_us`` and ``measured_busy_us``.
        A row that cannot be modelled is NaN with a ``reason``, and ``attrs["not_modelled"]`` counts them.

    Examples
    --------
    >>> import pandas as pd, tilekit as tk
    >>> rows = pd.DataFrame({"op": ["gelu", "conv"], "dtype": "fp16", "shapes": "1009x1021", "duration_us": 6.72})
    >>> result = tk.validate(rows, chip="910B2")
    >>> bool(abs(result.error[0]) < 0.3), result.attrs["not_modelled"]
    (True, 1)
    """
    import xarray as xr

    given = None if chip is None else catalog.chip(chip)
    table = read_measurements(csv_path)
    rows = table.to_dict("records")
    found = [_predict(row, given) for row in tqdm(rows, desc="validate", unit="row", delay=2, leave=False)]
    time = {"units": "µs"}
    columns = {name: [each[name] for each in found] for name in (*_UNMODELLED, "reason", "chip")}
    measured = np.array([_measured(row, "duration_us") for row in rows])
    measured_busy = [[_measured(row, column) for column in _MEASURED_PIPES] for row in rows]
    by_pipe = {"busy_us": columns.pop("busy_us"), "measured_busy_us": measured_busy}
    predicted = np.array(columns["predicted_us"])
    return xr.Dataset(
        {
            **{name: ("id", data, time if name.endswith("_us") else {}) for name, data in columns.items()},
            "measured_us": ("id", measured, time),
            "error": ("id", predicted / measured - 1, {"units": "1"}),
            **{name: (("id", "pipe"), np.reshape(data, (-1, len(PIPES))), time) for name, data in by_pipe.items()},
            **{name: ("id", np.array(table[name].tolist(), str)) for name in READABLE if name in table},
        },
        coords={"id": [row.get("id") or f"row {number + 1}" for number, row in enumerate(rows)], "pipe": list(PIPES)},
        attrs={"not_modelled": int(np.isnan(predicted).sum()), "tilekit_version": __version__},
    )


def _measured(row: Mapping[str, str], column: str) -> float:
    with contextlib.suppress(TilekitError):
        return positive(row, column)
    return math.nan


def _predict(row: Mapping[str, str], chip: Chip | None) -> dict[str, Any]:
    try:
        plan = case_of(row, chip).plan()
    except TilekitError as error:
        return _UNMODELLED | {"reason": str(error), "chip": row.get("soc") or str(chip or "")}
    run = simulate(plan)
    busy = run.busy_us.values
    unreadable = row.get("duration_us") and math.isnan(_measured(row, "duration_us"))
    return {
        "predicted_us": float(run.time_us),
        "roofline_us": roofline_us(plan, float(run.flops)),
        "busy_us": busy.sum(axis=0) / np.maximum(1, np.count_nonzero(busy, axis=0)),
        "bottleneck": str(run.bottleneck.item()),
        "evidence": plan.evidence,
        "reason": f"duration_us is not a time: {row['duration_us']!r:.40}." if unreadable else "",
        "chip": plan.chip.name,
    }


def roofline_us(plan: Plan, flops: float) -> float:
    """The longer of the cube's arithmetic at peak on the plan's cores, and inputs and outputs at nominal HBM rate."""
    chip, kernel = plan.chip, plan._kernel
    operands = [stage.reads[0].dtype for stage in kernel.stages if stage.pipe == "CUBE" and len(stage.reads) > 1]
    cube_us = flops / (2 * chip.macs[operands[0]] * plan.tiling["cores"] * chip.clock_mhz) if operands else 0
    return max(cube_us, compulsory_bytes(plan) / (chip.hbm_gb_s * 1000))
