"""What a tiling function may ask about the chip."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from tilekit.ascendc.enums import CoreMemType, NpuArch, SocVersion, member
from tilekit.ascendc.logs import UINT32_MAX, warn
from tilekit.errors import TilekitError, whole
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.hardware.isa import family
from tilekit.kernel.expr import ceildiv

MIB = 2**20
_SOC_OF_ARCH = {1001: "910", 2002: "310P", 2201: "910B", 3002: "310B", 3510: "950"}
_MEMORY_OF_KIND = {"L0_A": "L0A", "L0_B": "L0B", "L0_C": "L0C", "HBM": "GM"}
_FIXPIPE_BUFFER = {2201: 2048, 3510: 4096}  # fb0_size in the platform files
_L2_RATE = {1001: 110, 2002: 114, 2201: 110, 3002: 256, 3510: 100}  # l2_rate there
_DDR_RATE = {1001: 32, 2002: 17, 2201: 32, 3002: 17, 3510: 31}  # ddr_rate, which two parts have of their own
_DDR_RATE_OF_PART = {"310B4": 8, "950DT": 80}
_running_chip: contextvars.ContextVar[Chip | None] = contextvars.ContextVar("running_chip", default=None)


class PlatformAscendC:
    """The chip, as the vendor's host library reports it.

    Parameters
    ----------
    platform : str, Chip or platform info
        A chip's name, a chip, or what ``context.GetPlatformInfo()`` returned.

    Attributes
    ----------
    chip : Chip

    Examples
    --------
    >>> from tilekit.ascendc import CoreMemType, PlatformAscendC
    >>> platform = PlatformAscendC("Ascend910B1")
    >>> platform.GetCoreNumAiv(), platform.GetCoreMemSize(CoreMemType.UB)
    (48, 196352)
    """

    def __init__(self, platform: PlatformLike) -> None:
        if platform is None:
            raise TilekitError(
                "The platform info is null, on which the vendor's library aborts. "
                "Build the context with AddPlatformInfo and a known chip, such as 'Ascend910B1'."
            )
        self.chip: Chip = platform.chip if isinstance(platform, PlatformAscendC) else catalog.chip(platform)
        self._reserved: int = platform._reserved if isinstance(platform, PlatformAscendC) else 0

    def GetSocVersion(self) -> SocVersion:
        """The chip's family."""
        return SocVersion[f"ASCEND{_SOC_OF_ARCH[self.chip.arch]}"]

    def GetCurNpuArch(self) -> NpuArch:
        """The chip's architecture."""
        return NpuArch(self.chip.arch)

    def GetCoreNum(self) -> int:
        """Vector cores where cube and vector are separate, else whole cores."""
        return self.GetCoreNumAiv()

    def GetCoreNumAic(self) -> int:
        """Cores with a cube unit."""
        return self.chip.cube_cores

    def GetCoreNumAiv(self) -> int:
        """Cores with a vector unit, leaving out the 310P's vector-only ones."""
        return self.chip.vector_cores if self.chip.split else self.chip.cube_cores

    def GetCoreNumVector(self) -> int:
        """The 310P's vector-only cores."""
        return 0 if self.chip.split else self.chip.vector_cores

    def GetCoreMemSize(self, kind: CoreMemType | str) -> int:
        """Bytes of one memory. On the 910B family, UB and L1 are reported 256 bytes short."""
        name = member(CoreMemType, {"L0A": "L0_A", "L0B": "L0_B", "L0C": "L0_C"}.get(str(kind), kind)).name
        if name == "FB":
            return _FIXPIPE_BUFFER.get(self.chip.arch, 0)
        hidden = {"UB": self.chip.ub_reserves[0], "L1": family(self.chip.arch)["l1_reserve"]}.get(name, 0)
        return max(self.chip.memory[_MEMORY_OF_KIND.get(name, name)] - hidden - self._reserved * (name == "UB"), 0)

    def GetCoreMemBw(self, kind: CoreMemType | str) -> int:
        """The platform file's figure for L2 or HBM, in bytes per cycle. It does not follow the chip's real rate."""
        name = member(CoreMemType, kind).name
        if name not in ("L2", "HBM"):
            raise TilekitError(f"GetCoreMemBw leaves its output untouched for {name}. Ask for L2 or HBM.")
        if name == "L2":
            return _L2_RATE[self.chip.arch]
        own = (rate for part, rate in _DDR_RATE_OF_PART.items() if part in self.chip.name)
        return next(own, _DDR_RATE[self.chip.arch])

    def ReserveLocalMemory(self, size: int) -> None:
        """Take 8, 16 or 32 KiB, given in bytes, off later UB answers. A second call replaces the first."""
        if size not in (8192, 16384, 32768):
            raise TilekitError(f"ReserveLocalMemory takes 8192, 16384 or 32768 bytes, not {size!r:.60}.")
        self._reserved = int(size)

    def GetLibApiWorkSpaceSize(self) -> int:
        """The GM workspace that the vendor's kernel library needs."""
        return 16 * MIB if self.chip.arch in (2201, 3510) else 2 * MIB

    def GetResCubeGroupWorkSpaceSize(self) -> int:
        """The workspace of a cube group. Only the 910B family has one."""
        return self._only_on(2201, "GetResCubeGroupWorkSpaceSize", MIB, UINT32_MAX)

    def GetResGroupBarrierWorkSpaceSize(self) -> int:
        """The workspace of a group barrier. Only the 910B family has one."""
        return self._only_on(2201, "GetResGroupBarrierWorkSpaceSize", MIB, UINT32_MAX)

    def GetVecRegLen(self) -> int:
        """Bytes in a vector register. Only the 950 family has them."""
        return self._only_on(3510, "GetVecRegLen", 256, 0)

    def CalcTschNumBlocks(self, sliceNum: int, aicCoreNum: int, aivCoreNum: int) -> int:
        """The block count for a kernel that gives `sliceNum` slices to vector cores paired with cube cores."""
        slices, cube, vector = (whole("A count", n, 0, UINT32_MAX) for n in (sliceNum, aicCoreNum, aivCoreNum))
        if cube == 0 or cube > vector:
            return slices
        blocks = ceildiv(slices, vector // cube)
        if vector // cube == 2 and blocks > cube:
            warn(f"{slices} slices need {blocks} blocks, and there are {cube} cube cores. Use at most {2 * cube}.")
            return 0
        return blocks

    CalcTschBlockDim = CalcTschNumBlocks

    def _only_on(self, arch: int, what: str, answer: int, error: int) -> int:
        if self.chip.arch == arch:
            return answer
        warn(f"{what} is defined only on architecture {arch}. On {self.chip.name} it gives the error value {error}.")
        return error

    def __repr__(self) -> str:
        return f"PlatformAscendC({self.chip.name!r})"


PlatformLike = PlatformAscendC | catalog.ChipLike


@contextlib.contextmanager
def running(context: Any) -> Iterator[None]:
    """While a tiling function runs, make its context's chip the default of every size function."""
    info = getattr(context, "platform", None)
    token = _running_chip.set(info if isinstance(info, Chip) else None)
    try:
        yield
    finally:
        _running_chip.reset(token)


def platform_or_default(given: PlatformLike | None, default: str = "Ascend910B1") -> PlatformAscendC:
    """The platform that was given, else that of the running tiling context, else `default`."""
    return PlatformAscendC(given if given is not None else _running_chip.get() or default)
