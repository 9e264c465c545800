"""A site's images as one feature vector each. A large site learns from a sample of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from tada.adaptation.calibration import calibrate
from tada.adaptation.features import Features
from tada.adaptation.flatness import flatness_curves
from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import MethodState
from tada.adaptation.network import network_of
from tada.adaptation.noisy_sums import patient_terms
from tada.adaptation.pool import Pool, hard
from tada.adaptation.roles import Roles
from tada.adaptation.sampling import Sampler
from tada.adaptation.site_data import Outcome, Shown, SiteData
from tada.adaptation.site_model import Decision
from tada.adaptation.weights import EXCLUDED, Weights, adapt, backbone_part, with_head
from tada.encoders.decoding import content_keys
from tada.equations.dither import secret_of
from tada.scores import groups
from tada.scores.accuracy import audit_scores
from tada.scores.metrics import Answers
from tada.scores.predictions import Predictions
from tada.tasks.classification.model import Classifier
from tada.tasks.classification.source_weights import source_weights

SHOWN_IMAGES = 300


@dataclass(eq=False)
class ImageData(SiteData[ImageSite]):
    """Embeds every image once. A task with another head names its own ``Model``."""

    Model = Classifier

    def __post_init__(self) -> None:
        self.network = network_of(self.package, self.device)
        self._frozen = Features(self.network, {}, self.samples, self.cache)
        self.unreadable = self._frozen.scan()
        self._sampler = Sampler(self.samples, self._frozen.keys, self.recipe.seed)

    def pool(self, rows: Sequence[int], classes: tuple[str, ...]) -> Pool:
        samples, taxonomy = [self.samples[row] for row in rows], self.package.taxonomy
        labels = [sample.label for sample in samples]
        allows = {label: taxonomy.meanings(label, classes) for label in set(labels) if label}
        metric = self.recipe.pseudo_labels.metric
        return Pool.of(samples, self._frozen[rows], labels, allows, self.seen(classes), metric)

    def site(self, rows: Sequence[int], classes: tuple[str, ...]) -> ImageSite:
        rows = self._sampler.pool(rows)
        network, pool, keys = self.network, self.pool(rows, classes), self._frozen.keys
        contents = [keys[row] for row in rows] if keys else content_keys(pool.samples)
        return ImageSite(
            classes=classes,
            pool=pool,
            head=self.Model.Head(Roles.of(self.package.taxonomy, classes, network.device)),
            source=network,
            source_weights=network.tensors(source_weights(self.package, classes, self.recipe)),
            seen=pool.named.new_tensor(self.seen(classes)),
            frozen=pool.features,
            secret=secret_of(zip(contents, (s.label for s in pool.samples), strict=True)),
        )

    def patient_sums(self, rows: Sequence[int], classes: tuple[str, ...]) -> Iterator[np.ndarray]:
        for batch in self._sampler.whole_patients([r for r in rows if self.samples[r].label]):
            yield from patient_terms(self.pool(batch, classes))

    def model(
        self, site: ImageSite, state: MethodState, possible: Tensor, decision: Decision
    ) -> Classifier:
        bias = state.weights["class/bias"].masked_fill(~possible, EXCLUDED)
        weights = state.weights | {"class/bias": bias}
        return self.Model(self.package, self.device, site.classes, weights, decision)

    def calibrated(self, site: ImageSite, state: MethodState, model: Classifier) -> Classifier:
        features = site.features(model.weights)
        logits = model.logits(features)
        calibration, familiar = calibrate(site, state, features, logits)
        weights = _with_untaught_parts_tied(site.roles, model.weights, state.labelled, logits)
        return replace(model, weights=weights | familiar, calibration=calibration)

    def predict(self, model: Classifier, *, every: bool = False) -> Predictions:
        return model.predict_features(self._features(model))

    def outcome(self, site: ImageSite, model: Classifier) -> Outcome:
        features = self._features(model)
        after = model.predict_features(features)
        readable = np.flatnonzero(np.isfinite(after.confidence))
        rows = np.random.default_rng(0).permutation(readable)[:SHOWN_IMAGES]
        adapted = adapt(model.weights, features[rows])
        shown = Shown(rows, self._frozen[rows].cpu().numpy(), adapted.cpu().numpy())
        before = self.predict(self.Model.source_only(self.package, self.device))
        return Outcome(model, before, after, flatness_curves(site, model.weights), shown)

    def write_predictions(self, path: Path, predictions: Predictions) -> None:
        self.Model.write_tables(path, self.samples, predictions, self.unreadable)

    def summary(self, outcome: Outcome, used: Predictions) -> dict[str, Any]:
        before, after = Counter(outcome.before.labels), Counter(outcome.after.labels)
        classes = dict.fromkeys(outcome.after.classes + outcome.before.classes)
        flagged = {"review": int(used.review.sum()), "unfamiliar": int(used.unfamiliar.sum())}
        return {
            "data": flagged | {"unreadable": len(self.unreadable)},
            "audit": audit_scores(self.samples, outcome.after),
            "predicted": {name: {"before": before[name], "after": after[name]} for name in classes},
        }

    def grouped(self, outcome: Outcome) -> dict[str, tuple[Answers, Answers]]:
        """Only where the test patients or slides are not simply the images again."""
        rows = [row for row, sample in enumerate(self.samples) if sample.is_scored]
        test, found = [self.samples[row] for row in rows], {}

        def answers(pooled: groups.Groups) -> Answers:
            pairs = zip(pooled.members, pooled.truths, strict=True)
            return Answers.of([replace(test[m[0]], label=t) for m, t in pairs], pooled.predictions)

        for level in get_args(groups.Level):
            old, new = (
                groups.pool(test, p.rows(rows), level) for p in (outcome.before, outcome.after)
            )
            if any(new.truths) and len(new.names) < len(test):
                found[level] = answers(old), answers(new)
        return found

    def _features(self, model: Classifier) -> Features:
        if backbone_part(model.weights) or model.package != self.package:
            return Features(model.network, model.weights, self.samples, self.cache)
        return self._frozen


def _with_untaught_parts_tied(
    roles: Roles, weights: Weights, labelled: Tensor, logits: Tensor
) -> Weights:
    """Parts that nobody labelled cannot be told apart, so all get the row of the commonest."""
    weight, bias = weights["class/weight"], weights["class/bias"]
    tied = roles.untaught(labelled) & roles.new & (bias > EXCLUDED)
    commonest = (roles.kinship @ roles.kinship.T * (hard(logits).sum(0) + 1) * tied).argmax(1)
    rows = torch.where(tied, commonest, torch.arange(len(bias), device=bias.device))
    return with_head(weights, weight[rows], bias[rows])
