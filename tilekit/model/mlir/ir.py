"""A parsed MLIR module, in terms that owe nothing to the parser."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
    """One op, which lies from `start` to `end` in the text.

    If its syntax is not known, the attribute "unreadable" holds where and why, and the rest was read loosely.
    """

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


class Damage(NamedTuple):
    """A function, or a part of a split file, that could not be parsed even loosely."""

    start: int
    end: int
    position: int
    cause: str


@dataclass(eq=False)
class Module:
    """Each of `functions` comes with the symbols that it can see."""

    text: str
    origin: str
    functions: dict[Statement, dict[str, Statement]] = field(default_factory=dict)
    damaged: list[Damage] = field(default_factory=list)

    def line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def unparsed(self, position: int, cause: str, *, name: str = "") -> TilekitError:
        return TilekitError(
            f"Line {self.line(position)} of {self.origin} cannot be parsed{name and f', in {name}'}: {cause:.300}. "
            "If it is valid, print the file with mlir-opt --mlir-print-op-generic and load that."
        )

    def refusal(self, statement: Statement, cause: object) -> TilekitError:
        return TilekitError(f"Line {self.line(statement.start)} of {self.origin}, {statement.name}: {cause}")
