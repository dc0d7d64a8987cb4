"""Reading a CSV table as people save it, and writing one that a spreadsheet will not run."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tilekit.errors import TilekitError
from tilekit.files import PathLike, read_text

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 256 * 2**20
_TITLE_LINES = 50
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u00a0\u202f])\d{3}(\1\d{3})*([.,]\d+)?")


def column_name(text: object) -> str:
    """One spelling for "Task Duration(us)", "task duration (us)" and "TASK_DURATION_US"."""
    return re.sub(r"[\W_]+", "_", str(text).lower()).strip("_")


def read_table(path: PathLike, headers: Sequence[Sequence[str]], what: str) -> pd.DataFrame:
    """The cells as text, under the first line that has all the columns of one of `headers`."""
    import pandas as pd

    text = read_text(path, what, MAX_BYTES)
    skipped, separator = _find_header(text, headers, f"The {what} {path}")
    reader = csv.reader(itertools.islice(io.StringIO(text), skipped, None), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        names = [column_name(cell) for cell in next(reader)]
        width = max(number for number, name in enumerate(names) if name) + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            filled = [cell for cell in cells if cell]
            if len(filled) < 2 or cells[0].startswith("#") or list(map(column_name, cells[:2])) == names[:2]:
                continue  # an empty row, a remark, or the header again
            if any(cells[width:]) or (len(cells) < width and not text.endswith("\n") and next(reader, None) is None):
                raise csv.Error(f"it has {len(cells)} cells, and the header has {width}")
            rows.append((cells + [""] * width)[:width])
    except csv.Error as error:
        raise TilekitError(
            f"Line {reader.line_num + skipped} of {path} cannot be read: {error}. "
            f"Quote any cell that holds {separator!r}, and check that the file is whole."
        ) from error
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise TilekitError(f"The {what} {path} has the column {twice[0]} twice. Remove or rename one.")
    return pd.DataFrame(rows, columns=names[:width], dtype=object).drop(columns="", errors="ignore")


def _find_header(text: str, headers: Sequence[Sequence[str]], about: str) -> tuple[int, str]:
    for number, line in enumerate(itertools.islice(io.StringIO(text), _TITLE_LINES)):
        for separator in ",;\t|":
            names = {column_name(cell) for cell in line[:100_000].split(separator)}
            if any(names.issuperset(header) for header in headers):
                return number, separator
    wanted = "; or ".join(", ".join(header) for header in headers)
    raise TilekitError(f"{about} has no header in its first {_TITLE_LINES} lines. It needs the columns {wanted}.")


def with_plain_numbers(table: pd.DataFrame, is_number: Callable[[str], bool]) -> pd.DataFrame:
    """The table with decimal commas and thousands separators taken out of its columns of numbers.

    The decimal mark is whichever some cell shows it to be. A cell such as 1,234 is left alone if none does.
    """
    columns = [name for name in table if is_number(name)]
    cells = {cell for name in columns for cell in table[name]}
    marks = set()
    for cell in cells:
        found = re.fullmatch(r"[-+]?(\d[\d,. '\u00a0\u202f]*)([.,])(\d+)([eE][-+]?\d+)?", cell)
        if found and found[2] not in found[1] and not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
            marks.add(found[2])
    decimal = marks.pop() if len(marks) == 1 else None

    def plain(cell: str) -> str:
        grouped = _GROUPED.fullmatch(cell)
        if grouped and grouped[1] != decimal and (decimal or grouped[2] or grouped[1] not in ".,"):
            cell = cell.replace(grouped[1], "")
        return cell.replace(",", ".") if decimal == "," else cell

    changed = {cell: plain(cell) for cell in cells}
    return table.assign(**{name: table[name].map(changed).astype(object) for name in columns})


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    return table.rename(columns=inert).map(inert).to_csv(index=False, lineterminator="\n")
