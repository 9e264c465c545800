"""Choosing a site's operating point, and saying how far it can be trusted."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest

from tada.data import Sample
from tada.runtime.console import console
from tada.runtime.errors import TadaError, did_you_mean
from tada.scores.conformal import patients_needed
from tada.scores.destination import list_unreadable
from tada.scores.operating_point import OperatingPoint, choose
from tada.scores.predictions import Predictions
from tada.tasks.classification.inference import predict_samples
from tada.tasks.classification.model import Classifier


def positive_classes(model: Classifier, names: Sequence[str]) -> tuple[str, ...]:
    """The model's classes that ``names`` mean. A split source class means all its parts."""
    meant = np.zeros(len(model.classes), bool)
    for name in names:
        if not any(meanings := model.package.taxonomy.meanings(name, model.classes)):
            hint = did_you_mean(name, model.classes) or f" It has: {', '.join(model.classes)}."
            raise TadaError(f'--positive: the model has no class "{name}".{hint}')
        meant |= meanings
    return tuple(name for name, chosen in zip(model.classes, meant, strict=True) if chosen)


def readable(model: Classifier, samples: Sequence[Sample]) -> tuple[list[Sample], Predictions]:
    """The samples that can be read, and their predictions."""
    predictions, unreadable = predict_samples(model, samples)
    list_unreadable(unreadable)
    rows = [row for row in range(len(samples)) if row not in unreadable]
    return [samples[row] for row in rows], predictions.rows(rows)


def calibrate(
    model: Classifier,
    samples: Sequence[Sample],
    predictions: Predictions,
    classes: tuple[str, ...],
    sensitivity: float,
) -> OperatingPoint:
    """Choose the threshold on these labelled images, and print how it does."""
    cases, controls = _sides(model, samples, classes)
    patients = np.array([samples[row].patient for row in cases])
    if (count := len(set(patients))) < (needed := patients_needed(1 - sensitivity)):
        most = f", which supports {count * 100 // (count + 1)}% at most" if count else ""
        raise TadaError(
            f"--sensitivity {sensitivity:g} needs labelled images of {' or '.join(classes)} from "
            f"at least {needed:,} patients. There are {count:,}{most}. Label more, give a larger "
            "set with --calibration, or ask for less."
        )
    point = choose(predictions.rows(cases), patients, classes, sensitivity)
    console.print(f"Positive where p({' + '.join(classes)}) >= {point.threshold:.6g}")
    console.print(f"  where it was chosen: {_rates(point.positives(predictions), cases, controls)}")
    return point


def assess(model: Classifier, samples: Sequence[Sample], point: OperatingPoint) -> None:
    """Print how the threshold does on the labelled test rows."""
    if test := [sample for sample in samples if sample.is_scored]:
        test, predictions = readable(model, test)
        rates = _rates(point.positives(predictions), *_sides(model, test, point.classes))
        console.print(f"  on the site's test rows: {rates}")


def _sides(
    model: Classifier, samples: Sequence[Sample], classes: tuple[str, ...]
) -> tuple[list[int], list[int]]:
    """The rows of the cases, and of the others. A label that allows both is in neither."""
    sides = {}
    for label in {sample.label for sample in samples}:
        meanings = model.package.taxonomy.meanings(str(label), model.classes)
        sides[label] = {name in classes for name in np.array(model.classes)[meanings]}
    cases = [row for row, sample in enumerate(samples) if sides[sample.label] == {True}]
    return cases, [row for row, sample in enumerate(samples) if True not in sides[sample.label]]


def _rates(positive: np.ndarray, cases: list[int], controls: list[int]) -> str:
    return f"sensitivity {_rate(positive[cases])}, specificity {_rate(~positive[controls])}"


def _rate(right: np.ndarray) -> str:
    if not len(right):
        return "unknown"
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci()
    return f"{right.mean():.1%} ({right.sum()} of {len(right)}; 95% CI {low:.0%} to {high:.0%})"
