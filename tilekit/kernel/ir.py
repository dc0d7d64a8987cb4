"""Everything that a stage graph is made of, apart from buffers and primitives. All of it is data."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tilekit.hardware.dtypes import bits
from tilekit.kernel.expr import Expr, Term, ceildiv, minimum, product, total, var

if TYPE_CHECKING:
    from tilekit.kernel.primitives.base import Primitive

CORES = var("cores")
CORE = var("core.index")  # which unit runs a job
SUB_CORE = var("core.sub_core")  # which of a cube core's vector cores runs a stage
ROUND = var("phase.round")  # which repeat of a phase is running
SWIZZLES = ("row", "column", "banded", "diagonal")
NEW_AXIS = -1


def name_of(variable: Expr) -> str:
    return variable.args[0]


def bytes_of(count: Term, dtype: str) -> Term:
    """The bytes that `count` elements take."""
    return count * (bits(dtype) // 8) if bits(dtype) >= 8 else ceildiv(count, 8 // bits(dtype))


class Queue(NamedTuple):
    """One in-order pipe, on the "cube" or the "vector" side of a unit."""

    core: str
    pipe: str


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
    """A condition that every legal tiling meets. ``{0}`` and so on in the message stand for `numbers`."""

    holds: Term
    message: str
    numbers: tuple[Term, ...] = ()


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
    page: Term = 0  # the rows that lie together, in a paged tensor
    updates: str = ""  # the input that an output changes in place

    @property
    def bytes(self) -> Term:
        return bytes_of(product(self.part), self.dtype)


@dataclass(frozen=True)
class Loop:
    """Walks `extent` elements, `step` at a time. The extent is at most `upper`, and not 0 if the loop is `nonempty`.

    A ragged loop walks `groups` of unequal length, and no tile spans two. The `late` stages of a loop run `lookahead`
    trips behind the others. Whole tiles are walked from number `first`, wrapping round.
    """

    name: str
    extent: Term
    step: Term
    upper: Term
    nonempty: bool = True
    groups: tuple[int, ...] = ()
    lookahead: Term = 0
    first: Term = 0

    def __hash__(self) -> int:
        return hash(self.name)

    @functools.cached_property
    def index(self) -> Expr:
        return var(f"{self.name}.index")

    @functools.cached_property
    def size(self) -> Expr:
        """The elements of this trip: `step`, or fewer in the tail."""
        return var(f"{self.name}.size")

    @functools.cached_property
    def group(self) -> Expr:
        return var(f"{self.name}.group")

    @functools.cached_property
    def start(self) -> Term:
        """The first element of this trip."""
        return var(f"{self.name}.start") if self.groups else self.index * self.step

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return frozenset(f"{self.name}.{what}" for what in ("index", "size", "group", "start"))

    @functools.cached_property
    def upper_trips(self) -> Term:
        lengths = Counter(self.groups or (self.upper,))
        return total(ceildiv(length, self.step) * count for length, count in lengths.items())

    @property
    def upper_size(self) -> Term:
        return minimum(self.upper, self.step)

    @property
    def one_trip(self) -> Term:
        """1 under the tilings for which it never makes a second trip."""
        return self.upper_trips <= 1 if self.groups else self.upper <= self.step


@dataclass(frozen=True)
class Phase:
    """Work between two all-core barriers. Each point of the `dealt` loops is a job for one of `cores` units.

    A unit is a cube core with its `sub_cores` vector cores, or one vector core. The whole phase runs `repeat` times.
    `swizzle` numbers one of `SWIZZLES`, which orders the jobs by `band` trips of loop number `banded` at a time.
    """

    dealt: tuple[Loop, ...]
    cores: Term
    unit: str
    sub_cores: int = 1
    repeat: Term = 1
    banded: int = 0
    band: Term = 1
    swizzle: Term = SWIZZLES.index("banded")


@dataclass(frozen=True)
class View:
    """Part of the tensor or buffer `name`, whose shape is `shape`.

    Along each axis it has `size` elements, at most `upper`, that lie `step` apart from `start`. Over a whole phase
    it touches `reach` of them. `axes` are the tile's, in order: those left out are indexed away, and `NEW_AXIS` is
    one of length 1. Elements outside the tensor read as `pad`, if that is given. The rows of an `indirect` view
    are chosen by an index tile.
    """

    name: str
    memory: str
    dtype: str
    shape: tuple[Term, ...]
    start: tuple[Term, ...]
    size: tuple[Term, ...]
    upper: tuple[Term, ...]
    step: tuple[int, ...]
    reach: tuple[Term, ...]
    axes: tuple[int, ...]
    layout: str = "ND"
    pad: float | None = None
    indirect: bool = False

    @property
    def tile(self) -> tuple[Term, ...]:
        return tuple(1 if axis == NEW_AXIS else self.size[axis] for axis in self.axes)

    @property
    def upper_tile(self) -> tuple[Term, ...]:
        return tuple(1 if axis == NEW_AXIS else self.upper[axis] for axis in self.axes)

    @property
    def transposed(self) -> bool:
        """Whether the tile's last axis is not the innermost of its axes in memory."""
        stored = [axis for axis in self.axes if axis != NEW_AXIS]
        return bool(stored) and stored[-1] != max(stored)

    @functools.cached_property
    def bytes(self) -> Term:
        return bytes_of(product(self.size), self.dtype)


@dataclass(frozen=True)
class Instruction:
    """One of the chip's instructions, by its name in the tables, that a stage issues `count` times.

    `dtype` is ``a>b`` for a conversion. A vector instruction covers `shape`: "flat", "by row" with whole repeats
    for each row, "per row" as one repeat for each, or by "elements".
    """

    name: str
    dtype: str
    shape: tuple[Term, ...] = ()
    walk: str = "flat"
    count: Term = 1


@dataclass(frozen=True)
class Flag:
    """A signal from one queue to another that a fill of `buffer` is "ready" to be read, or its slot "free" again.

    Within a core, slot ``i`` of the buffer uses the event id ``event + i``. Between cores, a flag counts, and has
    the one id. With no buffer, it only puts two queues in "order".
    """

    buffer: str
    kind: str
    source: Queue
    target: Queue
    event: Term = dataclasses.field(default=0, compare=False)


@dataclass(frozen=True)
class Stage:
    """One primitive on one tile, inside `loops` of a job of phase number `phase`, for tilings where `when` holds.

    `core` is the side of the unit that runs it, "cube" or "vector". A `fresh` stage starts a new fill of the buffers
    that it writes, in their next slot. Any other changes them in place, which is how state is carried round a loop.
    Lowering supplies its `code` and the flags that it `waits` for and `sets`.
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
    late: bool = False
    when: Term = 1
    code: tuple[Instruction, ...] = ()
    waits: tuple[Flag, ...] = ()
    sets: tuple[Flag, ...] = ()

    def __hash__(self) -> int:
        return hash(self.name)

    @functools.cached_property
    def queue(self) -> Queue:
        return Queue(self.core, self.pipe)

    @functools.cached_property
    def views(self) -> tuple[View, ...]:
        return self.reads + self.writes

    @functools.cached_property
    def per_sub_core(self) -> bool:
        """Whether it runs once for each vector core of the unit."""
        return any(view.memory == "UB" for view in self.views)

    @functools.cached_property
    def path(self) -> str | None:
        """The path that it moves bytes over, if it is a transfer."""
        return f"{self.reads[-1].memory}>{self.writes[0].memory}" if self.primitive.transfers else None

    @functools.cached_property
    def gm_view(self) -> View | None:
        """The end of its transfer that lies in GM, if any."""
        ends = (self.reads[-1], self.writes[0]) if self.primitive.transfers else ()
        return next((view for view in ends if view.memory == "GM"), None)

    @functools.cached_property
    def bytes(self) -> Term:
        """The bytes that one run moves, counted in the type that they arrive in."""
        return self.writes[0].bytes if self.primitive.transfers else 0

    def certain(self, beside: Stage | None = None) -> bool:
        """Whether it runs in every job or, given another stage, in every trip of the loops that the two share."""
        return self.when == 1 and all(loop.nonempty or (beside and loop in beside.loops) for loop in self.loops)


def names_within(part: object) -> frozenset[str]:
    """The variables that any expression in these parts of a kernel mentions."""
    if isinstance(part, Expr):
        return part.names
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    return frozenset().union(*map(names_within, part)) if isinstance(part, tuple) else frozenset()


def rewritten(part: Any, change: Callable[[Term], Term]) -> Any:
    """A part of a kernel, with `change` applied to every expression in it."""
    if isinstance(part, Expr):
        return change(part)
    if is_dataclass(part) and not isinstance(part, type):
        return dataclasses.replace(part, **{f.name: rewritten(getattr(part, f.name), change) for f in fields(part)})
    return tuple(rewritten(each, change) for each in part) if type(part) is tuple else part
