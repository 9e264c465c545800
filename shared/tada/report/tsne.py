"""Exact t-SNE (van der Maaten and Hinton, 2008), for the few hundred points of a feature map.

At that size a step is a few passes over one small matrix, which is quicker than a tree.
"""

import numpy as np

PERPLEXITY = 30
STEP_SIZE = 50
PHASES = ((100, 12.0, 0.5), (200, 1.0, 0.8))
"""The steps, the exaggeration and the momentum: first clusters form, then they spread."""


def tsne(features: np.ndarray) -> np.ndarray:
    """``(points, 2)`` from ``(points, width)``, the same at every call."""
    joint = affinities(features, min(PERPLEXITY, (len(features) - 1) / 3)).astype(np.float32)
    points = 1e-4 * np.random.default_rng(0).standard_normal((len(features), 2), np.float32)
    for steps, exaggeration, momentum in PHASES:
        pull, velocity, gains = exaggeration * joint, np.zeros_like(points), np.ones_like(points)
        for _ in range(steps):
            slope = gradient(pull, points)
            gains = np.where(slope * velocity < 0, gains + 0.2, 0.8 * gains).clip(min=0.01)
            velocity = momentum * velocity - STEP_SIZE * gains * slope
            points += velocity
    return points


def affinities(features: np.ndarray, perplexity: float) -> np.ndarray:
    """The joint probabilities ``P``, from Gaussians that each have this perplexity."""
    count, centred = len(features), (features - features.mean(0)).astype(float)
    others = ~np.eye(count, dtype=bool)
    distances = _squared_distances(centred)[others].reshape(count, -1)
    distances -= distances.min(1, keepdims=True)
    distances /= distances.mean(1, keepdims=True).clip(min=1e-30)
    log_precision = np.zeros((count, 1))
    for stride in 8 * 0.5 ** np.arange(16):  # Bisection: the entropy falls as the precision rises.
        energy = np.minimum(np.exp(log_precision) * distances, 60)
        weights = np.exp(-energy)
        total = weights.sum(1, keepdims=True)
        entropy = np.log(total) + (weights * energy).sum(1, keepdims=True) / total
        log_precision += np.where(entropy > np.log(perplexity), stride, -stride)
    conditional = np.zeros((count, count))
    conditional[others] = (weights / total).ravel()
    return (conditional + conditional.T) / (2 * count)


def gradient(joint: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Of ``KL(P || Q)``: ``4 sum_j (p_ij - q_ij) (y_i - y_j) / (1 + |y_i - y_j|^2)`` (Eq. 5)."""
    kernel = _squared_distances(points, plus=1)
    np.reciprocal(kernel, out=kernel)
    np.fill_diagonal(kernel, 0)
    forces = kernel / -kernel.sum()
    forces += joint
    forces *= kernel
    return 4 * (forces.sum(1, keepdims=True) * points - forces @ points)


def _squared_distances(points: np.ndarray, plus: float = 0) -> np.ndarray:
    lengths = np.square(points).sum(1, keepdims=True)
    ones = np.ones_like(lengths)
    return np.hstack([points, lengths + plus, ones]) @ np.hstack([-2 * points, ones, lengths]).T
