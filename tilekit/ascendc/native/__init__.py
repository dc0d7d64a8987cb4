"""C++ tiling functions: building them against tilekit's headers, and running them in a worker process."""

from tilekit.ascendc.native.library import load_library

__all__ = ["load_library"]
