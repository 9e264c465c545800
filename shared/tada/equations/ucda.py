"""The losses of UCDA. Each is averaged over its batch, where the paper sums some."""

import torch
import torch.nn.functional as F
from torch import Tensor


def agreed(frozen: Tensor, adapted: Tensor, threshold: float) -> Tensor:
    """The two-model filter (Section 3.2): both give the pseudo-label more than ``threshold``.

    Args:
        frozen: ``(samples,)``, the frozen model's probability of the pseudo-label.
        adapted: The same from the adapted model.
    """
    return (frozen > threshold) & (adapted > threshold)


def pseudo_label_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy against pseudo-labels, given as probabilities (Eq. 10)."""
    return (weights * F.cross_entropy(logits, targets, reduction="none")).mean()


def weighted_entropy(logits: Tensor, weights: Tensor) -> Tensor:
    """The entropy of each prediction, times its Laplace weight (Eq. 13; Eq. 2 for weights of 1)."""
    return -(weights * (logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean()


def diversity(logits: Tensor, prior: Tensor) -> Tensor:
    """KL divergence from the mean prediction to the class prior (Eq. 3, less a constant).

    The paper's prior is uniform.
    """
    log_mean = logits.log_softmax(1).logsumexp(0).log_softmax(0)
    return (log_mean.exp() * (log_mean - prior.clamp(min=1e-6).log())).sum()


def asymmetric_similarity(frozen: Tensor, adapted: Tensor) -> Tensor:
    """At ``[i, j]``, the cosine between sample i's frozen and j's adapted features (Eq. 11)."""
    return F.normalize(frozen) @ F.normalize(adapted).T


def asymmetric_consistency(frozen: Tensor, adapted: Tensor) -> Tensor:
    """The listwise ranking loss, with each sample as the anchor in turn (Eq. 12).

    The anchor is frozen, and its neighbours are adapted. The frozen model orders them: the paper
    orders by the score itself, which only reinforces the order that it already has.
    """
    farthest_first = asymmetric_similarity(frozen, frozen).argsort(1)
    scores = asymmetric_similarity(frozen, adapted).gather(1, farthest_first)
    return (scores.logcumsumexp(1) - scores).mean()


def contrastive(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Pulls pairs with one pseudo-label together, and others ``margin`` apart (Eq. 14).

    Distances are between features of unit length.
    """
    squared = (2 - 2 * asymmetric_similarity(features, features)).clamp(min=1e-12)
    apart = (margin - squared.sqrt()).relu().square()
    return torch.where(labels[:, None] == labels, squared, apart).mean() / 2
