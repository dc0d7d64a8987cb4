"""A buffer, and the room that it really takes."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import FRACTAL, ON_CHIP, memory_name
from tilekit.hardware.dtypes import BLOCK_BYTES, dtype_name, per_block
from tilekit.kernel.expr import Expr, Term, product, up, var
from tilekit.kernel.ir import bytes_of

MAX_RANK = 16


def Param(name: str) -> Expr:
    """A tile size that is still to be chosen. It may stand in a `Buffer`'s shape, alone or in arithmetic.

    Examples
    --------
    >>> import tilekit as tk
    >>> tile = tk.Buffer("x", "UB", (tk.Param("n"),), "float32", copies=2)
    >>> tk.fit([tile], "910B1").largest["n"]
    23520
    """
    if not (isinstance(name, str) and name and "." not in name):
        raise TilekitError(f"A parameter's name is text without a dot, such as 'tile_len', not {name!r:.60}.")
    return var(name)


def shape_of(name: str, shape: Any) -> tuple[Term, ...]:
    """`shape` as a tuple of positive whole numbers and expressions."""
    sizes = tuple(shape) if hasattr(shape, "__len__") and not isinstance(shape, str) else (shape,)
    if len(sizes) > MAX_RANK:
        raise TilekitError(f"{name} has {len(sizes)} axes, and the limit is {MAX_RANK}. Merge some of them.")
    return tuple(size if isinstance(size, Expr) else whole(f"Each size in the shape of {name}", size) for size in sizes)


@dataclass(frozen=True)
class Buffer:
    """Room for a tile in one memory.

    Parameters
    ----------
    name : str
    memory : str
        "UB", "L1", "L0A", "L0B", "L0C" or "BT".
    shape : int or tuple
        Elements along each axis. A `Param` may stand for any of them.
    dtype : str
    copies : int
        2 for double buffering.
    live : (int, int), optional
        The first and last step at which it holds data. Buffers that are never live together share addresses.
        By default it is always live.
    fractal : (int, int), optional
        The block that the last two axes are padded to. By default rows are padded to 32 bytes, and matrices in
        L1 and L0 to the cube's blocks; in L1 either axis is taken as a possible K. ``(1, 1)`` packs rows end to end.

    Examples
    --------
    >>> import tilekit as tk
    >>> a = tk.Buffer("a", "L1", (64, 200), "float16")
    >>> a.padded_shape, a.bytes
    ((64, 208), 26624)
    """

    name: str
    memory: str
    shape: tuple[Term, ...]
    dtype: str
    copies: Term = 1
    live: tuple[int, int] | None = None
    _: KW_ONLY
    fractal: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        tidy: dict[str, Any] = {
            "name": str(self.name),
            "memory": memory_name(self.memory, (*ON_CHIP, "GM")),
            "shape": shape_of(f"buffer {self.name!r}", self.shape) or (1,),
            "dtype": dtype_name(self.dtype),
        }
        if not isinstance(self.copies, Expr):
            tidy["copies"] = whole(f"copies of buffer {self.name!r}", self.copies, 1, 2**16)
        for field, low in (("live", 0), ("fractal", 1)):
            if (pair := getattr(self, field)) is not None:
                if not (hasattr(pair, "__len__") and len(pair) == 2):
                    raise TilekitError(f"{field} of buffer {self.name!r} must be a pair of numbers, not {pair!r:.60}.")
                tidy[field] = tuple(whole(f"{field} of buffer {self.name!r}", number, low) for number in pair)
        if self.live is not None and self.live[0] > self.live[1]:
            raise TilekitError(f"Buffer {self.name!r} is live from step {self.live[0]} to {self.live[1]}. Swap them.")
        for field, content in tidy.items():
            object.__setattr__(self, field, content)

    @functools.cached_property
    def units(self) -> tuple[int, ...]:
        """The multiple that each axis is padded to."""
        block = per_block(self.dtype)
        last_two = self.fractal or {
            "L1": (max(FRACTAL, block), block),
            "L0A": (FRACTAL, block),
            "L0B": (block, FRACTAL),
            "L0C": (FRACTAL, FRACTAL),
        }.get(self.memory, (1, block))
        return (block,) if len(self.shape) == 1 else (1,) * (len(self.shape) - 2) + last_two

    @functools.cached_property
    def padded_shape(self) -> tuple[Term, ...]:
        """The shape as it lies in memory."""
        return tuple(up(size, unit) for size, unit in zip(self.shape, self.units))

    @functools.cached_property
    def bytes(self) -> Term:
        """The bytes of one copy, padding included."""
        size = bytes_of(product(self.padded_shape), self.dtype)
        return up(size, BLOCK_BYTES) if self.units[-1] % per_block(self.dtype) else size
