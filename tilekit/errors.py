"""The one error type, and the checks that most refusals share."""

from __future__ import annotations

import difflib
import importlib
import numbers
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class TilekitError(ValueError):
    """A refusal. The message gives the cause, the numbers and what would work.

    Examples
    --------
    >>> import tilekit as tk
    >>> try:
    ...     tk.chip("910B9")
    ... except tk.TilekitError as error:
    ...     print(error)
    Unknown chip '910B9'. Did you mean ...
    """


def unknown(kind: str, name: object, known: Iterable[object]) -> TilekitError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = [str(each) for each in known]
    lowered = {each.lower(): each for each in names}
    near = difflib.get_close_matches(str(name)[:100].lower(), lowered, n=1, cutoff=0.45)
    hint = f" Did you mean {lowered[near[0]]!r}?" if near else ""
    return TilekitError(f"Unknown {kind} {name!r:.100}.{hint} Choose from: {', '.join(names) or 'none'}.")


def whole(name: str, value: Any, low: int = 1, high: int = 2**40) -> int:
    """`value` as an int, refused unless it is a whole number from `low` to `high`."""
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (number and low <= value <= high and value == int(value)):
        raise TilekitError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r:.60}.")
    return int(value)


def need(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TilekitError(
            f"This needs {module}, which comes with the '{extra}' extra of ascend-tilekit. "
            f'In a clone of tilekit, run: pip install ".[{extra}]"'
        ) from error
