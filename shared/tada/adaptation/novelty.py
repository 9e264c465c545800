"""Finding a site's images of the source's classes when only other classes have labels.

A head that is taught just the labelled classes would give every image one of them. So the images
least like any labelled one are offered to the source head. First, though, the sites check that
there are such images at all, so that source classes that no site has do not swallow real ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.pool import Pool
from tada.adaptation.roles import EXCLUDED
from tada.method.calibration import patient_folds
from tada.method.neighbours import smooth
from tada.method.ridge import ridge

NOVEL_SHARE = 0.3
FOLDS = 5
PENALTY = 1.0


def novel_rates(pool: Pool, logits: Tensor, elsewhere: Tensor) -> Tensor:
    """How often unlabelled images look novel, and how often held-out labelled images do.

    If the labelled classes are all there is, the two rates are equal.

    Args:
        elsewhere: The classes that have labels at other sites only; ``logits`` speaks for them.
    """
    here, labelled = pool.labels.sum(0) > 0, pool.labelled
    labels = pool.labels[:, here]
    folds = torch.full_like(pool.patients, -1)
    folds[labelled] = patient_folds(pool.patients[labelled], labels[labelled].argmax(1), FOLDS)
    taught = torch.cat([labels * (folds != fold)[:, None] for fold in range(FOLDS)], 1)
    features, geometry = pool.geometry.features, pool.geometry
    head = ridge(features, taught, torch.ones_like(features[:, 0]), PENALTY * 10 * geometry.metric)
    novel = torch.zeros_like(labelled)
    for fold, scores in enumerate(F.linear(features, *head).chunk(FOLDS, 1)):
        closeness = _closeness(torch.cat([scores, logits[:, elsewhere]], 1), pool)
        novel |= (folds == fold) & (closeness < closeness[~labelled].quantile(NOVEL_SHARE))
    mix = logits[~labelled][:, here].softmax(1).mean(0)
    rate = (novel.float() @ labels / labels.sum(0)) @ mix
    return torch.stack([torch.full_like(rate, NOVEL_SHARE), rate])


def seed_beliefs(
    pool: Pool, logits: Tensor, source_logits: Tensor, labelled: Tensor, anchors: Tensor
) -> Tensor:
    """First beliefs: the source head's for novel images, and the new head's for typical ones."""
    closeness = _closeness(logits[:, labelled], pool)
    novel = closeness < closeness.quantile(NOVEL_SHARE)
    typical = closeness > closeness.median()
    # Half of what all novel images share is taken for the laboratory's doing, not the class's.
    source_logits = source_logits - source_logits[novel].nanmean(0).nan_to_num() / 2
    anchored = source_logits.masked_fill(~anchors, EXCLUDED).softmax(1).square()
    taught = (2 * logits).masked_fill(~labelled, EXCLUDED).softmax(1) / 2
    return anchored * novel[:, None] + taught * typical[:, None]


def _closeness(scores: Tensor, pool: Pool) -> Tensor:
    """How far an image's best score stands out from the site's other images'."""
    scores = smooth(scores, pool.geometry.graph, 0.5, steps=5)
    return ((scores - scores.mean(0)) / scores.std(0, correction=0).clamp(min=1e-12)).amax(1)
