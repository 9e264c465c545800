"""The supervised losses of a segmentation. A pixel of weight 0 is unknown, and does not count."""

import torch
from torch import Tensor


def dice(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """One less the soft Dice score, averaged over the classes (TADA, Eq. 16).

    Args:
        logits: ``(pixels, classes)``.
        targets: ``(pixels, classes)``, probabilities.
        weights: ``(pixels,)``.
    """
    found = logits.softmax(1)
    return 1 - ((2 * weights @ (found * targets) + 1) / (weights @ (found + targets) + 1)).mean()


def cross_entropy_and_dice(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The loss of the foreground head and of the type head. The arguments are :func:`dice`'s."""
    entropy = -(weights @ (targets * logits.log_softmax(1))).sum() / weights.sum().clamp(min=1)
    return entropy + dice(logits, targets, weights)


def distance_loss(found: Tensor, wanted: Tensor, known: Tensor, inside: Tensor) -> Tensor:
    """HoVer-Net's: the maps' squared error, and that of the offsets' slopes within the nuclei.

    Args:
        found: ``(images, 3, height, width)``: horizontal offset, vertical offset, depth.
        known: ``(images, height, width)``, weights.
        inside: Likewise, for the pixels of nuclei.
    """
    error = found - wanted
    slopes = [torch.gradient(error[:, axis], dim=2 - axis)[0] for axis in (0, 1)]
    offsets = error[:, :2].square().sum(1) + 4 * (slopes[0].square() + slopes[1].square())
    return _mean(offsets, inside) + 10 * _mean(error[:, 2].square(), known)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
