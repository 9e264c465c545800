"""A linear head in closed form: weighted least squares with a penalty in a given metric."""

import torch
from torch import Tensor

LOGIT_GAP = 10.0
"""Least squares aims a class's logit this far above the others'."""


def ridge(
    features: Tensor, targets: Tensor, weights: Tensor, penalty: Tensor
) -> tuple[Tensor, Tensor]:
    """The ``W, b`` that minimise ``sum(weights * |x W' + b - targets|^2) + tr(W penalty W')``.

    The bias is drawn to the value that changes nothing at the features' weighted mean, as
    strongly as one sample would draw it.

    Args:
        targets: ``(samples, classes)``.
        penalty: ``(width, width)``, positive definite.
    """
    centre = weights @ features / weights.sum().clamp(min=1e-12)
    root = weights.sqrt()[:, None]
    scaled = root * (features - centre)
    factor = torch.linalg.cholesky(torch.addmm(penalty, scaled.T, scaled))
    weight = torch.cholesky_solve(scaled.T @ (root * targets), factor).T
    return weight, weights @ targets / (weights.sum() + 1) - weight @ centre


def class_balance(targets: Tensor, power: float = 1.0) -> Tensor:
    """Sample weights, of mean 1, that fall with the size of the sample's class to ``power``."""
    weights = targets @ targets.sum(0).clamp(min=1) ** -power
    return weights / weights.mean().clamp(min=1e-12)
