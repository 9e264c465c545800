"""Reading and editing a site's ``labels.csv``, which is kept apart from the user's table."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tada.data.labels import NOT_GIVEN
from tada.data.settings import Columns, DataSettings
from tada.data.tables.columns import Table
from tada.data.tables.rows import read_table
from tada.data.tables.spreadsheet import as_text, as_typed, cell_at, write_csv
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError
from tada.runtime.files import Format, replacing

LABELS = "labels.csv"
AUDIT = "audit_sample"
"""The column of ``labels.csv`` that numbers the audit sample, in the order it was drawn in."""
PAGE_CLASSES = "class-keys.json"
_PAGE_CLASSES = Format("class keys", 1)


def read_labels(site: Path) -> dict[str, str]:
    """The labels given on the labelling page, by sample name."""
    if not (site / LABELS).exists():
        return {}
    rows = read_table(DataSettings(data=site / LABELS))
    return {row.name: row.label for row in rows if row.label}


def write_labels(site: Path, labels: Mapping[str, str]) -> None:
    """Make ``labels`` the file's labels. Whatever else the user wrote into it stays."""
    _write_column(site / LABELS, "label", labels)


def read_audit(site: Path) -> dict[str, int]:
    """The number of each image of the audit sample, by sample name."""
    if not (site / LABELS).exists():
        return {}
    table, numbers = Table(DataSettings(data=site / LABELS)), {}
    if (column := _column(table, AUDIT)) is None:
        return {}
    path = table.column("path")
    for place, cells in table.rows():
        name, cell = (cell_at(cells, index) for index in (path, column))
        if (number := class_key(cell)) in NOT_GIVEN:
            continue
        if not (name and re.fullmatch("[1-9][0-9]{0,8}", number)):
            raise TadaError(
                f'{place}: {AUDIT} is "{cell}". It holds the number that the labelling page gave '
                "to an image of the audit sample. Put the path and number back, or empty the cell."
            )
        numbers[name] = int(number)
    return numbers


def write_audit(site: Path, numbers: Mapping[str, int]) -> None:
    _write_column(site / LABELS, AUDIT, {name: str(number) for name, number in numbers.items()})


def read_page_classes(site: Path) -> list[str]:
    """Every class that the labelling page has offered, in the order of their keys."""
    if not (path := site / PAGE_CLASSES).exists():
        return []
    classes = _PAGE_CLASSES.read_json(path).get("classes")
    if not (isinstance(classes, list) and all(isinstance(name, str) for name in classes)):
        raise TadaError(f'{path}: "classes" must be a list of names in quotes. Mend or delete it.')
    return classes


def write_page_classes(site: Path, classes: Sequence[str]) -> None:
    _PAGE_CLASSES.write_json(site / PAGE_CLASSES, {"classes": classes})


def _column(table: Table, heading: str) -> int | None:
    if heading == "label":
        return table.columns(masks=False, labels=True).single.get("label")
    headings = [re.sub(r"\W", "_", class_key(cell)) for cell in table.header]
    return headings.index(heading) if heading in headings else None


def _write_column(file: Path, heading: str, values: Mapping[str, str]) -> None:
    """Set a column by sample name. A line goes once it says nothing but its path."""
    if not file.exists():
        write_csv(file, ("path", "label"), ())
    table = Table(DataSettings(data=file))
    header, path, column = list(table.header), table.column("path"), _column(table, heading)
    if column is None:
        column = len(header)
        header.append(heading)
    rows, missing = [], dict(values)
    for cells in filter(None, (cells for _, cells in table.rows())):
        cells += [""] * (len(header) - len(cells))
        missing.pop(name := as_typed(cells[path]), None)
        if as_typed(cells[column]) != values.get(name, ""):
            cells[column] = as_text(values.get(name, ""))
            if not any(cell for index, cell in enumerate(cells) if index != path):
                continue
        rows.append(cells)
    for name, value in missing.items():
        rows.append(cells := [""] * len(header))
        cells[path], cells[column] = as_text(name), as_text(value)
    _rewrite(table, [header, *rows])


def drop_rows(path: Path, should_drop: Callable[[str], bool], *, key: str | None = None) -> int:
    """Remove rows from a table that a spreadsheet may have saved since, and return how many.

    Args:
        key: The column that ``should_drop`` judges; by default that of the images.
    """
    table = Table(DataSettings(data=path, columns=Columns(path=key)))
    column, kept, dropped = table.column("path"), [], 0
    for place, cells in table.rows():
        if any(table.separator in line for cell in cells for line in cell.splitlines()[1:]):
            raise TadaError(f"{place} has other rows inside a cell. Look for an unclosed quote.")
        if should_drop(cell_at(cells, column)):
            dropped += 1
        elif cells:
            kept.append(cells)
    if dropped:
        _rewrite(table, [table.header, *kept])
    return dropped


def _rewrite(table: Table, rows: Iterable[Sequence[str]]) -> None:
    """Keep the separator. A file that was not plain UTF-8 gets the mark by which Excel knows it."""
    text = table.path.read_text(encoding="utf-8", errors="replace")
    encoding = "utf-8-sig" if text.startswith("\ufeff") or "\ufffd" in text else "utf-8"
    with (
        replacing(table.path) as draft,
        draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, delimiter=table.separator).writerows([*table.above(), *rows])
