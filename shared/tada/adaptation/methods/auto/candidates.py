"""The models that a site can choose between, as weights."""

import torch

from tada.adaptation.methods.auto.cautious import with_head
from tada.adaptation.methods.auto.trainer import SEED_ROUND, Trainer
from tada.adaptation.weights import Weights
from tada.equations.shift import class_shares

NETWORK = ("class/weight", "class/bias", "adapter/", "backbone/")

SHARES_SHARPNESS = 1.5
SHARES_SAY = 0.18
"""How far the estimated class mix moves a head fitted to labels, in its logits' spread."""

SOURCE_SHARE, THIN_SOURCE_SHARE = 0.25, 0.5
"""How much of the source's head stays in one fitted to labels of the source's own classes; and to
only a label or two of each."""


def self_trained(trainer: Trainer, weights: Weights, done: int) -> Weights:
    """The site's model after ``done`` shared rounds, the rest alone, and a last one of its own.

    Labels that the site kept to itself enter here.
    """
    rounds = max(trainer.recipe.rounds, SEED_ROUND + 1)
    if (trainer.pool.labelled_classes & ~trainer.roles.labelled(weights)).any():
        tested = bool(weights["anchors"] != 0)
        weights, done = trainer.introduce(weights).weights, SEED_ROUND if tested else 1
    for round in range(done + 1, rounds + 1):
        weights = trainer.step(weights, round).weights
    return trainer.self_train(weights, rounds + 1).weights | {"cohesion": weights["cohesion"]}


def cautious(trainer: Trainer, initial: Weights, trained: Weights) -> Weights:
    """The source's network, with the head that the sites' labels gave before any self-training."""
    known = {name: trained[name] for name in ("class/labelled", "anchors")}
    head = trained["class/cautious_weight"], trained["class/cautious_bias"]
    weights = with_head(initial | known, *head)
    if trainer.roles.taught(trained).any():
        return trainer.relearn(weights)
    share = THIN_SOURCE_SHARE if trainer.pool.thinly_labelled else SOURCE_SHARE
    return blend(weights, initial, share)


def with_class_mix(trainer: Trainer, weights: Weights) -> Weights:
    """Lean a head that labels taught towards the classes that the site has most images of.

    It was fitted as if all were equally common. Few labels leave the logits' scale arbitrary, so
    they are measured by their spread.
    """
    roles = trainer.roles
    if not roles.labelled(weights).any() or roles.seeded(weights) or trainer.pool.thinly_labelled:
        return weights
    logits, possible = trainer.logits(weights), trainer.possible(weights)
    spread = logits[:, possible].std(0, correction=0).mean().clamp(min=1e-6)
    shares = class_shares(SHARES_SHARPNESS * logits / spread)
    lean = SHARES_SAY * trainer.pool.breadth * spread * shares.log()
    return weights | {"class/bias": weights["class/bias"] + lean}


def blend(one: Weights, other: Weights, share: float) -> Weights:
    """``one``, with each weight of its network moved ``share`` of the way to that of ``other``."""
    return one | {
        k: torch.lerp(v, other[k], share) for k, v in one.items() if k.startswith(NETWORK)
    }
