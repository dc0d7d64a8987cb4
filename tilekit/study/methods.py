"""A paper's methods paragraph for a result, with the error that applies to it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilekit import api
from tilekit.cost.evidence import ROWS_FOR_EVIDENCE
from tilekit.errors import TilekitError
from tilekit.hardware import catalog


def _errors(arch: object, family: str) -> dict[str, float] | None:
    return catalog.data_file("fitted").get(str(arch), {}).get("errors", {}).get(family)


def _unmeasured(arch: object, families: Iterable[str]) -> str:
    names = " or ".join(each if each not in ("", "other") else "fused and user-defined kernels" for each in families)
    return f"No published measurement covers {names} on architecture {arch}, so the error there is unknown."


def error_sentence(arch: object, family: str) -> str:
    """The cross-validated error of one op family on one architecture."""
    if (found := _errors(arch, family)) is None:
        return _unmeasured(arch, [family])
    if found["kernels"] < ROWS_FOR_EVIDENCE:
        return (
            f"For {family} on architecture {arch}, the published on-device timings are too few for an error figure: "
            f"{found['kernels']}, typically missed by {found['median']:.0%}."
        )
    return (
        f"For {family} on architecture {arch}, in cross-validation that holds out whole shapes, the error against "
        f"{found['kernels']} published on-device timings has a median of {found['median']:.1%} and a 90th percentile "
        f"of {found['p90']:.1%}."
    )


def _validation(result: Any) -> str:
    errors = np.abs(result.error.values[result.error.notnull().values])
    if not errors.size:
        raise TilekitError("No row has both a predicted and a measured time. See the result's reason.")
    inside = int(((result.low_us <= result.measured_us) & (result.measured_us <= result.high_us)).sum())
    return (
        f"tilekit {result.attrs['tilekit_version']} predicted each kernel's time with its given tiling keys pinned "
        f"and the rest solved. Against the measured times of {errors.size} of {result.error.size} kernels, the error "
        f"has a median of {np.median(errors):.1%} and a 90th percentile of {np.quantile(errors, 0.9):.1%}. "
        f"Of those times, {inside / errors.size:.0%} lie within the interval that is meant to hold 90%. The model's "
        "constants were fitted to the timings that it ships with, so the error on any of those is not held out."
    )


def _interval(result: Any) -> list[str]:
    if not {"time_us", "low_us", "high_us"} <= set(result.variables) or result.low_us.isnull().all():
        return []
    low, high = (result[name] / result.time_us for name in ("low_us", "high_us"))
    if result.time_us.size == 1:
        span = f"{result.low_us.item():,.2f} to {result.high_us.item():,.2f} µs"
        return [f"The time is {result.time_us.item():,.2f} µs, and {span} is meant to hold 90% of device timings."]
    return [
        "Each time has an interval that is meant to hold 90% of device timings. These reach from "
        f"{float(low.min()):.2f} to {float(high.max()):.2f} times the prediction."
    ]


def methods(result: Any) -> str:
    """A methods paragraph for a plan, or what `simulate`, `timeline`, `explore`, `sweep`, `pareto` or `validate` give.

    Examples
    --------
    >>> import tilekit as tk
    >>> print(tk.methods(tk.solve(tk.ops.matmul(64, 64, 64, "float16"), "910B3")))
    Times are predictions of tilekit ... For matmul on architecture 2201, in cross-validation ...
    """
    if not hasattr(result, "attrs"):
        result = api.simulate(result).assign(gap=result.gap)
    if "not_modelled" in result.attrs:
        return _validation(result)
    if "arch" not in result.attrs:
        raise TilekitError("This result holds no predicted time of a plan. Give a plan, or a sweep that returns plans.")

    def listed(key: str) -> list[str]:
        return list(dict.fromkeys(re.split(r"[;,] ", str(result.attrs[key]))))

    chips = list(dict.fromkeys(name.partition("[")[0] for name in result.attrs["chip"].split("; ")))
    states = [state if state in ("cold", "warm") else "partly warm" for state in result.attrs["l2_state"].split("; ")]
    sentences = [
        f"Times are predictions of tilekit {result.attrs['tilekit_version']} for the {' and the '.join(chips)}, and "
        "were not measured on a device. The simulator schedules each tiled stage on in-order pipes, under shared HBM "
        f"and L2 bandwidth, starting from a {' or '.join(dict.fromkeys(states))} L2. Its constants come from the "
        "vendor's documents and from a fit to timings that others have published."
    ]
    if "closed form" in getattr(result.get("time_us"), "attrs", {}).get("method", ""):
        sentences.append("These times are closed-form lower bounds on the scheduled time.")
    sentences += _interval(result)
    if "gap" in result:
        what = "The tilings of a model's kernels are together" if "modelled" in result else "Each tiling is"
        sentences.append(f"{what} proven to be within {np.nanmax(result.gap):.1%} of the best in the search space.")
    if assumptions := result.attrs.get("model_assumptions"):  # a sweep joins those of its points
        sentences += dict.fromkeys(re.split(r"(?<=\.);? ", assumptions))
    if "modelled" in result and (result.modelled == 0).any():
        share = (result.kernel_time_us.where(result.modelled == 0).sum("kernel") / result.time_us).max()
        sentences.append(
            f"Ops that have no kernel are costed by their bytes and arithmetic, and make up to {share:.1%} of a time."
        )
    for arch in listed("arch"):
        covered = [family for family in listed("family") if _errors(arch, family)]
        sentences += [error_sentence(arch, family) for family in covered]
        if others := [family for family in listed("family") if family not in covered]:
            sentences.append(_unmeasured(arch, others))
    is_edited = "[" in result.attrs["chip"].replace("[calibrated]", "")
    has_errors = all(_errors(arch, family) for arch in listed("arch") for family in listed("family"))
    if has_errors and "extrapolated" in listed("evidence") and not is_edited:
        sentences.append("A variant or dtype that is modelled has no such timing, so its error may be larger.")
    if "family" in listed("evidence"):
        sentences.append("Some of those timings come from a sibling of the chip that is modelled.")
    if is_edited:
        sentences.append("Chips with changed sizes or rates do not exist, so their times are extrapolated.")
    if "[calibrated]" in result.attrs["chip"]:
        sentences.append("The constants were then fitted to further timings, and the errors above predate that fit.")
    if assumed := [name for name in listed("assumed") if name and name not in catalog.data_file("timing")]:
        sentences.append(f"For want of a source, these chip figures are assumed: {', '.join(assumed)}.")
    return " ".join(sentences)
