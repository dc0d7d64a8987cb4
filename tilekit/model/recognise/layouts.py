"""Moves transposes out from between convolutions, so that a channels-last model reads like any other."""

from __future__ import annotations

import numpy as np

from tilekit.model import whole_ops
from tilekit.model.meaning import is_elementwise
from tilekit.model.node import WINDOWED, Node
from tilekit.model.recognise.rewriting import Rewriter


def merged(b: Rewriter, root: Node) -> Node | None:
    (x,) = b.args(root)
    return b.transpose(x, root.detail) if x.op == "transpose" else None


def _follows_window(b: Rewriter, node: Node) -> bool:
    return node.op in WINDOWED or ("follows a window", node.name) in b.remembered


def sunk(b: Rewriter, root: Node) -> Node | None:
    """Elementwise work or padding on a convolution's transposed result, done before the transpose."""
    args = b.args(root)
    turned = [arg for arg in args if arg.op == "transpose" and _follows_window(b, b.args(arg)[0])]
    if not turned or any(
        not b.is_constant(arg) and (arg.op, arg.detail) != ("transpose", turned[0].detail) for arg in args
    ):
        return None
    back = np.argsort(turned[0].detail).tolist()
    plain = [arg if arg.op == "scalar" else b.transpose(arg, back) for arg in args]
    if is_elementwise(root):
        result = b.map(root.op, plain, root.dtype)
    else:
        result = whole_ops.pad(b, plain[0], [root.detail[0][axis] for axis in back], root.detail[1])
    b.remembered["follows a window", result.name] = True
    return b.transpose(result, turned[0].detail)
