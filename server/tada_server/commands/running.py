"""The work of a federation: ``prepare``, ``run`` and ``status``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from tada.runtime.console import console, notices
from tada.runtime.errors import TadaError
from tada_server.commands.enrolment import Folder

if TYPE_CHECKING:
    from tada.federation.trust import Registry
    from tada_server.config import CoordinatorConfig
    from tada_server.rounds.status import Status
    from tada_server.transport.presence import Presence

app = typer.Typer()


@app.command()
def prepare(
    folder: Folder,
    data: Annotated[
        Path | None,
        typer.Option(help="The labelled source images. Without them: model.checkpoint alone."),
    ] = None,
    reading: Annotated[
        list[str] | None,
        typer.Option("--read", help="How to read the data, such as columns.label=diagnosis."),
    ] = None,
) -> None:
    """Build and sign the source package. After this the source images are not needed."""
    from tada.federation.trust import Authority
    from tada.federation.trust.signature import sign_package
    from tada.package.prepared_with import preparing_settings, record_settings
    from tada.runtime.settings import load_settings, validate
    from tada.runtime.supervision import exclusive
    from tada_server.config import CoordinatorConfig
    from tada_server.rounds.checkpoint import PACKAGE

    config = load_settings(CoordinatorConfig, folder / "config.yaml")
    authority = Authority.load(folder)

    from tada.adaptation.task import task_for
    from tada.data import DataSettings
    from tada.tasks.preparing import prepare as prepare_package

    samples = None
    if data is not None:
        source = validate(DataSettings, {"data": data}, reading or (), place="--read")
        samples = task_for(config.task).read(source, scale=config.model.scale)
    with exclusive(folder):
        package = prepare_package(
            samples, config.recipe(), folder / PACKAGE, cache=config.cache, device=config.device
        )
        record_settings(folder / PACKAGE, preparing_settings(config))
        sign_package(authority, folder / PACKAGE, package.digest)
    for note in package.notes:
        notices.print(f"Note: {note}")
    console.print(
        f"Wrote and signed {folder / PACKAGE}. Every site will get a copy: "
        f"`tada-server inspect {folder}` lists what it holds."
    )


@app.command()
def run(
    folder: Folder,
    continues: Annotated[
        bool, typer.Option("--continue", help="Begin a further run from the last shared model.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Begin a further run from the source model.")
    ] = False,
    health: Annotated[
        str, typer.Option(help="HOST:PORT of the gRPC health service. Port 0 is any free one.")
    ] = "127.0.0.1:0",
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Override a setting, as key=value.")
    ] = None,
) -> None:
    """Run the federation, or go on from its last finished round."""
    from tada.runtime.settings import load_settings
    from tada.runtime.supervision import supervise
    from tada_server.config import CoordinatorConfig

    config = load_settings(CoordinatorConfig, folder / "config.yaml", overrides or ())
    if set_up_run(folder, config, continues=continues, again=again):
        supervise("tada_server.transport.coordinate", str(folder), health, *(overrides or ()))


def set_up_run(folder: Path, config: CoordinatorConfig, *, continues: bool, again: bool) -> bool:
    """Check the folder, and begin a further run if asked to. False if there is nothing to run."""
    from tada.runtime.supervision import exclusive
    from tada_server.rounds.checkpoint import load_package, start_again
    from tada_server.rounds.status import read_status

    if continues and again:
        raise TadaError("Give --continue or --again, not both.")
    last, further = read_status(folder), continues or again
    if last and last.over and not last.lacking and not further:
        last.require_success(folder)
        console.print(
            f"The run is already complete. Its results are in {folder}. "
            "To begin a further run from its model, add --continue; to start afresh, --again."
        )
        return False
    _check_certificate(folder, config)
    load_package(folder)  # A missing or changed package is reported before any port is open.
    _check_settings(folder, config)
    if further:
        with exclusive(folder):
            start_again(folder, config, continues=continues)
    return True


def _check_settings(folder: Path, config: CoordinatorConfig) -> None:
    from tada.package import prepared_with
    from tada.runtime.settings import load_settings
    from tada_server.config import CoordinatorConfig
    from tada_server.rounds.checkpoint import PACKAGE

    written = load_settings(CoordinatorConfig, folder / "config.yaml")
    prepared = prepared_with.recorded_settings(folder / PACKAGE)
    prepared = prepared or prepared_with.preparing_settings(written)
    remedy = "set it in config.yaml and run `tada-server prepare` again"
    prepared_with.refuse_changes(config, prepared, folder / PACKAGE, remedy)


def _check_certificate(folder: Path, config: CoordinatorConfig) -> None:
    from tada.federation.trust import Identity

    certificate, host = Identity.load(folder).member, config.connection.host
    if certificate.expired or host not in certificate.hosts:
        fault = certificate.expiry if certificate.expired else f"is not for {host}"
        raise TadaError(f"The coordinator's certificate {fault}. Run `tada-server renew {folder}`.")


@app.command()
def status(folder: Folder) -> None:
    """Show the sites, the round and the metrics."""
    from tada.federation.connection import address
    from tada.federation.trust import Registry
    from tada.runtime.settings import load_settings
    from tada_server.config import CoordinatorConfig
    from tada_server.rounds.checkpoint import PACKAGE
    from tada_server.rounds.status import read_status
    from tada_server.transport.expiry import expiry_warnings
    from tada_server.transport.presence import Presence

    connection = load_settings(CoordinatorConfig, folder / "config.yaml").connection
    registry, progress, presence = Registry(folder), read_status(folder), Presence.read(folder)
    serving = f"running, health service on {presence.health}" if presence else "not running"
    lines = {
        "Coordinator": f"{address(connection.host, connection.port)}, {serving}",
        "Federation": registry.authority.fingerprint,
        "Package": "prepared" if (folder / PACKAGE).exists() else "not prepared",
        "Run": _describe(progress),
    }
    if progress and progress.over and progress.stage != "complete":
        lines["Result"] = progress.summary
    if progress and not progress.over:
        lines["Roster"] = registry.roster().fingerprint
    for topic, text in lines.items():
        console.print(f"{topic:<12} {text}")
    _show_sites(registry, progress, presence)
    if progress and progress.history:
        _show_rounds(progress)
    for warning in expiry_warnings(folder):
        notices.print(f"Warning: {warning}")


def _describe(progress: Status | None) -> str:
    if progress is None:
        return "not begun"
    return f"{progress.run}: {progress.stage}, {progress.round} of {progress.rounds} rounds done"


def _show_sites(registry: Registry, progress: Status | None, presence: Presence | None) -> None:
    table = _table("Site", "Fingerprint", "Expires", "State")
    for name, site in registry.roster().items():
        states = ["online" if presence and name in presence.online else "offline"]
        if progress and name in progress.sites:
            states.append(progress.sites[name])
        table.add_row(name, site.fingerprint, f"{site.expires:%Y-%m-%d}", ", ".join(states))
    for site in registry.revoked():
        table.add_row(site.name, site.fingerprint, "", "revoked")
    console.print("", table if table.rows else "No site is enrolled.", sep="\n", soft_wrap=False)


def _show_rounds(progress: Status) -> None:
    titles = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}
    if any(record.binary_pq is not None for record in progress.history):
        titles = {"binary_pq": "Binary PQ", "mf1": "mF1"}
    if any(record.auc is not None for record in progress.history):
        titles = {"auc": "AUC", "macro_f1": "Macro-F1"}
    table = _table("Round", "Sites", *titles.values(), "Note")
    for record in progress.history:
        scores = ("-" if (x := getattr(record, name)) is None else f"{x:.1f}" for name in titles)
        table.add_row(str(record.round), str(len(record.sites)), *scores, record.note)
    console.print("", table, sep="\n", soft_wrap=False)


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold", no_wrap=header in ("Fingerprint", "Expires"))
    return table
