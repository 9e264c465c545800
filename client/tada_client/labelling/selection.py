"""Which images are most worth a person's time."""

from collections.abc import Collection, Mapping

import numpy as np
from sklearn.cluster import KMeans

from tada.predictions import Predictions

LARGEST_POOL = 2000
GROUP_SIZE = 12
SMALLEST_GROUP = 3
MOST_GROUPS = 12


class Selector:
    """Suggests images by uncertainty and diversity."""

    def __init__(self, features: np.ndarray, predictions: Predictions, labels: Mapping[int, str]):
        self._features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
        rng = np.random.default_rng(0)
        free = [i for i in np.flatnonzero(np.isfinite(predictions.confidence)) if i not in labels]
        self._pool = np.sort(rng.permutation(np.array(free, int))[:LARGEST_POOL])
        self._similarity = self._features[self._pool] @ self._features[self._pool].T
        self._weights = predictions.uncertainty[self._pool] + 0.1

    def best(self, labels: Mapping[int, str], skipped: Collection[int] = ()) -> int | None:
        seen = [*labels, *skipped]
        cover = (self._features[self._pool] @ self._features[seen].T).max(axis=1, initial=0)
        gain = np.maximum(self._similarity - cover, 0) @ self._weights
        free = ~np.isin(self._pool, seen)
        return int(self._pool[free][gain[free].argmax()]) if free.any() else None


def unfamiliar_groups(features: np.ndarray, unfamiliar: np.ndarray) -> list[list[int]]:
    """Clusters of the images that fit no known class: largest first, most typical image first.

    Args:
        unfamiliar: The positions of those images among ``features``.
    """
    rows = np.random.default_rng(0).permutation(unfamiliar)[:LARGEST_POOL]
    if len(rows) < SMALLEST_GROUP:
        return []
    points = features[rows] / np.linalg.norm(features[rows], axis=1, keepdims=True).clip(1e-12)
    count = min(MOST_GROUPS, -(-len(rows) // GROUP_SIZE), len(np.unique(points, axis=0)))
    distances = KMeans(count, n_init=3, random_state=0).fit_transform(points)
    order = distances.min(axis=1).argsort()
    groups = [rows[order][distances[order].argmin(axis=1) == k].tolist() for k in range(count)]
    return sorted((g for g in groups if len(g) >= SMALLEST_GROUP), key=len, reverse=True)
