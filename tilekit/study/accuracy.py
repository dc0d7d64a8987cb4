"""Errors, intervals and rankings from held-out predictions. ``python -m tilekit.study.accuracy`` prints them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tilekit.cost.evidence import low_end, ratios_in
from tilekit.study import datasets

KINDS = ("tiled", "library matmul", "quantised matmul", "attention", "other library ops")
ROWS_FOR_AN_INTERVAL = 10
ROWS_OF_A_FULL_CHIP = 10  # a chip with fewer weighs as much less, or one row would set a percentile
APART = 1.1  # two tilings that measure closer than this are no pair
MUCH_SLOWER = 1.25


def quantiles(rows: pd.DataFrame, values: pd.Series, shares: tuple[float, ...]) -> np.ndarray:
    """With each chip weighing the same."""
    counts = rows.groupby("chip").chip.transform("size").to_numpy()
    return np.quantile(values, shares, weights=1 / np.maximum(counts, ROWS_OF_A_FULL_CHIP), method="inverted_cdf")


def errors(rows: pd.DataFrame, column: str = "predicted_us") -> np.ndarray:
    """The median and the 90th percentile of |predicted / measured - 1|."""
    return quantiles(rows, (rows[column] / rows.measured_us - 1).abs(), (0.5, 0.9))


def errors_by_family(rows: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {
        family: {"kernels": len(own), **dict(zip(("median", "p90"), errors(own).round(4).tolist()))}
        for family, own in rows.groupby("family")
        if family
    }


def intervals(rows: pd.DataFrame) -> dict[str, Any]:
    """By architecture and op, the ratios of measured to predicted time that hold 90% of the rows that are not locked.

    Each has a second pair, which also holds 90% of them when their whole source is left out of the fit.
    """

    def ratios(own: pd.DataFrame) -> list[list[float]]:
        ends = np.array(
            [_narrowest(own, own.measured_us / own[column]) for column in ("predicted_us", "source_out_us")]
        )
        return [_hull(ends[:1]), _hull(ends)]

    found: dict[str, Any] = {}
    for arch, own in rows[~rows.locked].groupby("arch"):
        groups = {**dict(iter(own.groupby("family"))), "": own}
        found[str(arch)] = {name: ratios(each) for name, each in groups.items() if len(each) >= ROWS_FOR_AN_INTERVAL}
    widest = _hull(np.array([own[""][1] for own in found.values() if own]))
    return found | {"unmeasured": widest}


def _narrowest(rows: pd.DataFrame, ratios: pd.Series) -> tuple[float, float]:
    """The closest two ratios that a new problem's falls between nine times in ten. Each problem counts once."""
    order = np.argsort(ratios.to_numpy())
    ordered, weights = (
        ratios.to_numpy()[order],
        1 / rows.groupby(["chip", "problem"]).id.transform("size").to_numpy()[order],
    )
    so_far = np.cumsum(weights)
    # n ratios cut the line into n + 1 stretches that are equally likely, so few rows give wide ends.
    highs = np.searchsorted(so_far, so_far + 0.9 * (so_far[-1] + 1))
    pairs = [(low, ordered[high]) for low, high in zip(ordered, highs) if high < len(ordered)]
    return min(pairs, key=lambda pair: pair[1] / pair[0], default=(ordered[0], ordered[-1]))


def _hull(ends: np.ndarray) -> list[float]:
    """The least interval that holds these, and the prediction itself."""
    return [round(float(min(ends[:, 0].min(), 0.99)), 3), round(float(max(ends[:, 1].max(), 1.01)), 3)]


def with_intervals(rows: pd.DataFrame, found: Mapping[str, Any]) -> pd.DataFrame:
    ratios = [ratios_in(found, row.arch, row.family, row.covered) for row in rows.fillna({"family": ""}).itertuples()]
    low, high = np.transpose(ratios)
    lows = list(map(low_end, rows.predicted_us, low, rows.at_peak_us))
    return rows.assign(low_us=lows, high_us=high * rows.predicted_us)


def sweeps(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """The problems that were timed under several tilings."""
    tiled = rows[rows.kind == "tiled"].groupby(["source", "chip", "problem"])
    return [own for _, own in tiled if own.tiling.nunique() > 1]


def pairs_in_order(rows: pd.DataFrame) -> list[bool]:
    """For each pair of tilings of one problem that measure well apart, whether the predictions order them alike."""
    return [
        (a.predicted_us - b.predicted_us) * (a.measured_us - b.measured_us) > 0
        for own in sweeps(rows)
        for a, b in itertools.combinations(own.itertuples(), 2)
        if a.tiling != b.tiling and max(a.measured_us, b.measured_us) > APART * min(a.measured_us, b.measured_us)
    ]


def regrets(rows: pd.DataFrame) -> list[float]:
    """For each sweep, how much longer the tiling that is predicted fastest took than the one that was."""
    return [own.measured_us[own.predicted_us.idxmin()] / own.measured_us.min() - 1 for own in sweeps(rows)]


def _table(header: str, lines: list[list[Any]]) -> str:
    cells = [header.split("|"), ["---"] * (header.count("|") + 1), *lines]
    return "\n".join(
        "| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in line) + " |" for line in cells
    )


def _summary(name: str, own: pd.DataFrame) -> list[Any]:
    def both(column: str) -> str:
        return " / ".join(f"{each:.1%}" for each in errors(own, column))

    inside = (own.low_us <= own.measured_us) & (own.measured_us <= own.high_us)
    held = inside.groupby(own.chip).agg(["mean", "size"])
    share = np.average(held["mean"], weights=held["size"].clip(upper=ROWS_OF_A_FULL_CHIP))
    width = f"{(own.high_us / own.low_us).median():.2f}"
    return [name, len(own), both("predicted_us"), both("source_out_us"), both("roofline_us"), float(share), width]


def report() -> str:
    """The tables of ``docs/accuracy.md``, from the shipped predictions."""
    rows, tuned = (pd.read_csv(datasets.path(name)) for name in ("cross_validation", "tuned_predictions"))
    locked, header = rows[rows.locked], "|rows|error|its source left out|roofline|in the interval|high / low"
    by_kind = [_summary(kind, locked[locked.kind == kind]) for kind in KINDS]
    by_chip = [_summary(chip, own) for chip, own in locked.groupby("chip")]
    ranking = [
        [name, len(pairs), float(np.mean(pairs)), len(lost), float(np.median(lost)), float(np.max(lost))]
        for name, own in (("locked", locked), ("all, held out", rows))
        for pairs, lost in [(pairs_in_order(own), regrets(own))]
    ]
    listed = rows[rows.id.isin(pd.read_csv(datasets.path("kernels_ops")).id)]
    ratios = (listed.shipped_us / listed.measured_us).groupby(listed.op)
    slower = [[op, len(own), float((own > MUCH_SLOWER).mean()), f"{own.median():.2f}"] for op, own in ratios]
    lead = (tuned.tuned_us / tuned.best_us).quantile([0.5, 0.9]) - 1
    return "\n\n".join(
        [
            _table("kernels" + header, [*by_kind, _summary("all", locked)]),
            _table("chip" + header, by_chip),
            _table("shapes|pairs|in order|sweeps|median cost of our pick|worst", ranking),
            _table("op|rows|over 25% slower|median of predicted / measured", slower),
            f"Lead over {len(tuned)} tuned tilings: median {lead.iloc[0]:.1%}, 90th percentile {lead.iloc[1]:.1%}.",
        ]
    )


if __name__ == "__main__":
    print(report())
