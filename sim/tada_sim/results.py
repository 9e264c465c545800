"""A simulation's results, pooled from its site folders."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from tada.package.file import Package
from tada.report.page import SiteView, write_page
from tada.report.results import RESULTS, Results, compare, scoring_of
from tada.report.scores import ScoreFolder
from tada.runtime.console import console
from tada.scores.metrics import united
from tada_client.outgoing.ledger import read_ledger
from tada_sim.folders import COORDINATOR


def summarise(run: Path, *, name: str, sites: Sequence[str]) -> Results:
    """Write the run's ``results.json`` and ``report.html``, and return the results.

    Scores are over all sites' test images together, each answered by its own site's model.
    """
    folders = [run / "sites" / site for site in sites]
    views = [SiteView.load(folder, read_ledger(folder)) for folder in folders]
    first = views[0].results
    package = Package.load(folders[0] / "packages" / f"{first['package']}.safetensors")
    scoring = scoring_of(first).with_grades(first["ordered"], package.taxonomy)
    before = scoring.kept.pooled([view.before for view in views])
    after = scoring.kept.pooled([view.after for view in views])
    recorded = [ScoreFolder(folder, scoring).rounds() for folder in folders]
    rounds = {
        number: scoring.kept.pooled([site[number] for site in recorded if number in site])
        for number in set().union(*recorded)
    }
    results = {
        "kind": "simulation",
        "name": name,
        **{key: first[key] for key in ("task", "method", "seed", "ordered", "package")},
        "run": RESULTS.read_json(run / COORDINATOR / "results.json")["run"],
        "classes": united(view.results["classes"] for view in views),
        **compare(before, after, rounds, scoring.known(package.taxonomy), scoring),
        "sites": {site: view.results for site, view in zip(sites, views, strict=True)},
        "notes": list(dict.fromkeys(note for view in views for note in view.results["notes"])),
    }
    RESULTS.write_json(run / "results.json", results)
    write_page(run, results, views=views, before=before, after=after)
    return results


def print_summary(results: Results) -> None:
    """Print each site's scores before and after adapting."""
    scoring = scoring_of(results)
    scores = {score: scoring.titles[score] for score in scoring.brief}
    table = Table(box=None, pad_edge=False)
    table.add_column("\nSite", overflow="fold")
    for title in scores.values():
        table.add_column(f"{title}\nbefore -> after", justify="right", no_wrap=True)
    table.add_column("\nModel kept", overflow="fold")
    for name, site in results["sites"].items():
        table.add_row(name, *(_shift(site, score) for score in scores), site["decision"]["chosen"])
    table.add_row("All sites", *(_shift(results, score) for score in scores), style="bold")
    console.print(table)
    for note in results["notes"]:
        console.print(note)


def _shift(results: Results, score: str) -> str:
    if not results["after"] or results["after"][score] is None:
        return "-"
    return f"{results['before'][score]:.1f} -> {results['after'][score]:5.1f}"
