"""The default method in a federation: what a site sends in a round, and what it may keep."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from tada.adaptation import normalisation
from tada.adaptation.calibration import Assessed
from tada.adaptation.descent import descend
from tada.adaptation.image_site import ImageSite
from tada.adaptation.method import Candidate, Method, MethodState, Step
from tada.adaptation.methods.auto.class_means import ClassMeans
from tada.adaptation.methods.auto.evidence import Evidence, shift_from_source
from tada.adaptation.methods.auto.fit import Fit
from tada.adaptation.methods.auto.options import Options
from tada.adaptation.methods.probe import probe
from tada.adaptation.noisy_sums import LEAST_PATIENTS
from tada.adaptation.pseudo_labels import Targets
from tada.adaptation.self_training import SelfTraining
from tada.adaptation.weights import EXCLUDED, Weights, backbone_part, with_head, without_backbone
from tada.equations import laplace
from tada.equations.class_sums import clipped
from tada.recipe import Recipe


class Auto(Method[ImageSite, ClassMeans]):
    Options = Options

    def __new__(cls, recipe: Recipe) -> Any:
        """With another teacher than the graph, it is self-training on both papers' losses."""
        published = recipe.pseudo_labels.teacher != "graph"
        return SelfTraining(recipe) if published else super().__new__(cls)

    def initial_state(self, source: MethodState) -> ClassMeans:
        return ClassMeans.empty(source)

    def begin(self, site: ImageSite) -> ImageSite:
        """A checkpoint's BatchNorm takes the site's statistics, as far as the site differs."""
        source = site.source
        if not source.package.info.trained_head or not normalisation.batch_norms(source.backbone):
            return site
        encoder = source.copy_backbone()
        normalisation.estimate_statistics(site, encoder, self.recipe.seed)
        own = {k: v for k, v in source.changes(encoder).items() if v.is_floating_point()}
        reference = None if source.part("classes") else site.features(own).mean(0)
        novelty = self.options.novelty(shift_from_source(site, reference))
        frozen = source.tensors({name: source.package.arrays[name] for name in own})
        return site.with_local_weights({k: frozen[k].lerp(own[k], novelty) for k in own})

    def step(self, site: ImageSite, state: ClassMeans, round: int) -> Step[ClassMeans]:
        """Move the shared means towards this site's, under its pseudo-labels."""
        fit = self._fit(site, state)
        known = fit.known
        members = fit.clusters.beliefs * (known.labelled | ~site.roles.new)
        if known.contested and (site.present & ~known.possible).any():
            members *= known.labelled  # The untaught classes hold those that it has yet to learn.
        # Later, borrowed means have absorbed images of untaught classes, and would hide them.
        odds = state.anchor_odds + (round <= 2) / round * (known.anchor_odds - state.anchor_odds)
        shared = replace(
            state.moved_to(known.site, members, self.options.noise, round),
            weights=state.nearest_mean() | self._tuned_blocks(site, fit, round),
            labelled=state.labelled | known.labelled,
            anchor_odds=odds,
        )
        return Step(shared, members, site.pool.named | True)

    def shared_model(self, site: ImageSite, state: ClassMeans) -> MethodState:
        return _assessed(self._fit(site, state))

    def candidates(self, site: ImageSite, state: ClassMeans, rounds: int) -> list[Candidate]:
        if backbone_part(state.weights):  # The site trains on for the rounds that are missing.
            for round in range(rounds + 1, self.recipe.rounds + 1):
                blocks = self._tuned_blocks(site, self._fit(site, state), round)
                state = replace(state, weights=state.weights | blocks)
        fit = self._fit(site, state)
        plain = replace(site, source_weights=without_backbone(site.source_weights))

        def adapted(blind: ImageSite) -> MethodState:
            return self.shared_model(blind, state)

        def probed(blind: ImageSite) -> MethodState:
            return probe(replace(plain, pool=blind.pool.with_features(site.frozen)))

        found = [Candidate("adapted", _assessed(fit), fit.reason(), adapted)]
        if not (fit.known.possible & ~site.pool.labelled_classes).any():
            found.append(Candidate("probe", probed(site), refit=probed))
        if not fit.known.has_new_class:
            found.append(Candidate("source-only", MethodState.unlabelled(plain.source_weights)))
        return found

    def possible(self, site: ImageSite, state: MethodState) -> Tensor:
        return super().possible(site, state) & (state.weights["class/bias"] > EXCLUDED)

    def from_noisy_means(
        self, site: ImageSite, state: ClassMeans, means: Tensor, counts: Tensor
    ) -> ClassMeans:
        """Only the classes that the site cannot learn by itself are worth the noise.

        Their means lose the directions in which the site hardly varies, and count as one image.
        """
        geometry, radius = site.pool.geometry, means.shape[1] ** 0.5
        learnt = site.roles.new & (counts >= LEAST_PATIENTS) & ~site.pool.labelled_classes
        means = means - radius * clipped(site.frozen, radius).mean(0) + geometry.mean
        coarse = geometry.regression(self.options.penalty).denoised(geometry.ridge.whiten(means))
        means = coarse @ geometry.root + geometry.mean
        return replace(state, labelled=learnt, means=means, log_size=learnt * math.log1p(1))

    def _fit(self, site: ImageSite, state: ClassMeans) -> Fit:
        if backbone_part(state.weights):
            features = site.features(state.weights | site.local_weights)
            site = replace(site, pool=site.pool.with_features(features))
        return Fit(Evidence(site, state.completed(site), self.options), self.recipe)

    def _tuned_blocks(self, site: ImageSite, fit: Fit, round: int) -> Weights:
        """With ``training.depth``: the blocks after gradient steps on the model's answers."""
        shared = fit.known.shared.weights
        if not backbone_part(shared):
            return {}
        beliefs = fit.known.beliefs(fit.model.logits)
        certainty = laplace.certainty(beliefs)
        targets = Targets(beliefs, certainty, certainty, fit.known.possible)
        tuned = descend(site, _assessed(fit).weights, targets, self.recipe, round)
        return {name: tuned[name] for name in shared.keys() - without_backbone(shared)}


def _assessed(fit: Fit) -> Assessed:
    (weight, bias, logits), known = fit.model, fit.known
    weights = known.shared.weights | known.site.local_weights
    return Assessed(
        weights=with_head(weights, weight, bias.masked_fill(~known.possible, EXCLUDED)),
        labelled=known.labelled,
        held_out=logits.masked_fill(~known.possible, EXCLUDED),
        most_accuracy=fit.most_accuracy,
    )
