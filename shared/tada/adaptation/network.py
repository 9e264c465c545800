"""A package's network for whole images: the backbone, and the source's head."""

import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from torch import Tensor
from torch.func import functional_call

from tada.adaptation.source_head import SourceHead
from tada.adaptation.weights import BACKBONE, Weights, backbone_part
from tada.data.sample import Sample
from tada.encoders.batches import Batches
from tada.encoders.device import pick_device
from tada.encoders.embedding import Embedding, embed
from tada.encoders.encoder import Encoder, load_encoder
from tada.package.file import Package


def encoder_of(package: Package, device: str) -> Encoder:
    return load_encoder(package.info, package.part("backbone"), device)


class Network(SourceHead):
    """A package's frozen parts on a device. Sites share it, so ``backbone`` must not be changed."""

    def __init__(self, package: Package, device: str = "auto") -> None:
        super().__init__(package, pick_device(device))
        self.backbone = encoder_of(package, device)
        self.training_batches = Batches(self.device, sys.maxsize)

    def copy_backbone(self) -> Encoder:
        """A backbone with tensors of its own, which a method may change in place."""
        return self._backbone_with(self.backbone.state_dict())

    def changes(self, backbone: Encoder) -> Weights:
        """The parameters and buffers in which a copy differs from the package's backbone."""
        frozen, own = self.backbone.model.state_dict(), backbone.model.state_dict()
        return {BACKBONE + k: v.clone() for k, v in own.items() if not v.equal(frozen[k])}

    def tuned(self, weights: Weights) -> Encoder:
        """The backbone with ``weights`` in it: the frozen one itself, if they leave it alone."""
        part, frozen = backbone_part(weights), self.backbone.state_dict()
        if all(value.equal(frozen[name]) for name, value in part.items()):
            return self.backbone
        return self._backbone_with(part)

    def embed(self, weights: Weights, samples: Sequence[Sample], cache: Path | None) -> Embedding:
        """Standardised features. Only those of the frozen backbone are cached."""
        backbone = self.tuned(weights)
        found = embed(backbone, samples, cache if backbone is self.backbone else None)
        return Embedding(self.standardise(found.features[0]), found.unreadable)

    def trace(self, weights: Weights, pixels: Tensor) -> Tensor:
        """Standardised features of pixels from 0 to 1, differentiable in ``weights``."""
        forward = partial(functional_call, self.backbone, backbone_part(weights))
        features = self.training_batches.trace(forward, self.backbone.normalise(pixels))
        return self.standardise(features)

    def _backbone_with(self, tensors: Weights) -> Encoder:
        backbone = encoder_of(self.package, str(self.device))
        copies = {name: value.detach().clone() for name, value in tensors.items()}
        backbone.load_state_dict(copies, strict=False, assign=True)
        return backbone


@lru_cache(maxsize=1)
def network_of(package: Package, device: str) -> Network:
    """A network never changes, so the simulated sites of one process share one."""
    return Network(package, device)
