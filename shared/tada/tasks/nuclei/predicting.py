"""A model of nuclei on the images and slides of a folder or table."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tada.data.kinds import LEGEND_NAME
from tada.data.loading import load_image, reading
from tada.data.masks.instances import Nuclei
from tada.data.reading import as_samples, read_rows, zoomed_samples
from tada.data.sample import Row, Sample, Scale, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides.slide import is_whole_slide, open_slide
from tada.runtime.console import notices, tracked
from tada.runtime.errors import TadaError
from tada.runtime.files import Format
from tada.tasks.nuclei.fields import zoomed
from tada.tasks.nuclei.findings import Findings, count_by_class
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.outputs import Files, check_outlines, write_image, write_slide
from tada.tasks.nuclei.slides import ScaledSlide
from tada.tasks.nuclei.tiles import Nucleus, segment_image

if TYPE_CHECKING:
    from tada.tasks.nuclei.model import NucleiModel

LEGEND = Format("class numbers", 1)

_MASK_ENDING = re.compile(r"[-_](ids|instances|classes|masks?)$", re.IGNORECASE)


def read_inputs(settings: DataSettings, scale: Scale) -> list[Sample]:
    """The images and whole slides of the data, but for masks and earlier predictions."""
    rows = [row._replace(label="", split="test") for row in read_rows(settings, labels=False)]
    if settings.data.is_dir():
        rows = _without_masks(rows)
    return zoomed_samples(as_samples(rows, settings), settings, scale)


def _without_masks(rows: list[Row]) -> list[Row]:
    """Leave out a file such as ``a-ids.png`` that lies beside an image ``a``."""
    images = {(row.path.parent, row.path.stem) for row in rows}

    def is_mask(path: Path) -> bool:
        stem = _MASK_ENDING.sub("", path.stem)
        return stem != path.stem and (path.parent, stem) in images

    if masks := [row for row in rows if is_mask(row.path)]:
        notices.print(
            f"Note: files named like masks are left out: {len(masks):,}, such as {masks[0].name}."
        )
    return [row for row in rows if not is_mask(row.path)]


def plan_files(samples: Sequence[Sample], folder: Path) -> list[Files]:
    """Each sample's files. The folder must be new, empty, or that of an earlier prediction."""
    if folder.is_file() or (any(folder.glob("*")) and not (folder / LEGEND_NAME).exists()):
        raise TadaError(f"{folder} exists, and is not of an earlier prediction. Choose another.")
    planned, taken = [], set()
    for row, sample in enumerate(samples, 1):
        stem = re.sub(r"[^\w.+ -]", "_", sample.path.stem).strip(". ")[:50] or "image"
        stem += "" if sample.part is None else f"-{sample.part}".replace(",", "-")
        while stem.casefold() in taken:
            stem += f"-{row}"
        taken.add(stem.casefold())
        planned.append(Files.named(folder, stem, tiff=is_whole_slide(sample)))
        check_outlines(planned[-1].outlines)
    return planned


def nuclei_of(model: "NucleiModel", image: Image.Image, sample: Sample) -> Nuclei:
    """The nuclei of the sample's image, on the image's own pixels."""
    pixels = zoomed(image, sample, model.preprocessing.scale)
    return segment_image(model.segment, pixels).resized(image.height, image.width)


def predict_nuclei(
    model: "NucleiModel",
    samples: Sequence[Sample],
    settings: DataSettings,
    files: list[Files] | None = None,
) -> tuple[Findings, dict[int, str]]:
    """Count the nuclei of each sample, and write its ``files``, whose names may be corrected.

    Returns:
        A row for every sample, and by position the cause of each that could not be read.

    Raises:
        TadaError: If none could be read.
    """
    classes, unreadable = model.classes, {}
    counts, confidence_sums = np.zeros((len(samples), len(classes)), int), np.zeros(len(samples))

    def counting(row: int, nuclei: Iterator[Nucleus]) -> Iterator[Nucleus]:
        for nucleus in nuclei:
            counts[row, classes.index(nucleus.label)] += 1
            confidence_sums[row] += nucleus.confidence
            yield nucleus

    def find(row: int, sample: Sample) -> None:
        if is_whole_slide(sample):
            with reading(sample.path):
                scan = ScaledSlide(open_slide(sample.path), model.preprocessing.scale, settings)
            stream = counting(row, scan.nuclei(model.segment))
            if files:
                write_slide(files[row], scan, stream, classes)
            for _ in stream:
                pass
            return
        nuclei = nuclei_of(model, image := load_image(sample), sample)
        assert nuclei.confidence is not None
        counts[row], confidence_sums[row] = count_by_class(nuclei, classes), nuclei.confidence.sum()
        if files:
            files[row] = write_image(files[row], image, nuclei, classes)

    if files:
        numbers = {"class_numbers": dict(enumerate(classes, 1))}
        LEGEND.write_json(files[0].instances.with_name(LEGEND_NAME), numbers)
    for row, sample in enumerate(tracked("Finding nuclei", samples)):
        try:
            find(row, sample)
        except UnreadableImage as error:
            unreadable[row], counts[row] = str(error), 0
    if len(unreadable) == len(samples):
        others = f" None of the {len(samples):,} images can be read." if len(samples) > 1 else ""
        raise TadaError(unreadable[0] + others)
    seen, totals = ~np.isin(np.arange(len(samples)), list(unreadable)), counts.sum(axis=1)
    confidence = confidence_sums / np.where(totals, totals, np.nan)
    return Findings(classes, counts, seen, confidence, Matches.none(classes)), unreadable
