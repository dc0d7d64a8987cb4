"""What a description asks of lowering. Each request is steered by keys, and has a pass of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilekit.kernel.expr import Term
from tilekit.kernel.ir import Loop

# From a tile's rows, the elements of a row's temporaries and an element's bytes, to the bytes that one row takes, the
# least that the tile can do with and the most that it can use.
SpaceRule = Callable[[Term, Term, int], tuple[Term, Term, Term]]


@dataclass(frozen=True)
class Interchange:
    """Walk the `inner` loop outside the `outer` one, for tilings where `when` holds."""

    outer: str
    inner: str
    when: Term


@dataclass(frozen=True)
class Stagger:
    """Start each core at another trip of the loop, for tilings where `when` holds."""

    loop: str
    when: Term


@dataclass(frozen=True)
class Lookahead:
    """Run these stages, the last of the loop, `trips` behind the rest."""

    loop: str
    stages: tuple[str, ...]
    trips: Term


@dataclass(frozen=True)
class Preload:
    """Let the loads from stage number `position` on start during the last trip of `loops`, where `when` holds."""

    position: int
    phase: int
    loops: tuple[Loop, ...]
    when: Term


@dataclass(frozen=True)
class Passes:
    """Let a vector stage's rows take turns in the temporary space that the key ``tmp_bytes`` sets."""

    stage: str
    rule: SpaceRule | None


Transform = Interchange | Stagger | Lookahead | Preload | Passes
