"""The arguments that the helpers share, and the C++ ways of passing them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tilekit.ascendc.logs import UINT32_MAX, uint32, warn
from tilekit.ascendc.platform import PlatformAscendC, PlatformLike, platform_or_default
from tilekit.ascendc.shapes import Shape
from tilekit.ascendc.structs import TilingStruct, fill
from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import Chip

ARCH_310P, ARCH_910B, ARCH_950 = 2002, 2201, 3510

Dims = Iterable[int]
Sizes = tuple[int, int]  # the most and the least temporary space, in bytes
Result = TypeVar("Result")


class NothingToReserve(TilekitError):
    """The vendor's function writes no size and logs no error, so C++ callers go on with the values that they had."""


def helper(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let `function` also be called as in C++: with a platform first, and with a struct to fill among the inputs."""

    @functools.wraps(function)
    def call(*inputs: Any, **named: Any) -> Result:
        if inputs and isinstance(inputs[0], PlatformAscendC | Chip | str) and "chip" not in named:
            named["chip"], inputs = inputs[0], inputs[1:]
        platform_or_default(named.get("chip"))  # a misspelt chip is refused even where the chip changes nothing
        targets = [each for each in inputs if isinstance(each, TilingStruct)]
        result: Any = function(*(each for each in inputs if not isinstance(each, TilingStruct)), **named)
        if not targets or result is False:
            return result
        if type(targets[0]) is not type(result):
            raise TilekitError(f"With these inputs {function.__name__} does not fill a {type(targets[0]).__name__}.")
        fill(targets[0], result.to_dict())
        return targets[0]  # type: ignore[return-value]

    return call


def arch_of(chip: PlatformLike | None, name: str) -> int:
    """The architecture, for a helper whose rule differs between the three that it is known on."""
    found = platform_or_default(chip).chip
    if found.arch not in (ARCH_310P, ARCH_910B, ARCH_950):
        raise TilekitError(f"{name}'s figures are known for the 310P, 910B and 950 families, not for {found.name}.")
    return found.arch


def extents(shape: Dims, ranks: Sequence[int] = (), form: str = "") -> tuple[int, ...]:
    """The axes of a tile. `ranks` are the numbers of axes that the helper takes, and `form` names them."""
    dims = tuple(Shape(shape))
    if min(dims, default=0) < 1:
        raise TilekitError(f"The shape {list(dims)} has no elements. Give at least one axis, each of 1 or more.")
    if ranks and len(dims) not in ranks:
        raise TilekitError(f"The shape must be {form}, not {list(dims)}.")
    return dims


def elements(shape: Dims) -> int:
    dims = tuple(Shape(shape))
    if min(dims, default=1) == 0:  # tiling functions ask this for empty tensors
        warn(f"The shape {list(dims)} is empty, so the sizes are those for no elements.")
        return 0
    return uint32("The number of elements", math.prod(extents(dims)))


def element_size(size: int, allowed: Sequence[int] = (2, 4)) -> int:
    if whole("The element size", size, 0, UINT32_MAX) not in allowed:
        raise TilekitError(f"The element size must be {' or '.join(map(str, allowed))} bytes, not {size}.")
    return int(size)


def sizes(most: int, least: int | None = None) -> Sizes:
    """One figure stands for both."""
    return uint32("The temporary space", most), uint32("The temporary space", most if least is None else least)


def power_of_two_up_to(count: int) -> int:
    return 1 << count.bit_length() - 1
