"""A run from the coordinator's side: agree on classes, train, let every site finish."""

import logging
import math
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid

from tada.adaptation.state import EVIDENCE, WEIGHT, State
from tada.data.taxonomy import class_key
from tada.federation import messages as m
from tada.federation import pilot
from tada.federation.masking import least_threshold
from tada.federation.trust import Registry, Roster
from tada.federation.updates import aggregate
from tada.federation.vectors import (
    AFTER,
    BEFORE,
    PREVIOUS,
    SHARED,
    OutOfRange,
    round_layout,
    row_norms,
    unpack,
)
from tada.package.file import Arrays
from tada.runtime.console import progress
from tada.runtime.errors import TadaError
from tada.runtime.wording import counted
from tada_server.config import CoordinatorConfig
from tada_server.rounds.checkpoint import (
    PACKAGE,
    Counts,
    Step,
    load_package,
    resume_or_begin,
)
from tada_server.rounds.initial import first_state
from tada_server.rounds.results import describe_status, write_results
from tada_server.rounds.shared_model import MODEL, carried_over, last_model
from tada_server.rounds.sites import Sites
from tada_server.rounds.status import Status
from tada_server.rounds.summation import Broken, Interrupted, Summation, TooFew, Total
from tada_server.rounds.tracking import OnRound, Tracker

log = logging.getLogger(__name__)

ATTEMPTS = 10
"""How often one sum is begun again for the sake of restarted sites."""
FAULTS = ("values", "repeat", "refused")
"""Reasons to decline that are not a site's own choice, and make a run fail."""
FAREWELL_SECONDS = 30
"""The deadline for sites that have their model. They may have left before a crash."""


class Federation:
    """Every step ends with a checkpoint, and can be repeated without changing the result."""

    def __init__(
        self, folder: Path, config: CoordinatorConfig, grid: Grid, on_round: OnRound | None = None
    ) -> None:
        self._folder, self._config = folder, config
        self._package, self._registry = load_package(folder), Registry(folder)
        self._load()
        self._stage = ""
        self._tracker = Tracker(config.tracking, on_round, reported=self._saved.round - 1)
        self._sites = Sites(
            grid,
            deadline=config.deadline,
            enrolled=self._registry.roster,
            supply=self._supply,
            report=self._report,
        )

    def run(self) -> None:
        """Take the run to its end. Raises :class:`RunFailed` if it failed or is partial."""
        if not self._saved.complete:
            self._gather()
            if not self._saved.trained:
                self._train()
            self._finish()
            self._tracker.report(self._status(), self._saved.round)
        self._close()
        self._status().require_success(self._folder)

    def _load(self) -> None:
        self._saved = resume_or_begin(self._folder, self._config, self._package)
        self._plan = self._saved.plan
        self._roster = Roster.from_pems(self._plan.roster, self._registry.authority)
        if self._saved.terms:
            self._fill_state()

    def _fill_state(self) -> None:
        """The method's initial state, with all that the run has stored, in whichever release."""
        terms = self._terms
        initial = first_state(self._package, terms.classes, self._plan.recipe, noisy=terms.noisy)
        self._saved.arrays = initial.filled_from(self._saved.state).arrays

    def _gather(self) -> None:
        """A resumed run waits for any site. A new one waits for a quorum, and for approvals."""
        self._enter("waiting for the sites to connect")
        if self._saved.begun:
            self._sites.await_online(self._roster, 1)
            return
        if self._saved.number == 1:  # Sites pin their first roster unasked, so let it settle.
            self._sites.await_online(self._roster, self._quorum)
        while True:
            self._load()  # Sites may have been enrolled or revoked during the wait.
            log.info("The roster is %s: %s.", self._roster.fingerprint, ", ".join(self._roster))
            if self._sites.convene(
                self._plan,
                self._roster,
                quorum=self._quorum,
                limit=self._config.approval_limit or math.inf,
                outdated=lambda: self._registry.roster().fingerprint != self._roster.fingerprint,
            ):
                return

    def _train(self) -> None:
        saved, rounds = self._saved, self._plan.recipe.rounds
        if self._plan.recipe.federates:
            try:
                if saved.terms is None:
                    self._agree_on_classes()
                self._enter("the sites embed their images")
                self._sites.ask(dict.fromkeys(self._roster, self._embed()), m.Done)
                with progress("Rounds", rounds - saved.round) as advance:
                    while saved.round < rounds:
                        self._round()
                        self._tracker.report(self._status(), saved.round - 1)  # now it is scored
                        advance(1)
                if 2 * saved.good_rounds < rounds:
                    last = next(step.note for step in reversed(saved.history) if step.note)
                    saved.failure = f"Most rounds changed nothing, the last because {last}."
            except TooFew as few:
                self._stop_early(few)
        saved.trained = True
        saved.save(self._folder)

    def _agree_on_classes(self) -> None:
        self._enter("agreeing on the classes")
        answers = self._sites.ask(dict.fromkeys(self._roster, m.Hello(run=self._plan.run)), m.Names)
        if len(answers.replies) < self._least_sites:
            raise TooFew(answers.replies, answers.declined)
        if wanting := sorted(name for name, why in answers.declined.items() if why == "peers"):
            log.warning("%s: takes no part: %s.", ", ".join(wanting), m.REASONS["peers"])
        names = (name for reply in answers.replies.values() for name in reply.classes)
        old = last_model(self._folder, self._package) if self._saved.continues else None
        classes = self._package.taxonomy.classes([*names, *(old.classes if old else ())])
        if len(classes) > m.MAX_CLASSES:
            raise TadaError(f"The sites name {len(classes)} classes; the limit is {m.MAX_CLASSES}.")
        log.info("The classes are %s.", ", ".join(map(repr, classes)))
        noisy = any(reply.noisy for reply in answers.replies.values())
        named = Counter(class_key(n) for reply in answers.replies.values() for n in reply.classes)
        lone = tuple(name for name in classes if named[class_key(name)] == 1)
        self._saved.terms = m.Terms(classes=classes, noisy=noisy, lone=lone)
        self._fill_state()
        if old:
            self._saved.arrays = carried_over(old, self._saved.state).arrays
        self._saved.save(self._folder)

    def _round(self) -> None:
        saved = self._saved
        self._enter(f"round {saved.round + 1} of {self._plan.recipe.rounds}")
        step = Step()
        try:
            total, sums = self._sum(saved.round + 1)
            step.sites = total.sites
            saved.arrays = self._next_state(sums).arrays
            self._note_scores(total, sums)
        except Broken:
            step.note = "too few sites stayed to the end of the sum"
        except OutOfRange:
            step.note = "the sum was out of bounds and was rejected"
        if step.note:
            log.warning("Round %d changes nothing: %s.", saved.round + 1, step.note)
        saved.history.append(step)
        saved.survivors = None
        saved.save(self._folder)

    def _sum(self, round: int) -> tuple[Total, Arrays]:
        saved, state = self._saved, self._saved.state
        request = m.Round(
            run=self._plan.run,
            round=round,
            masked=self._plan.privacy.masking,
            terms=self._terms,
            arrays=state.arrays,
        )
        recipe = self._plan.recipe
        shapes = round_layout(state, final=round > recipe.rounds, task=recipe.task)
        quorum, limit = self._config.quorum, self._config.round_limit
        summation = Summation(
            self._sites, self._plan, self._roster, request, shapes, quorum, limit, self._commit
        )
        for attempt in range(1, ATTEMPTS + 1):
            with suppress(Interrupted):
                total = summation.attempt(saved.survivors or self._roster, last=attempt == ATTEMPTS)
                break
        return total, unpack(total.vector, shapes, len(total.sites))

    def _commit(self, survivors: tuple[str, ...]) -> None:
        """Sites confirm one set of survivors for a round, so a later attempt must keep to it."""
        self._saved.survivors = survivors
        self._saved.save(self._folder)

    def _next_state(self, sums: Arrays) -> State:
        """A mean of bounded rows is bounded, so a larger step shows a faulty site, or noise."""
        old, bound = self._saved.state, self._config.privacy.max_norm
        new = aggregate(old, sums)
        steps = (row_norms(name, new.arrays[name] - old.arrays[name]) for name in old.arrays)
        bounded = all((norms <= 1.001 * bound).all() for norms in steps)
        positive = min(sums[WEIGHT].min(), sums[EVIDENCE].min()) >= 0
        if not (self._terms.noisy or (bounded and positive)):
            raise OutOfRange
        return new

    def _note_scores(self, total: Total, sums: Arrays) -> None:
        """A round scores the model that it began with."""
        step = self._saved.history[-1]
        step.scores = _counts(sums[SHARED])
        step.own_scores = {name: counts.tolist() for name, counts in total.own_scores.items()}

    def _stop_early(self, few: TooFew) -> None:
        if not few.ready and not few.declined:
            raise TadaError(
                f"No site answers: {self._describe(self._roster)}. Start the same command again "
                "to go on from the last finished round."
            )
        chosen = {name for name, why in few.declined.items() if why not in FAULTS}
        faulty = self._roster.keys() - few.ready - chosen
        instead = "the rounds end here" if self._saved.has_model else "each site adapts alone"
        cause = "Too few sites take part for a sum"
        if set(few.declined.values()) == {"peers"}:
            count = counted(len(self._roster), "site")
            cause = f"This run has {count}, and privacy.min_sites asks for more in a sum"
        log.warning("%s, so %s.", cause, instead)
        if len(self._roster) == 2 and "peers" in few.declined.values():
            log.warning("%s", pilot.HOW)
        if faulty or self._saved.has_model or (self._folder / MODEL).exists():
            missing = self._describe(faulty or few.declined)
            self._saved.failure = f"{cause} ({missing})." if missing else f"{cause}."
        self._saved.survivors = None

    def _finish(self) -> None:
        saved = self._saved
        self._enter("the sites make their own models")
        requests = dict.fromkeys(self._roster, self._final_model())
        saved.finished = tuple(self._sites.ask(requests, m.Done).replies)
        if not saved.finished:
            raise TadaError(
                f"No site finished: {self._describe(self._roster)}. Start the same command again."
            )
        if saved.has_model and not saved.failure:
            self._enter("summing the test scores")
            with suppress(TooFew, Broken, OutOfRange):
                total, sums = self._sum(saved.round + 1)
                self._note_scores(total, sums)
                saved.before, saved.after = _counts(sums[BEFORE]), _counts(sums[AFTER])
                saved.previous = _counts(sums[PREVIOUS])
        write_results(self._folder, saved, self._package)
        saved.complete = True
        saved.save(self._folder)

    def _close(self) -> None:
        """Dismiss the sites. One that missed the end, or was enrolled since, gets the model now."""
        saved = self._saved
        lacking = [name for name in self._registry.roster() if name not in saved.closed]
        self._enter("dismissing the sites")
        waited_for = (
            self._config.deadline if set(lacking) - set(saved.finished) else FAREWELL_SECONDS
        )
        requests = dict.fromkeys(lacking, m.Close(run=self._plan.run))
        saved.closed += tuple(self._sites.ask(requests, m.Done, deadline=waited_for).replies)
        saved.save(self._folder)
        self._sites.states |= dict.fromkeys(saved.closed, "finished")
        self._enter(saved.ending.state)

    def _supply(self, what: m.Supply) -> m.Request | None:
        match what:
            case "plan":
                return self._plan
            case "package":
                file = np.fromfile(self._folder / PACKAGE, np.uint8)
                return m.PackageFile(run=self._plan.run, arrays={"file": file})
            case "terms":
                return self._embed() if self._saved.terms else None
            case "model":
                return self._final_model() if self._saved.trained else None

    @property
    def _least_sites(self) -> int:
        threshold = least_threshold(len(self._roster), self._plan.privacy.colluding_sites)
        return max(threshold, self._config.quorum)

    @property
    def _quorum(self) -> int:
        return min(max(self._least_sites, self._plan.privacy.min_sites), len(self._roster))

    @property
    def _terms(self) -> m.Terms:
        assert self._saved.terms is not None
        return self._saved.terms

    def _embed(self) -> m.Embed:
        return m.Embed(run=self._plan.run, terms=self._terms)

    def _final_model(self) -> m.Request:
        run, ending = self._plan.run, self._saved.ending
        if self._saved.has_model:
            return m.Finish(run=run, terms=self._terms, arrays=self._saved.arrays, ending=ending)
        return m.FinishAlone(run=run, ending=ending)

    def _describe(self, names: Collection[str]) -> str:
        states = self._sites.states
        return "; ".join(f"{name}: {states.get(name, 'revoked')}" for name in sorted(names))

    def _enter(self, stage: str) -> None:
        log.info("Run %d: %s.", self._saved.number, stage)
        self._stage = stage
        self._report()

    def _report(self) -> None:
        self._status().save(self._folder)

    def _status(self) -> Status:
        return describe_status(self._saved, self._stage, self._sites.states)


def _counts(values: np.ndarray) -> Counts | None:
    """Summed confusion counts; None if no site added any, or if they are not counts."""
    return np.rint(values).astype(int).tolist() if values.any() and values.min() >= 0 else None
