"""The source's heads over a federation's classes, as the weights that sites train."""

from collections.abc import Sequence

import numpy as np

from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.tasks.classification.source_weights import identity_adapter

FOREGROUND = "foreground/"
"""How the names of the foreground head's arrays start, in a package or a state."""


def source_weights(package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
    """The type head on both levels of the hierarchy, and the foreground head."""
    types, ground = package.part("head"), package.part(f"{FOREGROUND}head")
    arrays = {f"parent/{name}": array for name, array in types.items()}
    arrays |= {f"class/{k}": np.zeros((len(classes), *v.shape[1:])) for k, v in types.items()}
    arrays |= identity_adapter(types["weight"].shape[1], recipe)
    own = {f"class/{name}": array for name, array in ground.items()}
    own |= identity_adapter(ground["weight"].shape[1], recipe)
    arrays |= {FOREGROUND + name: array for name, array in own.items()}
    return {name: array.astype(np.float32) for name, array in arrays.items()}
