"""Many cases at once, as a Dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit._version import __version__
from tilekit.ascendc.commissioning.bench import CAPACITY, Bench
from tilekit.ascendc.commissioning.case import Case, with_dtypes
from tilekit.ascendc.commissioning.checks import Check
from tilekit.ascendc.native.library import TIMEOUT_SECONDS
from tilekit.ascendc.registry import TilingFunc
from tilekit.errors import TilekitError
from tilekit.hardware.catalog import ChipLike

if TYPE_CHECKING:
    import xarray as xr

MAX_CASES = 1_000_000
_PRINTED_CHARACTERS = 2000
_COLUMNS = ("ok", "problem", "block_dim", "tiling_key", "workspace_bytes", "executed", "printed")


def commission(
    func: TilingFunc,
    chip: ChipLike,
    cases: Iterable[Case],
    check: Check | Sequence[Check] = (),
    *,
    capacity: int = CAPACITY,
    timeout: float = TIMEOUT_SECONDS,
) -> xr.Dataset:
    """Run a Python or C++ tiling function over cases, and say what is wrong with each result.

    It flags a failed status, a crash, an endless loop, a block count outside 1 to 65,535, data beyond the capacity,
    an illegal ``TCubeTiling``, and tensors that the ``OpDef`` does not admit.

    Parameters
    ----------
    func : callable
        A function of a `TilingContext`, such as one from `OpTilingRegistry.GetTilingFunc`.
    chip : str or Chip
    cases : iterable of Case
    check : callable or list of callables, optional
        Each takes the `Outcome` of a call that succeeded. It returns None or True to pass; False or a text to fail;
        a list of buffers, which must fit; or a plan, which must execute correctly. An exception fails the case.
    capacity : int
        Bytes of room for the tiling data.
    timeout : float
        Seconds allowed for one call of the function, apart from tilekit's own searches. A check gets at least 60.

    Returns
    -------
    xarray.Dataset
        Over ``case``: ``ok``, ``problem``, ``block_dim``, ``tiling_key``, ``workspace_bytes``, ``executed``,
        ``printed`` and each tiling field, which is NaN where a case did not save it. ``label`` describes the cases.

    Examples
    --------
    >>> from tilekit.ascendc import Case, commission
    >>> def one_block_per_256(context):
    ...     return context.SetBlockDim(context.GetInputTensor(0).GetShapeSize() // 256)
    >>> found = commission(one_block_per_256, "910B1", [Case([((n,), "float16")]) for n in (100, 4096)])
    >>> found.ok.values.tolist(), found.block_dim.values.tolist()
    ([False, True], [0, 16])
    """
    import xarray as xr

    bench = Bench(func, chip, check, capacity, timeout)
    labels, rows, fields = [], [], []
    for case in _listed(cases, bench):
        outcome = bench.run(case)
        labels.append(str(case))
        rows.append([getattr(outcome, name) for name in _COLUMNS[:-1]] + [outcome.printed[-_PRINTED_CHARACTERS:]])
        fields.append(outcome.fields)
    variables: dict[str, Any] = {name: ("case", _column(values)) for name, values in zip(_COLUMNS, zip(*rows))}
    for name in dict.fromkeys(name for saved in fields for name in saved):
        key = f"tiling.{name}" if name in (*_COLUMNS, "case", "label") else name
        column = _column([saved.get(name) for saved in fields])
        variables[key] = ("case", f"{key}.index")[: column.ndim], column
    coords = {"case": np.arange(len(rows)), "label": ("case", np.array(labels, object))}
    attrs = {"op_type": bench.op_type, "chip": bench.chip.name, "capacity_bytes": capacity, "tilekit": __version__}
    found = xr.Dataset(variables, coords, attrs)
    found["workspace_bytes"].attrs["units"] = "B"
    return found


def _listed(cases: Any, bench: Bench) -> list[Case]:
    listed: list[Case] = []
    for case in cases if isinstance(cases, Iterable) else [cases]:
        if not isinstance(case, Case):
            raise TilekitError(f"Each case is a Case(inputs=[(shape, dtype), ...]), not {case!r:.60}.")
        listed += with_dtypes(case, bench.definition)
        if len(listed) > MAX_CASES:
            raise TilekitError(f"There are over {MAX_CASES:,} cases. Run them in parts, or use find_failure.")
    if not listed:
        raise TilekitError("There are no cases, so nothing would be checked. Give at least one Case.")
    return listed


def _column(values: Sequence[Any]) -> np.ndarray:
    """The values in a dtype that loses none of them, with NaN for None."""
    if any(isinstance(value, list) for value in values):
        rows = [value if isinstance(value, list) else [value] for value in values]
        width = max(map(len, rows))
        return _column([each for row in rows for each in row + [None] * (width - len(row))]).reshape(len(rows), width)
    kinds = set(map(type, values))
    if kinds in ({bool}, {str}):
        return np.array(values, bool if bool in kinds else object)
    integers = [value for value in values if isinstance(value, int)]
    low, high = min(integers, default=0), max(integers, default=0)
    if len(integers) == len(values) and (high < 2**63 or (low >= 0 and high < 2**64)):
        return np.array(values, np.int64 if high < 2**63 else np.uint64)
    return np.array(
        [np.nan if value is None else value for value in values], float if max(high, -low) <= 2**53 else object
    )
