"""How findings are scored: each on the test images for which it is known, in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tada.data.sample import Sample
from tada.data.taxonomy import Taxonomy
from tada.runtime.files import Format
from tada.scores import metrics
from tada.scores.metrics import mean_of_defined, percent
from tada.scores.scoring import Scores, Scoring
from tada.tasks.multilabel.predictions import Findings
from tada.tasks.multilabel.reading import states

FORMAT = Format("answers to findings", 1)

AUC_STEPS = 1000
"""Counts are whole numbers, so an AUC is added up in thousandths, once for each case."""

_ARRAYS = ("truth", "probabilities", "called", "patients", "thresholds")


@dataclass(frozen=True)
class Calls:
    """A model's answers to labelled test images, with no path or patient id.

    Attributes:
        truth: ``(images, findings)``: 1, 0, or -1 for unknown.
        probabilities: Likewise; 0 for an unreadable image, or a finding that the model lacks.
        thresholds: ``(findings,)``; NaN where there is none, or not just one.
    """

    classes: tuple[str, ...]
    truth: np.ndarray
    probabilities: np.ndarray
    called: np.ndarray
    patients: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample], found: Findings) -> "Calls":
        rows = [row for row, sample in enumerate(samples) if sample.is_scored]
        test, found = [samples[row] for row in rows], found.rows(rows)
        classes = metrics.united([found.classes, *{sample.labels: 0 for sample in test}])
        patients = np.unique([sample.patient for sample in test], return_inverse=True)[1]
        probabilities = np.nan_to_num(found.probabilities)
        own = cls(
            found.classes, found.called, probabilities, found.called, patients, found.thresholds
        )
        truth = np.array(states(test, classes), np.int8).reshape(len(test), len(classes))
        return replace(own.over(classes), truth=truth)

    @classmethod
    def pooled(cls, parts: Sequence["Calls"]) -> "Calls":
        classes = metrics.united(part.classes for part in parts)
        parts = [part.over(classes) for part in parts]
        starts = np.cumsum([0, *(part.patient_count for part in parts)])
        parts = [replace(p, patients=p.patients + starts[i]) for i, p in enumerate(parts)]
        truth, probabilities, called, patients = (
            np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS[:-1]
        )
        return cls(classes, truth, probabilities, called, patients, np.full(len(classes), np.nan))

    @classmethod
    def load(cls, path: Path) -> "Calls":
        arrays, fields = FORMAT.read_arrays(path)
        return cls(tuple(fields["classes"]), **arrays)

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        FORMAT.write_arrays(path, arrays, {"classes": self.classes})

    def over(self, classes: tuple[str, ...]) -> "Calls":
        """The same answers on a list of findings that includes these."""
        columns = metrics.positions(self.classes, classes)

        def widened(array: np.ndarray, fill: float) -> np.ndarray:
            wide = np.full((*array.shape[:-1], len(classes)), fill, array.dtype)
            wide[..., columns] = array
            return wide

        return Calls(
            classes,
            widened(self.truth, -1),
            widened(self.probabilities, 0),
            widened(self.called, 0),
            self.patients,
            widened(self.thresholds, np.nan),
        )

    @property
    def patient_count(self) -> int:
        return int(self.patients.max(initial=-1)) + 1

    def against_rest(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        known = self.truth[:, index] >= 0
        return self.truth[known, index] > 0, self.probabilities[known, index]

    def confusion(self) -> np.ndarray:
        """The counts: found cases on the diagonal, and then the rest of :meth:`_tallies`."""
        (tally,) = self._tallies(np.ones((1, self.patient_count), int))
        return np.c_[np.diag(tally[0]), tally[1:].T].round().astype(int)

    def resampled(self) -> np.ndarray:
        return self._tallies(np.stack(list(metrics.draws(self.patient_count))))

    def _tallies(self, draws: np.ndarray) -> np.ndarray:
        """``(draws, 6, findings)``, given how often each patient is drawn.

        The six are found and missed cases, false alarms, right rejections, the AUC in
        ``AUC_STEPS`` times the cases, and the cases that have an AUC.
        """
        tallies = np.zeros((len(draws), 6, len(self.classes)))
        for index, truth in enumerate(self.truth.T):
            called = self.called[:, index]
            values, ranks = np.unique(self.probabilities[:, index], return_inverse=True)
            for tally, times in zip(tallies[:, :, index], draws, strict=True):
                cases, others = (times[self.patients] * (truth == state) for state in (1, 0))
                tally[:4] = cases @ called, cases @ ~called, others @ called, others @ ~called
                if others.any():
                    ties = np.bincount(ranks, others, len(values))
                    beaten = (ties.cumsum() - ties / 2)[ranks] / others.sum()
                    tally[4:] = AUC_STEPS * cases @ beaten, cases.sum()
        return tallies


def class_scores(tallies: np.ndarray) -> Scores:
    found, missed, alarms, rejected, ranked, cases = np.moveaxis(tallies, -2, 0)
    return {
        "auc": percent(ranked, AUC_STEPS * cases),
        "f1": percent(2 * found, np.where(found + missed > 0, 2 * found + missed + alarms, 0)),
        "sensitivity": percent(found, found + missed),
        "specificity": percent(rejected, rejected + alarms),
        "precision": percent(found, found + alarms),
    }


def overall_scores(tallies: np.ndarray, new: np.ndarray) -> Scores:
    scores = class_scores(tallies)
    return {
        "auc": mean_of_defined(scores["auc"]),
        "new_finding_auc": mean_of_defined(scores["auc"][..., new]),
        "macro_f1": mean_of_defined(scores["f1"]),
    }


def calibration_error(positive: np.ndarray, probabilities: np.ndarray) -> float:
    """The gap between probability and frequency in equal bins, averaged over the images (ECE)."""
    bins = np.minimum(probabilities * metrics.CALIBRATION_BINS, metrics.CALIBRATION_BINS - 1)
    gaps = np.bincount(bins.astype(int), probabilities - positive)
    return float(percent(abs(gaps).sum(), np.array(len(positive))))


class FindingScoring(Scoring):
    """A *case* is an image with a finding."""

    template = "multilabel/report"
    kept = Calls
    units = "case", "cases"
    main = "auc"
    titles = {
        "auc": "Mean AUC",
        "new_finding_auc": "AUC, new findings",
        "macro_f1": "Macro-F1",
        "calibration_error": "Calibration error",
    }
    curves = brief = "auc", "new_finding_auc", "macro_f1"
    errors = ("calibration_error",)
    class_scores = staticmethod(class_scores)
    overall_scores = staticmethod(overall_scores)

    def known(self, taxonomy: Taxonomy) -> tuple[str, ...]:
        return taxonomy.known

    def answers(self, samples: Sequence[Sample], predictions: Findings) -> Calls:
        return Calls.of(samples, predictions)

    def counts(
        self, samples: Sequence[Sample], predictions: Findings, classes: Sequence[str]
    ) -> np.ndarray:
        """A finding without a case has none, since the policy counts patients by their cases."""
        calls, size = Calls.of(samples, predictions), len(classes)
        counts = calls.over(every := metrics.united([classes, calls.classes])).confusion()[:size]
        counts = np.c_[counts[:, :size], counts[:, len(every) :]]
        return counts * self.confusion(counts).any(axis=1, keepdims=True)

    def shape(self, classes: int) -> tuple[int, int]:
        return classes, classes + 5

    def tally(self, counts: np.ndarray) -> np.ndarray:
        return np.r_[counts.diagonal()[None], counts[:, len(counts) :].T]

    def confusion(self, counts: np.ndarray) -> np.ndarray:
        return counts[:, : len(counts) + 1]

    def resample(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """None: the counts do not say how an AUC varies."""
        return self.tally(counts)[None][:0]

    def further_scores(self, answers: Calls) -> dict[str, float | np.ndarray]:
        errors = self.further_class_scores(answers)["calibration_error"]
        return {"calibration_error": mean_of_defined(errors)}

    def further_class_scores(self, answers: Calls) -> Scores:
        pairs = map(answers.against_rest, range(len(answers.classes)))
        errors = np.array([calibration_error(*pair) for pair in pairs])
        return {"calibration_error": errors, "threshold": 100 * answers.thresholds}
