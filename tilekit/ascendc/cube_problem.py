"""One matmul, as the setters of a tiler have described it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import FLOATS, bits, itemsize, per_block
from tilekit.kernel.expr import Term

MX_BASE_K = 64


@dataclass(frozen=True)
class Operand:
    """A, B or C. `layout` is "ND" or "NZ"."""

    dtype: str
    layout: str
    transposed: bool


@dataclass(frozen=True)
class CubeProblem:
    """What a `TCubeTiling` is found for, judged against and turned into a plan with.

    Attributes
    ----------
    shape : (m, n, k)
        The extents to compute, with every -1 resolved.
    stored : (M, N, Ka, Kb)
        The extents in memory.
    room : mapping
        The budget of each on-chip memory.
    fixed : mapping
        The `TCubeTiling` fields that the user chose.
    batches : (int, int) or None
        How many matrices A and B hold.
    mode : {"plain", "hf32", "mx"}
        The cube's arithmetic.
    dequant : {"SCALAR", "TENSOR"} or None
        Whether the result is scaled on its way out, by one number or by one for each column.
    """

    chip: Chip
    a: Operand
    b: Operand
    c: Operand
    bias_dtype: str | None
    shape: tuple[int, int, int]
    stored: tuple[int, int, int, int]
    room: FrozenDict[int]
    fixed: FrozenDict[int]
    cores: int = 1
    split_k: bool = False
    batches: tuple[int, int] | None = None
    mode: str = "plain"
    dequant: str | None = None

    def on_cube_alone(self) -> CubeProblem:
        """With all of L1, unless its budget was lowered. What the platform hides of it serves only fused kernels."""
        physical = self.chip.memory["L1"]
        if self.room["L1"] < physical - self.chip.ub_reserves[0]:
            return self
        return replace(self, room=FrozenDict({**self.room, "L1": physical}))

    @property
    def size(self) -> int:
        """Bytes per element of A and B, and 1 for a 4-bit type."""
        return itemsize(self.a.dtype)

    def bytes_of(self, elements: Term) -> Term:
        """The room that elements of A or B take."""
        return elements // 2 if bits(self.a.dtype) == 4 else self.size * elements

    @property
    def k_unit(self) -> int:
        """What ``baseK`` is a multiple of."""
        return max(self.c0, MX_BASE_K * (self.mode == "mx"))

    @property
    def scales_result(self) -> bool:
        """No sum becomes an 8-bit result without a scale."""
        return self.dequant is not None or bits(self.c.dtype) <= 8

    @property
    def is_quantised(self) -> bool:
        """Whether it takes more than `tilekit.ops.matmul` offers."""
        return self.scales_result or self.mode == "mx" or self.a.dtype not in (*FLOATS, "int8")

    @property
    def c0(self) -> int:
        """Elements of A or B in one block."""
        return per_block(self.a.dtype)

    @property
    def bias_size(self) -> int:
        """Bytes per element of the bias; 0 without one."""
        return itemsize(self.bias_dtype) if self.bias_dtype else 0
