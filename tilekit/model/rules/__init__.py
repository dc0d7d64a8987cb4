"""Which kernel stands for which nodes. Importing a module here registers its rules."""

from tilekit.model.rules import attention, chains, movement, products, rows, windows
from tilekit.model.rules.registry import steps

__all__ = ["attention", "chains", "movement", "products", "rows", "steps", "windows"]
