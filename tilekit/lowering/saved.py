"""A saved program, of any version of the format, as today's lowering would hand it to the readers."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tilekit.errors import whole
from tilekit.hardware.isa import InstructionSet, Unsupported, instruction_set
from tilekit.kernel.expr import names_in
from tilekit.kernel.graph import Kernel, dataflow
from tilekit.kernel.ir import SUB_CORE, Instruction, Stage, name_of
from tilekit.kernel.primitives import Vector
from tilekit.kernel.serialize import kernel_from
from tilekit.lowering.allocate import with_lifetimes
from tilekit.lowering.formulas import LoweredFormula
from tilekit.lowering.select import code_of, in_passes
from tilekit.lowering.slots import start_fills
from tilekit.lowering.synchronise import synchronise

_FULLEST_ARCH = 3510
_RENAMED_FROM_1 = {
    "most": "upper",
    "sure": "nonempty",
    "lanes": "sub_cores",
    "diagonal": "highest",
    "row_bytes": "passes",
}


def restored_kernel(record: Mapping[str, Any], arch: int, primitives: Sequence[type] = ()) -> Kernel:
    """The kernel with its instructions and flags, which a file does not hold. Its buffers stay as they were saved."""
    shared = json.dumps({**record, "name": "", "sizes": []})
    sizes = {str(name): whole("A saved size", size, 0) for name, size in record.get("sizes", ())}
    if not isinstance(record["name"], str):
        raise ValueError(f"{record['name']!r:.40} is no name.")
    return _restored(shared, "sizes" not in record, arch, tuple(primitives)).resized(record["name"], sizes)


@functools.lru_cache(maxsize=64)
def _restored(text: str, version_1: bool, arch: int, primitives: tuple[type, ...]) -> Kernel:
    """Saved plans of one op for several shapes are analysed once too."""
    record = json.loads(text, object_hook=_field_by_field if version_1 else None)
    if version_1:
        lane, sub_core = ["var", "core.lane"], ["var", name_of(SUB_CORE)]
        record["expressions"] = [sub_core if row == lane else row for row in record["expressions"]]
    kernel = kernel_from(record, primitives)
    roles = {tensor.role for tensor in kernel.tensors.values()}
    if roles - {"input", "workspace"} != {"output"}:
        raise ValueError("A kernel needs an output, and each tensor is an input, an output or a workspace.")
    kernel.derived(dataflow)
    if version_1:
        kernel = with_lifetimes(start_fills(kernel.replace(list(map(_stage_of_version_1, kernel.stages)))))
    isa = instruction_set(arch)
    return synchronise(kernel.replace([dataclasses.replace(s, code=_code(kernel, s, isa)) for s in kernel.stages]))


def _code(kernel: Kernel, stage: Stage, isa: InstructionSet) -> tuple[Instruction, ...]:
    """Version 1 could plan what a chip cannot do. That is priced as on one that can, and the verifier reports it."""
    for each in (isa, instruction_set(_FULLEST_ARCH)):
        try:
            return code_of(kernel, stage, each)
        except Unsupported:
            continue
    return ()


def _field_by_field(item: dict[str, Any]) -> dict[str, Any]:
    """One object of version 1 with today's fields."""
    if "class" not in item:
        return item
    item = {_RENAMED_FROM_1.get(name, name): content for name, content in item.items()}
    if item["class"] == "Triangle":
        item["class"] = "Band"
    elif item["class"] == "View":
        item |= {"step": [1] * len(item["shape"]), "reach": item["shape"]}
    elif item["class"] == "Stage" and item["primitive"].pop("transpose", False):
        item["reads"][0]["axes"].reverse()
    return item


def _stage_of_version_1(stage: Stage) -> Stage:
    """Its vector stages held the bytes of a row in place of their passes, and its partial writes each took a slot."""
    if isinstance(stage.primitive, Vector):
        row = stage.primitive.passes
        stage = dataclasses.replace(stage, primitive=dataclasses.replace(stage.primitive, passes=1))
        if row != 0:
            stage, _ = in_passes(
                stage, LoweredFormula(stage, instruction_set(_FULLEST_ARCH)), lambda *_: (row, row, row)
            )
    partial = any(view.upper != view.shape and not SUB_CORE.names & names_in(*view.start) for view in stage.writes)
    return dataclasses.replace(stage, fresh=stage.fresh and not partial)
