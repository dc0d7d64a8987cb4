"""Reading a table as people save it, and writing one that a spreadsheet will not run."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilekit.errors import TilekitError
from tilekit.files import PathLike, read_bytes, read_text

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 1000
_TITLE_LINES = 50
_NOTATIONS = ("en", "de", "fr", "de_CH", "en_IN")  # 1,234.5 and 1.234,5 and 1 234,5 and 1’234.5 and 1,23,456.5


class Header(NamedTuple):
    """How to know a table's header: a test of a line's cells, and the columns to ask for when no line passes."""

    matches: Callable[[Sequence[str]], bool]
    needs: str


def column_name(text: object) -> str:
    """One spelling for "Task Duration(μs)", "task duration (us)" and "TASK_DURATION_US"."""
    plain = unicodedata.normalize("NFKC", str(text)).lower().replace("μ", "u")
    return re.sub(r"[\W_]+", "_", plain.replace("祍", "us")).strip("_")  # Windows-1252's "µs" is also valid GBK


def read_tables(path: PathLike, header: Header, what: str) -> list[pd.DataFrame]:
    """The cells as text, from a CSV file or from each visible sheet of a workbook that has the header."""
    is_workbook = Path(path).suffix.lower() in (".xlsx", ".xlsm")
    tables = list(_sheets(path, header, what) if is_workbook else _delimited(path, header, what))
    if not tables:
        raise TilekitError(
            f"The {what} {path} has no header in its first {_TITLE_LINES} lines. It needs {header.needs}."
        )
    return tables


def _delimited(path: PathLike, header: Header, what: str) -> Iterator[pd.DataFrame]:
    text = read_text(path, what, MAX_BYTES)
    lines = io.StringIO(text)
    lines_read = 0
    for line in itertools.islice(lines, _TITLE_LINES):
        lines_read += 1
        try:
            separator = csv.Sniffer().sniff(line[:1000], ",;\t|").delimiter
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        if header.matches(names[:MAX_COLUMNS]):
            break
    else:
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield _table(names, reader, f"The {what} {path}", may_be_cut=not text.endswith("\n"))
    except csv.Error as error:
        raise TilekitError(
            f"Line {reader.line_num + lines_read} of {path} cannot be read: {error}. "
            f"Quote any cell that holds {separator!r}, and check that the file is whole."
        ) from error


def _sheets(path: PathLike, header: Header, what: str) -> Iterator[pd.DataFrame]:
    import openpyxl

    content = io.BytesIO(read_bytes(path, what, MAX_BYTES))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_BYTES:
            raise TilekitError(f"The {what} {path} unpacks to over the limit of {MAX_BYTES:,} bytes. Split it.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no data
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        for sheet in (each for each in workbook.worksheets if each.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs write wrong ones
            rows = sheet.iter_rows()
            for row in itertools.islice(rows, _TITLE_LINES):
                if header.matches(names := [_shown(cell, "") for cell in row[:MAX_COLUMNS]]):
                    cells = (list(map(_shown, each, names)) for each in rows)
                    yield _table(names, cells, f"The sheet {sheet.title} of {path}")
                    break
    except TilekitError:
        raise
    except Exception as error:  # on a damaged workbook, openpyxl raises errors of many kinds
        raise TilekitError(
            f"The {what} {path} is not a whole .xlsx workbook ({error!s:.100}). Save it again, without a password."
        ) from error


def _shown(cell: Any, column: str) -> str:
    if isinstance(cell.value, int) and "shape" in column.lower() and "," in (cell.number_format or ""):
        return f"{cell.value:,}"  # the spreadsheet took the shape 512,128 for one number
    return "" if cell.value is None else str(cell.value)


def _table(header: Sequence[str], rows: Iterator[list[str]], about: str, may_be_cut: bool = False) -> pd.DataFrame:
    import pandas as pd

    names = [column_name(cell) for cell in header[:MAX_COLUMNS]]
    width = max(number for number, name in enumerate(names) if name) + 1
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise TilekitError(f"{about} has the column {twice[0]} twice. Remove or rename one.")
    kept = []
    for row in rows:
        if not "".join(row).isascii():  # digits may be typed in full width
            row = [unicodedata.normalize("NFKC", cell) for cell in row]
        cells = [cell.strip(" \t\r\n\0") for cell in row]
        if _is_remark(cells, names):
            continue
        if any(cells[width:]) or (len(cells) < width and may_be_cut and next(rows, None) is None):
            raise csv.Error(f"it has {len(cells)} cells, and the header has {width}")
        kept.append((cells + [""] * width)[:width])
    named = [number for number, name in enumerate(names) if name]
    table = pd.DataFrame(kept, columns=range(width), dtype=object)[named]
    return table.set_axis([header[number].strip() for number in named], axis="columns")


def _is_remark(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row is empty, a comment or the header again. An id such as #7 does not make a comment."""
    if sum(map(bool, cells)) < 2 or all(column_name(cell) == name for cell, name in zip(cells[:2], names)):
        return True
    if not cells[0].startswith("#"):
        return False
    has_number = any(re.fullmatch(r"[\d.,]+", cell) for cell in cells[1:])
    return names[0] in ("op", "soc", "chip", "dtype", "type", "op_type") or not has_number


def with_plain_numbers(table: pd.DataFrame, is_number: Callable[[str], bool]) -> pd.DataFrame:
    """The table with its columns of numbers written as Python writes them.

    A cell such as 1,234 or 1.234 is read in the notations that suit every other cell. If those disagree, 1,234 is left
    alone, for its row to refuse.
    """
    columns = [name for name in table if is_number(name)]
    cells = {cell for name in columns for cell in table[name]}
    if not any(re.search(r"\d[,'’\s]\d|\.\d+\.", cell) for cell in cells):
        return table
    readings = [_read_as(notation, cells) for notation in _NOTATIONS]
    numbers = set().union(*readings)
    suited = [each for each in readings if each.keys() == numbers]
    meanings = {cell: {each[cell] for each in suited or readings if cell in each} for cell in numbers}
    if not suited and (unclear := sorted(cell for cell, own in meanings.items() if len(own) > 1)):
        raise TilekitError(
            f"The table has both decimal points and decimal commas, so {unclear[0]} has two meanings. Use one of them."
        )
    agreed = {cell: own.pop() for cell, own in meanings.items() if len(own) == 1}
    return table.assign(**{name: table[name].map(lambda cell: agreed.get(cell, cell)) for name in columns})


def _read_as(notation: str, cells: Iterable[str]) -> dict[str, str]:
    from babel import Locale, numbers

    locale, read = Locale.parse(notation), {}
    space, apostrophe = (numbers.get_group_symbol(each) for each in ("fr", "de_CH"))
    has_points = "." in (numbers.get_group_symbol(locale), numbers.get_decimal_symbol(locale))
    for cell in (each for each in cells if has_points or "." not in each):  # babel takes a point in any notation
        with contextlib.suppress(ValueError, ArithmeticError):
            spelled = re.sub("['’]", apostrophe, re.sub(r"\s", space, cell))
            if len(cell) < 40 and "e" not in cell.lower():
                read[cell] = str(numbers.parse_decimal(spelled, locale, strict=True))
            elif len(cell) < 40:  # the exponent stays, since it shows that a spreadsheet may have rounded
                digits, exponent = spelled.upper().split("E")
                read[cell] = f"{numbers.parse_decimal(digits, locale, strict=True)}E{exponent}"
    return read


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    return table.rename(columns=inert).map(inert).to_csv(index=False, lineterminator="\n")
