"""An interval for the fraction of right answers that holds for few patients, and at 0 and 100."""

from collections.abc import Sequence

import numpy as np

from tada.data.sample import Sample
from tada.scores.metrics import FEWEST_PATIENTS, Answers
from tada.scores.predictions import Predictions

TAIL = 0.025


def accuracy_interval(answers: Answers) -> list[float] | None:
    """Clopper and Pearson's 95% interval at the effective sample size (Korn and Graubard, 1998).

    That size is ``p (1 - p) / v``, for the variance ``v`` of ``p`` between patients, reduced by
    ``(z / t)^2`` for the doubt in ``v``. It is at most the number of images, and at least what it
    would be if a patient's images were all right or all wrong. With no error, it is that least.
    """
    # Reading a config imports this module, and must stay quick.
    from scipy.special import betaincinv, ndtri, stdtrit

    if (patients := answers.patient_count) < FEWEST_PATIENTS:
        return None
    images = np.bincount(answers.patients)
    right = np.bincount(answers.patients, answers.guesses == answers.truth)
    total = images.sum()
    p, size = right.sum() / total, total**2 / np.square(images).sum()
    if variance := np.square(right - p * images).sum() / total**2 * patients / (patients - 1):
        doubt = (ndtri(TAIL) / stdtrit(patients - 1, TAIL)) ** 2
        size = np.clip(doubt * p * (1 - p) / variance, size, total)
    hits, misses = p * size, (1 - p) * size
    low = betaincinv(hits, misses + 1, TAIL) if hits else 0
    high = betaincinv(hits + 1, misses, 1 - TAIL) if misses else 1
    return [round(100 * float(end), 2) for end in (low, high)]


def audit_scores(samples: Sequence[Sample], predictions: Predictions) -> dict[str, object] | None:
    """The key ``audit`` of a site's results; None if it has drawn no audit sample."""
    drawn = [row for row, sample in enumerate(samples) if sample.audit]
    if not drawn:
        return None
    sampled = [samples[row] for row in drawn]
    answers = Answers.of(sampled, predictions.rows(drawn))
    last = max((sample.audit or 0 for sample in sampled if sample.label), default=0)
    right = answers.guesses == answers.truth
    return {
        "drawn": len(drawn),
        "answered": len(right),
        "skipped": sum((s.audit or 0) < last and not s.label for s in sampled),
        "patients": answers.patient_count,
        "accuracy": round(100 * float(right.mean()), 2) if len(right) else None,
        "interval": accuracy_interval(answers),
    }
