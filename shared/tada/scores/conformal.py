"""Thresholds that a new image passes with a chosen chance: split conformal prediction.

Of ``n`` scores and a new one that is exchangeable with them, the new one is below the ``k``-th
lowest with chance ``k / (n + 1)``. So an error rate ``e`` needs ``1 / e - 1`` scores at the least.
One patient's images are not exchangeable with another's, so it is patients that are counted.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tada.scores.predictions import Predictions


def patients_needed(error: float) -> int:
    """The fewest patients whose scores support an error rate.

    >>> patients_needed(0.1), patients_needed(0.01)
    (9, 99)
    """
    return max(1, math.ceil(round(1 / error - 1, 9)))


def threshold_rank(patients: np.ndarray, error: float) -> float:
    """The rank, from 1 and in ascending order, of the threshold among these images' scores.

    It is ``error * (n + 1)`` where each has a patient of its own. Otherwise the new patient weighs
    as much as an average one, and may lie below all the others.
    """
    count = len(np.unique(patients))
    if count < patients_needed(error):
        raise ValueError(f"{count} patients cannot support an error rate of {error}")
    rank = 1 + (error * (count + 1) - 1) * len(patients) / count
    return min(max(round(rank, 9), 1), len(patients))


@dataclass(frozen=True)
class PredictionSets:
    """An image's set holds each class whose probability reaches that class's threshold.

    Attributes:
        thresholds: ``(classes,)``.
        by_class: ``(classes,)``, whether the error rate holds for the class by itself.
    """

    thresholds: np.ndarray
    by_class: np.ndarray

    @classmethod
    def calibrated(
        cls, probabilities: np.ndarray, truth: np.ndarray, patients: np.ndarray, error: float
    ) -> Self:
        """Give each class with enough patients a threshold, and the others one together.

        If those are too few even together, the smallest of the former joins them. A class with no
        image has the threshold of all images. Thresholds are interpolated between two scores, since
        rounding down would make the sets too large by up to ``1 / (n + 1)``.

        Args:
            probabilities: ``(images, classes)``, for images that the model has not learned from.
            truth, patients: ``(images,)``: the index of the class, and any id.
        """
        scores, needed = probabilities[np.arange(len(truth)), truth], patients_needed(error)

        def threshold(rows: np.ndarray) -> float:
            rank = threshold_rank(patients[rows], error)
            return float(np.interp(rank - 1, np.arange(rows.sum()), np.sort(scores[rows])))

        thresholds = np.full(probabilities.shape[1], threshold(np.ones(len(truth), bool)))
        counts = np.array([len(np.unique(patients[truth == c])) for c in range(len(thresholds))])
        by_class = counts >= needed
        if 0 < len(np.unique(patients[~by_class[truth]])) < needed:
            by_class[np.where(by_class, counts, np.inf).argmin()] = False
        for index in np.flatnonzero(by_class):
            thresholds[index] = threshold(truth == index)
        if (pooled := ~by_class & (counts > 0)).any():
            thresholds[pooled] = threshold(pooled[truth])
        return cls(thresholds, by_class)

    def members(self, probabilities: np.ndarray) -> np.ndarray:
        """``(images, classes)``. The set of an unreadable image is empty."""
        return probabilities >= self.thresholds

    def names(self, predictions: Predictions) -> list[list[str]]:
        """Each image's set, with the likeliest class first."""
        rows = zip(predictions.probabilities, self.members(predictions.probabilities), strict=True)
        return [
            [predictions.classes[index] for index in np.argsort(-row, kind="stable") if kept[index]]
            for row, kept in rows
        ]
