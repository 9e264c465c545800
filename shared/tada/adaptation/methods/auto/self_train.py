"""Step 3: self-training, which looks for each class's cluster among the site's images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.methods.auto.evidence import Evidence
from tada.adaptation.pool import hard
from tada.equations import laplace
from tada.equations.linear import Linear
from tada.equations.neighbours import cohesion, smooth
from tada.recipe import PseudoLabels

STEPS = 8
"""Of self-training, and of spreading over the graph in each."""

OTHER_SITES = 2.0
"""The weight of the shared means in the regression, where one site's images have 1."""


class Clusters(NamedTuple):
    """Attributes:
    head: Gives about 1 to an image of a class's cluster, and 0 to others.
    beliefs: ``(images, classes)``, the pseudo-labels.
    """

    head: Linear
    beliefs: Tensor


def self_train(known: Evidence, start: Linear, mix: Tensor, settings: PseudoLabels) -> Clusters:
    """An image's own pseudo-label is held out of its score, so an error cannot confirm itself."""
    pool, options, regression = known.pool, known.options, known.regression
    prior = start.logits * (options.guess_weight if known.contested else 1)
    beliefs = known.beliefs(start.logits + mix.clamp(min=1e-6).log())
    worth = torch.where(pool.labelled, options.label_weight, 1)[:, None]
    elsewhere, means = known.elsewhere, regression.denoised(known.ridge.whiten(known.means))
    # About their own centre: this site's mean is another if its class mix is.
    centred = means - F.normalize(elsewhere, p=1, dim=0) @ means
    from_others = OTHER_SITES * regression.solve(centred.T * elsewhere)
    # Where the sites are alike, the shared means know better than this site's first beliefs.
    weights = torch.where(pool.labelled[:, None] | (elsewhere == 0), 1, 1 - known.likeness)
    for _ in range(STEPS // 2 if known.contested else STEPS):
        spread = smooth(worth * beliefs, pool.geometry.graph, settings.smoothing, STEPS)
        members = worth * weights * F.normalize(spread.square() * known.allowed, p=1)
        solution = regression.gains.T @ (members - members.mean(0)) + from_others
        scores = regression.held_out(solution, members - members.mean(0))
        gain, floor = _to_unit_gap(scores, members, means @ solution, elsewhere)
        gain = gain * known.possible
        scores = gain * (scores - floor)
        logits = prior + options.sharpness * scores
        beliefs, weights = known.beliefs(logits), torch.ones_like(worth)
        if settings.laplace and not known.contested:  # Certainty would entrench a guess.
            noise = (options.sharpness * (scores - beliefs)).square().mean()
            predictive = laplace.probit(logits, regression.variances(noise))
            weights = laplace.certainty(known.beliefs(predictive))[:, None]
    return Clusters(known.head(solution * gain, -floor * gain)._replace(logits=scores), beliefs)


def cleanness(known: Evidence, clusters: Clusters) -> float:
    """At most 1: how well held-out scores and other patients repeat the clusters, beyond chance.

    The scores are the head's, or where they do better those of this site's images alone.
    A skewed site among sites like it takes its chance from the federation's class mix.
    """
    answers = hard(clusters.beliefs)
    own = answers.mean(0)
    pooled = own.lerp(known.shared.mix(known.possible), known.likeness * known.all_shared)
    chance = min(float(own @ own), float(pooled @ pooled))
    alone = known.regression.held_out(known.regression.gains.T @ (answers - own), answers - own)
    gain, floor = _to_unit_gap(alone, answers, 0 * alone[:1], 0 * own)
    scores = clusters.head.logits, gain * (alone - floor)
    errors = min(float((found - answers).square().sum()) for found in scores)
    explained = 1 - errors / max(len(answers) * (1 - chance), 1)
    return min(explained, float(cohesion(answers, known.pool.strangers, chance)))


def _to_unit_gap(
    scores: Tensor, members: Tensor, of_means: Tensor, elsewhere: Tensor
) -> tuple[Tensor, Tensor]:
    """The gain and floor under which each class's score averages 1 in it, and 0 in the others.

    The scores ``of_means`` stand in for a class that the site has hardly any image of.
    """
    sizes, own = members.sum(0) + elsewhere + 1e-6, members.sum(0) + elsewhere.clamp(max=3) + 1e-6
    levels = (members.T @ scores + elsewhere.clamp(max=3)[:, None] * of_means) / own[:, None]
    floor = (sizes @ levels - sizes * levels.diag()) / (sizes.sum() - sizes).clamp(min=1e-6)
    gap = levels.diag() - floor
    return torch.where(gap > 1e-6, sizes / (sizes + 1) / gap, 0), floor
