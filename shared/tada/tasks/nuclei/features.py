"""What the heads read at a pixel.

The type head reads every level of the encoder and the decoder, since the decoder's last level has
forgotten what the source's classes did not need; and the size and shape of the pixel's nucleus.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tada.tasks.nuclei.network import STRIDE, Body, resized
from tada.tasks.nuclei.views import padded

PIXELS = 16
"""A nucleus is described by this many of its pixels."""

SHAPES = 4
"""The last features, which are the same at all pixels of a nucleus."""


class FeatureMaps:
    """The network's features of one image of ``(height, width, 3)`` bytes."""

    @torch.no_grad()
    def __init__(self, body: Body, pixels: np.ndarray) -> None:
        image = torch.from_numpy(padded(pixels, STRIDE)).to(body.mean.device).permute(2, 0, 1)
        self._encoded, self._decoded = body(image[None] / 255)
        self.pixels = pixels
        self._size, self._padded_size = pixels.shape[:2], image.shape[1:]

    @property
    def finest(self) -> Tensor:
        """``(rows, columns, channels)``: what the foreground and distance heads read."""
        return self._decoded[0][0].permute(1, 2, 0)

    def enlarged(self, outputs: Tensor) -> Tensor:
        """``(channels, height, width)``, from a head's outputs for the flattened :attr:`finest`."""
        maps = resized(outputs.T.unflatten(1, self.finest.shape[:2])[None], self._padded_size)
        return maps[0, :, : self._size[0], : self._size[1]]

    def finest_at(self, places: np.ndarray) -> Tensor:
        """``(places, channels)``: :attr:`finest` at rows and columns of the image."""
        return self._at(self._decoded[:1], places)

    def describe(self, instances: np.ndarray) -> Tensor:
        """``(nuclei, PIXELS, width)``: what the type head reads in each numbered nucleus."""
        features = self._at(self._encoded + self._decoded, spread_pixels(instances))
        outlines = torch.from_numpy(shapes(instances)).to(features)
        return torch.cat([features, outlines[:, None].expand(-1, PIXELS, -1)], 2)

    def _at(self, levels: list[Tensor], places: np.ndarray) -> Tensor:
        grid = torch.from_numpy((2 * places + 1) / np.array(self._padded_size) - 1).to(levels[0])
        grid = grid.flip(-1).reshape(1, 1, -1, 2)
        found = [
            F.grid_sample(level, grid, padding_mode="border", align_corners=False)
            for level in levels
        ]
        return torch.cat(found, 1)[0, :, 0].T.unflatten(0, places.shape[:-1])


def spread_pixels(instances: np.ndarray) -> np.ndarray:
    """``(nuclei, PIXELS, 2)``: rows and columns, evenly spread over each numbered nucleus."""
    inside = np.flatnonzero(instances)
    numbers = instances.ravel()[inside]
    areas = np.bincount(numbers)[1:]
    steps = (areas[:, None] * (np.arange(PIXELS) + 0.5) / PIXELS).astype(int)
    chosen = inside[numbers.argsort(stable=True)][(areas.cumsum() - areas)[:, None] + steps]
    return np.stack(np.unravel_index(chosen, instances.shape), -1)


def random_places(mask: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """``(count, 2)``: rows and columns of pixels of ``mask``; all of them if it has fewer."""
    inside = np.flatnonzero(mask)
    chosen = rng.choice(inside, min(count, len(inside)), replace=False)
    return np.stack(np.unravel_index(chosen, mask.shape), -1)


def shapes(instances: np.ndarray) -> np.ndarray:
    """``(nuclei, SHAPES)``: the logarithms of area, length, breadth, and of length over breadth."""
    rows, columns = instances.nonzero()
    numbers = instances[rows, columns] - 1
    areas = np.bincount(numbers)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(numbers, values) / areas

    y, x = rows - mean(rows)[numbers], columns - mean(columns)[numbers]
    middle = (mean(y * y) + mean(x * x)) / 2 + 1 / 12
    gap = np.hypot((mean(y * y) - mean(x * x)) / 2, mean(x * y))
    length, breadth = np.log(middle + gap) / 2, np.log(middle - gap) / 2
    return np.column_stack([np.log(areas), length, breadth, length - breadth]).astype(np.float32)
