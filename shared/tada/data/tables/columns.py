"""Where a table's header is, and which of its columns means what."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tada.data.labels import NOT_GIVEN, near_miss
from tada.data.settings import DataSettings
from tada.data.splits import split_named
from tada.data.tables.spreadsheet import Grid, as_typed, is_workbook, read_grids
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError, did_you_mean

USUAL_NAMES = {
    "path": (
        "file filename filepath image imageid imagename imagepath",
        "img imgid imgname imgpath imagefile imagefilename imageindex",
        "slide slideid slidename slidepath",
    ),
    "label": (
        "labels class diagnosis dx",
        "classname classlabel labelname groundtruth finding findings findinglabels target",
    ),
    "patient": (
        "patientid",
        "lesionid",
        "patientno patientnr patientnumber patid pid mrn subject subjectid participantid",
        "case caseid",
    ),
    "split": (),
    "annotations": (),
}
"""What else a column may be called, without case, spaces or punctuation; the likeliest first."""

MASK_NAMES = {
    "instances": ("instancemask instancemap instmap",),
    "classes": ("classmask classmap typemap",),
    "complete": (),
}
"""The columns of nuclei. A table of classified images may use these names for anything else."""

HEADER_WITHIN = 50
_FEW_VALUES = 20
_FLAGS = dict.fromkeys(("true", "yes", "y", "x", "1", "complete", "wahr", "vrai"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "0", "partial", "falsch", "faux"), False)
_PERHAPS_MASKS = {"mask", "masks", "maskpath", "annotation", "annotations", "geojson"}
_PERHAPS_SPLIT = re.compile(r".*split.*|(data|sub)?set|partition|fold|phase|usage")
_NO_CLASSES = {"male", "female", "left", "right"}


def flag(cell: str) -> bool | None:
    """What a cell such as ``1``, ``yes`` or ``FALSE`` says; None for any other."""
    return _FLAGS.get(class_key(cell))


class Columns(NamedTuple):
    """The index of each role's column; and of each class's, where the labels are one-hot."""

    header: list[str]
    single: dict[str, int]
    one_hot: list[int]

    def values(self, cells: list[str], place: str) -> dict[str, str]:
        """Each role's cell. The classes of a row with several are joined by ``|``."""
        values = {role: as_typed(cells[index]) for role, index in self.single.items()}
        if self.one_hot:
            chosen = (index for index in self.one_hot if self._is_set(cells, index, place))
            values["label"] = "|".join(as_typed(self.header[index]) for index in chosen)
        marked = flag(values["split"]) if "split" in values else None
        if marked is not None and (split := _flagged_split(self.header[self.single["split"]])):
            values["split"] = "test" if marked == (split == "test") else "train"
        return values

    def _is_set(self, cells: list[str], index: int, place: str) -> bool:
        if (answer := flag(cells[index])) is None and class_key(cells[index]) not in NOT_GIVEN:
            raise TadaError(f'{place}: "{self.header[index]}" is "{cells[index]}". Write 1 or 0.')
        return bool(answer)


class Table:
    """The sheet or the separator, and the row, that name a path column and the most others."""

    def __init__(self, settings: DataSettings) -> None:
        self.path, self._settings = settings.data, settings
        grids, sheet = read_grids(self.path), settings.sheet
        if sheet is not None:
            if sheet not in grids:
                raise TadaError(f'{self.path} has no sheet "{sheet}".{did_you_mean(sheet, grids)}')
            grids = {sheet: grids[sheet]}
        paths = self._headings("path")
        wanted = set().union(*map(self._headings, USUAL_NAMES))

        def fit(header: tuple[Grid, int, list[str]]) -> tuple[int, int]:
            return len(wanted.intersection(map(_key, header[2]))), len(header[2])

        found = {}
        for name, grid in grids.items():
            top = ((grid, *row) for row in enumerate(islice(grid(), HEADER_WITHIN), 1))
            if headers := [header for header in top if paths.intersection(map(_key, header[2]))]:
                found[name] = max(headers, key=fit)
        if not found:
            raise TadaError(
                f'{self.path} has no column "{settings.columns.path or "path"}" in its first '
                f"{HEADER_WITHIN} rows. Add a header such as path,label,patient,split, or name "
                "the column of the images in the config: `columns: {path: NAME}`."
            )
        if is_workbook(self.path) and len(found) > 1:
            raise TadaError(
                f"{self.path} lists images in several sheets: {', '.join(found)}. "
                "Choose one in the config: `sheet: NAME`."
            )
        self.separator = max(found, key=lambda name: fit(found[name]))  # of a workbook, the sheet
        self._grid, self._number, self.header = found[self.separator]

    def above(self) -> list[list[str]]:
        """The rows above the header."""
        return list(islice(self._grid(), self._number - 1))

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """The place and the cells of each row below the header, but for repeats of the header."""
        name, path = self.path.name, self.by_name(["path"])["path"]
        for number, cells in islice(enumerate(self._grid(), 1), self._number, None):
            if len(cells) <= path or cells[path].lstrip("\ufeff") != self.header[path]:
                yield f"{name}, row {number}", cells

    def column(self, name: str) -> int:
        """The column with this heading, or else with this role."""
        is_role = name in USUAL_NAMES and name not in map(_key, self.header)
        if is_role and (found := self.by_name([name])):
            return found[name]
        return self._headed(name)

    def columns(self, *, masks: bool, labels: bool) -> Columns:
        """The columns by their names, and the split and one-hot labels also by what they hold."""
        roles = [role for role in USUAL_NAMES if labels or role not in ("label", "split")]
        single, given = self.by_name([*roles, *(MASK_NAMES if masks else ())]), self._given
        if masks and "instances" not in single:
            self._refuse_unread_masks()
        one_hot = list(map(self._headed, given["label"])) if len(given.get("label", ())) > 1 else []
        sought = {"label", "split"} - single.keys() - given.keys() - ({"label"} if masks else set())
        if not labels or not sought:
            return Columns(self.header, single, one_hot if labels else [])
        spare = {i for i, cell in enumerate(self.header) if cell.strip()} - {*single.values()}
        held = self._few_values(spare - set(one_hot))
        if "split" in sought:
            single |= self._split_by_content(held)
        if "label" in sought and not (one_hot := self._one_hot(held, single)):
            others = ", ".join(self.header[i] for i in sorted(spare - {*single.values()}))
            if not self.names_masks():
                hint = f" Is it one of {others}? Then add `columns: {{label: NAME}}` to the config."
                notices.print(
                    f"Warning: {self.path} has no label column, so its images are unlabelled."
                    + (hint if others else "")
                )
        return Columns(self.header, single, one_hot)

    def names_masks(self) -> bool:
        """Whether there is a column of instance masks, and not one of numbers by that name."""
        names = self._headings("instances")
        columns = [index for index, cell in enumerate(self.header) if _key(cell) in names]
        cells = (cell for i in columns for _, row in self.rows() for cell in row[i : i + 1])
        return any(re.search(r"\.[A-Za-z]", cell) for cell in cells)

    @property
    def _given(self) -> dict[str, tuple[str, ...]]:
        given = self._settings.columns.model_dump(exclude_none=True)
        return {role: (name,) if isinstance(name, str) else name for role, name in given.items()}

    def _headings(self, role: str) -> set[str]:
        usual = " ".join((role, *(USUAL_NAMES | MASK_NAMES)[role])).split()
        return set(map(_key, self._given.get(role, usual)))

    def _headed(self, name: str) -> int:
        matches = [index for index, cell in enumerate(self.header) if _key(cell) == _key(name)]
        matches = [index for index in matches if self.header[index].strip() == name] or matches
        if len(matches) != 1:
            count = "several columns" if matches else "no column"
            names = ", ".join(self.header)
            raise TadaError(f'{self.path} has {count} "{name}". Its columns: {names}.')
        return matches[0]

    def by_name(self, roles: list[str]) -> dict[str, int]:
        given = self._given
        columns = {r: self._headed(given[r][0]) for r in roles if len(given.get(r, ())) == 1}
        taken = {_key(name) for names in given.values() for name in names}
        free = {i: key for i, cell in enumerate(self.header) if (key := _key(cell)) not in taken}
        for role in (role for role in roles if role not in given):
            for names in (role, *(USUAL_NAMES | MASK_NAMES)[role]):
                if matches := [index for index, key in free.items() if key in names.split()]:
                    columns[role] = self._only(matches, role)
                    break
            else:
                for index in (index for index, key in free.items() if near_miss(key, [role])):
                    raise TadaError(
                        f'{self.path} has a column "{self.header[index]}". Did you mean "{role}"? '
                        f"Rename it, or name the column in the config: `columns: {{{role}: NAME}}`."
                    )
        return columns

    def _only(self, matches: list[int], role: str) -> int:
        if len(matches) > 1:
            names = " and ".join(f'"{self.header[index]}"' for index in matches)
            raise TadaError(
                f"{self.path}: {names} could both be the {role}. Rename one, or name the column "
                f"in the config: `columns: {{{role}: NAME}}`."
            )
        return matches[0]

    def _few_values(self, columns: Iterable[int]) -> dict[int, set[str]]:
        """What each of the columns holds, unless that is nothing or many different things."""
        held: dict[int, set[str]] = {index: set() for index in sorted(columns)}
        for _, cells in self.rows():
            held = {index: values for index, values in held.items() if len(values) <= _FEW_VALUES}
            if not held:
                break
            for index, values in held.items():
                values.update(cells[index : index + 1])
        keys = {index: set(map(class_key, values)) - NOT_GIVEN for index, values in held.items()}
        return {i: keys[i] for i in held if keys[i] and len(held[i]) <= _FEW_VALUES}

    def _split_by_content(self, held: dict[int, set[str]]) -> dict[str, int]:
        matches = []
        for index, values in held.items():
            name, splits = self.header[index], set(map(split_named, values))
            named = _PERHAPS_SPLIT.fullmatch(_key(name))
            if {"train", "test"} <= splits or (named and "test" in splits):
                matches.append(index)
            elif _flagged_split(name) and values <= _FLAGS.keys():
                raise TadaError(
                    f'{self.path}: the column "{name}" looks like the split. If it is, add '
                    f"`columns: {{split: {name}}}` to the config; if not, `columns: {{split: []}}`."
                )
        return {"split": self._only(matches, "split")} if matches else {}

    def _one_hot(self, held: dict[int, set[str]], single: dict[str, int]) -> list[int]:
        """The columns of 0 and 1, if no row has a 1 in two of them, or 0 in all."""
        flags = [i for i, values in held.items() if values <= {"0", "1", "true", "false"}]
        flags = [i for i in flags if _key(self.header[i]) not in _NO_CLASSES]
        flags = [index for index in flags if index not in single.values()]
        if len(flags) < 2:
            return []
        for _, cells in self.rows():
            answers = [flag(cell) for index in flags for cell in cells[index : index + 1]]
            if answers.count(True) != 1 and set(answers) - {None}:
                return []
        names = ", ".join(self.header[index] for index in flags)
        notices.print(
            f"{self.path}: the labels are read from the columns {names}. If those are no classes, "
            "add `columns: {label: []}` to the config."
        )
        return flags

    def _refuse_unread_masks(self) -> None:
        for unread in (cell for cell in self.header if _key(cell) in _PERHAPS_MASKS):
            raise TadaError(
                f'{self.path} has a column "{unread}", and none named "instances". If it holds the '
                f"nuclei, say so in the config: `columns: {{instances: {unread}}}`. "
                "If not, rename it."
            )


def _flagged_split(heading: str) -> str | None:
    """The split that a 1 means in a column such as ``is_test``."""
    return split_named(_key(heading).removeprefix("is"))


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", class_key(heading))
