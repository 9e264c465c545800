"""The guard: how far a site's model is adapted, by the site's own evidence.

Self-training helps where classes form clusters, and harms where they overlap. So the site keeps a
blend of the self-trained model and the cautious one, by how well its classes cluster. Held-out
labels can then overrule that blend in favour of a simpler model.
"""

import numpy as np
import torch
from torch import Tensor

from tada.adaptation import candidates
from tada.adaptation.pool import hard
from tada.adaptation.roles import EXCLUDED
from tada.adaptation.trainer import Trainer
from tada.model.network import Weights, classify
from tada.package import NO_LIMIT
from tada.site_model import Decision

OVERLAPPING, CLUSTERED = 0.78, 0.86
COHESIONS = (OVERLAPPING, CLUSTERED, 0.91, 0.95)
KNOWN_SHARES = (0.25, 0.6, 0.6, 0.9)
TAUGHT_SHARES = (0, 0.7, 0.7, 0.7)
SEEDED_SHARES = (0, 1, 1, 1)
"""The self-trained model's share at each of these cohesions: where the source knows every class,
where labels teach new ones, and where those compete with unlabelled anchors."""

SHRUNK = 0.3
"""A class has collapsed if self-training leaves it less than this part of its images."""

CLEAR_LEAD = 2.0
"""The standard errors by which a simpler model must lead on held-out labels."""

LEAST_LABELS = 6
REHEARSED_ROUNDS = 2


def judge(
    trainer: Trainer, initial: Weights, shared: Weights, trained: Weights
) -> tuple[Weights, Decision]:
    """Choose between the models from ``initial``, the source's, to the self-trained one."""
    roles = trainer.roles
    unaided = trainer.pool.thinly_labelled and not roles.labelled(shared).any()
    if unaided and roles.taught(trained).any() and not roles.seeded(trained):
        reason = "A label or two for each new class, and none from other sites, can check nothing."
        return candidates.probe(trainer, initial), Decision("probe", reason)
    cautious = candidates.cautious(trainer, initial, trained)
    share, reason = _self_trained_share(trainer, trained, cautious)
    models = {
        "adapted": candidates.with_class_mix(trainer, candidates.blend(cautious, trained, share)),
        "labels-only": candidates.with_class_mix(trainer, cautious),
        "probe": candidates.probe(trainer, initial),
        "source-only": initial,
    }
    if not roles.labelled(trained).any():
        del models["labels-only"], models["probe"]
    if not share:
        del models["adapted"]
    chosen, pool = next(iter(models)), trainer.pool
    if pool.labelled.sum() < LEAST_LABELS or (pool.labels.sum(0) > 1).sum() < 2:
        reason += " The site has too few labels to check that on."
        return models[chosen], Decision(chosen, reason)

    held_out, truth = _rehearse(trainer, initial, trained, share), pool.labels[pool.labelled]
    if (trainer.possible(trained) & ~pool.labelled_classes).any():
        del models["probe"]  # It knows only the labelled classes, and labels cannot show the cost.
    if (pool.labelled_classes & trainer.roles.new).any():
        del models["source-only"]
    right = {name: (hard(held_out[name]) * truth).sum(1) for name in models}
    scores = {name: _macro_f1(hard(held_out[name]), truth) for name in models}
    better = [name for name in models if _leads(right[name], right[chosen])]
    if better:
        best = max(better, key=scores.__getitem__)
        reason = f"On {len(truth)} held-out labels, {best} was clearly better than {chosen}."
        chosen = best
    else:
        reason += f" On {len(truth)} held-out labels, no simpler model was clearly better."
    return models[chosen], Decision(chosen, reason, scores)


def _self_trained_share(trainer: Trainer, trained: Weights, cautious: Weights) -> tuple[float, str]:
    """The self-trained model's share, from signs that need no labels, and the reason in words."""
    pool = trainer.pool
    has_new, seeded = trainer.roles.taught(trained).any(), trainer.roles.seeded(trained)
    cohesion = float(trained["cohesion"])
    was, now = (hard(trainer.logits(weights)) for weights in (cautious, trained))
    # An anchor that gives images up to a new class has not collapsed: that is the aim.
    stayed = ~now[:, trainer.roles.new].any(1, keepdim=True) | trainer.roles.new
    before, after = (was * stayed).sum(0), now.sum(0)
    package = trainer.network.package
    foreign = not pool.geometry.resembles(package)
    believed = not foreign and package.info.unfamiliar_above < NO_LIMIT
    # Seeding is guesswork, so then every class is watched, if the source's head can be believed.
    watched = (pool.labelled_classes & trainer.roles.new) | (seeded and believed)
    if (watched & (before >= 0.1 * len(was)) & (after < SHRUNK * before)).any():
        return 0, "Self-training collapsed: a class lost most of its images."
    if has_new and not seeded and pool.thinly_labelled:
        return 0, "Each class has too few labels to keep self-training on course."
    if foreign and seeded:
        return 1, "The site's images are so unlike the source's that its head needed self-training."
    if foreign and cohesion < OVERLAPPING and not pool.named.any():
        return 0, "The site's images are unlike the source's, and form no clusters to learn from."
    shares = SEEDED_SHARES if seeded else TAUGHT_SHARES if has_new else KNOWN_SHARES
    share = float(np.interp(cohesion, COHESIONS, shares))
    state = "form clusters" if cohesion >= CLUSTERED else "overlap"
    return share, (
        f"The classes {state} (neighbouring images agree at {cohesion:.2f} of 1), "
        f"so self-training has a share of {share:.0%} in the model."
    )


def _rehearse(trainer: Trainer, initial: Weights, trained: Weights, share: float) -> Weights:
    """Each kind of model's logits for each labelled image, when made without that image's label.

    The shared model has seen all the labels, so each kind is made again at the site, on the frozen
    features. Only classes with labels here compete, since only they can be checked.
    """
    pool = trainer.pool
    start = {k: v for k, v in initial.items() if not k.startswith("backbone/")}
    start |= {"anchors": -torch.ones_like(trained["anchors"])}
    orphans = (trainer.possible(trained) & ~pool.labelled_classes).any()
    logits: Weights = {}
    for fold in pool.folds():
        blind = trainer.rehearsal(fold)
        weights = blind.introduce(start).weights
        cautious = candidates.cautious(blind, start, weights)
        for round in range(REHEARSED_ROUNDS if share and not orphans else 0):
            weights = blind.self_train(weights, round + 2).weights
        models = {
            "adapted": candidates.blend(cautious, weights, share),
            "labels-only": cautious,
            "probe": candidates.probe(blind, start),
            "source-only": start,
        }
        for name, model in models.items():
            found = classify(model, pool.geometry.features[fold])
            logits.setdefault(name, torch.zeros_like(pool.labels))[fold] = found
    return {
        k: v[pool.labelled].masked_fill(~pool.labelled_classes, EXCLUDED) for k, v in logits.items()
    }


def _leads(right: Tensor, other: Tensor) -> bool:
    """A sign test on the images where two models differ."""
    lead = right - other
    return bool(lead.sum() > CLEAR_LEAD * lead.abs().sum().sqrt())


def _macro_f1(answers: Tensor, truth: Tensor) -> float:
    f1 = 2 * (answers * truth).sum(0) / (answers + truth).sum(0).clamp(min=1)
    return round(100 * float(f1[truth.any(0)].mean()), 1)
