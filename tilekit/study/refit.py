"""Makes the shipped timing parameters, their errors and intervals: ``python -m tilekit.study.refit``, in a clone."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from tilekit.cost.evidence import ROWS_FOR_EVIDENCE
from tilekit.errors import TilekitError
from tilekit.files import write_atomic
from tilekit.hardware import catalog
from tilekit.sim.results import simulate
from tilekit.study import accuracy, datasets, holdout
from tilekit.study.fitting import Fitted, fit, predicted_us
from tilekit.study.measurements import case_of, read_measurements
from tilekit.study.surrogate import Kernels, Timed, timed
from tilekit.study.validate import roofline_us

BEST_KNOWN = 2201  # the architecture with the most timings, from which the others borrow
DRAWS = 20  # of the parameters, each fitted to the shapes weighed at random
Rows = Sequence[Mapping[str, Any]]


def _start(arch: int, borrowed: Mapping[str, float]) -> dict[str, float]:
    """What manuals and copy curves give for this architecture, and else what was fitted for the best known."""
    starts = {name: entry["start"] for name, entry in catalog.data_file("timing").items()}
    return {
        name: start[str(arch)][0] if str(arch) in start else borrowed.get(name, start[str(BEST_KNOWN)][0])
        for name, start in starts.items()
    }


def _solved(rows: Rows, start: Mapping[str, float], fitted: Fitted) -> list[Timed]:
    found = [timed(row, case_of(row)) for row in rows]
    for each in tqdm(found, desc="solve", unit="row"):
        each.keep(each.case.with_timing({**start, **fitted.of(each.chip)}).plan())
    return found


def _refit(
    table: pd.DataFrame, labels: pd.DataFrame, start: Mapping[str, float]
) -> tuple[dict[str, Any], pd.DataFrame]:
    """One architecture's entry of ``fitted.json``, and a prediction for each of its rows."""
    known = catalog.data_file("fitted")[str(catalog.named(table.soc.iloc[0]).arch)]
    shipped = Fitted(known["timing"], known["chips"])  # which pick the tilings that are fitted, and no more
    taken, weights = labels[labels.fitted], holdout.weights(table[labels.fitted], labels[labels.fitted])
    kernels = Kernels(_solved(table[labels.fitted].to_dict("records"), start, shipped))
    fitted = fit(kernels, start, weights, pooled=True)
    every = Kernels(_solved(table.to_dict("records"), start, fitted))
    rows = pd.DataFrame(map(_described, every), table.index)
    rows = pd.concat([table.id, labels, rows], axis=1).assign(predicted_us=rows.shipped_us, source_out_us=np.nan)
    # A locked row is held out of the shipped fit. Any other is predicted by a fit that leaves out its shape.
    for column, label, groups in (
        ("predicted_us", "part", range(holdout.FOLDS)),
        ("source_out_us", "source", labels.source.unique()),
    ):
        for group in groups:
            kept, own = weights * (taken[label] != group).to_numpy(), (labels[label] == group).to_numpy()
            without = fit(kernels, start, kept, pooled=True) if kept.any() else Fitted({}, {})
            rows.loc[own, column] = predicted_us(every, start, without)[own]
    rng, draws = np.random.default_rng(0), []
    for _ in tqdm(range(DRAWS), desc="draw"):
        shapes, shape_of_row = np.unique(taken["shape"], return_inverse=True)
        drawn = fit(kernels, start, weights * rng.exponential(size=len(shapes))[shape_of_row], True, fitted, rng)
        shifts = {name: drawn.family.get(name, first) - fitted.family.get(name, first) for name, first in start.items()}
        draws.append({name: float(f"{shift:.3g}") for name, shift in shifts.items() if shift})
    counts = Counter((each.chip, each.coverage) for each in every if each.family)
    measured: dict[str, list[str]] = {}
    for chip, coverage in sorted(key for key, count in counts.items() if count >= ROWS_FOR_EVIDENCE):
        measured.setdefault(chip, []).append(coverage)
    rows["covered"] = [counts[each.chip, each.coverage] >= ROWS_FOR_EVIDENCE for each in every]
    entry = {"timing": fitted.family, "chips": fitted.chips, "measured": measured, "draws": draws}
    return entry | {"errors": accuracy.errors_by_family(rows)}, rows


def _described(kernel: Timed) -> dict[str, Any]:
    ((plan, _),) = kernel.found.values()
    run = simulate(plan)
    return {
        "table": "tiled" if kernel.tiled else "library",
        "chip": kernel.chip,
        "arch": plan.chip.arch,
        "op": plan.op.name.partition("(")[0],
        "family": kernel.family,
        "problem": f"{plan.op} {plan.l2_state if isinstance(plan.l2_state, str) else 'in_model'}",
        "tiling": holdout.scrambled(str(plan.tiling)),
        "measured_us": kernel.measured_us,
        "shipped_us": plan.time_us,
        "roofline_us": roofline_us(plan, float(run.flops)),
        "at_peak_us": plan._at_peak_us,
        "bottleneck": str(run.bottleneck.item()),
    }


def _against_tuned(fitted: Mapping[str, Any]) -> pd.DataFrame:
    """Predicted times of the vendor's tuned tilings of its base kernel, and of our best with a run-time tiling too."""
    found = []
    for row in tqdm(read_measurements(datasets.path("tuned_tilings")).to_dict("records"), desc="tuned", unit="row"):
        try:
            case = case_of(row)
        except TilekitError:
            continue
        if (
            case.op._family == "matmul"
            and case.fix.get("schedule") == "matmul_v3"
            and "split" not in case.fix.get("variant", "")
        ):
            chip = case.setting.chip
            entry = fitted[str(chip.arch)]
            case = case.with_timing(_start(chip.arch, {}) | Fitted(entry["timing"], entry["chips"]).of(chip.name))
            tuned, best = case.plan(), case._replace(fix={"const_tiling": 0}).plan()
            found.append({"chip": chip.name, "op": str(case.op), "tuned_us": tuned.time_us, "best_us": best.time_us})
    return pd.DataFrame(found)


def main() -> None:
    """Rewrite ``hardware/data/fitted.json`` and two tables of ``datasets/hardware``, and print the figures."""
    table = holdout.published()
    labels = holdout.split(table)
    scored = labels.fitted | (labels.part == holdout.LOCKED)
    table, labels = table[scored], labels[scored]
    archs = table.soc.map(lambda name: catalog.named(name).arch)
    fitted: dict[str, Any] = {}
    parts = []
    for arch in sorted(set(archs), key=lambda each: (each != BEST_KNOWN, each)):
        borrowed = fitted.get(str(BEST_KNOWN), {}).get("timing", {})
        start = _start(arch, borrowed)
        entry, rows = _refit(table[archs == arch], labels[archs == arch], start)
        entry["borrowed"] = {name: start[name] for name in borrowed if start[name] != _start(arch, {})[name]}
        fitted[str(arch)] = entry
        parts.append(rows)
    rows = pd.concat(parts).sort_index()
    rows = rows.assign(locked=rows.part == holdout.LOCKED).rename(columns={"part": "fold"})
    fitted["intervals"] = accuracy.intervals(rows)
    write_atomic(catalog.DATA / "fitted.json", json.dumps(fitted, indent=1) + "\n")
    rows, tuned = accuracy.with_intervals(rows, fitted["intervals"]), _against_tuned(fitted)
    folder = datasets.path("kernels_tiled").parent
    write_atomic(folder / "cross_validation.csv", rows.drop(columns="shape").round(2).to_csv(index=False))
    write_atomic(folder / "tuned_predictions.csv", tuned.round(2).to_csv(index=False))
    print(accuracy.report())


if __name__ == "__main__":
    main()
