"""The threshold on one class's probability that reaches a chosen sensitivity."""

from dataclasses import dataclass

import numpy as np

from tada.scores.conformal import threshold_rank
from tada.scores.predictions import Predictions


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold on the summed probability of ``classes``."""

    classes: tuple[str, ...]
    threshold: float

    def positives(self, predictions: Predictions) -> np.ndarray:
        """Which images reach the threshold. An unreadable one does not."""
        return score(predictions, self.classes) >= self.threshold


def score(predictions: Predictions, classes: tuple[str, ...]) -> np.ndarray:
    """Each image's probability of being one of ``classes``."""
    return predictions.probabilities[:, np.isin(predictions.classes, classes)].sum(axis=1)


def choose(
    cases: Predictions, patients: np.ndarray, classes: tuple[str, ...], sensitivity: float
) -> OperatingPoint:
    """The highest threshold that a new case reaches with a chance of ``sensitivity`` or more.

    Args:
        cases: For readable images that truly are of one of ``classes``.
        patients: ``(cases,)``, of whom there must be enough for that sensitivity.
    """
    lowest_found = np.sort(score(cases, classes))[
        int(threshold_rank(patients, 1 - sensitivity)) - 1
    ]
    # Another batch size moves a probability slightly, and the last case must still be found.
    return OperatingPoint(classes, float(lowest_found) * (1 - 1e-4))
