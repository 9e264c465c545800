"""A package's network for nuclei, and the model that a site keeps."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F

from tada.adaptation.roles import Roles
from tada.adaptation.site_model import UNADAPTED, SiteModel
from tada.adaptation.source_head import SourceHead
from tada.adaptation.weights import Weights, adapt, classify
from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, UnreadableImage
from tada.encoders.device import pick_device
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.console import tracked
from tada.tasks.nuclei import stain
from tada.tasks.nuclei.features import FeatureMaps
from tada.tasks.nuclei.fields import load_pixels
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.hierarchy import foreground_part, type_logits
from tada.tasks.nuclei.maps import blank, separate
from tada.tasks.nuclei.metrics import Matches
from tada.tasks.nuclei.network import Body
from tada.tasks.nuclei.source_weights import FOREGROUND, source_weights
from tada.tasks.nuclei.tiles import segment_image


class FrozenNetwork:
    """A package's frozen parts on a device."""

    def __init__(self, package: Package, device: str = "auto") -> None:
        self.package, self.device = package, pick_device(device)
        self.types = SourceHead(package, self.device)
        self.foreground = SourceHead(package, self.device, FOREGROUND)
        self._distances = self.types.part("distances")
        stages, width = len(package.info.taps), self._distances["weight"].shape[1]
        self.body = Body(package.info.backbone, stages, width, pretrained=False)
        self.body.load_state_dict(self.types.part("backbone"))
        self.body.to(self.device).eval().requires_grad_(False)

    def source_weights(self, classes: tuple[str, ...], recipe: Recipe) -> Weights:
        return self.types.tensors(source_weights(self.package, classes, recipe))

    def outline(self, view: FeatureMaps, weights: Weights) -> np.ndarray:
        """The nuclei of an image, numbered from 1."""
        head, finest = foreground_part(weights), view.finest.flatten(0, 1)
        logits = classify(head, adapt(head, self.foreground.standardise(finest)))
        maps = view.enlarged(torch.cat([logits, F.linear(finest, **self._distances)], 1))
        foreground = (maps[1] - maps[0]).sigmoid().cpu().numpy() * ~blank(view.pixels)
        return separate(foreground, maps[2:].cpu().numpy())


@lru_cache(maxsize=1)
def frozen_network(package: Package, device: str) -> FrozenNetwork:
    """It never changes, so the simulated sites of one process share one."""
    return FrozenNetwork(package, device)


class NucleiModel(SiteModel):
    """A package's network with a site's heads.

    Among the ``weights``, ``possible`` marks the classes that it predicts, and ``stain`` has the
    factors on an image's haematoxylin and eosin.
    """

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> Self:
        """The parts of a class divide its probability equally."""
        network, classes = frozen_network(package, device), package.taxonomy.leaves
        weights = network.source_weights(classes, Recipe())
        weights["possible"] = torch.ones_like(weights["class/bias"])
        weights |= network.types.tensors({"stain": stain.UNCHANGED})
        return cls(package, device, classes, weights, UNADAPTED)

    @cached_property
    def network(self) -> FrozenNetwork:
        return frozen_network(self.package, self.device)

    @torch.no_grad()
    def segment(self, pixels: np.ndarray) -> Nuclei:
        """The nuclei of ``(height, width, 3)`` bytes, in one pass of the network.

        A nucleus's class is the type head's answer to the mean of its pixels' features.
        """
        pixels = stain.scaled(pixels, self.weights["stain"].cpu().numpy())
        view, possible = FeatureMaps(self.network.body, pixels), self.weights["possible"] > 0
        instances = self.network.outline(view, self.weights)
        features = self.network.types.standardise(view.describe(instances).mean(1))
        logits = type_logits(self._roles, self.weights, adapt(self.weights, features), possible)
        confidence, best = logits.softmax(1).max(1)
        labels = [self.classes[index] for index in best.tolist()]
        return Nuclei.of(instances, labels, None, confidence.cpu().numpy())

    def answerer(
        self, samples: Sequence[Sample], cache: Path, notes: list[str]
    ) -> Callable[[Sequence[int]], Matches]:
        """Segment the test images once. The result gives the matches, by patient, of any rows."""
        scale, each = self.preprocessing.scale, []
        for sample in tracked("Finding nuclei", samples):
            try:
                found = segment_image(self.segment, load_pixels(sample, scale))
            except UnreadableImage:
                found = None
            each.append(Findings.of([sample], self.classes, [found], scale).matches)

        return lambda rows: Matches.by_patient(
            ((samples[row].patient, each[row]) for row in rows), self.classes
        )

    @cached_property
    def _roles(self) -> Roles:
        return Roles.of(self.package.taxonomy, self.classes, self.network.device)
