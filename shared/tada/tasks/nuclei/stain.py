"""Matching a site's haematoxylin and eosin to the source's, without any annotation.

The sites' nuclei then look alike, so a head fitted at one site serves the others. One pair of
factors serves a whole site: each image's own would also even out what tells tissues apart.
"""

from collections.abc import Iterable

import numpy as np

from tada.tasks.nuclei.views import window

DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001)."""

UNCHANGED = np.ones(2, np.float32)
MEASURED_IMAGES, WINDOWS, SIDE = 128, 4, 256

LEAST_SIDE = 64
"""A smaller image may hold no nucleus, and so would understate the haematoxylin."""

TISSUE, LEAST_TISSUE = 0.15, 0.2
"""The optical density above which a pixel is tissue, and the fraction that a window needs."""

FAINTEST, GREATEST_FACTOR = 0.05, 4.0


def strengths(images: Iterable[np.ndarray], rng: np.random.Generator) -> np.ndarray | None:
    """Haematoxylin and eosin: the median over windows of their 99th percentile in tissue.

    None if the images show no tissue, or another stain.
    """
    found = []
    for pixels in (image for image in images if min(image.shape[:2]) >= LEAST_SIDE):
        for _ in range(min(WINDOWS, pixels[..., 0].size // SIDE**2) or 1):
            square = window(pixels, rng.integers(pixels.shape[:2]), SIDE)
            density = _density(square[::2, ::2]).reshape(-1, 3)
            if (tissue := density.mean(1) > TISSUE).mean() > LEAST_TISSUE:
                found.append(np.percentile(density[tissue] @ np.linalg.inv(DYES), 99, axis=0))
    if not found:
        return None
    usual = np.median(found, axis=0)
    return usual[:2] if usual[:2].min() > FAINTEST and usual[2] < usual[:2].sum() else None


def factors(site: np.ndarray | None, source: np.ndarray | None) -> np.ndarray:
    """What takes the site's strengths to the source's, if both are known."""
    if site is None or source is None:
        return UNCHANGED
    return (source / site).clip(1 / GREATEST_FACTOR, GREATEST_FACTOR).astype(np.float32)


def scaled(pixels: np.ndarray, by: np.ndarray) -> np.ndarray:
    """``(height, width, 3)`` bytes, with so many times their haematoxylin and eosin."""
    if (by == UNCHANGED).all():
        return pixels
    change = np.linalg.solve(DYES, np.diag([*by, 1]) @ DYES).astype(np.float32)
    return (256 * np.exp(-_density(pixels) @ change) - 1).round().clip(0, 255).astype(np.uint8)


def _density(pixels: np.ndarray) -> np.ndarray:
    return -np.log((pixels + np.float32(1)) / 256)
