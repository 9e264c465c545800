"""Cells in and out of the files that spreadsheets open."""

import csv
import io
import math
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from tada.data.limits import MAX_TABLE_BYTES
from tada.runtime.errors import TadaError
from tada.runtime.files import replacing

Grid = Callable[[], Iterator[list[str]]]
"""Reads rows of cells, from the first row on each call."""

SEPARATORS = ",;\t|"
_EXCEL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOK_FAULTS = (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError, SyntaxError)
_FORMULA = re.compile(r"'*\s*[=+@-]")
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_HARMLESS = re.compile(r"'*([+-]+|-\d+(\.\d+)?)")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV in which no text runs as a formula: such text gets a leading ``'``."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


def as_text(cell: str) -> str:
    return f"'{cell}" if _is_formula(cell) else cell


def as_typed(cell: str) -> str:
    """A cell without the spaces around it, :func:`write_csv`'s mark, or that of ``="007"``."""
    cell = cell.strip()
    if cell.startswith("=") and (text := _KEPT_AS_TEXT.fullmatch(cell)):
        return text[1].strip()
    return cell[1:] if cell.startswith("'") and _is_formula(cell) else cell


def cell_at(cells: Sequence[str], index: int) -> str:
    """A cell :func:`as_typed`. It is empty where the row ends before it."""
    return as_typed(cells[index]) if index < len(cells) else ""


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_grids(path: Path) -> dict[str, Grid]:
    """The ways to read a table: by each visible sheet of a workbook, or by each separator."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise TadaError(f"{path}: TADA does not read {path.suffix}. Save it as .xlsx or CSV.")
    if path.suffix.lower() in (".zip", ".gz", ".tar", ".tgz", ".7z"):
        raise TadaError(f"{path} is an archive. Unpack it first.")
    if path.suffix.lower() == ".geojson":
        raise TadaError(
            f"{path} holds annotations, and no image. Put it beside its slide, under the slide's "
            "name, and give the slide."
        )
    check_size(path, path.stat().st_size)
    if is_workbook(path):
        return _sheets(path)
    readings = from_bytes(path.read_bytes(), cp_isolation=_EXCEL_ENCODINGS, threshold=math.inf)
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if text is None or "\0" in str(text):
        raise TadaError(
            f'{path} is no table or image that TADA reads. Save a table as "CSV UTF-8" or .xlsx.'
        )
    lines = text.output() + b"\n"  # so that a quote left open in the last row shows too
    return {mark: partial(_csv_rows, path, lines, mark) for mark in SEPARATORS}


def check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise TadaError(f"{path} holds more than {MAX_TABLE_BYTES // 10**6} MB. Split it up.")


def _csv_rows(path: Path, text: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8-sig", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            yield cells
            number += 1
    except csv.Error as error:
        raise TadaError(f"{path}, row {number}: {error}. Look for an unclosed quote.") from error


def _sheets(path: Path) -> dict[str, Grid]:
    import openpyxl  # takes a quarter of a second, which most commands need not spend

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(
                io.BytesIO(path.read_bytes()), read_only=True, data_only=True
            )
    except _WORKBOOK_FAULTS as error:
        raise _damaged(path, error) from error
    sheets = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return {sheet.title: partial(_sheet_rows, path, sheet) for sheet in sheets}


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    """A merged cell stands in each of its rows, in its first column."""
    sheet.reset_dimensions()  # some programs state a smaller range than they fill
    try:
        starts = _merged_cells(sheet)
        held: dict[int, tuple[str, int]] = {}
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = list(map(_as_shown, row))
            for column, last in starts.get(number, ()):
                held[column] = "".join(cells[column : column + 1]), last
            held = {column: merged for column, merged in held.items() if number <= merged[1]}
            for column, (text, _) in held.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
            yield cells
    except _WORKBOOK_FAULTS as error:
        raise _damaged(path, error) from error


def _merged_cells(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Each one's column and last row, by its first row. openpyxl skips them when it streams."""
    from openpyxl.utils import range_boundaries

    starts = defaultdict(list)
    with sheet._get_source() as xml:
        for cells in _MERGED.findall(xml.read()):
            column, first, _, last = range_boundaries(cells.decode())
            starts[first].append((column - 1, last))
    return starts


def _as_shown(cell: Any) -> str:
    """Excel keeps the zeros of 007 and the sign of 10% in the cell's format."""
    if type(value := cell.value) in (int, float):
        if cell.number_format.endswith("%"):
            return f"{value * 100:g}%"
        if set(cell.number_format) == {"0"}:
            return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _damaged(path: Path, error: Exception) -> TadaError:
    return TadaError(f"{path} is damaged or has a password ({error}). Save it again, or as CSV.")
