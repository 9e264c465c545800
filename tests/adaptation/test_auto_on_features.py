"""The default method on Gaussian features, where a site's offset and class mix can be set."""

import numpy as np
import pytest
from sites import accuracy, federate

from tada.adaptation.learner import Learner
from tada.adaptation.task import initial_state
from tada.data import DataSettings, read_samples
from tada.recipe import Recipe
from tada.tasks.preparing import prepare

WIDTH, RECIPE = 128, Recipe()


class Clouds:
    """A source whose classes' centres have this ``spread`` in each feature."""

    def __init__(self, folder, classes, spread, images=100):
        self.folder, self.rng = folder, np.random.default_rng(0)
        self.centres = spread * self.direction(classes)
        source = self.samples("source", np.arange(classes).repeat(images), split="source")
        self.package = prepare(source, RECIPE, folder / "package", cache=folder / "cache")
        self.classes = self.package.taxonomy.classes(())

    def direction(self, *count):
        return self.rng.normal(size=(*count, WIDTH))

    def samples(self, name, labels, offset=0, split="site"):
        """At a site, every second row is for testing, and only those have labels."""
        features = self.centres[labels] + self.direction(len(labels)) + offset
        np.save(self.folder / f"{name}.npy", features.astype(np.float32))
        lines = ["path,label,patient,split"]
        for row, label in enumerate(labels):
            test = split == "site" and row % 2
            shown = f"class{label}" if test or split == "source" else ""
            lines.append(f"{name}.npy#{row},{shown},{name}{row},{'test' if test else 'train'}")
        (table := self.folder / f"{name}.csv").write_text("\n".join(lines))
        return read_samples(DataSettings(data=table))

    def learner(self, samples):
        return Learner(self.package, samples, RECIPE, self.classes)


def test_two_scanners_within_a_site_are_not_taken_for_classes(tmp_path):
    world = Clouds(tmp_path, classes=3, spread=0.25)
    labels, scanner = world.rng.integers(3, size=600), world.rng.choice([-1, 1], (600, 1))
    site = world.samples("site", labels, world.direction() + 2 * scanner * world.direction())
    outcome = world.learner(site).finish(None)
    assert accuracy(site, outcome.after) > accuracy(site, outcome.before) + 0.1


def test_the_only_two_classes_of_a_site_are_not_taken_for_scanners(tmp_path):
    world = Clouds(tmp_path, classes=9, spread=0.5)
    site = world.samples("site", world.rng.integers(2, size=500), world.direction())
    assert accuracy(site, world.learner(site).finish(None).after) > 0.9


@pytest.mark.parametrize("rare", [(0.08, 0.08, 0.08), (0.1, 0.9, 0.5)])
def test_skewed_sites_lose_nothing_by_federating(tmp_path, rare):
    world = Clouds(tmp_path, classes=2, spread=0.2, images=300)
    offset = 0.3 * world.direction()
    sites = [
        world.samples(f"site{n}", (world.rng.random(600) < part).astype(int), offset)
        for n, part in enumerate(rare)
    ]
    learners = list(map(world.learner, sites))
    state = federate(learners, initial_state(world.package, world.classes, RECIPE), rounds=4)
    alone, together = (
        np.mean([accuracy(s, x.finish(shared).after) for s, x in zip(sites, learners, strict=True)])
        for shared in (None, state)
    )
    assert together > alone - 0.01
