"""Many sites in one process, within a bound on its memory."""

from pathlib import Path

import psutil
import torch  # noqa: F401 (the sites need it; without it the coordinator loads a second copy)
from flwr.app import Context, Message

from tada.runtime.console import notices
from tada.runtime.errors import TadaError
from tada_client.rounds.app import client_app
from tada_client.site.folder import Site
from tada_sim.grid import Node

ALWAYS_KEPT = 8
"""The first sites always keep their learners. If so few fill the memory, rebuilding is slow."""


def node(site: Site) -> Node:
    """The site's app. Here its owner is at the terminal, so a fault ends the run with its text."""
    app = client_app(site)

    def call(message: Message, context: Context) -> Message:
        reply = app(message, context)
        if isinstance(site.failure, TadaError):
            raise TadaError(f"{site.name}: {site.failure}") from site.failure
        if site.failure:
            raise site.failure
        return reply

    return call


class Host:
    """Drops a site's learner if it has taken the process beyond ``memory`` gigabytes.

    The site makes it again from the feature cache, and an update does not depend on when.
    """

    def __init__(self, memory: float) -> None:
        self._memory, self._process = memory, psutil.Process()
        self._sites = 0
        self._told = False

    def node(self, config: Path) -> Node:
        """The node of the site whose ``config.yaml`` this is."""
        site = Site(config)
        app = node(site)
        self._sites += 1

        def sparing(message: Message, context: Context) -> Message:
            before = self._gigabytes()
            reply = app(message, context)
            if self._gigabytes() > max(before, self._memory):
                site.drop_learner()
                self._tell()
            return reply

        return app if self._sites <= ALWAYS_KEPT else sparing

    def _gigabytes(self) -> float:
        return self._process.memory_info().rss / 1e9

    def _tell(self) -> None:
        if not self._told:
            self._told = True
            notices.print(
                f"Note: to stay near {self._memory:g} GB, some sites read their features again "
                "in each round. A larger --memory is quicker."
            )
