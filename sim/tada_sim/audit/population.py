"""The attacker who holds one image, and other images of its population that were not used.

A statistic of ``n`` images is its expected value plus a trace of each image, of size ``1 / n``.
The attacker estimates the expected value from its reference images and takes it away. It then
compares what is left with the image, under the inverse of the reference's covariance, which
gives every direction the same weight. For a mean of Gaussian features that is the likelihood
ratio test, and its AUC grows with ``sqrt(features / n)``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from tada.package.file import Arrays

FOLDS = 8
SHRINKAGES = (0.05, 0.5, 5.0)
"""Added to the covariance, as shares of the mean variance. A ridge head has one of its own."""


class Reference:
    """What the attacker's own images say about the population. All results are per image.

    Args:
        labels: ``(images, classes)``: 1 or 0, and NaN where that is not known.
        groups: A number for each class at each site. A sum over sites mixes the groups' means.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> None:
        known = ~np.isnan(labels)
        labels = np.where(known, labels, np.nansum(labels, 0) / known.sum(0).clip(min=1))
        self._features, self._labels, self._groups = features, labels, groups
        self._mean = features.mean(axis=0)
        centred = features - self._mean
        self._variances, self._axes = _principal_axes(centred)
        self._cross = (centred.T @ labels / len(centred)).T @ self._axes
        self._means = np.stack([features[groups == g].mean(axis=0) for g in np.unique(groups)])

    def traces(self, features: np.ndarray, labels: np.ndarray, arrays: Arrays) -> Arrays:
        """How much of each image is in each array of shape ``(vectors, classes or 1, width)``.

        What an array holds is not assumed. It is read both as a mean of features, and as a head,
        which is such a mean under the inverse covariance.
        """
        found = {}
        images = (features - self._mean) @ self._axes
        rotated = {name: vectors @ self._axes for name, vectors in arrays.items()}
        for shrinkage, spread in self._spreads():
            white = images / spread
            errors = labels - self._labels.mean(axis=0) - white @ (self._cross / spread).T
            expected = orth((self._means @ self._axes / spread).T)
            for name, vectors in rotated.items():
                for reading, scale in (("mean", 1 / spread), ("head", spread)):
                    left = vectors * scale - (vectors * scale) @ expected @ expected.T
                    key = f"{name} as a {reading}, {shrinkage}"
                    for side, weights in _class_weights(vectors, labels, errors):
                        trace = _products(white, left, weights)
                        if len(vectors) == 1:
                            found[f"{key}, {side}"] = trace[:, 0]
                            continue
                        # A principal direction leans towards each image, by the image's score.
                        scores = _products(images, vectors, weights)
                        found[f"{key}, {side}, lean"] = (trace * scores).sum(axis=1)
                        found[f"{key}, {side}, energy"] = np.square(trace).sum(axis=1)
                        found[f"{name}, {side}, scores"] = np.square(scores).sum(axis=1)
                if vectors.shape == (len(spread), 1, len(spread)):
                    matrix = self._axes.T @ vectors[:, 0]
                    found[f"{name} as a covariance, {shrinkage}"] = self._excess(
                        images / spread**2, matrix
                    )
        return found

    def moments(self, features: np.ndarray) -> Arrays:
        """The traces in a standardisation, under which the members have mean 0 and variance 1."""
        return {
            f"{name}, {shrinkage}": trace
            for name, reference, values, moment in (
                ("mean", self, features, 0),
                ("variance", self._squares, np.square(features), 1),
            )
            for shrinkage, trace in reference._offsets(values, moment)
        }

    def _offsets(self, values: np.ndarray, mean: float) -> Iterator[tuple[float, np.ndarray]]:
        for shrinkage, spread in self._spreads():
            whitening = self._axes / spread
            mixes = orth(((self._means - self._means.mean(axis=0)) @ whitening).T)
            offset = (mean - self._mean) @ whitening
            offset -= mixes @ (offset @ mixes)
            yield shrinkage, (values - self._mean) @ (whitening @ offset)

    def _excess(self, images: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The quadratic form of what ``matrix`` has beyond a multiple of the covariance."""
        multiple = matrix.trace() / max(self._variances.sum(), 1e-12)
        return (images @ (matrix - multiple * np.diag(self._variances)) * images).sum(axis=1)

    def _spreads(self) -> Iterator[tuple[float, np.ndarray]]:
        for shrinkage in SHRINKAGES:
            yield shrinkage, np.sqrt(self._variances + shrinkage * self._variances.mean() + 1e-12)

    @cached_property
    def _squares(self) -> "Reference":
        return Reference(np.square(self._features), self._labels, self._groups)


class Population:
    """Gives each image a reference of non-members that holds nothing of the image's patient.

    Members and non-members are dealt evenly into folds, and a fold's reference is the non-members
    of the other folds. So a reference says nothing about who in its fold is a member.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        *,
        groups: np.ndarray,
        patients: Sequence[object],
        member: np.ndarray,
    ) -> None:
        self.features, self.labels = features, labels
        dealt: dict[object, int] = defaultdict(int)
        folds: dict[object, int] = {}
        for patient, group, used in zip(patients, groups, member, strict=True):
            if patient not in folds:
                folds[patient] = (group + dealt[group, used]) % FOLDS
                dealt[group, used] += 1
        self._folds = np.array([folds[patient] for patient in patients])
        self._references = {
            fold: Reference(features[rows], labels[rows], groups[rows])
            for fold in np.unique(self._folds)
            if (rows := ~member & (self._folds != fold)).any()
        }

    def traces(self, rows: np.ndarray, arrays: Arrays) -> Arrays:
        """:meth:`Reference.traces` for the images in ``rows``."""
        return self._by_fold(rows, lambda r, i: r.traces(self.features[i], self.labels[i], arrays))

    def moments(self, rows: np.ndarray) -> Arrays:
        """:meth:`Reference.moments` for the images in ``rows``."""
        return self._by_fold(rows, lambda reference, i: reference.moments(self.features[i]))

    def _by_fold(
        self, rows: np.ndarray, attack: Callable[[Reference, np.ndarray], Arrays]
    ) -> Arrays:
        found: Arrays = defaultdict(lambda: np.zeros(len(rows)))
        for fold, reference in self._references.items():
            if (here := self._folds[rows] == fold).any():
                for name, values in attack(reference, rows[here]).items():
                    found[name][here] = values
        return dict(found)


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance's eigenvalues and all its eigenvectors. Of few rows, an SVD is quicker."""
    rows, width = centred.shape
    if 4 * rows < width:
        _, lengths, axes = np.linalg.svd(centred)
        return np.pad(lengths**2 / rows, (0, width - rows)), axes.T
    variances, axes = np.linalg.eigh(centred.T @ centred / rows)
    return variances.clip(min=0), axes


def _class_weights(
    vectors: np.ndarray, labels: np.ndarray, errors: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """An image enters a class's mean by its label, and a head or a gradient by its error."""
    if vectors.shape[1] == 1:
        return [("alone", np.ones((len(labels), 1)))]
    return [("by label", np.nan_to_num(labels)), ("by error", np.nan_to_num(errors))]


def _products(images: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``(images, vectors)``: the inner products, summed over the classes with ``weights``."""
    return np.einsum("kcn,nc->nk", np.tensordot(vectors, images, (2, 1)), weights)
