"""The part of a run's results that differs by task: ``predictions.csv``, and what is told of it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from tada.data import Sample
from tada.report.feature_map import FeatureMap
from tada.report.results import Results, compare
from tada.report.scores import ScoreFolder
from tada.scores.groups import Groups, Level, pool
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions
from tada.scores.tables import write_groups, write_predictions
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.tables import write_counts

if TYPE_CHECKING:
    from tada.adaptation.site_data import Outcome

_PARTIAL = (
    "Some test images are only partly annotated. Nuclei that are wrongly found in the rest of them "
    "are not counted, so the scores are too high."
)


def _of_images(
    folder: Path,
    outcome: "Outcome",
    used: Predictions,
    samples: Sequence[Sample],
    unreadable: Mapping[int, str],
    known: Collection[str],
) -> Results:
    write_predictions(folder / "predictions.csv", samples, used, unreadable)
    write_groups(folder / "predictions.csv", samples, used)
    assert outcome.shown
    labels = [samples[row].label for row in outcome.shown.rows]
    for stage, features, predictions in (
        ("before", outcome.shown.before, outcome.before),
        ("after", outcome.shown.after, outcome.after),
    ):
        picture = FeatureMap.of(features, labels, predictions.rows(outcome.shown.rows).labels)
        picture.save(ScoreFolder(folder).path(f"map-{stage}"))
    before, after = Counter(outcome.before.labels), Counter(outcome.after.labels)
    classes = dict.fromkeys(outcome.after.classes + outcome.before.classes)
    return {
        "data": {
            "review": int(used.review.sum()),
            "unfamiliar": int(used.unfamiliar.sum()),
            "unreadable": len(unreadable),
        },
        "per": _per_group(samples, outcome, known),
        "predicted": {name: {"before": before[name], "after": after[name]} for name in classes},
    }


def _of_nuclei(
    folder: Path,
    outcome: "Outcome",
    used: Findings,
    samples: Sequence[Sample],
    unreadable: Mapping[int, str],
    known: Collection[str],
) -> Results:
    found = outcome.after
    write_counts(folder / "predictions.csv", samples, used, unreadable)
    for stage in ("before", "after"):
        ScoreFolder(folder).path(f"map-{stage}").unlink(missing_ok=True)
    totals = zip(found.classes, found.counts.sum(axis=0).tolist(), strict=True)
    partial = any(s.is_scored and s.masks and s.masks.complete is False for s in samples)
    return {
        "notes": [_PARTIAL] * partial,
        "data": {"unreadable": int((~found.seen).sum())},
        "predicted": {name: {"after": count} for name, count in totals},
    }


RECORDS: dict[str, Callable[..., Results]] = {"classification": _of_images, "nuclei": _of_nuclei}
"""For each task, what writes its files and returns its keys of ``results.json``.

``used`` is what the model in use predicts, which need not be the outcome's.
"""


def _per_group(samples: Sequence[Sample], outcome: "Outcome", known: Collection[str]) -> Results:
    """Scores of the test patients and slides, where these are not simply the images again."""
    rows = [i for i, sample in enumerate(samples) if sample.is_scored]
    test = [samples[row] for row in rows]

    def answers(groups: Groups) -> Answers:
        pooled = [
            replace(test[members[0]], label=truth)
            for members, truth in zip(groups.members, groups.truths, strict=True)
        ]
        return Answers.of(pooled, groups.predictions)

    results = {}
    for level in get_args(Level):
        before, after = (pool(test, p.rows(rows), level) for p in (outcome.before, outcome.after))
        if any(after.truths) and len(after.names) < len(test):
            scores = compare(answers(before), answers(after), {}, known)
            results[level] = {key: scores[key] for key in ("before", "after", "change")}
    return results
