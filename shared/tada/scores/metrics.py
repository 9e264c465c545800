"""How well a model answers labelled test images. Every score is in percent.

Averages over classes take the classes that have a test image, and an image that could not be
read counts as wrong.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from tada.data.sample import Sample
from tada.data.taxonomy import class_key
from tada.runtime.files import Format
from tada.scores.predictions import Predictions

ANSWERS = Format("answers", 1)
CALIBRATION_BINS = 10
RESAMPLES = 500
FEWEST_PATIENTS = 5
"""Resampling fewer patients says nothing about the next one, so they get no interval."""


@dataclass(frozen=True)
class Answers:
    """A model's answers to labelled test images, with no path or patient id.

    Attributes:
        truth: ``(images,)``, a position in ``classes``.
        probabilities: ``(images, classes)``; all zero for an unreadable image.
        patients: ``(images,)``, numbered from 0 without gaps.
    """

    classes: tuple[str, ...]
    truth: np.ndarray
    probabilities: np.ndarray
    patients: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample], predictions: Predictions) -> "Answers":
        """Pick the labelled test rows. A true class that the model lacks joins the list."""
        rows = [i for i, sample in enumerate(samples) if sample.is_scored]
        labels = [str(samples[i].label) for i in rows]
        classes = united([predictions.classes, labels])
        probabilities = np.zeros((len(rows), len(classes)))
        columns = positions(predictions.classes, classes)
        probabilities[:, columns] = np.nan_to_num(predictions.probabilities[rows])
        patients = np.unique([samples[i].patient for i in rows], return_inverse=True)[1]
        return cls(classes, positions(labels, classes), probabilities, patients)

    @classmethod
    def pooled(cls, parts: Sequence["Answers"]) -> "Answers":
        """The answers of several sites as one set, with classes matched by name."""
        classes = united(part.classes for part in parts)
        parts = [part.over(classes) for part in parts]
        starts = np.cumsum([0, *(part.patient_count for part in parts)])
        return cls(
            classes,
            np.concatenate([part.truth for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.patients + starts[i] for i, part in enumerate(parts)]),
        )

    @classmethod
    def load(cls, path: Path) -> "Answers":
        arrays, fields = ANSWERS.read_arrays(path)
        return cls(tuple(fields["classes"]), **arrays)

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in ("truth", "probabilities", "patients")}
        ANSWERS.write_arrays(path, arrays, {"classes": self.classes})

    def over(self, classes: tuple[str, ...]) -> "Answers":
        """The same answers on a list of classes that includes these."""
        columns = positions(self.classes, classes)
        probabilities = np.zeros((len(self.truth), len(classes)))
        probabilities[:, columns] = self.probabilities
        return Answers(classes, columns[self.truth], probabilities, self.patients)

    @property
    def patient_count(self) -> int:
        return int(self.patients.max(initial=-1)) + 1

    @property
    def guesses(self) -> np.ndarray:
        """The likeliest class of each image; one past the last class for an unreadable one."""
        readable = self.probabilities.any(axis=1)
        return np.where(readable, self.probabilities.argmax(axis=1), len(self.classes))

    def against_rest(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each image is of one class, and its probability of that."""
        return self.truth == index, self.probabilities[:, index]

    def confusion(self) -> np.ndarray:
        """``(classes, classes + 1)``: true by predicted, with unreadable images last."""
        return _confusion(self.truth, self.guesses, len(self.classes))

    def resampled_confusions(self) -> Iterator[np.ndarray]:
        """:meth:`confusion` for each of the :func:`draws`. Two models' resamples are paired."""
        guesses, size = self.guesses, len(self.classes)
        for times in draws(self.patient_count):
            yield _confusion(self.truth, guesses, size, times[self.patients])

    def resampled(self) -> np.ndarray:
        """:func:`tally` of each of the :meth:`resampled_confusions`."""
        return np.stack([tally(confusion) for confusion in self.resampled_confusions()])


def draws(patients: int) -> Iterator[np.ndarray]:
    """``RESAMPLES`` draws with replacement, always the same: how often each patient is drawn."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(patients, size=patients), None, patients)


def united(lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Every class of the lists once, in the order and spelling in which it first appears."""
    names: dict[str, str] = {}
    for name in dict.fromkeys(chain.from_iterable(lists)):
        names.setdefault(class_key(name), name)
    return tuple(names.values())


def confusion_counts(
    samples: Sequence[Sample], predictions: Predictions, classes: Sequence[str]
) -> np.ndarray:
    """What a site may release: its confusion counts on the agreed classes, and no others.

    Returns:
        ``(classes, classes + 1)``, true by predicted. The last column is any other answer.
    """
    answers, size = Answers.of(samples, predictions), len(classes)
    rows = answers.over(united([classes, answers.classes])).confusion()[:size]
    return np.c_[rows[:, :size], rows[:, size:].sum(axis=1)]


def tally(confusion: np.ndarray) -> np.ndarray:
    """``(3, classes)``: the right answers, the true images and the guesses of each class."""
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)[:-1]])


def class_scores(tallies: np.ndarray) -> dict[str, np.ndarray]:
    """``(..., classes)`` from ``(..., 3, classes)``; NaN where a score is undefined."""
    hits, true, guessed = np.moveaxis(tallies, -2, 0)
    return {
        "f1": percent(2 * hits, np.where(true > 0, true + guessed, 0)),
        "sensitivity": percent(hits, true),
        "precision": percent(hits, guessed),
    }


def overall_scores(tallies: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """``(...)`` from ``(..., 3, classes)``; ``new`` is a mask of the new classes."""
    by_class = class_scores(tallies)
    return {
        "accuracy": percent(tallies[..., 0, :].sum(axis=-1), tallies[..., 1, :].sum(axis=-1)),
        "balanced_accuracy": mean_of_defined(by_class["sensitivity"]),
        "macro_f1": mean_of_defined(by_class["f1"]),
        "new_class_f1": mean_of_defined(by_class["f1"][..., new]),
    }


def grade_scores(confusion: np.ndarray, ranks: np.ndarray) -> dict[str, np.ndarray]:
    """Quadratic-weighted kappa, and the share of answers that are two or more grades off.

    Kappa is 1 less the ratio of the mean squared error in grades to that of answers given at random
    in the same proportions. Only images whose true class and answer both have a grade count.

    Args:
        ranks: ``(classes,)``, NaN for a class off the scale.
    """
    graded = np.flatnonzero(~np.isnan(ranks))
    counts, gaps = confusion[np.ix_(graded, graded)], abs(ranks[graded, None] - ranks[graded])
    by_chance = counts.sum(axis=1) @ gaps**2 @ counts.sum(axis=0)
    return {
        "quadratic_kappa": 100 - percent(counts.sum() * (counts * gaps**2).sum(), by_chance),
        "two_grades_off": percent(counts[gaps >= 2].sum(), counts.sum()),
    }


def new_mask(classes: Sequence[str], known: Collection[str]) -> np.ndarray:
    """Which of ``classes`` are neither a source class nor a part of one."""
    keys = {class_key(name) for name in known}
    return np.array([class_key(name) not in keys for name in classes], bool)


def roc_curve(answers: Answers, index: int) -> np.ndarray | None:
    """``(2, points)``: false and true positive rates of one class against the rest.

    There is no curve unless the test images hold both that class and another.
    """
    from sklearn import metrics  # Reading a config imports this module, and must stay quick.

    positive, scores = answers.against_rest(index)
    if positive.all() or not positive.any():
        return None
    return 100 * np.stack(metrics.roc_curve(positive, scores)[:2])


def class_aucs(answers: Answers) -> np.ndarray:
    """The area under each class's :func:`roc_curve`; NaN where there is none."""
    curves = (roc_curve(answers, index) for index in range(len(answers.classes)))
    return np.array([np.nan if c is None else np.trapezoid(c[1], c[0]) / 100 for c in curves])


def reliability(answers: Answers) -> np.ndarray:
    """``(3, bins)``: readable images, mean confidence and accuracy in each bin that has any."""
    readable = answers.probabilities.any(axis=1)
    confidence = answers.probabilities.max(axis=1)[readable]
    right = (answers.guesses == answers.truth)[readable]
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    images = np.bincount(bins)
    means = [percent(np.bincount(bins, values), images) for values in (confidence, right)]
    return np.stack([images, *means])[:, images > 0]


def calibration_error(answers: Answers) -> float:
    """The gap between confidence and accuracy, averaged over the images (ECE)."""
    images, confidence, accuracy = reliability(answers)
    return float(np.average(abs(confidence - accuracy), weights=images)) if len(images) else np.nan


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis without its NaNs; NaN where nothing is left."""
    return percent(np.nansum(values, axis=-1), 100 * (~np.isnan(values)).sum(axis=-1))


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return 100 * part / np.where(whole > 0, whole, np.nan)


def positions(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    index = {class_key(name): position for position, name in enumerate(classes)}
    return np.array([index[class_key(name)] for name in names], int)


def _confusion(
    truth: np.ndarray, guesses: np.ndarray, size: int, weights: np.ndarray | None = None
) -> np.ndarray:
    cells = np.bincount(truth * (size + 1) + guesses, weights, size * (size + 1))
    return cells.reshape(size, size + 1)
