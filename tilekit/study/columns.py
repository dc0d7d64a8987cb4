"""What the columns of a table of measurements mean, under each of their spellings, and how their cells are read."""

from __future__ import annotations

import contextlib
import difflib
import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tilekit.errors import TilekitError, whole
from tilekit.study.tables import column_name, with_plain_numbers

if TYPE_CHECKING:
    import pandas as pd

Shape = tuple[int, ...]
PIPE_TIMES = ("mte2_us", "mte1_us", "mac_us", "fixpipe_us", "vec_us", "mte3_us", "scalar_us")  # in the order of PIPES
_SPELLINGS = {
    "op": "operator op_name 算子",
    "dtype": "data_type in_dtype input_dtype precision 数据类型",
    "soc": "soc_version chip device npu 芯片",
    "shapes": "shape input_shapes input_shape 形状",
    "clock_mhz": "freq_mhz frequency_mhz current_freq",
    "block_dim": "block_num num_blocks",
    "cores": "used_core_num core_num num_cores",
    "out_dtype": "output_dtype",
    "axis": "dim",
    "batch": "batch_size batch_num",
    "bias": "is_bias has_bias",
    "tile_len": "tile_length",
    "buffers": "buffer_num",
    **{f"trans_{side}": f"transpose_{side} is_trans_{side} {side}_trans" for side in "ab"},
    **{f"{side}_layout": f"{side}_format layout_{side} format_{side}" for side in "abc"},
    **{f"single_{axis}": f"single_core_{axis}" for axis in "mnk"},
    **dict.fromkeys(("l2_state", "l0_buffers", "ub_buffers"), ""),
}
_MICROSECONDS = {"ns": 1e-3, "us": 1, "usec": 1, "微秒": 1, "ms": 1e3, "msec": 1e3, "毫秒": 1e3, "s": 1e6, "sec": 1e6}
_MICROSECONDS |= {"nanoseconds": 1e-3, "microseconds": 1, "milliseconds": 1e3, "seconds": 1e6, "秒": 1e6}
_DURATION = re.compile(
    r"((task|kernel|device|exec|execution|run|elapsed|measured|avg|average|mean|median)_?)?(duration|time|latency)"
    r"|measured|elapsed|avg|mean|median|耗时|时间|时延"
)
_LABEL = re.compile(
    r"(.*_)?(id|name|source|label|note|notes|comment|licence|license|basis|evidence)|(note|label)_.*"
    r"|grade|timing|flag|count|repeats|spread|mix_block_(dim|num)|rated_freq"
)
_MEASURED = re.compile(r".*_(us|ratio|rate|cycles|utilization|gb_s|tflops|bw)")
# Words that mark a column as part of the problem or its tiling, though no op knows the column.
_TELLING_WORD = re.compile(
    r"(tile|tiling|block|base|single|step|depth|split|swizzle|stride|trans|transpose|order|stage|core|buffer|db)s?[mnk]?"
    r"|dtype|layout|format|shape|axis|dims?|batch|heads?|len|length|rows|cols|clock|freq|frequency|l[012][abc]?|ub|hf32"
    r"|cache|bypass|epilogue|activation|quant|padding|mask"
)
_BLANK = ("", "n/a", "na", "nan", "null", "none", "-", "#n/a")
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def squashed(name: str) -> str:
    """What ``base_m``, ``baseM`` and ``BASE M`` have in common."""
    return column_name(name).replace("_", "")


_STANDARD = {squashed(other): name for name, others in _SPELLINGS.items() for other in (name, *others.split())}


def _snake_case(text: object) -> str:
    """Keeps the words of ``tileNum`` apart. Units and ``dbL0A`` have no such words."""
    return column_name(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", str(text)))


def standard_name(text: object) -> str:
    return _STANDARD.get(squashed(str(text))) or _snake_case(text)


def is_input(column: str) -> bool:
    """Whether a prediction may read the column, which is so unless it holds a label or a measurement."""
    return not (_LABEL.fullmatch(column) or _MEASURED.fullmatch(column))


def is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and cell.lower() in _BLANK


def with_standard_columns(table: pd.DataFrame, about: str) -> pd.DataFrame:
    """The table under tilekit's names for its columns, with plain numbers, and with times in µs."""
    import pandas as pd

    written = {column_name(name) for name in table}
    columns: dict[str, pd.Series] = {}
    for position, given in enumerate(table.columns):
        name, cells = standard_name(given), table.iloc[:, position]
        is_device_number = name == "soc" and all(re.fullmatch(r"(npu:?)?\d{0,2}", cell) for cell in cells)
        if name in ("op", "soc") and column_name(given) != name and (name in written or is_device_number):
            name = f"{column_name(given)}_label"
        if name in columns:
            if ((cells != columns[name]) & (cells != "") & (columns[name] != "")).any():
                raise TilekitError(f"{about} gives {name} twice, once as {given}, and the two differ. Remove one.")
            cells = cells.where(cells != "", columns[name])
        columns[name] = cells
    return with_times_in_us(pd.DataFrame(columns, dtype=object), about)


def with_times_in_us(table: pd.DataFrame, about: str) -> pd.DataFrame:
    """The table with plain numbers, and with the kernel's time, if it has one, as ``duration_us``."""
    units = {name: name.rpartition("_")[::2] for name in table if name.rpartition("_")[2] in _MICROSECONDS}
    units = {name: parts for name, parts in units.items() if parts[0] and not name.endswith("b_s")}  # not GB/s
    for name, (_, unit) in units.items():  # which may be typed again beside each number
        table[name] = [re.sub(rf"(?<=\d)\s*{unit.replace('u', '[uμ]')}$", "", cell) for cell in table[name]]
    textual = re.compile("shape|args|tiling$|rows|perm|weight|stride|pad|dilation|stored")
    table = with_plain_numbers(table, lambda name: name in units or (is_input(name) and not textual.search(name)))
    for name, (stem, unit) in units.items():
        if unit != "us" and f"{stem}_us" not in table:
            table[name] = [_scaled(cell, _MICROSECONDS[unit]) for cell in table[name]]
            table = table.rename(columns={name: f"{stem}_us"})
    stems = list(dict.fromkeys(stem for stem, _ in units.values()))
    if "duration" in stems:
        return table
    times = [stem for stem in stems if _DURATION.fullmatch(stem)]
    times = ["measured"] if "measured" in times else times
    if len(times) == 1:
        return table.rename(columns={f"{times[0]}_us": "duration_us"})
    unclear = [name for name in units if name not in PIPE_TIMES]
    unclear += [name for name in table if _DURATION.match(name) and not name.endswith("_us")]
    unclear += [name for name in table if name.endswith("cycles")]
    if unclear:
        raise TilekitError(
            f"{about} does not say which column is the kernel's time, or in which unit: it has {', '.join(unclear)}. "
            "Name that column duration_us, or duration_ms, duration_ns or duration_s."
        )
    return table


def _scaled(cell: str, factor: float) -> str:
    with contextlib.suppress(ValueError):
        return f"{float(cell) * factor:.12g}"
    return cell


def positive(row: Mapping[str, str], column: str) -> float:
    """A cell that holds a time or a rate."""
    try:
        number = float(row.get(column, ""))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise TilekitError(f"{column} must be a number above 0, such as 12.5, not {row.get(column, '')!r:.40}.")
    return number


def shapes_in(cell: str, column: str) -> list[Shape]:
    """The shapes in a cell such as ``64x128;128`` or ``"64,128;;128"``. An empty slot is a scalar, or absent."""
    slots = re.sub(r"[)\]]\s*,\s*[(\[]", ";", cell.lower()).split(";")
    sizes = [re.split(r"\s*[x×*,]\s*", slot.strip(" \"'()[],").removesuffix(".0")) for slot in slots]
    if not all(
        re.fullmatch(r"|0|-?[1-9]\d{0,17}", size) and (size or len(each) == 1) for each in sizes for size in each
    ):
        was_number = re.search(r"\de[-+]?\d|,0\d", cell.lower())
        advice = " A spreadsheet has turned it into a number: use the original file." if was_number else ""
        raise TilekitError(f"{column} must read like 64x128;128, not {cell!r:.60}.{advice}")
    return [tuple(int(size) for size in each if size) for each in sizes]


class Cells:
    """The cells of one row that a prediction may depend on. It remembers which have been read."""

    def __init__(self, row: Mapping[str, str]) -> None:
        self._cells: dict[str, tuple[str, str]] = {}
        self._read: set[str] = set()
        self.notes: list[str] = []
        for name, cell in row.items():
            if is_input(name):
                self.add(name, cell)

    def add(self, name: str, cell: object) -> None:
        text = str(cell)
        if is_blank(text):
            return
        held = self._cells.setdefault(squashed(name), (name, text))[1]
        if held.removesuffix(".0") != text.removesuffix(".0"):
            raise TilekitError(f"The row gives {name} twice, as {held:.40} and as {text:.40}. Remove one.")

    def __contains__(self, column: str) -> bool:
        return squashed(column) in self._cells

    def raw(self, column: str, default: str | None = None) -> str:
        self._read.add(squashed(column))
        if column in self:
            return self._cells[squashed(column)][1]
        if default is None:
            raise TilekitError(f"The row gives no {column}.")
        return default

    def text(self, column: str, default: str | None = None) -> str:
        return self.raw(column, default).lower()

    def number(self, column: str, default: int | None = None) -> int:
        text = self.text(column, None if default is None else str(default))
        if re.fullmatch(r"\d\.\d+e\+\d+", text):
            raise TilekitError(f"A spreadsheet may have rounded {column} to {text.upper()}. Write all its digits.")
        try:
            number = _FLAGS[text] if text in _FLAGS else float(text)
        except ValueError as error:
            raise TilekitError(f"{column} must be a whole number in plain digits, not {text!r:.40}.") from error
        return whole(column, number, -64 if column == "axis" else 0)

    def skip(self, *columns: str) -> None:
        """Count these as read, since they cannot change the answer."""
        self._read.update(map(squashed, columns))

    def unread(self) -> dict[str, str]:
        return dict(cell for key, cell in self._cells.items() if key not in self._read)


def could_matter(column: str, known: Iterable[str]) -> bool:
    """Whether a column that nothing has read looks like a setting, or like a misspelling of one of `known`."""
    if any(_TELLING_WORD.fullmatch(word) for word in column.split("_")):
        return True
    return bool(difflib.get_close_matches(squashed(column), map(squashed, known), 1, 0.85))
