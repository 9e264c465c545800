"""A linear head in closed form: weighted least squares with a penalty in a given metric."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

LOGIT_GAP = 10.0
"""Least squares aims a class's logit this far above the others'."""

BIAS_FREEDOM = 3.0
"""The output at the features' mean is divided by this before it is penalised."""


class Ridge:
    """Fits many heads to the same features.

    Args:
        root: ``(width, width)``, the metric's upper Cholesky factor: ``root' root``.
    """

    def __init__(self, features: Tensor, root: Tensor) -> None:
        self._centre, self._root = features.mean(0), root
        self._design = F.pad(whiten(features - self._centre, root), (0, 1), value=BIAS_FREEDOM)

    @property
    def whitened(self) -> Tensor:
        """The centred features, in coordinates where the metric is the Euclidean one."""
        return self._design[:, :-1]

    def fit(self, targets: Tensor, weights: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        """The ``W, b`` that minimise ``sum(weights * |x W' + b - targets|^2)`` plus ``penalty``
        times the squares of ``root W'`` and of the output at the features' mean.

        The system solved has the size of the samples or of the features, whichever is cheaper.
        """
        rows = weights.nonzero()[:, 0]
        scale = weights[rows, None].sqrt()
        design, targets = scale * self._design[rows], scale * targets[rows]
        if len(self._design) <= 2 * design.shape[1]:
            kernel = scale * self._kernel[rows][:, rows] * scale.T
            solution = design.T @ _solve(kernel, targets, penalty)
        elif len(rows) <= design.shape[1]:
            solution = design.T @ _solve(design @ design.T, targets, penalty)
        else:
            solution = _solve(design.T @ design, design.T @ targets, penalty)
        weight = torch.linalg.solve_triangular(self._root, solution[:-1], upper=True).T
        return weight, BIAS_FREEDOM * solution[-1] - weight @ self._centre

    @cached_property
    def _kernel(self) -> Tensor:
        return self._design @ self._design.T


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
