"""A site's images as points in a plane, before and after adapting."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tada.files import Format

FEATURE_MAP = Format("feature map", 1)
MOST_POINTS = 300
FEWEST_POINTS = 8


@dataclass(frozen=True)
class FeatureMap:
    """The same images in two planes.

    Attributes:
        before, after: ``(points, 2)``, from 0 to 1.
        names: Each image's label, or its predicted class where it has none.
        labelled: Whether the name is a label.
    """

    before: np.ndarray
    after: np.ndarray
    names: list[str]
    labelled: list[bool]

    @classmethod
    def of(
        cls,
        before: np.ndarray,
        after: np.ndarray,
        labels: Sequence[str | None],
        predicted: Sequence[str],
    ) -> "FeatureMap":
        """Lay out a random choice of the readable images, from ``(images, width)`` features."""
        readable = np.flatnonzero([bool(name) for name in predicted])
        rows = np.random.default_rng(0).permutation(readable)[:MOST_POINTS]
        if len(rows) < FEWEST_POINTS:
            return cls(np.zeros((0, 2)), np.zeros((0, 2)), [], [])
        names = [labels[row] or predicted[row] for row in rows]
        labelled = [bool(labels[row]) for row in rows]
        return cls(_plane(before[rows]), _plane(after[rows]), names, labelled)

    @classmethod
    def load(cls, path: Path) -> "FeatureMap":
        arrays, fields = FEATURE_MAP.read_arrays(path)
        return cls(arrays["before"], arrays["after"], **fields)

    def save(self, path: Path) -> None:
        arrays = {"before": self.before, "after": self.after}
        FEATURE_MAP.write_arrays(path, arrays, {"names": self.names, "labelled": self.labelled})


def _plane(features: np.ndarray) -> np.ndarray:
    """t-SNE from a seeded start, so that copies of one image cannot break it."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=350, angle=0.8, init="random", random_state=0)
    points = tsne.fit_transform(features)
    return (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
