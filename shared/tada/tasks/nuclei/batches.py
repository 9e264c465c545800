"""Batches of pixels with Laplace-weighted pseudo-labels, for either head."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tada.adaptation.objective import Batch
from tada.adaptation.pool import Pool, hard
from tada.adaptation.steps import endless
from tada.adaptation.weights import EXCLUDED
from tada.equations import laplace
from tada.equations.ridge import class_balance
from tada.recipe import Recipe
from tada.tasks.nuclei.fitting import BALANCE


def pseudo_labels(rows: Pool, logits: Tensor) -> Tensor:
    """One-hot: each row's annotation, or the likeliest class that its annotation allows."""
    return hard(logits + 2 * EXCLUDED * ~rows.allowed)


def pixel_batches(
    rows: Pool,
    pixels: Tensor,
    logits: Tensor,
    pixel_logits: Tensor,
    posterior: laplace.KroneckerPosterior,
    recipe: Recipe,
    generator: torch.Generator,
    *,
    labels_only: bool = False,
    supervised: bool = True,
) -> Iterator[Batch]:
    """A pixel of each of some rows drawn at random, and of some annotated ones.

    A pixel's pseudo-label is its row's. Its weight is its own Laplace certainty, and 0 unless the
    posterior gives that label more than the threshold.

    Args:
        pixels: ``(rows, pixels, width)``, the features of some pixels of each row.
        logits: ``(rows, classes)``, the teacher's.
        pixel_logits: ``(rows, pixels, classes)``, likewise.
        supervised: If False, annotations only stand in for pseudo-labels.
    """
    settings, size = recipe.pseudo_labels, recipe.training.batch_size
    targets, possible = pseudo_labels(rows, logits), (logits > EXCLUDED).any(0)
    taught_by = rows.named & supervised
    every, named = torch.arange(len(logits)), taught_by.nonzero()[:, 0].cpu()
    free = endless(every[:0] if labels_only else every, size, generator)
    chosen = endless(named, size if labels_only else size // 2, generator)
    supervision = class_balance(rows.allowed * taught_by[:, None].float(), BALANCE)
    prior = targets.sum(0) if settings.shares == "estimated" else possible.float()
    noise = torch.randn(settings.draws, len(possible), generator=generator).to(logits)
    for drawn, added in zip(free, chosen, strict=True):
        at = torch.cat([drawn, added])
        pixel = torch.randint(pixels.shape[1], at.shape, generator=generator)
        features, taught = pixels[at, pixel], pixel_logits[at, pixel]
        predictive = taught.softmax(1)
        certainty = torch.ones_like(predictive[:, 0])
        if settings.laplace:
            predictive = laplace.predictive_mean(
                posterior, taught, features, noise, temperature=settings.temperature
            )
            certainty = laplace.certainty(predictive)
        passes = (predictive * targets[at]).sum(1) >= settings.threshold
        yield Batch(
            features,
            features,
            rows.allowed[at],
            supervision[at],
            targets[at],
            certainty,
            torch.where(rows.labelled[at], 1, certainty * passes),
            possible,
            prior / prior.sum(),
            len(drawn),
        )
