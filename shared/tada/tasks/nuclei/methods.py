"""The methods for nuclei, which train two heads on pixels."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from torch import Tensor

from tada.adaptation.method import Candidate, Method, MethodState, Step
from tada.adaptation.methods import probe, source_only, tada, ucda
from tada.adaptation.pool import hard
from tada.adaptation.weights import Weights
from tada.tasks.nuclei.batches import pseudo_labels
from tada.tasks.nuclei.hierarchy import HEAD
from tada.tasks.nuclei.site import NucleiSite
from tada.tasks.nuclei.source_weights import FOREGROUND

DRIFT = 1.25
"""The factor by which the foreground may grow or shrink, where no background is annotated."""

COLLAPSED_BELOW, LEAST_WATCHED = 0.3, 0.05
"""A class has collapsed if self-training leaves it under the first fraction of its nuclei. Classes
with under the second fraction of all nuclei are not checked."""


@dataclass(frozen=True, kw_only=True)
class NucleiState(MethodState):
    """Beside the weights, the type head as annotations alone have taught it."""

    fitted_weight: Tensor = field(metadata={"name": "class/cautious_weight"})
    fitted_bias: Tensor = field(metadata={"name": "class/cautious_bias"})
    parent_weight: Tensor = field(metadata={"name": "parent/cautious_weight"})
    parent_bias: Tensor = field(metadata={"name": "parent/cautious_bias"})

    @classmethod
    def with_fitted(cls, state: MethodState, fitted: Weights) -> "NucleiState":
        names = "fitted_weight", "fitted_bias", "parent_weight", "parent_bias"
        head = {name: fitted[key] for name, key in zip(names, HEAD, strict=True)}
        return cls(weights=state.weights, labelled=state.labelled, **head)

    @property
    def fitted(self) -> Weights:
        head = self.fitted_weight, self.fitted_bias, self.parent_weight, self.parent_bias
        return dict(zip(HEAD, head, strict=True))


class Auto(Method[NucleiSite, NucleiState]):
    """Fit the type head to the annotations in round 1. Then take gradient steps on all losses."""

    def initial_state(self, source: MethodState) -> NucleiState:
        return NucleiState.with_fitted(source, source.weights)

    def possible(self, site: NucleiSite, state: MethodState) -> Tensor:
        possible = super().possible(site, state)
        return possible if possible.any() else site.present

    def step(self, site: NucleiSite, state: NucleiState, round: int) -> Step[NucleiState]:
        if round == 1 or (site.pool.labelled_classes & ~state.labelled).any():
            return Step(self._fit(site, state), site.pool.labels, site.pool.labelled)
        members = pseudo_labels(site.pool, site.logits(state.weights, self.possible(site, state)))
        return Step(self._self_train(site, state, round), members, members.any(1))

    def candidates(self, site: NucleiSite, state: NucleiState, rounds: int) -> list[Candidate]:
        """After a last round alone: the self-trained heads, the annotations' and the source's."""
        if not rounds or (site.pool.labelled_classes & ~state.labelled).any():
            state = self._fit(site, state)
        for round in range(max(rounds, 1) + 1, self.recipe.rounds + 2):
            state = self._self_train(site, state, round)
        if not self.recipe.guard:
            return [Candidate("adapted", state, "The guard is off.")]
        source = self.initial_state(MethodState.unlabelled(site.source_weights))
        fitted = replace(state, weights=source.weights | state.fitted)
        before, after = (
            hard(site.logits(s.weights, self.possible(site, s))).sum(0) for s in (fitted, state)
        )
        if ((before >= LEAST_WATCHED * before.sum()) & (after < COLLAPSED_BELOW * before)).any():
            name = "labels-only" if state.labelled.any() else "source-only"
            reason = "Self-training collapsed: a class lost most of its nuclei."
            return [Candidate(name, fitted, reason)]
        reason = "No class collapsed in self-training."
        if _foreground_drifted(site, state.weights):
            ground = {k: v for k, v in source.weights.items() if k.startswith(FOREGROUND)}
            state = replace(state, weights=state.weights | ground)
            reason += " The foreground drifted, so the source's head still finds the nuclei."
        refit = cache(lambda blind: self._fit(blind, source))
        found = [
            Candidate("adapted", state, reason, lambda b: self._self_train(b, refit(b), 2)),
            Candidate("labels-only", fitted, refit=refit),
        ]
        if not (state.labelled & site.roles.new).any():
            found.append(Candidate("source-only", source))
        return found

    def _fit(self, site: NucleiSite, state: NucleiState) -> NucleiState:
        if not site.pool.named.any():
            return state
        weights = site.head.fit(site.pool, state.weights)
        fitted = {k: head + weights[k] - state.weights[k] for k, head in state.fitted.items()}
        taught = MethodState(weights=weights, labelled=state.labelled | site.pool.labelled_classes)
        return NucleiState.with_fitted(taught, fitted)

    def _self_train(self, site: NucleiSite, state: NucleiState, round: int) -> NucleiState:
        weights = site.descend(state.weights, self.possible(site, state), self.recipe, round)
        return replace(state, weights=weights)


def _foreground_drifted(site: NucleiSite, weights: Weights) -> bool:
    ground = site.ground.pool
    was, now = (hard(site.foreground_logits(w)) for w in (site.source_weights, weights))
    if ground.labelled_classes.all():
        return bool(((now - was) * ground.labels).sum() < 0)
    return not 1 / DRIFT <= (now[:, 1].sum() + 1) / (was[:, 1].sum() + 1) <= DRIFT


class Ucda(Auto):
    defaults = ucda.Ucda.defaults


class Tada(Auto):
    """The source's loss is written for one linear head, which nuclei do not have."""

    defaults = tada.Tada.defaults | {"losses": tada.Tada.defaults["losses"] | {"source": 0}}


class Probe(probe.Probe):
    defaults = {"nuclei": {"match_stain": False}}


class SupOnly(Auto):
    """TADA's baseline: each site alone takes gradient steps on its annotated pixels."""

    federates = False
    defaults = Probe.defaults | {
        "training": {"steps": 10, "learning_rate": 3e-4},
        "losses": {"supervised": 1, "history": 0},
    }

    def candidates(self, site: NucleiSite, state: NucleiState, rounds: int) -> list[Candidate]:
        if not site.pool.named.any():
            return []
        state = replace(state, labelled=site.pool.labelled_classes)
        possible = self.possible(site, state)
        weights = site.descend(state.weights, possible, self.recipe, 1, labels_only=True)
        reason = "The method is fine-tuning on the site's own annotated nuclei."
        return [Candidate("sup-only", replace(state, weights=weights), reason)]


METHODS: dict[str, type[Method[Any, Any]]] = {
    "auto": Auto,
    "ucda": Ucda,
    "tada": Tada,
    "probe": Probe,
    "sup-only": SupOnly,
    "source-only": source_only.SourceOnly,
}
