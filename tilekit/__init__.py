"""Search, time and execute operator tilings for Huawei Ascend AI Cores."""

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.hardware.catalog import chip

__all__ = ["TilekitError", "__version__", "chip"]
