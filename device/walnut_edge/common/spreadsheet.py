"""Reads a user's table, as a spreadsheet saves it or a person types it: CSV, TSV or .xlsx."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from walnut_edge.errors import WalnutError

MAX_TABLE_MB: Final = 20
_SUMMARY_ROWS: Final = {"total", "totals", "grandtotal", "sum", "mean", "average"}
# Such as 1,240 or 1.240, whose mark could set off either decimals or thousands.
_AMBIGUOUS: Final = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NUMBER_BY_DECIMAL_MARK: Final = {
    decimal: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)(\{decimal}\d*)?(e[-+]?\d+)?")
    for decimal, thousands in (".,", ",.")
}

_Line = tuple[int, list[str | float]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Column:
    """A column to read. Its header may differ from `name` or an alias in case, spacing and punctuation."""

    name: str
    kind: Literal["text", "number", "whole number"] = "number"
    aliases: tuple[str, ...] = ()
    unit: str = ""  # It may be typed after each number, or in a row below the header.
    required: bool = True  # The column must be there, and unless `sparse` have a value in every row.
    sparse: bool = False


@dataclass(frozen=True)
class TableRow:
    """A row's values by column name. An optional column that is absent or empty has no entry."""

    place: str  # FILE:LINE, to begin a message with
    texts: Mapping[str, str]
    numbers: Mapping[str, float]


def read_table(path: Path, columns: Sequence[Column]) -> list[TableRow]:
    """Reads these columns, in any order and among any others. A fault raises `WalnutError`.

    Titles above the header, empty rows, a row of units and a row of totals are passed over.
    """
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise WalnutError(f"{path}: too large for a table: the limit is {MAX_TABLE_MB} MB")
    delimiter, (header, *lines) = _find_table(path, columns)
    positions = _column_positions(path, header, columns)
    rows: list[tuple[str, dict[Column, str | float]]] = []
    for number, cells in lines:
        if delimiter == "," and len(cells) > len(header[1]):
            raise WalnutError(
                f"{path}:{number}: more cells than the header has columns: is there a comma in a value?"
            )
        values = {
            column: cells[at] for column, at in positions.items() if cells[at : at + 1] not in ([], [""])
        }
        if values and not _is_summary(cells) and not _is_units(values):
            rows.append((f"{path}:{number}", values))
    if not rows:
        raise WalnutError(f"{path}: there are no rows below the header")
    mark = _decimal_mark([values for _, values in rows], delimiter)
    return [_parse_row(place, values, columns, mark) for place, values in rows]


def tidy(text: str) -> str:
    """Evens out spacing and Unicode forms, so that text which looks the same is the same."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def _key(cell: str | float) -> str:
    return "".join(filter(str.isalnum, str(cell).casefold()))


def _is_header_of(cell: str | float, column: Column) -> bool:
    return _key(cell) in map(_key, (column.name, *column.aliases))


def _find_table(path: Path, columns: Sequence[Column]) -> tuple[str, list[_Line]]:
    """Returns the delimiter, and the lines from the first one that names every required column."""
    fewest_missing = required = [column for column in columns if column.required]
    for delimiter, lines in _sheets(path) if path.suffix.lower() == ".xlsx" else _splits(path):
        for index, (_, cells) in enumerate(lines[:100]):
            missing = [each for each in required if not any(_is_header_of(cell, each) for cell in cells)]
            if not missing and any(_is_header_of(cell, each) for cell in cells for each in columns):
                return delimiter, lines[index:]
            fewest_missing = min(fewest_missing, missing, key=len)
    names = ", ".join(column.name for column in fewest_missing or columns)
    raise WalnutError(f"{path}: no header row has the column{'s' * (',' in names)} {names}")


def _splits(path: Path) -> Iterator[tuple[str, list[_Line]]]:
    """Yields a text file's lines as each delimiter would split them."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise WalnutError(f"{path}: {path.suffix} files are not read: save it as .xlsx or as CSV UTF-8")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise WalnutError(f"{path}: not UTF-8 text: save it as CSV UTF-8, or as .xlsx") from None
    if not text.strip():
        raise WalnutError(f"{path}: the file is empty")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, _tidy_cells(cells)) for cells in reader]
        except csv.Error as error:
            raise WalnutError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None
        yield delimiter, [line for line in lines if line[1] and not str(line[1][0]).startswith("```")]


def _sheets(path: Path) -> list[tuple[str, list[_Line]]]:
    """Returns the lines of each sheet of a workbook, with the values that its formulas last had."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = []
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size.
                rows = enumerate(map(_tidy_cells, sheet.iter_rows(values_only=True)), 1)
                sheets.append(("", [(number, cells) for number, cells in rows if cells]))
            return sheets
    except OSError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise WalnutError(f"{path}: not a readable .xlsx workbook: {error}") from error


def _tidy_cells(cells: Sequence[object]) -> list[str | float]:
    """Tidies each cell, and drops the empty ones at the end."""
    tidied: list[str | float] = [
        cell if isinstance(cell, float) else tidy("" if cell is None else str(cell)) for cell in cells
    ]
    while tidied and tidied[-1] == "":
        tidied.pop()
    return tidied


def _column_positions(path: Path, header: _Line, columns: Sequence[Column]) -> dict[Column, int]:
    number, cells = header
    positions = {}
    for column in columns:
        found = [at for at, cell in enumerate(cells) if _is_header_of(cell, column)]
        found = [at for at in found if _key(cells[at]) == _key(column.name)] or found
        if len(found) > 1:
            raise WalnutError(
                f"{path}:{number}: both '{cells[found[0]]}' and '{cells[found[1]]}' could be the column "
                f"{column.name}: give that name to just one"
            )
        if found:
            positions[column] = found[0]
    return positions


def _is_summary(cells: Sequence[str | float]) -> bool:
    return _key(next(cell for cell in cells if cell != "")) in _SUMMARY_ROWS


def _is_units(values: Mapping[Column, str | float]) -> bool:
    """Returns whether a row holds only its columns' units, and dashes for those that have none."""
    return all(_key(cell) in ("", _key(column.unit)) for column, cell in values.items())


def _bare_number(cell: str, column: Column) -> str:
    text = cell.casefold().removesuffix(column.unit.casefold()).strip()
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _decimal_mark(rows: Sequence[Mapping[Column, str | float]], delimiter: str) -> str | None:
    """Returns the decimal mark that the table's numbers agree on, or None if they leave it open."""
    marks, doubtful = set(), set()
    for column, cell in (pair for row in rows for pair in row.items()):
        if column.kind == "text" or not isinstance(cell, str):
            continue
        text = _bare_number(cell, column)
        if not (ambiguous := _AMBIGUOUS.fullmatch(text)):
            fits = [mark for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items() if pattern.fullmatch(text)]
            marks.update(fits if len(fits) == 1 else [])
        elif column.kind == "whole number" and (ambiguous[1] == delimiter or not text.endswith("000")):
            marks.add("." if ambiguous[1] == "," else ",")
        else:
            doubtful.add(ambiguous[1])
    # Spreadsheets that write a decimal comma put semicolons between the cells.
    if not marks and doubtful == {"."} and delimiter != ";":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _parse_row(
    place: str, values: Mapping[Column, str | float], columns: Sequence[Column], mark: str | None
) -> TableRow:
    if empty := [each.name for each in columns if each.required and not each.sparse and each not in values]:
        raise WalnutError(f"{place}: {empty[0]} is empty: fill it in, or delete the row")
    texts, numbers = {}, {}
    for column, cell in values.items():
        if column.kind == "text":
            texts[column.name] = str(cell).removesuffix(".0") if isinstance(cell, float) else cell
            continue
        number = cell if isinstance(cell, float) else _parse_number(place, cell, column, mark)
        if not math.isfinite(number) or (column.kind == "whole number" and not number.is_integer()):
            raise WalnutError(f"{place}: {column.name} must be a {column.kind}, and is '{cell}'")
        numbers[column.name] = number
    return TableRow(place, texts, numbers)


def _parse_number(place: str, cell: str, column: Column, mark: str | None) -> float:
    """Returns the number in a cell, or NaN if it holds anything else."""
    text = _bare_number(cell, column)
    ambiguous = _AMBIGUOUS.fullmatch(text)
    if ambiguous and not mark:
        digits = text.replace(ambiguous[1], "")
        raise WalnutError(
            f"{place}: the '{ambiguous[1]}' in {column.name} '{cell}' could mark decimals or thousands: "
            f"write {digits}, or {text}0"
        )
    for decimal, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        if (decimal == mark or not ambiguous) and pattern.fullmatch(text) and re.match(r"[-+]?[.,]?\d", text):
            return float(re.sub(rf"[^-+\de{decimal}]", "", text).replace(",", "."))
    return math.nan
