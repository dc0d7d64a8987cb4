"""A parsed MLIR module, in terms that owe nothing to the parser."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tilekit.errors import TilekitError

# An index in an affine map: a loop's number, ("constant", n), or (a NumPy function's name, left, right).
Affine = Any
TYPE_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i1": "bool"}
TYPE_NAMES |= {f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(eq=False)
class Value:
    """An SSA value. A scalar has the shape (), a dynamic size is None, and an unknown type has no dtype."""

    name: str
    type_text: str
    shape: tuple[int | None, ...]
    dtype: str | None


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    statements: list[Statement]


@dataclass(eq=False)
class Statement:
    """One op, which lies from `start` to `end` in the text."""

    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Any]
    blocks: list[Block]
    start: int
    end: int

    def walk(self) -> Iterator[Statement]:
        """Itself, and every statement inside it."""
        yield self
        for block in self.blocks:
            for inner in block.statements:
                yield from inner.walk()


@dataclass(eq=False)
class Module:
    text: str
    origin: str
    functions: dict[str, Statement] = field(default_factory=dict)

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def refusal(self, statement: Statement, cause: object) -> TilekitError:
        return TilekitError(f"Line {self.line(statement.start)} of {self.origin}, {statement.name}: {cause}")
