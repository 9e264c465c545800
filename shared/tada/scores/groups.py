"""Predictions for patients and for slides, pooled from those for their images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tada.data.sample import Sample
from tada.scores.predictions import Predictions

Level = Literal["patient", "slide"]


@dataclass(frozen=True)
class Groups:
    """One row for each patient or slide.

    Attributes:
        members: The positions of each group's images among the samples.
        predictions: Means over the readable images. A group is up for review, or unfamiliar, if
            at least half of its images are.
        truths: The label that all of a group's images have; None if they differ or lack one.
    """

    names: list[str]
    members: list[list[int]]
    predictions: Predictions
    truths: list[str | None]

    @property
    def sizes(self) -> list[int]:
        return [len(members) for members in self.members]


def pool(samples: Sequence[Sample], predictions: Predictions, by: Level) -> Groups:
    """Group the images whose patient is known, or the tiles of each slide."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        if name := sample.slide if by == "slide" else sample.patient_known and sample.patient:
            groups[name].append(index)
    members = list(groups.values())
    sizes = np.array([len(group) for group in members], int)
    grouped = predictions.rows([index for group in members for index in group])

    def mean(values: np.ndarray) -> np.ndarray:
        starts = np.cumsum(sizes) - sizes
        sums = np.add.reduceat(np.nan_to_num(values.astype(float)), starts)
        counts = np.add.reduceat(np.isfinite(values).astype(int), starts)
        return sums / np.where(counts, counts, np.nan)

    pooled = Predictions(
        predictions.classes,
        mean(grouped.probabilities),
        mean(grouped.uncertainty),
        mean(grouped.review) >= 0.5,
        mean(grouped.unfamiliar) >= 0.5,
    )
    labels = [{samples[index].label for index in group} for group in members]
    truths = [found.pop() if len(found) == 1 else None for found in labels]
    return Groups(list(groups), members, pooled, truths)
