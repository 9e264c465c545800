"""The model of findings that a site keeps and predicts with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from tada.data.sample import Sample
from tada.package.file import Package
from tada.scores.predictions import Predictions
from tada.scores.tables import write_predictions
from tada.tasks.classification.model import Classifier
from tada.tasks.multilabel.predictions import Findings
from tada.tasks.multilabel.scoring import Calls
from tada.tasks.multilabel.site import SigmoidHead

THRESHOLDS = "thresholds"


class FindingsModel(Classifier):
    """``weights`` also holds the ``thresholds``: the probability from which a finding is called."""

    Head = SigmoidHead

    @classmethod
    def source_only(cls, package: Package, device: str = "auto") -> Self:
        model = super().source_only(package, device)
        return replace(model, weights=model.weights | model.network.part("findings"))

    @torch.no_grad()
    def predictions(self, features: Tensor) -> Findings:
        probabilities, unfamiliar = self._assess(features)
        entropy = torch.special.entr(probabilities) + torch.special.entr(1 - probabilities)
        arrays = (probabilities, entropy.amax(1) / math.log(2), unfamiliar, unfamiliar)
        arrays_and_thresholds = (a.cpu().numpy() for a in (*arrays, self.weights[THRESHOLDS]))
        found = Findings(self.classes, *arrays_and_thresholds)
        sure = found.confidence >= self.calibration.review_below
        return replace(found, review=found.unfamiliar | ~sure)

    def answers(self, samples: Sequence[Sample], predictions: Any) -> Calls:
        return Calls.of(samples, predictions)

    def described(self) -> dict[str, Any]:
        return {
            "reading": "Each finding has a probability of its own, and is called from its entry in "
            "`thresholds` on.",
            "thresholds": self.weights[THRESHOLDS].tolist(),
        }

    @staticmethod
    def write_tables(
        path: Path,
        samples: Sequence[Sample],
        predictions: Predictions,
        unreadable: Mapping[int, str],
        *_: Any,
        **__: Any,
    ) -> list[Path]:
        write_predictions(path, samples, predictions, unreadable)
        return [path]

    def _assess(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """An unfamiliar image keeps its probabilities: a rare finding can be what makes it so."""
        unfamiliar = self.strangeness(features) > self.calibration.unfamiliar_above
        return self.logits(features).sigmoid(), unfamiliar
