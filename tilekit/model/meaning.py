"""What each op of a model means, in NumPy."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import numpy_dtype, widened
from tilekit.kernel.formula import OPERATIONS, convert
from tilekit.model.node import Node
from tilekit.model.whole_meanings import MEANINGS

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each
        for each in vars(np).values()
        if isinstance(each, np.ufunc) and each.nout == 1 and each.signature is None
    },
    **OPERATIONS,
}
REDUCERS = ("add", "multiply", "maximum", "minimum", "fmax", "fmin", "logical_and", "logical_or", "logical_xor")

# Functions with no op of their own. A saved model may name these and no others, so loading one runs no foreign code.
KEEP_SHAPE = ("sort", "argsort", "cumsum", "cumprod", "flip", "roll", "partition", "argpartition", "nan_to_num")
DROP_AXIS = ("argmax", "argmin", "median", "ptp", "count_nonzero", "nansum", "nanmean", "nanmax", "nanmin")
OTHER_FUNCTIONS = (
    *("diff", "diag", "diagonal", "trace", "kron", "cross", "convolve", "correlate", "interp", "isclose", "isin"),
    *("searchsorted", "digitize", "percentile", "quantile", "pad", "repeat", "round", "around", "rot90", "sinc"),
)
FUNCTIONS = (*KEEP_SHAPE, *DROP_AXIS, *OTHER_FUNCTIONS)


def is_elementwise(node: Node) -> bool:
    """Whether each element of `node` comes from the same element of its arguments."""
    return node.op in ELEMENTWISE or node.op == "cast"


def window(detail: Iterable[Sequence[int]]) -> tuple[slice, ...]:
    """The slices for a (start, count, step) on each axis."""
    return tuple(
        slice(start, start + count * step if start + count * step >= 0 else None, step) for start, count, step in detail
    )


def call_numpy(detail: Any, arrays: Iterable[np.ndarray]) -> Any:
    """The value of a "numpy" node."""
    name, arguments, options = detail
    supply = iter(arrays)
    function = {each: getattr(np, each) for each in FUNCTIONS}[name]
    return function(*(next(supply) if each is None else each[0] for each in arguments), **dict(options))


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.itemsize == 2 and array.dtype.kind in "fV" else array


def _softmax(node: Node, x: np.ndarray) -> np.ndarray:
    axis = node.detail[0]
    shifted = _wide(x) - _wide(x).max(axis, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis, keepdims=True)
    return powers / total if node.op == "softmax" else shifted - np.log(total)


def _update(node: Node, x: np.ndarray, patch: np.ndarray) -> np.ndarray:
    result = x.copy()
    result[window(node.detail)] = patch
    return result


def _gather(node: Node, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    for index, size in zip(indices, x.shape):
        if index.min() < -size or index.max() >= size:
            raise IndexError(f"its indices run from {index.min()} to {index.max()}, on an axis of length {size}")
    return np.broadcast_to(x[indices], node.shape)


def _fold(node: Node, *arrays: np.ndarray) -> np.ndarray:
    """A reduction with any body, such as an argmax: one step for each point of the reduced axes, in order."""
    axes, sizes, body, carries, yields, which = node.detail
    steps = [Node(*row) for row in body]
    state = dict(zip(carries, arrays))
    for point in np.ndindex(*sizes):
        values = dict(state)
        for name, array in zip(yields[len(carries) :], arrays[len(carries) :]):
            here = [slice(None)] * array.ndim
            for axis, position in zip(axes, point):
                if array.ndim and array.shape[axis] > 1:
                    here[axis] = slice(position, position + 1)
            values[name] = array[tuple(here)]
        for step in steps:
            values[step.name] = compute(step, [values[arg] for arg in step.args])
        state = {carry: values[name] for carry, name in zip(carries, yields)}
    return np.broadcast_to(state[carries[which]], node.shape)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "scalar": lambda node: node.detail,
    "empty": lambda node: np.broadcast_to(convert(0, node.dtype), node.shape),
    "iota": lambda node: np.arange(node.size),
    "tri": lambda node: np.tri(node.shape[0], node.shape[1], node.detail, bool),
    "reshape": lambda node, x: x.reshape(node.shape),
    "broadcast": lambda node, x: np.broadcast_to(x, node.shape),
    "transpose": lambda node, x: x.transpose(node.detail),
    "cast": lambda node, x: _wide(x),
    "bitcast": lambda node, x: x.view(numpy_dtype(node.dtype)),
    "reduce": lambda node, x: ELEMENTWISE[node.detail[0]].reduce(_wide(x), node.detail[1], keepdims=True),  # type: ignore[attr-defined]
    "matmul": lambda node, a, b: convert(a, widened(node.dtype)) @ convert(b, widened(node.dtype)),
    "softmax": _softmax,
    "log_softmax": _softmax,
    "slice": lambda node, x: x[window(node.detail)],
    "update": _update,
    "concat": lambda node, *parts: np.concatenate(parts, node.detail),
    "gather": _gather,
    "fold": _fold,
    "numpy": lambda node, *arrays: call_numpy(node.detail, map(_wide, arrays)),
}
OPS = frozenset({"input", "weight", *_MEANINGS, *MEANINGS, *ELEMENTWISE})


def compute(node: Node, args: Sequence[np.ndarray]) -> np.ndarray:
    """The value of `node`. Narrow floats are computed in float32 and rounded once."""
    with np.errstate(all="ignore"):
        if node.op in _MEANINGS:
            return convert(_MEANINGS[node.op](node, *args), node.dtype)
        if node.op in MEANINGS:
            moves = node.op in ("embedding", "pad")  # so a large table is not widened
            return convert(MEANINGS[node.op](node, *(args if moves else map(_wide, args))), node.dtype)
        return convert(ELEMENTWISE[node.op](*map(_wide, args)), node.dtype)


def ancestry(nodes: Mapping[str, Node], wanted: Iterable[str], known: Container[str] = ()) -> list[Node]:
    """The nodes that `wanted` are computed from, each after its arguments, going no further back than `known`."""
    found: dict[str, Node] = {}
    stack = [(name, False) for name in reversed(list(wanted))]
    while stack:
        name, ready = stack.pop()
        if ready:
            found[name] = nodes[name]
        elif name not in found and name not in known:
            stack += [(name, True), *((arg, False) for arg in reversed(nodes[name].args))]
    return list(found.values())


def evaluate(nodes: Mapping[str, Node], known: Mapping[str, np.ndarray], wanted: Sequence[str]) -> list[np.ndarray]:
    """The values of `wanted`, given some `known` ones. Each intermediate is dropped after its last use."""
    steps = ancestry(nodes, wanted, known)
    uses = collections.Counter([*wanted, *(arg for step in steps for arg in step.args)])
    values = {name: known[name] for name in uses if name in known}
    for step in steps:
        try:
            values[step.name] = compute(step, [values[arg] for arg in step.args])
        except (IndexError, MemoryError, TypeError, ValueError) as error:
            raise TilekitError(f"Cannot evaluate {step.name}: {error}. Check the inputs and their sizes.") from error
        for arg in step.args:
            uses[arg] -= 1
            if not uses[arg]:
                del values[arg]
    return [values[name] for name in wanted]
