"""The ``tada-sim`` command."""

import typer

from tada.runtime.console import run_command
from tada_sim.commands import cache, deal, demo, run

app = typer.Typer(
    help="A whole federation on one machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (demo, run, deal, cache):
    app.add_typer(group.app)


def main() -> None:
    run_command(app)
