"""Elementwise bodies as data: what a vector stage computes, written with NumPy's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import dtype_name, numpy_dtype, widened


def _erf(x: Any) -> Any:
    # Abramowitz and Stegun 7.1.26: within 1.5e-7, which is float32's own precision.
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-x * x), x)


class Operation(NamedTuple):
    """A function's meaning, and the vector instructions that it takes."""

    compute: Callable[..., Any]
    instructions: int
    cycles: float  # per 256-byte repeat of float32, all its instructions together


# Cycles are those of the mskpp curves for the 910B1, with two-input instructions at their conflict-free rate.
# Functions that have no instruction of their own are counted as their usual expansions.
OPERATIONS: dict[str, Operation] = {
    **{
        name: Operation(getattr(np, name), 1, 1)
        for name in (
            *("add", "subtract", "multiply", "maximum", "minimum", "fmax", "fmin", "negative", "absolute", "square"),
            *("reciprocal", "floor", "ceil", "rint", "trunc", "logical_and", "logical_or", "logical_not"),
            *("logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
        )
    },
    **{
        name: Operation(getattr(np, name), 1, 2)
        for name in ("exp", "log", "sqrt", "less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    },
    **{name: Operation(getattr(np, name), 2, 3) for name in ("exp2", "log2", "log10", "expm1", "log1p")},
    "divide": Operation(np.divide, 1, 4),
    "power": Operation(np.power, 3, 5),
    "tanh": Operation(np.tanh, 5, 9),
    "erf": Operation(_erf, 12, 15),
    "where": Operation(np.where, 1, 2),
}
REDUCTIONS: dict[str, Callable[..., Any]] = {"max": np.max, "min": np.min, "sum": np.sum}
MAX_DEPTH = 200


class Arithmetic(NDArrayOperatorsMixin):
    """Makes operators and NumPy's functions build a `Formula`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Formula:
        options.pop("out", None)
        if method != "__call__" or options:
            raise TilekitError(f"A formula takes plain calls such as np.{ufunc.__name__}(x), with no options.")
        if ufunc is np.power and isinstance(args[1], int | float) and args[1] == 2:
            return apply("square", args[0])
        return apply(ufunc.__name__, *args)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if function is np.where and len(args) == 3:
            return apply("where", *args)
        if function is np.clip and len(args) == 3:
            return apply("minimum", apply("maximum", args[0], args[1]), args[2])
        if function.__name__ in REDUCTIONS:
            return getattr(self, function.__name__)(*args[1:], **options)
        raise unknown("function in a formula", function.__name__, [*OPERATIONS, *REDUCTIONS, "clip"])

    def max(self, axis: int = -1) -> Formula:
        """The largest value along `axis`, which stays as an axis of length 1."""
        return Formula("max", (self,), axis)

    def min(self, axis: int = -1) -> Formula:
        """The smallest value along `axis`, which stays as an axis of length 1."""
        return Formula("min", (self,), axis)

    def sum(self, axis: int = -1) -> Formula:
        """The sum along `axis`, which stays as an axis of length 1."""
        return Formula("sum", (self,), axis)

    def astype(self, dtype: Any) -> Formula:
        """The value rounded to `dtype`."""
        return Formula("cast", (self,), dtype_name(dtype))


@dataclass(frozen=True, eq=False, repr=False)
class Formula(Arithmetic):
    """One step of a formula.

    `op` is a key of `OPERATIONS` or `REDUCTIONS`, or "input", "constant" or "cast". `detail` is the axis of a
    reduction, the name of an input, the value of a constant or the dtype of a cast. As with arrays, ``==`` builds
    a comparison; `same` tells whether two formulas are written alike.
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

    def __repr__(self) -> str:
        if not self.args:
            return str(self.detail)
        inside = [repr(arg) for arg in self.args] if self.depth < 7 else ["..."]
        return f"{self.op}({', '.join(inside + ([] if self.detail is None else [str(self.detail)]))})"


def symbol(name: Any) -> Formula:
    """The input called `name`."""
    return Formula("input", (), name)


def constant(value: Any) -> Formula:
    """A number as a formula."""
    if np.ndim(value) or not isinstance(np.asarray(value).item(), bool | int | float):
        raise TilekitError(f"A formula takes tiles and single numbers, not {value!r:.60}. Load arrays as inputs.")
    return Formula("constant", (), np.asarray(value).item())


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
        if op not in (*OPERATIONS, *REDUCTIONS, "input", "constant", "cast"):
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


def evaluate(formula: Formula, inputs: Mapping[Any, Any]) -> np.ndarray:
    """The formula's value. Narrow floats are computed in float32, and rounded only at a cast."""
    values: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for step in formula.steps:
            args = [values[id(arg)] for arg in step.args]
            if step.op == "input":
                value = np.asarray(inputs[step.detail])
                value = value.astype(np.float32) if value.dtype.itemsize == 2 and value.dtype.kind in "fV" else value
            elif step.op == "constant":
                value = step.detail
            elif step.op == "cast":
                value = convert(convert(args[0], step.detail), widened(step.detail))
            elif step.op in REDUCTIONS:
                value = REDUCTIONS[step.op](args[0], axis=step.detail, keepdims=True)
            else:
                value = OPERATIONS[step.op].compute(*args)
            values[id(step)] = value
    return np.asarray(values[id(formula)])
