"""Removing one patient from everything that a site keeps by name or by image."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tada.adaptation.task import task_for
from tada.data.copies import real_paths
from tada.data.forgotten import forget_patient, forgotten_images
from tada.data.kinds import CONTACT_SHEET
from tada.data.loading import content_key
from tada.data.reading import read_rows, with_tiles
from tada.data.sample import Row, Sample, UnreadableImage
from tada.data.tables.edits import LABELS, drop_rows
from tada.data.tables.locator import Locator
from tada.data.tables.rows import locator_of, with_part
from tada.data.taxonomy import class_key
from tada.encoders import cache
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.scores.destination import RUN_MAPS, remove_maps
from tada_client.config import SiteConfig
from tada_client.labelling.store import labels_lock
from tada_client.outgoing import contribution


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
    """Remove ``patient`` from the cache, labels, predictions, stored update and later runs.

    It is safe to repeat, so a second call finishes one that was interrupted.
    """
    key, listed = class_key(patient), read_rows(config, tiles=False)
    rows = [row for row in listed if class_key(row.patient or row.name) == key]
    rows = rows or _rows_of_file(listed, patient, config)
    if not rows:
        raise TadaError(
            f'{config.data} has no patient "{patient}". If their rows are already deleted, their '
            f"images cannot be looked up: put the rows back and repeat this, or delete "
            f"{config.cache} and their lines in labels.csv and predictions*.csv."
        )
    for each, images in groupby(rows, lambda row: class_key(row.patient or row.name)):
        forget_patient(folder, each, images)
    keys = {class_key(row.patient or row.name) for row in rows}
    (folder / contribution.PATH).unlink(missing_ok=True)
    (folder / CONTACT_SHEET).unlink(missing_ok=True)
    remove_maps(folder / RUN_MAPS, {row.path.stem for row in rows})
    shows_forgotten = forgotten_images(folder)
    contents, unreadable = _content_keys(folder, config, rows)
    entries = cache.forget(config.cache, contents)

    is_theirs = _names_one_of(rows + list(filter(shows_forgotten, listed)), listed, config)
    with labels_lock(folder):
        labels = drop_rows(folder / LABELS, is_theirs) if (folder / LABELS).exists() else 0
    predictions = 0
    for table in sorted(folder.glob("predictions*.csv")):
        if table.samefile(config.data):
            continue
        if "-patients" in table.stem or "-bags" in table.stem:
            drop_rows(table, lambda name: class_key(name) in keys, key="patient")
        elif "-slides" in table.stem:
            drop_rows(table, is_theirs)
        else:
            predictions += drop_rows(table, is_theirs)
    return Forgotten([row.place for row in rows], entries, labels, predictions, unreadable)


def _names_one_of(rows: list[Row], listed: list[Row], config: SiteConfig) -> Callable[[str], bool]:
    """The test of whether a table's cell means one of ``rows``, or a tile of one.

    The cell may spell the path otherwise, or still give the folder that the file was moved from.
    """
    names, others = {row.name for row in rows}, {row.name for row in listed}
    real, locator = real_paths(), locator_of(config)
    files = {(real(row.path), row.part) for row in rows}
    file_names = {(row.path.name, row.part) for row in rows}

    def is_theirs(name: str) -> bool:
        file, part = with_part(name)
        if name in names or file in names:
            return True
        if name in others or file in others or not file:
            return False
        path = locator.find(file, "forget")
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
            return not files.isdisjoint({(real(path), part), (real(path), None)})
        return not file_names.isdisjoint({(path.name, part), (path.name, None)})

    return is_theirs


def _rows_of_file(rows: list[Row], typed: str, config: SiteConfig) -> list[Row]:
    """The rows of the image at a path that is absolute, or starts here or where the data is."""
    if not typed:
        return []
    meant = [Locator(config.root, search=False).find(typed, "forget"), Path(typed).absolute()]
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
        if task_for((package := Package.load(path)).info.task).masks:
            continue  # Nothing is cached for nuclei.
        for row in with_tiles(rows, config, package.preprocessing.scale, annotated=True):
            sample = Sample(row.name, row.path, None, "", part=row.part, problem=row.problem)
            try:
                keys.add(content_key(sample))
            except UnreadableImage:
                unreadable.add(row.name)
    return keys, len(unreadable)
