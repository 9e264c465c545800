"""Other views of an image: a part of it, turned or flipped, or with another stain."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from tada.data.masks.instances import Nuclei
from tada.encoders.augment import DRAWS, augment

PIECE = 512
COLOUR_DRAWS = 12
STAIN_CHANGE = 0.7
"""As a fraction of the change that whole images get for classification."""


def window(array: np.ndarray, centre: np.ndarray, side: int) -> np.ndarray:
    """The square nearest to ``centre`` within an image, which is mirrored if it is too small."""
    top, left = (centre - side // 2).clip(0, np.maximum(np.array(array.shape[:2]) - side, 0))
    return padded(array[top : top + side, left : left + side], side)


def pieces(pixels: np.ndarray, nuclei: Nuclei) -> Iterator[tuple[np.ndarray, Nuclei]]:
    """An image in nearly equal parts that the network can read at once."""
    rows, columns = (
        np.linspace(0, side, -(-side // PIECE) + 1).astype(int).tolist()
        for side in pixels.shape[:2]
    )
    for (top, bottom), (left, right) in product(pairwise(rows), pairwise(columns)):
        yield pixels[top:bottom, left:right], nuclei.crop(top, left, bottom - top, right - left)


def padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """The image mirrored at its bottom and right, up to the next multiple of a side."""
    widths = [(0, -side % multiple) for side in array.shape[:2]] + [(0, 0)] * (array.ndim - 2)
    return np.pad(array, widths, "symmetric")


def turned(array: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight flips and rotations."""
    return np.ascontiguousarray(np.rot90(array[::-1] if turn >= 4 else array, turn))


def restained(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Each of ``(images, 3, side, side)``, from 0 to 1, as another laboratory might stain it."""
    draws = np.zeros((len(pixels), DRAWS))
    draws[:, -COLOUR_DRAWS:] = STAIN_CHANGE * rng.uniform(-1, 1, (len(pixels), COLOUR_DRAWS))
    return augment(pixels, torch.from_numpy(draws).to(pixels))


def restained_image(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """:func:`restained` for ``(height, width, 3)`` bytes."""
    changed = restained(torch.from_numpy(pixels / 255).permute(2, 0, 1)[None], rng)[0]
    return (255 * changed).round().byte().permute(1, 2, 0).numpy()
