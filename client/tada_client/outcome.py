"""What a run leaves in the site folder: the model, predictions, results and report."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from tada.data import Sample
from tada.data.groups import Groups, Level, pool
from tada.data.results import write_groups, write_predictions
from tada.metrics import Answers, united
from tada.package import Package
from tada.predictions import Predictions
from tada.recipe import Recipe
from tada.report.feature_map import FeatureMap
from tada.report.page import SiteView, write_page
from tada.report.results import RESULTS, Results, compare, describe_run
from tada.report.scores import ScoreFolder
from tada.updates import State
from tada_client.ledger import read_ledger
from tada_client.models import Models, SharedModel

if TYPE_CHECKING:
    from tada.adaptation.learner import Outcome


def record_round(
    folder: Path, round: int, samples: Sequence[Sample], predictions: Predictions
) -> None:
    """Keep the shared model's answers to the test images, for the curves."""
    Answers.of(samples, predictions).save(ScoreFolder(folder).path(f"round-{round}"))


def clear_rounds(folder: Path) -> None:
    """Drop an earlier run's curves."""
    for path in ScoreFolder(folder).round_paths().values():
        path.unlink()


def conclude(
    folder: Path,
    outcome: "Outcome",
    *,
    name: str,
    samples: Sequence[Sample],
    package: Package,
    recipe: Recipe,
    unreadable: Mapping[int, str],
    shared: State | None,
) -> None:
    """Write everything that a finished run leaves. Repeating it changes nothing.

    Args:
        shared: The federation's model that the site's own was made from; None if it was alone.
    """
    scores, known = ScoreFolder(folder), package.taxonomy.known
    before, after = Answers.of(samples, outcome.before), Answers.of(samples, outcome.after)
    labels = [sample.label for sample in samples]
    results = {
        **describe_run("site", name, recipe, package.digest),
        "classes": united([after.classes, before.classes, filter(None, labels)]),
        "data": _census(samples, outcome.after, unreadable),
        "decision": asdict(outcome.decision),
        **compare(before, after, scores.rounds() if shared else {}, known),
        "per": _per_group(samples, outcome, known),
        "predicted": _predicted(outcome),
        "analysis": outcome.analysis,
        "notes": package.notes,
    }

    models = Models(folder)
    models.folder.mkdir(parents=True, exist_ok=True)
    if shared:
        SharedModel(package.digest, recipe, shared).save(folder)
    outcome.model.save(draft := models.folder / "incoming.safetensors")
    models.add(
        draft,
        origin=f"{recipe.method}, {'federated' if shared else 'alone'}",
        kept=outcome.decision.chosen,
        labels=results["data"]["labelled"],
        macro_f1=results["after"] and results["after"]["macro_f1"],
    )
    write_predictions(folder / "predictions.csv", samples, outcome.after, unreadable)
    write_groups(folder / "predictions.csv", samples, outcome.after)

    before.save(scores.path("before"))
    after.save(scores.path("after"))
    for stage, features, predictions in (
        ("before", outcome.features_before, outcome.before),
        ("after", outcome.features_after, outcome.after),
    ):
        FeatureMap.of(features, labels, predictions.labels).save(scores.path(f"map-{stage}"))
    RESULTS.write_json(folder / "results.json", results)
    write_report(folder)


def write_report(folder: Path) -> None:
    """Draw ``report.html`` from the site's results and its ledger as it stands."""
    view = SiteView.load(folder, read_ledger(folder))
    write_page(folder, view.results, view=view)


def _census(
    samples: Sequence[Sample], predictions: Predictions, unreadable: Mapping[int, str]
) -> Results:
    train = [sample for sample in samples if sample.split == "train"]
    return {
        "patients": len({sample.patient for sample in samples}),
        "train": len(train),
        "labelled": sum(sample.label is not None for sample in train),
        "test": len(samples) - len(train),
        "review": int(predictions.review.sum()),
        "unfamiliar": int(predictions.unfamiliar.sum()),
        "unreadable": len(unreadable),
    }


def _predicted(outcome: "Outcome") -> Results:
    before, after = Counter(outcome.before.labels), Counter(outcome.after.labels)
    classes = dict.fromkeys(outcome.after.classes + outcome.before.classes)
    return {name: {"before": before[name], "after": after[name]} for name in classes}


def _per_group(samples: Sequence[Sample], outcome: "Outcome", known: Collection[str]) -> Results:
    """Scores of the test patients and slides, where these are not simply the images again."""
    rows = [i for i, sample in enumerate(samples) if sample.split == "test" and sample.label]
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
