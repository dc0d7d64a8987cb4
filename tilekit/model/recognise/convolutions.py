"""Folds into a convolution the padding before it, and what follows it channel by channel, such as a batch norm."""

from __future__ import annotations

from tilekit.model import whole_ops
from tilekit.model.node import Node, is_float
from tilekit.model.recognise.rewriting import Rewriter


def padded(b: Rewriter, root: Node) -> Node | None:
    (x, weight, *bias), (strides, pads, dilations, groups) = b.args(root), root.detail
    if x.op == "transpose" and (source := b.args(x)[0]).op == "pad":  # a channels-last input
        turned = b.transpose(b.args(source)[0], x.detail)
        x = whole_ops.pad(b, turned, [source.detail[0][axis] for axis in x.detail], source.detail[1])
    if x.op != "pad" or x.detail[1] != 0 or x.detail[0][:2] != ((0, 0), (0, 0)) or not is_float(x.dtype):
        return None
    pads = [(low + more[0], high + more[1]) for (low, high), more in zip(pads, x.detail[0][2:])]
    return whole_ops.conv(
        b, b.args(x)[0], weight, bias[0] if bias else None, strides, pads, dilations, groups, root.dtype
    )


def per_channel(b: Rewriter, root: Node) -> Node | None:
    for conv, vector in b.either_way(root):
        if conv.op != "conv" or not b.unshared(conv) or (conv.shape, conv.dtype) != (root.shape, root.dtype):
            continue
        channels, (x, weight, *bias) = conv.shape[1], b.args(conv)
        by_channel = vector.size == 1 or vector.shape[1] == vector.size
        if not is_float(conv.dtype) or not by_channel or not all(map(b.is_constant, (vector, weight, *bias))):
            continue
        b.scope = conv.scope
        vector = b.broadcast(b.reshape(vector, (vector.size,)), (channels,))
        if root.op in ("multiply", "divide"):
            weight = b.map(
                root.op, [weight, b.reshape(vector, (channels, *(1,) * (len(weight.shape) - 1)))], weight.dtype
            )
        else:
            bias = bias or [b.scalar(0, conv.dtype)]
        bias = [b.map(root.op, [each, vector], conv.dtype) for each in bias]
        return b.add("conv", [x, weight, *bias], conv.shape, conv.dtype, conv.detail)
    return None
