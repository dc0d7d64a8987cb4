"""A kernel as plain JSON values, and back. Reading builds only the data classes listed here, or given."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from tilekit.errors import TilekitError
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import SCALAR_OPS, Expr, make, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key, Loop, Phase, Rule, Stage, Tensor, View
from tilekit.kernel.primitives import PRIMITIVES

_CLASSES = {kind.__name__: kind for kind in (Buffer, Key, Loop, Phase, Rule, Stage, Tensor, View, *PRIMITIVES)}
_OWN = "own:"  # starts the name of a user's primitive
_RESTORED = ("code", "waits", "sets")  # what lowering works out again for a stage
MAX_OPERATIONS = 1_000_000  # in one expression, written out in full


class MissingPrimitive(TilekitError):
    """A saved kernel uses a primitive of the user's, whose class was not given."""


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
            kind = type(item)
            fields = [f.name for f in dataclasses.fields(item) if kind is not Stage or f.name not in _RESTORED]
            name = kind.__name__ if _CLASSES.get(kind.__name__) is kind else _OWN + kind.__name__
            return {"class": name, **{field: encode(getattr(item, field)) for field in fields}}
        if isinstance(item, tuple):
            return [encode(each) for each in item]
        return {"float": str(item)} if isinstance(item, float) and not math.isfinite(item) else item

    parts = {name: encode(part) for name, part in kernel.parts.items()}
    return parts | {"stages": encode(kernel.stages), "expressions": table}


def kernel_from(record: dict[str, Any], primitives: Sequence[type] = ()) -> Kernel:
    """The inverse of `kernel_record`, but for each stage's code and flags. `primitives` are the user's own."""
    classes = _CLASSES | {_OWN + kind.__name__: kind for kind in primitives}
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
            if item["class"] not in classes and item["class"].startswith(_OWN):
                own = item["class"].removeprefix(_OWN)[:60]
                raise MissingPrimitive(f"It uses the primitive {own}. Open it with tk.load(path, primitives=[{own}]).")
            return classes[item["class"]](**{name: decode(part) for name, part in item.items() if name != "class"})
        return float(item["float"]) if "float" in item else made[item["expression"]]

    for op, *args in record["expressions"]:
        weights.append(1 + sum(weights[arg["expression"]] for arg in args if isinstance(arg, dict)))
        if weights[-1] > MAX_OPERATIONS or (op != "var" and op not in SCALAR_OPS):
            raise ValueError(f"an expression is unknown or has over {MAX_OPERATIONS:,} operations")
        made.append(var(str(args[0])) if op == "var" else make(op, *map(decode, args)))
    parts = {name: decode(part) for name, part in record.items() if name != "expressions"}
    return Kernel(parts.pop("stages"), parts)
