"""Run a scenario on random halves of its patients, and attack what each run gives out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tada.adaptation.network import Network
from tada.adaptation.task import task_for
from tada.data import DataSettings, Sample
from tada.runtime.console import progress
from tada.runtime.errors import TadaError
from tada.runtime.files import Format
from tada_client.config import SiteSettings
from tada_client.site.folder import Site
from tada_server.rounds.checkpoint import load_package
from tada_sim.audit import check_auditable
from tada_sim.audit.observation import observe
from tada_sim.audit.scoring import score
from tada_sim.audit.signals import Attacker, Trial, package_trial, round_trials
from tada_sim.audit.splits import Party
from tada_sim.deal import write_table
from tada_sim.folders import COORDINATOR, lay_out, source_samples
from tada_sim.scenario import Scenario

GROUPS = ("source", "site_unlabelled", "site_labelled")
AUDIT = Format("audit", 1)


def audit(scenario: Scenario, out: Path, *, splits: int) -> dict[str, Any]:
    """Write ``audit.json``, and return what it holds.

    Each split is run twice, with its halves swapped. So every candidate is a member exactly as
    often as it is not, and nothing about an image but its use can tell the two apart.
    """
    check_auditable(scenario)
    out.mkdir(parents=True, exist_ok=True)
    cache = scenario.cache or out.absolute() / "cache"
    scenario = scenario.model_copy(update={"cache": cache})
    rng = np.random.default_rng(scenario.seed)
    trials: dict[str, list[Trial]] = {group: [] for group in GROUPS}
    with TemporaryDirectory(dir=out.absolute()) as name, progress("Runs", 2 * splits) as advance:
        work = Path(name)
        sites = [Site(path) for path in lay_out(scenario, work)[1]]
        package = load_package(work / COORDINATOR)
        source = None if scenario.prepared else source_samples(scenario, package.taxonomy.source)
        labelled = [sample for sample in source or () if sample.label and sample.split == "train"]
        for _ in range(splits):
            of_source = Party.drawn(labelled, rng)
            of_sites = {site: Party.drawn(site.samples(package), rng) for site in sites}
            for _ in range(2):
                for group, trial in _trials(scenario, of_source, of_sites, work, cache):
                    trials[group].append(trial)
                of_source = of_source.swapped()
                of_sites = {site: party.swapped() for site, party in of_sites.items()}
                advance(1)
    results = {
        "scenario": scenario.name,
        "method": scenario.method,
        "seed": scenario.seed,
        "runs": 2 * splits,
        **{group: score(trials[group]) for group in GROUPS},
    }
    AUDIT.write_json(out / "audit.json", results)
    return results


def _trials(
    scenario: Scenario, source: Party, sites: Mapping[Site, Party], work: Path, cache: Path
) -> Iterator[tuple[str, Trial]]:
    """Run on the members of each party, and attack with both halves as candidates."""
    try:
        seen = observe(_restricted(scenario, source.members, sites, work), work)
    except TadaError as error:
        raise TadaError(f"The audit runs on half of the patients, and there: {error}") from error
    attacker = Attacker(Network(seen.package, scenario.device), scenario.recipe(), cache)
    if source.members:
        yield "source", package_trial(attacker, source)
    parties = {site.name: party for site, party in sites.items()}
    for labelled, trial in round_trials(attacker, seen.steps, parties):
        yield "site_labelled" if labelled else "site_unlabelled", trial


def _restricted(
    scenario: Scenario, source: Sequence[Sample], sites: Mapping[Site, Party], work: Path
) -> Scenario:
    """The scenario with tables that list only the members."""
    entries, restated = [], task_for(scenario.task).restated
    reading = {"mpp", "slide_mpp", "pixel_range"}
    for site, party in sites.items():
        write_table(table := work / "members" / f"{site.name}.csv", *restated(party.members))
        kept = reading | {"name", "classes", "absent", "class_mix", "privacy"}
        entries.append(SiteSettings(data=table, **site.config.model_dump(include=kept)))
    changes: dict[str, Any] = {"sites": tuple(entries), "deal": None}
    if source and scenario.source:
        rows, more = restated(source)
        write_table(table := work / "source.csv", rows, more)
        classes = sorted({name for row in rows for name in row.labels})
        given = scenario.source.model_dump(include=reading)
        changes["source"] = DataSettings(data=table, classes=classes, **given)
    return scenario.model_copy(update=changes)
