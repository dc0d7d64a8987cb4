"""Elementwise bodies as data: what a vector stage computes, written with NumPy's own functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.dtypes import dtype_name, numpy_dtype, widened
from tilekit.kernel.expr import Expr, value


def _erf(x: Any) -> Any:
    values = np.asarray(x)
    exact = np.vectorize(math.erf, otypes=[float])(values)
    return exact.astype(np.result_type(values, np.float32))


_UFUNCS = """add subtract multiply divide floor_divide remainder power maximum minimum fmax fmin negative positive
    absolute sign square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan tanh floor ceil rint trunc
    less less_equal greater greater_equal equal not_equal isnan isinf isfinite logical_and logical_or logical_not
    logical_xor bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"""
OPERATIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _UFUNCS.split()}
OPERATIONS |= {"erf": _erf, "where": np.where}
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "max": np.max,
    "min": np.min,
    "sum": lambda x, **along: np.sum(x, **along, dtype=x.dtype if x.dtype.itemsize >= 4 else None),
    "mean": np.mean,
    "argmax": lambda x, **along: np.argmax(x, **along).astype(np.int32),
}
ALONG_AN_AXIS = (*REDUCTIONS, "cumsum", "take")
_KNOWN = (*OPERATIONS, *ALONG_AN_AXIS, "input", "constant", "cast", "slice")
_METHODS = (*REDUCTIONS, "cumsum", "clip", "round", "astype", "var", "std")
MAX_DEPTH = 200


class Arithmetic(NDArrayOperatorsMixin):
    """Makes operators and NumPy's functions build a `Formula`. A reduction keeps its axis, by default the last."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Formula:
        options.pop("out", None)
        if method != "__call__" or options:
            raise TilekitError(f"A formula takes plain calls such as np.{ufunc.__name__}(x), with no options.")
        if ufunc is np.power and isinstance(args[1], int | float) and args[1] in (0.5, 2, 3):
            root_or_square = apply("sqrt" if args[1] == 0.5 else "square", args[0])
            return root_or_square * args[0] if args[1] == 3 else root_or_square
        return apply({"fabs": "absolute"}.get(ufunc.__name__, ufunc.__name__), *args)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name = {"amax": "max", "amin": "min", "around": "round"}.get(function.__name__, function.__name__)
        if function is np.where and len(args) == 3:
            return apply("where", *args)
        if function is np.take_along_axis and all(isinstance(arg, Arithmetic) for arg in args[:2]):
            return Formula("take", args[:2], _axis(*args[2:], **options))
        if name in _METHODS and isinstance(args[0], Arithmetic):
            return getattr(args[0], name)(*args[1:], **options)
        raise unknown("function in a formula", name, [*OPERATIONS, *_METHODS, "take_along_axis"])

    def __bool__(self) -> bool:
        raise TilekitError("A formula has no single truth value, so if, and, max and min cannot use it. Use np.where.")

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TilekitError("A formula stands for a tile on the chip, and has no values to make an array of.")

    def __iter__(self) -> Iterator[Any]:
        raise TilekitError("A formula cannot be iterated over. Use operators and NumPy's functions on all of it.")

    def max(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return Formula("max", (self,), _axis(axis, keepdims))

    def min(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return Formula("min", (self,), _axis(axis, keepdims))

    def sum(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return Formula("sum", (self,), _axis(axis, keepdims))

    def mean(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return Formula("mean", (self,), _axis(axis, keepdims))

    def argmax(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return Formula("argmax", (self,), _axis(axis, keepdims))

    def var(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return apply("square", self - self.mean(axis)).mean(axis, keepdims=keepdims)

    def std(self, axis: int = -1, *, keepdims: bool = True) -> Formula:
        return apply("sqrt", self.var(axis, keepdims=keepdims))

    def cumsum(self, axis: int = -1) -> Formula:
        return Formula("cumsum", (self,), _axis(axis))

    def clip(self, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
        low, high = (first if second is None else second for first, second in ((min, a_min), (max, a_max)))
        raised = self if low is None else apply("maximum", self, low)
        return raised if high is None else apply("minimum", raised, high)

    def round(self, decimals: int = 0) -> Formula:
        return apply("rint", self * 10.0**decimals) / 10.0**decimals if decimals else apply("rint", self)

    def astype(self, dtype: Any) -> Formula:
        return Formula("cast", (self,), dtype_name(dtype))


def _axis(axis: Any = -1, keepdims: bool = True) -> int:
    if not keepdims:
        raise TilekitError("A reduction in a formula keeps its axis. Leave out keepdims=False, and reshape the result.")
    return whole("The axis of a reduction", axis, -64, 63)


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Arithmetic):
    """One step of a formula.

    `op` is one of `OPERATIONS` or `ALONG_AN_AXIS`, or "input", "constant", "cast" or "slice". `detail` is the axis,
    the name of an input, the value of a constant, the dtype of a cast or the index of a slice. As with arrays,
    ``==`` builds a comparison; `same` tells whether two formulas are written alike.
    """

    op: str
    args: tuple[Any, ...] = ()
    detail: Any = None
    depth: int = field(init=False)

    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        depth = 1 + max((getattr(arg, "depth", 0) for arg in self.args), default=0)
        if depth > MAX_DEPTH:
            raise TilekitError(f"A formula may nest {MAX_DEPTH} operations deep. Split it over several stages.")
        object.__setattr__(self, "depth", depth)

    @functools.cached_property
    def steps(self) -> tuple[Formula, ...]:
        """Every part of the formula, once, each after its arguments."""
        return tuple(walk([self]))

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The names of the inputs, in order of first use."""
        return tuple(dict.fromkeys(step.detail for step in self.steps if step.op == "input"))

    def rows(self) -> tuple[tuple[Any, ...], ...]:
        """The formula as a flat table of (op, numbers of argument rows, detail)."""
        number = {id(step): position for position, step in enumerate(self.steps)}
        return tuple((step.op, tuple(number[id(arg)] for arg in step.args), step.detail) for step in self.steps)

    def same(self, other: Formula) -> bool:
        """Whether the two are written alike."""
        return repr(self.rows()) == repr(other.rows())

    def __getitem__(self, index: Any) -> Formula:
        items = index if isinstance(index, tuple) else (index,)
        if not all(item is ... or isinstance(item, slice) for item in items):
            raise TilekitError(f"A formula is indexed with slices, as in x[..., :64], not with {index!r:.60}.")
        return Formula("slice", (self,), items)

    def __repr__(self) -> str:
        if not self.args:
            return str(self.detail)
        inside = [repr(arg) for arg in self.args] if self.depth < 7 else ["..."]
        return f"{self.op}({', '.join(inside + ([] if self.detail is None else [str(self.detail)]))})"


def symbol(name: Any) -> Formula:
    """The input called `name`."""
    return Formula("input", (), name)


def constant(number: Any) -> Formula:
    """A number, or an expression in a kernel's sizes and loops, as a formula."""
    if isinstance(number, Expr):
        return Formula("constant", (), number)
    if np.ndim(number) or not isinstance(np.asarray(number).item(), bool | int | float):
        raise TilekitError(f"A formula takes tiles and single numbers, not {number!r:.60}. Load arrays as inputs.")
    return Formula("constant", (), np.asarray(number).item())


def apply(op: str, *args: Any) -> Formula:
    """One of `OPERATIONS` applied to formulas and numbers."""
    if op not in OPERATIONS:
        raise unknown("function in a formula", op, OPERATIONS)
    return Formula(op, tuple(arg if isinstance(arg, Arithmetic) else constant(arg) for arg in args))


def walk(roots: Iterable[Any]) -> list[Any]:
    """Every part under `roots`, once, each after its arguments."""
    seen: dict[int, Any] = {}

    def visit(part: Any) -> None:
        if id(part) not in seen:
            for arg in getattr(part, "args", ()):
                visit(arg)
            seen[id(part)] = part

    for root in roots:
        visit(root)
    return list(seen.values())


def from_rows(rows: Iterable[Any]) -> Formula:
    """The inverse of `Formula.rows`."""
    steps: list[Formula] = []
    for op, args, detail in rows:
        if op not in _KNOWN:
            raise unknown("function in a formula", op, OPERATIONS)
        steps.append(Formula(op, tuple(steps[arg] for arg in args), detail))
    return steps[-1]


def substitute(formula: Formula, inputs: Mapping[Any, Any]) -> Any:
    """The formula with some inputs replaced by other formulas, or by tiles."""
    done: dict[int, Any] = {}
    for step in formula.steps:
        if step.op == "input":
            done[id(step)] = inputs.get(step.detail, step)
        else:
            done[id(step)] = Formula(step.op, tuple(done[id(arg)] for arg in step.args), step.detail)
    return done[id(formula)]


def convert(values: Any, dtype: str) -> np.ndarray:
    """`values` as `dtype`, as NumPy's ``astype`` gives them."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(numpy_dtype(dtype), copy=False)


def evaluate(formula: Formula, inputs: Mapping[Any, Any], at: Mapping[str, Any] | None = None) -> np.ndarray:
    """The formula's value, with its variables as in `at`. Narrow floats compute in float32 until a cast."""
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for step in formula.steps:
            args = [values[id(arg)] for arg in step.args]
            if step.op == "constant":
                values[id(step)] = value(step.detail, {} if at is None else at)
            else:
                values[id(step)] = compute(step, args or [inputs[step.detail]])
    return np.asarray(values[id(formula)])


def compute(step: Formula, args: list[Any]) -> Any:
    """One step, from the values of its arguments."""
    if step.op in OPERATIONS:
        return OPERATIONS[step.op](*args)
    first = np.asarray(args[0])
    if step.op == "input":
        return first if first.dtype.kind in "biu" or first.itemsize >= 4 else first.astype(_wide(first.dtype))
    if step.op == "cast":
        return convert(convert(first, step.detail), _wide(numpy_dtype(step.detail)))
    if step.op == "cumsum":
        return np.cumsum(first, step.detail, first.dtype if first.itemsize >= 4 else None)
    if step.op == "take":
        if args[1].size and not -first.shape[step.detail] <= args[1].min() <= args[1].max() < first.shape[step.detail]:
            raise ValueError(f"an index lies outside the {first.shape[step.detail]} elements of its axis")
        return np.take_along_axis(first, args[1], step.detail)
    return REDUCTIONS[step.op](first, axis=step.detail, keepdims=True)


@functools.cache
def _wide(dtype: np.dtype) -> str:
    return "int8" if dtype.name == "int4" else widened(dtype_name(dtype))
