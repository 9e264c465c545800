"""Flips, rotations, zoom, blur and colour changes that imitate another laboratory or camera."""

import torch
import torch.nn.functional as F
from torch import Tensor

DRAWS = 18
"""How many random numbers :func:`augment` takes for an image."""


def augment(pixels: Tensor, draws: Tensor) -> Tensor:
    """Change each image of a batch in its own way.

    Args:
        pixels: ``(images, 3, size, size)``, from 0 to 1.
        draws: ``(images, DRAWS)``, uniform from -1 to 1.
    """
    return _recolour(_move(pixels, draws[:, :6]), draws[:, 6:])


def _move(pixels: Tensor, draws: Tensor) -> Tensor:
    """One of the square's eight flips and rotations, of a crop of 55% to 100% of the side."""
    side = 1 - 0.45 * draws[:, :1].abs()
    axes = torch.diag_embed(side * torch.where(draws[:, 1:3] < 0, -1, 1))
    axes = torch.where(draws[:, 3, None, None] < 0, axes.flip(1), axes)
    affine = torch.cat([axes, ((1 - side) * draws[:, 4:])[..., None]], 2)
    grid = F.affine_grid(affine, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels, grid, "bilinear", align_corners=False).clamp(0, 1)


def _recolour(pixels: Tensor, draws: Tensor) -> Tensor:
    """Scale and mix the channels' optical densities, as more or less of each stain would."""
    strength = (0.5 * draws.mean(1, keepdim=True) * 12**0.5 + 0.25 * draws[:, :3]).exp()
    mixing = strength[..., None] * (
        torch.eye(3, device=draws.device) + 0.1 * draws[:, 3:].unflatten(1, (3, 3))
    )
    density = -pixels.clamp(min=1 / 256).log()
    return (-torch.einsum("nij,njhw->nihw", mixing, density)).exp().clamp(0, 1)


def blur(pixels: Tensor, draws: Tensor) -> Tensor:
    """Three images in five lose focus, by a Gaussian of up to 1.4 pixels.

    Args:
        draws: Those of :func:`augment`, which uses only the sign of the second.
    """
    deviation = (2.4 * draws[:, 1:2].abs() - 1).clamp(min=0.01)
    taps = (-(torch.arange(-3, 4, device=draws.device) / deviation).square() / 2).softmax(1)
    taps = taps.repeat_interleave(3, 0)[:, None, None]
    planes = F.pad(pixels.flatten(0, 1)[None], (3, 3, 3, 3), mode="reflect")
    planes = F.conv2d(F.conv2d(planes, taps, groups=len(taps)), taps.mT, groups=len(taps))
    return planes[0].unflatten(0, (-1, 3))
