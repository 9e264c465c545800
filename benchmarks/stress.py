"""No harm: the default against the better of `source-only` and `probe`, on hard sites.

    python benchmarks/stress.py --out runs/bench

Each site adapts alone, so no other site helps it. Several processes can work through one OUT.
"""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from cases import STRESS, case
from direct import Bench, arguments, recipe_for, run, scores
from published import markdown, publish
from results import kept, shared_out
from scenarios import at_hand

METHODS, SEEDS = ("source-only", "probe", "auto"), (0, 1, 2)
HEADER = (
    *("", "Sites", "Mean gain", "Sites that lose over 1", "Runs that lose over 3"),
    *("Calibration error", "Sensitivity falls"),
)


def measure(bench: Bench, name: str, seed: int) -> list[dict[str, Any]]:
    """The scores of each of ``METHODS``."""
    site = case(name, seed, bench.out / "images")
    recipes = [recipe_for(site, seed, [f"method={method}"]) for method in METHODS]
    return [scores(site, run(site, bench.learners(site, recipe), recipe)) for recipe in recipes]


def outcomes(bench: Bench, names: list[str], seed: int) -> dict[str, list[float]]:
    """By site: the gain, the largest fall in a class's sensitivity, and the calibration error."""
    found = {}
    for name in names:
        path = bench.out / "stress" / f"{name} {seed}.json"
        *baselines, ours = kept(path, partial(measure, bench, name, seed))
        best = max(baselines, key=lambda scored: scored["macro_f1"])
        fall = np.subtract(best["sensitivities"], ours["sensitivities"]).max()
        found[name] = [ours["macro_f1"] - best["macro_f1"], fall, ours["calibration_error"]]
    return found


def main() -> None:
    options = arguments(__doc__).parse_args()
    bench, names, seeds = Bench.of(options), at_hand(STRESS), options.seeds or SEEDS
    if not names:
        return
    packages = {k: [*g] for k, g in groupby(sorted(names), lambda name: name.rpartition(" ")[0])}
    jobs = {f"{k} {s}": partial(outcomes, bench, packages[k], s) for s in seeds for k in packages}
    done = shared_out(bench.out / "stress", jobs)
    found = [[done[f"{n.rpartition(' ')[0]} {seed}"][n] for seed in seeds] for n in names]
    gains, falls, errors = np.array(found).transpose(2, 0, 1)
    for name, values in zip(names, gains, strict=True):
        print(f"{name:32} {values.mean():+6.1f}   ", *(f"{value:+5.1f}" for value in values))
    groups = {
        f"{title}, {labels}": [(" same " in n) == same and ("+" in n) == shots for n in names]
        for shots, labels in ((False, "no labels"), (True, "5 labels a class"))
        for same, title in ((True, "No shift"), (False, "Another centre"))
    }
    lines = [
        [
            *(title, sum(rows), f"{gains[rows].mean():+.1f}", (gains[rows].mean(1) < -1).sum()),
            *(f"{(gains[rows] < -3).mean():.0%}", errors[rows].mean()),
            f"{(falls[rows] > 10).mean():.0%}",
        ]
        for title, rows in (groups | {"All": [True] * len(names)}).items()
    ]
    publish("accuracy.md", "stress", markdown(HEADER, lines), seeds=seeds)


if __name__ == "__main__":
    main()
