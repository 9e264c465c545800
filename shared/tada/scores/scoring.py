"""How each task is scored: all that floors, sums, results and reports need to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from tada.data.sample import Sample
from tada.data.stated import grade_ranks
from tada.data.taxonomy import Taxonomy
from tada.scores import metrics
from tada.scores.accuracy import accuracy_interval
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions

Scores = dict[str, np.ndarray]


class Scoring(ABC):
    """*Counts* have a row for each true class, and add up over images and over sites. Their first
    columns are the predicted classes, and then any other answer.

    Attributes:
        template: The file with the parts of a report that differ by task, in ``report/templates``
            or, as ``FOLDER/NAME``, under ``tasks``.
        kept: The type in which a site keeps a model's answers to its test images.
        units: What is counted: one, and several.
        main: The score that models are compared by.
        titles: Every overall score, in the report's order.
        curves: Those that counts give, and that are followed from round to round.
        brief: Those that the terminal shows.
        errors: Those of which less is better.
        class_scores, overall_scores: From tallies, which may have leading axes.
    """

    template: str
    kept: Any
    units: tuple[str, str]
    main: str
    titles: dict[str, str]
    curves: tuple[str, ...]
    brief: tuple[str, ...]
    errors: tuple[str, ...] = ()
    class_scores: Callable[[np.ndarray], Scores]
    overall_scores: Callable[[np.ndarray, np.ndarray], Scores]

    @abstractmethod
    def known(self, taxonomy: Taxonomy) -> tuple[str, ...]:
        """The classes that are not new."""

    @abstractmethod
    def answers(self, samples: Sequence[Sample], predictions: Any) -> Any:
        """Of type ``kept``, from what a learner predicts."""

    @abstractmethod
    def counts(
        self, samples: Sequence[Sample], predictions: Any, classes: Sequence[str]
    ) -> np.ndarray:
        """What a site may release: whole numbers of :meth:`shape`, on the agreed classes."""

    @abstractmethod
    def shape(self, classes: int) -> tuple[int, int]: ...

    @abstractmethod
    def tally(self, counts: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def confusion(self, counts: np.ndarray) -> np.ndarray:
        """True by predicted class, with a last column for those that got no class."""

    @abstractmethod
    def resample(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Tallies that could as well have come out, where nothing is known of the patients."""

    def further_scores(self, answers: Any) -> dict[str, float | np.ndarray]:
        """Overall scores that take more than counts."""
        return {}

    def further_class_scores(self, answers: Any) -> Scores:
        return {}

    def own_intervals(self, answers: Any) -> dict[str, list[float] | None]:
        """Intervals of overall scores that have a better method than resampling."""
        return {}

    def with_grades(self, ordered: Sequence[str], taxonomy: Taxonomy) -> Self:
        """This scoring for a recipe's ``ordered`` classes, if the task has scores for grades."""
        return self

    def grade_scores(self, counts: np.ndarray, classes: Sequence[str]) -> Scores:
        return {}

    def resampled_grade_scores(self, answers: Any) -> Scores:
        return {}


class ImageScoring(Scoring):
    """One class for each image."""

    template = "classification"
    kept = Answers
    units = "image", "images"
    main = "macro_f1"
    titles = {
        "macro_f1": "Macro-F1",
        "balanced_accuracy": "Balanced accuracy",
        "accuracy": "Accuracy",
        "new_class_f1": "New-class F1",
        "quadratic_kappa": "Quadratic kappa",
        "two_grades_off": "Two or more grades off",
        "auc": "AUC",
        "calibration_error": "Calibration error",
    }
    curves = "macro_f1", "balanced_accuracy", "accuracy", "new_class_f1"
    brief = "macro_f1", "accuracy", "new_class_f1"
    errors = "two_grades_off", "calibration_error"
    _ranks: Callable[[Sequence[str]], np.ndarray] | None = None
    class_scores = staticmethod(metrics.class_scores)
    overall_scores = staticmethod(metrics.overall_scores)

    def known(self, taxonomy: Taxonomy) -> tuple[str, ...]:
        return taxonomy.known

    def answers(self, samples: Sequence[Sample], predictions: Predictions) -> Answers:
        return Answers.of(samples, predictions)

    def counts(
        self, samples: Sequence[Sample], predictions: Predictions, classes: Sequence[str]
    ) -> np.ndarray:
        return metrics.confusion_counts(samples, predictions, classes)

    def shape(self, classes: int) -> tuple[int, int]:
        return classes, classes + 1

    def tally(self, counts: np.ndarray) -> np.ndarray:
        return metrics.tally(counts)

    def confusion(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def resample(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        images, fractions = counts.sum(), counts.ravel() / counts.sum()
        draws = (rng.multinomial(images, fractions) for _ in range(metrics.RESAMPLES))
        return np.stack([metrics.tally(draw.reshape(counts.shape)) for draw in draws])

    def further_scores(self, answers: Answers) -> dict[str, float | np.ndarray]:
        return {
            "auc": metrics.mean_of_defined(metrics.class_aucs(answers)),
            "calibration_error": metrics.calibration_error(answers),
        }

    def further_class_scores(self, answers: Answers) -> Scores:
        return {"auc": metrics.class_aucs(answers)}

    def own_intervals(self, answers: Answers) -> dict[str, list[float] | None]:
        return {"accuracy": accuracy_interval(answers)}

    def with_grades(self, ordered: Sequence[str], taxonomy: Taxonomy) -> Self:
        graded = copy(self)
        graded._ranks = partial(grade_ranks, ordered, taxonomy) if ordered else None
        return graded

    def grade_scores(self, counts: np.ndarray, classes: Sequence[str]) -> Scores:
        return metrics.grade_scores(counts, self._ranks(classes)) if self._ranks else {}

    def resampled_grade_scores(self, answers: Answers) -> Scores:
        if not self._ranks:
            return {}
        ranks = self._ranks(answers.classes)
        draws = [metrics.grade_scores(counts, ranks) for counts in answers.resampled_confusions()]
        return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


IMAGES = ImageScoring()
