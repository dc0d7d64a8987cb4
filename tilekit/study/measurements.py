"""Tables of timed kernels, and the problem that each row poses to the solver."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import ItemsView, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilekit.cost.footprints import overflow
from tilekit.errors import TilekitError, unknown
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.expr import value
from tilekit.lowering.op import Op, kernels
from tilekit.model.plan import ModelPlan
from tilekit.sim.plan import Plan
from tilekit.sim.setting import Setting, setting_for
from tilekit.solvers.solve import solve
from tilekit.study import columns, profile_files, profiles
from tilekit.study.columns import Cells, is_blank, positive, squashed
from tilekit.study.profiles import GivenOps
from tilekit.study.row_ops import LIBRARY_MATMULS, argument_names, op_of
from tilekit.study.row_tilings import launched_cores, library_pins, pins_of, unpack_tiling
from tilekit.study.tables import Header, read_tables

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Case", "case_of", "is_tiled", "positive", "read_measurements"]
Row = Mapping[str, Any]
_L2_STATES = ("cold", "warm", "in_model")
_WEIGHTS = ("b", "b_scale", "bias", "weight", "table", "cache")
_UNSET = {"0", "0.0", "false", "no", "nd"}
_RESULTS = ("predicted_us", "low_us", "high_us", "roofline_us", "error", "bottleneck", "reason", "evidence", "chip")


class Case(NamedTuple):
    """What to solve for one row: the published keys are pinned, and the rest are searched."""

    op: Op
    setting: Setting
    fix: dict[str, Any]
    note: str = ""  # what was assumed, or could be said only roughly
    ignored: tuple[str, ...] = ()  # the columns that were taken for labels

    def plan(self) -> Plan:
        return solve(self.op, self.setting, self.fix)

    def with_timing(self, timing: Mapping[str, float]) -> Case:
        chip = self.setting.chip
        changed = dataclasses.replace(chip, timing=type(chip.timing)(chip.timing | dict(timing)))
        return self._replace(setting=dataclasses.replace(self.setting, chip=changed))


def _lists_ops(header: Sequence[object]) -> bool:
    return {"op", "dtype"} <= set(map(columns.standard_name, header))


_HEADER = Header(
    lambda names: _lists_ops(names) or profiles.is_profile(names),
    "the columns op and dtype, or a profiler's Type and Duration(us)",
)


def read_measurements(source: Any, ops: GivenOps | None = None) -> pd.DataFrame:
    """A table of text from a file, a DataFrame, a result of `validate`, a (plan, time) pair, or a list of these.

    `ops` says, by a kernel's name or type, what a profile does not record about it.
    """
    import pandas as pd

    ops = {} if ops is None else ops
    if not (isinstance(ops, Mapping) and all(isinstance(each, Op | Mapping) for each in ops.values())):
        raise TilekitError(f"ops maps a kernel's name to an op or to a dict of arguments, and is not {ops!r:.60}.")
    if isinstance(source, list | tuple) and len(source) == 2 and isinstance(source[0], Plan | ModelPlan):
        plan, measured_us = source
        if getattr(measured_us, "size", None) == 1:  # as from an array or a Dataset
            measured_us = measured_us.item()
        name = plan.op.name.partition("(")[0] if isinstance(plan, Plan) else "model"
        return pd.DataFrame([{"op": name, "duration_us": str(measured_us), "plan": plan}], dtype=object)
    if isinstance(source, list | tuple | Iterator | ItemsView) and (parts := list(source)):
        if all(type(each) is dict for each in parts):
            return read_measurements(pd.DataFrame(parts, dtype=object), ops)
        return pd.concat([read_measurements(each, ops) for each in parts], ignore_index=True).fillna("")
    if isinstance(source, str | os.PathLike):
        tables = [_standard(each, str(source), ops) for each in _tables_in(Path(source)) if not each.empty]
        if not tables:
            raise TilekitError(f"{source} has a header and no rows. Give a table with a row for each kernel.")
        return pd.concat(tables, ignore_index=True).fillna("")
    if hasattr(source, "data_vars") and "measured_us" in source:
        source = source.drop_dims("pipe", errors="ignore").drop_vars(_RESULTS, errors="ignore")
        source = source.to_dataframe().reset_index()
    if not isinstance(source, pd.DataFrame):
        raise TilekitError(
            f"Measurements are a file, a DataFrame, a (plan, measured_us) pair or a list of these, not {source!r:.60}."
        )
    table = source.reset_index(drop=not any(name and name not in source for name in source.index.names))
    if not _HEADER.matches(list(map(str, table.columns))):
        raise TilekitError(f"The measurements need {_HEADER.needs}. They have {', '.join(map(str, table)):.200}.")
    return _standard(_as_text(table), "The table", ops)


def _tables_in(path: Path) -> list[pd.DataFrame]:
    if path.suffix.lower() in profile_files.DATABASE_SUFFIXES:
        return [_as_text(profile_files.database_launches(path))]
    path = profile_files.single_op_file(path)
    tables = read_tables(path, _HEADER, "table of measurements")
    if "currentfreq" in map(squashed, tables[0]) and "l2state" not in map(squashed, tables[0]):
        return [profile_files.with_pipe_times(tables[0], path)]
    return tables


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), "").map(lambda cell: str(cell).strip()).astype(object)


def _standard(table: pd.DataFrame, about: str, ops: GivenOps) -> pd.DataFrame:
    if profiles.is_profile(list(map(str, table.columns))):
        return profiles.kernels_in(table, about, ops)
    return columns.with_standard_columns(table, about)


def is_tiled(row: Row) -> bool:
    """Whether the row is of a kernel with a tiling of its own, and not of one of the vendor's library ops."""
    return all(is_blank(row.get(name, "")) for name in ("shapes", "args"))


def case_of(row: Row, chip: Chip | None = None) -> Case:
    """The problem that a row describes. `chip` serves rows that name none, and lends its timing to its family."""
    if isinstance(plan := row.get("plan"), Plan):
        return Case(plan.op, dataclasses.replace(plan._setting, chip=_as_given(plan.chip, chip)), dict(plan.tiling))
    if isinstance(plan, ModelPlan):
        raise TilekitError("It is the time of a whole model, and not of one kernel.")
    cells = Cells(row)
    if "skipped" in cells:
        raise TilekitError(cells.raw("skipped"))
    unpack_tiling(cells)
    if isinstance(op := row.get("given_op"), Op):
        cells.skip("given_op", "op")
    else:
        op = op_of(cells)
    on = _chip(cells, chip)
    fix = pins_of(cells, op, on)
    from_library = not is_tiled(row) and set(fix) <= {"cores"}
    if from_library or squashed(cells.text("op")) in LIBRARY_MATMULS:
        fix = library_pins(op, on) | fix
    fix = launched_cores(cells, op, on) | fix
    state = cells.text("l2_state", "cold")
    if state not in _L2_STATES:
        raise unknown("l2_state", state, _L2_STATES)
    budget = None if from_library else {"UB": "physical"}  # a kernel that ran did fit
    setting = setting_for(on, budget, _in_model(op, on) if state == "in_model" else state)
    note = " ".join([cells.raw("assumed", ""), *cells.notes]).strip()
    return Case(op, setting, fix, note, _labels_among_unread(cells, op, on))


def _labels_among_unread(cells: Cells, op: Op, chip: Chip) -> tuple[str, ...]:
    """The columns that nothing has read. Any that could change the answer is refused."""
    cells.skip("kernel", "group")
    keys = list(dict.fromkeys(name for kernel in kernels(op, chip) for name in kernel.keys))
    settings = (*keys, *argument_names(), "schedule", "unit_flag", "family", "l2_state", "variant", "soc")
    unread = [name for name, text in cells.unread().items() if not _changes_nothing(cells, name, text.lower())]
    for name in unread:
        if columns.could_matter(name, settings):
            raise TilekitError(
                f"The column {name} is no argument or tiling key of {op}, whose keys are {', '.join(keys)}. "
                f"Correct it or empty it, or call it note_{name} if it is only a label."
            )
    return tuple(unread)


def _changes_nothing(cells: Cells, name: str, text: str) -> bool:
    """As when one table holds several kinds of op, and fills the columns of the others with their defaults."""
    if name == "out_dtype":
        return dtype_name(text) == dtype_name(cells.text("dtype"))
    if name in ("batch", "l2_split"):
        return cells.number(name) == 1
    return text in _UNSET and name in ("l2_bypass", "unit_flag", *argument_names()) and name != "axis"


def _in_model(op: Op, chip: Chip) -> dict[str, float]:
    """An earlier kernel may have left an activation in L2, so half of what fits counts as there. Weights do not.

    It fits if it outlasts this kernel's bytes, those of the kernel that made it, and those of one between.
    """
    kernel = kernels(op, chip)[0]
    tensors, figures = kernel.tensors.values(), setting_for(chip).values(kernel)
    share = 0.5 * (1 - value(overflow(3 * sum(each.bytes for each in tensors if each.role != "workspace")), figures))
    return {each.name: share for each in tensors if each.role == "input" and each.name not in _WEIGHTS}


def _chip(cells: Cells, given: Chip | None) -> Chip:
    if given is None and "soc" not in cells:
        raise TilekitError("The row names no chip. Add a column soc, or pass chip=.")
    soc = cells.raw("soc", given.name if given else None)
    found = given if given is not None and soc == given.name else _as_given(catalog.named(soc), given)
    if "clock_mhz" not in cells:
        return found
    return dataclasses.replace(found, clock_mhz=positive({"clock_mhz": cells.text("clock_mhz")}, "clock_mhz"))


def _as_given(named: Chip, given: Chip | None) -> Chip:
    """A calibrated or edited chip stands for the one that it was made from, and lends its timing to its family."""
    if given is None or given.arch != named.arch:
        return named
    if given.name.startswith(f"{named.name}["):
        return given
    return dataclasses.replace(named, timing=given.timing, sources=given.sources)
