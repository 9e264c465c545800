"""Finding a site's images of the source's classes when only other classes have labels.

A head that is taught just the labelled classes would give every image one of them. So the images
unlike any labelled one are offered to the source head. First, though, the sites check that there
are such images at all, so that source classes that no site has do not swallow real ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.pool import Pool
from tada.adaptation.weights import EXCLUDED
from tada.equations.neighbours import smooth
from tada.package.file import Package

LIFT = 0.14
"""How far above the middle a labelled image is expected to rank, if there are anchors."""

RANK_VARIANCE = 1 / 12
PRIOR_LOG_ODDS = 0.4
PENALTY = 10.0

NOVEL, TYPICAL = 0.65, 1.2
"""An image is novel if none of its scores for the labelled classes stands this many standard
deviations above the site's mean, and typical if one stands this many above it."""


def anchor_log_odds(pool: Pool, logits: Tensor, new: Tensor, package: Package) -> Tensor:
    """The log odds that the site has images of classes other than the ``new``, labelled ones.

    Rank the unlabelled images by how like the labelled ones they are. If the new classes are all
    there is, a held-out labelled image ranks in the middle on average; otherwise higher. Before
    that evidence, the odds favour the anchors if the site's images look like the source's.
    """
    here, features = new & pool.labelled_classes, pool.geometry.features
    labels, folds = pool.labels[:, here], pool.folds()
    taught = torch.cat([labels * ~fold[:, None] for fold in folds], 1)
    head = pool.geometry.ridge.fit(taught, torch.ones_like(labels[:, 0]), PENALTY)
    ranks, tested = torch.zeros_like(labels[:, 0]), torch.zeros_like(labels)
    for fold, scores in zip(folds, F.linear(features, *head).chunk(len(folds), 1), strict=True):
        closeness = _closeness(torch.cat([scores, logits[:, new & ~here]], 1), pool)
        unlabelled = closeness[~pool.labelled].sort().values
        ranks[fold] = torch.searchsorted(unlabelled, closeness[fold]) / len(unlabelled)
        tested += labels * fold[:, None] * (labels[~fold].sum(0) > 0)
    mix = logits[~pool.labelled][:, here].softmax(1).mean(0) * tested.any(0)
    lift = F.normalize(mix, p=1, dim=0) @ ((ranks - 0.5) @ tested / tested.sum(0).clamp(min=1))
    evidence = tested.sum() * LIFT * (lift - LIFT / 2) / RANK_VARIANCE
    foreign = pool.geometry.resembles(package) is False
    return evidence + (-PRIOR_LOG_ODDS if foreign else PRIOR_LOG_ODDS)


def seed_beliefs(
    pool: Pool, logits: Tensor, source_logits: Tensor, labelled: Tensor, anchors: Tensor
) -> Tensor:
    """First beliefs: the source head's for novel images, and the new head's for typical ones."""
    closeness = _closeness(logits[:, labelled], pool)
    novel, typical = closeness < NOVEL, closeness > TYPICAL
    # Half of what all novel images share is taken for the laboratory's doing, not the class's.
    source_logits = source_logits - source_logits[novel].mean(0).nan_to_num() / 2
    anchored = source_logits.masked_fill(~anchors, EXCLUDED).softmax(1).square()
    taught = (4 * _standing(logits, pool)).masked_fill(~labelled, EXCLUDED).softmax(1) / 2
    beliefs = anchored * novel[:, None] + taught * typical[:, None]
    return beliefs * beliefs.amax(1, keepdim=True).square()


def _standing(scores: Tensor, pool: Pool) -> Tensor:
    """Each score, smoothed over the neighbours, in standard deviations from the site's mean."""
    scores = smooth(scores, pool.geometry.graph, 0.5, steps=5)
    return (scores - scores.mean(0)) / scores.std(0, correction=0).clamp(min=1e-12)


def _closeness(scores: Tensor, pool: Pool) -> Tensor:
    return _standing(scores, pool).amax(1)
