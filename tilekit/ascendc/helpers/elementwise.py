"""Temporary space of the activations and the other elementwise helpers. Each gives ``(max, min)`` in bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilekit.ascendc.enums import CosAlgo, SinAlgo, member
from tilekit.ascendc.helpers.arguments import (
    ARCH_310P,
    ARCH_950,
    Dims,
    NothingToReserve,
    Sizes,
    arch_of,
    element_size,
    elements,
    extents,
    helper,
    sizes,
)
from tilekit.ascendc.logs import warn
from tilekit.ascendc.platform import PlatformLike, platform_or_default
from tilekit.errors import TilekitError
from tilekit.hardware.isa import REPEAT_BYTES
from tilekit.kernel.expr import up


def _copies(shape: Dims, size: int, *, half: int, single: int, widened: bool = False) -> Sizes:
    """Room for some copies of the tile, or at least of one repeat. `widened` copies are in float32."""
    copies = half if element_size(size) == 2 else single
    tile_bytes = elements(shape) * (4 if widened else int(size))
    return sizes(copies * max(tile_bytes, REPEAT_BYTES), copies * REPEAT_BYTES)


@helper
def GetTanhMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Tanh's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetTanhMaxMinTmpSize([1024], 2, False)
    (8192, 1024)
    """
    return _copies(srcShape, typeSize, half=4, single=1)


@helper
def GetSigmoidMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Sigmoid's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSigmoidMaxMinTmpSize([1024], 2, False)
    (2048, 256)
    """
    return _copies(srcShape, typeSize, half=1, single=1)


@helper
def GetErfMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Erf's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetErfMaxMinTmpSize([1024], 2, False)
    (16384, 2048)
    """
    return _copies(srcShape, typeSize, half=8, single=3)


@helper
def GetSwiGLUMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """SwiGLU's temporary space. Float32 needs none.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSwiGLUMaxMinTmpSize([1024], 2, False)
    (12288, 1536)
    """
    return _copies(srcShape, typeSize, half=6, single=0)


@helper
def GetFloorMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Floor's temporary space. Float32 needs none.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetFloorMaxMinTmpSize([1024], 2, False)
    (4096, 512)
    """
    return _copies(srcShape, typeSize, half=2, single=0)


@helper
def GetExpMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """The temporary space of the high-precision Exp.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetExpMaxMinTmpSize([1024], 2, False)
    (16384, 1024)
    """
    return _copies(srcShape, typeSize, half=4, single=2 if isReuseSource else 3, widened=True)


@helper
def GetLog2MaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Log2's temporary space. Float32 needs none.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetLog2MaxMinTmpSize([1024], 2, False)
    (4096, 256)
    """
    return _copies(srcShape, typeSize, half=1, single=0, widened=True)


@helper
def GetLogMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Log needs no temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetLogMaxMinTmpSize([1024], 2, False)
    (0, 0)
    """
    elements(srcShape)
    return sizes(0)


@helper
def GetLog10MaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Log10 needs no temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetLog10MaxMinTmpSize([1024], 2, False)
    (0, 0)
    """
    elements(srcShape)
    return sizes(0)


@helper
def GetSwishTmpSize(srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None) -> Sizes:
    """Swish needs no temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSwishTmpSize([1024], 2, False)
    (0, 0)
    """
    elements(srcShape)
    return sizes(0)


@helper
def GetSiluTmpSize(srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None) -> Sizes:
    """Silu needs no temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSiluTmpSize([1024], 2, False)
    (0, 0)
    """
    elements(srcShape)
    return sizes(0)


@helper
def GetGeluMaxMinTmpSize(srcShape: Dims, typeSize: int, *, chip: PlatformLike | None = None) -> Sizes:
    """Gelu's temporary space.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetGeluMaxMinTmpSize([1024], 2)
    (12288, 768)
    """
    return _copies(srcShape, typeSize, half=3, single=3, widened=True)


@helper
def GetGeluMaxTmpSize(srcShape: Dims, typeSize: int, *, chip: PlatformLike | None = None) -> int:
    """The first figure of `GetGeluMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetGeluMaxTmpSize([1024], 2)
    12288
    """
    return GetGeluMaxMinTmpSize(srcShape, typeSize)[0]


@helper
def GetGeluMinTmpSize(srcShape: Dims, typeSize: int, *, chip: PlatformLike | None = None) -> int:
    """The second figure of `GetGeluMaxMinTmpSize`.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetGeluMinTmpSize([1024], 2)
    768
    """
    return GetGeluMaxMinTmpSize(srcShape, typeSize)[1]


@helper
def GetRoundMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Round's temporary space. The 950 family gives no figure.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetRoundMaxMinTmpSize([1024], 2, False, chip="310P3")
    (4096, 512)
    """
    arch = arch_of(chip, "Round")
    if arch == ARCH_950:
        raise NothingToReserve("The vendor's GetRoundMaxMinTmpSize leaves its outputs untouched on the 950 family.")
    extra = int(arch == ARCH_310P)
    return _copies(srcShape, typeSize, half=1 + extra, single=extra)


@helper
def GetClampMaxMinTmpSize(
    srcShape: Dims, typeSize: int, isReuseSource: bool, *, chip: PlatformLike | None = None
) -> Sizes:
    """Clamp's temporary space: a mask of one byte for each element.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetClampMaxMinTmpSize([1024], 2, False)
    (1024, 128)
    """
    least = REPEAT_BYTES // element_size(typeSize)
    return sizes(max(elements(srcShape), least), least)


@helper
def GetPowerMaxMinTmpSize(
    srcShape1: Dims,
    srcShape2: Dims,
    typeIsInt: bool,
    typeSize: int,
    isReuseSource: bool,
    *,
    chip: PlatformLike | None = None,
) -> Sizes:
    """Power's temporary space. An operand is a scalar only if its shape is exactly ``[1]``.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetPowerMaxMinTmpSize([1024], [1], False, 4, False)
    (20736, 1536)
    """
    base, exponent, arch = extents(srcShape1), extents(srcShape2), arch_of(chip, "Power")
    size = element_size(typeSize, (1, 2, 4) if typeIsInt else (2, 4))
    count = elements(exponent if base == (1,) else base)
    if arch == ARCH_950:
        return sizes(0 if typeIsInt else 12 * count)
    on_310p, has_scalar = arch == ARCH_310P, (1,) in (base, exponent)
    unit = REPEAT_BYTES if size == 4 else REPEAT_BYTES // 2
    tile_bytes = max(count * size, unit)
    if typeIsInt:
        copies = 6 + on_310p + has_scalar
        return sizes(copies * tile_bytes, copies * REPEAT_BYTES)
    copies = 4 + on_310p + has_scalar if size == 4 else 14 + 2 * on_310p
    return sizes(copies * tile_bytes + REPEAT_BYTES, copies * unit + REPEAT_BYTES)


@dataclass(slots=True)
class SinConfig:
    """The algorithm of Sin on the 950 family.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> config = ascendc.SinConfig(ascendc.SinAlgo.RADIAN_REDUCTION)
    >>> ascendc.GetSinMaxMinTmpSize(config, [1000], 2, False, chip="950PR")
    (8224, 8224)
    """

    algo: SinAlgo = SinAlgo.POLYNOMIAL_APPROXIMATION


@dataclass(slots=True)
class CosConfig:
    """The algorithm of Cos on the 950 family.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> config = ascendc.CosConfig(ascendc.CosAlgo.RADIAN_REDUCTION)
    >>> ascendc.GetCosMaxMinTmpSize(config, [1000], 2, False, chip="950PR")
    (8224, 8224)
    """

    algo: CosAlgo = CosAlgo.POLYNOMIAL_APPROXIMATION


@helper
def GetSinMaxMinTmpSize(*inputs: Any, chip: PlatformLike | None = None) -> Sizes:
    """Sin's temporary space, from ``srcShape, typeSize, isReuseSource``. A `SinConfig` may come before them.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetSinMaxMinTmpSize([1024], 2, False)
    (16384, 2048)
    """
    return _sine("Sin", inputs, chip)


@helper
def GetCosMaxMinTmpSize(*inputs: Any, chip: PlatformLike | None = None) -> Sizes:
    """Cos's temporary space, from ``srcShape, typeSize, isReuseSource``. A `CosConfig` may come before them.

    Examples
    --------
    >>> from tilekit import ascendc
    >>> ascendc.GetCosMaxMinTmpSize([1024], 2, False)
    (16384, 2048)
    """
    return _sine("Cos", inputs, chip)


def _sine(name: str, inputs: tuple[Any, ...], chip: PlatformLike | None) -> Sizes:
    config = inputs[0] if inputs and isinstance(inputs[0], SinConfig | CosConfig) else None
    if len(inputs) != 3 + (config is not None):
        raise TilekitError(f"Give srcShape, typeSize and isReuseSource, after a {name}Config if there is one.")
    shape, size, reuse = inputs[-3:]
    if config is not None:
        if platform_or_default(chip, "Ascend950PR").chip.arch != ARCH_950:
            raise TilekitError(f"A {name}Config exists only on the 950 family. Leave it out.")
        algorithm = member(SinAlgo if isinstance(config, SinConfig) else CosAlgo, config.algo)
        return sizes(8 * up(elements(shape), 32) + 32 if algorithm.name == "RADIAN_REDUCTION" else 0)
    if reuse and element_size(size) == 2:
        warn(f"{name} cannot reuse a float16 source, so both sizes are 0. Pass isReuseSource=False.")
        return sizes(0)
    return _copies(shape, size, half=8, single=2 if reuse else 3)
