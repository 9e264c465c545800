"""Whether a batch of images, as a whole, lies elsewhere than a site's own."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

CHANCE = 0.005
"""How often chance alone may take a batch over the limit."""

NOTICEABLE = 0.15
"""A smaller squared shift is no drift, however large the batch that shows it."""


@dataclass(frozen=True)
class Drift:
    """How far a batch's mean features lie from the site's.

    Attributes:
        shift: The distance, where 1 is that of a typical single image of the site.
        limit: The largest that is no drift, for a batch with this many patients.
    """

    shift: float
    limit: float

    @property
    def found(self) -> bool:
        return self.shift > self.limit


@dataclass(frozen=True)
class Reference:
    """A site's features in summary. Nothing in it belongs to one image.

    Attributes:
        mean, scale: ``(width,)``. Scaled, the images' mean squared distance from the mean is 1.
        dimensions: ``tr(C)^2 / tr(C^2)`` for the covariance ``C`` of the scaled features.
        patients: The :func:`effective_patients` behind the mean.
    """

    mean: np.ndarray
    scale: np.ndarray
    dimensions: float
    patients: float

    @classmethod
    def of(cls, features: np.ndarray, patients: Sequence[Hashable]) -> Self:
        """From ``(images, width)`` features that are not all the same."""
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        scale = deviation + 0.1 * deviation.mean()  # so that a dead feature does not blow up
        scale *= np.linalg.norm(deviation / scale)
        scaled = (features - mean) / scale
        gram = scaled @ scaled.T / len(scaled)  # has the eigenvalues of C
        return cls(mean, scale, float(1 / np.square(gram).sum()), effective_patients(patients))

    def drift(self, features: np.ndarray, patients: Sequence[Hashable]) -> Drift:
        """Test the ``(images, width)`` features of a batch.

        Between means of ``n`` and ``N`` independent images, the squared shift is close to
        ``(1/n + 1/N) chi2(d) / d``, with ``d`` the ``dimensions`` (Satterthwaite's approximation).
        A patient's images count as one, which errs towards silence.
        """
        shift = np.linalg.norm((features.mean(axis=0) - self.mean) / self.scale)
        variance = 1 / effective_patients(patients) + 1 / self.patients
        by_chance = variance * chdtri(self.dimensions, CHANCE) / self.dimensions
        return Drift(float(shift), float(np.sqrt(NOTICEABLE + by_chance)))


def effective_patients(patients: Sequence[Hashable]) -> float:
    """Kish's sample size: how many equally large patients would give as steady a mean."""
    return len(patients) ** 2 / sum(count**2 for count in Counter(patients).values())
