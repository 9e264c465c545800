"""The Kronecker-factored Laplace posterior over a linear head (UCDA, Eq. 4 to 6)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tada.equations.products import linear

_ROWS_AT_ONCE, _DRAWN_AT_ONCE = 512, 2**17
"""So many rows of features, and so many drawn logits, stay in a CPU's cache."""


@dataclass(frozen=True)
class KroneckerPosterior:
    """A Gaussian over a head's weight, with precision ``G (x) A + prior_precision``.

    ``G`` is the summed Hessian of the loss in the logits, which is also the bias's Hessian, and
    ``A`` is the features' second moment. Both are kept as eigenvectors and eigenvalues. ``A`` may
    be cut to a low rank; every direction outside its basis then has the eigenvalue ``rest``.

    Attributes:
        class_basis: ``(classes, classes)``, an eigenvector in each column.
        feature_basis: ``(width, rank)``, likewise.
    """

    class_basis: Tensor
    class_values: Tensor
    feature_basis: Tensor
    feature_values: Tensor
    rest: Tensor
    prior_precision: Tensor

    def variances(self, features: Tensor) -> Tensor:
        """``(samples, classes)``: the variance of the logits along each class eigenvector."""
        values = torch.cat([self.feature_values, self.rest.reshape(1), features.new_ones(1)])
        along = (values.outer(self.class_values) + self.prior_precision).reciprocal()
        parts = []
        for some in features.split(_ROWS_AT_ONCE):
            inside = linear(some, self.feature_basis.T).square()
            outside = (some.square().sum(1) - inside.sum(1)).clamp(min=0)
            parts.append(inside @ along[:-2] + outside.outer(along[-2]) + along[-1])
        return torch.cat(parts)


def low_rank(factor: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """A factor's leading eigenvectors and eigenvalues, and the mean of its other eigenvalues."""
    values, basis = torch.linalg.eigh(factor.cpu())
    values, basis = values.flip(0).clamp(min=0).to(factor), basis.flip(1).to(factor)
    return basis[:, :rank], values[:rank], values[rank:].sum() / max(len(values) - rank, 1)


def feature_factor(features: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`low_rank` of the features' second moment, by subspace iteration."""
    count, width = features.shape
    start = torch.randn(width, min(2 * rank, width), generator=torch.Generator().manual_seed(0))
    span = start.to(features)
    for _ in range(4):
        span = torch.linalg.qr((features.T @ (features @ span)).cpu()).Q.to(features)
    projected = features @ span
    basis, values, _ = low_rank(projected.T @ projected / count, rank)
    rest = (features.square().sum() / count - values.sum()).clamp(min=0)
    return span @ basis, values, rest / max(width - len(values), 1)


def from_factors(
    class_factor: Tensor, features: tuple[Tensor, Tensor, Tensor], prior_precision: Tensor
) -> KroneckerPosterior:
    """The posterior with this class factor, and the feature factor from :func:`low_rank`."""
    basis, values, _ = low_rank(class_factor, len(class_factor))
    return KroneckerPosterior(basis, values, *features, prior_precision)


def class_factor(logits: Tensor) -> Tensor:
    """The Hessian of the summed cross-entropy in the logits: the sum of ``diag(p) - p p'``."""
    probabilities = logits.softmax(1)
    return probabilities.sum(0).diag() - probabilities.T @ probabilities


def predictive_mean(
    posterior: KroneckerPosterior,
    logits: Tensor,
    features: Tensor,
    noise: Tensor,
    *,
    temperature: float,
) -> Tensor:
    """The Monte Carlo predictive mean at a temperature (Eq. 6).

    Draws logits instead of weights, which has the same distribution for a linear head. Every
    sample uses the same ``noise``, so that none depends on the others in its batch.

    Args:
        noise: ``(draws, classes)``, standard normal.
    """
    spreads = posterior.variances(features).sqrt().T / temperature
    directions = noise[:, None] * posterior.class_basis
    size = max(64, _DRAWN_AT_ONCE // noise.numel() if logits.is_cpu else len(logits))
    parts = zip(
        spreads.split(size, 1), (logits.T / temperature).contiguous().split(size, 1), strict=True
    )
    # (draws, classes, samples): softmax is vectorised over the samples, as classes are too few.
    means = [(directions @ spread).add_(centre).softmax(1).mean(0) for spread, centre in parts]
    return torch.cat(means, 1).T


def probit(logits: Tensor, variances: Tensor) -> Tensor:
    """The logits whose softmax is near the predictive mean, in closed form (MacKay, 1992)."""
    return logits / (1 + torch.pi / 8 * variances).sqrt()


def certainty(predictive: Tensor) -> Tensor:
    """A sample's weight ``exp(-entropy)`` of its predictive mean (the text after Eq. 6)."""
    return (-torch.special.entr(predictive).sum(1)).exp()
