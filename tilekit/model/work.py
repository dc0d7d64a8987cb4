"""The arithmetic and the bytes of a node, and from them the time of an op that has no kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilekit.hardware.chip import BLOCK_BYTES, Chip
from tilekit.hardware.dtypes import itemsize
from tilekit.model.links import collective_us
from tilekit.model.node import COLLECTIVES, VIEWS, Node

_REPEAT_BYTES = 256  # what one vector instruction covers in a cycle
_MOVES = (*VIEWS, "slice", "update", "concat", "gather", "bitcast", "pad", "embedding", "scatter")
_ORDERING = ("sort", "argsort", "median", "percentile", "quantile", "isin", "searchsorted", "digitize", "interp")


class Cost(NamedTuple):
    time_us: float
    gm_bytes: int
    flops: float


def _seen_pairs(q_len: int, kv_len: int, window: int) -> int:
    """Of queries and keys, under a causal mask. The first queries may see fewer keys than a window holds."""
    short = min(q_len, max(0, window - (kv_len - q_len) - 1))
    return short * (kv_len - q_len) + short * (short + 1) // 2 + (q_len - short) * window


def multiply_adds(node: Node, args: Sequence[Node]) -> int:
    """Those of a product, and 0 for any other op."""
    if node.op in ("matmul", "quant_matmul", "grouped_matmul"):
        return node.size * args[0].shape[-1]
    if node.op == "conv":
        return node.size * math.prod(args[1].shape[1:])
    if node.op == "attention":
        (batch, heads, q_len, dim), kv_len, (_, causal, window) = args[0].shape, args[1].shape[2], node.detail
        pairs = _seen_pairs(q_len, kv_len, window or kv_len) if causal else q_len * kv_len
        return batch * heads * pairs * (dim + node.shape[-1])
    if node.op == "numpy" and node.detail[0] in ("convolve", "correlate"):
        return min(node.size * min(arg.size for arg in args), math.prod(arg.size for arg in args))
    return 0


def operations(node: Node, args: Sequence[Node]) -> int:
    """The fewest operations on single elements that give `node`, beside any multiply-adds."""
    largest = max(each.size for each in (node, *args))
    if node.op in _MOVES or multiply_adds(node, args):
        return 0
    if node.op == "fold":
        return node.size * math.prod(node.detail[1]) * len(node.detail[2])
    if node.op in ("max_pool", "avg_pool"):
        return node.size * math.prod(node.detail[3])
    if node.op == "topk":
        return largest * math.ceil(math.log2(node.shape[-1] + 1))
    if node.op == "numpy" and node.detail[0] in _ORDERING:
        length = min((size for arg in args for size in arg.shape if size > 1), default=2)
        return largest * math.ceil(math.log2(length))
    return largest


def run_bytes(view: Node, source: Node) -> int:
    """How many bytes in a row a transpose, a slice or a broadcast takes from its source."""
    run = 1
    if view.op == "transpose":
        held = [axis for axis, size in enumerate(source.shape) if size > 1]
        for axis in reversed([axis for axis in view.detail if axis in held]):
            if axis != held.pop():
                break
            run *= source.shape[axis]
        return run * itemsize(view.dtype)
    for axis in reversed(range(len(source.shape))):
        if view.op == "slice" and view.detail[axis][2] != 1:
            break
        run *= min(view.shape[axis], source.shape[axis])
        if view.shape[axis] != source.shape[axis]:
            break
    return run * itemsize(view.dtype)


def bytes_moved(node: Node, args: Sequence[Node], in_place: bool) -> int:
    """Everything is read and written once. A slice or a gather reads only what it gives, in whole blocks."""
    if in_place:
        return 2 * args[-1].bytes + sum(arg.bytes for arg in args[1:-1])
    if node.op == "slice":
        return node.bytes + min(args[0].bytes, node.bytes * max(1, BLOCK_BYTES // run_bytes(node, args[0])))
    if node.op in ("gather", "embedding"):
        return 2 * node.bytes + sum(arg.bytes for arg in args[1:])
    if node.op == "grouped_matmul":
        rows = node.detail[0]
        return node.bytes + args[0].bytes + args[1].bytes // len(rows) * sum(map(bool, rows))
    if node.op == "update" and args[0].op == "broadcast":  # padding, whose fill is not read
        return node.bytes + args[1].bytes
    return node.bytes + sum(arg.bytes for arg in args if arg.op != "scalar")


def arithmetic_us(node: Node, args: Sequence[Node], chip: Chip) -> float:
    """At the chip's peak: the cube's for a product in a type that it has, and else the vector cores'."""
    dtype = args[0].dtype if args else node.dtype
    lanes = _REPEAT_BYTES / max(2, itemsize(dtype)) * (chip.vector_cores if chip.split else chip.cube_cores)
    on_cube = chip.macs.get(dtype, 0) * chip.cube_cores
    return (multiply_adds(node, args) / (on_cube or lanes) + operations(node, args) / lanes) / chip.clock_mhz


def untiled_cost(node: Node, args: Sequence[Node], in_place: bool, chip: Chip) -> Cost:
    """A launch, and then the longer of its bytes at the HBM rate and its arithmetic at the peak."""
    if node.op in COLLECTIVES:
        return Cost(collective_us(node, args[0], chip), node.bytes + args[0].bytes, 0)
    moved = bytes_moved(node, args, in_place)
    copying_us = moved / (chip.hbm_gb_s * chip.timing["hbm_efficiency"] * 1000)
    time_us = chip.timing["launch_us"] + max(copying_us, arithmetic_us(node, args, chip))
    return Cost(time_us, moved, 2 * multiply_adds(node, args) + operations(node, args))
