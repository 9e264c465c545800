"""The rounds that the published methods have in common. They differ in losses and pseudo-labels."""

from dataclasses import replace

import torch
from torch import Tensor

from tada.adaptation.descent import descend
from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import Candidate, Method, MethodState, StateT, Step
from tada.adaptation.pseudo_labels import Targets, pseudo_labels
from tada.adaptation.weights import without_backbone
from tada.recipe import Recipe
from tada.runtime.errors import TadaError

REHEARSED_ROUNDS = 3
"""Of a model that is made again for the guard, on the frozen features."""


class SelfTraining(Method[ImageSite, StateT]):
    """Train the head on the labels in round 1. Then train all weights on pseudo-labels too."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if recipe.pseudo_labels.teacher == "graph" and recipe.method != "auto":
            raise TadaError("pseudo_labels.teacher: graph belongs to `method: auto`.")

    def step(self, site: ImageSite, state: StateT, round: int) -> Step[StateT]:
        pool, news = site.pool, site.pool.labelled_classes & ~state.labelled
        weights = state.weights | site.local_weights
        if news.any():
            state = replace(state, labelled=state.labelled | news)
            ones = torch.ones_like(pool.labels[:, 0])
            targets = Targets(pool.labels, ones, ones, self.possible(site, state))
            weights = descend(site, weights, targets, self.recipe, 1, labels_only=True)
            used = pool.named
        elif round == 1:
            return Step.idle(site, state)
        else:
            targets = pseudo_labels(site, weights, self.possible(site, state), self.recipe, round)
            weights, used = descend(site, weights, targets, self.recipe, round), pool.named | True
        shared = {name: weights[name] for name in state.weights}
        return Step(replace(state, weights=shared), targets.probabilities, used)

    def candidates(self, site: ImageSite, state: StateT, rounds: int) -> list[Candidate]:
        source = MethodState.unlabelled(without_backbone(site.source_weights))

        def refit(blind: ImageSite) -> MethodState:
            return self._alone(blind, self.initial_state(source), 0, REHEARSED_ROUNDS)

        trained = self._alone(site, state, rounds, self.recipe.rounds)
        reason = "The method is self-training." if self.recipe.guard else "The guard is off."
        candidates = [Candidate("adapted", trained, reason, refit)]
        if not (trained.labelled & site.roles.new).any():
            candidates.append(Candidate("source-only", source))
        return candidates

    def possible(self, site: ImageSite, state: MethodState) -> Tensor:
        return (site.roles.inherited | state.labelled) & site.present

    def _alone(self, site: ImageSite, state: StateT, done: int, rounds: int) -> StateT:
        """The rounds that were not shared. Labels that the site withheld start them anew."""
        if (site.pool.labelled_classes & ~state.labelled).any():
            done = 0
        for round in range(done + 1, rounds + 1):
            state = self.step(site, state, round).state
        return replace(state, weights=state.weights | site.local_weights)
