"""NumPy's functions and methods on traced arrays, each written with the few ops that a model has."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import dtype_name
from tilekit.model.einsum import einsum
from tilekit.model.importers.traced import Traced, as_dtype, promoted
from tilekit.model.meaning import DROP_AXIS, FUNCTIONS, KEEP_SHAPE, REDUCERS, call_numpy
from tilekit.model.model import tupled
from tilekit.model.node import is_float

MAX_PROBED_ELEMENTS = 2**24
_METHODS = (
    *("sum", "prod", "max", "min", "all", "any", "mean", "var", "std", "swapaxes", "squeeze", "ravel", "clip", "dot"),
    *("repeat", "take", "copy", "argmax", "argmin", "argsort", "cumsum", "cumprod", "round", "diagonal", "trace"),
)


class TracedArray(Traced):
    """A traced array that NumPy's functions accept."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        name = ufunc.__name__
        if method == "reduce" and name in REDUCERS:
            result = _call(name, functools.partial(_reduce, name), values, {"axis": 0, **options})
        elif method != "__call__" or options.keys() - {"dtype"}:
            raise TilekitError(f"Cannot trace np.{name}.{method} with {list(options)}. Use a plain call.")
        elif name == "matmul":
            result = _matmul(*values, **options)
        else:
            result = _call(name, self.elementwise, (name, values), options)
        if target is None:
            return result
        if not isinstance(target, Traced):
            raise TilekitError("A traced value cannot be stored into a real array. Write y = y + x, not y += x.")
        target[...] = result
        return target

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name = function.__name__
        if name in _FUNCTIONS:
            return _call(name, _FUNCTIONS[name], args, options)
        if name in FUNCTIONS and function is getattr(np, name):
            return _call(name, _opaque, (name, args, options), {})
        raise unknown("function in a trace", name, sorted({*_FUNCTIONS, *FUNCTIONS}))

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"A traced array has no {name!r}. Use one of NumPy's functions on it.")
        return functools.partial(getattr(np, name), self)

    @property
    def T(self) -> Any:
        return _transpose(self)

    @property
    def mT(self) -> Any:
        return _swapaxes(self, -1, -2)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[call-overload]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, (axes[0] if len(axes) == 1 else axes) or None)  # type: ignore[call-overload]

    def flatten(self) -> Any:
        return self.reshape(-1).copy()


def _call(name: str, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    try:
        inspect.signature(function).bind(*args, **options)
        return function(*args, **options)
    except TilekitError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise TilekitError(
            f"Cannot trace np.{name}: {error}. Check its arguments, or leave that option out."
        ) from error


def _lifted(values: Sequence[Any]) -> list[Any]:
    """`values` as traced arrays of one dtype."""
    first = next(each for each in values if isinstance(each, Traced))
    return [first.like(node) for node in first.nodes(values)]


def _axes(x: Traced, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def _reduce(
    op: str, x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None
) -> Any:
    if dtype is None and op.startswith("logical"):
        dtype = bool
    elif dtype is None and op in ("add", "multiply") and not is_float(x.node.dtype):
        dtype = np.zeros(1, x.dtype).sum().dtype
    axes = _axes(x, axis)
    node = x.builder.reduce(op, (x if dtype is None else x.astype(dtype)).node, axes)
    shape = [size for each, size in enumerate(node.shape) if keepdims or each not in axes]
    result = x.like(x.builder.reshape(node, shape))
    return result if initial is None else x.elementwise(op, [result, initial])


def _precise(x: Any, dtype: Any) -> tuple[Any, Any]:
    """`x` in the dtype that a mean is summed in, and the dtype of the result."""
    result = as_dtype(dtype) if dtype is not None else x.node.dtype if is_float(x.node.dtype) else "float64"
    return x.astype("float64" if result == "float64" else "float32"), result


def _mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    wide, result = _precise(x, dtype)
    total = _reduce("add", wide, axis, keepdims=keepdims)
    return (total / (x.size // total.size)).astype(result)


def _var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    wide, result = _precise(x, dtype)
    total = _reduce("add", (wide - _mean(wide, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return (total / (x.size // total.size - ddof)).astype(result)


def _norm(x: Any, ord: None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord != 2 or len(_axes(x, axis)) > 1):
        raise ValueError("only the Euclidean norm is known")
    return np.sqrt(_reduce("add", x**2, axis, keepdims=keepdims))


def _reshape(x: Any, shape: Any) -> Any:
    sizes = [int(size) for size in np.atleast_1d(shape)]
    known = math.prod(size for size in sizes if size != -1)
    return x.view(x.builder.reshape(x.node, [x.size // max(known, 1) if size == -1 else size for size in sizes]))


def _transpose(x: Any, axes: Any = None) -> Any:
    return x.view(x.builder.transpose(x.node, _axes(x, None)[::-1] if axes is None else _axes(x, axes)))


def _swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(x, order)


def _like_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only adds or drops axes of length 1, with its shape taken from NumPy's own."""

    def traced(x: Any, axis: Any = None) -> Any:
        return _reshape(x, function(np.broadcast_to(False, x.shape), axis).shape)

    return traced


def _moveaxis(x: Any, source: Any, destination: Any) -> Any:
    lengths = np.moveaxis(np.broadcast_to(False, range(1, x.ndim + 1)), source, destination).shape  # type: ignore[call-overload]
    return _transpose(x, [length - 1 for length in lengths])


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Any:
    parts = _lifted(arrays)
    axis = normalize_axis_index(axis, parts[0].ndim)
    return parts[0].like(parts[0].builder.concat([part.node for part in parts], axis))


def _along(x: Any, axis: int, part: Any) -> Any:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (part,)]


def _split(function: Callable[..., Any], x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    pieces = function(np.broadcast_to(False, x.shape[axis]), indices_or_sections)
    ends = itertools.accumulate(map(len, pieces), initial=0)
    return [_along(x, axis, slice(start, stop)) for start, stop in itertools.pairwise(ends)]


def _repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    if np.ndim(repeats) or axis is None:
        return _opaque("repeat", (x, repeats), {"axis": axis})
    axis = normalize_axis_index(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = np.broadcast_to(_reshape(x, (*before, size, 1, *after)), (*before, size, repeats, *after))
    return _reshape(copies, (*before, size * repeats, *after)).copy()


def _tile(x: Any, reps: Any) -> Any:
    counts = np.atleast_1d(reps).tolist()
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = _reshape(x, [each for _, size in pairs for each in (1, size)])
    return _reshape(np.broadcast_to(spaced, list(itertools.chain(*pairs))), list(map(math.prod, pairs))).copy()


def _take(x: Any, indices: Any, axis: int | None = None) -> Any:
    return _along(x.ravel() if axis is None else x, axis or 0, indices)


def _take_along_axis(x: Any, indices: Any, axis: int = -1) -> Any:
    first = x if isinstance(x, Traced) else indices
    x, indices = (first.lift(first.builder, each) for each in (x, indices))
    picks = [first.builder.iota(size, each, x.ndim) for each, size in enumerate(x.shape)]
    picks[axis] = indices.node
    return first.like(first.builder.gather(x.node, picks))


def _where(condition: Any, x: Any, y: Any) -> Any:
    first = next(each for each in (condition, x, y) if isinstance(each, Traced))
    dtype = promoted([x, y])
    if dtype == "float64" and not any(isinstance(each, Traced) for each in (x, y)):
        dtype = "float32"
    return first.like(first.builder.map("where", [*first.nodes([condition], "bool"), *first.nodes([x, y], dtype)]))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, function in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        x = x if limit is None else function(x, limit)
    return x


def _full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    (value,) = x.nodes([fill_value], as_dtype(x.dtype if dtype is None else dtype))
    return x.like(x.builder.broadcast(value, x.shape if shape is None else np.atleast_1d(shape).tolist()))


def _triangle(lower: bool, x: Any, k: int = 0) -> Any:
    below = x.like(x.builder.add("tri", (), x.shape[-2:], "bool", int(k) - (not lower)))
    keep = below if lower else ~below
    return keep & x if x.dtype == np.bool_ else _where(keep, x, 0)


def _matmul(a: Any, b: Any, dtype: Any = None) -> Any:
    a, b = _lifted([a, b])
    if not (a.ndim and b.ndim):
        raise TilekitError("A matmul takes vectors or matrices. Multiply by a scalar with *.")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    product = a.like(a.builder.matmul(left.node, right.node, a.node.dtype if dtype is None else as_dtype(dtype)))
    return product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)].copy()


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    arrays = _lifted(operands)
    return arrays[0].like(einsum(arrays[0].builder, subscripts, [each.node for each in arrays]))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _lifted([a, b])
    mine, theirs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = list(string.ascii_letters[: a.ndim]), list(string.ascii_letters[a.ndim : a.ndim + b.ndim])
    for one, other in zip(_axes(a, mine), _axes(b, theirs), strict=True):
        right[other] = left[one]
    result = [letter for letter in left + right if (letter in left) != (letter in right)]
    return _einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", a, b)


def _dot(a: Any, b: Any) -> Any:
    a, b = _lifted([a, b])
    return _tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def _opaque(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """A function with no op of its own. NumPy tells its dtype and shape, from small zeros where that is enough."""
    first = next((each for each in args if isinstance(each, Traced)), None)
    if first is None or any(isinstance(each, Traced) for each in options.values()):
        raise TypeError("arrays must be passed by position")
    is_array = [isinstance(each, Traced | np.ndarray) for each in args]
    arrays = [first.lift(first.builder, each).node for each, array in zip(args, is_array) if array]
    detail = (
        name,
        tuple(None if array else (_plain(each),) for each, array in zip(args, is_array)),
        tuple((key, _plain(each)) for key, each in options.items()),
    )
    large = any(each.size > MAX_PROBED_ELEMENTS for each in arrays)
    if large and (name not in (*KEEP_SHAPE, *DROP_AXIS) or len(arrays) > 1 or "partition" in name):
        raise ValueError(f"its shape is found by running it, which is done up to {MAX_PROBED_ELEMENTS:,} elements")
    shapes = [range(2, len(each.shape) + 2) if large else each.shape for each in arrays]
    with np.errstate(all="ignore"):
        zeros = [
            np.zeros(shape, "float32" if each.dtype == "bfloat16" else each.dtype)
            for shape, each in zip(shapes, arrays)
        ]
        probe = np.asarray(call_numpy(detail, zeros))
    real = {1: 1, zeros[0].size: first.size, **dict(zip(shapes[0], first.shape))}
    shape = [real[size] for size in probe.shape] if large else probe.shape
    dtype = first.node.dtype if probe.dtype == zeros[0].dtype else dtype_name(probe.dtype)
    return first.like(first.builder.add("numpy", arrays, shape, dtype, detail))


def _plain(value: Any) -> Any:
    """An argument as data that can be saved."""
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{value!r:.40} is not a number, a text or a list of numbers")
    return tupled(array.tolist())


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: functools.partial(_reduce, op)
        for name, op in {
            **{"sum": "add", "prod": "multiply", "all": "logical_and", "any": "logical_or"},
            **{"max": "maximum", "amax": "maximum", "min": "minimum", "amin": "minimum"},
        }.items()
    },
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **options: np.sqrt(_var(*args, **options)),
    "norm": _norm,
    "reshape": _reshape,
    "ravel": lambda x: _reshape(x, -1),
    "transpose": _transpose,
    "matrix_transpose": lambda x: x.mT,
    "swapaxes": _swapaxes,
    "moveaxis": _moveaxis,
    "expand_dims": _like_numpy(np.expand_dims),
    "squeeze": _like_numpy(np.squeeze),
    "broadcast_to": lambda x, shape: x.view(x.builder.broadcast(x.node, np.atleast_1d(shape).tolist())),
    "concatenate": _concatenate,
    "stack": lambda arrays, axis=0: _concatenate([np.expand_dims(each, axis) for each in arrays], axis),
    "hstack": lambda arrays: _concatenate(arrays, min(1, arrays[0].ndim - 1)),
    "vstack": lambda arrays: _concatenate([each[None] if each.ndim == 1 else each for each in arrays]),
    "split": functools.partial(_split, np.split),
    "array_split": functools.partial(_split, np.array_split),
    "repeat": _repeat,
    "tile": _tile,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "where": _where,
    "clip": _clip,
    "full_like": _full_like,
    "zeros_like": lambda x, dtype=None, shape=None: _full_like(x, 0, dtype, shape=shape),
    "empty_like": lambda x, dtype=None, shape=None: _full_like(x, 0, dtype, shape=shape),
    "ones_like": lambda x, dtype=None, shape=None: _full_like(x, 1, dtype, shape=shape),
    "tril": functools.partial(_triangle, True),
    "triu": functools.partial(_triangle, False),
    "dot": _dot,
    "tensordot": _tensordot,
    "outer": lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    "einsum": _einsum,
    "copy": lambda x: x.like(x.node),
    "astype": lambda x, dtype: x.astype(dtype),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: x.size if axis is None else x.shape[axis],
}
