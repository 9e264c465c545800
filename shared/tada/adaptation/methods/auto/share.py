"""The self-trained model's share in a site's model, from signs that need no labels.

Self-training helps where classes form clusters, and harms where they overlap. Even among clusters
it can hand a rare class to a common one.
"""

import numpy as np
import torch

from tada.adaptation.methods.auto.trainer import Trainer
from tada.adaptation.pool import hard
from tada.adaptation.weights import Weights

OVERLAPPING = 0.78
COHESIONS = (0.6, 0.7, OVERLAPPING, 0.86, 0.91, 0.95)
KNOWN = (0, 0.1, 0.2, 0.4, 0.5, 0.9)
FOREIGN = (0, 0, 0, 0, 0.2, 0.9)
TAUGHT = (0, 0, 0, 0.7, 0.7, 0.7)
SEEDED = (0.1, 0.1, 0.1, 1, 1, 1)
"""The most that the share can be at each of these cohesions: where the source knows every class;
the same but far from the source's images; where labels teach new classes; and where
those compete with unlabelled anchors."""

SURE, KEPT = 2.0, 0.8
"""Each class must keep this part of the images in which it leads by so many logits."""

RETREATS = 8


def self_trained_share(trainer: Trainer, cautious: Weights, trained: Weights) -> tuple[float, str]:
    """The share of ``trained`` in its blend with ``cautious``, and the reason in words."""
    pool, roles, cohesion = trainer.pool, trainer.roles, float(trained["cohesion"])
    foreign = pool.geometry.resembles(trainer.network.package) is False
    seeded, taught = roles.seeded(trained), bool(roles.taught(trained).any())
    sign = f"Similar images get the same class with a cohesion of {cohesion:.2f} (at most 1)"
    if seeded and foreign:
        most, sign = 1.0, "These images are unlike the source's"
    elif seeded:
        most = float(np.interp(cohesion, COHESIONS, SEEDED))
    elif taught and pool.thinly_labelled:
        return 0, "Each class has too few labels to learn safely from unlabelled images."
    else:
        shares = TAUGHT if taught else FOREIGN if foreign else KNOWN
        most = float(np.interp(cohesion, COHESIONS, shares)) * pool.breadth
    share = _without_collapse(trainer, cautious, trained, most)
    if share < most:
        sign = "A class began to lose images that were clearly its own"
    return share, f"{sign}, so the model keeps {share:.0%} of what unlabelled images taught it."


def _without_collapse(trainer: Trainer, cautious: Weights, trained: Weights, most: float) -> float:
    """The largest share up to ``most`` at which every class keeps the images it was sure of."""
    before, after, new = trainer.logits(cautious), trainer.logits(trained), trainer.roles.new
    best = before.topk(2).values
    sure = hard(before) * (best[:, :1] - best[:, 1:] > SURE)
    if trainer.roles.seeded(trained):
        # Anchors are meant to give images up to new classes. Among themselves, they are only as
        # sure as the source's head can be believed.
        believed = bool(trainer.pool.geometry.resembles(trainer.network.package))
        sure *= new | (believed & ~new[after.argmax(1), None])
    for share in np.linspace(most, 0, RETREATS, endpoint=False).tolist():
        kept = (sure * hard(torch.lerp(before, after, share))).sum(0)
        if (kept + 0.5 >= KEPT * sure.sum(0)).all():
            return share
    return 0
