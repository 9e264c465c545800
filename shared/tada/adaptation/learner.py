"""A site's part in a federation, for any task and method: its updates, and its own model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tada.adaptation import guard
from tada.adaptation.method import MethodState
from tada.adaptation.pool import hard
from tada.adaptation.site import Site
from tada.adaptation.site_data import Outcome
from tada.adaptation.site_model import Decision, SiteModel
from tada.adaptation.state import NOISY_SUMS, NoisySums, State, Update
from tada.adaptation.task import initial_state, method_for, task_for
from tada.data.sample import Sample
from tada.data.stated import class_prior, grade_ranks
from tada.data.taxonomy import class_key
from tada.encoders.embedding import list_unreadable
from tada.equations.class_sums import means_and_counts
from tada.package.file import Arrays, Package
from tada.recipe import Recipe
from tada.runtime.errors import TadaError


class Learner:
    """Runs the frozen network over a site's images once, and then answers each round.

    Test rows are only predicted. The method never sees them.

    Args:
        classes: The federation's classes. Images labelled otherwise, or as one of ``withheld``,
            have no part in any update, and do train the site's own model.
        absent: Classes that the site never sees, and its model never predicts.
        class_mix: The share that the site expects of each class, as its config gives it.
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
        class_mix: Mapping[str, float] = {},
    ) -> None:
        package.check_task(recipe)
        self._task, self._method = task_for(recipe.task), method_for(recipe)
        self.data = self._task.site_data()(package, samples, recipe, cache, device, absent)
        self.unreadable, self._class_mix = self.data.unreadable, class_mix
        list_unreadable(samples, self.unreadable)
        rows = [i for i, s in enumerate(samples) if s.split == "train" and i not in self.unreadable]
        if not rows:
            raise TadaError(
                f"{samples[0].place}: this site has no readable training image. Adapting needs "
                'rows whose split is "train" or empty; they need no label.'
            )
        taxonomy, classes = package.taxonomy, tuple(classes)
        labels = {label for row in rows for label in samples[row].labels}
        unshared = {label for label in labels if not any(taxonomy.meanings(label, classes))}
        own = self._begin(rows, classes + taxonomy.classes(unshared)[len(taxonomy.leaves) :])
        assert own, "a task refuses a site that has nothing to learn from"
        secret = {class_key(label) for label in (*withheld, *unshared)}
        self._rows = [row for row in rows if secret.isdisjoint(map(class_key, samples[row].labels))]
        shared = own if self._rows == rows else self._begin(self._rows, classes)
        self._own, self._shared = own, shared and replace(shared, local=False)

    @torch.no_grad()
    def train(self, state: State, round: int) -> Update:
        """This round's update: a function of the data, the recipe, ``state`` and ``round`` only."""
        if not (site := self._shared):
            return Update.nothing(state)
        before = self._typed(site, state)
        step = self._method.step(site, before, round)
        old, new = before.flat(), step.state.flat()
        counted = (step.members >= 0.5) | (hard(step.members) * step.members > 0)
        return Update(
            {name: (new[name] - old[name]).cpu().numpy() for name in state.arrays},
            weight=float(step.used.sum()),
            evidence=step.members.sum(0).cpu().numpy(),
            patients=int(site.pool.count_patients(step.used[:, None])),
            class_patients=site.pool.count_patients(counted).cpu().numpy(),
        )

    def patient_summands(self, state: State) -> Iterator[Arrays]:
        """For differential privacy: each patient's own term of a sum, of length at most 1."""
        return ({NOISY_SUMS: term} for term in self.data.patient_sums(self._rows, state.classes))

    @torch.no_grad()
    def predict(self, state: State) -> Any:
        """What the shared model says, at least about the samples that are scored."""
        shared = self._method.shared_model(self._own, self._typed(self._own, state))
        shared = replace(shared, weights=shared.weights | self._own.local_weights)
        decision = Decision("adapted", "This is the shared model.")
        return self.data.predict(self._model(shared, decision))

    @torch.no_grad()
    def site_model(self, state: State | None) -> SiteModel:
        """The site's own model, from the final shared ``state``; with None, from its data alone."""
        site, recipe = self._own, self.data.recipe
        rounds = 0 if state is None or isinstance(state, NoisySums) else recipe.rounds
        state = self._from_others(state) if state and rounds else state
        candidates = self._method.candidates(site, self._typed(site, state), rounds)
        if not candidates:
            return self._task.model().source_only(self.data.package, self.data.device)
        kept, decision = guard.choose(site, candidates if recipe.guard else candidates[:1])
        return self.data.calibrated(site, kept.state, self._model(kept.state, decision))

    @torch.no_grad()
    def finish(self, state: State | None) -> Outcome:
        """:meth:`site_model`, run over all the site's images."""
        outcome = self.data.outcome(self._own, self.site_model(state))
        spectra = {
            f"{name}_spectrum": spectrum.tolist()
            for name in ("source", "anchor")
            if (spectrum := self.data.package.part(name).get("spectrum")) is not None
        }
        return replace(outcome, analysis=spectra | outcome.analysis)

    @torch.no_grad()
    def examine(self, model: SiteModel, *, every: bool = False) -> Any:
        """What a model of any package predicts: for the scored samples at least, or ``every``."""
        return self.data.predict(model, every=every)

    def _begin(self, rows: list[int], classes: tuple[str, ...]) -> Site | None:
        site = self.data.site(rows, classes) if rows else None
        if not site:
            return None
        taxonomy, tensor = self.data.package.taxonomy, site.pool.features.new_tensor
        if self._class_mix:
            shares = class_prior(self._class_mix, taxonomy, classes, self.data.seen(classes))
            site = replace(site, class_mix=tensor(shares))
        if ordered := self.data.recipe.ordered:
            site = replace(site, grades=tensor(grade_ranks(ordered, taxonomy, classes)))
        return self._method.begin(site)

    def _from_others(self, state: State) -> State:
        if not (site := self._shared):
            return state
        typed = self._typed(site, state)
        if (read := self._method.from_others(site, typed)) is typed:
            return state
        return State(site.classes, {name: rows.cpu().numpy() for name, rows in read.flat().items()})

    def _model(self, state: MethodState, decision: Decision) -> SiteModel:
        site = self._own
        possible = self._method.possible(site, state) & (site.seen | site.present)
        return self.data.model(site, state, possible if possible.any() else site.present, decision)

    def _typed(self, site: Site, state: State | None) -> MethodState:
        """The shared state, with fresh rows for the classes that only this site has."""
        package, recipe, method = self.data.package, self.data.recipe, self._method
        initial = method.initial_state(MethodState.unlabelled(site.source_weights))
        if state is None:
            return initial
        noisy = isinstance(state, NoisySums)
        filled = initial_state(package, site.classes, recipe, noisy=noisy).filled_from(state)
        tensors = site.source.tensors(filled.arrays)
        if not noisy:
            return initial.of(tensors)
        (sums,) = tensors.values()
        return method.from_noisy_means(site, initial, *means_and_counts(sums / recipe.rounds))
