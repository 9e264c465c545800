"""``tada-server run``, and the checks before it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tada.runtime.command_line import Overrides
from tada.runtime.console import console
from tada.runtime.errors import TadaError
from tada_server.commands.options import Folder, coordinator_config

if TYPE_CHECKING:
    from tada_server.config import CoordinatorConfig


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
    overrides: Overrides = None,
) -> None:
    """Run the federation, or go on from its last finished round."""
    from tada.runtime.supervision import supervise

    config = coordinator_config(folder, overrides or ())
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
    from tada_server.rounds.checkpoint import PACKAGE

    written = coordinator_config(folder)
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
