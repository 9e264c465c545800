"""A site whose rows are bags. The first class is the background, whose logit is 0."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tada.adaptation.site import Site
from tada.adaptation.weights import EXCLUDED, Weights, classify
from tada.equations.logistic import Axes
from tada.tasks.bags.pooling import Bags
from tada.tasks.bags.source_weights import FRACTION


@dataclass(frozen=True, eq=False, kw_only=True)
class BagSite(Site):
    """The pool has each bag's mean feature.

    Attributes:
        tiles: ``(tiles, width)``, standardised: all of them, or a sample of each large bag.
        scores: The tiles along their ``axes``.
        secret: To seed noise that others must not know.
        resembles_source: Whether the usual tile is about as near the source's mean as its own.
    """

    tiles: Tensor
    bags: Bags
    axes: Axes
    scores: Tensor
    secret: bytes
    resembles_source: bool

    def logits(self, weights: Weights, possible: Tensor) -> Tensor:
        pooled = self.bags.logits(classify(weights, self.tiles), weights[FRACTION])
        return pooled.masked_fill(~possible, EXCLUDED)


def side_weights(chosen: Tensor, patients: Tensor) -> Tensor:
    """Weights of the ``chosen`` bags with sum 1, the same for each patient; or all 0."""
    weights = chosen / torch.bincount(patients, chosen.float())[patients].clamp(min=1)
    return weights / weights.sum().clamp(min=1)


def contrast(
    bags: Bags, scores: Tensor, fraction: float, positive: Tensor, negative: Tensor
) -> Tensor:
    """A weight for each tile, which gives the mean difference that tells a class from the rest.

    That is the mean of the positive bags' best tiles, less half of that of the negative bags' best
    tiles and half of that of all their tiles.

    Args:
        positive, negative: :func:`side_weights`.
    """
    best, every = bags.weights(scores, max(fraction, 0.04)), 1 / bags.sizes[bags.owners]
    return positive[bags.owners] * best - negative[bags.owners] * (best + every) / 2


def weighted_means(tiles: Tensor, bags: Bags, weights: Tensor) -> Tensor:
    """``(bags, width)``: each bag's tiles, summed with ``weights``."""
    places = torch.stack([bags.owners, torch.arange(len(tiles), device=tiles.device)])
    shape = bags.count, len(tiles)
    return torch.sparse_coo_tensor(places, weights, shape, check_invariants=False) @ tiles
