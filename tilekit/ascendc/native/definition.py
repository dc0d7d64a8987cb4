"""What an operator's ``OpDef`` declares: its tensors, dtype combinations and attributes."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilekit.ascendc.enums import DataType
from tilekit.ascendc.structs import fitted
from tilekit.errors import TilekitError

OPTIONAL, REQUIRED, DYNAMIC = 1, 2, 3
MAX_COMBINATIONS = 4096
_UNSET = {"Int": 0, "Float": 0.0, "Bool": False, "String": ""}

Combination = tuple[int | None, ...]  # over the inputs and then the outputs; None takes any dtype


class Parameter(NamedTuple):
    """An input or an output."""

    name: str
    option: int
    dtypes: list[int]
    any_of: bool  # a DataTypeList, which pairs with every dtype of the other tensors
    dtype_of: str  # the input that it follows, if any
    shape_of: str


class Attribute(NamedTuple):
    """An attribute. `kind` is the name of the method that declared it, such as "ListInt"."""

    name: str
    option: int
    kind: str
    default: Any


@dataclass(frozen=True)
class Definition:
    """One ``OpDef``."""

    op_type: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attrs: tuple[Attribute, ...]
    combinations: tuple[Combination, ...]

    def matching(self, inputs: Sequence[int | None], outputs: Sequence[int | None] = ()) -> list[Combination]:
        """The combinations that have these dtypes, one for each declared tensor. None matches any."""
        given = [*[*inputs, *[None] * len(self.inputs)][: len(self.inputs)], *outputs]
        return [
            combination
            for combination in self.combinations
            if all(want is None or have is None or want == have for want, have in zip(combination, given))
        ]

    def refusal(self, inputs: Sequence[int | None], outputs: Sequence[int | None]) -> str:
        """Why these dtypes are not supported; empty if they are."""
        if self.matching(inputs, outputs):
            return ""
        cut = len(self.inputs)
        supported = dict.fromkeys(_signature(each[:cut], each[cut:]) for each in self.combinations)
        return (
            f"The OpDef of {self.op_type} does not support the dtypes {_signature(inputs, outputs)}. "
            f"It has {'; '.join(list(supported)[:12])}{'; ...' * (len(supported) > 12)}."
        )

    def attr_values(self, given: Sequence[Any]) -> list[Any]:
        """Attributes by position, as their declared types. None, or a short list, stands for the defaults."""
        values = list(given) + [None] * (len(self.attrs) - len(given))
        for position, attr in enumerate(self.attrs):
            value = attr.default if values[position] is None else values[position]
            if value is None and attr.option == REQUIRED:
                raise TilekitError(f"The attribute {attr.name} of {self.op_type} is required. Give it a value.")
            values[position] = _UNSET.get(attr.kind, []) if value is None else _typed(attr.name, attr.kind, value)
        return values


def read_definition(op_type: str, record: list[Any]) -> Definition:
    """A definition, from what ``OpDef::TkRegister`` wrote. Each chip's own dtype lists add combinations."""
    (_, inputs, outputs), attrs, configs = record
    tensors = [Parameter(*row) for row in (*inputs, *outputs)]
    combinations = dict.fromkeys(_combinations(tensors))
    for _, own_inputs, own_outputs in configs:
        own = [{row[0]: Parameter(*row) for row in rows if row[2]} for rows in (own_inputs, own_outputs)]
        changed = [own[number >= len(inputs)].get(each.name, each) for number, each in enumerate(tensors)]
        combinations |= dict.fromkeys(_combinations(changed))
    declared = tuple(Attribute(*row) for row in attrs)
    return Definition(op_type, tuple(tensors[: len(inputs)]), tuple(tensors[len(inputs) :]), declared, (*combinations,))


def known_dtype(number: int | None) -> DataType:
    """The dtype with that number; ``DT_UNDEFINED`` for one that tilekit cannot describe."""
    return next((each for each in DataType if each == number), DataType.DT_UNDEFINED)


def _combinations(tensors: list[Parameter]) -> Iterable[Combination]:
    def choices(tensor: Parameter, position: int) -> Sequence[int | None]:
        whole_list = tensor.any_of or len(tensor.dtypes) == 1
        return (tensor.dtypes if whole_list else tensor.dtypes[position : position + 1]) or [None]

    names = [tensor.name for tensor in tensors]
    sources = [names.index(each.dtype_of) if each.dtype_of in names else own for own, each in enumerate(tensors)]
    for position in range(max((len(tensor.dtypes) for tensor in tensors if not tensor.any_of), default=0) or 1):
        every = itertools.product(*(choices(tensor, position) for tensor in tensors))
        for picked in itertools.islice(every, MAX_COMBINATIONS):
            yield tuple(picked[source] for source in sources)


def _signature(inputs: Sequence[int | None], outputs: Sequence[int | None]) -> str:
    sides = [
        ", ".join("any" if each is None else known_dtype(each).name for each in side) for side in (inputs, outputs)
    ]
    return f"({sides[0]}) -> ({sides[1]})" if outputs else f"({sides[0]})"


def _typed(name: str, kind: str, value: Any) -> Any:
    what = f"The attribute {name}"
    if kind.startswith("List"):
        rows = value if isinstance(value, list) else [value]
        return [_typed(name, kind.removeprefix("List"), each) for each in rows]
    if kind in ("Int", "Float"):
        return fitted(what, "int64" if kind == "Int" else "float32", value)
    if kind == "Bool" and isinstance(value, numbers.Real) and value in (0, 1):
        return bool(value)
    if not kind or (kind == "String" and isinstance(value, str)):
        return value
    raise TilekitError(f"{what} is declared as {kind}, so it cannot be {value!r:.60}.")
