"""Which ops of a profile have most to gain from a better tiling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.files import PathLike
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.sim.report import tiling_text
from tilekit.solvers.solve import solve
from tilekit.study.measurements import case_of, positive, read_measurements
from tilekit.study.profiles import OFF_CORE, GivenOps

if TYPE_CHECKING:
    import xarray as xr

_TIMES = ("measured_us", "best_us", "low_us", "high_us")
_TEXT = ("kernel", "op", "tiling", "evidence", "l2_state", "note", "reason")


def rank_profile(path: PathLike, chip: ChipLike, *, ops: GivenOps | None = None) -> xr.Dataset:
    """A profile's ops, ranked by the time that each loses against the best tiling that tilekit finds.

    Parameters
    ----------
    path : path
        An msprof ``op_summary`` or a PyTorch ``kernel_details`` table, or the ``.db`` export of either, at a level that
        records shapes; or the ``OpBasicInfo.csv`` of ``msprof op``.
    chip : Chip, name or path
        The chip that it ran on, unless the file names it.
    ops : mapping, optional
        By a kernel's name or type, what the profile does not record: some arguments of its op, such as
        ``{"kv_len": 1536}``, or the whole op.

    Returns
    -------
    xarray.Dataset
        Over ``rank``, one entry for each distinct call: ``kernel``, ``op``, ``count``, the median ``measured_us``,
        the predicted ``best_us`` with its ``tiling`` and ``evidence``, their ``ratio``, ``lost_us`` over all launches,
        the prediction's interval ``low_us`` to ``high_us``, and a ``note`` on anything assumed.
        Skipped ops come last, with NaN and a ``reason``.
        ``attrs["covered_share"]`` is the share of the time on the AI Cores that is in kernels with a prediction.

    Examples
    --------
    >>> import pathlib, tempfile, tilekit as tk
    >>> text = "Type,Duration(us),Input Shapes,Input Data Types\\nNonZero,9,64,FLOAT\\nRelu,50,4096,FLOAT\\n"
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "kernel_details.csv").write_text(text)
    ...     ranked = tk.rank_profile(f"{folder}/kernel_details.csv", "910B1")
    >>> ranked.kernel.values.tolist(), ranked.reason.values.tolist(), round(ranked.covered_share, 2)
    (['Relu', 'NonZero'], ['', 'tilekit has no op for NonZero.'], 0.85)
    """
    import xarray as xr

    on = catalog.chip(chip)
    rows = read_measurements(path, ops).to_dict("records")
    found = [_compared(row, on) for row in tqdm(rows, desc="rank", unit="op", delay=2, leave=False)]
    found.sort(key=lambda each: (1, -each["total_us"]) if each["reason"] else (0, -each["lost_us"]))
    on_cores = sum(each["total_us"] for each in found if not each["reason"].startswith(OFF_CORE))
    covered = [each for each in found if not each["reason"]]
    names = ("count", *_TIMES, "ratio", "lost_us", "total_us", *_TEXT)
    return xr.Dataset(
        {name: ("rank", [each[name] for each in found], {"units": "µs"} if "_us" in name else {}) for name in names},
        coords={"rank": list(range(1, len(found) + 1))},
        attrs={
            "chip": ", ".join(dict.fromkeys(each["chip"] for each in covered)) or on.name,
            "covered_share": sum(each["total_us"] for each in covered) / on_cores if on_cores else 0.0,
            "skipped": ", ".join(dict.fromkeys(each["kernel"] for each in found if each["reason"])),
            "l2_state": ", ".join(dict.fromkeys(each["l2_state"] for each in covered)),
            "tilekit_version": __version__,
        },
    )


def _compared(row: Mapping[str, str], chip: Chip) -> dict[str, Any]:
    count = int(row["count"]) if row.get("count", "").isdecimal() else 1
    found: dict[str, Any] = dict.fromkeys(_TEXT, "") | dict.fromkeys(_TIMES, math.nan)
    found |= {
        "kernel": row.get("kernel") or row["op"],
        "op": row.get("shapes") or row.get("args", ""),
        "note": row.get("assumed", ""),
    }
    try:
        found["measured_us"] = positive(row, "duration_us")
        case = case_of(row, chip)
        plan = solve(case.op, case.setting)
        found |= {"op": case.op.name, "best_us": plan.time_us, "evidence": plan.evidence}
        found |= {"tiling": tiling_text(plan.tiling), "note": case.note, "chip": plan.chip.name}
        found["low_us"], found["high_us"] = plan.interval_us
        found["l2_state"] = (row.get("l2_state") or "cold").lower()
    except TilekitError as error:
        found["reason"] = str(error)
    measured, best = found["measured_us"], found["best_us"]
    total = float(row.get("total_us") or (0 if math.isnan(measured) else measured * count))
    return found | {"count": count, "ratio": measured / best, "lost_us": (measured - best) * count, "total_us": total}
