"""What a run leaves in the site folder: the model, predictions, results and report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from tada.data import Sample
from tada.federation.updates import State
from tada.package.file import Package
from tada.recipe import Recipe
from tada.report.page import SiteView, write_page
from tada.report.results import RESULTS, compare, describe_run
from tada.report.scores import ScoreFolder
from tada.scores.metrics import Answers, united
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.registry import AnyOutcome
from tada.tasks.scoring import scoring_for
from tada_client.outgoing.ledger import read_ledger
from tada_client.site.models import Models, SharedModel
from tada_client.site.records import RECORDS


def record_round(folder: Path, round: int, answers: Answers | Matches) -> None:
    """Keep the shared model's answers to the test images, for the curves."""
    answers.save(ScoreFolder(folder).path(f"round-{round}"))


def clear_rounds(folder: Path) -> None:
    """Drop an earlier run's curves."""
    for path in ScoreFolder(folder).round_paths().values():
        path.unlink()


def conclude(
    folder: Path,
    outcome: AnyOutcome,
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
    scoring = scoring_for(package.info.task)
    scores, known = ScoreFolder(folder, scoring), scoring.known(package.taxonomy)
    before, after = (scoring.answers(samples, found) for found in (outcome.before, outcome.after))
    labels = (label for sample in samples for label in sample.labels)
    train = [sample for sample in samples if sample.split == "train"]
    own = RECORDS[package.info.task](folder, outcome, samples, unreadable, known)
    results = {
        **describe_run("site", name, recipe, package.digest),
        "classes": united([after.classes, before.classes, labels]),
        "data": {
            "patients": len({sample.patient for sample in samples}),
            "train": len(train),
            "labelled": sum(bool(sample.label or sample.masks) for sample in train),
            "test": len(samples) - len(train),
            **own.pop("data"),
        },
        "decision": asdict(outcome.decision),
        **compare(before, after, scores.rounds() if shared else {}, known, scoring),
        **own,
        "analysis": outcome.analysis,
        "notes": package.notes + own.get("notes", []),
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
        macro_f1=results["after"] and results["after"][scoring.main],
    )
    before.save(scores.path("before"))
    after.save(scores.path("after"))
    RESULTS.write_json(folder / "results.json", results)
    write_report(folder)


def write_report(folder: Path) -> None:
    """Draw ``report.html`` from the site's results and its ledger as it stands."""
    view = SiteView.load(folder, read_ledger(folder))
    write_page(folder, view.results, view=view)
