"""A site's work in one run: its screened contribution to each round, and its own model."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from tada.adaptation.state import NoisySums, State
from tada.adaptation.task import initial_state, scoring_for
from tada.data.taxonomy import class_key
from tada.equations.noise import noise_multiplier
from tada.federation.ending import Ending
from tada.federation.masking import Unsafe
from tada.federation.messages import Finish, Plan, Terms, WithState
from tada.federation.privacy.settings import Privacy
from tada.federation.updates import layout
from tada.federation.vectors import AFTER, BEFORE, PREVIOUS, SHARED, state_digest
from tada.package.file import Package
from tada_client.outgoing import budget
from tada_client.outgoing.class_names import bare_row_notice, listed_classes, unlisted_notice
from tada_client.outgoing.contribution import Contribution, Screened
from tada_client.outgoing.policy import Declining, Policy, check_private_classes, missing_images
from tada_client.rounds.membership import Membership
from tada_client.site.folder import Site
from tada_client.site.outcome import record_round

if TYPE_CHECKING:
    from tada.adaptation.learner import Learner

log = logging.getLogger(__name__)


class Training:
    def __init__(self, site: Site, package: Package, plan: Plan, privacy: Privacy) -> None:
        self._site, self._package, self._privacy = site, package, privacy
        self._run, self._recipe = plan.run, plan.recipe
        self._samples, self._scoring = site.samples(package), scoring_for(package.info.task)
        self._published = plan.classes
        self._listed = listed_classes(site.config, plan.classes)
        labels = {label for sample in self._samples for label in sample.labels}
        expected = labels.union(package.taxonomy.known, self._listed)
        check_private_classes(site.config.privacy.private_classes, expected)
        self._count_without(missing_images(self._samples))

    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self._policy.names()

    def announce(self, terms: Terms) -> None:
        """Say, before the first update, what stays at the site and what masking cannot hide."""
        allowed = (*self._package.taxonomy.known, *self._published)
        lone = set() if self._privacy.epsilon else set(map(class_key, terms.lone))
        bare = [name for name in self.names()[0] if class_key(name) in lone]
        for notice in (
            *unlisted_notice(self._site.config, self._samples, allowed),
            *bare_row_notice(bare, certain=True),
        ):
            log.warning("%s: %s", self._site.name, notice)

    def learner(self, classes: tuple[str, ...]) -> "Learner":
        """Only embedding finds a damaged image, without which a class may be too small."""
        while True:
            withheld = self._policy.withheld_classes()
            learner = self._site.learner(self._package, self._recipe, classes, withheld=withheld)
            if learner.unreadable.keys() <= self._unreadable:
                return learner
            self._count_without(self._unreadable | learner.unreadable.keys())

    def _count_without(self, unreadable: set[int]) -> None:
        known, self._unreadable = self._package.taxonomy.known, unreadable
        self._policy = Policy(self._privacy, self._samples, known, self._listed, unreadable)

    def contribution(self, round: int, request: WithState) -> Contribution:
        """The site's answer to a round. A round is computed once, and rounds only go forward.

        The round after the last makes the site's own model, and contributes only scores.
        """
        state, rounds, policy = request.state, self._recipe.rounds, self._privacy.model_dump_json()
        digest, kept = state_digest(state), Contribution.load(self._site.folder)
        if kept and kept.run == self._run and round <= kept.round:
            if (kept.round, kept.state) != (round, digest):
                raise Unsafe(f"round {round} was asked for again, late or with another model")
            if kept.policy != policy:
                raise Declining("policy")
            return kept
        if round <= Membership.load(self._site.folder).sent:
            # `forget` deleted the vector. A second one would differ from it by that very patient.
            raise Declining("policy")
        if round > rounds + 1:
            raise Unsafe(f"the plan has no round {round}")
        self._check(state)
        learner, multiplier = self.learner(state.classes), None
        scores = self._evaluate(learner, state, round - 1)
        if kept and (kept.run, kept.state) == (self._run, digest):
            scores = Screened()  # Summed again over other sites, they would show the difference.
        if round > rounds:
            whole = Ending(rounds=rounds, planned=rounds)  # Only such a run sums final scores.
            ending = request.ending if isinstance(request, Finish) else whole
            work = self._conclude(learner, state, ending)
        elif request.terms.noisy:
            multiplier = self._afforded_multiplier()
            work = self._policy.patient_sum(learner.patient_summands(state), state, multiplier)
        elif self._privacy.epsilon:
            raise Declining("noise")
        else:
            work = self._policy.update(learner.train(state, round), state.classes)
        log.info("Made the site's model." if round > rounds else f"Trained round {round}.")
        contribution = Contribution(self._run, round, digest, policy, work | scores, multiplier)
        contribution.save(self._site.folder)
        return contribution

    def adapt_alone(self, ending: Ending) -> None:
        log.info("There is no shared model, so this site adapts alone.")
        self._site.adapt_alone(self._package, self._recipe, ending)

    def _conclude(self, learner: "Learner", state: State, ending: Ending) -> Screened:
        made = self._site.conclude(learner, state, ending)
        models = {BEFORE: made.outcome.before, AFTER: made.outcome.after, PREVIOUS: made.previous}
        return self._policy.scores(models, state.classes, self._scoring)

    def _evaluate(self, learner: "Learner", state: State, round: int) -> Screened:
        """Score the shared model as it stands after ``round``."""
        if not any(sample.is_scored for sample in self._samples):
            return Screened()
        predictions = learner.predict(state)
        record_round(self._site.folder, round, self._scoring.answers(self._samples, predictions))
        return self._policy.scores({SHARED: predictions}, state.classes, self._scoring)

    def _afforded_multiplier(self) -> float | None:
        """The noise that spreads the budget over the run's rounds, if the site has a budget."""
        epsilon, delta = self._privacy.epsilon, self._privacy.delta
        if epsilon is None:
            return None
        multiplier = noise_multiplier(epsilon, delta, self._recipe.rounds)
        if not budget.affords(self._site.folder, multiplier, epsilon=epsilon, delta=delta):
            raise Declining("budget")
        return multiplier

    def _check(self, state: State) -> None:
        expected = initial_state(
            self._package, state.classes, self._recipe, noisy=isinstance(state, NoisySums)
        )
        sound = (a.dtype == np.float32 and np.isfinite(a).all() for a in state.arrays.values())
        if layout(state) != layout(expected) or not all(sound):
            raise Unsafe("the shared model has the wrong shapes, or is not finite")
