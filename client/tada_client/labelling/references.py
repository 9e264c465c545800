"""Labelled images to compare with: typical ones of each class, and those nearest to an image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice, zip_longest

import numpy as np
from sklearn.preprocessing import normalize

from tada_client.labelling.selection import Rows

MOST_REFERENCES = 2000
CENTRED_ON = 500
EXAMPLES, NEAREST = 3, 6


class References:
    """Compares images by the cosine of their centred features.

    Args:
        readable: The positions that have features.
    """

    def __init__(self, features: Rows, readable: np.ndarray) -> None:
        self._features, self._readable = features, set(readable.tolist())
        self._centre = features[readable[:: -(-len(readable) // CENTRED_ON)]].mean(axis=0)
        self._known: dict[int, np.ndarray] = {}

    def examples(self, labels: Mapping[int, str]) -> dict[str, list[int]]:
        """For each class, the images that are nearest to its mean."""
        return {
            name: self._closest(images, images, EXAMPLES)
            for name, images in self._by_class(labels).items()
        }

    def nearest(self, images: Sequence[int], labels: Mapping[int, str]) -> list[int]:
        """The labelled images that are most like ``images``, other than those."""
        others = [i for i in chain(*self._by_class(labels).values()) if i not in images]
        images = [image for image in images if image in self._readable]
        return self._closest(images, others, NEAREST) if images and others else []

    def _by_class(self, labels: Mapping[int, str]) -> dict[str, list[int]]:
        """A site with many labels keeps the first of each class."""
        every, kept = defaultdict(list), defaultdict(list)
        for image in filter(self._readable.__contains__, labels):
            every[labels[image]].append(image)
        in_turn = (image for image in chain(*zip_longest(*every.values())) if image is not None)
        for image in islice(in_turn, MOST_REFERENCES):
            kept[labels[image]].append(image)
        return kept

    def _closest(self, to: Sequence[int], among: Sequence[int], count: int) -> list[int]:
        cosines = self._unit(among) @ self._unit(to).mean(axis=0)
        return [among[index] for index in np.argsort(-cosines, kind="stable")[:count]]

    def _unit(self, images: Sequence[int]) -> np.ndarray:
        if new := [image for image in images if image not in self._known]:
            unit = normalize(self._features[np.array(new)] - self._centre)
            self._known.update(zip(new, unit, strict=True))
        return np.stack([self._known[image] for image in images])
