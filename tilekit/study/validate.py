"""Predicted against measured times."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import PIPES, Chip
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.results import compulsory_bytes, simulate
from tilekit.study.columns import PIPE_TIMES, is_input, positive
from tilekit.study.measurements import Row, case_of, read_measurements
from tilekit.study.profiles import GivenOps

if TYPE_CHECKING:
    import xarray as xr

_UNMODELLED = {
    **dict.fromkeys(("predicted_us", "low_us", "high_us", "roofline_us"), math.nan),
    "busy_us": [math.nan] * len(PIPES),
    **dict.fromkeys(("bottleneck", "evidence", "reason", "note", "chip"), ""),
}


def validate(csv_path: Any, *, chip: ChipLike | None = None, ops: GivenOps | None = None) -> xr.Dataset:
    """Predict every row of a table of timed kernels, with its tiling keys pinned and the rest solved.

    No label and no measured column plays a part in a prediction. ``docs/measurements.md`` describes the columns.

    Parameters
    ----------
    csv_path : path, pandas.DataFrame, or list
        A table like those of ``datasets/hardware``, as CSV or ``.xlsx``; a profile; a list of ``(plan, measured_us)``
        or of rows as dicts; or a list of any of these.
    chip : Chip, name or path, optional
        For rows that name no chip. Rows of its architecture take its timing figures, so a chip from
        `calibrate` can be checked here.
    ops : mapping, optional
        What a profile does not record, as for `rank_profile`.

    Returns
    -------
    xarray.Dataset
        Over ``id``: ``predicted_us``, ``measured_us``, their ratio less one as ``error``, ``low_us`` and ``high_us``
        of the interval that is meant to hold 90% of timings, a plain ``roofline_us``,
        ``op``, ``chip``, ``evidence``, ``bottleneck``, a ``note`` on anything assumed, and each pipe's mean ``busy_us``
        and ``measured_busy_us``. A row that cannot be modelled is NaN with a ``reason``, and ``attrs["not_modelled"]``
        counts them. ``attrs["ignored_columns"]`` names the unknown columns that were taken for labels.

    Examples
    --------
    >>> import pandas as pd, tilekit as tk
    >>> rows = pd.DataFrame({"op": ["gelu", "fft"], "dtype": "fp16", "shapes": "1009x1021", "duration_us": 6.72})
    >>> result = tk.validate(rows, chip="910B2")
    >>> bool(abs(result.error[0]) < 0.3), result.attrs["not_modelled"]
    (True, 1)
    >>> plan = tk.solve(tk.ops.relu(4096, "fp16"), "910B2")
    >>> round(tk.validate([(plan, 2 * plan.time_us)]).error.item(), 6)
    -0.5
    """
    import xarray as xr

    given = None if chip is None else catalog.chip(chip)
    table = read_measurements(csv_path, ops)
    rows = table.to_dict("records")
    found = [_predict(row, given) for row in tqdm(rows, desc="validate", unit="row", delay=2, leave=False)]
    time = {"units": "µs"}
    columns = {name: [each[name] for each in found] for name in _UNMODELLED}
    measured = np.array([_measured(row, "duration_us") for row in rows])
    measured_busy = [[_measured(row, column) for column in PIPE_TIMES] for row in rows]
    by_pipe = {"busy_us": columns.pop("busy_us"), "measured_busy_us": measured_busy}
    predicted = np.array(columns["predicted_us"])
    ignored = dict.fromkeys(name for each in found for name in each.get("ignored", ()))
    inputs = [name for name in table if is_input(name) and name not in (*ignored, "plan", "given_op", "pipe")]
    return xr.Dataset(
        {
            **{name: ("id", np.array(table[name].tolist(), str)) for name in inputs},
            **{name: ("id", data, time if name.endswith("_us") else {}) for name, data in columns.items()},
            "measured_us": ("id", measured, time),
            "error": ("id", predicted / measured - 1, {"units": "1"}),
            **{name: (("id", "pipe"), np.reshape(data, (-1, len(PIPES))), time) for name, data in by_pipe.items()},
        },
        coords={"id": [row.get("id") or f"row {number + 1}" for number, row in enumerate(rows)], "pipe": list(PIPES)},
        attrs={
            "not_modelled": int(np.isnan(predicted).sum()),
            "ignored_columns": ", ".join(ignored),
            "tilekit_version": __version__,
        },
    )


def _measured(row: Row, column: str) -> float:
    with contextlib.suppress(TilekitError):
        return positive(row, column)
    return math.nan


def _predict(row: Row, chip: Chip | None) -> dict[str, Any]:
    unreadable = row.get("duration_us") and math.isnan(_measured(row, "duration_us"))
    found = _UNMODELLED | {"reason": f"duration_us is not a time: {row['duration_us']!r:.40}." if unreadable else ""}
    try:
        if isinstance(model := row.get("plan"), ModelPlan):
            if chip not in (None, model.chip):
                raise TilekitError(f"This model was planned for {model.chip}. Solve it for {chip} first.")
            return found | _prediction(model)
        case = case_of(row, chip)
        plan = case.plan()
    except TilekitError as error:
        return found | {"reason": str(error), "chip": row.get("soc") or str(chip or "")}
    run = simulate(plan)
    busy = run.busy_us.values
    return found | {
        **_prediction(plan),
        "roofline_us": roofline_us(plan, float(run.flops)),
        "busy_us": busy.sum(axis=0) / np.maximum(1, np.count_nonzero(busy, axis=0)),
        "bottleneck": str(run.bottleneck.item()),
        "note": case.note,
        "ignored": case.ignored,
    }


def _prediction(plan: Plan | ModelPlan) -> dict[str, Any]:
    times = dict(zip(("predicted_us", "low_us", "high_us"), (plan.time_us, *plan.interval_us)))
    return times | {"evidence": plan.evidence, "chip": plan.chip.name}


def roofline_us(plan: Plan, flops: float) -> float:
    """The longer of the cube's arithmetic at peak on the plan's cores, and inputs and outputs at nominal HBM rate."""
    chip, kernel = plan.chip, plan._kernel
    operands = [stage.reads[0].dtype for stage in kernel.stages if stage.pipe == "CUBE" and len(stage.reads) > 1]
    cube_us = flops / (2 * chip.macs[operands[0]] * plan.tiling["cores"] * chip.clock_mhz) if operands else 0
    return max(cube_us, compulsory_bytes(plan) / (chip.hbm_gb_s * 1000))
