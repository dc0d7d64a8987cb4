"""A short list of plans as ``triton.Config``s, for the autotuner of a user's own kernel."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence

from tilekit.errors import TilekitError, unknown
from tilekit.export.comments import check_one_problem, comment, prediction
from tilekit.export.triton import keys
from tilekit.export.triton.text import INDENT, wrapped
from tilekit.sim.plan import Plan

_OPENING = '''import os

import triton


def on_device(**options):
    """Options for Triton-Ascend's compiler, which its CPU interpreter does not take."""
    return {} if os.environ.get("TRITON_INTERPRET") == "1" else options


CONFIGS = ['''


def source(plans: Sequence[Plan], parameters: Mapping[str, str] | None = None) -> str:
    """A module with the list ``CONFIGS``. Of plans that come to the same configuration, the first is kept."""
    check_one_problem(plans)
    parameters = _usual(plans) if parameters is None else parameters
    if not isinstance(parameters, Mapping) or not parameters:
        raise TilekitError(f"parameters says which key each is, as in {{'BLOCK_M': 'base_m'}}, not {parameters!r:.60}.")
    configs: dict[str, Plan] = {}
    for plan in plans:
        sizes = [f"{json.dumps(name)}: {_value(plan, name, meaning)!r}" for name, meaning in parameters.items()]
        main = max(plan._programs, key=lambda program: program.phase.unit == "cube")
        options = [f"{name}={chosen!r}" for name, chosen in keys.options(main).items()]
        given = [*sizes, f"**on_device({', '.join(options)})"]
        configs.setdefault("\n".join(wrapped("triton.Config({", given, "}),", 1)).replace("'", '"'), plan)
    meanings = ", ".join(f"{name} is {meaning}" for name, meaning in parameters.items())
    about = (
        f"For {plans[0].op.name} on {plans[0].chip}. {meanings}. Each prediction is for a plan, not for your kernel."
    )
    lines = ['"""Configurations for ``@triton.autotune(configs=CONFIGS, key=[...])``, written by tilekit."""\n']
    lines += [comment(about, "# "), "", _OPENING]
    for config, plan in configs.items():
        lines += [comment(prediction(plan), f"{INDENT}# "), *(INDENT + line for line in config.split("\n"))]
    return "\n".join([*lines, "]\n"])


def _usual(plans: Sequence[Plan]) -> dict[str, str]:
    """Each key that is a number in every plan, under its own name in capitals."""
    numbers = [key for key in plans[0].tiling if all(isinstance(plan.tiling.get(key), int) for plan in plans)]
    return {key.upper(): key for key in numbers}


def _value(plan: Plan, name: str, meaning: str) -> int:
    if not (isinstance(name, str) and name.isidentifier() and isinstance(meaning, str)):
        raise TilekitError(f"parameters maps a kernel's parameter to a key, and not {name!r:.40} to {meaning!r:.40}.")
    known = {key: chosen for key, chosen in plan.tiling.items() if isinstance(chosen, int)}
    factors = [factor.strip() for factor in meaning.split("*")]
    for factor in factors:
        if factor not in known:
            raise unknown(f"numeric key of the variant {plan.tiling['variant']}:", factor, known)
    return math.prod(known[factor] for factor in factors)
