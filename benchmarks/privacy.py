"""What privacy costs and what it leaves: masking time, the audit, and accuracy under each setting.

    python benchmarks/privacy.py --out runs/privacy

Each result is kept in OUT as soon as it is measured, so an interrupted benchmark goes on.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from data_sets import read_csv
from published import markdown, publish
from results import kept
from scenarios import NAMES, make_scenario

from tada.federation.masking import Masker, is_signed, unmask
from tada.federation.trust import Authority, Roster
from tada_sim.audit.run import GROUPS, audit
from tada_sim.run import simulate
from tada_sim.scenario import load_scenario

VALUES = 50_000
"""About the length of a vector at the default depth."""

TITLES = "Source", "Site, unlabelled", "Site, labelled"
FIGURES = "auc", "tpr_at_1pct_fpr"

UNPROTECTED = [
    "privacy={masking: false, min_patients: 1, max_norm: 1000000}",
    "package={min_patients: 1, patients_per_rank: 1, max_rank: 1000}",
]
SETTINGS: dict[str, list[str]] = {
    "defaults": [],
    "unprotected": UNPROTECTED,
    **{
        f"{key} epsilon {epsilon}": [
            f"{section}={{epsilon: {epsilon}, one_image_per_patient: true}}"
        ]
        for key, section in (("sites", "privacy"), ("package", "package"))
        for epsilon in (8, 4, 1)
    },
}


def masking_seconds(sites: int, dropouts: int) -> float:
    """The processor time of one masked sum, of all sites and the coordinator together."""
    authority = Authority.generate()
    identities = [authority.new_site(f"site-{n}") for n in range(sites)]
    roster, vector = Roster(i.member for i in identities), np.ones(VALUES, np.uint64)
    start = time.process_time()
    maskers = {i.name: Masker(i, roster, b"", min_sites=3, scored=False) for i in identities}
    adverts = {name: masker.advert for name, masker in maskers.items()}
    assert all(is_signed(advert, roster[name], b"") for name, advert in adverts.items())
    boxes = {name: masker.share(adverts) for name, masker in maskers.items()}
    left = dict(list(maskers.items())[dropouts:])
    vectors = {
        name: masker.mask({k: sent[name] for k, sent in boxes.items() if k != name}, vector)
        for name, masker in left.items()
    }
    signatures = {name: masker.confirm(left) for name, masker in left.items()}
    total = unmask(vectors, adverts, {name: m.reveal(signatures) for name, m in left.items()})
    seconds = time.process_time() - start
    assert (total == len(left)).all()
    return seconds


def make(name: str, seed: int, out: Path) -> Path:
    path = out / f"{name}-{seed}" / "scenario.yaml"
    return path if path.exists() else make_scenario(name, seed, path.parent)


def macro_f1(scenario: Path, seed: int, overrides: list[str]) -> float:
    if any(override.startswith("package={epsilon") for override in overrides):
        classes = sorted({row["label"] for row in read_csv(scenario.parent / "source.csv")})
        overrides = [*overrides, f"model.classes={json.dumps(classes)}"]
    results = simulate(scenario, scenario.parent / "run", seed=seed, overrides=overrides)
    return round(results["after"]["macro_f1"], 1)


def audited(scenario: Path, seed: int, overrides: list[str]) -> dict[str, Any]:
    settings = load_scenario(scenario, seed=seed, overrides=overrides)
    return audit(settings, scenario.parent / "audit", splits=2)


def audit_rows(name: str, found: dict[str, Any]) -> Iterator[list[str]]:
    for group, title in zip(GROUPS, TITLES, strict=True):
        if found[group]["auc"] is not None:
            attacks = found[group], found[group]["informed"]
            yield [f"`{name}`", title, *(f"{a[key]:.3f}" for a in attacks for key in FIGURES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--sites", nargs="*", type=int, default=[3, 10, 100])
    parser.add_argument("--audit", nargs="*", default=["colon", "skin-in-3", "retina-in-3"])
    parser.add_argument("--scenarios", nargs="*", default=NAMES)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=[*SETTINGS])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    out = options.out.absolute()
    cache = [f"cache={(options.cache or out / 'cache').absolute()}"]

    for sites in options.sites:
        for dropouts in sorted({0, sites // 4}):
            path = out / f"masking {sites} {dropouts}.json"
            seconds = kept(path, partial(masking_seconds, sites, dropouts))
            print(f"masking, {sites} sites, {dropouts} dropouts: {seconds:.2f} s", flush=True)
    rows: list[list[str]] = []
    seed = options.seeds[0]
    for name in options.audit:
        scenario = make(name, seed, out)
        found = kept(scenario.parent / "audit.json", partial(audited, scenario, seed, cache))
        rows += audit_rows(name, found)
    header = ["Scenario", "Images", "AUC", "TPR at 1% FPR", "Informed AUC", "Informed TPR"]
    publish("privacy.md", "audit", markdown(header, rows), seeds=[seed])

    def score(name: str, setting: str, seed: int) -> float:
        scenario = make(name, seed, out)
        measure = partial(macro_f1, scenario, seed, cache + SETTINGS[setting])
        return kept(scenario.parent / f"{setting}.json", measure)

    costs = [
        [f"`{name}`", *(mean(score(name, s, n) for n in options.seeds) for s in options.settings)]
        for name in options.scenarios
    ]
    table = markdown(["", *map(str.capitalize, options.settings)], costs)
    publish("privacy.md", "privacy-cost", table, seeds=options.seeds)


if __name__ == "__main__":
    main()
