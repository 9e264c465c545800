"""The classifier that a site keeps and predicts with."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from tada.adaptation import head
from tada.adaptation.features import Features
from tada.adaptation.network import Network, network_of
from tada.adaptation.roles import Roles
from tada.adaptation.site_model import UNADAPTED, Calibration, SiteModel
from tada.adaptation.weights import Weights, adapt
from tada.data.sample import Sample
from tada.encoders.embedding import features_of
from tada.equations.familiarity import softened, strangeness
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada.scores.conformal import PredictionSets
from tada.scores.metrics import Answers
from tada.scores.operating_point import OperatingPoint
from tada.scores.predictions import Predictions
from tada.scores.tables import write_groups, write_predictions
from tada.tasks.classification.source_weights import source_weights

IMAGES_AT_ONCE = 128


class Classifier(SiteModel):
    """Every route from an image ends in :meth:`predictions`.

    ``weights`` may also hold ``familiar/``: the mean and spread of the site's features. Without
    it, the familiar images are the source's.
    """

    Head: ClassVar[type[head.Head]] = head.Head

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> Self:
        """The parts of a class divide its probability equally."""
        info, classes = package.info, package.taxonomy.leaves
        weights = network_of(package, device).tensors(source_weights(package, classes, Recipe()))
        parents = [package.taxonomy.parent(name) for name in classes]
        siblings = weights["class/bias"].new_tensor([parents.count(p) for p in parents])
        weights["class/weight"] *= siblings[:, None]
        weights["class/bias"] *= siblings
        weights["class/bias"] -= info.temperature * siblings.log()
        calibration = Calibration(info.temperature, unfamiliar_above=info.unfamiliar_above)
        return cls(package, device, classes, weights, UNADAPTED, calibration)

    @cached_property
    def network(self) -> Network:
        return network_of(self.package, self.device)

    def predict(self, images: Iterable[Image.Image]) -> Predictions:
        """Predict any number of images, holding only a few at a time."""
        pixels, backbone = map(self.preprocessing.pixels, images), self.module.backbone

        def chunks() -> Iterator[Tensor]:
            yield self.weights["class/weight"][:0]
            while batch := list(islice(pixels, IMAGES_AT_ONCE)):
                features = features_of(backbone, np.stack(batch))
                yield self.network.standardise(torch.from_numpy(features))

        return Predictions.joined(map(self.predictions, chunks()))

    def examine(self, samples: Sequence[Sample], cache: Path) -> tuple["Adapted", Predictions]:
        """The features that the head reads, and the predictions. Unreadable images have NaN."""
        features = Features(self.network, self.weights, samples, cache)
        return Adapted(self.weights, features), self.predict_features(features)

    def answerer(
        self, samples: Sequence[Sample], cache: Path, notes: list[str]
    ) -> Callable[[Sequence[int]], Any]:
        adapted, predictions = self.examine(samples, cache)
        if unreadable := adapted.features.unreadable:
            if len(unreadable) == len(samples):
                raise TadaError(f"No image can be read. {samples[0].path}: {unreadable[0]}.")
            first = samples[min(unreadable)].name
            count = counted(len(unreadable), "unreadable image")
            notes.append(f"Counted as wrong: {count}, such as {first}.")
        return lambda rows: self.answers([samples[row] for row in rows], predictions.rows(rows))

    def answers(self, samples: Sequence[Sample], predictions: Predictions) -> Any:
        """What the task's scoring keeps of these predictions."""
        return Answers.of(samples, predictions)

    def described(self) -> dict[str, Any]:
        """For an export: how the output is read, in words under ``reading``, and any figures."""
        return {"reading": "The output is a probability for each class, and the highest one wins."}

    @staticmethod
    def write_tables(
        path: Path,
        samples: Sequence[Sample],
        predictions: Predictions,
        unreadable: Mapping[int, str],
        point: OperatingPoint | None = None,
        sets: PredictionSets | None = None,
    ) -> list[Path]:
        """Write a row for each sample, and beside that table one for patients and for slides."""
        write_predictions(path, samples, predictions, unreadable, point, sets)
        return [path, *write_groups(path, samples, predictions, point)]

    def logits(self, features: Tensor) -> Tensor:
        """Logits before the temperature."""
        every = torch.ones_like(self.weights["class/bias"], dtype=torch.bool)
        return self._head.logits(self.weights, adapt(self.weights, features), every)

    def strangeness(self, features: Tensor) -> Tensor:
        mean, scale = self.weights.get("familiar/mean", 0), self.weights.get("familiar/scale", 1)
        return strangeness((features - mean) / scale)

    def probabilities(self, features: Tensor) -> Tensor:
        """Calibrated probabilities. An unfamiliar image keeps its label, with less confidence."""
        return self._assess(features)[0]

    def predict_features(self, features: Features) -> Predictions:
        """:meth:`predictions` a chunk at a time."""
        return Predictions.joined(map(self.predictions, features.chunks()))

    @torch.no_grad()
    def predictions(self, features: Tensor) -> Predictions:
        """Predictions from standardised features."""
        probabilities, unfamiliar = self._assess(features)
        confidence = probabilities.amax(1)
        uncertainty = torch.special.entr(probabilities).sum(1) / math.log(len(self.classes))
        tied = (probabilities == confidence[:, None]).sum(1) > 1
        review = unfamiliar | tied | ~(confidence >= self.calibration.review_below)
        arrays = (probabilities, uncertainty.clamp(0, 1), review, unfamiliar)
        return Predictions(self.classes, *(array.cpu().numpy() for array in arrays))

    def _assess(self, features: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self._head.probabilities(
            self.logits(features) / self.calibration.temperature
        )
        excess = self.strangeness(features) / max(self.calibration.unfamiliar_above, 1e-6)
        return softened(probabilities, excess), excess > 1

    @cached_property
    def _head(self) -> head.Head:
        return self.Head(Roles.of(self.package.taxonomy, self.classes, self.network.device))

    @cached_property
    def module(self) -> "_Module":
        """The model as a module from normalised pixels to probabilities, for export."""
        return _Module(self).eval()

    @property
    def flagging_module(self) -> nn.Module:
        """:attr:`module`, which also tells whether each image is unfamiliar."""
        return _FlaggingModule(self).eval()


@dataclass(frozen=True)
class Adapted:
    """What the head reads, like an array whose rows are computed when they are asked for."""

    weights: Weights
    features: Features

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return adapt(self.weights, self.features[rows]).cpu().numpy()


class _Module(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.backbone = model.network.tuned(model.weights)
        self._model = model
        model.logits(model.weights["class/weight"])  # Builds the head, which tracing must not.

    def forward(self, images: Tensor) -> Tensor:
        return self._model.probabilities(self._model.network.standardise(self.backbone(images)))


class _FlaggingModule(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.backbone, self._model = model.module.backbone, model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._model._assess(self._model.network.standardise(self.backbone(images)))
