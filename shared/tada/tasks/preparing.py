"""Writing the source package, for any task."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tada.adaptation.task import task_for
from tada.data.sample import Sample
from tada.encoders.encoder import original_weights
from tada.package.file import Package
from tada.package.own_weights import withhold_weights
from tada.recipe import Recipe


@torch.no_grad()
def prepare(
    samples: Sequence[Sample] | None,
    recipe: Recipe,
    out: Path,
    *,
    cache: Path,
    device: str = "auto",
) -> Package:
    """Write the package to ``out``, from the training rows of ``samples`` or from a checkpoint."""
    contents = task_for(recipe.task).prepare(samples, recipe, cache, device)
    if not recipe.model.ship_weights:
        withhold_weights(contents, original_weights(recipe.model))
    return contents.write(out, recipe)
