"""Top-k pooling: a bag's score is the mean over its highest-scoring fraction of tiles."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tada.tasks.bags.source_weights import FRACTIONS

CLEAR_SEPARATION = 4.0
"""Beyond this, two heads count as equally good, and the simpler one is taken."""

MARGIN = 0.8
"""Without labels, a bag must score above a bag of background by so many of its deviations."""

LEAST_BAGS = 10


@dataclass(frozen=True)
class Bags:
    """``owners`` has the number of each tile's bag, from 0 to ``count - 1``."""

    owners: Tensor
    count: int

    @cached_property
    def sizes(self) -> Tensor:
        return self.owners.bincount(minlength=self.count)

    def weights(self, scores: Tensor, fraction: float) -> Tensor:
        """``1 / k`` for each bag's ``k = ceil(fraction * size)`` best tiles, and 0 for the rest.

        Tiles that tie for the last place divide it. One sort orders the bags and their tiles.
        """
        owners, sizes, values = self.owners.cpu(), self.sizes.cpu(), scores.cpu().double().numpy()
        k = (fraction * sizes * (1 - 1e-6)).ceil().long()
        if not len(values) or fraction == 1:
            return (1 / k[owners]).to(scores)
        keys = owners.numpy() + (values - values.min()) / (2 * np.ptp(values) + 1e-30)
        ordered, ends = np.sort(keys), sizes.cumsum(0).numpy()
        last = ordered[(ends - k.numpy()).clip(max=len(keys) - 1)]
        first, past = (ordered.searchsorted(last, side) for side in ("left", "right"))
        tied, last = (k.numpy() - ends + past) / (past - first), last[owners]
        parts = (keys > last) + (keys == last) * tied[owners]
        return torch.from_numpy(parts / k.numpy()[owners]).float().to(scores)

    def sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.count, *values.shape[1:]).index_add(0, self.owners, values)

    def pooled(self, scores: Tensor, fraction: float) -> Tensor:
        return self.sums(self.weights(scores, fraction) * scores)

    def logits(self, tile_logits: Tensor, fractions: Tensor) -> Tensor:
        """``(bags, classes)``, each class pooled over its own best tiles."""
        pairs = zip(tile_logits.T, fractions.tolist(), strict=True)
        return torch.stack([self.pooled(*pair) for pair in pairs], 1)


def fraction_for(
    bags: Bags, held_out: Iterable[Tensor], positive: Tensor, negative: Tensor
) -> float:
    """The fraction to pool over, from several heads' held-out scores of the tiles.

    If a share ``r`` of a bag's tiles show its class, the two sides' mean tiles lie ``r`` times as
    far apart as their best tiles. The fraction is the one nearest ``r ** 2``: below ``r``, since
    the errors are made on the bags that show least. With few bags this is steadier than comparing
    the fractions' errors, as it needs no estimate of the bags' spread.
    """

    def gap(scores: Tensor, fraction: float) -> float:
        pooled = bags.pooled(scores, fraction)
        return max(float(pooled[positive].mean() - pooled[negative].mean()), 0)

    of_all, of_best = np.sum([[gap(z, 1.0), gap(z, FRACTIONS[0])] for z in held_out], axis=0)
    showing = max(of_all / (of_best + 1e-9), FRACTIONS[0])
    return min(FRACTIONS, key=lambda fraction: abs(math.log(fraction / showing**2)))


def separation(scores: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
    """The threshold between two sides' scores, and the slope that makes logits of them.

    Each side is taken as Gaussian and as likely. Its spread is drawn towards the common one, and
    the threshold lies equally many spreads from both means.
    """
    sides = scores[~positive], scores[positive]
    low, high = (side.mean() for side in sides)
    squares = [(side - side.mean()).square().sum() for side in sides]
    common = (squares[0] + squares[1] + (high - low).square() / 16) / max(len(scores) - 1, 1)
    below, above = (
        ((s + 2 * common) / (len(x) + 1)).sqrt() + 1e-6 for s, x in zip(squares, sides, strict=True)
    )
    slope = 4 * (high - low) / (below + above).square()
    return (low * above + high * below) / (below + above), slope.clamp(min=0.05 / (below + above))


def distance(scores: Tensor, positive: Tensor) -> float:
    """How many spreads the two sides lie apart, up to ``CLEAR_SEPARATION``."""
    gap = float(scores[positive].mean() - scores[~positive].mean())
    return min(
        math.copysign(abs(gap * float(separation(scores, positive)[1])) ** 0.5, gap),
        CLEAR_SEPARATION,
    )


def above_background(tile_scores: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """Like :func:`separation`, from the scores of tiles of which the lower ones are background.

    The background is the Gaussian with their 5% and 30% quantiles.
    """
    normal = torch.distributions.Normal(0, 1)
    quantiles = torch.tensor([0.05, 0.3, 1 - fraction])
    low, high = tile_scores.quantile(quantiles[:2].to(tile_scores))
    z = normal.icdf(quantiles)
    deviation = ((high - low) / (z[1] - z[0])).clamp(min=1e-6)
    usual = torch.exp(-z[2].square() / 2) / (math.sqrt(2 * math.pi) * fraction)
    return high + deviation * (usual + MARGIN - z[1]), 2 / deviation


def unlabelled(bags: Bags, scores: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """:func:`above_background` among the tiles and, if that is higher, among the bags.

    Real tissue has more odd tiles than a Gaussian, which only the bags' own scores show.
    """
    found = [above_background(scores, fraction)]
    if bags.count >= LEAST_BAGS:
        found.append(above_background(bags.pooled(scores, fraction), 1.0))
    return max(threshold for threshold, _ in found), min(slope for _, slope in found)
