"""Findings as tables hold them: several in one cell, or a column for each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from pathlib import Path

from tada.data.copies import settle_copies
from tada.data.labels import Spellings, is_placeholder
from tada.data.reading import as_samples, is_table, read_rows
from tada.data.sample import Row, Sample
from tada.data.settings import DataSettings
from tada.data.slides.slide import is_whole_slide
from tada.data.splits import split_named
from tada.data.tables.columns import Table, flag
from tada.data.tables.spreadsheet import as_typed
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError

NO_FINDING = "No Finding"

_NOTHING = {"no finding", "no findings", "no_finding", "nofinding", "none"}
_UNCERTAIN = {"-1", "u", "uncertain"}
_WORDS = {"present": True, "positive": True, "absent": False, "negative": False}
_NO_FINDINGS = {"sex", "gender", "male", "female", "left", "right"}
"""Columns of 1 and 0 that are not taken for findings unless the config names them."""

Statement = tuple[tuple[str, bool | None], ...]
"""The findings that a row names, as typed: present, absent, or None for uncertain."""


@dataclass(frozen=True, slots=True)
class Examined(Sample):
    """An image with its findings. Any other is unknown, and all are if it has no ``label``."""

    present: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return self.present if self.label else ()


def states(samples: Sequence[Sample], findings: Sequence[str]) -> list[list[int]]:
    """For each sample and finding: 1 if present, 0 if absent, and -1 if unknown."""
    keys = list(map(class_key, findings))

    @cache
    def row(present: tuple[str, ...] = (), absent: tuple[str, ...] = ()) -> list[int]:
        said = dict.fromkeys(map(class_key, absent), 0) | dict.fromkeys(map(class_key, present), 1)
        return [said.get(key, -1) for key in keys]

    return [
        row(s.present, s.absent) if s.label and isinstance(s, Examined) else row() for s in samples
    ]


def read_findings(
    settings: DataSettings, known: Iterable[str] = (), site: Path | None = None
) -> list[Sample]:
    """Every image of the data, as an :class:`Examined`."""
    columns = _finding_columns(settings)
    unlabelled = settings.columns.model_copy(update={"label": ()})
    rows = read_rows(settings.model_copy(update={"columns": unlabelled}) if columns else settings)
    _refuse_slides(rows)
    if not columns:
        said = {row.place: _from_cell(row.label) for row in rows}
    else:
        said = _from_columns(Table(settings), columns, {row.place for row in rows})
        if not settings.columns.label:
            notices.print(
                f"{settings.data}: the findings are read from the columns {', '.join(columns)}. "
                "To choose others, add `columns: {label: [A, B]}` to the config."
            )

    spellings = Spellings(settings, known)
    named = [r._replace(label=name) for r in rows for name, is_so in said[r.place] if is_so]
    if (settings.ignore or settings.synonyms) and any(row.split == "train" for row in rows):
        spellings.check_settings({name for statement in said.values() for name, _ in statement})
    is_ignored = cache(spellings.is_ignored)
    ignored = {row.place for row in named if is_ignored(row.label)}
    rows = [row for row in rows if row.place not in ignored]
    named = [row._replace(label=name) for row in rows for name, _ in said[row.place]]
    spelled = spellings.of([row for row in named if not _is_nothing(row.label)], meant=())
    spelled |= {row.label: NO_FINDING for row in named if row.label not in spelled}

    def looked_for(*splits: str) -> frozenset[str]:
        typed = columns or {row.label for row in named if row.split in splits}
        return frozenset(n for n in map(spelled.get, typed) if n and not _is_nothing(n))

    sought = {"train": looked_for("train"), "test": looked_for("train", "test")}

    @cache
    def settled(statement: Statement, split: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        stated = [(n, is_so) for typed, is_so in statement if (n := spelled[typed])]
        present = {name for name, is_so in stated if is_so}
        complete = any(map(_is_nothing, present)) if columns else bool(stated)
        absent = sought[split] - {name for name, _ in stated} if complete else frozenset()
        absent |= {name for name, is_so in stated if is_so is False} - present
        return tuple(sorted(present & sought[split])), tuple(sorted(absent & sought[split]))

    plain = settings.model_copy(update={"ignore": (), "synonyms": {}})
    samples: list[Sample] = []
    for sample in as_samples([r._replace(label="") for r in rows], plain, site=site, edited=False):
        present, absent = settled(said[sample.place], sample.split)
        own = {field.name: getattr(sample, field.name) for field in fields(sample)}
        own["label"] = "|".join(present) or (NO_FINDING if absent else None)
        samples.append(Examined(**own, present=present, absent=absent))
    return settle_copies(samples, unlabel=settings.copies == "unlabel")


def in_one_cell(samples: Sequence[Sample]) -> list[Sample]:
    """The samples with a label that also says which findings are unknown."""
    examined = [sample for sample in samples if isinstance(sample, Examined)]
    names = sorted({name for sample in examined for name in sample.present})
    unknown = ([f"{n}?" for n in names if n not in s.present + s.absent] for s in examined)
    return [
        replace(sample, label=sample.label and "|".join([sample.label, *more]))
        for sample, more in zip(examined, unknown, strict=True)
    ]


def lists_findings(settings: DataSettings) -> bool:
    """Whether a table has a row with several findings, or with an uncertain one."""
    if not (settings.data.is_file() and is_table(settings.data)):
        return False
    table = Table(settings)
    if columns := _finding_columns(settings):
        indices = list(map(table.column, columns))
        rows = ([_cell(cells, index) for index in indices] for _, cells in table.rows())
        return any(sum(flag(c) is True for c in row) > 1 or _UNCERTAIN & {*row} for row in rows)
    index = _label_column(table)
    declared = set(map(class_key, settings.classes))
    labels = set() if index is None else {_cell(cells, index) for _, cells in table.rows()}
    return any("|" in label for label in labels - declared)


def _finding_columns(settings: DataSettings) -> Sequence[str]:
    """The headings of the findings' own columns; none if the labels are in one cell."""
    given = settings.columns.label
    if given == () or not (settings.data.is_file() and is_table(settings.data)):
        return ()
    table = Table(settings)
    if given and len(given) > 1:
        return [as_typed(table.header[table.column(name)]) for name in given]
    if not given and _label_column(table) is not None:
        return ()
    headings = {index: as_typed(cell) for index, cell in enumerate(table.header)}
    if given:
        headings = {(index := table.column(given[0])): headings[index]}
    headings = {i: name for i, name in headings.items() if given or _may_be_finding(name)}
    filled = set()
    for _, cells in table.rows():
        for index in list(headings):
            if _state(cell := _cell(cells, index)) is not None:
                filled.add(index)
            elif not _is_unknown(cell):
                del headings[index]
        if not headings:
            break
    return [name for index, name in headings.items() if index in filled]


def _label_column(table: Table) -> int | None:
    return table.by_name(["label"]).get("label")


def _may_be_finding(heading: str) -> bool:
    key = class_key(heading)
    return bool(key) and key not in _NO_FINDINGS and not split_named(re.sub(r"^is.?", "", key))


def _from_columns(table: Table, names: Sequence[str], places: set[str]) -> dict[str, Statement]:
    indices = list(map(table.column, names))

    @cache
    def statement(cells: tuple[str, ...]) -> Statement:
        for name, cell in zip(names, cells, strict=True):
            if _state(cell) is None and not _is_unknown(cell):
                raise TadaError(
                    f'{place}: "{name}" is "{cell}". Write 1 for present, 0 for absent, and -1 or '
                    "nothing for unknown."
                )
        pairs = zip(names, cells, strict=True)
        return tuple((n, _state(c)) for n, c in pairs if c in _UNCERTAIN or not _is_unknown(c))

    said = {}
    for place, cells in table.rows():
        if place in places:
            said[place] = statement(tuple(_cell(cells, index) for index in indices))
    return said


@lru_cache(maxsize=4096)
def _from_cell(cell: str) -> Statement:
    """``a|b``, ``a; b`` or ``['a', 'b']``. A question mark makes a finding uncertain."""
    listed = cell.startswith("[") and cell.endswith("]")
    names = re.findall(r"""['"]([^'"]+)['"]""", cell) if listed else re.split("[|;]", cell)
    names = [name.strip() for name in names if class_key(name) not in _UNCERTAIN]
    return tuple((n.strip("? "), None if "?" in n else True) for n in names if n.strip("? "))


def _cell(cells: list[str], index: int) -> str:
    return _key(cells[index]) if index < len(cells) else ""


@lru_cache(maxsize=4096)
def _key(cell: str) -> str:
    return class_key(as_typed(cell))


def _state(key: str) -> bool | None:
    return _WORDS.get(key, flag(key))


def _is_unknown(key: str) -> bool:
    return key in _UNCERTAIN or is_placeholder(key)


def _is_nothing(name: str) -> bool:
    return _key(name) in _NOTHING


def _refuse_slides(rows: Sequence[Row]) -> None:
    for row, following in zip(rows, [*rows[1:], None], strict=True):
        if is_whole_slide(row) or (following and following.place == row.place):
            raise TadaError(
                f"{row.place} is a whole slide, and `task: multilabel` reads single images. "
                "For a label of a whole slide, use `task: bags`."
            )
