"""A kernel as plain JSON values, and back. Reading builds only the data classes listed here."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import SCALAR_OPS, Expr, make, var
from tilekit.kernel.graph import Kernel, assemble
from tilekit.kernel.ir import Key, Loop, Phase, Rule, Stage, Tensor, View
from tilekit.kernel.primitives import PRIMITIVES

_CLASSES = {kind.__name__: kind for kind in (Buffer, Key, Loop, Phase, Rule, Stage, Tensor, View, *PRIMITIVES)}
MAX_OPERATIONS = 100_000  # in one expression, written out in full


def kernel_record(kernel: Kernel) -> dict[str, Any]:
    """Expressions go in one table, each row naming earlier rows, so that shared parts are written once."""
    table: list[list[Any]] = []
    rows: dict[Expr, int] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, Expr):
            if item not in rows:
                table.append([item.op, *map(encode, item.args)])
                rows[item] = len(table) - 1
            return {"expression": rows[item]}
        if dataclasses.is_dataclass(item):
            fields = {field.name: encode(getattr(item, field.name)) for field in dataclasses.fields(item)}
            return {"class": type(item).__name__, **fields}
        if isinstance(item, tuple):
            return [encode(each) for each in item]
        return {"float": str(item)} if isinstance(item, float) and not math.isfinite(item) else item

    parts = {name: encode(part) for name, part in kernel.parts.items()}
    return parts | {"stages": encode(kernel.stages), "expressions": table}


def kernel_from(record: dict[str, Any]) -> Kernel:
    """The inverse of `kernel_record`."""
    made: list[Any] = []
    weights: list[int] = []

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(decode, item))
        if not isinstance(item, dict):
            return item
        if not isinstance(item.get("name", ""), str):
            raise ValueError(f"{item['name']!r:.40} is no name.")
        if "class" in item:
            return _CLASSES[item["class"]](**{name: decode(part) for name, part in item.items() if name != "class"})
        return float(item["float"]) if "float" in item else made[item["expression"]]

    for op, *args in record["expressions"]:
        weights.append(1 + sum(weights[arg["expression"]] for arg in args if isinstance(arg, dict)))
        if weights[-1] > MAX_OPERATIONS or (op != "var" and op not in SCALAR_OPS):
            raise ValueError(f"an expression is unknown or has over {MAX_OPERATIONS:,} operations")
        made.append(var(str(args[0])) if op == "var" else make(op, *map(decode, args)))
    parts = {name: decode(part) for name, part in record.items() if name != "expressions"}
    return assemble(parts.pop("stages"), parts)
