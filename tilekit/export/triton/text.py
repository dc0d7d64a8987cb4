"""Python source: safe names, tidy expressions, and lines that go if nothing uses them."""

from __future__ import annotations

import ast
import builtins
import itertools
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

WIDTH = 120
INDENT = "    "
_WORD = re.compile(r"[A-Za-z_]\w*")
_LONGEST_NAME = 32


class Names:
    """Gives out identifiers. Whatever text is wished for, they are plain, distinct and none of Python's own."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *dir(builtins), *reserved}

    def new(self, wish: str, *patterns: str) -> str:
        """A name near `wish`. Each pattern, such as ``"{}_ptr"``, makes a further name of it that is taken with it."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:_LONGEST_NAME]
        stem = stem if stem[:1].isalpha() else f"tensor{stem}"
        numbered = (f"{stem}{'_' * stem[-1].isdigit()}{number}" for number in itertools.count(1))
        for name in itertools.chain([stem, *[f"{stem}_"] * (stem in dir(builtins))], numbered):
            family = {name, *(pattern.format(name) for pattern in patterns)}
            if self._taken.isdisjoint(family):
                self._taken |= family
                return name
        raise AssertionError


def words(source: str) -> set[str]:
    return set(_WORD.findall(source))


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def tidy(source: str) -> str:
    """An expression or a simple statement, with only the brackets that it needs."""
    return ast.unparse(ast.parse(source)).replace("'", '"').replace(" + -", " - ")


def wrapped(start: str, items: Sequence[str], end: str, depth: int) -> list[str]:
    """A call or a list on one line if it fits, and else with its items on lines of their own."""
    room = WIDTH - len(INDENT) * depth
    if len(line := f"{start}{', '.join(items)}{end}") <= room:
        return [line]
    lines = [""]
    for item in items:
        if lines[-1] and len(INDENT + lines[-1] + item) >= room:
            lines.append("")
        lines[-1] += f"{item}, "
    return [start, *(INDENT + line.rstrip() for line in lines), end]


@dataclass
class Line:
    """A statement and the block under it. One that only `defines` a name is dropped unless a later line uses that."""

    text: str
    defines: str = ""
    body: list[Line] = field(default_factory=list)


def assignment(name: str, expression: str, *, optional: bool = True) -> Line:
    return Line(f"{name} = {tidy(expression)}", name if optional else "")


def rendered(lines: Sequence[Line], depth: int, used: set[str]) -> list[str]:
    """The lines as text. `used` holds the names that what follows needs, and gains those that these lines do."""
    backwards: list[str] = []
    for line in lines[::-1]:
        if not line.defines or line.defines in used:
            body = rendered(line.body, depth + 1, used) or [f"{INDENT * (depth + 1)}pass"] * line.text.endswith(":")
            backwards += [*(INDENT * depth + each for each in _broken(line.text, depth)), *body][::-1]
            used |= words(line.text.partition("#")[0])
    return backwards[::-1]


def _broken(text: str, depth: int) -> list[str]:
    """A long statement, with the arguments of its call or the terms of its sum or its mask on several lines."""
    if len(INDENT * depth + text) <= WIDTH or "#" in text or text.endswith(":"):
        return [text]
    statement = ast.parse(text).body[0]
    assert isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr)
    node, start = statement.value, text[: statement.value.col_offset]
    if isinstance(node, ast.Call) and "(" not in (function := ast.unparse(node.func)):
        given = [ast.unparse(each).replace("'", '"') for each in (*node.args, *node.keywords)]
        return wrapped(f"{start}{function}(", given, ")", depth)
    sign, terms = "&" if isinstance(getattr(node, "op", None), ast.BitAnd) else "+", list[str]()
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd if sign == "&" else ast.Add):
        terms.insert(0, tidy(f"_ {sign} ({ast.unparse(node.right)})").removeprefix("_ "))
        node = node.left
    first = tidy(f"({ast.unparse(node)}) {sign} _").removesuffix(f" {sign} _") if terms else tidy(ast.unparse(node))
    return [f"{start}(", *(INDENT + term for term in (first, *terms)), ")"]
