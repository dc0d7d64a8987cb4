"""An op: a name and a description, from which a program is lowered for each chip and variant."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilekit._display import Shown
from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.hardware.isa import Unsupported, instruction_set
from tilekit.kernel.blame import users_line
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import Draft
from tilekit.kernel.graph import Kernel
from tilekit.lowering.passes import lower

if TYPE_CHECKING:
    import networkx as nx

_CHIPS_KEPT = 8


class Op(Shown):
    """An operator, written once as a dataflow graph of tiled stages.

    Parameters
    ----------
    name : str
    describe : callable
        Takes a `Builder`, and describes the variant ``builder.variant`` with it.
    variants : sequence of str
        Structural alternatives for the solver to search. One that needs what a chip lacks is left out there.
    sizes : mapping, optional
        Whole numbers that the description reads as symbols, with ``builder.size(name)``. See `resized`.

    Examples
    --------
    >>> import tilekit as tk
    >>> op = tk.ops.softmax((128, 1000), "float16")
    >>> op.variants("910B1")
    ('whole_row', 'online')
    >>> list(op.graph("910B1"))
    ['load_x_ub', 'softmax', 'store_y']
    """

    _family = ""  # which published timings speak for it; none do for a user's op
    _reads_all_of_chip = True  # a shipped description reads only the chip's structure, so what-if chips share it
    _saved: Kernel | None = None

    def __init__(
        self,
        name: str,
        describe: Callable[[Builder], None],
        variants: Sequence[str] = ("default",),
        *,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        if not callable(describe) or isinstance(variants, str) or not variants:
            raise TilekitError("An Op takes a name, a function of a builder, and optionally a list of variant names.")
        self._name, self._describe, self._variants = str(name), describe, tuple(variants)
        self._sizes = {f"size.{key}": whole(f"The size {key}", size, 0) for key, size in (sizes or {}).items()}
        self._kernels: dict[Any, dict[str, Kernel | Unsupported]] = {}

    @property
    def name(self) -> str:
        return self._name

    def resized(self, name: str, /, **sizes: int) -> Op:
        """The op with other values for some of its `sizes`. It shares all that was worked out for this one.

        Examples
        --------
        >>> import tilekit as tk
        >>> def double(k):
        ...     x, y = k.input("x", k.size("n"), "int32"), k.output("y", k.size("n"), "int32")
        ...     with k.deal((k.size("n"), k.param("tile_len", k.size("n"), multiple=8))) as (part,):
        ...         k.copy(k.vector(k.copy(x[part], "UB") * 2), y[part])
        >>> op = tk.Op("double", double, sizes={"n": 1000}).resized("double two", n=2)
        >>> tk.execute(tk.solve(op, "910B1"), [1, 2]).y.values.tolist()
        [2, 4]
        """
        other = copy.copy(self)
        other._name, other._sizes, other._kernels = str(name), dict(self._sizes), self._kernels
        for key, size in sizes.items():
            if f"size.{key}" not in self._sizes:
                raise unknown("size of this op:", key, [known.removeprefix("size.") for known in self._sizes])
            other._sizes[f"size.{key}"] = whole(f"The size {key}", size, 0)
        return other

    def variants(self, chip: ChipLike) -> tuple[str, ...]:
        """The names of the variants that exist on a chip."""
        return tuple(kernel.variant for kernel in kernels(self, catalog.chip(chip)))

    def graph(self, chip: ChipLike, variant: str | None = None) -> nx.DiGraph:
        """The stage graph of a variant, by default the first, with expressions for its shapes."""
        return kernels(self, catalog.chip(chip), variant)[0].graph

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_kernels": {}}

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<Op {self._name}>"


def kernels(op: Op, chip: Chip, variant: str | None = None) -> list[Kernel]:
    """The op's variants on a chip, or only the one named."""
    if not isinstance(op, Op):
        raise TilekitError(f"Expected an op, such as tk.ops.matmul(64, 64, 64, 'float16'), not {op!r:.80}.")
    if variant is not None and variant not in op._variants:
        raise unknown("variant", variant, op.variants(chip))
    if op._saved is not None:
        return [op._saved]
    structure = (chip.arch, chip.split, chip.cube_cores, chip.vector_cores, chip.paths)
    key = chip if op._reads_all_of_chip else structure
    for stale in list(itertools.islice(op._kernels, max(0, len(op._kernels) - _CHIPS_KEPT))):
        del op._kernels[stale]
    built = op._kernels.setdefault(key, {})
    wanted = op._variants if variant is None else (variant,)
    for name in wanted:
        if name not in built:
            try:
                built[name] = _lowered(op, chip, name)
            except Unsupported as error:
                built[name] = error.with_traceback(None)
    found = [kernel.resized(op.name, op._sizes) for name in wanted if isinstance(kernel := built[name], Kernel)]
    if not found:
        reasons = [str(built[name]) for name in wanted]
        cause = next((reason for reason in reasons if reason.startswith("There is no")), reasons[0])
        raise TilekitError(f"{op} cannot run on {chip}. {cause}")
    return found


def _lowered(op: Op, chip: Chip, variant: str) -> Kernel:
    draft = Draft(op.name, variant, op._family, chip, op._sizes)
    with users_line():
        op._describe(Builder(draft))
    return lower(draft.finish(), draft.transforms, instruction_set(chip.arch))


def saved_op(kernel: Kernel) -> Op:
    """The op of a loaded plan, of which only the saved variant's graph is known."""
    op = Op(kernel.name, id, (kernel.variant,))  # type: ignore[arg-type]
    op._saved = kernel
    return op
