"""A site's class mix, from the logits of its unlabelled images."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.trajectory import Moments

EM_STEPS = 15

QUANTILES = 256

SHAPE_IMAGES, SHAPE_WEIGHT = 100, 0.6
"""Logits are not quite Gaussian, so at most so many images, of this weight, speak for a shape."""

EVENNESS = 1.5
"""The concentration of the Dirichlet prior on the mix."""

SEPARATIONS = (0.2, 0.35, 0.5, 0.65, 0.8, 0.9)
"""The parts of a logit's variance that its class may explain at the site."""


def offset_variance(shift: float) -> float:
    """The prior variance of a logit's offset, in squared gaps between its class and the others.

    Args:
        shift: The mean square per feature by which the images differ, beyond any class mix.
    """
    return 2 * shift + 0.015


def likely_mix(logits: Tensor, source: Moments, variance: float, novelty: float) -> Tensor:
    """The posterior mean of the class mix, when the logits have an unknown offset and scale.

    Each class's logit is a mixture of two Gaussians: for its own images, and for the others. Their
    weights show in the logit's shape, whatever the offset. They also show in its mean, as far as
    the offset is known. So a site that is like the source gets its mix from the mean, one whose
    classes stand apart from the shape, and any other keeps close to an even mix.

    Example:
        >>> source = Moments(torch.tensor([[3.0, -3], [-3, 3]]), torch.ones(2, 2))
        >>> noise = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))
        >>> logits = source.mean[[0] * 160 + [1] * 40] + (noise + 5) * torch.tensor([1, -1])
        >>> likely_mix(logits, source, variance=10, novelty=1).round(decimals=1)
        tensor([0.8000, 0.2000])

    Args:
        logits: ``(images, classes)``.
        source: ``(classes, classes)``, each class's moments of the logits at the source.
        variance: The :func:`offset_variance`.
        novelty: From 0 to 1, how far the gaps between classes may differ from the source's.
    """
    count, classes = logits.shape
    if classes == 1:
        return logits.new_ones(1)
    own, others = _own_and_others(source)
    odds = torch.linspace(-3, 3, 19).to(logits) - math.log(classes - 1)
    part, separation = odds.sigmoid()[:, None, None], logits.new_tensor(SEPARATIONS)[:, None]
    gap = (separation / (part * (1 - part))).sqrt()  # In the logit's standard deviations.
    within = (1 - separation) / others.variance.lerp(own.variance, part)

    mean, deviation = logits.mean(0), logits.std(0, correction=0).clamp(min=1e-6)
    levels = (torch.arange(points := min(count, QUANTILES)).to(logits) + 0.5) / points
    values = ((logits.sort(0).values[(count * levels).long()] - mean) / deviation)[:, None, None]
    shape = torch.logaddexp(
        part.log() + _log_density(values - (1 - part) * gap, within * own.variance),
        (-part).log1p() + _log_density(values + part * gap, within * others.variance),
    ).mean(0)

    source_gap = own.mean - others.mean
    scale = gap * deviation / source_gap
    offset = (mean - scale * (others.mean + part * source_gap)) / source_gap
    posterior = (
        SHAPE_WEIGHT * min(count, SHAPE_IMAGES) * shape
        + EVENNESS * (part.log() + (classes - 1) * (-part).log1p())
        - offset.square() / variance / 2
        - scale.log().square() / (0.04 + novelty)
    )
    weights = posterior.flatten(0, 1).softmax(0).view_as(posterior)
    return F.normalize((weights * part).sum((0, 1)), p=1, dim=0)


def mix_by_em(logits: Tensor, possible: Tensor, evenness: float) -> Tensor:
    """The class mix by EM (Saerens et al., 2002), drawn towards an even one at each step.

    Args:
        logits: With no offset, of a model that takes all classes as equally likely.
    """
    mix = even = possible / possible.sum()
    for _ in range(EM_STEPS):
        mix = (logits + mix.log()).softmax(1).mean(0).lerp(even, evenness)
    return mix


def _own_and_others(source: Moments) -> tuple[Moments, Moments]:
    """Each logit's moments in its own class, which lies above, and in an even mix of the others."""
    weights = (1 - torch.eye(len(source.mean)).to(source.mean)) / (len(source.mean) - 1)
    mean = (weights * source.mean).sum(0)
    variance = (weights * (source.variance + (source.mean - mean).square())).sum(0) + 1e-6
    own = source.mean.diag().maximum(mean + 0.1 * variance.sqrt())
    return Moments(own, source.variance.diag() + 1e-6), Moments(mean, variance)


def _log_density(distance: Tensor, variance: Tensor) -> Tensor:
    """Of a Gaussian, up to a constant."""
    return -(distance.square() / variance + variance.log()) / 2
