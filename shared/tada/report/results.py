"""The scores in ``results.json``: plain values in percent, and None for what is undefined."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tada import metrics
from tada.files import Format
from tada.metrics import Answers
from tada.recipe import Recipe

RESULTS = Format("results", 1)

FEWEST_PATIENTS = 5
"""Resampling fewer patients says nothing about the next one, so they get no interval."""

Results = dict[str, Any]


def describe_run(kind: str, name: str, recipe: Recipe, package_digest: str) -> Results:
    """The keys that every ``results.json`` starts with."""
    return {
        "kind": kind,
        "name": name,
        "method": recipe.method,
        "seed": recipe.seed,
        "package": package_digest,
    }


def headline(answers: Answers, known: Collection[str]) -> Results:
    """The six scores that are followed from round to round."""
    return count_headline(answers.confusion(), answers.classes, known) | {
        "auc": _plain(metrics.mean_of_defined(metrics.class_aucs(answers))),
        "calibration_error": _plain(metrics.calibration_error(answers)),
    }


def count_headline(
    confusion: np.ndarray, classes: Sequence[str], known: Collection[str]
) -> Results:
    """The four scores that need only confusion counts."""
    scores = metrics.overall_scores(metrics.tally(confusion), metrics.new_mask(classes, known))
    return {name: _plain(value) for name, value in scores.items()}


def compare(
    before: Answers, after: Answers, rounds: Mapping[int, Answers], known: Collection[str]
) -> Results:
    """Two models' answers to the same images, with 95% intervals from resampling patients."""
    if not len(after.truth):
        return {"before": None, "after": None, "change": None, "rounds": []}
    classes = metrics.united([after.classes, before.classes])
    results: Results = {}
    macro_f1 = []
    for stage, answers in (("before", before.over(classes)), ("after", after.over(classes))):
        resamples = answers.resampled()
        if answers.patient_count < FEWEST_PATIENTS:
            resamples = resamples[:0]
        details = _details(answers.confusion(), resamples, classes, known)
        for name, auc in zip(classes, metrics.class_aucs(answers), strict=True):
            details["classes"][name]["auc"] = _plain(auc)
        results[stage] = headline(answers, known) | details
        macro_f1.append(metrics.mean_of_defined(metrics.class_scores(resamples)["f1"]))
    return results | {
        "change": _change(results, _interval(macro_f1[1] - macro_f1[0])),
        "rounds": [{"round": n, **headline(rounds[n], known)} for n in sorted(rounds)],
    }


def compare_counts(
    before: np.ndarray | None,
    after: np.ndarray | None,
    classes: Sequence[str],
    known: Collection[str],
) -> Results:
    """Two sums of confusion counts. They hold no patients, so intervals resample images."""
    if before is None or after is None or not (before.any() and after.any()):
        return {"before": None, "after": None, "change": None}
    rng, results = np.random.default_rng(0), {}
    for stage, counts in (("before", before), ("after", after)):
        images, shares = counts.sum(), counts.ravel() / counts.sum()
        draws = (rng.multinomial(images, shares) for _ in range(metrics.RESAMPLES))
        resamples = np.stack([metrics.tally(draw.reshape(counts.shape)) for draw in draws])
        details = _details(counts, resamples, classes, known)
        results[stage] = count_headline(counts, classes, known) | details
    return results | {"change": _change(results, None)}


def _details(
    confusion: np.ndarray, resamples: np.ndarray, classes: Sequence[str], known: Collection[str]
) -> Results:
    new = metrics.new_mask(classes, known)
    scores = metrics.class_scores(metrics.tally(confusion))
    resampled_f1 = metrics.class_scores(resamples)["f1"]
    overall = metrics.overall_scores(resamples, new)
    return {
        "images": int(confusion.sum()),
        "intervals": {name: _interval(values) for name, values in overall.items()},
        "classes": {
            name: {
                "new": bool(new[index]),
                "images": int(confusion[index].sum()),
                **{score: _plain(values[index]) for score, values in scores.items()},
                "intervals": {"f1": _interval(resampled_f1[:, index])},
                "predicted_as": confusion[index].tolist(),
            }
            for index, name in enumerate(classes)
        },
    }


def _change(results: Results, interval: list[float] | None) -> Results:
    change = results["after"]["macro_f1"] - results["before"]["macro_f1"]
    return {"macro_f1": _plain(change), "interval": interval}


def _interval(resampled: np.ndarray) -> list[float] | None:
    defined = resampled[~np.isnan(resampled)]
    return np.percentile(defined, [2.5, 97.5]).round(2).tolist() if len(defined) else None


def _plain(value: float | np.ndarray) -> float | None:
    return None if np.isnan(value) else round(float(value), 2)
