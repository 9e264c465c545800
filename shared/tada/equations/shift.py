"""What differs at a site: an offset and a scale of its own, and its class mix.

An offset and another class mix both move the site's mean. Only an offset can move it out of the
span of the class means, so that part says how much of the move is an offset.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tada.equations import trajectory

EM_STEPS = 15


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


def class_mix(logits: Tensor, start: Tensor, evenness: float) -> Tensor:
    """One step of EM for the class mix (Saerens et al., 2002), drawn towards an even one.

    Args:
        logits: Of a model that takes all classes as equally likely.
        start: The mix so far; 0 for a class that is ruled out.
    """
    even = (start > 0) / (start > 0).sum()
    return torch.lerp((logits + start.log()).softmax(1).mean(0), even, evenness)


def guessed_moments(logits: Tensor) -> trajectory.Moments:
    """Each class's moments at an unknown source: as if these logits were all right."""
    pattern = torch.eye(logits.shape[1]).to(logits) - 1 / logits.shape[1]
    gap = logits.amax(1).mean() / pattern[0, 0]
    rest = (logits - gap * pattern[logits.argmax(1)]).square().mean()
    return trajectory.Moments(gap * pattern, rest.expand_as(pattern))


class Alignment(NamedTuple):
    """``scale * (logits - offset)`` are the logits that the source's images would have."""

    scale: Tensor
    offset: Tensor
    mix: Tensor


def align(
    logits: Tensor,
    source: trajectory.Moments,
    mix: Tensor,
    *,
    novelty: float,
    evenness: float | None,
) -> Alignment:
    """Match the mean and variance of a site's logits to the source's in the site's class mix.

    This is TADA's cross-domain term (Eq. 8) solved for an offset and a scale. The gradient of a
    class's logit in its row of the head is the feature vector, and in the subspace of the head's
    own rows its coordinates are the logits.

    Args:
        source: Each class's moments.
        mix: The class mix to start from. With an ``evenness`` of None it is known.
        novelty: From 0 to 1, the part of the mismatch that is put down to the laboratory.
    """
    observed = trajectory.moments(logits, torch.ones_like(logits[:, :1]))
    for _ in range(1 if evenness is None else EM_STEPS):
        expected = trajectory.mixture(source, mix)
        ratio = expected.variance.sum() / observed.variance.sum().clamp(min=1e-6)
        scale = ratio.clamp(1 / 9, 9) ** (novelty / 2)
        offset = novelty * (observed.mean - expected.mean / scale)[0]
        if evenness is not None:
            mix = class_mix(scale * (logits - offset), mix, evenness)
    return Alignment(scale, offset, mix)
