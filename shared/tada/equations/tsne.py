"""Exact t-SNE (van der Maaten and Hinton, 2008), for the few hundred points of a report's map.

At that size, dense matrices take a fraction of the time of scikit-learn's tree, or of loading it.
"""

import numpy as np

EARLY, LATE = (100, 12, 0.5), (200, 1, 0.8)
"""The steps, the exaggeration and the momentum of each phase."""


def affinities(features: np.ndarray, perplexity: float) -> np.ndarray:
    """``p(j | i)``: a Gaussian around each row, whose width bisection fits to ``perplexity``."""
    centred = features - features.mean(0, dtype=float)
    gram, others = centred @ centred.T, ~np.eye(len(features), dtype=bool)
    distances = (gram.diagonal() - 2 * gram) / (gram.diagonal().mean() or 1)
    distances -= distances.min(1, where=others, initial=np.inf, keepdims=True)
    distances *= others
    log_precision = np.zeros((len(features), 1))
    for step in 8 / 2 ** np.arange(14):
        energies = np.exp(log_precision) * distances
        weights = np.exp(-energies.clip(max=50)) * others
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energies).sum(1, keepdims=True) / total
        log_precision += step * np.sign(entropy - np.log(perplexity))
    return weights / total


def tsne(features: np.ndarray, perplexity: float) -> np.ndarray:
    """``(points, 2)`` from ``(points, width)``, the same on every call."""
    count, conditional = len(features), affinities(features, perplexity)
    joint = ((conditional + conditional.T) / (2 * count)).astype(np.float32)
    points = 1e-4 * np.random.default_rng(0).standard_normal((count, 2), np.float32)
    velocity = np.zeros_like(points)
    for steps, exaggeration, momentum in (EARLY, LATE):
        for _ in range(steps):
            x, y = points.T.copy()
            kernel = 1 / (1 + np.square(x[:, None] - x) + np.square(y[:, None] - y))
            np.fill_diagonal(kernel, 0)
            pull = (joint - kernel / (exaggeration * kernel.sum())) * kernel
            gradient = pull.sum(1, keepdims=True) * points - pull @ points
            velocity = momentum * velocity - count * gradient
            points += velocity
    return points
