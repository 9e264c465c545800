"""The ``tada-client`` command."""

from pathlib import Path
from typing import Annotated

import typer

from tada.runtime.command_line import Version, program
from tada.runtime.console import console, run_command
from tada_client.commands.adapt import adapt
from tada_client.commands.cache import cache
from tada_client.commands.check import check
from tada_client.commands.consent import consent
from tada_client.commands.enrolment import init, join, rekey
from tada_client.commands.evaluate import evaluate
from tada_client.commands.forget import forget
from tada_client.commands.label import label
from tada_client.commands.models import models
from tada_client.commands.options import site_config
from tada_client.commands.predict import export, predict
from tada_client.commands.privacy import ledger, roster
from tada_client.commands.serve import serve

app = program(
    *(init, join, rekey, check),
    *(adapt, label, models, forget),
    *(predict, export, evaluate, serve),
    *(ledger, roster, consent, cache),
    help="A hospital's side of a federation. With --site and no command: take part in the run.",
)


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
    version: Version = False,
) -> None:
    if context.invoked_subcommand:
        if site or again or service:
            context.fail(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if site is None:
        context.fail("Missing option '--site'.")
    from tada.federation.trust import Identity
    from tada.runtime.supervision import exclusive, supervise
    from tada_client.rounds.membership import is_complete, require_success, start_again

    site_config(site)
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
