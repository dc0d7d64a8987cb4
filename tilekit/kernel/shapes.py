"""The shapes of a formula's steps, and the rewrites that need them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from tilekit.errors import TilekitError, whole
from tilekit.kernel.formula import ALONG_AN_AXIS, REDUCTIONS, Formula, walk

Shape = tuple[Any, ...]
Index = tuple[slice, ...]  # a slice for each of the last axes


def shapes_of(formula: Formula, inputs: Mapping[Any, Shape] | Sequence[Shape], unit: Any = 1) -> dict[int, Shape]:
    """The shape of each step by NumPy's rules, keyed by its id. `unit` stands for an axis of length 1."""
    shapes: dict[int, Shape] = {}
    for step in formula.steps:
        given = [shapes[id(arg)] for arg in step.args]
        if step.op in ALONG_AN_AXIS:
            axis = whole(f"The axis of {step.op}", step.detail, -len(given[0]), len(given[0]) - 1) % len(given[0])
            if step.op != "cumsum":  # a take has the shape of its indices along the axis
                given[0] = (*given[0][:axis], unit, *given[0][axis + 1 :])
        columns = zip_longest(*(each[::-1] for each in given), fillvalue=unit)
        merged = tuple(_broadcast(column, unit) for column in columns)[::-1]
        shapes[id(step)] = tuple(inputs[step.detail]) if step.op == "input" else merged
    return shapes


def _broadcast(sizes: tuple[Any, ...], unit: Any) -> Any:
    long = [size for size in sizes if size != unit]
    numbers = {number for size in long if isinstance(number := getattr(size, "size", None), int)}
    if len(numbers) > 1:
        raise TilekitError(f"A formula's operands do not broadcast: one axis has {' and '.join(map(str, numbers))}.")
    return long[0] if long else unit


def without_means(formula: Formula, length: Callable[[Formula], Any]) -> Formula:
    """The formula with each mean as a sum, scaled by the `length` of the axis that it reduces."""
    done: dict[int, Any] = {}
    for step in formula.steps:
        rebuilt = Formula(step.op.replace("mean", "sum"), tuple(done[id(arg)] for arg in step.args), step.detail)
        done[id(step)] = rebuilt * (1 / length(step)) if step.op == "mean" else rebuilt
    return done[id(formula)]


def without_slices(formula: Any, rank: Callable[[Any], int], cut: Callable[[Any, Index], Any]) -> Any:
    """The formula with its slices taken of the operands instead: a slice of a sum is the sum of the slices.

    `rank` counts an operand's axes, and `cut` slices one, leaving alone the axes that it is broadcast along.
    """
    if not any(getattr(part, "op", "") == "slice" for part in walk([formula])):
        return formula
    ranks: dict[int, int] = {}
    for part in walk([formula]):
        ranks[id(part)] = rank(part) if _is_operand(part) else max((ranks[id(arg)] for arg in part.args), default=0)
    done: dict[tuple[int, str], Any] = {}

    def sliced(part: Any, indices: tuple[Index, ...]) -> Any:
        key = id(part), repr(indices)
        if key in done:
            return done[key]
        if _is_operand(part):
            for index in indices:
                part = cut(part, index)
            result = part
        elif part.op == "slice":
            result = sliced(part.args[0], (_of_last_axes(part.detail, ranks[id(part)]), *indices))
        else:
            inner = tuple(_across(part, index, ranks[id(part)]) for index in indices)
            result = Formula(part.op, tuple(sliced(arg, inner) for arg in part.args), part.detail)
        return done.setdefault(key, result)

    return sliced(formula, ())


def _is_operand(part: Any) -> bool:
    return not isinstance(part, Formula) or part.op == "input"


def _of_last_axes(items: tuple[Any, ...], rank: int) -> Index:
    place = items.index(...) if ... in items else len(items)
    given = [item for item in items if item is not ...]
    if len(given) > rank:
        raise TilekitError(f"A formula with {rank} axes is given {len(given)} slices.")
    return (*given[:place], *[slice(None)] * (rank - len(given)), *given[place:])


def _across(step: Formula, index: Index, rank: int) -> Index:
    """The index to take of a step's arguments. A reduced axis has one element, which any slice of it keeps."""
    if step.op not in ALONG_AN_AXIS:
        return index
    axis = step.detail % rank - rank
    if step.op not in REDUCTIONS and index[axis] != slice(None):
        raise TilekitError(f"The result of {step.op} cannot be sliced along its own axis. Compute it in a stage first.")
    return tuple(slice(None) if place - len(index) == axis else item for place, item in enumerate(index))
