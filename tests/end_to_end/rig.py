"""A simulated federation whose messages a test can watch, alter, drop and interrupt."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from flwr.app import Message, RecordDict

from tada.federation import messages as m
from tada.federation.wire import RECORD, decode, encode
from tada_client.rounds.app import client_app
from tada_client.site.folder import Site
from tada_server.rounds.app import server_app
from tada_server.rounds.checkpoint import Checkpoint
from tada_server.rounds.sites import content_of
from tada_sim.folders import COORDINATOR, SITES, lay_out
from tada_sim.grid import LocalGrid
from tada_sim.scenario import load_scenario

Deliver = Callable[..., m.Reply]

THREE = ("site-1", "site-2", "site-3")
FOUR = (*THREE, "site-4")


class Killed(BaseException):
    pass


class Rig(LocalGrid):
    """``between(name, request, deliver)`` gives the reply: a message, bytes, or None for none."""

    def __init__(self, scenario: Path, out: Path, *overrides: str, **settings: object) -> None:
        config, paths = lay_out(load_scenario(scenario, overrides=overrides), out)
        self.config = config.model_copy(update={"deadline": 0.05, **settings})
        self.out, self.folder = out, out / COORDINATOR
        self.sites, self._apps, self.offline, self._lost = {}, {}, set(), set()
        self.received: list[tuple[str, bytes]] = []
        self.between = lambda name, request, deliver: deliver()
        for path in paths:
            self.restart(path.parent.name)
        super().__init__({name: self._node(name) for name in self.sites})

    def restart(self, name: str) -> None:
        """Forget all that the site holds in memory."""
        self.sites[name] = Site(self.out / SITES / name / "config.yaml")
        self._apps[name] = client_app(self.sites[name])

    def federate(self) -> Checkpoint:
        self.serve(server_app(self.folder, self.config))
        return self.saved

    @property
    def saved(self) -> Checkpoint:
        return Checkpoint.load(self.folder)

    def predictions(self, name: str) -> bytes:
        return (self.sites[name].folder / "predictions.csv").read_bytes()

    def replies(self, kind: type[m.Reply]) -> list[tuple[str, m.Reply]]:
        decoded = ((name, decode(data, m.Reply, name)) for name, data in self.received)
        return [(name, reply) for name, reply in decoded if isinstance(reply, kind)]

    def get_nodes(self):
        return [node for node in super().get_nodes() if node.name not in self.offline]

    def pull_messages(self, message_ids):
        return super().pull_messages(set(message_ids) - self._lost)

    def _node(self, name):
        def node(message, context):
            request = decode(_data(message), m.Request, "")

            def deliver(sent=request):
                message.content = _content(sent)
                return decode(_data(self._apps[name](message, context)), m.Reply, name)

            reply = self.between(name, request, deliver)
            if reply is None:
                self._lost.add(message.metadata.message_id)
                return Message(RecordDict(), reply_to=message)
            answer = Message(_content(reply), reply_to=message)
            self.received.append((name, _data(answer)))
            return answer

        return node


def same_state(one: Checkpoint, other: Checkpoint) -> bool:
    equal = (np.array_equal(array, other.arrays[name]) for name, array in one.arrays.items())
    return one.terms == other.terms and all(equal)


def _data(message: Message) -> bytes:
    return message.content.array_records[RECORD][RECORD].data


def _content(message: m.Message | bytes) -> RecordDict:
    data = message if isinstance(message, bytes) else encode(message)
    return content_of(data)
