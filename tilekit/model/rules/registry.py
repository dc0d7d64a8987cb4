"""The rules from a model's nodes to kernels. Every importer gives the same nodes, so all of them share these."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilekit.errors import TilekitError
from tilekit.model.node import Node
from tilekit.model.steps import Graph, Step

Rule = Callable[[Graph, Node], Step | None]


class _Entry(NamedTuple):
    rule: Rule
    fuses: int


_RULES: dict[str, list[_Entry]] = {}


def rule(*ops: str, fuses: int = 0) -> Callable[[Rule], Rule]:
    """Register a function that gives a kernel for a node of one of `ops`, or None.

    A rule that covers more than one op of the source has `fuses` above 0, and the highest is tried first.
    """

    def register(function: Rule) -> Rule:
        for op in ops:
            _RULES.setdefault(op, []).append(_Entry(function, fuses))
            _RULES[op].sort(key=lambda entry: -entry.fuses)
        return function

    return register


def steps(graph: Graph, root: Node, fuse: bool) -> list[Step]:
    """The kernels that could give `root`, the most fused first. Of two with one name, the earlier rule's stands."""
    found: dict[str, Step] = {}
    for entry in _RULES.get(root.op, ()):
        try:
            step = entry.rule(graph, root) if fuse or not entry.fuses else None
        except TilekitError:  # the op does not take these types or sizes
            continue
        if step:
            found.setdefault(step.name, step)
    return list(found.values())
