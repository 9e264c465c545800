"""One round at a site: from the shared weights to the site's own."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from tada.adaptation import novelty
from tada.adaptation.descent import Descent
from tada.adaptation.pool import Pool
from tada.adaptation.roles import Roles
from tada.adaptation.teachers import Targets, Teacher
from tada.method.ridge import LOGIT_GAP, Ridge, class_balance
from tada.model.network import Network, Weights, adapt, backbone_part, classify
from tada.recipe import Recipe

TEST_ROUND, SEED_ROUND = 2, 3
"""When the sites test for unlabelled anchors, and when they seed them."""

LABEL_WEIGHT = 5.0
BACKGROUND = 2.0
INTRODUCTION_PENALTY = 0.3
PENALTY = 1.0
BALANCE = 0.5


@dataclass(frozen=True)
class Step:
    """New weights, and which images stand behind them.

    Attributes:
        members: ``(samples, classes)``, each image's share in each class's evidence.
        used: ``(samples,)``, the images behind the other weights.
    """

    weights: Weights
    members: Tensor
    used: Tensor


class Trainer:
    """Runs the rounds of a recipe on one pool. It keeps nothing between them."""

    def __init__(
        self, network: Network, pool: Pool, roles: Roles, recipe: Recipe, cache: Path
    ) -> None:
        self.network, self.pool, self.roles, self.recipe = network, pool, roles, recipe
        self._cache = cache
        self._teacher = Teacher(network, pool, roles, recipe.pseudo_labels, recipe.seed)
        self._descent = Descent(network, pool, roles, recipe)
        self._closed_form = recipe.pseudo_labels.teacher == "graph"

    def on(self, pool: Pool) -> "Trainer":
        """A trainer like this one, for the same images with other labels."""
        return Trainer(self.network, pool, self.roles, self.recipe, self._cache)

    def step(self, weights: Weights, round: int) -> Step:
        """Introduce labelled classes; then look for unlabelled anchors; then self-train."""
        pool, roles = self.pool, self.roles
        labelled, anchors = roles.labelled(weights), roles.unlabelled_anchors(weights)
        fresh = (pool.labels.sum(0) > 0) & ~labelled
        if round == 1 or fresh.any():
            return self._introduce(weights, fresh, round)
        adapted = adapt(weights, self.features(weights))
        searching = self._closed_form and labelled.any() and (anchors & pool.allowed).any()
        if searching and round == TEST_ROUND:
            return self._test_anchors(weights, adapted)
        possible = roles.possible(weights) if self._closed_form else roles.inherited | labelled
        targets = self._teacher.teach(weights, adapted, possible, round)
        everyone = torch.ones_like(pool.named)
        if searching and round == SEED_ROUND:
            if not pool.labelled.any():
                return Step(weights, 0 * pool.labels, ~everyone)
            targets = self._seeded(weights, adapted, targets)
            weights = self._refit(weights, adapted, targets, cautious=True)
            return Step(weights, targets.probabilities, everyone)
        if self._closed_form:
            weights = self._refit(weights, adapted, targets, cautious=False)
        weights = self._descent.descend(weights, targets, round, labels_only=False)
        return Step(weights, targets.probabilities, everyone)

    def features(self, weights: Weights) -> Tensor:
        """The pool's standardised features under ``weights``' backbone."""
        if not backbone_part(weights):
            return self.pool.geometry.features
        return self.network.embed(weights, self.pool.samples, self._cache).features

    def _introduce(self, weights: Weights, fresh: Tensor, round: int) -> Step:
        """Fit the rows of classes that the shared model has no labels for yet."""
        pool, labels = self.pool, self.pool.labels
        step = Step(weights, labels * fresh, pool.named & fresh.any())
        if not fresh.any():
            return step
        if self._closed_form:
            adapted = adapt(weights, self.features(weights))
            errors = (LOGIT_GAP * labels - classify(weights, adapted)) * pool.labelled[:, None]
            lacking = (self.roles.unlabelled_anchors(weights) & ~fresh).any()
            background = lacking * BACKGROUND * pool.labelled.float().mean()
            say = torch.where(pool.labelled, 1, background)
            head = self._corrected(weights, adapted, errors * fresh, say, INTRODUCTION_PENALTY)
            changed = with_head(weights, *head, cautious=True)
        else:
            possible = self.roles.inherited | self.roles.labelled(weights) | fresh
            ones = torch.ones_like(labels[:, 0])
            targets = Targets(labels, ones, ones, possible)
            changed = self._descent.descend(weights, targets, round, labels_only=True)
            step = replace(step, members=labels + ~self.roles.new * pool.labelled[:, None] * 0.5)
        labelled = torch.where(fresh, 1, weights["class/labelled"])
        return replace(step, weights=changed | {"class/labelled": labelled})

    def _test_anchors(self, weights: Weights, adapted: Tensor) -> Step:
        pool = self.pool
        if not pool.labelled.any() or pool.labelled.all():
            return Step(weights, 0 * pool.labels, torch.zeros_like(pool.named))
        elsewhere = self.roles.labelled(weights) & (pool.labels.sum(0) == 0)
        rates = novelty.novel_rates(pool, classify(weights, adapted), elsewhere)
        return Step(weights | {"anchors": rates}, 0 * pool.labels, pool.labelled)

    def _seeded(self, weights: Weights, adapted: Tensor, targets: Targets) -> Targets:
        pool, roles = self.pool, self.roles
        beliefs = novelty.seed_beliefs(
            pool,
            classify(weights, adapted),
            self._teacher.source_logits,
            roles.labelled(weights),
            roles.unlabelled_anchors(weights),
        )
        spread = self._teacher.spread(beliefs * beliefs.amax(1, keepdim=True).square())
        probabilities = torch.where(pool.labelled[:, None], pool.labels, spread)
        return replace(targets, probabilities=probabilities, trust=probabilities.amax(1).square())

    def _refit(
        self, weights: Weights, adapted: Tensor, targets: Targets, *, cautious: bool
    ) -> Weights:
        """Move the head as little as the site's metric allows to fit the targets."""
        losses = self.recipe.losses
        pseudo = losses.pseudo_label * class_balance(targets.probabilities, BALANCE) * targets.trust
        say = torch.where(self.pool.labelled, losses.supervised * LABEL_WEIGHT, pseudo)
        errors = LOGIT_GAP * targets.probabilities - classify(weights, adapted)
        head = self._corrected(weights, adapted, errors * targets.possible, say, PENALTY)
        return with_head(weights, *head, cautious=cautious)

    def _corrected(
        self, weights: Weights, adapted: Tensor, errors: Tensor, say: Tensor, penalty: float
    ) -> tuple[Tensor, Tensor]:
        """The head plus a ridge fit of its errors.

        The adapter stays near the identity, so the frozen features' solver serves while the
        backbone is frozen. What that leaves over is among the next round's errors.
        """
        geometry = self.pool.geometry
        ridge = Ridge(adapted, geometry.root) if backbone_part(weights) else geometry.ridge
        weight, bias = ridge.fit(errors, say, penalty)
        return weights["class/weight"] + weight, weights["class/bias"] + bias


def with_head(weights: Weights, weight: Tensor, bias: Tensor, *, cautious: bool) -> Weights:
    """``weights`` with this head. If no self-training made it, it is the cautious head too."""
    head = {"class/weight": weight, "class/bias": bias}
    if not cautious:
        return weights | head
    changed = (weight != weights["class/weight"]).any(1)
    return (
        weights
        | head
        | {
            "class/cautious_weight": torch.where(
                changed[:, None], weight, weights["class/cautious_weight"]
            ),
            "class/cautious_bias": torch.where(changed, bias, weights["class/cautious_bias"]),
        }
    )
