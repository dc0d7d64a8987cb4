"""What a tiling function made of one case."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilekit.ascendc.commissioning.case import Case
from tilekit.ascendc.commissioning.cubes import tiler_of_node
from tilekit.ascendc.context import Tensor, TilingContext, element_bits
from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import dtype_name

_FIGURES = ("block_dim", "tiling_key", "workspace_bytes", "shape", "size", "itemsize")


class NoSuchField(TilekitError, AttributeError):
    """A check asked for a name that the tiling data does not have."""


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """One case's results. A check receives one, and `find_failure` returns one.

    Each tiling field is also an attribute, and ``outcome["outer.inner"]`` reads a nested one.

    Attributes
    ----------
    case : Case
    chip : Chip
    context : TilingContext
        As the function left it, with any inferred outputs and default attributes.
    fields : mapping
        The tiling data by name.
    problems : tuple of str
    printed : str
        What the function printed and logged.
    executed : bool
        Whether a check returned a plan that was then run on numbers.

    Examples
    --------
    >>> from tilekit.ascendc import Case, find_failure
    >>> def one_block_a_row(context):
    ...     return context.SetBlockDim(context.GetInputShape(0).GetStorageShape().GetDim(0) % 2**32)
    >>> outcome = find_failure(one_block_a_row, "910B1", Case([(("rows", 8), "float16")]), examples=100)
    >>> outcome.ok, outcome.shape, outcome.block_dim
    (False, (65536, 8), 65536)
    """

    case: Case
    chip: Chip
    context: TilingContext
    fields: FrozenDict[Any]
    problems: tuple[str, ...] = ()
    printed: str = ""
    executed: bool = False
    _matmuls: tuple[tuple[Any, Any], ...] = field(default=())

    @property
    def ok(self) -> bool:
        """Whether nothing was found wrong."""
        return not self.problems

    @property
    def problem(self) -> str:
        """All the problems as one text; empty if there are none."""
        return " ".join(self.problems)

    @property
    def block_dim(self) -> int:
        """The block count; 0 if it was never set."""
        return self.context.GetBlockDim()

    @property
    def tiling_key(self) -> int:
        """The tiling key; 0 if it was never set."""
        return self.context.GetTilingKey()

    @property
    def workspace_bytes(self) -> int:
        """All the workspaces together."""
        return sum(self.context.workspace or ())

    @property
    def data(self) -> bytes:
        """The bytes that the kernel would receive."""
        return bytes(self.context.tiling_data or b"")

    @property
    def shape(self) -> tuple[int, ...]:
        """The first input's shape."""
        return tuple(tensor_of(self, 0).GetStorageShape())

    @property
    def size(self) -> int:
        """The first input's number of elements."""
        return tensor_of(self, 0).GetShapeSize()

    @property
    def dtype(self) -> str:
        """The first input's dtype."""
        return dtype_name(tensor_of(self, 0).dtype)

    @property
    def itemsize(self) -> int:
        """The first input's bytes per element."""
        return max(element_bits(tensor_of(self, 0).dtype) // 8, 1)

    def matmul_plan(self) -> Any:
        """The plan of the first saved ``TCubeTiling``, for the problem that its tiler was given.

        One that no tiler gave is read as the product of the first two inputs, with the third as its bias.
        """
        if not self._matmuls:
            raise TilekitError("The tiling data has no TCubeTiling, so there is no matmul plan.")
        tiler, tiling = self._matmuls[0]
        return (tiler or tiler_of_node(self.context, tiling)).to_plan(tiling)

    def __getitem__(self, name: str) -> Any:
        if name in _FIGURES and name not in self.fields:
            return getattr(self, name)
        if (bare := name if name in self.fields else name.removeprefix("tiling.")) not in self.fields:
            raise NoSuchField(str(unknown("tiling field", name, [*self.fields, *_FIGURES])))
        return self.fields[bare]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fields" or name in _FIGURES:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        shown = [f"{name}={value!r:.60}" for name, value in {"block_dim": self.block_dim, **self.fields}.items()]
        return f"{self.case}: {self.problem or 'ok'}\n  {', '.join(shown[:17])}{', ...' * (len(shown) > 17)}"


def tensor_of(outcome: Outcome, number: int) -> Tensor:
    """An input instance; counting on past them, an output."""
    tensors = (*outcome.context.inputs, *outcome.context.outputs)
    if number not in range(-len(tensors), len(tensors)) or (tensor := tensors[number]) is None:
        raise TilekitError(f"The case {outcome.case} has {len(tensors)} tensors, so there is no tensor {number}.")
    return tensor
