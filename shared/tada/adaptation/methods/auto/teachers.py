"""Pseudo-labels: a target and a weight for every training image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.methods.auto.roles import Roles
from tada.adaptation.pseudo_labels import Targets, laplace_certainty, passes_filter
from tada.adaptation.site import Site
from tada.adaptation.weights import EXCLUDED, Weights, classify
from tada.equations.neighbours import smooth
from tada.equations.shift import logit_offset
from tada.recipe import Recipe

LABEL_STRENGTH = 20.0
"""How many beliefs a label outweighs on the graph."""

TIGHT, TIGHT_SMOOTHING = 0.88, 0.9
"""Above this cohesion the site's own clusters know better than the source's head, which then has
no say, and beliefs spread at least this far."""


class Teacher:
    """Makes pseudo-labels for one pool."""

    def __init__(self, site: Site, roles: Roles, recipe: Recipe) -> None:
        self._site, self._pool, self._roles = site, site.pool, roles
        self._recipe, self._settings = recipe, recipe.pseudo_labels
        self.source_logits = site.source.source_logits(site.pool.features) @ roles.kinship.T

    def teach(self, weights: Weights, adapted: Tensor, possible: Tensor, round: int) -> Targets:
        pool = self._pool
        allowed = pool.allowed & possible
        logits = classify(weights, adapted)
        taught = self._roles.taught(weights).any()
        # Rows that the site's own labels taught need no correction for its look, and the
        # correction would let one such class swallow another.
        if not taught or (possible & ~pool.labelled_classes).any():
            logits = _recentred(logits, possible)
        logits = (logits + self._source_preference(weights)).masked_fill(~allowed, EXCLUDED)
        certainty = laplace_certainty(self._site, weights, adapted, logits, self._recipe)
        probabilities = self.spread(logits.softmax(1) * certainty[:, None], weights)
        probabilities = torch.where(pool.labelled[:, None], pool.labels, probabilities * allowed)
        probabilities = F.normalize(probabilities, p=1)
        trust = probabilities.amax(1).square()
        if not taught:
            trust = trust * passes_filter(self._site, logits, probabilities, self._settings, round)
        return Targets(probabilities, certainty, trust, allowed.any(0))

    def spread(self, beliefs: Tensor, weights: Weights) -> Tensor:
        """Let beliefs, and far more strongly labels, flow along the neighbour graph."""
        pool = self._pool
        beliefs = torch.where(pool.labelled[:, None], LABEL_STRENGTH * pool.labels, beliefs)
        reach = self._settings.smoothing
        reach = max(reach, TIGHT_SMOOTHING) if reach and self._is_tight(weights) else reach
        spread = smooth(beliefs, pool.geometry.graph, reach) * pool.allowed
        sharpened = F.normalize(F.normalize(spread, p=1).square(), p=1)
        return torch.where(pool.labelled[:, None], pool.labels, sharpened)

    def _source_preference(self, weights: Weights) -> Tensor:
        """How much the frozen model prefers another class that it knows; 0 for new classes."""
        known = self._roles.inherited & self._roles.possible(weights)
        logits = _recentred(self.source_logits, known).masked_fill(~known, EXCLUDED)
        return (logits - logits.amax(1, keepdim=True)) * known * (not self._is_tight(weights))

    def _is_tight(self, weights: Weights) -> bool:
        return bool(weights["cohesion"] > TIGHT and not self._roles.taught(weights).any())


def _recentred(logits: Tensor, classes: Tensor) -> Tensor:
    """The logits of ``classes`` without what the site's look adds to all of them."""
    offset = torch.zeros_like(logits[0]).masked_scatter(classes, logit_offset(logits[:, classes]))
    return logits - offset
