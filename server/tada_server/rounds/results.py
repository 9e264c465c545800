"""What the coordinator shows and keeps of a run: its status, results and the shared model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tada.adaptation.task import scoring_for
from tada.federation import pilot
from tada.package.file import Package
from tada.report.coordinator import RoundRecord, write_coordinator_results
from tada.report.results import count_headline, describe_ending
from tada_server.rounds.checkpoint import Checkpoint, Counts, archive
from tada_server.rounds.shared_model import MODEL, write_model
from tada_server.rounds.status import RoundStatus, Status


def describe_status(saved: Checkpoint, stage: str, sites: Mapping[str, str]) -> Status:
    history, scoring = [], scoring_for(saved.plan.recipe.task)
    for round, step in enumerate(saved.history[1:], start=1):
        classes, counts = saved.state.classes, np.array(step.scores)
        scores = count_headline(counts, classes, classes, scoring) if step.scores else {}
        history.append(RoundStatus(round=round, sites=step.sites, note=step.note, **scores))
    return Status(
        run=saved.number,
        id=saved.plan.run,
        round=saved.round,
        rounds=saved.plan.recipe.rounds,
        stage=stage,
        over=saved.complete,
        complete=saved.complete and not saved.failure,
        ended_early=bool(saved.failure),
        summary=f"{saved.ending.sentence} {saved.failure}".strip() if saved.complete else "",
        sites=dict(sorted(sites.items())),
        closed=saved.closed,
        history=history,
    )


def write_results(folder: Path, saved: Checkpoint, package: Package) -> None:
    """Write the results, and the shared model. That of a partial run replaces no other."""
    plan, notes = saved.plan, []
    path = folder / MODEL
    if saved.has_model and not (saved.failure and path.exists()):
        write_model(path, saved.state, package=plan.package, round=saved.round)
    elif path.exists():
        notes.append(f"{MODEL} is still an earlier run's.")
        if saved.has_model:
            path = archive(folder, saved.number) / MODEL
            write_model(path, saved.state, package=plan.package, round=saved.round)
            notes.append(f"This run's model is {path.relative_to(folder)}.")
    if saved.continues:
        notes.insert(0, "This run continued from the last shared model.")
    rounds = [
        RoundRecord(
            round,
            step.sites,
            _array(step.scores),
            step.note,
            {name: np.array(counts) for name, counts in step.own_scores.items()},
        )
        for round, step in enumerate(saved.history)
        if round
    ]
    noise = "at some sites" if saved.terms and saved.terms.noisy else "off"
    if plan.privacy.epsilon:
        noise = f"epsilon {plan.privacy.epsilon:g} or less at every site"
    masking = "on" if plan.privacy.masking else "off"
    if plan.privacy.masking and any(len(step.sites) == 2 for step in saved.history):
        masking = f"on, with only two sites. {pilot.COST}"
    write_coordinator_results(
        folder,
        recipe=plan.recipe,
        package=package,
        classes=saved.state.classes or package.taxonomy.leaves,
        rounds=rounds,
        before=_array(saved.before),
        after=_array(saved.after),
        previous=None if saved.previous == saved.before else _array(saved.previous),
        run=describe_ending(saved.ending, saved.failure),
        notes=notes,
        privacy={
            "Secure aggregation": masking,
            "Differential privacy": noise,
        },
    )


def _array(counts: Counts | None) -> np.ndarray | None:
    return None if counts is None else np.array(counts)
