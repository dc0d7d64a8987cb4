"""One set of shapes, dtypes and attributes to try a tiling function on."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilekit.ascendc.buffers import ContinuousVector, TilingData
from tilekit.ascendc.builder import _attribute
from tilekit.ascendc.commissioning.arithmetic import parsed
from tilekit.ascendc.context import RuntimeAttrs, Tensor, TilingContext
from tilekit.ascendc.enums import DataType, Format, data_type, member
from tilekit.ascendc.native.definition import REQUIRED, Definition, known_dtype
from tilekit.ascendc.shapes import MAX_DIMS, StorageShape
from tilekit.errors import TilekitError, unknown, whole
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import dtype_name

WORKSPACE_SLOTS = 4096
MAX_ELEMENTS = 2**59  # so that any dtype's byte count fits 64 bits


class Operand(NamedTuple):
    """A tensor of a case. `values` holds the bytes of a constant."""

    shape: tuple[Any, ...]
    dtype: str | None
    format: str = "ND"
    values: bytes | None = None

    def __str__(self) -> str:
        parts = ["x".join(map(str, self.shape)) or "scalar", self.dtype, self.format != "ND" and self.format]
        return " ".join(part for part in parts if part)


Slot = Operand | tuple[Operand, ...] | None  # one declared input: present, dynamic or absent


@dataclass(frozen=True, init=False)
class Case:
    """The shapes, dtypes and attributes of one call.

    Parameters
    ----------
    inputs : list
        For each declared input: ``(shape, dtype)`` or ``(shape, dtype, format)``; a NumPy array for a constant; None
        for an absent optional input; or a list of these for a dynamic one. A dtype of None stands for each that the
        ``OpDef`` supports. For `find_failure`, an extent may be a name or a formula such as ``"8 * n"``.
    outputs : list, optional
        The same pairs. By default a C++ operator's shape inference gives them.
    attrs : mapping or list, optional
        By name where there is an ``OpDef``, which supplies the defaults. Otherwise only their order counts.

    Examples
    --------
    >>> from tilekit.ascendc import Case
    >>> print(Case(inputs=[((8, 2048), "fp16"), None], attrs={"axis": -1}))
    8x2048 float16, absent; axis=-1
    """

    inputs: tuple[Any, ...]
    outputs: tuple[Operand, ...]
    attrs: Any

    def __init__(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any] | None = None,
        attrs: Mapping[str, Any] | Sequence[Any] | None = None,
    ) -> None:
        for name, value in (("inputs", inputs), ("outputs", () if outputs is None else outputs)):
            if not isinstance(value, list | tuple):
                raise TilekitError(f"{name} is a list such as [((8, 2048), 'float16')], not {value!r:.60}.")
        if isinstance(attrs, Mapping):
            attrs = FrozenDict({str(name): _frozen(name, value) for name, value in attrs.items()})
        elif isinstance(attrs, list | tuple | None):
            attrs = tuple(_frozen(position, value) for position, value in enumerate(attrs or ()))
        else:
            raise TilekitError(f"attrs is a mapping such as {{'axis': -1}} or a list, not {attrs!r:.60}.")
        vars(self).update(inputs=tuple(map(_slot, inputs)), outputs=tuple(map(_operand, outputs or ())), attrs=attrs)

    def __str__(self) -> str:
        shown = (" + ".join(map(str, _instances(slot))) or "absent" for slot in self.inputs)
        text = ", ".join(shown) + (f" -> {', '.join(map(str, self.outputs))}" if self.outputs else "")
        named = self.attrs.items() if isinstance(self.attrs, Mapping) else enumerate(self.attrs)
        return text + (f"; {', '.join(f'{name}={value!r}' for name, value in named)}" if self.attrs else "")

    def __repr__(self) -> str:
        return f"<Case {self}>"


def operands(case: Case) -> Iterator[Operand]:
    """Every input instance, and then every output."""
    for slot in (*case.inputs, *case.outputs):
        yield from _instances(slot)


def free_names(case: Case) -> list[str]:
    """The names in its shapes, in order."""
    formulas = [extent for operand in operands(case) for extent in operand.shape if isinstance(extent, str)]
    return list(dict.fromkeys(name for formula in formulas for name in parsed(formula).names))


def extents(operand: Operand, values: Mapping[str, int]) -> tuple[int, ...]:
    """The shape, with values for its names."""
    return tuple(parsed(each)(values.__getitem__) if isinstance(each, str) else each for each in operand.shape)


def changed(case: Case, change: Callable[[int, Operand], Operand]) -> Case:
    """The case with `change` applied to each operand, given the position of its input or output."""
    slots = [
        change(number, slot) if isinstance(slot, Operand) else slot and [change(number, each) for each in slot]
        for number, slot in enumerate((*case.inputs, *case.outputs))
    ]
    return dataclasses.replace(case, inputs=slots[: len(case.inputs)], outputs=slots[len(case.inputs) :])  # type: ignore[arg-type]


def declared_dtypes(case: Case) -> tuple[list[int | None], list[int | None]]:
    """The dtype of each input and of each output; None where it is absent or open."""
    firsts = [next(iter(_instances(slot)), None) for slot in (*case.inputs, *case.outputs)]
    dtypes: list[int | None] = [_dtype(each.dtype) if each and each.dtype else None for each in firsts]
    return dtypes[: len(case.inputs)], dtypes[len(case.inputs) :]


def with_dtypes(case: Case, definition: Definition | None) -> list[Case]:
    """The case itself or, if it leaves dtypes open, one case for each combination that the ``OpDef`` has."""
    if all(operand.dtype for operand in operands(case)):
        return [case]
    if definition is None:
        raise TilekitError(f"The case {case} leaves a dtype open, and the function has no OpDef. Give every dtype.")
    if refusal := definition.refusal(*declared_dtypes(case)):
        raise TilekitError(refusal)
    cut = len(definition.inputs)

    def filled(combination: tuple[int | None, ...]) -> Case:
        dtypes = dict(enumerate(combination[: min(cut, len(case.inputs))]))
        dtypes |= dict(enumerate(combination[cut:], len(case.inputs)))
        names = {number: _dtype_text(known_dtype(dtype)) for number, dtype in dtypes.items()}
        return changed(case, lambda number, each: each._replace(dtype=each.dtype or names.get(number)))

    cases = dict.fromkeys(map(filled, definition.matching(*declared_dtypes(case))))
    usable = [each for each in cases if all(operand.dtype not in (None, "undefined") for operand in operands(each))]
    if not usable:
        raise TilekitError(f"The OpDef of {definition.op_type} does not settle the dtypes of {case}. Give them.")
    return usable


def mismatch(case: Case, definition: Definition) -> str:
    """Why the ``OpDef`` does not admit these tensors; empty if it does."""
    for role, given, declared in (
        ("input", case.inputs, definition.inputs),
        ("output", case.outputs, definition.outputs),
    ):
        if len(given) > len(declared):
            names = ", ".join(each.name for each in declared)
            return f"{definition.op_type} has {len(declared)} {role}(s) ({names}), and the case gives {len(given)}."
    for slot, parameter in zip((*case.inputs, *[None] * len(definition.inputs)), definition.inputs):
        if parameter.option == REQUIRED and not slot:
            return f"The input {parameter.name} of {definition.op_type} is required, and the case lacks it."
    return definition.refusal(*declared_dtypes(case))


def context_of(case: Case, chip: Chip, op_type: str, definition: Definition | None, capacity: int) -> TilingContext:
    """A fresh context for the case."""
    if names := free_names(case):
        raise TilekitError(f"The case {case} has the open extent {names[0]}. Give a number, or use find_failure.")
    instances = [len(_instances(slot)) for slot in case.inputs]
    instances += [0] * (len(definition.inputs) - len(instances) if definition else 0)
    tensors = tuple(map(_tensor, operands(case)))
    return TilingContext(
        name=op_type,
        op_type=op_type,
        inputs=tensors[: sum(instances)],
        outputs=tensors[sum(instances) :],
        instances=tuple(instances),
        attrs=RuntimeAttrs(tuple(map(_thawed, _by_position(case.attrs, definition)))),
        platform=chip,
        compile_info=None,
        tiling_data=TilingData.CreateCap(capacity),
        workspace=ContinuousVector.Create(WORKSPACE_SLOTS),
    )


def _by_position(attrs: Any, definition: Definition | None) -> Iterable[Any]:
    if not isinstance(attrs, Mapping):
        return attrs
    if definition is None:
        return attrs.values()
    names = [attr.name for attr in definition.attrs]
    for name in attrs:
        if name not in names:
            raise unknown(f"attribute of {definition.op_type}", name, names)
    return map(attrs.get, names)


def _instances(slot: Slot) -> tuple[Operand, ...]:
    return (slot,) if isinstance(slot, Operand) else slot or ()


def _slot(given: Any) -> Slot:
    if isinstance(given, list | tuple) and all(isinstance(each, list | tuple | np.ndarray) for each in given):
        return tuple(map(_operand, given)) or None
    return None if given is None else _operand(given)


def _operand(given: Any) -> Operand:
    if isinstance(given, np.ndarray | np.generic):
        return Operand(given.shape, dtype_name(given.dtype), values=given.tobytes())
    if isinstance(given, Operand):
        return given
    if not (isinstance(given, list | tuple) and len(given) in (2, 3)) or type(given[1]) is int:
        raise TilekitError(f"A tensor is (shape, dtype), such as ((8, 2048), 'float16'), not {given!r:.60}.")
    shape, dtype, layout = (*given, Format.FORMAT_ND)[:3]
    listed = (shape,) if isinstance(shape, str | numbers.Number) or not isinstance(shape, Iterable) else tuple(shape)
    if len(listed) > MAX_DIMS:
        raise TilekitError(f"A shape has at most {MAX_DIMS} axes, not {len(listed)}. Merge some of them.")
    shape = tuple(map(_extent, listed))
    whole("The number of elements", math.prod(each for each in shape if isinstance(each, int)), 0, MAX_ELEMENTS)
    name = None if dtype is None else _dtype_text(data_type(dtype))
    return Operand(shape, name, _format(layout).name.removeprefix("FORMAT_"))


def _extent(given: Any) -> int | str:
    if isinstance(given, str):
        if parsed(given).names:
            return given.strip()
        try:
            given = parsed(given)(int)
        except ArithmeticError as error:
            raise TilekitError(f"The extent {error}.") from error
    return whole("An extent", given, 0, MAX_ELEMENTS)


@functools.cache
def _dtype_text(dtype: DataType) -> str:
    try:
        return dtype_name(dtype)
    except TilekitError:
        return dtype.name.removeprefix("DT_").lower()


_dtype = functools.cache(data_type)


def _format(given: Any) -> Format:
    return given if isinstance(given, Format) else member(Format, "FRACTAL_NZ" if given == "NZ" else given)


def _tensor(operand: Operand) -> Tensor:
    layout, dtype = Format[f"FORMAT_{operand.format}"], _dtype(operand.dtype)
    values = None if operand.values is None else np.frombuffer(operand.values, str(operand.dtype))
    return Tensor(dtype, layout, layout, StorageShape(operand.shape), values)


def _frozen(name: object, value: Any) -> Any:
    """The value as given, once it is known to be one that a context takes."""
    if value is None:
        return None
    _attribute(f"The attribute {name}", value, 2)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(_frozen(name, each) for each in value) if isinstance(value, list | tuple | range) else value


def _thawed(value: Any) -> Any:
    return None if value is None else _attribute("An attribute", value, 2)
