"""Images whose subject is in the middle, as a lesion is. In a tile of tissue, all parts count."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

SPREAD = 0.4
"""Of the bell that weighs an image's places, where its edges are at -1 and 1."""

CLOSE_UP = 0.6
GRID, CENTRED_ABOVE = 10, 0.07


def are_centred(images: Iterable[Image.Image]) -> bool:
    """Whether middle against margin makes much of the usual image's coarse contrast.

    It makes 1% to 3% in tiles of tissue, and 15% to 40% in dermatoscopy.
    """
    coarse = [image.convert("L").resize((GRID, GRID), Image.Resampling.BOX) for image in images]
    grids = torch.tensor(np.array(coarse), dtype=torch.float).reshape(-1, GRID**2)
    bell = _bell(GRID, grids.device).flatten()
    likeness = F.cosine_similarity(grids - grids.mean(1, keepdim=True), bell - bell.mean())
    return bool(likeness.square().median() > CENTRED_ABOVE)


def close_up(images: Tensor) -> Tensor:
    """The middle of ``(images, 3, side, side)``, enlarged to the same size."""
    side = images.shape[-1]
    middle = slice(margin := round(side * (1 - CLOSE_UP) / 2), side - margin)
    return F.interpolate(images[..., middle, middle], side, mode="bicubic")


def central_mean(maps: Tensor) -> Tensor:
    """The mean over the places of ``(images, channels, side, side)``, most of it the middle's."""
    return (maps * _bell(maps.shape[-1], maps.device)).sum((2, 3))


def _bell(side: int, device: torch.device) -> Tensor:
    places = (2 * torch.arange(side, device=device) + 1) / side - 1
    profile = (-((places / SPREAD) ** 2) / 2).softmax(0)
    return profile[:, None] * profile
