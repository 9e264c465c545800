"""Runs a scenario through the very ServerApp and ClientApps of a deployment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flwr.app import Context, Message

from tada.errors import TadaError
from tada_client.app import client_app
from tada_client.site import Site
from tada_server.app import server_app
from tada_sim.folders import COORDINATOR, lay_out
from tada_sim.grid import LocalGrid, Node
from tada_sim.results import summarise
from tada_sim.scenario import load_scenario


def simulate(
    scenario: Path | str,
    out: Path | str,
    *,
    seed: int | None = None,
    method: str | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Run the scenario file into the folder ``out``, and return what ``results.json`` holds.

    Args:
        overrides: Settings as ``key=value``, like the command's ``--set``.
    """
    settings = load_scenario(Path(scenario), seed=seed, method=method, overrides=overrides)
    config, site_configs = lay_out(settings, Path(out))
    nodes = {site.name: node(site) for site in map(Site, site_configs)}
    LocalGrid(nodes).serve(server_app(Path(out) / COORDINATOR, config))
    return summarise(Path(out), name=settings.name, sites=list(nodes))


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
