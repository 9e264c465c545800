"""A model of nuclei against annotated images, so that any part of them can be scored."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tada.data.sample import Sample, UnreadableImage
from tada.runtime.console import progress
from tada.tasks.nuclei.fields import load_pixels
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.tiles import segment_image

if TYPE_CHECKING:
    from tada.tasks.nuclei.model import NucleiModel


def match_each(
    samples: Sequence[Sample], model: "NucleiModel"
) -> Callable[[Sequence[int]], Matches]:
    """Segment the test images once. The result gives the matches, by patient, of any rows."""
    scale, each = model.preprocessing.scale, []
    with progress("Finding nuclei", len(samples)) as advance:
        for sample in samples:
            try:
                found = segment_image(model.segment, load_pixels(sample, scale))
            except UnreadableImage:
                found = None
            each.append(Findings.of([sample], model.classes, [found], scale).matches)
            advance(1)

    def of_rows(rows: Sequence[int]) -> Matches:
        patients = defaultdict(list)
        for row in rows:
            patients[samples[row].patient].append(each[row])
        return Matches.pooled(
            [Matches.pooled(patients[p]).as_one_patient() for p in sorted(patients)]
        )

    return of_rows
