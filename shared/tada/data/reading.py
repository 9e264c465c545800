"""From a party's settings to its samples."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

from tada.data.bit_depth import with_levels
from tada.data.copies import settle_copies
from tada.data.drawings.files import drawing_beside
from tada.data.feature_files import FeatureFile, is_feature_file, with_feature_tiles
from tada.data.folder import check_depth, read_folder
from tada.data.forgotten import forgotten_images, forgotten_patients
from tada.data.images import dicom, pannuke, pcam
from tada.data.kinds import FEATURES, is_dicom, is_image, suffix
from tada.data.labels import NO_LABEL, Spellings
from tada.data.limits import MAX_SAMPLES
from tada.data.loading import reading
from tada.data.masks.classes import with_classes
from tada.data.sample import Masks, Row, Sample, Scale, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides import annotations
from tada.data.slides.labels import label_of_tiles
from tada.data.slides.slide import is_slide, is_whole_slide, open_slide
from tada.data.slides.tiling import image_zoom, tile_side, tissue_tiles
from tada.data.tables import edits, page_labels
from tada.data.tables.columns import Table
from tada.data.tables.rows import Where, read_table
from tada.data.taxonomy import class_key, text_key
from tada.runtime.console import notices, progress
from tada.runtime.errors import TadaError

_OF_TABLES = {"columns", "sheet", "images"}


def read_samples(
    settings: DataSettings,
    *,
    known: Iterable[str] = (),
    scale: Scale | None = None,
    site: Path | None = None,
    masks: bool = False,
    edited: bool = True,
) -> list[Sample]:
    """Every image of the data in its order, and of each slide the tiles that hold tissue.

    Args:
        known: The classes that have a spelling already.
        scale: The model's, which slides are tiled at.
        site: The site folder, whose labels and forgotten patients apply.
        masks: Whether the task has masks in place of labels.
        edited: Whether ``labels.csv`` applies. The labelling page follows that file itself.
    """
    rows = read_rows(settings, masks=masks, tiles=False)
    if any(suffix(row.path.name) in FEATURES for row in rows):
        listed = (_as_features(row, settings) for row in rows)
        rows = _at_most(with_feature_tiles(listed), settings.data)
    rows = with_tiles(rows, settings, scale, annotated=not masks)
    unlabelled = not (masks or any(row.label for row in rows))
    if unlabelled and is_table(settings.data) and Table(settings).names_masks():
        notices.print(
            f"Warning: {settings.data} has no labels, and its `instances` are not read, since the "
            "task is classification. To find nuclei, set `task: nuclei`."
        )
    samples = as_samples(rows, settings, known=tuple(known), site=site, masks=masks, edited=edited)
    return zoomed_samples(samples, settings, scale) if masks and scale else samples


def read_to_predict(settings: DataSettings, scale: Scale) -> list[Sample]:
    """Like :func:`read_samples`, but with no labels, so that none can be at fault."""
    rows = with_tiles(read_rows(settings, labels=False), settings, scale, annotated=False)
    return as_samples([row._replace(label="", split="test") for row in rows], settings)


def read_rows(
    settings: DataSettings, *, masks: bool | None = False, labels: bool = True, tiles: bool = True
) -> list[Row]:
    """What the table, folder or file lists. A slide is one row.

    Args:
        masks: Whether the rows have masks in place of labels; None for whichever the data has.
        labels: Whether a table's labels and splits are needed.
        tiles: Whether a file with the features of a slide's tiles gives a row for each.
    """
    data = settings.data
    if not data.exists():
        raise TadaError(f"{data}: there is no such file or folder.")
    for key, value in settings.model_dump(include=_OF_TABLES, exclude_none=True).items():
        if value and not is_table(data):
            raise TadaError(f"{data} is no table, so `{key}` does nothing. Take it out.")
    if data.is_file() and is_feature_file(data):
        listed: Iterable[Row] = [Row(data.name, data.absolute(), data.name)]
    elif files := pcam.patch_files(data):
        listed = _chosen(chain(*map(pcam.read_patches, files)), settings)
    elif data.is_dir():
        listed = _chosen(read_folder(data), settings)
    elif suffix(data.name) == ".npy":
        listed = _chosen(pannuke.read_patches(data.absolute(), data.name), settings)
    elif is_image(data):
        drawn = drawing_beside(data.absolute())
        listed = [Row(data.name, data.absolute(), data.name, masks=Masks(drawn) if drawn else None)]
    else:
        masks = Table(settings).names_masks() if masks is None else masks
        listed = read_table(settings, masks=masks, labels=labels)
    rows = _at_most(with_feature_tiles(listed) if tiles else listed, data)
    if masks is None:  # The GeoJSON beside a slide may as well label its tiles.
        masks = any(row.masks and not is_slide(row.path) for row in rows)
    if masks:
        if is_table(data) and any(row.label for row in rows) and not any(r.masks for r in rows):
            notices.print(
                f"Warning: {data} has no `instances`, so no nucleus is annotated. Its `label` is "
                "not read, since the task is nuclei."
            )
        rows = [row._replace(label="") for row in rows]
    else:
        rows = [row._replace(masks=None) if row.masks else row for row in rows]
    if not rows:
        chosen = " that `where` allows" if settings.where else ""
        raise TadaError(f"{data} has no images{chosen}. TADA reads PNG, JPEG, TIFF, DICOM, slides.")
    if not any(os.path.isfile(row.path) for row in rows):  # noqa: PTH113
        raise TadaError(
            f"{data}: none of its files exists; the first would be {rows[0].path}. Paths start "
            "from the table's folder, or from the folder given as `images:` in the config."
        )
    return [_with_patient(row) for row in rows]


def with_tiles(
    rows: Sequence[Row], settings: DataSettings, scale: Scale | None, *, annotated: bool
) -> list[Row]:
    """Replace each slide by its tiles. One that gives none stays, as an unreadable image."""
    slides = {i for i, row in enumerate(rows) if is_whole_slide(row)}
    if not slides:
        return list(rows)
    if scale is None:
        raise TadaError(f"{rows[min(slides)].path} is a whole slide. Tiling it needs a model.")

    def expanded() -> Iterator[Row]:
        with progress("Finding tissue", len(slides)) as advance:
            for index, row in enumerate(rows):
                if index in slides:
                    yield from _tiles(row, scale, settings, annotated)
                    advance(1)
                else:
                    yield row

    return _at_most(expanded(), settings.data)


def as_samples(
    rows: Sequence[Row],
    settings: DataSettings,
    *,
    known: Sequence[str] = (),
    site: Path | None = None,
    masks: bool = False,
    edited: bool = True,
) -> list[Sample]:
    """Settle each row's class and patient, and check that the rows agree with each other."""
    if site and settings.data.resolve() == (site / edits.LABELS).resolve():
        raise TadaError(f"{settings.data} is where the labelling page saves. Rename your table.")
    if settings.data.is_dir():
        names = {*known, *settings.classes, *settings.synonyms, *NO_LABEL}
        check_depth(settings.data, rows, set(map(class_key, names)))
    spellings = Spellings(settings, known)
    given, audit = page_labels.read(rows, settings, site) if site and not masks else ({}, {})
    to_train = any(row.split == "train" for row in rows)
    to_check = (settings.ignore or settings.synonyms) and to_train and not masks
    if to_check and not any(map(is_whole_slide, rows)):  # whose tiles may have other labels
        spellings.check_settings({row.label for row in rows}.union(given.values()))
    is_ignored, is_forgotten = cache(spellings.is_ignored), forgotten_patients(site)
    shows_forgotten = forgotten_images(site)
    if not edited:
        given, audit = {}, {}
    if site and given:
        page_labels.refuse_slips(rows, given, known, settings, site)
    changed = [row._replace(label=given[i]) if i in given else row for i, row in enumerate(rows)]
    if audit:
        changed = page_labels.set_aside(changed, list(map(_patient, rows)), audit)
    rows = [
        changed[index]
        for index, row in enumerate(rows)
        if not (is_ignored(row.label) or is_ignored(given.get(index, "")))
        and not (is_forgotten(_patient(row)) or is_forgotten(_image(row)) or shows_forgotten(row))
    ]
    if not rows:
        raise TadaError(f"{settings.data}: every image is ignored, or of a forgotten patient.")
    classes = spellings.of(rows, meant={row.label for row in rows}.intersection(given.values()))
    patients = _patients(rows)
    samples = [_sample(row, classes[row.label], patients.get(row.patient)) for row in rows]
    samples = page_labels.set_aside_copies(samples) if audit else samples
    samples = settle_copies(samples, unlabel=settings.copies == "unlabel")
    samples = with_levels(samples, settings.pixel_range, site)
    return with_classes(samples, settings, known) if masks else samples


def zoomed_samples(samples: list[Sample], settings: DataSettings, scale: Scale) -> list[Sample]:
    """The samples with the zoom that ``image_mpp`` calls for."""
    zoom = image_zoom(scale, settings)
    return samples if zoom == 1 else [replace(sample, zoom=zoom) for sample in samples]


def is_table(data: Path) -> bool:
    patches = suffix(data.name) in FEATURES or pcam.patch_files(data)
    return not (data.is_dir() or patches or is_image(data))


def _sample(row: Row, label: str | None, patient: str | None) -> Sample:
    name, path, place, _, stated, split, part, _, problem, masks, audit = row
    patient = patient or _image(row)
    return Sample(
        name, path, label, patient, split, place, bool(stated), part, problem, masks, audit=audit
    )


def _patients(rows: Sequence[Row]) -> dict[str, str]:
    """One spelling for each patient's id. Refuses a patient who is in both splits."""
    firsts: dict[str, Row] = {}
    spellings = defaultdict(list)
    for (patient, split), row in {(r.patient, r.split): r for r in reversed(rows)}.items():
        if not patient:
            continue
        spellings[key := class_key(patient)].append(patient)
        if (other := firsts.setdefault(key, row)).split != split:
            first, row = sorted((row, other), key=rows.index)
            alias = f' (as "{first.patient}")' if first.patient != row.patient else ""
            raise TadaError(
                f'{row.place}: patient "{row.patient}" is in {row.split} here and in {first.split} '
                f"at {first.place}{alias}, which would flatter the scores. Put each patient in one "
                "split, and give two patients ids that differ in more than case or zeros."
            )
    merged = (ids for ids in spellings.values() if len(ids) > 1 and len({*map(text_key, ids)}) > 1)
    if ids := next(merged, None):
        notices.print(f"Warning: the ids {' and '.join(sorted(ids))} are taken for one patient.")
    return {patient: min(ids) for ids in spellings.values() for patient in ids}


def _chosen(rows: Iterable[Row], settings: DataSettings) -> Iterator[Row]:
    """Apply ``where`` to data that is no table."""
    if settings.where.keys() - {"label", "split"}:
        raise TadaError(f"{settings.data} is no table, so `where` can name only label and split.")
    where = Where(settings)
    yield from (row for row in rows if where.allows({"label": row.label, "split": row.split}))
    where.check()


def _at_most(rows: Iterable[Row], data: Path) -> list[Row]:
    kept = list(islice(rows, MAX_SAMPLES + 1))
    if len(kept) > MAX_SAMPLES:
        raise TadaError(f"{data} has more than {MAX_SAMPLES:,} images or tiles. Use a part of it.")
    return kept


def _with_patient(row: Row) -> Row:
    if row.patient or isinstance(row.part, int) or not is_dicom(row.path):
        return row
    return row._replace(patient=dicom.describe(row.path).patient)


def _patient(row: Row) -> str:
    """An image whose patient is unknown is a patient of its own, and so is a whole slide."""
    return row.patient or _image(row)


def _image(row: Row) -> str:
    return row.name.rpartition("#")[0] if isinstance(row.part, tuple) else row.name


def _tiles(row: Row, scale: Scale, settings: DataSettings, annotated: bool) -> list[Row]:
    """The tiles take their labels from the annotations; without any, perhaps from the slide's."""
    try:
        with reading(row.path):
            slide = open_slide(row.path)
            regions = annotations.of_slide(slide, row.annotations, row.label) if annotated else []
            tiles = tissue_tiles(slide, tile_side(slide, scale, settings), regions)
            if not tiles:
                raise UnreadableImage(row.path, "no tissue was found on this slide")
    except UnreadableImage as error:
        return [row._replace(problem=error.cause)]
    if regions and not any(tiles.values()):
        notices.print(f"Warning: {row.path}: no annotation covers enough of a tile to label it.")
    whole = label_of_tiles(row, settings) if annotated and not regions else ""
    return [
        row._replace(name=f"{row.name}#{tile}", part=tile, label=label or whole)
        for tile, label in tiles.items()
    ]


def _as_features(row: Row, settings: DataSettings) -> Row:
    """An HDF5 file with the features of several tiles is a slide without annotations."""
    if row.label and row.part is None and suffix(row.path.name) in FEATURES - {".npy"}:
        with suppress(UnreadableImage):
            if (FeatureFile.at(row.path).count or 1) > 1:
                return row._replace(label=label_of_tiles(row, settings))
    return row
