"""Choosing a site's operating point, and saying how far it can be trusted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import binomtest

from tada.data import Sample
from tada.runtime.console import console
from tada.runtime.errors import TadaError, did_you_mean
from tada.scores.operating_point import OperatingPoint, choose
from tada.scores.predictions import Predictions
from tada.tasks.classification.inference import predict_samples

if TYPE_CHECKING:
    from tada.tasks.classification.model import Classifier


def positive_classes(model: "Classifier", names: Sequence[str]) -> tuple[str, ...]:
    """The model's classes that ``names`` mean. A split source class means all its parts."""
    meant = np.zeros(len(model.classes), bool)
    for name in names:
        if not any(meanings := model.package.taxonomy.meanings(name, model.classes)):
            hint = did_you_mean(name, model.classes) or f" It has: {', '.join(model.classes)}."
            raise TadaError(f'--positive: the model has no class "{name}".{hint}')
        meant |= meanings
    return tuple(name for name, chosen in zip(model.classes, meant, strict=True) if chosen)


def calibrate(
    model: "Classifier", samples: Sequence[Sample], classes: tuple[str, ...], sensitivity: float
) -> OperatingPoint:
    """Choose the threshold on the labelled rows that are not test rows, and print how it does."""
    predictions, is_case = _answers(model, samples, classes, "train")
    if predictions is None or not is_case.any():
        raise TadaError(
            f"There is no labelled image of {' or '.join(classes)} to choose a threshold on; test "
            "rows are only scored. Label some, or give a labelled set with --calibration."
        )
    point = choose(predictions, is_case, classes, sensitivity)
    console.print(f"Positive where p({' + '.join(classes)}) >= {point.threshold:.6g}")
    console.print(f"  where it was chosen: {_rates(point.positives(predictions), is_case)}")
    return point


def assess(model: "Classifier", samples: Sequence[Sample], point: OperatingPoint) -> None:
    """Print how the threshold does on the labelled test rows, which had no part in it."""
    predictions, is_case = _answers(model, samples, point.classes, "test")
    if predictions is not None:
        console.print(f"  on the site's test rows: {_rates(point.positives(predictions), is_case)}")


def _answers(
    model: "Classifier", samples: Sequence[Sample], classes: tuple[str, ...], split: str
) -> tuple[Predictions | None, np.ndarray]:
    """Predictions for the readable, labelled images of ``split``, and which of them are cases.

    A label that allows both positive and other classes decides nothing, and is left out.
    """
    verdicts = {}
    for label in {sample.label for sample in samples if sample.label}:
        meanings = model.package.taxonomy.meanings(label, model.classes)
        sides = {name in classes for name in np.array(model.classes)[meanings]}
        if len(sides) < 2:
            verdicts[label] = True in sides
    rows = [sample for sample in samples if sample.split == split and sample.label in verdicts]
    if not rows:
        return None, np.zeros(0, bool)
    predictions, unreadable = predict_samples(model, rows)
    read = [index for index in range(len(rows)) if index not in unreadable]
    return predictions.rows(read), np.array([verdicts[rows[index].label or ""] for index in read])


def _rates(positive: np.ndarray, is_case: np.ndarray) -> str:
    return f"sensitivity {_rate(positive[is_case])}, specificity {_rate(~positive[~is_case])}"


def _rate(right: np.ndarray) -> str:
    if not len(right):
        return "unknown"
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci()
    return f"{right.mean():.1%} ({right.sum()} of {len(right)}; 95% CI {low:.0%} to {high:.0%})"
