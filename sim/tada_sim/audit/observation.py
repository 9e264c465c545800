"""Running a scenario while noting what the coordinator gets to see."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from flwr.app import Context, Message

from tada.federation import messages as m
from tada.federation.updates import State, aggregate
from tada.federation.vectors import round_layout, unpack
from tada.federation.wire import RECORD, decode
from tada.package.file import Package
from tada_client.site.folder import Site
from tada_server.rounds.app import server_app
from tada_server.rounds.checkpoint import load_package
from tada_sim.folders import COORDINATOR, lay_out
from tada_sim.grid import LocalGrid, Node
from tada_sim.hosting import node
from tada_sim.scenario import Scenario

Step = tuple[State, State]
"""A model, and that model after an update."""


@dataclass(frozen=True)
class Observation:
    """The package, and for each site the updates that hold its part: its own, where unmasked."""

    package: Package
    steps: dict[str, list[Step]]


class _RoundsOver(Exception):
    """What follows the last round stays at the sites."""


def observe(scenario: Scenario, out: Path) -> Observation:
    config, site_configs = lay_out(scenario, out)
    states: dict[int, State] = {}
    unmasked: dict[str, list[Step]] = defaultdict(list)

    def watched(site: Site) -> Node:
        call = node(site)

        def watch(message: Message, context: Context) -> Message:
            request = _read(message)
            if isinstance(request, m.Finish):
                states[scenario.rounds + 1] = request.state
            if isinstance(request, m.Finish | m.FinishAlone):
                raise _RoundsOver
            reply = call(message, context)
            if isinstance(request, m.Round):
                states[request.round] = state = request.state
                if isinstance(answer := _read(reply), m.Vector):
                    own = unpack(answer.arrays["vector"], round_layout(state, final=False), 1)
                    unmasked[site.name].append((state, aggregate(state, own)))
            return reply

        return watch

    nodes = {site.name: watched(site) for site in map(Site, site_configs)}
    with suppress(_RoundsOver):
        LocalGrid(nodes).serve(server_app(out / COORDINATOR, config))
    summed = list(pairwise(states.values()))
    steps = {name: unmasked.get(name, summed) for name in nodes}
    return Observation(load_package(out / COORDINATOR), steps)


def _read(message: Message) -> m.Message:
    return decode(message.content.array_records[RECORD][RECORD].data, m.Message, "The simulation")
