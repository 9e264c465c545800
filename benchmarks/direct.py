"""A case on the sites' learners, without the simulator's messages, masks and reports."""

import argparse
import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from data_sets import ROOT
from results import digest, lock

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state, method_for
from tada.federation.updates import aggregate
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.files import digest_of
from tada.runtime.settings import validate
from tada.scores import metrics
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
        terms += f"{case.source}{recipe.model.checkpoint and digest_of(recipe.model.checkpoint)}"
        name = hashlib.sha256(terms.encode()).hexdigest()[:16]
        with lock(path := self.out / "packages" / digest(ROOT / "shared") / name):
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


def arguments(description: str | None, *, seeds: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="the feature cache; by default OUT/cache")
    if seeds:
        parser.add_argument("--seeds", nargs="+", type=int, help="by default, the published")
    return parser


def with_recipe(learner: Learner, recipe: Recipe) -> Learner:
    """The learner with other constants, on the features and the geometry that it has already.

    What the method's ``begin`` did to the site is not done again.
    """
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
    sites = zip(case.fully_labelled().sites, predictions, strict=True)
    answers = metrics.Answers.pooled([metrics.Answers.of(site, found) for site, found in sites])
    answers = answers.over(tuple(sorted(answers.classes)))
    confusion, weights = answers.confusion(), [[case.weights.get(c, 1)] for c in answers.classes]
    by_class = metrics.class_scores(metrics.tally(confusion * weights))
    grades = metrics.grade_scores(confusion, np.arange(len(answers.classes), dtype=float))
    test = [sample.split == "test" for site in case.sites for sample in site]
    return {
        "macro_f1": float(metrics.mean_of_defined(by_class["f1"])),
        "sensitivities": by_class["sensitivity"][confusion.any(axis=1)].tolist(),
        "calibration_error": metrics.calibration_error(answers),
        "review": 100 * float(np.concatenate([found.review for found in predictions])[test].mean()),
        "kappa": float(grades["quadratic_kappa"]),
        "far_off": float(grades["two_grades_off"]),
    }


def _classes(case: Case, package: Package) -> tuple[str, ...]:
    return package.taxonomy.classes(s.label for site in case.sites for s in site if s.label)
