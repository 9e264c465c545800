"""Removing one patient from everything that a site keeps by name or by image."""

import csv
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tada.data.images.loading import UnreadableImage, content_key
from tada.data.reading import read_rows, with_tiles
from tada.data.sample import Row, Sample
from tada.data.tables.edits import forget_patient
from tada.data.tables.locator import Locator
from tada.data.tables.spreadsheet import as_typed
from tada.data.taxonomy import class_key
from tada.encoders import cache
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.files import replacing
from tada_client.labelling.store import editing_labels
from tada_client.site.config import SiteConfig


@dataclass(frozen=True)
class Forgotten:
    """What was removed.

    Attributes:
        places: Where the user's own data lists the patient.
        unreadable: Images that could not be read, so that their cache entries were not found.
    """

    places: list[str]
    cache_entries: int
    labels: int
    predictions: int
    unreadable: int


def forget(folder: Path, config: SiteConfig, patient: str) -> Forgotten:
    """Remove ``patient`` from the cache, the labels and the predictions, and from later runs.

    It is safe to repeat, so a second call finishes one that was interrupted.
    """
    key, listed = class_key(patient), read_rows(config)
    rows = [row for row in listed if class_key(row.patient or row.name) == key]
    rows = rows or _rows_of_file(listed, patient, config)
    if not rows:
        raise TadaError(
            f'{config.data} has no patient "{patient}". If their rows are already deleted, their '
            f"images cannot be looked up: put the rows back and repeat this, or delete "
            f"{config.cache} and their lines in labels.csv and predictions*.csv."
        )
    keys = {class_key(row.patient or row.name) for row in rows}
    for each in keys:
        forget_patient(folder, each)
    names = {row.name for row in rows}

    def is_theirs(name: str) -> bool:
        return name in names or name.rpartition("#")[0] in names

    with editing_labels(folder) as labels:
        labelled = [labels.pop(name) for name in list(labels) if is_theirs(name)]
    predictions = _drop_rows(folder / "predictions.csv", is_theirs)
    _drop_rows(folder / "predictions-slides.csv", is_theirs)
    _drop_rows(folder / "predictions-patients.csv", lambda name: class_key(name) in keys)
    images, unreadable = _content_keys(folder, config, rows)
    entries = cache.forget(config.cache, images)
    return Forgotten([row.place for row in rows], entries, len(labelled), predictions, unreadable)


def _rows_of_file(rows: list[Row], typed: str, config: SiteConfig) -> list[Row]:
    """The rows of the image at a path that is absolute, or starts here or where the data is."""
    if not typed:
        return []
    root = config.images or (config.data if config.data.is_dir() else config.data.parent)
    meant = [Locator(root, search=False).find(typed, "forget"), Path(typed).absolute()]
    names, files = {path.name for path in meant}, set(map(os.path.realpath, meant))
    found = [
        row
        for row in rows
        if row.part is None and row.path.name in names and os.path.realpath(row.path) in files
    ]
    if len({os.path.realpath(row.path) for row in found}) > 1:
        raise TadaError(f'"{typed}" could be {meant[0]} or {meant[1]}. Give its whole path.')
    if owner := next((row.patient for row in found if row.patient), None):
        raise TadaError(
            f'{typed} is an image of the patient "{owner}". To forget all their images, give '
            "that id."
        )
    return found


def _content_keys(folder: Path, config: SiteConfig, rows: list[Row]) -> tuple[set[str], int]:
    """The keys of the images, with slides tiled as each of the site's packages tiles them."""
    keys, unreadable = set(), set()
    for path in (folder / "packages").glob("[!.]*.safetensors"):
        if (package := Package.load(path)).info.task != "classification":
            continue  # Nothing is cached for nuclei.
        for row in with_tiles(rows, config, package.preprocessing.scale, annotated=True):
            sample = Sample(row.name, row.path, None, "", part=row.part, problem=row.problem)
            try:
                keys.add(content_key(sample))
            except UnreadableImage:
                unreadable.add(row.name)
    return keys, len(unreadable)


def _drop_rows(path: Path, is_theirs: Callable[[str], bool]) -> int:
    """Rewrite one of the site's tables without the rows whose first cell is the patient's."""
    if not path.exists():
        return 0
    # Bytes that are not UTF-8 pass through, in case a spreadsheet has saved the table since.
    with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        rows = list(filter(None, csv.reader(file)))
    kept = rows[:1] + [row for row in rows[1:] if not is_theirs(as_typed(row[0]))]
    with (
        replacing(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        csv.writer(file).writerows(kept)
    return len(rows) - len(kept)
