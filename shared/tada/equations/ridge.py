"""A linear head in closed form: weighted least squares with a penalty in a given metric."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from tada.equations.products import linear

LOGIT_GAP = 10.0
"""Least squares aims a class's logit this far above the others'."""


class Ridge:
    """Fits many heads to the same features, which it keeps centred and ``whitened`` by the metric.

    Args:
        root: ``(width, width)``, the metric's upper Cholesky factor: ``root' root``.
        centre: The features' mean, unless given.
    """

    def __init__(self, features: Tensor, root: Tensor, centre: Tensor | None = None) -> None:
        self._centre, self._root = features.mean(0) if centre is None else centre, root
        self.whitened = whiten(features - self._centre, root)

    def fit(
        self, targets: Tensor, weights: Tensor, penalty: float, *, freedom: float = 3.0
    ) -> tuple[Tensor, Tensor]:
        """The ``W, b`` that minimise ``sum(weights * |x W' + b - targets|^2)`` and a penalty.

        The penalty is on the squares of ``root W'``, and of the output at the centre over
        ``freedom``; with a freedom of 0 that output is 0. The system solved has the size of the
        samples or of the features, whichever is cheaper.
        """
        rows = weights.nonzero()[:, 0]
        scale = weights[rows, None].sqrt()
        design = scale * F.pad(self.whitened[rows], (0, 1), value=freedom)
        targets = scale * targets[rows]
        if len(self.whitened) <= 2 * design.shape[1]:
            kernel = scale * (self._kernel[rows][:, rows] + freedom**2) * scale.T
            solution = design.T @ _solve(kernel, targets, penalty)
        elif len(rows) <= design.shape[1]:
            solution = design.T @ _solve(design @ design.T, targets, penalty)
        else:
            solution = _solve(design.T @ design, design.T @ targets, penalty)
        return self.head(solution[:-1], freedom * solution[-1])

    def whiten(self, features: Tensor) -> Tensor:
        return whiten(features - self._centre, self._root)

    def head(self, solution: Tensor, intercept: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and bias that give ``whitened @ solution + intercept`` from the features."""
        weight = torch.linalg.solve_triangular(self._root, solution, upper=True).T
        return weight, intercept - weight @ self._centre

    @cached_property
    def _kernel(self) -> Tensor:
        return self.whitened @ self.whitened.T


class Posterior:
    """Bayesian linear regression on fixed rows, whose Laplace approximation is exact.

    Example:
        >>> posterior = Posterior(torch.eye(3), penalty=1.0)
        >>> posterior.leverage
        tensor([0.5000, 0.5000, 0.5000])

    Args:
        penalty: The variance of the noise over that of the prior.

    Attributes:
        gains: ``design @ inverse(design' design + penalty)``. The fit is ``gains' targets``.
        leverage: ``(rows,)``, how much of its own target each row's fitted value holds.
    """

    def __init__(self, design: Tensor, penalty: float) -> None:
        self.design, self._penalty = design, penalty
        if len(design) <= design.shape[1]:
            self.gains = _solve(linear(design, design), design, penalty)
        else:
            self.gains = _solve(linear(design.T, design.T), design.T, penalty).T
        self.leverage = (self.gains * design).sum(1).clamp(max=1 - 1e-4)

    def solve(self, moments: Tensor) -> Tensor:
        """``inverse(design' design + penalty) @ moments``: the fit to other rows' sums."""
        return (moments - self.gains.T @ (self.design @ moments)) / self._penalty

    def misfit(self, targets: Tensor) -> Tensor:
        """The squared errors of the fit to ``targets``, plus its penalty."""
        return (targets * (targets - self.design @ (self.gains.T @ targets))).sum()

    def denoised(self, rows: Tensor) -> Tensor:
        """Other rows, without the directions in which the design hardly varies."""
        return rows @ self.design.T @ self.gains

    def variances(self, noise: Tensor) -> Tensor:
        """``(rows, 1)``: the predictive variance at each held-out row, given that of the noise."""
        return noise / (1 - self.leverage[:, None])

    def held_out(self, solution: Tensor, targets: Tensor) -> Tensor:
        """Each row's fitted value, had the row been left out of the fit."""
        leverage = self.leverage[:, None]
        return (self.design @ solution - leverage * targets) / (1 - leverage)


def whiten(features: Tensor, root: Tensor) -> Tensor:
    """Coordinates in which the Mahalanobis distance under ``root' root`` is the Euclidean one."""
    return torch.linalg.solve_triangular(root, features, upper=True, left=False)


def _solve(gram: Tensor, right: Tensor, penalty: float) -> Tensor:
    gram.diagonal().add_(penalty)
    return torch.cholesky_solve(right, torch.linalg.cholesky(gram))


def class_balance(targets: Tensor, power: float = 1.0) -> Tensor:
    """Sample weights, of mean 1, that fall with the size of the sample's class to ``power``."""
    weights = targets @ targets.sum(0).clamp(min=1) ** -power
    return weights / weights.mean().clamp(min=1e-12)
