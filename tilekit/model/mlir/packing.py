"""``pack`` and ``unpack``, as a pad, a reshape and a transpose."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Statement
from tilekit.model.node import Node

PACKS = ("linalg.pack", "tensor.pack", "linalg.unpack", "tensor.unpack")


def packing_op(b: Builder, statement: Statement, args: Sequence[Node]) -> Node:
    """The tiles' sizes are read from the packed side's last axes."""
    given, is_pack = statement.attributes, statement.name.endswith(".pack")
    source, *rest = args
    target = rest[-1] if "unreadable" in given else rest[0]  # `into` is written last, and is the second operand
    plain, packed = (source, target) if is_pack else (target, source)
    rank, tiled = len(plain.shape), given["inner_dims_pos"]
    outer_order = given.get("outer_dims_perm") or range(rank)
    counts = dict(zip(outer_order, packed.shape[:rank], strict=True))
    tiles = dict(zip(tiled, packed.shape[rank:], strict=True))
    padded = [counts[axis] * tiles.get(axis, 1) for axis in range(rank)]
    split = {("outer", axis): counts[axis] for axis in range(rank)} | {("inner", axis): tiles[axis] for axis in tiled}
    plain_axes = [(part, axis) for axis in range(rank) for part in ("outer", "inner") if (part, axis) in split]
    packed_axes = [*(("outer", axis) for axis in outer_order), *(("inner", axis) for axis in tiled)]
    data = [(0, size, 1) for size in plain.shape]
    if not is_pack:
        return b.slice(b.reshape(b.arrange(source, packed_axes, plain_axes), padded), data)
    if tuple(padded) != source.shape:
        dynamic_tiles = sum(
            size is None or size < 0 for size in given.get("inner_tiles") or given["static_inner_tiles"]
        )
        others = [each for each in rest if each is not target]
        if len(others) == dynamic_tiles:
            raise ValueError("its tiles do not divide the source, and it has no padding value")
        source = b.update(b.broadcast(others[0], padded), source, data)
    return b.arrange(b.reshape(source, [split[axis] for axis in plain_axes]), plain_axes, packed_axes)
