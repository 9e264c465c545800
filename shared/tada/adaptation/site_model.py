"""The model that a site keeps and predicts with."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from tada.adaptation.features import Features
from tada.adaptation.network import NETWORK, Network, Weights, adapt, classify
from tada.data.sample import Sample
from tada.encoders.embedding import features_of
from tada.encoders.preprocessing import Preprocessing
from tada.equations.familiarity import strangeness
from tada.package.file import NO_LIMIT, Package
from tada.recipe import Recipe
from tada.runtime.files import Format
from tada.scores.predictions import Predictions

FORMAT = Format("site model", 1)

IMAGES_AT_ONCE = 128


@dataclass(frozen=True)
class Decision:
    """Which model the guard kept, why, and the held-out macro-F1 of those it compared."""

    chosen: str
    reason: str
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Calibration:
    """How logits become probabilities and flags.

    Attributes:
        review_below: The confidence under which a person should look.
        unfamiliar_above: The strangeness over which an image is unlike the known ones.
    """

    temperature: float = 1.0
    review_below: float = 0.8
    unfamiliar_above: float = NO_LIMIT


@dataclass(frozen=True, eq=False)
class SiteModel:
    """A package's network with a site's weights.

    Besides adapter, head and any tuned backbone, ``weights`` may hold ``familiar/``: the mean and
    spread of the site's features. Without it, the familiar images are the source's.
    """

    network: Network
    classes: tuple[str, ...]
    weights: Weights
    calibration: Calibration
    decision: Decision

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> "SiteModel":
        """The source's model as it is."""
        return cls.unadapted(Network(package, device))

    @classmethod
    def unadapted(cls, network: Network) -> "SiteModel":
        package = network.package
        classes = package.taxonomy.leaves
        arrays = package.initial_state(classes, Recipe()).arrays
        weights = network.tensors({k: v for k, v in arrays.items() if k.startswith(NETWORK)})
        parents = [package.taxonomy.parent(name) for name in classes]
        siblings = torch.tensor([parents.count(p) for p in parents], device=network.device)
        weights["class/weight"] *= siblings[:, None]
        weights["class/bias"] *= siblings
        weights["class/bias"] -= package.info.temperature * siblings.log()
        calibration = Calibration(
            package.info.temperature, unfamiliar_above=package.info.unfamiliar_above
        )
        decision = Decision("source-only", "This is the source's model, not adapted.")
        return cls(network, classes, weights, calibration, decision)

    @classmethod
    def load(cls, path: Path, packages: Path, device: str = "auto") -> "SiteModel":
        """Read a model, and from the folder ``packages`` the package that it builds on."""
        arrays, fields = FORMAT.read_arrays(path)
        network = Network(Package.under(path, packages, fields["package"]), device)
        return cls(
            network,
            tuple(fields["classes"]),
            network.tensors(arrays),
            Calibration(**fields["calibration"]),
            Decision(**fields["decision"]),
        )

    def save(self, path: Path) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.weights.items()}
        fields = {
            "package": self.package.digest,
            "classes": self.classes,
            "calibration": asdict(self.calibration),
            "decision": asdict(self.decision),
        }
        FORMAT.write_arrays(path, arrays, fields)

    @property
    def package(self) -> Package:
        return self.network.package

    @property
    def preprocessing(self) -> Preprocessing:
        return self.package.preprocessing

    def predict(self, images: Iterable[Image.Image]) -> Predictions:
        """Predict any number of images, holding only a few at a time."""
        pixels, backbone = map(self.preprocessing.pixels, images), self._module.backbone

        def chunks() -> Iterator[Tensor]:
            yield self.weights["adapter/shift"].new_empty(0, self._width)
            while batch := list(islice(pixels, IMAGES_AT_ONCE)):
                features = features_of(backbone, np.stack(batch))
                yield self.network.standardise(torch.from_numpy(features))

        return Predictions.joined(map(self.judge, chunks()))

    def examine(self, samples: Sequence[Sample], cache: Path) -> tuple["Adapted", Predictions]:
        """The features that the head reads, and the predictions. Unreadable images have NaN."""
        features = Features(self.network, self.weights, samples, cache)
        return Adapted(self.weights, features), self.judge_all(features)

    def module(self) -> nn.Module:
        """The model as a module from normalised pixels to probabilities, for export."""
        return self._module

    def logits(self, features: Tensor) -> Tensor:
        """Logits before the temperature."""
        return classify(self.weights, adapt(self.weights, features))

    def strangeness(self, features: Tensor) -> Tensor:
        mean, scale = self.weights.get("familiar/mean", 0), self.weights.get("familiar/scale", 1)
        return strangeness((features - mean) / scale)

    def probabilities(self, features: Tensor) -> Tensor:
        """Calibrated probabilities. An unfamiliar image keeps its label, with little confidence."""
        return self._assess(features)[0]

    def judge_all(self, features: Features) -> Predictions:
        """:meth:`judge` a chunk at a time."""
        return Predictions.joined(map(self.judge, features.chunks()))

    @torch.no_grad()
    def judge(self, features: Tensor) -> Predictions:
        """Predictions from standardised features."""
        probabilities, unfamiliar = self._assess(features)
        confidence = probabilities.amax(1)
        uncertainty = torch.special.entr(probabilities).sum(1) / math.log(len(self.classes))
        review = unfamiliar | ~(confidence >= self.calibration.review_below)
        arrays = (probabilities, uncertainty.clamp(0, 1), review, unfamiliar)
        return Predictions(self.classes, *(array.cpu().numpy() for array in arrays))

    def _assess(self, features: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = (self.logits(features) / self.calibration.temperature).softmax(1)
        unfamiliar = self.strangeness(features) > self.calibration.unfamiliar_above
        doubtful = 0.1 * probabilities + 0.9 / len(self.classes)
        return torch.where(unfamiliar[:, None], doubtful, probabilities), unfamiliar

    @property
    def _width(self) -> int:
        return len(self.weights["adapter/shift"])

    @cached_property
    def _module(self) -> "_Classifier":
        return _Classifier(self).eval()


@dataclass(frozen=True)
class Adapted:
    """What the head reads, like an array whose rows are computed when they are asked for."""

    weights: Weights
    features: Features

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return adapt(self.weights, self.features[rows]).cpu().numpy()


class _Classifier(nn.Module):
    def __init__(self, model: SiteModel) -> None:
        super().__init__()
        self.backbone = model.network.tuned(model.weights)
        self._model = model

    def forward(self, images: Tensor) -> Tensor:
        return self._model.probabilities(self._model.network.standardise(self.backbone(images)))
