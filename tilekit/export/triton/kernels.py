"""One phase of a plan as a Triton kernel, and the call that launches it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilekit.export.triton import dtypes, keys
from tilekit.export.triton.body import Body
from tilekit.export.triton.jobs import jobs_of
from tilekit.export.triton.nest import Nest
from tilekit.export.triton.passes import triton_nest
from tilekit.export.triton.stages import write_stages
from tilekit.export.triton.text import INDENT, Line, Names, rendered, wrapped
from tilekit.kernel.expr import product
from tilekit.lowering.program import Program

_LOCALS = ("job", "jobs_ptr", "round_", "nth", "in_grid", "first_row", "in_band", "height")


class Launch(NamedTuple):
    """A kernel's `source`, the `constants` of the module that it needs, and the lines of ``run`` that `call` it."""

    source: str
    constants: list[str]
    call: list[str]
    nest: Nest
    merged: set[str]


def launch_of(program: Program, stem: str, tensors: Mapping[str, str], reserved: Iterable[str]) -> Launch:
    """`tensors` has the name of each tensor in the source, and `reserved` the names that the module uses."""
    name, (nest, merged) = f"{stem}_kernel", triton_nest(program)
    names = Names([*reserved, *_LOCALS, *(f"{word}_ptr" for word in tensors.values())])
    write_stages(body := Body(nest, tensors, names), nest.stages, keys.notes_on_loops(program))
    once, job = body.lines()
    jobs = jobs_of(program, body.indices)
    tiles = [line for loop in nest.dealt for line in body.indices.definitions(loop)]
    own = [Line(f"{word}_ptr += tl.program_id(0) * {product(shape)}") for word, (shape, _) in body.scratch.items()]
    deal = Line(
        f"for job in range(tl.program_id(0), {jobs.total}, tl.num_programs(0)):", body=[*jobs.lines, *tiles, *job]
    )

    given = {
        f"{word}_ptr": word + ".view(torch.int8)" * (program.kernel.tensors[tensor].dtype in dtypes.AS_BYTES)
        for tensor, word in tensors.items()
        if tensor in nest.uses
    }
    for word, (shape, dtype) in body.scratch.items():
        stored = dtypes.in_torch("int8" if dtype in dtypes.AS_BYTES else dtype)
        given[f"{word}_ptr"] = f"torch.empty({(program.cores, *shape)}, dtype={stored}, device=device)"
    stem, constants = stem.upper(), []
    if jobs.grids:
        listed = "".join(f"{INDENT}{grid},\n".replace("\n", f"\n{INDENT}").removesuffix(INDENT) for grid in jobs.grids)
        constants.append(f"{stem}_GRIDS = (\n{listed})")
        given["jobs_ptr"] = f"job_table(device, *{stem}_GRIDS, {jobs.order})"
    if program.rounds > 1:
        given["round_"] = "round_"
    options = [f'"{option}": {chosen!r}'.replace("'", '"') for option, chosen in keys.options(program, merged).items()]
    constants.append("\n".join(wrapped(f"{stem}_OPTIONS = {{}} if INTERPRETED else {{", options, "}", 0)))

    depth = 1 + (program.rounds > 1)
    call = wrapped(f"{name}[({program.cores},)](", [*given.values(), f"**{stem}_OPTIONS"], ")", depth)
    if program.rounds > 1:
        call = [f"for round_ in range({program.rounds}):", *(INDENT + line for line in call)]
    about = f'{INDENT}"""Jobs: {jobs.total:,}, on {program.cores} of the {program.phase.unit} cores."""'
    lines = [
        "@triton.jit",
        *wrapped(f"def {name}(", list(given), "):", 0),
        about,
        *rendered([*own, *once, deal], 1, set()),
    ]
    return Launch("\n".join(lines), constants, call, nest, merged)
