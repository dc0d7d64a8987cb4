"""Search, time and execute operator tilings for Huawei Ascend AI Cores."""

from tilekit import ops
from tilekit._version import __version__
from tilekit.api import check, execute, explore, fit, load, simulate, solve, timeline
from tilekit.errors import TilekitError
from tilekit.hardware.catalog import chip
from tilekit.hardware.chip import Chip
from tilekit.kernel.buffer import Buffer, Param
from tilekit.kernel.builder import Builder
from tilekit.kernel.op import Op
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report
from tilekit.solvers.search import SearchSpace

__all__ = [
    "Buffer",
    "Builder",
    "Chip",
    "Op",
    "Param",
    "Plan",
    "Report",
    "SearchSpace",
    "TilekitError",
    "__version__",
    "check",
    "chip",
    "execute",
    "explore",
    "fit",
    "load",
    "ops",
    "simulate",
    "solve",
    "timeline",
]
