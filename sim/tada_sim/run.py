"""Runs a scenario through the very ServerApp and ClientApps of a deployment."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from tada.federation.ending import RunFailed
from tada.package.file import Package
from tada.runtime.logs import warnings_as_notes
from tada_client.site.folder import Site
from tada_server.rounds.app import server_app
from tada_server.rounds.checkpoint import PACKAGE
from tada_server.rounds.tracking import OnRound
from tada_sim.cluster import cluster
from tada_sim.engine import Engine
from tada_sim.folders import COORDINATOR, lay_out
from tada_sim.grid import LocalGrid, SimulatedGrid
from tada_sim.hosting import Host
from tada_sim.results import summarise
from tada_sim.scenario import load_scenario


def simulate(
    scenario: Path | str,
    out: Path | str,
    *,
    seed: int | None = None,
    method: str | None = None,
    overrides: Sequence[str] = (),
    engine: Engine = Engine(),  # noqa: B008 (it is frozen)
    on_round: OnRound | None = None,
) -> dict[str, Any]:
    """Run the scenario file into the folder ``out``, and return what ``results.json`` holds.

    Args:
        overrides: Settings as ``key=value``, like the command's ``--set``.
        on_round: Called with each round's figures, once its model has been scored.
    """
    settings = load_scenario(Path(scenario), seed=seed, method=method, overrides=overrides)
    folder = Path(out) / COORDINATOR
    with cluster(engine.address) if engine.name == "ray" else nullcontext(), warnings_as_notes():
        config, paths = lay_out(settings, Path(out))
        _link_package(folder / PACKAGE, paths)
        configs = {path.parent.name: path for path in paths}
        try:
            _grid(configs, engine, settings.device).serve(server_app(folder, config, on_round))
        except RunFailed as failure:
            results = summarise(Path(out), name=settings.name, sites=list(configs))
            raise RunFailed(f"{results['run']['summary']} The results are in {out}.") from failure
    return summarise(Path(out), name=settings.name, sites=list(configs))


def _link_package(path: Path, configs: Iterable[Path]) -> None:
    """Spare the disk a copy for each site. A site that still lacks the package asks for it."""
    digest = Package.load(path).digest
    for site in map(Site, configs):
        link = site.package_path(digest)
        link.parent.mkdir(exist_ok=True)
        with suppress(OSError):
            link.hardlink_to(path)


def _grid(configs: Mapping[str, Path], engine: Engine, device: str) -> SimulatedGrid:
    if engine.name == "ray":
        from tada_sim.ray_grid import RayGrid

        return RayGrid(configs, engine, device=device)
    host = Host(engine.memory)
    return LocalGrid({name: host.node(config) for name, config in configs.items()})
