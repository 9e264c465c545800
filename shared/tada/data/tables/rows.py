"""A table of images, as people save it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from tada.data.labels import NOT_GIVEN, is_placeholder
from tada.data.sample import Masks, Row, Sample, Split, Tile
from tada.data.settings import DataSettings
from tada.data.splits import split_named
from tada.data.tables.columns import Table, flag
from tada.data.tables.locator import Locator
from tada.data.tables.spreadsheet import SEPARATORS, as_typed, cell_at, is_workbook
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError, did_you_mean

_PART = re.compile(r"(.+\.\w+)#(\d{1,9})(?:,(\d{1,9}),([1-9]\d{0,8}))?")
_NOBODY = {"none", "anon", "anonymous", "anonymised", "anonymized"}
_FOOTERS = {"total", "totals", "total:", "grand total", "sum", "```"}
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_EXCEL_ERROR = re.compile(r"#(\w+[!?]|DIV/0!|#+)")


def read_table(
    settings: DataSettings, *, masks: bool = False, labels: bool = True
) -> Iterator[Row]:
    """The rows below the header that are not empty and that pass ``settings.where``.

    Args:
        masks: Read the columns of nuclei too.
        labels: Look for the label and the split. A table to be predicted needs neither.
    """
    table, locator = Table(settings), locator_of(settings)
    columns = table.columns(masks=masks, labels=labels)
    where, chosen_by = Where(settings), {name: table.column(name) for name in settings.where}
    for place, cells in table.rows():
        _check_quotes(place, cells, table, columns.single["path"], locator)
        cells += [""] * (len(table.header) - len(cells))
        if not chosen_by or where.allows({n: as_typed(cells[i]) for n, i in chosen_by.items()}):
            values = columns.values(cells, place)
            if any(values.values()) and values["path"].lower() not in _FOOTERS:
                yield _row(place, locator, **values)
    where.check()


class Where:
    """The setting ``where``. It notes the values that it sees."""

    def __init__(self, settings: DataSettings) -> None:
        self._settings = settings
        self._allowed = {name: set(map(class_key, v)) for name, v in settings.where.items()}
        self._seen: dict[str, set[str]] = {name: set() for name in settings.where}

    def allows(self, cells: Mapping[str, str]) -> bool:
        allowed = True
        for name, seen in self._seen.items():
            seen.add(key := class_key(cells[name]))
            allowed &= key in self._allowed[name]
        return allowed

    def check(self) -> None:
        """Refuse a value that no row had."""
        for name, seen in self._seen.items():
            for value in (v for v in self._settings.where[name] if class_key(v) not in seen):
                hint = did_you_mean(class_key(value), sorted(seen)[:1000])
                raise TadaError(
                    f'{self._settings.data}: no image has "{value}" as its {name}, which `where` '
                    f"asks for.{hint} Mend it in the config, or take it out."
                )


def cells_of(
    samples: Sequence[Sample], settings: DataSettings, names: Sequence[str]
) -> list[tuple[str, ...]]:
    """Each sample's cells in these columns of its table. A tile has those of its slide.

    The table is read once more, so that columns which nobody asks for take no memory.

    Example:
        ``[scanner for (scanner,) in cells_of(samples, settings, ["scanner"])]``
    """
    table = Table(settings)
    indices = list(map(table.column, names))
    found = {
        place: tuple(cell_at(cells, index) for index in indices) for place, cells in table.rows()
    }
    return [found[sample.place] for sample in samples]


def locator_of(settings: DataSettings) -> Locator:
    return Locator(settings.root, search=settings.images is not None)


def _check_quotes(place: str, cells: list[str], table: Table, path: int, locator: Locator) -> None:
    """A note may run over several lines. One that has swallowed cells or rows is a stray quote."""
    width, broken = len(table.header), "\n" in (text := "".join(cells)) or "\r" in text
    if not (broken or cells[width:]) or is_workbook(table.path):
        return
    if broken:
        lines = [line for cell in cells for line in re.split(r"\r\n?|\n", cell)[1:]]
        inner = (cell_at(re.split(f"[{SEPARATORS}]", line), path) for line in lines)
        files = (locator.find(with_part(name)[0], place) for name in inner if name)
        if (len(cells) < width and not lines[-1]) or any(map(os.path.isfile, files)):
            raise TadaError(f'{place} has a line break inside quotes. Delete the stray ".')
    if "".join(cells[width:]).strip():
        raise TadaError(
            f"{place} has {len(cells)} cells, and the header has {width}. "
            "Put quotes around a cell that has the separator in it."
        )


def _row(
    place: str,
    locator: Locator,
    path: str,
    label: str = "",
    patient: str = "",
    split: str = "",
    annotations: str = "",
    **masks: str,
) -> Row:
    if not path:
        raise TadaError(f"{place} has no path. Fill it in, or delete the row.")
    if "\n" in (text := path + label + patient) or "\r" in text:
        raise TadaError(f"{place} has a line break in a cell. Look for an unclosed quote.")
    if "#" in text and (cell := next(filter(_EXCEL_ERROR.fullmatch, (path, label, patient)), "")):
        raise TadaError(f"{place} has the spreadsheet error {cell}. Type the cell's value again.")
    file, part = with_part(path)
    return Row(
        path,
        locator.find(file, place),
        place,
        label,
        _patient(place, patient),
        _split(place, split),
        part,
        None if annotations.lower() in NOT_GIVEN else locator.find(annotations, place),
        masks=_masks(place, locator, part, **masks) if masks else None,
    )


def _patient(place: str, cell: str) -> str:
    if "+" in cell and _ROUNDED.fullmatch(cell):
        raise TadaError(
            f'{place}: a spreadsheet has rounded the patient id to "{cell}", so that patients '
            "cannot be told apart. Export the table again, with that column as text."
        )
    return "" if is_placeholder(key := cell.lower()) or key in _NOBODY else cell


def _split(place: str, cell: str) -> Split:
    if (split := "train" if cell.lower() in NOT_GIVEN else split_named(cell)) is None:
        raise TadaError(
            f'{place}: the split is "{cell}". Write train or test, or leave it empty. '
            "To leave such rows out, list the others under `where:` in the config."
        )
    return split


def _masks(
    place: str,
    locator: Locator,
    part: Tile | int | None,
    instances: str = "",
    classes: str = "",
    complete: str = "",
) -> Masks | None:
    instances, classes, complete = (
        "" if cell.lower() in NOT_GIVEN else cell for cell in (instances, classes, complete)
    )
    if not instances:
        if classes:
            raise TadaError(f"{place} has `classes`, and no `instances` that outline the nuclei.")
        return None
    if complete and flag(complete) is None:
        raise TadaError(f'{place}: `complete` is "{complete}". Write true or false.')
    file, index = with_part(instances)
    class_file, class_index = with_part(classes)
    index = part if index is None else index
    return Masks(
        locator.find(file, place),
        locator.find(class_file, place) if classes else None,
        index if isinstance(index, int) else None,
        flag(complete),
        class_part=class_index if isinstance(class_index, int) else None,
    )


def with_part(name: str) -> tuple[str, Tile | int | None]:
    """Part a name such as ``slide.svs#0,224,224`` or ``patches.h5#17``."""
    if "#" not in name or not (match := _PART.fullmatch(name)):
        return name, None
    file, x, y, side = match.groups()
    return file, Tile(int(x), int(y), int(side)) if side else int(x)
