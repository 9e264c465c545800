"""A round's gradient steps on whole images, at any depth."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tada.adaptation.image_site import ImageSite
from tada.adaptation.objective import Batch, Objective
from tada.adaptation.pseudo_labels import Targets
from tada.adaptation.steps import endless, take_steps
from tada.adaptation.weights import BACKBONE, Weights, backbone_part
from tada.encoders.augment import DRAWS, augment
from tada.encoders.batches import send
from tada.encoders.decoding import ahead
from tada.equations.ridge import class_balance
from tada.recipe import Recipe


class _Choice(NamedTuple):
    """A batch's rows, of which the first ``drawn`` are at random, and how to augment them."""

    rows: Tensor
    drawn: int
    draws: Tensor | None


def descend(
    site: ImageSite,
    weights: Weights,
    targets: Targets,
    recipe: Recipe,
    round: int,
    *,
    labels_only: bool = False,
) -> Weights:
    """The weights after a round of Adam on the recipe's losses.

    Args:
        labels_only: Train just the head, on just the labelled images.
    """
    objective, deep = Objective(site.source, site.head, recipe), bool(backbone_part(weights))
    names = [] if recipe.training.fixed_head and not labels_only else ["class/weight", "class/bias"]
    names += [] if labels_only else [n for n in weights if n.startswith(("adapter/", BACKBONE))]

    def terms(weights: Weights, generator: torch.Generator) -> Iterator[dict[str, Tensor]]:
        choices = _choices(site, recipe.training.batch_size, generator, labels_only, deep)
        loaded = (ahead if deep else map)(partial(_with_pixels, site), choices)
        for batch in _batches(site, weights, targets, recipe, loaded):
            yield objective.terms(weights, batch)

    steps = partial(take_steps, weights, names, terms, recipe, round, len(site.pool.samples))
    return site.source.training_batches.fitted(steps)


def _batches(
    site: ImageSite,
    weights: Weights,
    targets: Targets,
    recipe: Recipe,
    loaded: Iterator[tuple[_Choice, Tensor | None]],
) -> Iterator[Batch]:
    pool, device = site.pool, site.source.device
    supervision = class_balance(pool.allowed * pool.named[:, None].float())
    prior = targets.possible.float()
    if recipe.pseudo_labels.shares == "estimated":
        prior = targets.probabilities.sum(0)
    for choice, pixels in loaded:
        rows = send(choice.rows, device)
        features = frozen = pool.features[rows]
        if pixels is not None and choice.draws is not None:
            images = augment(send(pixels, device) / 255, send(choice.draws, device))
            features = site.source.trace(weights, images)
        yield Batch(
            features,
            frozen,
            pool.allowed[rows],
            supervision[rows],
            targets.probabilities[rows],
            targets.certainty[rows],
            targets.trust[rows],
            targets.possible,
            prior / prior.sum(),
            choice.drawn,
        )


def _choices(
    site: ImageSite, size: int, generator: torch.Generator, labels_only: bool, augmented: bool
) -> Iterator[_Choice]:
    """Images drawn at random, each time with some labelled images added."""
    everyone, named = torch.arange(len(site.pool.samples)), site.pool.named.nonzero()[:, 0].cpu()
    free = endless(everyone[:0] if labels_only else everyone, size, generator)
    chosen = endless(named, size if labels_only else size // 2, generator)
    for drawn, added in zip(free, chosen, strict=True):
        rows = torch.cat([drawn, added])
        draws = 2 * torch.rand(len(rows), DRAWS, generator=generator) - 1 if augmented else None
        yield _Choice(rows, len(drawn), draws)


def _with_pixels(site: ImageSite, choice: _Choice) -> tuple[_Choice, Tensor | None]:
    """Only a backbone that is being trained needs them. The head reads cached features."""
    return choice, None if choice.draws is None else site.pixels(choice.rows)
