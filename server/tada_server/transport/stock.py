"""A stock SuperLink's nodes as sites. No gateway has checked who they are."""

import logging
import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from flwr.app import Message, MessageType, RecordDict
from flwr.app.message import make_message
from flwr.serverapp import Grid

from tada.federation import messages as m
from tada.federation.trust import Registry
from tada.federation.trust.introduction import INTRODUCTION, introduces
from tada.federation.wire import encode
from tada_server.rounds.sites import content_of

POLL_SECONDS = 0.2
ASK_AGAIN_SECONDS = 60
"""A node that is no enrolled site may yet become one."""

_log = logging.getLogger("tada_server")


class Node(NamedTuple):
    node_id: int
    name: str


class SiteGrid:
    """The part of a grid that a run uses, narrowed to nodes that prove to be enrolled sites."""

    def __init__(self, grid: Grid, registry: Registry, run: int) -> None:
        self._grid, self._registry, self._run = grid, registry, run
        self._questions: dict[str, int] = {}
        self._ask_at: dict[int, float] = {}
        self._sites: dict[int, str] = {}

    def get_nodes(self) -> Iterable[Node]:
        """In the order of their introductions, so that a site's newest node counts."""
        time.sleep(POLL_SECONDS)  # A run asks in a tight loop, and here each call is a request.
        online = set(self._grid.get_node_ids())
        self._sites = {node: name for node, name in self._sites.items() if node in online}
        now = time.monotonic()
        if new := [node for node in online - self._sites.keys() if self._ask_at.get(node, 0) < now]:
            kind = f"{MessageType.QUERY}.{INTRODUCTION}"
            questions = self._grid.push_messages([Message(RecordDict(), n, kind) for n in new])
            self._questions |= dict(zip(questions, new, strict=True))
            self._ask_at |= dict.fromkeys(new, math.inf)
        for reply in self._grid.pull_messages(list(self._questions)) if self._questions else ():
            self._meet(self._questions.pop(reply.metadata.reply_to_message_id), reply)
        return [Node(*site) for site in self._sites.items()]

    def _meet(self, node: int, reply: Message) -> None:
        try:
            record = reply.content.config_records[INTRODUCTION]
            site, signature = self._registry.roster()[str(record["name"])], record["signature"]
        except (KeyError, ValueError):
            site, signature = None, b""
        if site and isinstance(signature, bytes) and introduces(signature, site, self._run, node):
            _log.info("Node %d is %s.", node, site.name)
            self._sites[node], self._ask_at[node] = site.name, 0
        else:
            _log.warning("Node %d is no enrolled site, and is left out. Its log may say why.", node)
            self._ask_at[node] = time.monotonic() + ASK_AGAIN_SECONDS

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Flower answers for a node that has gone with an error. Such a site is asked again."""
        failed = content_of(encode(m.Failed(cause="error")))
        for reply in self._grid.pull_messages(message_ids):
            yield make_message(reply.metadata, failed) if reply.has_error() else reply
