"""Per-sample gradients of a head under cross-entropy (TADA, Eq. 2), in a subspace (Eq. 7).

A sample's gradient is that of its own loss, not divided by the batch size, with respect to the
head's weight. All results can be differentiated again, so that a loss on them reaches the
features. A ``basis`` is ``(rank, *gradient's shape)``; None stands for no projection.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def residuals(logits: Tensor, labels: Tensor) -> Tensor:
    """``p - y``: the gradient of each sample's cross-entropy in its logits."""
    return logits.softmax(1) - F.one_hot(labels, logits.shape[1])


def head_coordinates(residuals: Tensor, features: Tensor, basis: Tensor | None) -> Tensor:
    """``(samples, rank)``: a linear head's gradients along ``basis``, in closed form.

    A gradient is the outer product of residual and features, and is never formed.
    """
    if basis is None:
        return (residuals[:, :, None] * features[:, None]).flatten(1)
    responses = (features @ basis.flatten(0, 1).T).unflatten(1, basis.shape[:2])
    return (responses * residuals[:, None]).sum(2)


def own_row_gradients(residuals: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """``(samples, width)``: the row of each gradient that belongs to the sample's own class.

    Unlike whole gradients, these can be compared between classes, and between heads.
    """
    return residuals.gather(1, labels[:, None]) * features


def own_row_coordinates(
    residuals: Tensor, features: Tensor, labels: Tensor, basis: Tensor | None
) -> Tensor:
    """``(samples, rank)``: those rows along ``basis``. Each is a multiple of its features."""
    return own_row_gradients(residuals, coordinates(features, basis), labels)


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
