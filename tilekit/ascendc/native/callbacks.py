"""Answers to a C++ function's questions, from the same functions that Python tiling functions call."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from tilekit import ascendc
from tilekit.ascendc import enums
from tilekit.ascendc.builder import constant_values
from tilekit.ascendc.helpers.arguments import NothingToReserve
from tilekit.ascendc.helpers.sort import SortConfig
from tilekit.ascendc.logs import warn
from tilekit.ascendc.native import wire
from tilekit.ascendc.platform import PlatformAscendC, platform_or_default
from tilekit.ascendc.structs import TilingStruct
from tilekit.ascendc.tilings import SoftMaxTiling, TCubeTiling
from tilekit.errors import TilekitError
from tilekit.hardware.chip import FRACTAL, Chip
from tilekit.hardware.dtypes import BLOCK_BYTES, dtype_name
from tilekit.hardware.isa import family

_TAKE_A_PLATFORM = (
    *("GetSortTmpSize", "GetConcatTmpSize", "GetTopKMaxMinTmpSize", "TopKTilingFunc"),
    *("GetRoundMaxMinTmpSize", "GetBroadCastMaxMinTmpSize"),
)
_CONFIG_OF_HELPER = {"GetSinMaxMinTmpSize": "SinConfig", "GetCosMaxMinTmpSize": "CosConfig"}
_CHIP_OF_SOC = ("Ascend910A", "Ascend910B1", "Ascend310P3", "Ascend310B1", "Ascend950PR")
_MEMORY_OF_KIND = ("L0A", "L0B", "L0C", "L1", "L2", "UB", "GM")
_MEMORY_OF_KEY = {
    **{"ub_size": "UB", "l1_size": "L1", "l2_size": "L2", "bt_size": "BT", "memory_size": "GM"},
    **{"l0_a_size": "L0A", "l0_b_size": "L0B", "l0_c_size": "L0C"},
}


class Callbacks:
    """Serves one call of a tiling function, or one program.

    Attributes
    ----------
    platform : Chip, str or None
        The chip that is meant where none is named.
    attr_kinds : bytes
        A letter for the type of each attribute.
    solved : list
        Each matmul tiler that gave a tiling, with that tiling.
    """

    def __init__(self, platform: Any) -> None:
        self.platform = platform
        self.attr_kinds = b""
        self._tilers: list[Any] = []
        self.solved: list[tuple[Any, TCubeTiling]] = []

    def __call__(self, kind: str, name: str, arguments: list[Any]) -> bytes:
        services: dict[str, Callable[..., Any]] = {
            "platform": self._figure,
            "helper": self._helper,
            "new tiler": self._new,
            "tiler": self._tiler,
            "attributes": lambda _: (self.attr_kinds,),
            "chip": _known_chip,
            "constant": _narrowed,
        }
        try:
            result = services[kind](name, *arguments)
        except NothingToReserve as silence:
            warn(str(silence))
            result = None
        except TilekitError as error:
            raise TilekitError(f"{name}: {error}") from error
        parts = result if isinstance(result, tuple) else (result or 0,)
        data = b"".join(bytes(part) for part in parts if isinstance(part, TilingStruct | bytes))
        return wire.counted([part for part in parts if not isinstance(part, TilingStruct | bytes)]) + wire.block(data)

    def _described(self, soc: str, reserved: int = 0) -> PlatformAscendC:
        platform = PlatformAscendC(platform_or_default(soc or self.platform))
        if reserved:
            platform.ReserveLocalMemory(reserved)
        return platform

    def _figure(self, name: str, soc: str, arguments: list[Any]) -> Any:
        platform = self._described(soc)
        if name == "GetPlatformRes":
            return (_platform_file_value(platform, arguments[1]).encode(),)
        if name == "GetLocalMemSize":  # unlike GetCoreMemSize, this reads the platform file as it stands
            return platform.chip.memory[_MEMORY_OF_KIND[arguments[0]]] if arguments[0] in range(7) else 0
        return getattr(platform, name)(*arguments)

    def _helper(self, name: str, *given: Any) -> Any:
        if name not in ascendc.__all__:
            raise TilekitError("tilekit does not know this helper's figures. Put its result in the source instead.")
        function, arguments = getattr(ascendc, name), list(given)
        if name in _TAKE_A_PLATFORM:
            return function(self._described(*arguments[0]), *arguments[1:])
        if name == "IsBasicBlockInSoftMax":
            return function(SoftMaxTiling.from_bytes(bytes.fromhex(arguments[0])), arguments[1])
        if name == "GetSortMaxMinTmpSize":
            algorithm, descend, source, result = arguments[4]
            arguments[4] = SortConfig(
                type=enums.SortType[algorithm], isDescend=descend, hasSrcIndex=source, hasDstIndex=result
            )
        if name in _CONFIG_OF_HELPER and len(arguments) == 4:
            arguments[0] = getattr(ascendc, _CONFIG_OF_HELPER[name])(arguments[0])
        if name == "SoftMaxFlashV2TilingFunc":
            arguments.insert(4, None)  # the struct
        return function(*arguments, chip=self.platform if isinstance(self.platform, Chip | str) else None)

    def _new(self, name: str, platform: list[Any] | None) -> int:
        if platform is None:
            tiler = getattr(ascendc, name)(self._described(""))
        elif isinstance(platform[0], str):
            tiler = getattr(ascendc, name)(self._described(*platform))
        else:
            tiler = getattr(ascendc, name)(_of_sizes(*platform))
        self._tilers.append(tiler)
        return len(self._tilers) - 1

    def _tiler(self, name: str, number: int, arguments: list[Any]) -> Any:
        if number >= len(self._tilers):
            raise TilekitError("This tiler was made in an earlier call. Make a new one for each problem.")
        tiler = self._tilers[number]
        if name != "GetTiling":
            return getattr(tiler, name)(*(_member(*each) if isinstance(each, list) else each for each in arguments))
        tiling = TCubeTiling()
        if status := tiler.GetTiling(tiling):
            return status
        self.solved.append((tiler, tiling))
        return status, tiling


def _known_chip(_: str, soc: str) -> tuple[bytes]:
    """The name again if it is a chip's; else nothing, and a warning."""
    try:
        PlatformAscendC(soc)
    except TilekitError as error:
        warn(f"The context will have no platform. {error}")
        return (b"",)
    return (soc.encode(),)


def _narrowed(_: str, dtype: int, digits: str) -> tuple[bytes]:
    floats = np.frombuffer(bytes.fromhex(digits), np.float32)
    return (constant_values(floats, dtype_name(enums.data_type(dtype)), floats.size).tobytes(),)


def _member(kind: str, declaration: str, value: int) -> enum.IntEnum | str:
    """A C++ enum's member: Python's own where there is one, else its name."""
    if hasattr(enums, kind):
        return enums.member(getattr(enums, kind), value)
    return declaration.split(", ")[value] if value in range(declaration.count(",") + 1) else str(value)


def _of_sizes(soc: int, l1: int, l0c: int, ub: int, l0a: int, l0b: int) -> PlatformAscendC:
    """The platform that reports the sizes of a ``matmul_tiling::PlatformInfo``."""
    chip = PlatformAscendC(_CHIP_OF_SOC[soc] if soc in range(len(_CHIP_OF_SOC)) else "Ascend910B1").chip
    l1, ub = l1 + family(chip.arch)["l1_reserve"], ub + chip.ub_reserves[0]
    return PlatformAscendC(chip.replace(l1=l1, l0c=l0c, ub=ub, l0a=l0a, l0b=l0b))


def _platform_file_value(platform: PlatformAscendC, key: str) -> str:
    chip = platform.chip
    values = {
        **{name: chip.memory[memory] for name, memory in _MEMORY_OF_KEY.items()},
        "ub_size": chip.memory["UB"] - family(chip.arch)["ub_beyond_platform_file"],
        **dict.fromkeys(("cube_m_size", "cube_n_size", "cube_k_size"), FRACTAL),
        **dict.fromkeys(("ai_core_cnt", "cube_core_cnt"), chip.cube_cores),
        "vector_core_cnt": chip.vector_cores,
        "ubblock_size": BLOCK_BYTES,
        "cube_freq": round(chip.clock_mhz),
        "SoC_version": chip.name,
        "Short_SoC_version": platform.GetSocVersion().name.replace("ASCEND", "Ascend"),
        "NpuArch": chip.arch,
    }
    return str(values.get(key, ""))
