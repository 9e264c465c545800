"""The coordinator's side of one sum. It relays keys and shares, and learns only the total."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from tada.federation import messages as m
from tada.federation.masking import (
    add,
    is_signed,
    least_threshold,
    round_context,
    threshold_of,
    unmask,
)
from tada.federation.trust import Roster
from tada.federation.vectors import SHARED, Layout, length
from tada_server.rounds.sites import Answers, R, Sites


class TooFew(Exception):
    """Too few sites can or will sum this model, so no later round could succeed either.

    Attributes:
        declined: Those that chose not to. The others were silent or failing.
    """

    def __init__(self, ready: Collection[str], declined: Mapping[str, m.Reason]) -> None:
        self.ready, self.declined = ready, declined


class Broken(Exception):
    """The sum began, and too few sites stayed to the end."""


class Interrupted(Exception):
    """A site was restarted and has lost its secrets. A new attempt can include it."""


@dataclass(frozen=True)
class Total:
    vector: np.ndarray
    sites: tuple[str, ...]
    own_scores: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Summation:
    """One round's sum.

    Attributes:
        quorum: The fewest sites that the coordinator accepts; the sites may ask for more.
        limit: Seconds to wait for working sites once a quorum has answered.
        commit: Called with the survivors before any site is asked to confirm them.
    """

    sites: Sites
    plan: m.Plan
    roster: Roster
    request: m.Round
    shapes: Layout
    quorum: int
    limit: float
    commit: Callable[[tuple[str, ...]], None]

    def attempt(self, names: Collection[str], *, last: bool) -> Total:
        """The sum over as many of ``names`` as stay to the end.

        Args:
            last: Treat a restarted site as a dropout, instead of raising :class:`Interrupted`.
        """
        if not self.request.masked:
            answers = self._ask(dict.fromkeys(names, self.request), m.Vector, self._fits)
            if len(vectors := answers.replies) < self._least:
                raise TooFew(vectors, answers.declined)
            return _total(add(reply.arrays["vector"] for reply in vectors.values()), vectors)

        adverts, run = self._adverts(names), self.plan.run
        needed = max(self._least, threshold_of(adverts))

        def step(
            requests: Mapping[str, m.Request], kind: type[R], accept: Callable[[str, R], bool]
        ) -> dict[str, R]:
            answers = self._ask(requests, kind, accept)
            enough = len(answers.replies) >= needed
            still_counted = enough and kind in (m.Confirmation, m.Shares)
            if "interrupted" in answers.declined.values() and not (last or still_counted):
                raise Interrupted
            if not enough and "repeat" in answers.declined.values():
                raise TooFew(answers.replies, answers.declined)
            if not enough:
                raise Broken
            return answers.replies

        peers = dict.fromkeys(adverts, m.Peers(run=run, adverts=adverts))
        sent = step(peers, m.Boxes, lambda name, r: r.boxes.keys() == adverts.keys() - {name})
        masks = {
            name: m.Mask(run=run, boxes={k: r.boxes[name] for k, r in sent.items() if k != name})
            for name in sent
        }
        vectors = step(masks, m.Vector, self._fits)
        self.commit(survivors := tuple(vectors))
        confirm = dict.fromkeys(survivors, m.Survivors(run=run, sites=survivors))
        confirmed = step(confirm, m.Confirmation, lambda name, reply: True)
        reveal = m.Unmask(run=run, signatures={k: r.signature for k, r in confirmed.items()})
        shares = step(
            dict.fromkeys(confirmed, reveal), m.Shares, lambda _, r: r.shares.keys() == sent.keys()
        )
        masked = {name: reply.arrays["vector"] for name, reply in vectors.items()}
        return _total(unmask(masked, adverts, {k: r.shares for k, r in shares.items()}), vectors)

    def _adverts(self, names: Collection[str]) -> dict[str, m.Advert]:
        """The keys of the largest group of sites that is large enough for each of its members."""
        context = round_context(self.plan, self.request)
        answers = self._ask(
            dict.fromkeys(names, self.request),
            m.Advert,
            lambda name, advert: is_signed(advert, self.roster[name], context),
        )
        adverts = answers.replies
        while adverts and threshold_of(adverts) > len(adverts):
            adverts = {
                k: advert for k, advert in adverts.items() if advert.threshold <= len(adverts)
            }
        if len(adverts) < self._least:
            raise TooFew(answers.replies, answers.declined)
        return adverts

    @property
    def _least(self) -> int:
        return max(
            self.quorum, least_threshold(len(self.roster), self.plan.privacy.colluding_sites)
        )

    def _ask(
        self, requests: Mapping[str, m.Request], kind: type[R], accept: Callable[[str, R], bool]
    ) -> Answers[R]:
        quorum = max(self._least, self.plan.privacy.min_sites)
        return self.sites.ask(requests, kind, accept=accept, quorum=quorum, limit=self.limit)

    def _fits(self, name: str, reply: m.Vector) -> bool:
        found = {key: (array.dtype, array.shape) for key, array in reply.arrays.items()}
        size, width = self.shapes[SHARED]
        rows = None if reply.own_scores is None else [len(row) for row in reply.own_scores]
        expected = {"vector": (np.uint64, (length(self.shapes),))}
        return found == expected and rows in (None, [width] * size)


def _total(vector: np.ndarray, replies: Mapping[str, m.Vector]) -> Total:
    own = {name: np.array(r.own_scores) for name, r in replies.items() if r.own_scores}
    return Total(vector, tuple(replies), own)
