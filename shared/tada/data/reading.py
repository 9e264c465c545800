"""From a party's settings to its samples."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from tada.data.folder import check_depth, read_folder
from tada.data.images import dicom, pcam
from tada.data.images.loading import reading
from tada.data.kinds import is_dicom, is_image, suffix
from tada.data.labels import NO_LABEL, Spellings
from tada.data.limits import MAX_SAMPLES
from tada.data.masks import pannuke
from tada.data.masks.classes import with_classes
from tada.data.masks.companions import drawing_beside
from tada.data.sample import Masks, Row, Sample, Scale, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides import annotations
from tada.data.slides.slide import is_slide, is_whole_slide, open_slide
from tada.data.slides.tiling import image_zoom, tile_side, tissue_tiles
from tada.data.tables import edits
from tada.data.tables.rows import names_masks, read_table
from tada.data.taxonomy import class_key
from tada.runtime.console import notices, progress
from tada.runtime.errors import TadaError


def read_samples(
    settings: DataSettings,
    *,
    known: Iterable[str] = (),
    scale: Scale | None = None,
    site: Path | None = None,
    task: str = "classification",
) -> list[Sample]:
    """Every image of the data in its order, and of each slide the tiles that hold tissue.

    Args:
        known: The classes that have a spelling already.
        scale: The model's, which slides are tiled at.
        site: The site folder, whose labels and forgotten patients apply.
        task: For ``nuclei``, samples have masks in place of labels.
    """
    nuclei = task == "nuclei"
    rows = with_tiles(read_rows(settings, masks=nuclei), settings, scale, annotated=not nuclei)
    unlabelled = not (nuclei or any(row.label for row in rows))
    if unlabelled and _is_table(settings.data) and names_masks(settings):
        notices.print(
            f"Warning: {settings.data} has no labels, and its `instances` are not read, since the "
            "task is classification. To find nuclei, set `task: nuclei`."
        )
    samples = as_samples(rows, settings, known=tuple(known), site=site, masks=nuclei)
    return zoomed_samples(samples, settings, scale) if nuclei and scale else samples


def read_to_predict(settings: DataSettings, scale: Scale) -> list[Sample]:
    """Like :func:`read_samples`, but with no labels, so that none can be at fault."""
    rows = with_tiles(read_rows(settings), settings, scale, annotated=False)
    return as_samples([row._replace(label="", split="test") for row in rows], settings)


def read_rows(settings: DataSettings, *, masks: bool | None = False) -> list[Row]:
    """What the table, folder or file lists. A slide is one row.

    Args:
        masks: Whether the rows have masks in place of labels; None for whichever the data has.
    """
    data = settings.data
    if not data.exists():
        raise TadaError(f"{data}: there is no such file or folder.")
    if files := pcam.patch_files(data):
        listed: Iterable[Row] = _chosen(chain(*map(pcam.read_patches, files)), settings)
    elif data.is_dir():
        listed = _chosen(read_folder(data), settings)
    elif suffix(data.name) == ".npy":
        listed = _chosen(pannuke.read_patches(data.absolute(), data.name), settings)
    elif is_image(data):
        drawn = drawing_beside(data.absolute())
        listed = [Row(data.name, data.absolute(), data.name, masks=Masks(drawn) if drawn else None)]
    else:
        masks = names_masks(settings) if masks is None else masks
        listed = read_table(settings, masks=masks)
    rows = _at_most(listed, data)
    if masks is None:  # The GeoJSON beside a slide may as well label its tiles.
        masks = any(row.masks and not is_slide(row.path) for row in rows)
    if masks:
        if _is_table(data) and any(row.label for row in rows) and not any(r.masks for r in rows):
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
) -> list[Sample]:
    """Settle each row's class and patient, and check that the rows agree with each other."""
    if site and settings.data.resolve() == (site / edits.LABELS).resolve():
        raise TadaError(f"{settings.data} is where the labelling page saves. Rename your table.")
    if settings.data.is_dir():
        names = {*known, *settings.classes, *settings.synonyms, *NO_LABEL}
        check_depth(settings.data, rows, set(map(class_key, names)))
    ignored = set(map(class_key, settings.ignore))
    left_out = {label for label in {row.label for row in rows} if class_key(label) in ignored}
    is_forgotten = edits.forgotten(site)
    rows = [row for row in rows if row.label not in left_out and not is_forgotten(_patient(row))]
    if not rows:
        raise TadaError(f"{settings.data}: every image is ignored, or of a forgotten patient.")
    given = edits.read_labels(site) if site and not masks else {}
    given = {row.name: given[row.name] for row in rows if row.name in given and row.split != "test"}
    rows = [row._replace(label=given[row.name]) if row.name in given else row for row in rows]
    classes = Spellings(settings, known).of(rows, meant=sorted(set(given.values())))
    firsts: dict[str, Row] = {}
    samples = []
    for row in rows:
        patient = _patient(row)
        first = firsts.setdefault(class_key(patient) if row.patient else patient, row)
        if row.patient and first.split != row.split:
            raise TadaError(
                f'{row.place}: patient "{patient}" is in {row.split} here and in {first.split} at '
                f"{first.place}, which would flatter the scores. Put each patient in one split."
            )
        samples.append(_sample(row, classes[row.label], _patient(first)))
    _check_repeats(samples)
    return with_classes(samples, settings, known) if masks else samples


def zoomed_samples(samples: list[Sample], settings: DataSettings, scale: Scale) -> list[Sample]:
    """The samples with the zoom that ``image_mpp`` calls for."""
    zoom = image_zoom(scale, settings)
    return samples if zoom == 1 else [replace(sample, zoom=zoom) for sample in samples]


def _is_table(data: Path) -> bool:
    patches = suffix(data.name) == ".npy" or pcam.patch_files(data)
    return not (data.is_dir() or patches or is_image(data))


def _sample(row: Row, label: str | None, patient: str) -> Sample:
    name, path, place, _, stated, split, part, _, problem, masks = row
    return Sample(name, path, label, patient, split, place, bool(stated), part, problem, masks)


def _chosen(rows: Iterable[Row], settings: DataSettings) -> Iterator[Row]:
    """Apply ``where`` to data that is no table."""
    if settings.where.keys() - {"label", "split"}:
        raise TadaError(f"{settings.data} is no table, so `where` can name only label and split.")
    allowed = {field: set(map(class_key, values)) for field, values in settings.where.items()}
    for row in rows:
        if all(class_key(getattr(row, field)) in keys for field, keys in allowed.items()):
            yield row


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
    return row.patient or (row.name.rpartition("#")[0] if isinstance(row.part, tuple) else row.name)


def _tiles(row: Row, scale: Scale, settings: DataSettings, annotated: bool) -> list[Row]:
    """The tiles take their labels from the annotations; without any, from the slide's row."""
    try:
        with reading(row.path):
            slide = open_slide(row.path)
            regions = annotations.of_slide(slide, row.annotations) if annotated else []
            tiles = tissue_tiles(slide, tile_side(slide, scale, settings), regions)
            if not tiles:
                raise UnreadableImage(row.path, "no tissue was found on this slide")
    except UnreadableImage as error:
        return [row._replace(problem=error.cause)]
    if regions and not any(tiles.values()):
        notices.print(f"Warning: {row.path}: no annotation covers enough of a tile to label it.")
    return [
        row._replace(name=f"{row.name}#{tile}", part=tile, label=label if regions else row.label)
        for tile, label in tiles.items()
    ]


def _check_repeats(samples: Sequence[Sample]) -> None:
    """An image may be listed twice, but not in both splits or as two classes."""
    firsts: dict[tuple[str, object], Sample] = {}
    for sample in samples:
        first = firsts.setdefault((str(sample.path), sample.part), sample)
        if first.split != sample.split:
            clash = f"is in {sample.split} here and in {first.split}"
        elif sample.split == "train" and first.label and sample.label not in (None, first.label):
            clash = f'is "{sample.label}" here and "{first.label}"'
        else:
            continue
        raise TadaError(f"{sample.place}: {sample.name} {clash} at {first.place}. Delete one row.")
