"""Tables of timed kernels, and the problem that each row poses to the solver."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tilekit import ops
from tilekit.cost.sharing import overflow
from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware import catalog
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.expr import value
from tilekit.lowering.op import Op, kernels
from tilekit.ops.pointwise import gelu_formula, scalar_add
from tilekit.sim.plan import Plan
from tilekit.sim.setting import Setting, setting_for
from tilekit.solvers.solve import solve
from tilekit.study import profiles
from tilekit.study.tables import column_name, read_table, with_plain_numbers

if TYPE_CHECKING:
    import pandas as pd

_MATMUL_KEYS = (
    *("single_m", "single_n", "base_m", "base_n", "base_k", "step_ka", "step_kb", "depth_a1", "depth_b1"),
    *("l2_split", "unit_flag", "const_tiling"),
)
# All that a prediction may depend on. No label and no measured figure is among them.
READABLE = (
    *("soc", "clock_mhz", "op", "kernel", "dtype", "out_dtype", "shapes", "batch", "m", "n", "k", "axis"),
    *("trans_a", "trans_b", "b_layout", "l2_state", "cores", "block_dim", "schedule", *_MATMUL_KEYS),
    *("l0_buffers", "tile_len", "ub_buffers", "l2_bypass", "bias", "skipped"),
)
_NUMBERS = ("clock_mhz", "batch", "m", "n", "k", "tile_len", *_MATMUL_KEYS)
_BLANK = ("n/a", "na", "nan", "null", "none", "-")
_ROW_OPS = ("softmax", "log_softmax", "rms_norm", "sort", "topk")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
_UNARY = ("abs", "negative", "relu", "exp", "log", "sqrt", "rsqrt", "reciprocal", "tanh", "sigmoid", "silu")
_OPS = ("matmul", "matmul_gelu", "add_scalar", "gelu", *_ROW_OPS, *_BINARY, *_UNARY)


class Case(NamedTuple):
    """What to solve for one row: the published keys are pinned, and the rest are searched."""

    op: Op
    setting: Setting
    fix: dict[str, Any]

    def plan(self) -> Plan:
        return solve(self.op, self.setting, self.fix)

    def with_timing(self, timing: Mapping[str, float]) -> Case:
        chip = self.setting.chip
        changed = dataclasses.replace(chip, timing=type(chip.timing)(chip.timing | dict(timing)))
        return self._replace(setting=dataclasses.replace(self.setting, chip=changed))


def read_measurements(source: Any) -> pd.DataFrame:
    """A table of text from a CSV file, a profile, a DataFrame, a result of `validate`, or a list of these."""
    import pandas as pd

    required = ("op", "dtype")
    if isinstance(source, list | tuple) and source:
        return pd.concat(map(read_measurements, source), ignore_index=True).fillna("")
    if isinstance(source, str | os.PathLike):
        table = read_table(source, (required, *profiles.HEADERS), "table of measurements")
        table = with_plain_numbers(table, lambda name: name.endswith("_us") or name in _NUMBERS)
        if table.empty:
            raise TilekitError(f"{source} has a header and no rows. Give a table with a row for each kernel.")
        return profiles.kernels_in(table, source) if profiles.is_profile(table) else table
    if hasattr(source, "data_vars") and "measured_us" in source:
        source = source.drop_dims("pipe").to_dataframe().rename(columns={"measured_us": "duration_us"}).reset_index()
    if not isinstance(source, pd.DataFrame):
        raise TilekitError(f"Measurements are a CSV file, a DataFrame or a list of them, not {source!r:.60}.")
    table = source.rename(columns=column_name)
    if missing := [name for name in required if name not in table]:
        raise TilekitError(f"The measurements lack the column {', '.join(missing)}. They need {', '.join(required)}.")
    return table.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell).strip())


def positive(row: Mapping[str, str], column: str) -> float:
    """A cell that holds a time or a rate."""
    try:
        number = float(row.get(column, ""))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise TilekitError(f"{column} must be a number above 0, such as 12.5, not {row.get(column, '')!r:.40}.")
    return number


def is_tiled(row: Mapping[str, str]) -> bool:
    """Whether the row comes with its tiling. The vendor's library ops list their inputs' shapes instead."""
    return row.get("shapes", "").lower() in ("", *_BLANK)


def case_of(row: Mapping[str, str], chip: Chip | None = None) -> Case:
    """The problem that a row describes. `chip` serves rows that name none, and lends its timing to its family."""
    cells = _Cells({name: row[name] for name in READABLE if row.get(name) and row[name].lower() not in _BLANK})
    if "skipped" in cells:
        raise TilekitError(cells["skipped"])
    name = cells.text("op")
    if name not in _OPS:
        raise unknown("op", name, _OPS)
    on = _chip(cells, chip)
    tiled, on_cube = is_tiled(cells), name.startswith("matmul")
    op = _matmul(cells, name) if on_cube else _vector_op(cells, name)
    fix = cells.numbers({"cores": "cores" if tiled else "block_dim"})
    if on_cube:
        fix |= _matmul_tiling(cells) if tiled else {"const_tiling": 0}  # one library kernel serves every shape
    elif tiled:
        fix |= _vector_tiling(cells, name)
    elif name not in _ROW_OPS:
        fix["l2_bypass"] = 0  # the library cannot know that nothing reads its inputs again
    if "cores" in fix and not tiled:  # further blocks run in waves, or on cores that plans leave alone
        fix["cores"] = min(fix["cores"], on.cube_cores if on_cube or not on.split else on.vector_cores)
    state = cells.text("l2_state", "cold")
    if state not in ("cold", "warm", "in_model"):
        raise unknown("l2_state", state, ("cold", "warm", "in_model"))
    budget = {"UB": "physical"} if tiled else None  # a kernel that ran did fit
    return Case(op, setting_for(on, budget, _in_model(op, on) if state == "in_model" else state), fix)


def _in_model(op: Op, chip: Chip) -> dict[str, float]:
    """An earlier kernel may have left an activation in L2, so half of what fits counts as there. Weights do not."""
    tensors, figures = kernels(op, chip)[0].tensors.values(), setting_for(chip).figures
    share = 0.5 * (1 - value(overflow(sum(each.bytes for each in tensors if each.role != "workspace")), figures))
    return {each.name: share for each in tensors if each.role == "input" and each.name not in ("b", "bias", "weight")}


class _Cells(dict[str, str]):
    def text(self, column: str, default: str | None = None) -> str:
        if column not in self and default is None:
            raise TilekitError(f"The row gives no {column}.")
        return self.get(column, default or "").lower()

    def number(self, column: str, default: int | None = None) -> int:
        text = self.text(column, None if default is None else str(default))
        try:
            number = float({"true": 1, "false": 0, "yes": 1, "no": 0}.get(text, text))  # type: ignore[arg-type]
        except ValueError as error:
            raise TilekitError(f"{column} must be a whole number in plain digits, not {text!r:.40}.") from error
        return whole(column, number, -64 if column == "axis" else 0)

    def numbers(self, columns: Mapping[str, str]) -> dict[str, Any]:
        return {key: self.number(column) for key, column in columns.items() if column in self}

    def shapes(self) -> list[tuple[int, ...]]:
        if is_tiled(self):
            return [(self.number("m"), self.number("n"))]
        if not re.fullmatch(r"\d{1,13}(\s*[x;]\s*\d{0,13})*", self.text("shapes")):
            raise TilekitError(f"shapes must read like 64x128;128, not {self['shapes']!r:.60}.")
        return [tuple(map(int, re.findall(r"\d+", each))) for each in self.text("shapes").split(";")]


def _chip(cells: _Cells, given: Chip | None) -> Chip:
    if given is not None and cells.get("soc", given.name) == given.name:
        found = given
    else:
        found = catalog.named(cells.get("soc") or cells.text("soc"))
        if given is not None and given.arch == found.arch:
            found = dataclasses.replace(found, timing=given.timing, sources=given.sources)
    return dataclasses.replace(found, clock_mhz=positive(cells, "clock_mhz")) if "clock_mhz" in cells else found


def _matmul(cells: _Cells, name: str) -> Op:
    scaled = "float16" if cells.text("kernel", "").startswith("quant") else None
    return ops.matmul(
        cells.number("m"),
        cells.number("n"),
        cells.number("k"),
        cells.text("dtype"),
        out_dtype=cells.get("out_dtype", scaled),
        bias=bool(cells.number("bias", 0)),
        trans_a=bool(cells.number("trans_a", 0)),
        trans_b=bool(cells.number("trans_b", 0)),
        batch=cells.number("batch", 1),
        b_layout=cells.get("b_layout", "ND"),
        epilogue=_gelu if name == "matmul_gelu" else None,
    )


def _gelu(x: Any) -> Any:
    return gelu_formula(x, "tanh")


def _matmul_tiling(cells: _Cells) -> dict[str, Any]:
    fix = cells.numbers({key: key for key in _MATMUL_KEYS} | {"db_l0a": "l0_buffers", "db_l0b": "l0_buffers"})
    if "schedule" in cells:
        fix["schedule"] = cells.text("schedule")
    return fix | ({"single_k": cells.number("k")} if "single_m" in fix else {})  # the table cannot say split K


def _vector_op(cells: _Cells, name: str) -> Op:
    dtype, shapes = dtype_name(cells.text("dtype")), cells.shapes()
    shape, axis = shapes[0], cells.number("axis", -1)
    if name == "add_scalar":
        return scalar_add(shape, dtype)
    if name == "gelu":  # the vendor's kernels take the same time whichever form is asked for
        return ops.gelu(shape, dtype, approximate="tanh")
    if name in _BINARY:
        return getattr(ops, name)([shape, shapes[:2][-1]], dtype)
    if name in _UNARY:
        return getattr(ops, name)(shape, dtype)
    if name.endswith("softmax"):
        return getattr(ops, name)(shape, dtype, axis=axis)
    if name == "rms_norm":
        normed = math.prod(shapes[1]) if len(shapes) > 1 else shape[-1]
        return ops.rms_norm((math.prod(shape) // max(normed, 1), normed), dtype)
    if axis not in (-1, len(shape) - 1):
        raise TilekitError(f"{name} is modelled along the last axis only, and this one runs along axis {axis}.")
    return ops.topk(shape, cells.number("k"), dtype) if name == "topk" else ops.sort(shape, dtype)


def _vector_tiling(cells: _Cells, name: str) -> dict[str, Any]:
    fix = cells.numbers({"buffers": "ub_buffers"})
    if name not in _ROW_OPS:
        return fix | cells.numbers({"tile_len": "tile_len", "l2_bypass": "l2_bypass"})
    if "tile_len" in cells:
        length, cols = cells.number("tile_len"), cells.number("n")
        fix |= {"tile_rows": max(1, length // max(cols, 1)), "tile_cols": min(length, cols)}
    return fix
