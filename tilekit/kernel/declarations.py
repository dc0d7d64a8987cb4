"""The part of the builder that declares what a kernel is given: tensors, sizes and tile parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import MEMORIES, Chip, memory_name
from tilekit.hardware.dtypes import dtype_name
from tilekit.hardware.isa import Unsupported, instruction_set
from tilekit.kernel.buffer import shape_of
from tilekit.kernel.draft import MAX_VALUE, Draft, ladder, option, pinned, room
from tilekit.kernel.expr import Expr, Term, ceildiv, minimum, var
from tilekit.kernel.ir import CORES, ROUND, Key, Tensor
from tilekit.kernel.tile import Tile

LARGEST_TILE = 2**21


class Declarations:
    """See `Builder`."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.chip: Chip = draft.chip
        self.variant: str = draft.variant
        self.cores: Expr = CORES
        self.round: Expr = ROUND

    def input(self, name: str, shape: Any, dtype: Any, *, part: Any = None, layout: str = "ND", page: Term = 0) -> Tile:
        """An input in GM. With `part`, only that leading part is used.

        `layout` is "ND" or "NZ", and with `page` its rows lie in scattered pages of that many. Both change what
        copies cost; arrays are always passed dense and row-major.
        """
        return self._tensor(name, "input", shape, dtype, part, layout, page=page)

    def output(
        self, name: str, shape: Any, dtype: Any, *, part: Any = None, layout: str = "ND", updates: Tile | None = None
    ) -> Tile:
        """An output in GM. With `part`, only that leading part is computed and returned.

        One that `updates` an input is that input, changed in place: what no stage writes keeps its value.
        """
        if updates is not None and (updates.view.shape, updates.dtype) != (shape_of(name, shape), dtype_name(dtype)):
            raise TilekitError(f"{name} updates {updates.view.name}, so it must have the same shape and dtype.")
        return self._tensor(
            name, "output", shape, dtype, part, layout, updates="" if updates is None else updates.view.name
        )

    def workspace(self, name: str, shape: Any, dtype: Any, *, part: Any = None, layout: str = "ND") -> Tile:
        """A tensor in GM that carries data from one `deal` to a later one. With `part`, that much is used at a time."""
        return self._tensor(name, "workspace", shape, dtype, part, layout)

    def size(self, name: str) -> Expr:
        """One of the op's ``sizes``, as a symbol. Ops that differ only in those are analysed once."""
        if f"size.{name}" not in self._draft.sizes:
            raise unknown("size of this op:", name, [known.removeprefix("size.") for known in self._draft.sizes])
        return var(f"size.{name}")

    def capacity(self, memory: str) -> Expr:
        """The bytes of a memory that the kernel may use, as a symbol."""
        return room(memory_name(memory, MEMORIES))

    def pinned(self, name: str) -> Expr:
        """The value that the user pinned a key to, or 0. It lets the search of earlier keys suit it."""
        return pinned(name)

    def param(
        self,
        name: str,
        sizes: Term | Sequence[int],
        *,
        multiple: int = 1,
        tried: Callable[[Expr], Term] | None = None,
        limit: Term = MAX_VALUE,
        legal: tuple[Term, Term] | None = None,
        labels: Sequence[str] = (),
        why: str = "",
    ) -> Expr:
        """A tile parameter, for the solver to choose.

        Parameters
        ----------
        name : str
        sizes : sequence of int, or one size
            The values to search. One size stands for a ladder of multiples of `multiple` up to it.
        multiple : int
        tried : callable, optional
            From each of `sizes` to the value to search for it, which may depend on earlier parameters.
        limit : size, optional
            The search tries no value above this.
        legal : (low, high), optional
            What it may be pinned to; by default the range of a list, or anything for a ladder.
        labels : sequence of str, optional
            Names for the values 0, 1 and so on.
        why : str, optional
            The reason for `legal`, for reports.
        """
        multiple, value = whole("multiple", multiple), option(name)
        if hasattr(sizes, "__len__") and len(sizes):  # type: ignore[arg-type]
            options = tuple(sorted({whole(f"Each value of {name}", size, 0) for size in sizes}))  # type: ignore[union-attr]
            usual = (0, len(labels) - 1) if labels else (multiple, MAX_VALUE) if tried else (options[0], options[-1])
            searched: Term = value
        else:
            largest = sizes if isinstance(sizes, Expr) else whole(f"The largest {name}", sizes)
            options = ladder(ceildiv(LARGEST_TILE if isinstance(largest, Expr) else largest, multiple))
            usual, searched = (multiple, MAX_VALUE), minimum(value, ceildiv(largest, multiple)) * multiple
        low, high = legal or usual
        key = Key(name, options, tried(value) if tried else searched, limit, low, high, multiple, tuple(labels), why)
        return self._draft.add_key(key)

    def require(self, holds: Term, message: str) -> None:
        """Allow only tilings for which a comparison of parameters holds."""
        self._draft.add_rule(holds, message)

    def can_copy(
        self, path: str, dtype: Any, to: Any = None, *, accumulate: bool = False, scaled: bool = False
    ) -> bool:
        """Whether this chip can copy along a path such as "L0C>GM", turning `dtype` into `to` on the way."""
        isa, source, target = instruction_set(self.chip.arch), dtype_name(dtype), dtype_name(to or dtype)
        adds = not accumulate or isa.adds(path, target)
        return path in self.chip.paths and isa.converts(path, source, target, scaled) and adds

    def decline(self, reason: str) -> Unsupported:
        """The error to raise where this variant does not exist on this chip. The op's other variants still do."""
        return Unsupported(reason)

    def _tensor(self, name: str, role: str, shape: Any, dtype: Any, part: Any, layout: str, **more: Any) -> Tile:
        sizes = shape_of(name, shape)
        used = sizes if part is None else shape_of(name, part)
        if str(layout).upper() not in ("ND", "NZ"):
            raise unknown("layout", layout, ("ND", "NZ"))
        if part is not None and (len(used) != len(sizes) or any((a > b) == 1 for a, b in zip(used, sizes))):
            raise TilekitError(f"The part {used} of {name} does not lie within its stored shape {sizes}.")
        return self._draft.add_tensor(Tensor(str(name), role, sizes, dtype_name(dtype), used, layout.upper(), **more))
