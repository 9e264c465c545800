"""A package's network for nuclei, and the model that a site keeps."""

from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from tada.adaptation.head import FrozenHead
from tada.adaptation.network import Weights, adapt, classify
from tada.adaptation.roles import Roles
from tada.adaptation.site_model import Decision
from tada.data.masks.instances import Nuclei
from tada.encoders.device import pick_device
from tada.encoders.preprocessing import Preprocessing
from tada.package.file import FOREGROUND, Package
from tada.recipe import Recipe
from tada.tasks.nuclei import stain
from tada.tasks.nuclei.features import View
from tada.tasks.nuclei.hierarchy import type_logits
from tada.tasks.nuclei.maps import separate
from tada.tasks.nuclei.network import Body
from tada.tasks.registry import NUCLEI_MODEL


def foreground_part(weights: Weights) -> Weights:
    """The foreground head and its adapter, under the names that any head has."""
    return {k.removeprefix(FOREGROUND): v for k, v in weights.items() if k.startswith(FOREGROUND)}


class FrozenNetwork:
    """A package's frozen parts on a device."""

    def __init__(self, package: Package, device: str = "auto") -> None:
        self.package, self.device = package, pick_device(device)
        self.types = FrozenHead(package, self.device)
        self.foreground = FrozenHead(package, self.device, FOREGROUND)
        self._distances = self.types.part("distances")
        stages, width = len(package.info.taps), self._distances["weight"].shape[1]
        self.body = Body(package.info.backbone, stages, width, pretrained=False)
        self.body.load_state_dict(self.types.part("backbone"))
        self.body.to(self.device).eval().requires_grad_(False)

    def initial_weights(self, classes: tuple[str, ...], recipe: Recipe) -> Weights:
        return self.types.tensors(self.package.initial_state(classes, recipe).arrays)

    def outline(self, view: View, weights: Weights) -> np.ndarray:
        """The nuclei of an image, numbered from 1."""
        head, finest = foreground_part(weights), view.finest.flatten(0, 1)
        logits = classify(head, adapt(head, self.foreground.standardise(finest)))
        maps = view.enlarged(torch.cat([logits, F.linear(finest, **self._distances)], 1))
        return separate((maps[1] - maps[0]).sigmoid().cpu().numpy(), maps[2:].cpu().numpy())


@lru_cache(maxsize=1)
def segmenter_of(package: Package, device: str) -> FrozenNetwork:
    """A segmenter never changes, so the simulated sites of one process share one."""
    return FrozenNetwork(package, device)


@dataclass(frozen=True, eq=False)
class NucleiModel:
    """A package's network with a site's heads.

    Among the ``weights``, ``possible`` marks the classes that it predicts, and ``stain`` has the
    factors on an image's haematoxylin and eosin.
    """

    segmenter: FrozenNetwork
    classes: tuple[str, ...]
    weights: Weights
    decision: Decision

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> "NucleiModel":
        """The source's model as it is. The parts of a class share its probability equally."""
        segmenter, classes = segmenter_of(package, device), package.taxonomy.leaves
        weights = segmenter.initial_weights(classes, Recipe(task="nuclei"))
        weights["possible"] = torch.ones_like(weights["class/bias"])
        weights |= segmenter.types.tensors({"stain": stain.UNCHANGED})
        decision = Decision("source-only", "This is the source's model, not adapted.")
        return cls(segmenter, classes, weights, decision)

    @classmethod
    def load(cls, path: Path, packages: Path, device: str = "auto") -> "NucleiModel":
        """Read a model, and from the folder ``packages`` the package that it builds on."""
        arrays, fields = NUCLEI_MODEL.read_arrays(path)
        segmenter = segmenter_of(Package.under(path, packages, fields["package"]), device)
        weights = segmenter.types.tensors(arrays)
        return cls(segmenter, tuple(fields["classes"]), weights, Decision(**fields["decision"]))

    def save(self, path: Path) -> None:
        fields = {"package": self.package.digest, "classes": self.classes}
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.weights.items()}
        NUCLEI_MODEL.write_arrays(path, arrays, fields | {"decision": asdict(self.decision)})

    @property
    def package(self) -> Package:
        return self.segmenter.package

    @property
    def preprocessing(self) -> Preprocessing:
        return self.package.preprocessing

    @torch.no_grad()
    def segment(self, pixels: np.ndarray) -> Nuclei:
        """The nuclei of ``(height, width, 3)`` bytes, in one pass of the network.

        A nucleus's class is the type head's answer to the mean of its pixels' features.
        """
        pixels = stain.scaled(pixels, self.weights["stain"].cpu().numpy())
        view, possible = View(self.segmenter.body, pixels), self.weights["possible"] > 0
        instances = self.segmenter.outline(view, self.weights)
        features = self.segmenter.types.standardise(view.describe(instances).mean(1))
        logits = type_logits(self._roles, self.weights, adapt(self.weights, features), possible)
        confidence, best = logits.softmax(1).max(1)
        labels = [self.classes[index] for index in best.tolist()]
        return Nuclei.of(instances, labels, None, confidence.cpu().numpy())

    @cached_property
    def _roles(self) -> Roles:
        return Roles.of(self.package.taxonomy, self.classes, self.segmenter.device)
