"""A case on the sites' learners, without the simulator's messages, masks and reports."""

import argparse
import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from filelock import FileLock
from sklearn.metrics import cohen_kappa_score, f1_score, recall_score

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state, method_for
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.settings import validate
from tada.tasks.preparing import prepare


@dataclass(frozen=True)
class Bench:
    """Where results and packages are kept, and the feature cache that all runs share."""

    out: Path
    cache: Path

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Bench":
        return cls(options.out.absolute(), (options.cache or options.out / "cache").absolute())

    def package(self, case: Case, recipe: Recipe) -> Package:
        terms = recipe.model_dump_json(include={"model", "package", "taxonomy", "seed"})
        name = hashlib.sha256(f"{terms}{case.source}".encode()).hexdigest()[:16]
        (path := self.out / "packages" / name).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if path.exists():
                return Package.load(path)
            return prepare(case.source or None, recipe, path, cache=self.cache)

    def learners(
        self, case: Case, recipe: Recipe, devices: Sequence[str] = ("auto",), **options: Any
    ) -> list[Learner]:
        """The sites take ``devices`` in turn."""
        package = self.package(case, recipe)
        classes = _classes(case, package)
        return [
            Learner(package, site, recipe, classes, cache=self.cache, device=device, **options)
            for site, device in zip(case.sites, cycle(devices))
        ]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    return parser


def print_table(title: str, names: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    lines = [[title, *(f"`{name}`" for name in names), "Mean"], ["---"] * (len(names) + 2)]
    lines += [[name, *(f"{x:.1f}" for x in (*row, np.mean(row)))] for name, row in rows.items()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def with_recipe(learner: Learner, recipe: Recipe) -> Learner:
    """The learner with another method, on the features and the geometry that it has already."""
    other = copy.copy(learner)
    other.data = copy.copy(learner.data)
    other.data.recipe, other._method = recipe, method_for(recipe)
    return other


def recipe_for(case: Case, seed: int, overrides: Sequence[str] = ()) -> Recipe:
    return validate(Recipe, {"seed": seed, "taxonomy": case.taxonomy}, overrides, place="benchmark")


def run(case: Case, learners: Sequence[Learner], recipe: Recipe, *, alone: bool = False) -> Any:
    """Each site's predictions for all its images."""
    package, state = learners[0].data.package, None
    if recipe.federates and len(learners) > 1 and not alone:
        state = initial_state(package, _classes(case, package), recipe)
        for round in range(1, recipe.rounds + 1):
            sent = [learner.train(state, round).summands() for learner in learners]
            state = aggregate(state, {k: np.sum([s[k] for s in sent], axis=0) for k in sent[0]})
    return [learner.examine(learner.site_model(state), every=True) for learner in learners]


def scores(case: Case, predictions: Sequence[Any]) -> dict[str, Any]:
    """Over all sites' test images and the classes that those have, in percent.

    Kappa and the share of far-off answers take the classes as ordered by name.
    """
    test = np.array([sample.split == "test" for site in case.sites for sample in site])
    truth = np.array([case.truth[sample.name] for site in case.sites for sample in site])[test]
    answers, confidence, review = (
        np.concatenate([getattr(found, key) for found in predictions])[test]
        for key in ("labels", "confidence", "review")
    )
    gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - (answers == truth))
    ranks = np.unique([truth, answers], return_inverse=True)[1].reshape(2, -1)
    weights = [case.weights.get(name, 1) for name in truth]
    over: dict[str, Any] = {"labels": sorted(set(truth)), "sample_weight": weights}
    return {
        "macro_f1": 100 * f1_score(truth, answers, average="macro", **over),
        "sensitivities": (100 * recall_score(truth, answers, average=None, **over)).tolist(),
        "calibration_error": 100 * float(abs(gaps).sum() / len(truth)),
        "review": 100 * float(review.mean()),
        "kappa": 100 * cohen_kappa_score(*ranks, weights="quadratic"),
        "far_off": 100 * float(np.mean(abs(ranks[0] - ranks[1]) > 1)),
    }


def _classes(case: Case, package: Package) -> tuple[str, ...]:
    return package.taxonomy.classes(s.label for site in case.sites for s in site if s.label)
