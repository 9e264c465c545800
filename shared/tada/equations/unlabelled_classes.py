"""Whether a site has images of classes that nobody labelled, and which images those are.

This is learning from positive and unlabelled examples. If the labelled classes are all there is,
a held-out labelled image looks no more typical of them than an unlabelled one does.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.neighbours import Graph, smooth
from tada.equations.ridge import Posterior


def typicality(regression: Posterior, graph: Graph, labels: Tensor, means: Tensor) -> Tensor:
    """Each image's score for each class, in standard deviations, without its own label.

    Args:
        labels: ``(images, classes)``, one-hot or zero.
        means: ``(further classes, width)``, for those that only other sites have labels for.
    """

    def fitted(solution: Tensor) -> Tensor:
        return smooth(regression.design @ solution, graph, 0.5, steps=5)

    scores = fitted(torch.cat([regression.gains.T @ labels, regression.solve(means.T)], 1))
    for rows in labels.any(1).nonzero()[:, 0].split(256):
        own = fitted(regression.gains[rows].T)[rows].diag()
        scores[rows, : labels.shape[1]] -= own[:, None] * labels[rows]
    return scores / scores.std(0, correction=0).clamp(min=1e-12)


def log_odds(typical: Tensor, labels: Tensor, lift: float) -> float:
    """The log odds that there are other classes, by the ranks of the labelled images.

    Args:
        typical: The :func:`typicality` for these ``labels``.
        lift: How far above the middle a labelled image is expected to rank, if there are.
    """
    free, labels = ~labels.any(1), labels * (labels.sum(0) > 1)
    if not labels.any() or not free.any():
        return 0
    # The labels count as often as their classes occur, however many each class has.
    counts, (best, column) = labels.sum(0).clamp(min=1), typical.max(1)
    own = typical[free & (column < len(counts))]
    nearest = torch.cdist(own, labels.T @ typical / counts[:, None]).argmin(1)
    mix = F.one_hot(nearest, len(counts)).sum(0) + 1
    weights = F.normalize(labels @ (mix / counts), p=1, dim=0)
    ranks = torch.searchsorted(best[free].sort().values, best) / free.sum()
    variance = weights.square().sum() / 12
    return float(lift * (weights @ ranks - 0.5 - lift / 2) / variance)
