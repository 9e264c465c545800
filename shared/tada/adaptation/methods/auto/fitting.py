"""The head in closed form: the least change that mends its errors on labels or pseudo-labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from tada.adaptation.head import LABELS_PENALTY
from tada.adaptation.methods.auto.cautious import moved
from tada.adaptation.pool import Pool
from tada.adaptation.pseudo_labels import Targets
from tada.adaptation.weights import Weights, backbone_part, classify
from tada.equations.ridge import LOGIT_GAP, Ridge, class_balance
from tada.recipe import Losses

SHARED_LABELS_PENALTY = 1.0
"""The ridge penalty of a fit to labels alone. One that is shared is held back more."""

LABEL_WEIGHT = 10.0
"""How many pseudo-labels a label is worth."""

BACKGROUND = 4.0
"""How many times the labels' weight all unlabelled images have together, in keeping a new class
from spreading over the anchors."""

BALANCE = 0.5
"""A pseudo-label's weight falls with the size of its class to this power."""


class Fit(NamedTuple):
    """How a head is fitted to pseudo-labels.

    Attributes:
        penalty: A high one keeps an update from remembering single images.
        stride: A factor on the change. The penalty and the average over sites shorten every step,
            and a stride below 2 makes up for that and still converges.
    """

    penalty: float
    stride: float = 1.0


def fit_labels(
    pool: Pool, weights: Weights, adapted: Tensor, classes: Tensor, *, held: bool, private: bool
) -> Weights:
    """Fit the rows of ``classes`` to the labels. They become the cautious head's too.

    The site's metric is made of its unlabelled images, and a head fitted in it to so few labels
    would give them away. So only a ``private`` fit uses it.

    Args:
        held: Keep the classes from spreading over unlabelled anchors. A private fit holds them
            down at each unlabelled image, and a shared one at the site's mean image.
    """
    rows, say = pool.labelled, pool.label_balance
    errors = (LOGIT_GAP * pool.labels - classify(weights, adapted)) * rows[:, None] * classes
    if private:
        say = say.where(rows, held * BACKGROUND * rows.float().mean())
        change = _ridge(pool, weights, adapted).fit(errors, say, LABELS_PENALTY)
    else:
        ridge, pinned = pool.geometry.plain_ridge(rows), {"freedom": 0} if held else {}
        change = ridge.fit(errors[rows], say[rows], SHARED_LABELS_PENALTY, **pinned)
    return moved(weights, *change, cautious=classes)


def fit_targets(
    pool: Pool, weights: Weights, adapted: Tensor, targets: Targets, losses: Losses, fit: Fit
) -> Weights:
    """Fit the head to labels and pseudo-labels, in the site's metric."""
    pseudo = losses.pseudo_label * class_balance(targets.probabilities, BALANCE) * targets.trust
    say = torch.where(pool.labelled, losses.supervised * LABEL_WEIGHT, pseudo)
    errors = (LOGIT_GAP * targets.probabilities - classify(weights, adapted)) * targets.possible
    change = _ridge(pool, weights, adapted).fit(fit.stride * errors, say, fit.penalty)
    return moved(weights, *change)


def _ridge(pool: Pool, weights: Weights, adapted: Tensor) -> Ridge:
    """The adapter stays near the identity, so the frozen features' solver serves while the backbone
    is frozen. What that leaves over is among the next round's errors."""
    return Ridge(adapted, pool.geometry.root) if backbone_part(weights) else pool.geometry.ridge
