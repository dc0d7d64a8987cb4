"""Between a `TCubeTiling` and tilekit's matmul: the search that fills one, and the plan that one stands for."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tilekit.ascendc import cube_rules
from tilekit.ascendc.cube_modes import quantised_op
from tilekit.ascendc.cube_problem import CubeProblem
from tilekit.ascendc.cube_rules import KEY_OF_FIELD, CubeRule
from tilekit.ascendc.logs import warn
from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import FRACTAL, Chip
from tilekit.hardware.isa import InstructionSet, instruction_set
from tilekit.kernel.expr import Term, ceildiv, minimum, up, var
from tilekit.kernel.ir import Rule
from tilekit.lowering.op import Op
from tilekit.ops.cube import matmul
from tilekit.sim.plan import Plan
from tilekit.sim.setting import L2State, setting_for
from tilekit.solvers.solve import solve

MAX_BASE_N_WITH_BIAS = 256  # on the 910B family, whatever the bias type
ORDERS = "m", "n"
# The default template. It reads its tiling at run time, walks K from its start, and loads a block when it gets there.
_MDL_KERNEL = {"unit_flag": 0, "const_tiling": 0, "stagger": 0, "preload": 0}
_RESERVED = dict.fromkeys(("batchM", "batchN", "singleBatchM", "singleBatchN"), 1)
_USER_MAY_BREAK = "R2", "R3", "single_le_shape", "cores_exact", "base_k_16", "nz_align", "ub_trans"


@functools.lru_cache(maxsize=1024)
def search(problem: CubeProblem) -> tuple[FrozenDict[int], float]:
    """The fields of the fastest tiling that meets the rules, and the gap that the search proved."""
    check_types(problem)
    leanest = completed(problem, _leanest(problem))
    unavoidable = [rule for rule in _rules(problem, leanest) if not rule.holds]
    if faults := [str(rule) for rule in unavoidable if rule.name not in _USER_MAY_BREAK]:
        raise TilekitError(
            f"Even baseM={leanest['baseM']}, baseN={leanest['baseN']}, baseK={leanest['baseK']}, the least that the "
            f"settings allow, breaks a rule. {' '.join(faults)} Fix smaller bases, or allow more space."
        )
    waived = {(rule.name, rule.text) for rule in unavoidable}
    symbols = completed(problem, {name: var(key) for name, key in KEY_OF_FIELD.items()} | _fixed(problem))
    rules = [Rule(r.holds, f"{r.name}: {r.text}.") for r in _rules(problem, symbols) if (r.name, r.text) not in waived]
    found, refusal = [], None
    # Blocks are even shares of the chip's cores, so the search must see only those that it may use.
    chip = problem.chip if problem.cores >= problem.chip.cube_cores else problem.chip.replace(cube_cores=problem.cores)
    for fix in _searches(problem):
        try:
            plan = _solve(problem, chip, fix, rules)
        except TilekitError as error:
            refusal = refusal or error
            continue
        chosen = {name: plan.tiling[key] for name, key in KEY_OF_FIELD.items()} | _fixed(problem)
        fields = completed(problem, {"iterateOrder": ORDERS.index(plan.tiling["order"])} | chosen)
        # A search for several waves only proposes: its blocks are dealt in another order than a plan's.
        found.append((to_plan(problem, fields).time_us if fix["l2_split"] > 1 else plan.time_us, plan.gap, fields))
    if refusal and not found:
        raise refusal
    time_us, _, fields = min(found, key=lambda each: each[0])
    return FrozenDict(fields), time_us / min(each / (1 + gap) for each, gap, _ in found) - 1


def to_plan(problem: CubeProblem, fields: Mapping[str, int], l2_state: L2State = "cold") -> Plan:
    """The plan of the kernel that is given these fields."""
    check_types(problem)
    stated = tuple(fields[name] for name in ("M", "N", "Ka", "Kb"))
    if faults := cube_rules.out_of_range(fields):
        raise TilekitError(f"This TCubeTiling is not legal. {' '.join(faults)} Was it filled by GetTiling?")
    if stated != problem.stored:
        raise TilekitError(
            f"This TCubeTiling has M, N, Ka, Kb = {stated}, and the tiler was given {problem.stored}. "
            "Configure the tiler as the one that made the tiling."
        )
    if problem.batches and len(set(problem.batches)) > 1:
        warn(f"The plan takes {max(problem.batches)} matrices of both A and B. Repeat the shared ones to execute it.")
    fix: dict[str, Any] = {key: fields[name] for name, key in KEY_OF_FIELD.items()}
    fix |= {f"single_{axis}": min(fix[f"single_{axis}"], extent) for axis, extent in zip("mnk", problem.shape)}
    blocks = cube_rules.blocks(problem, fields)
    cores = min(blocks, fields["usedCoreNum"], problem.chip.cube_cores)
    fix |= {
        "variant": variant_of(problem, fix["single_k"] < problem.shape[2]),
        "cores": cores,
        "schedule": "round_robin" if blocks > cores else "one_block_per_core",
        "order": ORDERS[fields["iterateOrder"]],
        "l2_split": 1,
    }
    try:
        return _solve(problem.on_cube_alone(), problem.chip, fix, [], l2_state)
    except TilekitError as error:
        faults = cube_rules.broken(problem, fields, strict=True)
        raise TilekitError(f"This TCubeTiling does not fit the problem. {' '.join(faults)}\n{error}") from error


def check_types(problem: CubeProblem) -> None:
    """Refuse operands that the chip's cube cannot multiply, and a result or a bias that it cannot convert."""
    a, b, result = problem.a.dtype, problem.b.dtype, problem.c.dtype
    if a != b:
        raise TilekitError(f"A is {a} and B is {b}. tilekit models one type for both: call both setters.")
    instructions = instruction_set(problem.chip.arch)
    summed = instructions.multiply(a, b, problem.mode).accumulator

    def converts(among: InstructionSet) -> bool:
        exits = among.along("L0C>GM") or among.along("L0C>UB")
        if not any(way.plain | way.scaled for way in exits):
            return result == "float16"  # the 910A's way out is not documented, but its results do reach float16
        return any((summed, result) in way.plain | way.scaled for way in exits)

    if result != summed and not converts(instructions):
        raise instructions.refusal(
            f"conversion of the cube's {summed} sums to {result}", converts, f"Let C be {summed}."
        )
    if problem.bias_dtype and (loads := instructions.along("L1>BT")):
        bias = problem.bias_dtype
        if not any((bias == summed and way.carries(bias)) or (bias, summed) in way.plain for way in loads):
            raise TilekitError(
                f"The {instructions.chips} cannot add a {bias} bias to {summed} sums. Let it be {summed}."
            )


def _fixed(problem: CubeProblem) -> dict[str, int]:
    """The fields that leave no choice."""
    whole = {f"singleCore{axis}": extent for axis, extent in zip("MNK", problem.shape)}
    if problem.cores > 1:
        whole = {} if problem.split_k and not problem.bias_dtype else {"singleCoreK": whole["singleCoreK"]}
    return whole | problem.fixed


def _leanest(problem: CubeProblem) -> dict[str, int]:
    """The tiling that asks least of every memory, so that a rule which it breaks cannot be met."""
    bases = {"baseM": FRACTAL, "baseN": FRACTAL, "baseK": max(FRACTAL, problem.k_unit)}
    whole = {f"singleCore{axis}": extent for axis, extent in zip("MNK", problem.shape)}
    return dict.fromkeys(KEY_OF_FIELD, 1) | bases | whole | problem.fixed


def completed(problem: CubeProblem, chosen: Mapping[str, Term]) -> dict[str, Any]:
    """All the fields, from the chosen ones."""
    cores = minimum(cube_rules.blocks(problem, chosen), problem.cores)
    given = dict(zip(("M", "N", "Ka", "Kb"), problem.stored), isBias=int(bool(problem.bias_dtype)), usedCoreNum=cores)
    return _RESERVED | given | dict(chosen) | cube_rules.derived_fields(problem, chosen)


def _rules(problem: CubeProblem, fields: Mapping[str, Term]) -> Iterator[CubeRule]:
    yield from cube_rules.legality_rules(problem, fields)
    yield from cube_rules.stricter_rules(problem, fields)
    for axis, extent in zip("MN", problem.shape):
        if (base := f"base{axis}") in problem.fixed:
            text = f"a fixed {base} must not exceed singleCore{axis}, rounded up to 16"
            yield CubeRule(
                "SetFixSplit", text, fields[base], up(problem.fixed.get(f"singleCore{axis}", extent), FRACTAL)
            )
    if problem.bias_dtype and problem.chip.arch == cube_rules.BIAS_IN_L1_ARCH:
        text = f"with a bias on this chip, baseN must not exceed {MAX_BASE_N_WITH_BIAS}"
        yield CubeRule("bias", text, fields["baseN"], MAX_BASE_N_WITH_BIAS)


def _searches(problem: CubeProblem) -> Iterator[dict[str, Any]]:
    """The pinned keys of each search that it takes to cover the tilings."""
    fixed, cubes, k = _fixed(problem), problem.chip.cube_cores, problem.shape[2]
    fix: dict[str, Any] = {KEY_OF_FIELD[name]: size for name, size in fixed.items() if name in KEY_OF_FIELD}
    for axis, extent in zip("mnk", problem.shape):
        if f"single_{axis}" in fix:
            fix[f"single_{axis}"] = min(fix[f"single_{axis}"], extent)
    fix |= {"schedule": "one_block_per_core", "l2_split": 1}
    if "iterateOrder" in fixed:
        fix["order"] = ORDERS[fixed["iterateOrder"]]
    if "single_m" in fix:
        count = cube_rules.blocks(problem, fixed)
        fix["cores"] = min(count, problem.cores, cubes)
        waves = {"schedule": "round_robin"} if count > fix["cores"] else {}
        yield fix | waves | {"variant": variant_of(problem, fix["single_k"] < k)}
        return
    for passes in sorted({1, ceildiv(problem.cores, cubes)}):
        yield fix | {"variant": variant_of(problem, False), "single_k": k, "l2_split": passes}
    (m, n, _), cores = problem.shape, min(problem.cores, cubes)
    if ceildiv(m, FRACTAL) * ceildiv(n, FRACTAL) < cores:  # only blocks smaller than a fractal can use every core
        for down in sorted({1, min(m, math.isqrt(cores)), min(m, cores)}):
            blocks = {"single_m": ceildiv(m, down), "single_n": ceildiv(n, cores // down), "single_k": k}
            yield fix | blocks | {"variant": variant_of(problem, False)}
    if "single_k" not in fix and min(cubes, problem.cores) > 1:
        yield fix | {"variant": variant_of(problem, True)}


def variant_of(problem: CubeProblem, shares_k: bool) -> str:
    paths = problem.chip.paths
    if shares_k:
        return "split_k"
    if "L0C>GM" not in paths:
        return "via_ub"
    return "direct" if "L1>BT" in paths or not problem.bias_dtype else "via_gm"


def _solve(
    problem: CubeProblem, chip: Chip, fix: Mapping[str, Any], rules: list[Rule], l2_state: L2State = "cold"
) -> Plan:
    return solve(op_of(problem), setting_for(chip, problem.room, l2_state), _MDL_KERNEL | dict(fix), rules=rules)


@functools.lru_cache(maxsize=8)  # an op keeps the graphs that it has built
def op_of(problem: CubeProblem) -> Op:
    if problem.is_quantised:
        return quantised_op(problem)
    a, b, c = problem.a, problem.b, problem.c
    return matmul(
        *problem.shape,
        a.dtype,
        out_dtype=c.dtype,
        bias=bool(problem.bias_dtype),
        bias_dtype=problem.bias_dtype,
        trans_a=a.transposed,
        trans_b=b.transposed,
        batch=max(problem.batches or (1,)),
        a_layout=a.layout,
        b_layout=b.layout,
        c_layout=c.layout,
        stored=problem.stored,
        hf32=problem.mode == "hf32",
    )
