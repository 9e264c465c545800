"""Do the suggested images reach the macro-F1 of random ones with half the labels?

    python benchmarks/labelling.py --out runs/bench

The sites of a scenario start with the source model and no labels. Each has one sitting at the
labelling page's session, in which the true labels stand in for a person, and then they federate
with the default settings. That is compared with labelling twice as many training images at random.
"""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
from data_sets import read_csv
from direct import Bench, arguments
from published import markdown, publish
from results import kept, shared_out
from scenarios import at_hand, make_scenario

from tada.data.tables.edits import write_labels
from tada_client.labelling.requests import Change, Show
from tada_client.labelling.session import Session
from tada_client.site.folder import Site
from tada_sim.run import simulate

LABELS_PER_SITE = {"skin": (35, 70), "colon": (20, 40)}
SEEDS = (0, 1)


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
    shutil.rmtree(folder, ignore_errors=True)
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

    scores, counts = {"source only": federate("source-only")}, LABELS_PER_SITE[name]
    chosen = {site: suggested(site, truth, max(counts)) for site, truth in truths.items()}
    rng = np.random.default_rng(seed)
    drawn = {site: rng.permutation([*truth]).tolist() for site, truth in truths.items()}
    for count in counts:
        scores[f"{count} suggested"] = with_first(count, chosen)
        scores[f"{2 * count} random"] = with_first(2 * count, drawn)
    return scores


def main() -> None:
    options = arguments(__doc__).parse_args()
    bench, names, seeds = Bench.of(options), at_hand(LABELS_PER_SITE), options.seeds or SEEDS
    if not names:
        return
    out = bench.out / "labelling"
    jobs = {
        f"{n} {s}": partial(kept, out / f"{n} {s}.json", partial(measure, n, s, out, bench.cache))
        for s in seeds
        for n in names
    }
    found, lines = shared_out(out, jobs), []
    for name in names:
        for count in LABELS_PER_SITE[name]:
            ways = f"{count} suggested", f"{2 * count} random"
            means = [mean(found[f"{name} {seed}"][way] for seed in seeds) for way in ways]
            lines.append([f"`{name}`", f"{count} and {2 * count}", *means])
    header = "Scenario", "Labels at each site, suggested and random", "Suggested", "Random"
    publish("labelling.md", "labelling", markdown(header, lines), seeds=seeds)


if __name__ == "__main__":
    main()
