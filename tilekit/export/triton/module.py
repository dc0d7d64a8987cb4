"""A plan as a whole module: its header, the helpers that it uses, its kernels, and ``run``."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tilekit.errors import TilekitError
from tilekit.export.comments import comment, prediction
from tilekit.export.triton import dtypes, keys
from tilekit.export.triton.kernels import Launch, launch_of
from tilekit.export.triton.memory import INT32_ELEMENTS
from tilekit.export.triton.text import INDENT, Names, words, wrapped
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Tensor
from tilekit.lowering.program import programs
from tilekit.sim.plan import Plan

_PARTS = Path(__file__).with_name("helpers.py.in").read_text(encoding="utf-8").strip().split("\n\n\n")
_HELPERS = {re.findall(r"^(?:def )?(\w+)[( ]", part, re.MULTILINE)[0]: part for part in _PARTS}
_STANDARD = ("functools", "itertools", "math", "os")
_RESERVED = (*_HELPERS, *_STANDARD, "torch", "triton", "tl", "run", "device", "round_", "INTERPRETED")


def source(plan: Plan) -> str:
    """The module."""
    kernel, names = plan._kernel, Names(_RESERVED)
    running = programs(kernel, plan._setting.values(kernel) | plan._numbers)
    tensors = {name: names.new(name, "{}_ptr") for name in kernel.tensors}
    stem = plan.op.name.partition("(")[0]
    kernels = [names.new(stem + f"_phase{n}" * (len(running) > 1), "{}_kernel") for n in range(1, len(running) + 1)]
    functions = [f"{name}_kernel" for name in kernels]
    _check_sizes(plan)
    launches = [
        launch_of(program, name, tensors, [*_RESERVED, *functions]) for program, name in zip(running, functions)
    ]
    decided = keys.left_to_the_compiler(running, set().union(*(launch.merged for launch in launches)))
    own = [*(launch.source for launch in launches), "\n".join(_run(plan, tensors, launches))]
    constants = [constant for launch in launches for constant in launch.constants]
    helpers = _helpers_for("\n".join(own))
    opening = [
        '"""Triton-Ascend kernels for one plan, written by tilekit. Call ``run``."""\n',
        *(comment(paragraph, "# ") or "#" for paragraph in _header(plan, decided)),
        "",
        *(f"import {name}" for name in _STANDARD if name == "os" or f"{name}." in "".join(helpers)),
        "\nimport torch\nimport triton\nimport triton.language as tl\n",
        'INTERPRETED = tl.constexpr(os.environ.get("TRITON_INTERPRET") == "1")',
        *(helper for helper in helpers if "def " not in helper),
        *constants,
    ]
    return "\n\n\n".join(["\n".join(opening), *(helper for helper in helpers if "def " in helper), *own]) + "\n"


def _check_sizes(plan: Plan) -> None:
    for stage in plan._kernel.stages:
        for view in (view for view in stage.views if view.name in plan._kernel.tensors):
            if (longest := max(value(size, plan._numbers) for size in view.shape)) >= INT32_ELEMENTS:
                raise TilekitError(
                    f"Stage {stage.name!r} walks an axis of {longest:,} elements, and Triton's loops count in int32. "
                    "Export the op for a part of the tensor, and call it for each part."
                )


def _header(plan: Plan, decided: Sequence[str]) -> Iterator[str]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(f"{key}={plan.tiling[key]}" for key in names) or "none"

    low, high = plan.interval_us
    yield f"The plan: {plan.op.name} on {plan.chip}."
    yield f"Keys that the kernels keep: {listed([key for key in plan.tiling if key not in decided])}."
    yield f"Keys that Triton's compiler decides for itself, given the options below: {listed(decided)}."
    yield ""
    yield (
        f"The prediction is for the plan, not for what the compiler makes of these kernels: {prediction(plan)}, "
        f"with a 90% interval of {low:,.2f} to {high:,.2f} us. The compiler also places the buffers, so blocks that "
        "fit in the plan may overflow there: solve again with a smaller budget if it says so."
    )
    tensors = plan._kernel.tensors.values()
    if any(tensor.layout == "NZ" or tensor.page != 0 or tensor.dtype == "int4" for tensor in tensors):
        yield "The plan has tensors in NZ order, in pages or of 4 bits. Here all are row-major, in whole bytes."


def _helpers_for(text: str) -> list[str]:
    """The helpers that some source uses, and those that they use."""
    used: set[str] = set()
    while more := (words(text) & _HELPERS.keys()) - used:
        used |= more
        text = "\n".join(re.sub(r'#.*|""".*"""', "", _HELPERS[name]) for name in more)
    return [part for name, part in _HELPERS.items() if name in used]


def _run(plan: Plan, names: Mapping[str, str], launches: Sequence[Launch]) -> Iterator[str]:
    def sizes(terms: Sequence) -> tuple[int, ...]:
        return tuple(value(term, plan._numbers) for term in terms)

    def result(tensor: Tensor) -> str:
        part = sizes(tensor.part)
        return names[tensor.name] + f"[{', '.join(f':{size}' for size in part)}]" * (part != sizes(tensor.shape))

    tensors = plan._kernel.tensors.values()
    inputs, outputs = ([tensor for tensor in tensors if tensor.role == role] for role in ("input", "output"))
    read = {name for launch in launches for name in launch.nest.uses}
    in_place = [names[tensor.updates] for tensor in outputs if tensor.updates and tensor.updates not in read]
    yield from wrapped("def run(", [names[tensor.name] for tensor in inputs], "):", 0)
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
