"""The threshold on one class's probability that reaches a chosen sensitivity."""

import math
from dataclasses import dataclass

import numpy as np

from tada.predictions import Predictions


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold on the summed probability of ``classes``, and how it did where it was chosen.

    Attributes:
        cases: The images of these classes that it was chosen on.
        found: How many of them reach the threshold.
        specificity: The share of the other images that stay below it; None if there were none.
    """

    classes: tuple[str, ...]
    threshold: float
    cases: int
    found: int
    specificity: float | None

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
    scores = score(predictions, classes)
    cases, others = np.sort(scores[is_case])[::-1], scores[~is_case]
    needed = max(1, math.ceil(round(sensitivity * len(cases), 9)))
    threshold = float(cases[needed - 1]) - 1e-6  # batching moves a probability by about 1e-7
    specificity = float((others < threshold).mean()) if len(others) else None
    found = int((cases >= threshold).sum())
    return OperatingPoint(classes, threshold, len(cases), found, specificity)
