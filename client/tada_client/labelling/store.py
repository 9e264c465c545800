"""A site's labels, while another sitting, a command or a spreadsheet may be changing them too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock

from tada.data import DataSettings, Sample
from tada.data.forgotten import forgotten_patients
from tada.data.labels import UNDECIDED, is_placeholder, near_miss
from tada.data.limits import MAX_CLASSES, MAX_LABEL_LENGTH
from tada.data.tables import edits
from tada.data.tables.page_labels import Matcher, slips
from tada.data.taxonomy import class_key
from tada.runtime.errors import TadaError
from tada.scores.metrics import united
from tada_client.labelling.requests import Change, Unknown


class NewClass(TadaError):
    """A name that is no class yet. It may be a slip for the class ``meant``, or its beginning."""

    def __init__(self, name: str, meant: str | None) -> None:
        super().__init__(f'"{name}" is not a known class.')
        self.name, self.meant = name, meant


class Outdated(TadaError):
    """The page shows something that has changed since."""


def labels_lock(site: Path) -> BaseFileLock:
    return FileLock(site / ".labels.lock")


@contextmanager
def editing_labels(site: Path) -> Iterator[dict[str, str]]:
    """Yield the labels as the file has them now, and save them if the block changed any."""
    with labels_lock(site):
        labels = edits.read_labels(site)
        yield (edited := dict(labels))
        if edited != labels:
            edits.write_labels(site, edited)


class Store:
    """The table's labels with those of ``labels.csv`` over them, as of the last :meth:`refresh`.

    Args:
        samples: With the table's labels only. An image is a position among these.
        known: The package's classes. ``predicted`` are those of the site's model.

    Attributes:
        labels: By image; those of ``labels.csv`` first, from its last line up.
        saved: The number of labels in ``labels.csv``.
        audit: The audit sample, in order.
        keys: Each class in the place of its key; None where a class is no longer in use.
        slips: For each label that was typed into the file and nearly spells a class, that class.
    """

    def __init__(
        self,
        site: Path,
        settings: DataSettings,
        samples: Sequence[Sample],
        known: Sequence[str],
        predicted: Sequence[str],
    ) -> None:
        self._site, self._settings, self._samples = site, settings, samples
        self._matcher = Matcher(samples, settings)
        self._in_table = {image: s.label for image, s in enumerate(samples) if s.label}
        self._known = united([known, predicted, self._in_table.values()])
        self._offered = united([predicted, settings.classes, self._in_table.values()])
        self._synonyms = {
            class_key(other): name for name, others in settings.synonyms.items() for other in others
        }
        self.refresh()

    @property
    def classes(self) -> list[str]:
        return list(filter(None, self.keys))

    def refresh(self) -> None:
        with labels_lock(self._site):
            self._read(edits.read_labels(self._site))

    def change(self, changes: Sequence[Change], *, unknown: Unknown) -> list[Change]:
        """Save all the changes or none, and return them with each class as it is spelt."""
        with editing_labels(self._site) as lines:
            self._read(lines)
            made = [self._checked(change, ask=unknown == "ask") for change in changes]
            names = defaultdict(list)
            for name in lines:
                for image in self._matcher.rows(name):
                    names[image].append(name)
            for change in made:
                name, *others = names[change.image] or [self._samples[change.image].name]
                for outdated in (name, *others):
                    lines.pop(outdated, None)
                if change.label != self._in_table.get(change.image, ""):
                    lines[name] = change.label
            if unknown == "make":
                self._record([change.label for change in made])
        return made

    def settle(self, typed: str, meant: str) -> None:
        """Mend a slip throughout the file. If it is ``meant`` as it was typed, it is a class."""
        with editing_labels(self._site) as lines:
            self._read(lines)
            if meant not in (typed, self.slips.get(typed)) or typed not in self.slips:
                raise Outdated(f'"{typed}" has been settled in another tab or sitting.')
            lines |= {name: meant for name in lines if class_key(lines[name]) == class_key(typed)}
            self._record([meant])

    def begin_audit(self, images: Sequence[int]) -> None:
        with labels_lock(self._site):
            self._read(edits.read_labels(self._site))
            if self.audit or not self.labels.keys().isdisjoint(images):
                raise Outdated("Another tab or sitting has just drawn a sample, or given a label.")
            numbers = {self._samples[image].name: n for n, image in enumerate(images, 1)}
            edits.write_audit(self._site, numbers)

    def _read(self, lines: Mapping[str, str]) -> None:
        place = {name: index for index, name in enumerate(lines)}
        found = sorted(self._matcher.lines(lines).items(), key=lambda pair: -place[pair[1]])
        typed = {image: lines[name] for image, name in found}
        self.slips = slips(typed.values(), self._known, self._settings, self._site)
        recorded = edits.read_page_classes(self._site)
        spelt = {class_key(name): name for name in [*recorded, *self._known, *self._offered]}

        @cache
        def spelling(label: str) -> str:
            key = class_key(label := self._synonyms.get(class_key(label), label))
            blank = key not in spelt and key not in UNDECIDED and is_placeholder(key)
            return "" if blank else spelt.setdefault(key, label)

        doubtful = set(map(spelling, self.slips))
        given = {image: spelling(label) for image, label in typed.items()}
        every = given | self._in_table | given
        self.labels = {image: label for image, label in every.items() if label}
        self.saved = len(lines)
        in_use = united([self._offered, filter(None, reversed(given.values()))])
        in_use = tuple(name for name in in_use if name not in doubtful)
        current = {class_key(name): name for name in in_use}
        self.keys = [current.get(class_key(name)) for name in self._record(in_use)]
        audit = edits.read_audit(self._site)
        numbers = {image: audit[name] for image, name in self._matcher.lines(audit).items()}
        self.audit = sorted(numbers, key=numbers.__getitem__)

    def _record(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Give each new class the next key, for good."""
        recorded = edits.read_page_classes(self._site)
        if list(every := united([recorded, filter(None, classes)])) != recorded:
            edits.write_page_classes(self._site, every)
        return every

    def _checked(self, change: Change, *, ask: bool) -> Change:
        sample, now = self._samples[change.image], self.labels.get(change.image, "")
        if now != change.was:
            state = f'is now "{now}"' if now else "now has no label"
            raise Outdated(f"Not saved: {sample.name} {state}, from another tab or sitting.")
        if forgotten_patients(self._site)(sample.patient):
            raise TadaError(f"{sample.name} is of a patient who has been forgotten. Skip it.")
        if not change.label and change.image in self._in_table:
            raise TadaError(f"{sample.name} has a label in your own table. Remove it there.")
        label = change.label and self._class_named(" ".join(change.label.split()), ask)
        return change.model_copy(update={"label": label})

    def _class_named(self, name: str, ask: bool) -> str:
        name = self._synonyms.get(class_key(name), name)
        key, classes = class_key(name), {class_key(known): known for known in self.classes}
        if key in classes:
            return classes[key]
        if is_placeholder(key):
            raise TadaError(f'"{name}" means no label in a table. Choose another name, or skip.')
        if len(name) > MAX_LABEL_LENGTH or not name.isprintable():
            raise TadaError(f"A class name has at most {MAX_LABEL_LENGTH} printable characters.")
        if len(classes) >= MAX_CLASSES:
            raise TadaError(f"A site can have at most {MAX_CLASSES:,} classes.")
        if ask:
            begun = [known for other, known in classes.items() if other.startswith(key)]
            raise NewClass(name, begun[0] if len(begun) == 1 else near_miss(name, self.classes))
        return name
