"""Do the suggested images reach the macro-F1 of random ones with half the labels?

    python benchmarks/labelling.py --out runs/labelling

The sites of a scenario start with the source model and no labels. Each has one sitting at the
labelling page's session, in which the true labels stand in for a person, and then they federate
with the default settings. That is compared with labelling twice as many training images at random.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from data_sets import read_csv
from scenarios import make_scenario

from tada.data.tables.edits import LABELS, write_labels
from tada_client.labelling.requests import Change, Show
from tada_client.labelling.session import Session
from tada_client.site.folder import Site
from tada_sim.run import simulate

LABELS_PER_SITE = {"colon": (20, 40), "skin": (35, 70)}


def suggested(site: Path, truth: Mapping[str, str], count: int) -> list[str]:
    """The page's first ``count`` suggestions, each answered before the next is made."""
    session, names = Session.at(Site(site / "config.yaml")), []
    for _ in range(count):
        (image,) = session.view(Show())["images"]
        session.change([Change(image=image["id"], label=truth[image["name"]])], unknown="make")
        names.append(image["name"])
    return names


def measure(name: str, seed: int, out: Path, cache: Path) -> dict[str, float]:
    """The macro-F1 of each way of choosing, over all sites' test images."""
    folder = out / f"{name}-{seed}"
    scenario = make_scenario(name, seed, folder, shots=0)
    truths: dict[Path, dict[str, str]] = {}
    for row in read_csv(folder / "truth.csv"):
        if row["split"] == "train":
            truths.setdefault(folder / "run" / "sites" / row["site"], {})[row["path"]] = row[
                "label"
            ]

    def federate(method: str) -> float:
        overrides = [f"cache={cache.absolute()}"]
        results = simulate(scenario, folder / "run", seed=seed, method=method, overrides=overrides)
        return results["after"]["macro_f1"]

    def with_first(count: int, orders: Mapping[Path, Sequence[str]]) -> float:
        for site, order in orders.items():
            write_labels(site, {path: truths[site][path] for path in order[:count]})
        return federate("auto")

    for site in truths:
        (site / LABELS).unlink(missing_ok=True)
    scores, counts = {"source only": federate("source-only")}, LABELS_PER_SITE[name]
    chosen = {site: suggested(site, truth, max(counts)) for site, truth in truths.items()}
    rng = np.random.default_rng(seed)
    drawn = {site: rng.permutation([*truth]).tolist() for site, truth in truths.items()}
    for count in counts:
        scores[f"{count} suggested"] = with_first(count, chosen)
        scores[f"{2 * count} random"] = with_first(2 * count, drawn)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--scenarios", nargs="+", choices=LABELS_PER_SITE, default=LABELS_PER_SITE)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    cache = options.cache or options.out / "cache"
    results: dict[str, list[dict[str, float]]] = {}
    for name in options.scenarios:
        runs = results[name] = []
        for seed in options.seeds:
            runs.append(measure(name, seed, options.out, cache))
            print(name, f"seed {seed}", runs[-1], flush=True)
        means = {way: mean(run[way] for run in runs) for way in runs[0]}
        for way, score in means.items():
            spread = f" (sd {stdev(run[way] for run in runs):.1f})" if len(runs) > 1 else ""
            print(f"{name:8}{way:16}{score:5.1f}{spread}")
        for count in LABELS_PER_SITE[name]:
            lead = means[f"{count} suggested"] - means[f"{2 * count} random"]
            verdict = "met" if lead >= 0 else "NOT met"
            print(f"{name:8}{count} against {2 * count}: {lead:+.1f}, {verdict}", flush=True)
    (options.out / "labelling.json").write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
