"""An op: a name and a description, from which a stage graph is built for each chip and variant."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import networkx as nx

from tilekit._display import Shown
from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip
from tilekit.kernel.builder import Builder
from tilekit.kernel.draft import Draft, MissingPath
from tilekit.kernel.graph import Kernel

_CHIPS_KEPT = 4


class Op(Shown):
    """An operator, written once as a dataflow graph of tiled stages.

    Parameters
    ----------
    name : str
    describe : callable
        Takes a `Builder`, and describes the variant ``builder.variant`` with it.
    variants : sequence of str
        Structural alternatives for the solver to search. One that needs a path that a chip lacks is left out there.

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
    _saved: Kernel | None = None

    def __init__(self, name: str, describe: Callable[[Builder], None], variants: Sequence[str] = ("default",)) -> None:
        if not callable(describe) or isinstance(variants, str) or not variants:
            raise TilekitError("An Op takes a name, a function of a builder, and optionally a list of variant names.")
        self._name, self._describe, self._variants = str(name), describe, tuple(variants)
        self._kernels: dict[Chip, dict[str, Kernel | MissingPath]] = {}

    @property
    def name(self) -> str:
        return self._name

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
    if chip not in op._kernels and len(op._kernels) >= _CHIPS_KEPT:
        op._kernels.clear()
    if op._saved is not None:
        return [op._saved]
    built = op._kernels.setdefault(chip, {})
    wanted = op._variants if variant is None else (variant,)
    for name in wanted:
        if name not in built:
            draft = Draft(op.name, name, op._family, chip)
            try:
                op._describe(Builder(draft))
                built[name] = draft.finish()
            except MissingPath as error:
                built[name] = error
    found = [kernel for name in wanted if isinstance(kernel := built[name], Kernel)]
    if not found:
        raise TilekitError(str(built[wanted[0]]))
    return found


def saved_op(kernel: Kernel) -> Op:
    """The op of a loaded plan, of which only the saved variant's graph is known."""
    op = Op(kernel.name, id, (kernel.variant,))  # type: ignore[arg-type]
    op._saved = kernel
    return op
