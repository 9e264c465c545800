"""Whole images as the audit's attackers hold them."""

from dataclasses import dataclass

import numpy as np
import torch

from tada.adaptation.exposure import Exposure, as_array
from tada.adaptation.weights import adapt, backbone_part, classify
from tada.package.file import Arrays


@dataclass(eq=False)
class ImageExposure(Exposure):
    @torch.no_grad()
    def __post_init__(self) -> None:
        self._frozen = self.network.embed({}, self.samples, self.cache).features.nan_to_num()
        self.rows, self.features = list(range(len(self.samples))), as_array(self._frozen)

    @torch.no_grad()
    def logits(self, weights: Arrays) -> np.ndarray:
        tensors, features = self.network.tensors(weights), self._frozen
        if backbone_part(tensors):
            features = self.network.embed(tensors, self.samples, self.cache).features.nan_to_num()
        return as_array(classify(tensors, adapt(tensors, features)))
