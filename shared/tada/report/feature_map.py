"""A site's images as points in a plane, as one model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tada.runtime.files import Format

FEATURE_MAP = Format("feature map", 1)
MOST_POINTS = 300
FEWEST_POINTS = 8
PERPLEXITY = 30


@dataclass(frozen=True)
class FeatureMap:
    """A random choice of the readable images, which is the same for every model.

    Attributes:
        points: ``(points, 2)``, from 0 to 1.
        names: Each image's label, or its predicted class where it has none.
        labelled: Whether the name is a label.
    """

    points: np.ndarray
    names: list[str]
    labelled: list[bool]

    @classmethod
    def of(
        cls,
        features: np.ndarray,
        labels: Sequence[str | None],
        predicted: Sequence[str],
        like: "FeatureMap | None" = None,
    ) -> "FeatureMap":
        """Lay out ``(images, width)`` features. An unreadable image has no predicted class.

        Args:
            like: A map of the same features, whose points are taken over.
        """
        readable = np.flatnonzero([bool(name) for name in predicted])
        rows = np.random.default_rng(0).permutation(readable)[:MOST_POINTS]
        if len(rows) < FEWEST_POINTS:
            return cls(np.zeros((0, 2)), [], [])
        names = [labels[row] or predicted[row] for row in rows]
        points = like.points if like else _plane(features[rows])
        return cls(points, names, [bool(labels[row]) for row in rows])

    @classmethod
    def load(cls, path: Path) -> "FeatureMap":
        arrays, fields = FEATURE_MAP.read_arrays(path)
        return cls(arrays["points"], **fields)

    def save(self, path: Path) -> None:
        fields = {"names": self.names, "labelled": self.labelled}
        FEATURE_MAP.write_arrays(path, {"points": self.points}, fields)


def _plane(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    perplexity = min(PERPLEXITY, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=300, init="random", random_state=0)
    points = tsne.fit_transform(features)
    return (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
