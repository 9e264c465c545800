"""A round's gradient steps on whole images, at any depth."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.objective import Batch, Objective
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.steps import endless, take_steps
from tada.adaptation.teachers import Targets
from tada.data.sample import UnreadableImage
from tada.method.ridge import class_balance
from tada.model.augment import DRAWS, augment
from tada.model.embedding import load_pixels
from tada.model.network import BACKBONE, Network, Weights, backbone_part
from tada.recipe import Recipe

HEAD = ("class/weight", "class/bias")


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
        """Batches of images drawn at random, each with some labelled images added."""
        pool, size = self._pool, self._recipe.training.batch_size
        everyone, named = torch.arange(len(pool.samples)), pool.named.nonzero()[:, 0].cpu()
        free = endless(everyone[:0] if labels_only else everyone, size, generator)
        chosen = endless(named, size if labels_only else size // 2, generator)
        supervision = class_balance(pool.allowed * pool.named[:, None].float())
        shares = targets.possible.float()
        if self._recipe.pseudo_labels.shares == "estimated":
            shares = targets.probabilities.sum(0)
        for drawn, added in zip(free, chosen, strict=True):
            rows = torch.cat([drawn, added])
            yield Batch(
                self._features(weights, rows, generator),
                pool.geometry.features[rows],
                pool.allowed[rows],
                supervision[rows],
                targets.probabilities[rows],
                targets.certainty[rows],
                targets.trust[rows],
                targets.possible,
                shares / shares.sum(),
                len(drawn),
            )

    def _features(self, weights: Weights, rows: Tensor, generator: torch.Generator) -> Tensor:
        """Cached features; or, if the backbone is being trained, those of augmented images."""
        if not backbone_part(weights):
            return self._pool.geometry.features[rows]
        loaded = load_pixels(self._network.backbone, [self._pool.samples[r] for r in rows.tolist()])
        for image in loaded:
            if isinstance(image, UnreadableImage):
                raise image
        pixels = torch.from_numpy(np.array(loaded)).to(self._network.device) / 255
        draws = 2 * torch.rand(len(rows), DRAWS, generator=generator) - 1
        return self._network.trace(weights, augment(pixels, draws.to(pixels)))
