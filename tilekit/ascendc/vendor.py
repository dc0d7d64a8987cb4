"""The vendor library's recorded answers, and how tilekit's matmul tilings compare with them."""

from __future__ import annotations

import csv
import functools
import gzip
import random
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.ascendc import cube_plans
from tilekit.ascendc.enums import CubeFormat, TPosition
from tilekit.ascendc.logs import AscendCWarning
from tilekit.ascendc.matmul import BatchMatmulTiling, MatmulApiTiling, MultiCoreMatmulTiling
from tilekit.ascendc.tilings import TCubeTiling
from tilekit.errors import TilekitError, unknown, whole
from tilekit.files import DATASETS
from tilekit.frozen import FrozenDict
from tilekit.kernel.expr import up
from tilekit.sim.plan import Plan
from tilekit.sim.results import simulate

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["by_family", "compare"]

TOLERANCE = 0.02


@functools.cache
def table(name: str) -> tuple[FrozenDict[Any], ...]:
    """The rows of one table of ``datasets/host_api``. Whole numbers are ints, and empty cells are None."""
    files = {file.name.removesuffix(".csv.gz"): file for file in DATASETS.glob("host_api/*.csv.gz")}
    if name not in files:
        raise unknown("table", name, files)
    with gzip.open(files[name], "rt", encoding="utf-8") as file:
        return tuple(
            FrozenDict({key: int(cell) if cell.lstrip("-").isdigit() else cell or None for key, cell in row.items()})
            for row in csv.DictReader(file)
        )


def replay(row: Mapping[str, Any]) -> tuple[MatmulApiTiling, int, int]:
    """A tiler that has had a matmul row's setter calls, and what SetBufferSpace and SetFixSplit returned."""
    kind = MultiCoreMatmulTiling if "dim" in row else BatchMatmulTiling if "layout" in row else MatmulApiTiling
    tiler, (m, n, k) = kind(row["soc"]), (row["m"], row["n"], row["k"])
    tiler.SetAType(TPosition.GM, row["a_format"], row["ab_dtype"], row["trans_a"])
    tiler.SetBType(TPosition.GM, row["b_format"], row["ab_dtype"], row["trans_b"])
    tiler.SetCType(TPosition.GM, row["c_format"], row["c_dtype"])
    if row["bias_dtype"]:
        tiler.SetBiasType(TPosition.GM, CubeFormat.ND, row["bias_dtype"])
    tiler.SetShape(m, n, k)
    if row["org_m"] is not None:
        tiler.SetOrgShape(row["org_m"], row["org_n"], row["org_ka"], row["org_kb"])
    tiler.EnableBias(bool(row["bias_dtype"]))
    budget_status = tiler.SetBufferSpace(row["buf_l1"], row["buf_l0c"], row["buf_ub"], row["buf_bt"])
    split_status = tiler.SetFixSplit(row["fix_m"], row["fix_n"], row["fix_k"])
    tiler.SetTraverse(row["traverse"])
    if isinstance(tiler, MultiCoreMatmulTiling):
        tiler.SetDim(row["dim"])
        tiler.SetSingleShape(row["single_m"], row["single_n"], row["single_k"])
        tiler.EnableMultiCoreSplitK(row["split_k"])
    if isinstance(tiler, BatchMatmulTiling):
        if row["layout"] == "NORMAL":
            tiler.SetBatchInfoForNormal(row["batch_a"], row["batch_b"], m, n, k)
        else:
            tiler.SetALayout(1, m, 1, row["batch_a"], k)
            tiler.SetBLayout(1, n, 1, row["batch_b"], k)
            tiler.SetCLayout(1, m, 1, row["batch_num"], n)
        tiler.SetBatchNum(row["batch_num"])
    return tiler, budget_status, split_status


def recorded_tiling(row: Mapping[str, Any]) -> TCubeTiling:
    """The vendor's answer in a matmul row that it tiled."""
    return TCubeTiling(**{name: row[name] for name in TCubeTiling._fields})


def compare(sample: int | None = None, *, seed: int = 0, progress: bool = False) -> pd.DataFrame:
    """Our tiling against the vendor's, for each multi-core matmul that its library is recorded to have tiled.

    Both have the row's own settings, and tilekit's simulator times both: the times are predictions.

    Parameters
    ----------
    sample : int, optional
        Take this many rows at random, by `seed`. All of them take minutes.
    progress : bool
        Show a progress bar.

    Returns
    -------
    pandas.DataFrame
        Indexed by the row's number in the table. ``ours_*`` and ``vendor_*`` give ``us``, ``cores``, ``work`` (the
        busiest core's multiply-adds, padded to whole fractals) and ``gm_bytes``. ``same_rules`` says that the
        vendor's tiling meets every rule and setting that ours had to, and ``slower`` that ours then loses by more
        than both 2% and its ``gap``. Where there is no comparison, ``skipped`` gives the cause.

    Examples
    --------
    >>> from tilekit.ascendc import vendor
    >>> rows = vendor.compare(sample=2)
    >>> len(rows), bool(rows.slower.any())
    (2, False)
    """
    import pandas as pd
    from tqdm.auto import tqdm

    rows = [(number, row) for number, row in enumerate(table("matmul_multi")) if row["ret"] == 0]
    if sample is not None:
        rows = sorted(random.Random(seed).sample(rows, whole("sample", sample, 1, len(rows))), key=lambda each: each[0])
    with warnings.catch_warnings(action="ignore", category=AscendCWarning):
        results = {number: _compared(row) for number, row in tqdm(rows, disable=not progress)}
    figures = [f"{side}_{name}" for name in ("us", "cores", "work", "gm_bytes") for side in ("ours", "vendor")]
    columns = ["chip", "family", "dtype", "m", "n", "k", "dim", *figures, "gap", "same_rules", "skipped"]
    frame = pd.DataFrame(list(results.values()), index=pd.Index(list(results), name="row"), columns=columns)
    frame["speedup"] = frame.vendor_us / frame.ours_us
    frame["slower"] = frame.same_rules & (frame.ours_us > frame.vendor_us * (1 + np.maximum(frame.gap, TOLERANCE)))
    return frame


def by_family(rows: pd.DataFrame) -> pd.DataFrame:
    """Sum up `compare` by shape family, as geometric means of the vendor's figure over ours: above 1, ours is better.

    ``speedup`` is predicted. ``work_ratio`` (the busiest core's) and ``traffic_ratio`` (GM) need no timing model.

    Examples
    --------
    >>> from tilekit.ascendc import vendor
    >>> list(vendor.by_family(vendor.compare(sample=2)))
    ['rows', 'speedup', 'work_ratio', 'traffic_ratio', 'least_speedup', 'slower']
    """
    import pandas as pd

    def summary(group: pd.DataFrame) -> dict[str, float]:
        ratios = {
            "speedup": group.speedup,
            "work_ratio": group.vendor_work / group.ours_work,
            "traffic_ratio": group.vendor_gm_bytes / group.ours_gm_bytes,
        }
        means = {name: np.exp(np.log(ratio).mean()) for name, ratio in ratios.items()}
        return {"rows": len(group), **means, "least_speedup": group.speedup.min(), "slower": group.slower.sum()}

    timed = rows[rows.skipped == ""]
    groups = {**dict(list(timed.groupby("family"))), "all": timed}
    return pd.DataFrame([summary(group) for group in groups.values()], index=pd.Index(list(groups), name="family"))


def _compared(row: Mapping[str, Any]) -> dict[str, Any]:
    tiler, theirs = replay(row)[0], recorded_tiling(row)
    result = {"chip": row["soc"], "family": row["family"], "dtype": row["ab_dtype"], "dim": row["dim"]}
    result |= {"same_rules": False, "skipped": ""}
    try:
        problem = tiler._problem()
        result |= dict(zip("mnk", problem.shape))
        fields, result["gap"] = cube_plans.search(problem)
        ours = TCubeTiling(**fields)
        for side, tiling in (("ours", ours), ("vendor", theirs)):
            figures = _figures(tiler.to_plan(tiling), problem.shape, problem.c0)
            result |= {f"{side}_{name}": figure for name, figure in figures.items()}
    except TilekitError as error:
        return result | {"skipped": str(error)}
    ours_break, theirs_break = (
        {text.split(":")[0] for text in tiler.broken_rules(t, strict=True)} for t in (ours, theirs)
    )
    honoured = all(getattr(theirs, name) == size for name, size in problem.fixed.items())
    # Rounding an unsplit axis up to 16, or naming idle cores, gives the very plan of a tiling that does neither.
    return result | {"same_rules": honoured and theirs_break <= ours_break | {"single_le_shape", "cores_exact"}}


def _figures(plan: Plan, shape: tuple[int, int, int], c0: int) -> dict[str, float]:
    edges = []
    for axis, extent, unit in zip("mnk", shape, (16, 16, c0)):
        single = plan.tiling[f"single_{axis}"]
        edges.append(up(np.minimum(single, extent - np.arange(0, extent, single)), unit))
    work, cores = np.einsum("k,m,n->kmn", edges[2], edges[0], edges[1]).ravel(), plan.tiling["cores"]
    traffic = simulate(plan).traffic_bytes
    return {
        "us": plan.time_us,
        "cores": cores,
        "work": np.bincount(np.arange(len(work)) % cores, work).max(),
        "gm_bytes": sum(int(size) for path, size in zip(traffic.path.values, traffic.values) if "GM" in path),
    }
