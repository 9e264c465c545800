"""Run a scenario on random halves of its patients, and attack what each run gives out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tada.adaptation.network import Network
from tada.data import DataSettings, Sample
from tada.runtime.console import progress
from tada.runtime.errors import TadaError
from tada.runtime.files import Format
from tada_client.site.config import SiteSettings
from tada_client.site.folder import Site
from tada_server.rounds.checkpoint import load_package
from tada_sim.audit import check_auditable
from tada_sim.audit.observation import observe
from tada_sim.audit.scoring import Trial, score
from tada_sim.audit.signals import Signals, package_signals, round_signals
from tada_sim.audit.splits import Halves, halve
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
    scenario, rng = (
        scenario.model_copy(update={"cache": cache}),
        np.random.default_rng(scenario.seed),
    )
    trials: dict[str, list[Trial]] = {group: [] for group in GROUPS}
    with TemporaryDirectory(dir=out.absolute()) as name, progress("Runs", 2 * splits) as advance:
        work = Path(name)
        sites = [Site(path) for path in lay_out(scenario, work)[1]]
        package = load_package(work / COORDINATOR)
        source = None if scenario.prepared else source_samples(scenario)
        labelled = [sample for sample in source or () if sample.label and sample.split == "train"]
        for _ in range(splits):
            of_source = halve(labelled, rng)
            of_sites = {site: halve(site.samples(package), rng) for site in sites}
            for _ in range(2):
                for group, trial in _trials(scenario, of_source, of_sites, work, cache):
                    trials[group].append(trial)
                of_source = of_source[::-1]
                of_sites = {site: halves[::-1] for site, halves in of_sites.items()}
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
    scenario: Scenario, source: Halves, sites: Mapping[Site, Halves], work: Path, cache: Path
) -> Iterator[tuple[str, Trial]]:
    """Run on the first half of each party, and attack with both halves as candidates."""
    try:
        seen = observe(_restricted(scenario, source[0], sites, work), work)
    except TadaError as error:
        raise TadaError(f"The audit runs on half of the patients, and there: {error}") from error
    network = Network(seen.package, scenario.device)
    if source[0]:
        signals = package_signals(network, [*source[0], *source[1]], cache)
        yield "source", _trial(signals, *source)
    for site, halves in sites.items():
        for group, labelled in (("site_unlabelled", False), ("site_labelled", True)):
            members, others = ([s for s in half if bool(s.label) == labelled] for half in halves)
            if members and others:
                signals = round_signals(network, seen.steps[site.name], members + others, cache)
                yield group, _trial(signals, members, others)


def _trial(signals: Signals, members: Sequence[Sample], others: Sequence[Sample]) -> Trial:
    member = np.arange(len(members) + len(others)) < len(members)
    return Trial(signals, member, [sample.patient for sample in (*members, *others)])


def _restricted(
    scenario: Scenario, source: Sequence[Sample], sites: Mapping[Site, Halves], work: Path
) -> Scenario:
    """The scenario with tables that list only the members."""
    entries = []
    for site, (members, _) in sites.items():
        write_table(table := work / "members" / f"{site.name}.csv", members)
        kept = {"name", "classes", "absent", "privacy", "mpp", "slide_mpp"}
        entries.append(SiteSettings(data=table, **site.config.model_dump(include=kept)))
    changes: dict[str, Any] = {"sites": tuple(entries), "deal": None}
    if source:
        write_table(table := work / "source.csv", source)
        changes["source"] = DataSettings(data=table, classes=sorted({str(s.label) for s in source}))
    return scenario.model_copy(update=changes)
