"""A site's side of the protocol: it answers requests, and takes none of them on trust."""

import hashlib
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from tada.federation import messages as m
from tada.federation import pilot
from tada.federation.masking import Unsafe
from tada.federation.privacy.settings import Privacy
from tada.federation.trust import Identity, Roster
from tada.federation.trust.signature import check_package
from tada.package.file import Package
from tada.runtime.errors import TadaError
from tada.runtime.files import write_whole
from tada_client.outgoing.policy import Declining
from tada_client.outgoing.release import Outgoing
from tada_client.rounds import peers
from tada_client.rounds.membership import Membership, ask_for_consent
from tada_client.rounds.summation import Summation
from tada_client.rounds.training import Training
from tada_client.site.folder import Site
from tada_client.site.outcome import clear_rounds

log = logging.getLogger(__name__)


class Fault(TadaError):
    """An error whose kind, but not whose text, the coordinator may learn."""

    def __init__(self, cause: m.Cause, text: str) -> None:
        super().__init__(text)
        self.cause = cause


class Participant:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._identity = Identity.load(site.folder)
        self._membership = Membership.load(site.folder)
        self._sum: Summation | None = None
        self._last_step: tuple[Summation, m.Request, Outgoing] | None = None
        self._awaited: tuple[str, m.Cause] | None = None

    @property
    def privacy(self) -> Privacy:
        """The site's own policy, as the run's plan tightens it."""
        own, plan = self._site.config.privacy, self._membership.plan
        return own.tightened(plan.privacy) if plan else own

    def answer(self, request: m.Request) -> Outgoing:
        try:
            return self._answer(request)
        except Unsafe as unsafe:
            log.warning("Refused a request of the coordinator: %s.", unsafe)
            reason: m.Reason = "refused"
        except Declining as declining:
            reason = declining.reason
            log.info("This site takes no part: %s.", m.REASONS[reason])
        self._sum = None
        round = request.round if isinstance(request, m.Round) else None
        plan = self._membership.plan
        final = bool(round and plan and round > plan.recipe.rounds)
        return Outgoing(m.Declined(reason=reason), round, final=final)

    def _answer(self, request: m.Request) -> Outgoing:
        if isinstance(request, m.Plan):
            return self._pin(request)
        if (missing := self._missing(request)) is not None:
            return Outgoing(m.Missing(what=missing))
        match request:
            case m.PackageFile():
                self._store(request.arrays["file"].tobytes())
            case m.Hello():
                return self._introduce()
            case m.Embed():
                self._agree(request.terms)
                self._training.learner(request.terms.classes)
            case m.Round():
                return self._offer(request)
            case m.Finish() | m.FinishAlone():
                self._finish(request)
            case m.Close():
                self._remember(
                    closed=True, again=self._membership.again and self._membership.closed
                )
            case _ if self._sum is None:
                raise Declining("interrupted")
            case _:
                return self._step(self._sum, request)
        return Outgoing(m.Done())

    def _missing(self, request: m.Request) -> m.Supply | None:
        plan = self._membership.plan
        if plan is None or plan.run != request.run:
            return "plan"
        if isinstance(request, m.PackageFile):
            return None
        if not self._site.package_path(plan.package).exists():
            return "package"
        if isinstance(request, m.Round) and self._membership.terms is None:
            return "terms"
        if isinstance(request, m.Close) and not self._membership.finished:
            return "model"
        return None

    def _pin(self, plan: m.Plan) -> Outgoing:
        membership, authority = self._membership, self._identity.authority
        if membership.plan and membership.plan.run == plan.run:
            if membership.plan != plan:
                raise Unsafe("the plan changed during the run")
            return Outgoing(m.Done())
        with _reported_as("package"):
            check_package(authority, plan.package, plan.signature)
        folder, roster = self._site.folder, Roster.from_pems(plan.roster, authority)
        approved = peers.pin(folder, roster, authority)
        if not membership.may_join(folder):
            return self._wait(plan, "run", ask_for_consent(self._site.path))
        if not approved:
            command = shlex.join(["tada-client", "roster", "--site", str(self._site.path)])
            return self._wait(
                plan,
                "roster",
                f"The coordinator's roster differs from the one that this site pinned. It is now "
                f"{', '.join(roster)}. The run waits while you compare it with your peers' and "
                f"approve it: {command}",
            )
        log.info("Joined a run with %s. Roster %s.", ", ".join(roster), roster.fingerprint)
        clear_rounds(folder)
        further_runs = membership.further_runs + membership.needs_consent
        self._membership, self._sum = Membership(plan=plan, further_runs=further_runs), None
        self._membership.save(folder)
        if len(roster) == 2 and plan.recipe.federates:
            log.info("%s", pilot.HOW if self.privacy.min_sites > 2 else pilot.COST)
        vars(self).pop("_training", None)
        vars(self).pop("_roster", None)
        return Outgoing(m.Done())

    def _wait(self, plan: m.Plan, cause: m.Cause, notice: str) -> Outgoing:
        """Stay connected. The coordinator asks again until the site's operator has agreed."""
        if self._awaited != (plan.run, cause):
            self._awaited = plan.run, cause
            log.warning("%s", notice)
        return Outgoing(m.Failed(cause=cause))

    def _store(self, package: bytes) -> None:
        digest = hashlib.sha256(package).hexdigest()
        with _reported_as("package"):
            check_package(self._identity.authority, digest, self._plan.signature)
        write_whole(self._site.package_path(digest), package)

    def _introduce(self) -> Outgoing:
        training = self._training
        self._require_peers()
        names, withheld = training.names()
        reply = m.Names(classes=names, noisy=self.privacy.epsilon is not None)
        return Outgoing(reply, withheld=withheld)

    def _offer(self, request: m.Round) -> Outgoing:
        self._sum = None
        self._require_peers()
        self._agree(request.terms)
        if self.privacy.masking and not request.masked:
            raise Declining("masking")
        contribution = self._training.contribution(request.round, request)
        self._sum = Summation(
            request,
            contribution,
            folder=self._site.folder,
            membership=self._membership,
            privacy=self.privacy,
            identity=self._identity,
            roster=self._roster,
        )
        return self._sum.begin()

    def _step(self, summation: Summation, request: m.Request) -> Outgoing:
        """A step is asked for again if its reply was lost. The same bytes then tell nothing new."""
        if self._last_step is None or self._last_step[:2] != (summation, request):
            self._last_step = summation, request, summation.answer(request)
        return self._last_step[2]

    def _finish(self, request: m.Finish | m.FinishAlone) -> None:
        if self._membership.finished:
            return
        if isinstance(request, m.Finish):
            self._agree(request.terms)
            self._training.contribution(self._plan.recipe.rounds + 1, request)
        else:
            self._training.adapt_alone(request.ending)
        self._remember(finished=True, ending=request.ending)

    def _require_peers(self) -> None:
        me = self._roster.get(self._identity.name)
        if me is None or me.key != self._identity.member.key:
            raise Declining("roster")
        if len(self._roster) < self.privacy.min_sites:
            raise Declining("peers")

    def _agree(self, terms: m.Terms) -> None:
        if self._membership.terms is None:
            self._training.announce(terms)
            self._remember(terms=terms)
        if terms != self._membership.terms:
            raise Unsafe("the classes or the kind of update changed during the run")

    def _remember(self, **changes: object) -> None:
        for name, value in changes.items():
            setattr(self._membership, name, value)
        self._membership.save(self._site.folder)

    @property
    def _plan(self) -> m.Plan:
        assert self._membership.plan is not None
        return self._membership.plan

    @cached_property
    def _roster(self) -> Roster:
        return Roster.from_pems(self._plan.roster, self._identity.authority)

    @cached_property
    def _training(self) -> Training:
        path = self._site.package_path(self._plan.package)
        package = Package.load(path)
        if package.digest != self._plan.package:
            raise Fault("package", f"{path} was changed. Delete it, and start the site again.")
        return Training(self._site, self._site.whole(package), self._plan, self.privacy)


@contextmanager
def _reported_as(cause: m.Cause) -> Iterator[None]:
    try:
        yield
    except TadaError as error:
        raise Fault(cause, str(error)) from error
