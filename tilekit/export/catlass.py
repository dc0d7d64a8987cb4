"""A matmul plan as the type aliases that configure a CATLASS kernel."""

from __future__ import annotations

import warnings
from typing import Any

from tilekit import api
from tilekit.ascendc import cube_plans
from tilekit.ascendc.cube_problem import CubeProblem, Operand
from tilekit.ascendc.cube_rules import ACCUMULATOR_BYTES
from tilekit.ascendc.from_plan import differences, problem_of
from tilekit.errors import TilekitError
from tilekit.export.comments import comment, prediction
from tilekit.hardware.chip import FRACTAL
from tilekit.kernel.expr import ceildiv, up
from tilekit.sim.plan import Plan

_ATLAS_A2 = 2201
_STAGES = 2  # of L1, L0A and L0B in the ping-pong policies
_ELEMENTS = {"float16": "half", "bfloat16": "bfloat16_t", "float32": "float", "int8": "int8_t", "int32": "int32_t"}
_LAYOUTS = {("ND", False): "RowMajor", ("ND", True): "ColumnMajor", ("NZ", False): "zN", ("NZ", True): "nZ"}
_HEADERS = "catlass", "arch/arch", "gemm/block/block_mmad", "gemm/block/block_swizzle", "gemm/dispatch_policy"
_ORDER_KEYS = "schedule", "order", "l2_split", "cores"
_SPLIT_K = "deterministic_split_k"  # slices of K on different cores, whose results the vector cores add


def source(plan: Plan) -> str:
    """A header with the configuration that is nearest to the plan."""
    problem = problem_of(plan).on_cube_alone()
    _check(plan, problem)
    kernel = _nearest(plan, problem)
    tiling, splits = kernel.tiling, kernel.tiling["variant"] == _SPLIT_K
    about = [f"CATLASS configuration for {plan.op.name} on {plan.chip}: {prediction(kernel)}."]
    if lost := differences(plan, kernel):
        about.append(f"CATLASS cannot keep {lost}")
        warnings.warn(about[-1], stacklevel=3)
    policy, user = _policy(kernel, problem)
    about.append(f"Give BlockMmad and BlockScheduler to Gemm::Kernel::{user}, and launch CORES blocks.")
    about += ["Put SPLITK_FACTOR in its Params, or it picks a factor of its own."] * splits

    # Split K sums into a workspace, which vector cores then add up.
    result = Operand("int32" if problem.size == 1 else "float32", "ND", False) if splits else problem.c
    operands = {"AType": _gemm_type(problem.a), "BType": _gemm_type(problem.b), "CType": _gemm_type(result)}
    if problem.bias_dtype:
        operands["BiasType"] = f"Gemm::GemmType<{_ELEMENTS[problem.bias_dtype]}, layout::VectorLayout>"
    tile = f"{tiling['base_m']}, {tiling['base_n']}"
    offset, direction = _swizzle(kernel, problem)
    aliases = {
        "ArchTag": "Arch::AtlasA2",
        "DispatchPolicy": f"Gemm::{policy}",
        "L1TileShape": f"GemmShape<{tile}, {tiling['step_ka'] * tiling['base_k']}>",
        "L0TileShape": f"GemmShape<{tile}, {tiling['base_k']}>",
        **operands,
        "BlockMmad": f"Gemm::Block::BlockMmad<DispatchPolicy, L1TileShape, L0TileShape, {', '.join(operands)}>",
        "BlockScheduler": f"Gemm::Block::{'Splitk' * splits}GemmIdentityBlockSwizzle<{offset}, {direction}>",
    }
    constants = {"CORES": tiling["cores"]}
    if splits:
        constants["SPLITK_FACTOR"] = tiling["k_parts"]
    lines = [
        *map(comment, about),
        "#pragma once\n",
        *(f'#include "catlass/{header}.hpp"' for header in (*_HEADERS, "gemm/gemm_type", "layout/layout")),
        "\nnamespace tilekit_config {\nusing namespace Catlass;\n",
        *(f"using {name} = {meaning};" for name, meaning in aliases.items()),
        *(f"constexpr uint32_t {name} = {value};" for name, value in constants.items()),
        "}  // namespace tilekit_config\n",
    ]
    return "\n".join(lines)


def _policy(kernel: Plan, problem: CubeProblem) -> tuple[str, str]:
    """The dispatch policy, and the kernel that takes it."""
    unit_flag, shuffle_k = (str(bool(kernel.tiling[key])).lower() for key in ("unit_flag", "stagger"))
    if kernel.tiling["preload"]:
        return f"MmadAtlasA2Preload<{unit_flag}, {shuffle_k}>", "OptimizedMatmul"
    if problem.bias_dtype:
        return f"MmadAtlasA2PingpongBias<{unit_flag}>", "MatmulBias"
    plain = "BatchedMatmul" if problem.batches else "BasicMatmul"
    return f"MmadAtlasA2Pingpong<{unit_flag}>", "SplitkMatmul" if kernel.tiling["variant"] == _SPLIT_K else plain


def _check(plan: Plan, problem: CubeProblem) -> None:
    if plan.chip.arch != _ATLAS_A2:
        raise TilekitError(f"The CATLASS policies that tilekit knows are for the 910B and 910_93, not {plan.chip}.")
    cube_plans.check_types(problem)
    if problem.c.layout != "ND" or (problem.size == 1 and problem.c.dtype != "int32"):
        raise TilekitError(
            "CATLASS's plain matmul writes an ND result with no scale. Leave out c_layout and out_dtype."
        )
    if problem.mode == "hf32":
        raise TilekitError("These CATLASS policies have no HF32 mode. Leave out hf32.")
    if problem.bias_dtype and problem.batches:
        raise TilekitError("CATLASS has no batched matmul with a bias. Export one matrix's plan.")


def _nearest(plan: Plan, problem: CubeProblem) -> Plan:
    """The plan that CATLASS can run: one base tile a block, dealt in turn, with two stages of equal loads."""
    tiling, room, size = plan.tiling, problem.room, problem.size
    unit = max(FRACTAL, problem.c0)  # every side of a tile is a multiple of 32 bytes
    base_m, base_n = (up(tiling[key], unit) for key in ("base_m", "base_n"))
    while (
        ACCUMULATOR_BYTES * base_m * base_n > room["L0C"] or _STAGES * size * max(base_m, base_n) * unit > room["L0A"]
    ):
        if base_m == base_n == unit:
            break  # the solver then names the memory that is too small
        base_m, base_n = (base_m - unit, base_n) if base_m > base_n else (base_m, base_n - unit)
    deepest = min(room["L0A"] // base_m, room["L0B"] // base_n) // (_STAGES * size)
    base_k = max(unit, min(up(tiling["base_k"], unit), deepest // unit * unit))
    plain, depth = not (problem.bias_dtype or problem.batches), problem.shape[2]
    parts = tiling.get("k_parts", ceildiv(depth, tiling["single_k"]) if tiling["variant"] == "split_k" else 1)
    splits = plain and parts > 1
    fitting = (room["L1"] - problem.bias_size * base_n) // (_STAGES * size * base_k * (base_m + base_n))
    steps = max(1, min(tiling["step_ka"], tiling["step_kb"], fitting))
    fix: dict[str, Any] = {"variant": "direct", "single_k": depth}
    if splits:
        share = min(depth, up(ceildiv(depth, parts), steps * base_k))  # slices are whole L1 tiles
        fix = {"variant": _SPLIT_K, "single_k": share, "k_parts": min(ceildiv(depth, share), plan.chip.cube_cores)}
    fix |= {"base_m": base_m, "base_n": base_n, "base_k": base_k, "step_m": 1, "step_n": 1}
    fix |= {"single_m": min(base_m, problem.shape[0]), "single_n": min(base_n, problem.shape[1])}
    fix |= {"step_ka": steps, "step_kb": steps, "depth_a1": _STAGES * steps, "depth_b1": _STAGES * steps}
    fix |= {"db_l0a": _STAGES, "db_l0b": _STAGES, "db_l0c": 1, "const_tiling": 1}
    fix["unit_flag"] = 0 if size == 1 else tiling["unit_flag"]  # CATLASS forbids it for int8
    # Only the policy that preloads can stagger K, and only the plain kernel takes it.
    fix["preload"] = int(plain and not splits and bool(tiling["preload"] or tiling["stagger"]))
    fix["stagger"] = tiling["stagger"] * fix["preload"]
    fix["swizzle"] = "banded" if tiling["swizzle"] == "diagonal" else tiling["swizzle"]
    if tiling["single_m"] <= base_m and tiling["single_n"] <= base_n and tiling["variant"] in ("direct", "nd2nz"):
        fix |= {key: tiling[key] for key in _ORDER_KEYS}
    elif splits:
        fix["schedule"] = "round_robin"
    return api.solve(cube_plans.op_of(problem), plan.chip, fix=fix, l2_state=plan.l2_state)


def _swizzle(kernel: Plan, problem: CubeProblem) -> tuple[int, int]:
    """The blocks across a band, and its direction: 0 for bands of rows, 1 for bands of columns."""
    tiling = kernel.tiling
    if tiling["swizzle"] != "banded":
        return 1, int(tiling["swizzle"] == "column")
    return ceildiv(ceildiv(problem.shape[0], tiling["single_m"]), tiling["l2_split"]), 0


def _gemm_type(operand: Operand) -> str:
    return f"Gemm::GemmType<{_ELEMENTS[operand.dtype]}, layout::{_LAYOUTS[operand.layout, operand.transposed]}>"
