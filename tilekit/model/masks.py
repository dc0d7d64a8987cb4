"""Finds the causal and sliding-window part of an attention mask, whose hidden tiles a kernel skips."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from tilekit.model.builder import Builder
from tilekit.model.node import Node
from tilekit.model.whole_meanings import visible

MAX_INSPECTED = 2**28  # elements of a constant mask that are worked out, to see whether it is causal
MASKED = -1e4  # a score this far down has no weight in any float type


class Mask(NamedTuple):
    """`rest` is what is left to apply."""

    rest: Node | None
    causal: bool
    window: int | None


def _terms(b: Builder, mask: Node, op: str) -> list[Node]:
    mask = b.unbroadcast(mask)
    return [term for name in mask.args for term in _terms(b, b.nodes[name], op)] if mask.op == op else [mask]


def additive(b: Builder, mask: Node, dtype: str, hidden: float = -math.inf) -> Node:
    """The mask as numbers to add to the scores."""
    return b.map("where", [mask, b.scalar(0, dtype), b.scalar(hidden, dtype)]) if mask.dtype == "bool" else mask


def band(b: Builder, q_len: int, kv_len: int, window: int | None) -> Node:
    """A causal mask of truth values."""
    seen = b.add("tri", (), (q_len, kv_len), "bool", kv_len - q_len)
    if window is None:
        return seen
    too_old = b.add("tri", (), (q_len, kv_len), "bool", kv_len - q_len - window)
    return b.map("logical_and", [seen, b.map("logical_not", [too_old])])


def _shape_only(b: Builder, mask: Node, q_len: int, kv_len: int) -> Mask | None:
    """What a constant mask is, if it leaves nothing to apply."""
    source = b.nodes[mask.args[0]] if mask.op == "reshape" else mask
    if (
        source.op == "tri"
        and source.shape == mask.shape[-2:] == (q_len, kv_len)
        and source.detail == kv_len - q_len >= 0
    ):
        return Mask(None, True, None)
    if mask.size > MAX_INSPECTED or (values := b.value(mask)) is None:
        return None
    seen = values if mask.dtype == "bool" else values == 0
    if mask.dtype != "bool" and not (seen | (values <= MASKED)).all():
        return None
    if seen.all():
        return Mask(None, False, None)
    if q_len > kv_len or seen.shape[-1:] != (kv_len,):
        return None
    window = int(seen.reshape(-1, kv_len)[-1].sum())
    is_band = window and np.equal(seen, visible(q_len, kv_len, window)).all()
    return Mask(None, True, window if window < kv_len else None) if is_band else None


def simplified(b: Builder, mask: Node, q_len: int, kv_len: int) -> Mask:
    """A mask that is added to the scores, or is true where a key is seen. Layers share one, so it is remembered."""
    key = "mask", mask.name, q_len, kv_len
    if key not in b.remembered:
        b.remembered[key] = _simplified(b, b.unbroadcast(mask), q_len, kv_len)
    return b.remembered[key]


def _simplified(b: Builder, mask: Node, q_len: int, kv_len: int) -> Mask:
    if mask.op == "where":  # truth values that were turned into numbers
        test, kept, hidden = (b.nodes[name] for name in mask.args)
        if (kept.op, hidden.op) == ("scalar", "scalar") and kept.detail == 0 and hidden.detail <= MASKED:
            found = _simplified(b, test, q_len, kv_len)
            rest = mask if found.rest is test else found.rest and additive(b, found.rest, mask.dtype, hidden.detail)
            return found._replace(rest=rest)
    if whole := _shape_only(b, mask, q_len, kv_len):
        return whole
    op = "logical_and" if mask.dtype == "bool" else "add"
    terms = _terms(b, mask, op)
    for term in terms if len(terms) > 1 else ():
        if (found := _simplified(b, term, q_len, kv_len)).causal:
            others = [*(each for each in terms if each is not term), *([found.rest] if found.rest else [])]
            return found._replace(rest=functools.reduce(lambda x, y: b.map(op, [x, y]), others))
    return Mask(mask, False, None)
