"""A plan as a whole module: its header, the helpers that it uses, its kernels, and ``run``."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tilekit.errors import TilekitError
from tilekit.export.comments import check_one_problem, comment, prediction
from tilekit.export.triton import dtypes, keys
from tilekit.export.triton.kernels import Launch, launch_of
from tilekit.export.triton.memory import INT32_ELEMENTS
from tilekit.export.triton.text import INDENT, Names, words, wrapped
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Tensor
from tilekit.lowering.program import programs
from tilekit.sim.plan import Plan

_PARTS = Path(__file__).with_name("helpers.py.in").read_text(encoding="utf-8").strip().split("\n\n\n")
_HELPERS = {re.findall(r"(?:def |^)(\w+)(?:\(| =)", part, re.MULTILINE)[0]: part for part in _PARTS}
_STANDARD = ("builtins", "functools", "itertools", "math", "os", "warnings")
_RESERVED = (*_HELPERS, *_STANDARD, "torch", "triton", "tl", "run", "device", "round_", "INTERPRETED")
_CAUTION = (
    "The prediction is for the plan, not for what the compiler makes of these kernels. The compiler also places the "
    "buffers, so blocks that fit in the plan may overflow there: solve again with a smaller budget if it says so."
)
_RUN_FASTEST = '''def run(*tensors):
    """The first call times each plan on the device. It and later calls use the fastest."""
    return fastest(({}), tensors)(*tensors)'''


def source(plans: Sequence[Plan]) -> str:
    """The module. With several plans, each has a function of its own, and ``run`` calls the fastest."""
    check_one_problem(plans)
    several, names = len(plans) > 1, Names([*_RESERVED, *(f"run_{number + 1}" for number in range(len(plans)))])
    tensors = {
        name: names.new(name, "{}_ptr") for name in dict.fromkeys(n for plan in plans for n in plan._kernel.tensors)
    }
    header, constants, functions = list[str](), list[str](), list[str]()
    for number, plan in enumerate(plans, 1):
        _check_sizes(plan)
        running = programs(plan._kernel, plan._setting.values(plan._kernel) | plan._numbers)
        stem = names.new(plan.op.name.partition("(")[0][:20] + f"_{number}" * several + "_kernel").removesuffix(
            "_kernel"
        )
        launches = [
            launch_of(program, stem + f"_phase{phase}" * (len(running) > 1), tensors, _RESERVED)
            for phase, program in enumerate(running, 1)
        ]
        decided = keys.left_to_the_compiler(running, set().union(*(launch.merged for launch in launches)))
        header += _about_plan(plan, f"run_{number}" if several else "The plan", decided)
        constants += [constant for launch in launches for constant in launch.constants]
        functions += [launch.source for launch in launches]
        functions.append("\n".join(_run(f"run_{number}" if several else "run", plan, tensors, launches)))
    if several:
        functions.append(_RUN_FASTEST.format(", ".join(f"run_{number + 1}" for number in range(len(plans)))))
    helpers = _helpers_for("\n".join(functions))
    opening = [
        '"""Triton-Ascend kernels, written by tilekit. Call ``run``."""\n',
        *(comment(paragraph, "# ") or "#" for paragraph in (*header, _CAUTION)),
        "",
        *(f"import {name}" for name in _STANDARD if name == "os" or f"{name}." in "".join(helpers)),
        "\nimport torch\nimport triton\nimport triton.language as tl\n",
        'INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")',
        *(helper for helper in helpers if "def " not in helper),
        *constants,
    ]
    return "\n\n\n".join(["\n".join(opening), *(helper for helper in helpers if "def " in helper), *functions]) + "\n"


def _check_sizes(plan: Plan) -> None:
    for stage in plan._kernel.stages:
        for view in (view for view in stage.views if view.name in plan._kernel.tensors):
            if (longest := max(value(size, plan._numbers) for size in view.shape)) >= INT32_ELEMENTS:
                raise TilekitError(
                    f"Stage {stage.name!r} walks an axis of {longest:,} elements, and Triton's loops count in int32. "
                    "Export the op for a part of the tensor, and call it for each part."
                )


def _about_plan(plan: Plan, title: str, decided: Sequence[str]) -> Iterator[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"{key}={plan.tiling[key]}" for key in names) or "none"

    low, high = plan.interval_us
    yield f"{title}: {plan.op.name} on {plan.chip}."
    yield f"Time: {prediction(plan)}, with a 90% interval of {low:,.2f} to {high:,.2f} us."
    yield f"Keys that the kernels keep: {listed([key for key in plan.tiling if key not in decided])}."
    yield f"Keys that Triton's compiler decides for itself, given the options below: {listed(decided)}."
    tensors = plan._kernel.tensors.values()
    if any(tensor.layout == "NZ" or tensor.page != 0 or tensor.dtype == "int4" for tensor in tensors):
        yield "The plan has tensors in NZ order, in pages or of 4 bits. Here all are row-major, in whole bytes."
    yield ""


def _helpers_for(text: str) -> list[str]:
    """The helpers that some source uses, and those that they use."""
    used: set[str] = set()
    while more := (words(text) & _HELPERS.keys()) - used:
        used |= more
        text = "\n".join(re.sub(r'#.*|(?s:""".*?""")', "", _HELPERS[name]) for name in more)
    return [part for name, part in _HELPERS.items() if name in used]


def _run(function: str, plan: Plan, names: Mapping[str, str], launches: Sequence[Launch]) -> Iterator[str]:
    def sizes(terms: Sequence) -> tuple[int, ...]:
        return tuple(value(term, plan._numbers) for term in terms)

    def result(tensor: Tensor) -> str:
        part = sizes(tensor.part)
        return names[tensor.name] + f"[{', '.join(f':{size}' for size in part)}]" * (part != sizes(tensor.shape))

    tensors = plan._kernel.tensors.values()
    inputs, outputs = ([tensor for tensor in tensors if tensor.role == role] for role in ("input", "output"))
    read = {name for launch in launches for name in launch.nest.uses}
    in_place = [names[tensor.updates] for tensor in outputs if tensor.updates and tensor.updates not in read]
    yield from wrapped(f"def {function}(", [names[tensor.name] for tensor in inputs], "):", 0)
    changes = f" It changes {' and '.join(in_place)} in place." * bool(in_place)
    body = [f'"""Returns {", ".join(names[tensor.name] for tensor in outputs)}, on the inputs\' device.{changes}"""']
    for tensor in inputs:
        name = names[tensor.name]
        body.append(f'{name} = checked("{name}", {name}, {sizes(tensor.shape)}, {dtypes.in_torch(tensor.dtype)})')
    body.append(f"device = {names[inputs[0].name]}.device" if inputs else 'device = "cpu" if INTERPRETED else "npu"')
    for tensor in (tensor for tensor in tensors if tensor.role != "input"):
        made = f"torch.empty({sizes(tensor.shape)}, dtype={dtypes.in_torch(tensor.dtype)}, device=device)"
        updated = tensor.updates and names[tensor.updates] + ".clone()" * (tensor.updates in read)
        body.append(f"{names[tensor.name]} = {updated or made}")
    body += [line for launch in launches for line in launch.call]
    yield from (INDENT + line for line in (*body, f"return {', '.join(map(result, outputs))}"))
