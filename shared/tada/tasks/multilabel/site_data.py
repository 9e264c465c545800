"""A site's images as one feature vector each, with what is known of each finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.calibration import REVIEWED
from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import MethodState
from tada.adaptation.site_data import Outcome
from tada.adaptation.site_model import Calibration, Decision
from tada.encoders.embedding import patient_numbers
from tada.equations.familiarity import strangeness_limit
from tada.equations.logistic import f1_threshold
from tada.tasks.classification.model import Classifier
from tada.tasks.classification.site_data import ImageData
from tada.tasks.multilabel.model import THRESHOLDS, FindingsModel
from tada.tasks.multilabel.reading import states
from tada.tasks.multilabel.site import FindingsPool, PrincipalGeometry


@dataclass(eq=False)
class FindingsData(ImageData):
    Model = FindingsModel

    def pool(self, rows: Sequence[int], classes: tuple[str, ...]) -> FindingsPool:
        samples, features = [self.samples[row] for row in rows], self._frozen[rows]
        said = features.new_tensor(states(samples, classes))
        return FindingsPool(
            samples,
            PrincipalGeometry(features, learn_metric=False),
            patient_numbers(samples).to(features.device),
            allowed=said != 0,
            named=(said >= 0).any(1),
            found=said > 0,
        )

    def patient_sums(self, rows: Sequence[int], classes: tuple[str, ...]) -> Iterator[np.ndarray]:
        """A patient's findings divide the length of 1 between them."""
        for term in super().patient_sums(rows, classes):
            yield term / max(float(np.linalg.norm(term)) * (1 + 1e-6), 1)

    def model(
        self, site: ImageSite, state: MethodState, possible: Tensor, decision: Decision
    ) -> Classifier:
        """A finding that no site has labels for keeps the source's threshold with its head."""
        model = super().model(
            site, state, possible & (site.seen | site.pool.labels.any(0)), decision
        )
        thresholds = f1_threshold(model.logits(site.pool.features).sigmoid())
        source = site.source.part("findings")[THRESHOLDS]
        own = state.labelled[: len(source)]
        thresholds[: len(source)] = torch.where(own, thresholds[: len(source)], source)
        return replace(model, weights=model.weights | {THRESHOLDS: thresholds})

    def calibrated(self, site: ImageSite, state: MethodState, model: Classifier) -> Classifier:
        geometry, confidence = site.pool.geometry, model.predictions(site.pool.features).confidence
        limit = strangeness_limit((geometry.features - geometry.mean) / geometry.spread)
        calibration = Calibration(1.0, min(float(np.quantile(confidence, REVIEWED)), 0.8), limit)
        familiar = {"familiar/mean": geometry.mean, "familiar/scale": geometry.spread}
        return replace(model, weights=model.weights | familiar, calibration=calibration)

    def outcome(self, site: ImageSite, model: Classifier) -> Outcome:
        before = self.predict(self.Model.source_only(self.package, self.device))
        return Outcome(model, before, self.predict(model))

    def summary(self, outcome: Outcome, used: Any) -> dict[str, Any]:
        before, after = (
            dict(zip(found.classes, found.called.sum(axis=0).tolist(), strict=True))
            for found in (outcome.before, outcome.after)
        )
        flagged = {"review": int(used.review.sum()), "unfamiliar": int(used.unfamiliar.sum())}
        return {
            "data": flagged | {"unreadable": len(self.unreadable)},
            "predicted": {n: {"before": before.get(n, 0), "after": after[n]} for n in after},
        }

    def grouped(self, outcome: Outcome) -> dict[str, Any]:
        return {}
