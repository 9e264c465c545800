"""The ``tada-server`` command."""

from typing import Annotated

import typer

from tada.runtime.console import console, run_command
from tada_server.commands import cache, enrolment, inspect, running

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for group in (enrolment, running, inspect, cache):
    app.add_typer(group.app)


@app.callback(invoke_without_command=True)
def show_version(
    version: Annotated[bool, typer.Option("--version", help="Show the release.")] = False,
) -> None:
    """The coordinator's side of a federation."""
    if version:
        from tada.federation.connection import RELEASE

        console.print(RELEASE)
        raise typer.Exit


def main() -> None:
    run_command(app)
