"""Running a scenario while noting what the coordinator gets to see."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from flwr.app import Context, Message

from tada.adaptation.state import State
from tada.federation import messages as m
from tada.federation.masking import unmask
from tada.federation.updates import aggregate
from tada.federation.vectors import round_layout, unpack
from tada.package.file import Arrays, Package
from tada_client.site.folder import Site
from tada_server.rounds.app import server_app
from tada_server.rounds.checkpoint import load_package
from tada_server.rounds.sites import message_in
from tada_sim.folders import COORDINATOR, lay_out
from tada_sim.grid import LocalGrid, Node
from tada_sim.hosting import node
from tada_sim.scenario import Scenario


@dataclass(frozen=True)
class Step:
    """One round: a model, the sum that the coordinator read, and the model after it."""

    before: State
    sums: Arrays
    after: State


@dataclass(frozen=True)
class Observation:
    """The package, and for each site the sums that hold its part: its own, where unmasked."""

    package: Package
    steps: dict[str, list[Step]]


@dataclass
class _Transcript:
    """The sites' replies in one round."""

    state: State
    task: str
    adverts: dict[str, m.Advert] = field(default_factory=dict)
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    shares: dict[str, dict[str, bytes]] = field(default_factory=dict)

    def note(self, site: str, reply: m.Message) -> None:
        match reply:
            case m.Advert():
                self.adverts[site] = reply
            case m.Vector():
                self.vectors[site] = reply.arrays["vector"]
            case m.Shares():
                self.shares[site] = reply.shares

    def steps(self) -> dict[str, Step]:
        """What the coordinator can read of each site that took part."""
        if self.shares:
            total = unmask(self.vectors, self.adverts, self.shares)
            return dict.fromkeys(self.vectors, self._step(total, len(self.vectors)))
        bare = self.vectors.keys() - self.adverts.keys()
        return {site: self._step(self.vectors[site], 1) for site in bare}

    def _step(self, total: np.ndarray, sites: int) -> Step:
        sums = unpack(total, round_layout(self.state, final=False, task=self.task), sites)
        return Step(self.state, sums, aggregate(self.state, sums))


class _RoundsOver(Exception):
    """What follows the last round stays at the sites."""


def observe(scenario: Scenario, out: Path) -> Observation:
    config, site_configs = lay_out(scenario, out)
    rounds: dict[int, _Transcript] = {}

    def watched(site: Site) -> Node:
        call = node(site)

        def watch(message: Message, context: Context) -> Message:
            request = message_in(message, m.Request, "The coordinator")
            if isinstance(request, m.Finish | m.FinishAlone):
                raise _RoundsOver
            if isinstance(request, m.Round):
                rounds.setdefault(request.round, _Transcript(request.state, scenario.task))
            reply = call(message, context)
            if rounds:
                rounds[max(rounds)].note(site.name, message_in(reply, m.Reply, site.name))
            return reply

        return watch

    nodes = {site.name: watched(site) for site in map(Site, site_configs)}
    with suppress(_RoundsOver):
        LocalGrid(nodes).serve(server_app(out / COORDINATOR, config))
    read = [transcript.steps() for transcript in rounds.values()]
    steps = {name: [found[name] for found in read if name in found] for name in nodes}
    return Observation(load_package(out / COORDINATOR), steps)
