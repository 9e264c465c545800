"""Annotated nuclei pasted into unlabelled tissue, in place of TADA's CutMix."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from tada.tasks.nuclei.views import padded, turned, window

BOX, ACROSS = 64, 4
"""A sheet has ``ACROSS`` squared places, each of this side."""

KEPT, FADED = 10, 6
"""So many pixels around a nucleus come with it, and then fade over so many more."""


class Cutout(NamedTuple):
    """A square around an annotated nucleus, the nucleus's pixels in it, and its row in the pool."""

    pixels: np.ndarray
    mask: np.ndarray
    row: int

    @classmethod
    def of(cls, pixels: np.ndarray, mask: np.ndarray, row: int) -> "Cutout":
        inside = np.argwhere(mask)
        centre = inside[abs(inside - inside.mean(0)).sum(1).argmin()]
        alone = np.pad(mask, [(0, max(BOX - side, 0)) for side in mask.shape])
        return cls(window(pixels, centre, BOX), window(alone, centre, BOX), row)


def host(pixels: np.ndarray) -> np.ndarray:
    """A sheet of an image's tissue."""
    return padded(pixels[: BOX * ACROSS, : BOX * ACROSS], BOX * ACROSS)


def sheets(
    cutouts: Sequence[Cutout], hosts: Sequence[np.ndarray], copies: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, list[int]]]:
    """Each nucleus so many times, turned and flipped, on sheets of other tissue.

    Yields:
        A sheet, its pasted nuclei numbered from 1, and their rows. Its other pixels are unknown.
    """
    turns = list(product(cutouts, range(copies)))
    order = rng.permutation(len(turns))
    for start in range(0, len(turns), ACROSS**2):
        sheet = hosts[int(rng.integers(len(hosts)))].copy()
        instances, rows = np.zeros(sheet.shape[:2], np.int32), []
        for place, index in enumerate(order[start : start + ACROSS**2]):
            cutout, turn = turns[index]
            pixels, mask = turned(cutout.pixels, turn % 8), turned(cutout.mask, turn % 8)
            top, left = (BOX * cell for cell in divmod(place, ACROSS))
            box = np.s_[top : top + BOX, left : left + BOX]
            cover = (1 - (distance_transform_edt(~mask) - KEPT) / FADED).clip(0, 1)[..., None]
            sheet[box] = (cover * pixels + (1 - cover) * sheet[box]).round()
            instances[box][mask] = place + 1
            rows.append(cutout.row)
        yield sheet, instances, rows
