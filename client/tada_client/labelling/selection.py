"""Which images are most worth a person's time."""

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np
import torch
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from tada.adaptation.pool import Geometry
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions

LARGEST_POOL = 2000
"""A sitting chooses among at most this many unlabelled images, so that each step is quick."""
MOST_EARLIER_LABELS = 500

NOISE = 0.3
BIAS = 0.1
SHARPNESS = 10
ENOUGH_LABELS = 5
FEW_LABELS_BONUS = 0.3
"""Added to a class's uncertainty until it has enough labels for the guard, and to be shared."""

GROUP_SIZE = 12
SMALLEST_GROUP = 3
MOST_CLUSTERS = 40
UNCERTAINTY_WEIGHT = 0.1
"""Of the model's uncertainty, against distance from the labels, which finds new classes better."""


class Rows(Protocol):
    """An array, or anything else that gives some of its rows."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class Selector:
    """Suggests the image whose label would most reduce the uncertainty about all the others.

    The images form a Gaussian process, whose covariance is their cosine under the site's metric.
    A label lowers the variance of the images like it, and can do so only once, which gives
    diversity. That fall is weighted by how uncertain each of those images is, and by how few
    labels its likely class has.

    Args:
        features: ``(images, width)``; ``predictions`` are the site's model's, for the same images.
        labelled: The positions of the images that have a label already.
        set_aside: Those that are never trained on, and so take no part.
    """

    def __init__(
        self,
        features: Rows,
        predictions: Predictions,
        labelled: Collection[int],
        set_aside: Collection[int] = (),
    ) -> None:
        readable = np.setdiff1d(np.flatnonzero(np.isfinite(predictions.confidence)), [*set_aside])
        if not len(readable):
            raise TadaError("No training image can be read. See `tada-client check`.")
        shuffled = np.random.default_rng(0).permutation(readable)
        known = np.isin(shuffled, list(labelled))
        pool = np.r_[shuffled[~known][:LARGEST_POOL], shuffled[known][:MOST_EARLIER_LABELS]]
        geometry = Geometry(torch.tensor(features[pool], dtype=torch.float32), learn_metric=True)
        unit = normalize(geometry.ridge.whitened.numpy())
        self._pool, self._kernel = pool, unit @ unit.T
        self._clusters = _clusters(unit)
        self._uncertainty = 1 + predictions.uncertainty[pool]

    def best(self, labels: Mapping[int, str], skipped: Collection[int] = ()) -> int | None:
        """The next image to label, if any is left. Images like a skipped one are put off."""
        seen = np.isin(self._pool, [*labels, *skipped])
        if seen.all():
            return None
        covariance = self._covariance_given(seen)
        weights = (self._uncertainty * self._need(labels)).astype(covariance.dtype)
        gain = covariance**2 @ weights / (covariance.diagonal() + NOISE)
        return int(self._pool[~seen][gain[~seen].argmax()])

    def groups(self, labels: Collection[int], skipped: Collection[int] = ()) -> list[list[int]]:
        """Similar images to label at once: the most typical open ones of each cluster.

        Clusters with the fewest answers come first, and of these the one that is least like any
        labelled image, since it may be a new class.
        """
        seen = np.isin(self._pool, [*labels, *skipped])
        nearest = self._kernel[:, np.isin(self._pool, list(labels))].max(axis=1, initial=-1)
        fit = nearest - UNCERTAINTY_WEIGHT * self._uncertainty
        cores = [(seen[each].sum(), each[~seen[each]][:GROUP_SIZE]) for each in self._clusters]
        cores = [(answers, core) for answers, core in cores if len(core) >= SMALLEST_GROUP]
        cores.sort(key=lambda pair: (pair[0], fit[pair[1]].mean()))
        return [self._pool[core].tolist() for _, core in cores]

    def _covariance_given(self, seen: np.ndarray) -> np.ndarray:
        kernel = self._kernel
        among = kernel[seen][:, seen] + NOISE * np.eye(seen.sum(), dtype=kernel.dtype)
        return kernel - kernel[:, seen] @ np.linalg.solve(among, kernel[seen])

    def _need(self, labels: Mapping[int, str]) -> np.ndarray:
        """Uncertainty times rarity of class, by a ridge classifier on the labels so far."""
        rows = np.flatnonzero(np.isin(self._pool, list(labels)))
        names = [labels[image] for image in self._pool[rows]]
        _, classes, counts = np.unique(names, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return np.ones(len(self._pool))
        kernel = self._kernel[:, rows] + BIAS
        noise = np.diag(NOISE * counts[classes] / counts.mean())
        scores = kernel @ np.linalg.solve(kernel[rows] + noise, np.eye(len(counts))[classes])
        beliefs = softmax(SHARPNESS * scores, axis=1)
        second, first = np.sort(beliefs, axis=1)[:, -2:].T
        doubt = (1 - first + second)[:, None] + FEW_LABELS_BONUS * (counts < ENOUGH_LABELS)
        return (doubt * beliefs) @ (1 / counts)


def _clusters(unit: np.ndarray) -> list[np.ndarray]:
    """The positions of each k-means cluster's members, the most typical first."""
    count = min(MOST_CLUSTERS, -(-len(unit) // GROUP_SIZE), len(np.unique(unit, axis=0)))
    distances = KMeans(count, n_init=2, random_state=0).fit_transform(unit)
    order = distances.min(axis=1).argsort()
    return [order[distances[order].argmin(axis=1) == index] for index in range(count)]
