"""Does a tiling function hold for every shape? See ``docs/commissioning.md``."""

from tilekit.ascendc.commissioning.case import Case
from tilekit.ascendc.commissioning.checks import tiles_add_up, workspace_holds
from tilekit.ascendc.commissioning.outcome import Outcome
from tilekit.ascendc.commissioning.search import find_failure
from tilekit.ascendc.commissioning.table import commission

__all__ = ["Case", "Outcome", "commission", "find_failure", "tiles_add_up", "workspace_holds"]
