"""The papers' pseudo-labels: a target and a weight for every training image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.adaptation.pool import hard
from tada.adaptation.site import Site
from tada.adaptation.weights import EXCLUDED, Weights
from tada.equations import laplace, ucda
from tada.recipe import PseudoLabels, Recipe


@dataclass(frozen=True)
class Targets:
    """What the student is taught.

    Attributes:
        probabilities: ``(samples, classes)``, one-hot for a labelled image.
        certainty: The Laplace weight of each image.
        trust: The weight of each pseudo-label; 0 where the two-model filter refuses it.
        possible: ``(classes,)``, the classes that take part.
    """

    probabilities: Tensor
    certainty: Tensor
    trust: Tensor
    possible: Tensor


def pseudo_labels(
    site: Site, weights: Weights, possible: Tensor, recipe: Recipe, round: int
) -> Targets:
    """The model's own answers, or SHOT's clusters, weighted and filtered as in UCDA."""
    pool, adapted, settings = site.pool, site.adapted(weights), recipe.pseudo_labels
    allowed = pool.allowed & possible
    logits = site.head.logits(weights, adapted, allowed)
    targets = hard(logits)
    if settings.teacher == "centroids":
        targets = _nearest_centroid(adapted, logits.softmax(1), allowed)
    targets = torch.where(pool.labelled[:, None], pool.labels, targets * allowed)
    certainty = laplace_certainty(site, weights, adapted, logits, recipe)
    trust = targets.amax(1) * passes_filter(site, logits, targets, settings, round) * certainty
    return Targets(targets, certainty, trust, allowed.any(0))


def laplace_certainty(
    site: Site, weights: Weights, adapted: Tensor, logits: Tensor, recipe: Recipe
) -> Tensor:
    """UCDA's weights. The source's posterior has no rows for new classes, so it is refitted."""
    settings, posterior = recipe.pseudo_labels, site.source.posterior
    if not settings.laplace:
        return torch.ones_like(logits[:, 0])
    if posterior is None or site.roles.new.any():
        posterior = site.pool.geometry.posterior(logits, weights["class/weight"])
    generator = torch.Generator().manual_seed(recipe.seed)
    noise = torch.randn(settings.draws, logits.shape[1], generator=generator).to(logits)
    means = (
        laplace.predictive_mean(posterior, *chunk, noise, temperature=settings.temperature)
        for chunk in zip(logits.split(4096), adapted.split(4096), strict=True)
    )
    return torch.cat([laplace.certainty(mean) for mean in means])


def passes_filter(
    site: Site, logits: Tensor, targets: Tensor, settings: PseudoLabels, round: int
) -> Tensor:
    """UCDA's two-model filter. The frozen model counts in the first rounds, on classes it knows."""
    chosen, source = hard(targets), site.source.source_logits(site.pool.features).softmax(1)
    adapted = (logits.softmax(1) * chosen).sum(1)
    frozen = (source * (chosen @ site.roles.kinship)).sum(1)
    silent = ~(chosen.bool() & site.roles.inherited).any(1) | (round > settings.filter_rounds)
    return ucda.agreed(torch.where(silent, 1, frozen), adapted, settings.threshold)


def _nearest_centroid(features: Tensor, probabilities: Tensor, allowed: Tensor) -> Tensor:
    """SHOT's pseudo-labels: two steps of k-means by cosine, from the model's soft assignment."""
    unit = F.normalize(features)
    for _ in range(2):
        similarity = unit @ F.normalize(probabilities.T @ unit).T
        probabilities = hard(similarity.masked_fill(~allowed, EXCLUDED))
    return probabilities
