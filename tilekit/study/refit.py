"""Makes the shipped timing figures and their cross-validation: ``python -m tilekit.study.refit``, in a clone."""

from __future__ import annotations

import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tilekit.files import write_atomic
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.study import datasets
from tilekit.study.calibrate import fit, fit_and_solve, timed_kernels
from tilekit.study.measurements import is_tiled, read_measurements
from tilekit.study.validate import validate

FOLDS = 5
Row = Mapping[str, str]


def fold_of(rows: Sequence[Row]) -> list[int]:
    """Rows of one shape stay together, whatever their op, dtype, chip or tiling. Folds hold equally many shapes."""
    shapes = list(map(_shape, rows))
    shuffled = sorted(set(shapes), key=lambda shape: zlib.crc32("x".join(shape).encode()))
    return [shuffled.index(shape) % FOLDS for shape in shapes]


def _shape(row: Row) -> tuple[str, ...]:
    if not row["m"]:
        return (row["shapes"].split(";")[0],)
    return row["m"], row["n"], "" if row["op"] == "topk" else row["k"]  # top-k's k is no size of its input


def _unfitted(chip: Chip) -> Chip:
    """The chip with the figures that were read from manuals and copy curves, before any fit."""
    starts = {name: figure["start"] for name, figure in catalog.data_file("timing").items()}
    timing = {name: start.get(str(chip.arch), start["2201"])[0] for name, start in starts.items()}
    return dataclasses.replace(chip, name="unfitted", timing=FrozenDict(timing))


def _refit_family(rows: Sequence[Row]) -> tuple[dict[str, Any], pd.DataFrame]:
    start = _unfitted(catalog.named(rows[0]["soc"]))
    timed, _ = timed_kernels(rows, start)
    folds, held_out = fold_of(rows), []
    # Each fold's figures come from the other folds alone. Its own rows are then solved afresh, as a user's would be.
    moved = fit_and_solve(list(timed.values()), start.timing)
    for fold in sorted(set(folds)):
        figures = fit([each for number, each in timed.items() if folds[number] != fold], start.timing)
        chosen = pd.DataFrame([row for row, own in zip(rows, folds) if own == fold])
        result = validate(chosen, chip=dataclasses.replace(start, timing=FrozenDict(start.timing | figures)))
        table = result[["chip", "op", "measured_us", "predicted_us", "roofline_us", "bottleneck"]].to_dataframe()
        kinds = ["tiled" if is_tiled(row) else "library" for row in chosen.to_dict("records")]
        held_out.append(table.assign(table=kinds, fold=fold))
    families: dict[str, set[str]] = {}
    for each in timed.values():
        families.setdefault(each.surrogate.case.setting.chip.name, set()).add(each.surrogate.family)
    table = pd.concat(held_out).rename_axis("id")
    family_of = {rows[number]["id"]: each.surrogate.family for number, each in timed.items()}
    errors = (table.predicted_us / table.measured_us - 1).abs().dropna()
    summary = {
        family: {"kernels": len(group), "median": round(group.median(), 4), "p90": round(np.quantile(group, 0.9), 4)}
        for family, group in errors.groupby(family_of)
    }
    measured = {chip: sorted(names) for chip, names in sorted(families.items())}
    return {"timing": moved, "measured": measured, "errors": summary}, table


def main() -> None:
    """Rewrite ``hardware/data/fitted.json`` and ``datasets/hardware/cross_validation.csv``."""
    rows = read_measurements([datasets.path("kernels_tiled"), datasets.path("kernels_library")]).to_dict("records")
    archs = [catalog.named(row["soc"]).arch for row in rows]
    fitted, tables = {}, []
    for arch in sorted(set(archs)):
        fitted[str(arch)], table = _refit_family([row for row, own in zip(rows, archs) if own == arch])
        tables.append(table)
    write_atomic(catalog.DATA / "fitted.json", json.dumps(fitted, indent=1) + "\n")
    table = pd.concat(tables).loc[[row["id"] for row in rows]].round(3)
    write_atomic(datasets.path("kernels_tiled").with_name("cross_validation.csv"), table.to_csv())


if __name__ == "__main__":
    main()
