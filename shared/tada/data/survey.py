"""What a party's data holds and what is wrong with it, before any model is involved."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tada.console import progress
from tada.data import annotations
from tada.data.images import load_image, reading
from tada.data.reading import as_samples, read_rows
from tada.data.sample import Sample, UnreadableImage
from tada.data.settings import DataSettings
from tada.data.slide import is_slide, open_slide


@dataclass(frozen=True)
class Survey:
    """A slide counts as one sample here.

    Attributes:
        slides: How many samples are whole slides.
        unreadable: For each image that cannot be used, its place and the cause.
    """

    samples: Sequence[Sample]
    slides: int
    warnings: list[str]
    unreadable: list[str]

    def lines(self) -> list[str]:
        """The totals, then the counts of each class."""
        counts = Counter((sample.label, sample.split) for sample in self.samples)
        labels = sorted({label for label, _ in counts}, key=lambda label: (label is None, label))
        patients = len({sample.patient for sample in self.samples})
        slides = f" and {self.slides:,} whole slides" if self.slides else ""
        return [
            f"{len(self.samples) - self.slides:,} images{slides} of {patients:,} patients",
            *(
                f"  {label or '(no label)'}: "
                f"{counts[label, 'train']:,} train, {counts[label, 'test']:,} test"
                for label in labels
            ),
        ]


def survey(
    settings: DataSettings,
    *,
    known: Iterable[str] = (),
    site: Path | None = None,
    decode: bool = False,
) -> Survey:
    """Read the data as a run would, and raise what a run would raise.

    Args:
        decode: Open every image. Otherwise only slides are opened, and images only looked for.
    """
    rows = read_rows(settings)
    drawn = {row.path: row.annotations for row in rows if row.annotations}
    samples = as_samples(rows, settings, known=tuple(known), site=site)
    slides, warnings, unreadable = 0, [], []
    with progress("Checking images", len(samples)) as advance:
        for sample in samples:
            try:
                if sample.part is None and is_slide(sample.path):
                    slides += 1
                    warnings += _check_slide(sample.path, drawn.get(sample.path), settings)
                elif decode or not os.path.isfile(sample.path):  # noqa: PTH113
                    load_image(sample)
            except UnreadableImage as error:
                unreadable.append(f"{sample.place}: {error}")
            advance(1)
    if nameless := sum(not sample.patient_known for sample in samples):
        warnings.append(
            f"{nameless:,} of {len(samples):,} images have no patient id, so each counts as a "
            "patient of its own. If a patient has several, use a table with a patient column."
        )
    return Survey(samples, slides, warnings, unreadable)


def _check_slide(path: Path, drawn: Path | None, settings: DataSettings) -> list[str]:
    with reading(path):
        slide = open_slide(path)
    annotations.of_slide(slide, drawn)
    if slide.mpp or settings.slide_mpp:
        return []
    return [f"{path} does not state its scale. Set `slide_mpp:` to its microns per pixel."]
