"""A table of images, as people save it."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tada.data.labels import NOT_GIVEN, near_miss
from tada.data.sample import Masks, Row, Split, Tile
from tada.data.settings import DataSettings
from tada.data.tables.locator import Locator
from tada.data.tables.spreadsheet import Grid, as_typed, is_workbook, read_grids
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError, did_you_mean

USUAL_NAMES = {
    "path": ("file", "filename", "filepath", "image", "imageid", "imagename", "imagepath"),
    "label": ("labels", "class", "diagnosis", "dx"),
    "patient": ("patientid", "lesionid"),
    "split": (),
    "annotations": (),
}
"""What else a column may be called, without case, spaces or punctuation."""

MASK_NAMES = {
    "instances": ("instancemask", "instancemap", "instmap"),
    "classes": ("classmask", "classmap", "typemap"),
    "complete": (),
}
"""The columns of nuclei. A table of classified images may use these names for anything else."""

HEADER_WITHIN = 50
_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
}
_ANSWERS = dict.fromkeys(("true", "yes", "y", "1", "1.0", "complete", "wahr", "vrai"), True)
_ANSWERS |= dict.fromkeys(("false", "no", "n", "0", "0.0", "partial", "falsch", "faux"), False)
_PART = re.compile(r"(.+\.\w+)#(\d{1,9})(?:,(\d{1,9}),([1-9]\d{0,8}))?")
_PERHAPS_MASKS = {"mask", "masks", "maskpath", "annotation", "annotations", "geojson"}
_FILE = re.compile(r"\.[A-Za-z]")


class _Header(NamedTuple):
    grid: Grid
    number: int
    cells: list[str]


def read_table(settings: DataSettings, *, masks: bool = False) -> Iterator[Row]:
    """The rows below the header that are not empty and that pass ``settings.where``.

    Args:
        masks: Read the columns of nuclei too.
    """
    table = settings.data
    header = _find_header(settings)
    columns = _map_columns(
        header.cells, settings, USUAL_NAMES | MASK_NAMES if masks else USUAL_NAMES
    )
    conditions = [
        (_column_named(name, header.cells, table), set(map(class_key, values)))
        for name, values in settings.where.items()
    ]
    if masks and "instances" not in columns:
        _refuse_unread_masks(header.cells, table)
    locator = Locator(settings.images or table.parent, search=settings.images is not None)
    width = len(header.cells)
    for number, cells in islice(enumerate(header.grid(), 1), header.number, None):
        place = f"{table.name}, row {number}"
        if not is_workbook(table) and "".join(cells[width:]).strip():
            raise TadaError(
                f"{place} has {len(cells)} cells, and the header has {width}. "
                "Put quotes around a cell that has the separator in it."
            )
        cells += [""] * (width - len(cells))
        values = {role: as_typed(cells[index]) for role, index in columns.items()}
        if not any(values.values()) or cells == header.cells:
            continue
        if all(class_key(cells[index]) in allowed for index, allowed in conditions):
            yield _row(place, locator, **values)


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
    if (side := "train" if split.lower() in NOT_GIVEN else _SPLITS.get(class_key(split))) is None:
        raise TadaError(f'{place}: the split is "{split}". Write train or test, or leave it empty.')
    file, part = _with_part(path)
    return Row(
        path,
        locator.find(file, place),
        place,
        label,
        "" if patient.lower() in NOT_GIVEN | {"-", "?", "none", "unknown"} else patient,
        side,
        part,
        locator.find(annotations, place) if annotations else None,
        masks=_masks(place, locator, part, **masks) if masks else None,
    )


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
    if complete and class_key(complete) not in _ANSWERS:
        raise TadaError(f'{place}: `complete` is "{complete}". Write true or false.')
    file, index = _with_part(instances)
    class_file, class_index = _with_part(classes)
    index = part if index is None else index
    return Masks(
        locator.find(file, place),
        locator.find(class_file, place) if classes else None,
        index if isinstance(index, int) else None,
        _ANSWERS.get(class_key(complete)),
        class_part=class_index if isinstance(class_index, int) else None,
    )


def _refuse_unread_masks(header: list[str], table: Path) -> None:
    if unread := next((cell for cell in header if _key(cell) in _PERHAPS_MASKS), None):
        raise TadaError(
            f'{table} has a column "{unread}", and none named "instances". If it holds the nuclei, '
            f"say so in the config: `columns: {{instances: {unread}}}`. If not, rename it."
        )


def names_masks(settings: DataSettings) -> bool:
    """Whether the table has a column of instance masks, and not one of numbers by that name."""
    header = _find_header(settings)
    names = _headings("instances", settings)
    columns = [index for index, cell in enumerate(header.cells) if _key(cell) in names]
    rows = islice(header.grid(), header.number, None) if columns else ()
    return any(_FILE.search(cell) for row in rows for i in columns for cell in row[i : i + 1])


def _with_part(name: str) -> tuple[str, Tile | int | None]:
    """Part a name such as ``slide.svs#0,224,224`` or ``patches.h5#17``."""
    if "#" not in name or not (match := _PART.fullmatch(name)):
        return name, None
    file, x, y, side = match.groups()
    return file, Tile(int(x), int(y), int(side)) if side else int(x)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", class_key(heading))


def _headings(role: str, settings: DataSettings) -> set[str]:
    given = getattr(settings.columns, role)
    return {_key(given)} if given else {role, *(USUAL_NAMES | MASK_NAMES)[role]}


def _find_header(settings: DataSettings) -> _Header:
    """The row that names a path column, and the most other columns."""
    table, grids = settings.data, read_grids(settings.data)
    if settings.sheet is not None:
        if settings.sheet not in grids:
            hint = did_you_mean(settings.sheet, grids)
            raise TadaError(f'{table} has no sheet "{settings.sheet}".{hint}')
        grids = {settings.sheet: grids[settings.sheet]}
    paths = _headings("path", settings)
    wanted = set().union(*(_headings(role, settings) for role in USUAL_NAMES))

    def fit(header: _Header) -> tuple[int, int]:
        return len(wanted.intersection(map(_key, header.cells))), len(header.cells)

    found: dict[str, _Header] = {}
    for name, grid in grids.items():
        top = (_Header(grid, *row) for row in enumerate(islice(grid(), HEADER_WITHIN), 1))
        if headers := [header for header in top if paths.intersection(map(_key, header.cells))]:
            found[name] = max(headers, key=fit)
    if not found:
        raise TadaError(
            f'{table} has no column "{settings.columns.path or "path"}" in its first '
            f"{HEADER_WITHIN} rows. Add a header such as path,label,patient,split, or name "
            "the column of the images in the config: `columns: {path: NAME}`."
        )
    if is_workbook(table) and len(found) > 1:
        raise TadaError(
            f"{table} lists images in several sheets: {', '.join(found)}. "
            "Choose one in the config: `sheet: NAME`."
        )
    return max(found.values(), key=fit)


def _map_columns(
    header: list[str], settings: DataSettings, roles: Mapping[str, Collection[str]]
) -> dict[str, int]:
    table = settings.data
    given = settings.columns.model_dump(include=set(roles), exclude_none=True)
    columns = {role: _column_named(name, header, table) for role, name in given.items()}
    free = {i: _key(cell) for i, cell in enumerate(header) if i not in columns.values()}
    for role in (role for role in roles if role not in given):
        usual = [index for index, key in free.items() if key in roles[role]]
        matches = [index for index, key in free.items() if key == role] or usual
        typos = [index for index, key in free.items() if near_miss(key, [role])]
        remedy = f"name the column in the config: `columns: {{{role}: NAME}}`."
        if len(matches) > 1:
            names = " and ".join(f'"{header[index]}"' for index in matches)
            raise TadaError(f"{table}: {names} could both be the {role}. Rename one, or {remedy}")
        if matches:
            columns[role] = matches[0]
        elif typos:
            raise TadaError(
                f'{table} has a column "{header[typos[0]]}". Did you mean "{role}"? '
                f"Rename it, or {remedy}"
            )
    return columns


def _column_named(name: str, header: list[str], table: Path) -> int:
    matches = [index for index, cell in enumerate(header) if _key(cell) == _key(name)]
    if len(matches) != 1:
        count = "several columns" if matches else "no column"
        raise TadaError(f'{table} has {count} "{name}". Its columns: {", ".join(header)}.')
    return matches[0]
