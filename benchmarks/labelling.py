"""Do the suggested images reach the macro-F1 of random ones with half the labels?

    python benchmarks/labelling.py --out runs/labelling

The sites of a scenario start with no labels, and federate once. Each then has one sitting at the
labelling page's session, in which the true labels stand in for a person, and they federate again.
That is compared with labelling as many training images at random, and twice as many.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, stdev

import numpy as np

from tada.data.edits import write_labels
from tada_client.labelling.session import Session
from tada_client.site import Site
from tada_sim.run import simulate

MAKE = Path(__file__).resolve().parents[2] / "shared" / "scenarios" / "make.py"

LABELS_PER_SITE = {"colon": 20, "skin": 70}
"""As many as the scenario's usual labels: 90 at the four colon sites, and 70 at the skin site."""


def suggested(site: Path, truth: Mapping[str, str], count: int) -> None:
    """Answer the page's first ``count`` suggestions."""
    session = Session.at(Site(site / "config.yaml"))
    for _ in range(count):
        (image,) = session.view()["suggested"]
        session.label([image["id"]], truth[image["name"]], confirmed=True)


def measure(name: str, seed: int, count: int, out: Path, cache: Path) -> dict[str, float]:
    """The macro-F1 of each way of choosing, over all sites' test images."""
    folder = out / f"{name}-{seed}"
    arguments = [name, "--seed", str(seed), "--shots", "0", "--out", str(folder)]
    subprocess.run([sys.executable, MAKE, *arguments], check=True, stdout=subprocess.DEVNULL)
    truths: dict[Path, dict[str, str]] = {}
    with (folder / "truth.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["split"] == "train":
                site = folder / "run" / "sites" / row["site"]
                truths.setdefault(site, {})[row["path"]] = row["label"]

    def federate() -> float:
        overrides = [f"cache={cache.absolute()}"]
        results = simulate(folder / "scenario.yaml", folder / "run", seed=seed, overrides=overrides)
        return results["after"]["macro_f1"]

    def at_random(count: int) -> float:
        rng = np.random.default_rng(seed)
        for site, truth in truths.items():
            write_labels(site, {path: truth[path] for path in rng.permutation([*truth])[:count]})
        return federate()

    scores = {"no labels": at_random(0)}
    for site, truth in truths.items():
        suggested(site, truth, count)
    scores[f"{count} suggested"] = federate()
    return scores | {f"{n} random": at_random(n) for n in (count, 2 * count)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--scenarios", nargs="+", default=[*LABELS_PER_SITE])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--labels", type=int, help="suggested labels at each site")
    options = parser.parse_args()
    cache = options.cache or options.out / "cache"
    results: dict[str, list[dict[str, float]]] = {}
    for name in options.scenarios:
        count = options.labels or LABELS_PER_SITE[name]
        runs = results[name] = []
        for seed in options.seeds:
            runs.append(measure(name, seed, count, options.out, cache))
            print(name, f"seed {seed}", runs[-1], flush=True)
        means = {way: mean(run[way] for run in runs) for way in runs[0]}
        for way, score in means.items():
            spread = f" (sd {stdev(run[way] for run in runs):.1f})" if len(runs) > 1 else ""
            print(f"{name:8}{way:16}{score:5.1f}{spread}")
        met = means[f"{count} suggested"] >= means[f"{2 * count} random"]
        print(f"{name:8}half the labels: {'met' if met else 'NOT met'}", flush=True)
    (options.out / "labelling.json").write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
