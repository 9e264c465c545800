"""The scores in ``results.json``: plain values in percent, and None for what is undefined."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tada.adaptation.task import scoring_for
from tada.federation.ending import Ending
from tada.recipe import Recipe
from tada.runtime.files import Format
from tada.scores import metrics
from tada.scores.metrics import FEWEST_PATIENTS
from tada.scores.scoring import IMAGES, Scores, Scoring

RESULTS = Format("results", 1)

Results = dict[str, Any]


def describe_run(kind: str, name: str, recipe: Recipe, package_digest: str) -> Results:
    """The keys that every ``results.json`` starts with."""
    return {
        "kind": kind,
        "name": name,
        "task": recipe.task,
        "method": recipe.method,
        "seed": recipe.seed,
        "ordered": recipe.ordered,
        "package": package_digest,
    }


def describe_ending(ending: Ending | None, cause: str = "") -> Results | None:
    """The key ``run``: how the federated run ended, if there was one."""
    if ending is None:
        return None
    return ending.model_dump() | {"summary": f"{ending.sentence} {cause}".strip()}


def scoring_of(results: Results) -> Scoring:
    return scoring_for(results["task"])


def headline(answers: Any, known: Collection[str], scoring: Scoring = IMAGES) -> Results:
    """The scores that are followed from round to round."""
    counted = count_headline(answers.confusion(), answers.classes, known, scoring)
    return counted | {name: _plain(v) for name, v in scoring.further_scores(answers).items()}


def count_headline(
    counts: np.ndarray, classes: Sequence[str], known: Collection[str], scoring: Scoring = IMAGES
) -> Results:
    """The scores that need only counts."""
    scores = scoring.overall_scores(scoring.tally(counts), metrics.new_mask(classes, known))
    scores |= scoring.grade_scores(counts, classes)
    return {name: _plain(value) for name, value in scores.items()}


def compare(
    before: Any,
    after: Any,
    rounds: Mapping[int, Any],
    known: Collection[str],
    scoring: Scoring = IMAGES,
) -> Results:
    """Two models' answers to the same images, with 95% intervals from resampling patients."""
    if not scoring.confusion(after.confusion()).any():
        return {"before": None, "after": None, "change": None, "rounds": []}
    classes = metrics.united([after.classes, before.classes])
    results: Results = {}
    main, by_class = [], []
    for stage, answers in (("before", before.over(classes)), ("after", after.over(classes))):
        resamples = answers.resampled()
        if few := answers.patient_count < FEWEST_PATIENTS:
            resamples = resamples[:0]
        further = scoring.further_class_scores(answers)
        details = _details(answers.confusion(), resamples, classes, known, scoring, further)
        for name, values in scoring.resampled_grade_scores(answers).items():
            details["intervals"][name] = None if few else _interval(values)
        results[stage] = headline(answers, known, scoring) | details
        results[stage]["intervals"] |= scoring.own_intervals(answers)
        by_class.append(scoring.class_scores(resamples)["f1"])
        main.append(scoring.overall_scores(resamples, np.ones(len(classes), bool))[scoring.main])
    # A resample without the class shows no change, so that two or three patients prove nothing.
    for name, changes in zip(classes, np.nan_to_num(by_class[1] - by_class[0]).T, strict=True):
        results["after"]["classes"][name]["intervals"]["f1_change"] = _interval(changes)
    return results | {
        "change": _change(results, scoring.main, _interval(main[1] - main[0])),
        "rounds": [{"round": n, **headline(rounds[n], known, scoring)} for n in sorted(rounds)],
    }


def compare_counts(
    before: np.ndarray | None,
    after: np.ndarray | None,
    classes: Sequence[str],
    known: Collection[str],
    scoring: Scoring = IMAGES,
) -> Results:
    """Two sums of counts. They hold no patients, so any intervals resample images."""
    if before is None or after is None or not (before.any() and after.any()):
        return {"before": None, "after": None, "change": None}
    rng, results = np.random.default_rng(0), {}
    for stage, counts in (("before", before), ("after", after)):
        details = _details(counts, scoring.resample(counts, rng), classes, known, scoring, {})
        results[stage] = count_headline(counts, classes, known, scoring) | details
    return results | {"change": _change(results, scoring.main, None)}


def _details(
    counts: np.ndarray,
    resamples: np.ndarray,
    classes: Sequence[str],
    known: Collection[str],
    scoring: Scoring,
    further: Scores,
) -> Results:
    new, units = metrics.new_mask(classes, known), scoring.units[1]
    confusion, scores = scoring.confusion(counts), scoring.class_scores(scoring.tally(counts))
    resampled_f1 = scoring.class_scores(resamples)["f1"]
    overall = scoring.overall_scores(resamples, new)
    return {
        units: int(confusion.sum()),
        "intervals": {name: _spread(values) for name, values in overall.items()},
        "classes": {
            name: {
                "new": bool(new[index]),
                units: int(confusion[index].sum()),
                **{score: _plain(values[index]) for score, values in (scores | further).items()},
                "intervals": {"f1": _spread(resampled_f1[:, index])},
                "predicted_as": confusion[index].tolist(),
            }
            for index, name in enumerate(classes)
        },
    }


def _change(results: Results, score: str, interval: list[float] | None) -> Results:
    before, after = results["before"][score], results["after"][score]
    change = None if None in (before, after) else _plain(after - before)
    return {score: change, "interval": interval}


def _interval(resampled: np.ndarray) -> list[float] | None:
    defined = resampled[~np.isnan(resampled)]
    return np.percentile(defined, [2.5, 97.5]).round(2).tolist() if len(defined) else None


def _spread(resampled: np.ndarray) -> list[float] | None:
    """No interval where the resamples agree, as at 0 and 100: it would claim certainty."""
    interval = _interval(resampled)
    return interval if interval and interval[0] < interval[1] else None


def _plain(value: float | np.ndarray) -> float | None:
    return None if np.isnan(value) else round(float(value), 2)
