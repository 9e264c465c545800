"""A small synthetic federation, run straight on its learners."""

from conftest import TINY

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import DataSettings, Sample, read_samples, synthetic
from tada.federation.updates import aggregate
from tada.recipe import Recipe
from tada.runtime.settings import validate
from tada.tasks.preparing import prepare


def recipe(*overrides):
    return validate(Recipe, {"model": TINY["model"]}, overrides, place="test")


class World:
    """A source and three sites. Two label ten tiles of a new class, and the third nothing."""

    def __init__(self, folder):
        synthetic.write_scenario(folder, TINY, train=30)
        self.folder, self.cache = folder, folder / "cache"
        self.source, *self.sites = (
            read_samples(DataSettings(data=folder / f"{name}.csv"))
            for name in ("source", "site-1", "site-2", "site-3")
        )
        self.package = self.prepare()

    def prepare(self, *overrides, source=...):
        source = self.source if source is ... else source
        return prepare(source, recipe(*overrides), self.folder / "package", cache=self.cache)

    def learner(self, samples, *overrides, package=None, labels=(synthetic.NEW_CLASS,), **options):
        package = package or self.package
        classes, settings = package.taxonomy.classes(labels), recipe(*overrides)
        learner = Learner(package, samples, settings, classes, cache=self.cache, **options)
        return learner, initial_state(package, classes, settings)


def drawn(folder, counts, shots, name=str, seed=0):
    """A site with the source's stain; ``name`` turns a tile's class into its label."""
    truth = synthetic.write_folder(folder, counts, seed=seed + 7)
    samples = []
    for label in counts:
        for i, path in enumerate(p for p in truth if truth[p] == label):
            test = i >= 0.7 * counts[label]
            shown = name(label) if test or i < shots else None
            samples.append(Sample(str(path), path, shown, str(path), "test" if test else "train"))
    return samples


def federate(learners, state, rounds):
    for round in range(1, rounds + 1):
        summands = [learner.train(state, round).summands() for learner in learners]
        state = aggregate(state, {name: sum(s[name] for s in summands) for name in summands[0]})
    return state


def accuracy(samples, predictions):
    answers = zip(samples, predictions.labels, strict=True)
    right = [sample.label == label for sample, label in answers if sample.split == "test"]
    return sum(right) / len(right)
