"""Tilings of an op whose Triton kernel is as near to the plan as Triton allows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.export.triton import keys
from tilekit.export.triton.passes import triton_nest
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op, kernels
from tilekit.sim.plan import Plan
from tilekit.solvers.search import SearchSpace

# What a Triton kernel does whatever the plan says: one tile of each operand in L1 at a time, and nothing past L2.
_AS_IN_TRITON = {"l2_bypass": 0, "step_m": 1, "step_n": 1, "preload": 0, "db_l0a": 2, "db_l0b": 2, "db_l0c": 1}
_SLOWEST = 8  # times the best plan's; a worse tiling is all overhead, which small problems show for less


def candidates(op: Op, chip: Chip, draws: int) -> list[Plan]:
    """The best plan of each variant, and some drawn at random. Half of UB is left for the compiler's temporaries."""
    budget, found = {"UB": chip.memory["UB"] // 2}, {}
    for kernel in kernels(op, chip):
        if any(view.indirect for stage in kernel.stages for view in stage.views):
            raise TilekitError(f"A kit makes up its own inputs, so it cannot time {op}, which takes indices.")
        if len(kernel.phases) > 1:  # each would be a launch of its own, where the plan has a barrier
            continue
        fix = {"variant": kernel.variant} | {key: n for key, n in _AS_IN_TRITON.items() if key in kernel.keys}
        for tiling in _tilings(op, chip, fix, budget, draws):
            with contextlib.suppress(TilekitError):  # it no longer fits, or Triton cannot say it
                plan = _as_compiled(op, chip, tiling, budget)
                if "tile_mix_vector_loop" not in keys.options(plan._programs[0], triton_nest(plan._programs[0])[1]):
                    found[plan.tiling] = plan
    best = min((plan.time_us for plan in found.values()), default=0)
    return [plan for plan in found.values() if plan.time_us <= _SLOWEST * best]


def _tilings(op: Op, chip: Chip, fix: dict[str, Any], budget: dict[str, int], draws: int) -> Iterator[dict[str, Any]]:
    drawn: list[dict[str, Any]] = []

    def draw(space: SearchSpace) -> dict[str, Any]:
        pool = space.sample(16 * draws, seed=0)
        ranked = [pool[place] for place in space.bounds(pool).argsort(kind="stable")]
        drawn.extend(ranked[: len(pool) // 2 : 8])  # evenly through the better half
        return ranked[0] if ranked else best

    try:
        best = dict(api.solve(op, chip, fix=fix, budget=budget).tiling)
        api.solve(op, chip, fix=fix, budget=budget, method=draw)
    except TilekitError:
        return
    yield from (best, *drawn)


def _as_compiled(op: Op, chip: Chip, tiling: dict[str, Any], budget: dict[str, int]) -> Plan:
    """The plan with these blocks, taking it that the compiler cuts them further as well as can be done."""
    if "step_ka" in tiling:  # both operands load one length of K, into two buffers
        most = min(tiling["step_ka"], tiling["step_kb"])
        for steps in (count for count in range(1, most + 1) if most % count == 0):
            loads = {"step_ka": steps, "step_kb": steps, "depth_a1": 2 * steps, "depth_b1": 2 * steps}
            deepest = tiling | loads | {"base_k": tiling["base_k"] * most // steps}
            if api.check(op, chip, deepest, budget=budget).ok:
                break
        return api.solve(op, chip, fix=deepest, budget=budget)
    (program,) = api.solve(op, chip, fix=tiling, budget=budget)._programs
    free = set(keys.left_to_the_compiler([program], triton_nest(program)[1])) - {"buffers", *_AS_IN_TRITON}
    return api.solve(op, chip, fix={key: n for key, n in tiling.items() if key not in free}, budget=budget)
