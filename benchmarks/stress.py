"""No harm: the default against the better of `source-only` and `probe`, on hard sites.

    python benchmarks/stress.py --out runs/bench

Each site adapts alone, so no other site helps it. Results are kept in OUT as they come.
"""

from functools import partial
from typing import Any

import numpy as np
from cases import STRESS, case
from direct import Bench, arguments, recipe_for, run, scores, with_recipe
from scenarios import kept

METHODS = ("source-only", "probe", "auto")


def measure(bench: Bench, name: str, seed: int) -> list[dict[str, Any]]:
    """The scores of each of ``METHODS``."""
    site = case(name, seed, bench.out / "images")
    recipes = [recipe_for(site, seed, [f"method={method}"]) for method in METHODS]
    (learner,) = bench.learners(site, recipes[-1])
    return [scores(site, run(site, [with_recipe(learner, r)], r)) for r in recipes]


def main() -> None:
    options = arguments(__doc__).parse_args()
    bench = Bench.of(options)
    gains, falls = np.zeros((2, len(STRESS), len(options.seeds)))
    for column, seed in enumerate(options.seeds):
        for row, name in enumerate(STRESS):
            path = bench.out / "stress" / f"{name} {seed}.json"
            *baselines, ours = kept(path, partial(measure, bench, name, seed))
            best = max(baselines, key=lambda found: found["macro_f1"])
            gains[row, column] = ours["macro_f1"] - best["macro_f1"]
            falls[row, column] = np.subtract(best["sensitivities"], ours["sensitivities"]).max()
    for name, values in zip(STRESS, gains, strict=True):
        print(f"{name:32} {values.mean():+6.1f}   ", *(f"{value:+5.1f}" for value in values))
    groups = {
        f"{title}, {labels}": [(" same " in n) == same and ("+" in n) == shots for n in STRESS]
        for shots, labels in ((False, "no labels"), (True, "5 labels a class"))
        for same, title in ((True, "No shift"), (False, "Another centre"))
    }
    print("| | Sites | Mean gain | Sites that lose over 1 | Runs that lose over 3 | Sensitivity |")
    for title, rows in (groups | {"All": [True] * len(STRESS)}).items():
        some, means = gains[rows], gains[rows].mean(axis=1)
        print(
            f"| {title} | {len(some)} | {some.mean():+.1f} | {(means < -1).sum()} "
            f"| {(some < -3).mean():.0%} | {(falls[rows] > 10).mean():.0%} |"
        )


if __name__ == "__main__":
    main()
