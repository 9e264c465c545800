"""Per-sample gradients of a head under cross-entropy (TADA, Eq. 2), in a subspace (Eq. 7).

A sample's gradient is that of its own loss, not divided by the batch size, with respect to the
head's weight. All results can be differentiated again, so that a loss on them reaches the
features. A ``basis`` is ``(rank, *gradient's shape)``; None stands for no projection.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tada.equations.products import linear


def residuals(logits: Tensor, labels: Tensor) -> Tensor:
    """``p - y``: the gradient of each sample's cross-entropy in its logits."""
    return logits.softmax(1) - F.one_hot(labels, logits.shape[1])


def responses(features: Tensor, *bases: Tensor | None) -> list[Tensor]:
    """For each basis ``(*shape, width)``, the features times its rows: ``(samples, *shape)``.

    All come from one matrix product, so that the backward pass is one too. None gives the features.
    """
    rows = [features[:0].detach() if basis is None else basis.flatten(0, -2) for basis in bases]
    parts = linear(features, torch.cat(rows)).split([len(some) for some in rows], 1)
    return [
        features if basis is None else part.unflatten(1, basis.shape[:-1])
        for basis, part in zip(bases, parts, strict=True)
    ]


def head_coordinates(residuals: Tensor, responses: Tensor) -> Tensor:
    """``(samples, rank)``: a linear head's gradients along a basis, from its :func:`responses`.

    A gradient is the outer product of residual and features, and is formed only without a basis.
    """
    if responses.ndim == 2:
        return (residuals[:, :, None] * responses[:, None]).flatten(1)
    return (responses * residuals[:, None]).sum(2)


def own_row_gradients(residuals: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """``(samples, width)``: the row of each gradient that belongs to the sample's own class.

    Unlike whole gradients, these can be compared between classes, and between heads. Given a
    basis's :func:`responses` in place of the features, it gives the rows' coordinates.
    """
    return residuals.gather(1, labels[:, None]) * features


def coordinates(gradients: Tensor, basis: Tensor | None) -> Tensor:
    """``(samples, rank)``: any gradients along ``basis``."""
    return gradients.flatten(1) if basis is None else gradients.flatten(1) @ basis.flatten(1).T


def backpack_gradients(head: nn.Linear | nn.Conv2d, features: Tensor, labels: Tensor) -> Tensor:
    """``(samples, *head.weight.shape)`` from BackPACK, which also serves convolutional heads."""
    from backpack import backpack, extend
    from backpack.extensions import BatchGrad

    features = features if features.requires_grad else features.detach().requires_grad_()
    loss = F.cross_entropy(extend(head)(features), labels, reduction="sum")
    with backpack(BatchGrad()):
        torch.autograd.grad(loss, [features], create_graph=True)
    return vars(head.weight).pop("grad_batch")
