"""What differs at a site: an offset and a scale of its own.

An offset and another class mix both move the site's mean. Only an offset can move it out of the
span of the class means, so that part says how much of the move is an offset.
"""

import torch
from torch import Tensor

from tada.equations import trajectory

AXES = 6


def unexplained_shift(mean: Tensor, class_means: Tensor, noise: Tensor | None = None) -> float:
    """The mean square per feature of ``mean``'s distance from the nearest mix of the class means.

    Args:
        noise: ``(classes, classes)``, the mean products of the noise in the class means.
    """
    gaps = (class_means - mean).cpu().double()
    noise = gaps.new_zeros(1, 1) if noise is None else noise.cpu()
    products = gaps @ gaps.T / gaps.shape[1] - noise
    even = products.new_full((len(products),), 1 / len(products))
    centring = torch.eye(len(even)) - even
    # A step between classes is taken only as far as the noise lets their difference be seen.
    variances, steps = torch.linalg.eigh(centring @ products @ centring)
    slopes = steps.T @ centring @ products @ even
    doubt = float(noise.diag().mean()) / gaps.shape[1] ** 0.5 + 1e-6
    explained = (slopes.square() / (variances.clamp(min=0) + doubt)).sum()
    return max(float(even @ products @ even - explained), 0)


def widest_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """The leading principal axes ``(width, axes)``, and the variance per feature along each.

    Subspace iteration from a fixed start, so that the order of the rows does not matter.
    """
    centred = features - features.mean(0)
    start = torch.randn(centred.shape[1], AXES, generator=torch.Generator().manual_seed(0))
    axes = start.to(centred)
    for _ in range(AXES):
        axes = torch.linalg.qr(centred.T @ (centred @ axes)).Q
    _, lengths, turn = torch.linalg.svd(centred @ axes, full_matrices=False)
    return axes @ turn.T, lengths.square() / centred.numel()


def guessed_moments(logits: Tensor) -> trajectory.Moments:
    """Each class's moments at an unknown source: as if these logits were all right."""
    pattern = torch.eye(logits.shape[1]).to(logits) - 1 / logits.shape[1]
    gap = logits.amax(1).mean() / pattern[0, 0]
    rest = (logits - gap * pattern[logits.argmax(1)]).square().mean()
    return trajectory.Moments(gap * pattern, rest.expand_as(pattern))


def align(
    logits: Tensor, source: trajectory.Moments, mix: Tensor, novelty: float
) -> tuple[Tensor, Tensor]:
    """The scale and offset under which a site's logits have the source's mean and variance.

    This is TADA's cross-domain term (Eq. 8) solved for ``scale * (logits - offset)``. The gradient
    of a class's logit in its row of the head is the feature vector, and in the subspace of the
    head's own rows its coordinates are the logits.

    Args:
        source: Each class's moments, which are mixed by the site's class ``mix``.
        novelty: From 0 to 1, the part of the mismatch that is put down to the laboratory.
    """
    observed = trajectory.moments(logits, torch.ones_like(logits[:, :1]))
    expected = trajectory.mixture(source, mix)
    ratio = expected.variance.sum() / observed.variance.sum().clamp(min=1e-6)
    scale = ratio.clamp(1 / 9, 9) ** (novelty / 2)
    return scale, novelty * (observed.mean - expected.mean / scale)[0]
