"""Finding a site's images of the source's classes when only other classes have labels.

A head that is taught just the labelled classes would give every image one of them. So the images
unlike any labelled one are offered to the source head. First, though, the sites check that there
are such images at all, so that source classes that no site has do not swallow real ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.pool import Pool
from tada.adaptation.roles import EXCLUDED
from tada.method.neighbours import smooth

NOVEL_SHARE = 0.3
PENALTY = 10.0
NOVEL_Z = 0.5
TYPICAL_Z = 1.2
TYPICAL = 0.5
CENTRE = 0.5


def novel_rates(pool: Pool, logits: Tensor, elsewhere: Tensor) -> Tensor:
    """How often unlabelled images look novel, and how often held-out labelled images do.

    If the labelled classes are all there is, the two rates are equal.

    Args:
        elsewhere: The classes that have labels at other sites only; ``logits`` speaks for them.
    """
    here, labelled = pool.labels.sum(0) > 0, pool.labelled
    labels, folds = pool.labels[:, here], pool.folds()
    taught = torch.cat([labels * ~fold[:, None] for fold in folds], 1)
    head = pool.geometry.ridge.fit(taught, torch.ones_like(labels[:, 0]), PENALTY)
    by_fold = F.linear(pool.geometry.features, *head).chunk(len(folds), 1)
    novel = torch.zeros_like(labelled)
    for fold, scores in zip(folds, by_fold, strict=True):
        closeness = _closeness(torch.cat([scores, logits[:, elsewhere]], 1), pool)
        novel |= fold & (closeness < closeness[~labelled].quantile(NOVEL_SHARE))
    mix = logits[~labelled][:, here].softmax(1).mean(0)
    rate = (novel.float() @ labels / labels.sum(0)) @ mix
    return torch.stack([torch.full_like(rate, NOVEL_SHARE), rate])


def seed_beliefs(
    pool: Pool, logits: Tensor, source_logits: Tensor, labelled: Tensor, anchors: Tensor
) -> Tensor:
    """First beliefs: the source head's for novel images, and the new head's for typical ones."""
    closeness = _closeness(logits[:, labelled], pool)
    novel, typical = closeness < NOVEL_Z, closeness > TYPICAL_Z
    # Half of what all novel images share is taken for the laboratory's doing, not the class's.
    source_logits = source_logits - CENTRE * source_logits[novel].mean(0).nan_to_num()
    anchored = source_logits.masked_fill(~anchors, EXCLUDED).softmax(1).square()
    taught = TYPICAL * (2 * logits).masked_fill(~labelled, EXCLUDED).softmax(1)
    return anchored * novel[:, None] + taught * typical[:, None]


def _closeness(scores: Tensor, pool: Pool) -> Tensor:
    """How far an image's best score stands out from the site's other images'."""
    scores = smooth(scores, pool.geometry.graph, 0.5, steps=5)
    return ((scores - scores.mean(0)) / scores.std(0, correction=0).clamp(min=1e-12)).amax(1)
