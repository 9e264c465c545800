"""The source's classifier over a federation's classes, as the weights that sites train."""

from collections.abc import Sequence

import numpy as np

from tada.package.file import Arrays, Package
from tada.recipe import Recipe


def source_weights(package: Package, classes: Sequence[str], recipe: Recipe) -> Arrays:
    """The parts of a class divide its row of the head equally, and a new class starts from zero."""
    head, taxonomy = package.part("head"), package.taxonomy
    inherits = np.zeros((len(classes), len(taxonomy.source)))
    for row, name in enumerate(classes):
        if (parent := taxonomy.parent(name)) is not None:
            inherits[row, parent] = 1
    inherits /= inherits.sum(0).clip(min=1)
    arrays = {f"class/{name}": inherits @ array for name, array in head.items()}
    arrays |= identity_adapter(head["weight"].shape[1], recipe)
    depth, blocks = recipe.training.depth, package.info.blocks
    for block in () if depth == "head" else blocks if depth == "all" else blocks[-depth:]:
        arrays |= {f"backbone/{name}": package.arrays[f"backbone/{name}"] for name in block}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def identity_adapter(width: int, recipe: Recipe) -> Arrays:
    rank = recipe.training.adapter_rank
    down = np.random.default_rng(recipe.seed).normal(size=(rank, width)) / np.sqrt(width)
    return {
        "adapter/shift": np.zeros(width),
        "adapter/down": down,
        "adapter/up": np.zeros((width, rank)),
    }
