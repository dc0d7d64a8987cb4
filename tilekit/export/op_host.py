"""Matmul plans as one C++ ``op_host`` file: a table of their tilings, and a rule for every other shape."""

from __future__ import annotations

import dataclasses
import string
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

from tilekit.ascendc import cube_plans, cube_rules
from tilekit.ascendc.cube_problem import CubeProblem, Operand
from tilekit.ascendc.enums import data_type
from tilekit.ascendc.from_plan import Conversion, NoSuchKernel, cautions, convert, differences, problem_of
from tilekit.ascendc.platform import PlatformAscendC
from tilekit.errors import TilekitError
from tilekit.export.comments import comment, prediction
from tilekit.hardware.chip import FRACTAL
from tilekit.hardware.dtypes import itemsize
from tilekit.sim.plan import Plan

_TEMPLATE = Path(__file__).with_name("op_host.cpp.in")
_COLUMNS = "usedCoreNum", *cube_rules.KEY_OF_FIELD, "iterateOrder", "shareUbSize", "transLength"
_FALLBACK_TILES = (128, 4), (128, 2), (64, 2), (32, 2), (32, 1), (16, 1)  # a base's side, and the steps along K
_SHAPES_NAMED = 3


def source(plans: Sequence[Plan]) -> str:
    """The source of an operator ``MatmulCustom``."""
    problem = _shared_problem(plans)
    conversions: dict[tuple[int, int, int], tuple[Plan, Conversion]] = {}
    for plan in plans:
        conversion = _converted(plan)
        if conversions.setdefault(conversion.problem.shape, (plan, conversion))[1].fields != conversion.fields:
            raise TilekitError(f"There are two tilings of {plan.op.name}. Keep one.")
    remarks = {shape: _remarks(*pair) for shape, pair in conversions.items()}
    if said := [f"For {'x'.join(map(str, shape))}: {remark}" for shape, remark in remarks.items() if remark]:
        more = f" The source lists {len(said) - _SHAPES_NAMED} more." * (len(said) > _SHAPES_NAMED)
        warnings.warn(f"{' '.join(said[:_SHAPES_NAMED])}{more}", stacklevel=3)
    rows = [_row(each, remarks[shape]) for shape, (_, each) in conversions.items()]
    about = [
        f"The op_host code of MatmulCustom, from tilekit: {len(rows)} tilings for {problem.chip}, and a fallback.",
        "The kernel is yours. Launched on usedCoreNum cube cores, each block computes one singleCoreM by singleCoreN "
        "part of c; blocks beyond the chip's cores run in waves. Under tiling key 1 the blocks also share K, and add "
        "into zeros: in c if it has the accumulator's type, else in the workspace after the library's part.",
    ]
    return string.Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        _chip_words(problem) | _operand_words(problem) | _fallback_words(problem),
        about="\n".join(map(comment, about)),
        members=textwrap.fill(
            f"int64_t {', '.join(_COLUMNS)};", 120, initial_indent=" " * 4, subsequent_indent=" " * 8
        ),
        rows="\n".join(rows),
        setters="\n".join(f"    cube.set_{name}(t.{name});" for name in _COLUMNS),
    )


def _shared_problem(plans: Sequence[Plan]) -> CubeProblem:
    """The first plan's problem, if the others differ from it only in shape."""
    first = problem_of(plans[0])
    for plan in plans:
        problem = problem_of(plan)
        if problem.batches or problem.stored != (*problem.shape, problem.shape[2]):
            raise TilekitError(f"op_host takes whole matrices with no batch, not {plan.op.name}.")
        if dataclasses.replace(problem, shape=first.shape, stored=first.stored) != first:
            raise TilekitError(
                f"One op_host file has one chip and one set of dtypes and layouts, and {plan.op.name} on {plan.chip} "
                f"differs from {plans[0].op.name} on {first.chip}. Export them apart."
            )
    return first


def _converted(plan: Plan) -> Conversion:
    """The plan's own tiling or, if the vendor's kernel cannot run that, the best that it can."""
    try:
        return convert(plan)
    except NoSuchKernel:
        problem = dataclasses.replace(problem_of(plan), cores=plan.chip.cube_cores)
        fields = dict(cube_plans.search(problem)[0])
        return Conversion(problem, fields, cube_plans.to_plan(problem, fields, plan.l2_state))


def _remarks(plan: Plan, conversion: Conversion) -> str:
    lost = differences(plan, conversion.kernel)
    return f"{lost and f'A TCubeTiling cannot keep {lost}'} {cautions(conversion)}".strip()


def _row(conversion: Conversion, remark: str) -> str:
    values = [*conversion.problem.shape, *(conversion.fields[name] for name in _COLUMNS)]
    about = f"{prediction(conversion.kernel)}." + f" {remark}" * bool(remark)
    return f"{comment(about, '    // ')}\n    {{{', '.join(map(str, values))}}},"


def _chip_words(problem: CubeProblem) -> dict[str, object]:
    family = PlatformAscendC(problem.chip).GetSocVersion().name
    soc = "ascend910_93" if problem.chip.name.startswith("Ascend910_93") else family.lower()
    room = {memory.lower(): size for memory, size in problem.room.items()}
    return {"family": family, "soc": soc, "cores": problem.chip.cube_cores, **room}


def _operand_words(problem: CubeProblem) -> dict[str, object]:
    tensors = [("Input", "a", problem.a), ("Input", "b", problem.b)]
    tensors += [("Input", "bias", Operand(problem.bias_dtype, "ND", False))] if problem.bias_dtype else []
    declarations = [
        f'        {role}("{name}").ParamType(REQUIRED).DataType({{ge::{data_type(operand.dtype).name}}})'
        f".Format({{ge::FORMAT_{'FRACTAL_NZ' if operand.layout == 'NZ' else 'ND'}}});"
        for role, name, operand in (*tensors, ("Output", "c", problem.c))
    ]
    flags = {"trans_a": problem.a.transposed, "trans_b": problem.b.transposed, "has_bias": bool(problem.bias_dtype)}
    sums_in_place = itemsize(problem.c.dtype) == cube_rules.ACCUMULATOR_BYTES
    return {name: str(flag).lower() for name, flag in flags.items()} | {
        "tensors": "\n".join(declarations),
        "out_dtype": data_type(problem.c.dtype).name,
        "size": problem.size,
        "bias_in_l1": problem.bias_size if problem.chip.arch == cube_rules.BIAS_IN_L1_ARCH else 0,
        "partial_bytes": 0 if sums_in_place else cube_rules.ACCUMULATOR_BYTES,
    }


def _fallback_words(problem: CubeProblem) -> dict[str, object]:
    """The largest tile that meets every rule. The fallback only ever shrinks it, which asks less of each memory."""
    unit_k, side = max(FRACTAL, problem.c0), 2**16
    # Rows of C that end inside a block take the most of UB.
    large = dataclasses.replace(problem, shape=(side, side + 1, side), stored=(side, side + 1, side, side))
    for base, steps in _FALLBACK_TILES:
        chosen = dict.fromkeys(cube_rules.KEY_OF_FIELD, 1) | {f"singleCore{axis}": side for axis in "MNK"}
        chosen |= {"baseM": base, "baseN": base, "baseK": max(unit_k, base // problem.size), "iterateOrder": 0}
        chosen |= {"stepKa": steps, "stepKb": steps, "depthA1": 2 * steps, "depthB1": 2 * steps, "dbL0A": 2, "dbL0B": 2}
        fields = cube_plans.completed(large, chosen)
        if not (faults := cube_rules.broken(large, fields, strict=True)):
            in_ub = {"share_ub": fields["shareUbSize"], "trans_length": fields["transLength"]}
            return {"base": base, "base_k": fields["baseK"], "unit_k": unit_k, "steps": steps, **in_ub}
    raise TilekitError(f"{problem.chip} has no room for the smallest fallback tile. {' '.join(faults)}")
