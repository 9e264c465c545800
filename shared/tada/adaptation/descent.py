"""A round's gradient steps on whole images, at any depth."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.network import BACKBONE, Network, Weights, backbone_part
from tada.adaptation.objective import Batch, Objective
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.steps import endless, take_steps
from tada.adaptation.teachers import Targets
from tada.data.sample import UnreadableImage
from tada.encoders.augment import DRAWS, augment
from tada.encoders.batches import send
from tada.encoders.decoding import ahead
from tada.encoders.embedding import load_pixels
from tada.equations.ridge import class_balance
from tada.recipe import Recipe

HEAD = ("class/weight", "class/bias")


class _Choice(NamedTuple):
    """A batch's rows, of which the first ``drawn`` are at random, and how to augment them."""

    rows: Tensor
    drawn: int
    draws: Tensor | None


class Descent:
    """Adam on the recipe's objective, over one pool."""

    def __init__(self, network: Network, pool: Pool, roles: Roles, recipe: Recipe) -> None:
        self._network, self._pool, self._recipe = network, pool, recipe
        self._objective = Objective(network, roles, recipe)

    def descend(
        self, weights: Weights, targets: Targets, round: int, *, labels_only: bool
    ) -> Weights:
        """The weights after this round's steps.

        Args:
            labels_only: Train just the head, on just the labelled images.
        """
        training = self._recipe.training
        top = [] if training.fixed_head and not labels_only else list(HEAD)
        top += [] if labels_only else [name for name in weights if name.startswith("adapter/")]
        deep = [] if labels_only else [name for name in weights if name.startswith(BACKBONE)]

        def terms(weights: Weights, generator: torch.Generator) -> Iterator[dict[str, Tensor]]:
            for batch in self._batches(weights, targets, generator, labels_only):
                yield self._objective.terms(weights, batch)

        return take_steps(weights, top + deep, terms, self._recipe, round, len(self._pool.samples))

    def _batches(
        self, weights: Weights, targets: Targets, generator: torch.Generator, labels_only: bool
    ) -> Iterator[Batch]:
        pool, device = self._pool, self._network.device
        supervision = class_balance(pool.allowed * pool.named[:, None].float())
        shares = targets.possible.float()
        if self._recipe.pseudo_labels.shares == "estimated":
            shares = targets.probabilities.sum(0)
        deep = bool(backbone_part(weights))
        choices = self._choices(generator, labels_only=labels_only, augmented=deep)
        for choice, pixels in (ahead if deep else map)(self._with_pixels, choices):
            rows = send(choice.rows, device)
            features = frozen = pool.geometry.features[rows]
            if pixels is not None and choice.draws is not None:
                images = augment(send(pixels, device) / 255, send(choice.draws, device))
                features = self._network.trace(weights, images)
            yield Batch(
                features,
                frozen,
                pool.allowed[rows],
                supervision[rows],
                targets.probabilities[rows],
                targets.certainty[rows],
                targets.trust[rows],
                targets.possible,
                shares / shares.sum(),
                choice.drawn,
            )

    def _choices(
        self, generator: torch.Generator, *, labels_only: bool, augmented: bool
    ) -> Iterator[_Choice]:
        """Images drawn at random, each time with some labelled images added."""
        pool, size = self._pool, self._recipe.training.batch_size
        everyone, named = torch.arange(len(pool.samples)), pool.named.nonzero()[:, 0].cpu()
        free = endless(everyone[:0] if labels_only else everyone, size, generator)
        chosen = endless(named, size if labels_only else size // 2, generator)
        for drawn, added in zip(free, chosen, strict=True):
            rows = torch.cat([drawn, added])
            draws = 2 * torch.rand(len(rows), DRAWS, generator=generator) - 1 if augmented else None
            yield _Choice(rows, len(drawn), draws)

    def _with_pixels(self, choice: _Choice) -> tuple[_Choice, Tensor | None]:
        """Only a backbone that is being trained needs them. The head reads cached features."""
        if choice.draws is None:
            return choice, None
        samples = [self._pool.samples[row] for row in choice.rows.tolist()]
        loaded = load_pixels(self._network.backbone, samples)
        for image in loaded:
            if isinstance(image, UnreadableImage):
                raise image
        return choice, torch.from_numpy(np.array(loaded))
