"""From a matmul plan to a `TCubeTiling`: the way back from `cube_plans.to_plan`."""

from __future__ import annotations

import dataclasses
import re
from typing import NamedTuple

from tilekit.ascendc import cube_plans, cube_rules
from tilekit.ascendc.cube_problem import CubeProblem, Operand
from tilekit.ascendc.platform import PlatformAscendC
from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import ON_CHIP
from tilekit.sim.plan import Plan

_CALL = re.compile(r"matmul\((\d+), (\d+), (\d+), (\w+)((?:, [\w=]+)*)\)")
_FLAGS = "bias", "trans_a", "trans_b", "hf32"
_OPTIONS = "out_dtype", "bias_dtype", "batch", "stored", "a_layout", "b_layout", "c_layout"
_BEYOND_THE_STRUCT = {
    "nd2nz": ": its first pass is a kernel's own. For the product that follows, give the op NZ operands",
    "deterministic_split_k": ": it has no field for k_parts, nor for the pass that adds the parts",
    "single_core_split_k": ": a singleCoreK below K there means that cores share K",
}


class NoSuchKernel(TilekitError):
    """The op suits the vendor's Matmul kernel, and this plan of it does not."""


class Conversion(NamedTuple):
    """A plan's `fields`, and the plan of the kernel that reads them."""

    problem: CubeProblem
    fields: dict[str, int]
    kernel: Plan


def problem_of(plan: Plan) -> CubeProblem:
    """The matmul that a plan computes, for any number of blocks. The op's name says it, in a loaded plan too."""
    if not isinstance(plan, Plan):
        raise TilekitError(f"Expected a matmul's plan, such as tk.solve(tk.ops.matmul(...), chip), not {plan!r:.60}.")
    if not (call := _CALL.fullmatch(plan.op.name)):
        raise TilekitError(f"Only a plan of tk.ops.matmul has this form, and this one is of {plan.op.name:.80}.")
    m, n, k, dtype = int(call[1]), int(call[2]), int(call[3]), call[4]
    options = {name: value for name, _, value in (each.partition("=") for each in call[5].split(", ")[1:])}
    if others := [name for name in options if name not in (*_FLAGS, *_OPTIONS)]:
        raise TilekitError(f"This form cannot describe a matmul with {others[0]}. Solve the op without it.")
    dtypes = {name: tensor.dtype for name, tensor in plan._kernel.tensors.items()}
    a, b, c = (
        Operand(kind, options.get(f"{side}_layout", "ND"), f"trans_{side}" in options)
        for side, kind in zip("abc", (dtype, dtype, dtypes["c"]))
    )
    rows, cols, ka, kb = map(int, options["stored"].split("x")) if "stored" in options else (m, n, k, k)
    room = FrozenDict({memory: PlatformAscendC(plan.chip).GetCoreMemSize(memory) for memory in ON_CHIP})
    batch = int(options.get("batch", 1))
    return CubeProblem(
        *(plan.chip, a, b, c, dtypes["bias"] if "bias" in options else None),
        *((m, n, k), (rows, cols, ka, kb), room, FrozenDict({})),
        cores=cube_rules.MAX_BLOCKS,
        batches=(batch, batch) if batch > 1 else None,
        mode="hf32" if "hf32" in options else "plain",
    )


def convert(plan: Plan) -> Conversion:
    """The fields of a plan. ``usedCoreNum`` is its number of blocks, since the vendor's kernel computes one a core."""
    problem, tiling = problem_of(plan), plan.tiling
    cube_plans.check_types(problem)
    shares_k = tiling["variant"] == "split_k" and not problem.bias_dtype
    problem = dataclasses.replace(problem, split_k=shares_k)
    if tiling["variant"] != (usual := cube_plans.variant_of(problem, shares_k)):
        why = _BEYOND_THE_STRUCT.get(
            tiling["variant"].removeprefix("nd2nz_"), " with a bias" if problem.bias_dtype else ""
        )
        raise NoSuchKernel(
            f"A TCubeTiling cannot describe the variant {tiling['variant']}{why}. "
            f"Solve with fix={{'variant': {usual!r}}}."
        )
    chosen = {name: tiling[key] for name, key in cube_rules.KEY_OF_FIELD.items()}
    chosen |= {f"singleCore{axis}": min(chosen[f"singleCore{axis}"], size) for axis, size in zip("MNK", problem.shape)}
    fields = cube_plans.completed(problem, chosen | {"iterateOrder": cube_plans.ORDERS.index(tiling["order"])})
    if faults := cube_rules.broken(problem.on_cube_alone(), fields, strict=False):
        raise NoSuchKernel(
            f"This plan is no legal TCubeTiling. {' '.join(faults)} Solve with the default budget and "
            "fix={'schedule': 'one_block_per_core'}."
        )
    return Conversion(problem, fields | _batch_fields(problem), cube_plans.to_plan(problem, fields, plan.l2_state))


def cautions(conversion: Conversion) -> str:
    """Sentences on the vendor's stricter rules that the fields break, and on L1; empty if there is nothing to say."""
    problem, fields, _ = conversion
    said = cube_rules.broken(problem.on_cube_alone(), fields, strict=True)
    if problem.mode == "hf32":
        said.append("HF32 has no field: the kernel must call SetHF32.")
    if fields["shareL1Size"] > problem.room["L1"]:
        said.append("It fills L1, so it suits only a kernel that runs on cube cores alone.")
    return " ".join(said)


def differences(plan: Plan, kernel: Plan) -> str:
    """A sentence on the keys of `plan` that `kernel` does not keep; empty if it keeps them all."""
    lost = {key: value for key, value in plan.tiling.items() if kernel.tiling.get(key) != value}
    if not lost:
        return ""
    instead = {key: f" (it runs as {value})" for key, value in kernel.tiling.items()}
    listed = ", ".join(f"{key}={value}{instead.get(key, '')}" for key, value in lost.items())
    return f"{listed}. Its predicted time is {kernel.time_us:,.2f} us, and the plan's is {plan.time_us:,.2f} us."


def _batch_fields(problem: CubeProblem) -> dict[str, int]:
    """What ``SetBatchInfoForNormal`` and ``SetBatchNum`` would store."""
    if problem.batches is None:
        return {}
    (m, n, k), (of_a, of_b), count = problem.shape, problem.batches, max(problem.batches)
    layouts = {"A": (of_a, m, 1, 1, k), "B": (of_b, n, 1, 1, k), "C": (count, m, 1, 1, n)}
    fields = {"BatchNum": count}
    for operand, extents in layouts.items():
        fields |= dict(zip(cube_rules.layout_fields(operand), extents))
    return fields
