"""What is kept of a model's nuclei in a site's images: how many, and how they match."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, Scale, UnreadableImage
from tada.tasks.nuclei.fields import load_field
from tada.tasks.nuclei.metrics import Matches


@dataclass(frozen=True)
class Findings:
    """One row for each image.

    Attributes:
        counts: ``(images, classes)``: the nuclei found.
        seen: Whether the image was looked at; if not, it was unreadable or left out.
        confidence: The mean over the image's nuclei; NaN if it has none.
        matches: With the annotated test images, by patient.
    """

    classes: tuple[str, ...]
    counts: np.ndarray
    seen: np.ndarray
    confidence: np.ndarray
    matches: Matches

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        classes: Sequence[str],
        found: Iterable[Nuclei | None],
        scale: Scale,
    ) -> "Findings":
        """Go through ``found``, which has an item for each sample, holding one at a time."""
        counts = np.zeros((len(samples), len(classes)), int)
        seen, confidence = np.zeros(len(samples), bool), np.full(len(samples), np.nan)
        scored = []
        for row, (sample, nuclei) in enumerate(zip(samples, found, strict=True)):
            if nuclei is not None:
                seen[row], counts[row] = True, count_by_class(nuclei, classes)
                if nuclei.count and nuclei.confidence is not None:
                    confidence[row] = nuclei.confidence.mean()
            if sample.is_scored and (truth := _truth(sample, scale)):
                nuclei = nuclei or Nuclei.of(0 * truth.instances, ())
                scored.append((sample.patient, Matches.between(truth, nuclei, classes)))
        return cls(tuple(classes), counts, seen, confidence, Matches.by_patient(scored, classes))


def count_by_class(nuclei: Nuclei, classes: Sequence[str]) -> np.ndarray:
    return np.bincount(nuclei.positions(classes) + 1, minlength=len(classes) + 1)[1:]


def _truth(sample: Sample, scale: Scale) -> Nuclei | None:
    try:
        return load_field(sample, scale)[1]
    except UnreadableImage:
        return None
