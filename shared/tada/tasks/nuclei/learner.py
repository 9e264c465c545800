"""A site's part in a federation on nuclei: its updates, and in the end its own model."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from tada.adaptation.network import Weights
from tada.adaptation.roles import Roles
from tada.adaptation.site_model import Decision
from tada.data.masks.instances import Nuclei
from tada.data.sample import Sample, UnreadableImage
from tada.data.taxonomy import class_key
from tada.encoders.embedding import list_unreadable
from tada.federation.updates import NOISY_SUMS, Arrays, State, Update
from tada.package.file import CAUTIOUS, Package
from tada.recipe import Recipe
from tada.runtime.console import progress
from tada.runtime.errors import TadaError
from tada.tasks.nuclei import guard, stain
from tada.tasks.nuclei.fields import load_pixels
from tada.tasks.nuclei.findings import Findings
from tada.tasks.nuclei.model import NucleiModel, segmenter_of
from tada.tasks.nuclei.pool import PixelPool
from tada.tasks.nuclei.survey import Survey
from tada.tasks.nuclei.tiles import segment_image
from tada.tasks.nuclei.trainer import NucleiTrainer


@dataclass(frozen=True)
class NucleiOutcome:
    """A site's own model, what it finds in all images, and the source's in the scored ones."""

    model: NucleiModel
    before: Findings
    after: Findings
    analysis: dict[str, list[float]]

    @property
    def decision(self) -> Decision:
        return self.model.decision


class NucleiLearner:
    """Runs the network over a site's training images once, and then answers each round.

    The arguments are those of :class:`tada.adaptation.learner.Learner`. An image with a nucleus of
    a withheld class has no part in any update. Nothing is cached on disk.
    """

    @torch.no_grad()
    def __init__(
        self,
        package: Package,
        samples: Sequence[Sample],
        recipe: Recipe,
        classes: Sequence[str],
        *,
        cache: Path | None = None,
        device: str = "auto",
        withheld: Collection[str] = (),
        absent: Collection[str] = (),
    ) -> None:
        self._package, self._samples, self._recipe = package, samples, recipe
        self._segmenter, self._device, self._absent = segmenter_of(package, device), device, absent
        taxonomy, train = package.taxonomy, [s for s in samples if s.split == "train"]
        labels = {label for sample in train for label in sample.labels}
        unshared = {label for label in labels if not any(taxonomy.meanings(label, classes))}
        self._own_classes = tuple(classes) + taxonomy.classes(unshared)[len(taxonomy.leaves) :]
        survey = Survey(self._segmenter, train, recipe)
        causes = {s: s.problem for s in samples if s.problem} | survey.unreadable
        self.unreadable = {row: causes[s] for row, s in enumerate(samples) if s in causes}
        list_unreadable(samples, self.unreadable)
        if all(sample in causes for sample in train):
            raise TadaError(
                f"{samples[0].place}: this site has no readable training image. Adapting needs "
                'rows whose split is "train" or empty; they need no annotation.'
            )
        if not (own := self._trainer(survey, self._own_classes)):
            raise TadaError(
                f"{samples[0].place}: the source's model finds no nucleus in this site's training "
                "images, and none is annotated. Check their scale (`image_mpp`), or annotate some."
            )
        self._stain = survey.stain
        secret = {class_key(label) for label in (*withheld, *unshared)}
        shared = [sample for sample in train if secret.isdisjoint(map(class_key, sample.labels))]
        if len(shared) < len(train):
            survey = Survey(self._segmenter, shared, recipe)
        self._own = own
        self._shared = own if len(shared) == len(train) else self._trainer(survey, classes)

    @torch.no_grad()
    def train(self, state: State, round: int) -> Update:
        """This round's update: a function of the data, the recipe, ``state`` and ``round`` only."""
        if self._shared is None:
            return Update.nothing(state)
        weights, rows = self._segmenter.types.tensors(state.arrays), self._shared.pool.rows
        trained, members = self._shared.step(weights, round)
        used = members.any(1, keepdim=True)
        return Update(
            {name: (trained[name] - weights[name]).cpu().numpy() for name in weights},
            weight=float(used.sum()),
            evidence=members.sum(0).cpu().numpy(),
            patients=int(rows.count_patients(used)),
            class_patients=rows.count_patients(members > 0).cpu().numpy(),
        )

    def patient_summands(self, state: State) -> Iterator[Arrays]:
        raise TadaError(
            "Differential privacy is not available for nuclei, and a site or the coordinator has "
            "set privacy.epsilon. Leave that out, or adapt alone with `tada-client adapt`."
        )

    @torch.no_grad()
    def predict(self, state: State) -> Findings:
        """What the shared model finds in the annotated test images."""
        decision = Decision("adapted", "This is the shared model.")
        return self.examine(self._model(self._own_weights(state), decision))

    def finish(self, state: State | None) -> NucleiOutcome:
        """:meth:`site_model`, run over all the site's images."""
        model, source = self.site_model(state), NucleiModel.source_only(self._package, self._device)
        spectra = {
            f"{name}_spectrum": spectrum.tolist()
            for name in ("source", "anchor")
            if (spectrum := self._package.part(name).get("spectrum")) is not None
        }
        return NucleiOutcome(model, self.examine(source), self.examine(model, every=True), spectra)

    @torch.no_grad()
    def site_model(self, state: State | None) -> NucleiModel:
        """The site's own model, from the final shared ``state``; with None, from its data alone."""
        trainer, recipe, initial = self._own, self._recipe, self._own_weights(None)
        if not recipe.federates:
            return self._baseline(initial)
        weights, done = self._own_weights(state), recipe.rounds if state else 1
        if state is None or trainer.has_news(weights):
            weights = trainer.introduce(weights)
        for round in range(done + 1, recipe.rounds + 2):
            weights = trainer.self_train(weights, round)
        if not recipe.guard:
            return self._model(weights, Decision("adapted", "The guard is off."))
        return self._model(*guard.judge(trainer, initial, weights))

    def examine(self, model: NucleiModel, *, every: bool = False) -> Findings:
        """What a model finds in the annotated test images, or in ``every`` image."""
        scale, wanted = model.preprocessing.scale, [every or s.is_scored for s in self._samples]

        def found() -> Iterator[Nuclei | None]:
            with progress("Predicting", sum(wanted)) as advance:
                for row, sample in enumerate(self._samples):
                    try:
                        pixels = load_pixels(sample, scale) if wanted[row] else None
                    except UnreadableImage as error:
                        self.unreadable[row], pixels = error.cause, None
                    yield None if pixels is None else segment_image(model.segment, pixels)
                    advance(wanted[row])

        return Findings.of(self._samples, model.classes, found(), scale)

    def _baseline(self, initial: Weights) -> NucleiModel:
        method, trainer = self._recipe.method, self._own
        if method == "source-only" or not trainer.pool.rows.named.any():
            return NucleiModel.source_only(self._package, self._device)
        if method == "probe":
            reason = "The method is a linear head on the site's own annotated nuclei."
            return self._model(trainer.introduce(initial), Decision(method, reason))
        reason = "The method is fine-tuning on the site's own annotated nuclei."
        return self._model(trainer.fine_tune(initial), Decision(method, reason))

    def _model(self, weights: Weights, decision: Decision) -> NucleiModel:
        unread = {NOISY_SUMS, "class/labelled", *CAUTIOUS.values()}
        kept = {name: tensor for name, tensor in weights.items() if name not in unread}
        kept["possible"] = self._own.possible(weights).float()
        kept |= self._segmenter.types.tensors({"stain": self._stain})
        if (self._stain != stain.UNCHANGED).any():
            matched = "Images get {:.2f} times their haematoxylin and {:.2f} times their eosin"
            reason = f"{decision.reason} {matched.format(*self._stain)}, to match the source's."
            decision = replace(decision, reason=reason)
        return NucleiModel(self._segmenter, self._own_classes, kept, decision)

    def _own_weights(self, state: State | None) -> Weights:
        """The shared state, with fresh rows for the classes that only this site has."""
        arrays = self._package.initial_state(self._own_classes, self._recipe).arrays
        return self._segmenter.types.tensors(state.extended(arrays) if state else arrays)

    def _trainer(self, survey: Survey, classes: Sequence[str]) -> NucleiTrainer | None:
        if not survey.nuclei.labels:
            return None
        taxonomy = self._package.taxonomy
        return NucleiTrainer(
            self._segmenter,
            PixelPool.of_nuclei(survey, taxonomy, classes, self._absent),
            PixelPool.of_ground(survey),
            Roles.of(taxonomy, classes, self._segmenter.device),
            self._recipe,
        )
