"""A site's standardised features, however many images it has."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.network import Network
from tada.adaptation.weights import Weights
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.decoding import content_keys
from tada.encoders.embedding import Embedding, embed_chunks

HELD_IMAGES = 20_000
"""The features of up to this many images stay in memory. Others are read again when needed."""


class Features:
    """What ``weights``' backbone gives for each sample, with NaN for an unreadable image.

    Args:
        cache: Holds the frozen backbone's features. Those of a tuned one are never cached.

    Attributes:
        keys: Each sample's content key; none where the cache is not used.
        unreadable: The cause, by position. It is complete after one pass through :meth:`chunks`.
    """

    def __init__(
        self, network: Network, weights: Weights, samples: Sequence[Sample], cache: Path | None
    ) -> None:
        self._network, self._samples = network, samples
        self._backbone = network.tuned(weights)
        self._cache = cache if self._backbone is network.backbone else None
        self.keys = content_keys(samples) if self._cache else []
        self.unreadable: dict[int, str] = {}
        self._held: Tensor | None = None

    def chunks(self) -> Iterator[Tensor]:
        """All the features, in consecutive parts. The first pass embeds what the cache lacks."""
        if self._held is not None:
            yield self._held
            return
        found = embed_chunks(self._backbone, self._samples, self._cache, keys=self.keys)
        if len(self._samples) <= HELD_IMAGES:
            self._held = self._accept(Embedding.joined(found))
            yield self._held
        else:
            yield from map(self._accept, found)

    def scan(self) -> dict[int, str]:
        """Embed what the cache lacks, and return ``unreadable``."""
        for _ in self.chunks():
            pass
        return self.unreadable

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        """The features of these readable images."""
        if self._held is not None:
            return self._held[torch.as_tensor(rows, dtype=torch.long)]
        samples, keys = [self._samples[r] for r in rows], self.keys and [self.keys[r] for r in rows]
        found = Embedding.joined(embed_chunks(self._backbone, samples, self._cache, keys=keys))
        for row, cause in found.unreadable.items():
            raise UnreadableImage(samples[row].path, cause)
        return self._network.standardise(found.features[0])

    def _accept(self, embedding: Embedding) -> Tensor:
        self.unreadable |= embedding.unreadable
        return self._network.standardise(embedding.features[0])
