"""What a party's data holds and what is wrong with it, before any model is involved."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tada.data.feature_files import FeatureFile, is_feature_file, with_feature_tiles
from tada.data.loading import load_image, reading
from tada.data.reading import as_samples, read_rows
from tada.data.sample import Sample, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slides import annotations
from tada.data.slides.slide import is_whole_slide, open_slide
from tada.data.slides.tiling import given_mpp
from tada.runtime.console import tracked
from tada.runtime.wording import counted


@dataclass(frozen=True)
class Survey:
    """A slide counts as one sample here.

    Attributes:
        slides: How many samples are whole slides.
        unreadable: For each image that cannot be used, its place and the cause.
        annotations: The file that the table names for a slide.
    """

    samples: Sequence[Sample]
    slides: int
    warnings: list[str]
    unreadable: list[str]
    annotations: dict[Path, Path]

    def lines(self) -> list[str]:
        """The totals, then the counts of each class."""
        nuclei = any(sample.masks for sample in self.samples)

        def lines_of(sample: Sample) -> Sequence[str]:
            lack = "(no class)" if sample.masks else "(not annotated)" if nuclei else "(no label)"
            return sample.labels or [lack]

        counts = Counter((line, s.split) for s in self.samples for line in lines_of(s))
        classes = {label for sample in self.samples for label in sample.labels}
        labels = sorted({line for line, _ in counts}, key=lambda line: (line not in classes, line))
        images = counted(len(self.samples) - self.slides, "image")
        slides = f" and {counted(self.slides, 'whole slide')}" if self.slides else ""
        patients = counted(len({sample.patient for sample in self.samples}), "patient")
        return [
            f"{images}{slides} of {patients}" + ". Images with annotated nuclei of:" * nuclei,
            *(
                f"  {label}: {counts[label, 'train']:,} train, {counts[label, 'test']:,} test"
                for label in labels
            ),
        ]


def survey(
    settings: DataSettings,
    *,
    known: Iterable[str] = (),
    site: Path | None = None,
    decode: bool = False,
    masks: bool | None = None,
) -> Survey:
    """Read the data as a run would, and raise what a run would raise.

    Args:
        decode: Open every image. Otherwise only slides are opened, and images only looked for.
        masks: Whether the task has masks in place of labels. By default, if the data has any.
    """
    rows = read_rows(settings, masks=masks, tiles=False)
    rows = [row._replace(problem=next(with_feature_tiles([row])).problem) for row in rows]
    masks = masks or any(row.masks for row in rows)
    drawn = {row.path: row.annotations for row in rows if row.annotations}
    samples = as_samples(rows, settings, known=tuple(known), site=site, masks=masks)
    return surveyed(samples, settings, drawn, decode=decode)


def surveyed(
    samples: Sequence[Sample], settings: DataSettings, drawn: dict[Path, Path], *, decode: bool
) -> Survey:
    """:func:`survey` of samples that are read already, and of the annotations named for them."""
    slides, warnings, unreadable = 0, [], []
    for sample in tracked("Checking images", samples):
        try:
            if sample.problem:
                raise UnreadableImage(sample.path, sample.problem)
            if is_whole_slide(sample):
                slides += 1
                warnings += _check_slide(sample.path, drawn.get(sample.path), settings)
            elif is_feature_file(sample.path):
                slides += sample.part is None and bool(FeatureFile.at(sample.path).count)
            elif decode or not os.path.isfile(sample.path):  # noqa: PTH113
                load_image(sample, size=1)  # at the least size that its format allows
        except UnreadableImage as error:
            unreadable.append(f"{sample.place}: {error}")
    if nameless := sum(not sample.patient_known for sample in samples):
        verb = "has" if nameless == 1 else "have"
        warnings.append(
            f"{nameless:,} of {counted(len(samples), 'image')} {verb} "
            "no patient id, so each counts as a patient of its own. If a patient has several, use "
            "a table with a patient column."
        )
    return Survey(samples, slides, warnings + list(_check_masks(samples)), unreadable, drawn)


def _check_masks(samples: Sequence[Sample]) -> Iterator[str]:
    annotated = [(sample, sample.masks) for sample in samples if sample.masks]
    if numbers := sorted({name for s, _ in annotated for name in s.labels if name.isdecimal()}):
        yield (
            f"The classes of nuclei are bare numbers ({', '.join(numbers)}), and sites match "
            f"classes by name. Name them: `class_numbers: {{{numbers[0]}: NAME, ...}}`."
        )
    if unsaid := sum(s.split == "train" and masks.complete is None for s, masks in annotated):
        yield (
            f"For {counted(unsaid, 'training image')}, nothing says whether every nucleus is "
            "outlined, so the other pixels count as unknown. Set `complete:` to true or false."
        )
    if partial := sum(s.split == "test" and masks.complete is False for s, masks in annotated):
        yield (
            f"In {counted(partial, 'test image')}, only some nuclei are outlined. A nucleus that "
            "is wrongly found elsewhere goes unnoticed, so the scores will be too high."
        )


def _check_slide(path: Path, drawn: Path | None, settings: DataSettings) -> list[str]:
    with reading(path):
        slide = open_slide(path)
    annotations.of_slide(slide, drawn)
    if slide.mpp or given_mpp(slide, settings):
        return []
    return [f"{path} does not state its scale. Set `slide_mpp:` to its microns per pixel."]
