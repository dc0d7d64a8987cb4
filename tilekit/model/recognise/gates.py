"""Finds SwiGLU: one tensor times the SiLU of another, in any order of the factors."""

from __future__ import annotations

import functools

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.rewriting import Rewriter

_SMOOTH = ("add", "subtract", "multiply", "divide", "negative", "reciprocal", "exp", "tanh", "cast")
_MOST_NODES = 12
_POINTS = np.linspace(-9, 9, 14)


def _factors(b: Rewriter, node: Node, depth: int = 2) -> list[tuple[Node, int]]:
    """Each with the power 1 or -1."""
    if not depth or node.op not in ("multiply", "divide"):
        return [(node, 1)]
    found = []
    for arg, power in zip(b.args(node), (1, 1 if node.op == "multiply" else -1)):
        found += [(each, power * own) for each, own in (_factors(b, arg, depth - 1) if b.unshared(arg) else [(arg, 1)])]
    return found


def _sources(b: Rewriter, nodes: list[Node]) -> list[Node]:
    """The tensors of which all of `nodes` are smooth elementwise functions."""
    found, reached = [], {node.name: node for node in nodes if node.op != "scalar"}
    for _ in range(_MOST_NODES):
        if not reached or (node := max(reached.values(), key=b.depth)).op not in _SMOOTH:
            break
        del reached[node.name]
        reached |= {arg.name: arg for arg in b.args(node) if arg.op != "scalar"}
        found += list(reached.values()) if len(reached) == 1 else []
    return found


def swiglu(b: Rewriter, root: Node) -> Node | None:
    factors = _factors(b, root, 3)
    for number, (up, power) in enumerate(factors):
        rest = factors[:number] + factors[number + 1 :]
        if power < 0 or (up.shape, up.dtype) != (root.shape, root.dtype) or not is_float(root.dtype):
            continue
        for gate in _sources(b, [node for node, _ in rest]):
            if (gate.shape, gate.dtype) == (root.shape, root.dtype):
                got = functools.reduce(np.multiply, (b.probe(node, gate, _POINTS) ** own for node, own in rest))
                if np.allclose(got, _POINTS / (1 + np.exp(-_POINTS)), rtol=1e-6, atol=0):
                    return whole_ops.swiglu(b, gate, up)
    return None
