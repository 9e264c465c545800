"""Never worse: the default against the better of `source-only` and `probe`, on hard sites.

    python benchmarks/stress.py --out runs/bench

Each site adapts alone, so no other site's labels help it. Results are kept in OUT as they come.
"""

import argparse
from functools import cache, partial
from pathlib import Path
from statistics import mean

from scenarios import kept
from scoring import test_scores
from stress_cases import Case, cases, sources

from tada.adaptation.learner import Learner
from tada.package.file import Package
from tada.recipe import Recipe
from tada.tasks.preparing import prepare

METHODS = ("source-only", "probe", "auto")


def prepared(source: str, out: Path, features: Path) -> Package:
    path = out / f"{source}.safetensors"
    if path.exists():
        return Package.load(path)
    images, taxonomy = sources()[source]
    return prepare(images, Recipe(taxonomy=taxonomy), path, cache=features)


def macro_f1s(case: Case, package: Package, seed: int, features: Path) -> list[float]:
    """The score of each of ``METHODS``."""
    labels = (s.label for s in case.samples if s.label and s.split == "train")
    classes, scores = package.taxonomy.classes(labels), []
    for method in METHODS:
        recipe = Recipe(method=method, seed=seed)
        outcome = Learner(package, case.samples, recipe, classes, cache=features).finish(None)
        scores.append(test_scores(case.samples, outcome.after.labels)["macro_f1"])
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    options = parser.parse_args()
    out, features = options.out / "stress", options.cache or options.out / "cache"
    package = cache(partial(prepared, out=out, features=features))
    gains: dict[str, list[float]] = {}
    for seed in options.seeds:
        for case in cases(seed, out):
            measure = partial(macro_f1s, case, package(case.source), seed, features)
            *baselines, ours = kept(out / f"{case.name.replace(':', ' to ')} {seed}.json", measure)
            gains.setdefault(case.name, []).append(ours - max(baselines))
    for name, values in gains.items():
        print(f"{name:45} {mean(values):+6.1f}   ", *(f"{value:+5.1f}" for value in values))
    every = [value for values in gains.values() for value in values]
    for unit, values in (("cases", [*map(mean, gains.values())]), ("single runs", every)):
        print(
            f"{len(values)} {unit}: mean gain {mean(values):+.1f}, worst {min(values):+.1f}; "
            f"{sum(v < -2 for v in values)} lose over 2 points, "
            f"{sum(v < -5 for v in values)} over 5"
        )


if __name__ == "__main__":
    main()
