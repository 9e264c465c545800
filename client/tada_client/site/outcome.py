"""What a run leaves in the site folder: the model, predictions, results and report."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tada.adaptation.state import State
from tada.adaptation.task import current_model, scoring_for
from tada.data import Sample
from tada.federation.ending import Ending
from tada.package.file import Package
from tada.report.page import SiteView, write_page
from tada.report.results import RESULTS, Results, compare, describe_ending, describe_run, scoring_of
from tada.report.scores import ScoreFolder
from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada.scores.metrics import united
from tada_client.outgoing.ledger import read_ledger
from tada_client.site.comparison import Comparison
from tada_client.site.models import Models, SharedModel, Version
from tada_client.site.records import record

if TYPE_CHECKING:
    from tada.adaptation.learner import Learner
    from tada.adaptation.site_data import Outcome


@dataclass(frozen=True)
class Conclusion:
    """A finished run at a site.

    Attributes:
        previous: What the site's model from an earlier federated run predicts. At a site that is
            new to the federation it is the source's model, and not one that the site adapted alone.
    """

    outcome: "Outcome"
    previous: Any
    results: Results


def record_round(folder: Path, round: int, answers: Any) -> None:
    """Keep the shared model's answers to the test images, for the curves."""
    answers.save(ScoreFolder(folder).path(f"round-{round}"))


def clear_rounds(folder: Path) -> None:
    """Drop an earlier run's curves."""
    for path in ScoreFolder(folder).round_paths().values():
        path.unlink()


def conclude(
    folder: Path, name: str, learner: "Learner", shared: State | None, ending: Ending | None
) -> Conclusion:
    """Make the site's new model, use it unless the one in use is better, and write the results.

    The scores are the new model's, and ``predictions.csv`` is of the model in use afterwards.

    Args:
        shared: The federation's model to start from; None to adapt alone.
        ending: How the federated run ended; None if there was none.
    """
    data = learner.data
    samples, package, recipe = data.samples, data.package, data.recipe
    outcome, models = learner.finish(shared), Models(folder)
    models.folder.mkdir(parents=True, exist_ok=True)
    outcome.model.save(draft := models.folder / "incoming.safetensors")
    train = [sample for sample in samples if sample.split == "train"]
    labelled = sum(bool(sample.label or sample.masks) for sample in train)
    origin = f"{recipe.method}, {'federated' if shared else 'alone'}"
    failed = ending is not None and ending.failed
    if ending and failed:
        origin += f", {ending.state} run"
    new = models.add(draft, origin=origin, kept=outcome.decision.chosen, labels=labelled)

    scoring = scoring_for(package.info.task).with_grades(recipe.ordered, package.taxonomy)
    scores, known = ScoreFolder(folder, scoring), scoring.known(package.taxonomy)
    before, after = (scoring.answers(samples, found) for found in (outcome.before, outcome.after))
    compared = compare(before, after, scores.rounds() if shared else {}, known, scoring)
    main_scores = {new.number: compared["after"] and compared["after"][scoring.main]}
    in_use, used, objections, against = new, outcome.after, [], None
    previous = outcome.after if models.in_use() == new else outcome.before
    if rival := _rival(folder, new, package, data.device):
        old, model = rival
        previous = learner.examine(model)
        pair = compare(scoring.answers(samples, previous), after, {}, known, scoring)
        if pair["after"]:
            against = {"model": old.number} | {k: pair[k] for k in ("before", "after", "change")}
            main_scores[old.number] = pair["before"][scoring.main]
        excused = (*data.absent, *package.taxonomy.parts)
        comparison = Comparison(samples, previous, outcome.after, against, scoring, excused)
        objections = comparison.objections()
        if failed:
            objections.insert(0, "It comes from a run that did not complete.")
        if objections:
            in_use, used = old, learner.examine(model, every=True)

    own = record(folder, data, outcome, used, known)
    labels = (label for sample in samples for label in sample.labels)
    results = {
        **describe_run("site", name, recipe, package.digest),
        "run": describe_ending(ending),
        "model": {"number": new.number, "in_use": in_use.number, "objections": objections},
        "classes": united([after.classes, before.classes, labels]),
        "data": {
            "patients": len({sample.patient for sample in samples}),
            "train": len(train),
            "labelled": labelled,
            "test": len(samples) - len(train),
            **own.pop("data"),
        },
        "decision": asdict(outcome.decision),
        **compared,
        "against_previous": against,
        **own,
        "analysis": outcome.analysis,
        "notes": package.notes + own.get("notes", []),
    }
    federated_before = SharedModel.exists(folder)
    if shared and not (failed and federated_before):
        SharedModel(package.digest, recipe, shared).save(folder)
    models.note_scores(main_scores, rows=_test_rows(samples))
    before.save(scores.path("before"))
    after.save(scores.path("after"))
    RESULTS.write_json(folder / "results.json", results)
    write_report(folder)
    if in_use == new:
        models.use(new.number)
    return Conclusion(outcome, previous if federated_before else outcome.before, results)


def _rival(folder: Path, new: Version, package: Package, device: str) -> tuple[Version, Any] | None:
    """The model in use, if it is another one, adapted, for the same task and sound."""
    old = Models(folder).in_use()
    if old is None or old == new or old.kept == "source-only":
        return None
    try:
        model = current_model(folder, device)
    except TadaError as error:
        notices.print(f"Note: the model in use cannot be compared with the new one. {error}")
        return None
    return (old, model) if model.package.info.task == package.info.task else None


def _test_rows(samples: Sequence[Sample]) -> str:
    """A digest of the labelled test rows, whatever their order."""
    rows = sorted((sample.name, sample.labels) for sample in samples if sample.is_scored)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def describe_choice(results: Results, config: Path) -> list[str]:
    """For the terminal: how the new model compares with the last one, and which is in use."""
    lines, main = [], scoring_of(results).main
    new, in_use, objections = (results["model"][key] for key in ("number", "in_use", "objections"))
    if objections:
        return [
            f"Model {in_use} stays in use, in place of the new model {new}. {' '.join(objections)}",
            f"To use the new one anyway: {switch_command(config, new)}",
        ]
    if (against := results["against_previous"]) and against["change"][main] is not None:
        lines.append(
            f"{scoring_of(results).titles[main]} on the same test images: "
            f"{against['before'][main]:.1f} with model {against['model']}, which was in use, and "
            f"{against['after'][main]:.1f} with the new one."
        )
    return [*lines, f"Model {new} is in use."]


def switch_command(config: Path, number: int) -> str:
    return shlex.join(["tada-client", "models", "--site", str(config), "--use", str(number)])


def write_report(folder: Path) -> None:
    """Draw ``report.html`` from the site's results and its ledger as it stands."""
    view = SiteView.load(folder, read_ledger(folder))
    write_page(folder, view.results, view=view)
