"""The coordinator's results and report, from nothing but what the sites released."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tada.adaptation.task import scoring_for
from tada.package.file import Package
from tada.recipe import Recipe
from tada.report.page import write_page
from tada.report.results import (
    RESULTS,
    Results,
    compare_counts,
    count_headline,
    describe_run,
    scoring_of,
)


@dataclass(frozen=True)
class RoundRecord:
    """What the coordinator knows of one round.

    Attributes:
        sites: Those that answered.
        confusion: The sum of their confusion counts, if they released any.
        site_confusions: The counts of the sites that released theirs singly.
    """

    round: int
    sites: tuple[str, ...]
    confusion: np.ndarray | None = None
    note: str = ""
    site_confusions: Mapping[str, np.ndarray] = field(default_factory=dict)


def write_coordinator_results(
    folder: Path,
    *,
    recipe: Recipe,
    package: Package,
    classes: Sequence[str],
    rounds: Sequence[RoundRecord],
    before: np.ndarray | None = None,
    after: np.ndarray | None = None,
    previous: np.ndarray | None = None,
    run: Results | None = None,
    notes: Sequence[str] = (),
    privacy: Mapping[str, str] = {},
) -> None:
    """Write ``results.json`` and ``report.html``.

    Args:
        before, after: Summed confusion counts of the source model and of the sites' own models.
        previous: Those of the models that the sites used before the run.
        run: How the run ended.
        privacy: The protections in force, in words.
    """
    scoring = scoring_for(recipe.task).with_grades(recipe.ordered, package.taxonomy)
    known = scoring.known(package.taxonomy)

    def scores(confusion: np.ndarray | None) -> dict[str, float | None]:
        return {} if confusion is None else count_headline(confusion, classes, known, scoring)

    sites: dict[str, list[dict[str, float | None]]] = {}
    for record in rounds:
        for name, confusion in record.site_confusions.items():
            sites.setdefault(name, []).append({"round": record.round, **scores(confusion)})
    against = compare_counts(previous, after, classes, known, scoring)
    results = {
        **describe_run("coordinator", folder.resolve().name, recipe, package.digest),
        "run": run,
        "classes": list(classes),
        **compare_counts(before, after, classes, known, scoring),
        "against_previous": against if against["after"] else None,
        "rounds": [
            {"round": r.round, "sites": r.sites, "note": r.note, **scores(r.confusion)}
            for r in rounds
        ],
        "sites": {name: {"rounds": curve} for name, curve in sites.items()},
        "privacy": dict(privacy),
        "notes": [*notes, *package.notes],
    }
    RESULTS.write_json(folder / "results.json", results)
    write_page(folder, results)


def describe_total(results: Results) -> list[str]:
    """For the terminal: the sites' new models against those that they used, if that is known."""
    scoring, against = scoring_of(results), results.get("against_previous")
    if not against or against["change"][scoring.main] is None:
        return []
    old, new = (against[stage][scoring.main] for stage in ("before", "after"))
    return [
        f"{scoring.titles[scoring.main]} over the sites' test images: {old:.1f} with the models "
        f"that they used, and {new:.1f} with their new ones."
    ]
