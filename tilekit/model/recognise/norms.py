"""Finds RMS norm and layer norm by what the nodes compute.

Two algebraic functions that agree at random points are the same function. So a candidate is evaluated on random rows,
of very different sizes, and compared with the definition.
"""

from __future__ import annotations

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.meaning import ancestry
from tilekit.model.node import Node, holds, is_float
from tilekit.model.recognise.rewriting import Rewriter
from tilekit.model.whole_meanings import normalised

_ALGEBRAIC = ("add", "subtract", "multiply", "divide", "negative", "square", "sqrt", "reciprocal", "power")
_NORMS = ("rms_norm", "layer_norm")
_MOST_NODES = 32  # in one spelling
_LONGEST_ROW = 2**20
_TOLERANCE = 2e-3  # a constant such as 1 / n may have been rounded to float16


def _is_rowwise(b: Rewriter, node: Node, length: int, rows: int) -> bool:
    """Whether each row of `node`, or its one value for that row, comes from the same row of its arguments."""
    if node.op == "scalar":
        return True
    args = [arg for arg in b.args(node) if arg.op != "scalar"]
    if not is_float(node.dtype) or node.size != rows and (node.size, node.shape[-1:]) != (rows * length, (length,)):
        return False
    if node.op == "reduce":
        return node.detail == ("add", (len(node.shape) - 1,)) and node.size == rows
    if node.op not in (*_ALGEBRAIC, "cast", "reshape", "broadcast"):
        return False
    return node.size == rows or node.op == "reshape" or all(arg.shape[:-1] == node.shape[:-1] for arg in args)


def _sources(b: Rewriter, root: Node) -> list[Node]:
    """The tensors that `root` is an algebraic function of, row by row, the nearest first."""
    length = root.shape[-1]
    rows, found, reached = root.size // length, [], {root.name: root}
    for _ in range(_MOST_NODES):
        # A node that others in the frontier read must wait for them, so the deepest goes first.
        node = max(reached.values(), key=b.depth)
        if not _is_rowwise(b, node, length, rows):
            break
        del reached[node.name]
        reached |= {arg.name: arg for arg in b.args(node) if arg.op != "scalar"}
        if not reached:
            break
        if len(reached) == 1 and (only := next(iter(reached.values()))).shape == root.shape:
            found.append(only)
    return found


def normalisation(b: Rewriter, root: Node) -> Node | None:
    """Rows divided by their root mean square, with or without their mean taken away first."""
    if not root.shape or not 1 < root.shape[-1] <= _LONGEST_ROW or not is_float(root.dtype):
        return None
    if all(b.unbroadcast(arg).shape[-1:] != (1,) for arg in b.args(root)):
        return None
    for x in reversed(_sources(b, root)):
        inside = ancestry(b.nodes, [root.name], {x.name})
        if not is_float(x.dtype) or not all(holds(node.dtype, x.dtype) for node in inside if node.op != "scalar"):
            continue
        sizes = np.array([[1e-7], [1e-4], [1e-2], [1], [1e3]])
        rows = (np.random.default_rng(0).normal(size=(len(sizes), root.shape[-1])) + 0.5) * sizes
        got = b.probe(root, x, rows)
        for eps in {0, *(node.detail for node in inside if node.op == "scalar" and 0 < node.detail < 1)}:
            for op in _NORMS:
                if np.allclose(got, normalised(rows, eps, op == "layer_norm"), rtol=_TOLERANCE, atol=0):
                    return whole_ops.norm(b, op, b.cast(x, root.dtype), None, None, eps)
    return None


def _is(node: Node, value: int) -> bool:
    return node.op == "scalar" and node.detail == value


def affine(b: Rewriter, root: Node) -> Node | None:
    """A norm times a vector, or a layer norm plus one."""
    for norm, vector in b.either_way(root):
        is_vector = vector.shape[-1:] == root.shape[-1:] == (vector.size,)
        if norm.op in _NORMS and b.unshared(norm) and is_vector and norm.shape == root.shape:
            x, weight, *bias = b.args(norm)
            if not all(_is(each, 0) for each in bias) or {norm.dtype, vector.dtype} != {root.dtype}:
                continue
            if root.op == "multiply" and _is(weight, 1):
                return whole_ops.norm(b, norm.op, x, vector, None, norm.detail)
            if root.op == "add" and bias:
                return whole_ops.norm(b, norm.op, x, weight, vector, norm.detail)
    return None


def narrowed(b: Rewriter, root: Node) -> Node | None:
    """A norm between a widening and a rounding, which is how the narrow kernel works anyway."""
    (norm,) = b.args(root)
    if norm.op not in _NORMS or not b.unshared(norm):
        return None
    x, *vectors = b.args(norm)
    vectors = [b.args(each)[0] if each.op == "reshape" else each for each in vectors]
    x, *vectors = (
        b.cast(each, root.dtype) if each.op == "scalar" else b.before_widening(each) for each in (x, *vectors)
    )
    if any(each.dtype != root.dtype for each in (x, *vectors)):
        return None
    return whole_ops.norm(b, norm.op, x, vectors[0], vectors[1] if norm.op == "layer_norm" else None, norm.detail)
