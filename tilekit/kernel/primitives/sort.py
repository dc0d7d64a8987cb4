"""Sorting rows in UB, and merging sorted runs that lie in GM."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tilekit.kernel.expr import Term, value
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Operand, Primitive

GROUP = 32  # values that one sort instruction orders
ORDERS = ("ascending", "descending", "smallest", "largest")


def sort_keys(values: np.ndarray, order: str) -> np.ndarray:
    """Unsigned integers that rise in the given order.

    "ascending" and "descending" order floats by bit pattern. "smallest" and "largest" are top-k's: NaN comes
    first either way, and the two zeros tie.
    """
    keys = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    sign = keys.dtype.type(1 << (8 * values.itemsize - 1))
    floating, top_k = values.dtype.kind not in "iu", order in ORDERS[2:]
    if floating:
        keys = np.where(keys == sign, 0, keys) if top_k else keys
        keys = np.where(keys >= sign, ~keys, keys | sign)
    elif values.dtype.kind == "i":
        keys = keys ^ sign
    keys = ~keys if order in ("descending", "largest") else keys
    return np.where(np.isnan(values), 0, keys) if floating and top_k else keys


def _merged(keys: np.ndarray, order: np.ndarray, split: int) -> np.ndarray:
    """`order` holds two runs, parted at `split`, that each sort `keys`. Equal keys of the first stay first."""
    left, right = keys[order[:split]], keys[order[split:]]
    merged = np.empty_like(order)
    merged[np.arange(len(left)) + np.searchsorted(right, left, "left")] = order[:split]
    merged[np.arange(len(right)) + np.searchsorted(left, right, "right")] = order[split:]
    return merged


def _merge_order(keys: np.ndarray) -> np.ndarray:
    starts = range(0, len(keys), GROUP)
    runs = [start + np.argsort(keys[start : start + GROUP], kind="stable") for start in starts]
    while len(runs) > 1:
        runs = [_merged(keys, np.concatenate(runs[at : at + 2]), len(runs[at])) for at in range(0, len(runs), 2)]
    return runs[0]


def _radix_order(keys: np.ndarray) -> np.ndarray:
    order = np.arange(len(keys))
    for digit in range(keys.itemsize):
        digits = (keys[order] >> keys.dtype.type(8 * digit)).astype(np.uint8)
        order = order[np.argsort(digits, kind="stable")]  # NumPy's stable sort of bytes is a counting pass
    return order


@dataclass(frozen=True)
class Sort(Primitive):
    """Sorts each row of a tile, stably. A second result holds the indices: those read, or positions from `first`."""

    algorithm: str
    order: str
    reuse_source: bool = False
    first: Term = 0

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        keys = sort_keys(reads[0].valid, self.order)
        order = np.apply_along_axis(_merge_order if self.algorithm == "merge" else _radix_order, -1, keys)
        for source, target in zip(reads, writes):
            target.valid[...] = np.take_along_axis(source.valid, order, -1)
        if len(writes) > len(reads):
            writes[1].valid[...] = order + value(self.first, at)


@dataclass(frozen=True)
class MergeLoad(Primitive):
    """Fetches from GM the parts of two neighbouring sorted runs that merge into the tile's place.

    Runs are `run_length` long. Its operands are the whole rows of keys, which steer the two cursors, the whole
    rows to fetch from, and the tile's place in them.
    """

    order: str
    run_length: Term

    transfers: ClassVar[bool] = True

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        length, start = value(self.run_length, at), value(stage.reads[-1].start[-1], at)
        pair, target = start - start % (2 * length), writes[0].valid
        for row, out in enumerate(target):
            keys, moved = (read.valid[row, pair : pair + 2 * length] for read in reads[:2])
            first, last = start - pair, start - pair + len(out)
            left_first, left_last = (self._from_left(keys, length, rank) for rank in (first, last))
            out[: left_last - left_first] = moved[left_first:left_last]
            out[left_last - left_first :] = moved[length + first - left_first : length + last - left_last]

    def _from_left(self, values: np.ndarray, length: int, rank: int) -> int:
        """How many of the first `rank` merged values come from the left run."""
        left, right = values[:length], values[length:]

        def too_many(taken: int) -> bool:
            keys = sort_keys(np.stack([left[taken], right[rank - taken - 1]]), self.order)
            return bool(keys[0] > keys[1])

        least = max(0, rank - len(right))
        return least + bisect.bisect_left(range(least, min(rank, len(left))), True, key=too_many)


@dataclass(frozen=True)
class Merge(Primitive):
    """Merges the two sorted pieces that `MergeLoad` left in each row."""

    order: str

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        for row, keys in enumerate(sort_keys(reads[0].valid, self.order)):
            drops = np.flatnonzero(keys[1:] < keys[:-1])
            order = _merged(keys, np.arange(len(keys)), drops[0] + 1 if len(drops) else len(keys))
            for source, target in zip(reads, writes):
                target.valid[row] = source.valid[row, order]
