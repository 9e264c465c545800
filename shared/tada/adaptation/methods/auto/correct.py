"""Step 2: a Bayesian regression on the labels, with the aligned head as its prior mean."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.methods.auto.align import Aligned
from tada.adaptation.methods.auto.evidence import Evidence
from tada.adaptation.pool import hard
from tada.adaptation.weights import EXCLUDED
from tada.equations.class_mix import mix_by_em
from tada.equations.linear import Linear
from tada.equations.ridge import Posterior

BACKGROUND_IMAGES = 1024

INTERCEPT, LEAST_PRIOR = 3.0, 0.1
"""Of the prior: the intercept's deviation over the weights', and the variance with no shift."""

SOURCE_WEIGHTS = (0.3, 1.0, 2.0)
"""The labels choose among these multiples of the source head's usual weight."""


def correct(known: Evidence, aligned: Aligned) -> tuple[Linear, Tensor]:
    """The head after the labels, and the class mix. A borrowed mean counts as a class's labels."""
    if not known.labelled.any():
        return aligned.head, aligned.mix
    options, prior, possible = known.options, aligned.head, known.possible
    targets, weights = _examples(known, prior)
    rows, geometry = weights > 0, known.pool.geometry
    means = known.examples @ geometry.root + geometry.mean
    scale = F.pad(weights[rows], (0, len(means)), value=_labels_per_class(known)).sqrt()[:, None]
    design = torch.cat([known.ridge.whitened[rows], known.examples])
    targets = torch.cat([targets[rows], known.borrowed.diag()[known.borrowed].float()])
    targets = scale * (targets - possible / possible.sum())
    expected = scale * torch.cat([prior.logits[rows], F.linear(means, prior.weight, prior.bias)])

    variance = 1 if known.has_new_class else min(known.novelty + LEAST_PRIOR, 1)
    posterior = Posterior(
        scale * F.pad(design, (0, 1), value=INTERCEPT), options.label_noise / variance
    )
    usual = aligned.slope * (1 - options.source_decay * known.novelty)
    candidates = usual * targets.new_tensor(SOURCE_WEIGHTS)
    misfits = torch.stack([posterior.misfit(targets - w * expected) for w in candidates])
    # The marginal likelihood, where the size of the noise is unknown.
    likelihoods = -len(targets) * (possible.sum() - 1) / 2 * misfits.clamp(min=1e-12).log()
    source_weight = likelihoods.softmax(0) @ candidates

    residuals = targets - source_weight * expected
    solution = posterior.gains.T @ residuals
    head = known.head(solution[:-1], INTERCEPT * solution[-1])
    head.logits[rows] = (posterior.held_out(solution, residuals) / scale)[: int(rows.sum())]
    head = head.plus(prior, source_weight)
    spread = head.logits[:, possible].var(0, correction=0).mean().sqrt().clamp(min=1e-3)
    head = head.mapped((options.logit_spread / spread * possible).diag())
    if known.has_new_class:
        return head, mix_by_em(head.logits, possible, options.evenness)
    return head, aligned.mix


def _examples(known: Evidence, prior: Linear) -> tuple[Tensor, Tensor]:
    """Each image's target and weight.

    Beside the labels, the images least like them stand in for the untaught classes, with the
    source's answers. Otherwise the labelled classes would spread over all images.
    """
    pool = known.pool
    guesses = known.beliefs(prior.logits.masked_fill(~known.site.roles.inherited, EXCLUDED))
    background = known.background.clone()
    for guessed in (hard(guesses) > 0).T:  # Also for a class that is like a labelled one.
        if (rows := guessed & ~pool.labelled).any():
            background |= rows & (known.typical <= known.typical[rows].quantile(0.25))
    weights = background * (guesses @ known.untaught.float())
    weights *= (weights > 0).cumsum(0) <= BACKGROUND_IMAGES
    presence = 1 if known.contested else float(torch.tensor(known.anchor_odds).sigmoid())
    total = presence * _labels_per_class(known)
    targets = F.normalize(guesses * known.untaught, p=1)
    weights *= (targets @ (total / (weights @ targets).clamp(min=1e-6))).clamp(max=1)
    return pool.labels.where(pool.labelled[:, None], targets), pool.label_balance + weights


def _labels_per_class(known: Evidence) -> float:
    counts = known.pool.labels.sum(0)[known.pool.labelled_classes]
    return float(counts.mean()) if len(counts) else known.options.label_weight
