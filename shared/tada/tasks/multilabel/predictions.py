"""What a model says about each finding of each image."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from tada.scores.predictions import Predictions
from tada.tasks.multilabel.reading import NO_FINDING


@dataclass(frozen=True)
class Findings(Predictions):
    """Each finding has a probability of its own, and is called from its ``threshold`` on."""

    exclusive = False
    thresholds: np.ndarray

    @property
    def called(self) -> np.ndarray:
        return self.probabilities >= self.thresholds

    @property
    def confidence(self) -> np.ndarray:
        """The probability that an image's least certain call is right."""
        return np.where(self.called, self.probabilities, 1 - self.probabilities).min(axis=1)

    @property
    def labels(self) -> list[str]:
        """Each image's findings, joined as a table has them; empty for an unreadable image."""
        rows = zip(self.called.tolist(), np.isnan(self.confidence), strict=True)
        return [
            "" if unreadable else "|".join(compress(self.classes, called)) or NO_FINDING
            for called, unreadable in rows
        ]
