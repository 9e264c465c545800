"""One round at a site: from the shared weights to the site's own."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tada.adaptation import novelty
from tada.adaptation.descent import Descent
from tada.adaptation.fitting import Fit, fit_labels, fit_targets
from tada.adaptation.network import Network, Weights, adapt, backbone_part, classify, with_head
from tada.adaptation.pool import Pool, hard
from tada.adaptation.roles import EXCLUDED, Roles
from tada.adaptation.teachers import Targets, Teacher
from tada.encoders.embedding import Embedding
from tada.equations.neighbours import cohesion
from tada.recipe import Recipe

TEST_ROUND, SEED_ROUND = 2, 3
"""When the sites test for unlabelled anchors, and when they seed them."""

SEED_FIT, OWN_FIT = Fit(5), Fit(3)
SHARED_FIT, SEEDED_FIT = Fit(20, stride=1.7), Fit(70, stride=1.9)
"""Seeding has already fitted each image closely once, so the rounds after it are held back more.
Where the source knows every class, a site's own round is as cautious as a shared one."""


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
    """Runs the rounds of a recipe on one pool. It keeps nothing between them.

    Args:
        private: What this trainer makes stays at the site, and so may fit its images closely.
    """

    def __init__(
        self,
        network: Network,
        pool: Pool,
        roles: Roles,
        recipe: Recipe,
        cache: Path,
        *,
        private: bool,
    ) -> None:
        self.network, self.pool, self.roles, self.recipe = network, pool, roles, recipe
        self._cache, self._private = cache, private
        self._teacher = Teacher(network, pool, roles, recipe.pseudo_labels, recipe.seed)
        self._descent = Descent(network, pool, roles, recipe)
        self._embedded: tuple[list[Tensor], Embedding] | None = None
        self.closed_form = recipe.pseudo_labels.teacher == "graph"

    def rehearsal(self, hidden: Tensor) -> "Trainer":
        """A quick trainer, without gradient steps, that does not see the labels of ``hidden``."""
        training = self.recipe.training.model_copy(update={"steps": 0, "epochs": None})
        recipe = self.recipe.model_copy(update={"training": training})
        return Trainer(
            self.network, self.pool.hiding(hidden), self.roles, recipe, self._cache, private=True
        )

    def step(self, weights: Weights, round: int) -> Step:
        """Introduce labelled classes; then look for unlabelled anchors; then self-train."""
        roles, labelled = self.roles, self.roles.labelled(weights)
        if round == 1 or (self.pool.labelled_classes & ~labelled).any():
            return self.introduce(weights)
        if self.closed_form and roles.taught(weights).any() and roles.orphans(labelled).any():
            if round == TEST_ROUND:
                return self._test_anchors(weights)
            if round == SEED_ROUND:
                return self._seed_anchors(weights)
        return self.self_train(weights, round)

    def features(self, weights: Weights) -> Tensor:
        """The pool's standardised features under ``weights``' backbone."""
        if not (part := list(backbone_part(weights).values())):
            return self.pool.geometry.features
        if not self._embedded or not all(map(torch.equal, part, self._embedded[0])):
            self._embedded = part, self.network.embed(weights, self.pool.samples, self._cache)
        return self._embedded[1].features

    def logits(self, weights: Weights) -> Tensor:
        """The model's logits for the pool, with the impossible classes ruled out."""
        logits = classify(weights, adapt(weights, self.features(weights)))
        return logits.masked_fill(~self.possible(weights), EXCLUDED)

    def possible(self, weights: Weights) -> Tensor:
        """The classes that the model may predict at this site."""
        labelled = self.roles.labelled(weights)
        possible = self.roles.possible(weights) if self.closed_form else self.roles.inherited
        return (possible | labelled) & self.pool.allowed.any(0)

    def introduce(self, weights: Weights) -> Step:
        """Fit the rows of the classes that the shared model has no labels for yet."""
        pool, labelled = self.pool, self.roles.labelled(weights)
        fresh = pool.labelled_classes & ~labelled
        if not fresh.any():
            return self._idle(weights)
        weights = weights | {"class/labelled": (labelled | fresh).float()}
        if self.closed_form:
            return self._fit_labels(weights, fresh)
        ones = torch.ones_like(pool.labels[:, 0])
        targets = Targets(pool.labels, ones, ones, self.possible(weights))
        weights = self._descent.descend(weights, targets, round=1, labels_only=True)
        return Step(weights, pool.labels, pool.named)

    def relearn(self, weights: Weights) -> Weights:
        """``weights`` fitted to the site's own labels, for a model that stays at the site."""
        here = self.pool.labelled_classes
        if not here.any():
            return weights
        return self._fit_labels(weights, here, afresh=self.roles.seeded(weights)).weights

    def self_train(self, weights: Weights, round: int) -> Step:
        """Make pseudo-labels, fit the head to them, and take gradient steps on all the losses."""
        adapted = adapt(weights, self.features(weights))
        targets = self._teacher.teach(weights, adapted, self.possible(weights), round)
        if self.closed_form:
            fit = SEEDED_FIT if self.roles.seeded(weights) else SHARED_FIT
            fit = OWN_FIT if self._private and self.roles.taught(weights).any() else fit
            weights = fit_targets(self.pool, weights, adapted, targets, self.recipe.losses, fit)
        weights = self._descent.descend(weights, targets, round, labels_only=False)
        logits = classify(weights, adapted).masked_fill(~targets.possible, EXCLUDED)
        weights |= {"cohesion": cohesion(hard(logits), self.pool.strangers).reshape(1)}
        return Step(weights, targets.probabilities, torch.ones_like(self.pool.named))

    def _test_anchors(self, weights: Weights) -> Step:
        pool, new = self.pool, self.roles.taught(weights)
        if not (pool.labelled_classes & new).any() or pool.labelled.all():
            return self._idle(weights)
        odds = novelty.anchor_log_odds(pool, self.logits(weights), new, self.network.package)
        return Step(weights | {"anchors": odds.reshape(1)}, 0 * pool.labels, pool.labelled)

    def _seed_anchors(self, weights: Weights) -> Step:
        """Give the anchors their first images; or if there are none, fit the labels unhindered."""
        pool, roles = self.pool, self.roles
        new, possible = roles.taught(weights), self.possible(weights)
        if not (pool.labelled_classes & new).any():
            return self._idle(weights)
        if not (anchors := possible & ~new).any():
            return self._fit_labels(weights, pool.labelled_classes, afresh=self._private)
        adapted = adapt(weights, self.features(weights))
        logits, source = classify(weights, adapted), self._teacher.source_logits
        if not self._private:
            logits = pool.geometry.sharpened(weights["class/weight"])
        beliefs = novelty.seed_beliefs(pool, logits, source, new, anchors)
        seeds = self._teacher.spread(beliefs, weights)
        trust = seeds.amax(1).square()
        targets = Targets(seeds, trust, trust, possible)
        weights = fit_targets(pool, weights, adapted, targets, self.recipe.losses, SEED_FIT)
        return Step(weights, seeds, torch.ones_like(pool.named))

    def _fit_labels(self, weights: Weights, classes: Tensor, *, afresh: bool = False) -> Step:
        """Fit ``classes``; ``afresh`` first empties the rows of those without a parent."""
        if afresh:
            kept = ~classes | self.roles.inherited
            weights = with_head(
                weights, weights["class/weight"] * kept[:, None], weights["class/bias"] * kept
            )
        pool, adapted = self.pool, adapt(weights, self.features(weights))
        orphans = (self.possible(weights) & ~self.roles.labelled(weights)).any()
        held = bool(orphans and not (classes & self.roles.inherited).any())
        weights = fit_labels(pool, weights, adapted, classes, held=held, private=self._private)
        return Step(weights, pool.labels * classes, pool.labelled)

    def _idle(self, weights: Weights) -> Step:
        return Step(weights, 0 * self.pool.labels, torch.zeros_like(self.pool.named))
