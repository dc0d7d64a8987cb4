"""Errors in a user's description or formula, told with the user's own line."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from tilekit.errors import TilekitError
from tilekit.hardware.isa import Unsupported

_LIBRARIES = ("tilekit", "numpy", "contextlib", "functools", "dataclasses")


@contextlib.contextmanager
def users_line() -> Iterator[None]:
    """Turn what a user's function raises into a refusal that names its line. Errors with no such line pass."""
    try:
        yield
    except Unsupported:
        raise
    except (ValueError, TypeError, AttributeError, IndexError, NotImplementedError) as error:
        own = [
            frame
            for frame, (running, _) in zip(
                traceback.extract_tb(error.__traceback__), traceback.walk_tb(error.__traceback__)
            )
            if running.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
        ]
        if not own or "\nAt line " in str(error):
            raise
        cause = error if isinstance(error, TilekitError) else f"A kernel cannot hold this: {error!s:.200}."
        place = f"At line {own[-1].lineno} of {Path(own[-1].filename).name}"
        raise TilekitError(f"{cause}\n{place}: {own[-1].line}" if own[-1].line else f"{cause}\n{place}.") from error
