"""The guard: how far a site's model is adapted, by the site's own evidence.

The site keeps a blend of the self-trained model and the cautious one. Held-out labels can overrule
that blend in favour of a simpler model.
"""

import torch
from torch import Tensor

from tada.adaptation import candidates
from tada.adaptation.network import Weights, classify
from tada.adaptation.pool import hard
from tada.adaptation.roles import EXCLUDED
from tada.adaptation.share import self_trained_share
from tada.adaptation.site_model import Decision
from tada.adaptation.trainer import Trainer

CLEAR_LEAD = 2.5
"""The standard errors by which a simpler model must lead on held-out labels."""

LEAST_LABELS = 6
REHEARSED_ROUNDS = 2


def judge(
    trainer: Trainer, initial: Weights, shared: Weights, trained: Weights
) -> tuple[Weights, Decision]:
    """Choose between the models from ``initial``, the source's, to the self-trained one."""
    roles, pool = trainer.roles, trainer.pool
    unaided = pool.thinly_labelled and not roles.labelled(shared).any()
    if unaided and roles.taught(trained).any() and not roles.seeded(trained):
        reason = "A label or two for each new class, and none from other sites, can check nothing."
        return candidates.probe(trainer, initial), Decision("probe", reason)
    cautious = candidates.cautious(trainer, initial, trained)
    share, reason = self_trained_share(trainer, cautious, trained)
    models = _models(trainer, initial, cautious, trained, share)
    for name in ("adapted", "labels-only"):
        models[name] = candidates.with_class_mix(trainer, models[name])
    if not roles.labelled(trained).any():
        del models["labels-only"], models["probe"]
    if not share:
        del models["adapted"]
    chosen = next(iter(models))
    if pool.labelled.sum() < LEAST_LABELS or (pool.labels.sum(0) > 1).sum() < 2:
        reason += (
            f" Checking this needs {LEAST_LABELS} labels at the site, of at least two classes."
        )
        return models[chosen], Decision(chosen, reason)

    held_out, truth = _rehearse(trainer, initial, trained, share), pool.labels[pool.labelled]
    if (trainer.possible(trained) & ~pool.labelled_classes).any():
        del models["probe"]  # It knows only the labelled classes, and labels cannot show the cost.
    if (pool.labelled_classes & roles.new).any():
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


def _models(
    trainer: Trainer, initial: Weights, cautious: Weights, trained: Weights, share: float
) -> dict[str, Weights]:
    """The candidates by name, the most adapted first."""
    return {
        "adapted": candidates.blend(cautious, trained, share),
        "labels-only": cautious,
        "probe": candidates.probe(trainer, initial),
        "source-only": initial,
    }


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
        for name, model in _models(blind, start, cautious, weights, share).items():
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
