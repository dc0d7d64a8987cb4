"""Writing a kit: its kernels, what each should give, and the script."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tilekit import api
from tilekit._version import __version__
from tilekit.errors import TilekitError, whole
from tilekit.export import export
from tilekit.export.kit import measure
from tilekit.export.kit.candidates import candidates
from tilekit.export.kit.design import most_telling
from tilekit.export.kit.problems import Problem, usual_problems
from tilekit.export.triton.dtypes import in_torch
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.dtypes import bits, is_float
from tilekit.kernel.expr import value
from tilekit.sim.plan import Plan

MAX_KERNELS = 1000
_FEWEST_DRAWS = 8  # random tilings of each variant of each op
_TOLERANCE = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 1e-4}  # of the largest result, by the coarsest float type


def write_kit(folder: Path, chip: ChipLike, problems: Sequence[Problem], count: int) -> int:
    """Fill a new or empty folder with up to `count` kernels, and say how many. No `problems` means the usual ones."""
    on, count = catalog.chip(chip), whole("count", count, 1, MAX_KERNELS)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TilekitError(f"{folder} is not an empty folder. Name a new one, so that no measurement is lost.")
    chosen_from, offered, modules = problems or usual_problems(on), [], set()
    for problem in tqdm(chosen_from, desc="tile", unit="op", delay=2, leave=False):
        plans = candidates(problem.op(), on, max(_FEWEST_DRAWS, 2 * count // len(chosen_from)))
        if problems and not plans:
            raise TilekitError(f"{problem.op()} has no tiling on {on} that is one Triton kernel. Leave it out.")
        for plan in plans:
            source = export(plan, "triton")
            if (code := re.sub(r"#.*", "", source)) not in modules:  # plans may differ only in what Triton decides
                modules.add(code)
                offered.append((problem, plan, source))
    files, kernels, expected = {}, [], dict[str, dict[str, Any]]()
    chosen = most_telling([plan for _, plan, _ in offered], count)
    for number, place in enumerate(tqdm(chosen, desc="execute", unit="kernel", delay=2, leave=False), 1):
        problem, plan, source = offered[place]
        name = f"{number:03}_{problem.name}"
        files[f"kernels/{name}.py"] = source
        if plan.op.name not in expected:
            expected[plan.op.name] = _expected(min((p for own, p, _ in offered if own is problem), key=_stage_runs))
        row = {"id": name, "op": problem.name, "dtype": problem.arguments["dtype"]}
        row["args"] = json.dumps({key: given for key, given in problem.arguments.items() if key != "dtype"})
        row["tiling"] = " ".join(f"{key}={setting}" for key, setting in plan.tiling.items())
        kernels.append({"row": row, "problem": plan.op.name, "work": _stage_runs(plan)})
    about = {"tilekit": __version__, "soc": on.name.partition("[")[0], "l2_bytes": on.memory["L2"]}
    files["kit.json"] = json.dumps(about | {"kernels": kernels}, indent=1) + "\n"
    files["expected.json"] = json.dumps(expected) + "\n"
    files["measure.py"] = Path(measure.__file__).read_text(encoding="utf-8")
    _write_at_once(folder, files)
    return len(kernels)


def _stage_runs(plan: Plan) -> int:
    return int(sum(program.stage_runs().sum() for program in plan._programs))


def _expected(plan: Plan) -> dict[str, Any]:
    """The inputs that the script makes up, and samples of what `execute` gives for them."""
    tensors = plan._kernel.tensors.values()
    inputs: list[dict[str, Any]] = [
        {
            "shape": [value(size, plan._numbers) for size in each.shape],
            "dtype": in_torch(each.dtype).removeprefix("torch."),
        }
        for each in tensors
        if each.role == "input"
    ]
    results = api.execute(plan, *(measure.made_up(**each, seed=seed) for seed, each in enumerate(inputs)))
    coarsest = max((_TOLERANCE.get(each.dtype, 0) for each in tensors if is_float(each.dtype)), default=0)
    outputs = []
    for result in (each.values.ravel() for each in results.values()):
        samples = result[measure.sampled(len(result))].astype(float)
        rounded = coarsest > 0 and result.dtype.kind in "iu" and bits(result.dtype.name) == 8
        limit = 1 if rounded else coarsest * np.abs(samples[np.isfinite(samples)]).max(initial=0)
        not_finite = int(np.count_nonzero(~np.isfinite(result.astype(np.float32))))
        outputs.append(
            {"size": len(result), "not_finite": not_finite, "limit": float(limit), "samples": samples.tolist()}
        )
    return {"inputs": inputs, "outputs": outputs}


def _write_at_once(folder: Path, files: dict[str, str]) -> None:
    """The folder appears whole, or not at all."""
    try:
        target = folder.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            draft = Path(scratch, "kit")
            (draft / "kernels").mkdir(parents=True)
            for name, text in files.items():
                (draft / name).write_text(text, encoding="utf-8")
            if not target.exists():
                draft.rename(target)
            for each in sorted(draft.glob("*")):  # into the empty folder, which may be a shell's own; the script last
                each.rename(target / each.name)
    except OSError as error:
        raise TilekitError(f"Cannot write the kit to {folder}: {error.strerror}. Name another folder.") from error
