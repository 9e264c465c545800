"""A site's part in a federation: its updates, and in the end its own model."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from tada.adaptation import finish
from tada.adaptation.analysis import analyse
from tada.adaptation.features import Features
from tada.adaptation.network import Weights, adapt, backbone_part, network_of
from tada.adaptation.pool import Geometry, Pool, hard
from tada.adaptation.private import patient_summands, with_noisy_means
from tada.adaptation.roles import Roles
from tada.adaptation.sampling import Sampler
from tada.adaptation.site_model import Decision, SiteModel
from tada.adaptation.trainer import Trainer
from tada.data.sample import Sample
from tada.data.taxonomy import class_key
from tada.encoders.embedding import list_unreadable, patient_numbers
from tada.federation.updates import NOISY_SUMS, Arrays, State, Update
from tada.package.file import Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError
from tada.scores.predictions import Predictions

SHARED = Decision("adapted", "This is the shared model.")
SHOWN_IMAGES = 300


@dataclass(frozen=True)
class Outcome:
    """A site's own model, and what it and the source's model make of all the site's images.

    Attributes:
        shown: Readable images at random, for the report. The features are of these only.
    """

    model: SiteModel
    before: Predictions
    after: Predictions
    shown: np.ndarray
    features_before: np.ndarray
    features_after: np.ndarray
    analysis: dict[str, list[float]]

    @property
    def decision(self) -> Decision:
        return self.model.decision


class Learner:
    """Embeds a site's images once, and then answers each round.

    Test rows are embedded and predicted, and nothing else reads them. A large site learns from a
    sample of its training rows, and streams the others through the model.

    Args:
        classes: The federation's classes. Images labelled otherwise, or as one of ``withheld``,
            have no part in any update, and do train the site's own model.
        absent: Classes that the site never sees, and its model never predicts.
    """

    @torch.no_grad()
    def __init__(
        self,
        package: Package,
        samples: Sequence[Sample],
        recipe: Recipe,
        classes: Sequence[str],
        *,
        cache: Path,
        device: str = "auto",
        withheld: Collection[str] = (),
        absent: Collection[str] = (),
    ) -> None:
        self._package, self._samples, self._recipe, self._cache = package, samples, recipe, cache
        self._classes, self._absent = tuple(classes), absent
        self._network = network_of(package, device)
        self._frozen = Features(self._network, {}, samples, cache)
        self.unreadable = self._frozen.scan()
        list_unreadable(samples, self.unreadable)
        rows = [i for i, s in enumerate(samples) if s.split == "train" and i not in self.unreadable]
        if not rows:
            raise TadaError(
                f"{samples[0].place}: this site has no readable training image. Adapting needs "
                'rows whose split is "train" or empty; they need no label.'
            )
        taxonomy = package.taxonomy
        labels = {label for row in rows if (label := samples[row].label)}
        unshared = {label for label in labels if not any(taxonomy.meanings(label, classes))}
        own = self._classes + taxonomy.classes(unshared)[len(taxonomy.leaves) :]
        self._sampler = Sampler(samples, self._frozen.keys, recipe.seed)
        pool = self._pool(self._sampler.pool(rows), own)
        self._own, self._own_classes = self._trainer(pool, own, private=True), own
        secret = {class_key(label) for label in (*withheld, *unshared)}
        shared = [row for row in rows if class_key(samples[row].label or "") not in secret]
        self._shared_labelled = [row for row in shared if samples[row].label]
        self._shared: Trainer | None = None
        if shared:
            pool = pool if shared == rows else self._pool(self._sampler.pool(shared), self._classes)
            self._shared = self._trainer(pool, self._classes, private=False)

    @torch.no_grad()
    def train(self, state: State, round: int) -> Update:
        """This round's update: a function of the data, the recipe, ``state`` and ``round`` only."""
        if self._shared is None:
            return Update.nothing(state)
        weights, pool = self._network.tensors(state.arrays), self._shared.pool
        step = self._shared.step(weights, round)
        counted = (step.members >= 0.5) | (hard(step.members) * step.members > 0)
        return Update(
            {name: (step.weights[name] - weights[name]).cpu().numpy() for name in weights},
            weight=float(step.used.sum()),
            evidence=step.members.sum(0).cpu().numpy(),
            patients=int(pool.count_patients(step.used[:, None])),
            class_patients=pool.count_patients(counted).cpu().numpy(),
        )

    def patient_summands(self, state: State) -> Iterator[Arrays]:
        """For differential privacy: each patient's own term of a sum, of length at most 1."""
        for rows in self._sampler.whole_patients(self._shared_labelled):
            pool = self._pool(rows, self._classes)
            yield from patient_summands(self._trainer(pool, self._classes, private=False), state)

    @torch.no_grad()
    def predict(self, state: State) -> Predictions:
        """What the shared model says about every image."""
        weights = self._own_weights(state)
        model = finish.uncalibrated(self._own, self._own_classes, weights, SHARED)
        return model.judge_all(self._features(weights))

    @torch.no_grad()
    def finish(self, state: State | None) -> Outcome:
        """The site's own model, from the final shared ``state``; with None, from its data alone."""
        initial = self._own_weights(None)
        done = 0 if state is None or state.arrays[NOISY_SUMS].any() else self._recipe.rounds
        model = finish.site_model(
            self._own, self._own_classes, initial, self._own_weights(state), done
        )
        features = self._features(model.weights)
        after = model.judge_all(features)
        readable = np.flatnonzero(np.isfinite(after.confidence))
        shown = np.random.default_rng(0).permutation(readable)[:SHOWN_IMAGES]
        return Outcome(
            model,
            before=SiteModel.unadapted(self._network).judge_all(self._frozen),
            after=after,
            shown=shown,
            features_before=self._frozen[shown].cpu().numpy(),
            features_after=adapt(model.weights, features[shown]).cpu().numpy(),
            analysis=analyse(self._own, initial, model),
        )

    @torch.no_grad()
    def examine(self, model: SiteModel, *, every: bool = False) -> Predictions:
        """What a model of any package says about all images. ``every`` matters only for nuclei."""
        if model.package == self._package:
            return model.judge_all(self._features(model.weights))
        return model.examine(self._samples, self._cache)[1]

    def _features(self, weights: Weights) -> Features:
        if backbone_part(weights):
            return Features(self._network, weights, self._samples, self._cache)
        return self._frozen

    def _own_weights(self, state: State | None) -> Weights:
        """The shared state, with fresh rows for the classes that only this site has."""
        arrays = self._package.initial_state(self._own_classes, self._recipe).arrays
        arrays |= state.extended(arrays) if state else {}
        return with_noisy_means(self._own, self._network.tensors(arrays))

    def _trainer(self, pool: Pool, classes: Sequence[str], *, private: bool) -> Trainer:
        roles = Roles.of(self._package.taxonomy, classes, self._network.device)
        return Trainer(self._network, pool, roles, self._recipe, self._cache, private=private)

    def _pool(self, rows: list[int], classes: Sequence[str]) -> Pool:
        samples, device = [self._samples[row] for row in rows], self._network.device
        taxonomy = self._package.taxonomy
        meanings = {label: taxonomy.meanings(label, classes) for label in self._absent}
        seen = [not any(m[c] for m in meanings.values()) for c in range(len(classes))]
        if not any(seen):
            raise TadaError("`absent` names every class, which leaves nothing to predict.")
        labels = {sample.label for sample in samples}
        allows = {label: taxonomy.meanings(label, classes) if label else seen for label in labels}
        return Pool(
            samples,
            Geometry(self._frozen[rows], learn_metric=self._recipe.pseudo_labels.metric),
            patient_numbers(samples).to(device),
            torch.tensor([allows[sample.label] for sample in samples], device=device),
            torch.tensor([bool(sample.label) for sample in samples], device=device),
        )
