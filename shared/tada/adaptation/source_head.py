"""A linear head of the source's, with what the package says about it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from tada.equations.laplace import KroneckerPosterior
from tada.package.file import Package


class SourceHead:
    """The standardisation, weights, posterior and gradient statistics of a head, on a device.

    Args:
        prefix: How the names of the head's parts start, in a package with several heads.
    """

    def __init__(self, package: Package, device: torch.device, prefix: str = "") -> None:
        self.package, self.device, self._prefix = package, device, prefix
        self.standardisation, self.head = self.part("features"), self.part("head")
        laplace = self.part("laplace")
        self.posterior = KroneckerPosterior(**laplace) if laplace else None

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}

    def part(self, name: str) -> dict[str, Tensor]:
        return self.tensors(self.package.part(self._prefix + name))

    def standardise(self, features: Tensor) -> Tensor:
        mean, scale = self.standardisation["mean"], self.standardisation["scale"]
        return (features.to(self.device) - mean) / scale

    def source_logits(self, features: Tensor) -> Tensor:
        return torch.addmm(self.head["bias"], features, self.head["weight"].T)
