"""The source's model of bags over a federation's classes."""

from collections.abc import Sequence

import numpy as np

from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.tasks.classification.source_weights import source_weights as classifier_weights

FRACTION = "class/fraction"
"""Among the weights: the fraction of a bag's tiles that each class is pooled over."""

FRACTIONS = (0.02, 0.1, 1.0)
"""Those that it is chosen from. Without labelled bags, it is the first."""


def source_weights(package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
    fractions = np.full(len(classes), FRACTIONS[0], np.float32)
    known = package.part("bags")["fraction"]
    fractions[: len(known)] = known
    return classifier_weights(package, classes, recipe) | {FRACTION: fractions}
