"""The rules from a model's nodes to kernels. Every importer gives the same nodes, so all of them share these."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilekit.errors import TilekitError
from tilekit.model.node import Node
from tilekit.model.steps import Graph, Step

Rule = Callable[[Graph, Node], Step | None]
FALLBACK, PLAIN, FUSION, CUBE_FUSION = range(4)


class _Entry(NamedTuple):
    rule: Rule
    rank: int


_RULES: dict[str, list[_Entry]] = {}


def rule(*ops: str, rank: int = PLAIN) -> Callable[[Rule], Rule]:
    """Register a function that gives a kernel for a node of one of `ops`, or None.

    The highest `rank` is tried first. From `FUSION` up, a rule covers several ops of the source.
    """

    def register(function: Rule) -> Rule:
        for op in ops:
            _RULES.setdefault(op, []).append(_Entry(function, rank))
            _RULES[op].sort(key=lambda entry: -entry.rank)
        return function

    return register


def steps(graph: Graph, root: Node, fuse: bool) -> list[Step]:
    """The kernels that could give `root`, the most fused first. Of two with one name, the earlier rule's stands."""
    found: dict[str, Step] = {}
    for entry in _RULES.get(root.detail[0] if root.op == "numpy" else root.op, ()):
        if entry.rank == FALLBACK and root.name in found:
            break
        try:
            step = entry.rule(graph, root) if fuse or entry.rank < FUSION else None
        except TilekitError:  # the op does not take these types or sizes
            continue
        if step and step.gives:  # it does the work of later nodes too, so no other step compares with it
            return [step]
        if step:
            found.setdefault(step.name, step)
    return list(found.values())
