"""``tada-server prepare``."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console, notices
from tada_server.commands.options import Folder, coordinator_config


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
    from tada.runtime.settings import validate
    from tada.runtime.supervision import exclusive
    from tada_server.rounds.checkpoint import PACKAGE

    config = coordinator_config(folder)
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
