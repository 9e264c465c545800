"""Bags as the audit's attackers hold them: whole, and knowing how a site picks their best tiles."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.exposure import Exposure, as_array
from tada.adaptation.method import MethodState
from tada.package.file import Arrays
from tada.tasks.bags.methods import Auto, ClassFit
from tada.tasks.bags.site import BagSite, contrast, weighted_means
from tada.tasks.bags.site_data import BagData


@dataclass(eq=False)
class BagExposure(Exposure):
    """A bag's feature is its term in :func:`contrast`, under a head fitted to all the bags."""

    @torch.no_grad()
    def __post_init__(self) -> None:
        samples, network = [replace(s, split="train") for s in self.samples], self.network
        data = BagData(network.package, samples, self.recipe, self.cache, str(network.device), ())
        rows = [row for row in range(len(samples)) if row not in data.unreadable]
        self._site = site = data.site(rows, self.classes)
        places = {id(sample): row for row, sample in enumerate(samples)}
        self.rows = [places[id(first)] for first in site.pool.samples]
        self.features = as_array(weighted_means(site.tiles, site.bags, self._weights(site)))

    def logits(self, weights: Arrays) -> np.ndarray:
        every = torch.ones_like(self._site.seen)
        return as_array(self._site.logits(self.network.tensors(weights), every))

    def _weights(self, site: BagSite) -> Tensor:
        method, bags = Auto(self.recipe), site.bags
        initial = method.initial_state(MethodState.unlabelled(site.source_weights))
        weights, background = 1 / bags.sizes[bags.owners], site.pool.labels[:, 0]
        for index in site.pool.labelled_classes[1:].nonzero()[:, 0].add(1).tolist():
            scorer, _, fraction = ClassFit(site, initial, index, method.options).best()
            own = contrast(bags, scorer.scores, fraction, site.pool.labels[:, index], background)
            theirs = (site.pool.labels[:, index] + background)[bags.owners] > 0
            weights = torch.where(theirs, own.abs(), weights)
        return weights
