"""One round at a site: from the shared weights to the site's own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tada.adaptation.descent import descend
from tada.adaptation.image_site import ImageSite
from tada.adaptation.methods.auto import novelty
from tada.adaptation.methods.auto.cautious import with_head
from tada.adaptation.methods.auto.fitting import Fit, fit_labels, fit_targets
from tada.adaptation.methods.auto.roles import Roles
from tada.adaptation.methods.auto.teachers import Teacher
from tada.adaptation.pool import hard
from tada.adaptation.pseudo_labels import Targets
from tada.adaptation.weights import EXCLUDED, Weights, adapt, classify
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
    """Runs the rounds of a recipe at one site. It keeps nothing between them."""

    def __init__(self, site: ImageSite, recipe: Recipe) -> None:
        self.site, self.network, self.pool, self.recipe = site, site.source, site.pool, recipe
        self.roles, self._private = Roles(site.roles.kinship, site.roles.new), site.local
        self.features = site.features
        self._teacher = Teacher(site, self.roles, recipe)

    def step(self, weights: Weights, round: int) -> Step:
        """Introduce labelled classes; then look for unlabelled anchors; then self-train."""
        roles, labelled = self.roles, self.roles.labelled(weights)
        if round == 1 or (self.pool.labelled_classes & ~labelled).any():
            return self.introduce(weights)
        if roles.taught(weights).any() and roles.untaught(labelled).any():
            if round == TEST_ROUND:
                return self._test_anchors(weights)
            if round == SEED_ROUND:
                return self._seed_anchors(weights)
        return self.self_train(weights, round)

    def logits(self, weights: Weights) -> Tensor:
        """The model's logits for the pool, with the impossible classes ruled out."""
        logits = classify(weights, adapt(weights, self.features(weights)))
        return logits.masked_fill(~self.possible(weights), EXCLUDED)

    def possible(self, weights: Weights) -> Tensor:
        """The classes that the model may predict at this site."""
        return self.roles.possible(weights) & self.site.present

    def introduce(self, weights: Weights) -> Step:
        """Fit the rows of the classes that the shared model has no labels for yet."""
        pool, labelled = self.pool, self.roles.labelled(weights)
        fresh = pool.labelled_classes & ~labelled
        if not fresh.any():
            return self._idle(weights)
        weights = weights | {"class/labelled": (labelled | fresh).float()}
        return self._fit_labels(weights, fresh)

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
        fit = SEEDED_FIT if self.roles.seeded(weights) else SHARED_FIT
        fit = OWN_FIT if self._private and self.roles.taught(weights).any() else fit
        weights = fit_targets(self.pool, weights, adapted, targets, self.recipe.losses, fit)
        weights = descend(self.site, weights, targets, self.recipe, round)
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
