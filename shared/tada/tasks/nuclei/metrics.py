"""How well found nuclei agree with annotated ones (TADA, supplement 3.1.3). Scores are in percent.

A found nucleus matches an annotated one if their intersection over union (IoU) is above a half,
so it matches at most one. For a class, a match is a true positive if both nuclei are of that
class; its other annotated nuclei are false negatives, and its other found ones false positives.
Counts are summed over the images, and means are over the classes that have an annotated nucleus.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tada.data.masks.instances import Nuclei
from tada.runtime.files import Format
from tada.scores.metrics import draws, mean_of_defined, new_mask, percent, positions, united

MATCHES = Format("matches of nuclei", 1)

EXTRA = 5
OTHER_CLASS, MISSED, SPURIOUS, OWN_IOU, ANY_IOU = range(-EXTRA, 0)
"""A class's row of counts has the matches of its nuclei by found class, and then: matches found as
none of the classes; its nuclei without a match; found ones of the class without a match; and the
sums of IoU, in percent, over its true positives and over all its matches."""


@dataclass(frozen=True)
class Matches:
    """Counts for each patient, with no path or patient id.

    Attributes:
        counts: ``(patients, classes + 1, classes + EXTRA)``. The last row is of nuclei without a
            class, which count in the binary score only.
    """

    classes: tuple[str, ...]
    counts: np.ndarray

    @classmethod
    def between(cls, truth: Nuclei, found: Nuclei, classes: Sequence[str] = ()) -> "Matches":
        """One image's counts, over ``classes`` and any further ones that the nuclei have.

        A found nucleus without a match is not counted if most of it lies where nobody looked.
        """
        names = united([classes, found.classes, truth.classes])
        size = len(names)
        true, guessed = (nuclei.positions(names) % (size + 1) for nuclei in (truth, found))
        rows, columns, iou = match(truth, found)
        spurious = 2 * found.sums(truth.known) > found.areas
        spurious[columns] = False
        right = (true[rows] == guessed[columns]) & (true[rows] < size)
        counts = np.zeros((size + 1, size + EXTRA))
        np.add.at(counts, (true[rows], guessed[columns]), 1)
        np.add.at(counts[:, MISSED], np.delete(true, rows), 1)
        np.add.at(counts[:, SPURIOUS], guessed[spurious], 1)
        np.add.at(counts[:, OWN_IOU], true[rows], 100 * iou * right)
        np.add.at(counts[:, ANY_IOU], true[rows], 100 * iou)
        return cls(names, counts[None])

    @classmethod
    def none(cls, classes: Sequence[str]) -> "Matches":
        return cls(tuple(classes), np.zeros((0, len(classes) + 1, len(classes) + EXTRA)))

    @classmethod
    def pooled(cls, parts: Sequence["Matches"]) -> "Matches":
        """The patients of all parts, with classes matched by name."""
        classes = united(part.classes for part in parts)
        counts = (part.over(classes).counts for part in (cls.none(classes), *parts))
        return cls(classes, np.concatenate(list(counts)))

    @classmethod
    def by_patient(
        cls, images: Iterable[tuple[str, "Matches"]], classes: Sequence[str]
    ) -> "Matches":
        """Add up each patient's images, which are given as pairs of patient and counts."""
        own = defaultdict(list)
        for patient, matches in images:
            own[patient].append(matches)
        patients = (cls.pooled(own[patient]) for patient in sorted(own))
        sums = (cls(patient.classes, patient.confusion()[None]) for patient in patients)
        return cls.pooled([cls.none(classes), *sums])

    @classmethod
    def load(cls, path: Path) -> "Matches":
        arrays, fields = MATCHES.read_arrays(path)
        return cls(tuple(fields["classes"]), arrays["counts"])

    def save(self, path: Path) -> None:
        MATCHES.write_arrays(path, {"counts": self.counts}, {"classes": self.classes})

    def over(self, classes: tuple[str, ...]) -> "Matches":
        """The same counts on a list of classes that includes these."""
        size, own = len(classes), positions(self.classes, classes)
        counts = np.zeros((self.patient_count, size + 1, size + EXTRA))
        counts[:, np.r_[own, size][:, None], np.r_[own, size : size + EXTRA]] = self.counts
        return Matches(classes, counts)

    @property
    def patient_count(self) -> int:
        return len(self.counts)

    def confusion(self) -> np.ndarray:
        """The counts of all patients together."""
        return self.counts.sum(axis=0)

    def resampled(self) -> np.ndarray:
        """:meth:`confusion` for each draw of the patients. Two models' resamples are paired."""
        return np.stack([np.tensordot(times, self.counts, 1) for times in draws(len(self.counts))])

    def released(self, classes: Sequence[str]) -> np.ndarray:
        """``(classes, classes + EXTRA)`` whole numbers, on the agreed classes and no others."""
        size = len(classes)
        rows = self.over(united([classes, self.classes])).confusion()[:size]
        others = rows[:, size:MISSED].sum(axis=1)
        return np.c_[rows[:, :size], others, rows[:, MISSED:]].round().astype(int)

    def scores(self, known: Collection[str] = ()) -> dict[str, float]:
        """:func:`overall_scores`, where the classes that are not ``known`` are the new ones."""
        scores = overall_scores(self.confusion(), new_mask(self.classes, known))
        return {name: float(value) for name, value in scores.items()}


def match(truth: Nuclei, found: Nuclei) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each match, the index of the annotated and of the found nucleus, and their IoU."""
    both = (truth.instances > 0) & (found.instances > 0)
    pairs = (truth.instances[both] - 1).astype(np.int64) * found.count + found.instances[both] - 1
    pairs, shared = np.unique(pairs, return_counts=True)
    rows, columns = np.divmod(pairs, max(found.count, 1))
    iou = shared / (truth.areas[rows] + found.areas[columns] - shared)
    return rows[iou > 0.5], columns[iou > 0.5], iou[iou > 0.5]


def panoptic_quality(iou: np.ndarray, true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """PQ (TADA, Eq. 22): the summed IoU of the true positives over ``TP + FP / 2 + FN / 2``.

    That denominator is the mean of the numbers of ``true`` and of ``found`` nuclei.
    """
    return percent(2 * iou / 100, np.where(true > 0, true + found, 0))


def class_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """``(..., classes)`` from counts, with or without their last row; NaN where undefined."""
    size = counts.shape[-1] - EXTRA
    rows = counts[..., :size, :]
    hits, true = rows.diagonal(axis1=-2, axis2=-1), rows[..., :SPURIOUS].sum(axis=-1)
    found = rows[..., :size].sum(axis=-2) + rows[..., SPURIOUS]
    return {
        "f1": percent(2 * hits, np.where(true > 0, true + found, 0)),
        "pq": panoptic_quality(rows[..., OWN_IOU], true, found),
        "sensitivity": percent(hits, true),
        "precision": percent(hits, found),
    }


def overall_scores(counts: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """``(...)`` from counts; ``new`` is a mask of the new classes."""
    by_class, total = class_scores(counts), counts.sum(axis=-2)
    matched = total[..., :MISSED].sum(axis=-1)
    true, found = matched + total[..., MISSED], matched + total[..., SPURIOUS]
    return {
        "binary_pq": panoptic_quality(total[..., ANY_IOU], true, found),
        "mf1": mean_of_defined(by_class["f1"]),
        "mf1_new": mean_of_defined(by_class["f1"][..., new]),
        "mpq": mean_of_defined(by_class["pq"]),
        "mpq_new": mean_of_defined(by_class["pq"][..., new]),
    }
