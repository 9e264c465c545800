"""The whole network: backbone, standardisation, adapter and head.

What sites train is a dictionary of tensors, named as in the shared state, so that one set of
functions serves every depth.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor
from torch.func import functional_call

from tada.adaptation.head import FrozenHead
from tada.data.sample import Sample
from tada.encoders.backbone import Backbone
from tada.encoders.device import INT8, pick_device
from tada.encoders.embedding import Embedding, embed
from tada.encoders.int8 import Int8Backbone
from tada.package.file import Package

Weights = dict[str, Tensor]

BACKBONE = "backbone/"
NETWORK = ("class/weight", "class/bias", "adapter/", BACKBONE)
"""How the names start of the weights that predictions depend on."""


def adapt(weights: Weights, features: Tensor) -> Tensor:
    """The adapter: a shift and a low-rank map, added to the features. It starts as the identity."""
    change = features @ weights["adapter/down"].T @ weights["adapter/up"].T
    return features + weights["adapter/shift"] + change


def classify(weights: Weights, adapted: Tensor) -> Tensor:
    """The head's logits."""
    return torch.addmm(weights["class/bias"], adapted, weights["class/weight"].T)


def with_head(
    weights: Weights, weight: Tensor, bias: Tensor, *, cautious: Tensor | None = None
) -> Weights:
    """``weights`` with this head. The rows marked ``cautious`` go to the cautious head too."""
    weights = weights | {"class/weight": weight, "class/bias": bias}
    if cautious is None:
        return weights
    return weights | {
        "class/cautious_weight": weight.where(cautious[:, None], weights["class/cautious_weight"]),
        "class/cautious_bias": bias.where(cautious, weights["class/cautious_bias"]),
    }


def moved(
    weights: Weights, weight: Tensor, bias: Tensor, *, cautious: Tensor | None = None
) -> Weights:
    """:func:`with_head`, for a change of the head."""
    head = weights["class/weight"] + weight, weights["class/bias"] + bias
    return with_head(weights, *head, cautious=cautious)


def backbone_part(weights: Weights) -> Weights:
    """The backbone's own tensors among ``weights``, by their names in the module."""
    return {k.replace(BACKBONE, "model."): v for k, v in weights.items() if k.startswith(BACKBONE)}


class Network(FrozenHead):
    """A package's frozen parts on a device."""

    def __init__(self, package: Package, device: str = "auto") -> None:
        super().__init__(package, pick_device(device))
        self.backbone = (Int8Backbone if device.lower() == INT8 else Backbone).of(package, device)

    def tuned(self, weights: Weights) -> Backbone:
        """The backbone with ``weights`` in it: the frozen one itself, if they leave it alone."""
        part = backbone_part(weights)
        if all(value.equal(self.backbone.get_parameter(name)) for name, value in part.items()):
            return self.backbone
        backbone = Backbone.of(self.package, str(self.device))
        copies = {name: value.detach().clone() for name, value in part.items()}
        backbone.load_state_dict(copies, strict=False, assign=True)
        return backbone

    def embed(self, weights: Weights, samples: Sequence[Sample], cache: Path) -> Embedding:
        """Standardised features. Only those of the frozen backbone are cached."""
        backbone = self.tuned(weights)
        frozen = backbone is self.backbone
        found = embed(backbone, samples, cache if frozen else None)
        return Embedding(self.standardise(found.features[0]), found.unreadable)

    def trace(self, weights: Weights, pixels: Tensor) -> Tensor:
        """Standardised features of pixels from 0 to 1, differentiable in ``weights``."""
        images = self.backbone.normalise(pixels)
        return self.standardise(functional_call(self.backbone, backbone_part(weights), images))


@lru_cache(maxsize=1)
def network_of(package: Package, device: str) -> Network:
    """A network never changes, so the simulated sites of one process share one."""
    return Network(package, device)
