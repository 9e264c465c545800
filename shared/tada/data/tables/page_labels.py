"""What ``labels.csv`` means for a site's rows: their labels, and the audit sample."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tada.data.copies import clashing_copies, real_paths
from tada.data.labels import near_miss
from tada.data.sample import Row, Sample
from tada.data.settings import DataSettings
from tada.data.tables.edits import LABELS, read_audit, read_labels, read_page_classes
from tada.data.tables.rows import locator_of, with_part
from tada.data.taxonomy import class_key
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted

FEWEST_UNRECORDED = 3
"""Release 0.2 did not record which classes were confirmed. One with this many labels was."""


class Matcher:
    """Finds the rows that lines of ``labels.csv`` mean, however either spells an image's path."""

    def __init__(self, rows: Sequence[Row | Sample], settings: DataSettings) -> None:
        self._rows, self._locator, self._real = rows, locator_of(settings), real_paths()
        self._found: dict[str, list[int]] = {}

    def lines(self, names: Iterable[str]) -> dict[int, str]:
        """The name that counts for each row. The table's own spelling has the last word."""
        in_order = sorted(names, key=lambda name: name in self._by_name)
        return {index: name for name in in_order for index in self.rows(name)}

    def rows(self, name: str) -> list[int]:
        if name not in self._found:
            if name in self._by_name:
                path, part = self._by_name[name].path, self._by_name[name].part
            else:
                file, part = with_part(name)
                path = self._locator.find(file, LABELS)
            self._found[name] = self._by_file.get((self._real(path), part), [])
        return self._found[name]

    @cached_property
    def _by_name(self) -> dict[str, Row | Sample]:
        return {row.name: row for row in self._rows}

    @cached_property
    def _by_file(self) -> dict[tuple[str, object], list[int]]:
        found: dict[tuple[str, object], list[int]] = defaultdict(list)
        for index, row in enumerate(self._rows):
            found[self._real(row.path), row.part].append(index)
        return found


def read(
    rows: Sequence[Row], settings: DataSettings, site: Path
) -> tuple[dict[int, str], dict[int, int]]:
    """By training row: the labels, and the numbers in the audit sample."""
    labels, audit, matcher = read_labels(site), read_audit(site), Matcher(rows, settings)
    if lost := sorted(name for name in labels if not matcher.rows(name)):
        notices.print(
            f"Warning: {site / LABELS} has labels for {counted(len(lost), 'image')} that "
            f"{settings.data} does not list, such as {lost[0]}. They are not used."
        )
    return (
        {i: labels[name] for i, name in matcher.lines(labels).items() if rows[i].split != "test"},
        {i: audit[name] for i, name in matcher.lines(audit).items() if rows[i].split != "test"},
    )


def slips(
    labels: Iterable[str], known: Iterable[str], settings: DataSettings, site: Path
) -> dict[str, str]:
    """The labels that were typed into the file and nearly spell a class, each with that class.

    Args:
        known: The classes of the package and of the site's own table.
    """
    confirmed, counts = read_page_classes(site), Counter(labels)
    others = (other for others in settings.synonyms.values() for other in others)
    listed = [*known, *settings.classes, *settings.synonyms, *others, *settings.ignore]
    classes = {class_key(name): name for name in [*listed, *confirmed]}
    found = {}
    for label, count in counts.most_common():
        if class_key(label) in classes:
            continue
        meant = near_miss(label, classes.values())
        if meant and (confirmed or count < FEWEST_UNRECORDED):
            found[label] = meant
        else:
            classes[class_key(label)] = label
    return found


def refuse_slips(
    rows: Sequence[Row],
    labels: Mapping[int, str],
    known: Collection[str],
    settings: DataSettings,
    site: Path,
) -> None:
    in_table = sorted({row.label for row in rows if row.split == "train"} - {""})
    for label, meant in slips(labels.values(), [*known, *in_table], settings, site).items():
        name = next(rows[index].name for index in labels if labels[index] == label)
        raise TadaError(
            f'{site / LABELS}: "{label}", the label of {name}, is not a known class. Did you mean '
            f'"{meant}"? Mend it, or answer this in `tada-client label`. If they are two classes, '
            f'you can also add "{label}" under `classes:` in the config.'
        )


def set_aside(rows: Sequence[Row], patients: Sequence[str], audit: Mapping[int, int]) -> list[Row]:
    """Make test rows of the audit sample, and of every other image of its patients.

    Only the sample keeps its labels, since the others were not chosen at random.
    """
    audited = {class_key(patients[index]) for index in audit}
    rows = list(rows)
    for index, row in enumerate(rows):
        if row.split == "train" and class_key(patients[index]) in audited:
            label = row.label if index in audit else ""
            rows[index] = row._replace(split="test", label=label, audit=audit.get(index, 0))
    return rows


def set_aside_copies(samples: list[Sample]) -> list[Sample]:
    """A copy of an image that is set aside goes with it, whichever patient it is filed under."""
    copies = {
        id(sample)
        for copies in clashing_copies(samples)
        if any(sample.audit is not None for sample in copies)
        for sample in copies
        if sample.split == "train"
    }
    return [
        replace(s, split="test", label=None, audit=0) if id(s) in copies else s for s in samples
    ]
