"""The ``tada-client`` command."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.console import console, run_command
from tada_client.commands import (
    adapt,
    cache,
    check,
    consent,
    enrolment,
    evaluate,
    predict,
    privacy,
    serve,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for group in (enrolment, check, adapt, predict, evaluate, serve, privacy, consent, cache):
    app.add_typer(group.app)


@app.callback(invoke_without_command=True)
def take_part(
    context: typer.Context,
    site: Annotated[Path | None, typer.Option(help="The site's config.yaml.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Take part in a further run, after a complete one.")
    ] = False,
    service: Annotated[
        bool, typer.Option("--service", help="Stay up, and join each run that has your consent.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", help="Show the release.")] = False,
) -> None:
    """A hospital's side of a federation. With --site and no command: take part in the run."""
    if version:
        from tada.federation.connection import RELEASE

        console.print(RELEASE)
        raise typer.Exit
    if context.invoked_subcommand:
        if site or again or service:
            context.fail(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if site is None:
        context.fail("Missing option '--site'.")
    from tada.federation.trust import Identity
    from tada.runtime.settings import load_settings
    from tada.runtime.supervision import exclusive, supervise
    from tada_client.config import SiteConfig
    from tada_client.rounds.membership import is_complete, require_success, start_again

    load_settings(SiteConfig, site)
    Identity.load(site.parent)
    if again:
        with exclusive(site.parent):
            start_again(site.parent)
    if service:
        from tada_client.transport.service import stay_up

        stay_up(site)
    if is_complete(site.parent):
        require_success(site.parent)
        console.print(
            f"The run is already complete. Its results are in {site.parent}. "
            "To take part in a further run, add --again."
        )
        return
    supervise("tada_client.transport.take_part", str(site))


def main() -> None:
    run_command(app)
