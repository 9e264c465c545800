"""A party's data as bags. A slide stays one sample, so that its tiles take next to no memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from tada.data.feature_files import FeatureFile, is_feature_file
from tada.data.labels import Spellings, is_placeholder
from tada.data.reading import as_samples, is_table, read_rows, with_tiles
from tada.data.sample import Row, Sample, Scale, Tile, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides.slide import is_whole_slide
from tada.data.tables.columns import Table
from tada.data.tables.rows import cells_of
from tada.data.taxonomy import class_key
from tada.runtime.console import notices, progress
from tada.runtime.errors import TadaError


@dataclass(frozen=True, slots=True)
class Member(Sample):
    """An image or a slide in a bag. Its ``label`` and ``patient`` are the bag's.

    Attributes:
        tiles: ``(tiles, 3)``, the x, y and side of each of a slide's tiles.
        shown: The class of each tile, or of the image, if the data says more than the bag's label.
    """

    bag: str = ""
    tiles: np.ndarray | None = field(default=None, compare=False)
    shown: tuple[str | None, ...] = ()

    @property
    def size(self) -> int:
        return 1 if self.tiles is None else len(self.tiles)

    @property
    def slide(self) -> str | None:
        return Sample.slide.fget(self) if self.tiles is None else self.name  # type: ignore[attr-defined]

    def parts(self, chosen: slice = slice(None)) -> list[Sample]:
        """The image itself, or the ``chosen`` tiles of the slide."""
        if self.tiles is None:
            return [self]
        tiles = (Tile(*corner) for corner in self.tiles[chosen].tolist())
        return [
            Sample(
                f"{self.name}#{tile}", self.path, None, self.patient, part=tile, levels=self.levels
            )
            for tile in tiles
        ]

    def as_rows(self) -> list[Sample]:
        """Itself or, if its tiles have classes of their own, each tile with its class."""
        if not self.shown:
            return [self]
        own = {"split": self.split, "patient_known": self.patient_known}
        pairs = zip(self.parts(), self.shown, strict=True)
        return [replace(tile, label=label, **own) for tile, label in pairs]  # type: ignore[arg-type]


def bags_of(members: Sequence[Member], rows: Iterable[int] | None = None) -> list[list[int]]:
    """The positions of each bag's members, of all or of those at ``rows``."""
    bags = defaultdict(list)
    for row in range(len(members)) if rows is None else rows:
        bags[members[row].bag].append(row)
    return list(bags.values())


def read_bags(
    settings: DataSettings,
    known: Sequence[str],
    scale: Scale | None,
    site: Path | None = None,
    *,
    labels: bool = True,
) -> list[Member]:
    """Every row of the data.

    Args:
        known: The package's classes, the background first.
        labels: Whether labels and splits are read. Data to be predicted needs neither.
    """
    rows = read_rows(settings, labels=labels, tiles=False)
    rows = rows if labels else [row._replace(label="", split="test") for row in rows]
    by_place = {row.place: row for row in rows}
    samples = as_samples(rows, settings, known=known, site=site, edited=False)
    spellings = Spellings(settings, [*known, *{s.label: 0 for s in samples if s.label}])
    members = []
    with progress("Finding tissue", len(samples)) as advance:
        for sample, bag in zip(samples, _bag_names(samples, settings), strict=True):
            own = {f.name: getattr(sample, f.name) for f in fields(sample)}
            member, row = Member(**own, bag=bag), by_place[sample.place]
            if sample.part is None:
                member = _tiled(member, row, settings, scale, spellings if labels else None)
            members.append(member)
            advance(1)
    bags = [[members[row] for row in bag] for bag in bags_of(members)]
    mixed = [bag for bag in bags if len({member.label for member in bag} - {None}) > 1]
    if mixed:
        notices.print(
            f'{mixed[0][0].place}: the rows of the bag "{mixed[0][0].bag}" have different labels, '
            "so labels are taken to be those of tiles. A bag has the class that any of them shows."
        )
    settled = {id(m): new for bag in bags for m, new in _as_one_bag(bag, known, bool(mixed))}
    return [settled[id(member)] for member in members]


def _bag_names(samples: Sequence[Sample], settings: DataSettings) -> Iterator[str]:
    """The cell in the column ``bag``; else the slide; else the patient."""
    cells = [("",)] * len(samples)
    if is_table(settings.data):
        headings = [cell for cell in Table(settings).header if class_key(cell) == "bag"]
        cells = cells_of(samples, settings, headings[:1]) if headings else cells  # type: ignore[assignment]
    spelled: dict[str, str] = {}
    for sample, (cell,) in zip(samples, cells, strict=True):
        if not is_placeholder(cell.lower()):
            yield spelled.setdefault(class_key(cell), cell)
        elif is_whole_slide(sample) or _holds_tiles(sample):
            yield sample.name
        else:
            yield sample.slide or sample.patient


def _holds_tiles(sample: Sample) -> bool:
    if sample.part is None and is_feature_file(sample.path):
        with suppress(UnreadableImage):
            return bool(FeatureFile.at(sample.path).count)
    return False


def _tiled(
    member: Member,
    row: Row,
    settings: DataSettings,
    scale: Scale | None,
    spellings: Spellings | None,
) -> Member:
    """A slide with its tiles, and with the classes that any annotations give them."""
    if not is_whole_slide(row):
        try:
            parts = FeatureFile.at(row.path).tiles() if _holds_tiles(member) else []
        except UnreadableImage as error:
            return replace(member, problem=error.cause)
        return replace(member, tiles=np.array(parts, np.int32)) if parts else member
    quiet = settings.model_copy(update={"label_tiles": False})
    tiles = with_tiles([row], quiet, scale, annotated=bool(spellings))
    if tiles[0].part is None:
        return replace(member, problem=tiles[0].problem)
    shown: tuple[str | None, ...] = ()
    if spellings and any(tile.label for tile in tiles):
        spelled = spellings.of([t for t in tiles if not spellings.is_ignored(t.label)], meant=())
        shown = tuple(spelled.get(tile.label) for tile in tiles)
    return replace(member, tiles=np.array([tile.part for tile in tiles], np.int32), shown=shown)


def _as_one_bag(
    bag: Sequence[Member], known: Sequence[str], of_tiles: bool
) -> Iterator[tuple[Member, Member]]:
    """Each member, and itself with the bag's label and patient."""
    first = next((member for member in bag if member.patient_known), bag[0])
    for member in bag:
        other_patient = member.patient_known and member.patient != first.patient
        if other_patient or member.split != first.split:
            raise TadaError(
                f'{member.place}: the bag "{member.bag}" has another '
                f"{'patient' if other_patient else 'split'} here than at {first.place}. Give each "
                "bag one patient and one split, and two bags different names."
            )
    labels = {member.label for member in bag if member.label}
    labels = labels - set(known[:1]) or labels
    if len(labels) > 1 and known:
        notices.print(
            f'Warning: {first.place}: the bag "{first.bag}" shows {" and ".join(sorted(labels))}, '
            "and a bag has one class. It counts as unlabelled."
        )
    label = labels.pop() if len(labels) == 1 else None
    patient, is_known = first.patient if first.patient_known else first.bag, first.patient_known
    for member in bag:
        shown = member.shown or ((member.label,) if of_tiles and member.tiles is None else ())
        yield (
            member,
            replace(member, label=label, patient=patient, patient_known=is_known, shown=shown),
        )
