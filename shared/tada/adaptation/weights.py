"""What a site changes in the source's network: a state dict, so one code path serves every depth.

    backbone/NAME           any parameter or buffer of the encoder, in place of the package's
    offset                  subtracted from the standardised features
    adapter/shift, down, up a shift and a low-rank map, added to them
    class/weight, bias      the linear head, with a row for each class

Only the head must be there.
"""

import torch
from torch import Tensor

Weights = dict[str, Tensor]

BACKBONE = "backbone/"

EXCLUDED = -1e4
"""The logit of a class that is ruled out."""


def adapt(weights: Weights, features: Tensor) -> Tensor:
    """What the head reads, from standardised features. The adapter starts as the identity."""
    if "offset" in weights:
        features = features - weights["offset"]
    if "adapter/shift" not in weights:
        return features
    change = features @ weights["adapter/down"].T @ weights["adapter/up"].T
    return features + weights["adapter/shift"] + change


def classify(weights: Weights, adapted: Tensor) -> Tensor:
    """The linear head's logits."""
    return torch.addmm(weights["class/bias"], adapted, weights["class/weight"].T)


def with_head(weights: Weights, weight: Tensor, bias: Tensor) -> Weights:
    return weights | {"class/weight": weight, "class/bias": bias}


def moved(weights: Weights, weight: Tensor, bias: Tensor) -> Weights:
    """``weights`` with this change added to the head."""
    return with_head(weights, weights["class/weight"] + weight, weights["class/bias"] + bias)


def backbone_part(weights: Weights) -> Weights:
    """The backbone's own tensors among ``weights``, by their names in the module."""
    return {k.replace(BACKBONE, "model."): v for k, v in weights.items() if k.startswith(BACKBONE)}


def without_backbone(weights: Weights) -> Weights:
    return {name: tensor for name, tensor in weights.items() if not name.startswith(BACKBONE)}
