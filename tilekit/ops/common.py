"""What the shipped ops share: naming, argument checks and walking a broadcast shape in tiles."""

from __future__ import annotations

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.blame import users_line
from tilekit.kernel.buffer import shape_of
from tilekit.kernel.builder import Builder
from tilekit.kernel.declarations import LARGEST_TILE
from tilekit.kernel.draft import MAX_VALUE, ladder
from tilekit.kernel.expr import Expr, Term, maximum, minimum, up, var
from tilekit.kernel.formula import Formula, symbol
from tilekit.kernel.tile import Span, Tile
from tilekit.lowering.op import Op

Shape = tuple[int, ...]
Symbols = tuple[Term, ...]
Inputs = Mapping[str, tuple[Shape, str]]
Rows = tuple[tuple[Any, ...], ...]  # a formula as `Formula.rows` gives it, which can be compared
MAX_ELEMENTS = 2**40
_FAMILIES_KEPT = 128
_families: OrderedDict[tuple[Any, ...], Op] = OrderedDict()


class Sizes:
    """An op's sizes as the symbols that ``k.size`` gives, so that one description serves all its shapes."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}

    def __call__(self, name: str, number: int) -> Expr:
        self.values[name] = number
        return var(f"size.{name}")

    def shape(self, name: str, shape: Shape) -> Symbols:
        return tuple(self(f"{name}_{axis}", size) for axis, size in enumerate(shape))

    def axes(self, name: str, shape: Shape) -> Symbols:
        """The same, but an axis of length 1 stays a number, since that changes what is described."""
        return tuple(1 if size == 1 else self(f"{name}_{axis}", size) for axis, size in enumerate(shape))


def shipped(
    name: str,
    family: str,
    sizes: Sizes,
    describe: Callable[..., None],
    *args: Any,
    variants: Sequence[str] = ("default",),
) -> Op:
    """An op that `describe(*args, builder)` describes. `family` names the published timings that speak for it."""
    key = (describe, family, repr(args), tuple(variants), tuple(sizes.values))
    if key not in _families:
        op = _families[key] = Op(name, functools.partial(describe, *args), variants, sizes=sizes.values)
        op._family, op._reads_all_of_chip = family, False
        if len(_families) > _FAMILIES_KEPT:
            _families.popitem(last=False)
    _families.move_to_end(key)
    return _families[key].resized(name, **sizes.values)


def call_text(function: str, *args: Any, **changed: Any) -> str:
    """An op's name: its call, with only the options that are set."""
    shown = ["x".join(map(str, arg)) or "1" if isinstance(arg, tuple) else str(arg) for arg in args]
    shown += [
        key if value is True else f"{key}={value}"
        for key, value in changed.items()
        if value is not None and value is not False
    ]
    return f"{function}({', '.join(shown)})"


def sizes(name: str, shape: Any) -> Shape:
    """A shape of plain numbers."""
    found = tuple(whole(f"Each size in the shape of {name}", size) for size in shape_of(name, shape))
    if math.prod(found) > MAX_ELEMENTS:
        raise TilekitError(f"{name} would have {math.prod(found):,} elements; the limit is {MAX_ELEMENTS:,}.")
    return found


def dtype_among(op: str, dtype: Any, allowed: Sequence[str]) -> str:
    if (name := dtype_name(dtype)) not in allowed:
        raise TilekitError(f"{op} does not take {name}. Use one of {', '.join(allowed)}.")
    return name


def axis_of(shape: Shape, axis: Any) -> int:
    """The axis, counted from the first."""
    return whole(f"The axis of a shape with {len(shape)} axes", axis, -len(shape), len(shape) - 1) % len(shape)


def around(shape: Shape, axis: int) -> Shape:
    """The shape as (all before the axis, the axis, all after it)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def finite(name: str, number: Any, low: float = -math.inf) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float | np.number) or not low <= number < math.inf:
        raise TilekitError(
            f"{name} must be a finite number{f', {low:g} or more' * (low > -math.inf)}, not {number!r:.40}."
        )
    return float(number)


def checked_inputs(inputs: Mapping[str, Any]) -> dict[str, tuple[Shape, str]]:
    if not isinstance(inputs, Mapping) or not all(
        isinstance(each, tuple | list) and len(each) == 2 for each in inputs.values()
    ):
        raise TilekitError(
            f"Inputs map names to (shape, dtype), such as {{'x': ((8, 64), 'float16')}}, not {inputs!r:.80}."
        )
    return {str(name): (sizes(name, shape), dtype_name(dtype)) for name, (shape, dtype) in inputs.items()}


def traced(formula: Formula | Callable[..., Any], names: Sequence[str]) -> Formula:
    """A formula in these inputs, from one or from a NumPy function of them."""
    with users_line():
        body = formula(*map(symbol, names)) if callable(formula) else formula
    if not isinstance(body, Formula) or not body.inputs or not set(body.inputs) <= set(names):
        raise TilekitError(f"The formula must be a NumPy function of {', '.join(names)}, such as lambda x: np.exp(x).")
    return body


def broadcast(shapes: Sequence[Shape]) -> Shape:
    try:
        together = np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise TilekitError(
            f"The shapes {', '.join(map(str, shapes))} do not broadcast together, or are too large."
        ) from error
    return sizes("the result", together)


def merge_axes(shapes: Sequence[Shape], axis: int | None = None) -> tuple[list[Shape], int]:
    """The shapes with neighbouring axes merged where all broadcast alike, and where `axis`, left alone, now is."""
    full = broadcast(shapes)
    columns = list(zip(*((1,) * (len(full) - len(shape)) + shape for shape in shapes)))
    merged: list[tuple[int, ...]] = []
    place, last = -1, None
    for number, column in enumerate(columns):
        pattern = None if number == axis else [size > 1 for size in column]
        if pattern is None:
            place = len(merged)
        elif not any(pattern):
            continue
        if pattern is not None and pattern == last:
            merged[-1] = tuple(a * b for a, b in zip(merged[-1], column))
        else:
            merged.append(column)
        last = pattern
    if len(merged) == (axis is not None):  # there must be an axis to deal over
        merged.insert(0, (1,) * len(shapes))
        place += 1
    return list(zip(*merged)), place


def spread(count: Term, lengths: Sequence[Term], last_unit: int = 1) -> list[tuple[Term, Term]]:
    """(extent, tile) for each axis, for tiles of about `count` elements that fill the innermost axes first."""
    axes = []
    for number, length in enumerate(lengths[::-1]):
        axes.append((length, 1 if length == 1 else minimum(count, length)))
        count = maximum(1, count // (length if number else up(length, last_unit)))
    return axes[::-1]


def like(shape: Shape, full: Symbols) -> Symbols:
    """A shape that broadcasts to `full`, in its symbols."""
    return tuple(
        1 if size == 1 else whole_size for size, whole_size in zip((1,) * (len(full) - len(shape)) + shape, full)
    )


def window(tensor: Tile, spans: Sequence[Span | Term]) -> Tile:
    """The tensor's tile for these spans of the broadcast shape. A term in place of a span indexes its axis away."""
    narrow = [slice(None) if isinstance(span, Span) else 0 for span in spans]
    return tensor[tuple(span if own.upper != 1 else one for span, one, own in zip(spans, narrow, tensor.spans))]


def store(k: Builder, formula: Any, target: Tile, *, name: str, copies: Term, **options: Any) -> None:
    """Compute a formula into UB, laid out as `target` is in GM, and copy it there."""
    stored = sorted(range(len(target.spans)), key=target.view.axes.__getitem__)
    order = list(range(len(stored))) if target.view.layout == "NZ" else stored
    spans = [target.spans[axis] for axis in order]
    result = k.buffer(f"{target.view.name}_ub", "UB", spans, target.dtype, copies=copies)
    seen = result.transpose(*map(order.index, range(len(order))))
    k.copy(k.vector(formula, seen, name=name, **options), target)


def tile_param(k: Builder, name: str, extent: Term, unit: int = 1, per_doubling: int = 8) -> Expr:
    """A tile size that is searched in multiples of `unit` up to the whole extent, and may be pinned to anything."""
    rungs = ladder(LARGEST_TILE // unit, per_doubling)
    return k.param(name, rungs, tried=lambda rung: minimum(rung * unit, extent), legal=(1, MAX_VALUE))


def whole_param(k: Builder, name: str, extent: Term, why: str) -> Expr:
    """A tile size that this variant needs to be the whole extent, at least."""
    return k.param(name, [1], tried=lambda _: extent, legal=(extent, MAX_VALUE), why=why)


def buffers_param(k: Builder) -> Expr:
    return k.param("buffers", (1, 2), legal=(1, 8))


def worth_searching(k: Builder, holds: Term) -> Term:
    """A `limit` for a variant's first key: it is searched only where it can pay, or if the user asks for it."""
    return (holds | k.pinned("variant")) * MAX_VALUE - 1


def flags(**given: Any) -> dict[str, bool]:
    """Options that must be true or false."""
    for name, flag in given.items():
        if not isinstance(flag, bool | np.bool_ | int | np.integer) or flag not in (0, 1):
            raise TilekitError(f"{name} must be True or False, not {flag!r:.40}. Arrays are passed to tk.execute.")
    return {name: bool(flag) for name, flag in given.items()}
