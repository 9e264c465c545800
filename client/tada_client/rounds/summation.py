"""A site's side of one attempt at a sum. Its secrets are never written down."""

from pathlib import Path

import numpy as np

from tada.federation import messages as m
from tada.federation.masking import Masker, Unsafe, round_context
from tada.federation.privacy.settings import Privacy
from tada.federation.trust import Identity, Roster
from tada.federation.vectors import SCORES, SHARED, OutOfRange, pack, round_layout
from tada_client.outgoing import budget
from tada_client.outgoing.contribution import Contribution
from tada_client.outgoing.policy import Declining
from tada_client.outgoing.release import Outgoing
from tada_client.rounds.membership import Membership


class Summation:
    def __init__(
        self,
        request: m.Round,
        contribution: Contribution,
        *,
        folder: Path,
        membership: Membership,
        privacy: Privacy,
        identity: Identity,
        roster: Roster,
    ) -> None:
        assert membership.plan is not None
        self._contribution, self._masked = contribution, request.masked
        self._folder, self._membership, self._privacy = folder, membership, privacy
        self._final = request.round > membership.plan.recipe.rounds
        self._shapes = round_layout(
            request.state, final=self._final, task=membership.plan.recipe.task
        )
        self._arrays = dict(contribution.screened.arrays)
        try:
            pack(self._arrays, self._shapes)
        except OutOfRange:
            raise Declining("values") from None
        scored = self._has_scores() and privacy.scores == "summed"
        context = round_context(membership.plan, request)
        self._name = identity.name
        self._masker = Masker(
            identity,
            roster,
            context,
            min_sites=privacy.min_sites,
            colluding_sites=privacy.colluding_sites,
            scored=scored,
        )

    def begin(self) -> Outgoing:
        if self._masked:
            return self._outgoing(self._masker.advert)
        return self._vector(pack(self._arrays, self._shapes))

    def answer(self, request: m.Request) -> Outgoing:
        match request:
            case m.Peers():
                return self._outgoing(m.Boxes(boxes=self._masker.share(request.adverts)))
            case m.Mask():
                return self._mask(request)
            case m.Survivors():
                return self._confirm(request.sites)
            case m.Unmask():
                return self._outgoing(m.Shares(shares=self._masker.reveal(request.signatures)))
        raise Unsafe(f"a {type(request).__name__} is no step of a sum")

    def _mask(self, request: m.Mask) -> Outgoing:
        withheld: tuple[str, ...] = ()
        if self._name in self._masker.exposed_scores([self._name, *request.boxes]):
            self._arrays = {k: v for k, v in self._arrays.items() if not k.startswith(SCORES)}
            withheld = ("all test scores: too few peers have any",)
        vector = self._masker.mask(request.boxes, pack(self._arrays, self._shapes))
        return self._vector(vector, withheld)

    def _vector(self, vector: np.ndarray, withheld: tuple[str, ...] = ()) -> Outgoing:
        part = self._contribution
        if self._membership.sent < part.round:
            self._membership.contributed, self._membership.sent = True, part.round
            self._membership.save(self._folder)
        if part.multiplier is not None:
            budget.charge(self._folder, part.digest, part.multiplier)
        singly = self._privacy.scores == "per-site" and SHARED in self._arrays
        own = self._arrays[SHARED].astype(int).tolist() if singly else None
        reply = m.Vector(arrays={"vector": vector}, masked=self._masked, own_scores=own)
        withheld = part.screened.withheld + withheld
        return Outgoing(reply, part.round, self._shapes, withheld, final=self._final)

    def _confirm(self, sites: tuple[str, ...]) -> Outgoing:
        """Two sums from one model over different sites would differ by those sites' vectors."""
        signature = self._masker.confirm(sites)
        subjects = [f"round {self._contribution.round}"]
        if any(not name.startswith(SCORES) for name in self._arrays):
            subjects.append(f"model {self._contribution.state}")
        if any(set(self._membership.sums.get(key, sites)) != set(sites) for key in subjects):
            raise Declining("repeat")
        self._membership.sums |= dict.fromkeys(subjects, sites)
        self._membership.save(self._folder)
        return self._outgoing(m.Confirmation(signature=signature))

    def _has_scores(self) -> bool:
        return any(name.startswith(SCORES) for name in self._arrays)

    def _outgoing(self, reply: m.Reply) -> Outgoing:
        return Outgoing(reply, self._contribution.round, final=self._final)
