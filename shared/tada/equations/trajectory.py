"""TADA's optimisation trajectory distillation: subspaces, gradient statistics, their matching."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.laplace import KroneckerPosterior


class Moments(NamedTuple):
    """The mean and variance of gradients' coordinates in a subspace."""

    mean: Tensor
    variance: Tensor


def moments(coordinates: Tensor, weights: Tensor) -> Moments:
    """Weighted mean and unbiased variance (Eq. 3 and 4), for each column of ``weights``.

    Args:
        coordinates: ``(samples, rank)``.
        weights: ``(samples, groups)``. A group with less than two samples has a variance of 0.
    """
    normalised = (weights / weights.sum(0).clamp(min=1e-12)).T
    mean = normalised @ coordinates
    spread = normalised @ (coordinates * coordinates) - mean * mean
    return Moments(mean, spread * _unbiasing(normalised))


def _unbiasing(normalised: Tensor) -> Tensor:
    """``n / (n - 1)`` for equal weights, and 0 for a single sample."""
    rest = 1 - normalised.square().sum(1, keepdim=True)
    return F.threshold(rest, 1e-4, torch.inf).reciprocal()


def mixture(classes: Moments, prior: Tensor) -> Moments:
    """The moments of a population with this prior over the classes."""
    mean = prior[None] @ classes.mean
    return Moments(mean, prior[None] @ (classes.variance + (classes.mean - mean).square()))


def principal_subspace(gradients: Tensor, *, energy: float, max_rank: int) -> tuple[Tensor, Tensor]:
    """The fewest leading singular vectors that hold ``energy`` of the gradients (Eq. 5 and 6).

    Args:
        gradients: ``(samples, length)``, not centred.

    Returns:
        The basis ``(rank, length)``, and the fraction of the energy that each vector holds.
    """
    energies, mixes = torch.linalg.eigh((gradients @ gradients.T).cpu())
    energies, mixes = energies.flip(0).clamp(min=0).to(gradients), mixes.flip(1).to(gradients)
    fractions = energies / energies.sum().clamp(min=1e-30)
    needed = (fractions.cumsum(0) - fractions < energy) & (fractions > 1e-6)
    rank = min(int(needed.sum()), max_rank)
    return (mixes[:, :rank] / energies[:rank].sqrt()).T @ gradients, fractions[:rank]


def discrepancy(reference: Moments, observed: Moments) -> Tensor:
    """``(groups,)``: the squared distance between means plus that between variances (Eq. 8).

    Each is divided by the size of what it compares, without gradient, so that one weight serves
    every backbone and every rank.
    """
    wanted, found = torch.stack(reference), torch.stack(observed)
    with torch.no_grad():
        sizes = wanted.square() + found.square()
        sizes[0] += reference.variance + observed.variance
        sizes = _fixed(sizes.sum(2, keepdim=True))
    return ((found - wanted).square() / sizes).sum((0, 2))


def _fixed(size: Tensor) -> Tensor:
    return size.detach().clamp(min=1e-12)


def source_loss(posterior: KroneckerPosterior, weight: Tensor, bias: Tensor) -> Tensor:
    """What a change in the source's head adds to the source's loss (Eq. 8), to second order.

    The head is at a minimum of that loss, whose Hessian is the posterior's ``G (x) A``. So this is
    ``d' (G (x) A) d / 2`` for the change ``d``, and needs no image. It is divided by the trace of
    ``G``, which leaves half a mean squared change in the logits of the source's images.

    Args:
        weight: ``(classes, width)``, the change in the weight.
        bias: ``(classes,)``, that in the bias.
    """
    weight, bias = posterior.class_basis.T @ weight, posterior.class_basis.T @ bias
    inside = (weight @ posterior.feature_basis).square()
    outside = weight.square().sum(1) - inside.sum(1)
    squares = inside @ posterior.feature_values + outside * posterior.rest + bias.square()
    return posterior.class_values @ squares / (2 * _fixed(posterior.class_values.sum()))


def rectified(gradient: Tensor, basis: Tensor, strength: float) -> Tensor:
    """Historical self-distillation (Eq. 11), with ``strength`` for the paper's ``1 / kappa``."""
    return gradient + strength * (basis @ gradient) @ basis
