"""Ready-made checks. They count in Python's integers, so they see what a 32-bit counter loses."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any

from tilekit.ascendc.commissioning.arithmetic import parsed
from tilekit.ascendc.commissioning.outcome import Outcome, tensor_of
from tilekit.ascendc.context import element_bits
from tilekit.errors import TilekitError, whole
from tilekit.kernel.expr import up

Check = Callable[[Outcome], Any]
Quantity = str | Callable[[Outcome], Any]
_WRAP = 2**32


def tiles_add_up(covered: Quantity, *, tensor: int = 0, pad_bytes: int = 1) -> Check:
    """A check that the kernel's tiles hold each element of a tensor once.

    Parameters
    ----------
    covered : str or callable
        How many elements the kernel's loops visit: a formula in the tiling fields and ``block_dim``, or a function
        of an `Outcome` that gives a number or the lengths of the tiles.
    tensor : int
        Which tensor, counting the inputs and then the outputs.
    pad_bytes : int
        Lets the tiles run past the end to a multiple of this size, such as 32.

    Examples
    --------
    >>> from tilekit.ascendc import Case, commission, tiles_add_up
    >>> def eight_blocks(context):
    ...     return context.SetBlockDim(8)
    >>> check = tiles_add_up("block_dim * (size / block_dim)")
    >>> print(commission(eight_blocks, "910B1", [Case([((100,), "float16")])], check=check).problem.item())
    The tiles cover 96 of 100 elements: 4 are left out.
    """
    count, pad_bytes = _quantity(covered), whole("pad_bytes", pad_bytes)
    tensor = whole("tensor", tensor, -(2**16), 2**16)

    def check(outcome: Outcome) -> str | None:
        given = count(outcome)
        lengths = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(length, numbers.Real) for length in lengths):
            raise TilekitError(f"tiles_add_up needs a number of elements or a list of them, not {given!r:.60}.")
        if min(lengths, default=0) < 0:
            return f"A tile has the negative length {min(lengths):,}."
        checked = tensor_of(outcome, tensor)
        size, bits, total = checked.GetShapeSize(), element_bits(checked.dtype), sum(map(int, lengths))
        if size <= total <= up(size * bits, 8 * pad_bytes) // bits:
            return None
        gap = abs(total - size)
        verdict = f"{gap:,} {'is' if gap == 1 else 'are'} {'left out' if total < size else 'past its end'}"
        step = _WRAP * 8 // max(bits, 8)  # the elements that a byte counter loses in one wrap
        near = up(pad_bytes * 8, bits) // bits
        wrapped = gap > near and min(gap % step, -gap % step) <= near
        return f"The tiles cover {total:,} of {size:,} elements: {verdict}.{' A 32-bit counter has wrapped.' * wrapped}"

    return check


def workspace_holds(needed: Quantity) -> Check:
    """A check that the workspace is as large as the kernel needs.

    Parameters
    ----------
    needed : str or callable
        The bytes: a formula in the tiling fields and ``block_dim``, or a function of an `Outcome`.

    Examples
    --------
    >>> from tilekit.ascendc import Case, commission, workspace_holds
    >>> def no_workspace(context):
    ...     return context.SetBlockDim(8)
    >>> check = workspace_holds("512 * block_dim")
    >>> print(commission(no_workspace, "910B1", [Case([((100,), "float16")])], check=check).problem.item())
    The workspace has 0 B, and 4,096 B are needed.
    """
    count = _quantity(needed)

    def check(outcome: Outcome) -> str | None:
        size, held = int(count(outcome)), outcome.workspace_bytes
        if held >= size:
            return None
        wrapped = " A 32-bit counter has wrapped." * ((size - held) % _WRAP == 0)
        return f"The workspace has {held:,} B, and {size:,} B are needed.{wrapped}"

    return check


def _quantity(given: Quantity) -> Callable[[Outcome], Any]:
    if callable(given):
        return given
    if not isinstance(given, str):
        raise TilekitError(f"Give a formula such as 'block_dim * tileLength' or a function, not {given!r:.60}.")
    formula = parsed(given)
    return lambda outcome: formula(outcome.__getitem__)
