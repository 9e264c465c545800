"""A round's gradient steps, at any depth."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.objective import Batch, Objective
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.teachers import Targets
from tada.console import progress
from tada.data.sample import UnreadableImage
from tada.method import trajectory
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
        trained = {name: weights[name].clone().requires_grad_() for name in top + deep}
        groups = [
            {"params": [trained[name] for name in top], "lr": training.learning_rate},
            {"params": [trained[name] for name in deep], "lr": training.backbone_learning_rate},
        ]
        optimiser = torch.optim.Adam(groups, weight_decay=training.weight_decay)
        history = _History([trained[name] for name in top], self._recipe)
        weights = weights | trained
        generator = torch.Generator().manual_seed(self._recipe.seed * 1_000_003 + round)
        steps = training.steps
        if training.epochs:
            steps = math.ceil(training.epochs * len(self._pool.samples) / training.batch_size)
        with progress(f"Round {round}", steps) as advance, torch.enable_grad():
            batches = self._batches(weights, targets, generator, labels_only)
            for _, batch in zip(range(steps), batches, strict=False):
                if terms := self._objective.terms(weights, batch):
                    optimiser.zero_grad()
                    torch.stack(list(terms.values())).sum().backward()
                    history.rectify()
                    optimiser.step()
                advance(1)
        return {name: tensor.detach() for name, tensor in weights.items()}

    def _batches(
        self, weights: Weights, targets: Targets, generator: torch.Generator, labels_only: bool
    ) -> Iterator[Batch]:
        """Batches of images drawn at random, each with some labelled images added."""
        pool, size = self._pool, self._recipe.training.batch_size
        everyone, named = torch.arange(len(pool.samples)), pool.named.nonzero()[:, 0].cpu()
        free = _endless(everyone[:0] if labels_only else everyone, size, generator)
        chosen = _endless(named, size if labels_only else size // 2, generator)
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


class _History:
    """TADA's historical self-distillation over the gradients of adapter and head."""

    def __init__(self, parameters: Sequence[Tensor], recipe: Recipe) -> None:
        self._parameters, self._strength = parameters, recipe.losses.history
        self._energy, self._length = recipe.package.energy, recipe.training.history_steps
        self._past: list[Tensor] = []
        self._basis: Tensor | None = None

    def rectify(self) -> None:
        """Strengthen the gradients along past ones. The subspace is renewed as the buffer fills."""
        if not self._strength:
            return
        grads = [p.grad for p in self._parameters if p.grad is not None]
        gradient = torch.cat([grad.flatten() for grad in grads])
        if self._basis is not None:
            changed = trajectory.rectified(gradient, self._basis, self._strength)
            for grad, part in zip(grads, changed.split([g.numel() for g in grads]), strict=True):
                grad.copy_(part.view_as(grad))
        self._past.append(gradient)
        if len(self._past) == self._length:
            self._basis, _ = trajectory.principal_subspace(
                torch.stack(self._past), energy=self._energy, max_rank=self._length
            )
            self._past.clear()


def _endless(rows: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Shuffled batches of ``rows``, epoch after epoch, of nearly equal size; empty if it is."""
    while True:
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        yield from shuffled.tensor_split(max(1, round(len(rows) / size)))
