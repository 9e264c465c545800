"""A site whose rows are whole images, so a method can also read pixels and tune the encoder."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.network import Network
from tada.adaptation.site import Site
from tada.adaptation.weights import Weights, backbone_part
from tada.data.sample import UnreadableImage
from tada.encoders.embedding import load_pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSite(Site):
    """Attributes:
    frozen: The pool's features under the package's own backbone.
    secret: A digest of the pool's images and labels, to seed noise that others must not know.
    """

    source: Network
    frozen: Tensor
    secret: bytes
    _embedded: list[tuple[Weights, Tensor]] = field(default_factory=list)

    def pixels(self, rows: Tensor) -> Tensor:
        """``(rows, 3, size, size)`` bytes on the CPU: the images at these places in the pool."""
        samples = [self.pool.samples[row] for row in rows.tolist()]
        loaded = load_pixels(self.source.backbone, samples)
        for image in loaded:
            if isinstance(image, UnreadableImage):
                raise image
        return torch.from_numpy(np.array(loaded))

    def features(self, weights: Weights) -> Tensor:
        """The images are embedded anew for a changed backbone, unless it is one of the last two."""
        if not (part := backbone_part(weights)):
            return self.frozen
        for known, features in self._embedded:
            if known.keys() == part.keys() and all(known[k].equal(part[k]) for k in part):
                return features
        found = self.source.embed(weights, self.pool.samples, None)
        for row, cause in found.unreadable.items():
            raise UnreadableImage(self.pool.samples[row].path, cause)
        features = found.features
        self._embedded[:] = [*self._embedded[-1:], (part, features)]
        return features

    def with_local_weights(self, weights: Weights) -> Self:
        """The site with these ``local_weights``, and with its pool embedded by their backbone."""
        pool = self.pool.with_features(self.features(weights))
        return replace(self, pool=pool, local_weights=weights)
