"""Pseudo-labels: a target and a weight for every training image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.network import Network, Weights, classify
from tada.adaptation.pool import Pool, hard
from tada.adaptation.roles import EXCLUDED, Roles
from tada.equations import laplace, ucda
from tada.equations.neighbours import smooth
from tada.equations.shift import logit_offset
from tada.recipe import PseudoLabels

LABEL_STRENGTH = 20.0
"""How many beliefs a label outweighs on the graph."""

TIGHT, TIGHT_SMOOTHING = 0.88, 0.9
"""Above this cohesion the site's own clusters know better than the source's head, which then has
no say, and beliefs spread at least this far."""


@dataclass(frozen=True)
class Targets:
    """What the student is taught.

    Attributes:
        probabilities: ``(samples, classes)``, one-hot for a labelled image.
        certainty: The Laplace weight of each image.
        trust: The weight of each pseudo-label; 0 where the two-model filter refuses it.
        possible: ``(classes,)``, the classes that take part.
    """

    probabilities: Tensor
    certainty: Tensor
    trust: Tensor
    possible: Tensor


class Teacher:
    """Makes pseudo-labels for one pool."""

    def __init__(
        self, network: Network, pool: Pool, roles: Roles, settings: PseudoLabels, seed: int
    ) -> None:
        self._network, self._pool, self._roles, self._settings = network, pool, roles, settings
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(settings.draws, len(roles.new), generator=generator)
        self._noise = noise.to(network.device)
        source = network.source_logits(pool.geometry.features)
        self.source_logits, self._frozen = source @ roles.kinship.T, source.softmax(1)

    def teach(self, weights: Weights, adapted: Tensor, possible: Tensor, round: int) -> Targets:
        pool, settings = self._pool, self._settings
        allowed = pool.allowed & possible
        logits = classify(weights, adapted)
        taught = settings.teacher == "graph" and self._roles.taught(weights).any()
        if settings.teacher == "graph":
            # Rows that the site's own labels taught need no correction for its look, and the
            # correction would let one such class swallow another.
            if not taught or (possible & ~pool.labelled_classes).any():
                logits = _recentred(logits, possible)
            logits = logits + self._source_preference(weights)
        logits = logits.masked_fill(~allowed, EXCLUDED)
        certainty = self._certainty(weights, adapted, logits)
        if settings.teacher == "graph":
            probabilities = self.spread(logits.softmax(1) * certainty[:, None], weights)
        elif settings.teacher == "centroids":
            probabilities = _nearest_centroid(adapted, logits.softmax(1), allowed)
        else:
            probabilities = hard(logits)
        probabilities = torch.where(pool.labelled[:, None], pool.labels, probabilities * allowed)
        probabilities = F.normalize(probabilities, p=1)
        trust = probabilities.amax(1).square()
        if not taught:
            trust = trust * self._passes(logits, probabilities, round)
        if settings.teacher != "graph":
            trust = trust * certainty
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

    def _certainty(self, weights: Weights, adapted: Tensor, logits: Tensor) -> Tensor:
        """UCDA's weights. The source's posterior has no rows for new classes, so it is refitted."""
        if not self._settings.laplace:
            return torch.ones_like(logits[:, 0])
        posterior = self._network.posterior
        if posterior is None or self._roles.new.any():
            posterior = self._pool.geometry.posterior(logits, weights["class/weight"])
        temperature = self._settings.temperature
        return torch.cat(
            [
                laplace.certainty(
                    laplace.predictive_mean(posterior, *chunk, self._noise, temperature=temperature)
                )
                for chunk in zip(logits.split(4096), adapted.split(4096), strict=True)
            ]
        )

    def _passes(self, logits: Tensor, targets: Tensor, round: int) -> Tensor:
        """UCDA's filter. The frozen model has a say in the first rounds, on classes it knows."""
        settings, chosen = self._settings, hard(targets)
        adapted = (logits.softmax(1) * chosen).sum(1)
        frozen = (self._frozen * (chosen @ self._roles.kinship)).sum(1)
        silent = ~(chosen.bool() & self._roles.inherited).any(1) | (round > settings.filter_rounds)
        return ucda.agreed(torch.where(silent, 1, frozen), adapted, settings.threshold)


def _recentred(logits: Tensor, classes: Tensor) -> Tensor:
    """The logits of ``classes`` without what the site's look adds to all of them."""
    offset = torch.zeros_like(logits[0]).masked_scatter(classes, logit_offset(logits[:, classes]))
    return logits - offset


def _nearest_centroid(features: Tensor, probabilities: Tensor, allowed: Tensor) -> Tensor:
    """SHOT's pseudo-labels: two steps of k-means by cosine, from the model's soft assignment."""
    unit = F.normalize(features)
    for _ in range(2):
        similarity = unit @ F.normalize(probabilities.T @ unit).T
        probabilities = hard(similarity.masked_fill(~allowed, EXCLUDED))
    return probabilities
