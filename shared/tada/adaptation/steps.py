"""The descent loop of every task: Adam on an objective's terms, with TADA's history."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from tada.adaptation.weights import BACKBONE, Weights
from tada.equations import trajectory
from tada.recipe import Recipe
from tada.runtime.console import progress

Terms = Callable[[Weights, torch.Generator], Iterator[dict[str, Tensor]]]
"""Yields the weighted terms of one batch after another, at the weights as they then stand."""


def take_steps(
    weights: Weights, names: Sequence[str], terms: Terms, recipe: Recipe, round: int, samples: int
) -> Weights:
    """``weights`` after a round's steps on those in ``names``.

    Args:
        samples: How many an epoch has.
    """
    training = recipe.training
    trained = {name: weights[name].clone().requires_grad_() for name in names}
    top = [tensor for name, tensor in trained.items() if not name.startswith(BACKBONE)]
    deep = [tensor for name, tensor in trained.items() if name.startswith(BACKBONE)]
    groups = [
        {"params": top, "lr": training.learning_rate},
        {"params": deep, "lr": training.backbone_learning_rate},
    ]
    optimiser = torch.optim.Adam(groups, weight_decay=training.weight_decay)
    history, weights = _History(top, recipe), weights | trained
    generator = torch.Generator().manual_seed(recipe.seed * 1_000_003 + round)
    steps = training.steps
    if training.epochs:
        steps = math.ceil(training.epochs * samples / training.batch_size)
    with progress(f"Round {round}", steps) as advance, torch.enable_grad():
        for _, found in zip(range(steps), terms(weights, generator), strict=False):
            if found:
                optimiser.zero_grad()
                torch.stack(list(found.values())).sum().backward()
                history.rectify()
                optimiser.step()
            advance(1)
    return {name: tensor.detach() for name, tensor in weights.items()}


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


def endless(rows: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Shuffled batches of ``rows``, epoch after epoch, of nearly equal size; empty if it is."""
    while True:
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        yield from shuffled.tensor_split(max(1, round(len(rows) / size)))
