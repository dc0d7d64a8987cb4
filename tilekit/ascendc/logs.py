"""What becomes of the vendor's log lines and of its 32-bit results."""

from __future__ import annotations

import contextvars
import inspect
import warnings
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError

UINT32_MAX = 2**32 - 1
watched: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("watched", default=None)


class AscendCWarning(UserWarning):
    """Something that the vendor's library only logs, or the cause of a -1, false or null result.

    Examples
    --------
    >>> import warnings
    >>> from tilekit import ascendc
    >>> with warnings.catch_warnings(record=True, action="always") as logged:
    ...     ascendc.PlatformAscendC("910B1").GetVecRegLen()
    0
    >>> logged[0].category is ascendc.AscendCWarning
    True
    """


def warn(message: str) -> None:
    """Warn at the first caller outside this package's own modules."""
    level, frame, here = 1, inspect.currentframe(), Path(__file__).parent
    while frame is not None and Path(frame.f_code.co_filename).parent in (here, here / "helpers"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, AscendCWarning, stacklevel=level)


def note(event: Any) -> None:
    """Tell a commissioning run of a struct that was saved, or of a tiler that gave a tiling."""
    if (events := watched.get()) is not None:
        events.append(event)


def uint32(what: str, value: int) -> int:
    """`value`, refused where the vendor's 32-bit arithmetic would silently wrap."""
    if value > UINT32_MAX:
        raise TilekitError(
            f"{what} is {value:,}, which does not fit 32 bits: the vendor's library wraps it to {value % 2**32:,}. "
            "Pass the shape of one tile in UB, not of the whole tensor."
        )
    return value
