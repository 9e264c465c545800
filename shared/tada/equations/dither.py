"""Noise that hides one image in a sum over many.

A sum of ``n`` feature vectors gives a member away in its many directions of little variance, which
matter little to a classifier. Noise of one size in every direction drowns those first. It is a
defence that the audit measures, and not differential privacy: no patient's part is bounded.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

MOST_IN_SHARED_MEAN = 4.0
"""The largest deviation in a small class's mean that a site sends, in a feature's spreads."""


def secret_of(contents: Iterable[object]) -> bytes:
    """A seed that nobody can tell without all of ``contents``, whatever their order."""
    return hashlib.sha256("\n".join(sorted(map(str, contents))).encode()).digest()


class Dither:
    """Gaussian noise from a secret, so that a repeated computation repeats it.

    Example:
        >>> Dither(b"secret", 2.0).of_means(torch.tensor([50.0, 400.0]), 16, most=1).shape
        torch.Size([2, 16])

    Args:
        multiplier: The noise's deviation in each coordinate of a sum, over a term's usual length.
    """

    def __init__(self, secret: bytes, multiplier: float) -> None:
        self._rng, self.multiplier = np.random.default_rng(list(secret)), multiplier

    def normal(self, deviations: Tensor, width: int) -> Tensor:
        """``(rows, width)``: each row with one of these standard deviations."""
        draws = self._rng.standard_normal((len(deviations), width), np.float32)
        return deviations[:, None] * torch.from_numpy(draws).to(deviations)

    def of_means(self, counts: Tensor, width: int, *, most: float, spare: int = 0) -> Tensor:
        """Noise for means of so many standardised vectors. A mean of very few gets only ``most``.

        Returns:
            ``(means, width + spare)``. The spare columns can show how much noise a mean holds.
        """
        deviations = (self.multiplier * width**0.5 / counts.clamp(min=1e-6)).clamp(max=most)
        return self.normal(deviations, width + spare)
