"""Editing the text of a module: each softmax's last op is rewritten, and ops that only it needed are removed."""

from __future__ import annotations

import bisect
import collections
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tilekit.errors import TilekitError
from tilekit.model.meaning import ancestry
from tilekit.model.mlir.ir import Block, Module, Statement, Value
from tilekit.model.mlir.reader import read_unbound
from tilekit.model.mlir.writer import Unwritable, Writer, fresh_names
from tilekit.model.softmax import Found, find, raised_node

_PURE = ("linalg.", "tensor.", "arith.", "math.")


class Match(NamedTuple):
    """A softmax or log-softmax. It is not `stable` if the source did not subtract the maximum."""

    kind: str
    axis: int
    stable: bool
    line: int


class NearMiss(NamedTuple):
    line: int
    check: str
    reason: str


@dataclass(frozen=True, repr=False)
class Raised:
    """The result of `raise_softmax`."""

    text: str
    matches: tuple[Match, ...]
    near_misses: tuple[NearMiss, ...]

    def __repr__(self) -> str:
        lines = [
            f"line {each.line}: {each.kind} along axis {each.axis}"
            + ", with no maximum subtracted" * (not each.stable)
            + " (it stays decomposed)" * (each.kind == "log_softmax")
            for each in self.matches
        ]
        lines += [f"line {each.line}: not raised ({each.check}): {each.reason}" for each in self.near_misses]
        return "\n".join(lines) or "No softmax is spelled out."


class _Function:
    """The edits to one function, as (start, end, new text)."""

    def __init__(self, module: Module, function: Statement, fresh: Iterator[str]) -> None:
        self.text, self.function, self.fresh = module.text, function, fresh
        self.reader, self.primes = reader, _ = read_unbound(module, function, module.functions[function], lenient=True)
        self.edits: list[tuple[int, int, str]] = []
        self.matches: list[tuple[int, str, int, bool]] = []
        self.uses = collections.Counter(value for each in function.walk() for value in each.operands)
        effects = [each for each in reader.statements if not each.name.startswith(_PURE)]
        effects += [inner for each in reader.unread if each.name.startswith(_PURE) for inner in each.walk()]
        kept = [reader.values[value].name for each in effects for value in each.operands if value in reader.values]
        live = {node.name for node in ancestry(reader.b.nodes, kept + [node.name for node in reader.outputs])}
        found, missed = find(reader.b.nodes, live, reader.doubts)
        self.misses = [(reader.statements[root.statement].start, check, reason) for root, check, reason in missed]
        self.found: dict[Statement, list[Found]] = {}
        for match in found:
            self.found.setdefault(reader.statements[match.root.statement], []).append(match)
        self.gone: set[Statement] = set()
        self._visit(reader.block, {})

    def _visit(self, block: Block, outer: dict[str, Value]) -> None:
        """`known` holds the values that the statement in hand can see, by their nodes."""
        known, values = dict(outer), self.reader.values
        known |= {values[value].name: value for value in block.arguments if value in values}
        for statement in block.statements:
            if statement in self.found:
                self._rewrite(statement, known)
            elif not statement.name.startswith(_PURE):
                for inner in statement.blocks:
                    self._visit(inner, known)
            for value in statement.results:
                if value in values and values[value].name not in known:
                    known[values[value].name] = value
        self._remove_unused(block)

    def _rewrite(self, statement: Statement, known: dict[str, Value]) -> None:
        found = self.found[statement]
        instead = {each.root.name: raised_node(self.reader.b, each, {}) for each in found if each.kind == "softmax"}
        if instead:
            writer = Writer(self.reader, self.primes, known, instead, self.fresh)
            try:
                results = [writer.as_type(writer.tensor(self.reader.values[v]), v.type_text) for v in statement.results]
            except Unwritable as error:
                self.misses.append((statement.start, "writing back", str(error)))
                return
            self._replace(statement, "\n".join(writer.lines), [each.name for each in results])
            self.uses.update(writer.used)
            self.uses.subtract(value for each in statement.walk() for value in each.operands)
            self.gone.add(statement)
        self.matches += [(statement.start, each.kind, each.axis, each.stable) for each in found]

    def _replace(self, statement: Statement, lines: str, names: list[str]) -> None:
        for value, name in zip(statement.results, names):
            if (
                "#" not in value.name
                and name.startswith("%raised")
                and f"{name} = " in lines
                and names.count(name) == 1
            ):
                lines = re.sub(rf"{name}\b", value.name, lines)
                continue
            uses = re.compile(rf"{re.escape(value.name)}(?![\w$.#-])")
            self.edits += [(*use.span(), name) for use in uses.finditer(self.text, statement.end, self.function.end)]
            value.name = name
        before = self.text[self.text.rfind("\n", 0, statement.start) + 1 : statement.start]
        indent = before if before.isspace() else ""
        self.edits.append((statement.start, statement.end, lines.replace("\n", f"\n{indent}")))

    def _remove_unused(self, block: Block) -> None:
        """Only what was in use before goes, so code that was already dead stays."""
        for statement in block.statements[::-1]:
            counts = [self.uses.get(value) for value in statement.results]
            if statement.name.startswith(_PURE) and 0 in counts and not any(counts) and statement not in self.gone:
                self.uses.subtract(value for each in statement.walk() for value in each.operands)
                line_start = self.text.rfind("\n", 0, statement.start)
                alone = not self.text[line_start + 1 : statement.start].strip()
                self.edits.append((line_start if alone else statement.start, statement.end, ""))


def raised(module: Module) -> Raised:
    fresh = fresh_names(module.text)
    functions, misses = [], [(each.position, "reading", each.cause) for each in module.damaged]
    for function in module.functions:
        try:
            functions.append(_Function(module, function, fresh))
        except TilekitError as error:
            misses.append((function.start, "reading", str(error)))
    misses += [miss for function in functions for miss in function.misses]
    parts, done = [], 0
    for start, end, new in sorted(edit for function in functions for edit in function.edits):
        if start >= done:  # a renamed use may lie inside an op that is gone
            parts += [module.text[done:start], new]
            done = end
    breaks = [found.start() for found in re.finditer("\n", module.text)]
    return Raised(
        "".join(parts) + module.text[done:],
        tuple(Match(*rest, bisect.bisect(breaks, start) + 1) for each in functions for start, *rest in each.matches),  # type: ignore[call-arg, arg-type]
        tuple(NearMiss(bisect.bisect(breaks, at) + 1, check, why) for at, check, why in sorted(misses)),
    )
