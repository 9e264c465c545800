"""The default method: ridge fits to labels and to pseudo-labels from a neighbour graph.

The site keeps a blend of the self-trained model and the cautious one, which only labels taught.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import torch
from torch import Tensor

from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import PER_CLASS, Candidate, MethodState, Step
from tada.adaptation.methods.auto import candidates
from tada.adaptation.methods.auto.share import self_trained_share
from tada.adaptation.methods.auto.trainer import Trainer
from tada.adaptation.methods.probe import probe
from tada.adaptation.self_training import SelfTraining
from tada.adaptation.weights import Weights, without_backbone

REHEARSED_ROUNDS = 2


@dataclass(frozen=True, kw_only=True)
class AutoState(MethodState):
    """Attributes:
    anchors: The log odds that the sites have any source class that nobody labelled.
    cohesion: How well the predicted classes cluster.
    """

    cautious_weight: Tensor = field(metadata=PER_CLASS)
    cautious_bias: Tensor = field(metadata=PER_CLASS)
    anchors: Tensor
    cohesion: Tensor


class Auto(SelfTraining[AutoState]):
    """With another teacher than the graph, it is the papers' self-training on all their losses."""

    @property
    def _published(self) -> bool:
        return self.recipe.pseudo_labels.teacher != "graph"

    def initial_state(self, source: MethodState) -> AutoState:
        weight, bias = source.weights["class/weight"], source.weights["class/bias"]
        return AutoState(
            weights=source.weights,
            labelled=source.labelled,
            cautious_weight=weight,
            cautious_bias=bias,
            anchors=bias.new_zeros(1),
            cohesion=bias.new_zeros(1),
        )

    def step(self, site: ImageSite, state: AutoState, round: int) -> Step[AutoState]:
        if self._published:
            return super().step(site, state, round)
        step = Trainer(site, self.recipe).step(state.flat(), round)
        return Step(AutoState.of(step.weights), step.members, step.used)

    def possible(self, site: ImageSite, state: MethodState) -> Tensor:
        if self._published:
            return super().possible(site, state)
        return Trainer(site, self.recipe).possible({"anchors": torch.zeros(())} | state.flat())

    def from_noisy_means(
        self, site: ImageSite, state: AutoState, means: Tensor, counts: Tensor
    ) -> AutoState:
        return self.initial_state(super().from_noisy_means(site, state, means, counts))

    def candidates(self, site: ImageSite, state: AutoState, rounds: int) -> list[Candidate]:
        if self._published:
            return super().candidates(site, state, rounds)
        trainer, pool = Trainer(site, self.recipe), site.pool
        roles, trained = trainer.roles, candidates.self_trained(trainer, state.flat(), rounds)
        if not self.recipe.guard:
            return [Candidate("adapted", AutoState.of(trained), "The guard is off.")]
        unaided = pool.thinly_labelled and not state.labelled.any()
        if unaided and roles.taught(trained).any() and not roles.seeded(trained):
            reason = (
                "A label or two for each new class, and none from other sites, can check nothing."
            )
            return [Candidate("probe", probe(site), reason)]
        initial = self.initial_state(MethodState.unlabelled(site.source_weights)).flat()
        cautious = candidates.cautious(trainer, initial, trained)
        share, reason = self_trained_share(trainer, cautious, trained)
        untaught = bool((trainer.possible(trained) & ~pool.labelled_classes).any())
        start = without_backbone(initial) | {"anchors": -torch.ones_like(trained["anchors"])}

        @cache
        def rehearsed(blind: ImageSite) -> tuple[MethodState, MethodState]:
            return self._rehearse(blind, start, share, 0 if untaught else REHEARSED_ROUNDS)

        def mixed(weights: Weights) -> AutoState:
            return AutoState.of(candidates.with_class_mix(trainer, weights))

        def probed(blind: ImageSite) -> MethodState:
            return probe(replace(blind, source_weights=without_backbone(blind.source_weights)))

        found = []
        if share:
            blend = mixed(candidates.blend(cautious, trained, share))
            found.append(Candidate("adapted", blend, reason, lambda blind: rehearsed(blind)[0]))
        if roles.labelled(trained).any():
            found.append(
                Candidate("labels-only", mixed(cautious), reason, lambda b: rehearsed(b)[1])
            )
            if not untaught:  # A probe knows only the labelled classes, and labels hide the cost.
                found.append(Candidate("probe", probe(site), reason, probed))
        if not (pool.labelled_classes & roles.new).any():
            source = MethodState.unlabelled(without_backbone(site.source_weights))
            found.append(Candidate("source-only", source, reason))
        return found

    def _rehearse(
        self, blind: ImageSite, start: Weights, share: float, rounds: int
    ) -> tuple[MethodState, MethodState]:
        """The blend and the cautious model again, on frozen features and without gradient steps."""
        training = self.recipe.training.model_copy(update={"steps": 0, "epochs": None})
        trainer = Trainer(blind, self.recipe.model_copy(update={"training": training}))
        weights = trainer.introduce(start).weights
        cautious = candidates.cautious(trainer, start, weights)
        for round in range(rounds if share else 0):
            weights = trainer.self_train(weights, round + 2).weights
        return AutoState.of(candidates.blend(cautious, weights, share)), AutoState.of(cautious)


METHOD = Auto
