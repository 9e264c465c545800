"""The threshold on one class's probability that reaches a chosen sensitivity."""

import math
from dataclasses import dataclass

import numpy as np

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
    predictions: Predictions, is_case: np.ndarray, classes: tuple[str, ...], sensitivity: float
) -> OperatingPoint:
    """The highest threshold that at least the share ``sensitivity`` of the cases reach.

    Args:
        predictions: For readable images, at least one of which is a case.
        is_case: ``(images,)``, whether each truly is of one of ``classes``.
    """
    cases = np.sort(score(predictions, classes)[is_case])[::-1]
    needed = max(1, math.ceil(round(sensitivity * len(cases), 9)))
    # Another batch size moves a probability slightly, and the last case must still be found.
    return OperatingPoint(classes, float(cases[needed - 1]) * (1 - 1e-4))
