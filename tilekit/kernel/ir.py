"""Everything that a stage graph is made of, apart from buffers and primitives. All of it is data."""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING

from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.expr import Expr, Term, ceildiv, minimum, names_in, product, var

if TYPE_CHECKING:
    from tilekit.kernel.primitives.base import Primitive

LANE = var("core.lane")  # which of a cube core's vector cores runs a stage
ROUND = var("phase.round")  # which repeat of a phase is running
CORES = var("cores")


@dataclass(frozen=True)
class Key:
    """A tile parameter. The search tries `value` for each of `options`, up to `limit`.

    `value` is an expression in this key's option and in earlier keys. A pinned value need not be among those
    searched, only a multiple of `multiple` from `low` to `high`. With `labels`, value ``i`` is shown as ``labels[i]``.
    """

    name: str
    options: tuple[int, ...]
    value: Term
    limit: Term
    low: Term
    high: Term
    multiple: int = 1
    labels: tuple[str, ...] = ()
    why: str = ""  # the reason for its limits


@dataclass(frozen=True)
class Rule:
    """A condition that every legal tiling meets."""

    holds: Term
    message: str


@dataclass(frozen=True)
class Tensor:
    """An array in GM: an "input", "output" or "workspace". Only the leading `part` of it is computed on."""

    name: str
    role: str
    shape: tuple[Term, ...]
    dtype: str
    part: tuple[Term, ...]
    layout: str = "ND"
    label: str = ""  # an output's public name, if an input has taken it

    @property
    def bytes(self) -> Term:
        return product(self.part) * itemsize(self.dtype)


@dataclass(frozen=True)
class Loop:
    """Walks `extent` elements, `step` at a time. `most` bounds the extent, and a `sure` loop runs at least once."""

    name: str
    extent: Term
    step: Term
    most: Term
    sure: bool = True

    @functools.cached_property
    def index(self) -> Expr:
        return var(f"{self.name}.index")

    @functools.cached_property
    def size(self) -> Expr:
        """The elements of this trip: `step`, or fewer in the tail."""
        return var(f"{self.name}.size")

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return names_in(self.index, self.size)

    @property
    def most_trips(self) -> Term:
        return ceildiv(self.most, self.step)

    @property
    def most_size(self) -> Term:
        return minimum(self.most, self.step)


@dataclass(frozen=True)
class Phase:
    """Work between two all-core barriers. Each point of the `dealt` loops is a job for one of `cores` units.

    Jobs are dealt `band` steps of loop number `banded` at a time. A unit is a cube core with its `lanes` vector
    cores, or one vector core. The whole phase runs `repeat` times.
    """

    dealt: tuple[Loop, ...]
    cores: Term
    unit: str
    lanes: int = 1
    repeat: Term = 1
    banded: int = 0
    band: Term = 1


@dataclass(frozen=True)
class View:
    """Part of the tensor or buffer `name`, whose shape is `shape`. The axes not in `axes` are indexed away."""

    name: str
    memory: str
    dtype: str
    shape: tuple[Term, ...]
    start: tuple[Term, ...]
    size: tuple[Term, ...]
    most: tuple[Term, ...]
    axes: tuple[int, ...]
    layout: str = "ND"

    @property
    def tile(self) -> tuple[Term, ...]:
        return tuple(self.size[axis] for axis in self.axes)

    @functools.cached_property
    def bytes(self) -> Term:
        return product(self.size) * itemsize(self.dtype)


@dataclass(frozen=True)
class Stage:
    """One primitive on one tile, inside `loops` of a job of phase number `phase`.

    `core` is the side of the unit that runs it, "cube" or "vector". A `fresh` stage starts new copies of the
    buffers that it writes; any other changes them in place, which is how state is carried round a loop.
    """

    name: str
    primitive: Primitive
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    phase: int
    loops: tuple[Loop, ...]
    pipe: str
    core: str
    fresh: bool = True
    scratch: str | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def queue(self) -> tuple[str, str]:
        """The in-order queue that it is issued to."""
        return self.core, self.pipe

    @functools.cached_property
    def per_lane(self) -> bool:
        """Whether it runs once for each vector core of the unit."""
        return any(view.memory == "UB" for view in self.reads + self.writes)

    @functools.cached_property
    def path(self) -> str | None:
        """The path that it moves bytes over, if it is a transfer."""
        return f"{self.reads[-1].memory}>{self.writes[0].memory}" if self.primitive.transfers else None

    @functools.cached_property
    def gm_view(self) -> View | None:
        """The end of its transfer that lies in GM, if any."""
        return next((view for view in self.reads[::-1] + self.writes if view.memory == "GM"), None)

    @functools.cached_property
    def bytes(self) -> Term:
        """The bytes that one run moves, counted in the type that they arrive in."""
        return self.writes[0].bytes if self.primitive.transfers else 0


def names_within(part: object) -> frozenset[str]:
    """The variables that any expression in these parts of a kernel mentions."""
    if isinstance(part, Expr):
        return part.names
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    return frozenset().union(*map(names_within, part)) if isinstance(part, tuple) else frozenset()
