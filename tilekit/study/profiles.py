"""Profiler exports (msprof's op_summary, PyTorch's kernel_details), restated as tables of timed kernels."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilekit.errors import TilekitError, unknown
from tilekit.lowering.op import Op
from tilekit.study.columns import PIPE_TIMES, is_blank, shapes_in, squashed, with_times_in_us
from tilekit.study.tables import column_name
from tilekit.study.vendor_calls import Call, operands
from tilekit.study.vendor_ops import restated

if TYPE_CHECKING:
    import pandas as pd

GivenOps = Mapping[str, Op | Mapping[str, Any]]
_SPELLINGS = {
    "type": "op_type",
    "name": "op_name",
    "core": "accelerator_core task_type",
    "block_dim": "block_num",
    "hf32": "hf32_eligible",
    "clock_mhz": "current_freq",
    "l2_state": "context",
    "count": "repeats",
    **{f"{side}_{part}": "" for side in ("input", "output") for part in ("shapes", "formats")},
    **{f"{side}_dtypes": f"{side}_data_types" for side in ("input", "output")},
}
_STANDARD = {squashed(other): name for name, others in _SPELLINGS.items() for other in (name, *others.split())}
_CARRIED = ("id", "source", "grade", "soc", "clock_mhz", "l2_state", "block_dim")
_CALL = (
    "core",
    "hf32",
    *(f"{side}_{part}" for side in ("input", "output") for part in ("shapes", "dtypes", "formats")),
)
_AI_CORES = ("aicore", "aivectorcore", "mixaic", "mixaiv", "aiv", "aic")
_NO_OP = ("", "total", "grand total", "合计", "总计")  # a remark or a sum
OFF_CORE = "It does not run on the AI Cores"


def is_profile(header: Sequence[str]) -> bool:
    names = set(map(squashed, header))
    has_time = any(re.match("(task)?duration", name) for name in names)
    return has_time and "op" not in names and not names.isdisjoint(("type", "optype"))


def kernels_in(profile: pd.DataFrame, origin: str, given: GivenOps) -> pd.DataFrame:
    """One row for each distinct call, with its median time. One that cannot be modelled has a ``skipped`` reason."""
    import pandas as pd

    table = _launches(profile, origin)
    names = table.get("name", table["type"])
    if stray := [name for name in given if name not in {*names, *table["type"]}]:
        raise unknown(f"kernel of {origin}", stray[0], table["type"].unique())
    table["kernel"] = names.where(names.isin(list(given)), table["type"])
    if not given and not ("input_shapes" in table and table["input_shapes"].str.contains(r"\d").any()):
        raise TilekitError(_without_shapes(table, origin))
    keys = [name for name in ("kernel", "type", *_CARRIED, *_CALL) if name in table]
    rows = []
    for call, launches in table.groupby(keys, sort=False):
        cells = dict(zip(keys, call))
        row = {"kernel": cells["kernel"], "op": cells["type"]} | _times(launches)
        row |= {name: cells[name] for name in _CARRIED if name in cells}
        row["l2_state"] = row.get("l2_state") or "in_model"
        try:
            row |= _problem(cells, given.get(cells["kernel"], {}))
        except TilekitError as error:
            row |= {"skipped": str(error), "shapes": cells.get("input_shapes", "").strip('"')}
        rows.append(row)
    return pd.DataFrame(rows, dtype=object).fillna("")


def _launches(profile: pd.DataFrame, origin: str) -> pd.DataFrame:
    """The rows that name an op, under one spelling of each column, with their times as numbers."""
    import pandas as pd

    table = profile.rename(columns=lambda name: _STANDARD.get(squashed(str(name)), column_name(name)))
    if table.columns.has_duplicates:
        raise TilekitError(f"{origin} gives {table.columns[table.columns.duplicated()][0]} twice. Remove one column.")
    table = table[~table["type"].str.lower().isin(_NO_OP)]
    if table.empty:
        raise TilekitError(f"The profile {origin} names no op in its Type column. Export it again.")
    wanted = re.compile(r"(task_)?duration.*|(ai[cv]_)?(mac|cube|vec|mte\d|fixpipe|scalar)_(time_)?us")
    kept = [name for name in table if name in (*_SPELLINGS, *_CARRIED) or wanted.fullmatch(name)]
    table = with_times_in_us(table[kept].copy(), origin)
    times = pd.to_numeric(table["duration_us"], errors="coerce")
    if unreadable := [cell for cell in table["duration_us"][times.isna()] if not is_blank(cell)]:
        raise TilekitError(f"The profile {origin} has the duration {unreadable[0]!r:.40}. Write it like 1234.5.")
    spelling = table["type"].groupby(table["type"].map(column_name)).transform("first")
    counts = pd.to_numeric(table["count"], errors="coerce").fillna(1) if "count" in table else 1
    return table.assign(type=spelling, duration_us=times, count=counts, **pipe_times(table))


def pipe_times(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Each pipe's busy time. Both kinds of core have some pipes, and the busier kind speaks for those."""
    import pandas as pd

    found = {}
    for pipe in PIPE_TIMES:
        spelled = re.compile(rf"(ai[cv]_)?{pipe.removesuffix('_us').replace('mac', '(mac|cube)')}_(time_)?us")
        if columns := [name for name in table if spelled.fullmatch(name)]:
            found[pipe] = table[columns].apply(pd.to_numeric, errors="coerce").max(axis="columns")
    return found


def _times(launches: pd.DataFrame) -> dict[str, Any]:
    medians = {name: launches[name].dropna() for name in ("duration_us", *PIPE_TIMES) if name in launches}
    row = {name: repr(float(times.median())) for name, times in medians.items() if len(times)}
    total = (launches["duration_us"] * launches["count"]).sum()
    return row | {"count": str(int(launches["count"].sum())), "total_us": repr(float(total))}


def _without_shapes(table: pd.DataFrame, origin: str) -> str:
    if "input_shapes" not in table and "clock_mhz" in table and "name" in table:
        return (
            f"{origin} comes from msprof op, which records no shapes. Say what the kernel computes, with its shape: "
            f'ops={{{table["name"].iloc[0]!r}: tk.ops.matmul(1024, 1024, 1024, "fp16")}}.'
        )
    return (
        f"The profile {origin} records no shapes or types. Profile again at a higher level: "
        "profiler_level=ProfilerLevel.Level1 in torch_npu, or --task-time=l1 in msprof."
    )


def _problem(cells: Mapping[str, str], given: Op | Mapping[str, Any]) -> dict[str, Any]:
    core = cells.get("core", "")
    if not is_blank(core) and squashed(core).removeprefix("kernel") not in _AI_CORES:
        raise TilekitError(f"{OFF_CORE} but as {core:.40}, so it has no tiling.")
    if cells["type"].lower().startswith(("hcom", "hccl")):
        raise TilekitError(f"{OFF_CORE} but as communication, so it has no tiling.")
    if isinstance(given, Op):
        return {"op": given.name.partition("(")[0], "given_op": given}
    if is_blank(cells.get("input_shapes", "")):
        raise TilekitError("Its shapes are not recorded.")
    inputs, outputs = (
        operands(
            [] if is_blank(cell := cells.get(f"{side}_shapes", "")) else shapes_in(cell, f"{side.title()} Shapes"),
            cells.get(f"{side}_dtypes", ""),
            cells.get(f"{side}_formats", ""),
        )
        for side in ("input", "output")
    )
    uses_hf32 = cells.get("hf32", "").lower() in ("yes", "true", "1")
    found = restated(Call(cells["type"], inputs, outputs, uses_hf32, dict(given)))
    return {"op": found.op, "dtype": found.dtype, "args": json.dumps(found.args, default=int), "assumed": found.note}
